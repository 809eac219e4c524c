"""From a few hundred values for each row to a few normal components."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array

# The levels at which a row's sorted values are cut. Slices are thin where the tails bend.
_EDGES = np.array([0.0, 0.03, 0.12, 0.29, 0.5, 0.71, 0.88, 0.97, 1.0])
# Normals with just the slices' variances would leave dips of 40% in the density between them.
_OVERLAP = 1.8
# No component is narrower than this share of the row's mean distance from its mean.
_NARROWEST = 0.04
# Of the model's typical error. Leaves that all hold one value do not prove that no other can come.
_LEAST_STD = 0.01
# One more component says that the next value can lie beyond all that the leaves hold:
# its weight, and its std over the row's.
_TAIL_WEIGHT = 0.005
_TAIL_WIDTH = 2.5
# Of any variance, no more than this share is called ignorance.
_MOST_IGNORANCE = 0.8


class Components(NamedTuple):
    """Each of shape (rows, components)."""

    means: Array
    noise: Array
    ignorance: Array


def weights(n_atoms: int) -> Array:
    """The components' weights, which are the same for every row."""
    return _slices(n_atoms).weights


def smooth(atoms: Array, squeeze: float, ignorance: Array, error: float) -> Components:
    """A normal for each slice of a row's values, and a wide one. The mean is kept.

    The values are held-out ones, so their spread includes the row's `ignorance`. It is found
    in the components' own variance if that has room, and else by drawing them together.
    `error` is the model's typical error.
    """
    starts, counts, shares = _slices(atoms.shape[1])
    atoms = np.sort(atoms).astype(float)
    means = np.add.reduceat(atoms, starts, axis=1) / counts
    squares = np.add.reduceat(atoms * atoms, starts, axis=1) / counts
    centre = means @ (counts / atoms.shape[1])

    offsets, variances = np.zeros((2, len(atoms), len(shares)))
    offsets[:, :-1] = squeeze * (means - centre[:, None])
    variances[:, :-1] = _OVERLAP * squeeze**2 * np.maximum(squares - means * means, 0.0)
    between = (offsets * offsets) @ shares
    variances[:, -1] = _TAIL_WIDTH**2 * (between + variances @ shares) + error**2
    least_std = np.maximum(_NARROWEST * (np.abs(offsets) @ shares), _LEAST_STD * error)
    variances += least_std[:, None] ** 2

    room = variances @ shares
    inside = np.minimum(ignorance, _MOST_IGNORANCE * room)
    moved = np.minimum(ignorance - inside, _MOST_IGNORANCE * between)
    offsets *= np.sqrt(1 - moved / np.maximum(between, np.finfo(float).tiny))[:, None]
    unknown = variances * (inside / room)[:, None]
    return Components(centre[:, None] + offsets, variances - unknown, unknown + moved[:, None])


class _Slices(NamedTuple):
    starts: Array
    counts: Array
    weights: Array
    """With the tail's at the end."""


@cache
def _slices(n_atoms: int) -> _Slices:
    """Each has one value at least, from 32 values up."""
    edges = np.round(_EDGES * n_atoms).astype(int)
    counts = np.diff(edges)
    shares = np.append(counts / n_atoms * (1 - _TAIL_WEIGHT), _TAIL_WEIGHT)
    shares.flags.writeable = False
    return _Slices(edges[:-1], counts, shares)
