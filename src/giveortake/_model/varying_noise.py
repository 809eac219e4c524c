"""Noise that varies with the inputs and with the mean, where the evidence is for that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.scaler import Scaler
from giveortake._model.noise import Residuals

# Noise varies only if that gains this much log evidence: by chance, a few tables in a hundred.
_LEAST_GAIN = 2.0
_LEAST_ROWS = 12
# The log of the noise's variance, in standard units. Half-lines that contradict each other, as a
# yes and a no at one input do, would raise it without end.
_MOST_LEVEL = 12.0
_ROWS_PER_TERM = 8
_MOST_TERMS = 120
# The log variance stays this near to its mean: the std within a factor of 33.
_FARTHEST = 7.0
# In standard errors of the log variance.
_PROOF = 1.0
# In the log variance of any row. Longer steps of Fisher scoring overshoot.
_LONGEST_STEP = 2.0
_LEVEL_STEPS, _SHAPE_STEPS = 12, 8
# A step that changes the log evidence by less than this is the last.
_SETTLED = 0.3
# The prior variances of the slopes start here, and stay between the other two.
_FIRST_PRIOR, _LEAST_PRIOR, _WIDEST_PRIOR = 1.0, 1e-4, 4.0
# The shape of the noise and the curve, each fitted to the other, would overshoot in turn.
_DAMPING = 0.7


def _nothing() -> Array:
    return np.zeros(0)


@record("noise")
@dataclass(frozen=True)
class LogLinear:
    """The log variance is linear in the mean, in the leading inputs, and in the squares of the
    leading ones of those. It does not change beyond the range of the training rows."""

    variance: float
    slopes: Array = field(default_factory=_nothing)
    low: Array = field(default_factory=_nothing)
    high: Array = field(default_factory=_nothing)
    """The range of the mean, and then of each input."""
    least: float = 0.0
    most: float = 0.0
    """The range of the log of the factor on `variance`."""

    def __call__(self, mean: Array, inputs: Array) -> Array:
        if not len(self.slopes):
            return np.full(len(mean), self.variance)
        shape = self.terms(mean, inputs) @ self.slopes
        return self.variance * np.exp(np.clip(shape, self.least, self.most))

    def terms(self, mean: Array, inputs: Array) -> Array:
        values = np.column_stack([mean, inputs[:, : len(self.low) - 1]])
        values = np.clip(2 * (values - self.low) / (self.high - self.low) - 1, -1, 1)
        return np.hstack([values, values[:, : len(self.slopes) - len(self.low)] ** 2])

    def rescaled(self, centre: float, scale: float) -> LogLinear:
        """For the target `centre + scale * y`."""
        low, high = self.low.copy(), self.high.copy()
        low[:1] = centre + scale * low[:1]
        high[:1] = centre + scale * high[:1]
        return replace(self, variance=self.variance * scale**2, low=low, high=high)


class Slope(NamedTuple):
    """The log likelihood, and for each row its slope and its information by the log variance."""

    value: float
    gradient: Array
    information: Array

    @property
    def dispersion(self) -> float:
        """About 1 for normal errors of the right variance, and more for heavier tails."""
        return float(self.gradient @ self.gradient / (self.information.sum() + 0.5))


class NoiseEstimate(NamedTuple):
    form: LogLinear
    slope: Slope
    uncertainty: Array
    """For each row, the variance of the estimate of its log variance."""
    priors: Array | None = None
    """Where the noise varies, the prior variance of each slope."""

    @property
    def n_settings(self) -> float:
        return max(float(self.uncertainty @ self.slope.information), 1.0)

    def without_cluster(self, clusters: Array) -> Array:
        """The factor on each row's noise, had its cluster not been seen. For constant noise about
        a known curve this is exact."""
        pull = np.bincount(clusters, self.uncertainty * self.slope.gradient)
        leverage = np.bincount(clusters, self.uncertainty * self.slope.information)
        return np.clip(1 - pull / np.maximum(1 - leverage, 0.5), 0.05, 2.0)[clusters]


@dataclass(frozen=True)
class VaryingNoise:
    scaler: Scaler
    least: float
    steady: bool = False
    """Whether it must stay constant."""
    estimate: NoiseEstimate | None = None

    def __call__(self, features: Array, mean: Array) -> Array:
        assert self.estimate is not None
        return self.estimate.form(mean, self.scaler.transform(features))

    def refitted(self, residuals: Residuals) -> tuple[VaryingNoise, Array]:
        search, before = _Search(residuals, self.least), residuals.scatter
        inputs = self.scaler.transform(residuals.rows.features)
        found = search.constant()
        if not self.steady:
            found = search.varying(found, inputs, self.scaler.n_graded, self.estimate) or found
        scatter = found.form(residuals.cavity.mean, inputs)
        if np.ptp(scatter) and np.ptp(before):
            scatter = scatter**_DAMPING * before ** (1 - _DAMPING)
        return replace(self, estimate=found), scatter


class _Search:
    """The scatter under which the cavities predict their rows best."""

    def __init__(self, residuals: Residuals, least: float) -> None:
        self.residuals, self.least = residuals, least
        self.rows, self.cavity = residuals.rows, residuals.cavity
        self.counts = self.rows.counts
        _, low, high, _ = self.rows.observed
        # Rows that only say yes or no at one threshold are explained by any noise.
        self.scaleless = self.rows.observed.open.all() and not np.ptp(
            np.where(np.isinf(low), high, low)
        )

    def slope(self, log_variance: Array) -> Slope:
        scatter = np.exp(log_variance)
        noise = self.rows.noise(scatter)
        score = self.residuals.likelihood.score(self.rows.observed, self.cavity, noise)
        # Where the rows cannot tell noise from ignorance, a flat prior on the std's share keeps
        # the noise from zero. Each row carries its part of that prior.
        share, part = noise / (noise + self.cavity.variance), self.counts / self.counts.sum() / 2
        value = self.counts @ score.log_likelihood + part @ np.log(share)
        gradient = self.counts * score.by_noise + part * (1 - share)
        information = self.counts * score.information + part * share * (1 - share)
        learnt = scatter / noise
        return Slope(value, gradient * learnt, information * learnt**2)

    def constant(self) -> NoiseEstimate:
        ones = np.ones(len(self.counts))
        level = self.counts @ np.log(self.residuals.scatter) / self.counts.sum()
        level = max(level, np.log(self.least))
        slope = self.slope(level * ones)
        for _ in range(0 if self.scaleless else _LEVEL_STEPS):
            step = slope.gradient.sum() / (slope.information.sum() + 1e-9)
            step = np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)
            step = np.clip(level + step, np.log(self.least), _MOST_LEVEL) - level
            while abs(step) > 1e-3 and (ahead := self.slope((level + step) * ones))[0] < slope[0]:
                step /= 2
            if abs(step) <= 1e-3:
                break
            level, slope = level + step, ahead
        uncertainty = ones / (slope.information.sum() + 0.5)
        return NoiseEstimate(LogLinear(float(np.exp(level))), slope, uncertainty)

    def varying(
        self, constant: NoiseEstimate, inputs: Array, n_graded: int, last: NoiseEstimate | None
    ) -> NoiseEstimate | None:
        """None unless the evidence is for it. The search goes on from the `last` estimate, which
        was for a slightly different curve."""
        form = self._form(constant.form.variance, inputs, n_graded)
        if form is None:
            return None
        if last is not None and len(last.form.slopes) != len(form.slopes):
            last = None
        return self._scored(constant, form, form.terms(self.cavity.mean, inputs), last)

    def _form(self, variance: float, inputs: Array, n_graded: int) -> LogLinear | None:
        """As many terms as the rows can bear, with slopes of zero."""
        count = self.counts.sum()
        if count < _LEAST_ROWS or self.scaleless:
            return None
        # Leaving a row out moves the mean away from it. If the mean hardly varies otherwise, its
        # own range would magnify that into a way to read the row's error.
        low, high = np.quantile(self.cavity.mean, [0.01, 0.99])
        margin = max(2 * np.sqrt(variance) - (high - low), 0.0) / 2
        low, high = low - margin, high + margin
        room = min(count / _ROWS_PER_TERM, _MOST_TERMS)
        n_inputs = inputs.shape[1] if inputs.shape[1] <= room else 0
        n_squares = n_graded if n_inputs and n_inputs + n_graded <= room else 0
        lows = np.append(low, inputs[:, :n_inputs].min(0))
        highs = np.append(high, inputs[:, :n_inputs].max(0))
        return LogLinear(
            1.0, np.zeros(2 + n_inputs + n_squares), lows, np.maximum(highs, lows + 1e-9)
        )

    def _scored(
        self, constant: NoiseEstimate, form: LogLinear, terms: Array, last: NoiseEstimate | None
    ) -> NoiseEstimate | None:
        """Fisher scoring, with MacKay's update of one prior variance for each kind of term."""
        centre = self.counts @ terms / self.counts.sum()
        design = np.column_stack([np.ones(len(terms)), terms - centre])
        kinds = np.where(np.arange(len(centre)) < len(form.low), 1, 2)
        kinds[[0, len(form.low)]] = 0  # the mean and its square, the inputs, their squares
        priors = _FIRST_PRIOR / np.sqrt(np.bincount(kinds)[kinds])
        point = np.append(np.log(constant.form.variance), form.slopes)
        slope, gain = constant.slope, -np.inf
        if last is not None and last.priors is not None:
            slopes, priors = last.form.slopes, last.priors
            point = np.append(np.log(last.form.variance) + centre @ slopes, slopes)
            slope = self.slope(np.maximum(design @ point, np.log(self.least)))
        for turn in range(_SHAPE_STEPS):
            # Heavy tails make squared errors noisier than normal ones, and their evidence weaker.
            dispersion = max(np.sqrt(slope.dispersion * constant.slope.dispersion), 1.0)
            ridge = np.append(1e-3, dispersion / priors)
            weighted = design * np.sqrt(slope.information)[:, None]
            curvature = weighted.T @ weighted + np.diag(ridge)
            covariance = np.linalg.inv(curvature)
            ridge[0] = 0.0
            step = covariance @ (slope.gradient @ design - ridge * point)
            point, slope = self._advance(design, point, step, slope, ridge)

            volume = np.linalg.slogdet(curvature)[1] - np.log([curvature[0, 0], *ridge[1:]]).sum()
            gained = slope.value - constant.slope.value - ridge @ point**2 / 2
            before, gain = gain, gained / dispersion - volume / 2
            if turn >= 2 and gain < 0:
                return None
            determined = np.bincount(kinds, (1 - ridge * covariance.diagonal())[1:])
            priors = np.bincount(kinds, point[1:] ** 2) / np.maximum(determined, 1e-9)
            priors = np.clip(priors, _LEAST_PRIOR, _WIDEST_PRIOR)[kinds]
            if gain > _LEAST_GAIN and abs(gain - before) < _SETTLED:
                break
        if gain < _LEAST_GAIN:
            return None
        uncertainty = dispersion * np.einsum("ij,ij->i", design @ covariance, design)
        shape = np.clip(design[:, 1:] @ point[1:], -_FARTHEST, _FARTHEST)
        # Too little noise costs far more than too much, so no row is quieter than the rows prove.
        least = max(np.min(shape + _PROOF * np.sqrt(uncertainty)), np.log(self.least) - point[0])
        middle = float(centre @ point[1:])
        variance = float(np.exp(point[0] - middle))
        limits = float(least + middle), float(max(least, shape.max()) + middle)
        noise = LogLinear(variance, point[1:], form.low, form.high, *limits)
        return NoiseEstimate(noise, slope, uncertainty / dispersion, priors)

    def _advance(
        self, design: Array, point: Array, step: Array, slope: Slope, ridge: Array
    ) -> tuple[Array, Slope]:
        """Along `step`, halved until the penalised likelihood rises."""
        step = step / max(np.abs(design @ step).max() / _LONGEST_STEP, 1.0)
        for _ in range(4):
            moved = point + step
            ahead = self.slope(np.maximum(design @ moved, np.log(self.least)))
            if ahead.value - ridge @ moved**2 / 2 >= slope.value - ridge @ point**2 / 2:
                return moved, ahead
            step = step / 2
        return point, slope
