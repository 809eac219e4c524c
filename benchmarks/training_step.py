"""A training step of 8 members of 3 × 64 units, beside a plain PyTorch loop over the members."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch

from giveortake import nn
from giveortake._data.scaler import Scaler
from giveortake._families.neural.course import OUTCOME_COLUMNS, Course
from giveortake._families.neural.heads import head_named
from giveortake._families.neural.inputs import Inputs
from giveortake._families.neural.network import initial_parameters
from giveortake._families.neural.recipe import Recipe
from giveortake._families.neural.training import Trainer

MEMBERS, INPUTS, SIZES = 8, 8, (64, 64, 64)
STEPS = 120  # three whole rounds of the optimiser's periodic work


class PlainMember(torch.nn.Module):
    """One member's architecture in ordinary modules."""

    def __init__(self, n_waves: int) -> None:
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(INPUTS))
        self.frequency, self.phase, self.amplitude = (
            torch.nn.Parameter(torch.rand(n_waves, INPUTS)) for _ in range(3)
        )
        self.body = torch.nn.Sequential()
        for fan_in, fan_out in zip((INPUTS * (1 + n_waves), *SIZES), SIZES, strict=False):
            self.body.extend([torch.nn.Linear(fan_in, fan_out), torch.nn.SiLU()])
        self.head = nn.GaussianHead(SIZES[-1])

    def forward(self, x: torch.Tensor) -> nn.GaussianOutput:
        waves = torch.cos(x[:, None] * self.frequency + self.phase) * self.amplitude
        return self.head(self.body(torch.cat([x * self.gain, waves.flatten(1)], 1)))


def milliseconds(step: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    for _ in range(STEPS):
        step()
    torch.zeros(1, device=device).item()  # waits for a GPU to finish
    return 1000 * (time.perf_counter() - start) / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    rng = np.random.default_rng(0)
    scaler = Scaler.fit(rng.normal(size=(100, INPUTS)), np.ones(100), np.ones(INPUTS, bool))
    start = head_named("gaussian").start
    initial = initial_parameters(start, MEMBERS, SIZES, Inputs(scaler), 5.0, rng)
    course = Course(iter(()), np.zeros(0), STEPS, INPUTS, has_intervals=False, has_floor=False)
    trainer = Trainer(Recipe(head="gaussian"), initial, course, torch.device(args.device))
    batch = torch.randn(MEMBERS, INPUTS + OUTCOME_COLUMNS, args.batch, device=args.device)
    members = [PlainMember(initial["phase"].shape[1]).to(args.device) for _ in range(MEMBERS)]
    optimisers = [torch.optim.AdamW(member.parameters(), 1e-3) for member in members]

    def plain() -> None:
        for member, optimiser, rows in zip(members, optimisers, batch.mT, strict=True):
            optimiser.zero_grad()
            nn.gaussian_nll(*member(rows[:, :INPUTS]), rows[:, INPUTS], beta=0.25).backward()
            optimiser.step()

    layer = torch.randn(MEMBERS, 64, 64, device=args.device)
    rows = torch.randn(MEMBERS, 64, args.batch, device=args.device)
    steps = (lambda: trainer.step(batch, 1e-3), plain, lambda: torch.bmm(layer, rows))
    ours, loop, product = np.median(
        [[milliseconds(step, args.device) for step in steps] for _ in range(args.rounds)], axis=0
    )
    # Multiply-adds: forward and backward, then the optimiser's two rotations and its scatter.
    shapes = [values.shape[1:] for name, values in initial.items() if name.startswith("weight")]
    work = sum(rows * columns * (3 * args.batch + 2.25 * columns) for rows, columns in shapes)
    share = work / (64 * 64 * args.batch) * product / ours
    print(f"step {ours:.2f} ms, plain loop {loop:.2f} ms: {loop / ours:.1f}× faster")
    print(f"{share:.0%} of the rate of a bare batched product of one layer's size")


if __name__ == "__main__":
    main()
