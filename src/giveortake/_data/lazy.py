"""Dask collections taken apart into tasks, with the rows of X and y still paired."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from giveortake._core.messages import log, quoted

# The base classes, in Dask's expressions, of the steps that read or map a partition as it is.
_IN_PLACE = frozenset({"Blockwise", "IO"})
# How Dask names the tasks of its shuffles on disk and between workers.
_LOOSE_SHUFFLES = ("diskshuffle-", "shuffle-barrier-")
_BARRIERS = ("barrier-", "shuffle-barrier-")
_NUMBER = r"-?\d+(\.\d+)?([eE][-+]?\d+)?"


def is_dask(value: object) -> bool:
    return hasattr(value, "__dask_graph__")


def computed(
    X: Any, others: dict[str, Any], function: Callable[[Any], Any] | None = None
) -> list[Any]:
    """`function` of X, then the others: computed where they are lazy, with the rows still paired.

    The function meets each partition where it lies, so that X need not fit in memory.
    """
    lazy = {name: values for name, values in others.items() if is_dask(values)}
    if not is_dask(X):
        rest = [values.compute() if is_dask(values) else values for values in others.values()]
        return [X if function is None else function(X), *rest]
    import dask

    tasks = paired_blocks(X, **lazy)
    if function is None:
        tasks["X"] = with_decimals(X, tasks["X"])
    else:
        tasks["X"] = list(map(dask.delayed(function), tasks["X"]))
    whole = {name: _joined(parts) for name, parts in dask.compute(tasks)[0].items()}
    return [whole["X"], *(whole.get(name, values) for name, values in others.items())]


def paired_blocks(X: Any, **others: Any) -> dict[str, list[Any]]:
    """The partitions of X and of the others that are given, as tasks that hold the same rows."""
    X = whole_rows(X)
    given = {name: values for name, values in others.items() if values is not None or name == "y"}
    for name, values in given.items():
        if not is_dask(values):
            raise ValueError(f"X is a Dask collection, so {name} must be one too.")
        if hasattr(X, "chunks") and hasattr(values, "chunks") and not np.isnan(X.shape[0]):
            given[name] = values.rechunk({0: X.chunks[0]})
    collections = {"X": X, **given}
    # Optimised one by one, X and y would each get a shuffle of their own, with its own order.
    optimise = not any(map(_moves_rows, collections.values()))
    columns = {name: blocks_of(values, optimise) for name, values in collections.items()}
    own = shuffles(columns["X"])
    for name, blocks in list(columns.items())[1:]:
        if len(blocks) != len(columns["X"]):
            raise ValueError(f"X has {len(columns['X'])} partitions, but {name} has {len(blocks)}.")
        other = shuffles(blocks)
        if own and other and own.isdisjoint(other):
            raise ValueError(
                f"X and {name} come out of separate shuffles, so their rows would not match. "
                "Give columns of one frame, or call persist() on the frame before making arrays."
            )
    return columns


def with_decimals(X: Any, blocks: list[Any]) -> list[Any]:
    """The blocks of X, with numbers again wherever Dask made text of them."""
    import dask

    names = _decimal_columns(X, blocks)
    if not names:
        return blocks
    log.info(
        "Dask holds %s as text, but every cell is a number and is read as one. For categories, "
        "use astype('category').",
        quoted([str(name) for name in names]),
    )
    return [dask.delayed(_as_numbers)(block, names) for block in blocks]


def numeric(values: Any) -> Any:
    """A column that has to hold numbers, and that Dask may have turned into text."""
    if not _is_text(getattr(values, "dtype", None)) or not _all_numbers(values):
        return values
    return values.astype("Float64").astype(float)


def _decimal_columns(X: Any, blocks: list[Any]) -> list[Any]:
    """Dask turns columns of Python objects into text, decimals included. These are the columns
    whose every cell is a number, with a decimal point in the first partition to tell it from a
    code."""
    import dask

    def candidates(block: Any) -> list[Any]:
        numbers = [name for name in text if _all_numbers(block[name])]
        return [name for name in numbers if block[name].str.contains(".", regex=False).any()]

    def confirmed(block: Any) -> list[bool]:
        return [_all_numbers(block[name]) for name in names]

    text = [name for name, dtype in dict(getattr(X, "dtypes", {})).items() if _is_text(dtype)]
    names = dask.delayed(candidates)(blocks[0]).compute() if text else []
    if not names:
        return []
    everywhere = np.all(dask.compute(*map(dask.delayed(confirmed), blocks)), axis=0)
    return [name for name, kept in zip(names, everywhere, strict=True) if kept]


def _is_text(dtype: Any) -> bool:
    return str(dtype) in ("string", "str")


def _all_numbers(column: Any) -> bool:
    return bool(column.dropna().str.fullmatch(_NUMBER).all())


def _as_numbers(block: Any, names: list[Any]) -> Any:
    return block.astype(dict.fromkeys(names, "Float64"))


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


def shuffles(blocks: list[Any]) -> set[str]:
    """The names of the shuffles behind some tasks, where their order is left to chance."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in blocks[0].__dask_graph__()}
    # A persisted shuffle keeps its name, but has no barrier left to pass.
    if not any(name.startswith(_BARRIERS) for name in names):
        return set()
    return {name for name in names if name.startswith(_LOOSE_SHUFFLES)}


def blocks_of(collection: Any, optimise: bool = True) -> list[Any]:
    import dask

    # Tuning fuses Parquet partitions by the columns read, so X's would no longer match y's.
    with dask.config.set({"optimization.tune.active": False}):
        blocks = collection.to_delayed(optimize_graph=optimise)
    return list(blocks.ravel()) if isinstance(blocks, np.ndarray) else list(blocks)


def whole_rows(X: Any) -> Any:
    return X.rechunk({1: -1}) if hasattr(X, "chunks") and X.ndim == 2 else X
