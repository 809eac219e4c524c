"""The solver for sites of any precision, at a cost that is linear in the groups.

It is a Cholesky factorisation of the normal equations. Each group of the chain is eliminated by
itself, innermost first; what is left is one dense system of the crossed effects and the dense
terms. Without groups, that system is all there is.

Variances are in units of a `scale`, which is about the variance of the noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from giveortake._core.types import Array
from giveortake._data.passes import blocks_of
from giveortake._inference.posterior import Effects, with_effects
from giveortake._model.groups import Grouping, Layout, Members
from giveortake._model.likelihood import Latent
from giveortake._model.specification import Columns

# Of its own size, added to each diagonal entry where rounding leaves a weight undetermined.
_JITTERS = (0.0, 1e-14, 1e-12, 1e-9, 1e-6, 1e-3)


@dataclass(frozen=True)
class Products:
    """Weighted cross-products of the columns [chain, crossed, dense, y], which add up."""

    n_rows: float
    fronts: Array
    """Shape (innermost groups, chain columns, all columns)."""
    corner: Array
    """Those of [crossed, dense, y], over all rows."""

    def __add__(self, other: Products) -> Products:
        fronts, corner = self.fronts + other.fronts, self.corner + other.corner
        return Products(self.n_rows + other.n_rows, fronts, corner)

    def __sub__(self, other: Products) -> Products:
        fronts, corner = self.fronts - other.fronts, self.corner - other.corner
        return Products(self.n_rows - other.n_rows, fronts, corner)


@dataclass(frozen=True)
class Solution:
    """The posterior of all weights, at given variances."""

    layout: Layout
    factors: list[Array]
    """A grouping's effects have the prior covariance `factor @ factor.T`."""
    whitened: list[Array]
    """For each grouping, of shape (groups, width, draws + 1). Its factor times this is the
    posterior of the effects: the last column is the mean, and those before it load on independent
    standard draws, which are a group's own, those of the groups around it, and common ones."""
    mean: Array
    """Of the dense weights."""
    triangle: Array
    inverse: Array
    """Upper triangles: their precision is `triangle.T @ triangle`, and their covariance
    `inverse @ inverse.T`. Leading blocks are those of a model with only the leading columns."""
    log_determinant: float
    misfit: float
    """The squared residuals plus the priors' penalties."""
    information: list[Array]
    """For each grouping, what an average group's rows say of its effects, as a precision."""
    scale: float
    held: bool = False
    """Whether the dense weights count as known, in the effects' loadings and in the determinant."""

    @cached_property
    def root(self) -> Array:
        """Of the dense weights' covariance, in the units of y."""
        return self.inverse * np.sqrt(self.scale)

    @cached_property
    def effects(self) -> list[Effects]:
        found, std = [], np.sqrt(self.scale)
        for index, grouping in enumerate(self.layout.groupings):
            factor, chained = self.factors[index], index < len(self.layout.chain)
            both = factor @ self.whitened[index]
            mean, loadings = both[:, :, -1].copy(), both[:, :, :-1] * std
            blur = np.linalg.pinv(self.information[index], hermitian=True) * self.scale
            found.append(Effects(grouping, chained, mean, loadings, factor * std, blur, np.inf))
        return found

    def loadings(self, dense: Array) -> Array:
        """Each row's error of the dense terms, as weights of independent standard draws."""
        std = 0.0 if self.held else np.sqrt(self.scale)
        return blas.dtrmm(std, self.inverse, dense.T, trans_a=True).T

    def marginal(self, columns: Columns) -> Latent:
        """Each row's latent value, as far as the columns span it."""
        mean = columns.offset + columns.dense @ self.mean
        if not self.whitened:
            loadings = self.loadings(columns.dense)
            return Latent(mean, np.einsum("nk,nk->n", loadings, loadings))
        variance = np.empty(len(mean))
        for rows in blocks_of(len(mean), self.whitened[0].shape[2]):
            some = columns.take(rows)
            loadings = self.loadings(some.dense)
            mean[rows], along, fresh = with_effects(
                mean[rows], loadings, self.effects, some.members
            )
            variance[rows] = sum(np.einsum("nk,nk->n", part, part) for part in (along, *fresh))
        return Latent(mean, variance)


