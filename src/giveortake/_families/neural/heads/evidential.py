"""A Student-t, by the γ, ν, α and β of deep evidential regression. All of it counts as noise."""

from __future__ import annotations

from typing import Any

import numpy as np

from giveortake._core.links import evidence_links
from giveortake._core.types import Array
from giveortake._families.neural.heads.head import NUMPY, Head, Normals, Operations
from giveortake.distributions._mixture import student_nodes

# The log precisions of the normals that make up a t at α = 1. They shrink as 1/√α.
_NODES = -np.log(student_nodes(np.array(2.0))[1])[:, None]


class Evidential(Head):
    # At α = 5 the tails start light, so that early errors pull on the mean.
    start = (0.0, 1.0, 4.0, 0.0)
    losses = ("beta_nll", "nll", "sos")
    penalties = ("amini2019", "amini2020", "meinert2023")

    def normals(self, ops: Operations, raw: Any) -> Normals:
        gamma, nu, alpha, beta = _evidence(ops, raw)
        log_precision = ops.constant(_NODES, raw) / alpha**0.5
        precision = ops.exp(log_precision)
        log_weight = ops.log_softmax(alpha * (log_precision - (precision - 1)))
        return Normals(gamma, beta * (1 + 1 / nu) / alpha / precision, log_weight)

    def parameters(self, raw: Array, centre: float, scale: float) -> dict[str, Array]:
        gamma, nu, alpha, beta = (values[:, 0] for values in _evidence(NUMPY, raw))
        return {"gamma": centre + scale * gamma, "nu": nu, "alpha": alpha, "beta": scale**2 * beta}

    def own_loss(self, ops: Operations, raw: Any, y: Any, name: str) -> Any:
        from giveortake import _losses

        loss = _losses.evidential_sos if name == "sos" else _losses.evidential_nll
        return loss(*_evidence(ops, raw), y, reduction="none")

    def penalty(self, ops: Operations, raw: Any, y: Any, name: str) -> Any:
        from giveortake import _losses

        return _losses.evidence_penalty(*_evidence(ops, raw), y, kind=name, reduction="none")


def _evidence(ops: Operations, raw: Any) -> tuple[Any, Any, Any, Any]:
    gamma, nu, alpha, beta = ops.split(raw, 4)
    return gamma, *evidence_links(nu, alpha, beta, ops.softplus)


HEAD = Evidential()
