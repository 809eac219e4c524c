"""Three kinds of network and a Bayesian linear model on sin(3x)/(3x), with noise and ignorance
drawn apart."""

from __future__ import annotations

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import giveortake as gt

NOISE = 0.02


def sinc(x: np.ndarray) -> np.ndarray:
    return np.sinc(3 * x / np.pi)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("out"), help="for the figure")
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    x, grid = rng.uniform(-3, 3, 200), np.linspace(-4, 4, 801)
    y = rng.normal(sinc(x), NOISE)
    models = {
        f"{head} head": gt.NeuralRegressor(head=head, random_state=0)
        for head in ("point", "gaussian", "evidential")
    }
    models["linear, on splines"] = gt.BayesianLinearRegressor(basis=gt.Spline(14))

    figure, panels = plt.subplots(
        3, 4, figsize=(13, 7.5), sharex=True, sharey="row", layout="constrained"
    )
    for (name, model), (top, middle, bottom) in zip(models.items(), panels.T, strict=True):
        dist = model.fit(x[:, None], y).predict_dist(grid[:, None])
        mean, parts = dist.mean(), (dist.aleatoric_std(), dist.epistemic_std())
        top.set_title(name)
        kinds = zip((top, middle), ("aleatoric", "epistemic"), parts, ("C0", "C1"), strict=True)
        for ax, kind, std, colour in kinds:
            band = mean - 2 * std, mean + 2 * std
            ax.fill_between(grid, *band, color=colour, alpha=0.4, lw=0, label=f"± 2 {kind} std")
            ax.plot(grid, mean, color=colour, lw=1)
            ax.plot(grid, sinc(grid), "k:", lw=1, label="truth")
            ax.set_ylim(-0.8, 1.4)
            bottom.semilogy(grid, std, color=colour, label=kind)
        top.plot(x, y, "k.", markersize=2)
        bottom.axhline(NOISE, color="k", ls=":", lw=1, label="true noise")
        bottom.set_xlabel("x")
    for ax, label in zip(panels[:, 0], ("y", "y", "standard deviation"), strict=True):
        ax.set_ylabel(label)
        ax.legend(frameon=False, fontsize="small", loc="upper center", ncols=1 + (label == "y"))
    figure.savefig(output / "sinc.png")


if __name__ == "__main__":
    main()
