"""Three weighted normals: enough for a skew, a second mode, or a pile on a bound."""

from __future__ import annotations

from typing import Any

import numpy as np

from giveortake._core.links import variance_link
from giveortake._core.types import Array
from giveortake._families.neural.heads.head import NUMPY, Head, Normals, Operations


class ThreeNormals(Head):
    # Means, spreads and weights. Components that started alike would stay alike.
    start = (-0.3, 0.0, 0.3) + (0.0,) * 6

    def normals(self, ops: Operations, raw: Any) -> Normals:
        mean, spread, weight = ops.split(raw, 3)
        return Normals(mean, variance_link(spread, ops.softplus), ops.log_softmax(weight))

    def parameters(self, raw: Array, centre: float, scale: float) -> dict[str, Array]:
        mean, variance, log_weight = self.normals(NUMPY, raw)
        return {
            "mean": centre + scale * mean,
            "variance": scale**2 * variance,
            "weight": np.exp(log_weight),
        }


HEAD = ThreeNormals()
