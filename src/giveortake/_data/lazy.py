"""Dask collections taken apart into tasks, with the rows of X and y still paired."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array

# The base classes, in Dask's expressions, of steps that give the same rows in the same order each
# time. A user's own function or source may not.
_STEADY = frozenset({"Elemwise", "Filter", "FromPandas", "FromGraph", "ReadParquet"})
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
        rest = [beside(X, name, values) for name, values in others.items()]
        return [X if function is None else function(X), *rest]
    import dask

    tasks = paired_blocks(X, **lazy)
    if function is None:
        tasks["X"] = with_decimals(X, tasks["X"])
    else:
        tasks["X"] = list(map(dask.delayed(function), tasks["X"]))
    whole = {name: _joined(parts) for name, parts in dask.compute(tasks)[0].items()}
    return [whole["X"], *(whole.get(name, values) for name, values in others.items())]


def beside(X: Any, name: str, values: Any) -> Any:
    """Values that go with rows in memory. Lazy ones are computed, if their order is certain."""
    if isinstance(values, pl.LazyFrame):
        frame = values.collect()
        first: Any = frame.to_series() if frame.width == 1 else frame
        is_steady = frame.equals(values.collect())
    elif is_dask(values):
        first = values.compute()
        is_steady = not is_loose(values) and not _is_permuted(X, first)
    else:
        return values
    if not is_steady:
        raise ValueError(
            f"The rows of {name} come in another order than those of X may. Compute their frame "
            "once, and take both from the result."
        )
    return first


def is_loose(collection: Any) -> bool:
    """Whether its rows may come in another order each time that it is computed."""
    if _is_steady(collection):
        return False
    blocks = blocks_of(collection, optimise=False)
    return bool(shuffles(blocks)) or not _repeats(_twice({"X": blocks}))


def needs_persisting(columns: dict[str, list[Any]], X: Any) -> bool:
    """Whether paired blocks must be kept, since another pass would give another order."""
    return bool(shuffles(columns["X"])) or not (_is_steady(X) or _repeats(_twice(columns)))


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
    # Optimised one by one, X and y would each compute their source, in an order of its own.
    optimise = all(map(_is_steady, collections.values()))
    columns = {name: blocks_of(values, optimise) for name, values in collections.items()}
    own = shuffles(columns["X"])
    for name, blocks in list(columns.items())[1:]:
        if len(blocks) != len(columns["X"]):
            raise ValueError(f"X has {len(columns['X'])} partitions, but {name} has {len(blocks)}.")
        other = shuffles(blocks)
        if own.isdisjoint(other) and (
            (own and other) or not (optimise or _stay_paired(columns["X"], blocks))
        ):
            raise ValueError(
                f"X and {name} come out of separate shuffles or sources, so their rows would not "
                "match. Give columns of one frame, or persist() the frame before making arrays."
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
    whose every cell is a number, and that nothing shows to be codes."""
    import dask

    def signs(block: Any) -> list[tuple[bool, bool]]:
        """For each column: whether it may hold decimals, and whether it shows a point."""
        cells = [block[name].dropna().drop_duplicates() for name in text]
        return [
            (
                _all_numbers(own) and own.astype("Float64").is_unique,
                own.str.contains(".", regex=False).any(),
            )
            for own in cells
        ]

    text = [name for name, dtype in dict(getattr(X, "dtypes", {})).items() if _is_text(dtype)]
    first = dask.delayed(signs)(blocks[0]).compute() if text else []
    text = [name for name, (may, _) in zip(text, first, strict=True) if may]
    text = [name for name in text if not _began_as_text(X, name)]
    if not text:
        return []
    found = np.array(dask.compute(*map(dask.delayed(signs), blocks)))
    are_decimals: Any = found[..., 0].all(0) & found[..., 1].any(0)
    return [name for name, kept in zip(text, are_decimals, strict=True) if kept]


def _began_as_text(X: Any, name: Any) -> bool:
    """Whether the frame's source holds the column as text, before Dask converts anything."""
    from dask.dataframe.dask_expr import new_collection

    for step in X.expr.walk():
        kind = type(step).__name__
        if kind == "FromPandas" and name in step.columns:
            cells = step.frame.loc[:, name].dropna().iloc[:1]
        elif kind == "ArrowStringConversion" and name in step.columns:
            source = new_collection(step.frame)[name].dropna()
            cells = source.map_partitions(lambda part: part.iloc[:1]).compute()
        elif kind.startswith("ReadParquet") and name in step.columns:
            return True  # its decimals keep their type
        else:
            continue
        return all(isinstance(cell, str) for cell in cells)
    return False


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


def _is_steady(collection: Any) -> bool:
    """Whether a frame's every step is known to repeat its order."""
    return not hasattr(collection, "chunks") and all(
        not _STEADY.isdisjoint(kind.__name__ for kind in type(step).__mro__)
        for step in collection.expr.lower_completely().walk()
    )


def _twice(columns: dict[str, list[Any]]) -> list[list[Array]]:
    """For each of two computations, each column's rows as hashes, of the first and last blocks."""
    import dask

    ends = [[blocks[0], blocks[-1]][: len(blocks)] for blocks in columns.values()]
    tasks = [list(map(dask.delayed(_hashes), blocks)) for blocks in ends]
    return [list(map(np.concatenate, dask.compute(*tasks))) for _ in range(2)]


def _hashes(block: Any) -> Array:
    if isinstance(block, np.ndarray):
        rows = np.ma.filled(block).reshape(len(block), int(np.prod(block.shape[1:])))
        return (
            pl.DataFrame(rows.astype(str) if rows.dtype == object else rows, orient="row")
            .hash_rows()
            .to_numpy()
        )
    from dask.dataframe.dispatch import hash_object_dispatch

    return hash_object_dispatch(block, index=False).to_numpy()


def _repeats(both: list[list[Array]]) -> bool:
    return all(map(np.array_equal, *both))


def _stay_paired(X: list[Any], values: list[Any]) -> bool:
    """Whether a row of X meets the same value when both are computed again."""
    (rows, first), (again, second) = both = _twice({"X": X, "values": values})
    if _repeats(both) or len(rows) != len(first) or len(again) != len(second):
        return True
    if np.array_equal(rows, again):  # values that are drawn afresh are in no wrong order
        return not np.array_equal(np.sort(first), np.sort(second))
    met = np.isin(again, rows)
    return bool(2 * np.isin((again ^ second)[met], rows ^ first).sum() >= met.sum())


def _is_permuted(X: Any, values: Any) -> bool:
    """Whether two of pandas' objects have the same index in different orders."""
    own, other = (getattr(part, "index", part) for part in (X, values))
    if not (hasattr(own, "is_unique") and hasattr(other, "is_unique")) or own.equals(other):
        return False
    return bool(own.is_unique and own.sort_values().equals(other.sort_values()))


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
