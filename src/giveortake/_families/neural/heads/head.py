"""What a head must say: how a network's raw outputs become weighted normals.

That alone lets it train on values and on intervals, be judged, and predict. Arrays have the shape
(members, outputs or components, rows). A saved model predicts without PyTorch, so a head imports
it only inside a loss.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.types import Array


class Operations(NamedTuple):
    """What NumPy and PyTorch spell differently."""

    exp: Callable[[Any], Any]
    softplus: Callable[[Any], Any]
    log_softmax: Callable[[Any], Any]
    """Over the components."""
    constant: Callable[[Array, Any], Any]
    """The first argument, as an array of the second's kind."""
    split: Callable[[Any, int], Any]
    """The outputs in so many equal parts."""


def _softplus(values: Array) -> Array:
    return np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))


def _log_softmax(values: Array) -> Array:
    shifted = values - values.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _split(values: Array, parts: int) -> list[Array]:
    size = values.shape[1] // parts
    return [values[:, start : start + size] for start in range(0, values.shape[1], size)]


NUMPY = Operations(
    exp=np.exp,
    softplus=_softplus,
    log_softmax=_log_softmax,
    constant=lambda values, _: values,
    split=_split,
)


class Normals(NamedTuple):
    """Arrays that broadcast to (members, components, rows)."""

    mean: Any
    variance: Any
    log_weight: Any = None
    """None for a single component."""


class Head(ABC):
    start: tuple[float, ...]
    """Each raw output before training."""
    losses: tuple[str, ...] = ("beta_nll", "nll")
    penalties: tuple[str, ...] = ()
    has_noise = True
    """If not, held-out errors give all rows one noise."""

    @abstractmethod
    def normals(self, ops: Operations, raw: Any) -> Normals:
        """The distribution of the standardised latent value."""

    @abstractmethod
    def parameters(self, raw: Array, centre: float, scale: float) -> dict[str, Array]:
        """Its outputs by name, in the target's units."""

    def normals_in_training(self, ops: Operations, raw: Any) -> Normals:
        return self.normals(ops, raw)

    def own_loss(self, ops: Operations, raw: Any, y: Any, name: str) -> Any:
        """Each ordinary value's loss, where that is not the likelihood of `normals`."""
        return None

    def penalty(self, ops: Operations, raw: Any, y: Any, name: str) -> Any:
        """Each ordinary value's cost under one of `penalties`."""
        raise NotImplementedError
