"""Output layers whose parameters are valid by construction."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from giveortake._core.links import evidence_links, variance_link
from giveortake._core.types import Array
from giveortake._losses import full_precision
from giveortake.distributions import Normal, NormalInverseGamma


def _to_numpy(tensor: Tensor) -> Array:
    return tensor.detach().cpu().double().squeeze(-1).numpy()


class GaussianOutput(NamedTuple):
    """Tensors of shape (..., n_targets)."""

    mean: Tensor
    variance: Tensor

    def to_distribution(self) -> Normal:
        """The same as a `giveortake.distributions` object. One target loses its axis."""
        return Normal(_to_numpy(self.mean), _to_numpy(self.variance) ** 0.5)


class EvidentialOutput(NamedTuple):
    """Tensors of shape (..., n_targets)."""

    gamma: Tensor
    nu: Tensor
    alpha: Tensor
    beta: Tensor

    def to_distribution(self) -> NormalInverseGamma:
        """The same as a `giveortake.distributions` object. One target loses its axis."""
        return NormalInverseGamma(*map(_to_numpy, self))


class GaussianHead(torch.nn.Module):
    """Maps features of shape (..., in_features) to a mean and a variance for each target.

    Examples
    --------
    >>> GaussianHead(16)(torch.zeros(5, 16)).variance.shape
    torch.Size([5, 1])
    """

    def __init__(self, in_features: int, n_targets: int = 1) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(in_features, 2 * n_targets)

    def forward(self, features: Tensor) -> GaussianOutput:
        mean, spread = full_precision(self.linear(features)).chunk(2, -1)
        return GaussianOutput(mean, variance_link(spread, softplus))


class EvidentialHead(torch.nn.Module):
    """Maps features of shape (..., in_features) to γ, ν > 0, α > 1 and β > 0 for each target.

    Examples
    --------
    >>> EvidentialHead(16, n_targets=2)(torch.zeros(5, 16)).to_distribution()
    NormalInverseGamma(shape=(5, 2))
    """

    def __init__(self, in_features: int, n_targets: int = 1) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(in_features, 4 * n_targets)

    def forward(self, features: Tensor) -> EvidentialOutput:
        gamma, nu, alpha, beta = full_precision(self.linear(features)).chunk(4, -1)
        return EvidentialOutput(gamma, *evidence_links(nu, alpha, beta, softplus))
