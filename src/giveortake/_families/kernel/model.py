"""The posterior of the Gaussian process, from the linear model on whitened kernel columns."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from giveortake._core.records import record
from giveortake._core.threads import map_rows, on_one_core
from giveortake._core.types import Array
from giveortake._data.scaler import Scaler
from giveortake._families.family import Shared
from giveortake._families.kernel.kernel import Kernel, Sites, learn_kernel
from giveortake._posterior.posterior import leave_out
from giveortake._posterior.spectrum import decompose
from giveortake._posterior.summary import Summary, summarise
from giveortake.distributions import Normal, StudentT
from giveortake.distributions._simple import from_parts

EXACT_SITES = 2000
INDUCING_POINTS = 1000
TUNING_SITES = 1000
_LEAST_RATIO = 1e-10


@record("kernel basis")
@dataclass(frozen=True)
class KernelBasis:
    """Columns whose inner products give the kernel, as far as the inducing points span it."""

    scaler: Scaler
    kernel: Kernel
    points: Array
    whitening: Array
    copies: float
    """How many of the rows say nothing about the noise."""

    @classmethod
    def fit(
        cls,
        features: Array,
        y: Array,
        weights: Array,
        used: Array,
        effort: float = 1.0,
        deadline: float = np.inf,
    ) -> KernelBasis:
        """`effort` scales how many rows tune the kernel and how many become inducing points."""
        scalers = [Scaler.fit(features, weights, used)]
        if scalers[0].knee.any():  # drawing long tails in helps some tables and harms others
            scalers.append(Scaler.fit(features, weights, used, bend=False))
        versions = [Sites.of(scaler.transform(features), y, weights) for scaler in scalers]
        tuning = [sites.first(int(TUNING_SITES * effort)) for sites in versions]
        chosen, kernel = on_one_core(lambda: learn_kernel(tuning, deadline))
        scaler, sites = scalers[chosen], versions[chosen]
        exact = len(sites.y) <= EXACT_SITES * effort
        size = len(sites.y) if exact else int(INDUCING_POINTS * effort)
        # Pivoting takes next the site that those before it explain least, and drops near copies.
        candidates = sites.inputs[: 2 * size]
        covariance = kernel(candidates, candidates)
        factor, order, rank, _ = linalg.lapack.dpstrf(covariance.T, tol=1e-11, overwrite_a=True)
        size = min(size, rank)
        whitening = np.triu(linalg.lapack.dtrtri(factor[:size, :size])[0])
        copies = max(float(weights.sum() - sites.counts.sum()), 0.0)
        return cls(scaler, kernel, candidates[order[:size] - 1], whitening, copies)

    def __call__(self, features: Array) -> Array:
        return self.kernel(self.scaler.transform(features), self.points) @ self.whitening

    def unspanned(self, columns: Array) -> Array:
        """The prior variance, over the amplitude, that the columns do not carry."""
        return np.maximum(1 + self.kernel.fine_share - np.einsum("ij,ij->i", columns, columns), 0)

    def summarise(self, features: Array, y: Array, weights: Array) -> Summary:
        return summarise(lambda rows: self(features[rows]), y, weights)


@record("kernel model")
@dataclass(frozen=True)
class KernelModel:
    """The basis is turned so that the posterior of its weights is diagonal."""

    basis: KernelBasis
    offset: Array
    level: float
    weights: Array
    variances: Array
    level_variance: float
    amplitude: float
    noise_variance: float
    mean_unspanned: float
    """Variance that the inducing points miss at the training rows, and that looks like noise."""
    grain: float
    """Variance on a scale finer than the spacing of the rows, which to a user is noise too."""
    df: float
    inflation: float
    """What the error bars gain because the kernel's settings were fitted to the same rows."""
    log_evidence: float

    @classmethod
    def fit(cls, basis: KernelBasis, summary: Summary) -> KernelModel:
        summary = replace(summary, count=summary.count - basis.copies)
        spectrum = decompose(summary)
        ratio, (noise,), _ = spectrum.settle(np.array([np.nan]), np.array([np.nan]))
        amplitude, turn = noise / ratio[0] * bool(spectrum.values.any()), spectrum.axes[1:]
        if ratio[0] < _LEAST_RATIO:  # exact repeats would drive the noise below rounding error
            ratio, noise = np.array([_LEAST_RATIO]), amplitude * _LEAST_RATIO
        carried = (
            spectrum.values @ spectrum.values / summary.mass + summary.mean[:-1] @ spectrum.offset
        )
        unspanned = amplitude * max(1 + basis.kernel.fine_share - carried, 0)
        settings = min(len(basis.kernel.rates) + 1, summary.count / 4)
        return cls(
            basis=replace(basis, whitening=basis.whitening @ turn),
            offset=spectrum.offset @ turn,
            level=spectrum.level,
            weights=spectrum.coordinates(ratio)[0],
            variances=noise * spectrum.gains(ratio)[0],
            level_variance=noise * spectrum.level_variance,
            amplitude=amplitude,
            noise_variance=noise,
            mean_unspanned=min(unspanned, 0.9 * noise),
            grain=amplitude * basis.kernel.grain(basis.points),
            df=max(spectrum.count - settings, min(spectrum.count, 3)),
            inflation=(summary.count + settings) / (summary.count - settings),
            log_evidence=float(spectrum.log_evidence(ratio, np.array([noise]))[0]),
        )

    def predict(self, features: Array) -> Normal | StudentT:
        return self._dist(*self._parts(features))

    def shared(self, features: Array) -> Shared:
        spanned = (self.basis(features) - self.offset) * np.sqrt(self.variances)
        level = np.full((len(features), 1), np.sqrt(self.level_variance))
        return Shared(np.hstack([level, spanned]) * np.sqrt(self.inflation))

    def leave_out(self, features: Array, y: Array, weights: Array) -> Normal | StudentT:
        """Each row as the other rows predict it; a row that was not fitted has weight zero.

        The kernel's settings did see the row, so its error is enlarged as the error bars are.
        """
        blocks = map_rows(lambda rows: np.array(self._parts(features[rows])), len(y), 512)
        mean, spanned, unspanned = np.hstack(blocks)
        residual, spanned, _, _ = leave_out(y - mean, spanned, self.noise_variance, np.inf, weights)
        return self._dist(y - residual * np.sqrt(self.inflation), spanned, unspanned)

    def _parts(self, features: Array) -> tuple[Array, Array, Array]:
        columns = self.basis(features)
        unspanned = self.amplitude * self.basis.unspanned(columns)
        columns -= self.offset
        spanned = columns**2 @ self.variances + self.level_variance
        return self.level + columns @ self.weights, spanned, unspanned

    def _dist(self, mean: Array, spanned: Array, unspanned: Array) -> Normal | StudentT:
        noise = self.noise_variance - self.mean_unspanned
        ignorance = (spanned + unspanned) * self.inflation + noise * (self.inflation - 1)
        grain = np.minimum(self.grain, 0.99 * ignorance)
        return from_parts(self.df, mean, noise + grain, ignorance - grain)
