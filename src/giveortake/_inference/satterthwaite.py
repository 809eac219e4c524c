"""How well the variances of a model with groups are known, and what that does to its weights.

A contrast with variance V has 2V² / (gᵀAg) degrees of freedom, where g is the gradient of V in the
variances and A their inverse information. Both come from differences of the solver's results.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._inference.elimination import eliminate
from giveortake._inference.evidence import Evidence, Point, by_covariance
from giveortake._inference.posterior import Effects

# Of the variance of the groups' own estimates. The degrees of freedom are off by about as much.
_STEP = 2e-5
# A spread under this share of that variance lies on its boundary.
_BOUNDARY = 1e-3
# The harder the evidence presses a spread against zero, the surer it is: so many times its slope's
# square is added to the information. In split plots of three blocks, 95% comparisons held 0.94 to
# 0.98 with it; up to 0.996 without it; and down to 0.92 with the spread taken as known, as in R.
_PRESSING = 4.0
# A variance that the dense terms leave no rows for has no information but rounding error.
_LEAST_INFORMATION = 1e-6


class Uncertainty(NamedTuple):
    effects: list[Effects]
    """With the degrees of freedom of their spreads."""
    slopes: Array
    """Shape (variances, weights, weights): how the dense weights' covariance changes along each of
    the variances' independent standard errors."""


def uncertainty(evidence: Evidence, point: Point, learns_noise: bool) -> Uncertainty:
    """The observed information, as lmerTest has it. On a boundary that says nothing, and the
    expected one serves."""
    solution = point.solution
    covariances, directions, inside = [], [], True
    for index, effects in enumerate(solution.effects):
        own = effects.spread @ effects.spread.T / solution.scale
        total = own + effects.blur * effects.grouping.coupled / solution.scale
        root = np.linalg.cholesky(total + _STEP**2 * np.diag(total.diagonal()))
        inside &= np.linalg.eigvals(np.linalg.solve(root @ root.T, own)).real.min() > _BOUNDARY
        covariances.append(own + 2 * _STEP * root @ root.T)  # so that every step stays inside
        for first, second in combinations_with_replacement(range(len(root)), 2):
            if not effects.grouping.coupled[first, second]:
                continue
            both = np.outer(root[:, first], root[:, second])
            directions.append((index, (both + both.T) / 2, first == second))

    def at(moved: int | None) -> tuple[Array, Array]:
        """The two parts of the evidence's slope along each direction, and the covariance."""
        noise = 1 + _STEP * (moved == len(directions))
        steps = [(index, _STEP * own) for index, own, _ in directions[moved:][: moved is not None]]
        relative = [
            (own + sum(step for at, step in steps if at == index)) / noise
            for index, own in enumerate(covariances)
        ]
        found = eliminate(
            evidence.layout,
            evidence.products,
            [np.linalg.cholesky(own) for own in relative],
            precisions,
            solution.scale * noise,
        )
        parts = [np.array(by_covariance(found, index)) for index in range(len(relative))]
        slopes = [np.sum(parts[index] * own, (1, 2)) for index, own, _ in directions]
        if learns_noise:  # all variances together have a slope in closed form
            together = np.array([-count, found.misfit / found.scale]) / 2
            others = (np.sum(part * own, (1, 2)) for part, own in zip(parts, relative, strict=True))
            slopes.append(together - sum(others))
        return np.array(slopes) / noise, found.root @ found.root.T

    precisions = evidence.precisions(point.settings)
    count = evidence.products.n_rows - np.count_nonzero(precisions == 0)
    slopes, covariance = at(None)
    moves = [at(index) for index in range(len(slopes))]
    curvatures = np.array([(own - slopes) / _STEP for own, _ in moves])
    changes = np.array([(own - covariance) / _STEP for _, own in moves])
    expected, observed = curvatures[:, :, 0], -curvatures.sum(2)
    trusted = inside and np.linalg.eigvalsh(observed + observed.T).min() > 0
    pressed = _PRESSING * np.outer(slopes.sum(1), slopes.sum(1))
    errors = _inverse_root(observed if trusted else expected + pressed)

    variances = np.sum(_inverse_root(expected) ** 2, axis=1)
    found = []
    for index, effects in enumerate(solution.effects):
        own = [at for at, (of, _, square) in enumerate(directions) if square and of == index]
        found.append(replace(effects, df=max(2 / float(variances[own].mean()), 1.0)))
    return Uncertainty(found, np.tensordot(errors.T, changes, 1))


def _inverse_root(information: Array) -> Array:
    values, vectors = np.linalg.eigh((information + information.T) / 2)
    return vectors / np.sqrt(np.maximum(values, _LEAST_INFORMATION))
