"""Two-year forecasts of eight real series, beside damped seasonal exponential smoothing on ln y.

The last two years are for the final score only. Settings are chosen with `--back`, which drops
years from the end of each series first.
"""

from __future__ import annotations

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

import giveortake as gt

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
COVERAGE = 0.9
YEARS = 2


def ours(train: pd.DataFrame, test: pd.DataFrame, _: int) -> np.ndarray:
    model = gt.AutoRegressor(cv="time", random_state=0)
    model.fit(train[["date"]], train["value"], groups=train["date"])
    return model.predict_interval(test[["date"]], COVERAGE)


def smoothing(train: pd.DataFrame, test: pd.DataFrame, per_year: int) -> np.ndarray:
    shape = {"trend": "add", "damped_trend": True, "seasonal": "add", "seasonal_periods": per_year}
    with warnings.catch_warnings(action="ignore"):
        fitted = ETSModel(np.log(train["value"]), **shape).fit(disp=False)
        forecast = fitted.get_prediction(test.index[0], test.index[-1])
        return np.exp(forecast.pred_int(alpha=1 - COVERAGE).to_numpy())


def score(bounds: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The share held, and the mean interval score."""
    lower, upper = bounds.T
    missed = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return np.mean(missed == 0), np.mean(upper - lower + 2 / (1 - COVERAGE) * missed)


def measure(table: pd.DataFrame, back: float) -> dict[str, float]:
    per_year = round(365.25 / table["date"].diff().mean().days)
    end = len(table) - round(back * per_year)
    train, test = table[: end - YEARS * per_year], table[end - YEARS * per_year : end]
    start = time.process_time()
    held, ours_score = score(ours(train, test, per_year), test["value"].to_numpy())
    seconds = time.process_time() - start
    peer_held, peer_score = score(smoothing(train, test, per_year), test["value"].to_numpy())
    return {"held": held, "ETS held": peer_held, "ratio": ours_score / peer_score, "s": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--back", type=float, nargs="+", default=[0], metavar="YEARS")
    backs = parser.parse_args().back
    lines = []
    for path in sorted((DATA / "series").glob("*.csv")):
        table = pd.read_csv(path, parse_dates=["date"])
        lines += [{"series": path.stem} | measure(table, back) for back in backs]
    results = pd.DataFrame(lines)
    print(results.groupby("series").mean().round(2).to_string())
    ratios = results["ratio"]
    print(
        f"\n90% intervals hold {results['held'].mean():.2f}; ETS {results['ETS held'].mean():.2f}."
    )
    print(
        f"Interval score over that of ETS: geometric mean {np.exp(np.log(ratios).mean()):.2f}, "
        f"mean {ratios.mean():.2f}."
    )


if __name__ == "__main__":
    main()
