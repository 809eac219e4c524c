"""A fitted curve in sentences, for the page and for the terminal."""

from __future__ import annotations

import numpy as np

from giveortake._estimators.curve import CurveRegressor, model_of, result_of
from giveortake._families.curve.formula import renamed
from giveortake._report.findings import number


def equation(model: CurveRegressor, target: str) -> str:
    result = result_of(model)
    return f"{target} = {renamed(result.curve.text, result.inputs)}"


def noise_sentence(model: CurveRegressor) -> str:
    noise = model_of(model).noise
    if not noise.relative:
        return f"The noise has a standard deviation of {number(model.noise_std_, 4)}."
    floor = f", on top of a constant {number(noise.constant**0.5)}" if noise.constant else ""
    return f"The noise is {100 * noise.relative**0.5:.3g}% of the signal{floor}."


def fit_sentence(model: CurveRegressor) -> str:
    chance = result_of(model).misfit_chance
    if np.isnan(chance):
        return "Without replicates, lack of fit cannot be tested."
    return f"Lack of fit against the replicates' scatter: p = {chance:.2g}."
