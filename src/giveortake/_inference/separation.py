"""Weights that the rows push without end: of a level with no events, or of complete separation.

Such a direction moves only rows that are half-lines, and each further into its own. A weak prior
along it keeps predictions finite, and the interval of whatever it moves is open on that side.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from giveortake._core.types import Array
from giveortake._inference.laplace import Mode
from giveortake._inference.posterior import Recession
from giveortake._model.likelihood import Latent
from giveortake._model.observations import Observations
from giveortake._model.specification import Prior
from giveortake._model.terms import Axes

# In log likelihood. A half-line that costs less may have been pushed without end.
_FREE = 0.01
# Of the noise. Newton's method leaves such rows some thousands, and the look costs a pass.
_SUSPICIOUS_VARIANCE = 300.0
# Of a direction's squared length: what rounding leaves in the rows that it does not move.
_ROUNDING = 1e-11
# The prior's std, in those of the noise. A level with no events then keeps a rate of about 0.4 of
# an event, and is bounded at 6, where the exact bound is 3.7.
_REACH = 3.0
# The rows nearest to the border are the ones that limit the directions.
_MOST_WALLS = 500


def without_separation(mode: Mode, lengths: Array, unit: float) -> tuple[Axes, Recession] | None:
    """The first term, turned so that such directions have a prior, if there are any. Its columns
    are orthogonal, and have these `lengths`. `unit` is the std of the latent noise."""
    term, width = mode.model.terms[0], len(lengths)
    assert isinstance(term, Axes)
    root = mode.solved[1].solution.root[:width] * lengths[:, None]
    if not width or np.linalg.norm(root, 2) ** 2 < _SUSPICIOUS_VARIANCE * unit**2:
        return None

    def read(rows: Observations) -> tuple[Array, Array]:
        """The unit columns, and the cost of each row that is free, or else infinity."""
        fit = mode.fit(rows)
        mean = fit.columns.offset + fit.columns.dense @ mode.weights
        costs = -fit.score(Latent.exactly(mean)).log_likelihood
        free = rows.observed.open & (costs < _FREE)
        return fit.columns.dense[:, :width] / lengths, np.where(free, costs, np.inf)

    def binding(rows: Observations) -> Array:
        columns, costs = read(rows)
        columns = columns[np.isinf(costs)] * np.sqrt(rows.weights[np.isinf(costs), None])
        return columns.T @ columns

    sizes, turn = np.linalg.eigh(mode.passes(binding, np.add))
    if not (n_open := np.count_nonzero(sizes < _ROUNDING)):
        return None

    def walls(rows: Observations) -> tuple[Array, float]:
        columns, costs = read(rows)
        moves = columns @ turn[:, :n_open] * np.where(np.isinf(rows.observed.low), -1, 1)[:, None]
        moved = np.isfinite(costs) & (np.vecdot(moves, moves) * rows.weights > _ROUNDING)
        units = moves[moved] / np.linalg.norm(moves[moved], axis=1, keepdims=True)
        return _nearest(np.column_stack([costs[moved], units])), rows.weights[moved].sum()

    found, n_moved = mode.passes(
        walls, lambda a, b: (_nearest(np.vstack([a[0], b[0]])), a[1] + b[1])
    )
    axes, variance = term.axes @ (turn / lengths[:, None]), (_REACH * unit) ** 2 * n_moved / n_open
    prior = Prior((np.arange(width) < n_open) * 1.0, variance)
    recession = Recession(axes[:, :n_open] * np.sqrt(variance), found[:, 1:])
    return replace(term, axes=axes, prior=prior), recession


def _nearest(walls: Array) -> Array:
    """The distinct ones of the highest cost, which is in the first column."""
    walls = walls[np.argsort(-walls[:, 0], stable=True)]
    first = np.unique(walls[:, 1:].round(9) + 0.0, axis=0, return_index=True)[1]
    return walls[np.sort(first)[:_MOST_WALLS]]
