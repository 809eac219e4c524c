"""What the totals of some rows need to know of them. It adds up over the parts of a table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from giveortake._core.types import Array
from giveortake._families.family import Shared
from giveortake._predictor.copula import Copula, shared_variance
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import LogTransformed, Normal, StudentT
from giveortake.distributions._counts import Counts
from giveortake.distributions._doubted import overshoots
from giveortake.distributions._scores import squared_scales

# The least certain rows of a segment are drawn one by one, and lend the others their shape.
KEPT_ROWS = 128


class Figures(NamedTuple):
    """Sums over each segment's rows."""

    rows: Array
    weight: Array
    mean: Array
    noise: Array
    noise_std: Array
    unshared: Array
    """Ignorance that the loadings leave out. It is negative where they carry noise too."""
    size: Array
    """The weights without their signs."""
    size_over_df: Array
    """The same over the degrees of freedom."""
    negative: Array
    fractional: Array
    """How many of the weights are so."""
    unbounded: Array
    """How many of the rows may pass an inferred bound."""
    overshoot: Array
    """What that adds to the mean."""
    trials: Array
    """Weighted, where the rows count successes."""


class Kept(NamedTuple):
    """Whole rows, in the order of their segments."""

    segments: Array
    variances: Array
    weights: Array
    cells: Array

    def take(self, rows: Array | slice) -> Kept:
        return Kept(*(part[rows] for part in self))

    def thinned(self) -> Kept:
        """Ties are broken by the cells, so that the order of the table does not matter."""
        order = np.lexsort([np.nansum(self.cells, axis=1), -self.variances, self.segments])
        segments = self.segments[order]
        ranks = np.arange(len(order)) - np.searchsorted(segments, segments)
        return self.take(order[ranks < KEPT_ROWS])


class Grouped(NamedTuple):
    """Loadings summed over each key within each segment."""

    segments: Array
    keys: Array
    loadings: Array

    def summed(self) -> Grouped:
        pairs, places = np.unique(self.segments + 1j * self.keys, return_inverse=True)
        return Grouped(
            pairs.real.astype(int), pairs.imag, sum_by(places, self.loadings, len(pairs))
        )


