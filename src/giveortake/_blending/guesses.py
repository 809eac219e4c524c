"""A task's target, with what its values suggest, and the notes on what became of those guesses."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from giveortake._blending.families import PLAIN
from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.family import Task
from giveortake._targets.limits import choose_links, is_auto, prior_evidence
from giveortake._targets.links import Bounds, Step
from giveortake._targets.target import Target

# So many rows fix any rule that the plain family can find.
_PROBE_ROWS = 100
# In steps. Rounding alone leaves errors of 0.29.
_EXACT = 0.01
# A step under this share of the target's spread is not worth a note.
_FINE_STEP = 0.005


def with_limits(task: Task, bounds: Any, step: Any, y: Array, censored: Array) -> Task:
    """The task with the bounds and the step that the options name, or that `y` suggests."""
    data, trending = task.data, task.data.times is not None
    links = choose_links(bounds, step, y, censored, trending)
    size = Target(links).step
    if is_auto(step) and size and _is_exact(task, _EXACT * size):
        # An exact rule, such as Celsius to Fahrenheit, explains why values are round and stop.
        links = choose_links(None if is_auto(bounds) else bounds, None, y, censored, trending)
    target = Target.fit(links, data.y, data.weights, data.censored)
    if is_auto(bounds):
        target = replace(target, evidence=prior_evidence(links, y[censored == 0]))
    return replace(task, target=target)


def _is_exact(task: Task, tolerance: float) -> bool:
    """Whether a plain curve through some rows hits every value, also where they are held out."""
    data = task.data
    probe = replace(task.take(data.held[even_sample(len(data.held), _PROBE_ROWS)]), final=False)
    entry = PLAIN.fit(probe)
    if probe.after(entry).least_error * task.target.scale > tolerance:
        return False
    # The probe may have missed every one of some rare events.
    return bool(np.abs(entry.model.predict(data.features).mean() - data.y).max() < tolerance)


def announce_limits(target: Target, bounds: Any, step: Any, y: Array) -> None:
    rules, flags = [], []
    rounding, limits = target.link(Step), target.link(Bounds)
    if is_auto(step) and rounding and rounding.size > _FINE_STEP * np.std(y):
        rules.append(rounding.rule())
        flags.append("--step")
    if is_auto(bounds) and limits:
        rules.append(limits.rule())
        flags.append("--bounds")
    if not rules:
        return
    ends = zip(("floor", "ceiling"), target.evidence, strict=True)
    chances = [f"the {end} is {min(e.chance, 0.99):.0%} likely" for end, e in ends if e.chance < 1]
    doubt = f" Beyond the rows, {' and '.join(chances)}." if chances else ""
    log.info(
        "The target is taken to be %s.%s Override that with %s.",
        *(", and ".join(rules), doubt, " and ".join(flags)),
    )
