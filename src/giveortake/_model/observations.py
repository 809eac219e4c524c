"""The rows that a model is fitted to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from giveortake._core.types import Array
from giveortake._targets.observed import Observed

# In median weights. A heavier row still pulls the fit, but says no more about the noise.
_HEAVIEST = 10.0


@dataclass(frozen=True)
class Observations:
    features: Array
    observed: Observed
    weights: Array
    """A row of weight zero is predicted, and not learnt from."""
    known: Array | None = field(default=None, kw_only=True)
    """The part of each row's noise variance that was given."""
    frequencies: bool = field(default=True, kw_only=True)
    """Whether a weight stands for so many measurements, or only says how much one matters."""

    @cached_property
    def counts(self) -> Array:
        """How many measurements of the noise each row is worth."""
        return self.weights if self.frequencies else capped(self.weights)

    @cached_property
    def given(self) -> Array | None:
        """The part of the noise that is not learnt: a known error, or that of counting."""
        return self.known if self.observed.counted is None else self.observed.counted.variance

    def noise(self, scatter: Array) -> Array:
        """Each row's whole noise, given the part that is learnt."""
        return scatter if self.given is None else scatter + self.given

    def latent_noise(self, scatter: Array) -> Array:
        """The same for a prediction of the latent value, to which counting is added later."""
        return scatter if self.known is None else scatter + self.known

    def take(self, rows: Array | slice) -> Self:
        return replace(
            self,
            features=self.features[rows],
            observed=self.observed.take(rows),
            weights=self.weights[rows],
            known=None if self.known is None else self.known[rows],
        )


def capped(weights: Array) -> Array:
    return np.minimum(weights, _HEAVIEST * np.median(weights[weights > 0]))