@dataclass(frozen=True)
class Sums:
    """In the units of y, or for a Student-t with one scale, of that scale."""

    labels: pl.Series
    """Each segment's value, sorted, with a gap last."""
    figures: Figures
    dense: Array
    grouped: list[Grouped]
    kept: Kept | None
    """None where the total has a closed form."""

    @classmethod
    def of(cls, predictor: Predictor, cells: Array, weights: Array, by: pl.Series) -> Sums:
        return cls.from_copula(Copula.of(predictor, cells), cells, weights, by)

    @classmethod
    def from_copula(cls, copula: Copula, cells: Array, weights: Array, by: pl.Series) -> Sums:
        dist = copula.dist
        closed = isinstance(dist, Normal) or (isinstance(dist, StudentT) and copula.one_scale)
        noise, ignorance = squared_scales(dist) if closed else dist._variances()  # type: ignore[arg-type]
        if not np.isfinite(noise + ignorance).all():
            raise ValueError("Some rows have no finite variance. Add up the draws of sample().")
        dense, grouped = _loadings(copula, noise, ignorance, weights)
        labels, segments = _segments(by)
        overshoot = overshoots(dist)
        each = Figures(
            rows=np.ones(len(weights)),
            weight=weights,
            mean=weights * dist.mean(),
            noise=weights**2 * noise,
            noise_std=np.abs(weights) * np.sqrt(noise),
            unshared=weights**2 * ignorance - shared_variance(Shared(dense, grouped)),
            size=np.abs(weights),
            size_over_df=np.abs(weights) / (dist.df if isinstance(dist, StudentT) else np.inf),
            negative=weights < 0,
            fractional=weights % 1 != 0,
            unbounded=overshoot != 0,
            overshoot=weights * overshoot,
            trials=weights * (dist.sizes if isinstance(dist, Counts) else 0.0),
        )
        groups = []
        for keys, loadings in grouped:
            rows = loadings.any(1)
            groups.append(Grouped(segments[rows], keys[rows], loadings[rows]).summed())
        kept = Kept(segments, weights**2 * (noise + ignorance), weights, cells)
        return cls(
            labels,
            Figures(*sum_by(segments, np.column_stack(each), len(labels)).T),
            sum_by(segments, dense, len(labels)),
            groups,
            None if closed else kept.thinned(),
        )

    @classmethod
    def joined(cls, parts: Sequence[Sums]) -> Sums:
        if len(parts) == 1:
            return parts[0]
        each = [part.labels.to_frame("") for part in parts]
        labels, places = _segments(pl.concat(each, how="vertical_relaxed").to_series())
        moves = np.split(places, np.cumsum([len(part.labels) for part in parts])[:-1])

        def stacked(records: Sequence[tuple]) -> list[Array]:
            moved = [(to[first], *rest) for to, (first, *rest) in zip(moves, records, strict=True)]
            return [np.concatenate(arrays) for arrays in zip(*moved, strict=True)]

        figures = np.vstack([np.column_stack(part.figures) for part in parts])
        grouped = zip(*(part.grouped for part in parts), strict=True)
        kept = [part.kept for part in parts if part.kept is not None]
        return cls(
            labels,
            Figures(*sum_by(places, figures, len(labels)).T),
            sum_by(places, np.vstack([part.dense for part in parts]), len(labels)),
            [Grouped(*stacked(groups)).summed() for groups in grouped],
            Kept(*stacked(kept)).thinned() if kept else None,
        )

    @classmethod
    def reduced(cls, parts: Iterable[Sums]) -> Sums:
        stack: list[Sums] = []
        for part in parts:
            part.push(stack)
        if not stack:
            raise ValueError("There are no rows to total.")
        return cls.joined(stack)

    def push(self, stack: list[Sums]) -> None:
        """Parts are joined as they come, like with like, so that time and memory stay bounded."""
        stack.append(self)
        while len(stack) > 1 and 2 * stack[-1]._entries >= stack[-2]._entries:
            stack[-2:] = [self.joined(stack[-2:])]

    def variances(self) -> tuple[Array, Array]:
        """The noise and the ignorance of each total."""
        ignorance = self.figures.unshared + np.einsum("sk,sk->s", self.dense, self.dense)
        for segments, _, loadings in self.grouped:
            ignorance += np.bincount(segments, (loadings**2).sum(1), len(ignorance))
        # Noise that rows have in common cancels in a difference.
        noise = np.maximum(self.figures.noise + np.minimum(ignorance, 0), np.finfo(float).tiny)
        return noise, np.maximum(ignorance, 0)

    @property
    def _entries(self) -> int:
        return len(self.labels) + sum(len(group.keys) for group in self.grouped)


def sum_by(places: Array, values: Array, size: int) -> Array:
    """The sums of the rows of `values` that have each place."""
    if size == 1:
        return (np.ones(len(values)) @ values)[None]
    entries = np.ones(len(places)), places, np.arange(len(places) + 1)
    return sparse.csc_array(entries, shape=(size, len(places))) @ values


def _segments(by: pl.Series) -> tuple[pl.Series, Array]:
    by = by.alias("")
    if by.null_count() == len(by):
        return by.head(1), np.zeros(len(by), int)
    if by.dtype == pl.Struct:
        places = [_segments(own)[1] for own in by.struct.unnest()]
        _, first, segments = np.unique(places, return_index=True, return_inverse=True, axis=1)
        return by.gather(first), segments.ravel()
    labels = by.unique().sort(nulls_last=True)
    return labels, (by.rank("dense") - 1).fill_null(len(labels) - 1).to_numpy().astype(int)


def _loadings(copula: Copula, noise: Array, ignorance: Array, weights: Array) -> Shared:
    """From scores to weighted values, so that each row keeps its own ignorance. A row without a
    key has none."""
    shares = np.maximum(copula.ignorance, np.finfo(float).tiny)
    squares = np.where(copula.ignorance > 0, ignorance / shares, noise)
    logged = getattr(copula.dist, "unlimited", copula.dist)
    if isinstance(logged, LogTransformed):
        # Rows share a factor. What else is unknown of a skewed mean lies in each row's own tail.
        factor_variance = np.expm1(np.minimum(shares * logged.base.var(), 300))
        squares = np.minimum(
            squares, (logged.mean() + logged.shift) ** 2 * factor_variance / shares
        )
    reach = np.maximum(shared_variance(copula.shared), 1e-100)
    factors = (weights * np.sqrt(np.minimum(squares, (noise + ignorance) / reach)))[:, None]
    dense, grouped = copula.shared
    keyed = [(keys, np.where(np.isnan(keys)[:, None], 0.0, own * factors)) for keys, own in grouped]
    return Shared(dense * factors, tuple(keyed))
