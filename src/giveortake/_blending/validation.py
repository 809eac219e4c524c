"""Fitting every family, and predicting with each the same rows that it has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from giveortake._blending.trial import Trial
from giveortake._core.messages import progress
from giveortake._core.types import Array, Splits
from giveortake._data.rows import HELD_OUT_ROWS
from giveortake._data.sampling import even_sample
from giveortake._families.family import BaseLearner, Family, Task
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._mixture import as_mixture, mixture

# On a split, a family is fitted to fewer rows than in the end, or to earlier ones. Its spread may
# then be far off, whatever the family.
_SPLIT_PRIOR_STD = 1.0
# Held-out rows that a blend is chosen on in a second; with fewer than the least it is guesswork.
_ROWS_PER_SECOND, _LEAST_ROWS = 2500, 300


@dataclass(frozen=True)
class CrossValidation:
    """Each family's learner, all on the same held-out rows of the task."""

    task: Task
    rows: Array
    learners: dict[str, BaseLearner]

    @classmethod
    def run(
        cls, task: Task, families: Sequence[Family], splits: Splits | None = None
    ) -> CrossValidation:
        """On the task's own folds or, with `splits`, by fitting each family again for each."""
        if splits is not None:
            task = replace(task, data=task.data.encoded_for(task.encoding, splits))
            size = max(HELD_OUT_ROWS // len(splits), 1)
            splits = [(train, test[even_sample(len(test), size)]) for train, test in splits]
        learners: dict[str, BaseLearner] = {}
        for family in families:
            if not family.suits(task, list(learners.values())):
                continue
            learner = family.fit(task) if splits is None else _on_splits(task, family, splits)
            if learner is not None:
                learners[family.name] = learner
                task = task.after(learner)
        if splits is not None:
            rows = np.concatenate([test for _, test in splits])
            return cls(task, rows, learners)._affordable()
        rows = reduce(np.intersect1d, (learner.rows for learner in learners.values()))
        for name, learner in learners.items():
            learners[name] = learner._replace(
                dist=learner.dist[np.searchsorted(learner.rows, rows)]
            )
        return cls(task, rows, learners)._affordable()

    def trial(self) -> Trial:
        """With the target's floor lowered as far as the best learner allows."""
        data, learners = self.task.data, list(self.learners.values())
        observed = self.task.observed.take(self.rows)
        targets = [self.task.target.relaxed(observed.value, e.dist.mean()) for e in learners]
        return Trial(
            parts=[learner.dist for learner in learners],
            prior_stds=np.array([learner.prior_std for learner in learners]),
            observed=observed,
            weights=data.weights[self.rows],
            clusters=data.clusters[self.rows],
            target=min(targets, key=lambda target: target.least_std),
        )

    def _affordable(self) -> CrossValidation:
        """On only as many rows as a blend can still be chosen on."""
        size = np.clip(self.task.seconds_left * _ROWS_PER_SECOND, _LEAST_ROWS, HELD_OUT_ROWS)
        some = even_sample(len(self.rows), int(size))
        rows = self.rows[some]
        learners = {
            name: learner._replace(rows=rows, dist=learner.dist[some])
            for name, learner in self.learners.items()
        }
        return CrossValidation(self.task, rows, learners)


def _on_splits(task: Task, family: Family, splits: Splits) -> BaseLearner | None:
    """The family's model of all rows, with predictions by its models of each split."""
    parts = []
    for index, (train, test) in enumerate(splits):
        progress(f"Held-out split {index + 1} of {len(splits)}")
        turn = replace(task.take(train), final=False)
        if not family.suits(turn, []):
            return None
        # The final fit counts double, and as much again is left for the families to come.
        model = family.fit(turn.within(1 / (2 * (len(splits) - index + 2)))).model
        parts.append(as_mixture(model.predict(task.data.features[test])))
    rows = np.concatenate([test for _, test in splits])
    final = family.fit(task)
    prior_std = _SPLIT_PRIOR_STD if final.timeliness is None else final.prior_std
    return BaseLearner(final.model, rows, join(parts), prior_std, timeliness=final.timeliness)


def join(parts: list[Mixture]) -> Mixture:
    """The rows of mixtures that may differ in their number of components."""
    widest = max(parts, key=lambda part: len(part.members))

    def padded(part: Mixture) -> Mixture:
        own, size = len(part.members), len(widest.members)
        again = np.minimum(np.arange(size), own - 1)
        weights = np.where(np.arange(size) < own, part.weights[:, again], 0.0)
        others = (values[:, again] for values in (part.means, part._noise, part._ignorance))
        means, noise, ignorance = others
        return mixture(weights, means, noise, ignorance, widest.members)

    return concatenate([padded(part) for part in parts])
