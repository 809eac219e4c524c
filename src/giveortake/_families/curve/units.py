"""The units of a formula's parameters, from those of its inputs and its result."""

from __future__ import annotations

import re

import numpy as np

from giveortake._core.types import Array
from giveortake._model.expression import Step, parse

_ALIKE = ("+", "-", "negative", "abs", "min", "max")


def parameter_units(text: str, inputs: dict[str, str], result: str) -> dict[str, str]:
    """Given the unit of each input name and of the result. A pure number has "", and a name whose
    unit does not follow from the formula is absent.

    >>> parameter_units("a * exp(-k * t)", {"t": "min"}, "mg/L")
    {'a': 'mg/L', 'k': '1/min'}
    """
    steps = parse(text).steps
    bases = list(dict.fromkeys([result, *inputs.values()]))
    # The unknowns are the exponents of the base units in each step's value.
    own = np.eye(len(steps))
    rules = [rule for at in range(len(steps)) for rule in _rules(steps, at, own)]
    goals = [np.zeros(len(bases))] * len(rules)
    given = {at: inputs[step.name] for at, step in enumerate(steps) if step.name in inputs}
    for at, unit in [*given.items(), (len(steps) - 1, result)]:
        rules.append(own[at])
        goals.append(np.eye(len(bases))[bases.index(unit)])
    inverse = np.linalg.pinv(np.array(rules))
    exponents = inverse @ goals
    if not np.allclose(rules @ exponents, goals):
        return {}
    settled = np.isclose(np.diag(inverse @ rules), 1)
    return {
        step.name: _spelt(dict(zip(bases, exponents[at].round(3), strict=True)))
        for at, step in enumerate(steps)
        if step.name and step.name not in inputs and settled[at]
    }


def _rules(steps: tuple[Step, ...], at: int, own: Array) -> list[Array]:
    """Combinations of the steps' exponents that must be zero."""
    step = steps[at]
    arguments = [own[argument] for argument in step.arguments]
    if step.operation == "name":
        return []
    if step.operation in _ALIKE:
        return [own[at] - argument for argument in arguments]
    if step.operation == "*":
        return [own[at] - arguments[0] - arguments[1]]
    if step.operation == "/":
        return [own[at] - arguments[0] + arguments[1]]
    if step.operation == "sqrt":
        return [own[at] - arguments[0] / 2]
    if step.operation == "^" and steps[step.arguments[1]].operation == "number":
        return [own[at] - arguments[0] * steps[step.arguments[1]].number]
    return [own[at], *arguments]


def _spelt(exponents: dict[str, float]) -> str:
    used = {unit: power for unit, power in exponents.items() if power}
    if list(used.values()) == [1]:
        return next(iter(used))

    def factor(unit: str, power: float) -> str:
        word = unit if re.fullmatch(r"\w+|.|\[.*\]", unit) else f"({unit})"
        return word if power == 1 else f"{word}^{power:g}"

    above = "·".join(factor(unit, power) for unit, power in used.items() if power > 0)
    below = [factor(unit, -power) for unit, power in used.items() if power < 0]
    return "/".join([above or "1", *below]) if below else above
