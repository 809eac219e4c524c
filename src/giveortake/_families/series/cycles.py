"""Which seasons a series may have: those of the calendar, and any that its values show.

This only proposes. How much of each season there is, if any, is left to the evidence.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import fft, signal

from giveortake._core.records import record
from giveortake._core.types import Array

YEAR, WEEK, DAY = 365.2425, 7.0, 1.0
_HARMONICS = 12
# With hours in the data, this many harmonics let a weekend's day differ from a weekday's.
_WEEK_HARMONICS = 24
_LEAST_TIMES = 12
_SEARCHES = 3
_LONGEST_WHOLE_PERIOD = 400
_LONGEST_GRID = 2**17
_PADDING = 16
_SMOOTHINGS = (0.003, 0.02, 0.1, 0.3, 0.6, 1.0)
# Whitening is rough, so chance alone gives gains up to this many times the textbook's.
_INFLATION = 1.3
# Minus the log of the chance of a false find. Each further season must be that much surer.
_CONVINCING = 3.0
# A period is taken as whole if that moves its phase by less than this many turns over the data.
_DRIFT = 0.15
_FAR = 4.0


@record("series.cycle")
@dataclass(frozen=True)
class Cycle:
    period: float
    """In steps."""
    harmonics: Array

    @classmethod
    def of(cls, period: float, most: int = _HARMONICS) -> Cycle:
        """With the harmonics that one value in each step can tell apart."""
        return cls(period, np.arange(1, min(int(period / 2 + 0.1), most) + 1))

    def waves(self, times: Array) -> Array:
        """The cosines, and then the sines."""
        angles = 2 * np.pi * np.outer(times / self.period % 1, self.harmonics)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def drift(self, other: Cycle, span: float) -> float:
        """By how many turns over the span the other parts from the nearest of its harmonics."""
        return float(span * np.abs(self.harmonics / self.period - 1 / other.period).min())


def calendar_cycles(days: Array, step: float) -> list[Cycle]:
    """The year, the week and the day, where the dates cover them and fall on several phases."""
    span = np.ptp(days)
    cycles = []
    if span > 0.9 * YEAR and step < 0.55 * YEAR:
        cycles.append(Cycle.of(YEAR / step))
    if step >= WEEK:
        return cycles
    hours = np.unique(np.round(days * 24))
    in_day = len(np.unique(hours % 24))
    in_week = len(np.unique(hours % (24 * 7)))
    daily = span > 2 * DAY and in_day > 2  # two hours may be one, with summer time
    if span > 2 * WEEK and in_week > in_day:
        harmonics = np.arange(1, (_WEEK_HARMONICS if daily and step < DAY else 3) + 1)
        cycles.append(Cycle(WEEK / step, harmonics[harmonics % 7 > 0]))
    if daily or (span > 2 * DAY and step < 0.55 * DAY):
        cycles.append(Cycle(DAY / step, np.arange(1, max(in_day // 2, 1) + 1)))
    return cycles


def with_found_cycles(known: list[Cycle], series: list[tuple[Array, Array]]) -> list[Cycle]:
    """Add the periods that stand out in these pairs of times, in steps, and values."""
    series = [(times, values) for times, values in series if len(times) >= _LEAST_TIMES]
    if not series:
        return known
    span = max(np.ptp(times) for times, _ in series)
    found: list[Cycle] = []
    for _ in range(_SEARCHES):
        errors = [_errors(times, values, known + found) for times, values in series]
        left = [(times, _tamed(error)) for (times, _), error in zip(series, errors, strict=True)]
        wave = Cycle.of(_best_wave(left, span), most=1)
        # A slow wave hides in the smoothing, so it is judged by smoothing again without it.
        explained = sum(
            len(times) * (1 - _errors(times, values, [*known, *found, wave]).var() / error.var())
            for (times, values), error in zip(series, errors, strict=True)
            if error.any()
        )
        size = sum(len(times) for times, _ in series)
        echoes = _echoes(left)
        wave_score = _score(explained, 2 * len(series), size) / echoes - np.log(span)
        score, period = max(_whole_period(left, span, echoes), (wave_score, wave.period))
        if score < _CONVINCING * (1 + len(known + found)):
            break
        new = Cycle.of(period)
        if any(cycle.drift(new, span) < 1 for cycle in known + found):
            break  # a season that changes shape leaves some of itself behind
        found = [cycle for cycle in found if new.drift(cycle, span) > 2 * _DRIFT] + [new]
    return known + found


def _errors(times: Array, values: Array, cycles: list[Cycle]) -> Array:
    """What a line, the cycles and the values before do not explain."""
    line = np.vander((times - times.mean()) / np.ptp(times), 2)
    design = np.hstack([line, *(cycle.waves(times) for cycle in cycles)])
    left = values - design @ np.linalg.lstsq(design.T @ design, values @ design, rcond=1e-8)[0]
    if left.std() <= 1e-7 * values.std() or np.ptp(values) == 0:
        return np.zeros(len(values))
    changes = np.diff(left, prepend=0.0)
    errors = min(
        (signal.lfilter([1], [1, share - 1], changes) for share in _SMOOTHINGS), key=np.var
    )
    errors[1:] -= errors[1:] @ errors[:-1] / (errors @ errors) * errors[:-1]
    return errors


def _tamed(errors: Array) -> Array:
    """With a variance of 1, and no value so far out that it would make a season by itself."""
    if not errors.any():
        return errors
    clipped = np.clip((errors - errors.mean()) / errors.std(), -_FAR, _FAR)
    return (clipped - clipped.mean()) / clipped.std()


def _echoes(series: list[tuple[Array, Array]]) -> float:
    """How many times the series repeat one piece of evidence, by moving together."""
    times, errors = np.concatenate([np.array(pair) for pair in series], axis=1)
    sums = np.bincount(np.unique(times, return_inverse=True)[1], errors)
    return max(float(sums @ sums) / len(errors), 1.0)


def _score(explained: float, terms: int, size: int) -> float:
    """About minus the log of the chance that noise would explain as much, by Chernoff's bound."""
    left = max(1 - explained / size, 1e-9)
    ratio = -(size - terms / 2 - 2) * np.log(left) / terms / _INFLATION
    if ratio <= 1:
        return 0.0
    return float(terms * (ratio - 1 - np.log(ratio)) / 2)


