"""A trained ensemble, predicting with NumPy alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.landmarks import Landmarks
from giveortake._families.family import Shared
from giveortake._families.neural.heads import head_named
from giveortake._families.neural.heads.head import NUMPY
from giveortake._families.neural.inputs import Inputs
from giveortake._families.neural.network import Network
from giveortake._families.neural.released import as_one_network
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import mixture

# Draws of the last layers' error that joint draws are made of.
_SHARED_DRAWS = 64


@record("network ensemble", as_one_network)
@dataclass(frozen=True)
class Ensemble:
    head: str
    inputs: Inputs
    network: Network
    n_raw: int
    """How many outputs are the head's. The others are draws of the last layer's error."""
    extra_noise: float
    """Added to every standardised variance: for the point head, all of it."""
    landmarks: Landmarks
    centre: float
    scale: float
    pooled: bool = True
    """Whether the members share the mean of their last layers' variances, as few draws need."""

    def predict(self, features: Array) -> Mixture:
        scaled = self.inputs.scaler.transform(features)
        outputs = self.network.outputs(self.inputs.read(features, scaled))
        return self.dist(outputs, self.landmarks.variance(scaled))

    def dist(self, outputs: Array, far_variance: Array | float = 0.0) -> Mixture:
        """The pool of the members whose outputs these are."""
        weights, means, noise = self._normals(outputs)
        n_members, n_components, n_rows = means.shape
        ignorance = self._last_layer_variance(outputs) + far_variance
        parts = np.empty((4, n_members, n_components, n_rows))
        np.divide(weights, n_members, out=parts[0])
        np.add(self.scale * means, self.centre, out=parts[1])
        np.multiply(noise + self.extra_noise, self.scale**2, out=parts[2])
        np.multiply(ignorance[:, None], self.scale**2, out=parts[3])
        by_row = parts.reshape(4, n_members * n_components, n_rows).swapaxes(1, 2)
        members = np.arange(n_members).repeat(n_components)
        return mixture(by_row[0], by_row[1], by_row[2], by_row[3], members)

    def shared(self, features: Array) -> Shared:
        """The members' disagreement, and draws of their last layers' error."""
        scaled = self.inputs.scaler.transform(features)
        outputs = self.network.outputs(self.inputs.read(features, scaled))
        weights, means, _ = self._normals(outputs)
        means = (weights * means).sum(1)
        disagreement = (means - means.mean(0)) / np.sqrt(len(means))
        each = max(_SHARED_DRAWS // len(means), 1)
        draws = np.concatenate(outputs[:, self.n_raw : self.n_raw + each], dtype=float)
        # Fewer draws than `predict` has are scaled, row by row, to the same variance.
        variance = self._last_layer_variance(outputs).mean(0)
        draws *= np.sqrt(variance / np.maximum((draws**2).sum(0), np.finfo(np.float32).tiny))
        return Shared(self.scale * np.vstack([disagreement, draws]).T)

    def parameters(self, features: Array) -> dict[str, Array]:
        """Each head output in the target's units, of shape (rows, members[, components])."""
        raw = self.network.outputs(self.inputs.read(features))[:, : self.n_raw].astype(float)
        named = head_named(self.head).parameters(raw, self.centre, self.scale)
        return {name: np.moveaxis(values, -1, 0) for name, values in named.items()}

    def _normals(self, outputs: Array) -> tuple[Array, ...]:
        """Weights, means and variances, each of shape (members, components, rows)."""
        raw = outputs[:, : self.n_raw].astype(float)
        mean, variance, log_weight = head_named(self.head).normals(NUMPY, raw)
        weights = 1.0 if log_weight is None else np.exp(log_weight)
        return np.broadcast_arrays(weights, mean, variance)

    def _last_layer_variance(self, outputs: Array) -> Array:
        draws = outputs[:, self.n_raw :].astype(float)
        each = np.einsum("mkn,mkn->mn", draws, draws)
        return each.mean(0, keepdims=True) if self.pooled else each
