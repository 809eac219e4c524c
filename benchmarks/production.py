"""Explanations beside the `shap` package, drift alarms on the real tables, and recalibration.

Explanations are judged against brute force over the whole training table. `shap` is optional.
"""

from __future__ import annotations

import argparse
import logging
import math
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

import giveortake as gt

Function = Callable[[np.ndarray], np.ndarray]
NEW_ROWS, LABELLED_ROWS = 1000, 100


def tangled(n: int, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Correlated inputs, one skewed, with interactions of two and of three."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, width)) + 0.5 * rng.normal(size=(n, 1))
    X[:, 3] = np.exp(X[:, 3] / 2)
    y = 2 * np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] + np.tanh(X[:, 0] * X[:, 4]) * X[:, 5]
    y += X[:, 6:] @ np.linspace(0.5, 0, width - 6)
    return X, y + rng.normal(0, 0.2 + 0.3 * (X[:, 1] > 0), n)


def brute_force(function: Function, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    width = rows.shape[1]
    masks = (np.arange(2**width)[:, None] >> np.arange(width)) % 2 == 1
    values = np.zeros(rows.shape)
    for row, own in zip(rows, values, strict=True):
        mixed = np.where(masks[:, None], row, background).reshape(-1, width)
        worth = function(mixed).reshape(len(masks), -1).mean(1)
        for at in range(width):
            without = np.flatnonzero(~masks[:, at])
            weights = [1 / (width * math.comb(width - 1, k)) for k in masks[without].sum(1)]
            own[at] = weights @ (worth[without + 2**at] - worth[without])
    return values


def walked(function: Function, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Where brute force is out of reach: two random orders and their reverses for each row of
    the whole background."""
    rng, width = np.random.default_rng(1), rows.shape[1]
    starts = np.tile(background, (4, 1))
    turns = rng.random((len(starts) // 2, width)).argsort(1)
    turns = np.vstack([turns, width - 1 - turns])
    moved = turns[:, None, :] < np.arange(width + 1)[:, None]
    values = []
    for row in rows:
        heights = function(np.where(moved, row, starts[:, None]).reshape(-1, width))
        values.append(np.take_along_axis(np.diff(heights.reshape(len(starts), -1)), turns, 1))
    return np.mean(values, axis=1)


def error(values: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((values[: len(truth)] - truth) ** 2)) / truth.std())


def explanations() -> None:
    X, y = tangled(400, 6, 0)
    model = gt.AutoRegressor(random_state=0, time_limit=5).fit(X[:300], y[:300])
    for of, function in ("mean", model.predict), ("std", lambda X: model.predict(X, True)[1]):
        ours = gt.explain(model, X[300:306], of).to_numpy()[:, 1:]
        miss = error(ours, brute_force(function, X[300:306], X[:300]))
        print(f"Shapley values of the {of}, 6 columns: off by {miss:.1%} of their spread")
    X, y = tangled(400, 20, 0)
    model = gt.KernelRegressor().fit(X[:300], y[:300])
    rows, truth = X[300:], walked(model.predict, X[300:306], X[:300])
    start = time.process_time()
    ours = gt.explain(model, rows).to_numpy()[:, 1:]
    seconds = time.process_time() - start
    print(f"100 rows of 20 columns: {seconds:.1f} s, off by {error(ours, truth):.1%}")
    if find_spec("shap") is None:
        return
    import shap

    for size in 100, 300:  # its default, and all rows; each with its fewest evaluations
        masker = shap.maskers.Independent(X[:300], max_samples=size)
        explainer = shap.PermutationExplainer(model.predict, masker, seed=0)
        explainer(rows[:1], max_evals=41, silent=True)  # compiles
        start = time.process_time()
        values = explainer(rows[:20], max_evals=41, silent=True).values
        ratio = 5 * (time.process_time() - start) / seconds
        print(f"  shap, {size} background rows: {ratio:.1f} × as long, {error(values, truth):.1%}")


def alarms(folder: Path, samples: int) -> None:
    """Tables too small for 1,000 new rows give half of theirs, and are counted apart."""
    rng, lines = np.random.default_rng(0), []
    for name in pd.read_csv(folder / "index.csv")["name"]:
        table = pd.read_csv(folder / f"{name}.csv.gz")
        full = len(table) >= 1.5 * NEW_ROWS
        size = NEW_ROWS if full else len(table) // 2
        for _ in range(samples if table.shape[1] < 100 else 1):
            order = rng.permutation(len(table))
            new, train = table.iloc[order[:size], :-1], table.iloc[order[size : size + 3000]]
            # Drift reads only the summaries, which are the same for every kind of model.
            model = gt.BayesianLinearRegressor(basis=gt.Polynomial(0))
            model.fit(train.iloc[:, :-1], train.iloc[:, -1])
            calm = gt.drift(model, new)
            numbers = [c for c in calm["column"] if new[c].dtype.kind in "fi" and new[c].std() > 0]
            column = numbers[rng.integers(len(numbers))] if numbers else None
            named = found = np.nan
            if column is not None:
                moved = new[column] + rng.choice([-0.5, 0.5]) * train[column].std()
                first = gt.drift(model, new.assign(**{column: moved})).row(0, named=True)
                named = float(first["column"] == column)
                found = named * first["drifted"]
            lines.append((full, float(calm["drifted"].any()), named, found))
    results = pd.DataFrame(lines, columns=["full", "false", "named", "found"]).groupby("full")
    for full, part in results:
        print(
            f"Drift, {'1,000 new rows' if full else 'smaller tables'} ({len(part)} samples): "
            f"false alarms {part['false'].mean():.1%}, shifted column first "
            f"{part['named'].mean():.1%}, first and with an alarm {part['found'].mean():.1%}"
        )


def dependent_rows(kind: str, rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    """Four inputs of unit variance. Subjects have 20 rows, and are new in each table."""
    if kind.startswith("slow"):
        memory = float(kind.split()[1])
        shocks = rng.normal(size=(n_rows, 4)) * np.sqrt(1 - memory**2)
        shocks[0] = rng.normal(size=4)
        return pd.DataFrame(signal.lfilter([1], [1, -memory], shocks, axis=0), columns=list("abcd"))
    shares = np.array([1, 0.8, 0.4, 0]) * kind.startswith("subjects")
    subjects = np.arange(n_rows) // 20
    values = np.sqrt(shares) * rng.normal(size=(n_rows, 4))[subjects]
    values += np.sqrt(1 - shares) * rng.normal(size=(n_rows, 4))
    table = pd.DataFrame(values, columns=list("abcd"))
    if kind.endswith("named"):
        table["subject"] = rng.integers(2**40, size=n_rows)[subjects].astype(str)
    if kind.endswith("sorted"):
        return table.assign(b=(table["a"] + table["b"]) / 2**0.5).sort_values("a")
    return table if kind.endswith("in order") else table.sample(frac=1, random_state=rng)


def dependence(n_tables: int) -> None:
    """False alarms where rows depend on each other, and what a real shift still raises."""
    kinds = ["independent", "independent, sorted", "subjects, named", "subjects, in order"]
    for kind in [*kinds, "subjects, shuffled", "slow 0.9", "slow 0.98", "slow 0.995"]:
        rng, found = np.random.default_rng(0), []
        for _ in range(n_tables):
            old, new = dependent_rows(kind, rng, 600), dependent_rows(kind, rng, 600)
            model = gt.BayesianLinearRegressor(random="subject" if "subject" in old else None)
            model.fit(old, old["a"] + rng.normal(size=len(old)))
            moved = [new.assign(b=new["b"] + shift) for shift in (0, 0.5, 2)]
            found.append([gt.drift(model, rows)["drifted"].any() for rows in moved])
        false, half, two = np.mean(found, axis=0)
        print(f"{kind:20} false alarms {false:.1%}; found: half a std {half:.0%}, two {two:.0%}")


def income(folder: Path, splits: int) -> None:
    table = pd.read_csv(folder / "card-balance.csv.gz")
    X, y, lines = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(float), []
    moved = X.assign(Income=1.3 * X["Income"])
    for seed in range(splits):
        order = np.random.default_rng(seed).permutation(len(y))
        train, fresh, test = np.split(order, [200, 200 + LABELLED_ROWS])
        model = gt.AutoRegressor(random_state=0).fit(X.iloc[train], y[train])
        fixed = model.recalibrate(moved.iloc[fresh], y[fresh])
        first = gt.drift(model, moved.iloc[order[200:]]).row(0, named=True)
        line = [first["column"] == "Income" and first["drifted"]]
        for own, rows in (model, X), (model, moved), (fixed, moved):
            scores = gt.evaluate(own.predict_dist(rows.iloc[test]), y[test])
            line += [scores["coverage"], scores["crps"]]
        lines.append(line)
    means, least = np.mean(lines, axis=0), np.min(lines, axis=0)
    print(f"Income × 1.3, {splits} splits: drift names it in {means[0]:.0%}")
    for at, label in enumerate(("as trained", "moved", "recalibrated on 100 rows")):
        held = f"{means[1 + 2 * at]:.0%} (least {least[1 + 2 * at]:.0%})"
        print(f"  {label}: coverage {held}, CRPS {means[2 + 2 * at]:.3g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/tables"))
    parser.add_argument("--parts", default="explain,drift,dependence,income")
    parser.add_argument("--samples", type=int, default=6, help="for each table")
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("giveortake").setLevel(logging.ERROR)
    if "explain" in args.parts:
        explanations()
    if "drift" in args.parts:
        alarms(args.data, args.samples)
    if "dependence" in args.parts:
        dependence(200)
    if "income" in args.parts:
        income(args.data, args.splits)


if __name__ == "__main__":
    main()
