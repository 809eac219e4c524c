"""Set situations, in which the default model must also split its error bars rightly.

The audit's random recipes judge coverage closely. These judge the noise, the width and the flags.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import pytest

import giveortake as gt

Rng = np.random.Generator


@dataclass(frozen=True)
class Case:
    """Rows to fit, and new rows with their true mean and noise."""

    X: Any
    y: np.ndarray
    new: Any
    mean: np.ndarray
    noise: np.ndarray | float
    unknowable: np.ndarray | float = 0.0
    """The std of what even the oracle cannot know, and that is no noise: a new subject's level."""
    options: dict[str, Any] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)


def observe(rng: Rng, X: Any, new: Any, curve: Callable, noise: Callable | float) -> Case:
    spread = noise if callable(noise) else lambda _: noise
    return Case(X, rng.normal(curve(X), spread(X)), new, curve(new), spread(new))


def independent(rng: Rng) -> Case:
    X, new = rng.normal(size=(2, 300, 3))
    return observe(rng, X, new, lambda x: 2 * np.sin(x[:, 0]) + x[:, 1] * x[:, 2], 0.5)


def replicates(rng: Rng, at_new_settings: bool, jitter: float = 0.0) -> Case:
    doses = 0.05 * 2.0 ** np.arange(8)
    X = np.repeat(doses, 2)[:, None] * (1 + rng.normal(0, jitter, (16, 1)))
    new = np.resize(doses[:-1] * 2**0.5 if at_new_settings else doses, (280, 1))
    return observe(rng, X, new, lambda x: 2.4 * x[:, 0] / (x[:, 0] + 2), 0.02)


def copies(rng: Rng) -> Case:
    """A bad join has repeated two fifths of the rows."""
    case = observe(rng, *rng.normal(size=(2, 90, 2)), lambda x: x[:, 0] ** 2 - x[:, 1], 1.0)
    rows = np.append(np.arange(90), np.arange(36))
    return Case(case.X[rows], case.y[rows], case.X, case.X[:, 0] ** 2 - case.X[:, 1], 1.0)


