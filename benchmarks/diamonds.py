"""Prices that rise with carat, colour and clarity, beside LightGBM under the same constraints."""

from __future__ import annotations

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import real_splits
from peers import lightgbm
from tables import LEVELS, crps

import giveortake as gt

ORDERS = {
    "color": list("JIHGFED"),
    "clarity": ["I1", "SI2", "SI1", "VS2", "VS1", "VVS2", "VVS1", "IF"],
}


def ranked(X: pd.DataFrame) -> pd.DataFrame:
    return X.assign(**{name: X[name].map(levels.index) for name, levels in ORDERS.items()})


def violations(model: gt.AutoRegressor, X: pd.DataFrame) -> tuple[int, int]:
    """Of steps along a grid of the three, at the other inputs of some rows; and all steps."""
    axes = np.geomspace(0.05, 20, 60), *ORDERS.values()
    grid, steps = pd.DataFrame(product(*axes), columns=["carat", *ORDERS]), []
    for _, row in X[:8].drop(columns=grid.columns).iterrows():
        found = model.predict_quantiles(grid.assign(**row), [0.001, 0.05, 0.5, 0.95, 0.999])
        found = found.reshape(*map(len, axes), -1)
        steps += [np.diff(found, axis=axis).ravel() for axis in range(3)]
    return int(np.sum(np.concatenate(steps) < 0)), sum(map(len, steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds diamonds.parquet")
    X, y, X_test, y_test = next(real_splits("diamonds", parser.parse_args().folder, inner=False))
    start = time.perf_counter()
    model = gt.AutoRegressor(monotone={"carat": 1} | ORDERS, random_state=0).fit(X, y)
    taken, dist = time.perf_counter() - start, model.predict_dist(X_test)
    held = gt.evaluate(dist, y_test)["coverage"]
    print(f"giveortake: CRPS {crps(dist.ppf(LEVELS), y_test):.1f}, {held:.3f} held, {taken:.0f} s")
    print(*(note for note in model.notes_ if "order" in note), sep="\n")
    print("{:,} of {:,} steps go down".format(*violations(model, X_test)))
    predict = lightgbm(ranked(X), y, dict.fromkeys(["carat", *ORDERS], 1))
    print(f"LightGBM: CRPS {crps(predict(ranked(X_test), LEVELS[:, 0]), y_test):.1f}")


if __name__ == "__main__":
    main()
