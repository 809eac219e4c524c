"""Four kinds of data, each with the error bar that suits it. The README shows this picture."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import giveortake as gt

BLUE, ORANGE, INK = "#2a6fb0", "#d9772b", "#333333"
rng = np.random.default_rng(0)


def draw(ax, title, x, y, grid, dist):
    ax.fill_between(grid, *dist.interval(0.9), color=BLUE, alpha=0.2, lw=0)
    ax.plot(grid, dist.mean(), color=BLUE)
    ax.plot(x, y, ".", color=INK, ms=4)
    ax.set_title(title, loc="left", fontsize=10)
    ax.spines[["top", "right"]].set_visible(False)


def noise_and_ignorance(ax):
    x, grid = np.r_[rng.uniform(0, 3, 45), rng.uniform(6.5, 10, 45)], np.linspace(0, 10, 200)
    y = np.sin(x) + rng.normal(0, 0.05 + 0.03 * x)
    dist = gt.AutoRegressor(random_state=0).fit({"x": x}, y).predict_dist({"x": grid})
    draw(ax, "Noise, and ignorance (orange)", x, y, grid, dist)
    reach = 1.645 * dist.epistemic_std()
    ax.fill_between(grid, dist.mean() - reach, dist.mean() + reach, color=ORANGE, alpha=0.4, lw=0)


def counts(ax):
    x, grid = rng.uniform(0, 10, 95), np.linspace(0, 10, 400)
    y = rng.poisson(np.exp(0.35 * x - 1.5))
    dist = gt.AutoRegressor(random_state=0).fit({"x": x}, y).predict_dist({"x": grid})
    draw(ax, "Counts: only possible values", x, y, grid, dist)


def standard_curve(ax):
    dose, grid = np.repeat(np.geomspace(0.1, 100, 8), 2), np.geomspace(0.1, 100, 200)
    signal = 0.1 + 2 * dose / (4 + dose) + rng.normal(0, 0.06, 16)
    model = gt.CurveRegressor("4pl").fit({"dose": dose}, signal)
    draw(ax, "The dose behind a reading", dose, signal, grid, model.predict_dist({"dose": grid}))
    found = model.invert([1.5]).row(0, named=True)
    ax.plot([0.1, found["estimate"], found["estimate"]], [1.5, 1.5, 0], ":", color=ORANGE)
    ax.plot([found["lower"], found["upper"]], [0, 0], color=ORANGE, lw=4)
    ax.set_xscale("log")


def forecast(ax):
    month, ahead = np.arange(72), np.arange(72, 96)
    level = 20 + np.cumsum(rng.normal(0.15, 0.3, 72))
    y = level + 3 * np.sin(np.pi * month / 6) + rng.normal(0, 0.5, 72)
    model = gt.AutoRegressor(cv="time", random_state=0).fit({"month": month}, y, groups="month")
    draw(ax, "Trend and season", month, y, ahead, model.predict_dist({"month": ahead}))


figure, axes = plt.subplots(1, 4, figsize=(11, 2.6), layout="constrained")
for panel, ax in zip((noise_and_ignorance, counts, standard_curve, forecast), axes, strict=True):
    panel(ax)
Path("out").mkdir(exist_ok=True)
figure.savefig("out/overview.png", dpi=120)
