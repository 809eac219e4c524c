"""A linear model under any likelihood: its peak by Newton's method, and the curvature there.

The unknowns are the frame's coordinates and the log of the scatter's scale. Each step is one pass
over the rows. A sample settles all but the last few.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from giveortake._core.messages import caution
from giveortake._core.types import Array
from giveortake._data.rows import Sample
from giveortake._families.linear.design import Design
from giveortake._families.linear.likelihood import Derivatives, Likelihood
from giveortake._families.linear.model import Prior
from giveortake._families.linear.passes import Passes, added
from giveortake._posterior.frame import Frame
from giveortake._posterior.posterior import Posterior

_MOST_STEPS, _MOST_HALVINGS = 100, 25
# The squared length of the step that is left, in standard errors.
_SETTLED = 1e-7
# Of a normal row's curvature: no row counts for less, so that every step is finite.
_LEAST_CURVATURE = 1e-8
# With fewer, a prediction would have no variance.
_LEAST_DF = 3.0


class Sums(NamedTuple):
    n_rows: float
    closed: float
    """The rows that are not half-lines."""
    learnt: float
    """The rows, each by the share of its noise variance that is scatter."""
    value: float
    gradient: Array
    curvature: Array
    steady: Array
    """Of the coordinates, as reweighted least squares has it: never negative."""


class Peak(NamedTuple):
    point: Array
    sums: Sums
    precision: float
    spent: float
    """How many degrees of freedom the coordinates use up."""
    settled: bool = False

    @property
    def scatter(self) -> float:
        return float(np.exp(2 * self.point[-1]))


@dataclass(frozen=True)
class Climb:
    design: Design
    frame: Frame
    prior: Prior
    likelihood: Likelihood
    least_log_scale: float
    usual_log_scale: float
    """Where every row is a half-line, the scale is loosely held here."""

    def peak(self, passes: Passes, start: Array) -> Peak:
        if self.prior.noise_precision is not None:
            start = np.append(start[:-1], -0.5 * np.log(self.prior.noise_precision))
        here = self._peak_at(start, self._measure(passes, start))
        for _ in range(_MOST_STEPS):
            gradient, curvatures = self._slopes(here)
            steps = [_solve(curvature, gradient) for curvature in curvatures]
            if gradient @ steps[0] < _SETTLED:
                return here._replace(settled=True)
            tries = [steps[0], *(steps[-1] / 2**n for n in range(_MOST_HALVINGS))]
            better = next(filter(None, (self._step(passes, here, step) for step in tries)), None)
            if better is None:  # rounding hides whatever is left to gain
                return here._replace(settled=True)
            here = better
        return here

    def log_evidence(self, peak: Peak) -> float:
        """Laplace's approximation; under the flat prior, up to a constant."""
        shrunk = self.frame.shrunk
        volume = np.linalg.slogdet(self._slopes(peak)[1][0][:-1, :-1])[1]
        volume -= np.count_nonzero(~shrunk) * np.log(2 * np.pi)
        if shrunk.any():
            volume -= np.count_nonzero(shrunk) * np.log(peak.precision)
        penalty = peak.precision * np.sum(peak.point[:-1][shrunk] ** 2)
        return float(peak.sums.value - 0.5 * (penalty + volume))

    def posterior(self, peak: Peak) -> Posterior:
        if not peak.settled:
            caution("The fit did not settle: distrust its error bars.", stacklevel=2)
        sums, root = peak.sums, _inverse_root(self._slopes(peak)[1][0])
        spare = max(sums.n_rows - peak.spent, 1.0)
        # The likelihood's own peak has too little noise, as least squares would.
        unbiased = sums.n_rows / spare if self._plain_likelihood else 1.0
        share, df = max(sums.learnt / sums.n_rows, 1e-6), np.inf
        if self.prior.noise_precision is None:
            rows = sums.n_rows if self.likelihood.robust else 0.5 / (root[-1] @ root[-1])
            df = max(min(rows, sums.n_rows) * spare / sums.n_rows / share**2, _LEAST_DF)
        return Posterior(
            offset=self.frame.spectrum.offset,
            mean=self.frame.weights(peak.point[:-1]),
            root=self.frame.axes @ root[:-1] * np.sqrt(1 + (unbiased - 1) * share),
            noise_variance=peak.scatter * unbiased,
            df=df,
            prior_precision=peak.precision,
            log_evidence=-np.inf if self.prior.flat else self.log_evidence(peak),
        )

    def as_least_squares(self, peak: Peak) -> Posterior:
        """The posterior of the weighted least squares that has the same peak."""
        root = _inverse_root(peak.sums.steady + np.diag(peak.precision * self.frame.shrunk))
        mean, offset = self.frame.weights(peak.point[:-1]), self.frame.spectrum.offset
        return Posterior(offset, mean, self.frame.axes @ root, peak.scatter, np.inf, 0.0, 0.0)

    def rowwise(self, rows: Sample, mean: Array, scatter: float) -> tuple[Derivatives, Array]:
        """Each row's derivatives, and its precision in that least squares."""
        variance = scatter + self.likelihood.known(rows)
        observed, scale = self.likelihood.observe(rows), np.sqrt(variance)
        parts = self.likelihood.derivatives(observed, mean, scale)
        # The secant to the nearest possible value bounds a heavy tail's curvature from above.
        miss = self.likelihood.miss(rows, mean) / scale
        steady, secant = parts.mean_mean, self.likelihood.weight(miss) / variance
        if self.likelihood.robust:
            steady = np.where((miss != 0) | (observed.low == observed.high), secant, steady)
        return parts, np.clip(steady, _LEAST_CURVATURE * secant, 2 / variance)

    @property
    def _plain_likelihood(self) -> bool:
        """Whether the peak is that of maximum likelihood, which published fits report."""
        learnt = self.prior.noise_precision is None
        return self.prior.flat and learnt and not self.likelihood.robust

    def _measure(self, passes: Passes, point: Array) -> Sums:
        return passes(lambda rows: self._sums(rows, point), added)

    def _sums(self, rows: Sample, point: Array) -> Sums:
        columns, weights = self.frame.columns(self.design.matrix(rows.cells)), rows.weights
        mean, scatter = self.frame.spectrum.level + columns @ point[:-1], np.exp(2 * point[-1])
        parts, steady = self.rowwise(rows, mean, scatter)
        share = scatter / (scatter + self.likelihood.known(rows))
        scale_scale = share**2 * parts.scale_scale - 2 * share * (1 - share) * parts.by_scale
        curvature = np.empty((len(point), len(point)))
        curvature[:-1, :-1] = (columns.T * (weights * parts.mean_mean)) @ columns
        curvature[-1, :-1] = curvature[:-1, -1] = (weights * share * parts.mean_scale) @ columns
        curvature[-1, -1] = weights @ scale_scale
        by_scale = weights @ (share * parts.by_scale)
        return Sums(
            n_rows=weights.sum(),
            closed=float(weights @ ~self.likelihood.observe(rows).open),
            learnt=weights @ share,
            value=float(weights @ parts.value),
            gradient=np.append((weights * parts.by_mean) @ columns, by_scale),
            curvature=curvature,
            steady=(columns.T * (weights * steady)) @ columns,
        )

    def _peak_at(self, point: Array, sums: Sums) -> Peak:
        precision = self.prior.prior_precision
        if precision is None:
            pull = sums.gradient[:-1] + sums.steady @ point[:-1]
            precision = self.frame.best_precision(sums.steady, pull)
        prior = precision * self.frame.shrunk
        variances = np.sum(_inverse_root(sums.steady + np.diag(prior)) ** 2, axis=1)
        return Peak(point, sums, precision, len(prior) - prior @ variances)

    def _priors(self, here: Peak, point: Array) -> tuple[float, Array, Array]:
        """What is added to the log likelihood: its value, its gradient and its curvatures.

        Integrating over the coordinates favours a larger scale, by their degrees of freedom.
        """
        sums = here.sums
        curvatures = np.append(here.precision * self.frame.shrunk, 0.0 if sums.closed else 1.0)
        offsets = np.append(point[:-1], point[-1] - self.usual_log_scale)
        favour = np.zeros(len(point))
        if not self._plain_likelihood:
            favour[-1] = here.spent * sums.closed * sums.learnt / sums.n_rows**2
        value = favour @ offsets - 0.5 * curvatures @ offsets**2
        return value, favour - curvatures * offsets, curvatures

    def _slopes(self, here: Peak) -> tuple[Array, list[Array]]:
        """The gradient, with the true curvature where that is a peak's, and a steady one."""
        _, gradient, priors = self._priors(here, here.point)
        gradient = gradient + here.sums.gradient
        true = here.sums.curvature + np.diag(priors)
        steady = np.diag(priors)
        steady[:-1, :-1] += here.sums.steady
        steady[-1, -1] = max(abs(true[-1, -1]), abs(gradient[-1]), _SETTLED)
        at_floor = here.point[-1] <= self.least_log_scale and gradient[-1] < 0
        if at_floor or self.prior.noise_precision is not None:
            gradient[-1] = true[-1] = true[:, -1] = 0.0
            true[-1, -1] = steady[-1, -1] = 2 * here.sums.n_rows
        return gradient, [true, steady] if _is_peak(true) else [steady]

    def _step(self, passes: Passes, here: Peak, step: Array) -> Peak | None:
        point = here.point + step / max(abs(step[-1]), 1.0)
        point[-1] = max(point[-1], min(self.least_log_scale, here.point[-1]))
        sums = self._measure(passes, point)
        gain = sums.value - here.sums.value
        gain += self._priors(here, point)[0] - self._priors(here, here.point)[0]
        return self._peak_at(point, sums) if gain > 0 else None


def _is_peak(curvature: Array) -> bool:
    try:
        np.linalg.cholesky(curvature)
    except np.linalg.LinAlgError:
        return False
    return True


def _inverse_root(curvature: Array) -> Array:
    """A root of the inverse. Where the rows say nothing it is huge, but finite."""
    sizes = np.sqrt(np.maximum(np.diag(curvature), 1e-300))
    values, vectors = np.linalg.eigh(curvature / sizes / sizes[:, None])
    return vectors / np.sqrt(np.maximum(values, 1e-14)) / sizes[:, None]


def _solve(curvature: Array, gradient: Array) -> Array:
    root = _inverse_root(curvature)
    return root @ (gradient @ root)
