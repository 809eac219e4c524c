"""The steps of a formula, laid out once for quick evaluation."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._families.curve.formula import parse
from giveortake._families.curve.operations import OPERATIONS


class Plan(NamedTuple):
    """Whole numbers are positions among the steps."""

    constants: list[Any]
    inputs: list[int]
    wanted: list[tuple[int, bool]]
    """The parameters to differentiate by, and whether each is positive."""
    forward: list[tuple[int, Callable[..., Any], int, int | None]]
    """A step, its function, and its one or two arguments."""
    backward: list[tuple[int, Callable[..., Any], int, int, int]]
    """From the result down: a step, a pull-back, its first and last argument, the one reached."""


@lru_cache(maxsize=64)
def plan_for(
    text: str,
    inputs: tuple[str, ...],
    parameters: tuple[tuple[str, bool, bool], ...],
    fixed: tuple[tuple[str, float], ...],
) -> Plan:
    """Each parameter comes with whether it is positive, and whether its derivative is wanted."""
    steps, values = parse(text).steps, dict(fixed)
    named = {step.name: at for at, step in enumerate(steps) if step.operation == "name"}
    if sorted(named) != sorted([*inputs, *(name for name, _, _ in parameters), *values]):
        raise ValueError(f"The formula {text!r} does not match its inputs and parameters.")
    plan = Plan(
        [np.float64(values.get(step.name, step.number)) for step in steps],
        [named[name] for name in inputs],
        [(named[name], positive) for name, positive, wanted in parameters if wanted],
        [],
        [],
    )
    moving = {at for at, _ in plan.wanted}
    for at, step in enumerate(steps):
        if not step.arguments:
            continue
        operation, first, last = OPERATIONS[step.operation], step.arguments[0], step.arguments[-1]
        plan.forward.append((at, operation.apply, first, last if step.arguments[1:] else None))
        for argument, pull_back in zip(step.arguments, operation.pull_backs, strict=True):
            if argument in moving:
                moving.add(at)
                plan.backward.insert(0, (at, pull_back, first, last, argument))
    return plan


@lru_cache(maxsize=64)
def linear_among(text: str, parameters: tuple[str, ...], eligible: tuple[bool, ...]) -> Array:
    """Flags for a set of parameters in all of which together the formula is linear."""
    chosen: list[str] = []
    for name, is_eligible in zip(parameters, eligible, strict=True):
        if is_eligible and parse(text).is_linear_in([*chosen, name]):
            chosen.append(name)
    flags = np.array([name in chosen for name in parameters])
    flags.flags.writeable = False
    return flags
