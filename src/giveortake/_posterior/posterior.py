"""The posterior over the weights, and what it says of new and of left-out rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._posterior.spectrum import Precisions, Spectrum


@record("unseen")
@dataclass(frozen=True)
class Unseen:
    """The prior, in the directions that no row has spanned. With more columns than rows those are
    most directions, so it names the others."""

    stds: Array
    """The prior std of each weight."""
    seen: Array
    """Orthonormal directions, with each weight measured in its std."""

    def loadings(self, centred: Array) -> Array:
        scaled = np.column_stack([np.ones(len(centred)), centred]) * self.stds
        return scaled - scaled @ self.seen @ self.seen.T

    def root(self) -> Array:
        return np.diag(self.stds) - (self.stds[:, None] * self.seen) @ self.seen.T


@record("posterior")
@dataclass(frozen=True)
class Posterior:
    """Weights of the design [1, Φ − offset]: Student-t with `df` degrees of freedom (normal if
    infinite), centre `mean` and scale matrix `root @ root.T`, plus whatever is `unseen`."""

    offset: Array
    mean: Array
    root: Array
    noise_variance: float
    df: float
    prior_precision: float
    log_evidence: float
    unseen: Unseen | None = None

    def whole_root(self) -> Array:
        return self.root if self.unseen is None else np.hstack([self.root, self.unseen.root()])

    def location(self, design: Array) -> Array:
        return self.mean[0] + (design - self.offset) @ self.mean[1:]

    def loadings(self, design: Array) -> Array:
        """Each row's error of the curve, as weights of independent standard draws."""
        along = (design - self.offset) @ self.root[1:]
        along += self.root[0]
        if self.unseen is None:
            return along
        return np.hstack([along, self.unseen.loadings(design - self.offset)])

    def ignorance(self, design: Array) -> Array:
        """The squared scale of the curve itself, without the noise."""
        along = self.loadings(design)
        return np.einsum("nk,nk->n", along, along)


def solve(
    spectrum: Spectrum, prior_precision: float | None = None, noise_precision: float | None = None
) -> Posterior:
    given = np.array([[prior_precision], [noise_precision]], dtype=float)
    return posterior_at(spectrum, spectrum.settle(*given))


def posterior_at(spectrum: Spectrum, precisions: Precisions) -> Posterior:
    ratio, variance, df = precisions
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
        unseen=_unseen(spectrum, float(ratio[0] / variance[0])),
    )


def _unseen(spectrum: Spectrum, prior_precision: float) -> Unseen | None:
    if len(spectrum.values) == np.count_nonzero(spectrum.reach):
        return None
    return Unseen(spectrum.reach / np.sqrt(prior_precision), spectrum.directions())


def leave_out(
    residual: Array, ignorance: Array, noise: Array | float, df: Array | float, weights: Array
) -> tuple[Array, Array, Array, Array]:
    """The same four quantities for each training row, had the fit not seen that row.

    Exact for a fixed ratio of the precisions. Arguments broadcast.
    """
    kept = np.maximum(1 - weights * ignorance / noise, 1e-12)
    rescale, df = _noise_without(weights * residual**2 / (kept * noise), df, weights)
    return residual / kept, ignorance / kept * rescale, noise * rescale, df


def leave_units_out(
    residual: Array, loadings: Array, noise: Array | float, df: float, weights: Array, units: Array
) -> tuple[Array, Array, Array, Array]:
    """Like `leave_out`, had the fit not seen any row of that row's unit."""
    precisions = weights / noise
    errors, ignorance, misfit = np.empty((3, len(units)))
    order, sizes = np.argsort(units, stable=True), np.bincount(units)
    for size in np.unique(sizes[sizes > 0]):
        rows = order[sizes[units[order]] == size].reshape(-1, size)
        own, roots = loadings[rows], np.sqrt(precisions[rows])
        left, values, right = np.linalg.svd(own * roots[:, :, None], full_matrices=False)
        kept = np.maximum(1 - values**2, 1e-12)
        pull = values * np.einsum("uij,ui->uj", left, roots * residual[rows])
        along = own @ right.mT
        errors[rows] = residual[rows] + np.einsum("uij,uj->ui", along, pull / kept)
        regained = np.einsum("uij,uj->ui", along**2, values**2 / kept)
        ignorance[rows] = np.sum(own**2, axis=2) + regained
        misfit[rows] = np.sum(precisions[rows] * residual[rows] * errors[rows], 1, keepdims=True)
    rescale, remaining = _noise_without(misfit, df, np.bincount(units, weights)[units])
    return errors, ignorance * rescale, noise * rescale, remaining


def _noise_without(misfit: Array, df: Array | float, count: Array) -> tuple[Array, Array]:
    """The factor on a learnt noise variance, and its df, once `count` rows and their misfit go."""
    learnt = np.isfinite(df) & (df - count >= 1)
    known_df = np.where(learnt, df, count + 1)
    rescale = np.maximum((known_df - misfit) / (known_df - count), 1e-12)
    return np.where(learnt, rescale, 1.0), np.where(learnt, known_df - count, df)
