"""The columns with which the target may only rise, or only fall."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from giveortake._core.messages import find_column, fold, quoted
from giveortake._data.cells import as_labels, read_column
from giveortake._data.columns import Column, TextColumn
from giveortake._data.encoding import Encoding


def ordered_columns(option: Any, names: list[str]) -> dict[str, Any]:
    """The option, by the table's own names."""
    if option is None:
        return {}
    if not (isinstance(option, Mapping) and all(isinstance(key, str) for key in option)):
        raise ValueError(
            "monotone must give columns by name, as {'area': 1, 'grade': ['C', 'B', 'A']} does. "
            f"Those of an array are x0, x1, …; got {option!r}."
        )
    found = {find_column(name, names): own for name, own in option.items()}
    return {name: own for name, own in found.items() if not (isinstance(own, Real) and own == 0)}


def with_order(encoding: Encoding, option: Any) -> Encoding:
    given = ordered_columns(option, encoding.names)
    columns = [
        _ordered(own, given[own.name]) if own.name in given else own for own in encoding.columns
    ]
    return replace(encoding, columns=columns) if given else encoding


def _ordered(column: Column, given: Any) -> Column:
    name = column.name
    if column.grouping or column.role or column.clock:
        job = column.role or ("groups" if column.grouping else "time of a forecast")
        raise ValueError(f"{name!r} gives the {job}, so monotone cannot order it.")
    if isinstance(column, TextColumn):
        if isinstance(given, str) or np.ndim(given) != 1:
            raise ValueError(
                f"{name!r} is text, so monotone needs its levels from the lowest target to the "
                f'highest, as in --increasing "{name}=low,middle,high". It has '
                f"{quoted(filter(None, column.levels), 10)}."
            )
        return _ranked(column, given)
    if not (isinstance(given, Real) and given in (1, -1)):
        raise ValueError(
            f"{name!r} holds {column.kind}s, so monotone needs 1 or -1 for it; got {given!r}. To "
            "order them as levels, read it as text (--text)."
        )
    return replace(
        column,
        direction=1 if given == 1 else -1,
        cycles=[],
        month_days=[],
        ignored=not column.count,
    )


def _ranked(column: TextColumn, given: Sequence[Any]) -> TextColumn:
    """With the given levels, in their order, and any gap after them."""
    labels = as_labels(*read_column(np.array(list(given), object), infer=False))
    levels = [labels.levels[code] for code in labels.codes]
    if None in levels or len(set(levels)) < max(len(levels), 2):
        raise ValueError(f"The order of {column.name!r} needs two levels or more, each once.")
    has_gaps = column.levels[-1:] == [None]
    levels += [None] * has_gaps
    places = {fold(level or ""): at for at, level in enumerate(levels)}
    found = [
        levels.index(level) if level in levels else places.get(fold(level or ""), -1)
        for level in column.levels
    ]
    if lacking := [level for level, at in zip(column.levels, found, strict=True) if at < 0]:
        raise ValueError(f"The order of {column.name!r} lacks {quoted(lacking, 10)}.")
    counts, sums = (
        np.bincount(found, own, len(levels)) for own in (column.counts, column.target_sums)
    )
    return TextColumn(
        column.name,
        levels,
        counts,
        sums,
        column.compact,
        prior_rows=column.prior_rows,
        flagged=np.arange(len(levels) - has_gaps, len(levels)),
        stand_ins=[float(found[int(at)]) for at in column.stand_ins],
        direction=1,
    )
