"""The Gaussian process estimator."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._core.messages import check_choice, log, number, progress, quoted
from giveortake._core.records import record
from giveortake._core.threads import map_parallel, on_one_core, row_blocks
from giveortake._core.types import Array
from giveortake._data.passes import over_data
from giveortake._data.rows import HELD_OUT_ROWS, Data, HeldOut, KnownErrors, Sample
from giveortake._data.sampling import even_sample, scatter
from giveortake._data.scaler import moments
from giveortake._data.training import training_set
from giveortake._estimators.base import Regressor, announce_outliers
from giveortake._estimators.description import Description
from giveortake._estimators.several import for_each_target
from giveortake._estimators.tasks import given_scale, given_task, with_group_column
from giveortake._families.family import Task
from giveortake._families.latent.cases import Cases, usual_weight
from giveortake._families.latent.export import whole_model, with_groups
from giveortake._families.latent.fitting import ProcessFit
from giveortake._families.latent.kernel import INDUCING_POINTS, KernelSearch
from giveortake._families.latent.learner import Learnt, held_out
from giveortake._families.latent.model import ExactModel
from giveortake._families.mixed.held_out import have_company, new_groups
from giveortake._families.mixed.model import MixedModel, line_of
from giveortake._families.mixed.options import check_layout, encode_groups
from giveortake._families.mixed.tables import (
    announce_spreads,
    effects_table,
    spreads,
    spreads_table,
)
from giveortake._inference.elimination import Products
from giveortake._metrics import outcomes, pit_range
from giveortake._model.groups import NO_GROUPS, Layout, RandomTerm, lay_out
from giveortake._model.likelihood import GAUSSIAN, Latent, Predictive
from giveortake._model.observations import Observations
from giveortake._model.student import Student, outlying, tamed
from giveortake._predictor.intervals import Lines
from giveortake._predictor.predictor import Predictor

# The columns of so many rows stay in memory and fix the noise: 50 MB at 1,000 inducing points.
_CORE_ROWS = 6_000
# However many rows they have, so many clusters are needed to judge a curve.
_CORE_CLUSTERS = 50
_BLOCK_ROWS, _BLOCKS_AT_ONCE = 2048, 8
# The chance that a table whose noise is normal draws a warning that it is not.
_FALSE_ALARM = 1e-4


@record("kernel regressor")
class KernelRegressor(Regressor):
    """A Gaussian process with a length scale for each input, learnt from the evidence.

    The evidence also says whether the noise varies, and whether inputs that span decades get a
    logarithm. It is exact up to 2,000 distinct rows. Beyond, it uses 1,000 inducing points, and
    its time is linear in the rows. It has no randomness.

    Parameters
    ----------
    bounds : (low, high), optional
        The least and the greatest possible target; None for an open side.
    step : float, optional
        Every possible target is a multiple of it: 1 for counts.
    random : column, list of columns, or dict from each to a list of columns, optional
        Columns of X that name groups, as for `BayesianLinearRegressor`.
    robust : bool, default False
        Student-t noise, so that a few wild rows do not move the fit.
    target_transform : {None, "log"}, default None
        With "log", the process and the noise are those of ln y. Predictions are of y.

    Attributes
    ----------
    length_scales_ : dict
        For each feature that varies, in standard deviations. A long one matters little.
    noise_std_ : float
        Where the noise varies, its root mean square over the training rows.
    log_evidence_ : float
    held_out_ : named tuple (rows, y, dist)
        Up to about 5,000 training rows, each predicted without itself and its replicates. With
        `random` they describe new groups, and `held_out_known_` further rows of known ones.
    outliers_ : ndarray
        With `robust`, the positions of suspect rows.
    random_std_, random_effects_
        With `random`, as for `BayesianLinearRegressor`.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> KernelRegressor().fit(x, np.sin(x[:, 0])).predict([[1.5]]).round(2)
    array([1.])
    """

    _block_rows = 512
    _checks_noise = True

    def __init__(
        self,
        *,
        bounds: Any = None,
        step: float | None = None,
        random: Any = None,
        robust: bool = False,
        target_transform: str | None = None,
    ) -> None:
        self.bounds = bounds
        self.step = step
        self.random = random
        self.robust = robust
        self.target_transform = target_transform

    @for_each_target
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
        groups: Any = None,
    ) -> Self:
        """Fit to rows in memory or to Dask collections. A weight pulls the fit as so many copies
        of the row would, but is no fresh measurement of the noise.

        `censored`, `y_std` and `groups` are as for `BayesianLinearRegressor`.
        """
        check_choice("robust", self.robust, (False, True))
        data = self._begin(X, y, sample_weight, censored)
        data, subject, width = with_group_column(data, groups, hint=self.random is None)
        task, terms = self._task(data, subject)
        rows, target = task.data, task.target
        errors = KnownErrors.of(y_std, data, target.logged)
        layout = _layout(data, task, terms, errors)
        core = _core(task, layout)
        cases = replace(
            Cases.of(task, core, rows.weights[core]),
            known=errors and errors.at(rows.positions[core]) / target.scale**2,
            likelihood=Student() if self.robust else GAUSSIAN,
            layout=layout,
        )
        progress("Learning the length scales")
        learnt = on_one_core(lambda: KernelSearch()(cases))
        progress("Fitting the Gaussian process")
        fit, log_evidence = learnt.fit, learnt.fit.fit.log_evidence
        if len(core) < rows.n_rows:
            fit, log_evidence = _with_other_rows(fit, task, core, errors)
            learnt = Learnt(
                fit, learnt.spread.diluted(len(core) / rows.n_rows), learnt.self_judging
            )

        def some_of(dist: Predictive, chosen: Array) -> HeldOut:
            chosen = chosen[even_sample(len(chosen), HELD_OUT_ROWS)]
            own = core[chosen]
            return HeldOut(rows.positions[own], rows.y[own], target.finish(dist[chosen]))

        model: ExactModel | MixedModel
        if terms:
            model = with_groups(fit, learnt.spread, target.centre, target.scale)
            new, further = _left_out_of_groups(learnt, model, task)
            known = np.flatnonzero(have_company(task.encoding, cases.features, rows.weights[core]))
            self.held_out_known_ = some_of(further, known) if len(known) else None
            self.random_std_ = spreads(model.effects, task.encoding)
            announce_spreads(model.effects)
        else:
            model = whole_model(fit, learnt.spread).rescaled(target.centre, target.scale)
            new = held_out(task, core, learnt, KernelSearch()).dist(cases.likelihood)
        held = some_of(new, np.arange(len(core)))
        self._publish(learnt, task, log_evidence)
        if self.robust:
            noise = cases.noise(fit.fit.scatter)
            self.outliers_ = rows.positions[core[outlying(cases.observed, fit.by_row, noise)]]
            announce_outliers(self)
        elif self._checks_noise:
            _check_noise(held, rows.censored[np.searchsorted(rows.positions, held.rows)])
        self._finish(Predictor(task.encoding, model, target), held, rows.sample(), target.scale**2)
        return self._without_groups(width)

    @property
    def random_effects_(self) -> pl.DataFrame:
        if not isinstance(model := self._predictor.model, MixedModel):
            raise AttributeError("Only a model with `random` has random_effects_.")
        return effects_table(model.effects, self._predictor.encoding)

    def _describe(self) -> Description:
        predictor = self._predictor
        scale = " of the target's logarithm" if predictor.target.logged else ""
        if not isinstance(model := predictor.model, MixedModel):
            return Description(f"The model: a kernel model{scale}.")
        return Description(
            f"The model: a kernel model{scale} with random effects.",
            terms=partial(spreads_table, model.effects, predictor.encoding),
            noise=f"The noise{scale} has a standard deviation of {number(self.noise_std_, 4)}.",
        )

    def _lines(self) -> Lines:
        model = self._predictor.model
        assert isinstance(model, ExactModel | MixedModel)
        return partial(line_of, model)

    def _task(self, data: Data, subject: str | None) -> tuple[Task, list[RandomTerm]]:
        encoding, terms, labels = encode_groups(data, self.random, subject, compact=True)
        rng = np.random.default_rng(0)
        rows = training_set(data, encoding, rng)
        inputs = np.array([feature.column not in labels for feature in encoding.features])
        rows = replace(rows, used=rows.used & inputs)
        task = given_task(self, data, rows, encoding, rng, given_scale(self.target_transform))
        target = task.target.as_stated().light_tailed()
        if self.robust:
            centre, scale = moments(tamed(task.observed.value), rows.weights)
            target = replace(target, centre=float(centre), scale=float(scale) or target.scale)
        return replace(task, target=target), terms

    def _publish(self, learnt: Learnt, task: Task, log_evidence: float) -> None:
        """Set the results, and say what the evidence chose."""
        fit, scale = learnt.fit, task.target.scale
        names = np.array([feature.name for feature in task.encoding.features], dtype=object)
        varies = task.data.used & (np.ptp(fit.cases.features, axis=0) > 0)
        lengths = (5**0.5 / fit.basis.kernel.rates).tolist()
        self.length_scales_ = dict(zip(names[fit.basis.scaler.columns], lengths, strict=True))
        if left_out := [name for name in names[varies] if name not in self.length_scales_]:
            log.info("The evidence is for a kernel on %s alone.", quoted(list(self.length_scales_)))
            self.length_scales_ |= dict.fromkeys(left_out, np.inf)
        noise = fit.cases.noise(fit.noise.form(fit.by_row.mean, fit.inputs))
        variance = np.average(noise, weights=fit.cases.counts) + learnt.spread.grain
        self.noise_std_ = float(scale * np.sqrt(variance))
        # In the units of y, each density but the one that the free level takes up is rescaled.
        observed = task.observed
        n_densities = np.mean(observed.low == observed.high) * task.data.n_rows
        self.log_evidence_ = log_evidence - float((n_densities - 1) * np.log(scale))


def _left_out_of_groups(
    learnt: Learnt, model: MixedModel, task: Task
) -> tuple[Predictive, Predictive]:
    """Each row as one of a new group, and as a further row of its own."""
    fit, centre, scale = learnt.fit.fit, task.target.centre, task.target.scale

    def dist(latent: Latent, noise: Array) -> Predictive:
        _, mean, noise, ignorance = learnt.spread.parts(latent.mean, noise, latent.variance)
        return model.left_out(Latent(centre + scale * mean, scale**2 * ignorance), scale**2 * noise)

    return dist(*new_groups(fit)), dist(fit.left_out(), fit.rows.noise(fit.scatter))


def _check_noise(held: HeldOut, censored: Array) -> None:
    """The model would take a value far out in a heavy tail for signal, and be sure of it."""
    low, high = pit_range(held.dist, *outcomes(held.dist, held.y, censored))
    chances = 2 * np.minimum(high, 1 - low)
    if len(chances) and chances.min() < _FALSE_ALARM / len(chances):
        log.warning(
            "The target %g lies far outside its held-out error bar, so the noise is not normal: "
            "distrust the error bars near it. robust=True (--robust) allows for slips, and the "
            "default model also for skew and jumps.",
            held.y[chances.argmin()],
        )


def _layout(data: Data, task: Task, terms: list[RandomTerm], errors: KnownErrors | None) -> Layout:
    if not terms:
        return NO_GROUPS
    rows, encoding = task.data, task.encoding
    passes = over_data(data, encoding, rows.features.shape[1])
    layout = lay_out(terms, encoding, passes, rows.sample()._replace(cells=rows.features))
    check_layout(layout, rows.n_rows, min(rows.n_rows, INDUCING_POINTS), errors is not None)
    return layout


def _core(task: Task, layout: Layout) -> Array:
    """The rows of a fair sample of whole clusters, or of whole groups."""
    rows = task.data
    clusters = layout.chain[-1].locate(rows.features) if layout.chain else rows.clusters
    share = max(_CORE_ROWS / len(rows.y), _CORE_CLUSTERS / len(np.unique(clusters)))
    return np.flatnonzero(scatter(clusters) < share)


def _with_other_rows(
    found: ProcessFit, task: Task, core: Array, errors: KnownErrors | None
) -> tuple[ProcessFit, float]:
    """In one pass, with the noise and the sites that the fit to the core gives them. Also the
    log evidence of all rows."""
    fit, rows, target = found.fit, task.data, task.target
    usual = usual_weight(rows.weights[core])
    rest = np.setdiff1d(np.arange(len(rows.y)), core)

    def sums(part: Sample, block: slice) -> tuple[Products, float]:
        part = part.take(block)
        observed = target.observe(part.y, part.censored).standardised(target.centre, target.scale)
        known = errors and errors.at(part.positions) / target.scale**2
        return fit.further(Observations(part.cells, observed, part.weights / usual, known=known))

    def all_sums() -> Iterator[tuple[Products, float]]:
        yield fit.solved[0].products, fit.exchange(found.by_row)
        in_memory = rows.sample()._replace(cells=rows.features).take(rest)
        for part in chain([in_memory] if len(rest) else [], rows.streamed()):
            blocks = row_blocks(len(part.y), _BLOCK_ROWS)
            for some in row_blocks(len(blocks), _BLOCKS_AT_ONCE):
                yield from map_parallel(partial(sums, part), blocks[some])

    products, exchange = reduce(lambda a, b: tuple(map(operator.add, a, b)), all_sums())
    evidence = replace(fit.solved[0], products=products)
    point = evidence.best_spreads(fit.solved[1].settings)
    return replace(found, fit=replace(fit, given=(evidence, point))), point.log_evidence + exchange
