"""Intervals of a new outcome, of the mean, and of a share of all outcomes (tolerance intervals)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from giveortake._core.messages import check_choice, log
from giveortake._core.types import Array
from giveortake._families.mixed.model import Line
from giveortake._predictor.band import Spread, find_roots
from giveortake._predictor.predictor import Predictor
from giveortake._targets.links import Log
from giveortake.distributions._base import check_coverage
from giveortake.distributions._simple import from_parts

Lines = Callable[[Array], Line] | None
"""From features, if the model is an exact one."""

# The trapezoid rule over the mean's error. A tolerance factor then has five digits.
_SCORES = np.linspace(-6, 6, 121)
_WEIGHTS = special.softmax(-(_SCORES**2) / 2)
# Newton's steps to the half-width that holds a share.
_STEPS = 4
_MOST_DF = 1e7


@dataclass(frozen=True)
class Interval:
    """What is asked for, as `Regressor.predict_interval` describes it."""

    coverage: float
    of: str = "outcome"
    confidence: float | None = None
    side: str = "both"

    def __post_init__(self) -> None:
        check_coverage(self.coverage)
        check_choice("of", self.of, ("outcome", "mean"))
        check_choice("side", self.side, ("both", "lower", "upper"))
        if self.side != "both" and self.coverage <= 0.5:
            raise ValueError(f"A one-sided bound needs a coverage above 0.5; got {self.coverage}.")
        if self.confidence is None:
            return
        if not 0.5 <= self.confidence < 1:
            raise ValueError(f"confidence must be from 0.5 to below 1; got {self.confidence}.")
        if self.of == "mean":
            raise ValueError(
                "confidence asks for a tolerance interval, which is of outcomes, so it does not go "
                "with of='mean'. How often an interval of the mean holds is its coverage."
            )

    @property
    def of_outcome(self) -> bool:
        """Whether its ends are quantiles of the prediction."""
        return self.of == "outcome" and self.confidence is None

    @property
    def central(self) -> float:
        """The coverage of the central interval that has the same ends."""
        return self.coverage if self.side == "both" else 2 * self.coverage - 1

    @property
    def levels(self) -> Array:
        tail = (1 - self.central) / 2
        return np.array([[tail], [1 - tail]])

    def opened(self, ends: Array) -> Array:
        """Ends of shape (2, rows), with infinity on a side that was not asked for."""
        unasked = np.array([[self.side == "upper"], [self.side == "lower"]])
        return np.where(unasked & ~np.isnan(ends), [[-np.inf], [np.inf]], ends)

    def check(self, predictor: Predictor, lines: Lines, normal: bool) -> None:
        """Whether this model can give it."""
        if self.confidence is not None and (lines is None or not normal):
            raise ValueError(
                "A tolerance interval (confidence) needs normal noise and an exact model: a "
                "formula, a curve, the linear or the kernel model, without robust, recalibrate "
                "or another likelihood."
            )
        if self.of == "mean" and lines is None:
            log.warning(
                "%s is judged on outcomes, so its interval of the mean is rough, and may be too "
                "narrow. A formula, a curve or the kernel model gives one that holds.",
                predictor.owner if predictor.correction is None else "A recalibrated model",
            )

    def ends(self, predictor: Predictor, lines: Lines, cells: Array) -> Array:
        """Of the mean or of a tolerance interval. Shape (rows, 2)."""
        if self.confidence is None:
            return self.opened(of_mean(predictor, lines, cells, self.levels).quantiles).T
        assert lines is not None
        line = _line(predictor, lines, cells)
        cases = np.column_stack([np.sqrt(line.variance / line.noise), line.noise_df])
        distinct, which = np.unique(cases, axis=0, return_inverse=True)
        asked = self.coverage, self.confidence, self.side == "both"
        factors = tolerance_factors(distinct[:, 0], distinct[:, 1], *asked)[which.ravel()]
        ends = line.mean + np.array([[-1.0], [1.0]]) * factors * np.sqrt(line.noise)
        return self.opened(predictor.target.expected(ends, 1e-24 * line.noise)).T


def of_mean(predictor: Predictor, lines: Lines, cells: Array, levels: Array) -> Spread:
    """The expected outcome, and its quantiles at `levels` of shape (k, 1) or (k, rows)."""
    target, unsplit = predictor.target, (np.zeros(len(cells)), np.ones(len(cells)))
    sizes: Any = target.sizes(cells) if target.rate else 1.0
    if lines is None:
        dist = predictor.dist(cells)
        mean, reach = dist.mean(), dist.epistemic_std() * special.ndtri(levels)
        if target.exponential:
            size = mean + (target.link(Log) or Log(1e-300)).shift
            reach = size * np.expm1(reach / size)
        low, high = target.bounds or (None, np.inf)
        high = sizes if target.rate and target.rate.trials else high
        return Spread(mean, np.clip(mean + reach, low, high), *unsplit)
    line = _line(predictor, lines, cells)
    df = np.minimum(line.df, _MOST_DF)
    errors = from_parts(df, line.mean, 1e-300, line.variance) if line.bent is None else line.bent
    latent = errors.ppf(levels)
    if target.logged:  # the mean is exp(μ + σ²/2), so the noise's own error counts (Zou and Donner)
        df = np.minimum(line.noise_df, _MOST_DF)
        more = line.noise / 2 * (df / special.chdtri(df, levels) - 1)
        latent = line.mean + np.sign(levels - 0.5) * np.hypot(latent - line.mean, more)
    mean, quantiles = (sizes * target.expected(own, line.noise) for own in (line.mean, latent))
    return Spread(mean, quantiles, *unsplit)


def tolerance_factors(
    errors: Array, df: Array, share: float, confidence: float, two_sided: bool
) -> Array:
    """How many of the noise's estimated standard deviations hold `share` of all outcomes with this
    `confidence`. `errors` are those of the mean, in the same unit."""
    df = np.minimum(df, _MOST_DF)

    def needed(scores: Array | float, errors: Array) -> Array:
        """In true standard deviations, where the mean is off by so many of its errors."""
        if two_sided:
            return _half_width(np.abs(scores * errors), share)
        return np.maximum(special.ndtri(share) + scores * errors, 0.0)

    widths = needed(_SCORES, errors[:, None])

    def miss(factors: Array, rows: Array) -> Array:
        squares = df[rows, None] * (widths[rows] / factors[:, None]) ** 2
        return special.chdtrc(df[rows, None], squares) @ _WEIGHTS - confidence

    risk, rows = (1 - confidence) / 2, np.arange(len(df))
    highest = needed(-special.ndtri(risk / 2), errors) * np.sqrt(df / special.chdtri(df, 1 - risk))
    # With the noise known, the sum above is a staircase, and this is exact.
    known = needed(special.ndtri(1 - risk if two_sided else confidence), errors)
    ends = known / 2, highest
    found = find_roots(miss, ends, (miss(ends[0], rows), miss(ends[1], rows)))
    return np.where(df < _MOST_DF, found, known)


def _half_width(offsets: Array, share: float) -> Array:
    """Of the interval about each offset that holds `share` of a standard normal."""
    widths = np.maximum(offsets + special.ndtri(share), special.ndtri((1 + share) / 2))
    for _ in range(_STEPS):
        low, high = offsets - widths, offsets + widths
        density = (np.exp(-low * low / 2) + np.exp(-high * high / 2)) / np.sqrt(2 * np.pi)
        widths = widths + (share - special.ndtr(high) + special.ndtr(low)) / density
    return widths


def _line(predictor: Predictor, lines: Callable[[Array], Line], cells: Array) -> Line:
    """With the ignorance of rows that are unlike any in training, as a prediction has it."""
    encode = predictor.encoding.encode
    line = lines(encode(cells))
    extra = predictor.far_ignorance(cells) + predictor.unseen_variance(
        cells, lambda own: lines(encode(own)).mean
    )
    bent = None if line.bent is None else line.bent._widened(extra)
    return line._replace(variance=line.variance + extra, bent=bent)
