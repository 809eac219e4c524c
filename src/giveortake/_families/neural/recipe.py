"""How an ensemble is trained: the user's choices, and the effort that the data calls for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from giveortake._core.messages import check_choice
from giveortake._families.linear.basis import check_whole
from giveortake._families.neural.network import HEAD_OUTPUTS

_LOSSES = {
    "point": (),
    "gaussian": ("beta_nll", "nll"),
    "mixture": ("beta_nll", "nll"),
    "evidential": ("beta_nll", "nll", "sos"),
}
_PENALTIES = {"gaussian": ("residual",), "evidential": ("amini2019", "amini2020", "meinert2023")}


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

    def __post_init__(self) -> None:
        check_choice("head", self.head, HEAD_OUTPUTS)
        owner = f"With the {self.head} head,"
        check_choice(f"{owner} loss", self.loss, ("auto", *_LOSSES[self.head]))
        check_choice(f"{owner} penalty", self.penalty, (None, *_PENALTIES.get(self.head, ())))
        if not 0 <= self.penalty_strength < np.inf:
            raise ValueError(f"penalty_strength must be 0 or more; got {self.penalty_strength}.")
        for name in ("n_members", "max_steps"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), 1)
        for size in self.hidden_layer_sizes or [None]:
            check_whole("Each of hidden_layer_sizes", size, 1)

    def members(self, n_rows: int) -> int:
        return self.n_members or (16 if n_rows < 3000 else 8)

    def cycles(self, n_rows: int) -> float:
        """How many cycles the fastest cosine starts with, per standard deviation of an input."""
        return float(np.clip(n_rows / 150, 1.0, 20.0))

    def batch_size(self, n_rows: int) -> int:
        return int(
            np.clip(
                2 ** np.round(np.log2(2.7 * np.sqrt(n_rows))), 128 if n_rows > 250 else 64, 1024
            )
        )

    def steps(self, n_rows: int) -> int:
        two_passes = min(2 * n_rows / self.batch_size(n_rows), 10_000)
        return self.max_steps or int(max(np.clip(24 * np.sqrt(n_rows), 500, 3000), two_passes))
