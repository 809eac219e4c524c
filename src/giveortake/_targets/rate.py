"""A target that is a count: of events in an exposure, or of successes out of trials.

Its latent value is the log of the rate, or the logit of the chance. Twice the exposure is then
twice the mean, and each row's noise follows from its own size.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from giveortake._core.messages import RowError, find_column, log
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.cells import Labels
from giveortake._data.columns import NumberColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Data, Rows
from giveortake._targets.observed import Counted, Observed
from giveortake.distributions._count_laws import EVENTS, SUCCESSES, Law
from giveortake.distributions._counts import Counts
from giveortake.distributions._mixture import as_mixture
from giveortake.distributions._values import Values

# Of the log of a rate: a factor of 140 to each side at 90%. More would only inflate the mean.
_MOST_IGNORANCE = 9.0
_WHOLE = Values(-np.inf, np.inf, 1.0)


@record("rate")
@dataclass(frozen=True)
class Rate:
    trials: bool
    name: str | None = None
    """The column of the sizes. Without one, each is 1."""
    column: int = -1
    feature: int = -1
    """Its position among the cells, and among the features."""
    of_mean: bool = False
    """Whether a latent value is that of the mean rate, however uncertain. Noise and ignorance then
    act alike, which lets models of any kind be blended."""
    slope: float = 1.0
    """Otherwise, the excess over the latent noise. For trials it is the usual p (1 − p)."""
    usual_size: float = 0.0
    """If given, the noise is that of this size, and averages out over a larger one."""

    @classmethod
    def of(cls, trials: bool, name: Any, names: list[str]) -> Rate:
        if name is None:
            return cls(trials)
        if isinstance(name, int) and 0 <= name < len(names):
            name = names[name]
        if not isinstance(name, str):
            raise ValueError(f"{cls(trials).role} must name a column of X; got {name!r:.60}.")
        return cls(trials, find_column(name, names))

    @property
    def law(self) -> Law:
        return SUCCESSES if self.trials else EVENTS

    @property
    def role(self) -> str:
        return "trials" if self.trials else "exposure"

    def placed(self, encoding: Encoding, also_input: bool = False) -> tuple[Rate, Encoding]:
        """With the place of its column, which the encoding then knows as no input."""
        if self.name is None:
            return self, encoding
        at, columns = encoding.names.index(self.name), list(encoding.columns)
        column = columns[at]
        assert isinstance(column, NumberColumn)
        columns[at] = replace(column, ignored=not also_input, role=self.role)
        encoding = replace(encoding, columns=columns)
        return replace(self, column=at, feature=int(encoding.places[at][0])), encoding

    def check(self, rows: Rows) -> int:
        """Refuse the first row that cannot be. Returns how many have no size."""
        sizes, y, positions = self.sizes_in(rows), rows.y, rows.positions
        self.check_sizes(sizes, positions)
        limit = np.zeros(len(y)) if rows.censored is None else rows.censored
        what = "the target is {y:g} at row {{row}}"
        where = f", where {self.name!r} is {{size:g}}" if self.name else ""
        beyond = "More successes than trials" if self.trials else "Events without any exposure"
        advice = "" if self.name else " Name the column of their number, with trials (--trials)."
        share = ", and not a share: give the number of successes" if self.trials else ""
        for bad, problem in (
            (y < 0, f"A count cannot be negative, but {what}."),
            (~_WHOLE.holds(y) & (limit == 0), f"A count is a whole number{share}, but {what}."),
            (y > self.law.most(sizes), f"{beyond}: {what}{where}.{advice}"),
            ((limit < 0) & (y == 0), "No count lies below 0, as the target says at row {{row}}."),
            ((limit > 0) & (y >= self.law.most(sizes)), f"No count lies above it: {what}{where}."),
        ):
            for at in np.flatnonzero(bad)[:1]:
                raise RowError(problem.format(y=y[at], size=sizes[at]), int(positions[at]))
        return len(sizes) - int(np.count_nonzero(sizes))

    def sizes_in(self, rows: Rows) -> Array:
        if self.name is None:
            return np.ones(len(rows.y))
        at = rows.table.names.index(self.name)
        sizes, kind = rows.table.columns[at], rows.table.kinds[at]
        if isinstance(sizes, Labels) or kind == "date":
            raise ValueError(f"The {self.role} {self.name!r} must hold numbers, but it is {kind}.")
        return sizes

    def check_sizes(self, sizes: Array, positions: Array) -> None:
        bad = ~(np.isfinite(sizes) & (sizes >= 0))
        bad[~bad] = self.trials & ~_WHOLE.holds(sizes[~bad])
        for at in np.flatnonzero(bad)[:1]:
            found = "missing" if np.isnan(sizes[at]) else f"{sizes[at]:g}"
            needed = "a whole number" if self.trials else "a number"
            raise RowError(
                f"The {self.role} {self.name!r} must be {needed} from 0, but is {found} at row "
                "{row}.",
                int(positions[at]),
            )

    def observe(self, y: Array, censored: Array | None, sizes: Array) -> Observed:
        """The interval is the count's cell, for whatever takes it as a rough latent value."""
        sides = np.zeros(len(y)) if censored is None else censored
        counts, law = _WHOLE.past(y, sides), self.law
        value = law.rough(counts, sizes)[0]
        with np.errstate(divide="ignore"):
            low, high = (law.rough(counts + half, sizes)[0] for half in (-0.5, 0.5))
        low, high = np.where(sides < 0, -np.inf, low), np.where(sides > 0, np.inf, high)
        counted = Counted(self, counts, sides, sizes, np.zeros(len(y)))
        return Observed(value, low, high, counted)

    def excess(self, noise: Array, latent: Array, sizes: Array) -> Array:
        """The law's, for a latent value with this noise variance."""
        if self.usual_size:
            noise = noise * self.usual_size / np.maximum(sizes, 1e-9 * self.usual_size)
        return noise * (self.law.slope(latent) if self.of_mean and self.trials else self.slope)

    def finish(self, latent: Any, sizes: Array) -> Counts:
        base = as_mixture(latent)
        excess = self.excess(base._noise, base.means, np.asarray(sizes)[..., None])
        ignorance = base._ignorance if self.trials else np.minimum(base._ignorance, _MOST_IGNORANCE)
        shift = (
            self.of_mean * self.law.bend(base.means) * np.minimum(ignorance, _MOST_IGNORANCE) / 2
        )
        base = base._replaced(means=base.means - shift, _noise=excess, _ignorance=ignorance)
        return Counts(base, sizes, self.law)


