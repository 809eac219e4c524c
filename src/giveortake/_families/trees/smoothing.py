"""From a few hundred values for each row to a few normal components."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array

# The levels at which a row's sorted values are cut. Slices are thin where the tails bend.
_EDGES = np.array([0.0, 0.03, 0.12, 0.29, 0.5, 0.71, 0.88, 0.97, 1.0])
# Normals with just the slices' variances would leave dips of 40% in the density between them.
_OVERLAP = 2.2
# No component is narrower than this share of the row's mean distance from its mean.
_NARROWEST = 0.04
# One more component says that the next value can lie beyond all that the leaves hold:
# its weight, and its std over the row's.
_TAIL_WEIGHT = 0.01
_TAIL_WIDTH = 2.5


class Components(NamedTuple):
    weights: Array
    """Shape (components,)."""
    means: Array
    variances: Array
    """Shape (rows, components)."""


def smooth(atoms: Array, least_std: float, least_tail_std: float) -> Components:
    """A normal for each slice of a row's sorted values, and a wide one. The mean is kept."""
    starts, counts = _slices(atoms.shape[1])
    shares = counts / counts.sum()
    atoms = np.sort(atoms).astype(float)
    means = np.add.reduceat(atoms, starts, axis=1) / counts
    squares = np.add.reduceat(atoms * atoms, starts, axis=1) / counts
    variances = np.maximum(squares - means * means, 0.0)
    centre = (means @ shares)[:, None]
    distances = np.abs(means - centre)
    least = np.maximum(_NARROWEST * (distances @ shares), least_std)
    spread = (variances + distances * distances) @ shares
    tail = _TAIL_WIDTH**2 * spread + least_tail_std**2
    return Components(
        np.append(shares * (1 - _TAIL_WEIGHT), _TAIL_WEIGHT),
        np.concatenate([means, centre], axis=1),
        np.concatenate([_OVERLAP * variances + least[:, None] ** 2, tail[:, None]], axis=1),
    )


@cache
def _slices(n_atoms: int) -> tuple[Array, Array]:
    """Where each slice starts, and how many values it has: one at least, from 32 values up."""
    edges = np.round(_EDGES * n_atoms).astype(int)
    return edges[:-1], np.diff(edges)
