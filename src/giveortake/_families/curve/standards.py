"""From the data given to `fit` to the rows that curves are fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array
from giveortake._data.cells import as_labels
from giveortake._data.encoding import Encoding
from giveortake._data.passes import encoded
from giveortake._data.rows import Data, Rows, Sample, first_part
from giveortake._data.table import Table
from giveortake._families.curve.specification import CurveForm


class Standards(NamedTuple):
    specifications: list[CurveForm]
    encoding: Encoding
    """Of only the columns that the curves use."""
    sample: Sample
    n_skipped: int

    @classmethod
    def of(
        cls, data: Data, curves: Sequence[Any], labels: list[str], size: str | None
    ) -> Standards:
        """`labels` are the columns that name groups, and `size` that of a count's exposure."""
        whole = first_part(data).table
        inputs = [at for at, name in enumerate(whole.names) if name not in (*labels, size)]
        table = whole if len(inputs) == len(whole.names) else whole.only(inputs)
        specifications = [CurveForm.of(curve, table) for curve in curves]
        which = [inputs[at] for at in _used_columns(table, specifications)]
        which += [whole.names.index(size)] if size else []
        sample = data.reduce(partial(_picked, which), Sample.joined)
        names, kinds = [whole.names[at] for at in which], [whole.kinds[at] for at in which]
        complete, places = ~np.isnan(sample.cells).any(1), list(map(whole.names.index, labels))
        for at in places:
            own = as_labels(whole.kinds[at], whole.columns[at])
            complete &= np.array([level is not None for level in own.levels])[own.codes]
        if n_skipped := int(np.count_nonzero(~complete)):
            log.warning(
                "Skipped %d row(s) without a value of %s.", n_skipped, quoted([*names, *labels])
            )
            sample = sample.take(np.flatnonzero(complete))
            if not len(sample.y):
                raise ValueError(f"No row has a value of each of {quoted([*names, *labels])}.")
        columns, wanted = list(sample.cells.T), frozenset(names)
        used = Table(
            names, kinds, columns, len(sample.y), table.named, sample.cells, table.labels, wanted
        )
        for at in places:
            own = whole.columns[at][np.flatnonzero(complete)]
            used = used.with_column(whole.names[at], whole.kinds[at], own)
        encoding = Encoding.fit(used, sample.y, sample.weights, False, labels)
        if labels:
            sample = sample._replace(cells=encoding.read(used).block(slice(None)))
        return cls(specifications, encoding, sample, n_skipped)

    def encoded(self) -> Sample:
        """With features as its cells. A lone input is its own feature."""
        return (
            self.sample if len(self.encoding.columns) == 1 else encoded(self.sample, self.encoding)
        )

    def features(self, specification: CurveForm) -> Array:
        """Where a curve's inputs are among the features."""
        if len(self.encoding.columns) == 1:
            return np.zeros(1, int)
        columns = map(self.encoding.names.index, specification.inputs.values())
        return np.array([self.encoding.places[at][0] for at in columns])


def _used_columns(table: Table, specifications: list[CurveForm]) -> list[int]:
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
