"""A linear model's rows, as they arrive chunk by chunk."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from giveortake._data.columns import NumberColumn, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._data.profile import Profile
from giveortake._data.rows import Rows, Sample
from giveortake._data.sampling import even_sample
from giveortake._families.linear.prior import LinearPrior
from giveortake._families.linear.study import fit_design, summarise_rows
from giveortake._inference.summary import Summary
from giveortake._model.design import Design, translation

# As many as it takes to learn where the rows lie.
_SAMPLE_ROWS = 1200


class Chunks(NamedTuple):
    """All that is kept of the rows so far."""

    encoding: Encoding
    design: Design
    summary: Summary
    sample: Sample | None

    def extended(self, rows: Rows, prior: LinearPrior, owner: str) -> Chunks:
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
        if self.sample is None:
            return Chunks(after, new, summary, None)
        more = sample_of(rows, after, first=before.n_rows)
        sample = _recoded(self.sample, before, after).joined(more)
        return Chunks(after, new, summary, sample.take(even_sample(sample.positions, _SAMPLE_ROWS)))


def sample_of(rows: Rows, encoding: Encoding, first: int = 0) -> Sample:
    """`first` is the position of the chunk's first row among all."""
    rows = replace(rows, positions=first + np.arange(len(rows.y)))
    return rows.pick(encoding.read(rows.table), even_sample(rows.positions, _SAMPLE_ROWS))


def typical_rows(profile: Profile | None, encoding: Encoding) -> Sample | None:
    """Rows like those of a loaded model, unless it is too old to know what they were like."""
    return None if profile is None else profile.as_sample(encoding.n_rows, _SAMPLE_ROWS)


def _recoded(sample: Sample, before: Encoding, after: Encoding) -> Sample:
    """New levels move the positions of the old ones."""
    cells = sample.cells.copy()
    for values, was, now in zip(cells.T, before.columns, after.columns, strict=True):
        if isinstance(was, TextColumn) and isinstance(now, TextColumn):
            places = {level: place for place, level in enumerate(now.levels)}
            moved = np.array([places.get(level, np.nan) for level in was.levels])
            values[values >= 0] = moved[values[values >= 0].astype(int)]
    return sample._replace(cells=cells)