def without_empty(data: Data, rate: Rate | None) -> tuple[Data, int]:
    """The checked rows less those of no size, which could only have been 0; and their number."""
    if rate is None or not (n_empty := data.reduce(rate.check, int.__add__)):
        return data, 0
    log.warning("Skipped %s row(s) where %r is 0, which say nothing.", f"{n_empty:,}", rate.name)
    return data.map(lambda rows: rows.take(np.flatnonzero(rate.sizes_in(rows)))), n_empty


def point_to_trials(rows: Rows) -> None:
    """Where the target is a share of whole weights, to the digits that it was written with."""
    y, weights = rows.y, rows.weights
    if weights is None or not len(y) or y.min() < 0 or weights.max() <= 1 or np.any(weights % 1):
        return
    whole, slack = (1.0, 0.005) if y.max() <= 1 else (100.0, 0.0005)
    counts = y / whole * weights
    if y.max() > whole or not np.any(y % 1) or (whole > 1 and weights.min() * slack > 0.1):
        return
    if np.all(np.abs(counts - np.round(counts)) <= 1.001 * slack * weights):
        log.warning(
            "The target looks like a share, weighted by its number of trials. A weight repeats a "
            "row, so the error bars are far too narrow. Fit the number of successes, with trials= "
            "(--trials), by a formula, a curve or the default model."
        )
