"""Dask collections as training data and as rows to predict. Dask is imported only for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.rows import Result, Rows, Stream, merge_all

# The base classes, in Dask's expressions, of the steps that read or map a partition as it is.
_IN_PLACE = frozenset({"Blockwise", "IO"})
# How Dask names the tasks of its shuffles on disk and between workers.
_LOOSE_SHUFFLES = ("diskshuffle-", "shuffle-barrier-")
_BARRIERS = ("barrier-", "shuffle-barrier-")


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


def from_collections(X: Any, y: Any, weights: Any, censored: Any = None) -> Partitions:
    import dask

    columns = paired_blocks(X, y=y, sample_weight=weights, censored=censored)
    starts = np.cumsum([0, *_lengths(X, columns["y"])]).tolist()
    tasks = [
        dask.delayed(_rows)(start, **dict(zip(columns, blocks, strict=True)))
        for start, *blocks in zip(starts[:-1], *columns.values(), strict=True)
    ]
    if _shuffles(columns["X"]):
        # Fitting takes several passes, and each would shuffle again, into another order.
        log.info("The rows come out of a shuffle, so they are persisted while the model is fitted.")
        tasks = list(dask.persist(*tasks))
    return Partitions.of(lambda: [tasks])


def computed(
    X: Any, others: dict[str, Any], function: Callable[[Any], Any] = lambda X: X
) -> list[Any]:
    """`function` of X, then the others: computed where they are lazy, with the rows still paired.

    The function meets each partition where it lies, so that X need not fit in memory.
    """
    lazy = {name: values for name, values in others.items() if is_dask(values)}
    if not is_dask(X):
        return [function(X), *(v.compute() if is_dask(v) else v for v in others.values())]
    import dask

    tasks = paired_blocks(X, **lazy)
    tasks["X"] = list(map(dask.delayed(function), tasks["X"]))
    whole = {name: _joined(parts) for name, parts in dask.compute(tasks)[0].items()}
    return [whole["X"], *(whole.get(name, values) for name, values in others.items())]


def paired_blocks(X: Any, **others: Any) -> dict[str, list[Any]]:
    """The partitions of X and of the others that are given, as tasks that hold the same rows."""
    X = _whole_rows(X)
    given = {name: values for name, values in others.items() if values is not None or name == "y"}
    for name, values in given.items():
        if not is_dask(values):
            raise ValueError(f"X is a Dask collection, so {name} must be one too.")
        if hasattr(X, "chunks") and hasattr(values, "chunks") and not np.isnan(X.shape[0]):
            given[name] = values.rechunk({0: X.chunks[0]})
    collections = {"X": X, **given}
    # Optimised one by one, X and y would each get a shuffle of their own, with its own order.
    optimise = not any(map(_moves_rows, collections.values()))
    columns = {name: _blocks(values, optimise) for name, values in collections.items()}
    own = _shuffles(columns["X"])
    for name, blocks in list(columns.items())[1:]:
        if len(blocks) != len(columns["X"]):
            raise ValueError(f"X has {len(columns['X'])} partitions, but {name} has {len(blocks)}.")
        other = _shuffles(blocks)
        if own and other and own.isdisjoint(other):
            raise ValueError(
                f"X and {name} come out of separate shuffles, so their rows would not match. "
                "Give columns of one frame, or call persist() on the frame before making arrays."
            )
    return columns


def map_partitions(
    function: Callable[[Any], Array], X: Any, width: int | None = None, dtype: type = float
) -> Any:
    """A lazy array of `function` over the partitions of X, of shape (n,) or (n, width)."""
    import dask.array as da
    from dask import delayed

    X = _whole_rows(X)
    parts, task = _blocks(X), delayed(function)
    if _shuffles(parts):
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


def _whole_rows(X: Any) -> Any:
    return X.rechunk({1: -1}) if hasattr(X, "chunks") and X.ndim == 2 else X


def _rows(start: int, X: Any, y: Any, sample_weight: Any = None, censored: Any = None) -> Rows:
    positions = start + np.arange(len(y))
    return Rows.of(X, y, sample_weight, positions, min_rows=0, censored=censored)


def _lengths(X: Any, blocks: list[Any]) -> Sequence[int]:
    import dask

    if hasattr(X, "chunks") and not np.isnan(X.shape[0]):
        return X.chunks[0]
    return dask.compute(*map(dask.delayed(len), blocks))


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.ma.concatenate(parts) if np.ma.isMaskedArray(parts[0]) else np.concatenate(parts)
    from dask.dataframe.dispatch import concat

    return concat(parts)


def _moves_rows(collection: Any) -> bool:
    """Whether a frame has a step that is not known to keep each row in its place."""
    if hasattr(collection, "chunks"):
        return False
    return any(
        _IN_PLACE.isdisjoint(kind.__name__ for kind in type(step).__mro__)
        for step in collection.expr.lower_completely().walk()
    )


def _shuffles(blocks: list[Any]) -> set[str]:
    """The names of the shuffles behind some tasks, where their order is left to chance."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in blocks[0].__dask_graph__()}
    # A persisted shuffle keeps its name, but has no barrier left to pass.
    if not any(name.startswith(_BARRIERS) for name in names):
        return set()
    return {name for name in names if name.startswith(_LOOSE_SHUFFLES)}


def _blocks(collection: Any, optimise: bool = True) -> list[Any]:
    import dask

    # Tuning fuses Parquet partitions by the columns read, so X's would no longer match y's.
    with dask.config.set({"optimization.tune.active": False}):
        blocks = collection.to_delayed(optimize_graph=optimise)
    return list(blocks.ravel()) if isinstance(blocks, np.ndarray) else list(blocks)
