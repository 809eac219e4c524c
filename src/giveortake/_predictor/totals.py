"""Totals and means of many rows, with the ignorance that the rows share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.threads import map_parallel, map_rows, row_blocks
from giveortake._core.types import Array
from giveortake._data.cells import as_series
from giveortake._data.lazy import is_dask, numeric, paired_blocks
from giveortake._data.rows import numbers_for
from giveortake._data.sampling import even_sample
from giveortake._data.table import Table, as_table, column_of
from giveortake._predictor.copula import Copula
from giveortake._predictor.draws import RandomState, draw
from giveortake._predictor.predictor import Predictor
from giveortake._predictor.sums import Figures, Kept, Sums, sum_by
from giveortake._targets.links import Bounds, Log
from giveortake._targets.target import Target
from giveortake.distributions import Distribution, Limited, Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._simple import from_parts
from giveortake.distributions._total import Total, smoothed

# Blocks whose sums are held at once, and Dask partitions that one task joins.
_BLOCKS_AT_ONCE, _BRANCHES = 64, 8
# These place the ends of a 90% interval to 1.4% of its half-width, or 3% with many segments.
_DRAWS, _DRAWS_FOR_MANY, _MANY_SEGMENTS = 8192, 2048, 200
_DRAWN_ROWS = 256
# Past so many batches of kept rows, even a total of log-normals of σ = 2 has a std of 6%.
_MOST_BATCHES = 128


def sums_of(predictors: Sequence[Predictor], X: Any, weights: Any, by: Any) -> list[Sums]:
    """For each target. `weights` and `by` are values, names of columns of X, or None."""
    if not is_dask(X):
        sums = sums_in_memory(predictors, X, weights, by)
    else:
        sums = _sums_on_dask(predictors, X, weights=weights, by=by)
    if not sums:
        raise ValueError("There are no rows to total.")
    return sums


def sums_in_memory(predictors: Sequence[Predictor], X: Any, weights: Any, by: Any) -> list[Sums]:
    """An empty list where there are no rows."""
    tables = [predictor.table(X) for predictor in predictors]
    n_rows = tables[0].n_rows
    if not n_rows:
        return []
    weights = _values(X, weights)
    if weights is None:
        weights = np.broadcast_to(1.0, n_rows)
    else:
        weights = numbers_for("weights", numeric(weights), n_rows)
    if names_columns(X, by):
        labels = pl.DataFrame({name: _labels(column_of(X, name), n_rows) for name in by}).to_struct(
            ""
        )
    else:
        labels = _labels(_values(X, by), n_rows)

    def slabs(predictor: Predictor, table: Table) -> Iterator[Sums]:
        for slab in row_blocks(n_rows, _BLOCKS_AT_ONCE * predictor.block_rows):
            cells = table.block(slab)
            work = partial(_block, predictor, cells, weights[slab], labels[slab])
            yield Sums.joined(map_rows(work, len(cells), predictor.block_rows))

    return [Sums.reduced(slabs(*pair)) for pair in zip(predictors, tables, strict=True)]


def total(predictor: Predictor, sums: Sums, mean: bool = False) -> Distribution:
    """The distribution of each segment's weighted sum, or of its weighted mean."""
    figures = sums.figures
    factors = np.ones(len(sums.labels))
    if mean:
        if np.any(np.abs(figures.weight) <= 1e-12 * figures.size):
            raise ValueError("Some weights add up to 0, so there is a total but no mean.")
        factors = 1 / figures.weight
    noise, ignorance = (variance * factors**2 for variance in sums.variances())
    if sums.kept is None:
        df = np.full(len(noise), np.inf)
        if figures.size_over_df.any():
            df[:] = figures.size.sum() / figures.size_over_df.sum()
            np.divide(figures.size, figures.size_over_df, out=df, where=figures.size_over_df > 0)
        return from_parts(df, figures.mean * factors, noise, ignorance)
    target = predictor.target.certain() if figures.unbounded.any() else predictor.target
    positive = _never_negative(target) and not figures.negative.any()
    form: Distribution = _form(predictor, sums, sums.kept, factors, positive)
    step = None if mean or figures.fractional.any() else target.step
    if positive or step:
        form = Limited(form, (0.0 if positive else None, None), step)
    ends = _possible_ends(target, figures) / (figures.weight if mean else 1.0)
    return Total(figures.mean * factors, noise, ignorance, form, np.sort(ends, axis=0))


