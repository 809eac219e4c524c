"""The members' layers: how they start, and their forward pass in NumPy.

Each input enters through a learnt gate. The graded ones also enter as a few learnt cosines, and a
level of many-level text as a few learnt numbers. Every array has the member first.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from giveortake._core.records import record
from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake._families.neural.inputs import Batch, Inputs

Parameters = dict[str, Any]

# Cosines for each graded input, and for all together: more would outweigh the hidden layers.
_WAVES, _ALL_WAVES = 5, 96
# In cycles for each standard deviation of an input. The slowest cosine is nearly a straight line.
_SLOWEST_WAVE = 0.1
# The cosines start weaker than the inputs, so that the smooth part is learnt first.
_WAVE_GATE = 0.4
# Numbers for each level: enough for a height, a slope and two bends.
_EMBEDDING_SIZE = 4
# The output layer starts small, so that every member begins near the head's own start.
_OUTPUT_GAIN = 0.1
# So many rows at a time keep every member's layers in the cache.
_TILE_ROWS = 128
# BLAS rounds the rows at a ragged edge in another way. Padded to whole vectors, a row's outputs do
# not depend on the rows beside it.
_VECTOR_ROWS = 16


def layer_names(parameters: Parameters) -> list[str]:
    return [name.removeprefix("weight ") for name in parameters if name.startswith("weight ")]


def initial_parameters(
    start: tuple[float, ...],
    n_members: int,
    sizes: tuple[int, ...],
    inputs: Inputs,
    cycles: float,
    rng: np.random.Generator,
) -> Parameters:
    """`start` holds the raw outputs to begin at, and `cycles` is the highest frequency."""
    parameters, gates = {}, [np.ones(inputs.width)]
    n_graded = inputs.scaler.n_graded
    n_waves = min(_WAVES, _ALL_WAVES // n_graded) if n_graded else 0
    if n_waves:
        shape = n_members, n_waves, n_graded, 1
        octave = (np.arange(n_waves)[:, None, None] + rng.random(shape)) / n_waves
        parameters["frequency"] = 2 * np.pi * _SLOWEST_WAVE * (cycles / _SLOWEST_WAVE) ** octave
        parameters["phase"] = 2 * np.pi * rng.random(shape)
        gates.append(np.full(n_waves * n_graded, _WAVE_GATE))
    if inputs.coded:
        parameters["embedding"] = np.zeros((n_members, _EMBEDDING_SIZE, inputs.n_places))
        gates.append(np.ones(_EMBEDDING_SIZE * len(inputs.coded)))
    parameters["gate"] = np.tile(np.concatenate(gates), (n_members, 1, 1))
    widths = [parameters["gate"].shape[2], *sizes, len(start)]
    for name, (fan_in, fan_out) in zip([*range(len(sizes)), "out"], pairwise(widths), strict=True):
        gain = (_OUTPUT_GAIN if name == "out" else 1.0) / np.sqrt(fan_in)
        parameters[f"weight {name}"] = gain * rng.standard_normal((n_members, fan_out, fan_in))
        parameters[f"bias {name}"] = np.zeros((n_members, fan_out, 1))
    parameters["bias out"][:, :, 0] = start
    return {name: values.astype(np.float32) for name, values in parameters.items()}


@record("network layers")
@dataclass(frozen=True)
class Network:
    """Trained members, with their gates multiplied into the first layer."""

    hidden: list[Array]
    """Each of shape (members, units, inputs + 1). The last input is 1."""
    output: Array
    """The same for the outputs. Its type of float is the one that the pass computes in."""
    waves: Array | None = None
    """Frequencies and phases, of shape (2, members, waves, graded inputs, 1)."""
    embedding: Array | None = None
    """Shape (members, size, places)."""

    @classmethod
    def of(cls, parameters: Parameters) -> Network:
        gated = parameters | {"weight 0": parameters["weight 0"] * parameters["gate"]}
        *hidden, output = (
            np.concatenate([gated[f"weight {name}"], gated[f"bias {name}"]], 2)
            for name in layer_names(parameters)
        )
        waves = None
        if "frequency" in parameters:
            waves = np.stack([parameters["frequency"], parameters["phase"]])
        return cls(hidden, output, waves, parameters.get("embedding"))

    @property
    def n_members(self) -> int:
        return len(self.output)

    def only(self, members: Array | slice) -> Network:
        return Network(
            [layer[members] for layer in self.hidden],
            self.output[members],
            None if self.waves is None else self.waves[:, members],
            None if self.embedding is None else self.embedding[members],
        )

    def in_half_precision(self) -> Network:
        """With the bulk of its numbers stored in two bytes each."""
        embedding = None if self.embedding is None else self.embedding.astype(np.float16)
        hidden = [layer.astype(np.float16) for layer in self.hidden]
        return replace(self, hidden=hidden, embedding=embedding)

    def outputs(self, batch: Batch) -> Array:
        """Shape (members, outputs, rows)."""
        n_rows = len(batch.values)
        result = np.empty((*self.output.shape[:2], n_rows), self.output.dtype)
        for rows, features in self._tiles(batch):
            result[..., rows] = (self.output @ features)[..., : rows.stop - rows.start]
        return result

    def features(self, batch: Batch) -> Array:
        """The last hidden layer, of shape (members, units, rows)."""
        tiles = self._tiles(batch)
        return np.concatenate([tile[:, :-1, : r.stop - r.start].copy() for r, tile in tiles], 2)

    def _tiles(self, batch: Batch) -> Iterator[tuple[slice, Array]]:
        """Each tile's rows and its last hidden layer, which the next tile overwrites."""
        layers: list[Array] = []
        for rows in row_blocks(len(batch.values), _TILE_ROWS):
            tile = batch.take(rows).padded(_VECTOR_ROWS)
            if not layers or layers[0].shape[2] != len(tile.values):
                layers = self._buffers(len(tile.values))
            self._fill(tile, layers[0])
            for weights, (below, above) in zip(self._negated, pairwise(layers), strict=True):
                # SiLU(x) = x / (1 + exp(−x)). NumPy's exp is twice as fast as its tanh.
                negative = weights @ below
                with np.errstate(over="ignore"):
                    divisor = np.exp(negative)
                np.subtract(-1, divisor, out=divisor)
                np.divide(negative, divisor, out=above[:, :-1])
            yield rows, layers[-1]

    def _buffers(self, n_rows: int) -> list[Array]:
        """Room for the inputs of each layer."""
        buffers = []
        for layer in (*self.hidden, self.output):
            buffers.append(np.empty((self.n_members, layer.shape[2], n_rows), self.output.dtype))
            buffers[-1][:, -1] = 1
        return buffers

    def _fill(self, tile: Batch, first: Array) -> None:
        """Write the first layer's inputs: the values, their cosines, then the embedded levels."""
        values = np.ascontiguousarray(tile.values.T, first.dtype)
        end = len(values)
        first[:, :end] = values
        if self.waves is not None:
            frequency, phase = self.waves
            angles = frequency * values[: frequency.shape[2]]
            angles += phase
            # float32 is several times faster here, and is what training used.
            angles = angles.astype(np.float32, copy=False)
            angles = angles.reshape(self.n_members, frequency[0].size, len(tile.values))
            start, end = end, end + angles.shape[1]
            np.cos(angles, out=first[:, start:end])
        if self._embedding is not None:
            first[:, end:-1] = self._embedding[:, :, tile.levels.T].reshape(first[:, end:-1].shape)

    @cached_property
    def _negated(self) -> list[Array]:
        return [-layer.astype(self.output.dtype) for layer in self.hidden]

    @cached_property
    def _embedding(self) -> Array | None:
        return None if self.embedding is None else self.embedding.astype(self.output.dtype)
