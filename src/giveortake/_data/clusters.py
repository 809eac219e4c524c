"""Which rows belong together, though no column says so.

Rows with equal or nearly equal inputs are one cluster. A model that is judged on a row whose twin
it has seen is rewarded for memorising, so a cluster is always held out whole. Rows that repeat the
target too are copies: a flexible model would take them as proof that there is no noise.
"""

from __future__ import annotations

import numpy as np
import polars as pl
from scipy import sparse, spatial

from giveortake._core.types import Array
from giveortake._data.sampling import even_sample

# An input with fewer values is a choice among treatments: nobody asks what lies between them.
_GRADED_VALUES = 4
# Fewer settings than this cannot judge a curve, so their rows are held out one by one.
_LEAST_SETTINGS = 5
# Twins lie this many times nearer to a row than any other row does. By chance, that happens to
# a ninth of the rows along one input, and to one in a hundred across two.
_TWIN_RATIO = 10.0
_MOST_TWINS = 16
# So many rows, of which more than this share must have a twin. The first, quick look errs once in
# 4,000 tables where just half of the rows have one, and hardly ever where most do.
_PROBES = ((12, 0.0), (100, 0.5))
# Among more rows than this, the search for near twins would take longer than the fit.
_SEARCHED_ROWS = 20_000
# Rows that recur more often than this, on average, show a rule without noise, or a coarse target.
_MOST_COPIES = 5
# Two rows at random share their target at least this often where the target is coarse.
_COARSE_TIES = 0.02


def find_clusters(inputs: Array, continuous: Array) -> Array:
    """Each row's cluster, counted from zero. `inputs` are cells, of which some are `continuous`."""
    n_rows = len(inputs)
    some = inputs[even_sample(n_rows, _SEARCHED_ROWS)]
    if not any(len(np.unique(values)) >= _GRADED_VALUES for values in some.T[continuous]):
        return np.arange(n_rows)
    clusters = equal_rows(inputs)
    first = np.unique(clusters, return_index=True)[1]
    if _LEAST_SETTINGS < len(first) <= _SEARCHED_ROWS:
        near = _near_twins(_standardised(inputs[first], continuous))
        if near.max() + 1 >= _LEAST_SETTINGS:
            clusters = near[clusters]
    return clusters if clusters.max() + 1 >= _LEAST_SETTINGS else np.arange(n_rows)


def find_copies(inputs: Array, y: Array, weights: Array) -> Array | None:
    """Each row's number among the distinct rows, or None if equal rows are fresh measurements.

    A weight above one makes copies too.
    """
    ties = np.unique(y, return_counts=True)[1]
    if not inputs.size or (weights.max() <= 1 and len(ties) == len(y)):
        return None
    copies = equal_rows(np.column_stack([inputs, y]))
    n_distinct = copies.max() + 1
    if len(y) > _MOST_COPIES * n_distinct:
        return None
    copied = np.sum(np.maximum(np.bincount(copies, weights) - 1, 0))
    fresh = n_distinct - (equal_rows(inputs).max() + 1)
    coarse = ties @ (ties - 1) > _COARSE_TIES * len(y) ** 2
    # Where equal inputs often have different targets, equal rows are chance and the noise shows.
    return copies if copied > fresh * (10 if coarse else 0.5) else None


def equal_rows(matrix: Array) -> Array:
    """Equal rows get equal numbers, which count up from zero in the order of first appearance."""
    if matrix.size and len(np.unique(matrix[:, 0])) == len(matrix):
        return np.arange(len(matrix))
    hashes = pl.DataFrame(matrix, orient="row").hash_rows().to_numpy()
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    return np.unique(first[codes], return_inverse=True)[1]


def _standardised(inputs: Array, continuous: Array) -> Array:
    """Numbers in standard deviations. Different levels, and gaps, lie at least one apart."""
    missing = np.isnan(inputs)
    gaps = missing.any()
    points = np.where(missing, np.fmin.reduce(inputs), inputs) if gaps else inputs
    points = points - points.mean(0)
    spread = np.sqrt(np.einsum("ij,ij->j", points, points) / len(points))
    points /= np.where(continuous & (spread > 0), spread, 1.0)
    return points - missing if gaps else points


def _near_twins(points: Array) -> Array:
    """Clusters of points far nearer to each other than to any other, if most points have one."""
    reach = min(_MOST_TWINS + 2, len(points) // 2 + 1)
    for size, least_share in _PROBES:
        probes = spatial.distance.cdist(points[even_sample(len(points), size)], points)
        nearest = np.sort(np.partition(probes, reach - 1, axis=1)[:, :reach], axis=1)
        if np.mean(_count_twins(nearest) > 0) <= least_share:
            return np.arange(len(points))
    distances, neighbours = spatial.KDTree(points).query(points, reach)
    rows, ranks = np.nonzero(np.arange(reach) <= _count_twins(distances)[:, None])
    pairs = rows, neighbours[rows, ranks]
    links = sparse.coo_array((np.ones(len(rows)), pairs), (len(points),) * 2)
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _count_twins(distances: Array) -> Array:
    """How many neighbours come before the last wide gap. A row's first distance is to itself."""
    gaps = distances[:, 2:] > _TWIN_RATIO * distances[:, 1:-1]
    return np.max(gaps * np.arange(1, gaps.shape[1] + 1), axis=1, initial=0)
