"""What there is to say about a fitted curve, besides its predictions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from giveortake._core.deferred import Deferred
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.curve.named import NAMED, Named
from giveortake._families.curve.profile import Profile
from giveortake._model.curve import Curve


@record("curve result")
@dataclass(frozen=True)
class Result:
    name: str
    """The built-in name, or the formula."""
    inputs: dict[str, str]
    """The column for each name in the formula."""
    values: dict[str, float]
    errors: dict[str, float]
    """Classical standard errors: 0 for a fixed parameter, infinity for one that does not matter."""
    curve: Curve
    growing_noise: bool
    noise_std: float
    """The root mean square over the rows."""
    aicc: float
    misfit_chance: float
    doubts: list[str]
    profile: Deferred[Profile] = Deferred()  # noqa: RUF009

    @property
    def named(self) -> Named | None:
        return NAMED.get(self.name)

    def intervals(self, coverage: float) -> dict[str, tuple[float, float]]:
        with np.errstate(all="ignore"):
            reach = self.curve.clipped(self.profile.interval(coverage).T)
            lower, upper = self.curve.natural(reach).tolist()
        ends = dict(zip(self.curve.parameters, zip(lower, upper, strict=True), strict=True))
        return {name: ends.get(name, (value, value)) for name, value in self.values.items()}

    def at(self, name: str, scores: Array) -> Array:
        """A parameter's values at signed scores of its profile."""
        position = self.curve.parameters.index(name)
        with np.errstate(all="ignore"):
            coordinates = self.profile.at(position, scores)
            return np.exp(coordinates) if self.curve.positive[position] else coordinates

    def df(self, name: str) -> float:
        sides = np.broadcast_to(self.profile.df, self.profile.beyond.shape)
        return float(sides[2 * self.curve.parameters.index(name)])


@record("curve set result")
@dataclass(frozen=True)
class SetResult:
    """Of curves that were fitted together. A separate parameter is named as in "midpoint[a]"."""

    levels: list[Result]
    by: str | None
    labels: list[str]
    separate: list[str]
    common_doubts: list[str]
    parallelism: list[float] | None = None
    """The figures of a `Test`."""

    @classmethod
    def of(cls, result: Result | SetResult) -> SetResult:
        return result if isinstance(result, SetResult) else cls([result], None, [], [], [])

    @property
    def first(self) -> Result:
        """For all that the levels have in common."""
        return self.levels[0]

    @cached_property
    def places(self) -> dict[str, tuple[int, str]]:
        """For each term, a level that has it, and its parameter there."""
        found: dict[str, tuple[int, str]] = {}
        for name in self.first.values:
            own = {f"{name}[{label}]": (at, name) for at, label in enumerate(self.labels)}
            found |= own if name in self.separate else {name: (0, name)}
        return found

    @property
    def values(self) -> dict[str, float]:
        return {term: self.levels[at].values[name] for term, (at, name) in self.places.items()}

    @property
    def errors(self) -> dict[str, float]:
        return {term: self.levels[at].errors[name] for term, (at, name) in self.places.items()}

    @property
    def doubts(self) -> list[str]:
        if not self.labels:
            return self.common_doubts + self.first.doubts
        pairs = zip(self.labels, self.levels, strict=True)
        own = [f"{self.by} {label}: {doubt}" for label, level in pairs for doubt in level.doubts]
        return self.common_doubts + own

    def intervals(self, coverage: float) -> dict[str, tuple[float, float]]:
        each = [level.intervals(coverage) for level in self.levels]
        return {term: each[at][name] for term, (at, name) in self.places.items()}
