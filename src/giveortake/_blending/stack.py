"""Models that are made of other models."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from giveortake._blending.blend import Blend
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.family import Change, Model, Shared
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import as_mixture, mixture, pool

# So many rows give a mean noise as well as all would.
_NOISE_ROWS = 1000


@record("stack")
@dataclass(frozen=True)
class Stack:
    """A weighted and calibrated pool of models."""

    models: list[Model]
    blend: Blend

    @classmethod
    def of(cls, models: list[Model], blend: Blend) -> Stack:
        """Without the models that have no share."""
        kept = np.flatnonzero(blend.shares)
        return cls([models[index] for index in kept], blend.only(kept))

    def predict(self, features: Array) -> Mixture:
        return self.blend.apply([as_mixture(model.predict(features)) for model in self.models])

    def mapped(self, change: Change, features: Array) -> Model:
        return replace(self, models=[change(model, 0.0) for model in self.models])

    def shared(self, features: Array) -> Shared:
        """Each model's errors by its share of the variance, and the models' disagreement."""
        factors = np.sqrt(self.blend.shares) * self.blend.scales
        parts = [model.shared(features) for model in self.models]
        together = _side_by_side(parts, list(factors))
        if len(self.models) == 1:
            return together
        means = np.column_stack([model.predict(features).mean() for model in self.models])
        apart = means - (means @ self.blend.shares)[:, None]
        disagreement = apart * np.sqrt(self.blend.shares) * (1 - self.blend.pull)
        return together._replace(dense=np.hstack([together.dense, disagreement]))


@record("by subject")
@dataclass(frozen=True)
class BySubject:
    """One model for further rows of the subjects seen in training, and one for new subjects."""

    code: int
    """The feature that holds each row's subject."""
    known: Model
    new: Model
    between: float = 0.0
    """The share of `new`'s noise that is the spread between subjects. It counts as ignorance,
    which all rows of a new subject have in common."""

    @classmethod
    def of(cls, code: int, known: Model, new: Model, features: Array, scatter: float) -> BySubject:
        """The noise within a subject is at most what `known` claims for the training rows'
        `features`, and at most the `scatter` of `new`'s errors about each subject's mean."""
        some = features[even_sample(len(features), _NOISE_ROWS)]
        claimed, both = (_noise(model, some).mean() for model in (known, new))
        within = min(claimed, scatter)
        return cls(code, known, new, float(1 - within / both) if both > within else 0.0)

    def predict(self, features: Array) -> Mixture:
        known, new = (as_mixture(model.predict(features)) for model in (self.known, self.new))
        moved = self.between * new._noise
        apart = np.arange(len(new.members))  # so that several modes are kinds of subject, not noise
        members = apart if self.between else new.members
        new = mixture(new.weights, new.means, new._noise - moved, new._ignorance + moved, members)
        return pool([known, new], self._shares(features))

    def shared(self, features: Array) -> Shared:
        known, new = (model.shared(features) for model in (self.known, self.new))
        spread = np.sqrt(self.between * _noise(self.new, features))
        new = new._replace(grouped=(*new.grouped, (features[:, self.code], spread[:, None])))
        return _side_by_side([known, new], self._shares(features))

    def _shares(self, features: Array) -> list:
        known = features[:, [self.code]] >= 0
        return [known.astype(float), (~known).astype(float)]


def _noise(model: Model, features: Array) -> Array:
    dist = as_mixture(model.predict(features))
    return np.sum(dist.weights * dist._noise, axis=1)


def _side_by_side(parts: list[Shared], factors: list[Array]) -> Shared:
    scaled = [part.times(factor) for part, factor in zip(parts, factors, strict=True)]
    grouped = tuple(pair for part in scaled for pair in part.grouped)
    return Shared(np.hstack([part.dense for part in scaled]), grouped)
