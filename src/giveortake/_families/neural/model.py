"""A trained ensemble, predicting with NumPy alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.landmarks import Landmarks
from giveortake._data.scaler import Scaler
from giveortake._families.family import Shared
from giveortake._families.neural.network import (
    HEAD_OUTPUTS,
    NUMPY,
    Parameters,
    head_outputs,
    hidden_features,
    soft_clip,
)
from giveortake._posterior.posterior import Posterior, solve
from giveortake._posterior.spectrum import decompose
from giveortake._posterior.summary import summarise
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import mixture, pool, student_nodes


def network_inputs(scaled: Array) -> Array:
    """With nothing to learn from, a network gets one input that is always zero."""
    return soft_clip(scaled) if scaled.shape[1] else np.zeros((len(scaled), 1))


@record("network")
@dataclass(frozen=True)
class Member:
    """One network, on the standardised target."""

    head: str
    parameters: Parameters
    extra_noise: float
    """Added to every variance: for the point head, all of it."""
    last_layer: Posterior | None = None

    def outputs(self, inputs: Array) -> tuple[Array, list[Array]]:
        """The last hidden features, and the head's outputs, each of shape (rows, components)."""
        hidden = hidden_features(NUMPY, self.parameters, np.ascontiguousarray(inputs.T)[None])
        return hidden[0].T, [
            v[0].T for v in head_outputs(NUMPY, self.parameters, hidden, self.head)
        ]

    def predict(self, inputs: Array) -> Mixture:
        return self._dist(*self.outputs(inputs))

    def with_last_layer(self, inputs: Array, y: Array, weights: Array, floors: Array) -> Member:
        """Add the exact posterior of a linear model on the hidden features, in which each row
        counts by the precision that the network gives it."""
        hidden, outputs = self.outputs(inputs)
        precisions = 1 / np.maximum(self._dist(hidden, outputs).var(), floors)
        summary = summarise(hidden.__getitem__, y, weights, precisions)
        varying = hidden.std(0) > 1e-9  # by more than rounding error
        return replace(
            self, last_layer=solve(decompose(summary, used=varying), noise_precision=1.0)
        )

    def _dist(self, hidden: Array, outputs: list[Array]) -> Mixture:
        means, weights, noise = outputs[0], np.ones(1), np.zeros(1)
        if self.head == "evidential":
            _, nu, alpha, beta = outputs
            weights, factors = student_nodes(2 * alpha[:, 0])
            noise = factors * (beta * (1 + 1 / nu) / alpha)
        elif self.head != "point":
            noise, weights = outputs[1], np.exp(outputs[2]) if self.head == "mixture" else weights
        ignorance = self.last_layer.ignorance(hidden)[:, None] if self.last_layer else np.zeros(1)
        members = np.zeros(noise.shape[-1], int)
        return mixture(weights, means, noise + self.extra_noise, ignorance, members)


@record("network ensemble")
@dataclass(frozen=True)
class Ensemble:
    scaler: Scaler
    members: list[Member]
    landmarks: Landmarks
    centre: float
    scale: float

    def predict(self, features: Array) -> Mixture:
        scaled = self.scaler.transform(features)
        inputs = network_inputs(scaled)
        parts = [member.predict(inputs) for member in self.members]
        dist = pool(parts, [1 / len(parts)] * len(parts))
        return self.in_units(dist._widened(self.landmarks.variance(scaled)))

    def shared(self, features: Array) -> Shared:
        """The members' disagreement, and the last layer of the first."""
        inputs = network_inputs(self.scaler.transform(features))
        means = np.column_stack([member.predict(inputs).mean() for member in self.members])
        parts = [(means - means.mean(1, keepdims=True)) / np.sqrt(len(self.members))]
        if (last_layer := self.members[0].last_layer) is not None:
            parts.append(last_layer.loadings(self.members[0].outputs(inputs)[0]))
        return Shared(self.scale * np.hstack(parts))

    def in_units(self, dist: Mixture) -> Mixture:
        return dist._replaced(
            means=self.centre + self.scale * dist.means,
            _noise=self.scale**2 * dist._noise,
            _ignorance=self.scale**2 * dist._ignorance,
        )

    def outputs(self, features: Array) -> dict[str, Array]:
        """Each head output in the target's units, of shape (rows, members[, components])."""
        inputs, head = network_inputs(self.scaler.transform(features)), self.members[0].head
        each = zip(*(member.outputs(inputs)[1] for member in self.members), strict=True)
        result = {}
        for name, values in zip(HEAD_OUTPUTS[head], each, strict=True):
            stacked = np.stack(values, 1) if head == "mixture" else np.hstack(values)
            if name in ("mean", "gamma"):
                stacked = self.centre + self.scale * stacked
            elif name in ("variance", "beta"):
                stacked = self.scale**2 * stacked
            result[name.removeprefix("log_")] = np.exp(stacked) if name == "log_weight" else stacked
        return result
