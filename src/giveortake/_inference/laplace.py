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
from giveortake._model.likelihood import Latent
from giveortake._model.noise import ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Specification, Term

Passes = Callable[[Callable[[Observations], Any], Callable[[Any, Any], Any]], Any]
"""Applies a function to each block of rows, and merges the results."""

# In the log of the noise, for the differences that give its curvatures.
_STEP = 1e-5


class Sums(NamedTuple):
    products: Products
    exchange: float
    learnt: float
    """The rows, each by the share of its noise that is scatter."""
    by_noise: float
    """The slope of the log likelihood by a step of the noise."""
    cross: Array
    """How that slope changes with each weight."""
    curvature: float
    information: float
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
        root = np.column_stack([root, passed_on]) * np.sqrt(1 + (unbiased - 1) * share)
        informed = min(2 * self.noise_information / share**2, n_rows)
        df = least_df(informed / unbiased, n_rows / unbiased) / share**2
        return Estimate(ahead.weights, root, scatter * unbiased, df)

    def with_terms(self, terms: list[Term]) -> Mode:
        """Which have the same columns, and other priors. Its first step needs no pass."""
        settings = self.settings._replace(variances=tuple(term.prior.variance for term in terms))
        model = replace(self.model, terms=terms)
        return Mode(model, self.passes, self.weights, settings, self.sums)

    def fit(self, rows: Observations) -> Fit:
        """Some of its rows, with their sites and the solution of all."""
        return replace(self._part(rows), given=self.solved)

    def ahead(self) -> Mode:
        sums, point, noise = self.sums, self.solved[1], self.noise
        weights, root = point.solution.mean, point.solution.root
        if noise.learnt:
            slope = sums.by_noise + sums.cross @ (weights - self.weights)
            noise = noise.times(np.exp(np.clip(slope / self.noise_information, -1, 1)))
            weights = weights + root @ (sums.cross @ root) * _step_between(self.noise, noise)
        return Mode(replace(self.model, noise=noise), self.passes, weights, point.settings)

    def change(self, ahead: Mode) -> float:
        """The length of the step, in standard errors."""
        solution = self.solved[1].solution
        moved = solution.triangle @ (ahead.weights - self.weights)
        squares = moved @ moved / solution.scale
        return float(
            np.sqrt(squares + _step_between(self.noise, ahead.noise) ** 2 * self.noise_information)
        )

    def _part(self, rows: Observations) -> Fit:
        columns = self.model.columns(rows.features)
        mean = columns.offset + columns.dense @ self.weights
        return Fit.at(self.model, rows, columns, mean, self.settings)

    def _sums(self, rows: Observations) -> Sums:
        here = self._part(rows)
        mean = here.columns.offset + here.columns.dense @ self.weights
        mode, noisier = Latent(mean, np.zeros(len(mean))), self.noise.times(np.exp(_STEP))
        there = Fit.at(replace(self.model, noise=noisier), rows, here.columns, mean, self.settings)

        def slopes(part: Fit) -> tuple[float, Array]:
            """By the noise, and by each row's mean."""
            shares = self.noise.shares(part.scatter, rows)
            by_noise = rows.counts @ (shares * part.score(mode).by_noise)
            return float(by_noise), part.precisions * (part.sites.values - mean)

        (by_noise, by_mean), (by_noise_there, by_mean_there) = slopes(here), slopes(there)
        information = self.noise.shares(here.scatter, rows) ** 2 * here.score(mode).information
        return Sums(
            products=here.products(),
            exchange=here.exchange(mode),
            learnt=float(rows.counts @ (here.scatter / rows.noise(here.scatter))),
            by_noise=by_noise,
            cross=(by_mean_there - by_mean) @ here.columns.dense / _STEP,
            curvature=(by_noise - by_noise_there) / _STEP,
            information=float(rows.counts @ information),
        )


def _step_between(before: ScaledNoise, after: ScaledNoise) -> float:
    return float(np.log((after.size + after.shift) / (before.size + before.shift)))
