"""The columns that `predict_table` adds for each target: figures, quantiles and chances."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from giveortake._core.messages import quoted
from giveortake._core.types import Array
from giveortake._estimators.base import ends_of, predictor_of, warn_of_bounds
from giveortake._estimators.several import targets_of
from giveortake._jobs.explain import Reasons
from giveortake._predictor.correlation import chance_of_all
from giveortake._predictor.intervals import Interval
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Distribution
from giveortake.distributions._by_target import find_target
from giveortake.distributions._doubted import count_undecided

FIGURES = ("prediction", "lower", "upper", "std", "aleatoric_std", "epistemic_std", "extrapolating")


@dataclass(frozen=True)
class Range:
    """It includes both ends. An open end is infinite."""

    low: float
    high: float

    @classmethod
    def of(cls, given: Any) -> Range:
        if np.shape(given) != (2,):
            raise ValueError(f"A range is (low, high), with None for an open end; got {given!r}.")
        low = -np.inf if given[0] is None else float(given[0])
        high = np.inf if given[1] is None else float(given[1])
        if not low <= high or not (np.isfinite(low) or np.isfinite(high)):
            raise ValueError(
                f"A range needs an end, and the lower one first; got {low:g}:{high:g}."
            )
        return cls(low, high)

    @property
    def name(self) -> str:
        if np.isinf(self.low):
            return f"chance_at_most_{self.high:.12g}"
        if np.isinf(self.high):
            return f"chance_at_least_{self.low:.12g}"
        return f"chance_{self.low:.12g}_to_{self.high:.12g}"

    def tails(self, dist: Distribution) -> tuple[Array, Array]:
        """The chances of falling short of the range, and of passing it."""
        below = above = np.zeros(len(dist))
        if np.isfinite(self.low):
            below = np.maximum(dist.cdf(self.low) - dist.pmf(self.low), 0)
        if np.isfinite(self.high):
            above = dist.sf(self.high)
        return below, above

    def chance(self, dist: Distribution) -> Array:
        """From the nearer tail, so that a tiny chance keeps its digits."""
        below, above = self.tails(dist)
        up_to = dist.cdf(self.high) if np.isfinite(self.high) else 1.0
        onward = dist.sf(self.low) + dist.pmf(self.low) if np.isfinite(self.low) else 1.0
        return np.clip(np.where(below < above, up_to - below, onward - above), 0, 1)


@dataclass(frozen=True)
class Answer:
    """What is asked about one target."""

    predictor: Predictor
    prefix: str
    interval: Interval
    ends: Callable[[Array], Array] | None
    """From cells to that interval, unless it is one of the outcome."""
    quantiles: list[float]
    ranges: list[Range]
    reasons: Reasons

    @property
    def names(self) -> list[str]:
        quantiles = [f"quantile_{level:.12g}" for level in self.quantiles]
        names = [*FIGURES, *quantiles, *(span.name for span in self.ranges), *self.reasons.names]
        return [self.prefix + name for name in names]

    def columns(self, X: Any) -> tuple[list[Array], Array]:
        """Also the quantile levels at the ends of each range, of shape (2 × ranges, rows)."""
        undecided: list[int] = []
        columns = self.predictor.gather(X, partial(self._block, undecided)).T
        warn_of_bounds(sum(undecided))
        n_shown = len(columns) - 2 * len(self.ranges)
        shown = list(columns[:n_shown])
        shown[len(FIGURES) - 1] = shown[len(FIGURES) - 1].astype(bool)
        return shown + self.reasons.columns(X), columns[n_shown:]

    def _block(self, undecided: list[int], cells: Array) -> Array:
        dist = self.predictor.dist(cells)
        undecided.append(count_undecided(dist))
        columns = [*dist._figures(self.interval.central).values()]
        ends = np.array(columns[1:3]) if self.ends is None else self.ends(cells).T
        columns[1:3] = self.interval.opened(ends)
        columns.append(self.predictor.is_extrapolating(cells))
        if self.quantiles:
            columns += list(dist.ppf(np.reshape(self.quantiles, (-1, 1))))
        columns += [span.chance(dist) for span in self.ranges]
        for below, above in (span.tails(dist) for span in self.ranges):
            columns += [below, 1 - above]
        return np.column_stack(columns)


@dataclass(frozen=True)
class Answers:
    """What is asked about every target of a model."""

    each: list[Answer]
    correlation: Array | None
    """Between the targets that have a range, if several have."""

    @classmethod
    def of(
        cls, model: Any, interval: Interval, quantiles: Sequence[float], between: Any, explain: Any
    ) -> Answers:
        levels = list(dict.fromkeys(np.ravel(quantiles).astype(float).tolist()))
        if not all(0 < level < 1 for level in levels):
            raise ValueError(f"Quantiles must lie between 0 and 1, as 0.9 does; got {levels}.")

        def answer(own: Any, prefix: str, ranges: list[Range]) -> Answer:
            reasons = Reasons.of(own, explain)
            ends = None if interval.of_outcome else ends_of(own, interval)
            return Answer(predictor_of(own), prefix, interval, ends, levels, ranges, reasons)

        if not (targets := targets_of(model)):
            return cls([answer(model, "", _ranges(between, model))], None)
        ranges = _ranges_by_target(between, targets)
        each = [answer(own, f"{name}_", ranges.get(name, [])) for name, own in targets.items()]
        asked = [at for at, name in enumerate(targets) if name in ranges]
        return cls(each, model.correlation_[np.ix_(asked, asked)] if len(asked) > 1 else None)

    @property
    def names(self) -> list[str]:
        names = [name for answer in self.each for name in answer.names]
        if len(set(names)) < len(names):
            twice = sorted({name for name in names if names.count(name) > 1})
            raise ValueError(f"Two added columns would be named {quoted(twice)}. Rename a target.")
        return names if self.correlation is None else [*names, "chance_of_all"]

    def columns(self, X: Any) -> list[Array]:
        answered = [answer.columns(X) for answer in self.each]
        columns = [column for shown, _ in answered for column in shown]
        if self.correlation is None:
            return columns
        levels = [(ends[0], ends[1]) for _, ends in answered if len(ends)]
        return [*columns, chance_of_all(levels, self.correlation)]


def _ranges(between: Any, model: Any) -> list[Range]:
    if isinstance(between, Mapping):
        name = getattr(model, "target_name_", "y")
        return _ranges_by_target(between, {name: model}).get(name, [])
    if between is None or not len(between):
        return []
    given = between if np.ndim(between[0]) else [between]
    return list(dict.fromkeys(map(Range.of, given)))


def _ranges_by_target(between: Any, targets: Mapping[str, Any]) -> dict[str, list[Range]]:
    if between is not None and not isinstance(between, Mapping):
        first = next(iter(targets))
        raise ValueError(
            f"The model has the targets {quoted(targets)}, so a range needs a name: "
            f"--between {first}=0:1, or between={{{first!r}: (0, 1)}}."
        )
    ranges = {find_target(key, targets): [Range.of(span)] for key, span in (between or {}).items()}
    if len(ranges) < len(between or {}):
        raise ValueError("A named target takes one range.")
    return ranges
