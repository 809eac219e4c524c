"""Bayesian polynomial regression on a line and a wave: MAP against the posterior predictive,
then cross-validation against the evidence."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from sklearn.model_selection import KFold

import giveortake as gt

CURVES = {  # the true curve, half the range of x, and the noise
    "toyline": (lambda x: 2 * x - 1.3, 1.0, 0.3),
    "toywave": (lambda x: np.sin(2 * x), 2.0, 0.22),
}
GRID = {
    "basis": [gt.Polynomial(degree) for degree in range(9)],
    "prior_precision": np.logspace(-4, 2, 7),
    "noise_precision": np.logspace(-2, 2, 21),
}
THREE_STD = 0.9973

Tables = tuple[pl.DataFrame, pl.DataFrame]


def tables(name: str, folder: Path | None) -> Tables:
    """Training and test rows, with the columns x and y."""
    if folder:
        return tuple(gt.read_table(folder / f"{name}_{part}.csv") for part in ("train", "test"))
    (curve, reach, noise), rng = CURVES[name], np.random.default_rng(0)
    x = rng.uniform(-reach, reach, 1024)
    rows = pl.DataFrame({"x": x, "y": rng.normal(curve(x), noise)})
    return rows[:512], rows[512:]


def textbook(**options: object) -> gt.BayesianLinearRegressor:
    return gt.BayesianLinearRegressor(intercept="shrunk", standardize=False, **options)


def test_score(model: gt.BayesianLinearRegressor, test: pl.DataFrame) -> float:
    return model.predict_dist(test).logpdf(test["y"]).mean()


def draw_fits(train: pl.DataFrame, test: pl.DataFrame, predictive: str) -> plt.Figure:
    figure, panels = plt.subplots(
        2, 4, figsize=(12, 5.5), sharex=True, sharey=True, layout="constrained"
    )
    low, high = train["x"].min(), train["x"].max()
    span = 2 * low - high, 2 * high - low
    for row, n_rows in zip(panels, (8, 512), strict=True):
        X, y = train[:n_rows].select("x"), train[:n_rows]["y"]
        for degree, ax in enumerate(row):
            model = textbook(basis=gt.Polynomial(degree), prior_precision=1, noise_precision=20)
            model.set_params(predictive=predictive).fit(X, y)
            gt.plot.fit(model, X, y, "x", coverage=THREE_STD, span=span, label="y", ax=ax)
            title = f"N = {n_rows}, degree {degree}: test score {test_score(model, test):.2f}"
            ax.set_title(title, fontsize="medium")
            ax.label_outer()
            ax.get_legend().set_visible(ax is panels[0, 0])
    panels[0, 0].set_ylim(train["y"].mean() + 6 * train["y"].std() * np.array([-1, 1]))
    return figure


def select(data: dict[str, Tables], criterion: str) -> plt.Figure:
    """Search the grid for each data set and size, print the choices and plot score by degree."""
    figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, layout="constrained")
    model = textbook(predictive="map" if criterion == "cv" else "posterior")
    for row, (name, (train, test)) in zip(panels, data.items(), strict=True):
        for ax, n_rows in zip(row, (16, 512), strict=True):
            folds = KFold(5, shuffle=True, random_state=101)
            search = gt.LinearSearch(model, GRID, criterion=criterion, cv=folds)
            best = search.fit(train[:n_rows].select("x"), train[:n_rows]["y"]).best_estimator_
            gt.plot.search(search, ax=ax).set_title(f"{name}, N = {n_rows}", fontsize="medium")
            print(
                f"{criterion:9}{name:8}{n_rows:4}{best.basis.degree:7}{best.prior_precision:8.3g}"
                f"{best.noise_precision:7.3g}{search.best_score_:9.4f}"
                f"{test_score(best, test):11.4f}{1000 * search.search_time_:5.0f}"
            )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds toyline_train.csv and its three fellows")
    parser.add_argument("--output", type=Path, default=Path("out"), help="for the figures")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", ".*edge of the grid")  # the study's grid is fixed
    data = {name: tables(name, args.data) for name in CURVES}
    for name, (train, test) in data.items():
        for predictive in ("map", "posterior"):
            draw_fits(train, test, predictive).savefig(args.output / f"{name}-{predictive}.png")
    print("by       data       N degree   alpha   beta    score test score   ms")
    for criterion in ("cv", "evidence"):
        select(data, criterion).savefig(args.output / f"degree-by-{criterion}.png")


if __name__ == "__main__":
    main()
