"""Joint answers: totals on the real tables, the cost of draws, the memory of a total, and two
correlated targets."""

from __future__ import annotations

import argparse
import logging
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn.base import clone

import giveortake as gt

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "tables"
TRAIN, TOTALLED = 90, 300
MODELS = {
    "linear": gt.BayesianLinearRegressor(),
    "kernel": gt.KernelRegressor(),
    "neural": gt.NeuralRegressor(random_state=0),
    "default": gt.AutoRegressor(random_state=0),
}


def blocks(folder: Path, first: int, count: int) -> Iterator[pd.DataFrame]:
    size = TRAIN + TOTALLED
    for path in sorted(folder.glob("*.csv.gz")):
        table = pd.read_csv(path, nrows=(first + count) * size)
        for start in range(first * size, len(table) - size + 1, size):
            yield table[start : start + size]


def totals(args: argparse.Namespace) -> None:
    print(f"Train on {TRAIN} rows and total the next {TOTALLED}, with 90% intervals.")
    for name in args.total_models:
        lines = []
        for block in blocks(args.folder, args.first_block, args.blocks):
            X, y = block.iloc[:, :-1], block.iloc[:, -1].to_numpy(float)
            model = clone(MODELS[name]).fit(X[:TRAIN], y[:TRAIN])
            truth, (low, high) = y[TRAIN:].sum(), model.predict_total(X[TRAIN:]).interval(0.9)
            alone = model.predict_dist(X[TRAIN:]).sample(1000, rng=0).sum(1)
            start, end = np.quantile(alone, [0.05, 0.95])
            ratio = (high[0] - low[0]) / (end - start)
            lines.append([low[0] <= truth <= high[0], start <= truth <= end, ratio])
        held, held_alone, ratios = np.transpose(lines)
        print(
            f"{name:8} {len(lines)} blocks: held {held.mean():.2f} (independent draws "
            f"{held_alone.mean():.2f}), at {np.median(ratios):.2f} times their median width"
        )


def two_targets(n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, 4))
    noise = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], n_rows)
    means = np.column_stack([X[:, 0] + 0.3 * np.sin(2 * X[:, 1]), 10 + 3 * X[:, 2] - X[:, 0]])
    return X, means + noise * [0.5, 2]


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def models(args: argparse.Namespace) -> None:
    (X, Y), (new, new_Y) = two_targets(500, 0), two_targets(2000, 1)
    many = two_targets(args.drawn_rows, 2)[0]
    print("Two targets whose noise correlates at 0.8; and CPU seconds of 1,000 draws of one, for")
    print(f"{len(many):,} rows, as a multiple of predict's and as many normals' together.")
    for name, estimator in MODELS.items():
        both, alone = clone(estimator).fit(X, Y), clone(estimator).fit(X, Y[:, 1])
        draws = both.sample(new[:200], 1000, rng=0).transpose(1, 2, 0)
        drawn = np.mean([np.corrcoef(row)[0, 1] for row in draws])
        actual = np.corrcoef((new_Y - both.predict(new)).T)[0, 1]
        crps = [
            dist.crps(new_Y[:, 1]).mean()
            for dist in (both.predict_dist(new)[1], alone.predict_dist(new))
        ]
        sampling, predicting = seconds(alone.sample, many, 1000), seconds(alone.predict, many)
        normals = seconds(np.random.default_rng(0).standard_normal, (1000, len(many)))
        print(
            f"{name:8} correlation {drawn:.2f} (of new rows' errors {actual:.2f}), "
            f"CRPS {crps[0] / crps[1]:.3f} of a separate fit; "
            f"draws {sampling:.2f} s, predict {predicting:.2f} s, normals {normals:.2f} s: "
            f"{sampling / (predicting + normals):.1f} times"
        )


def memory(args: argparse.Namespace) -> None:
    def part(n_rows: int, seed: int) -> pl.DataFrame:
        X, Y = two_targets(n_rows, seed)
        frame = pl.DataFrame(X, schema=list("abcd"))
        return frame.with_columns(shop=np.arange(n_rows) % 20, y=Y[:, 0])

    with tempfile.TemporaryDirectory() as folder:
        model, table = Path(folder, "model.gt"), Path(folder, "table.parquet")
        gt.write_table((part(100_000, seed) for seed in range(args.summed_rows // 100_000)), table)
        rows = part(TRAIN, 0)
        clone(MODELS[args.summed_by]).fit(rows.drop("y", "shop"), rows["y"]).save(model)
        command = [sys.executable, "-m", "giveortake", "total", model, table, "--by", "shop"]
        subprocess.run(command, check=True, capture_output=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"A total by 20 shops over {args.summed_rows:,} rows of Parquet, by the {args.summed_by} "
        f"model: {used.ru_maxrss / 1e6:.2f} GB at the peak, {used.ru_utime:.0f} CPU seconds"
    )


def main() -> None:
    parts = {"memory": memory, "models": models, "totals": totals}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--folder", type=Path, default=DATA)
    parser.add_argument("--blocks", type=int, default=3, help="the most from one table")
    parser.add_argument("--first-block", type=int, default=5, help="the method was chosen on 0-4")
    parser.add_argument("--total-models", nargs="+", choices=list(MODELS), default=["default"])
    parser.add_argument("--drawn-rows", type=int, default=100_000)
    parser.add_argument("--summed-rows", type=int, default=20_000_000)
    parser.add_argument("--summed-by", choices=list(MODELS), default="linear")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", UserWarning)
    # A child's peak counts its parent's at the fork, so memory is measured before anything grows.
    for name in sorted(args.only):
        parts[name](args)


if __name__ == "__main__":
    main()
