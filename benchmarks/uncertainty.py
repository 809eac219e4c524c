"""Whether the networks' two kinds of uncertainty mean what they say, on curves with known noise."""

from __future__ import annotations

import argparse
import warnings
from itertools import product

import numpy as np
import torch
from sklearn.datasets import load_digits

import giveortake as gt
from giveortake import nn

NOISE = 0.02
OWN_NOISE = 0.3


def sinc(x: np.ndarray) -> np.ndarray:
    return np.sinc(3 * x[:, 0] / np.pi)


def fit_sinc(head: str, seed: int, n_rows: int) -> gt.NeuralRegressor:
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, (n_rows, 1))
    y = sinc(x) + rng.normal(0, NOISE, n_rows)
    return gt.NeuralRegressor(head=head, random_state=seed).fit(x, y)


def textbook_std(model: gt.NeuralRegressor, x: np.ndarray) -> float:
    """The median epistemic std that one evidential network claims by the textbook split."""
    return np.median(gt.distributions.NormalInverseGamma(**model.predict_params(x)).epistemic_std())


def sinc_run(head: str, seed: int) -> dict[str, float]:
    model = fit_sinc(head, seed, 200)
    x = np.linspace(-4, 4, 2001)[:, None]
    y = sinc(x) + np.random.default_rng([seed, 1]).normal(0, NOISE, len(x))
    dist, inside = model.predict_dist(x), np.abs(x[:, 0]) <= 3
    lower, upper = dist.interval(0.9)
    held, typical = (lower <= y) & (y <= upper), np.median(dist.epistemic_std()[inside])
    far = model.predict_dist(np.outer([4, 10, 100], [-1, 1]).reshape(-1, 1))
    far = far.epistemic_std().reshape(3, 2)
    larger = fit_sinc(head, seed, 2000)
    more = larger.predict_dist(x[inside]).epistemic_std()
    figures = {
        "error to the true curve": np.sqrt(np.mean((dist.mean() - sinc(x))[inside] ** 2)),
        "aleatoric std": np.median(dist.aleatoric_std()[inside]),
        "epistemic std": typical,
        "coverage inside": held[inside].mean(),
        "coverage outside": held[~inside].mean(),
        "epistemic at 4 over inside": far[0].min() / typical,
        "at 10 over at 4": (far[1] / far[0]).min(),
        "at 100 over at 10": (far[2] / far[1]).min(),
        "with ten times the rows": np.median(more) / typical,
        "diverged": len(model.history_["diverged"]),
    }
    if head == "evidential":
        figures["textbook epistemic std"] = textbook_std(model, x[inside])
        figures["textbook, with ten times the rows"] = textbook_std(larger, x[inside])
        figures["textbook, at 4"] = textbook_std(model, np.array([[-4.0], [4.0]]))
    return figures


def varying_noise(head: str, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, (2000, 1))
    noise = 0.02 + 0.18 * (x[:, 0] + 3) / 6
    model = gt.NeuralRegressor(head=head, random_state=seed).fit(x, rng.normal(sinc(x), noise))
    error = np.abs(model.predict_dist(x).aleatoric_std() / noise - 1)
    return {"error in tenfold varying noise": np.median(error)}


def own_rows(n: int, width: int, reach: tuple[float, float] = (0, 2)) -> list[torch.Tensor]:
    x = torch.empty(n, width).uniform_(*reach) * torch.randn(n, width).sign()
    return [x, (2 * x[:, 0]).sin() + x[:, 0] + OWN_NOISE * torch.randn(n)]


def own_network(rows: list[torch.Tensor], activation: type, evidential: bool) -> torch.nn.Module:
    (x, y), linear = rows, torch.nn.Linear
    head = nn.EvidentialHead(64) if evidential else linear(64, 1)
    body = linear(x.shape[1], 64), activation(), linear(64, 64), activation()
    network = torch.nn.Sequential(*body, head)
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(400):
        optimiser.zero_grad()
        output = network(x)
        loss = nn.evidential_nll(*output, y) if evidential else (output[:, 0] - y).square().mean()
        loss.backward()
        optimiser.step()
    return network


def digit_network(kind: str) -> torch.nn.Module:
    layers = torch.nn
    if kind == "dense":
        body = [layers.Flatten(), layers.Linear(64, 128), layers.Tanh(), layers.Linear(128, 32)]
    else:
        norm = [layers.BatchNorm2d(8)] if kind == "normalised" else []
        body = [layers.Conv2d(1, 8, 3, padding=1), *norm, layers.ReLU(), layers.Conv2d(8, 16, 3)]
        body += [layers.ReLU(), layers.Flatten(), layers.Linear(576, 32)]
    return layers.Sequential(*body, layers.ReLU(), layers.Linear(32, 1))


