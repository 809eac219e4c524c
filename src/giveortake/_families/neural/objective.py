"""What every head is trained on and judged by. Tensors have shape (members, components, rows)."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from giveortake._families.neural.heads import head_named
from giveortake._families.neural.heads.head import Normals, Operations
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
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_SQRT_HALF = math.sqrt(0.5)
# In standard deviations. Narrower, float32 loses F(high) − F(low), while the density times the
# width is right to 0.1% within three standard deviations.
_NARROWEST = 0.05
# In standard deviations. Farther out, erfc nears the smallest float32.
_FARTHEST = 10.0
# An interval that reaches this many standard deviations past its nearer end is as good as open.
_OPEN = 1e4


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
    grew too narrow, while the mean was still improving. That costs up to 3% of a real table's CRPS.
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


class Seen(NamedTuple):
    """What was seen of each row's latent value. Tensors have the shape (members, 1, rows)."""

    value: Tensor
    below: Tensor | None = None
    above: Tensor | None = None
    """How far its interval reaches each way, which may be infinite. None if no row has one."""
    trials: bool | None = None
    """If given, the three are a count's latent centre, the count, and its trials or exposure."""


def negative_log_likelihood(normals: Normals, seen: Seen) -> Tensor:
    """For each row: of the density of a value, or of the chance of an interval."""
    if seen.trials is not None:
        return -_of_counts(normals, seen)
    terms = _LogLikelihood.apply(normals.mean, normals.variance, *seen[:3])
    if normals.log_weight is None:
        return -terms
    terms = terms + normals.log_weight
    top = terms.detach().amax(1, keepdim=True)
    # exp is slow where it underflows, and what lies so far below the top adds nothing.
    return -top - (terms - top).clamp(min=-50).exp().sum(1, keepdim=True).log()


def _of_counts(normals: Normals, seen: Seen) -> Tensor:
    """The negative binomial's or the beta-binomial's log chance, as `Rate` has them."""
    assert seen.below is not None and seen.above is not None
    latent = (normals.mean + seen.value).double().clamp(-30, 30)
    count, size, shape = (
        seen.below.double(),
        seen.above.double(),
        1 / (normals.variance.double() + 1e-6),
    )

    def rising(start: Tensor | int, steps: Tensor) -> Tensor:
        return (start + steps).lgamma() - torch.as_tensor(start).lgamma()

    if seen.trials:
        hits, misses = shape * (1 + latent.exp()), shape * (1 + (-latent).exp())
        ways = rising(1, size) - rising(1, count) - rising(1, size - count)
        more = rising(hits, count) + rising(misses, size - count) - rising(hits + misses, size)
        return (ways + more).float()
    log_odds = latent + (size / shape).log()
    kernel = count * log_odds - (count + shape) * functional.softplus(log_odds)
    return (rising(shape, count) - rising(1, count) + kernel).float()


class _LogLikelihood(torch.autograd.Function):
    """Under one normal. Its derivatives are the moments of the normal inside the interval, which
    are cheaper than autograd's, and stay finite at open ends."""

    @staticmethod
    def forward(
        ctx: Any,
        mean: Tensor,
        variance: Tensor,
        value: Tensor,
        below: Tensor | None,
        above: Tensor | None,
    ) -> Tensor:
        inverse = variance.rsqrt()
        z = (value - mean) * inverse
        first, second = z, z * z
        terms = torch.add(inverse.log(), second, alpha=-0.5).sub_(_LOG_SQRT_2PI)
        if below is not None and above is not None:
            span = below + above
            terms += torch.where(span > 0, span, 1.0).log()
            width = span * inverse
            wide = width > _NARROWEST
            low = torch.addcmul(z, below, inverse, value=-1)
            high = torch.addcmul(z, above, inverse)
            inside = _truncated(low, high, width.clamp_(_NARROWEST, _OPEN))
            pairs = zip(inside, (terms, first, second), strict=True)
            terms, first, second = (torch.where(wide, *pair) for pair in pairs)
        ctx.save_for_backward(inverse, first, second)
        return terms

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inverse, first, second = ctx.saved_tensors
        scaled = gradient * inverse
        return scaled * first, (second - 1).mul_(scaled).mul_(inverse).mul_(0.5), None, None, None


def _truncated(low: Tensor, high: Tensor, width: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The log of a standard normal's chance of an interval, and its first two moments there."""
    # Mirrored so that it lies more above zero than below, where erfc keeps its digits.
    side = (low + high).sign_().add_(0.5).sign_()
    start = torch.maximum(low, -high).clamp_(min=-_OPEN / 2)
    # Far out, the normal falls off as an exponential of rate `start`. An interval there is worked
    # out at _FARTHEST, stretched to cover the same fall.
    near = start.clamp(max=_FARTHEST)
    stretch = (start / _FARTHEST).clamp_(min=1)
    far = torch.addcmul(near, width, stretch).clamp_(max=_FARTHEST + 2)
    near = near.clamp(min=-_FARTHEST)
    chance = (near * _SQRT_HALF).erfc_().sub_((far * _SQRT_HALF).erfc_()).mul_(0.5)
    at_near = near.square().mul_(-0.5).sub_(_LOG_SQRT_2PI).exp_().div_(chance)
    at_far = far.square().mul_(-0.5).sub_(_LOG_SQRT_2PI).exp_().div_(chance)
    beyond = (start - _FARTHEST).clamp_(min=0)
    squares = beyond * (beyond + 2 * _FARTHEST)
    first = (at_near - at_far).add_(beyond).mul_(side)
    second = (near * at_near).addcmul_(far, at_far, value=-1).add_(1).add_(squares)
    return chance.log_().sub_(squares, alpha=0.5).sub_(stretch.log_()), first, second
