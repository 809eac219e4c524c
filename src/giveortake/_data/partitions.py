"""Dask collections as training data and as rows to predict. Dask is imported only for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.lazy import (
    blocks_of,
    is_dask,
    is_loose,
    needs_persisting,
    numeric,
    paired_blocks,
    shuffles,
    whole_rows,
    with_decimals,
)
from giveortake._data.rows import Result, Rows, Stream, merge_all

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class Partitions(Stream):
    """A stream whose parts are Dask tasks, reduced in a tree by whichever scheduler is active."""

    batches: Callable[[], Iterable[list[Any]]]
    """The tasks, in lists that are computed one after another."""
    client: Any

    @classmethod
    def of(cls, batches: Callable[[], Iterable[list[Any]]], client: Any = None) -> Partitions:
        def parts() -> Iterable[Rows]:
            return (task.compute(scheduler=client) for tasks in batches() for task in tasks)

        return cls(parts, batches, client)

    def map(self, function: Callable[[Rows], Rows]) -> Partitions:
        from dask import delayed

        task = delayed(function, traverse=False)
        return self.of(lambda: (list(map(task, tasks)) for tasks in self.batches()), self.client)

    def reduce(self, function: Callable[[Rows], Result], merge: Callable[..., Result]) -> Result:
        from dask import delayed

        # Each task gives a list of one result, or of none where no rows are left.
        def leaf(rows: Rows) -> list[Result]:
            return [function(rows)] if len(rows.y) else []

        def node(*lists: list[Result]) -> list[Result]:
            results = [result for some in lists for result in some]
            return [merge_all(results, merge)] if results else []

        def tree(tasks: list[Any]) -> list[Result]:
            level = [delayed(leaf)(task) for task in tasks]
            while len(level) > 1:
                level = [delayed(node)(*level[at : at + 4]) for at in range(0, len(level), 4)]
            return level[0].compute(scheduler=self.client)

        return merge_all((result for tasks in self.batches() for result in tree(tasks)), merge)


def from_collections(X: Any, y: Any, weights: Any, censored: Any = None) -> Partitions:
    import dask

    columns = paired_blocks(X, y=y, sample_weight=weights, censored=censored)
    columns["X"] = with_decimals(X, columns["X"])
    starts = np.cumsum([0, *_lengths(X, columns["y"])]).tolist()
    tasks = [
        dask.delayed(_rows)(start, **dict(zip(columns, blocks, strict=True)))
        for start, *blocks in zip(starts[:-1], *columns.values(), strict=True)
    ]
    if needs_persisting(columns, X):
        # Fitting takes several passes, and each would shuffle again, into another order.
        log.info("The rows may come in any order, so they are persisted while the model is fitted.")
        tasks = list(dask.persist(*tasks))
    return Partitions.of(lambda: [tasks])


def with_index(method: Method) -> Method:
    """Let a method's answer for a Dask frame carry the frame's index, where an array could not be
    paired with the rows again: Dask may order them differently each time."""

    @wraps(method)
    def answer(model: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not (is_dask(X) and hasattr(X, "columns") and is_loose(X)):
            return method(model, X, *arguments, **options)
        import pandas as pd

        def of_part(part: Any, which: int | None) -> Any:
            found = method(model, part, *arguments, **options)
            found = found if which is None else found[which]
            if found.ndim == 1:
                return pd.Series(found, part.index)
            return pd.DataFrame(found.reshape(len(part), np.prod(found.shape[1:])), part.index)

        def lazily(which: int | None) -> Any:
            meta = of_part(some, which).iloc[:0]
            return X.map_partitions(partial(of_part, which=which), meta=meta)

        some = X.head(1, npartitions=-1)
        found = method(model, some, *arguments, **options)
        return tuple(map(lazily, range(len(found)))) if isinstance(found, tuple) else lazily(None)

    return cast(Method, answer)


def map_partitions(
    function: Callable[[Any], Array], X: Any, width: int | None = None, dtype: type = float
) -> Any:
    """A lazy array of `function` over the partitions of X, of shape (n,) or (n, width)."""
    import dask.array as da
    from dask import delayed

    X = whole_rows(X)
    parts, task = blocks_of(X), delayed(function)
    if hasattr(X, "chunks") and shuffles(parts):
        log.warning(
            "X comes out of a shuffle, and Dask may order such rows differently each time. To pair "
            "the predictions with other columns, call persist() on the frame first."
        )
    lengths = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(parts)
    tail = () if width is None else (width,)
    return da.concatenate(
        [
            da.from_delayed(task(part), (length, *tail), dtype)
            for part, length in zip(parts, lengths, strict=True)
        ]
    )


def _rows(start: int, X: Any, y: Any, sample_weight: Any = None, censored: Any = None) -> Rows:
    positions = start + np.arange(len(y))
    y, sample_weight = numeric(y), numeric(sample_weight)
    return Rows.of(X, y, sample_weight, positions, min_rows=0, censored=censored)


def _lengths(X: Any, blocks: list[Any]) -> Sequence[int]:
    import dask

    if hasattr(X, "chunks") and not np.isnan(X.shape[0]):
        return X.chunks[0]
    return dask.compute(*map(dask.delayed(len), blocks))
