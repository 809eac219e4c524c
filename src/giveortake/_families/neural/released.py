"""The first version of the ensemble's record, which held each member by itself."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.records import Fields, record
from giveortake._families.neural.inputs import Inputs
from giveortake._families.neural.last_layer import as_outputs
from giveortake._families.neural.network import Network, Parameters
from giveortake._inference.posterior import Posterior


@record("network")
@dataclass(frozen=True)
class Member:
    head: str
    parameters: Parameters
    extra_noise: float
    last_layer: Posterior


def as_one_network(fields: Fields) -> Fields:
    """It goes on computing in float64, and with the whole of each last layer."""
    members: list[Member] = fields.pop("members")
    parameters = {
        name: np.concatenate([member.parameters[name] for member in members], dtype=float)
        for name in members[0].parameters
    }
    gates = [parameters[name] for name in ("gain", "amplitude") if name in parameters]
    parameters["gate"] = np.concatenate([gate.reshape(len(members), 1, -1) for gate in gates], 2)
    network = Network.of(parameters)
    roots = [as_outputs(member.last_layer) for member in members]
    probes = np.zeros((len(members), max(map(len, roots)), network.output.shape[2]))
    for own, root in zip(probes, roots, strict=True):
        own[: len(root)] = root
    scaler = fields.pop("scaler")
    return fields | {
        "head": members[0].head,
        "inputs": Inputs(scaler),
        "network": replace(network, output=np.concatenate([network.output, probes], 1)),
        "n_raw": network.output.shape[1],
        "extra_noise": members[0].extra_noise,
        "pooled": False,
    }