def _possible_ends(target: Target, figures: Figures) -> Array:
    """The least and the greatest total of each segment, of shape (2, segments)."""
    bounds = target.link(Bounds) or Bounds(-np.inf, np.inf)
    ends = np.array([[bounds.low], [bounds.high]])
    taken = np.where(figures.negative > 0, (figures.size - figures.weight) / 2, 0.0)
    added = np.where(figures.negative < figures.rows, figures.weight + taken, 0.0)
    # No weight times an open end is nothing.
    found = added * np.where(added > 0, ends, 0.0) - taken * np.where(taken > 0, ends[::-1], 0.0)
    if target.rate and target.rate.trials:
        found[1] = np.where(figures.negative > 0, found[1], figures.trials)
    return found


def _block(predictor: Predictor, cells: Array, weights: Array, by: pl.Series, rows: slice) -> Sums:
    return Sums.of(predictor, cells[rows], weights[rows], by[rows])


def names_columns(X: Any, by: Any) -> bool:
    """Whether `by` is a list of the names of columns, and no label for each row."""
    if not (isinstance(by, list | tuple) and by and all(isinstance(name, str) for name in by)):
        return False
    if is_dask(X):
        return True
    table = as_table(X, min_rows=0, infer=False)
    return len(by) != table.n_rows or (len(set(by)) == len(by) and set(by) <= set(table.names))


