"""Speed in memory, each figure as a ratio to a peer or a baseline in the same run."""

from __future__ import annotations

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.datasets import make_friedman1
from sklearn.linear_model import BayesianRidge
from sklearn.model_selection import GridSearchCV, KFold

import giveortake as gt


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least time of some runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


class DenseSolve(BaseEstimator):
    """The textbook MAP model, as one would write it for GridSearchCV."""

    def __init__(self, degree: int = 1, alpha: float = 1.0, beta: float = 1.0) -> None:
        self.degree, self.alpha, self.beta = degree, alpha, beta

    def fit(self, X: np.ndarray, y: np.ndarray) -> DenseSolve:
        design = np.vander(X[:, 0], self.degree + 1)
        precision = self.alpha * np.eye(self.degree + 1) + self.beta * design.T @ design
        self.weights_ = np.linalg.solve(precision, self.beta * design.T @ y)
        return self

    def score(self, X: np.ndarray, y: np.ndarray) -> float:
        return stats.norm.logpdf(y, np.polyval(self.weights_, X[:, 0]), self.beta**-0.5).mean()


def grid() -> None:
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (512, 1))
    y = np.sin(2 * X[:, 0]) + rng.normal(0, 0.2, 512)
    alphas, betas = np.logspace(-4, 2, 7), np.logspace(-2, 2, 21)
    cv = KFold(5, shuffle=True, random_state=101)
    peer = GridSearchCV(DenseSolve(), {"degree": range(9), "alpha": alphas, "beta": betas}, cv=cv)
    ours = gt.LinearSearch(
        gt.BayesianLinearRegressor(intercept="shrunk", standardize=False, predictive="map"),
        {"basis": [gt.Polynomial(degree) for degree in range(9)]}
        | {"prior_precision": alphas, "noise_precision": betas},
        criterion="cv",
        cv=cv,
    )
    slow, fast = seconds(lambda: peer.fit(X, y)), seconds(lambda: ours.fit(X, y), 7)
    np.testing.assert_allclose(ours.best_score_, peer.best_score_, atol=1e-6)
    print(f"1,323-point grid: {fast:.4f} s, GridSearchCV {slow:.1f} s: {slow / fast:.0f}× faster")


def linear() -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(5, 2, (1_000_000, 100))
    y = X @ rng.normal(size=100) + rng.normal(0, 3, len(X))
    ours, peer = gt.BayesianLinearRegressor(), BayesianRidge()
    times = [seconds(lambda n=n: ours.fit(X[:n], y[:n]), 3) for n in (100_000, 300_000, len(X))]
    slow = seconds(lambda: peer.fit(X, y))
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-4)
    tracemalloc.start()
    ours.fit(X, y)
    extra = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"1,000,000 × 100: {times[-1]:.2f} s, BayesianRidge {slow:.1f} s: "
        f"{slow / times[-1]:.1f}× faster, with extra memory of {extra / X.nbytes:.1%} of the input"
    )
    print("  at 100,000, 300,000 and 1,000,000 rows:", ", ".join(f"{t:.2f} s" for t in times))


def one_row() -> None:
    X, y = make_friedman1(2000, noise=1.0, random_state=0)
    frame = pd.DataFrame(X).add_prefix("x")
    row = frame[:1]
    ours, peer = gt.BayesianLinearRegressor().fit(frame, y), BayesianRidge().fit(frame, y)
    fast = seconds(lambda: ours.predict(row, return_std=True), 500)
    slow = seconds(lambda: peer.predict(row, return_std=True), 500)
    print(f"one row: {fast * 1e3:.2f} ms, BayesianRidge {slow * 1e3:.2f} ms: {fast / slow:.2f}×")


def interval() -> None:
    X, y = make_friedman1(102_000, noise=1.0, random_state=0)
    model = gt.AutoRegressor(random_state=0).fit(X[:2000], y[:2000])
    mean = seconds(lambda: model.predict(X[2000:]), 2)
    bounds = seconds(lambda: model.predict_interval(X[2000:]), 2)
    print(f"100,000 rows: predict {mean:.2f} s, interval {bounds:.2f} s: {bounds / mean:.2f}×")


def time_limit() -> None:
    X, y = make_friedman1(100_000, noise=1.0, random_state=0)
    for n_rows, limit in ((1000, 1), (1000, 4), (10_000, 3), (10_000, 10), (100_000, 10)):
        model = gt.AutoRegressor(time_limit=limit, random_state=0)
        taken = seconds(lambda model=model, n=n_rows: model.fit(X[:n], y[:n]))
        print(f"time_limit={limit} on {n_rows:,} rows: {taken:.2f} s, {taken / limit:.2f}× of it")


def cores() -> None:
    import torch
    from threadpoolctl import threadpool_limits

    X, y = make_friedman1(60_000, noise=1.0, random_state=0)
    taken = []
    for count in (1, 2):
        torch.set_num_threads(count)
        with threadpool_limits(count):
            taken.append(seconds(lambda: gt.AutoRegressor(random_state=0).fit(X, y)))
    one, two = taken
    print(f"60,000 rows: {one:.1f} s on one core, {two:.1f} s on two: {one / two:.2f}× as fast")


def poisson() -> None:
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(1_000_000, 50)), rng.uniform(0.05, 6, 1_000_000)
    y = rng.poisson(exposure * np.exp(X @ rng.normal(0, 0.1, 50)))
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y, exposure=exposure)
    model = gt.FormulaRegressor("y ~ .", likelihood="poisson", exposure="exposure")
    ours = seconds(lambda: model.fit(rows), 2)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), exposure=exposure)
    theirs = seconds(lambda: setattr(peer, "found", peer.fit()))
    gap = np.abs(model.coef_ - peer.found.params[1:]) / model.coef_std_
    print(f"Poisson, 1,000,000 × 50: {ours:.1f} s, GLM {theirs:.1f} s: {theirs / ours:.1f}× faster")
    print(f"  the estimates differ by at most {gap.max():.1g} of a standard error")
    learning = seconds(lambda: model.set_params(likelihood="auto").fit(rows))
    print(f"  with the excess learnt: {learning:.1f} s")


def formula() -> None:
    rng = np.random.default_rng(0)
    who, rater, x = (
        np.arange(100_000) // 10,
        rng.integers(20, size=100_000),
        rng.normal(size=100_000),
    )
    y = x + rng.normal(size=10_000)[who] + rng.normal(size=20)[rater] + rng.normal(size=100_000)
    rows = pd.DataFrame({"who": who, "rater": rater, "x": x})
    model = gt.FormulaRegressor("~ x + (1 | who) + (1 | rater)")
    ours = seconds(lambda: model.fit(rows, y), 3)
    option = seconds(lambda: gt.BayesianLinearRegressor(random="who+rater").fit(rows, y), 3)
    print(f"a crossed formula on 100,000 rows: {ours:.2f} s, {ours / option:.2f}× of random=")
    model = gt.FormulaRegressor("~ x + C(rater) + (1 | who)").fit(rows, y)
    print(f"all pairs of 20 levels: {seconds(lambda: model.compare('rater'), 3):.2f} s")


def main() -> None:
    parts = {
        part.__name__: part
        for part in (grid, linear, one_row, interval, time_limit, cores, poisson, formula)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
