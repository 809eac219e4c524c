"""The posterior over the weights, and what it says of new and of left-out rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._posterior.spectrum import Spectrum


@record("posterior")
@dataclass(frozen=True)
class Posterior:
    """Weights of the design [1, Φ − offset]: Student-t with `df` degrees of freedom (normal if
    infinite), centre `mean` and scale matrix `root @ root.T`."""

    offset: Array
    mean: Array
    root: Array
    noise_variance: float
    df: float
    prior_precision: float
    log_evidence: float

    def location(self, design: Array) -> Array:
        return self.mean[0] + (design - self.offset) @ self.mean[1:]

    def loadings(self, design: Array) -> Array:
        """Each row's error of the curve, as weights of independent standard draws."""
        along = (design - self.offset) @ self.root[1:]
        along += self.root[0]
        return along

    def ignorance(self, design: Array) -> Array:
        """The squared scale of the curve itself, without the noise."""
        along = self.loadings(design)
        return np.einsum("nk,nk->n", along, along)


def solve(
    spectrum: Spectrum, prior_precision: float | None = None, noise_precision: float | None = None
) -> Posterior:
    given = np.array([[prior_precision], [noise_precision]], dtype=float)
    ratio, variance, df = spectrum.settle(*given)
    first = np.eye(len(spectrum.axes), 1)
    columns = [
        first * np.sqrt(spectrum.level_variance),
        spectrum.axes * spectrum.gains(ratio) ** 0.5,
    ]
    return Posterior(
        offset=spectrum.offset,
        mean=spectrum.axes @ spectrum.coordinates(ratio)[0] + first[:, 0] * spectrum.level,
        root=np.hstack(columns) * np.sqrt(variance),
        noise_variance=float(variance[0]),
        df=float(df[0]),
        prior_precision=float(ratio[0] / variance[0]),
        log_evidence=float(spectrum.log_evidence(ratio, variance)[0]),
    )


def leave_out(
    residual: Array, ignorance: Array, noise: Array | float, df: Array | float, weights: Array
) -> tuple[Array, Array, Array, Array]:
    """The same four quantities for each training row, had the fit not seen that row.

    Exact for a fixed ratio of the precisions. Arguments broadcast.
    """
    kept = np.maximum(1 - weights * ignorance / noise, 1e-12)
    learnt = np.isfinite(df) & (df - weights >= 1)
    known_df = np.where(learnt, df, weights + 1)
    rescale = (known_df - weights * residual**2 / (kept * noise)) / (known_df - weights)
    rescale = np.where(learnt, np.maximum(rescale, 1e-12), 1.0)
    df = np.where(learnt, known_df - weights, df)
    return residual / kept, ignorance / kept * rescale, noise * rescale, df
