"""Replays of finished experiments: how many does it take to find half of the best 5%?

Each replay starts from 10 random rows and adds batches of 5. Figures are shares of what random
picking needs on average, beside scikit-learn's Gaussian process with expected improvement.
The real pools are for the final score only: settings are chosen with `--synthetic`.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import giveortake as gt

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "pools"
GOALS = {"conductivity": "max", "nanoparticles": "min", "perovskite": "min"}
START, BATCH, BEST_SHARE = 10, 5, 0.05

Pool = tuple[np.ndarray, np.ndarray, str]
Picker = Callable[[np.ndarray, np.ndarray, np.ndarray, str], np.ndarray]


def real(name: str, _: int) -> Pool:
    table = pl.read_csv(DATA / f"{name}.csv", infer_schema_length=None).to_numpy()
    return table[:, :-1], table[:, -1], GOALS[name]


def synthetic(name: str, seed: int) -> Pool:
    """A new random function for each seed, seen through noise."""
    rng = np.random.default_rng([seed, *name.encode()])
    n_rows, width = 160, int(rng.integers(3, 6))
    X = rng.random((n_rows, width))
    if name == "mixture":
        X = rng.dirichlet(np.full(width, 0.7), n_rows)
    elif name == "grid":
        n_rows = 400
        X = np.array(np.unravel_index(rng.permutation(625)[:n_rows], [5] * 4)).T / 4
    elif name == "campaign":  # half of the rows crowd where an earlier search went
        spots = X[rng.integers(0, 4, n_rows // 2)]
        X[n_rows // 2 :] = np.clip(spots + rng.normal(0, 0.08, spots.shape), 0, 1)
    lengths = np.exp(rng.normal(np.log(0.7), 0.6, X.shape[1]))
    covariance = Matern(lengths, nu=1.5)(X) + 1e-8 * np.eye(n_rows)
    y = stats.zscore(np.linalg.cholesky(covariance) @ rng.normal(size=n_rows))
    if name == "peak":
        y = stats.zscore(np.exp(-(((X - rng.random(width)) / lengths) ** 2).sum(1) * 3))
    y = y + rng.normal(0, rng.choice([0.1, 0.2, 0.4]), n_rows)
    if name in ("skewed", "mixture"):
        y = np.exp(y)
    return X, y, str(rng.choice(["max", "min"])) if name != "peak" else "max"


def ours(estimator: Callable[[], object]) -> Picker:
    return lambda X, y, rest, goal: gt.suggest(estimator().fit(X, y), rest, BATCH, goal)


def expected_improvement(X: np.ndarray, y: np.ndarray, rest: np.ndarray, goal: str) -> np.ndarray:
    y = y if goal == "max" else -y
    both = np.vstack([X, rest])
    scaled = (both - both.mean(0)) / both.std(0)
    kernel = ConstantKernel() * Matern(np.ones(X.shape[1]), (1e-2, 1e2), nu=2.5) + WhiteKernel(0.1)
    with warnings.catch_warnings(action="ignore"):
        process = GaussianProcessRegressor(kernel, normalize_y=True).fit(scaled[: len(X)], y)
        mean, std = process.predict(scaled[len(X) :], return_std=True)
    z = (mean - y.max()) / std
    return np.argsort(-std * (z * stats.norm.cdf(z) + stats.norm.pdf(z)))[:BATCH]


PICKERS = {
    "default": ours(partial(gt.AutoRegressor, random_state=0)),
    "kernel": ours(gt.KernelRegressor),
    "scikit-learn": expected_improvement,
}


def replay(pool: Pool, picker: Picker, seed: int) -> float:
    """Experiments used, the first ten and the whole last batch included, over random picking's."""
    X, y, goal = pool
    best = np.argsort(-y if goal == "max" else y)[: round(BEST_SHARE * len(y))]
    wanted = -(-len(best) // 2)
    done = np.random.default_rng(seed).permutation(len(y))[:START]
    while np.isin(best, done).sum() < wanted and len(done) + BATCH <= len(y):
        rest = np.setdiff1d(np.arange(len(y)), done)
        done = np.append(done, rest[picker(X[done], y[done], X[rest], goal)])
    return len(done) / at_random(len(y), len(best), wanted)


def at_random(n_rows: int, n_best: int, wanted: int) -> float:
    """The exact mean of the same count for random picking."""
    sizes = np.arange(START, n_rows, BATCH)
    return START + BATCH * stats.hypergeom.cdf(wanted - 1, n_rows, n_best, sizes).sum()


def measure(name: str, pools: dict[str, Callable[[int], Pool]], seeds: range) -> Iterator[float]:
    for make in pools.values():
        yield np.mean([replay(make(seed), PICKERS[name], seed) for seed in seeds])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="20 for figures worth quoting")
    parser.add_argument("--only", nargs="+", choices=list(PICKERS), default=list(PICKERS))
    parser.add_argument("--synthetic", action="store_true")
    options = parser.parse_args()
    pools = {name: partial(real, name) for name in GOALS}
    if options.synthetic:
        kinds = ("smooth", "skewed", "peak", "mixture", "grid", "campaign")
        pools = {name: partial(synthetic, name) for name in kinds}
    print(f"{'':14}" + "".join(f"{name:>15}" for name in (*pools, "geometric mean", "seconds")))
    for name in options.only:
        start = time.process_time()
        shares = list(measure(name, pools, range(options.seeds)))
        figures = "".join(f"{share:15.3f}" for share in (*shares, stats.gmean(shares)))
        print(f"{name:14}{figures}{time.process_time() - start:15.0f}", flush=True)


if __name__ == "__main__":
    main()
