"""The posterior of all effects at given variances, at a cost that is linear in the groups.

It is a Cholesky factorisation of the normal equations. Each group of the chain is eliminated by
itself, innermost first; what is left is one dense system of the crossed and the fixed effects.
Variances are in units of the noise variance throughout.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from giveortake._core.types import Array
from giveortake._families.mixed.groups import Grouping, Layout

# Of its own size, added to each diagonal entry: a fold may leave a flat coefficient undetermined.
_JITTER = 1e-12


class Products(NamedTuple):
    """Weighted cross-products of the columns [chain, crossed, fixed, y], which add up."""

    n_rows: float
    fronts: Array
    """Shape (innermost groups, chain columns, all columns)."""
    corner: Array
    """Those of [crossed, fixed, y], over all rows."""

    def less(self, other: Products) -> Products:
        fronts = self.fronts - other.fronts
        return Products(self.n_rows - other.n_rows, fronts, self.corner - other.corner)


class Solution(NamedTuple):
    """Each posterior is an array whose last column is the mean. The columns before it load on
    independent standard draws: a group's own, those of the groups around it, and common ones."""

    whitened: list[Array]
    """For each grouping, of shape (groups, width, draws + 1). Its factor times this is the
    posterior of the effects."""
    fixed: Array
    log_determinant: float
    misfit: float
    """The squared residuals plus the priors' penalties."""
    information: list[Array]
    """For each grouping, what an average group's rows say of its effects, as a precision."""
    fixed_information: Array
    fixed_pull: Array
    """With every random effect integrated out, the fixed ones have the log likelihood
    `pull @ c − c @ information @ c / 2`."""


def cross_products(layout: Layout, features: Array, dense: Array, weights: Array) -> Products:
    """`dense` holds the fixed columns, and then y."""
    inner = layout.chain[0]
    chain = np.hstack([grouping.columns(features) for grouping in layout.chain])
    by_group = _by_group(inner, features, chain * weights[:, None]).T
    weighted = dense * weights[:, None]
    fronts = [by_group @ chain, by_group @ dense]
    corner = dense.T @ weighted
    if layout.crossed:
        parts = [_by_group(g, features, g.columns(features)) for g in layout.crossed]
        crossed = sparse.hstack(parts, format="csr")
        fronts.insert(1, (by_group @ crossed).toarray())
        side = crossed.T @ weighted
        own = (crossed.T @ crossed.multiply(weights[:, None])).toarray()
        corner = np.block([[own, side], [side.T, corner]])
    shape = len(inner.keys), chain.shape[1], -1
    return Products(float(weights.sum()), np.hstack(fronts).reshape(shape), corner)


def eliminate(layout: Layout, products: Products, factors: list[Array], prior: Array) -> Solution:
    """A grouping's effects have the covariance `factor @ factor.T`, and the fixed ones have the
    precisions `prior`."""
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
    jitter = _JITTER * np.diag(products.corner)[layout.n_crossed : -1]
    precisions = np.append(np.ones(layout.n_crossed), prior + jitter)
    lower = np.linalg.cholesky(corner[:-1, :-1] + np.diag(precisions))
    root = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False).T
    projections = corner[:-1, -1] @ root
    top = np.column_stack([root, root @ projections])
    effects = top.copy()
    for span, factor in crossed:
        effects[span] = _blockwise(factor, top[span])
    whitened = _substitute(layout.chain, factors, steps, effects)
    whitened += [top[span].reshape(-1, len(factor), len(corner)) for span, factor in crossed]
    fixed = slice(layout.n_crossed, None)
    return Solution(
        whitened=whitened,
        fixed=top[fixed, fixed],
        log_determinant=log_determinant + 2 * np.log(np.diag(lower)).sum(),
        misfit=corner[-1, -1] - projections @ projections,
        information=information,
        fixed_information=lower[fixed, fixed] @ lower[fixed, fixed].T - np.diag(prior),
        fixed_pull=lower[fixed, fixed] @ projections[fixed],
    )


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


def _by_group(grouping: Grouping, features: Array, columns: Array) -> sparse.csr_array:
    """The columns, with a set of them for each group, which is zero in the other groups' rows."""
    n_rows, width = columns.shape
    places = grouping.locate(features)[:, None] * width + np.arange(width)
    parts = columns.ravel(), places.ravel(), np.arange(n_rows + 1) * width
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
    ends = np.cumsum([0, *(len(grouping.keys) * grouping.width for grouping in crossed)])
    return [slice(start, end) for start, end in pairwise(ends)]


def _blockwise(factor: Array, rows: Array) -> Array:
    """`factor` times each group's rows."""
    return (factor @ rows.reshape(-1, len(factor), rows.shape[1])).reshape(rows.shape)
