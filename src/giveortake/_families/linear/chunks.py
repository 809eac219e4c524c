"""A linear model's rows, as they arrive chunk by chunk."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from giveortake._data.columns import NumberColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Rows, Sample
from giveortake._data.sampling import even_sample
from giveortake._data.support import Support
from giveortake._families.linear.design import Design, translation
from giveortake._families.linear.model import Prior, fit_design, summarise_rows
from giveortake._posterior.summary import Summary

# As many as it takes to learn where the rows lie.
_SAMPLE_ROWS = 1200


class Chunks(NamedTuple):
    """All that is kept of the rows so far."""

    encoding: Encoding
    design: Design
    summary: Summary
    sample: Sample

    def extended(self, rows: Rows, prior: Prior, owner: str) -> Chunks:
        before, old = self.encoding, self.design
        rows = replace(rows, table=before.align(rows.table, owner))
        after = before.merged(Encoding.fit(rows.table, rows.y, rows.weights, compact=False))
        if [c.name for c in before.numbers] != [c.name for c in after.numbers]:
            raise ValueError("A column that was empty so far now holds text. Start from more rows.")
        if not old.separable:  # gaps in earlier rows cannot be filled anew
            columns = [
                replace(now, mean=was.mean)
                if isinstance(was, NumberColumn) and isinstance(now, NumberColumn) and was.gaps
                else now
                for was, now in zip(before.columns, after.columns, strict=True)
            ]
            after = replace(after, columns=columns)
        new = old if old.terms is None else fit_design(old.basis, prior, rows, after)
        summary = self.summary.mapped(translation(old, before, new, after))
        summary = summary.merged(summarise_rows(rows, after, new))
        sample = self.sample.joined(sample_of(rows, after, first=before.n_rows))
        return Chunks(after, new, summary, sample.take(even_sample(sample.positions, _SAMPLE_ROWS)))


def sample_of(rows: Rows, encoding: Encoding, first: int = 0) -> Sample:
    """`first` is the position of the chunk's first row among all."""
    rows = replace(rows, positions=first + np.arange(len(rows.y)))
    return rows.pick(encoding.read(rows.table), even_sample(rows.positions, _SAMPLE_ROWS))


def stand_ins(support: Support | None, encoding: Encoding) -> Sample:
    """Rows that lie where those of a loaded model did. At position zero, they are never dropped."""
    cells = np.zeros((0 if support is None else len(support.points), len(encoding.columns)))
    if support is not None:
        scaler = support.scaler
        values = np.linalg.solve(support.whitening.T, support.points.T).T
        values = values * scaler.scale + scaler.centre
        bent = scaler.knee > 0
        values[:, bent] = np.sinh(values[:, bent]) * scaler.knee[bent]
        cells[:, support.columns[scaler.columns]] = values + scaler.origin
    zeros = np.zeros(len(cells))
    return Sample(cells, zeros, zeros + 1, zeros.astype(int), zeros.astype(np.int8))
