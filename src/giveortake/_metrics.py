"""Scores of predictive distributions, and scorers for scikit-learn's model selection."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.utils.metadata_routing import MetadataRequest

from giveortake._core.messages import check_choice
from giveortake._core.types import Array
from giveortake._core.wrappers import transformed, unwrapped
from giveortake._data.cells import unmasked
from giveortake._data.outcomes import filled, matching_columns
from giveortake._data.rows import censoring_for, numbers_for
from giveortake.distributions import (
    Distribution,
    Limited,
    LogTransformed,
    Mixture,
    Normal,
    StudentT,
)
from giveortake.distributions._base import SCORES, check_coverage
from giveortake.distributions._by_target import ByTarget

_LEVELS = np.arange(1, 20) / 20
_LOSSES = ("rmse", "mae", "nll", "crps", "interval_score", "width", "calibration_error")


def evaluate(
    dist: Distribution | ByTarget,
    y: ArrayLike,
    coverage: float = 0.9,
    *,
    sample_weight: ArrayLike | None = None,
    censored: ArrayLike | None = None,
) -> dict[str, Any]:
    """Score predictive distributions against what happened.

    Parameters
    ----------
    dist : Distribution of n rows
    y : array-like of shape (n,)
    coverage : float, default 0.9
        The central interval that "coverage", "width" and "interval_score" describe.
    sample_weight : array-like of shape (n,), optional
    censored : array-like of shape (n,), optional
        −1 where the truth is below y, 0 where it is y, and +1 where it is above.

    Returns
    -------
    dict
        "rmse", "mae" and "r2" of the mean; "nll", the mean negative log density; "crps";
        "interval_score", "coverage" and "width" of the interval; and "calibration_error", the
        mean gap between promised and observed shares below the 5%, 10%, …, 95% quantiles.
        With bounds or steps also "promised_coverage": an interval includes the tied outcomes at
        its ends, so it promises more than `coverage`, and this is what "coverage" should match.
        For a model of several targets, y and `censored` have a column for each, y may have
        gaps, and the result has such a dict under each target's name.

    Notes
    -----
    A tied or censored outcome covers a range of quantiles, and "calibration_error" spreads it
    evenly over them: the exact mean of the randomised PIT. For a censored row, "nll" is that of
    its side of the limit, and "coverage" is the chance that the interval held, given that side.
    The other scores count only the miss that is certain: none for a prediction on the right
    side of the limit. So they flatter a model, and "nll" is the one to compare models by.

    Examples
    --------
    >>> from giveortake.distributions import Normal
    >>> evaluate(Normal([0.0, 0.0], 1.0), [1.0, 3.0])["coverage"]
    0.5
    """
    if not isinstance(dist, ByTarget):
        return Tally.of(row_scores(dist, y, coverage, censored), sample_weight).scores()
    scores = {}
    n_rows = dist.shape[0]
    weights = numbers_for("sample_weight", 1 if sample_weight is None else sample_weight, n_rows)
    for name, (rows, values, sides) in outcomes_by_target(dist, n_rows, y, censored).items():
        scores[name] = evaluate(
            dist[name][rows], values, coverage, sample_weight=weights[rows], censored=sides
        )
    return scores


def outcomes_by_target(
    names: Iterable[str], n_rows: int, y: Any, censored: Any
) -> dict[str, tuple[Array, Array, Array | None]]:
    """For each target: the rows that have it, its values there, and their flags."""
    names, result = list(names), {}
    columns, flags = matching_columns(y, names, "y"), matching_columns(censored, names, "censored")
    for name, values, sides in zip(names, columns, flags, strict=True):
        values = numbers_for("y", values, n_rows, allow_gaps=True)
        rows = np.flatnonzero(~np.isnan(values))
        if not len(rows):
            raise ValueError(f"No row has a value in the target {name!r}.")
        sides = None if sides is None else censoring_for(filled(sides), n_rows)
        result[name] = rows, values[rows], None if sides is None else sides[rows]
    return result


def scorer(metric: str = "nll", coverage: float = 0.9) -> Scorer:
    """A `scoring=` for `cross_validate` and `GridSearchCV`, which also sees through a Pipeline.

    `metric` is a key of `evaluate`. Losses are negated, so that higher is better; "coverage"
    is returned as it is, for reporting and not for choosing. Several targets' scores are averaged.

    Examples
    --------
    >>> scorer("crps")
    Scorer(metric='crps', coverage=0.9)
    """
    check_choice("metric", metric, (*_LOSSES, "r2", "coverage"))
    check_coverage(coverage)
    return Scorer(metric, coverage)


@dataclass(frozen=True)
class Scorer:
    metric: str
    coverage: float

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        estimator, steps = unwrapped(estimator)
        if not hasattr(estimator, "predict_dist"):
            raise TypeError(f"{type(estimator).__name__} has no predict_dist to score.")
        dist = estimator.predict_dist(transformed(steps, X))
        scores = evaluate(dist, y, self.coverage, sample_weight=sample_weight)
        each = scores.values() if isinstance(dist, ByTarget) else [scores]
        score = float(np.mean([own[self.metric] for own in each]))
        return -score if self.metric in _LOSSES else score

    def get_metadata_routing(self) -> MetadataRequest:
        """With scikit-learn's routing on, the scorer asks for any weights that are given."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """With routing off, scikit-learn asks this of each scorer in a `scoring` dict."""
        return True