def _values(X: Any, given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return column_of(X, given)


def _labels(by: Any, n_rows: int) -> pl.Series:
    if by is None:
        return pl.Series([None]).new_from_index(0, n_rows)
    if np.ndim(by) != 1 or len(by) != n_rows:
        raise ValueError(
            f"by must be the name of a column, or one value for each of the {n_rows} rows; got "
            f"shape {np.shape(by)}."
        )
    if str(getattr(by, "dtype", "")) == "category":
        by = np.asarray(by)  # numbers among the categories sort as numbers
    whole = isinstance(getattr(by, "dtype", None), np.dtype) and by.dtype.kind in "iu"
    labels = (pl.Series(np.asarray(by)) if whole else as_series(by, infer=False)).alias("")
    if labels.dtype in (pl.Categorical, pl.Enum):
        return labels.cast(pl.String)
    return labels.fill_nan(None) if labels.dtype.is_float() else labels


def _sums_on_dask(predictors: Sequence[Predictor], X: Any, **given: Any) -> list[Sums]:
    from dask import delayed

    lazy = {
        name: values
        for name, values in given.items()
        if not (isinstance(values, str) or names_columns(X, values))
    }
    blocks = paired_blocks(X, **lazy)
    leaf = delayed(partial(sums_in_memory, predictors), traverse=False)
    level = [
        leaf(part, *(blocks[name][at] if name in blocks else given[name] for name in given))
        for at, part in enumerate(blocks["X"])
    ]
    while len(level) > 1:
        level = [delayed(_joined)(*level[rows]) for rows in row_blocks(len(level), _BRANCHES)]
    return level[0].compute()


def _joined(*parts: list[Sums]) -> list[Sums]:
    return [Sums.joined(each) for each in zip(*filter(None, parts), strict=True)]


def _never_negative(target: Target) -> bool:
    low, log = (target.bounds or (None, None))[0], target.link(Log)
    return (low is not None and low >= 0) or (log is not None and log.shift <= 0)


def _form(predictor: Predictor, sums: Sums, kept: Kept, factors: Array, positive: bool) -> Mixture:
    """The kept rows are drawn one by one, and all the others as one."""
    n_segments = len(sums.labels)
    random_state = RandomState(0, _DRAWS if n_segments <= _MANY_SEGMENTS else _DRAWS_FOR_MANY)
    variances = np.add(*sums.variances())
    starts = np.searchsorted(kept.segments, np.arange(n_segments + 1))

    def some(segments: Array) -> Mixture:
        rows = kept.take(slice(starts[segments[0]], starts[segments[-1] + 1]))
        copula = Copula.of(predictor, rows.cells)
        draws = np.empty((1, len(rows.cells), random_state.n))
        draw([copula], random_state, int(segments[0]), draws)
        values = draws[0] * rows.weights[:, None]
        totals = sum_by(rows.segments - segments[0], values, len(segments))
        errors = values - (rows.weights * copula.dist.mean())[:, None]
        errors /= np.sqrt(np.maximum(rows.variances, np.finfo(float).tiny))[:, None]
        drawn = Sums.from_copula(copula, rows.cells, rows.weights, pl.Series(rows.segments))
        drawn_variances = np.add(*drawn.variances())
        for at in np.flatnonzero(sums.figures.rows[segments] > drawn.figures.rows):
            segment = segments[at]
            dense = sums.dense[segment] - drawn.dense[at]
            variance = variances[segment] - drawn_variances[at] - 2 * dense @ drawn.dense[at]
            pairs = zip(sums.figures, drawn.figures, strict=True)
            rest = Figures(*(whole[segment] - part[at] for whole, part in pairs))
            n_alike = rest.noise_std**2 / rest.noise if rest.noise > 0 else 1.0
            rng = np.random.default_rng(segment)
            own = _sum_like(errors[rows.segments == segment], n_alike, rng)
            if rest.unbounded and drawn.figures.overshoot[at]:
                # A bound is real for all rows or for none, so the rest follows the drawn rows.
                ratio = rest.overshoot / drawn.figures.overshoot[at]
                left = variances[segment] - (1 + ratio) ** 2 * drawn_variances[at]
                totals[at] += ratio * (totals[at] - drawn.figures.mean[at])
                totals[at] += rest.mean + own * np.sqrt(np.clip(left, 0, rest.noise))
                continue
            own *= np.sqrt(max(variance - dense @ dense, 0))
            common = dense @ random_state.dense(0, len(dense))
            totals[at] += _rest(rest.mean, own, common, predictor.target.exponential and positive)
        floors = np.full(len(segments), 0.0 if positive else -np.inf)
        return smoothed(totals * factors[segments, None], floors)

    cuts = np.flatnonzero(np.diff(starts[:-1] // _DRAWN_ROWS)) + 1
    return concatenate(map_parallel(some, np.split(np.arange(n_segments), cuts)))


def _sum_like(errors: Array, n_rows: float, rng: np.random.Generator) -> Array:
    """Draws of the standardised sum of so many independent rows, from the standardised draws of
    some like them, of shape (rows, draws). A skewed sum is far from any law with two moments."""

    def shuffled_sum(parts: Array) -> Array:
        shifts = rng.integers(parts.shape[1], size=len(parts))
        return sum(map(np.roll, parts, shifts)) / np.sqrt(len(parts))

    batch = shuffled_sum(errors[even_sample(len(errors), max(round(n_rows), 1))])
    n_batches = int(np.clip(round(n_rows / len(errors)), 1, _MOST_BATCHES))
    return shuffled_sum(np.broadcast_to(batch, (n_batches, len(batch))))


def _rest(mean: Array, own: Array, common: Array, factors: bool) -> Array:
    """The rows that are not drawn, from their `own` errors and those that all have in `common`.
    Where errors are `factors`, the common one is log-normal."""
    std = common.std()
    if not (factors and mean > 0 and std > 0):
        return mean + own + common
    spread = np.sqrt(np.log1p((std / mean) ** 2))
    return (mean + own) * np.exp(spread * common / std - spread**2 / 2)
