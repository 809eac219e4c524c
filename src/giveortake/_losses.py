"""Losses. Each takes the prediction first and the target last, and works in float32 at least."""

from __future__ import annotations

import math

try:
    import torch
    from torch import Tensor
except ModuleNotFoundError as error:
    raise ImportError(
        "Training networks needs PyTorch: install giveortake with its [torch] extra."
    ) from error

PENALTIES = ("amini2019", "amini2020", "meinert2023")


def gaussian_nll(
    mean: Tensor,
    variance: Tensor,
    target: Tensor,
    beta: float = 0.0,
    *,
    residual_penalty: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """½(ln 2πσ² + r²/σ²), with r = target − mean.

    `beta` multiplies each row's loss by the detached σ^(2β) (β-NLL, Seitzer et al. 2022), which
    keeps a network from giving up on hard regions. `residual_penalty` adds that multiple of
    r²/σ²; at 1 it inflates σ by √3. `reduction` is "mean", "sum" or "none".

    Examples
    --------
    >>> gaussian_nll(torch.zeros(3), torch.ones(3), torch.zeros(3))
    tensor(0.9189)
    """
    residual, variance = _residual(mean, target, variance)
    loss = 0.5 * torch.log(2 * math.pi * variance)
    loss = loss + (0.5 + residual_penalty) * residual.square() / variance
    return _reduce(loss * variance.detach() ** beta if beta else loss, reduction)


def evidential_nll(
    gamma: Tensor,
    nu: Tensor,
    alpha: Tensor,
    beta: Tensor,
    target: Tensor,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The negative log density of the Student-t with 2α degrees of freedom, location γ and
    squared scale β(1 + ν)/(να) (Amini et al. 2020)."""
    residual, nu, alpha, beta = _residual(gamma, target, nu, alpha, beta)
    spread = 2 * beta * (1 + 1 / nu)
    loss = 0.5 * torch.log(math.pi * spread) - _log_gamma_ratio(alpha)
    return _reduce(loss + (alpha + 0.5) * torch.log1p(residual.square() / spread), reduction)


def evidential_sos(
    gamma: Tensor,
    nu: Tensor,
    alpha: Tensor,
    beta: Tensor,
    target: Tensor,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The sum-of-squares loss Γ(α − ½)/(4Γ(α)ν√β) · (2β(1 + ν) + (2α − 1)νr²)
    (Amini et al. 2019)."""
    residual, nu, alpha, beta = _residual(gamma, target, nu, alpha, beta)
    factor = torch.exp(-_log_gamma_ratio(alpha - 0.5)) / (4 * beta.sqrt())
    return _reduce(factor * (2 * beta * (1 + 1 / nu) + (2 * alpha - 1) * residual**2), reduction)


def evidence_penalty(
    gamma: Tensor,
    nu: Tensor,
    alpha: Tensor,
    beta: Tensor,
    target: Tensor,
    *,
    kind: str = "amini2020",
    power: int = 1,
    reduction: str = "mean",
) -> Tensor:
    """The cost of evidence where the prediction is wrong, with p = `power` (1 or 2).

    `kind` is "amini2019" for |r|^p (2α + ν), "amini2020" for |r|^p (2ν + α), or "meinert2023"
    for the latter with r divided by the Student-t scale.
    """
    if kind not in PENALTIES or power not in (1, 2):
        raise ValueError(f"kind must be in {PENALTIES} and power 1 or 2; got {kind!r}, {power}.")
    residual, nu, alpha, beta = _residual(gamma, target, nu, alpha, beta)
    if kind == "meinert2023":
        residual = residual * torch.rsqrt(beta * (1 + 1 / nu) / alpha)
    evidence = 2 * alpha + nu if kind == "amini2019" else 2 * nu + alpha
    return _reduce(residual.abs() ** power * evidence, reduction)


def full_precision(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _residual(location: Tensor, target: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
    """target − location, never broadcast into a square, and the other parameters."""
    if location.shape == (*target.shape, 1):
        target = target.unsqueeze(-1)
    for tensor in (target, *(other for other in others if other.ndim)):
        if tensor.shape != location.shape:
            raise ValueError(
                f"The prediction has shape {tuple(location.shape)}, but the target or another "
                f"parameter has {tuple(tensor.shape)}."
            )
    return full_precision(target) - full_precision(location), *map(full_precision, others)


def _log_gamma_ratio(a: Tensor) -> Tensor:
    """ln Γ(a + ½) − ln Γ(a). For large a the two cancel in float32, so a series takes over."""
    small, large = a.clamp(max=31.0), a.clamp(min=29.0)
    series = 0.5 * large.log() - (1 / 8 - (1 / 192) / large**2) / large
    return torch.where(a < 30, torch.lgamma(small + 0.5) - torch.lgamma(small), series)


def _reduce(loss: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none'; got {reduction!r}.")
    return loss if reduction == "none" else loss.mean() if reduction == "mean" else loss.sum()
