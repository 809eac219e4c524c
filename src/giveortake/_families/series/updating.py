"""The Kalman filter, run on over later rows. No variance is learnt again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from giveortake._core.types import Array
from giveortake._families.family import Composite, Model
from giveortake._families.series.cells import Cells
from giveortake._families.series.model import History, SeriesModel
from giveortake._families.series.terms import LEVEL

JUMP = 4.0
"""In standard deviations. A value so far from its forecast is as likely a new level as a slip."""


class _Own(NamedTuple):
    """One series' entries in a `History`."""

    labels: float
    jumps: float
    widths: float
    states: Array
    leanings: Array
    state_covariances: Array
    usual_inputs: Array
    times: Array
    weights: Array
    residuals: Array


def map_series(
    model: Model, change: Callable[[SeriesModel, Array | float], Model], features: Array
) -> Model:
    """With each series model in it changed, given what the other parts add to these rows."""

    def walk(part: Model, added: Array | float) -> Model:
        if isinstance(part, SeriesModel):
            return change(part, added)
        if isinstance(part, Composite):
            return part.mapped(lambda inner, more: walk(inner, added + more), features)
        return part

    return walk(model, 0.0)


def series_in(model: Model, features: Array) -> bool:
    found = []

    def note(part: SeriesModel, _: Array | float) -> Model:
        found.append(part)
        return part

    map_series(model, note, features)
    return bool(found)


def filtered_on(
    model: SeriesModel, features: Array, values: Array, weights: Array
) -> tuple[SeriesModel, int]:
    """And how many series have just jumped. Every row is later than the last of its series, and
    the weights are relative to training's."""
    history, dial = model.history, model.dial
    labels, series = np.unique(model.timeline.labels(features), return_inverse=True)
    cells = Cells.of(series, dial.steps(model.timeline.times(features)), weights)
    at, means = (
        dial.at(cells.times),
        cells.means(np.column_stack([model.inputs.expand(features), values])),
    )
    design = np.hstack([dial.common(at), means[:, :-1]])
    table = np.column_stack([design, means[:, -1] - model.centre - design @ model.coefficients])

    each = {label: _own(history, index) for index, label in enumerate(history.labels.tolist())}
    white, n_jumps = [], 0
    for label, rows in zip(labels.tolist(), cells.slices, strict=True):
        own = each.get(label) or _newcomer(
            model, label, cells.times[rows.start], means[rows, :-1] / model.scale(-1)[0]
        )
        seen = cells.times[rows], at.readings[rows], table[rows] / own.jumps, cells.weights[rows]
        each[label], errors, jumped = _advanced(model, own, *seen)
        white.append(errors)
        n_jumps += jumped

    # The common coefficients move by what all the errors say of them, and each state with those.
    errors = np.vstack(white)
    loads = errors[:, :-1] @ model.root
    factor = linalg.cholesky(np.eye(loads.shape[1]) + loads.T @ loads, lower=True)
    root = linalg.solve_triangular(factor, model.root.T, lower=True).T
    move = root @ (root.T @ (errors[:, :-1].T @ errors[:, -1]))
    moved = [_moved(model, each[label], move) for label in sorted(each)]
    parts = {
        name: np.concatenate(found)
        if name in ("times", "weights", "residuals")
        else np.array(found)
        for name, found in zip(_Own._fields, zip(*moved, strict=True), strict=True)
    }
    edges = np.cumsum([0] + [len(own.times) for own in moved])
    history = replace(history, edges=edges, **parts)
    return replace(
        model, coefficients=model.coefficients + move, root=root, history=history
    ), n_jumps


def _own(history: History, index: int) -> _Own:
    cells = slice(*history.edges[index : index + 2])
    return _Own(
        *(
            getattr(history, name)[index if at < 7 else cells]
            for at, name in enumerate(_Own._fields)
        )
    )


def _newcomer(model: SeriesModel, label: float, first: float, inputs: Array) -> _Own:
    """A series that training never saw, at the time of its first row."""
    size, nothing = len(model.process.rates), np.zeros(0)
    covariance = model.process.state_covariance(abs(first))
    leanings = np.zeros((size, len(model.coefficients)))
    return _Own(
        label,
        *model.scale(-1),
        np.zeros(size),
        leanings,
        covariance,
        inputs.mean(0),
        nothing,
        nothing,
        nothing,
    )


def _advanced(
    model: SeriesModel, own: _Own, times: Array, readings: Array, table: Array, weights: Array
) -> tuple[_Own, Array, bool]:
    """The series after these cells, their whitened errors, and whether the last one jumped. As in
    `run_filter`, each column of the table is filtered as if it were the data."""
    mean, covariance = np.column_stack([-own.leanings, own.states]), own.state_covariances
    now, white = own.times[-1] if len(own.times) else times[0], np.empty(table.shape)
    for at, (time, reading, row, weight) in enumerate(
        zip(times, readings, table, weights, strict=True)
    ):
        mean = model.process.decay(time - now)[:, None] * mean
        covariance, now = model.process.starting(covariance).state_covariance(time - now), time
        error, noise = row - reading @ mean, model.noise / weight + model.shock
        common = np.sum((error[:-1] @ model.root) ** 2)
        expected = own.widths * (reading @ covariance @ reading + noise) + common
        if jumped := bool(error[-1] ** 2 > JUMP**2 * expected):
            # That gives the mean and the variance of an even mixture of the two readings.
            noise += (half := error[-1] ** 2 / 2 / own.widths)
            covariance[LEVEL, LEVEL] += half
        with_state = covariance @ reading
        variance = reading @ with_state + noise
        mean += np.outer(with_state / variance, error)
        covariance -= np.outer(with_state, with_state) / variance
        white[at] = error / np.sqrt(own.widths * variance)
    return (
        own._replace(
            states=mean[:, -1],
            leanings=-mean[:, :-1],
            state_covariances=covariance,
            times=np.append(own.times, times),
            weights=np.append(own.weights, weights),
            residuals=np.append(own.residuals, table[:, -1]),
        ),
        white,
        jumped,
    )


def _moved(model: SeriesModel, own: _Own, move: Array) -> _Own:
    """The inputs of past cells are not kept, so they count as their series' usual ones."""
    of_time, of_inputs = np.split(move, [model.dial.n_common])
    fitted = model.dial.common(model.dial.at(own.times)) @ of_time
    residuals = own.residuals - fitted / own.jumps - own.usual_inputs @ of_inputs
    return own._replace(states=own.states + own.leanings @ move, residuals=residuals)
