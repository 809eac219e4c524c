"""The forward pass, written once for NumPy and PyTorch.

Every array has the member first and the rows last, where long runs keep the vector units busy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from giveortake._core.links import evidence_links, variance_link
from giveortake._core.types import Array

Parameters = dict[str, Any]

COMPONENTS = 3
HEAD_OUTPUTS = {
    "point": ("mean",),
    "gaussian": ("mean", "variance"),
    "evidential": ("gamma", "nu", "alpha", "beta"),
    "mixture": ("mean", "variance", "log_weight"),
}
_CLIP = 5.0


@dataclass(frozen=True)
class Operations:
    affine: Callable[[Any, Any, Any], Any]
    """bias + weights @ inputs, in that order of arguments."""
    multiply_add: Callable[[Any, Any, Any], Any]
    concatenate: Callable[..., Any]
    split: Callable[..., Any]
    cos: Callable[[Any], Any]
    silu: Callable[[Any], Any]
    softplus: Callable[[Any], Any]
    log_softmax: Callable[[Any, int], Any]


def _silu(x: Array) -> Array:
    denominator = np.exp(-np.maximum(x, -700.0))
    denominator += 1
    return np.divide(x, denominator, out=denominator)


NUMPY = Operations(
    affine=lambda bias, weights, inputs: weights @ inputs + bias,
    multiply_add=lambda c, a, b: a * b + c,
    concatenate=np.concatenate,
    split=np.split,
    # float32 is several times faster here, and is what training used.
    cos=lambda x: np.cos(x.astype(np.float32)),
    silu=_silu,
    softplus=lambda x: np.logaddexp(x, 0.0),
    log_softmax=special.log_softmax,
)


def soft_clip(inputs: Array) -> Array:
    return inputs / np.hypot(1, inputs / _CLIP)


def hidden_features(ops: Operations, parameters: Parameters, inputs: Any) -> Any:
    """From (members, inputs, rows) to (members, last hidden size, rows).

    Each input enters with a learnt gain, and the graded ones also as a few learnt cosines.
    """
    hidden = inputs * parameters["gain"]
    if "frequency" in parameters:
        members, n_waves, n_graded, _ = parameters["frequency"].shape
        graded = inputs[:, None, :n_graded]
        angles = ops.multiply_add(parameters["phase"], graded, parameters["frequency"])
        waves = ops.cos(angles) * parameters["amplitude"]
        waves = waves.reshape(members, n_waves * n_graded, inputs.shape[2])
        hidden = ops.concatenate([hidden, waves], 1)
    layer = 0
    while (weight := parameters.get(f"weight {layer}")) is not None:
        hidden = ops.silu(ops.affine(parameters[f"bias {layer}"], weight, hidden))
        layer += 1
    return hidden


def head_outputs(
    ops: Operations, parameters: Parameters, hidden: Any, head: str
) -> tuple[Any, ...]:
    """The values that HEAD_OUTPUTS names, each of shape (members, components, rows)."""
    raw = ops.affine(parameters["bias out"], parameters["weight out"], hidden)
    first, *rest = ops.split(raw, len(HEAD_OUTPUTS[head]), 1)
    if head == "evidential":
        return first, *evidence_links(rest[0], rest[1], rest[2], ops.softplus)
    if head == "mixture":
        return first, variance_link(rest[0], ops.softplus), ops.log_softmax(rest[1], 1)
    return first, *(variance_link(spread, ops.softplus) for spread in rest)


def initial_parameters(
    head: str,
    n_members: int,
    sizes: tuple[int, ...],
    widths: tuple[int, int],
    cycles: float,
    rng: np.random.Generator,
) -> Parameters:
    """`widths` counts all inputs and the graded ones; `cycles` is the highest frequency."""
    n_inputs, n_graded = widths
    parameters = {"gain": np.ones((n_members, n_inputs, 1))}
    n_waves = min(5, 96 // n_graded) if n_graded else 0
    if n_waves:
        shape = n_members, n_waves, n_graded, 1
        octave = (np.arange(n_waves)[:, None, None] + rng.random(shape)) / n_waves
        parameters["frequency"] = 2 * np.pi * 0.1 * (10 * cycles) ** octave
        parameters["phase"] = 2 * np.pi * rng.random(shape)
        parameters["amplitude"] = np.full(shape, 0.4)
    components = COMPONENTS if head == "mixture" else 1
    layers = [n_inputs + n_waves * n_graded, *sizes, components * len(HEAD_OUTPUTS[head])]
    for name, (fan_in, fan_out) in zip([*range(len(sizes)), "out"], pairwise(layers), strict=True):
        gain = (0.1 if name == "out" else 1.0) / np.sqrt(fan_in)
        parameters[f"weight {name}"] = gain * rng.standard_normal((n_members, fan_out, fan_in))
        parameters[f"bias {name}"] = np.zeros((n_members, fan_out, 1))
    if head == "mixture":
        parameters["bias out"][:, :COMPONENTS, 0] = np.linspace(-0.3, 0.3, COMPONENTS)
    if head == "evidential":
        parameters["bias out"][:, 1:3, 0] = 1.0, 4.0
    return {name: values.astype(np.float32) for name, values in parameters.items()}
