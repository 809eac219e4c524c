"""All that a formula can do, each with its derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Operation(NamedTuple):
    apply: Callable[..., Any]
    pull_backs: tuple[Callable[..., Any], ...]
    """For each argument: (slope by the result, result, first and last argument) -> its slope."""


def _unary(apply: Callable[..., Any], derivative: Callable[[Any, Any], Any]) -> Operation:
    """`derivative` takes the argument and the result."""
    return Operation(apply, (lambda slope, result, a, _: slope * derivative(a, result),))


def _same(slope: Any, *_: Any) -> Any:
    return slope


def _opposite(slope: Any, *_: Any) -> Any:
    return -slope


def _choice(apply: Callable[..., Any]) -> Operation:
    return Operation(
        apply,
        (
            lambda slope, result, a, b: np.where(result == a, slope, 0.0),
            lambda slope, result, a, b: np.where(result == a, 0.0, slope),
        ),
    )


ARITHMETIC = {
    "+": Operation(np.add, (_same, _same)),
    "-": Operation(np.subtract, (_same, _opposite)),
    "*": Operation(
        np.multiply, (lambda slope, _, a, b: slope * b, lambda slope, _, a, b: slope * a)
    ),
    "/": Operation(
        np.divide,
        (lambda slope, _, a, b: slope / b, lambda slope, result, a, b: slope * result / -b),
    ),
    "^": Operation(
        np.power,
        (
            lambda slope, _, a, b: slope * b * np.power(a, b - 1),
            lambda slope, result, a, b: slope * result * np.log(a),
        ),
    ),
    "negative": Operation(np.negative, (_opposite,)),
}

FUNCTIONS = {
    "exp": _unary(np.exp, lambda a, result: result),
    "expm1": _unary(np.expm1, lambda a, result: result + 1),
    "log": _unary(np.log, lambda a, result: 1 / a),
    "log1p": _unary(np.log1p, lambda a, result: 1 / (1 + a)),
    "log2": _unary(np.log2, lambda a, result: 1 / (a * np.log(2))),
    "log10": _unary(np.log10, lambda a, result: 1 / (a * np.log(10))),
    "sqrt": _unary(np.sqrt, lambda a, result: 0.5 / result),
    "abs": _unary(np.abs, lambda a, result: np.sign(a)),
    "sin": _unary(np.sin, lambda a, result: np.cos(a)),
    "cos": _unary(np.cos, lambda a, result: -np.sin(a)),
    "tan": _unary(np.tan, lambda a, result: 1 + result**2),
    "arcsin": _unary(np.arcsin, lambda a, result: 1 / np.sqrt(1 - a * a)),
    "arccos": _unary(np.arccos, lambda a, result: -1 / np.sqrt(1 - a * a)),
    "arctan": _unary(np.arctan, lambda a, result: 1 / (1 + a * a)),
    "sinh": _unary(np.sinh, lambda a, result: np.cosh(a)),
    "cosh": _unary(np.cosh, lambda a, result: np.sinh(a)),
    "tanh": _unary(np.tanh, lambda a, result: 1 - result**2),
    "erf": _unary(special.erf, lambda a, result: 2 / np.sqrt(np.pi) * np.exp(-a * a)),
    "logistic": _unary(special.expit, lambda a, result: result * (1 - result)),
    "pow": ARITHMETIC["^"],
    "min": _choice(np.minimum),
    "max": _choice(np.maximum),
}
SPELLINGS = {"ln": "log", "power": "pow", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}

OPERATIONS = ARITHMETIC | FUNCTIONS
