"""The one training loop: every head, and all members in one batched pass."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from giveortake import nn  # noqa: F401  (says how to get PyTorch, if it is missing)

# isort: split
import torch
from torch import Tensor

from giveortake._core.messages import progress
from giveortake._core.types import Array
from giveortake._families.neural.network import Parameters, head_outputs, hidden_features
from giveortake._families.neural.objective import TORCH, held_out_loss, predicted_mean, row_losses
from giveortake._families.neural.optimiser import Optimiser
from giveortake._families.neural.recipe import Recipe
from giveortake._targets.target import relaxation

_RATE = 0.02
_CHECKS = 25
_PATIENCE = 8
_WARM_UP = 0.05


@dataclass(frozen=True)
class Course:
    """Tables have the columns: inputs, target, least std, weight."""

    blocks: Iterator[tuple[Array, Array]]
    held_out: Array
    """Shape (members, rows, columns), padded with rows of weight zero."""
    steps: int


class Trainer:
    def __init__(self, recipe: Recipe, initial: Parameters) -> None:
        self.recipe, self.device = recipe, _device(recipe.device)
        self.optimiser = Optimiser(initial, self.device)
        self._floor_kept = 1.0

    def step(self, batch: Tensor, rate: float) -> Tensor:
        """One update on a batch of shape (members, rows, columns). Returns each member's loss."""
        outputs, y, floor = self._forward(self.optimiser.parameters, batch)
        losses = row_losses(self.recipe, outputs, y, floor).mean((1, 2))
        self.optimiser.step(losses.sum(), rate)
        return losses.detach()

    @torch.no_grad()
    def judge(self, rows: Tensor) -> Array:
        """The held-out loss of each member's running average. It also eases the floor."""
        outputs, y, floor = self._forward(self.optimiser.views(self.optimiser.average), rows)
        weights, least = rows[:, None, :, -1], rows[:, None, :, -2]
        if least.any():
            errors = ((y - predicted_mean(self.recipe.head, outputs)) / (least + 1e-9)).square()
            ratios = (errors * weights).sum((1, 2)) / weights.sum((1, 2))
            self._floor_kept = relaxation(float(ratios.nanmean().nan_to_num(1.0)))
        return held_out_loss(self.recipe.head, outputs, y, floor, weights).cpu().double().numpy()

    def _forward(self, parameters: Parameters, rows: Tensor) -> tuple[Any, Tensor, Tensor]:
        columns = rows.mT.contiguous()
        hidden = hidden_features(TORCH, parameters, columns[:, :-3])
        outputs = head_outputs(TORCH, parameters, hidden, self.recipe.head)
        return outputs, columns[:, -3:-2], (columns[:, -2:-1] * self._floor_kept).square()


def train(recipe: Recipe, initial: Parameters, course: Course) -> tuple[Parameters, dict[str, Any]]:
    """The parameters at the check where the members did best, and the history of training.

    It runs in a thread of its own. That thread can flush denormal numbers, which otherwise slow
    a step severalfold on some processors, and it is outside any no_grad or autocast block.
    """
    cancelled = threading.Event()
    with ThreadPoolExecutor(1, initializer=torch.set_flush_denormal, initargs=(True,)) as pool:
        try:
            run = contextvars.copy_context().run
            return pool.submit(run, _train, recipe, initial, course, cancelled).result()
        finally:
            cancelled.set()


def _train(
    recipe: Recipe, initial: Parameters, course: Course, cancelled: threading.Event
) -> tuple[Parameters, dict[str, Any]]:
    trainer = Trainer(recipe, initial)
    held_out = torch.from_numpy(course.held_out).to(trainer.device)
    judged = course.held_out[..., -1].sum(1) > 0
    best, best_check, recent = trainer.optimiser.average.clone(), 0, []
    steps: list[int] = []
    training_losses, held_losses = [], []
    start, reason = time.perf_counter(), "the schedule was complete"
    for step, batch in enumerate(_batches(course, trainer.device)):
        if cancelled.is_set():
            raise InterruptedError
        clock = (time.perf_counter() - start) / max(recipe.deadline - start, 1e-3)
        # The first steps pay for warming up, and should not count as falling behind.
        done = max((step + 1) / course.steps, min(clock * min(step / 20, 1), 1.0))
        rate = _RATE * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP) + 1 / course.steps)
        recent.append(trainer.step(batch, rate))
        if done * _CHECKS < len(steps) + 1:
            continue
        steps.append(step + 1)
        training_losses.append(torch.stack(recent).mean(0).cpu().double().numpy())
        held_losses.append(trainer.judge(held_out))
        recent.clear()
        progress("Training the networks", done)
        healthy = _healthy(np.array(training_losses), np.array(held_losses), judged)
        if not (healthy & judged).any():
            break
        best_check = int(np.argmin(np.array(held_losses)[:, healthy & judged].mean(1)))
        if best_check == len(steps) - 1 or len(steps) == 1:
            best, kept_check = trainer.optimiser.average.clone(), best_check
        if len(steps) - 1 - best_check >= _PATIENCE:
            reason = "the held-out loss had stopped improving"
            break
        if done >= 1:
            reason = reason if step + 1 >= course.steps else "the time was up"
            break
    if not (healthy & judged).any():
        raise ValueError("Every network diverged. Try the default loss and penalty.")
    history = {
        "step": np.array(steps),
        "training_loss": np.array(training_losses),
        "held_out_loss": np.array(held_losses),
        "best_step": steps[kept_check],
        "stop_reason": reason,
        "diverged": np.flatnonzero(~healthy).tolist(),
    }
    return {k: v.cpu().numpy().copy() for k, v in trainer.optimiser.views(best).items()}, history


def _healthy(training: Array, held_out: Array, judged: Array) -> Array:
    """A member has diverged once a loss of its is not finite."""
    return np.isfinite(training).all(0) & (np.isfinite(held_out).all(0) | ~judged)


def _batches(course: Course, device: torch.device) -> Iterator[Tensor]:
    for table, orders in course.blocks:
        rows = torch.from_numpy(table).to(device)
        for order in torch.from_numpy(orders).to(device):
            yield rows.index_select(0, order.flatten()).view(*order.shape, -1)


def _device(name: str) -> torch.device:
    try:
        device = torch.device(
            ("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name
        )
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"The device {name!r} cannot be used: {error}") from None
    return device
