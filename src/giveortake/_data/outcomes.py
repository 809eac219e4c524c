"""A y of several columns, taken apart into one for each target."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from giveortake._core.messages import fold, quoted
from giveortake._data.lazy import is_dask, numeric
from giveortake._data.rows import numbers_for
from giveortake._data.table import as_table


def has_several(y: Any) -> bool:
    if isinstance(y, Mapping):
        return len(y) > 1
    if isinstance(y, list | tuple):
        return bool(y) and np.ndim(y[0]) == 1 and len(y[0]) > 1
    shape: tuple[int, ...] = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def name_of(y: Any) -> str | None:
    """The name of a Series, or of a frame's only column."""
    if hasattr(y, "columns"):
        name = y.columns[0] if len(y.columns) == 1 else None
    else:  # a Dask array is named by a digest
        name = None if hasattr(y, "chunks") else getattr(y, "name", None)
    return name if isinstance(name, str) and name else None


def target_columns(y: Any, role: str = "y") -> dict[str, Any]:
    """Each column by its name, with NaN in its gaps. Columns without names are y0, y1, …"""
    if is_dask(y) and hasattr(y, "columns"):
        return {str(name): y[name].astype(float) for name in y.columns}
    if is_dask(y):
        return {f"y{at}": y[:, at] for at in range(y.shape[1])}
    table = as_table(y)
    names = table.names if table.named else [f"y{at}" for at in range(len(table.names))]
    return {
        name: numbers_for(f"Column {name!r} of {role}", table.series(at), table.n_rows, True)
        for at, name in enumerate(names)
    }


def matching_columns(values: Any, names: list[str], role: str) -> list[Any]:
    """A column of `values` for each target: by name where the names agree, and else in order."""
    if values is None or np.isscalar(values):
        return [values] * len(names)
    columns = target_columns(values, role) if has_several(values) else {}
    if set(names) <= set(columns):
        return [columns[name] for name in names]
    if len(columns) != len(names):
        raise ValueError(f"{role} needs a column for each of the targets {quoted(names)}.")
    given, wanted = list(map(fold, columns)), list(map(fold, names))
    if any(own != name and own in wanted for own, name in zip(given, wanted, strict=True)):
        raise ValueError(f"{role} has {quoted(columns)}, but the targets are {quoted(names)}.")
    return list(columns.values())


def gaps_as_weights(y: Any, weights: Any) -> tuple[Any, Any]:
    """y without gaps, and weights that are 0 where it had them. Every row keeps its position."""
    if is_dask(y):
        present = (y == y).astype(float)
        return filled(y), present if weights is None else present * weights
    present = ~np.isnan(y)
    if present.all():
        return y, weights
    if weights is None:
        return filled(y), present.astype(float)
    return filled(y), present * numbers_for("sample_weight", numeric(weights), len(y))


def filled(values: Any) -> Any:
    """With 0 in the gaps."""
    if hasattr(values, "fillna"):
        return values.fillna(0.0)
    return np.where(np.isnan(values), 0.0, values)
