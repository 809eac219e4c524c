"""Whether to model a target or its logarithm."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from giveortake._blending.contest import Contest
from giveortake._blending.families import SCOUTS
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.family import Task
from giveortake._metrics import evaluate
from giveortake._targets.links import Bounds, Link, Log
from giveortake._targets.target import Target

# So many rows tell the two scales apart wherever the choice matters.
_PROBE_ROWS = 300
# Within a narrower range the logarithm is all but a straight line, and changes nothing.
_LEAST_RATIO = 1.5


def with_log(task: Task, shift: float) -> Task:
    """The task with the logarithm as its last link."""
    links: list[Link] = [*task.target.links, Log(shift)]
    data = task.data
    return replace(task, target=Target.fit(links, data.y, data.weights, data.censored))


def log_shift(y: Array, lowest: float) -> float | None:
    """What to add to y before its logarithm, or None if there is no call for one."""
    positive = y[y > 0]
    if lowest < 0 or len(positive) < 4 or y.max() <= _LEAST_RATIO * lowest:
        return None
    return 0.0 if lowest > 0 else float(np.quantile(positive, 0.1, method="lower"))


def scouted(task: Task) -> float:
    """The loss of a quick contest on a sample of the held-out rows."""
    rows = task.data.held[even_sample(len(task.data.held), _PROBE_ROWS)]
    return held_out_loss(Contest.run(task.take(rows), SCOUTS))


def held_out_loss(contest: Contest) -> float:
    """The blend's negative log-likelihood, in the units of y."""
    trial, held = contest.trial(), contest.task.data.take(contest.rows)
    dist = trial.target.finish(trial.blend(shaped=False).apply(trial.parts))
    return evaluate(dist, held.y, sample_weight=held.weights, censored=held.censored)["nll"]


def choose_scale(task: Task, lowest: float, probe: Callable[[Task], float] = scouted) -> Task:
    """On whichever scale a probe has the smaller loss. No y is below `lowest`."""
    shift = log_shift(task.data.y, lowest)
    bounds = task.target.link(Bounds)
    if shift is None or (bounds is not None and -np.inf < bounds.low < 0):
        return task
    seed = int(task.rng.integers(2**31))

    def score(candidate: Task) -> float:
        # An eighth of the time in all.
        turn = replace(candidate.within(1 / 16), rng=np.random.default_rng(seed), final=False)
        return probe(turn)

    logged = with_log(task, shift)
    plain_score, log_score = map_parallel(score, [task, logged])
    return logged if log_score < plain_score else task
