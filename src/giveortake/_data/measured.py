"""What a model remembers of its experiments, so that it can suggest the next ones.

No training row can be read back from it: settings are kept as digests, apart from the outcomes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import Column, NumberColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Sample
from giveortake._data.sampling import even_sample

MOST_ROWS = 1000
"""More than a campaign of experiments has, and 16 kB of a model file."""
# Shares that were rounded to whole percents may add up to 99 or 101.
_TOTAL_SLACK = 0.0101
# Fewer rows than this may share a total by chance.
_LEAST_ROWS = 4
# Recipes have fewer inputs than this, and the search for their parts is cubic in it.
_MOST_PARTS = 50
# Odd and without pattern, as a multiplicative hash needs: 2⁶⁴ over the golden ratio.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@record("measured")
@dataclass(frozen=True)
class Measured:
    settings: Array
    """The digest of each distinct row of inputs. Empty for more than `MOST_ROWS` rows."""
    outcomes: Array
    """The distinct targets, sorted. Empty likewise."""
    whole: Array
    """For each column, whether it held only whole numbers."""
    parts: Array
    """The columns, if any, that are the parts of a mixture."""
    total: float
    """What those parts add up to in every row."""

    @classmethod
    def of(cls, sample: Sample, encoding: Encoding) -> Measured:
        cells = sample.cells[even_sample(len(sample.y), MOST_ROWS)]
        whole = _is_whole(cells[:_LEAST_ROWS])  # these few rule out most columns of a wide table
        whole[whole] = _is_whole(cells[:, whole])
        # A row without a target only stands in for the rows of a loaded model.
        listed = sample.take(np.flatnonzero(~np.isnan(sample.y) & (encoding.n_rows <= MOST_ROWS)))
        settings = np.unique(digests(listed.cells, encoding))
        return cls(settings, np.unique(listed.y), whole, *_mixture(cells, encoding))


def digests(cells: Array, encoding: Encoding) -> Array:
    """One integer for each row, equal where the inputs agree to about ten digits."""
    state = np.zeros(len(cells), np.uint64)
    for column, values in zip(encoding.columns, cells.T, strict=True):
        if column.needed:
            # Adding zero turns −0 into 0, and the shift rounds away the last 20 bits.
            bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
            state = (state ^ ((bits + 2**19) >> 20)) * _MULTIPLIER
            state ^= state >> 32
    return state.view(np.int64)


def _is_whole(cells: Array) -> Array:
    return ~np.any(cells > np.floor(cells), axis=0)


def _is_amount(column: Column) -> bool:
    if not isinstance(column, NumberColumn) or column.kind != "number" or column.ignored:
        return False
    return not column.gaps and 0 <= column.low < column.high


def _mixture(cells: Array, encoding: Encoding) -> tuple[Array, float]:
    """The amounts that have a constant total: all of them, or those of the tightest relation."""
    amounts = np.flatnonzero([_is_amount(column) for column in encoding.columns])
    if len(cells) < _LEAST_ROWS or not 2 <= len(amounts) <= _MOST_PARTS:
        return amounts[:0], 0.0
    values = cells[:, amounts] / np.maximum(np.ptp(cells[:, amounts], axis=0).max(), 1e-300)
    tightest = np.abs(np.linalg.eigh(np.cov(values.T))[1][:, 0])
    for parts in (amounts[tightest > tightest.max() / 2], amounts):
        totals = cells[:, parts].sum(1)
        total = float(np.median(totals))
        miss = np.abs(totals - total).max()
        # A large column that hardly varies is no mixture: each part must move more than the total.
        if miss <= _TOTAL_SLACK * total and np.ptp(cells[:, parts], axis=0).min() > 4 * miss:
            return parts, total
    return amounts[:0], 0.0
