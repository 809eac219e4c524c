"""Time and peak memory on data that is larger than one would load. Each job is its own process."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import giveortake as gt

PART_ROWS = 500_000
COMMAND = "-m", "giveortake"
HERE = Path(__file__).parent


def measured(*arguments: object) -> tuple[float, float, str]:
    """Seconds, peak resident gigabytes and output of Python run with these arguments."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE) as job:
        while job.poll() is None:
            peak = max(peak, job.memory_info().rss)
            time.sleep(0.02)
        if job.returncode:
            raise SystemExit(f"Failed: {arguments}")
        return time.perf_counter() - start, peak / 1e9, job.stdout.read().decode()


def write_parts(path: Path, n_rows: int, make: Callable[[int, int], pl.DataFrame]) -> None:
    parts = (make(PART_ROWS, seed) for seed in range(n_rows // PART_ROWS))
    gt.write_table(parts, path)


def numeric_rows(n: int, seed: int) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    X = rng.normal(3, 2, (n, 20))
    return pl.DataFrame(X).with_columns(y=X @ np.linspace(-1, 1, 20) + rng.normal(size=n))


def mixed_rows(n: int, seed: int) -> pl.DataFrame:
    """Trips: numbers with gaps, small and large categories, a flag, a date and a skewed fare."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(10**6)
    distance, hour = rng.lognormal(1, 0.7, n), rng.uniform(0, 24, n)
    rain, idle = rng.gamma(0.5, 4, n), rng.normal(size=(n, 3))
    zone, kind = (200 * rng.random(n) ** 2).astype(int), rng.integers(5, size=n)
    day, shared = rng.integers(730, size=n), rng.random(n) < 0.2
    level = 1 + (0.6 + 0.05 * kind) * np.log1p(distance) + fixed.normal(0, 0.2, 200)[zone]
    level += 0.25 * (np.abs(hour - 8) < 1.5) + 0.1 * np.sin(day / 58) + 0.15 * (rain > 5)
    level -= 0.3 * shared * (distance > 3)
    noise = (0.1 + 0.1 * (hour > 20) + 0.02 * kind) * rng.normal(size=n)
    return pl.DataFrame(idle).with_columns(
        distance=distance,
        hour=hour,
        rain=pl.Series(np.where(rng.random(n) < 0.1, np.nan, rain), nan_to_null=True),
        zone=pl.Series([f"zone {i}" for i in range(200)]).gather(zone),
        kind=pl.Series(list("ABCDE")).gather(kind),
        shared=shared,
        day=np.datetime64("2023-01-01") + day,
        y=np.exp(level + noise),
    )


def linear(folder: Path) -> None:
    table, model, figures = folder / "rows.parquet", folder / "model.gt", []
    for n_rows in (2_000_000, 20_000_000):
        write_parts(table, n_rows, numeric_rows)
        fit = measured(*COMMAND, "fit", table, "-t", "y", "--model", "linear", "-o", model)
        predict = measured(*COMMAND, "predict", model, table, "-o", folder / "out.parquet")
        figures.append([fit[:2], predict[:2]])
    for name, small, large in zip(("fit", "predict"), *figures, strict=True):
        print(
            f"linear {name}, 2 to 20 million rows × 20: {small[0]:.1f} to {large[0]:.1f} s "
            f"({large[0] / small[0]:.1f}×), {small[1]:.2f} to {large[1]:.2f} GB "
            f"({large[1] / small[1]:.2f}×)"
        )


def default(folder: Path) -> None:
    table, test, model = folder / "rows.parquet", folder / "test.parquet", folder / "model.gt"
    mixed_rows(100_000, 1000).write_parquet(test)
    for n_rows in (500_000, 5_000_000):
        write_parts(table, n_rows, mixed_rows)
        taken, peak, _ = measured(*COMMAND, "fit", table, "-t", "y", "-o", model)
        scores = gt.evaluate_table(gt.load(model), test)
        print(
            f"default fit, {n_rows:,} mixed rows: {taken:.0f} s, {peak:.2f} GB, "
            f"CRPS {scores['crps']:.4f}, 90% coverage {scores['coverage']:.3f}",
            flush=True,
        )
    # In equal time, fewer rows buy more trees, so CatBoost gets both ways.
    for n_rows in (5_000_000, 500_000):
        _, peak, output = measured(HERE / "scale_peers.py", "catboost", table, test, n_rows, taken)
        print(f"  CatBoost on {n_rows:,} rows: {peak:.2f} GB, {json.loads(output)}")


def conformal(_: Path) -> None:
    for library in ("giveortake", "mapie"):
        _, peak, output = measured(HERE / "scale_peers.py", "conformal", library)
        print(f"conformal, 200,000 + 200,000 rows, {library}: {peak:.2f} GB, {json.loads(output)}")


def main() -> None:
    parts = {part.__name__: part for part in (linear, default, conformal)}
    parser = argparse.ArgumentParser(description=f"{__doc__} Needs 8 GB of scratch disk.")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
