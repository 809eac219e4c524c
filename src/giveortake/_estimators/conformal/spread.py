"""How wide each row's interval is, relative to the others'."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._estimators.base import Regressor
from giveortake._estimators.kernel import KernelRegressor

_REFERENCE = (0.05, 0.5, 0.95)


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
        return cls(model, "learn", KernelRegressor().fit(X, errors), errors.mean() / 10 or 1.0)

    def __call__(self, X: Any) -> tuple[Array, Array, Array]:
        if self.kind == "model":
            # Quantiles keep the skew of the model's distribution, and exist where no std does.
            inner, X = ours(self.model, X)
            low, centre, high = inner.predict_quantiles(X, _REFERENCE).T
            least = np.spacing(np.abs(centre)) + 1e-300
            return centre, np.maximum(centre - low, least), np.maximum(high - centre, least)
        centre = point_predictions(self.model, X)
        spread = np.broadcast_to(1.0, len(centre))
        if self.sizer is not None:
            spread = np.maximum(self.sizer.predict(X), self.least)
        return centre, spread, spread

    def scores(self, X: Any, y: Array) -> Array:
        centre, below, above = self(X)
        errors = y - centre
        if self.kind != "constant":
            errors /= np.where(errors < 0, below, above)
        return np.abs(errors, out=errors)


def point_predictions(model: Any, X: Any) -> Array:
    predictions = np.asarray(model.predict(X), dtype=float)
    if predictions.size != len(predictions) or not np.isfinite(predictions).all():
        raise ValueError("The estimator must predict one finite number for each row.")
    return predictions.reshape(-1)


def ours(model: Any, X: Any = None) -> tuple[Any, Any]:
    """The giveortake estimator inside any wrappers, or None, and the rows as it sees them."""
    while isinstance(model, FrozenEstimator | Pipeline):
        if isinstance(model, Pipeline) and X is not None and len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1] if isinstance(model, Pipeline) else model.estimator
    return model if isinstance(model, Regressor) else None, X
