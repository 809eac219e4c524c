"""The rows as a process is fitted to them, and the ways in which it may scale their features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._data.scaler import Scaler
from giveortake._families.family import Task
from giveortake._model.groups import NO_GROUPS, Layout
from giveortake._model.likelihood import GAUSSIAN, Likelihood
from giveortake._model.observations import Observations, capped

# With fewer clusters than this for each feature, a few features may do better than all.
_CLUSTERS_PER_FEATURE = 4
_LEAST_FEATURES = 8
_MOST_CHOSEN = 20


@dataclass(frozen=True)
class Cases(Observations):
    """Standardised by the target's centre and scale, with weights of about one on average."""

    clusters: Array
    used: Array
    likelihood: Likelihood = GAUSSIAN
    layout: Layout = NO_GROUPS

    @classmethod
    def of(cls, task: Task, rows: Array, weights: Array) -> Cases:
        observed = task.observed.take(rows).standardised(task.target.centre, task.target.scale)
        data, weights = task.data, weights / usual_weight(weights)
        features, clusters = data.features[rows], data.clusters[rows]
        return cls(
            features, observed, weights, clusters, data.used, task.likelihood, frequencies=False
        )

    def take(self, rows: Array | slice) -> Cases:
        return replace(super().take(rows), clusters=self.clusters[rows])

    @property
    def plain(self) -> bool:
        """Whether the values are normal draws with equal noise, about the process alone."""
        own_sites = self.likelihood.is_own_site(self.observed)
        return own_sites and self.known is None and not self.layout.chain

    @property
    def cluster_weights(self) -> Array:
        """Weights by which each cluster counts as one row, to judge a curve by."""
        sizes = np.bincount(self.clusters, self.weights > 0)[self.clusters]
        return self.counts / np.maximum(sizes, 1)

    @cached_property
    def n_clusters(self) -> int:
        return len(np.unique(self.clusters[self.weights > 0]))


def usual_weight(weights: Array) -> float:
    return float(capped(weights)[weights > 0].mean())


class View(NamedTuple):
    """One way to turn features into inputs."""

    scaler: Scaler
    cost: float = 0.0
    """The log evidence that it must make up for, because its features were picked by y."""


def views(cases: Cases) -> list[View]:
    """The features as they are; with long tails drawn in; with logarithms of those that span
    decades; and, of a wide table, only a few. The evidence is to choose among them."""
    fitted = cases.take(np.flatnonzero(cases.weights))
    features, weights = fitted.features, fitted.counts
    plain = Scaler.fit(features, weights, cases.used, bend=False)
    bent = Scaler.fit(features, weights, cases.used)
    logged = bent.with_logarithms(features, weights)
    found = [View(plain)]
    if bent.knee.any():
        found.insert(0, View(bent))
    if logged is not bent:
        found.append(View(logged))
    width = len(plain.columns)
    if width >= max(_LEAST_FEATURES, cases.n_clusters / _CLUSTERS_PER_FEATURE):
        inputs = found[0].scaler.transform(features)
        chosen, cost = choose_few(inputs, fitted.observed.value, fitted.cluster_weights)
        if len(chosen):
            found.append(View(found[0].scaler.only(np.sort(chosen)), cost))
    return found


def choose_few(inputs: Array, y: Array, weights: Array) -> tuple[Array, float]:
    """Forward selection by the extended BIC, and minus the log of the choice's prior chance.

    Every number of inputs is about as likely beforehand, and so is every set of that size.
    """
    count, width = weights.sum(), inputs.shape[1]
    table = np.column_stack([inputs, y])
    table = (table - weights @ table / count) * np.sqrt(weights)[:, None]
    lengths = np.einsum("ij,ij->j", table, table)
    order: list[int] = []
    scores, costs = [0.0], [0.0]
    for size in range(1, int(min(_MOST_CHOSEN, count / _CLUSTERS_PER_FEATURE, width - 1)) + 1):
        left = np.einsum("ij,ij->j", table, table)
        spent = left <= 1e-10 * lengths
        if spent[-1] or spent[:-1].all():
            break
        gains = (table[:, -1] @ table) ** 2 / np.where(spent, np.inf, left)
        best = int(np.argmax(np.round(gains[:-1] / left[-1], 9)))  # rounded, as copies tie
        table -= np.outer(table[:, best], table[:, best] @ table / left[best])
        unexplained = max(table[:, -1] @ table[:, -1] / lengths[-1], 1e-12)
        order.append(best)
        costs.append(float(np.log(special.comb(width, size) * (size + 1))))
        scores.append(-(count * np.log(unexplained) + size * np.log(count)) / 2 - costs[-1])
    size = int(np.argmax(scores))
    return np.array(order[:size], dtype=int), costs[size]
