"""What each head is trained on and judged by. Tensors have shape (members, components, rows)."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from giveortake import nn
from giveortake._families.neural.network import Operations
from giveortake._families.neural.recipe import Recipe

TORCH = Operations(
    affine=torch.baddbmm,
    multiply_add=torch.addcmul,
    concatenate=torch.cat,
    split=torch.chunk,
    cos=torch.cos,
    silu=functional.silu,
    softplus=functional.softplus,
    log_softmax=torch.log_softmax,
)
_BETA = 0.25
_STRETCHES = (0.5, 0.7, 1.0, 1.3, 1.7, 2.2, 3.0, 4.0)


def row_losses(recipe: Recipe, outputs: tuple[Tensor, ...], y: Tensor, floor: Tensor) -> Tensor:
    """The training loss, of shape (members, 1, rows). `floor` is the least variance."""
    if recipe.head == "point":
        return 0.5 * (y - outputs[0]).square()
    if recipe.loss == "sos":
        loss = nn.evidential_sos(*nn.EvidentialOutput(*outputs), y, reduction="none")
    else:
        loss = _nll(recipe.head, outputs, y, floor)
    if recipe.penalty == "residual":
        loss = loss + recipe.penalty_strength * (y - outputs[0]).square() / outputs[1]
    elif recipe.penalty:
        cost = nn.evidence_penalty(
            *nn.EvidentialOutput(*outputs), y, kind=recipe.penalty, reduction="none"
        )
        loss = loss + recipe.penalty_strength * cost
    if recipe.loss in ("auto", "beta_nll"):
        with torch.no_grad():
            emphasis = (_BETA * _log_variance(recipe.head, outputs, floor)).exp()
            emphasis /= emphasis.mean(2, keepdim=True)
        loss = loss * emphasis
    return loss


def held_out_loss(
    head: str, outputs: tuple[Tensor, ...], y: Tensor, floor: Tensor, weights: Tensor
) -> Tensor:
    """Each member's mean NLL, at whichever common stretch of the spread suits the members best.

    Calibration will apply such a stretch; without it, training would stop as soon as the spread
    grew too narrow, while the mean was still improving.
    """

    def mean(values: Tensor) -> Tensor:
        return (values * weights).sum((1, 2)) / weights.sum((1, 2))

    if head == "point":
        return 0.5 * (2 * math.pi * math.e * mean((y - outputs[0]).square()) + 1e-30).log()
    spread = 3 if head == "evidential" else 1
    losses = []
    for stretch in _STRETCHES:
        stretched = (*outputs[:spread], outputs[spread] * stretch**2, *outputs[spread + 1 :])
        # The logarithm keeps a single wild row from deciding when to stop.
        loss = _nll(head, stretched, y, floor)
        losses.append(mean(loss.clamp(max=6.0) + (loss - 6.0).clamp(min=0.0).log1p()))
    table = torch.stack(losses)
    return table[table.nanmean(1).nan_to_num(math.inf).argmin()]


def predicted_mean(head: str, outputs: tuple[Tensor, ...]) -> Tensor:
    return (outputs[0] * outputs[2].exp()).sum(1, True) if head == "mixture" else outputs[0]


def _nll(head: str, outputs: tuple[Tensor, ...], y: Tensor, floor: Tensor) -> Tensor:
    if head == "evidential":
        return nn.evidential_nll(*nn.EvidentialOutput(*outputs), y, reduction="none")
    if head == "gaussian":
        return nn.gaussian_nll(outputs[0], outputs[1], y, reduction="none")
    mean, variance, log_weight = outputs
    variance = variance + floor
    terms = torch.add(log_weight, variance.log() + (y - mean).square() / variance, alpha=-0.5)
    return 0.5 * math.log(2 * math.pi) - terms.logsumexp(1, keepdim=True)


def _log_variance(head: str, outputs: tuple[Tensor, ...], floor: Tensor) -> Tensor:
    if head == "evidential":
        _, nu, alpha, beta = outputs
        return (beta * (1 + 1 / nu) / alpha).log()
    if head == "gaussian":
        return outputs[1].log()
    return (outputs[2].exp() * (outputs[1] + floor).log()).sum(1, keepdim=True)
