"""Random intercepts and slopes: time and memory at scale, and beside statsmodels' MixedLM.

Both fit `y ~ x + z + (x | group)` by REML. Times are CPU seconds, over all threads.
"""

from __future__ import annotations

import argparse
import resource
import sys
import time

import numpy as np
import polars as pl

import giveortake as gt

ROWS_PER_GROUP = 20
SPREADS = {"group": 2.0, "group:x": 0.5}


def simulate(n_groups: int) -> tuple[pl.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(n_groups), ROWS_PER_GROUP))
    x, z, noise = rng.normal(size=(3, len(group)))
    level, slope = (rng.normal(0, spread, n_groups)[group] for spread in SPREADS.values())
    return pl.DataFrame({"x": x, "z": z, "group": group}), level + (1 + slope) * x - z + noise


def ours(X: pl.DataFrame, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Seconds; and the slope, its standard error, the two spreads and the noise."""
    model = gt.BayesianLinearRegressor(random={"group": ["x"]}, prior_precision=0)
    start = time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start
    spreads = model.random_std_.values()
    return seconds, np.array([model.coef_[0], model.coef_std_[0], *spreads, model.noise_std_])


def theirs(X: pl.DataFrame, y: np.ndarray) -> tuple[float, np.ndarray]:
    from statsmodels.regression.mixed_linear_model import MixedLM

    design = np.column_stack([np.ones(len(y)), X["x"], X["z"]])
    start = time.process_time()
    fit = MixedLM(y, design, X["group"].to_numpy(), design[:, :2]).fit()
    seconds = time.process_time() - start
    stds = np.sqrt([*np.diag(fit.cov_re), fit.scale])
    return seconds, np.array([fit.fe_params[1], fit.bse_fe[1], *stds])


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", type=int, default=50_000, help="for the large fit")
    parser.add_argument("--peer-groups", type=int, nargs="*", default=[500, 2500])
    options = parser.parse_args()
    np.set_printoptions(precision=4, suppress=True)
    print("estimates: slope (1), its error, spreads (2, 0.5), noise (1)")
    X, y = simulate(options.groups)
    seconds, estimates = ours(X, y)
    print(
        f"{len(y):,} rows in {options.groups:,} groups: {seconds:.1f} s, "
        f"peak {peak_gigabytes():.2f} GB, estimates {estimates}"
    )
    for n_groups in options.peer_groups:
        X, y = simulate(n_groups)
        (seconds, estimates), (peer_seconds, expected) = ours(X, y), theirs(X, y)
        print(
            f"{len(y):,} rows in {n_groups:,} groups: {seconds:.2f} s against MixedLM's "
            f"{peer_seconds:.1f} s, {peer_seconds / seconds:.0f} times as fast; estimates "
            f"differ by at most {np.abs(estimates / expected - 1).max():.2%}"
        )


if __name__ == "__main__":
    main()
