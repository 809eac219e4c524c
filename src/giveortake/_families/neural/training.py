"""The one training loop, for every head: on which device and in which thread it runs."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from giveortake import _losses  # noqa: F401  (says how to get PyTorch, if it is missing)

# isort: split
import torch
from torch import Tensor

from giveortake._core.messages import progress
from giveortake._core.types import Array
from giveortake._families.neural import passes
from giveortake._families.neural.course import OUTCOME_COLUMNS, Course
from giveortake._families.neural.network import Parameters
from giveortake._families.neural.objective import (
    Seen,
    averaged,
    held_out_loss,
    normals_of,
    row_losses,
)
from giveortake._families.neural.optimiser import Optimiser
from giveortake._families.neural.recipe import Recipe
from giveortake._families.neural.schedule import History, Schedule
from giveortake._targets.target import relaxation

# Values of the table that are gathered at once: several steps' worth, but within the cache.
_GATHERED_VALUES = 2**17


def train(recipe: Recipe, initial: Parameters, course: Course) -> tuple[Parameters, dict[str, Any]]:
    """The parameters at the check where the members did best, and the history of training.

    It runs in a thread of its own. That thread can flush denormal numbers, which otherwise slow
    a step severalfold on some processors, and it is outside any no_grad or autocast block.
    """
    device, cancelled = device_named(recipe.device), threading.Event()
    with ThreadPoolExecutor(1, initializer=_prepare_thread, initargs=(device,)) as pool:
        try:
            run = contextvars.copy_context().run
            return pool.submit(run, _train, recipe, initial, course, device, cancelled).result()
        finally:
            cancelled.set()


def device_named(name: str) -> torch.device:
    """CUDA's current device belongs to a thread, so a plain "cuda" is pinned to the caller's."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"The device {name!r} cannot be used: {error}") from None


def _prepare_thread(device: torch.device) -> None:
    torch.set_flush_denormal(True)
    if device.type == "cuda":
        torch.cuda.set_device(device)


def _train(
    recipe: Recipe,
    initial: Parameters,
    course: Course,
    device: torch.device,
    cancelled: threading.Event,
) -> tuple[Parameters, dict[str, Any]]:
    trainer, history = Trainer(recipe, initial, course, device), History()
    held_out = torch.from_numpy(course.held_out).to(device).mT.contiguous()
    best, best_step = trainer.optimiser.average.clone(), 0
    schedule, recent = Schedule(recipe, course.steps), []
    for batch in _batches(course, device):
        if cancelled.is_set():
            raise InterruptedError
        recent.append(trainer.step(batch, schedule.next_rate()))
        if not schedule.wants_check(history):
            continue
        history.steps.append(schedule.step)
        history.training.append(torch.stack(recent).mean(0).cpu().double().numpy())
        history.held_out.append(trainer.judge(held_out))
        recent.clear()
        progress("Training the networks", schedule.done)
        if not history.healthy.any():
            raise ValueError("Every network diverged. Try the default loss and penalty.")
        if not history.checks_since_best:
            best, best_step = trainer.optimiser.average.clone(), schedule.step
        reason = schedule.reason_to_stop(history)
        if reason:
            break
        schedule.hurry_if_stalled(history)
    parameters = trainer.optimiser.views(best)
    as_arrays = {name: values.cpu().numpy().copy() for name, values in parameters.items()}
    return as_arrays, history.as_dict(best_step, reason)


def _batches(course: Course, device: torch.device) -> Iterator[Tensor]:
    """Each of shape (members, columns, rows)."""
    for table, orders in course.blocks:
        rows = torch.from_numpy(table).to(device)
        n_steps = max(_GATHERED_VALUES // (orders[0].size * table.shape[1]), 1)
        for order in torch.from_numpy(orders).to(device).split(n_steps):
            yield from rows.index_select(0, order.flatten()).view(*order.shape, -1).mT.contiguous()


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
        return (
            Seen(value, below, above, self.course.trials)
            if self.course.has_intervals
            else Seen(value)
        )

    def _floor(self, batch: Tensor) -> Tensor | None:
        return (batch[:, -2:-1] * self._floor_kept).square() if self.course.has_floor else None
