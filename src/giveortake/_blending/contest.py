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
from giveortake._families.family import Entry, Family, Task
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._mixture import as_mixture, mixture

# On a split, a family is fitted to fewer rows than in the end, or to earlier ones. Its spread may
# then be far off, whatever the family.
_SPLIT_DOUBT = 1.0
# Held-out rows that a blend is chosen on in a second; with fewer than the least it is guesswork.
_ROWS_PER_SECOND, _LEAST_ROWS = 2500, 300


@dataclass(frozen=True)
class Contest:
    """Each family's entry, all on the same held-out rows of the task."""

    task: Task
    rows: Array
    entries: dict[str, Entry]

    @classmethod
    def run(cls, task: Task, families: Sequence[Family], splits: Splits | None = None) -> Contest:
        """On the task's own folds or, with `splits`, by fitting each family again for each."""
        if splits is not None:
            task = replace(task, data=task.data.encoded_for(task.encoding, splits))
            size = max(HELD_OUT_ROWS // len(splits), 1)
            splits = [(train, test[even_sample(len(test), size)]) for train, test in splits]
        entries: dict[str, Entry] = {}
        for family in families:
            if not family.suits(task, list(entries.values())):
                continue
            entry = family.fit(task) if splits is None else _on_splits(task, family, splits)
            if entry is not None:
                entries[family.name] = entry
                task = task.after(entry)
        if splits is not None:
            rows = np.concatenate([test for _, test in splits])
            return cls(task, rows, entries)._affordable()
        rows = reduce(np.intersect1d, (entry.rows for entry in entries.values()))
        for name, entry in entries.items():
            entries[name] = entry._replace(dist=entry.dist[np.searchsorted(entry.rows, rows)])
        return cls(task, rows, entries)._affordable()

    def trial(self) -> Trial:
        """With the target's floor lowered as far as the best entry allows."""
        data, entries = self.task.data, list(self.entries.values())
        observed = self.task.observed.take(self.rows)
        targets = [self.task.target.relaxed(observed.value, e.dist.mean()) for e in entries]
        return Trial(
            parts=[entry.dist for entry in entries],
            doubts=np.array([entry.doubt for entry in entries]),
            observed=observed,
            weights=data.weights[self.rows],
            units=data.units[self.rows],
            target=min(targets, key=lambda target: target.least_std),
        )

    def _affordable(self) -> Contest:
        """On only as many rows as a blend can still be chosen on."""
        size = np.clip(self.task.seconds_left * _ROWS_PER_SECOND, _LEAST_ROWS, HELD_OUT_ROWS)
        some = even_sample(len(self.rows), int(size))
        rows = self.rows[some]
        entries = {
            name: entry._replace(rows=rows, dist=entry.dist[some])
            for name, entry in self.entries.items()
        }
        return Contest(self.task, rows, entries)


def _on_splits(task: Task, family: Family, splits: Splits) -> Entry | None:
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
    return Entry(family.fit(task).model, rows, join(parts), _SPLIT_DOUBT)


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
