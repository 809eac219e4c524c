"""Dask collections as training data and as rows to predict. Dask is imported only for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from giveortake._core.types import Array
from giveortake._data.rows import Result, Rows, Stream, merge_all


def is_dask(value: object) -> bool:
    return hasattr(value, "__dask_graph__")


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


def from_collections(X: Any, y: Any, weights: Any) -> Partitions:
    from dask import delayed

    X = _whole_rows(X)
    parts = _blocks(X)
    columns = [parts]
    for name, values in (("y", y), ("sample_weight", weights)):
        if values is None and name != "y":
            continue
        if not is_dask(values):
            raise ValueError(f"X is a Dask collection, so {name} must be one too.")
        if hasattr(X, "chunks") and hasattr(values, "chunks") and not np.isnan(X.shape[0]):
            values = values.rechunk({0: X.chunks[0]})
        columns.append(_blocks(values))
        if len(columns[-1]) != len(parts):
            raise ValueError(f"X has {len(parts)} partitions, but {name} has {len(columns[-1])}.")
    rows = delayed(partial(Rows.of, min_rows=0))
    tasks = [rows(*part) for part in zip(*columns, strict=True)]
    return Partitions.of(lambda: [tasks])


def map_partitions(
    function: Callable[[Any], Array], X: Any, width: int | None = None, dtype: type = float
) -> Any:
    """A lazy array of `function` over the partitions of X, of shape (n,) or (n, width)."""
    import dask.array as da
    from dask import delayed

    X = _whole_rows(X)
    parts, task = _blocks(X), delayed(function)
    lengths = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(parts)
    tail = () if width is None else (width,)
    return da.concatenate(
        [
            da.from_delayed(task(part), (length, *tail), dtype)
            for part, length in zip(parts, lengths, strict=True)
        ]
    )


def _whole_rows(X: Any) -> Any:
    return X.rechunk({1: -1}) if hasattr(X, "chunks") and X.ndim == 2 else X


def _blocks(collection: Any) -> list[Any]:
    import dask

    # Tuning fuses Parquet partitions by the columns read, so X's would no longer match y's.
    with dask.config.set({"optimization.tune.active": False}):
        blocks = collection.to_delayed()
    return list(blocks.ravel()) if isinstance(blocks, np.ndarray) else list(blocks)