def subjects(rng: Rng, known: bool) -> Case:
    levels, slopes = rng.normal(0, 3, 420), rng.normal(0, 0.3, 420)

    def table(who: np.ndarray, day: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
        frame = pl.DataFrame({"day": day, "subject": [f"s{index}" for index in who]})
        return frame, 50 + levels[who] + (1 + slopes[who]) * day

    X, mean = table(np.repeat(np.arange(20), 6), np.tile(np.arange(6.0), 20))
    days = rng.uniform(0, 5, 400)
    new, truth = table(np.arange(400) % 20 if known else 20 + np.arange(400), days)
    unknowable = 0.0 if known else np.hypot(3, 0.3 * days)
    return Case(X, rng.normal(mean, 1), new, truth, 1.0, unknowable, {}, {"groups": "subject"})


def forecast(rng: Rng) -> Case:
    months = np.arange(120)
    dates = (np.datetime64("2010-01") + months).astype("datetime64[D]")
    level = 100 + 0.5 * months + rng.normal(0, 1, 120).cumsum()
    mean = level + 8 * np.sin(2 * np.pi * months / 12)
    X, y = pl.DataFrame({"month": dates}), rng.normal(mean[:96], 2)
    drift = np.sqrt(np.arange(1, 25))
    return Case(X[:96], y, X[96:], mean[96:], 2.0, drift, {"cv": "time"}, {"groups": "month"})


def new_combinations(rng: Rng, scatter: float) -> Case:
    """In training x1 follows x0; in the new rows it is its opposite."""
    x, other = rng.normal(size=(2, 2, 300))
    X = np.column_stack([x[0], x[0] + rng.normal(0, scatter, 300), other[0]])
    new = np.column_stack([x[1], -x[1], other[1]])
    return observe(rng, X, new, lambda x: np.sin(2 * x[:, 0]) + x[:, 0] * x[:, 1] + x[:, 2], 0.2)


def wide(rng: Rng) -> Case:
    X, new = rng.normal(size=(50, 100)), rng.normal(size=(300, 100))
    return observe(rng, X, new, lambda x: 2 * x[:, 0], 0.3)


def growing_noise(rng: Rng, start: float) -> Case:
    """Judged on the quarter of x from `start`."""
    X, new = rng.uniform(0, 10, (80, 1)), rng.uniform(start, start + 2.5, (300, 1))
    return observe(rng, X, new, lambda x: 2 * x[:, 0] - 5, lambda x: 0.3 + 0.3 * x[:, 0])


def wild_row(rng: Rng) -> Case:
    X, new = rng.normal(size=(80, 2)), rng.normal(size=(300, 2))
    case = observe(rng, X, new, lambda x: 20 + 3 * x[:, 0] - x[:, 1] ** 2, 1.0)
    case.y[7] = -999
    return case


SITUATIONS: dict[str, Callable[[Rng], Case]] = {
    "independent rows": independent,
    "replicates, known setting": lambda rng: replicates(rng, False),
    "replicates, new setting": lambda rng: replicates(rng, True),
    "near replicates, new setting": lambda rng: replicates(rng, True, jitter=0.002),
    "copied rows": copies,
    "known subject": lambda rng: subjects(rng, True),
    "new subject": lambda rng: subjects(rng, False),
    "forecast": forecast,
    "new combination": lambda rng: new_combinations(rng, 0.05),
    "new combination of copies": lambda rng: new_combinations(rng, 0.0),
    "wide": wide,
    "growing noise, quiet quarter": lambda rng: growing_noise(rng, 0.0),
    "growing noise, noisy quarter": lambda rng: growing_noise(rng, 7.5),
    "one wild row": wild_row,
}


def measure(situation: str, seeds: int) -> dict[str, float]:
    """Means over the seeds. Coverage is the exact chance under the true noise."""
    lines = []
    for seed in range(seeds):
        case = SITUATIONS[situation](np.random.default_rng(seed))
        model = gt.AutoRegressor(random_state=seed, **case.options)
        dist = model.fit(case.X, case.y, **case.arguments).predict_dist(case.new)
        truth = gt.distributions.Normal(case.mean, case.noise)
        lower, upper = dist.interval(0.9)
        oracle = 2 * 1.645 * np.hypot(case.noise, case.unknowable)
        lines.append(
            {
                "90% held": np.mean(truth.cdf(upper) - truth.cdf(lower)),
                "width": np.median((upper - lower) / oracle),
                "noise": np.median(dist.aleatoric_std() / case.noise),
                "flagged": model.is_extrapolating(case.new).mean(),
            }
        )
    return {name: float(np.mean([line[name] for line in lines])) for name in lines[0]}


# The least and most that 90% intervals may hold, the widest they may be over the oracle's, and the
# range of aleatoric_std over the true noise.
EXPECTED = {
    "independent rows": (1, 0.84, 0.96, 1.5, (0.8, 1.35)),
    "replicates, known setting": (4, 0.8, 1.0, 3.0, (0.6, 2.0)),
    "replicates, new setting": (4, 0.8, 1.0, 4.0, (0.6, 2.0)),
    "near replicates, new setting": (3, 0.8, 1.0, 4.0, (0.6, 2.0)),
    "copied rows": (3, 0.82, 0.96, 1.4, (0.75, 1.3)),
    "known subject": (1, 0.82, 0.98, 1.6, (0.7, 1.4)),
    "wide": (3, 0.8, 0.99, 2.5, (0.5, 2.0)),
    "growing noise, quiet quarter": (5, 0.83, 0.98, 1.7, (0.75, 1.6)),
    "growing noise, noisy quarter": (5, 0.82, 0.97, 1.3, (0.75, 1.3)),
    "one wild row": (2, 0.82, 0.97, 1.4, (0.75, 1.3)),
}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr("giveortake._families.neural.recipe.Recipe.steps", lambda *_: 150)


@pytest.mark.parametrize("situation", EXPECTED)
def test_the_error_bars_hold_and_split_rightly(situation):
    seeds, least, most, widest, (quietest, loudest) = EXPECTED[situation]
    found = measure(situation, seeds)
    assert least <= found["90% held"] <= most
    assert found["width"] < widest
    assert quietest < found["noise"] < loudest


@pytest.mark.parametrize("situation", ["new subject", "forecast"])
def test_what_cannot_be_known_is_covered(situation):
    found = measure(situation, 2)
    assert found["90% held"] > 0.75
    assert found["width"] < 2


@pytest.mark.parametrize("situation", ["new combination", "new combination of copies"])
def test_new_combinations_are_flagged_and_covered(situation):
    found = measure(situation, 1)
    assert found["flagged"] >= 0.9
    assert found["90% held"] >= 0.8
