"""One step of training, and one check of the held-out rows, for all members together."""

from __future__ import annotations

import torch
from torch import Tensor

from giveortake._core.types import Array
from giveortake._families.neural import passes
from giveortake._families.neural.course import OUTCOME_COLUMNS, Course
from giveortake._families.neural.likelihood import Seen
from giveortake._families.neural.network import Parameters
from giveortake._families.neural.objective import averaged, held_out_loss, normals_of, row_losses
from giveortake._families.neural.optimiser import Optimiser
from giveortake._families.neural.recipe import Recipe
from giveortake._targets.target import relaxation


class Trainer:
    """Batches have the shape (members, columns, rows)."""

    def __init__(
        self, recipe: Recipe, initial: Parameters, course: Course, device: torch.device
    ) -> None:
        self.recipe, self.course = recipe, course
        self.optimiser = Optimiser(initial, device)
        self._floor_kept = 1.0
        self._stretch = 1.0

    def step(self, batch: Tensor, rate: float) -> Tensor:
        """One update. Returns each member's loss."""
        parameters = self.optimiser.parameters
        trace = self._forward(parameters, batch)
        raw = trace.raw.requires_grad_()
        losses = row_losses(self.recipe, raw, self._seen(batch), self._floor(batch)).mean((1, 2))
        (by_raw,) = torch.autograd.grad(losses.sum(), raw)
        passes.backward(parameters, trace, by_raw, self.optimiser.gradients)
        self.optimiser.step(rate)
        return losses.detach()

    def judge(self, batch: Tensor) -> Array:
        """The held-out loss of each member's running average. It also eases the floor."""
        raw = self._forward(self.optimiser.views(self.optimiser.average), batch).raw
        normals, seen = normals_of(self.recipe, raw, self._floor(batch)), self._seen(batch)
        least, weights = batch[:, -2:-1], batch[:, -1:]
        if self.course.has_floor:
            errors = ((seen.value - averaged(normals, normals.mean)) / (least + 1e-9)).square()
            ratios = (errors * weights).sum((1, 2)) / weights.sum((1, 2))
            self._floor_kept = relaxation(float(ratios.nanmean().nan_to_num(1.0)))
        losses, self._stretch = held_out_loss(normals, seen, weights, self._stretch)
        return losses.cpu().double().numpy()

    def _forward(self, parameters: Parameters, batch: Tensor) -> passes.Trace:
        n_inputs = self.course.n_inputs
        return passes.forward(parameters, batch[:, :n_inputs], batch[:, n_inputs:-OUTCOME_COLUMNS])

    def _seen(self, batch: Tensor) -> Seen:
        value, below, above, _, _ = batch[:, -OUTCOME_COLUMNS:].split(1, 1)
        return Seen(value, below, above) if self.course.has_intervals else Seen(value)

    def _floor(self, batch: Tensor) -> Tensor | None:
        return (batch[:, -2:-1] * self._floor_kept).square() if self.course.has_floor else None
