"""The audit of what is read from a fit: comparisons, tests, derived quantities, and the intervals
of a mean, of a tolerance and of a shelf life.

Each study draws a small experiment from a seed, and yields whether each 95% statement is true.
"""

from __future__ import annotations

import argparse
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import stats

import giveortake as gt

Findings = Iterator[tuple[str, Any]]
Rng = np.random.Generator
Studies = list[Callable[[Rng], Findings]]


def fit(formula: str, rows: Any, **options: Any) -> gt.FormulaRegressor:
    return gt.FormulaRegressor(formula, **options).fit(rows)


def holds(table: pl.DataFrame, truth: Any) -> bool:
    """Whether all its intervals do."""
    return bool(np.all((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy())))


def together(model: Any, column: str, means: Any, rng: Rng) -> bool:
    """Against a reference or for all pairs. The levels are positions among the true `means`."""
    found = model.compare(column, 0 if rng.random() < 0.5 else None)
    level, reference = (means[found[name].cast(int)] for name in ("level", "reference"))
    return holds(found, level - reference)


def crossed(*sizes: int) -> np.ndarray:
    return np.array(list(product(*map(range, sizes)))).T


def two_factors(rng: Rng) -> Findings:
    """Unbalanced, with a covariate."""
    n_levels = int(rng.choice([2, 3, 5, 12]))
    a, b = np.repeat(crossed(n_levels, 2), rng.integers(2, 6, 2 * n_levels), axis=1)
    effects, x = rng.normal(0, 1, n_levels), rng.normal(a / 3)
    rows = {"a": a, "b": b, "x": x, "y": effects[a] + b + x + rng.normal(size=len(a))}
    model = fit("y ~ C(a) * C(b) + x", rows)
    yield "comparisons: two factors", together(model, "a", effects, rng)
    yield "test of a null term: two factors", model.anova()["p_value"][-1] > 0.05


def split_plot(rng: Rng) -> Findings:
    """Three blocks, with `a` on their plots and `b` within those."""
    n_levels = int(rng.choice([2, 3, 4]))
    block, a, b = crossed(3, n_levels, 3)
    whole, part, spread = rng.normal(0, 1, n_levels), rng.normal(0, 1, 3), rng.choice([0.5, 1, 2])
    y = whole[a] + part[b] + rng.normal(0, 1, 3)[block] + rng.normal(size=len(a))
    y += rng.normal(0, spread, (3, n_levels))[block, a]
    model = fit("y ~ C(a) * C(b) + (1 | block/a)", {"block": block, "a": a, "b": b, "y": y})
    yield "comparisons: split plot, between plots", together(model, "a", whole, rng)
    yield "comparisons: split plot, within plots", together(model, "b", part, rng)
    yield "test of a null term: split plot", model.anova()["p_value"][-1] > 0.05


def subjects(rng: Rng) -> Findings:
    """Each has one of three treatments and a slope of its own, and misses some visits."""
    n_subjects = int(rng.choice([9, 15, 30]))
    who, visit = crossed(n_subjects, 5)
    effects, (level, slope) = rng.normal(0, 1, 3), rng.normal(0, [[1], [0.3]], (2, n_subjects))
    y = effects[who % 3] + level[who] + (1 + slope[who]) * visit + rng.normal(size=len(who))
    rows = pl.DataFrame({"who": who, "a": who % 3, "visit": visit, "y": y})
    model = fit("y ~ C(a) + visit + (visit | who)", rows.filter(rng.random(len(y)) < 0.8))
    yield "comparisons: subjects", together(model, "a", effects, rng)
    asked = {"a": [0], "visit": [4]}
    low, high = model.predict_interval(asked, 0.95, of="mean")[0]
    yield "mean: subjects", low <= effects[0] + 4 <= high
    low, high = model.predict_interval(asked, 0.9, confidence=0.95)[0]
    truth = stats.norm(effects[0] + 4, np.sqrt(2 + 16 * 0.3**2))
    yield "tolerance: subjects", truth.cdf(high) - truth.cdf(low) >= 0.9


