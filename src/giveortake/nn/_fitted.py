"""A fitted last layer, in NumPy: from what was seen of rows to their distributions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._inference.posterior import Posterior, solve
from giveortake._inference.spectrum import decompose
from giveortake._inference.summary import Summary
from giveortake.distributions import Distribution
from giveortake.distributions._simple import from_parts
from giveortake.nn._overfitting import LEAST_ROWS, MOST_ROWS, Smoother
from giveortake.nn._sample import Outline, Sample, Seen

# A curve that passes through noisy rows strays from the truth, between them, by about this share
# of the noise's variance: two thirds for straight lines from row to row.
_STRAYING = 2 / 3


@record("fitted last layer")
@dataclass(frozen=True)
class Fitted:
    """Lists and arrays have an entry for each target."""

    summaries: list[Summary]
    sample: Sample
    posteriors: list[Posterior]
    inputs: Outline
    features: Outline
    least_noise: Array
    """Above zero where the network has overfitted the rows."""

    @classmethod
    def of(
        cls, summaries: list[Summary], sample: Sample, overfitted: bool | str, n_weights: int
    ) -> Fitted:
        seen = sample.seen
        inputs = Outline.of_inputs(seen.inputs)
        least_noise = np.zeros(len(summaries))
        # To fit noise, a network needs about as many weights as rows.
        suspect = overfitted == "auto" and LEAST_ROWS <= sample.n_rows < 2 * n_weights
        if suspect or overfitted is True:
            some = even_sample(sample.positions, MOST_ROWS)
            smoother = Smoother.of(inputs.scaled(seen.inputs[some]))
            for index, y in enumerate(sample.y[some].T):
                if overfitted is True or smoother.shows_overfitting(y, seen.outputs[some]):
                    least_noise[index] = smoother.error_variance(y)
        posteriors = [solve(decompose(summary)) for summary in summaries]
        features = Outline.of_features(seen.features)
        return cls(summaries, sample, posteriors, inputs, features, least_noise)

    def predict(self, batches: Iterable[Seen]) -> Distribution:
        parts = [self._parts(seen) for seen in batches]
        if not parts:
            raise ValueError("The loader gave no rows.")
        mean, noise, ignorance = np.concatenate(parts, axis=1)
        df = np.array([posterior.df for posterior in self.posteriors])
        dist = from_parts(df, mean, noise, ignorance)
        return dist[:, 0] if len(df) == 1 else dist

    def _parts(self, seen: Seen) -> Array:
        """Means, noise and ignorance, each of shape (rows, targets)."""
        posteriors, n_targets = self.posteriors, len(self.posteriors)
        mean = np.column_stack([p.location(seen.features) for p in posteriors])
        ignorance = np.column_stack([p.ignorance(seen.features) for p in posteriors])
        # Away from the rows a head's noise is a guess, which can fall to nothing.
        known = relative_noise(self.sample.seen, n_targets)
        relative = np.clip(relative_noise(seen, n_targets), known.min(0), known.max(0))
        noise = relative * [posterior.noise_variance for posterior in posteriors]
        # An unbounded network strays in proportion to the distance, so its std must keep up.
        distance = np.maximum(
            self.inputs.distance(seen.inputs), self.features.distance(seen.features) / 2
        )
        ignorance += np.outer(distance**2, self.sample.y.var(0)) + _STRAYING * self.least_noise
        return np.array([mean, np.maximum(noise, self.least_noise), ignorance])


def relative_noise(seen: Seen, n_targets: int) -> Array:
    """Each row's noise variance for each target, up to a factor."""
    if seen.noise.shape[1] == n_targets:
        return seen.noise
    return np.ones((len(seen.features), n_targets))
