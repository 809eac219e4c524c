"""What a family of models is given, and what it gives back.

A new family is one module that fills `Family`, and one line in `_blending/families.py`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from giveortake._core.types import Array
from giveortake._data.columns import Feature
from giveortake._data.encoding import Encoding
from giveortake._data.learning import learn_inputs
from giveortake._data.rows import Data
from giveortake._data.training import TrainingSet
from giveortake._model.counting import Counting
from giveortake._model.likelihood import GAUSSIAN, Likelihood
from giveortake._targets.links import Link, Log
from giveortake._targets.observed import Observed
from giveortake._targets.rate import Rate
from giveortake._targets.target import Target
from giveortake.distributions import Mixture, Normal, StudentT


class Shared(NamedTuple):
    """The part of a model's error that rows have in common, in latent units.

    Row i's error is `dense[i] @ z`, with one standard normal z for all rows, plus
    `loadings[i] @ z[keys[i]]` for each pair in `grouped`, with one z for each distinct key.
    Whatever else is in a row's predicted variance is its own.
    """

    dense: Array
    """Shape (rows, k). A row's loadings do not depend on the rows beside it."""
    grouped: tuple[tuple[Array, Array], ...] = ()
    """Pairs of keys, of shape (rows,), and loadings, of shape (rows, j). NaN equals no key."""

    def times(self, factors: Array | float) -> Shared:
        """`factors` has the shape (rows, 1)."""
        return Shared(self.dense * factors, tuple((k, own * factors) for k, own in self.grouped))


class Model(Protocol):
    """The fitted mathematics of a family: a frozen record of arrays."""

    def predict(self, features: Array) -> Normal | StudentT | Mixture:
        """The distribution of each row's latent value."""

    def shared(self, features: Array) -> Shared:
        """How the errors of rows move together: what joint draws of the function are made of."""


Change = Callable[[Model, Array | float], Model]
"""From a part, and what its whole adds to its latent values of those rows, to a new part."""


@runtime_checkable
class Composite(Protocol):
    """A model that is made of others."""

    def mapped(self, change: Change, features: Array) -> Model:
        """The same, with each part changed by later rows that have these features."""


@dataclass(frozen=True)
class Task:
    """The rows to learn from, with their folds, and the time that there is."""

    data: TrainingSet
    target: Target
    encoding: Encoding
    rng: np.random.Generator
    deadline: float = np.inf
    """On the clock of `time.perf_counter`."""
    final: bool = True
    """False where the model will only predict one split's held-out rows: it may be smaller."""
    least_error: float = np.inf
    """The best held-out RMSE of the families so far, as a share of the latent value's spread."""
    rival_scale: Log | None = None
    """A logarithm that the rows neither call for nor rule out."""

    @cached_property
    def observed(self) -> Observed:
        """What each row says of its latent value."""
        observed, offsets = (
            self.target.observe(self.data.y, self.data.censored, self.sizes),
            self.data.offsets,
        )
        return observed if offsets is None else observed.standardised(offsets, 1.0)

    @property
    def sizes(self) -> Array | None:
        return self.target.sizes(self.data.cells)

    @property
    def likelihood(self) -> Likelihood:
        return Counting(self.target.rate.trials) if self.target.rate else GAUSSIAN

    @cached_property
    def features(self) -> list[Feature]:
        """What each feature is, and whether this task learns from it."""
        pairs = zip(self.encoding.features, self.data.used.tolist(), strict=True)
        return [feature._replace(used=used) for feature, used in pairs]

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.perf_counter()

    def within(self, share: float) -> Task:
        """The same task, with this share of the time that is left."""
        return replace(self, deadline=time.perf_counter() + share * self.seconds_left)

    def through(self, link: Link) -> Task:
        """The same task, with one more link between y and the latent value."""
        data = self.data
        target = Target.fit([*self.target.links, link], data.y, data.weights, data.censored)
        return replace(self, target=replace(target, evidence=self.target.evidence))

    def counted(self, rate: Rate) -> Task:
        """The same task, for a count with a law of its own."""
        data, rate = self.data, replace(rate, of_mean=True)
        target = Target.of_counts(rate, data.y, Target(rate=rate).sizes(data.cells), data.weights)
        return replace(self, target=target, rival_scale=None)

    def of_values(self, y: Array) -> Task:
        """The same rows, with these in place of their latent values."""
        data = replace(self.data, y=y, offsets=None)
        return replace(self, data=data, target=Target.fit([], y, data.weights, data.censored))

    def learnt(self, data: Data) -> Task:
        """With the features that are made from the target learnt on its present scale. `data` has
        the task's rows."""
        target = self.target
        found = learn_inputs(
            data, self.encoding, self.data, target.respond, self.rng, bool(target.rate)
        )
        return replace(self, encoding=found[0], data=found[1])

    def take(self, rows: Array) -> Task:
        return replace(self, data=self.data.take(rows))

    def after(self, learner: BaseLearner) -> Task:
        """The task for the families that follow this learner."""
        errors = learner.dist.mean() - self.observed.value[learner.rows]
        error = float(np.sqrt(np.mean(errors**2)) / self.target.scale)
        return replace(self, least_error=min(self.least_error, error))


class BaseLearner(NamedTuple):
    """A fitted model, with predictions of rows made without any row of their own cluster."""

    model: Model
    rows: Array
    """Sorted positions in the task's data: all of `data.held`, or whole folds of it."""
    dist: Mixture
    prior_std: float
    """The prior std of the log of the factor by which calibration may stretch its spread."""
    stretch: float = 1.0
    """The factor that takes a spread calibrated on `dist` to one that suits `model`."""
    timeliness: float | None = None
    """Of a model that forecasts by itself, which a blend leans on: how much time matters, from 0
    to 1. Its spread allows for the horizon already."""


class Family(Protocol):
    @property
    def name(self) -> str:
        """Its line in the leaderboard."""

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        """Whether it is worth its time, given the learners of the families before it."""

    def fit(self, task: Task) -> BaseLearner: ...
