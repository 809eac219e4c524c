"""A blend of forecasts that leans on its first model as far as the origins leave it in doubt.

The errors from one origin move together, so that sixty held-out rows may be worth five. Weights
and spreads that were fitted to them freely would follow the luck of those few.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from giveortake._blending.blend import Blend
from giveortake._blending.trial import Trial
from giveortake._core.types import Array, Splits
from giveortake._targets.likelihood import likelihood
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate

# The free blend gets half of the say where it gains this many standard errors, and never less
# than the least: even weights that are only guessed make a forecast steadier.
_HALFWAY, _LEAST_TRUST = 1.5, 0.2
# Of the log density, for one row: a wild one must not decide.
_MOST_GAIN = 10.0
# A model with less is not worth its time at predict.
_LEAST_SHARE = 0.02


def leaning_blend(trial: Trial, splits: Splits, timeliness: float) -> tuple[Blend, Mixture]:
    """The blend, and each row under one that was chosen without the row's origin.

    `timeliness` is how much time matters, from 0 to 1. Where it does not, rows are independent.
    """
    whole = trial.blend()
    blends = [trial.take(train).blend(start=whole) for train, _ in splits]
    tests = [trial.take(test) for _, test in splits]
    gains = [_gain(blend, test) for blend, test in zip(blends, tests, strict=True)]
    trust = 1 - timeliness * (1 - _trust(gains))
    pairs = zip(blends, tests, strict=True)
    dist = concatenate([_leaned(blend, trust).apply(test.parts) for blend, test in pairs])
    return _leaned(whole, trust), dist[np.argsort(np.concatenate([test for _, test in splits]))]


def _gain(blend: Blend, test: Trial) -> float:
    """In mean log score, over the first model alone."""
    blended = _log_scores(test, blend.apply(test.parts))
    alone = _log_scores(test, _leaned(blend, 0.0).apply(test.parts))
    return float(
        np.average(np.clip(blended - alone, -_MOST_GAIN, _MOST_GAIN), weights=test.weights)
    )


def _log_scores(test: Trial, dist: Mixture) -> Array:
    chances = likelihood(test.observed, dist.means, dist.stds).value
    return np.log(np.maximum((dist.weights * chances).sum(1), np.finfo(float).tiny))


def _trust(gains: list[float]) -> float:
    if len(gains) < 2 or np.mean(gains) <= 0:
        return _LEAST_TRUST
    squared_error = np.var(gains, ddof=1) / len(gains)
    square = np.mean(gains) ** 2
    return float(max(square / (square + _HALFWAY**2 * squared_error), _LEAST_TRUST))


def _leaned(blend: Blend, trust: float) -> Blend:
    shares = trust * blend.shares
    shares[0] += 1 - trust
    shares[shares < _LEAST_SHARE] = 0
    scales = blend.scales.copy()
    scales[0] **= trust
    return replace(
        blend, shares=shares / shares.sum(), scales=scales, tail_share=trust * blend.tail_share
    )
