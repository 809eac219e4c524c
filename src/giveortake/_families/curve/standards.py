"""From the data given to `fit` to the rows that curves are fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Data, Rows, Sample
from giveortake._data.table import Table
from giveortake._families.curve.specification import Specification


class Standards(NamedTuple):
    specifications: list[Specification]
    encoding: Encoding
    """Of only the columns that the curves use."""
    sample: Sample

    @classmethod
    def of(cls, data: Data, curves: Sequence[Any]) -> Standards:
        first = data if isinstance(data, Rows) else next(iter(data), None)
        if first is None or not len(first.y):
            raise ValueError("There is nothing to fit: no row has a weight above zero.")
        table = first.table
        specifications = [Specification.of(curve, table) for curve in curves]
        which = _used_columns(table, specifications)
        sample = data.reduce(partial(_picked, which), Sample.joined)
        names, kinds = [table.names[at] for at in which], [table.kinds[at] for at in which]
        if np.isnan(sample.cells).any():
            complete = ~np.isnan(sample.cells).any(1)
            log.warning(
                "Skipped %d row(s) without a value of %s.", (~complete).sum(), quoted(names)
            )
            sample = sample.take(np.flatnonzero(complete))
            if not len(sample.y):
                raise ValueError(f"No row has a value of each of {quoted(names)}.")
        columns, wanted = list(sample.cells.T), frozenset(names)
        used = Table(
            names, kinds, columns, len(sample.y), table.named, sample.cells, table.labels, wanted
        )
        return cls(specifications, Encoding.fit(used, sample.y, sample.weights, False), sample)

    def columns(self, specification: Specification) -> list[int]:
        """Where a curve's inputs are among the cells."""
        return [self.encoding.names.index(name) for name in specification.inputs.values()]

    def features(self, specification: Specification) -> Array:
        """Where they are among the features."""
        if len(self.encoding.columns) == 1:
            return np.zeros(1, int)
        return np.array([self.encoding.places[at][0] for at in self.columns(specification)])


def _used_columns(table: Table, specifications: list[Specification]) -> list[int]:
    used = set(specifications[0].inputs.values())
    for other in specifications[1:]:
        if set(other.inputs.values()) != used:
            raise ValueError(
                f"Curves that are ranked must use the same columns, but {other.name!r} and "
                f"{specifications[0].name!r} do not."
            )
    if spare := [name for name in table.names if name not in used]:
        if not table.named:
            raise ValueError(
                f"X has {len(table.names)} columns without names, which a formula calls "
                f"{quoted(table.names)}. The curve leaves out {quoted(spare)}."
            )
        log.info("The curve does not use %s.", quoted(spare))
    return [at for at, name in enumerate(table.names) if name in used]


def _picked(which: list[int], rows: Rows) -> Sample:
    size = len(rows.y)
    return Sample(
        rows.table.block(slice(None), which).copy(),
        rows.y.copy(),
        np.ones(size) if rows.weights is None else rows.weights.copy(),
        rows.positions,
        np.zeros(size, np.int8) if rows.censored is None else rows.censored,
    )
