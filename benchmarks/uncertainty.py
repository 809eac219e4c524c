"""Whether the networks' two kinds of uncertainty mean what they say, on curves with known noise."""

from __future__ import annotations

import argparse

import numpy as np

import giveortake as gt

NOISE = 0.02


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--heads", nargs="+", default=["point", "gaussian", "evidential"])
    args = parser.parse_args()
    for head in args.heads:
        runs = [sinc_run(head, seed) for seed in range(args.seeds)]
        noisy = [varying_noise(head, seed) for seed in range(min(args.seeds, 3)) if head != "point"]
        print(f"{head}: mean (least to most)")
        for results in filter(None, (runs, noisy)):
            for name in results[0]:
                values = np.array([result[name] for result in results])
                print(f"  {name}: {values.mean():.3g} ({values.min():.3g} to {values.max():.3g})")


if __name__ == "__main__":
    main()
