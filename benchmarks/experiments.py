"""The audit of terms: small designed experiments, whose effects and spreads are known.

A seed draws a design, a way of observing y and a size, down to two groups or two rows to spare.
It prints how often 95% intervals of terms and spreads hold, and 90% intervals of new rows.
"""

from __future__ import annotations

import argparse
import logging
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from questions import coverage
from recipes import Truth
from scipy import stats

import giveortake as gt

DESIGNS = ("nulls", "collinear", "two to spare", "wide", "groups", "slopes", "nested", "crossed")
WAYS = ("plain", "plain", "plain", "known errors", "heavy", "censored", "yes or no", "log")
GROUP_COUNTS = (2, 3, 4, 6, 12, 30)
_ASKED_ROWS = 30


class Experiment:
    """The noise has a standard deviation of 1 throughout."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = np.random.default_rng([seed, 22])
        self.design, self.way = (str(rng.choice(names)) for names in (DESIGNS, WAYS))
        if self.design in ("two to spare", "wide"):
            self.way = "plain"
        self.grouped = self.design in DESIGNS[4:]
        self.n_groups = int(rng.choice(GROUP_COUNTS)) if self.grouped else 0
        self.width = int(rng.choice([1, 3, 6, 10]))
        if self.grouped:
            self.rows = self.n_groups * 2 * int(rng.integers(2, 6))
            self.width = min(self.width, self.rows // 6)
        else:
            self.rows = int(rng.choice([20, 60, 150]))
        if self.design == "two to spare":
            self.rows = self.width + 3
        if self.design == "wide":
            self.rows, self.width = 40, 60
        if self.way in ("censored", "yes or no"):  # a row then says less
            self.rows *= 3
        self.slopes = np.zeros(self.width)
        self.slopes[: rng.choice([1, 1, min(self.width, 10)])] = rng.choice([0.2, 0.4, 0.7, 2.0])
        if self.way == "yes or no":
            self.slopes /= max(np.linalg.norm(self.slopes), 1.0)
        self.spreads = dict(zip("gh", rng.choice([0.2, 0.5, 1.0, 2.0], 2), strict=True))
        if self.way == "yes or no":
            self.spreads = {name: min(own, 1.0) for name, own in self.spreads.items()}
        self.by_group = self.n_groups > 3 and self.width > 1 and rng.random() < 0.5

    @property
    def random(self) -> Any:
        options = {"groups": "g", "slopes": {"g": ["x0"]}, "nested": "g/h", "crossed": "g+h"}
        return options.get(self.design)

    def truths(self) -> dict[str, tuple[str, float]]:
        """For each term of the summary, the question that it answers, and its true value."""
        found = {f"x{at}": ("effect" if b else "null", b) for at, b in enumerate(self.slopes)}
        names = {"g": "g", "h": {"slopes": "g:x0", "nested": "g/h"}.get(self.design, "h")}
        found |= {f"std of {names[key]}": ("spread", own) for key, own in self.spreads.items()}
        return found | {"intercept": ("intercept", 0.0)}

    def table(self, n_rows: int) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
        """The inputs, the fixed part of the mean, and the variance that the groups add."""
        X = self.rng.normal(size=(n_rows, self.width))
        if self.design == "collinear":
            X = 0.4 * X + 0.9 * self.rng.normal(size=(n_rows, 1))
        place = np.arange(n_rows)
        g = place % max(self.n_groups, 1)
        if self.by_group:  # a treatment that whole groups get
            X[:, -1] = np.where(g % 2, 1.0, -1.0)
        table = pl.DataFrame(X, [f"x{at}" for at in range(self.width)], orient="row")
        variance = np.full(n_rows, self.grouped * self.spreads["g"] ** 2)
        if self.design in ("slopes", "nested", "crossed"):
            variance += (self.spreads["h"] * (X[:, 0] if self.design == "slopes" else 1)) ** 2
        if self.grouped:
            table = table.with_columns(g=g)
        if self.design in ("nested", "crossed"):
            table = table.with_columns(h=place // self.n_groups % (2 + (self.design == "crossed")))
        return table, X @ self.slopes, variance

    def effects(self, table: pl.DataFrame) -> np.ndarray | float:
        if not self.grouped:
            return 0.0
        g, (first, second) = table["g"].to_numpy(), self.spreads.values()
        draws = self.rng.normal(size=(5, self.n_groups + 3))
        found = first * draws[0, g]
        if self.design == "slopes":
            return found + second * draws[1, g] * table["x0"].to_numpy()
        if self.design == "groups":
            return found
        h = table["h"].to_numpy()
        return found + second * (draws[1 + h, g] if self.design == "nested" else draws[1, h])

    def fitted(self) -> gt.BayesianLinearRegressor:
        table, mean, _ = self.table(self.rows)
        rng, options, given = self.rng, {}, {}
        noise = rng.standard_t(4, self.rows) if self.way == "heavy" else rng.normal(size=self.rows)
        if self.way == "known errors":  # they are all of the noise, or half of its variance
            errors = np.sqrt(rng.uniform(0.3, 1.7, self.rows) * (share := rng.choice([0.5, 1])))
            noise *= np.sqrt(errors**2 + 1 - share)
            given["y_std"] = errors
        y = mean + self.effects(table) + noise
        if self.way == "heavy":
            options["robust"] = True
        elif self.way == "censored":
            limit = np.quantile(y, 0.3)
            y, given["censored"] = np.maximum(y, limit), -1 * (y < limit)
        elif self.way == "yes or no":
            y, options = 1.0 * (y > 0), {"bounds": (0, 1), "step": 1}
        elif self.way == "log":
            y, options = np.exp(y / 10), {"target_transform": "log"}
        return gt.BayesianLinearRegressor(random=self.random, **options).fit(table, y, **given)

    def findings(self) -> Iterator[tuple[str, float]]:
        model, truths = self.fitted(), self.truths()
        scale = 10 if self.way == "log" else 1
        for term, *_, lower, upper in model.summary().rows():
            if term in truths:
                question, value = truths[term]
                yield question, float(scale * lower <= value <= scale * upper)
        if self.way in ("heavy", "yes or no"):
            return
        table, mean, variance = self.table(_ASKED_ROWS)
        std = np.sqrt(1 + variance)
        truth = (
            stats.lognorm(std / 10, scale=np.exp(mean / 10)) if scale > 1 else stats.norm(mean, std)
        )
        dist = model.predict_dist(table.drop("g", "h", strict=False))
        yield "new group" if self.grouped else "new row", coverage(dist, Truth(truth), 0.9)
        yield "clean rows called outliers", float(len(model.outliers_) > 0)


def examine(seed: int) -> list[dict[str, Any]]:
    """A line for each question, with the mean over its terms."""
    experiment = Experiment(seed)
    about = {name: getattr(experiment, name) for name in ("design", "way", "n_groups")}
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = pd.DataFrame(experiment.findings(), columns=["question", "held"])
    except ValueError as error:  # such as every outcome being a yes
        return [about | {"seed": seed, "question": f"refused: {str(error)[:40]}", "held": 0.0}]
    finally:
        logging.disable(logging.NOTSET)
    means = found.groupby("question")["held"].mean()
    return [about | {"seed": seed, "question": key, "held": own} for key, own in means.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:4000")
    seeds = range(*map(int, parser.parse_args().seeds.split(":")))
    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers, which have a core each
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        table = pd.DataFrame(
            [line for lines in pool.map(examine, seeds, chunksize=20) for line in lines]
        )
    print(table.groupby("question")["held"].agg(["size", "mean", "sem"]).round(3), end="\n\n")
    table = table[~table["question"].str.startswith("refused")]
    for trait in ("design", "way", "n_groups"):
        print(table.pivot_table("held", trait, "question").round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
