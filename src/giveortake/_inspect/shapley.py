"""Shapley values of a function of rows, against background rows.

A walk turns a background row into the row to explain, a player at a time, and credits each player
with the change at its step. So every walk adds up exactly. A walk and its reverse are together
exact for interactions of two players, and each background row has walks of its own, so that what
error is left averages out over the background.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from giveortake._core.threads import row_blocks
from giveortake._core.types import Array

# The steps that one row is worth: a narrow table gets more walks, and a wide one fewer.
_USUAL_STEPS, _MOST_STEPS = 1_500, 16_000
_LEAST_BACKGROUND = 8
# The cells that are laid out at a time: 32 MB.
_BLOCK_CELLS = 4_000_000


@dataclass(frozen=True)
class Walks:
    """The same for every row, so that a row's values do not depend on the rows beside it."""

    background: Array
    players: Array
    """Each column's player."""
    starts: Array
    """Each walk's background row."""
    orders: Array
    """Shape (walks, players): who moves at each step."""

    @classmethod
    def plan(cls, background: Array, players: Array) -> Walks:
        n_players = int(players.max()) + 1
        background = background[: max(_MOST_STEPS // (2 * n_players), _LEAST_BACKGROUND)]
        pairs = max(_USUAL_STEPS // (2 * n_players * len(background)), 1)
        if math.factorial(min(n_players, 10)) <= 2 * max(pairs, 3):
            every = np.array(list(permutations(range(n_players))))
            starts = np.repeat(np.arange(len(background)), len(every))
            return cls(background, players, starts, np.tile(every, (len(background), 1)))
        starts = np.repeat(np.arange(len(background)), pairs)
        orders = np.random.default_rng(0).random((len(starts), n_players)).argsort(1)
        return cls(background, players, np.tile(starts, 2), np.vstack([orders, orders[:, ::-1]]))

    def values(self, function: Callable[[Array], Array], cells: Array) -> tuple[float, Array]:
        """The function's mean over the background, and values of shape (rows, players)."""
        at_start = function(self.background)
        size = max(_BLOCK_CELLS // (self.orders.size * cells.shape[1]), 1)
        blocks = row_blocks(len(cells), size)
        parts = [self._walked(function, cells[block], at_start) for block in blocks]
        return float(at_start.mean()), np.concatenate(parts)

    def _walked(self, function: Callable[[Array], Array], cells: Array, at_start: Array) -> Array:
        n_walks, n_players = self.orders.shape
        if not len(cells):
            return np.zeros((0, n_players))
        turns = self.orders.argsort(1)
        walks = np.arange(n_walks)[:, None]
        moves = self._differences(cells)[:, self.starts[:, None], self.orders]
        # A step that changes nothing needs no prediction, and the last change gives the row itself.
        done = moves.cumsum(2) == moves.sum(2, keepdims=True)
        rows, walk, step = np.nonzero(moves & ~done)
        heights = np.empty((len(cells), n_walks, n_players + 1))
        heights[:, :, 0] = at_start[self.starts]
        heights[:, :, 1:] = function(cells)[:, None, None]
        column_turns = turns[:, self.players]
        for some in row_blocks(len(rows), _BLOCK_CELLS // cells.shape[1]) if len(rows) else ():
            moved = column_turns[walk[some]] <= step[some, None]
            between = np.where(moved, cells[rows[some]], self.background[self.starts[walk[some]]])
            heights[rows[some], walk[some], step[some] + 1] = function(between)
        latest = np.maximum.accumulate(np.where(moves, np.arange(1, n_players + 1), 0), axis=2)
        heights[:, :, 1:] = np.take_along_axis(heights, latest, 2)
        return np.diff(heights, axis=2)[:, walks, turns].mean(1)

    def _differences(self, cells: Array) -> Array:
        """Shape (rows, background, players): whether the two rows differ in that player."""
        own, other = cells[:, None], self.background[None]
        differs = (own != other) & ~(np.isnan(own) & np.isnan(other))
        order = np.argsort(self.players, stable=True)
        firsts = np.searchsorted(self.players[order], np.arange(self.orders.shape[1]))
        return np.logical_or.reduceat(differs[:, :, order], firsts, axis=2)
