"""What the audit fits to a recipe, and what it asks of each fit.

A question yields findings: dicts of a `question`, and of any of these figures.

held      the chance, under the truth, that the interval holds
width     over that of an oracle who knows everything but the noise
miss      how far the true median lies outside the 99.9% interval, in that interval's widths
ratio     of two numbers that should agree
"""

from __future__ import annotations

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from combinations import combined, is_linear, later_life
from recipes import TIED, Asked, Recipe, Truth, World
from scipy import special

import giveortake as gt

Finding = dict[str, Any]

MODELS = ("default", "kernel", "neural", "linear", "curve", "conformal", "combined")
LEVEL, TERM_LEVEL, SURE_LEVEL = 0.9, 0.95, 0.999
_DRAWS = 4000
_READINGS = 20
# Fewer rows leave conformal intervals infinite, as they should be.
_CONFORMAL_ROWS = 40
# Fine enough in the tails to give the mean and the std of a log-normal whose σ is 3.
_SCORES = np.linspace(-7.5, 7.5, 601)
_INTEGRATED_ROWS = 3


def estimator_for(name: str, world: World) -> tuple[Any, dict[str, Any]] | None:
    """An estimator, with what a user would tell it; None where it does not suit the recipe.

    The default model is told only of subjects and time. The others infer no bounds, steps or
    logarithm, and so are told of those.
    """
    recipe, truth = world.recipe, _ordinary(world).truth
    subjects, timed = recipe.structure == "subjects", recipe.structure == "time"
    groups = {"groups": "who"} if subjects else {}
    if name == "combined":
        return combined(world)
    if name == "default":
        if timed:
            return gt.AutoRegressor(cv="time", random_state=0), {"groups": "x0"}
        return gt.AutoRegressor(random_state=0), groups
    if timed:
        return None
    told: dict[str, Any] = {}
    if recipe.noise in TIED:
        told = {"bounds": (truth.floor, truth.ceiling), "step": 1 if truth.whole else None}
    wild, copied = recipe.flaw == "wild row", recipe.flaw == "copied rows"
    straight = recipe.shape in ("flat", "line")
    if name == "kernel" and not (wild and told):  # a -999 would contradict its bounds
        scale = "log" if recipe.noise == "amounts" and not wild else None
        return gt.KernelRegressor(robust=wild, target_transform=scale, **told), groups
    if name == "neural" and not wild:
        return gt.NeuralRegressor(random_state=0, **told), groups
    plain_noise = recipe.noise in ("normal", "heavy") or (recipe.noise == "piles" and not wild)
    if name == "linear" and straight and plain_noise and not copied:
        robust = wild or recipe.noise == "heavy"
        random = "who" if subjects else None
        return gt.BayesianLinearRegressor(robust=robust, random=random, **told), {}
    if name == "curve" and recipe.noise == "normal" and recipe.inputs == 1:
        formula = {"line": "a + b * x0", "curve": "a + b * exp(-rate * (x0 - {start}))"}
        if recipe.shape in formula and not copied:
            curve = formula[recipe.shape].format(start=f"({world.starts[0]})")
            return gt.CurveRegressor(curve, robust=wild), groups
    plain = recipe.structure == "independent" and recipe.flaw == "none"
    if name == "conformal" and plain and recipe.rows >= _CONFORMAL_ROWS:
        return gt.ConformalRegressor(gt.BayesianLinearRegressor(), random_state=0), {}
    return None


def examine(seed: int, name: str) -> dict[str, Any] | None:
    """One fit and all its findings. An error is a finding too."""
    world = World(Recipe.draw(seed))
    if (suited := estimator_for(name, world)) is None:
        return None
    model, arguments = suited
    X, y, censored = world.training
    arguments |= {} if censored is None else {"censored": censored}
    result: dict[str, Any] = {"seed": seed, "model": name, "findings": []}
    try:
        with _listening() as warned:
            start = time.perf_counter()
            model.fit(X, y, **arguments)
            result["seconds"] = time.perf_counter() - start
        result["warned"] = warned
        with _listening():
            model = later_life(model, world) if name == "combined" else model
            for question in QUESTIONS:
                result["findings"] += question(model, world)
    except Exception as error:
        result["error"] = f"{type(error).__name__}: {error}"
    return result


