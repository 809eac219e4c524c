"""The classical errors of a maximum likelihood fit with groups.

Under any likelihood but the normal, the weights move with the spreads and the noise, and inherit
their errors. How far is found by moving each a little, and letting the sites settle again.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from giveortake._core.types import Array
from giveortake._inference.loop import Fit, iterate
from giveortake._model.noise import ScaledNoise

_STEP = 0.1
_SETTLED, _MOST_SWEEPS = 1e-4, 30
# A setting about which the rows say less than this lies on its boundary, and moves nothing.
_LEAST_INFORMATION = 0.25


def integrated(fit: Fit) -> tuple[Fit, Array]:
    """The same fit with the weights' errors in it, and the root of their whole covariance."""
    evidence, point = fit.solved
    fit, noise = replace(fit, settings=point.settings, free=False), fit.model.noise
    assert isinstance(noise, ScaledNoise)
    size = len(point.settings.spreads) + (noise.learnt and noise.size > noise.least)
    moves = [_moved(fit, noise, np.eye(size)[at] * _STEP) for at in range(size)]
    here = _moved(fit, noise, np.zeros(size))
    slopes, shifts = np.split((np.array(moves) - here) / _STEP, [size], axis=1)
    values, vectors = np.linalg.eigh(-(slopes + slopes.T) / 2)
    known = values > _LEAST_INFORMATION
    passed_on = shifts.T @ vectors[:, known] / np.sqrt(values[known])

    evidence = replace(evidence, held=False)
    whole = replace(fit, given=(evidence, evidence.at(point.settings)))
    # The symmetric root keeps each column on the draw that the effects load on.
    own = np.linalg.solve(whole.solution.root, passed_on)
    values, vectors = np.linalg.eigh(np.eye(len(own)) + own @ own.T)
    return whole, whole.solution.root @ (vectors * np.sqrt(values)) @ vectors.T


def _moved(fit: Fit, noise: ScaledNoise, step: Array) -> Array:
    """The slopes of the log likelihood by the settings, and then the weights."""
    spreads, by_noise = np.split(step, [len(fit.settings.spreads)])
    noise = replace(noise.times(np.exp(by_noise.sum())), learnt=False)
    settings = fit.settings._replace(spreads=fit.settings.spreads + spreads)
    start = replace(fit, model=replace(fit.model, noise=noise), settings=settings)
    found = iterate(start.ahead(), _SETTLED, _MOST_SWEEPS)[0]
    slopes = found.score(found.residuals.cavity).by_noise * noise.shares(found.scatter, found.rows)
    evidence, point = found.solved
    noise_slope = np.full(len(by_noise), found.rows.counts @ slopes)
    return np.concatenate([evidence.by_spreads(point), noise_slope, found.solution.mean])
