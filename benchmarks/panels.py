"""Many series at once: time, `update` beside a refit, and totals over the series of real panels."""

from __future__ import annotations

import argparse
import logging
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import giveortake as gt

DAYS, AHEAD = 570, 14
TABLES = Path(__file__).resolve().parents[2] / "shared" / "data" / "tables"


def shops(n_shops: int, n_days: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Daily sales with a week, a year, holidays, and walks of their own and in common."""
    rng = np.random.default_rng(0)
    day, shop = np.tile(np.arange(n_days), n_shops), np.repeat(np.arange(n_shops), n_days)
    holiday = (rng.random(n_days) < 0.03)[day]
    walks = rng.normal(0, 0.01, (n_shops + 1, n_days)).cumsum(1)
    level = rng.normal(4, 0.5, n_shops)[shop] + (walks[1:] + walks[0]).ravel()
    level += 0.2 * (day % 7 > 4) + 0.1 * np.sin(day / 58.1) - 0.4 * holiday
    rows = {"day": np.datetime64("2022-01-01") + day, "shop": [f"s{at}" for at in shop]}
    return pd.DataFrame(rows).assign(holiday=holiday), np.exp(rng.normal(level, 0.08)).round(), day


def timed(function: Any, *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def fitted(X: pd.DataFrame, y: np.ndarray, groups: list[str]) -> tuple[Any, float]:
    return timed(gt.AutoRegressor(cv="time", random_state=0).fit, X, y, groups=groups)


def speed(sizes: tuple[int, ...] = (30, 300)) -> None:
    for n_shops in sizes:
        X, y, day = shops(n_shops, DAYS + 1 + AHEAD)
        model, seconds = fitted(X[day < DAYS], y[day < DAYS], ["day", "shop"])
        scores = gt.evaluate(model.predict_dist(X[day >= DAYS]), y[day >= DAYS])
        crps, held = scores["crps"], scores["coverage"]
        print(f"{n_shops} series: {seconds:.1f} s, CRPS {crps:.3f}, {held:.3f} held", flush=True)
        if n_shops == sizes[0] and hasattr(model, "update"):
            updated, taken = timed(model.update, X[day == DAYS], y[day == DAYS])
            again = fitted(X[day <= DAYS], y[day <= DAYS], ["day", "shop"])[0]
            ours, refit = (
                own.predict_dist(X[day > DAYS]).crps(y[day > DAYS]).mean()
                for own in (updated, again)
            )
            print(f"  update: {taken / seconds:.4f} of that time, CRPS {ours / refit:.3f}×")


def totals() -> None:
    """Each month's total, from origins a year apart."""
    homes = pd.read_csv(TABLES / "texas-sales.csv.gz")
    homes = homes.assign(t=homes["year"] * 12 + homes["month"])[["t", "city", "sales"]]
    X, y, t = homes[["t", "city"]], homes["sales"].to_numpy(), homes["t"].to_numpy()
    held, rows = [], []
    for origin in t.max() - 12 * np.arange(1, 8):
        model = fitted(X[t <= origin], y[t <= origin], ["t", "city"])[0]
        later = (t > origin) & (t <= origin + 12)
        low, high = model.predict_total(X[later], by="t").interval(0.9)
        truth = pd.Series(y[later]).groupby(t[later]).sum()
        held.append(np.mean((low <= truth) & (truth <= high)))
        rows.append(gt.evaluate(model.predict_dist(X[later]), y[later])["coverage"])
    print(f"90% intervals hold {np.mean(held):.2f} of totals, {np.mean(rows):.2f} of rows")


def main() -> None:
    parts = {part.__name__: part for part in (speed, totals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore")
    logging.disable()
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
