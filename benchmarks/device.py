"""The networks on a device such as a GPU, beside the same fits on that machine's CPU."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import giveortake as gt
from giveortake.nn import BayesianLastLayer

HEADS = ("mixture", "gaussian", "evidential", "point")
TEST_ROWS = 20_000


def table(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first function of ten inputs, with noise that grows along one of them."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, 10))
    a, b, c, d, e = X[:, :5].T
    mean = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return X, mean + (0.5 + d) * rng.normal(size=n_rows)


def compare(label: str, n_rows: int, device: str, counts: bool = False, **options) -> None:
    (X, y), (X_test, y_test) = table(n_rows, 0), table(TEST_ROWS, 1)
    if counts:
        y, y_test = (np.round(np.maximum(values - 10, 0)) for values in (y, y_test))
    for where in ("cpu", device):
        start = time.perf_counter()
        model = gt.NeuralRegressor(device=where, random_state=0, **options).fit(X, y)
        seconds = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model.gt"))
            scores = gt.evaluate(gt.load(Path(folder, "model.gt")).predict_dist(X_test), y_test)
        print(
            f"{label:11} {n_rows:>9,} {where:5} {seconds:6.1f} s  CRPS {scores['crps']:.4f}  "
            f"coverage {scores['coverage']:.3f}",
            flush=True,
        )


def last_layer(device: str) -> None:
    X, y = (torch.tensor(part, dtype=torch.float32) for part in table(2000, 0))
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(10, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    here = BayesianLastLayer(network).fit([(X, y)]).predict_dist(X)
    there = BayesianLastLayer(network.to(device)).fit([(X, y)]).predict_dist(X)
    gap = np.abs(here.mean() - there.mean()) + np.abs(here.std() - there.std())
    print(f"last layer: the two differ by at most {np.max(gap / here.std()):.1g} stds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--large-rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    device = arguments.device
    gt.NeuralRegressor(device=device, max_steps=20).fit(*table(200, 0))  # loads the kernels
    last_layer(device)
    for head in HEADS:
        compare(head, 5000, device, head=head)
    compare("counts", 5000, device, counts=True, bounds=(0, None), step=1)
    compare("mixture", arguments.large_rows, device)


if __name__ == "__main__":
    main()
