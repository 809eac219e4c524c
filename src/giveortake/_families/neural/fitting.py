"""From a training set to an ensemble and its held-out predictions."""

from __future__ import annotations

import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy import optimize

from giveortake._core.messages import log, progress
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._data.landmarks import Landmarks
from giveortake._data.scaler import Scaler, snapped
from giveortake._data.training import TrainingSet
from giveortake._families.neural import batches
from giveortake._families.neural.model import Ensemble, Member, network_inputs
from giveortake._families.neural.network import initial_parameters
from giveortake._families.neural.recipe import Recipe
from giveortake._targets.target import Target
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._mixture import moved, pool

_LAST_LAYER_ROWS = 20_000


@dataclass(frozen=True)
class Fitted:
    model: Ensemble
    history: dict[str, Any]
    rows: Array
    dist: Mixture
    """Those rows, as predicted by the members that held them out."""
    to_all_members: float
    """The factor that takes a spread calibrated on `dist` to one for the whole ensemble."""


def fit_ensemble(
    recipe: Recipe, data: TrainingSet, target: Target, rng: np.random.Generator
) -> Fitted:
    scaler = Scaler.fit(data.features, data.weights, data.used)
    streamed = data.n_rows > len(data.y)
    held = batches.hold_out(data.units, recipe.members(data.n_rows), rng, shared=streamed)
    members, history = _train(recipe, data, scaler, target, held, rng)

    progress("Fitting the last layers")
    scaled, latent = scaler.transform(data.features), target.latent(data.y)
    inputs, y = network_inputs(scaled), (latent - target.centre) / target.scale
    members, held = _without_diverged(members, held, history, inputs, y)
    rows = np.flatnonzero(held.sum(0) == held.sum(0).max())
    errors = _held_out(members, held, rows, inputs)
    squares = np.average(
        np.mean([(y[rows] - e.mean()) ** 2 for e in errors], 0), weights=data.weights[rows]
    )
    target = target.relaxed(latent[rows], target.centre + target.scale * errors[0].mean())
    noise = max(float(squares), 1e-10) if recipe.head == "point" else 0.0
    floors = target.least_latent_std(latent) / target.scale

    def finish(index: int) -> Member:
        own = np.flatnonzero(~held[index])
        own = own[:: len(own) // _LAST_LAYER_ROWS + 1]
        weights = data.weights[own] * (data.n_rows - held[index].sum()) / len(own)
        member = replace(members[index], extra_noise=noise)
        return member.with_last_layer(inputs[own], y[own], weights, floors[own] ** 2)

    members = map_parallel(finish, range(len(members)))
    landmarks = Landmarks.fit(scaled, scaler.n_graded, rng)
    model = Ensemble(scaler, members, landmarks, target.centre, target.scale)
    singles = [model.in_units(part) for part in _held_out(members, held, rows, inputs)]
    dist, factor = pool(singles, [1 / len(singles)] * len(singles)), 1.0
    if 1 < len(singles) < len(members):
        # The right stretch is close to linear in 1/members, so one and two members point to it.
        two = _stretch(dist, latent[rows], data.weights[rows])
        one = _stretch(
            concatenate(singles), np.tile(latent[rows], 2), np.tile(data.weights[rows], 2)
        )
        factor = (two / one) ** (1 - 2 / len(members))
    return Fitted(model, history, rows, dist, float(factor))


def _stretch(dist: Mixture, latent: Array, weights: Array) -> float:
    """The factor on the spread that gives the best log score."""

    def loss(log_stretch: float) -> float:
        stretched = moved(dist, (1 - np.exp(log_stretch)) * mean, np.exp(log_stretch))
        # A floor keeps one wild row from setting the spread of all.
        return float(-weights @ np.logaddexp(stretched.logpdf(latent), floor))

    mean = dist.mean()
    floor = np.log(1e-4 / dist.std())
    found = optimize.minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 1e-3})
    return float(np.exp(found.x))


def _train(
    recipe: Recipe,
    data: TrainingSet,
    scaler: Scaler,
    target: Target,
    held: Array,
    rng: np.random.Generator,
) -> tuple[list[Member], dict[str, Any]]:
    from giveortake._families.neural.training import Course, train

    def as_table(features: Array, y: Array, weights: Array) -> Array:
        latent = target.latent(y)
        columns = [
            snapped(network_inputs(scaler.transform(features))),
            snapped((latent - target.centre) / target.scale),
            snapped(target.least_latent_std(latent) / target.scale),
            weights / data.weights.mean(),
        ]
        return np.column_stack(columns).astype(np.float32)

    table = as_table(data.features, data.y, data.weights)
    order = np.argsort(~held, axis=1, stable=True)[:, : held.sum(1).max()]
    held_out = table[order]
    held_out[..., -1] *= np.take_along_axis(held, order, 1)
    sizes, widths = tuple(recipe.hidden_layer_sizes), (table.shape[1] - 3, scaler.n_graded)
    initial = initial_parameters(
        recipe.head, len(held), sizes, widths, recipe.cycles(data.n_rows), rng
    )
    batch_size, steps = recipe.batch_size(data.n_rows), recipe.steps(data.n_rows)
    with ExitStack() as scratch:
        if data.n_rows == len(data.y):
            blocks = batches.from_memory(table, held, batch_size, rng)
        else:
            wanted = min(data.n_rows, max(steps * batch_size, len(data.y)))
            if wanted < data.n_rows:
                log.info("The networks train on a sample of %s rows.", f"{wanted:,}")
            others = (as_table(*more[:3]) for more in data.others())
            tables = (
                t[rng.random(len(t)) * data.n_rows < wanted]
                for t in chain([table[~held[0]]], others)
            )
            blocks = scratch.enter_context(
                batches.from_disk(tables, wanted, len(held), batch_size, rng)
            )
        parameters, history = train(recipe, initial, Course(blocks, held_out, steps))
    members = [
        Member(recipe.head, {k: v[index : index + 1] for k, v in parameters.items()}, 1e-10)
        for index in range(len(held))
    ]
    return members, history


def _without_diverged(
    members: list[Member], held: Array, history: dict[str, Any], inputs: Array, y: Array
) -> tuple[list[Member], Array]:
    """Drop the members whose loss was not finite, and those far worse than the rest."""
    some = slice(None, None, len(y) // 1000 + 1)
    errors = np.full(len(members), np.inf)
    for index in np.setdiff1d(np.arange(len(members)), history["diverged"]):
        errors[index] = np.median(np.abs(y[some] - members[index].predict(inputs[some]).mean()))
    kept = errors <= 10 * np.median(errors[np.isfinite(errors)]) + 0.1
    history["diverged"] = np.flatnonzero(~kept).tolist()
    if not kept.all():
        warnings.warn(
            f"{np.sum(~kept)} of {len(kept)} networks diverged and are left out of the ensemble.",
            stacklevel=4,
        )
    return [member for member, good in zip(members, kept, strict=True) if good], held[kept]


def _held_out(members: list[Member], held: Array, rows: Array, inputs: Array) -> list[Mixture]:
    """The rows as predicted by the first member that held each out, by the second, and so on."""
    mask = held[:, rows]
    stacked = concatenate(
        [m.predict(inputs[rows[own]]) for m, own in zip(members, mask, strict=True)]
    )
    places = np.argsort(np.nonzero(mask)[1], stable=True).reshape(len(rows), -1)
    return [stacked[column] for column in places.T]