def outcomes(dist: Distribution, y: ArrayLike, censored: ArrayLike | None) -> tuple[Array, Array]:
    """A finite number and a side for each distribution. The truth is at that number or, where the
    side is −1 or +1, beyond it: so a limit becomes the nearest value that it allows."""
    if isinstance(dist, ByTarget):
        raise TypeError(f"This needs one target, such as dist[{next(iter(dist))!r}], and its y.")
    if not isinstance(dist, Distribution):
        raise TypeError(
            f"Give the result of predict_dist first and y second, not {type(dist).__name__} first."
        )
    y, sides = _per_row("y", y, dist.shape), _sides(censored, dist.shape)
    return dist._values.past(y, sides) if isinstance(dist, Limited) else y, sides


def _sides(censored: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    if censored is None:
        return np.zeros(shape)
    _per_row("censored", censored, shape)
    flags = censoring_for(np.ravel(censored), int(np.prod(shape)))
    return np.zeros(shape) if flags is None else flags.reshape(shape)


def _per_row(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    numbers = np.asarray(unmasked(values), dtype=float)
    numbers = numbers[..., 0] if numbers.shape == (*shape, 1) else numbers
    if numbers.shape != shape or numbers.size == 0:
        raise ValueError(f"{name} has shape {numbers.shape}, but the distributions have {shape}.")
    finite = np.isfinite(numbers)
    if not finite.all():
        raise ValueError(f"{name} is missing, masked or infinite at row {np.argmin(finite)}.")
    return numbers


def pit_range(dist: Distribution, y: Array, sides: Array) -> tuple[Array, Array]:
    """The quantile levels that each outcome covers: just one, unless it is tied or censored."""
    high = dist.cdf(y)
    low = np.maximum(high - dist.pmf(y), 0.0)
    return np.where(sides < 0, 0.0, low), np.where(sides > 0, 1.0, high)


def share_below(low: Array, high: Array, level: Array | float) -> Array:
    """The chance that a value spread evenly from `low` to `high` is at or below `level`."""
    spread = high > low
    inside = np.clip(level, low, high) - low
    return np.where(spread, inside / np.where(spread, high - low, 1.0), low <= level)


def certain_miss(y: Array, sides: Array, prediction: Array) -> Array:
    """y − prediction, or 0 where a censored truth may be the prediction itself."""
    miss = y - prediction
    return np.where(miss * sides < 0, 0.0, miss)


def row_scores(
    dist: Distribution, y: ArrayLike, coverage: float, censored: ArrayLike | None = None
) -> dict[str, Array]:
    """Everything that `evaluate` averages, row by row."""
    y, sides = map(np.ravel, outcomes(dist, y, censored))
    dist = dist._flattened()
    lower, upper = dist.interval(coverage)
    outside = np.abs(certain_miss(y, sides, np.clip(y, lower, upper)))
    rows = {
        "y": y,
        "error": certain_miss(y, sides, dist.mean()),
        "nll": -dist.logpdf(y),
        "crps": dist.crps(y),
        "interval_score": upper - lower + 2 / (1 - coverage) * outside,
        "coverage": outside == 0,
        "width": upper - lower,
    }
    rows["pit_low"], rows["pit"] = pit_range(dist, y, sides)
    if isinstance(dist, Limited) or dist.pmf(np.stack([lower, upper])).any():
        rows["promised_coverage"] = dist.cdf(upper) - dist.cdf(lower) + dist.pmf(lower)
    if sides.any():
        some = np.flatnonzero(sides)
        rows["coverage"] = rows["coverage"].astype(float)
        scores = _censored_scores(dist[some], y[some], sides[some], lower[some], upper[some])
        for name, values in scores.items():
            rows[name][some] = values
    return rows


def _censored_scores(
    dist: Distribution, y: Array, sides: Array, lower: Array, upper: Array
) -> dict[str, Array]:
    chance = np.where(sides < 0, dist.cdf(y), dist.sf(y) + dist.pmf(y))
    # Where the chance underflows, or a bound rules it out, the density still scores finitely.
    possible = chance > 0
    nll = np.where(possible, -np.log(np.where(possible, chance, 1.0)), -dist.logpdf(y))
    low, high = pit_range(dist, y, sides)
    start, end = dist.cdf(lower) - dist.pmf(lower), dist.cdf(upper)
    held = share_below(low, high, end) - share_below(low, high, start)
    return {"nll": nll, "crps": _censored_crps(dist, y, sides), "coverage": held * possible}


def _censored_crps(dist: Distribution, y: Array, sides: Array) -> Array:
    """Leaving out the side of y on which the outcome is unknown."""
    if isinstance(dist, Normal | StudentT | Mixture | LogTransformed):
        dist = Limited(dist)
    if isinstance(dist, Limited):
        return dist._censored_crps(y, sides)
    levels = special.ndtr(SCORES[:, None])
    misses = np.maximum(sides * (y - dist.ppf(levels)), 0)
    return 2 * np.trapezoid(np.where(sides > 0, levels, 1 - levels) * misses, levels, axis=0)


@dataclass(frozen=True)
class Tally:
    """Sums of row scores, which add up over the chunks of a large table."""

    count: float
    y_mean: float
    y_squares: float
    sums: dict[str, Any]

    @classmethod
    def of(cls, rows: dict[str, Array], weights: ArrayLike | None = None) -> Tally:
        w = np.ones(len(rows["y"])) if weights is None else np.asarray(unmasked(weights), float)
        if w.shape != rows["y"].shape or not (np.all(w >= 0) and 0 < w.sum() < np.inf):
            raise ValueError("sample_weight needs a weight for each row, none of them negative.")
        rows, w = {name: values[w > 0] for name, values in rows.items()}, w[w > 0]
        y, error = rows.pop("y"), rows.pop("error")
        low, high = rows.pop("pit_low"), rows.pop("pit")
        sums = {name: w @ values for name, values in rows.items()}
        below = np.array([w @ share_below(low, high, level) for level in _LEVELS])
        sums |= {"mse": w @ error**2, "mae": w @ np.abs(error), "below": below}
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
