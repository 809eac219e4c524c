"""Whether a network has fitted the noise of some rows, and how large that noise then is.

Nothing that the network made of such rows can tell, its features included. A kernel smoother of
the inputs has not seen them, and is judged by leaving each one out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist, squareform

from giveortake._core.types import Array

# With fewer rows, neither sign of overfitting can be told from chance.
LEAST_ROWS = 20
# Rows that the smoother is fitted to: a decomposition of this size takes 40 ms.
MOST_ROWS = 500
# The smoother's length scale is the typical distance between rows, over this.
_SHARPNESS = 1.5
# Its ratios of noise to signal: from a smoother that interpolates to one that is nearly flat.
_RIDGES = np.geomspace(1e-7, 100, 28)
# A network that is right to this share of the smoother's error has more likely learnt the rows by
# heart than their law.
_TOO_GOOD = 0.1
# Errors on fresh rows are as strong in smooth patterns as in rough ones, or stronger. Training
# takes out the smooth ones first. It has overfitted if they keep less than this share, and that
# is beyond chance at this level.
_DEPLETED, _CHANCE = 0.7, 0.002
# The very smoothest patterns hold the jitter of the last training steps, and are passed over.
_JITTER_SHARE = 0.08


@dataclass(frozen=True)
class Smoother:
    values: Array
    patterns: Array
    """The kernel's eigenvalues and eigenvectors, smoothest first."""

    @classmethod
    def of(cls, inputs: Array) -> Smoother:
        """With a Matérn kernel, on standardised inputs."""
        distances = squareform(pdist(inputs))
        distances *= _SHARPNESS / (np.sqrt(np.mean(distances**2)) or 1.0)
        values, patterns = np.linalg.eigh((1 + distances) * np.exp(-distances))
        return cls(np.maximum(values[::-1], 0), patterns[:, ::-1])

    def error_variance(self, y: Array) -> float:
        """The mean squared error of its predictions of left-out rows."""
        left = _RIDGES / (self.values[:, None] + _RIDGES)
        residuals = self.patterns @ (left * ((y - y.mean()) @ self.patterns)[:, None])
        return float(np.mean((residuals / (self.patterns**2 @ left)) ** 2, axis=0).min())

    def is_depleted(self, residuals: Array) -> bool:
        """Whether the residuals lack the smooth patterns that noise has."""
        energies = (residuals @ self.patterns) ** 2
        size = len(energies)
        smooth = energies[int(_JITTER_SHARE * size) : size // 3]
        rough = energies[size // 2 :]
        if not smooth.mean() < _DEPLETED * rough.mean():
            return False
        return bool(special.fdtr(len(smooth), len(rough), smooth.mean() / rough.mean()) < _CHANCE)

    def shows_overfitting(self, y: Array, outputs: Array) -> bool:
        """`outputs` are the layer's own, in whatever units the network was trained in."""
        design = np.column_stack([np.ones(len(y)), outputs])
        if design.shape[1] > _JITTER_SHARE * len(y) + 3:  # fitting them would itself deplete
            return False
        residuals = y - design @ np.linalg.lstsq(design, y)[0]
        too_good = residuals.var() < _TOO_GOOD**2 * self.error_variance(y)
        return bool(too_good or self.is_depleted(residuals))
