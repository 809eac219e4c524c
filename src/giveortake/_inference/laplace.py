"""The loop's sweep for Laplace's method: sites are made at the mode, so none has to be kept.

That gives the classical maximum likelihood fit, and it serves rows that are streamed. Each sweep
is one pass over the rows, and one step of Newton's method in the weights and the noise together.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._data.passes import added
from giveortake._inference.elimination import Products
from giveortake._inference.evidence import Evidence, Point, Settings
from giveortake._inference.loop import Estimate, Fit, least_df
from giveortake._model.likelihood import Latent, Score
from giveortake._model.noise import ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Specification, Term

Passes = Callable[[Callable[[Observations], Any], Callable[[Any, Any], Any]], Any]
"""Applies a function to each block of rows, and merges the results."""

# In the log of the noise, for the differences that give its curvatures.
_STEP = 1e-4
# In log likelihood. A step that loses more has overshot, and is halved.
_OVERSHOT = 0.1


class Sums(NamedTuple):
    products: Products
    log_likelihood: float
    exchange: float
    learnt: float = 0.0
    """The rows, each by the share of its noise that is scatter."""
    by_noise: float = 0.0
    """The slope of the log likelihood by a step of the noise."""
    cross: Array = np.zeros(())
    """How that slope changes with each weight."""
    curvature: float = 0.0
    information: float = 0.0
    """About the noise, as it is and as it is expected."""


@dataclass(frozen=True)
class Mode:
    model: Specification
    """Without groups, and with a noise whose size alone is learnt."""
    passes: Passes
    weights: Array
    settings: Settings
    measured: Sums | None = None
    """If another model's sweep has been here, whose priors alone were different."""
    before: Mode | None = None
    """Where the step began that led here."""

    @property
    def noise(self) -> ScaledNoise:
        assert isinstance(self.model.noise, ScaledNoise)
        return self.model.noise

    @cached_property
    def sums(self) -> Sums:
        return self.measured or self.passes(self._sums, added)

    @cached_property
    def solved(self) -> tuple[Evidence, Point]:
        evidence = Evidence(self.model.layout, self.model.priors, self.sums.products)
        return evidence, evidence.maximise(self.settings)

    @cached_property
    def noise_information(self) -> float:
        """With the weights integrated out."""
        sums = self.sums
        if not self.noise.learnt:
            return 0.0
        lever = sums.cross @ self.solved[1].solution.root
        left = sums.curvature - lever @ lever
        return float(left if left > 0 else sums.information + 1e-12)

    @property
    def log_evidence(self) -> float:
        return self.solved[1].log_evidence + self.sums.exchange

    @property
    def estimate(self) -> Estimate:
        """After its step, and with what the noise's own error passes on to the weights."""
        (evidence, point), sums, ahead = self.solved, self.sums, self.ahead()
        root, scatter, n_rows = point.solution.root, ahead.noise.size, sums.products.n_rows
        if not (self.noise.learnt and scatter > self.noise.least):
            return Estimate(ahead.weights, root, scatter, np.inf)
        passed_on = root @ (sums.cross @ root) / np.sqrt(self.noise_information)
        # The mode has too little noise, as that of least squares would.
        unbiased = n_rows / max(n_rows - evidence.determined(point).sum(), 1.0)
        share = max(sums.learnt / n_rows, 1e-6)
        inflation = float(np.sqrt(1 + (unbiased - 1) * share))
        root = np.column_stack([root, passed_on]) * inflation
        informed = min(2 * self.noise_information / share**2, n_rows)
        df = least_df(informed / unbiased, n_rows / unbiased) / share**2
        return Estimate(ahead.weights, root, scatter * unbiased, df, inflation)

    def with_terms(self, terms: list[Term]) -> Mode:
        """Which have the same columns, and other priors. Its first step needs no pass."""
        settings = self.settings._replace(variances=tuple(term.prior.variance for term in terms))
        model = replace(self.model, terms=terms)
        return Mode(model, self.passes, self.weights, settings, self.sums)

    def fit(self, rows: Observations) -> Fit:
        """Some of its rows, with their sites and the solution of all."""
        return replace(self._part(rows), given=self.solved)

    def ahead(self) -> Mode:
        if (before := self.before) is not None and self._lost(before):
            noise = before.noise.times(np.exp(_step_between(before.noise, self.noise) / 2))
            halfway = (before.weights + self.weights) / 2
            return replace(self, model=replace(self.model, noise=noise), weights=halfway)
        sums, point, noise = self.sums, self.solved[1], self.noise
        weights, root = point.solution.mean, point.solution.root
        if noise.learnt:
            slope = sums.by_noise + sums.cross @ (weights - self.weights)
            noise = noise.times(np.exp(np.clip(slope / self.noise_information, -1, 1)))
            weights = weights + root @ (sums.cross @ root) * _step_between(self.noise, noise)
        model, here = replace(self.model, noise=noise), replace(self, measured=sums, before=None)
        return Mode(model, self.passes, weights, point.settings, before=here)

    def change(self, ahead: Mode) -> float:
        """The length of the step, in standard errors."""
        if ahead.before is self.before:  # it has gone back
            return np.inf
        solution = self.solved[1].solution
        moved = solution.triangle @ (ahead.weights - self.weights)
        squares = moved @ moved / solution.scale
        return float(
            np.sqrt(squares + _step_between(self.noise, ahead.noise) ** 2 * self.noise_information)
        )

    def _lost(self, before: Mode) -> bool:
        pairs = zip(self.model.priors, self.settings.variances, strict=True)
        precisions = np.concatenate([prior.penalty / variance for prior, variance in pairs])
        penalty = precisions @ (self.weights**2 - before.weights**2) / 2
        return not self.sums.log_likelihood - penalty > before.sums.log_likelihood - _OVERSHOT

    def _part(self, rows: Observations) -> Fit:
        columns = self.model.columns(rows.features)
        mean = columns.offset + columns.dense @ self.weights
        return Fit.at(self.model, rows, columns, mean, self.settings)

    def _sums(self, rows: Observations) -> Sums:
        here = self._part(rows)
        mean = here.columns.offset + here.columns.dense @ self.weights
        mode = Latent.exactly(mean)
        score = here.score(mode)
        products, exchange = here.products(), here.exchange(mode, score)
        sums = Sums(products, float(rows.counts @ score.log_likelihood), exchange)
        if not self.noise.learnt:
            return sums
        noisier = replace(self.model, noise=self.noise.times(np.exp(_STEP)))
        there = Fit.at(noisier, rows, here.columns, mean, self.settings)

        def slopes(part: Fit, own: Score) -> tuple[float, Array]:
            """By the noise, and by each row's mean."""
            by_noise = rows.counts @ (self.noise.shares(part.scatter, rows) * own.by_noise)
            return float(by_noise), part.precisions * (part.sites.values - mean)

        by_noise, by_mean = slopes(here, score)
        by_noise_there, by_mean_there = slopes(there, there.score(mode))
        information = self.noise.shares(here.scatter, rows) ** 2 * score.information
        return sums._replace(
            learnt=float(rows.counts @ (here.scatter / rows.noise(here.scatter))),
            by_noise=by_noise,
            cross=(by_mean_there - by_mean) @ here.columns.dense / _STEP,
            curvature=(by_noise - by_noise_there) / _STEP,
            information=float(rows.counts @ information),
        )


def _step_between(before: ScaledNoise, after: ScaledNoise) -> float:
    if not before.learnt:
        return 0.0
    return float(np.log((after.size + after.shift) / (before.size + before.shift)))
