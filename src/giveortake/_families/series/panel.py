"""The training rows as the model sees them: in cells, and each series in units of its jumps."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from giveortake._core.types import Array
from giveortake._data.calendars import wall
from giveortake._families.series.cells import Cells
from giveortake._families.series.cycles import calendar_cycles, with_found_cycles
from giveortake._families.series.parts import Parts, Sizes, lifetimes, list_parts
from giveortake._families.series.process import Moments
from giveortake._families.series.terms import Dial, Inputs, tide_knots
from giveortake._families.series.timeline import Timeline

_SEARCHED_SERIES = 8
_SEARCHED_CELLS = 20_000
# A value is wild beyond this multiple of the 90th percentile of the gaps to its neighbours'
# median: about 7 standard deviations of normal noise.
_WILD = 4.0
_NEIGHBOURS = 7
# In median errors: 2 standard deviations. Rounds end once no weight moves by a fifth.
_HUBER_BEND, _HUBER_ROUNDS, _SETTLED = 3.0, 20, 0.2
# No series is taken to be steadier than this share of the spread of all values.
_LEAST_JUMP = 1e-5
# The variance of the log of a mean of n squared changes is about this over n.
_LOG_SQUARES_VARIANCE = 4.0


@dataclass(frozen=True)
class Panel:
    cells: Cells
    dial: Dial
    inputs: Inputs
    parts: Parts
    moments: Moments
    table: Array
    """For each cell, its common columns and then its value less the centre, over its jump."""
    scatter: Array
    """The Gram matrix of the same for the rows, each less the mean of its cell."""
    centre: float
    jumps: Array
    """For each series."""

    @classmethod
    def of(
        cls, cells: Cells, features: Array, used: Array, values: Array, timeline: Timeline
    ) -> Panel:
        inputs = Inputs.fit(features, used)
        centre = float(np.median(values))
        rows = np.column_stack([inputs.expand(features), values - centre])
        means = cells.means(rows)
        deviations = rows - means[cells.of_row] if cells.repeats else rows[:0]
        lines = means[:, : len(inputs.features)]
        dial = _dial(cells, lines, means[:, -1], timeline)
        moments = dial.at(dial.steps(cells.times))
        lasting = moments.readings[:, : dial.n_lasting]

        left, freedom = _unexplained(cells, np.hstack([lasting, lines]), means[:, -1])
        excess = _excess(cells, left)
        means[:, -1] -= excess
        least = _LEAST_JUMP * (values.std() or 1.0)
        jumps = np.maximum(_jumps(cells, left - excess, freedom), least)
        of_cell = jumps[cells.series]
        table = np.hstack([dial.common(moments), means]) / of_cell[:, None]

        scatter = np.zeros((table.shape[1],) * 2)
        noise = None
        if cells.repeats:
            deviations *= (np.sqrt(cells.row_weights) / of_cell[cells.of_row])[:, None]
            scatter[dial.n_common :, dial.n_common :] = deviations.T @ deviations
            noise = max(scatter[-1, -1] / cells.repeats, _LEAST_JUMP)
        scaled = table[:, -1]
        levels = np.bincount(cells.series, scaled) / np.bincount(cells.series)
        within = np.mean((scaled - levels[cells.series]) ** 2)
        sizes = Sizes(1 + within + (noise or 0), 1 + np.mean(scaled**2), noise)
        parts = list_parts(dial, inputs, sizes, several=bool(timeline.names))
        # The common coefficients are in the units of the values, and the priors are in jumps.
        typical = np.exp(2 * np.log(jumps).mean())
        parts = replace(parts, pooled=parts.pooled * typical, fixed=parts.fixed * typical)
        return cls(cells, dial, inputs, parts, moments, table, scatter, centre, jumps)


def _dial(cells: Cells, lines: Array, values: Array, timeline: Timeline) -> Dial:
    step = cells.step()
    span = max(float(np.ptp(cells.times)) / step, 1.0)
    known = calendar_cycles(wall(cells.times, timeline.zone), step) if timeline.dated else []
    n_decaying = sum(len(lives) for lives in lifetimes(span))
    knots = tide_knots(span) if timeline.names else np.empty(0)
    dial = Dial(float(cells.times.min()), step, span, known, n_decaying, knots, timeline.zone)
    steps = dial.local(dial.steps(cells.times))
    left = _unexplained(cells, lines, values)[0]
    left = left - _excess(cells, left)
    longest = sorted(cells.slices, key=lambda part: part.start - part.stop)[:_SEARCHED_SERIES]
    each = _SEARCHED_CELLS // len(longest)
    series = [(steps[part][-each:], left[part][-each:]) for part in longest]
    return replace(dial, cycles=with_found_cycles(known, series))


def _unexplained(cells: Cells, design: Array, values: Array) -> tuple[Array, float]:
    """The values less a fit to their changes, and the share of the changes that it left free.

    A wild value would bend least squares, so where there is one the fit is Huber's.
    """
    changes, moves = cells.changes(design), cells.changes(values)
    if not 0 < 2 * design.shape[1] <= len(changes):
        return values, 1.0
    weights = np.ones(len(moves))
    for _ in range(_HUBER_ROUNDS):
        weighted = changes.T * weights
        coefficients, _, rank, _ = np.linalg.lstsq(weighted @ changes, weighted @ moves, rcond=1e-8)
        errors = np.abs(moves - changes @ coefficients)
        bend = _HUBER_BEND * np.median(errors)
        if not 0 < _WILD * bend < errors.max():
            break
        before, weights = weights, bend / np.maximum(errors, bend)
        if np.abs(np.log(weights / before)).max() < _SETTLED:
            break
    return values - design @ coefficients, 1 - rank / len(changes)


def _excess(cells: Cells, left: Array) -> Array:
    """How far each value lies beyond what is merely unusual, so that an outlier cannot set a
    trend."""
    excess = np.zeros(len(left))
    for part in cells.slices:
        if part.stop - part.start > 3 * _NEIGHBOURS:
            gaps = left[part] - ndimage.median_filter(left[part], _NEIGHBOURS, mode="mirror")
            changes = np.abs(np.diff(left[part]))
            limit = _WILD * max(np.quantile(np.abs(gaps), 0.9), np.median(changes))
            if limit > 0:
                excess[part] = gaps - np.clip(gaps, -limit, limit)
    return excess


def _jumps(cells: Cells, left: Array, freedom: float) -> Array:
    """Each series' typical change, drawn towards the others' as far as they are alike."""
    n_series = len(cells.edges) - 1
    owners = cells.series[1:][cells.follows]
    counts = np.bincount(owners, minlength=n_series)
    squares = np.bincount(owners, cells.changes(left) ** 2, n_series) / freedom
    known = squares > 0
    if not known.any():
        return np.full(n_series, left.std())
    logs = np.log(squares[known] / counts[known])
    errors = _LOG_SQUARES_VARIANCE / counts[known]
    spread = max(logs.var() - errors.mean(), 0.01)
    usual = np.average(logs, weights=1 / (spread + errors))
    result = np.full(n_series, usual)
    result[known] += (logs - usual) * spread / (spread + errors)
    return np.exp(result / 2)