def _whole_period(
    series: list[tuple[Array, Array]], span: float, echoes: float
) -> tuple[float, float]:
    """The best whole number of steps, with a pattern of any shape, and its score."""
    size = sum(len(times) for times, _ in series)
    steps = [np.round(times - times[0]).astype(int) for times, _ in series]
    best = (0.0, 0.0)
    for period in range(2, int(min((span + 1) / 2, _LONGEST_WHOLE_PERIOD)) + 1):
        explained, terms = 0.0, 0
        for counted, (_, values) in zip(steps, series, strict=True):
            phases = counted % period
            counts = np.bincount(phases)
            explained += np.sum(np.bincount(phases, values) ** 2 / np.maximum(counts, 1))
            terms += int(np.count_nonzero(counts)) - 1
        if 0 < terms <= size / 2:
            score = _score(explained, terms, size) / echoes - np.log(period)
            best = max(best, (score, float(period)))
    return best


def _best_wave(series: list[tuple[Array, Array]], span: float) -> float:
    """The period of the sine wave that explains most."""
    coarseness = np.ceil((span + 1) / _LONGEST_GRID)
    length = fft.next_fast_len(int(_PADDING * (span / coarseness + 2)))
    explained = np.zeros(length // 2 + 1)
    for times, values in series:
        grid = np.bincount(np.round((times - times[0]) / coarseness).astype(int), values)
        explained += 2 * np.abs(fft.rfft(grid, length)) ** 2 / len(times)
    turns = fft.rfftfreq(length, coarseness) * span
    # Fewer turns look like a trend, and next to a period of 2 the sine and cosine coincide.
    explained[(turns < 2) | (turns > turns[-1] - 1)] = 0
    peak = int(np.argmax(explained))
    if not explained[peak]:
        return 2.0
    period = float(span / turns[peak])
    if abs(span / round(period) - turns[peak]) < _DRIFT:
        return float(round(period))
    return period
