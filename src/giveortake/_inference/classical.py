"""The classical result of a maximum likelihood fit with groups.

Under any likelihood but the normal, the weights move with the spreads and the noise, and inherit
their errors. How far is found by moving each a little, and letting the sites settle again. A lone
random intercept has one dimension, and is integrated over exactly.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from giveortake._core.types import Array
from giveortake._inference.loop import Fit, iterate
from giveortake._model.noise import ScaledNoise
from giveortake._model.quadrature import Integrated

_STEP = 0.1
_SETTLED, _MOST_SWEEPS = 1e-4, 30
# A setting about which the rows say less than this lies on its boundary, and moves nothing.
_LEAST_INFORMATION = 0.25
# The trapezoid rule, in standard deviations of a group's effect.
_NODES, _MOST_STEPS = np.linspace(-7, 7, 43), 8
# With more rows in a group, or a smaller spread beside the noise, the sites are as good as exact.
_LARGE_GROUP, _SMALL_SPREAD = 50, 0.1


class Classical(NamedTuple):
    fit: Fit
    """With the weights' errors in it."""
    weights: Array
    root: Array
    """Of their whole covariance. Each column stays on the draw that the effects load on."""


def classical(fit: Fit) -> Classical:
    """From a fit that has held its dense weights."""
    fit, noise = replace(fit, settings=fit.solved[1].settings, free=False), fit.model.noise
    assert isinstance(noise, ScaledNoise)
    n_groups, (spread, *others) = len(fit.model.layout.chain[0].keys), fit.settings.spreads
    lone = not (others or noise.learnt) and len(fit.scatter) < _LARGE_GROUP * n_groups
    exact = _by_quadrature(fit) if lone and abs(spread) > _SMALL_SPREAD else None
    if exact is None:
        weights, passed_on = fit.solution.mean, _passed_on(fit, noise)
        covariance = fit.solution.root @ fit.solution.root.T + passed_on @ passed_on.T
    else:
        weights, std, covariance = exact
        spreads = np.arcsinh([std / np.sqrt(fit.settings.scale)])
        fit = replace(fit, settings=fit.settings._replace(spreads=spreads))
    evidence = replace(fit.solved[0], held=False)
    whole = replace(fit, given=(evidence, evidence.at(fit.settings)))
    root = whole.solution.root
    values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, covariance).T))
    return Classical(whole, weights, root @ (vectors * np.sqrt(values)) @ vectors.T)


def _by_quadrature(fit: Fit) -> tuple[Array, float, Array] | None:
    """The weights, the spread, and the weights' covariance: by Newton's method, with Louis's
    information. With 0/1 rows and a spread of 3, expectation propagation is 6% short of it."""
    (effects,), ((places, column),) = fit.solution.effects, fit.columns.members
    std, stds = abs(effects.spread.item()), np.linalg.norm(effects.loadings[:, 0], axis=1)
    nodes = (effects.mean[:, 0] + _NODES[:, None] * stds) / std
    rows, noise, point = fit.rows, fit.rows.noise(fit.scatter), np.append(fit.solution.mean, std)
    sums = sparse.csr_array((rows.weights, (places, np.arange(len(places)))))
    prior = np.append(fit.solved[0].precisions(fit.settings) / fit.settings.scale, 0.0)
    likelihood, columns = fit.model.likelihood, np.hstack([fit.columns.dense, column])
    assert isinstance(likelihood, Integrated)
    for _ in range(_MOST_STEPS):
        means = columns[:, :-1] @ point[:-1] + fit.columns.offset
        steps = point[-1] * column[:, 0]
        logs = [
            sums @ likelihood.log_likelihood(rows.observed, means + steps * own[places], noise)
            for own in nodes
        ]
        shares = special.softmax(np.array(logs) - nodes**2 / 2, axis=0)
        slopes, information = np.zeros((len(stds), len(point))), np.diag(prior)
        for own, share in zip(nodes, shares, strict=True):
            columns[:, -1] = column[:, 0] * own[places]
            slope, curvature = likelihood.slopes(rows.observed, means + steps * own[places], noise)
            scores = sums @ (columns * slope[:, None])
            slopes += share[:, None] * scores
            information += columns.T * (rows.weights * curvature * share[places]) @ columns
            information -= scores.T * share @ scores
        information += slopes.T @ slopes
        if np.linalg.eigvalsh(information)[0] <= 0:
            break
        gradient = slopes.sum(0) - prior * point
        point = point + (step := np.linalg.solve(information, gradient))
        if step @ gradient < _SETTLED:
            return point[:-1], abs(point[-1]), np.linalg.inv(information)[:-1, :-1]
    return None


def _passed_on(fit: Fit, noise: ScaledNoise) -> Array:
    """What one standard error of each independent setting moves the weights by."""
    size = len(fit.settings.spreads) + (noise.learnt and noise.size > noise.least)
    moves = [_moved(fit, noise, np.eye(size)[at] * _STEP) for at in range(size)]
    here = _moved(fit, noise, np.zeros(size))
    slopes, shifts = np.split((np.array(moves) - here) / _STEP, [size], axis=1)
    values, vectors = np.linalg.eigh(-(slopes + slopes.T) / 2)
    known = values > _LEAST_INFORMATION
    return shifts.T @ vectors[:, known] / np.sqrt(values[known])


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
