"""The forward pass, written once for NumPy and PyTorch. Every array has the member first."""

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
    """bias + inputs @ weights, in that order of arguments."""
    multiply_add: Callable[[Any, Any, Any], Any]
    concatenate: Callable[..., Any]
    cos: Callable[[Any], Any]
    silu: Callable[[Any], Any]
    softplus: Callable[[Any], Any]
    log_softmax: Callable[[Any, int], Any]
    contiguous: Callable[[Any], Any]


def _silu(x: Array) -> Array:
    denominator = np.exp(-np.maximum(x, -700.0))
    denominator += 1
    return np.divide(x, denominator, out=denominator)


NUMPY = Operations(
    affine=lambda bias, inputs, weights: inputs @ weights + bias,
    multiply_add=lambda c, a, b: a * b + c,
    concatenate=np.concatenate,
    # float32 is several times faster here, and is what training used.
    cos=lambda x: np.cos(x.astype(np.float32)),
    silu=_silu,
    softplus=lambda x: np.logaddexp(x, 0.0),
    log_softmax=special.log_softmax,
    contiguous=np.ascontiguousarray,
)


def soft_clip(inputs: Array) -> Array:
    return inputs / np.hypot(1, inputs / _CLIP)


def hidden_features(ops: Operations, parameters: Parameters, inputs: Any) -> Any:
    """From (members, rows, inputs) to (members, rows, last hidden size).

    Each input enters with a learnt gain, and the graded ones also as a few learnt cosines.
    """
    members, rows = inputs.shape[:2]
    hidden = inputs * parameters["gain"]
    if "frequency" in parameters:
        graded = inputs[:, :, None, : parameters["frequency"].shape[-1]]
        angles = ops.multiply_add(parameters["phase"], graded, parameters["frequency"])
        waves = ops.cos(angles) * parameters["amplitude"]
        hidden = ops.concatenate(
            [hidden, waves.reshape(members, rows, waves.shape[2] * waves.shape[3])], -1
        )
    layer = 0
    while f"weight {layer}" in parameters:
        hidden = ops.silu(
            ops.affine(parameters[f"bias {layer}"], hidden, parameters[f"weight {layer}"])
        )
        layer += 1
    return hidden


def head_outputs(
    ops: Operations, parameters: Parameters, hidden: Any, head: str
) -> tuple[Any, ...]:
    """The values that HEAD_OUTPUTS names, each of shape (members, components, rows)."""
    raw = ops.affine(parameters["bias out"], hidden, parameters["weight out"])
    raw = ops.contiguous(raw.mT)
    size = raw.shape[1] // len(HEAD_OUTPUTS[head])
    first, *rest = (raw[:, at : at + size] for at in range(0, raw.shape[1], size))
    if head == "evidential":
        return first, *evidence_links(rest[0], rest[1], rest[2], ops.softplus)
    if head == "mixture":
        return first, variance_link(rest[0], ops.softplus), ops.log_softmax(rest[1], 1)
    return first, *(variance_link(spread, ops.softplus) for spread in rest)


def initial_parameters(
    head: str,
    n_members: int,
    sizes: tuple[int, ...],
    n_inputs: int,
    n_graded: int,
    rng: np.random.Generator,
) -> Parameters:
    parameters = {"gain": np.ones((n_members, 1, n_inputs))}
    n_waves = min(5, 96 // n_graded) if n_graded else 0
    if n_waves:
        shape = n_members, 1, n_waves, n_graded
        octave = (np.arange(n_waves)[:, None] + rng.random(shape)) / n_waves
        parameters["frequency"] = 2 * np.pi * 0.1 * 200**octave
        parameters["phase"] = 2 * np.pi * rng.random(shape)
        parameters["amplitude"] = np.full(shape, 0.4)
    components = COMPONENTS if head == "mixture" else 1
    widths = [n_inputs + n_waves * n_graded, *sizes, components * len(HEAD_OUTPUTS[head])]
    for name, (fan_in, fan_out) in zip([*range(len(sizes)), "out"], pairwise(widths), strict=True):
        gain = (0.1 if name == "out" else 1.0) / np.sqrt(fan_in)
        parameters[f"weight {name}"] = gain * rng.standard_normal((n_members, fan_in, fan_out))
        parameters[f"bias {name}"] = np.zeros((n_members, 1, fan_out))
    if head == "mixture":
        parameters["bias out"][..., :COMPONENTS] = np.linspace(-0.3, 0.3, COMPONENTS)
    if head == "evidential":
        parameters["bias out"][..., 1:3] = 1.0, 4.0
    return {name: values.astype(np.float32) for name, values in parameters.items()}
