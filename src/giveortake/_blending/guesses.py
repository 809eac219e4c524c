"""What is inferred of a task's target: its bounds, its step and its scale, with their notes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from giveortake._blending.families import PILOTS, PLAIN
from giveortake._blending.result import Result
from giveortake._blending.validation import CrossValidation
from giveortake._core.messages import log
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.assumed import LAWS, LEAST_FACTOR
from giveortake._families.family import Task
from giveortake._metrics import evaluate
from giveortake._targets.limits import choose_links, is_auto, prior_evidence
from giveortake._targets.links import Bounds, Log, Step
from giveortake._targets.rate import Rate
from giveortake._targets.target import Target
from giveortake.distributions._counts import Counts

# So many rows fix any rule that the plain family can find.
_RULE_ROWS = 100
# In steps. Rounding alone leaves errors of 0.29.
_EXACT = 0.01
# A step under this share of the target's spread is not worth a note.
_FINE_STEP = 0.005
# So many rows tell the scales apart wherever the choice matters. A large table gets more: on 300,
# county murders missed their count's law in 2 of 3 splits, at up to thrice the RMSE.
_PROBE_ROWS, _PROBE_SHARE, _MOST_PROBE_ROWS = 300, 0.06, 1500
# Within a narrower range the logarithm is all but a straight line, and changes nothing.
_LEAST_RATIO = 1.5
# The logarithm's gain in log score, over all of a probe's rows, from which one scale is enough. It
# rules out every value below its floor, so it needs odds of 400 to 1, where the plain one needs 20.
_PLAIN_FROM, _LOG_FROM = -3.0, 6.0
# The same for a count's own law, which is tried where a quarter of the counts are this small. Where
# it led by less on the real tables, it gained no CRPS and took twice the time.
_COUNTS_FROM, _SMALL_COUNT = 4.0, 5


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
    probe = replace(task.take(data.held[even_sample(len(data.held), _RULE_ROWS)]), final=False)
    learner = PLAIN.fit(probe)
    if probe.after(learner).least_error * task.target.scale > tolerance:
        return False
    # The probe may have missed every one of some rare events.
    return bool(np.abs(learner.model.predict(data.features).mean() - data.y).max() < tolerance)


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
    chances = [
        f"the {end} is {min(e.chance, 0.99):.0%} likely to be real"
        for end, e in ends
        if e.chance < 1
    ]
    beyond = f" For inputs beyond these rows, {' and '.join(chances)}." if chances else ""
    log.info(
        "The target is taken to be %s.%s Override that with %s.",
        *(", and ".join(rules), beyond, " and ".join(flags)),
    )


def log_shift(y: Array, lowest: float) -> float | None:
    """What to add to y before its logarithm, or None if there is no call for one."""
    positive = y[y > 0]
    if lowest < 0 or len(positive) < 4 or y.max() <= _LEAST_RATIO * lowest:
        return None
    return 0.0 if lowest > 0 else float(np.quantile(positive, 0.1, method="lower"))


def pilot_loss(task: Task) -> float:
    """The loss of a quick cross-validation on a sample of the held-out rows."""
    size = int(np.clip(_PROBE_SHARE * len(task.data.y), _PROBE_ROWS, _MOST_PROBE_ROWS))
    rows = task.data.held[even_sample(len(task.data.held), size)]
    return held_out_loss(CrossValidation.run(task.take(rows), PILOTS))


def held_out_loss(validation: CrossValidation) -> float:
    """The blend's negative log-likelihood, in the units of y, summed over independent rows."""
    trial, held = validation.trial(), validation.task.data.take(validation.rows)
    latent = trial.blend(shaped=False).apply(trial.parts)
    dist = trial.target.finish(latent, trial.target.sizes(held.cells))
    scores = evaluate(dist, held.y, sample_weight=held.weights, censored=held.censored)
    return scores["nll"] * trial.evidence()


def choose_scale(
    task: Task, lowest: float, probe: Callable[[Task], float] = pilot_loss, blend: bool = True
) -> Task:
    """On the scale whose probe has a decisively smaller loss, or else, if it may `blend`, on both.
    Small counts may get a law of their own. No y is below `lowest`.
    """
    shift, bounds = log_shift(task.data.y, lowest), task.target.link(Bounds)
    if bounds is not None and -np.inf < bounds.low < 0:
        return task
    rivals = [] if shift is None else [task.through(Log(shift))]
    if blend and _are_small_counts(task, lowest):
        rivals.append(task.counted(Rate(trials=False)))
    if not rivals:
        return task
    seed = int(task.rng.integers(2**31))

    def score(candidate: Task) -> float:
        # An eighth of the time in all, or a little more.
        turn = replace(candidate.within(1 / 16), rng=np.random.default_rng(seed), final=False)
        return probe(turn)

    losses = map_parallel(score, [task, *rivals])
    if rivals[-1].target.rate and losses[-1] < min(losses[:-1]) - _COUNTS_FROM:
        return rivals[-1]
    if shift is None:
        return task
    gain = losses[0] - losses[1]
    if blend and _PLAIN_FROM < gain < _LOG_FROM:
        return replace(task, rival_scale=Log(shift))
    return rivals[0] if gain > 0 else task


def _are_small_counts(task: Task, lowest: float) -> bool:
    target, y = task.target, task.data.y
    floor, ceiling = target.bounds or (None, None)
    whole = target.step == 1 and floor == 0 and ceiling is None and lowest >= 0
    return whole and y.max() > 1 and bool(np.quantile(y, 0.25) <= _SMALL_COUNT)


def announce_excess(result: Result, rate: Rate) -> None:
    """From the held-out rows' noise."""
    dist = result.held_out.dist
    assert isinstance(dist, Counts)
    by_law = rate.law.variance(dist.sizes, dist.base.mean(), np.zeros(()))
    factor = float(np.mean(dist.aleatoric_std() ** 2 / by_law))
    law = LAWS[rate.trials]
    found = f"The counts have about {factor:.3g} times the variance of {law}."
    if factor < LEAST_FACTOR:
        found = f"The counts scatter about as by {law}."
    if rate.name is None:
        found = f"A count's own law predicts held-out rows best. {found} --no-log overrides that."
    log.info(found)


def announce_scale(task: Task) -> None:
    if task.target.logged:
        log.info("The target's logarithm predicts held-out rows better. --no-log overrides that.")
    elif task.rival_scale is not None:
        log.info(
            "The rows suit the target and its logarithm alike, so models of both compete. --log "
            "or --no-log picks one."
        )