def new_rows(model: Any, world: World) -> Iterator[Finding]:
    for place, (X, truth, median) in world.asked.items():
        lower, upper = model.predict_interval(X, LEVEL).T
        finding = {"question": place, "width": _width(upper - lower, truth)}
        if isinstance(model, gt.ConformalRegressor):
            held = truth.cdf(upper) - truth.cdf(lower) + truth.pmf(lower)
            yield finding | {"held": float(held.mean())}
            continue
        dist = model.predict_dist(X)
        yield finding | {"held": coverage(dist, truth, LEVEL), "miss": miss(dist, median)}


def totals(model: Any, world: World) -> Iterator[Finding]:
    """The sum of the new rows, against the truth and against the model's own draws."""
    X, truth, _ = _ordinary(world)
    if isinstance(model, gt.ConformalRegressor) or not _has_variance(model, X):
        return
    total = model.predict_total(X)
    lower, upper = np.ravel(total.interval(LEVEL))
    sums = truth.draw(_DRAWS, np.random.default_rng(0)).sum(1)
    held = np.mean((lower <= sums) & (sums <= upper))
    width = (upper - lower) / max(np.ptp(np.quantile(sums, [0.05, 0.95])), 1e-300)
    yield {"question": "total", "held": float(held), "width": float(width)}
    ratio = _over_summed_draws(model, X, total, _DRAWS)
    if ratio is not None and abs(ratio - 1) > 0.1:  # an end in a thin tail needs far more draws
        ratio = _over_summed_draws(model, X, total, 25 * _DRAWS)
    if ratio is not None:
        yield {"question": "a total's width over that of summed draws", "ratio": ratio}


def _over_summed_draws(model: Any, X: Any, total: Any, n_draws: int) -> float | None:
    step, rng = getattr(model, "step_", None) or 0, np.random.default_rng(0)
    draws, (lower, upper) = model.sample(X, n_draws, rng=0).sum(1), np.ravel(total.interval(LEVEL))
    if np.ptp(np.quantile(draws, [0.05, 0.95])) <= 10 * step:
        return None
    if step:  # both are spread over their cells, or rounding alone could add two steps
        spread = step * rng.uniform(-0.5, 0.5, n_draws)
        draws, own = draws + spread, total.ppf((np.arange(n_draws)[:, None] + 0.5) / n_draws)
        lower, upper = np.quantile(own[:, 0] + spread, [0.05, 0.95])
    return float((upper - lower) / np.ptp(np.quantile(draws, [0.05, 0.95])))


def means(model: Any, world: World) -> Iterator[Finding]:
    """The expected outcome of new rows."""
    if isinstance(model, gt.ConformalRegressor) or world.recipe.structure in ("time", "subjects"):
        return
    X, truth, _ = _ordinary(world)
    expected = special.softmax(-(_SCORES**2) / 2) @ truth.ppf(special.ndtr(_SCORES)[:, None])
    lower, upper = model.predict_interval(X, LEVEL, of="mean").T
    yield {"question": "mean", "held": float(np.mean((lower <= expected) & (expected <= upper)))}


def terms(model: Any, world: World) -> Iterator[Finding]:
    """Slopes and spreads of the linear model, and parameters of curves."""
    if not hasattr(model, "summary") or (
        isinstance(model, gt.FormulaRegressor) and not is_linear(world)
    ):
        return
    truths = {name: ("coefficient", value) for name, value in world.coefficients.items()}
    truths["std of who"] = "spread between subjects", world.scale * world.spread
    if isinstance(model, gt.CurveRegressor):
        truths = {"b": ("parameter", world.coefficients["x0"])}
        if world.recipe.shape == "curve":
            truths = {"rate": ("parameter", world.bend / world.spans[0])}
    for term, lower, upper in model.summary().select("term", "lower", "upper").rows():
        if term in truths:
            question, value = truths[term]
            question += ", if null" if value == 0 else ""
            yield {"question": question, "held": float(lower <= value <= upper)}