def cross_products(
    layout: Layout, columns: Columns, values: Array, precisions: Array, n_rows: float
) -> Products:
    roots = np.sqrt(precisions)[:, None]
    dense = np.empty((len(values), columns.dense.shape[1] + 1))
    np.multiply(columns.dense, roots, out=dense[:, :-1])
    dense[:, -1] = (values - columns.offset) * roots[:, 0]
    corner = dense.T @ dense
    if not layout.chain:
        return Products(n_rows, np.zeros(0), corner)
    members = [Members(places, own * roots) for places, own in columns.members]
    chain = np.hstack([own for _, own in members[: len(layout.chain)]])
    by_group = _by_group(layout.chain[0], Members(members[0].places, chain)).T
    fronts = [by_group @ chain, by_group @ dense]
    if layout.crossed:
        parts = map(_by_group, layout.crossed, members[len(layout.chain) :])
        crossed = sparse.hstack(list(parts), format="csr")
        fronts.insert(1, (by_group @ crossed).toarray())
        side = crossed.T @ dense
        corner = np.block([[(crossed.T @ crossed).toarray(), side], [side.T, corner]])
    shape = len(layout.chain[0].keys), chain.shape[1], -1
    return Products(n_rows, np.hstack(fronts).reshape(shape), corner)


def eliminate(
    layout: Layout,
    products: Products,
    factors: list[Array],
    precisions: Array,
    scale: float,
    held: bool = False,
) -> Solution:
    """`precisions` are those of the dense weights' priors."""
    fronts, corner = products.fronts, products.corner.copy()
    log_determinant, steps, information = 0.0, [], []
    for grouping, factor in zip(layout.chain, factors, strict=False):
        width = grouping.width
        own = fronts[:, :width, :width]
        lower = np.linalg.cholesky(factor.T @ own @ factor + np.eye(width))
        inverse = _inverse(lower)
        link = inverse @ factor.T @ fronts[:, :width, width:]
        log_determinant += 2 * np.log(np.diagonal(lower, axis1=1, axis2=2)).sum()
        information.append(own.mean(0))
        steps.append((inverse, link))
        around = fronts.shape[1] - width
        common = link[:, :, around:].reshape(-1, len(corner))
        corner -= common.T @ common
        if grouping.parents is not None:
            left = fronts[:, width:, width:] - link[:, :, :around].mT @ link
            fronts = _sum_by(grouping.parents, left)

    spans = _spans(layout.crossed)
    crossed = list(zip(spans, factors[len(layout.chain) :], strict=True))
    for span, factor in crossed:
        n_groups = (span.stop - span.start) // len(factor)
        blocks = corner[span, span].reshape(n_groups, len(factor), n_groups, len(factor))
        information.append(np.einsum("gigj->ij", blocks) / n_groups)
        corner[span] = _blockwise(factor.T, corner[span])
        corner[:, span] = _blockwise(factor.T, corner[:, span].T).T
    n_crossed = layout.n_crossed
    triangle = _cholesky(corner[:-1, :-1], np.concatenate([np.ones(n_crossed), precisions]))
    inverse = lapack.dtrtri(triangle)[0] if len(triangle) else triangle
    projections = corner[:-1, -1] @ inverse
    mean, whitened = inverse @ projections, []
    n_integrated = n_crossed if held else len(mean)
    if layout.chain:
        top = np.column_stack([inverse, mean])
        top[:, n_integrated:-1] = 0.0
        effects = top.copy()
        for span, factor in crossed:
            effects[span] = _blockwise(factor, top[span])
        whitened = _substitute(layout.chain, factors, steps, effects)
        whitened += [top[span].reshape(-1, len(factor), len(corner)) for span, factor in crossed]
    return Solution(
        layout=layout,
        factors=factors,
        whitened=whitened,
        mean=mean[n_crossed:],
        triangle=triangle[n_crossed:, n_crossed:],
        inverse=inverse[n_crossed:, n_crossed:],
        log_determinant=log_determinant + 2 * np.log(triangle.diagonal()[:n_integrated]).sum(),
        misfit=corner[-1, -1] - projections @ projections,
        information=information,
        scale=scale,
        held=held,
    )


