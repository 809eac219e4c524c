"""The variances of highest evidence. With a flat prior on the fixed effects, that is REML."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from giveortake._core.types import Array
from giveortake._families.mixed.elimination import Products, Solution, eliminate
from giveortake._families.mixed.groups import Layout
from giveortake._posterior.frame import Frame

# In noise standard deviations. A spread never falls below the least, so its factor has an
# inverse; beyond the most, cross-products no longer have the digits to tell.
_LEAST_SPREAD, _MOST_SPREAD = 1e-5, 1e5
# Not 1: the optimiser's first step has that length, and zero is a stationary point.
_START = 0.7
# The share of y's sum of squares that rounding leaves in doubt.
_ROUNDING = 1e-13
_MOST_ROUNDS = 40
# The evidence is so flat in the prior's precision that a change of 2% is nothing.
_SETTLED_RATIO, _SETTLED_NOISE = 0.02, 1e-5


class Variances(NamedTuple):
    spreads: Array
    """The inverse sinh of the entries of each grouping's triangle, in noise stds: it is linear
    about zero, where a variance may well lie, and logarithmic far from it."""
    ratio: float
    """The fixed effects' prior precision, times the noise variance."""
    noise: float


class Point(NamedTuple):
    variances: Variances
    factors: list[Array]
    solution: Solution
    log_evidence: float
    """Under the flat prior, the restricted likelihood up to a constant."""
    gradient: Array


@dataclass(frozen=True)
class Problem:
    layout: Layout
    frame: Frame
    products: Products
    prior_precision: float | None
    noise_variance: float | None
    """None for either is learnt."""

    def maximise(self, start: Variances | None = None) -> Point:
        """The spreads by gradient, in turn with the fixed effects' prior."""
        variances = start or self._first_guess()
        reach = np.arcsinh(_MOST_SPREAD)
        for _ in range(_MOST_ROUNDS):
            if self.noise_variance is not None:
                variances = variances._replace(noise=self.noise_variance)
            found = optimize.minimize(
                self._loss,
                variances.spreads,
                args=(variances,),
                jac=True,
                method="L-BFGS-B",
                bounds=[(-reach, reach)] * len(variances.spreads),
                options={"ftol": 1e-12, "gtol": 1e-4, "maxiter": 200},
            )
            point = self.at(variances._replace(spreads=found.x))
            before, variances = point.variances, self._updated(point)
            steady = np.isclose(variances.noise, before.noise, _SETTLED_NOISE, 0)
            if steady and np.isclose(variances.ratio, before.ratio, _SETTLED_RATIO, 0):
                break
        return point if variances.ratio == before.ratio else self.at(variances)

    def at(self, variances: Variances) -> Point:
        """With the best noise variance for these spreads, where that has a closed form."""
        triangles = self._triangles(variances.spreads)
        factors = [_floored(triangle) for triangle in triangles]
        solution = self.solve(factors, variances.ratio)
        n_shrunk = np.count_nonzero(self.frame.shrunk)
        count = self._count()
        misfit = max(solution.misfit, self._least_misfit())
        if self.noise_variance is None and not self.prior_precision:
            variances = variances._replace(noise=misfit / count)
        deviance = solution.log_determinant + misfit / variances.noise
        deviance += count * np.log(2 * np.pi * variances.noise)
        if n_shrunk:
            deviance -= n_shrunk * np.log(variances.ratio)
        slopes = []
        for whitened, factor, triangle in zip(solution.whitened, factors, triangles, strict=True):
            by_covariance = _by_covariance(whitened, factor, variances.noise)
            slopes.append((2 * by_covariance @ triangle)[np.tril_indices(len(factor))])
        gradient = np.concatenate(slopes) * np.cosh(variances.spreads)
        return Point(variances, factors, solution, -0.5 * deviance, gradient)

    def solve(self, factors: list[Array], ratio: float) -> Solution:
        return eliminate(self.layout, self.products, factors, ratio * self.frame.shrunk)

    def without(self, products: Products) -> Problem:
        return replace(self, products=self.products.less(products))

    def _count(self) -> float:
        return max(self.products.n_rows - np.count_nonzero(~self.frame.shrunk), 1.0)

    def _least_misfit(self) -> float:
        rounding = self.frame.spectrum.least_variance * self.products.n_rows
        return max(_ROUNDING * self.products.corner[-1, -1], rounding)

    def _loss(self, spreads: Array, variances: Variances) -> tuple[float, Array]:
        point = self.at(variances._replace(spreads=spreads))
        # On the scale of y itself, so that the stopping rule does not depend on its units.
        units = 0.5 * self._count() * np.log(self._least_misfit() / _ROUNDING / self._count())
        return -point.log_evidence - units, -point.gradient

    def _first_guess(self) -> Variances:
        diagonals = [np.eye(g.width)[np.tril_indices(g.width)] for g in self.layout.groupings]
        noise = self.noise_variance or self._least_misfit() / _ROUNDING / self._count()
        ratio = noise * self.prior_precision if self.prior_precision else 1.0
        return self._updated(self.at(Variances(_START * np.concatenate(diagonals), ratio, noise)))

    def _updated(self, point: Point) -> Variances:
        variances, solution = point.variances, point.solution
        if self.prior_precision is None:
            information = solution.fixed_information / variances.noise
            best = self.frame.best_precision(information, solution.fixed_pull / variances.noise)
            return variances._replace(ratio=best * variances.noise)
        noise = variances.noise
        if self.prior_precision and self.noise_variance is None:
            # MacKay's update, as the prior does not scale with the noise.
            shrunk = solution.fixed[self.frame.shrunk]
            penalty = variances.ratio * np.sum(shrunk[:, -1] ** 2)
            spent = len(shrunk) - variances.ratio * np.sum(shrunk[:, :-1] ** 2)
            misfit = max(solution.misfit - penalty, self._least_misfit())
            noise = misfit / max(self._count() - spent, 1.0)
        return variances._replace(ratio=self.prior_precision * noise, noise=noise)

    def _triangles(self, spreads: Array) -> list[Array]:
        triangles, entries = [], np.sinh(spreads)
        for grouping in self.layout.groupings:
            places = np.tril_indices(grouping.width)
            triangle = np.zeros((grouping.width, grouping.width))
            triangle[places], entries = np.split(entries, [len(places[0])])
            triangles.append(triangle)
        return triangles


def _floored(triangle: Array) -> Array:
    """A factor of the triangle's covariance plus the least one."""
    stacked = np.vstack([triangle.T, _LEAST_SPREAD * np.eye(len(triangle))])
    return np.asarray(np.linalg.qr(stacked, "r")).T


def _by_covariance(whitened: Array, factor: Array, noise: float) -> Array:
    """The derivative of the log evidence by a grouping's covariance: how far the effects'
    second moments exceed those of their prior."""
    n_groups, width, _ = whitened.shape
    loadings = whitened[:, :, :-1].transpose(1, 0, 2).reshape(width, -1)
    means = whitened[:, :, -1]
    excess = loadings @ loadings.T + means.T @ means / noise - n_groups * np.eye(width)
    inverse = np.linalg.inv(factor)
    return 0.5 * inverse.T @ excess @ inverse
