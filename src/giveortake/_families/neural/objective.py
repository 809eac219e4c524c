"""What every head is trained on and judged by. Tensors have shape (members, components, rows)."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional

from giveortake._families.neural.heads import head_named
from giveortake._families.neural.heads.head import Normals, Operations
from giveortake._families.neural.likelihood import Seen, negative_log_likelihood
from giveortake._families.neural.recipe import Recipe

TORCH = Operations(
    exp=torch.exp,
    softplus=functional.softplus,
    log_softmax=lambda values: values.log_softmax(1),
    constant=lambda values, like: like.new_tensor(values),
    split=lambda values, parts: values.chunk(parts, 1),
)
# Rows count by their variance to this power, so that a network does not give up on hard regions.
# At the usual 0.5, the quiet regions are learnt less well.
_BETA = 0.25
# The spread is tried this much narrower and wider than the stretch that did best last time.
_STRETCH_STEP = 1.3
# Calibration would not trust a stretch outside these.
_LEAST_STRETCH, _MOST_STRETCH = 0.5, 4.0
# A loss beyond this, 3.5 standard deviations out, grows as its logarithm, so that a single wild
# row does not decide when to stop.
_WILD_LOSS = 6.0


def normals_of(recipe: Recipe, raw: Tensor, floor: Tensor | None) -> Normals:
    """`floor` is added to every variance, so that ties cannot draw density spikes."""
    normals = head_named(recipe.head).normals_in_training(TORCH, raw)
    return normals if floor is None else normals._replace(variance=normals.variance + floor)


def row_losses(recipe: Recipe, raw: Tensor, seen: Seen, floor: Tensor | None) -> Tensor:
    """The training loss, of shape (members, 1, rows)."""
    head, normals = head_named(recipe.head), normals_of(recipe, raw, floor)
    loss = head.own_loss(TORCH, raw, seen.value, recipe.loss) if seen.below is None else None
    if loss is None:
        loss = negative_log_likelihood(normals, seen)
    if recipe.penalty:
        loss = loss + recipe.penalty_strength * head.penalty(TORCH, raw, seen.value, recipe.penalty)
    if recipe.loss in ("auto", "beta_nll"):
        with torch.no_grad():
            emphasis = averaged(normals, normals.variance.log()).mul_(_BETA).exp_()
            emphasis /= emphasis.mean(2, keepdim=True)
        loss = loss * emphasis
    return loss


def held_out_loss(
    normals: Normals, seen: Seen, weights: Tensor, stretch: float
) -> tuple[Tensor, float]:
    """Each member's mean loss at the common stretch of the spread that suits them best, and that
    stretch. The search starts at `stretch`.

    Calibration will apply such a stretch; without it, training would stop as soon as the spread
    grew too narrow, while the mean was still improving.
    """

    def at(factor: float) -> Tensor:
        stretched = normals._replace(variance=normals.variance * factor**2)
        loss = negative_log_likelihood(stretched, seen)
        tamed = loss.clamp(max=_WILD_LOSS) + (loss - _WILD_LOSS).clamp(min=0.0).log1p()
        return (tamed * weights).sum((1, 2)) / weights.sum((1, 2))

    narrower, same, wider = (at(stretch * _STRETCH_STEP**power) for power in (-1, 0, 1))
    # The lowest point of a parabola through the three, in steps of the stretch.
    slopes, bends = (wider - narrower) / 2, wider + narrower - 2 * same
    slope, bend = float(slopes.nanmedian()), float(bends.nanmedian())
    move = -slope / bend if bend > abs(slope) else -math.copysign(1.0, slope)
    best = min(max(stretch * _STRETCH_STEP**move, _LEAST_STRETCH), _MOST_STRETCH)
    move = math.log(best / stretch, _STRETCH_STEP)
    return same + move * slopes + move**2 / 2 * bends, best


def averaged(normals: Normals, values: Tensor) -> Tensor:
    """The weighted mean over the components."""
    if normals.log_weight is None:
        return values
    return (values * normals.log_weight.exp()).sum(1, keepdim=True)
