"""The loop: solve, linearise, renew the noise and the sites, and move the priors' settings.

With ordinary values, constant noise and given priors, the first solve is the whole of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from giveortake._core.types import Array
from giveortake._inference.elimination import Products, Solution, cross_products
from giveortake._inference.evidence import Evidence, Point, Settings
from giveortake._inference.leave_out import kept_of, without_cluster, without_row
from giveortake._model.likelihood import Latent, Score, Sites
from giveortake._model.noise import Noise, Residuals, ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Columns, Specification, Step, Term, spans

# Rows that say the same thing would overshoot together if each took its whole step.
_DAMPING = 0.7
# A fit that changes by less is creeping along a flat evidence, where it hardly matters.
_CREEPING = 0.02


class Sweep(Protocol):
    def ahead(self) -> Self: ...

    def change(self, ahead: Self) -> float: ...


AnySweep = TypeVar("AnySweep", bound=Sweep)


def iterate(sweep: AnySweep, tolerance: float, most_sweeps: int) -> tuple[AnySweep, bool]:
    """The first sweep after which little changes, or else the last; and whether it is sound."""
    change = 0.0
    for _ in range(most_sweeps - 1):
        ahead = sweep.ahead()
        if (change := sweep.change(ahead)) < tolerance:
            break
        sweep = ahead
    return sweep, change < max(tolerance, _CREEPING)


class Estimate(NamedTuple):
    """The dense weights, and the size of a noise that has one form throughout."""

    weights: Array
    root: Array
    """Of their covariance."""
    scatter: float
    df: float
    inflation: float = 1.0
    """Of the root, over that of the classical fit."""


class State(NamedTuple):
    """Where a sweep starts. The sites were made for this scatter."""

    scatter: Array
    sites: Sites
    settings: Settings | None = None

    @classmethod
    def first(cls, model: Specification, rows: Observations, scatter: Array) -> State:
        return cls(scatter, model.likelihood.start(rows.observed, rows.noise(scatter)))

    def under(self, scatter: Array, rows: Observations) -> State:
        """With other noise, and sites of the same relative variance."""
        variances = self.sites.variances * (rows.noise(scatter) / rows.noise(self.scatter))
        return State(scatter, Sites(self.sites.values, variances), self.settings)


@dataclass(frozen=True)
class Fit:
    """One sweep of expectation propagation, over rows in memory. It is solved when first read."""

    model: Specification
    rows: Observations
    columns: Columns
    scatter: Array
    sites: Sites
    settings: Settings
    """Before the spreads are moved to suit these sites."""
    given: tuple[Evidence, Point] | None = None
    """Of a larger table, if these rows are only a part of it."""
    free: bool = True
    """Whether the spreads move."""

    @classmethod
    def of(cls, model: Specification, rows: Observations, state: State) -> Fit:
        scale = _usual(rows.noise(state.scatter))
        settings = Settings.first(model.layout, model.priors, scale)
        if state.settings is not None and len(state.settings.spreads) == len(settings.spreads):
            settings = settings._replace(spreads=state.settings.spreads)
        return cls(model, rows, model.columns(rows.features), state.scatter, state.sites, settings)

    @classmethod
    def at(
        cls,
        model: Specification,
        rows: Observations,
        columns: Columns,
        mean: Array,
        settings: Settings,
    ) -> Fit:
        """With the sites of Laplace's method about this mean."""
        scatter = model.noise(rows.features, mean)
        mode = Latent.exactly(mean)
        sites = model.likelihood.sites(rows.observed, mode, rows.noise(scatter))
        return cls(model, rows, columns, scatter, sites, settings)

    @property
    def state(self) -> State:
        return State(self.scatter, self.sites, self.settings)

    @cached_property
    def missed(self) -> Array | float:
        """The variance of the terms that their columns miss."""
        pairs = zip(self.settings.variances, self.columns.blocks, strict=True)
        return sum(variance * block.unspanned for variance, block in pairs)

    @cached_property
    def precisions(self) -> Array:
        return self.rows.weights / (self.sites.variances + self.missed)

    def products(self, chosen: Array | None = None) -> Products:
        """Of these rows' sites, or of those that a mask has `chosen`."""
        precisions, counts = self.precisions * self.settings.scale, self.rows.counts
        if chosen is None:
            columns, values = self.columns, self.sites.values
        else:
            columns, values = self.columns.take(chosen), self.sites.values[chosen]
            precisions, counts = precisions[chosen], counts[chosen]
        return cross_products(self.model.layout, columns, values, precisions, counts.sum())

    @cached_property
    def solved(self) -> tuple[Evidence, Point]:
        if self.given is not None:
            return self.given
        held = self.model.method == "likelihood"
        evidence = Evidence(self.model.layout, self.model.priors, self.products(), held=held)
        return evidence, (evidence.best_spreads if self.free else evidence.at)(self.settings)

    @property
    def solution(self) -> Solution:
        return self.solved[1].solution

    @cached_property
    def marginal(self) -> Latent:
        return self.solution.marginal(self.columns)

    @cached_property
    def residuals(self) -> Residuals:
        """With each measurement's cavity. Replicates stay in: their scatter fixes the noise."""
        rows, marginal, precisions = self.rows, self.marginal, self.precisions
        if rows.frequencies:
            precisions = precisions / np.maximum(rows.weights, 1.0)
        mean, variance = without_row(marginal, self.sites.values, precisions)
        cavity, kept = Latent(mean, variance + self.missed), kept_of(marginal.variance, precisions)
        return Residuals(rows, self.model.likelihood, self.scatter, marginal.mean, cavity, kept)

    @cached_property
    def refitted(self) -> tuple[Noise, Array]:
        """The noise that this fit's residuals call for, and these rows' scatter under it."""
        return self.model.noise.refitted(self.residuals)

    def left_out(self, clusters: Array | None = None) -> Latent:
        """Each row's latent value without that row or, given no groups, without its cluster."""
        values = self.sites.values
        if clusters is None or np.bincount(clusters).max() == 1:
            mean, variance = without_row(self.marginal, values, self.precisions)
        else:
            loadings = self.solution.loadings(self.columns.dense)
            fitted = self.marginal.mean
            mean, variance = without_cluster(fitted, loadings, values, self.precisions, clusters)
        return Latent(mean, variance + self.missed)

    @cached_property
    def log_evidence(self) -> float:
        """That of the sites, with each one's likelihood exchanged for its observation's."""
        return self.solved[1].log_evidence + self.exchange(self.residuals.cavity)

    def score(self, cavity: Latent) -> Score:
        noise = self.rows.noise(self.scatter)
        return self.model.likelihood.score(self.rows.observed, cavity, noise)

    def exchange(self, cavity: Latent, score: Score | None = None) -> float:
        """The rows' log likelihood, less what the solver counts for their sites."""
        values, variances = self.sites
        total = variances + cavity.variance
        volume = 2 * np.pi * self.settings.scale * total / (variances + self.missed)
        own = (values - cavity.mean) ** 2 / total + np.log(volume)
        return float(self.rows.counts @ ((score or self.score(cavity)).log_likelihood + own / 2))

    @property
    def estimate(self) -> Estimate:
        noise, rows, df = self.model.noise, self.rows, np.inf
        assert isinstance(noise, ScaledNoise)
        if noise.learnt and rows.observed.counted is not None:
            df = self._df_of_counts()
        elif noise.learnt and noise.size > noise.least:
            information = self.score(self.residuals.cavity).information
            spare = 2 * rows.counts @ (information / self.residuals.kept)
            # Satterthwaite: only the learnt share of the variance is uncertain.
            share = np.average(self.scatter / rows.noise(self.scatter), weights=rows.counts)
            df = least_df(spare, float(rows.counts @ self.residuals.kept)) / share**2
        return Estimate(self.solution.mean, self.solution.root, noise.size, float(df))

    def further(self, rows: Observations) -> tuple[Products, float]:
        """The products and the exchange of rows that it has not seen, with sites that it gives."""
        model, columns = (
            replace(self.model, noise=self.refitted[0]),
            self.model.columns(rows.features),
        )
        if model.likelihood.is_own_site(rows.observed):  # the variance would only cost time
            mean = columns.offset + columns.dense @ self.solution.mean
            marginal = Latent.exactly(mean)
        else:
            marginal = self.solution.marginal(columns)
        part = Fit.at(model, rows, columns, marginal.mean, self.settings)
        cavity = Latent(marginal.mean, marginal.variance + part.missed)
        sites = model.likelihood.sites(rows.observed, cavity, rows.noise(part.scatter))
        part = replace(part, sites=sites)
        return part.products(), part.exchange(cavity)

    def ahead(self) -> Fit:
        rows, (noise, scatter) = self.rows, self.refitted
        model, columns, own = replace(self.model, noise=noise), self.columns, rows.noise(scatter)
        at_mode = Latent.exactly(self.marginal.mean)
        cavity = at_mode if model.method == "mode" else self.residuals.cavity
        sites = model.likelihood.sites(rows.observed, cavity, own)
        if not model.likelihood.is_own_site(rows.observed):
            sites = _damped(self.state.under(scatter, rows).sites, sites)
        evidence, point = self.solved
        settings = evidence.updated(point, self._unspanned_weights())
        if self.free:  # the spreads are in units of the scale
            settings = settings._replace(scale=_usual(own))
        if not all(term.linear for term in model.terms):
            model = replace(model, terms=list(self._linearised()))
            columns = model.columns(rows.features)
        return Fit(model, rows, columns, scatter, sites, settings, free=self.free)

    def change(self, ahead: Fit) -> float:
        """The greatest relative change: of a typical site's precision or value, or of a prior."""
        old, new, counts = self.precisions, ahead.precisions, self.rows.counts
        ordinary = self.rows.weights / (self.rows.noise(ahead.scatter) + ahead.missed) + 1e-300
        sharpened = (new - old) / np.maximum(np.maximum(old, new), ordinary)
        moved = ahead.sites.values - self.sites.values + self.columns.offset - ahead.columns.offset
        squares = max(counts @ sharpened**2, counts @ ((moved * new) ** 2 / ordinary))
        # A tenth more of a prior's variance changes a curve as a fortieth more noise does a spread.
        pairs = zip(ahead.settings.variances, self.settings.variances, strict=True)
        grown = max(abs(np.log(after / before)) / 4 for after, before in pairs)
        stepped = max(term.moved for term in ahead.model.terms)
        return float(max(np.sqrt(squares / counts.sum()), grown, stepped))

    def _df_of_counts(self) -> float:
        """Satterthwaite's, also where no excess was found: the rows could still have some."""
        rows, kept = self.rows, self.residuals.kept
        information = self.score(self.residuals.cavity).information
        by_excess = np.sqrt(2 * information) / rows.noise(self.scatter) / kept
        typical = np.average(by_excess, weights=self.precisions * kept) + 1e-300
        return max(float(rows.counts @ (kept * (by_excess / typical) ** 2)), 1.0)

    def _unspanned_weights(self) -> list[tuple[float, float]] | None:
        """What a term's columns miss at a row is like one more weight, which only that row sees."""
        if isinstance(self.missed, float):
            return None
        cavity, (values, variances) = self.residuals.cavity, self.sites
        total = variances + cavity.variance
        found = []
        for variance, block in zip(self.settings.variances, self.columns.blocks, strict=True):
            shares = self.rows.counts * variance * block.unspanned / total
            found.append((variance * shares @ ((values - cavity.mean) ** 2 / total), shares.sum()))
        return found

    def _linearised(self) -> Iterator[Term]:
        model, solution = self.model, self.solution
        effects = [own.mean for own in solution.effects]
        spreads = [own.spread for own in solution.effects]
        values = [
            block.offset + block.columns @ solution.mean[span]
            for block, span in zip(self.columns.blocks, spans(model.priors), strict=True)
        ]
        for term, span, own in zip(model.terms, spans(model.priors), values, strict=True):
            whole = (
                self.marginal.mean if term.members(self.rows.features[:1]) is None else sum(values)
            )
            wanted = self.sites.values - whole + own
            step = Step(solution.mean[span], effects, spreads, wanted, self.precisions)
            yield term.linearised(step, self.rows.features)


def least_df(informed: float, spare: float) -> float:
    """Intervals that leave the noise open only downwards do not give it a heavier tail than 3
    degrees of freedom. Only a lack of `spare` rows does."""
    return float(max(informed, min(spare, 3.0), 1.0))


def _usual(noise: Array) -> float:
    return float(np.exp(np.log(noise).mean()))


def _damped(old: Sites, new: Sites) -> Sites:
    """A part of the way, in precisions and in precision-weighted means."""
    kept, taken = (1 - _DAMPING) / old.variances, _DAMPING / new.variances
    return Sites((kept * old.values + taken * new.values) / (kept + taken), 1 / (kept + taken))
