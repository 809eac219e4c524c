"""Whether to model a target or its logarithm."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from giveortake._blending.contest import Contest
from giveortake._blending.families import SCOUTS
from giveortake._core.messages import log
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.family import Task
from giveortake._metrics import evaluate
from giveortake._targets.links import Bounds, Log

# So many rows tell the two scales apart wherever the choice matters.
_PROBE_ROWS = 300
# Within a narrower range the logarithm is all but a straight line, and changes nothing.
_LEAST_RATIO = 1.5
# The logarithm's gain in log score, over all of a probe's rows, from which one scale is enough. It
# rules out every value below its floor, so it needs odds of 400 to 1, where the plain one needs 20.
_PLAIN_FROM, _LOG_FROM = -3.0, 6.0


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
    """The blend's negative log-likelihood, in the units of y, summed over independent rows."""
    trial, held = contest.trial(), contest.task.data.take(contest.rows)
    dist = trial.target.finish(trial.blend(shaped=False).apply(trial.parts))
    scores = evaluate(dist, held.y, sample_weight=held.weights, censored=held.censored)
    return scores["nll"] * trial.evidence()


def choose_scale(
    task: Task, lowest: float, probe: Callable[[Task], float] = scouted, blend: bool = True
) -> Task:
    """On the scale whose probe has a decisively smaller loss, or else, if it may `blend`, on both.

    No y is below `lowest`.
    """
    shift = log_shift(task.data.y, lowest)
    bounds = task.target.link(Bounds)
    if shift is None or (bounds is not None and -np.inf < bounds.low < 0):
        return task
    seed = int(task.rng.integers(2**31))

    def score(candidate: Task) -> float:
        # An eighth of the time in all.
        turn = replace(candidate.within(1 / 16), rng=np.random.default_rng(seed), final=False)
        return probe(turn)

    logged = task.through(Log(shift))
    plain_loss, log_loss = map_parallel(score, [task, logged])
    gain = plain_loss - log_loss
    if blend and _PLAIN_FROM < gain < _LOG_FROM:
        return replace(task, rival_scale=Log(shift))
    return logged if gain > 0 else task


def announce_scale(task: Task) -> None:
    if task.target.logged:
        log.info("The target's logarithm predicts held-out rows better. --no-log overrides that.")
    elif task.rival_scale is not None:
        log.info(
            "The rows suit the target and its logarithm alike, so models of both compete. --log "
            "or --no-log picks one."
        )
