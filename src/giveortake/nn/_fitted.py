"""A fitted last layer, in NumPy: from what was seen of rows to their distributions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist, squareform

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._inference.posterior import Posterior, solve
from giveortake._inference.spectrum import decompose
from giveortake._inference.summary import Summary
from giveortake.distributions import Distribution
from giveortake.distributions._simple import from_parts
from giveortake.nn._sample import Outline, Sample, Seen

# A curve that passes through noisy rows strays from the truth, between them, by about this share
# of the noise's variance: two thirds for straight lines from row to row.
_STRAYING = 2 / 3
# With fewer rows, neither sign of overfitting can be told from chance.
LEAST_ROWS = 20
# Rows that the smoother is fitted to: a decomposition of this size takes 40 ms.
MOST_ROWS = 500
# The smoother's length scale is the typical distance between rows, over this.
_SHARPNESS = 1.5
# Its ratios of noise to signal: from a smoother that interpolates to one that is nearly flat.
_RIDGES = np.geomspace(1e-7, 100, 28)
# A network that is right to this share of the smoother's error has more likely learnt the rows by
# heart than their law.
_TOO_GOOD = 0.1
# Errors on fresh rows are as strong in smooth patterns as in rough ones, or stronger. Training
# takes out the smooth ones first. It has overfitted if they keep less than this share, and that
# is beyond chance at this level.
_DEPLETED, _CHANCE = 0.7, 0.002
# The very smoothest patterns hold the jitter of the last training steps, and are passed over.
_JITTER_SHARE = 0.08
# On digit images, 90% intervals held 0.87 to 0.89 at 0.7 of the smoother's squared error, 0.85 at
# 0.44, and 0.78 at 0.19.
_HONEST = 0.6


@record("fitted last layer")
@dataclass(frozen=True)
class LastLayerFit:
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
        cls, summaries: list[Summary], sample: Sample, overfitted: bool | str, can_overfit: bool
    ) -> LastLayerFit:
        seen = sample.seen
        inputs = Outline.of_inputs(seen.inputs)
        least_noise = np.zeros(len(summaries))
        suspect = overfitted == "auto" and sample.n_rows >= LEAST_ROWS and can_overfit
        if suspect or overfitted is True:
            some = even_sample(sample.positions, MOST_ROWS)
            smoother = Smoother.of(inputs.scaled(seen.inputs[some]))
            for index, y in enumerate(sample.y[some].T):
                if overfitted is True or smoother.shows_overfitting(y, seen.outputs[some]):
                    least_noise[index] = smoother.error_variance(y)
        posteriors = [solve(decompose(summary)) for summary in summaries]
        features = Outline.of_features(seen.features)
        return cls(summaries, sample, posteriors, inputs, features, least_noise)

    def beats_a_smoother(self) -> bool:
        """Whether it errs far less on its rows than a smoother does on rows that it leaves out.
        The network is then either much the better model or overfitted, and nothing tells which."""
        some = even_sample(self.sample.positions, MOST_ROWS)
        seen, y = self.sample.seen, self.sample.y[some]
        smoother = Smoother.of(self.inputs.scaled(seen.inputs[some]))
        errors = np.column_stack([p.location(seen.features[some]) for p in self.posteriors]) - y
        honest = np.array([smoother.error_variance(values) for values in y.T])
        return bool(np.any((errors**2).mean(0) < _HONEST * honest))

    def predict(self, batches: Iterable[Seen]) -> Distribution:
        parts = [self.parts(seen) for seen in batches]
        if not parts:
            raise ValueError("The loader gave no rows.")
        mean, noise, ignorance = np.concatenate(parts, axis=1)
        df = np.array([posterior.df for posterior in self.posteriors])
        dist = from_parts(df, mean, noise, ignorance)
        return dist[:, 0] if len(df) == 1 else dist

    def parts(self, seen: Seen) -> Array:
        """Means, noise and ignorance, each of shape (rows, targets)."""
        posteriors, n_targets = self.posteriors, len(self.posteriors)
        mean = np.column_stack([p.location(seen.features) for p in posteriors])
        ignorance = np.column_stack([p.ignorance(seen.features) for p in posteriors])
        # Away from the rows a head's noise is a guess, which can fall to nothing.
        known = relative_noise(self.sample.seen, n_targets)
        relative = np.clip(relative_noise(seen, n_targets), known.min(0), known.max(0))
        noise = relative * [posterior.noise_variance for posterior in posteriors]
        ignorance += self.straying(seen) ** 2 + _STRAYING * self.least_noise
        return np.array([mean, np.maximum(noise, self.least_noise), ignorance])

    def straying(self, seen: Seen) -> Array:
        """An unbounded network strays in proportion to the distance, so its std must keep up."""
        distance = np.maximum(
            self.inputs.distance(seen.inputs), self.features.distance(seen.features) / 2
        )
        return np.outer(distance, self.sample.y.std(0))


def relative_noise(seen: Seen, n_targets: int) -> Array:
    """Each row's noise variance for each target, up to a factor."""
    if seen.noise.shape[1] == n_targets:
        return seen.noise
    return np.ones((len(seen.features), n_targets))


@dataclass(frozen=True)
class Smoother:
    values: Array
    patterns: Array
    """The kernel's eigenvalues and eigenvectors, smoothest first."""

    @classmethod
    def of(cls, inputs: Array) -> Smoother:
        """With a Matérn kernel, on standardised inputs."""
        distances = squareform(pdist(inputs))
        distances *= _SHARPNESS / (np.sqrt(np.mean(distances**2)) or 1.0)
        values, patterns = np.linalg.eigh((1 + distances) * np.exp(-distances))
        return cls(np.maximum(values[::-1], 0), patterns[:, ::-1])

    def error_variance(self, y: Array) -> float:
        """The mean squared error of its predictions of left-out rows."""
        left = _RIDGES / (self.values[:, None] + _RIDGES)
        residuals = self.patterns @ (left * ((y - y.mean()) @ self.patterns)[:, None])
        return float(np.mean((residuals / (self.patterns**2 @ left)) ** 2, axis=0).min())

    def is_depleted(self, residuals: Array) -> bool:
        """Whether the residuals lack the smooth patterns that noise has."""
        energies = (residuals @ self.patterns) ** 2
        size = len(energies)
        smooth = energies[int(_JITTER_SHARE * size) : size // 3]
        rough = energies[size // 2 :]
        if not smooth.mean() < _DEPLETED * rough.mean():
            return False
        return bool(special.fdtr(len(smooth), len(rough), smooth.mean() / rough.mean()) < _CHANCE)

    def shows_overfitting(self, y: Array, outputs: Array) -> bool:
        """`outputs` are the layer's own, in whatever units the network was trained in."""
        design = np.column_stack([np.ones(len(y)), outputs])
        if design.shape[1] > _JITTER_SHARE * len(y) + 3:  # fitting them would itself deplete
            return False
        residuals = y - design @ np.linalg.lstsq(design, y)[0]
        too_good = residuals.var() < _TOO_GOOD**2 * self.error_variance(y)
        return bool(too_good or self.is_depleted(residuals))
