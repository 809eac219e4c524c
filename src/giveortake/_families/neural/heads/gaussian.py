"""A mean and a variance."""

from __future__ import annotations

from typing import Any

from giveortake._core.links import variance_link
from giveortake._core.types import Array
from giveortake._families.neural.heads.head import NUMPY, Head, Normals, Operations


class Gaussian(Head):
    start = (0.0, 0.0)
    penalties = ("residual",)

    def normals(self, ops: Operations, raw: Any) -> Normals:
        mean, spread = ops.split(raw, 2)
        return Normals(mean, variance_link(spread, ops.softplus))

    def parameters(self, raw: Array, centre: float, scale: float) -> dict[str, Array]:
        mean, variance, _ = self.normals(NUMPY, raw)
        return {"mean": centre + scale * mean[:, 0], "variance": scale**2 * variance[:, 0]}

    def penalty(self, ops: Operations, raw: Any, y: Any, name: str) -> Any:

        mean, variance, _ = self.normals(ops, raw)
        return (y - mean).square() / variance


HEAD = Gaussian()
