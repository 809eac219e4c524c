"""Forecast quality and fit time beside other libraries, on the same splits and cores.

Every finished fit is appended to a results file, so a stopped run resumes where it was.
"""

from __future__ import annotations

import argparse
import json
import time
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import scoringrules
from datasets import MIXED, QUICK_SPLITS, SMALL, UCI, Split, splits
from peers import PEERS
from scipy import stats

OURS = {
    "auto": ("AutoRegressor", {"random_state": 0}),
    "kernel": ("KernelRegressor", {}),
    "gaussian": ("NeuralRegressor", {"head": "gaussian", "random_state": 0}),
    "evidential": ("NeuralRegressor", {"head": "evidential", "random_state": 0}),
}


def run(model: str, split: Split) -> dict[str, float]:
    X, y, X_test, y_test = split
    if model in PEERS:
        start = time.perf_counter()
        predict = PEERS[model](X, y)
        fitted = time.perf_counter()
        mean, std = predict(X_test)
        dist, crps = stats.norm(mean, std), lambda y: scoringrules.crps_normal(y, mean, std)
    else:
        import giveortake as gt

        name, options = OURS[model]
        start = time.perf_counter()
        estimator = getattr(gt, name)(**options).fit(X, y)
        fitted = time.perf_counter()
        dist = estimator.predict_dist(X_test)
        crps = dist.crps
    bounds = {level: dist.interval(level / 100) for level in (50, 90)}
    done = time.perf_counter()
    return {
        "nll": -dist.logpdf(y_test).mean(),
        "crps": crps(y_test).mean(),
        "rmse": np.sqrt(np.mean((dist.mean() - y_test) ** 2)),
        **{f"cover{k}": np.mean((lo <= y_test) & (y_test <= hi)) for k, (lo, hi) in bounds.items()},
        "fit_s": fitted - start,
        "predict_s": done - fitted,
    }


def table(results: pd.DataFrame) -> str:
    """Markdown: the mean over splits and its standard error, for each table and model."""
    columns = ["nll", "crps", "rmse", "cover90", "cover50", "fit_s", "predict_s"]
    lines = ["| data | model | splits | " + " | ".join(columns) + " |", "|---" * 10 + "|"]
    for (data, model), rows in results.groupby(["data", "model"]):
        cells = [
            f"{rows[c].mean():.{4 if c in columns[:3] else 3}g}"
            + (f" ± {rows[c].sem():.2g}" if len(rows) > 1 else "")
            for c in columns
        ]
        lines.append(f"| {data} | {model} | {len(rows)} | " + " | ".join(cells) + " |")
    return "\n".join(lines)


def write_tables(results: pd.DataFrame) -> str:
    quick = results[results.split < results.data.map(QUICK_SPLITS).fillna(np.inf)]
    full = results[results.data.isin(UCI) & (results.model == "auto")]
    seconds = quick.pivot_table("fit_s", "data", "model")
    text = f"### Every model on the quick splits\n\n{table(quick)}\n\n"
    text += f"### The default model on every split\n\n{table(full)}\n"
    if {"auto", "ngboost"} <= set(seconds):
        for label, names in (("nine", UCI), ("five small", SMALL)):
            ratio = stats.gmean((seconds.auto / seconds.ngboost).reindex(names))
            text += f"\nFit time over NGBoost's, geometric mean of the {label}: {ratio:.2f}\n"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.csv and NAME.splits of the UCI sets")
    parser.add_argument("--data", nargs="+", default=[*UCI, *MIXED])
    parser.add_argument("--models", nargs="+", default=[*OURS, *PEERS])
    parser.add_argument("--full", action="store_true", help="run the default model on every split")
    parser.add_argument("--splits", type=int, help="at most so many of each table")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/quality.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    rows = [json.loads(line) for line in args.results.read_text().splitlines()]
    done = {(row["data"], row["split"], row["model"]) for row in rows}
    for model in args.models:
        run(model, next(splits("penguins", args.folder, full=False)))  # keeps imports off the clock
        for data in args.data:
            own = splits(data, args.folder, args.full and model == "auto")
            for index, split in enumerate(islice(own, args.splits)):
                if (data, index, model) not in done:
                    rows.append({"data": data, "split": index, "model": model, **run(model, split)})
                    with args.results.open("a") as file:
                        print(json.dumps(rows[-1]), file=file)
    text = write_tables(pd.DataFrame(rows))
    args.results.with_suffix(".md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