def readings(model: Any, world: World) -> Iterator[Finding]:
    """The input behind a reading, where one input drives y one way."""
    recipe = world.recipe
    monotone = recipe.shape in ("line", "curve") and recipe.inputs == 1
    plain = recipe.structure in ("independent", "replicates")
    if not (monotone and plain and hasattr(model, "invert")) or recipe.noise in TIED:
        return
    X, truth, _ = world.asked["inside"]
    values = truth.draw(1, np.random.default_rng(recipe.seed))[0, :_READINGS]
    found, inputs = model.invert(values, LEVEL, alpha=None), X["x0"][:_READINGS]
    held = ((found["lower"] <= inputs) & (inputs <= found["upper"])).fill_null(False)
    yield {"question": "inverted reading", "held": float(held.mean())}


def moments(model: Any, world: World) -> Iterator[Finding]:
    """`prediction` and `std`, against the model's own quantiles and against the truth."""
    X, truth, _ = _ordinary(world)
    if isinstance(model, gt.ConformalRegressor) or not _has_variance(model, X):
        return
    mean, std = model.predict(X, return_std=True)
    some = slice(_INTEGRATED_ROWS)
    values = model.predict_quantiles(X[some], special.ndtr(_SCORES))
    weights = special.softmax(-(_SCORES**2) / 2)
    square = ((values - mean[some, None]) ** 2) @ weights
    if np.all(std[some] > 0.2 * (getattr(model, "step_", None) or 0)):
        ratio = np.median(std[some] / np.sqrt(square))
        yield {"question": "std over that of the quantiles", "ratio": float(ratio)}
    if world.recipe.noise == "amounts" and world.recipe.rows >= 100:
        ratios = {"prediction": mean / truth.frozen.mean(), "std": std / truth.frozen.std()}
        for name, ratio in ratios.items():
            question = f"{name} over the truth, of amounts from 100 rows"
            yield {"question": question, "ratio": float(np.median(ratio))}


QUESTIONS = (new_rows, totals, means, terms, readings, moments)


def coverage(dist: Any, truth: Truth, level: float) -> float:
    """The mean chance that an outcome's rank is central. Tied outcomes get a random rank."""
    tails = np.array([[(1 - level) / 2], [(1 + level) / 2]])
    ends = dist.ppf(tails)
    mass = dist.pmf(ends)
    above = np.divide(dist.cdf(ends) - tails, mass, out=np.zeros(ends.shape), where=mass > 0)
    low, high = truth.cdf(ends) - truth.pmf(ends) * np.clip(above, 0, 1)
    return float(np.mean(high - low))


def miss(dist: Any, median: np.ndarray) -> float:
    """Of the worst row. Over 1 is a disaster, unless the fit warned."""
    lower, upper = dist.interval(SURE_LEVEL)
    outside = np.maximum(np.maximum(lower - median, median - upper), 0)
    return float(np.max(outside / np.maximum(upper - lower, 1e-12 * np.abs(median) + 1e-300)))


def _width(widths: np.ndarray, truth: Truth) -> float | None:
    oracle = truth.ppf((1 + LEVEL) / 2) - truth.ppf((1 - LEVEL) / 2)
    return float(np.median(widths[oracle > 0] / oracle[oracle > 0])) if oracle.any() else None


def _ordinary(world: World) -> Asked:
    return next(iter(world.asked.values()))


def _has_variance(model: Any, X: Any) -> bool:
    """A Student-t of very few rows has intervals, and rightly no finite std."""
    return bool(np.all(getattr(model.predict_dist(X), "df", np.inf) > 2))


@contextmanager
def _listening() -> Iterator[list[str]]:
    """Collect what a user of plain Python would be shown."""
    shown: list[str] = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: shown.append(record.getMessage())
    logging.getLogger("giveortake").addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = lambda message, *_, **__: shown.append(str(message))
            yield shown
    finally:
        logging.getLogger("giveortake").removeHandler(handler)
