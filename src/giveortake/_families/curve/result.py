"""What there is to say about a fitted curve, besides its predictions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.deferred import Deferred
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.curve.named import NAMED, Named
from giveortake._families.curve.profile import Profile
from giveortake._inference.derived import Parameters
from giveortake._inference.estimates import Estimates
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
            lower, upper = self.curve.natural(self.profile.interval(coverage).T).tolist()
        ends = dict(zip(self.curve.parameters, zip(lower, upper, strict=True), strict=True))
        return {name: ends.get(name, (value, value)) for name, value in self.values.items()}

    def parameters(self, root: Array) -> Parameters:
        """`root` is that of the coordinates' covariance. Each parameter follows its profile."""
        curve, names = self.curve, list(self.curve.parameters)
        values = np.array([self.values[name] for name in names])
        df = np.broadcast_to(self.profile.df, 2 * len(names))[::2]

        def bent(position: int, scores: Array) -> Array:
            coordinates = self.profile.at(position, scores)
            return np.exp(coordinates) if curve.positive[position] else coordinates

        natural = root * np.where(curve.positive, values, 1.0)[:, None]
        return Parameters(names, Estimates(values, natural, df), bent, curve.fixed)