def line(rng: Rng) -> Findings:
    """A potency that falls, perhaps too slowly to be seen."""
    months, loss = np.repeat([0, 3, 6, 12, 18], rng.integers(1, 4)), rng.choice([0.05, 0.2, 0.5])
    y = 100 - loss * months + rng.normal(size=len(months))
    model = fit("y ~ months", {"months": months, "y": y})
    yield "derived: a ratio", holds(model.derive("(95 - intercept) / months"), 5 / loss)
    life = model.invert(95, 0.95, of="mean", side="lower")["lower"][0]
    yield "shelf life", life is None or life <= 5 / loss
    asked, truth = {"months": [24]}, stats.norm(100 - 24 * loss)
    low, high = model.predict_interval(asked, 0.95, of="mean")[0]
    yield "mean: a line", low <= truth.mean() <= high
    side = str(rng.choice(["both", "lower"]))
    low, high = model.predict_interval(asked, 0.9, confidence=0.95, side=side)[0]
    yield "tolerance: a line", truth.cdf(high) - truth.cdf(low) >= 0.9
    spread = rng.choice([0.2, 1.0])
    logged = fit("log(y) ~ months", {"months": months, "y": np.exp(spread * (y - 100))})
    low, high = logged.predict_interval({"months": [6]}, 0.95, of="mean")[0]
    yield "mean: on a log scale", low <= np.exp(-6 * loss * spread + spread**2 / 2) <= high


def optimum(rng: Rng) -> Findings:
    x, place = np.repeat(np.linspace(0, 1, 5), rng.integers(2, 5)), rng.uniform(0.3, 0.9)
    y = -rng.choice([4, 10, 40]) * (x - place) ** 2 + rng.normal(size=len(x))
    found = fit("y ~ x + I(x^2)", {"x": x, "y": y}).derive("-x / (2 * I(x^2))")
    yield "derived: an optimum", holds(found, place)


def decay(rng: Rng) -> Findings:
    t, rate = np.linspace(0, 8, rng.choice([6, 12, 30])), rng.choice([0.1, 0.4, 1.0])
    y = 10 * np.exp(-rate * t) + rng.normal(0, rng.choice([0.3, 1.0]), len(t))
    model = gt.CurveRegressor("size * exp(-rate * t)").fit({"t": t}, y)
    yield "derived: a half-life", holds(model.derive("log(2) / rate"), np.log(2) / rate)
    yield "derived: an area", holds(model.derive("size / rate"), 10 / rate)
    low, high = model.predict_interval({"t": [2.0]}, 0.95, of="mean")[0]
    yield "mean: a curve", low <= 10 * np.exp(-2 * rate) <= high


def smooth(rng: Rng) -> Findings:
    x, other = rng.uniform(0, 1, (2, rng.choice([30, 100, 400])))
    waves, size = rng.choice([1, 4, 12]), rng.choice([0.5, 2])
    y = size * np.sin(waves * x) + rng.normal(size=len(x))
    model = fit("y ~ s(x) + s(other)", {"x": x, "other": other, "y": y})
    low, high = model.predict_interval({"x": x, "other": other}, 0.95, of="mean").T
    yield (
        "mean: a smooth",
        np.mean((low <= size * np.sin(waves * x)) & (size * np.sin(waves * x) <= high)),
    )
    yield "test of a null term: a smooth", model.anova()["p_value"][-1] > 0.05


STUDIES: Studies = [
    two_factors,
    split_plot,
    subjects,
    line,
    optimum,
    decay,
    smooth,
]


def examine(seed: int, only: str = "", studies: Studies = STUDIES) -> list[tuple[str, float]]:
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [
                (question, float(held))
                for at, study in enumerate(studies)
                if only in study.__name__
                for question, held in study(np.random.default_rng([seed, at]))
            ]
    finally:
        logging.disable(logging.NOTSET)


def tabled(found: list[list[tuple[str, float]]]) -> pd.DataFrame:
    table = pd.DataFrame([line for lines in found for line in lines], columns=["question", "held"])
    return table.groupby("question")["held"].agg(["size", "mean", "sem"])


def main(studies: Studies = STUDIES, description: str | None = __doc__) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", default="0:2000")
    parser.add_argument("--only", default="", help="the studies with this in their names")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers, which have a core each
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = list(
            pool.map(partial(examine, only=options.only, studies=studies), seeds, chunksize=10)
        )
    print(tabled(found).round(3).to_string())


if __name__ == "__main__":
    main()
