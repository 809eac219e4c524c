"""The built-in curves: a formula each, and where to look for its parameters."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from giveortake._core.types import Array

Grid = dict[str, Array]
Values = Mapping[str, Array]

_STEEPNESS = np.array([0.5, 1.0, 1.8, 4.0, -0.5, -1.0, -1.8, -4.0])
# How many times a rate e-folds over the range of x: from all but straight to all but a step.
_FOLDS = np.geomspace(0.05, 200, 16)
_SIGNED_FOLDS = np.concatenate([_FOLDS, -_FOLDS])


@dataclass(frozen=True)
class Named:
    title: str
    formulas: tuple[str, ...]
    """In x. Of several mirror images, the one that fits best is taken."""
    parameters: tuple[str, ...]
    grid: Callable[[Array, Array], Grid]
    """From x and y, the values to try for each parameter that is not linear."""
    positive: tuple[str, ...] = ()
    plateaus: tuple[str, ...] = ()
    """The levels that the curve tends to. Two are a lower and an upper one."""
    least_input: float = -np.inf
    units: dict[str, str] = field(default_factory=dict)
    """Where the formula does not settle them. {x} and {y} stand for the units of those."""
    exchangeable: bool = False
    """Whether two rates can change places. The faster then comes first."""
    ambiguous: bool = False
    """Whether that changes what the parameters say."""
    per_dose: bool = False
    """Whether a column called dose, if there is one, multiplies it."""
    kelvin: bool = False
    effective: tuple[Callable[[Values, float], Array], ...] = ()
    """For each formula, the input at which it has gone a share of its way from an input of zero."""
    area: Callable[[Values], Array] | None = None
    """Under all of it, from an input of zero."""


def _doses(x: Array) -> Array:
    """Evenly in the logarithm, to a little past the doses above zero."""
    logs = np.log(x[x > 0]) if x.max() > 0 else np.zeros(1)
    low, high = logs.min() - 0.5, logs.max() + 1
    return np.exp(low + (high - low) / 11 * np.arange(12))


def _span(x: Array) -> float:
    return float(np.ptp(x)) or 1.0


def _places(x: Array) -> Array:
    return np.append(np.quantile(x, np.linspace(0, 1, 9)), x.max() + _span(x) / 4)


def _sigmoid(x: Array, y: Array) -> Grid:
    return {"midpoint": _doses(x), "slope": _STEEPNESS}


def _peak(x: Array, y: Array) -> Grid:
    centres = np.append(_places(x), x[[y.argmax(), y.argmin()]])
    return {"centre": centres, "width": _span(x) * np.geomspace(0.002, 1, 10)}


def _arrhenius(x: Array, y: Array) -> Grid:
    return {"Ea": 8.314 * _SIGNED_FOLDS / _span(1 / x[x > 0] if x.max() > 0 else x)}


def _rates(x: Array) -> Array:
    return _FOLDS[::2] / _span(x)


def _oral(x: Array, y: Array) -> Grid:
    # Unequal rates, as the formula divides by their difference.
    size = _span(x) * np.abs(y).max() or 1.0
    return {"ka": 1.3 * _rates(x), "ke": _rates(x), "clearance": np.geomspace(0.1, 1e4, 11) / size}


def _logistic_dose(own: Values, share: float) -> Array:
    return own["midpoint"] * (share / (1 - share)) ** (1 / np.abs(own["slope"]))


def _skewed_dose(own: Values, share: float, mirrored: bool = False) -> Array:
    rising = (own["slope"] > 0) != mirrored
    ratio = np.where(rising, share, 1 - share) ** (-1 / own["asymmetry"]) - 1
    ratio /= 2 ** (1 / own["asymmetry"]) - 1
    return own["midpoint"] * ratio ** ((1 if mirrored else -1) / own["slope"])


_SKEW = "(2^(1/asymmetry) - 1)"

NAMED = {
    "line": Named(
        "straight line", ("intercept + slope * x",), ("intercept", "slope"), lambda x, y: {}
    ),
    "michaelis-menten": Named(
        "Michaelis–Menten curve",
        ("Vmax * x / (Km + x)",),
        ("Vmax", "Km"),
        lambda x, y: {"Km": _doses(x)},
        positive=("Km",),
        plateaus=("Vmax",),
        effective=(lambda own, share: own["Km"] * share / (1 - share),),
        least_input=0.0,
    ),
    "4pl": Named(
        "four-parameter logistic curve",
        ("bottom + (top - bottom) / (1 + (midpoint / x)^slope)",),
        ("bottom", "top", "midpoint", "slope"),
        _sigmoid,
        positive=("midpoint",),
        effective=(_logistic_dose,),
        plateaus=("bottom", "top"),
        least_input=0.0,
    ),
    "5pl": Named(
        "five-parameter logistic curve",
        (
            f"bottom + (top - bottom) / (1 + {_SKEW} * (midpoint / x)^slope)^asymmetry",
            f"top - (top - bottom) / (1 + {_SKEW} * (x / midpoint)^slope)^asymmetry",
        ),
        ("bottom", "top", "midpoint", "slope", "asymmetry"),
        lambda x, y: _sigmoid(x, y) | {"asymmetry": np.array([0.4, 1.0, 2.5])},
        positive=("midpoint", "asymmetry"),
        effective=(_skewed_dose, partial(_skewed_dose, mirrored=True)),
        plateaus=("bottom", "top"),
        least_input=0.0,
    ),
    "exponential-decay": Named(
        "exponential decay",
        ("plateau + amplitude * exp(-rate * x)",),
        ("amplitude", "rate", "plateau"),
        lambda x, y: {"rate": _FOLDS / _span(x)},
        positive=("rate",),
        plateaus=("plateau",),
        effective=(lambda own, share: -np.log1p(-share) / own["rate"],),
    ),
    "bi-exponential": Named(
        "bi-exponential decay",
        ("A * exp(-alpha * x) + B * exp(-beta * x)",),
        ("A", "alpha", "B", "beta"),
        lambda x, y: {"alpha": 1.3 * _FOLDS / _span(x), "beta": _FOLDS / _span(x)},
        positive=("alpha", "beta"),
        exchangeable=True,
        area=lambda own: own["A"] / own["alpha"] + own["B"] / own["beta"],
    ),
    "one-compartment": Named(
        "one-compartment curve after an oral dose",
        ("ka * ke / (clearance * (ka - ke)) * (exp(-ke * x) - exp(-ka * x))",),
        ("ka", "ke", "clearance"),
        _oral,
        positive=("ka", "ke", "clearance"),
        least_input=0.0,
        exchangeable=True,
        ambiguous=True,
        per_dose=True,
        area=lambda own: own.get("dose", 1.0) / own["clearance"],
    ),
    "exponential-growth": Named(
        "exponential growth curve",
        ("initial * exp(rate * x)",),
        ("initial", "rate"),
        lambda x, y: {"rate": _SIGNED_FOLDS / _span(x)},
    ),
    "power-law": Named(
        "power law",
        ("factor * x^exponent",),
        ("factor", "exponent"),
        lambda x, y: {"exponent": np.linspace(-4, 4, 32)},
        units={"factor": "{y} per ({x})^exponent"},
        least_input=0.0,
    ),
    "logistic-growth": Named(
        "logistic growth curve",
        ("capacity / (1 + exp(-rate * (x - midpoint)))",),
        ("capacity", "rate", "midpoint"),
        lambda x, y: {"rate": _SIGNED_FOLDS[1::2] / _span(x), "midpoint": _places(x)},
        plateaus=("capacity",),
    ),
    "gompertz": Named(
        "Gompertz growth curve",
        ("capacity * exp(-exp(-rate * (x - inflection)))",),
        ("capacity", "rate", "inflection"),
        lambda x, y: {"rate": _SIGNED_FOLDS[1::2] / _span(x), "inflection": _places(x)},
        plateaus=("capacity",),
    ),
    "gaussian-peak": Named(
        "Gaussian peak",
        ("baseline + height * exp(-((x - centre) / width)^2 / 2)",),
        ("height", "centre", "width", "baseline"),
        _peak,
        positive=("width",),
        plateaus=("baseline",),
    ),
    "arrhenius": Named(
        "Arrhenius law",
        ("A * exp(-Ea / (8.314462618 * x))",),
        ("A", "Ea"),
        _arrhenius,
        least_input=0.0,
        kelvin=True,
        units={"A": "{y}", "Ea": "J/mol"},
    ),
}

_OTHER_NAMES = {
    "linear": "line",
    "mm": "michaelis-menten",
    "decay": "exponential-decay",
    "exp-decay": "exponential-decay",
    "growth": "exponential-growth",
    "exp-growth": "exponential-growth",
    "power": "power-law",
    "logistic": "logistic-growth",
    "gompertz-growth": "gompertz",
    "gaussian": "gaussian-peak",
    "peak": "gaussian-peak",
    "biexponential": "bi-exponential",
    "oral": "one-compartment",
    "one-compartment-oral": "one-compartment",
}


def built_in_name(curve: str) -> str | None:
    """The key of `NAMED` that is meant, whatever the letter case and the kind of dash."""
    name = re.sub(r"[\s_–-]+", "-", curve.strip().lower())
    name = _OTHER_NAMES.get(name, name)
    return name if name in NAMED else None
