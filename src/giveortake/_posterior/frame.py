"""Coordinates for weights whose posterior no single summary of the rows gives."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.types import Array
from giveortake._posterior.spectrum import EPSILON, Spectrum


@dataclass(frozen=True)
class Frame:
    """A free intercept, if there is one, and then the axes of least squares.

    Along them the columns are orthogonal, so that their cross-products lose no digits, and the
    prior is the same in every direction.
    """

    spectrum: Spectrum
    axes: Array
    """Shape (1 + columns, k): each coordinate, as weights of the design [1, Φ − offset]."""
    shrunk: Array
    """Which coordinates the prior pulls towards zero."""

    @classmethod
    def of(cls, spectrum: Spectrum, flat: bool) -> Frame:
        axes, shrunk = spectrum.axes, np.full(len(spectrum.values), not flat)
        if spectrum.level_variance:
            axes = np.hstack([np.eye(len(axes), 1), axes])
            shrunk = np.append(False, shrunk)
        return cls(spectrum, axes, shrunk)

    def columns(self, design: Array) -> Array:
        return self.axes[0] + (design - self.spectrum.offset) @ self.axes[1:]

    def weights(self, coordinates: Array) -> Array:
        """The design's weights, given the coordinates of a fit to y less its level."""
        weights = self.axes @ coordinates
        weights[0] += self.spectrum.level
        return weights

    def best_precision(self, information: Array, pull: Array) -> float:
        """The prior precision of highest evidence, if the log likelihood of the coordinates c is
        `pull @ c − c @ information @ c / 2`."""
        if self.spectrum.level_variance:
            slopes = information[1:, 0] / max(information[0, 0], 1e-300)
            pull = pull[1:] - slopes * pull[0]
            information = information[1:, 1:] - np.outer(slopes, information[0, 1:])
        squares, vectors = np.linalg.eigh(information)
        seen = squares > squares.max(initial=0) * EPSILON * len(squares)
        values = np.sqrt(squares[seen])
        projections = pull @ vectors[:, seen] / values
        local = replace(
            self.spectrum, values=values, projections=projections, leftover=0.0, least_variance=0.0
        )
        return float(local.settle(np.array([np.nan]), np.array([1.0])).ratio[0])
