"""How fast the members learn at each step, when they are checked, and when they stop."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from giveortake._core.types import Array
from giveortake._families.neural.recipe import Recipe

# The peak. The optimiser's whitening bears several times the rate that plain Adam does.
_RATE = 0.02
# The share of the schedule over which the rate rises. It then falls in a line to zero.
_WARM_UP = 0.05
# The held-out rows are checked this often in a schedule. A check costs about one step.
_CHECKS = 25
# A lean schedule is mostly cut short, so it starts sooner and looks more often.
_LEAN_WARM_UP, _LEAN_CHECKS = 0.02, 40
# Training ends once it has gone on without a gain for this share of the checks that led to the
# best. An early best is followed by overfitting at once; a late one may be a plateau.
_PATIENCE_SHARE, _LEAST_PATIENCE, _MOST_PATIENCE = 0.5, 2, 8
# Once this last share of its steps gained too little, the rate goes to zero within as many more.
_RECENT_SHARE = 1 / 3
# The first steps pay for warming up, and should not count as falling behind the clock.
_SLOW_STEPS = 20


@dataclass
class History:
    """Each member's losses at each check."""

    steps: list[int] = field(default_factory=list)
    training: list[Array] = field(default_factory=list)
    held_out: list[Array] = field(default_factory=list)

    @property
    def healthy(self) -> Array:
        """A member has diverged once a loss of its is not finite."""
        return np.logical_and(np.isfinite(self.training).all(0), np.isfinite(self.held_out).all(0))

    @property
    def curve(self) -> Array:
        return np.array(self.held_out)[:, self.healthy].mean(1)

    @property
    def checks_since_best(self) -> int:
        return len(self.steps) - 1 - int(np.argmin(self.curve))

    @property
    def recent_gain(self) -> float:
        earlier = (1 - _RECENT_SHARE) * self.steps[-1]
        return float(np.interp(earlier, self.steps, self.curve, left=np.inf) - self.curve[-1])

    def as_dict(self, best_step: int, reason: str) -> dict[str, Any]:
        return {
            "step": np.array(self.steps),
            "training_loss": np.array(self.training),
            "held_out_loss": np.array(self.held_out),
            "best_step": best_step,
            "stop_reason": reason,
            "diverged": np.flatnonzero(~self.healthy).tolist(),
        }


class Schedule:
    """It runs by the steps or, if they would miss the deadline, by the clock."""

    def __init__(self, recipe: Recipe, n_steps: int) -> None:
        self.step = 0
        self.done = 0.0
        self._recipe, self._n_steps = recipe, n_steps
        self._warm_up = _LEAN_WARM_UP if recipe.lean else _WARM_UP
        self._n_checks = _LEAN_CHECKS if recipe.lean else _CHECKS
        self._start = time.perf_counter()
        self._unhurried = 0.0
        self._hurry: tuple[list[int], list[float]] | None = None

    def next_rate(self) -> float:
        clock = (time.perf_counter() - self._start) / max(self._recipe.deadline - self._start, 1e-3)
        clock *= min(self.step / _SLOW_STEPS, 1)
        self.step += 1
        self.done = self._unhurried = max(self.step / self._n_steps, min(clock, 1.0))
        if self._hurry:
            self.done = max(self.done, float(np.interp(self.step, *self._hurry)))
        decay = (1 - self.done) / (1 - self._warm_up) + 1 / self._n_steps
        return _RATE * min(self.done / self._warm_up, decay)

    def wants_check(self, history: History) -> bool:
        return self.done >= 1 or self._unhurried * self._n_checks >= len(history.steps) + 1

    def hurry_if_stalled(self, history: History) -> None:
        if not self._hurry and history.recent_gain < self._recipe.least_gain:
            end = self.step + int(_RECENT_SHARE * self.step) + 1
            self._hurry = [self.step, end], [self.done, 1.0]

    def reason_to_stop(self, history: History) -> str:
        """Empty while there is none."""
        waited = history.checks_since_best
        patience = _PATIENCE_SHARE * (len(history.steps) - waited)
        patience = min(max(patience, _LEAST_PATIENCE), _MOST_PATIENCE)
        if waited >= patience or self._unhurried < 1 <= self.done:
            return "the held-out loss had stopped improving"
        if self.step >= self._n_steps:
            return "the schedule was complete"
        return "the time was up" if self.done >= 1 else ""
