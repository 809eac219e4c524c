"""Random combinations of options for the audit. Each option says something true of the recipe."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from recipes import ADDITIVE, TIED, World

import giveortake as gt

_FRESH_ROWS = 60
_ROWS_PER_TERM = 5


def combined(world: World) -> tuple[Any, dict[str, Any]]:
    """An estimator and the arguments of its fit, each option taken or left by a coin."""
    recipe, rng = world.recipe, np.random.default_rng([world.recipe.seed, 6])
    y = world.training.y
    wild, subjects = recipe.flaw == "wild row", recipe.structure == "subjects"

    def maybe(**options: Any) -> dict[str, Any]:
        return options if rng.random() < 0.5 else {}

    truth = next(iter(world.asked.values())).truth
    told: dict[str, Any] = {}
    if recipe.noise in TIED and not wild:
        told = {"bounds": (truth.floor, truth.ceiling), "step": 1 if truth.whole else None}
    if recipe.noise == "amounts" and not wild:
        told = {"target_transform": "log"}
    arguments = maybe(sample_weight=np.ones(len(y))) | ({"groups": "who"} if subjects else {})
    if recipe.structure == "time":
        return gt.AutoRegressor(cv="time", random_state=0, **maybe(**told)), {"groups": "x0"}

    exact = {"robust": True} if wild or recipe.noise == "heavy" else maybe(robust=True)
    errors = (
        maybe(y_std=np.full(len(y), world.scale * world.sigma)) if recipe.noise == "normal" else {}
    )
    is_plain = recipe.noise not in ("shares", "skewed", "growing") and (
        told or recipe.noise in ADDITIVE
    )
    kind = rng.choice(["default", "formula", "kernel"]) if is_plain else "default"
    if kind == "formula" and recipe.flaw != "copied rows" and (formula := _formula(world)):
        if recipe.noise == "counts":
            told, exact = {"likelihood": rng.choice(["poisson", "negative-binomial"]).item()}, {}
        if recipe.noise == "amounts":
            told |= maybe(likelihood="lognormal", target_transform=None)
        if subjects and rng.random() < 0.5:
            formula, arguments["groups"] = f"{formula} + (1 | who)", None
        return gt.FormulaRegressor(formula, **told, **exact), arguments | errors
    if kind == "kernel":
        return gt.KernelRegressor(**told, **exact), arguments | errors

    options = maybe(**told) | ({} if wild else maybe(robust=False))
    if recipe.shape in ("flat", "line", "curve", "step"):
        options |= maybe(monotone={"x0": int(world.sign)})
    return gt.AutoRegressor(random_state=0, **options), arguments


def is_linear(world: World) -> bool:
    """Whether the recipe's coefficients are those of its formula."""
    return world.recipe.shape in ("flat", "line") and world.recipe.noise in ADDITIVE


def _formula(world: World) -> str | None:
    """One that can follow the truth, if there are rows enough for it."""
    recipe = world.recipe
    first = {"curve": "s(x0)", "wave": "s(x0)", "interaction": "x0 * x1"}.get(recipe.shape, "x0")
    n_terms = recipe.inputs + (first != "x0") * 3
    if recipe.shape == "step" or recipe.rows < _ROWS_PER_TERM * n_terms:
        return None
    return " + ".join([f"~ {first}", *(f"x{index}" for index in range(1, recipe.inputs))])


def later_life(model: Any, world: World) -> Any:
    """Perhaps recalibrated on fresh rows, and perhaps saved and opened."""
    rng = np.random.default_rng([world.recipe.seed, 7])
    if world.recipe.structure in ("independent", "replicates") and rng.random() < 0.3:
        X, truth, _ = world.fresh(_FRESH_ROWS, rng)
        model = model.recalibrate(X, truth.draw(1, rng)[0])
    if rng.random() < 0.5:
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model.gt"))
            return gt.load(Path(folder, "model.gt"))
    return model
