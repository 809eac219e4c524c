"""The priors' settings of highest evidence, for given sites. Under flat priors that is REML."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from giveortake._core.types import Array
from giveortake._inference.elimination import Products, Solution, eliminate
from giveortake._model.groups import Layout
from giveortake._model.specification import Prior, spans

# In noise standard deviations. A spread never falls below the least, so its factor has an
# inverse; beyond the most, cross-products no longer have the digits to tell.
_LEAST_SPREAD, _MOST_SPREAD = 1e-5, 1e5
# Not 1: the optimiser's first step has that length, and zero is a stationary point.
_START = 0.7
# Of what one group's rows can measure. Under this a spread is too near that point to leave it.
_STUCK, _NUDGE = 0.01, 0.3
# The share of y's sum of squares that rounding leaves in doubt.
_ROUNDING = 1e-13
_MOST_ROUNDS = 40
# The evidence is so flat in a prior's variance that a change of 2% is nothing.
_SETTLED_VARIANCE, _SETTLED_SCALE = 0.02, 1e-5


class Settings(NamedTuple):
    variances: tuple[float, ...]
    """Of each term's prior."""
    spreads: Array
    """The inverse sinh of the entries of each grouping's triangle, in roots of the scale: it is
    linear about zero, where a variance may well lie, and logarithmic far from it."""
    scale: float
    """The sites' variances, over those in the products."""

    @classmethod
    def first(cls, layout: Layout, priors: list[Prior], scale: float) -> Settings:
        diagonals = [np.eye(g.width)[g.free] for g in layout.groupings]
        spreads = _START * np.concatenate([np.zeros(0), *diagonals])
        return cls(tuple(prior.start or prior.variance for prior in priors), spreads, scale)


class Point(NamedTuple):
    settings: Settings
    solution: Solution
    log_evidence: float
    """Of sites that all have the variance `scale`. A flat prior counts as a density of 1."""


