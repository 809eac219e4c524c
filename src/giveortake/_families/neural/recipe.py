"""How an ensemble is trained: the user's choices, and the effort that the data calls for."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.messages import check_choice
from giveortake._families.neural.heads import HEADS, head_named
from giveortake._model.basis import check_whole

_LIKELIHOODS = ("auto", "beta_nll", "nll")
# With few rows, enough members that every fold is held out by two of them.
_MEMBERS, _MEMBERS_FOR_FEW, _FEW_ROWS = 8, 16, 3000
# A cosine that starts faster than the rows can follow only fits noise.
_ROWS_PER_CYCLE, _MOST_CYCLES = 150, 20.0
# Batches and steps both grow as the root of the rows, which makes about 65 passes over them.
_BATCH_PER_ROOT, _LEAST_BATCH, _MOST_BATCH = 2.7, 128, 1024
_STEPS_PER_ROOT, _LEAST_STEPS, _USUAL_STEPS, _MOST_STEPS = 24, 500, 3000, 10_000
# In a blend, two layers do as well as three on few rows. From this many rows, half of them are
# enough to choose the shares, so half the members do.
_LEAN_LAYERS, _LEAN_FEW_ROWS = (64, 64), 1500
# Below that, the members are narrower and take half the batch, for about the same cost.
_LEAN_LAYERS_FOR_FEW = (48, 48)
# Where other models err by less than this share of the spread, fine detail is what is left to gain.
_QUIET = 0.06
# On many rows steps are worth more than members: on 317,000 flights, 4% less CRPS in less time.
_MANY_ROWS, _MEMBERS_FOR_MANY, _STEPS_FOR_MANY = 25_000, 4, 4800
# What is left to gain after that comes mostly from the fall of the rate itself. The second takes 8%
# off the default model's time on the real tables, at the same CRPS.
_LEAST_GAIN, _LEAN_LEAST_GAIN = 0.005, 0.02


@dataclass(frozen=True)
class Recipe:
    head: str = "mixture"
    n_members: int | None = None
    hidden_layer_sizes: tuple[int, ...] = (64, 64, 64)
    loss: str = "auto"
    penalty: str | None = None
    penalty_strength: float = 0.01
    max_steps: int | None = None
    device: str = "auto"
    deadline: float = np.inf
    lean: bool = False
    """Whether to leave out the work that does not pay in a blend."""
    least_gain: float = -np.inf
    """In log score. Once the last third of its steps gained less, training winds down."""

    def __post_init__(self) -> None:
        check_choice("head", self.head, HEADS)
        head = head_named(self.head)
        owner = f"With the {self.head} head,"
        check_choice(f"{owner} loss", self.loss, ("auto", *head.losses))
        check_choice(f"{owner} penalty", self.penalty, (None, *head.penalties))
        if not 0 <= self.penalty_strength < np.inf:
            raise ValueError(f"penalty_strength must be 0 or more; got {self.penalty_strength}.")
        for name in ("n_members", "max_steps"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), 1)
        for size in self.hidden_layer_sizes or [None]:
            check_whole("Each of hidden_layer_sizes", size, 1)

    def check_takes_intervals(self) -> None:
        """Only a likelihood can learn from a value that is known as an interval."""
        refused = [] if self.loss in _LIKELIHOODS else [f"loss={self.loss!r}"]
        if self.penalty:
            refused.append(f"penalty={self.penalty!r}")
        if refused:
            raise ValueError(
                f"{' and '.join(refused)} cannot be used with a step, with values on the bounds "
                "or with censored rows: it needs each row's exact error."
            )

    @classmethod
    def for_blend(cls, n_rows: int, least_error: float) -> Recipe:
        """Many rows repay all of the usual effort, as does a target with little noise."""
        if n_rows >= _MANY_ROWS:
            steps = max(cls().steps(n_rows), _STEPS_FOR_MANY)
            return cls(n_members=_MEMBERS_FOR_MANY, max_steps=steps, least_gain=_LEAST_GAIN)
        if n_rows >= _FEW_ROWS or least_error < _QUIET:
            return cls(least_gain=_LEAST_GAIN)
        lean = cls(lean=True, least_gain=_LEAN_LEAST_GAIN)
        if n_rows >= _LEAN_FEW_ROWS:
            return replace(lean, n_members=_MEMBERS, hidden_layer_sizes=_LEAN_LAYERS)
        return replace(lean, hidden_layer_sizes=_LEAN_LAYERS_FOR_FEW)

    def members(self, n_rows: int) -> int:
        return self.n_members or (_MEMBERS_FOR_FEW if n_rows < _FEW_ROWS else _MEMBERS)

    def cycles(self, n_rows: int) -> float:
        """How many cycles the fastest cosine starts with, per standard deviation of an input."""
        return float(np.clip(n_rows / _ROWS_PER_CYCLE, 1.0, _MOST_CYCLES))

    def batch_size(self, n_rows: int) -> int:
        if n_rows <= 2 * _LEAST_BATCH or (self.lean and n_rows < _LEAN_FEW_ROWS):
            return _LEAST_BATCH // 2
        power_of_two = 2 ** np.round(np.log2(_BATCH_PER_ROOT * np.sqrt(n_rows)))
        return int(np.clip(power_of_two, _LEAST_BATCH, _MOST_BATCH))

    def steps(self, n_rows: int) -> int:
        usual = np.clip(_STEPS_PER_ROOT * np.sqrt(n_rows), _LEAST_STEPS, _USUAL_STEPS)
        two_passes = min(2 * n_rows / self.batch_size(n_rows), _MOST_STEPS)
        return self.max_steps or int(max(usual, two_passes))
