"""The audit of the default model under an order, on words, on labels, and after an update."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from answers import Findings, Rng, Studies, main
from scipy import special

import giveortake as gt

SHAPES = {
    "line": lambda x: 0.3 * x,
    "plateau": lambda x: 2 * special.expit(x - 4),
    "jump": lambda x: 1.5 * (x > 6),
    "nothing": lambda x: 0 * x,
}
TARGETS = {
    "plain": lambda rng, f: f + rng.normal(0, 0.3, len(f)),
    "amounts": lambda rng, f: np.exp(f + rng.normal(0, 0.4, len(f))),
    "counts": lambda rng, f: rng.poisson(np.exp(f)),
    "shares": lambda rng, f: 100 * special.expit(f - 1 + rng.normal(0, 0.6, len(f))),
}
LEVELS = [1e-4, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.9999]


def held(model: Any, X: Any, y: np.ndarray, rng: Rng) -> float:
    """The share inside their 90% intervals, with ties ranked at random."""
    dist = model.predict_dist(X)
    mass = dist.pmf(y) if hasattr(dist, "pmf") else 0.0
    return float(np.mean(np.abs(dist.cdf(y) - rng.random(len(y)) * mass - 0.5) <= 0.45))


def is_in_order(model: Any, rows: dict[str, Any]) -> bool:
    found = np.column_stack([model.predict_quantiles(rows, LEVELS), model.predict(rows)])
    return bool(np.all(np.diff(found, axis=0) >= -1e-7 * (np.abs(found[1:]) + 1)))


def ordered(rng: Rng) -> Findings:
    n_rows, shape = int(rng.choice([15, 30, 80, 300])), SHAPES[rng.choice(list(SHAPES))]
    observe = TARGETS[rng.choice(list(TARGETS))]

    def table(size: int, low: float = 0, high: float = 10) -> tuple[pl.DataFrame, np.ndarray]:
        x, z, grade = (
            rng.uniform(low, high, size),
            rng.normal(size=size),
            rng.integers(3, size=size),
        )
        rows = pl.DataFrame({"x": x, "z": z, "grade": np.array(list("cba"))[grade]})
        return rows, observe(rng, shape(x) + 0.3 * np.sin(2 * z) + 0.2 * grade)

    model = gt.AutoRegressor(monotone={"x": 1, "grade": list("cba")}, random_state=0)
    model.fit(*table(n_rows))
    X, y = table(300)
    yield f"90% under an order, from {n_rows} rows", held(model, X, y, rng)
    yield "at least 90% just beyond the rows", held(model, *table(200, 10, 15), rng)
    low, high = model.predict_total(X[:40]).interval(0.9)
    yield "at least 90% of a total", bool(low[0] <= y[:40].sum() <= high[0])
    for own in model, model.recalibrate(X[:50], y[:50] * 2):
        grids = [
            {"x": np.linspace(-30, 60, 500), "z": z, "grade": grade}
            for z, grade in ((0.3, "a"), (9.0, "c"), (None, "new"))
        ]
        grids.append({"x": rng.uniform(0, 10), "z": 0.0, "grade": list("cba")})
        yield "always: every quantile in order", all(is_in_order(own, grid) for grid in grids)


def words(rng: Rng) -> Findings:
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    lexicon = np.array(["".join(rng.choice(letters, rng.integers(3, 9))) for _ in range(900)])
    effects, chances = rng.normal(0, 0.5, 900), 1 / np.arange(1, 601)

    def table(picks: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
        x = rng.normal(size=len(picks))
        y = effects[picks].sum(1) + 0.5 * x + rng.normal(0, 0.4, len(x))
        return {"title": [" ".join(own) for own in lexicon[picks]], "x": x}, y

    usual = rng.choice(600, (int(rng.choice([90, 600])) + 300, 4), p=chances / chances.sum())
    model = gt.AutoRegressor(random_state=0).fit(*table(usual[300:]))
    yield "90% of a row of words", held(model, *table(usual[:300]), rng)
    yield (
        "at least 90% of a row of unknown words",
        held(model, *table(rng.integers(600, 900, (300, 4))), rng),
    )


def labels(rng: Rng) -> Findings:
    sizes = rng.normal(1, 1.5, 60)

    def table(size: int) -> tuple[dict[str, Any], np.ndarray]:
        place, x = rng.integers(60, size=size), rng.normal(size=size)
        y = rng.poisson(np.exp(sizes[place] + 0.3 * x + rng.normal(0, 0.2, size)))
        return {"place": [f"p{at}" for at in place], "x": x}, y

    model = gt.AutoRegressor(random_state=0).fit(*table(int(rng.choice([200, 600]))))
    yield "90% of a count that a label multiplies", held(model, *table(300), rng)


def updated(rng: Rng) -> Findings:
    n_shops, t = 5, np.tile(np.arange(66), 5)
    common, own = rng.normal(0, 0.5, 66).cumsum(), rng.normal(0, 0.3, (n_shops, 66)).cumsum(1)
    y = 50 + (common + own).ravel() + rng.normal(0, 0.7, 66)[t] + rng.normal(size=len(t))
    X = pl.DataFrame({"t": t, "shop": np.repeat(list("abcde"), 66)})
    model = gt.AutoRegressor(cv="time", random_state=0)
    model.fit(X.filter(t < 50), y[t < 50], groups=["t", "shop"])
    new, later = (t >= 50) & (t < 60), t >= 60
    model = model.update(X.filter(new), y[new])
    yield "90% of a forecast after an update", held(model, X.filter(later), y[later], rng)
    low, high = model.predict_total(X.filter(later), by="t").interval(0.9)
    totals = np.bincount(t[later] - 60, y[later])
    yield "90% of its total over series", np.mean((low <= totals) & (totals <= high))


STUDIES: Studies = [ordered, words, labels, updated]

if __name__ == "__main__":
    main(STUDIES, __doc__)
