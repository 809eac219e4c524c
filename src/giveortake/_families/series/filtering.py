"""The Kalman filter, a block of times at once, and the average of its results over settings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from giveortake._core.types import Array
from giveortake._families.series.evidence import Coefficients, factor
from giveortake._families.series.panel import Panel
from giveortake._families.series.parts import NOISE, SHOCK
from giveortake._families.series.process import Moments, Process

# Smaller blocks spend their time in Python, and larger ones in the square of their size.
_BLOCK = 96


class FilteredState(NamedTuple):
    """Of the common coefficients, and of each series' state at its last time, in its jumps.

    A state is `states + leanings @ (coefficients − mean)`, plus an error of its own.
    """

    mean: Array
    covariance: Array
    states: Array
    leanings: Array
    state_covariances: Array
    surprises: Array
    """Each cell's error when predicted from those before it, in standard deviations."""


def run_filter(panel: Panel, setting: Array) -> FilteredState:
    process = panel.parts.process(setting)
    noise = setting[NOISE] / panel.cells.weights + setting[SHOCK]
    white = np.empty(panel.table.shape)
    means, covariances = [], []
    for cells in panel.cells.slices:
        at = panel.moments.take(cells)
        mean, covariance = _filter(process, at, noise[cells], panel.table[cells], white[cells])
        means.append(mean)
        covariances.append(covariance)
    gram = white.T @ white + panel.scatter / setting[NOISE]
    common = Coefficients.of(gram, panel.parts.prior(setting))
    residual = np.append(-common.mean, 1.0)
    filtered = np.array(means)
    return FilteredState(
        common.mean,
        common.covariance,
        filtered @ residual,
        -filtered[:, :, :-1],
        np.array(covariances),
        white @ residual,
    )


def _filter(
    process: Process, at: Moments, noise: Array, table: Array, white: Array
) -> tuple[Array, Array]:
    """The last state's mean, were each column of the table the data, and its covariance.

    The whitened table is written to `white`.
    """
    mean = np.zeros((len(process.rates), table.shape[1]))
    now = 0.0
    for start in range(0, len(noise), _BLOCK):
        cells = slice(start, start + _BLOCK)
        block = at.take(cells).since(now)
        end = block.times[-1]
        with_state = process.with_state(block)
        root = factor(process.onwards(with_state, block.times, block).T + np.diag(noise[cells]))
        errors = table[cells] - (block.readings * process.decay(block.times)) @ mean
        with_end = with_state * process.decay(end - block.times)
        gain = linalg.solve_triangular(root, with_end, lower=True, check_finite=False)
        white[cells] = linalg.solve_triangular(root, errors, lower=True, check_finite=False)
        mean = process.decay(end)[:, None] * mean + gain.T @ white[cells]
        process = process.starting(process.state_covariance(end) - gain.T @ gain)
        now = at.times[cells][-1]
    return mean, process.start


def average(filtered_states: list[FilteredState], shares: Array) -> FilteredState:
    """The normal state with the mean and the covariance of their mixture."""
    if len(filtered_states) == 1:
        return filtered_states[0]
    each = FilteredState(*(np.array(field) for field in zip(*filtered_states, strict=True)))
    mean, states = shares @ each.mean, np.tensordot(shares, each.states, 1)
    moved, moved_states = each.mean - mean, each.states - states
    covariance = np.tensordot(shares, each.covariance, 1) + (moved.T * shares) @ moved
    crossed = np.tensordot(shares, each.leanings @ each.covariance[:, None], 1)
    crossed += np.einsum("k,ksd,kp->sdp", shares, moved_states, moved)
    stds = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(stds, stds)
    leanings = (crossed / stds) @ linalg.pinvh(correlation, rtol=1e-12) / stds
    # What is left of each state once the averaged leanings have taken their part.
    apart = each.leanings - leanings
    offsets = moved_states - np.einsum("sdp,kp->ksd", leanings, moved)
    own = each.state_covariances + apart @ each.covariance[:, None] @ apart.swapaxes(2, 3)
    own += offsets[..., :, None] * offsets[..., None, :]
    surprises = shares @ each.surprises
    return FilteredState(
        mean, covariance, states, leanings, np.tensordot(shares, own, 1), surprises
    )
