"""A sum of broken lines, one for each input, of which some only rise or only fall."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import linalg, optimize

from giveortake._core.records import record
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._families.trees.objective import Objective
from giveortake._families.trees.sample import MEMBERS, Sample

# For one input; and for all those without an order together.
_MOST_PIECES, _MOST_FREE_PIECES = 24, 300
# To choose among on held-out rows. In rows: on the bends, and on the slopes without an order.
_STIFFNESSES, _PENALTIES = np.geomspace(0.03, 3e4, 7), (0.01, 10.0)
# Of Newton's method for counts, or EM for half-lines. No row asks for more than the longest step.
_ROUNDS, _LONGEST_STEP = 8, 5.0
_JITTER = 1e-4


@record("ramps")
@dataclass(frozen=True)
class Ramps:
    knots: list[Array]
    """For each of the trees' inputs."""
    rises: Array
    """Shape (pieces of all, members)."""
    intercepts: Array

    def __post_init__(self) -> None:
        shapes = (sum(len(own) - 1 for own in self.knots), MEMBERS), (MEMBERS,)
        rising = all(np.all(np.diff(own) > 0) for own in self.knots)
        if not rising or (self.rises.shape, self.intercepts.shape) != shapes:
            raise ValueError("The arrays of a broken line do not match.")

    def by_member(self, inputs: Array) -> Array:
        columns, starts, widths = self._layout
        return np.clip((inputs[:, columns] - starts) / widths, 0, 1) @ self.rises + self.intercepts

    def only(self, kept: Array) -> Ramps:
        """With this share of the rise along each input."""
        return replace(self, rises=self.rises * kept[self._layout[0], None])

    @cached_property
    def _layout(self) -> tuple[Array, Array, Array]:
        return _pieces(self.knots)


def fit_ramps(sample: Sample, ordinary: Array, signs: Array) -> tuple[Ramps, float]:
    """And the variance of held-out rows about them."""
    most = int(np.clip(np.sqrt(len(ordinary)), 2, _MOST_PIECES))
    sizes = np.where(signs, most, np.clip(_MOST_FREE_PIECES // len(signs), 1, most))
    knots = [
        np.unique(np.quantile(column, np.linspace(0, 1, size + 1), method="nearest"))
        for column, size in zip(ordinary.T.astype(float), sizes, strict=True)
    ]
    columns, starts, widths = _pieces(knots)
    turned = np.append(np.where(signs[columns] < 0, -1, 1), 1)
    pieces = np.clip((ordinary[:, columns] - starts) / widths, 0, 1)
    design = np.column_stack([pieces, np.ones(len(pieces))]) * turned
    bends = linalg.block_diag(*map(_bends, knots), 0.0)
    bounded = np.append(signs[columns] != 0, False)
    slopes = np.diag(np.append(1 / widths / np.bincount(columns, widths)[columns], 0) * ~bounded)
    penalties = [s * bends + p * slopes for s in _STIFFNESSES for p in _PENALTIES]

    objective, scores = Objective.of(sample.observed, sample.weights), sample.observed.value
    for _ in range(_ROUNDS if sample.observed.counted or sample.observed.open.any() else 1):
        gradient, curvature = objective.slopes(scores, objective.variance)
        steps = -gradient / curvature
        values = scores + (
            steps.clip(-_LONGEST_STEP, _LONGEST_STEP) if sample.observed.counted else steps
        )
        seen = (sample.member_weights > 0) * curvature / curvature.mean()
        solve = partial(_solutions, design, values, penalties=penalties, bounded=bounded)
        options = np.stack(
            map_parallel(solve, [own if own.any() else curvature for own in seen]), -1
        )
        held_out = np.array([sample.held_out(design @ own).mean(1) for own in options])
        best = np.argmin(((held_out - values) ** 2 @ curvature).round(8))
        scores = held_out[best]
        objective = objective.adapted(scores)
    found = options[best] * turned[:, None]
    return Ramps(knots, found[:-1], found[-1]), objective.variance


def _pieces(knots: list[Array]) -> tuple[Array, Array, Array]:
    """Each one's input, where it starts, and its width."""
    columns = np.repeat(np.arange(len(knots)), [len(own) - 1 for own in knots])
    return columns, np.hstack([own[:-1] for own in knots]), np.hstack(list(map(np.diff, knots)))


def _bends(knots: Array) -> Array:
    """The quadratic form of the rises that is zero for a straight line."""
    widths = np.diff(knots)
    changes = np.diff(np.diag(1 / widths), axis=0) * np.sqrt(widths[1:] * widths[:-1])[:, None]
    return changes.T @ changes


def _solutions(
    design: Array, values: Array, weights: Array, penalties: list[Array], bounded: Array
) -> Array:
    """Least squares under each penalty, with no `bounded` weight below zero."""
    plain, sums = design.T * weights @ design, design.T @ (weights * values)
    found, free = np.zeros((len(penalties), len(sums))), ~bounded
    for own, penalty in zip(found, penalties, strict=True):
        gram = plain + penalty + _JITTER * np.eye(len(sums))
        both = np.column_stack([gram[:, bounded], sums])
        others = np.linalg.solve(gram[np.ix_(free, free)], both[free])
        left = both[bounded] - gram[np.ix_(bounded, free)] @ others
        root = np.linalg.cholesky(left[:, :-1])
        goal = np.linalg.solve(root, left[:, -1])
        own[bounded] = optimize.nnls(root.T, goal, maxiter=50 * len(goal))[0]
        own[free] = others @ np.append(-own[bounded], 1.0)
    return found
