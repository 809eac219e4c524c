"""From a few hundred values for each row to a few normal components."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array

# The levels at which a row's sorted values are cut. Slices are thin where the tails bend.
_EDGES = np.array([0.0, 0.03, 0.12, 0.29, 0.5, 0.71, 0.88, 0.97, 1.0])
# At the end of its range, a cut needs a gap about 1 + half of this times as wide as at its level.
_STIFFNESS = 6.0
# Added to every gap, so that among equal values a cut stays at its level.
_NO_GAP = 1e-9
_TINY = np.finfo(float).tiny
# Normals with just the slices' variances would leave dips of 40% in the density between them.
_OVERLAP = 1.8
# No component is narrower than this share of the row's mean distance from its mean.
_NARROWEST = 0.04
# Of the model's typical error. Leaves that all hold one value do not prove that no other can come.
_LEAST_STD = 0.01
# One more component says that the next value can lie beyond all that the leaves hold:
# its weight, and its std over the row's.
_TAIL_WEIGHT = 0.01
_TAIL_WIDTH = 2.5
# Of any variance, no more than this share is called ignorance.
_MOST_IGNORANCE = 0.8


class Components(NamedTuple):
    """Each of shape (rows, components)."""

    weights: Array
    means: Array
    noise: Array
    ignorance: Array


def smooth(atoms: Array, squeeze: float, ignorance: Array, error: float) -> Components:
    """A normal for each slice of a row's values, and a wide one. The mean is kept.

    The values are held-out ones, so their spread includes the row's `ignorance`. It is found
    in the components' own variance if that has room, and else by drawing them together.
    `error` is the model's typical error.
    """
    shares, means, within = _slices(np.sort(atoms))
    centre = np.vecdot(shares, means)[:, None]

    weights, offsets, variances = np.zeros((3, len(atoms), len(_EDGES)))
    weights[:, :-1] = shares * (1 - _TAIL_WEIGHT)
    weights[:, -1] = _TAIL_WEIGHT
    offsets[:, :-1] = squeeze * (means - centre)
    variances[:, :-1] = _OVERLAP * squeeze**2 * within
    between = np.vecdot(weights, offsets * offsets)
    variances[:, -1] = _TAIL_WIDTH**2 * (between + np.vecdot(weights, variances)) + error**2
    least_std = np.maximum(_NARROWEST * np.vecdot(weights, np.abs(offsets)), _LEAST_STD * error)
    variances += least_std[:, None] ** 2

    room = np.vecdot(weights, variances)
    inside = np.minimum(ignorance, _MOST_IGNORANCE * room)
    moved = np.minimum(ignorance - inside, _MOST_IGNORANCE * between)
    offsets *= np.sqrt(1 - moved / np.maximum(between, _TINY))[:, None]
    unknown = variances * (inside / room)[:, None]
    return Components(weights, centre + offsets, variances - unknown, unknown + moved[:, None])


def _slices(atoms: Array) -> tuple[Array, Array, Array]:
    """The share, mean and variance of each slice of each row's sorted values.

    A cut moves to a wide gap nearby, so that a tie, a cell or a mode stays in one piece.
    """
    n_rows, n_atoms = atoms.shape
    places, preferences = _cut_places(n_atoms)
    gaps = (atoms[:, 1:] - atoms[:, :-1]).take(places - 1, axis=1)
    edges = np.zeros((n_rows, len(_EDGES)), dtype=np.intp)
    edges[:, 1:-1] = places[np.arange(len(places)), ((gaps + _NO_GAP) * preferences).argmax(2)]
    edges[:, -1] = n_atoms
    counts = edges[:, 1:] - edges[:, :-1]
    starts = (edges[:, :-1] + n_atoms * np.arange(n_rows)[:, None]).ravel()
    values = atoms.ravel().astype(float)
    means = np.add.reduceat(values, starts).reshape(counts.shape) / counts
    squares = np.add.reduceat(values * values, starts).reshape(counts.shape) / counts
    return counts / n_atoms, means, np.maximum(squares - means * means, 0.0)


@cache
def _cut_places(n_atoms: int) -> tuple[Array, Array]:
    """Shape (cuts, width): before which values each cut may fall, and how much it prefers to.

    It may move halfway to the next cut. From 32 values up, no slice is then empty.
    """
    usual = _EDGES * n_atoms
    borders = np.ceil((usual[:-1] + usual[1:]) / 2).astype(int)
    firsts, ends = borders[:-1, None], borders[1:, None]
    places = np.minimum(firsts + np.arange((ends - firsts).max()), ends - 1)
    distances = np.abs(places - usual[1:-1, None]) / (ends - firsts)
    return places, (1 / (1 + _STIFFNESS * distances)).astype(np.float32)
