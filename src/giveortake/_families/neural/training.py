"""The one training loop, for every head: its schedule, and when it stops."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from giveortake import nn  # noqa: F401  (says how to get PyTorch, if it is missing)

# isort: split
import torch
from torch import Tensor

from giveortake._core.messages import progress
from giveortake._core.types import Array
from giveortake._families.neural.course import Course
from giveortake._families.neural.network import Parameters
from giveortake._families.neural.recipe import Recipe
from giveortake._families.neural.trainer import Trainer

# The peak. The optimiser's whitening bears several times the rate that plain Adam does.
_RATE = 0.02
# The share of the schedule over which the rate rises. It then falls in a line to zero.
_WARM_UP = 0.05
# The held-out rows are checked this often in a schedule.
_CHECKS = 25
# Training ends once it has gone on without a gain for this share of the checks that led to the
# best. An early best is followed by overfitting at once; a late one may be a plateau.
_PATIENCE_SHARE, _LEAST_PATIENCE, _MOST_PATIENCE = 0.5, 2, 8
# The first steps pay for warming up, and should not count as falling behind the clock.
_SLOW_STEPS = 20
# Values of the table that are gathered at once: several steps' worth, but within the cache.
_GATHERED_VALUES = 2**17


@dataclass
class History:
    """Each member's losses at each check."""

    steps: list[int] = field(default_factory=list)
    training: list[Array] = field(default_factory=list)
    held_out: list[Array] = field(default_factory=list)

    @property
    def healthy(self) -> Array:
        """A member has diverged once a loss of its is not finite."""
        return np.isfinite(self.training).all(0) & np.isfinite(self.held_out).all(0)

    @property
    def curve(self) -> Array:
        return np.array(self.held_out)[:, self.healthy].mean(1)

    @property
    def checks_since_best(self) -> int:
        return len(self.steps) - 1 - int(np.argmin(self.curve))

    def as_dict(self, best_step: int, reason: str) -> dict[str, Any]:
        return {
            "step": np.array(self.steps),
            "training_loss": np.array(self.training),
            "held_out_loss": np.array(self.held_out),
            "best_step": best_step,
            "stop_reason": reason,
            "diverged": np.flatnonzero(~self.healthy).tolist(),
        }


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
    recent = []
    start = time.perf_counter()
    for step, batch in enumerate(_batches(course, device), 1):
        if cancelled.is_set():
            raise InterruptedError
        clock = (time.perf_counter() - start) / max(recipe.deadline - start, 1e-3)
        done = max(step / course.steps, min(clock * min((step - 1) / _SLOW_STEPS, 1), 1.0))
        decay = (1 - done) / (1 - _WARM_UP) + 1 / course.steps
        recent.append(trainer.step(batch, _RATE * min(done / _WARM_UP, decay)))
        if done * _CHECKS < len(history.steps) + 1:
            continue
        history.steps.append(step)
        history.training.append(torch.stack(recent).mean(0).cpu().double().numpy())
        history.held_out.append(trainer.judge(held_out))
        recent.clear()
        progress("Training the networks", done)
        if not history.healthy.any():
            raise ValueError("Every network diverged. Try the default loss and penalty.")
        if not history.checks_since_best:
            best, best_step = trainer.optimiser.average.clone(), step
        reason = _reason_to_stop(history, done, course)
        if reason:
            break
    parameters = trainer.optimiser.views(best)
    as_arrays = {name: values.cpu().numpy().copy() for name, values in parameters.items()}
    return as_arrays, history.as_dict(best_step, reason)


def _reason_to_stop(history: History, done: float, course: Course) -> str:
    """Empty while there is none."""
    waited = history.checks_since_best
    patience = _PATIENCE_SHARE * (len(history.steps) - waited)
    if waited >= min(max(patience, _LEAST_PATIENCE), _MOST_PATIENCE):
        return "the held-out loss had stopped improving"
    if history.steps[-1] >= course.steps:
        return "the schedule was complete"
    return "the time was up" if done >= 1 else ""


def _batches(course: Course, device: torch.device) -> Iterator[Tensor]:
    """Each of shape (members, columns, rows)."""
    for table, orders in course.blocks:
        rows = torch.from_numpy(table).to(device)
        n_steps = max(_GATHERED_VALUES // (orders[0].size * table.shape[1]), 1)
        for order in torch.from_numpy(orders).to(device).split(n_steps):
            yield from rows.index_select(0, order.flatten()).view(*order.shape, -1).mT.contiguous()
