"""How wide each row's interval is, relative to the others'."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._estimators.base import predictor_of
from giveortake._estimators.kernel import KernelRegressor
from giveortake._estimators.wrappers import ours
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Limited
from giveortake.distributions._values import ANY_VALUE, Values

_REFERENCE = np.array([0.05, 0.5, 0.95])
# As a share of an interval's size and place: more than the rounding error in finding its ends.
_NUDGE = 1e-12


@record("conformal band")
@dataclass(frozen=True)
class Band:
    """A fitted model, and for each row a centre and a spread below and above it."""

    model: Any
    kind: str
    sizer: Any = None
    least: float = 0.0

    @classmethod
    def learn(cls, model: Any, X: Any, y: Array) -> Band:
        """Fit a spread to the model's absolute errors on rows that it has not seen."""
        errors = np.abs(y - point_predictions(model, X))
        sizer = KernelRegressor()
        sizer._checks_noise = False  # errors are skewed, and only its mean is read
        return cls(model, "learn", sizer.fit(X, errors), errors.mean() / 10 or 1.0)

    def __call__(self, X: Any) -> tuple[Array, Array, Array]:
        if self.kind == "model":
            # Quantiles keep the skew of the model's distribution, and exist where no std does.
            inner, X = ours(self.model, X)
            predictor = predictor_of(inner)
            quantiles = partial(_unlimited_quantiles, predictor)
            low, centre, high = predictor.gather(X, quantiles, len(_REFERENCE)).T
            least = np.spacing(np.abs(centre)) + 1e-300
            return centre, np.maximum(centre - low, least), np.maximum(high - centre, least)
        centre = point_predictions(self.model, X)
        spread = np.broadcast_to(1.0, len(centre))
        if self.sizer is not None:
            spread = np.maximum(self.sizer.predict(X), self.least)
        return centre, spread, spread

    def scores(self, X: Any, y: Array, values: Values) -> Array:
        """How many spreads the band must reach for each y to be among the values that it gives.

        No reach gives an impossible value, so its score is infinite.
        """
        centre, below, above = self(X)
        reached = y
        if values.limited:
            reached = np.clip(centre, values.edge_below(y), values.edge_above(y))
            reached = np.where(values.holds(y), reached, np.inf)
        errors = reached - centre
        if self.kind != "constant":
            errors /= np.where(errors < 0, below, above)
        return np.abs(errors, out=errors)


def _unlimited_quantiles(predictor: Predictor, cells: Array) -> Array:
    """Before clipping and rounding, which would leave many rows with no spread."""
    dist = predictor.dist(cells)
    return (dist.unlimited if isinstance(dist, Limited) else dist).ppf(_REFERENCE[:, None]).T


def possible_values(models: Sequence[Any]) -> Values:
    """The bounds and the step that are certain for all of the models."""
    inner = [ours(model)[0] for model in models]
    if any(model is None for model in inner):
        return ANY_VALUE
    targets = [predictor_of(model).target.certain() for model in inner]
    lows, highs = zip(*(target.bounds or (None, None) for target in targets), strict=True)
    steps = {target.step or 0.0 for target in targets}
    low = -np.inf if None in lows else min(lows)
    high = np.inf if None in highs else max(highs)
    if len(steps) > 1 or not any(steps):
        return Values(low, high, 0.0)
    return Values.of(low, high, float(steps.pop()))


def possible_ends(intervals: Array, values: Values) -> Array:
    """The values whose cells the intervals reach. An infinite interval stays as it is."""
    if not values.limited:
        return intervals
    # Rows with tied scores end exactly on the edge of a cell, which has to count as reached.
    nudge = _NUDGE * np.abs(intervals).sum(1, keepdims=True) * np.array([-1.0, 1.0])
    ends = values.nearest(intervals + nudge)
    return np.where(np.isfinite(intervals), ends, intervals)


def point_predictions(model: Any, X: Any) -> Array:
    predictions = np.asarray(model.predict(X), dtype=float)
    if predictions.size != len(predictions) or not np.isfinite(predictions).all():
        raise ValueError("The estimator must predict one finite number for each row.")
    return predictions.reshape(-1)
