"""Quality, fit time, predict time and file size on the real tables, beside the peers.

Times are CPU seconds, so run it on one thread. Every finished fit is appended to a results file, so
a stopped run resumes where it was. Each model runs in a process of its own.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import Split, real_splits, real_tables
from peers import catboost, forest, lightgbm, tfidf_ridge
from scipy import stats

LEVELS = (np.arange(100)[:, None] + 0.5) / 100
BULK_ROWS = 100_000
MODELS = ("auto", "no-torch", "release", "forest", "catboost")
BY_QUANTILES = {"forest": forest, "lightgbm": lightgbm}
PEERS = BY_QUANTILES | {"catboost": catboost, "ridge": tfidf_ridge}
RATIOS = ("crps", "rmse", "fit_s", "bulk_us", "one_ms", "megabytes")


def crps(quantiles: np.ndarray, y: np.ndarray) -> float:
    """Twice the mean pinball loss at LEVELS, so that every model is scored alike."""
    return float(2 * np.mean((y - quantiles) * (LEVELS - (y < quantiles))))


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return float(np.median(times))


def run_ours(split: Split, bulk_rows: int) -> dict[str, float]:
    import giveortake as gt

    X, y, X_test, y_test = split
    model = gt.AutoRegressor(random_state=0)
    line = {"fit_s": seconds(lambda: model.fit(X, y))}
    dist = model.predict_dist(X_test)
    quantiles = dist.ppf(LEVELS)
    commonest = pd.Series(y).mode()[0]
    mass = dist.pmf if hasattr(dist, "pmf") else lambda _: np.zeros(len(y_test))
    ranks = dist.cdf(y_test) - np.random.default_rng(0).random(len(y_test)) * mass(y_test)
    line |= {
        "crps": crps(quantiles, y_test),
        "rmse": float(np.sqrt(np.mean((dist.mean() - y_test) ** 2))),
        "coverage": np.mean(np.abs(ranks - 0.5) <= 0.45),
        "lowest_bound": dist.interval(0.9)[0].min(),
        "highest_bound": dist.interval(0.9)[1].max(),
        "commonest_chance": mass(commonest).mean(),
        "commonest_share": np.mean(y_test == commonest),
    }
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.gt"))
        line["megabytes"] = path.stat().st_size / 1e6
    if bulk_rows:
        bulk = X_test.iloc[np.arange(bulk_rows) % len(X_test)]
        line["bulk_us"] = seconds(lambda: model.predict_interval(bulk)) / bulk_rows * 1e6
        line["one_ms"] = seconds(lambda: model.predict_interval(X_test[:1]), 15) * 1e3
    return line


def run_peer(name: str, split: Split) -> dict[str, float]:
    X, y, X_test, y_test = split
    start = time.process_time()
    predict = PEERS[name](X, y)
    fit_s = time.process_time() - start
    if name in BY_QUANTILES:
        quantiles = predict(X_test, LEVELS[:, 0])
    else:
        quantiles = stats.norm(*predict(X_test)).ppf(LEVELS)
    lower, upper = quantiles[4:6].mean(0), quantiles[94:96].mean(0)
    held = np.mean((lower <= y_test) & (y_test <= upper))
    rmse = float(np.sqrt(np.mean((quantiles.mean(0) - y_test) ** 2)))
    return {"fit_s": fit_s, "crps": crps(quantiles, y_test), "rmse": rmse, "coverage": held}


def work(model: str, args: argparse.Namespace) -> None:
    if model == "no-torch":
        hide_torch()
    elif model not in PEERS:
        import torch  # noqa: F401  (keeps the import off the clock)
    done = {(line["data"], line["fold"]) for line in read(args.results) if line["model"] == model}
    for data in args.data or real_tables(args.folder):
        for fold, split in enumerate(real_splits(data, args.folder, args.inner)):
            if (data, fold) in done:
                continue
            if model in PEERS:
                line = run_peer(model, split)
            else:
                timed = fold == 0 and model != "no-torch"
                line = run_ours(split, args.bulk_rows if timed else 0)
            with args.results.open("a") as file:
                print(json.dumps({"data": data, "fold": fold, "model": model} | line), file=file)


def hide_torch() -> None:
    from importlib.machinery import PathFinder

    find = PathFinder.find_spec
    PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def summary(results: pd.DataFrame) -> str:
    means = results.groupby(["model", "data"]).mean()
    text = means["crps"].unstack(0).to_string(float_format="{:.4g}".format)
    text += "\n\nMean 90% coverage:\n" + means["coverage"].groupby("model").mean().to_string()
    if "release" in means.index:
        figures = means.filter(RATIOS)
        ratios = np.exp(np.log(figures / figures.loc["release"]).groupby("model").mean())
        text += "\n\nOver the release's, as geometric means:\n" + ratios.round(3).to_string()
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a file for each table")
    parser.add_argument("--data", nargs="+")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--release", help="the src folder of the release to compare with")
    parser.add_argument("--inner", action="store_true", help="score inside the training rows")
    parser.add_argument("--bulk-rows", type=int, default=BULK_ROWS)
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/tables.jsonl"))
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    if args.worker:
        return work(args.worker, args)
    if "release" in args.models and not args.release:
        parser.error("the model 'release' needs --release")
    for model in args.models:
        path = {"PYTHONPATH": args.release} if model == "release" else {}
        command = [sys.executable, *sys.argv, "--worker", model]
        subprocess.run(command, env=os.environ | path, check=True)
    return print(summary(pd.DataFrame(read(args.results))))


if __name__ == "__main__":
    main()
