"""Error bars for a convolutional network that was trained without any.

The network reads the radius of a disc from a noisy picture of it.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import giveortake as gt
from giveortake.nn import BayesianLastLayer


def discs(n: int, radii: tuple[float, float] = (2.0, 5.0)) -> TensorDataset:
    radius = torch.empty(n).uniform_(*radii)
    pixels = torch.cartesian_prod(torch.arange(16.0), torch.arange(16.0))
    distance = torch.cdist(torch.empty(n, 2).uniform_(6, 9), pixels)
    pictures = torch.sigmoid(3 * (radius[:, None] - distance)).view(n, 1, 16, 16)
    return TensorDataset(pictures + 0.3 * torch.randn_like(pictures), radius)


def trained_network(loader: DataLoader) -> nn.Module:
    network = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(144, 32), nn.ReLU(), nn.Linear(32, 1)),
    )
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(10):
        for pictures, radius in loader:
            optimiser.zero_grad()
            nn.functional.mse_loss(network(pictures)[:, 0], radius).backward()
            optimiser.step()
    return network


def describe(name: str, model: BayesianLastLayer, rows: TensorDataset) -> None:
    dist = model.predict_dist(DataLoader(rows, batch_size=256))
    scores = gt.evaluate(dist, rows.tensors[1].numpy())
    print(
        f"{name}: RMSE {scores['rmse']:.3f}, 90% interval held {scores['coverage']:.0%}, "
        f"aleatoric std {np.median(dist.aleatoric_std()):.3f}, "
        f"epistemic std {np.median(dist.epistemic_std()):.3f}"
    )


def main() -> None:
    torch.manual_seed(0)
    training, test = DataLoader(discs(2000), batch_size=64, shuffle=True), discs(2000)
    network = trained_network(training)
    # Rows that the network has not seen tell its noise best.
    fresh = DataLoader(discs(300), batch_size=100)
    model = BayesianLastLayer(network, overfitted=False).fit(fresh)
    describe("After 300 fresh pictures", model, test)
    model.update(DataLoader(discs(3000), batch_size=100))
    describe("After 3,000 more", model, test)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "last.gt"))
        model = BayesianLastLayer.load(Path(folder, "last.gt"), network)
    describe("Discs larger than any seen", model, discs(500, radii=(7.0, 9.0)))
    model = BayesianLastLayer(network).fit(training, held_out=fresh)
    describe("The training pictures, with 300 held out", model, test)


if __name__ == "__main__":
    main()
