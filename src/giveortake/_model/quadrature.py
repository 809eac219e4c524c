"""A likelihood of which only the logarithm has to be written down.

Slopes are by differences, and averages over a cavity by Gauss–Hermite quadrature about the mode.
"""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._model.likelihood import Latent, Likelihood, Score, Sites
from giveortake._targets.observed import Observed

# They give a 0/1 row's moments to 1e-4 under a cavity of variance 5.
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_LOG_WEIGHTS = (np.log(_NODE_WEIGHTS) + _NODES**2 / 2)[:, None]
# For differences: in standard deviations of a row's noise, and as a share of its variance.
_STEP, _NOISE_STEP = 0.01, 1e-3
# Newton's steps to a row's mode, none longer than so many of the noise's standard deviations, or 1.
_MOST_STEPS, _LONGEST, _NEAR = 40, 2.0, 0.02
# Of an ordinary row's precision. A row far inside its half-line says less, but a site needs some.
_LEAST_PRECISION = 1e-10
# Of the noise. A cavity that is narrower leaves its moments no digits.
_NARROWEST = 1e-6


class Integrated(Likelihood):
    @abstractmethod
    def log_likelihood(self, observed: Observed, latent: Array, noise: Array) -> Array:
        """The last axis is that of the rows."""

    @abstractmethod
    def information(self, observed: Observed, cavity: Latent, noise: Array) -> Array:
        """Each row's, about the log of the noise. It only sets the length of a step."""

    def slopes(self, observed: Observed, latent: Array, noise: Array) -> tuple[Array, Array]:
        """The log likelihood's slope, and minus its curvature."""
        step = _STEP * np.sqrt(np.minimum(noise, 1.0))
        below, at, above = self.log_likelihood(observed, latent + step * [[-1], [0], [1]], noise)
        return (above - below) / (2 * step), (2 * at - above - below) / step**2

    def sites(self, observed: Observed, cavity: Latent, noise: Array) -> Sites:
        if not np.any(cavity.variance):
            slope, precision = self.slopes(observed, cavity.mean, noise)
            precision = np.maximum(precision, self.least_precision(observed, cavity.mean, noise))
            return Sites(cavity.mean + slope / precision, 1 / precision)
        variance = np.maximum(cavity.variance, _NARROWEST * noise)
        _, nodes, shares = self._tilted(observed, Latent(cavity.mean, variance), noise)
        shift = np.sum(shares * (nodes - cavity.mean), axis=0)
        narrowed = np.sum(shares * (nodes - cavity.mean - shift) ** 2, axis=0)
        least = self.least_precision(observed, cavity.mean + shift, noise)
        precision = np.maximum(1 / narrowed - 1 / variance, least)
        return Sites(cavity.mean + shift * (1 + 1 / (precision * variance)), 1 / precision)

    def least_precision(self, observed: Observed, latent: Array, noise: Array) -> Array:
        return _LEAST_PRECISION / noise

    def score(self, observed: Observed, cavity: Latent, noise: Array) -> Score:
        if np.any(cavity.variance):
            variance = np.maximum(cavity.variance, _NARROWEST * noise)
            total, nodes, shares = self._tilted(observed, Latent(cavity.mean, variance), noise)
            here = self.log_likelihood(observed, nodes, noise)
        else:
            nodes, shares = cavity.mean[None], np.ones(())
            total = (here := self.log_likelihood(observed, nodes, noise))[0]
        # Upwards only, as a noise may be at its least.
        once, twice = (
            self.log_likelihood(observed, nodes, noise * np.exp(n * _NOISE_STEP)) for n in (1, 2)
        )
        by_noise = np.sum(shares * (4 * once - 3 * here - twice), axis=0) / (2 * _NOISE_STEP)
        return Score(total, by_noise, self.information(observed, cavity, noise))

    def _tilted(self, observed: Observed, cavity: Latent, noise: Array) -> tuple[Array, ...]:
        """Each row's log likelihood under its cavity, and nodes with their posterior shares."""
        mode, longest = cavity.mean.copy(), _LONGEST * np.sqrt(np.maximum(noise, 0.25))
        going, precisions = np.arange(len(mode)), np.empty(len(mode))
        for _ in range(_MOST_STEPS):
            slope, own = self.slopes(observed.take(going), mode[going], noise[going])
            precisions[going] = np.maximum(own, 0) + 1 / cavity.variance[going]
            slope = slope - (mode - cavity.mean)[going] / cavity.variance[going]
            step = np.clip(slope / precisions[going], -longest[going], longest[going])
            mode[going] += step
            if not len(going := going[step * step * precisions[going] > _NEAR**2]):
                break
        nodes = mode + _NODES[:, None] / np.sqrt(precisions)
        logs = self.log_likelihood(observed, nodes, noise) + _LOG_WEIGHTS
        logs -= (nodes - cavity.mean) ** 2 / (2 * cavity.variance)
        shares = np.exp(logs - (top := logs.max(0)))
        total = shares.sum(0)
        volume = np.log(2 * np.pi * precisions * cavity.variance) / 2
        return top + np.log(total) - volume, nodes, shares / total


def student_excess(df: Array | float) -> Array:
    """The share of a normal's variance that must be added for a Student-t's 90% interval."""
    return (special.stdtrit(np.clip(df, 3.0, 1e7), 0.95) / special.ndtri(0.95)) ** 2 - 1