def digits_run(seed: int, kind: str, epochs: int) -> dict[str, float]:
    """The digit in an image, as a number: 900 images train, 300 are held out and 597 are new.

    The luck of one such split moves coverage by 0.025, a conformal interval's too. So each third of
    the unseen images is held out in turn.
    """
    torch.manual_seed(seed)
    digits = load_digits()
    order = np.random.default_rng(seed).permutation(len(digits.target))
    x = torch.tensor(digits.images[order, None] / 16, dtype=torch.float32)
    y = torch.tensor((digits.target[order, None] - 4.5) / 2.87, dtype=torch.float32)
    network = digit_network(kind)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(900).split(64):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(network(x[batch]), y[batch]).backward()
            optimiser.step()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        alone = nn.BayesianLastLayer(network).fit([(x[:900], y[:900])])
    turns = []
    for turn in range(3):
        unseen = np.roll(np.arange(900, len(x)), -300 * turn)
        fresh, new = [(x[unseen[:300]], y[unseen[:300]])], unseen[300:]
        checked = nn.BayesianLastLayer(network).fit([(x[:900], y[:900])], held_out=fresh)
        turns.append(
            [
                gt.evaluate(last.predict_dist(x[new]), y[new, 0].numpy())["coverage"]
                for last in (alone, alone.recalibrate(fresh), checked)
            ]
        )
    held = np.array(turns)
    means = zip(("training rows alone", "recalibrated", "held_out"), held.mean(0), strict=True)
    ends = {"least in one turn": held[:, 1].min(), "most in one turn": held[:, 1].max()}
    return {"warned": bool(caught)} | dict(means) | ends


def last_layer_run(seed: int) -> dict[str, float]:
    """What 90% intervals hold, when the layer is fitted to the network's own training rows."""

    def held(last: nn.BayesianLastLayer, rows: list[torch.Tensor]) -> float:
        return gt.evaluate(last.predict_dist(rows[0]), rows[1].numpy())["coverage"]

    torch.manual_seed(seed)
    figures = {}
    for activation in (torch.nn.ReLU, torch.nn.Tanh):
        name, rows = activation.__name__, own_rows(500, 1)
        last = nn.BayesianLastLayer(own_network(rows, activation, False)).fit([rows])
        figures[f"{name}, inside"] = held(last, own_rows(2000, 1))
        figures[f"{name}, far out"] = held(last, own_rows(2000, 1, (3, 10)))
        rows, new = own_rows(200, 5), own_rows(2000, 5)
        network = own_network(rows, activation, False)
        for overfitted in ("auto", False):
            with warnings.catch_warnings(action="ignore"):
                last = nn.BayesianLastLayer(network, overfitted=overfitted).fit([rows])
            figures[f"{name}, noise learnt by heart, overfitted={overfitted}"] = held(last, new)
    rows, x = own_rows(500, 1), torch.tensor([[0.0], [10.0]])
    network = own_network(rows, torch.nn.SiLU, True)
    last = nn.BayesianLastLayer(network).fit([rows])
    for name, dist in (("head", network(x).to_distribution()), ("layer", last.predict_dist(x))):
        near, far = dist.epistemic_std()
        figures[f"evidential {name}: epistemic at 10 over at 0"] = far / near
    return figures


def show(title: str, results: list[dict[str, float]]) -> None:
    print(f"{title}: mean (least to most)")
    for name in results[0]:
        values = np.array([result[name] for result in results])
        print(f"  {name}: {values.mean():.3g} ({values.min():.3g} to {values.max():.3g})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--heads", nargs="*", default=["point", "gaussian", "evidential"])
    args = parser.parse_args()
    seeds = range(args.seeds)
    show("BayesianLastLayer", [last_layer_run(seed) for seed in seeds])
    for kind, epochs in product(("convolutional", "normalised", "dense"), (10, 80)):
        show(f"digits, {kind}, {epochs} epochs", [digits_run(seed, kind, epochs) for seed in seeds])
    for head in args.heads:
        show(head, [sinc_run(head, seed) for seed in seeds])
        if head != "point":
            show(f"{head}, 2,000 rows", [varying_noise(head, 0)])


if __name__ == "__main__":
    main()