def _cholesky(matrix: Array, precisions: Array) -> Array:
    """The upper triangle of the matrix with these precisions on its diagonal."""
    diagonal = matrix.diagonal() + precisions
    for jitter in _JITTERS:
        whole = matrix.copy()
        whole.flat[:: len(whole) + 1] = np.maximum(diagonal * (1 + jitter), 1e-300)
        triangle, failed = lapack.dpotrf(whole.T, overwrite_a=True)
        if not failed:
            return triangle
    raise ValueError("The values overflow. Rescale the inputs or the target.")


def _substitute(
    chain: list[Grouping], factors: list[Array], steps: list[tuple[Array, Array]], top: Array
) -> list[Array]:
    """The chain's posteriors, from the outermost grouping inwards."""
    common = np.vstack([-top, np.eye(1, top.shape[1], len(top))])  # y itself pulls the other way
    whitened: list[Array] = []
    around = np.empty((0, 0, 0))
    for grouping, factor, (inverse, link) in reversed(
        list(zip(chain, factors, steps, strict=False))
    ):
        n_groups, width, n_columns = link.shape
        n_around = n_columns - len(common)
        parts = np.zeros((n_groups, width, width + n_columns))
        parts[:, :, :width] = np.eye(width)
        on_common = link[:, :, n_around:].reshape(-1, len(common)) @ common
        parts[:, :, width + n_around :] = on_common.reshape(n_groups, width, -1)
        if grouping.parents is not None:
            around = around[grouping.parents]
            parts[:, :, width:] -= link[:, :, :n_around] @ around
        whitened.insert(0, inverse.mT @ parts)
        if grouping is not chain[0]:
            stacked = np.zeros((n_groups, width + n_around, width + n_columns))
            stacked[:, :width] = factor @ whitened[0]
            if n_around:
                stacked[:, width:, width:] = around
            around = stacked
    return whitened


def _by_group(grouping: Grouping, members: Members) -> sparse.csr_array:
    """The columns, with a set of them for each group, which is zero in the other groups' rows."""
    n_rows, width = members.columns.shape
    places = members.places[:, None] * width + np.arange(width)
    parts = members.columns.ravel(), places.ravel(), np.arange(n_rows + 1) * width
    return sparse.csr_array(parts, shape=(n_rows, len(grouping.keys) * width))


def _sum_by(parents: Array, values: Array) -> Array:
    members = sparse.csc_array((np.ones(len(parents)), parents, np.arange(len(parents) + 1)))
    return (members @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _inverse(lower: Array) -> Array:
    """Of many small triangles, row by row: several times quicker than a LAPACK call for each."""
    inverse = np.zeros(lower.shape)
    for row in range(lower.shape[1]):
        inverse[:, row] = -np.einsum("gj,gjk->gk", lower[:, row, :row], inverse[:, :row])
        inverse[:, row, row] = 1.0
        inverse[:, row] /= lower[:, row, row, None]
    return inverse


def _spans(crossed: list[Grouping]) -> list[slice]:
    ends = accumulate((len(grouping.keys) * grouping.width for grouping in crossed), initial=0)
    return [slice(start, end) for start, end in pairwise(ends)]


def _blockwise(factor: Array, rows: Array) -> Array:
    """`factor` times each group's rows."""
    return (factor @ rows.reshape(-1, len(factor), rows.shape[1])).reshape(rows.shape)
