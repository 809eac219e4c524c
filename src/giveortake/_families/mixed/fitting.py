"""From rows to a model with random effects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from giveortake._core import limits
from giveortake._core.types import Array
from giveortake._data.rows import Sample
from giveortake._families.linear.design import Design
from giveortake._families.linear.model import Prior
from giveortake._families.linear.passes import Passes, added
from giveortake._families.mixed.elimination import Products, cross_products
from giveortake._families.mixed.evidence import Point, Problem, Variances
from giveortake._families.mixed.groups import Layout
from giveortake._families.mixed.model import Effects, MixedModel
from giveortake._posterior.frame import Frame
from giveortake._posterior.posterior import Posterior

# A few arrays of this many values are alive at once: about 2 GB.
_MOST_VALUES = 50_000_000
# With fewer, a prediction would have no variance.
_LEAST_DF = 3.0
# The relative step of the difference that shows what depends on a grouping's spread.
_STEP = 1e-4


@dataclass(frozen=True)
class Fixed:
    """The fixed part of the model."""

    design: Design
    prior: Prior
    frame: Frame

    def fit(
        self,
        layout: Layout,
        passes: Passes,
        noise: float | None = None,
        start: Variances | None = None,
    ) -> Fit:
        _check_size(layout, len(self.frame.shrunk))
        products = passes(lambda rows: self.products(layout, rows), added)
        if noise is None and self.prior.noise_precision is not None:
            noise = 1 / self.prior.noise_precision
        problem = Problem(layout, self.frame, products, self.prior.prior_precision, noise)
        return Fit(self, passes, problem, problem.maximise(start))

    def products(self, layout: Layout, rows: Sample) -> Products:
        fixed = self.frame.columns(self.design.matrix(rows.cells))
        dense = np.column_stack([fixed, rows.y - self.frame.spectrum.level])
        return cross_products(layout, rows.cells, dense, rows.weights)


@dataclass(frozen=True)
class Fit:
    fixed: Fixed
    passes: Passes
    problem: Problem
    point: Point

    @cached_property
    def model(self) -> MixedModel:
        effects = [self._effects(index) for index in range(len(self.point.factors))]
        return MixedModel(self.fixed.design, self._posterior(), effects)

    def without(self, chosen: Callable[[Sample], Array], afresh: bool) -> MixedModel:
        """The model of all rows but those `chosen` in each block. A group that loses all its
        rows is left with its prior. Unless `afresh`, the variances stay as they are."""
        fixed, layout = self.fixed, self.problem.layout
        gone = self.passes(lambda rows: fixed.products(layout, rows.take(chosen(rows))), added)
        problem, variances = self.problem.without(gone), self.point.variances
        point = problem.maximise(variances) if afresh else problem.at(variances)
        rest = replace(self, problem=problem, point=point)
        effects = [
            replace(effects, **rest._posterior_of(index))
            for index, effects in enumerate(self.model.effects)
        ]
        return replace(self.model, posterior=rest._posterior(), effects=effects)

    def _posterior(self) -> Posterior:
        frame, solution, noise = self.fixed.frame, self.point.solution, self.point.variances.noise
        spent = len(frame.shrunk)
        for whitened in solution.whitened:
            spent += whitened[:, :, 0].size - np.sum(whitened[:, :, :-1] ** 2)
        spare = max(self.problem.products.n_rows - spent, _LEAST_DF)
        return Posterior(
            offset=frame.spectrum.offset,
            mean=frame.weights(solution.fixed[:, -1]),
            root=frame.axes @ solution.fixed[:, :-1] * np.sqrt(noise),
            noise_variance=noise,
            df=spare if self.fixed.prior.noise_precision is None else np.inf,
            prior_precision=self.point.variances.ratio / noise,
            log_evidence=-np.inf if self.fixed.prior.flat else self.point.log_evidence,
        )

    def _posterior_of(self, index: int) -> dict[str, Any]:
        factor, std = self.point.factors[index], np.sqrt(self.point.variances.noise)
        both = factor @ self.point.solution.whitened[index]
        mean, loadings = both[:, :, -1].copy(), both[:, :, :-1] * std
        return {"mean": mean, "loadings": loadings, "spread": factor * std}

    def _effects(self, index: int) -> Effects:
        """The groups' own estimates scatter by the spread plus the blur, and that sum is what the
        rows measure, with about a degree of freedom for each group."""
        point, layout, axes = self.point, self.problem.layout, self.fixed.frame.axes
        grouping, noise = layout.groupings[index], point.variances.noise
        blur = np.linalg.pinv(point.solution.information[index], hermitian=True)
        covariance = point.factors[index] @ point.factors[index].T
        values, vectors = np.linalg.eigh(covariance + _STEP * (covariance + blur))
        factors = list(point.factors)
        factors[index] = vectors * np.sqrt(np.maximum(values, 0))
        root = point.solution.fixed[:, :-1]
        wider = self.problem.solve(factors, point.variances.ratio).fixed[:, :-1]
        passed_on = (wider @ wider.T - root @ root.T) / _STEP
        spent = (np.sum(np.linalg.solve(root, wider) ** 2) - len(root)) / _STEP / grouping.width
        return Effects(
            grouping=grouping,
            chained=index < len(layout.chain),
            blur=blur * noise,
            df=max(len(grouping.keys) - spent, _LEAST_DF),
            passed_on=axes @ passed_on @ axes.T * noise,
            **self._posterior_of(index),
        )


def _check_size(layout: Layout, n_fixed: int) -> None:
    n_common = layout.n_crossed + n_fixed
    n_chain = len(layout.chain[0].keys) * sum(grouping.width for grouping in layout.chain)
    limits.check_limit(
        "pairs of a random effect with a crossed or fixed one",
        (n_chain + n_common) * n_common,
        _MOST_VALUES,
        "Name fewer columns in random, or write nested ones as 'outer/inner'.",
    )
