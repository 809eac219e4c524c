"""Fitting curves together: with shared, separate and random parameters, under any likelihood."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.assumed import Assumed
from giveortake._families.curve.fitting import Readings
from giveortake._families.curve.named import Named
from giveortake._families.curve.noise import forms_of_rows
from giveortake._families.curve.solver import Problem, descend, settle
from giveortake._families.curve.starts import best_point
from giveortake._families.curve.structure import SHIFT
from giveortake._families.curve.varying import Varying
from giveortake._families.mixed.options import check_layout
from giveortake._inference.loop import Fit, State, iterate
from giveortake._model.curve import Curve
from giveortake._model.groups import Grouping, Layout, places_of
from giveortake._model.likelihood import Sites
from giveortake._model.noise import Growth, ScaledNoise
from giveortake._model.specification import Specification

_SETTLED, _MOST_SWEEPS = 1e-3, 80
# So many levels choose among the starts of the shared parameters.
_JUDGED_LEVELS = 24
# How far the readings are drawn to their mean, in turn, until a start is positive at every row.
_DRAWN_IN = (0.0, 0.1, 0.3, 0.6, 0.9)
# In χ². A level's other minimum is taken if it gains so much.
_BETTER = 0.5
# Log evidence that each correlation between random parameters must gain: odds of 20 to 1.
_CORRELATED = 3.0
# Of the largest value: an exact fit still has the noise of rounding.
_LEAST_NOISE = 1e-9


@dataclass(frozen=True)
class Joint:
    """Call its methods under `np.errstate`."""

    mean: Curve
    latent: Curve
    """The same on the scale of the latent value."""
    named: Named | None
    start: dict[str, float]
    layout: Layout
    rows: Readings
    assumed: Assumed

    @cached_property
    def by(self) -> Grouping | None:
        return next((own for own in self.layout.groupings if own.flat), None)

    @cached_property
    def random(self) -> list[Grouping]:
        return [own for own in self.layout.groupings if not own.flat]

    @cached_property
    def separate(self) -> Array:
        return np.isin(np.arange(len(self.latent.parameters)), self.by.slopes if self.by else [])

    @cached_property
    def levels(self) -> list[Array]:
        """The rows of each."""
        if self.by is None:
            return [np.arange(len(self.rows.weights))]
        places = self.by.locate(self.rows.features)
        return np.split(np.argsort(places, stable=True), np.bincount(places).cumsum()[:-1])

    def problem(self, curve: Curve, sites: Sites, level: Array) -> tuple[Problem, float]:
        """Least squares on a level's settings, and the weighted squares among its replicates."""
        return self.rows.take(level).problem(curve, Sites(*(own[level] for own in sites)))

    def points(self, fit: Fit) -> Array:
        """Each level's typical coordinates."""
        term = term_of(fit)
        points = np.tile(term.point, (len(self.levels), 1))
        for grouping, effects in zip(term.groupings, term.effects, strict=True):
            if grouping.flat:
                points[:, grouping.slopes] += effects
        return points

    def check(self, labels: list[str]) -> None:
        """Whether the rows can bear it."""
        rows, n_own, given = self.rows, int(self.separate.sum()), self.rows.given is not None
        if self.by and len(labels) < 2:
            raise ValueError(f"by needs two levels or more, but {self.by.name!r} has one.")
        for label, level in zip(labels, self.levels, strict=False):
            if (n_settings := len(np.unique(rows.x[level], axis=0))) < n_own:
                raise ValueError(
                    f"Each level has {n_own} parameters of its own, but {label!r} has only "
                    f"{n_settings} distinct input(s). Share more parameters, or leave it out."
                )
        size = len(self.mean.parameters) + n_own * (len(self.levels) - 1)
        if rows.weights.sum() <= size and not given:
            raise ValueError(f"The {size} parameters leave no row to learn the noise from.")
        for grouping in self.random:
            check_layout(Layout([grouping], []), rows.weights.sum(), size, given)

    def fit(self, noise: str) -> tuple[Fit, bool]:
        """And whether it has settled. `noise` is "auto", "constant" or "proportional"."""
        fit, settled = self._settled(self._first(self._starts()))
        if self.by and not self.random and (points := self._searched_again(fit)) is not None:
            fit, settled = self._settled(self._first(points))
        rows = self.rows
        for turn in range(2 if noise != "constant" and rows.known is None else 0):
            residuals = fit.residuals
            ordinary = fit.scatter / fit.sites.variances * rows.weights
            squares, kept = (
                ordinary * (fit.sites.values - residuals.fitted) ** 2,
                ordinary * residuals.kept,
            )
            signal = term_of(fit).tangents(rows.features)[:, -1]
            forms = forms_of_rows(squares, kept, signal, rows.observed.value)
            form = forms.growing if forms.grows or noise == "proportional" else forms.averaged
            if form is None and not turn:
                break
            fit, settled = self._settled(_with_form(fit, (form or Growth(1.0)).at(signal)))
        return self._correlated(fit, settled)

    def _settled(self, first: Fit) -> tuple[Fit, bool]:
        return iterate(first, _SETTLED, _MOST_SWEEPS)

    def _readings(self, drawn_in: float = 0.0) -> Sites:
        """On the scale of the mean, with variances up to a factor."""
        observed, rows = self.rows.observed, self.rows
        if counted := observed.counted:
            values, variances = counted.counts / counted.sizes, 1 / counted.sizes
        elif self.assumed.logged:
            values, variances = np.exp(observed.value), np.exp(observed.value)
        else:
            return rows.likelihood.start(
                observed, np.ones(len(rows.x)) if rows.known is None else rows.known
            )
        return Sites(
            values + drawn_in * (np.average(values, weights=1 / variances) - values), variances
        )

    def _starts(self) -> Array:
        """For each level."""
        for drawn_in in _DRAWN_IN:
            points = self._searched(self._readings(drawn_in))
            points = np.pad(points, ((0, 0), (0, len(self.separate) - points.shape[1])))
            pairs = zip(points, self.levels, strict=True)
            if all(
                np.isfinite(self.latent.values(own[None], self.rows.x[at])).all()
                for own, at in pairs
            ):
                return points
        raise ValueError(
            f"The curve {self.mean.text!r} is undefined at some rows, or cannot be a rate or a "
            "chance there. Limit its parameters, or give a start."
        )

    def _searched(self, sites: Sites) -> Array:
        separate, curve = self.separate[: len(self.mean.parameters)], self.mean
        problems = [self.problem(curve, sites, level)[0] for level in self.levels]
        if separate.all() or not self.by:
            return np.array([self._best(own) for own in problems])
        some = [problems[at] for at in even_sample(len(problems), _JUDGED_LEVELS)]
        pooled = self._best(self.rows.problem(curve, sites)[0])
        starts = [pooled, np.median([self._best(own) for own in some], axis=0), pooled.copy()]
        plateaus = self.named.plateaus if self.named else ()
        for name, level in zip(
            plateaus[::-1], np.quantile(sites.values, [0.95, 0.05]), strict=False
        ):
            if name in curve.parameters:
                starts[-1][curve.parameters.index(name)] = level
        starts = [curve.clipped(own) for own in starts]
        totals = [
            sum(own.squares(self._given(own, start)[None])[0] for own in some) for start in starts
        ]
        return np.array([self._given(own, starts[np.argmin(totals)]) for own in problems])

    def _best(self, problem: Problem) -> Array:
        found = best_point(problem, self.named, self.start)
        return descend(problem, found[None], steps=30, tolerance=1e-5).points[0]

    def _given(self, problem: Problem, point: Array) -> Array:
        """The best separate parameters beside this point's shared ones."""
        curve, own = problem.curve, self.separate[: len(point)]
        names, values = np.array(curve.parameters), curve.natural(point)
        fixed = curve.fixed | dict(zip(names[~own].tolist(), values[~own].tolist(), strict=True))
        parts = {name: getattr(curve, name)[own] for name in ("positive", "low", "high")}
        rest = replace(curve, parameters=tuple(names[own].tolist()), fixed=fixed, **parts)
        point = point.copy()
        point[own] = self._best(problem._replace(curve=rest))
        return point

    def _searched_again(self, fit: Fit) -> Array | None:
        """Each level's point, if some have a better minimum beside the shared parameters."""
        points, readings, found = self.points(fit), self._readings(), False
        for point, level in zip(points, self.levels, strict=True):
            rival = self._given(self.problem(self.mean, readings, level)[0], point)
            old, new = self.problem(self.latent, fit.sites, level)[0].squares(
                np.array([point, rival])
            )
            if new < old - _BETTER:
                point[:], found = rival, True
        return points if found else None

    def _first(self, points: Array) -> Fit:
        rows, common = self.rows, ~self.separate & (np.array(self.latent.parameters) != SHIFT)
        groupings = self.layout.groupings
        effects = [
            points[:, own.slopes] if own.flat else np.zeros((len(own.keys), own.width))
            for own in groupings
        ]
        term = Varying(self.latent, rows.inputs, groupings, common, points[0] * common, effects)
        tangents = term.tangents(rows.features)
        self._check_possible(tangents)
        pairs = zip(groupings, places_of(groupings, rows.features), strict=True)
        groupings = [replace(own, scale=_usual(tangents[:, own.slopes], at)) for own, at in pairs]
        least = (_LEAST_NOISE * (np.abs(rows.observed.value).max() or 1.0)) ** 2
        if rows.observed.counted:
            n_weights = common.sum() + self.separate.sum() * len(points)
            noise = self.assumed.count_noise(rows, rows.weights.sum() - n_weights)
        else:
            size = float(
                np.average((rows.observed.value - tangents[:, -1]) ** 2, weights=rows.weights)
            )
            noise = ScaledNoise.first(max(size, least), least, rows.known)
        model = Specification(
            [replace(term, groupings=groupings)], noise, rows.likelihood, self._laid(groupings)
        )
        if not self.assumed.normal:
            alone = self.assumed.classical and not groupings
            model = replace(
                model, method="likelihood" if alone else "propagation" if self.random else "mode"
            )
        return Fit.of(model, rows, State.first(model, rows, np.full(len(rows.x), noise.size)))

    def _laid(self, groupings: list[Grouping]) -> Layout:
        return Layout(groupings[: len(self.layout.chain)], groupings[len(self.layout.chain) :])

    def _check_possible(self, tangents: Array) -> None:
        """A curve that is held at 0, or at 1, rules out some counts whatever its parameters."""
        if (counted := self.rows.observed.counted) is None:
            return
        ruled_out = ~tangents[:, :-1].any(1) & (
            counted.log_likelihood(tangents[:, -1], np.zeros(())) < -3
        )
        ruled_out &= counted.sizes * counted.rate.law.slope(tangents[:, -1]) < 0.02
        for at in np.flatnonzero(ruled_out)[:1]:
            raise ValueError(
                f"At an input of {self.rows.x[at, 0]:g} the curve gives a count of "
                f"{counted.counts[at]:g} no chance. Leave its plateau there free, or leave those "
                "rows out."
            )

    def _correlated(self, fit: Fit, settled: bool) -> tuple[Fit, bool]:
        """With correlations between a subject's parameters, where the rows clearly show them."""
        if not (n_pairs := sum(own.width * (own.width - 1) // 2 for own in self.random)):
            return fit, settled
        groupings = [replace(own, blocks=None) for own in fit.model.layout.groupings]
        term = replace(term_of(fit), groupings=groupings)
        model = replace(fit.model, terms=[term], layout=self._laid(groupings))
        first = Fit.of(model, self.rows, fit.state)
        if first.solved[1].log_evidence - fit.solved[1].log_evidence < _CORRELATED + (n_pairs - 1):
            return fit, settled
        log.info("The subjects' random parameters clearly correlate, so that is learnt too.")
        return self._settled(first)

    def gain_if_separate(self, fit: Fit) -> tuple[float, int]:
        """How far χ² falls if each level has all its own parameters; and their number."""
        gain, rank = 0.0, 0
        for point, level in zip(self.points(fit), self.levels, strict=True):
            problem, scatter = self.problem(self.latent, fit.sites, level)
            rival = self._best(self.problem(self.mean, self._readings(), level)[0])
            squares = problem.squares(starts := np.array([point, rival]))
            tangent = settle(problem, starts[squares.argmin()], scatter).tangent
            gain += max(squares[0] - tangent.residuals @ tangent.residuals, 0.0)
            rank += min(len(point), len(problem.x))
        return gain, rank


def term_of(fit: Fit) -> Varying:
    term = fit.model.terms[0]
    assert isinstance(term, Varying)
    return term


def _usual(slopes: Array, places: Array) -> Array:
    """The size of each column in a typical group."""
    squares = np.array([np.bincount(places, own**2) for own in slopes.T]) / np.bincount(places)
    sizes = np.sqrt(np.quantile(squares, 0.75, axis=1))
    return np.where(sizes > 0, sizes, 1.0)


def _with_form(fit: Fit, form: Growth) -> Fit:
    noise, shape = fit.model.noise, form.variance(fit.marginal.mean)
    assert isinstance(noise, ScaledNoise)
    squares = (fit.sites.values - fit.marginal.mean) ** 2 * fit.precisions * fit.scatter
    size = max(
        float(np.sum(squares / shape) / (fit.rows.weights @ fit.residuals.kept)),
        noise.least / shape.max(),
    )
    model = replace(fit.model, noise=ScaledNoise(size, least=noise.least / shape.max(), form=form))
    return Fit.of(model, fit.rows, fit.state.under(size * shape, fit.rows))
