"""From the data given to `fit` to the rows that curves are fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.passes import encoded
from giveortake._data.rows import Data, Rows, Sample, first_part
from giveortake._data.table import Table
from giveortake._families.curve.specification import Specification


class Standards(NamedTuple):
    specifications: list[Specification]
    encoding: Encoding
    """Of only the columns that the curves use."""
    sample: Sample

    @classmethod
    def of(cls, data: Data, curves: Sequence[Any], subject: str | None) -> Standards:
        whole = first_part(data).table
        inputs = [at for at, name in enumerate(whole.names) if name != subject]
        table = whole if subject is None else whole.only(inputs)
        specifications = [Specification.of(curve, table) for curve in curves]
        which = _used_columns(table, specifications)
        which = [inputs[at] for at in which]
        sample = data.reduce(partial(_picked, which), Sample.joined)
        names, kinds = [whole.names[at] for at in which], [whole.kinds[at] for at in which]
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
        if subject is None:
            return cls(specifications, Encoding.fit(used, sample.y, sample.weights, False), sample)
        at, rows = (
            whole.names.index(subject),
            np.searchsorted(first_part(data).positions, sample.positions),
        )
        used = used.with_column(subject, whole.kinds[at], whole.columns[at][rows])
        encoding = Encoding.fit(used, sample.y, sample.weights, False, [subject])
        return cls(
            specifications, encoding, sample._replace(cells=encoding.read(used).block(slice(None)))
        )

    def encoded(self) -> Sample:
        """With features as its cells. A lone input is its own feature."""
        return (
            self.sample if len(self.encoding.columns) == 1 else encoded(self.sample, self.encoding)
        )

    def features(self, specification: Specification) -> Array:
        """Where a curve's inputs are among the features."""
        if len(self.encoding.columns) == 1:
            return np.zeros(1, int)
        columns = map(self.encoding.names.index, specification.inputs.values())
        return np.array([self.encoding.places[at][0] for at in columns])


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
