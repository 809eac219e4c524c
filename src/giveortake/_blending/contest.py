"""Fitting every family, and predicting with each the same rows that it has not seen."""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from giveortake._blending import exact
from giveortake._core.messages import log, progress
from giveortake._core.types import Array, Splits
from giveortake._data.encoding import Encoding
from giveortake._data.folds import random_splits
from giveortake._data.rows import HELD_OUT_ROWS
from giveortake._data.training import TrainingSet
from giveortake._families.neural import fitting
from giveortake._families.neural.recipe import Recipe
from giveortake._targets.target import Target
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._mixture import as_mixture

NETWORK_ROWS = 100
"""With fewer rows, networks add time and nothing else."""
_JUDGES = 4
_SOLVED = 0.002
_WEIGHED_PER_SECOND = 1200


class Entry(NamedTuple):
    name: str
    model: Any
    dist: Mixture
    trust: float
    to_all_members: float = 1.0


@dataclass(frozen=True)
class Contest:
    data: TrainingSet
    target: Target
    encoding: Encoding
    rng: np.random.Generator
    deadline: float

    def run(self, splits: Splits | None) -> tuple[Array, list[Entry]]:
        """The held-out rows, and each family's model with its predictions of them.

        If time is short, there are only as many rows as a blend can still be chosen on.
        """
        rows, entries = self._entries(splits)
        affordable = max((self.deadline - time.perf_counter()) * _WEIGHED_PER_SECOND, 300)
        if len(rows) <= affordable:
            return rows, entries
        some = np.sort(self.rng.permutation(len(rows))[: int(affordable)])
        return rows[some], [entry._replace(dist=entry.dist[some]) for entry in entries]

    def _entries(self, splits: Splits | None) -> tuple[Array, list[Entry]]:
        data, effort = self.data, self._effort(splits)
        progress("Fitting the linear model")
        linear = exact.fit_linear(data, self.target, self.encoding, self.rng, effort)
        progress("Fitting the Gaussian process")
        kernel = exact.fit_kernel(data, self.target, self.rng, effort, self._after(0.15))
        for model in (linear, kernel):
            if (size := np.count_nonzero(model.weights)) < data.n_rows:
                log.info("The %s model is fitted to a sample of %s rows.", model.name, f"{size:,}")
        if splits is not None:
            return self._by_splits(splits, linear, kernel, effort)
        network = None
        if self._trains() and not self._solved(linear, kernel):
            network = self._network(data, Recipe(deadline=self.deadline))
        rows = self._thinned(np.arange(len(data.y))) if network is None else network.rows
        entries = [
            Entry(one.name, one.model, one.leave_out(data, self.target, rows), exact.TRUST)
            for one in (linear, kernel)
        ]
        if network is not None:
            entries.append(
                Entry("neural", network.model, network.dist, fitting.TRUST, network.to_all_members)
            )
        elif 4 < len(data.y) < NETWORK_ROWS:
            # So few rows would shape the kernel that judges them: refit it without each fold.
            folds = random_splits(data.groups, 8, self.rng)
            parts = [self._kernel_on(train, test, effort) for train, test in folds]
            order = np.argsort(np.concatenate([test for _, test in folds]))
            entries[1] = entries[1]._replace(dist=concatenate(parts)[order])
        return rows, entries

    def _by_splits(
        self, splits: Splits, linear: exact.Exact, kernel: exact.Exact, effort: float
    ) -> tuple[Array, list[Entry]]:
        data, trains = self.data, self._trains()
        splits = [(train, self._thinned(test, len(splits))) for train, test in splits]
        dists: dict[str, list[Mixture]] = {"linear": [], "kernel": [], "neural": []}
        trains = trains and all(len(np.unique(data.groups[train])) > 1 for train, _ in splits)
        for index, (train, test) in enumerate(splits):
            progress(f"Held-out split {index + 1} of {len(splits)}")
            turn = replace(self, deadline=self._after(1 / (len(splits) - index + 2)))
            some = data.take(train)
            fitted = exact.fit_linear(some, self.target, self.encoding, self.rng, effort)
            dists["linear"].append(as_mixture(fitted.model.predict(data.features[test])))
            dists["kernel"].append(turn._kernel_on(train, test, min(effort, 0.5)))
            if trains:
                judges = self._network(some, Recipe(n_members=_JUDGES, deadline=turn.deadline))
                members = (judges.model.members * _JUDGES)[:_JUDGES]  # also if one has diverged
                dists["neural"].append(
                    replace(judges.model, members=members).predict(data.features[test])
                )
        entries = [
            Entry(one.name, one.model, concatenate(dists[one.name]), fitting.TRUST)
            for one in (linear, kernel)
        ]
        if trains:
            network = self._network(data, Recipe(deadline=self.deadline))
            entries.append(
                Entry("neural", network.model, concatenate(dists["neural"]), fitting.TRUST)
            )
        return np.concatenate([test for _, test in splits]), entries

    def _kernel_on(self, train: Array, test: Array, effort: float) -> Mixture:
        some, deadline = self.data.take(train), self._after(0.2)
        fitted = exact.fit_kernel(some, self.target, self.rng, effort, deadline)
        return as_mixture(fitted.model.predict(self.data.features[test]))

    def _network(self, data: TrainingSet, recipe: Recipe) -> fitting.Fitted:
        """Training ends early enough to leave time for the last layers and the blend."""
        reserve = 0.4 + min(len(data.y), 20_000) / 12_000
        recipe = replace(recipe, deadline=recipe.deadline - reserve)
        return fitting.fit_ensemble(recipe, data, self.target, self.rng)

    def _trains(self) -> bool:
        if len(self.data.y) < NETWORK_ROWS:
            return False
        if find_spec("torch") is None:
            log.warning("PyTorch is not installed, so only the linear and kernel models compete.")
            return False
        needed = 1.0 + min(len(self.data.y), 20_000) / 8_000 + 2.0 * ("torch" not in sys.modules)
        if self.deadline - time.perf_counter() < needed:
            log.info("The time limit leaves no room for networks.")
            return False
        return True

    def _solved(self, *models: exact.Exact) -> bool:
        """Whether an exact model leaves so little error that networks could not do as well."""
        rows = self._thinned(np.arange(len(self.data.y)), parts=5)
        latent = self.target.latent(self.data.y[rows])
        errors = (one.leave_out(self.data, self.target, rows).mean() - latent for one in models)
        return min(np.sqrt(np.mean(error**2)) for error in errors) < _SOLVED * self.target.scale

    def _effort(self, splits: Splits | None) -> float:
        """How much of their usual size the exact models get. Their time is about its cube."""
        seconds = (self.deadline - time.perf_counter()) / (1 + len(splits or ()))
        usual = 0.75 if len(self.data.y) <= 3000 else 0.6
        return float(np.clip(np.cbrt(max(seconds, 0) / 40), 0.1, usual))

    def _after(self, share: float) -> float:
        """The moment when this share of the remaining time is gone."""
        now = time.perf_counter()
        return now + share * (self.deadline - now)

    def _thinned(self, rows: Array, parts: int = 1) -> Array:
        return np.sort(self.rng.permutation(rows)[: max(HELD_OUT_ROWS // parts, 1)])
