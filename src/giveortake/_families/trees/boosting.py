"""Gradient boosting of all members side by side, stopped by the rows that they leave out."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.threads import map_parallel, map_rows
from giveortake._core.types import Array
from giveortake._families.trees.boosted import Boosted
from giveortake._families.trees.objective import Objective
from giveortake._families.trees.sample import MEMBERS, Sample, judges

# Rounds between two looks at the held-out rows, and the most in all.
_ROUNDS_BETWEEN, _MOST_ROUNDS = 10, 400
# In log likelihood for each row. A look that gains less is not worth its trees.
_LEAST_GAIN = 2e-3
# The members' average is as smooth as one booster that learns slowly. On four large tables, a rate
# of 0.15 with twice the leaves took 1.8 times as long, for 1% of the trees' CRPS.
_RATE, _LEAVES_PER_ROOT, _MOST_LEAVES = 0.25, 0.3, 127
_TRIED_SHARE = 0.7
# Trees are behind if another family's error is this much smaller. They stop unless so many more
# looks like the last would make that up.
BEHIND, _LOOKS_TO_CATCH_UP = 1.2, 4
# How much of a member's own chance error is left in the average of all: more than an eighth,
# since members share rows.
_OWN_SHARE = 0.2
# Beyond so many rows a member sees fewer folds, down to two: every row is still seen twice.
_MEMBER_ROWS = 150_000
_BLOCK_ROWS = 20_000

Start = Callable[[Array], Array]
"""From inputs to the scores that each member's trees add to."""


class Boosting(NamedTuple):
    trees: Boosted | None
    held_out: Array
    """Shape (rows, 2): the scores of the judged rows, by the members that never saw them."""
    variance: float


@dataclass(frozen=True)
class Options:
    seed: int
    deadline: float = np.inf
    directions: Sequence[int] = ()
    """For each column, 1 or −1 if the trees must rise or fall with it."""
    rival: float = np.inf
    """The least held-out error of the other families, in standard units."""

    def settings(self, rows: Sample) -> dict[str, Any]:
        """LightGBM's."""
        n_rows = len(rows.weights)
        counts = {"max_delta_step": 1.0, "lambda_l2": 5.0} if rows.observed.counted else {}
        order = {"monotone_constraints": list(self.directions)} if any(self.directions) else {}
        return {
            "objective": "none",
            "metric": "none",
            "learning_rate": _RATE,
            "num_leaves": int(np.clip(_LEAVES_PER_ROOT * np.sqrt(n_rows), 4, _MOST_LEAVES)),
            "min_data_in_leaf": int(np.clip(n_rows / 500, 4, 20)),
            "min_data_in_bin": 1,
            "feature_fraction_bynode": _TRIED_SHARE,
            "lambda_l2": 1.0,
            "feature_pre_filter": False,
            "use_missing": False,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": 1,
            "verbose": -1,
            **counts,
            **order,
        }


def boost(rows: Sample, judged: Array, start: Start, options: Options) -> Boosting:
    """`judged` are sorted positions among the rows."""
    import lightgbm

    settings, objective = options.settings(rows), Objective.of(rows.observed, rows.weights)
    whole = lightgbm.Dataset(rows.inputs, np.zeros(len(rows.inputs)), params=settings).construct()
    judging, pairs = objective.take(judged), judges(rows.folds[judged])
    blocks = map_rows(
        lambda some: start(rows.inputs[some]).astype(np.float32), len(rows.folds), _BLOCK_ROWS
    )
    starts = np.concatenate(blocks)
    scores = np.take_along_axis(starts[judged], pairs, axis=1).astype(float)

    def member(index: int) -> Callable[[int], Any]:
        _silence()
        seen, (places, turns) = _seen_by(index, rows.folds), np.nonzero(pairs == index)
        seen = seen if len(seen) else judged
        own, before, unseen = objective.take(seen), starts[seen, index], scores[places, turns]
        booster = lightgbm.Booster(settings | {"seed": options.seed + index}, whole.subset(seen))  # type: ignore[arg-type]
        if len(places):
            booster.add_valid(whole.subset(judged[places]), "held out")  # type: ignore[arg-type]

        def keep(added: Array, _: Any) -> list[Any]:
            scores[places, turns] = unseen + added
            return []

        def advance(n_rounds: int) -> Any:
            _silence()
            for _ in range(n_rounds):
                booster.update(fobj=lambda added, _: own.slopes(before + added, judging.variance))
            booster.eval_valid(keep)
            return booster

        return advance

    members = map_parallel(member, range(MEMBERS))
    best, least, n_rounds, boosters = Boosting(None, scores, 1.0), np.inf, 0, []
    for done in range(0, _MOST_ROUNDS + 1, _ROUNDS_BETWEEN):
        began = time.perf_counter()
        if done:
            boosters = map_parallel(lambda advance: advance(_ROUNDS_BETWEEN), members)
        judging = judging.adapted(scores.mean(1))
        gain = least - (loss := _loss_of_all(judging, scores))
        if not gain > _LEAST_GAIN:
            break
        best, least, n_rounds = Boosting(None, scores.copy(), judging.variance), loss, done
        hopeless = (
            np.sqrt(judging.variance) * np.exp(-_LOOKS_TO_CATCH_UP * gain) > BEHIND * options.rival
        )
        if hopeless or 2 * time.perf_counter() - began > options.deadline:
            break
    return best._replace(trees=Boosted.of(boosters, n_rounds) if n_rounds else None)


def _silence() -> None:
    """LightGBM keeps a log level for each thread, and sets it whenever it reads settings.

    Those set its number of threads too. An idle OpenMP team that it left behind would make
    PyTorch's threads sleep between operations, and take 1.8 times as long on two cores.
    """
    import lightgbm

    lightgbm.Dataset(np.zeros((1, 1)), params={"verbose": -1, "num_threads": 1}).construct()


def _seen_by(member: int, folds: Array) -> Array:
    allowed = np.flatnonzero((judges(np.arange(MEMBERS)) != member).all(1))
    n_folds = int(np.clip(MEMBERS * _MEMBER_ROWS / len(folds), 2, len(allowed)))
    return np.flatnonzero(
        np.isin(folds, sorted(allowed, key=lambda k: (k - member) % MEMBERS)[:n_folds])
    )


def _loss_of_all(objective: Objective, scores: Array) -> float:
    """The loss of all members' average, from that of one and of two."""
    two, one = objective.loss(scores.mean(1)), np.mean([objective.loss(own) for own in scores.T])
    return float(two - (one - two) * (1 - 2 * _OWN_SHARE))
