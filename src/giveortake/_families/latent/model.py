"""A fitted process, in a form that is small and quick to predict from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.records import Fields, record
from giveortake._core.types import Array
from giveortake._families.family import Shared
from giveortake._families.mixed.model import Fixed
from giveortake._model.likelihood import GAUSSIAN, Latent, Likelihood, Predictive
from giveortake._model.varying_noise import LogLinear

# The best determined directions carry nearly all that rows have in common.
_SHARED_COLUMNS = 127


class Parts(NamedTuple):
    """Of Student-t distributions, each an array over the rows."""

    df: Array
    mean: Array
    noise: Array
    ignorance: Array

    def dist(self, likelihood: Likelihood) -> Predictive:
        return likelihood.predictive(Latent(self.mean, self.ignorance), self.noise, self.df)


@record("spread")
@dataclass(frozen=True)
class Spread:
    """From the variances of the curve and of the noise to a predictive distribution."""

    df: float
    inflation: float
    """The factor on the curve's variance, because settings were fitted to the same rows."""
    noise_inflation: float
    """The same for the noise. What it adds is ignorance."""
    grain: float
    """Variance on a scale finer than the spacing of the rows, which to a user is noise too."""

    def diluted(self, share: float) -> Spread:
        """For a fit of which the rows behind this one are only a `share`."""
        return replace(self, inflation=self.inflation**share)

    def widened(self, factor: float) -> Spread:
        """With so many times the variance. What is added is ignorance."""
        inflation, noise_inflation = self.inflation * factor, self.noise_inflation * factor
        return replace(self, inflation=inflation, noise_inflation=noise_inflation)

    def parts(self, mean: Array, noise: Array, variance: Array) -> Parts:
        ignorance = variance * self.inflation + noise * (self.noise_inflation - 1)
        grain = np.minimum(self.grain, 0.99 * ignorance)
        return Parts(np.full(len(mean), self.df), mean, noise + grain, ignorance - grain)


def _from_version_1(fields: Fields) -> Fields:
    """It had constant noise, and took its mean from the whitened columns."""
    weights, inflation = fields["weights"], fields["inflation"]
    kept = {name: fields[name] for name in ("basis", "offset", "variances", "level_variance")}
    return kept | {
        "level": fields["level"] - fields["offset"] @ weights,
        "weights": fields["basis"].whitening @ weights,
        "amplitude": fields["amplitude"],
        "noise": LogLinear(fields["noise_variance"] - fields["mean_unspanned"]),
        "spread": Spread(fields["df"], inflation, inflation, fields["grain"]),
    }


@record("kernel model", _from_version_1)
@dataclass(frozen=True)
class ExactModel:
    """A Gaussian process; a linear model is one whose kernel has a finite basis.

    The mean reads every raw column. The variance reads the whitened ones, which may be far fewer
    and are turned so that the posterior of their weights is diagonal.
    """

    basis: Any
    level: float
    weights: Array
    offset: Array
    variances: Array
    level_variance: float
    amplitude: float
    noise: LogLinear
    spread: Spread
    familiar: float = 0.0
    """Training rows have up to this much prior variance that the whitened columns miss."""
    remaining: float = 1.0
    """The share of that which the rows have left unknown."""
    by_gap: Array | None = None
    """More is left as a row's gap from its nearest point grows: gaps, and then variances over the
    amplitude, to interpolate between."""
    likelihood: Likelihood = GAUSSIAN
    known: float = 0.0
    """The usual known error's variance, which a new row is taken to have beside its scatter."""

    @property
    def df(self) -> float:
        return self.spread.df

    def predict(self, features: Array) -> Predictive:
        return self.parts(features).dist(self.likelihood)

    def parts(self, features: Array) -> Parts:
        mean, noise, columns, unspanned = self._read(features)
        columns *= columns
        variance = columns @ self.variances + self.level_variance + unspanned
        return self.spread.parts(mean, noise, variance)

    def fixed(self, features: Array) -> Fixed:
        """The level is not inflated: with groups, its error is theirs."""
        mean, noise, columns, unspanned = self._read(features)
        loadings = self._loadings(columns)
        spanned = np.einsum("ij,ij->i", loadings[:, 1:], loadings[:, 1:])
        _, _, noise, ignorance = self.spread.parts(mean, noise, spanned + unspanned)
        return Fixed(mean, loadings, noise, np.maximum(ignorance - spanned, 0.0))

    def shared(self, features: Array) -> Shared:
        loadings = self._loadings(self._read(features)[2])
        return Shared(loadings[:, : 1 + _SHARED_COLUMNS] * np.sqrt(self.spread.inflation))

    def rescaled(self, centre: float, scale: float) -> ExactModel:
        """For the target `centre + scale * y`."""
        return replace(
            self,
            level=centre + scale * self.level,
            weights=scale * self.weights,
            variances=scale**2 * self.variances,
            level_variance=scale**2 * self.level_variance,
            amplitude=scale**2 * self.amplitude,
            noise=self.noise.rescaled(centre, scale),
            known=scale**2 * self.known,
            spread=replace(self.spread, grain=scale**2 * self.spread.grain),
        )

    @cached_property
    def _whitening(self) -> Array:
        """Products stay in double precision, or a row's result would depend on the block's size."""
        return np.asarray(self.basis.whitening, dtype=float)

    def _read(self, features: Array) -> tuple[Array, Array, Array, Array]:
        """The mean, the noise, the centred whitened columns, and the variance that those miss."""
        inputs = self.basis.scaler.transform(features)
        raw = self.basis.raw(inputs)
        mean, prior = self.level + raw @ self.weights, self.basis.prior(raw)
        columns = raw[:, : len(self._whitening)] @ self._whitening
        unspanned = np.maximum(prior - np.einsum("ij,ij->i", columns, columns), 0.0)
        unspanned -= self._learnt(unspanned, prior, raw)
        columns -= self.offset
        return mean, self.noise(mean, inputs) + self.known, columns, self.amplitude * unspanned

    def _loadings(self, columns: Array) -> Array:
        level = np.full((len(columns), 1), np.sqrt(self.level_variance))
        return np.hstack([level, columns * np.sqrt(self.variances)])

    def _learnt(self, unspanned: Array, prior: Array | float, raw: Array) -> Array | float:
        """How much of the unspanned variance the rows have removed. Far from them, none."""
        if not self.familiar:
            return 0.0
        nearness = np.clip((prior - unspanned) / np.maximum(prior - self.familiar, 1e-12), 0, 1)
        learnt = (1 - self.remaining) * np.minimum(unspanned, self.familiar) * nearness
        if self.by_gap is None:
            return learnt
        return learnt - np.minimum(np.interp(self.basis.gaps(raw), *self.by_gap), learnt.clip(0))
