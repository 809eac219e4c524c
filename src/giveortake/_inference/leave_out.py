"""What a fit would say of a row without it, in closed form. Exact while the settings stay fixed."""

from __future__ import annotations

import numpy as np

from giveortake._core.types import Array
from giveortake._model.likelihood import Latent

# What rounding leaves of a row's own precision, where the fit follows the row exactly.
_LEAST_KEPT = 1e-12


def kept_of(variance: Array, precisions: Array) -> Array:
    """One less each row's leverage."""
    return np.maximum(1 - precisions * variance, _LEAST_KEPT)


def without_row(fitted: Latent, values: Array, precisions: Array) -> Latent:
    """Each row's latent value, had the fit not seen that row's site. Arguments broadcast."""
    kept = kept_of(fitted.variance, precisions)
    return Latent(fitted.mean - (values - fitted.mean) * (1 - kept) / kept, fitted.variance / kept)


def without_cluster(
    fitted: Array, loadings: Array, values: Array, precisions: Array, clusters: Array
) -> Latent:
    """The same, had it seen no row of that row's cluster."""
    own = Latent(fitted, np.einsum("ij,ij->i", loadings, loadings))
    mean, variance = without_row(own, values, precisions)
    order = np.argsort(clusters, stable=True)
    sizes = np.bincount(clusters)[clusters[order]]
    for size in np.unique(sizes[sizes > 1]):
        rows = order[sizes == size].reshape(-1, size)
        along = loadings[rows]
        if size < loadings.shape[1]:  # a cluster's rows span no more directions than this
            along = np.asarray(np.linalg.qr(along.mT, mode="r")).mT
        weighted = along * precisions[rows, None]
        kept = (1 + _LEAST_KEPT) * np.eye(along.shape[2]) - weighted.mT @ along
        reach = np.linalg.solve(kept, along.mT).mT
        pull = np.einsum("urk,ur->uk", weighted, (values - fitted)[rows])
        mean[rows] = fitted[rows] - np.einsum("urk,uk->ur", reach, pull)
        variance[rows] = np.abs(np.einsum("urk,urk->ur", reach, along))
    return Latent(mean, variance)


def noise_without(misfit: Array, df: Array | float, count: Array) -> tuple[Array, Array]:
    """The factor on a learnt noise variance, and its df, once `count` rows and their misfit go.

    A row's misfit is its precision, times its residual, times its error when left out.
    """
    learnt = np.isfinite(df) & (df - count >= 1)
    known_df = np.where(learnt, df, count + 1)
    rescale = np.maximum((known_df - misfit) / (known_df - count), 1e-12)
    return np.where(learnt, rescale, 1.0), np.where(learnt, known_df - count, df)
