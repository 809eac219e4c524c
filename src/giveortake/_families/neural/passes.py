"""The forward and backward passes of training, for all members at once.

The backward pass is written by hand: it writes each gradient where the optimiser wants it, and
reaches the gates through the weights in place of the rows. Tensors have the member first and the
rows last, where long runs keep the vector units busy.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from giveortake._families.neural.network import Parameters, layer_names


class Trace(NamedTuple):
    """What a forward pass leaves for the backward one."""

    raw: Tensor
    layer_inputs: list[Tensor]
    sums: list[Tensor]
    """Each hidden layer before its activation."""
    first_weight: Tensor
    """With the gates multiplied in."""
    angles: Tensor | None
    places: Tensor | None


def forward(parameters: Parameters, inputs: Tensor, levels: Tensor) -> Trace:
    """From inputs of shape (members, inputs, rows), and each row's places in the embedding."""
    n_members, _, n_rows = inputs.shape
    parts, angles, places = [inputs], None, None
    if "frequency" in parameters:
        graded = inputs[:, None, : parameters["frequency"].shape[2]]
        angles = (graded * parameters["frequency"]).add_(parameters["phase"])
        parts.append(angles.cos().flatten(1, 2))
    if "embedding" in parameters:
        size = parameters["embedding"].shape[1]
        places = levels.long().reshape(n_members, 1, -1).expand(-1, size, -1)
        parts.append(parameters["embedding"].gather(2, places).view(n_members, -1, n_rows))
    layer_inputs, sums = [torch.cat(parts, 1)], []
    first_weight = parameters["weight 0"] * parameters["gate"]
    for name in layer_names(parameters):
        weight = first_weight if name == "0" else parameters[f"weight {name}"]
        sums.append(torch.bmm(weight, layer_inputs[-1]).add_(parameters[f"bias {name}"]))
        if name != "out":
            layer_inputs.append(functional.silu(sums[-1]))
    return Trace(sums.pop(), layer_inputs, sums, first_weight, angles, places)


def backward(parameters: Parameters, trace: Trace, by_raw: Tensor, gradients: Parameters) -> None:
    """Fill `gradients`, given the loss's derivative by the raw outputs."""
    by_sum = by_raw
    for depth, name in reversed(list(enumerate(layer_names(parameters)))):
        torch.bmm(by_sum, trace.layer_inputs[depth].mT, out=gradients[f"weight {name}"])
        torch.sum(by_sum, 2, keepdim=True, out=gradients[f"bias {name}"])
        if depth:
            by_hidden = torch.bmm(parameters[f"weight {name}"].mT, by_sum)
            by_sum = torch.ops.aten.silu_backward(by_hidden, trace.sums[depth - 1])
    by_weight = gradients["weight 0"]
    torch.sum(by_weight * parameters["weight 0"], 1, keepdim=True, out=gradients["gate"])
    by_weight.mul_(parameters["gate"])
    _learnt_inputs_backward(trace, by_sum, gradients)


def _learnt_inputs_backward(trace: Trace, by_sum: Tensor, gradients: Parameters) -> None:
    """The cosines and the embedding, which are the last of the first layer's inputs."""
    n_rows = by_sum.shape[2]
    n_waves = 0 if trace.angles is None else trace.angles[0].numel() // n_rows
    n_embedded = 0 if trace.places is None else trace.places[0].numel() // n_rows
    if not n_waves + n_embedded:
        return
    by_input = torch.bmm(trace.first_weight[:, :, -(n_waves + n_embedded) :].mT, by_sum)
    if trace.angles is not None:
        graded = trace.layer_inputs[0][:, None, : trace.angles.shape[2]]
        against = trace.angles.sin().mul_(by_input[:, :n_waves].view_as(trace.angles))
        torch.sum(against, 3, keepdim=True, out=gradients["phase"]).neg_()
        torch.sum(against.mul_(graded), 3, keepdim=True, out=gradients["frequency"]).neg_()
    if trace.places is not None:
        by_embedded = by_input[:, n_waves:].reshape(trace.places.shape)
        gradients["embedding"].zero_().scatter_add_(2, trace.places, by_embedded)
