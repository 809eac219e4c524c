"""The terms that are linear in their weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from giveortake._core.types import Array
from giveortake._data.scaler import Scaler
from giveortake._model.specification import Block, Prior, Term


@dataclass(frozen=True)
class Axes(Term):
    """The columns of a design, turned to axes along which they are all but orthogonal, so that
    their cross-products lose no digits."""

    design: Callable[[Array], Array]
    """From features to the matrix Φ."""
    offset: Array
    axes: Array
    """Shape (1 + columns, k): each axis, as weights of [1, Φ − offset]."""
    level: float
    """The value at weights of zero."""
    prior: Prior

    def at(self, features: Array) -> Block:
        columns = (self.design(features) - self.offset) @ self.axes[1:]
        columns += self.axes[0]
        return Block(columns, self.level)


class Basis(Protocol):
    """`raw(inputs) @ whitening` are columns whose weights are independent and alike a priori."""

    @property
    def scaler(self) -> Scaler: ...

    @property
    def whitening(self) -> Array:
        """It may have fewer rows than there are raw columns, and then reads the leading ones."""

    def raw(self, inputs: Array) -> Array: ...

    def prior(self, raw: Array) -> Array | float:
        """Each row's prior variance over the amplitude. The columns may carry only a part."""


class Process(Term):
    """A free intercept, and a Gaussian process on a basis, whose amplitude is learnt."""

    def __init__(self, basis: Basis, amplitude: float) -> None:
        self.basis = basis
        self.prior = Prior(np.append(0.0, np.ones(basis.whitening.shape[1])), amplitude, True)

    def at(self, features: Array) -> Block:
        raw = self.basis.raw(self.basis.scaler.transform(features))
        columns = np.ones((len(raw), len(self.prior.penalty)))
        np.matmul(raw, self.basis.whitening, out=columns[:, 1:])
        carried = np.einsum("ij,ij->i", columns[:, 1:], columns[:, 1:])
        return Block(columns, unspanned=np.maximum(self.basis.prior(raw) - carried, 0.0))
