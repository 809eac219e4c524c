"""A mean alone: the noise is the same everywhere."""

from __future__ import annotations

from typing import Any

from giveortake._core.links import variance_link
from giveortake._core.types import Array
from giveortake._families.neural.heads.head import Head, Normals, Operations


class Point(Head):
    start = (0.0, 0.0)
    losses = ()
    has_noise = False

    def normals(self, ops: Operations, raw: Any) -> Normals:
        return Normals(raw[:, :1], 0.0)

    def parameters(self, raw: Array, centre: float, scale: float) -> dict[str, Array]:
        return {"mean": centre + scale * raw[:, 0]}

    def normals_in_training(self, ops: Operations, raw: Any) -> Normals:
        """An interval has a chance only under some noise, so a second output learns one for all
        the rows. For ordinary values the loss is then the squared error, rescaled."""
        spread = raw[:, 1:].mean(2, keepdim=True)
        return Normals(raw[:, :1], variance_link(spread, ops.softplus))


HEAD = Point()