@dataclass(frozen=True)
class Evidence:
    layout: Layout
    priors: list[Prior]
    products: Products
    least_scale: float | None = None
    """Given, the scale is learnt too: the sites are ordinary values with equal noise."""
    held: bool = False
    """Whether the dense weights are maximised over, in place of being integrated over."""

    def maximise(self, start: Settings) -> Point:
        """The spreads by gradient, in turn with the other settings."""
        point = self.best_spreads(start)
        for _ in range(_MOST_ROUNDS):
            before, after = point.settings, self.updated(point)
            steady = np.isclose(after.scale, before.scale, _SETTLED_SCALE, 0)
            if steady and np.allclose(after.variances, before.variances, _SETTLED_VARIANCE, 0):
                break
            point = self.best_spreads(after)
        return point

    def best_spreads(self, start: Settings) -> Point:
        if not len(start.spreads):
            return self.at(start)
        point = self._optimised(start)
        if (spreads := self._unstuck(point)) is None:
            return point
        other = self._optimised(point.settings._replace(spreads=spreads))
        return max(point, other, key=lambda found: found.log_evidence)

    def at(self, settings: Settings) -> Point:
        """With the best scale for the other settings, where that has a closed form."""
        factors = [_floored(triangle) for triangle in self._triangles(settings.spreads)]
        precisions = self.precisions(settings)
        solution = eliminate(
            self.layout, self.products, factors, precisions, settings.scale, self.held
        )
        shrunk = precisions[precisions > 0]
        count = self.products.n_rows - (len(precisions) - len(shrunk))
        misfit = max(solution.misfit, self._least_misfit())
        if self.least_scale is not None and not self._has_given_prior():
            scale = misfit / max(count, 1.0)
            variances = tuple(own * scale / settings.scale for own in settings.variances)
            settings = Settings(variances, settings.spreads, scale)
            solution = replace(solution, scale=scale)
        deviance = solution.log_determinant - np.log(shrunk).sum() + misfit / settings.scale
        deviance += count * np.log(2 * np.pi * settings.scale)
        return Point(settings, solution, -0.5 * float(deviance))

    def updated(self, point: Point, more: list[tuple[float, float]] | None = None) -> Settings:
        """MacKay's step for the terms' variances, and for a scale that has no closed form.

        `more` holds, for each term, the squares and the count of weights beside its columns'.
        """
        settings, solution = point.settings, point.solution
        learns_scale = self.least_scale is not None and self._has_given_prior()
        if not (learns_scale or any(prior.learnt for prior in self.priors)):
            return settings
        precisions, determined = self.precisions(settings), self.determined(point)
        variances = list(settings.variances)
        for at, (prior, span) in enumerate(zip(self.priors, spans(self.priors), strict=True)):
            if prior.learnt:
                squares, count = more[at] if more else (0.0, 0.0)
                squares += prior.penalty @ solution.mean[span] ** 2 + prior.variance
                count += max(float(determined[span] @ (prior.penalty > 0)), 0.0) + 1
                variances[at] = float(squares / count)
        scale = settings.scale
        if learns_scale:
            misfit = max(solution.misfit - precisions @ solution.mean**2, self._least_misfit())
            scale = misfit / max(self.products.n_rows - determined.sum(), 1.0)
        return Settings(tuple(variances), settings.spreads, scale)

    def precisions(self, settings: Settings) -> Array:
        """Of the dense weights' priors, times the scale."""
        pairs = zip(self.priors, settings.variances, strict=True)
        return np.concatenate([prior.penalty * (settings.scale / own) for prior, own in pairs])

    def determined(self, point: Point) -> Array:
        """How far the rows determine each dense weight, rather than its prior."""
        inverse = point.solution.inverse
        return 1 - self.precisions(point.settings) * np.einsum("ij,ij->i", inverse, inverse)

    def by_spreads(self, point: Point) -> Array:
        """The gradient of the log evidence."""
        spreads = point.settings.spreads
        slopes = [
            (2 * sum(by_covariance(point.solution, at)) @ own)[self.layout.groupings[at].free]
            for at, own in enumerate(self._triangles(spreads))
        ]
        return np.concatenate(slopes) * np.cosh(spreads)

    def without(self, products: Products) -> Evidence:
        return replace(self, products=self.products - products)

    def _has_given_prior(self) -> bool:
        """One that does not scale with the noise."""
        return any(not prior.learnt and prior.penalty.any() for prior in self.priors)

    def _least_misfit(self) -> float:
        if self.least_scale is None:
            return 0.0
        rounding = self.least_scale * self.products.n_rows
        return max(_ROUNDING * self.products.corner[-1, -1], rounding)

    def _optimised(self, start: Settings) -> Point:
        last: list[Point] = []
        # The stopping rule is relative, and must not depend on the units of y.
        size = start.scale if self.least_scale is None else self._least_misfit() / _ROUNDING
        size /= 1 if self.least_scale is None else self.products.n_rows
        units = 0.5 * self.products.n_rows * np.log(size)

        def loss(spreads: Array) -> tuple[float, Array]:
            last[:] = [point := self.at(start._replace(spreads=spreads.copy()))]
            return -point.log_evidence - units, -self.by_spreads(point)

        reach = np.arcsinh(_MOST_SPREAD)
        found = optimize.minimize(
            loss,
            start.spreads,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-reach, reach)] * len(start.spreads),
            options={"ftol": 1e-12, "gtol": 1e-4, "maxiter": 200},
        )
        if np.array_equal(last[0].settings.spreads, found.x):
            return last[0]
        return self.at(start._replace(spreads=found.x))

    def _unstuck(self, point: Point) -> Array | None:
        """Larger spreads, if one lies at zero though the evidence rises with its variance."""
        solution, spreads, stuck = point.solution, [], False
        for at, factor in enumerate(solution.factors):
            covariance, grouping = factor @ factor.T, self.layout.groupings[at]
            slopes, directions = np.linalg.eigh(sum(by_covariance(solution, at)) * grouping.coupled)
            rising = directions[:, -1]
            information = rising @ solution.information[at] @ rising
            if slopes[-1] > 0 and 0 < information * (rising @ covariance @ rising) < _STUCK:
                stuck = True
                factor = _floored(np.column_stack([factor, rising * np.sqrt(_NUDGE / information)]))
            spreads.append(np.arcsinh(factor[grouping.free]))
        return np.concatenate(spreads) if stuck else None

    def _triangles(self, spreads: Array) -> list[Array]:
        triangles, entries = [], np.sinh(spreads)
        for grouping in self.layout.groupings:
            triangle = np.eye(grouping.width) * _MOST_SPREAD * grouping.flat
            triangle[grouping.free], entries = np.split(entries, [grouping.free.sum()])
            triangles.append(triangle)
        return triangles


def by_covariance(solution: Solution, index: int) -> tuple[Array, Array]:
    """The derivative of the log evidence by a grouping's covariance, which is how far its effects'
    second moments exceed their prior's. The first part is that of the determinant, and the second
    that of the misfit."""
    whitened, inverse = solution.whitened[index], np.linalg.inv(solution.factors[index])
    n_groups, width, _ = whitened.shape
    loadings = whitened[:, :, :-1].transpose(1, 0, 2).reshape(width, -1)
    means = whitened[:, :, -1] @ inverse
    narrowed = inverse.T @ (loadings @ loadings.T - n_groups * np.eye(width)) @ inverse
    return narrowed / 2, means.T @ means / solution.scale / 2


def _floored(root: Array) -> Array:
    """A lower triangle whose covariance is the root's plus the least one."""
    stacked = np.vstack([root.T, _LEAST_SPREAD * np.eye(len(root))])
    return np.asarray(np.linalg.qr(stacked, "r")).T
