"""The fitted curve."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from giveortake._core.deferred import Deferred
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.curve.draws import Draws, quantiles
from giveortake._families.family import Shared
from giveortake._families.mixed.model import Fixed, Line, line_of
from giveortake._model.curve import Curve
from giveortake._model.likelihood import GAUSSIAN, Latent, Likelihood
from giveortake._model.noise import Growth
from giveortake.distributions import Mixture, Normal, StudentT
from giveortake.distributions._mixture import mixture, student_nodes

# A standard normal, as a mixture of normals of this width at Gauss–Hermite nodes. Each is carried
# through the curve by itself, so that the whole can bend.
_WIDTH = 0.6
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_NODES, _NODE_WEIGHTS = _NODES * np.sqrt(1 - _WIDTH**2), _NODE_WEIGHTS / _NODE_WEIGHTS.sum()
# In standard deviations of the noise. The expected value is taken to be the fitted curve if it lies
# this near, as it does among the standards. That costs a 90% interval under 0.01 of its coverage.
_SNAP = 0.2
# Its square is still a number.
_LARGEST = 1e120
# A Student-t with more degrees of freedom is a normal.
MOST_DF = 1e6


@record("curve model")
@dataclass(frozen=True)
class CurveModel:
    curve: Curve
    features: Array
    """Which feature is each of the curve's inputs."""
    point: Array
    root: Array
    """Times its own transpose, the classical covariance of the point."""
    noise: Growth
    df: float
    draws: Deferred[Draws | None] = Deferred()  # noqa: RUF009
    """Without them the curve is taken as linear in its parameters."""

    likelihood: Likelihood = GAUSSIAN
    """A robust fit's heavy tail shows in `df` instead."""

    def fitted(self, features: Array) -> Array:
        """The least-squares curve. NaN where it is undefined, or overflows."""
        x = features[:, self.features]
        with np.errstate(all="ignore"):
            values = self.curve.values(self.point[None], x)[0]
        return np.where(self._defined(x, values), values, np.nan)

    def predict(self, features: Array) -> Normal | StudentT | Mixture:
        x = features[:, self.features]
        if (draws := self.draws) is None:
            return self.tangential(x)
        with np.errstate(all="ignore"):
            return self._bent(x, *self._linearised(x), draws)

    def tangential(self, x: Array, noise: Array | None = None) -> Normal | StudentT | Mixture:
        """The classical prediction at these inputs, with the model's noise or a given variance."""
        with np.errstate(all="ignore"):
            signal, loadings = self._linearised(x)
        noise = self.noise.variance(signal) if noise is None else noise
        return self.likelihood.predictive(
            Latent(signal, np.vecdot(loadings, loadings)), noise, self.df
        )

    def fixed(self, features: Array) -> Fixed:
        with np.errstate(all="ignore"):
            signal, loadings = self._linearised(features[:, self.features])
        return Fixed(signal, loadings, self.noise.variance(signal))

    def line(self, features: Array) -> Line:
        line = line_of(self, features)
        if self.draws is None:
            return line
        dist = self.predict(features)
        return line._replace(bent=dist._replaced(_noise=1e-18 * dist._noise))

    def shared(self, features: Array) -> Shared:
        """Rows move together as the tangent says, and each as far as its own ignorance."""
        loadings = self.fixed(features).loadings
        if self.df <= 2:  # there is no variance to match
            return Shared(loadings)
        lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
        directions = loadings / np.where(lengths > 0, lengths, 1.0)
        return Shared(directions * self.predict(features).epistemic_std()[:, None])

    def _defined(self, x: Array, values: Array) -> Array:
        return (np.abs(values) < _LARGEST) & (x[:, 0] >= self.curve.least_input)

    def _linearised(self, x: Array) -> tuple[Array, Array]:
        tangents = self.curve.tangents(self.point[None], x)[0]
        defined = self._defined(x, tangents[-1])
        if not defined.all():
            where = ", ".join(f"{value:g}" for value in x[defined.argmin()])
            raise ValueError(f"The curve is undefined, or overflows, at an input of {where}.")
        return tangents[-1], tangents[:-1].T @ self.root

    def _bent(self, x: Array, signal: Array, loadings: Array, draws: Draws) -> Mixture:
        values = self.curve.values(draws.points, x).T - signal[:, None]
        if not np.abs(values).max(initial=0.0) < _LARGEST:
            values = np.where(np.isnan(values), loadings @ draws.shifts.T, values)
            values = np.clip(values, -_LARGEST, _LARGEST)
        weights, factors, scores = self._components
        means = quantiles(values, loadings, draws.shifts, scores.ravel())
        # Of the slopes to either side of a node the smaller prevails, so that a long tail on one
        # side does not spill over to the other.
        nodes = means.reshape(len(x), *scores.shape)
        flatness = (_NODES[1:] - _NODES[:-1]) / (nodes[..., 1:] - nodes[..., :-1])
        flatness = np.abs(np.concatenate([flatness[..., :1], flatness, flatness[..., -1:]], -1))
        widths = (2 * _WIDTH / (flatness[..., 1:] + flatness[..., :-1])).reshape(means.shape)
        ignorance = widths * widths
        # The noise that a component's own signal would have, short of its far tails.
        noise = self.noise.variance(signal[:, None] + means / np.sqrt(factors)) * factors
        bias = means @ weights
        snap = _SNAP * np.sqrt(noise @ weights)
        means += (signal - np.minimum(np.maximum(bias, -snap), snap))[:, None]
        return mixture(weights, means, noise, ignorance, np.arange(len(weights)))

    @cached_property
    def _components(self) -> tuple[Array, Array, Array]:
        """One for each size of the noise and each node: weight, variance factor and score."""
        weights, factors = student_nodes(np.asarray(min(self.df, MOST_DF)))
        scores = np.sqrt(factors)[:, None] * _NODES
        return (weights[:, None] * _NODE_WEIGHTS).ravel(), factors.repeat(len(_NODES)), scores
