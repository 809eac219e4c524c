"""Scores of predictive distributions, and scorers for scikit-learn's model selection."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from giveortake._core.messages import check_choice
from giveortake._core.types import Array
from giveortake.distributions import Distribution

_LEVELS = np.arange(1, 20) / 20
_LOSSES = ("rmse", "mae", "nll", "crps", "interval_score", "width", "calibration_error")


def evaluate(
    dist: Distribution,
    y: ArrayLike,
    coverage: float = 0.9,
    *,
    sample_weight: ArrayLike | None = None,
) -> dict[str, float]:
    """Score predictive distributions against what happened.

    Parameters
    ----------
    dist : Distribution of n rows
    y : array-like of shape (n,)
    coverage : float, default 0.9
        The central interval that "coverage", "width" and "interval_score" describe.
    sample_weight : array-like of shape (n,), optional

    Returns
    -------
    dict
        "rmse", "mae" and "r2" of the mean; "nll", the mean negative log density; "crps";
        "interval_score", "coverage" and "width" of the interval; and "calibration_error", the
        mean gap between promised and observed shares below the 5%, 10%, …, 95% quantiles.

    Examples
    --------
    >>> from giveortake.distributions import Normal
    >>> evaluate(Normal([0.0, 0.0], 1.0), [1.0, 3.0])["coverage"]
    0.5
    """
    return Tally.of(row_scores(dist, y, coverage), sample_weight).scores()


def scorer(metric: str = "nll", coverage: float = 0.9) -> Scorer:
    """A `scoring=` for `cross_validate` and `GridSearchCV`, which also sees through a Pipeline.

    `metric` is a key of `evaluate`. Losses are negated, so that higher is better; "coverage"
    is returned as it is, for reporting and not for choosing.

    Examples
    --------
    >>> scorer("crps")
    Scorer(metric='crps', coverage=0.9)
    """
    check_choice("metric", metric, (*_LOSSES, "r2", "coverage"))
    return Scorer(metric, coverage)


@dataclass(frozen=True)
class Scorer:
    metric: str
    coverage: float

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        while not hasattr(estimator, "predict_dist"):
            if isinstance(estimator, Pipeline):
                X = estimator[:-1].transform(X) if len(estimator) > 1 else X
                estimator = estimator[-1]
            elif hasattr(estimator, "best_estimator_"):
                estimator = estimator.best_estimator_
            else:
                raise TypeError(f"{type(estimator).__name__} has no predict_dist to score.")
        scores = evaluate(estimator.predict_dist(X), y, self.coverage, sample_weight=sample_weight)
        return -scores[self.metric] if self.metric in _LOSSES else scores[self.metric]


def observed(dist: Distribution, y: ArrayLike) -> Array:
    """`y` as finite numbers, one for each distribution."""
    if not isinstance(dist, Distribution):
        raise TypeError(
            f"Give the result of predict_dist first and y second, not {type(dist).__name__} first."
        )
    y = np.asarray(y, dtype=float)
    y = y[..., 0] if y.shape == (*dist.shape, 1) else y
    if y.shape != dist.shape or y.size == 0:
        raise ValueError(f"y has shape {y.shape}, but the distributions have {dist.shape}.")
    if not np.isfinite(y).all():
        raise ValueError(f"y is missing or infinite at row {np.argmin(np.isfinite(y))}.")
    return y


def row_scores(dist: Distribution, y: ArrayLike, coverage: float) -> dict[str, Array]:
    """Everything that `evaluate` averages, row by row."""
    y = observed(dist, y)
    lower, upper = dist.interval(coverage)
    outside = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    rows = {
        "y": y,
        "error": y - dist.mean(),
        "nll": -dist.logpdf(y),
        "crps": dist.crps(y),
        "interval_score": upper - lower + 2 / (1 - coverage) * outside,
        "coverage": outside == 0,
        "width": upper - lower,
        "pit": dist.cdf(y),
    }
    return {name: np.ravel(values) for name, values in rows.items()}


@dataclass(frozen=True)
class Tally:
    """Sums of row scores, which add up over the chunks of a large table."""

    count: float
    y_mean: float
    y_squares: float
    sums: dict[str, Any]

    @classmethod
    def of(cls, rows: dict[str, Array], weights: ArrayLike | None = None) -> Tally:
        w = np.ones(len(rows["y"])) if weights is None else np.asarray(weights, dtype=float)
        if w.shape != rows["y"].shape or not (np.all(w >= 0) and w.sum() > 0):
            raise ValueError("sample_weight needs a weight for each row, none of them negative.")
        rows, w = {name: values[w > 0] for name, values in rows.items()}, w[w > 0]
        y, error, pit = rows.pop("y"), rows.pop("error"), rows.pop("pit")
        sums = {name: w @ values for name, values in rows.items()}
        bins = np.bincount(np.searchsorted(_LEVELS, pit), w, len(_LEVELS) + 1)
        sums |= {"mse": w @ error**2, "mae": w @ np.abs(error), "below": bins.cumsum()[:-1]}
        y_mean = np.average(y, weights=w)
        return cls(w.sum(), y_mean, w @ (y - y_mean) ** 2, sums)

    def __add__(self, other: Tally) -> Tally:
        count, gap = self.count + other.count, other.y_mean - self.y_mean
        squares = self.y_squares + other.y_squares + gap**2 * self.count * other.count / count
        sums = {name: total + other.sums[name] for name, total in self.sums.items()}
        return Tally(count, self.y_mean + gap * other.count / count, squares, sums)

    def scores(self) -> dict[str, float]:
        means = {name: total / self.count for name, total in self.sums.items()}
        scores = {
            "rmse": np.sqrt(means.pop("mse")),
            "mae": means.pop("mae"),
            "r2": 1 - self.sums["mse"] / self.y_squares if self.y_squares > 0 else np.nan,
            "calibration_error": np.abs(means.pop("below") - _LEVELS).mean(),
        }
        return {name: float(value) for name, value in (scores | means).items()}
