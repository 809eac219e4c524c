"""The side-by-side jobs that scale.py starts, each in its own process. Each prints JSON."""

from __future__ import annotations

import json
import sys
import time
import timeit

import numpy as np


class Deadline:
    def __init__(self, moment: float) -> None:
        self.moment = moment

    def after_iteration(self, _: object) -> bool:
        return time.perf_counter() < self.moment


def catboost(table: str, test: str, n_rows: str, seconds: str) -> dict[str, float]:
    """Trees until the time is up. Reading the file is not counted against it."""
    import polars as pl
    import scoringrules
    from catboost import CatBoostRegressor

    train, new = (
        pl.read_parquet(path, n_rows=int(n_rows)).cast({"day": pl.Int32}).to_pandas()
        for path in (table, test)
    )
    model = CatBoostRegressor(
        loss_function="RMSEWithUncertainty",
        iterations=100_000,
        learning_rate=0.2,
        cat_features=["zone", "kind"],
        verbose=False,
        allow_writing_files=False,
    )
    y, start = train.pop("y"), time.perf_counter()
    model.fit(train, y, callbacks=[Deadline(start + float(seconds))])
    taken, y = time.perf_counter() - start, new.pop("y").to_numpy()
    mean, variance = model.predict(new).T
    crps = scoringrules.crps_normal(y, mean, np.sqrt(variance)).mean()
    return {"seconds": round(taken), "trees": model.tree_count_, "crps": round(crps, 4)}


def conformal(library: str) -> dict[str, float]:
    """Calibration and intervals around one and the same fitted model."""
    from sklearn.datasets import make_friedman1
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import Ridge

    X, y = make_friedman1(410_000, noise=1.0, random_state=0)
    known, new = slice(200_000), slice(200_000, 400_000)
    model = Ridge().fit(X[400_000:], y[400_000:])

    def intervals() -> np.ndarray:
        if library == "mapie":
            from mapie.regression import SplitConformalRegressor

            peer = SplitConformalRegressor(model, confidence_level=0.9)
            return peer.conformalize(X[known], y[known]).predict_interval(X[new])[1][..., 0]
        from giveortake import ConformalRegressor

        ours = ConformalRegressor(FrozenEstimator(model))
        return ours.fit(X[known], y[known]).predict_interval(X[new])

    lower, upper = intervals().T
    return {
        "seconds": round(min(timeit.repeat(intervals, number=1, repeat=9)), 4),
        "coverage": np.mean((lower <= y[new]) & (y[new] <= upper)),
    }


if __name__ == "__main__":
    print(json.dumps({"catboost": catboost, "conformal": conformal}[sys.argv[1]](*sys.argv[2:])))
