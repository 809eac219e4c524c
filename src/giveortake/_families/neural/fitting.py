"""From a task to an ensemble and its held-out predictions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from giveortake._core.messages import caution, progress
from giveortake._core.threads import map_parallel, on_one_core
from giveortake._core.types import Array
from giveortake._data.landmarks import Landmarks
from giveortake._data.sampling import even_sample
from giveortake._data.training import clusters_of
from giveortake._families.family import Task
from giveortake._families.neural import batches
from giveortake._families.neural.course import course_for
from giveortake._families.neural.heads import head_named
from giveortake._families.neural.inputs import Batch, Inputs
from giveortake._families.neural.last_layer import error_draws
from giveortake._families.neural.model import Ensemble
from giveortake._families.neural.network import Network, initial_parameters
from giveortake._families.neural.recipe import Recipe
from giveortake._model.likelihood import Latent
from giveortake._targets.likelihood import likelihood
from giveortake._targets.observed import Observed
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate

# Rows that fix a last layer's 65 weights well enough. They are weighted to stand for all.
_LAST_LAYER_ROWS = 10_000
# Rows on which members are compared with one another.
_COMPARED_ROWS = 256
# A member has diverged if its typical error is this many times the others', plus this many
# standard deviations of the target. That also finds a mixture that is stuck on two modes where
# the others have learnt which applies.
_DIVERGED_FACTOR, _DIVERGED_MARGIN = 2, 0.1
# Weights are stored in float16 if that moves a member by less than this many of its own standard
# deviations, which costs it 0.001 in log score.
_ROUNDING_ALLOWED = 0.045
# A standardised variance that keeps a perfect fit's spread above zero.
_LEAST_NOISE = 1e-10
# A half-line that the network was sure of says almost nothing. It counts as this much of a value,
# so that the last layer stays bounded where all rows lie on a bound.
_LEAST_INFORMATION = 0.05
# Each row is given this much chance for each standard deviation, whatever its value, so that one
# wild row does not set the spread of all.
_WILD_CHANCE = 1e-4
# The stretch is sought within a factor of e³ = 20, and to 0.5%.
_LOG_REACH, _LOG_TOLERANCE = 3.0, 0.005
# In log target standard deviations: from float32's rounding to far beyond any sensible noise.
_LOG_NOISE_RANGE = (-12.0, 3.0)


@dataclass(frozen=True)
class EnsembleFit:
    model: Ensemble
    history: dict[str, Any]
    rows: Array
    dist: Mixture
    """Those rows, as predicted by the members that held them out."""
    to_all_members: float
    """The factor that takes a spread calibrated on `dist` to one for the whole ensemble."""


def fit_ensemble(recipe: Recipe, task: Task) -> EnsembleFit:
    from giveortake._families.neural.training import train

    data, target, head = task.data, task.target, head_named(recipe.head)
    held = batches.hold_out(data.folds, recipe.members(data.n_rows), data.n_rows > len(data.y))
    inputs = Inputs.fit(task)
    sizes, cycles = tuple(recipe.hidden_layer_sizes), recipe.cycles(data.n_rows)
    initial = initial_parameters(head.start, len(held), sizes, inputs, cycles, task.rng)
    with course_for(recipe, task, inputs, held) as course:
        parameters, history = train(recipe, initial, course)

    progress("Fitting the last layers")
    scaled = inputs.scaler.transform(data.features)
    # Replicates lie no distance apart, but held-out rows were judged from other settings.
    settings = scaled[np.unique(clusters_of(data.cells, task.encoding), return_index=True)[1]]
    model = Ensemble(
        head=recipe.head,
        inputs=inputs,
        network=Network.of(parameters),
        n_raw=len(head.start),
        extra_noise=_LEAST_NOISE,
        landmarks=on_one_core(lambda: Landmarks.fit(settings, inputs.scaler.n_graded, task.rng)),
        centre=target.centre,
        scale=target.scale,
    )
    return _finished(model, history, task, inputs.read(data.features, scaled), held)


def _finished(
    model: Ensemble, history: dict[str, Any], task: Task, batch: Batch, held: Array
) -> EnsembleFit:
    sound = _sound_members(model, history, task, batch)
    model, held = replace(model, network=model.network.only(sound)), held[sound]
    n_judges = held.sum(0)
    rows = np.flatnonzero(n_judges >= min(n_judges.max(), 2))
    observed, weights = task.observed.take(rows), task.data.weights[rows]
    if not head_named(model.head).has_noise:
        outputs = _held_out(model, batch, held, rows)
        means = np.array([model.dist(own[None]).mean() for own in outputs])
        noise = constant_noise(observed, means, weights, model.scale) / model.scale**2
        model = replace(model, extra_noise=max(noise, _LEAST_NOISE))
    model = _stored_compactly(model, batch)
    floor = task.target.least_latent_std(task.observed.value)
    if task.target.least_std:
        means = model.dist(_held_out(model, batch, held, rows)[:1]).mean()
        floor = task.target.relaxed(observed.value, means).least_latent_std(task.observed.value)
    model = _with_last_layers(model, task, batch, held, floor)
    outputs = _held_out(model, batch, held, rows)
    factor = stretch_to_all_members(model, outputs, observed, weights)
    return EnsembleFit(model, history, rows, model.dist(outputs), factor)


def _sound_members(model: Ensemble, history: dict[str, Any], task: Task, batch: Batch) -> Array:
    """Not the members whose loss was not finite, nor those far worse than the rest."""
    some = even_sample(len(batch.values), _COMPARED_ROWS)
    observed = task.observed.take(some)
    errors = np.full(model.network.n_members, np.inf)
    finite = np.setdiff1d(np.arange(len(errors)), history["diverged"])
    for index, own in zip(
        finite, model.network.only(finite).outputs(batch.take(some)), strict=True
    ):
        means = model.dist(own[None]).mean()
        errors[index] = np.median(np.abs(means - np.clip(means, observed.low, observed.high)))
    kept = errors <= _DIVERGED_FACTOR * np.median(errors[finite]) + _DIVERGED_MARGIN * model.scale
    history["diverged"] = np.flatnonzero(~kept).tolist()
    if not kept.all():
        caution(
            f"{np.sum(~kept)} of {len(kept)} networks diverged and are left out of the ensemble.",
            stacklevel=6,
        )
    return np.flatnonzero(kept)


def _stored_compactly(model: Ensemble, batch: Batch) -> Ensemble:
    batch = batch.take(even_sample(len(batch.values), _COMPARED_ROWS))

    def side_by_side(network: Network) -> Mixture:
        return model.dist(np.concatenate(network.outputs(batch), 1)[None])

    with np.errstate(all="ignore"):  # a weight beyond float16's range fails the test below
        compact = model.network.in_half_precision()
        before, after = side_by_side(model.network), side_by_side(compact)
        moves = (after.mean() - before.mean()) ** 2 / before.var()
    return replace(model, network=compact) if moves.mean() < _ROUNDING_ALLOWED**2 else model


def _with_last_layers(
    model: Ensemble, task: Task, batch: Batch, held: Array, floor: Array
) -> Ensemble:
    """Each row counts by the precision that the member gives it, and by what was seen of it."""
    data, network = task.data, model.network
    streams = task.rng.spawn(len(held))
    is_sample = data.n_rows > len(data.y)

    def draws(index: int) -> Array:
        # A sample stands for the streamed rows, and may have few or none that are not held out.
        own = np.arange(len(data.y)) if is_sample else np.flatnonzero(~held[index])
        own = own[even_sample(len(own), _LAST_LAYER_ROWS)]
        weights = data.weights[own] * (data.n_rows - held[index].sum()) / len(own)
        features = network.only(slice(index, index + 1)).features(batch.take(own))[0]
        layer = network.output[index]
        dist = model.dist((layer[:, :-1] @ features + layer[:, -1:])[None])
        mean, std = dist.mean(), np.maximum(dist.std(), floor[own])
        observed = task.observed.take(own)
        if observed.counted:
            noise = std**2 + observed.counted.variance
            values, variances = task.likelihood.sites(observed, Latent(mean, 0 * mean), noise)
        else:
            inside = observed.given_normal(mean, std)
            values = mean + std * inside.mean
            variances = std**2 / np.maximum(1 - inside.variance, _LEAST_INFORMATION)
        y, precisions = (values - model.centre) / model.scale, model.scale**2 / variances
        return error_draws(features.T, y, weights, precisions, len(held), streams[index])

    extra = np.array(map_parallel(draws, range(len(held))), dtype=network.output.dtype)
    return replace(model, network=replace(network, output=np.hstack([network.output, extra])))


def _held_out(model: Ensemble, batch: Batch, held: Array, rows: Array) -> Array:
    """The rows' outputs from the first member that held each out, from the second, and so on."""
    mask = held[:, rows]
    turns = mask.cumsum(0) - 1
    shape = mask.sum(0).min(), len(rows), model.network.output.shape[1]
    result = np.empty(shape, model.network.output.dtype)
    for index in range(len(held)):
        own = np.flatnonzero(mask[index] & (turns[index] < len(result)))
        member = model.network.only(slice(index, index + 1))
        result[turns[index, own], own] = member.outputs(batch.take(rows[own]))[0].T
    return result.swapaxes(1, 2)


def constant_noise(observed: Observed, means: Array, weights: Array, scale: float) -> float:
    """The variance of highest likelihood, for means of shape (members, rows)."""
    if observed.exact:
        return float(np.average(((observed.value - means) ** 2).mean(0), weights=weights))

    def loss(log_std: float) -> float:
        inside = observed.given_normal(means, scale * np.exp(log_std))
        return float(-inside.log_likelihood.sum(0) @ weights)

    return float((scale * np.exp(optimize.minimize_scalar(loss, bounds=_LOG_NOISE_RANGE).x)) ** 2)


def stretch_to_all_members(
    model: Ensemble, outputs: Array, observed: Observed, weights: Array
) -> float:
    """The factor from the right spread for a few members, whose outputs are given, to that for all.

    The log of the right stretch is close to linear in 1/members, so one member and a few point
    to it. Without this, the networks' own 90% intervals hold 0.93 in the audit, and not 0.92.
    """
    n_few, n_all = len(outputs), model.network.n_members
    if not 1 < n_few < n_all or observed.counted:
        return 1.0
    few = _stretch(model.dist(outputs), observed, weights)
    singles = concatenate([model.dist(own[None]) for own in outputs])
    again = np.tile(np.arange(len(weights)), n_few)
    one = _stretch(singles, observed.take(again), weights[again])
    return float((few / one) ** ((1 / n_few - 1 / n_all) / (1 - 1 / n_few)))


def _stretch(dist: Mixture, observed: Observed, weights: Array) -> float:
    """The factor on the spread that gives the best log score."""
    centre, stds = dist.mean()[:, None], dist.stds
    apart = dist.means - centre
    widths = np.minimum((observed.high - observed.low) / dist.std(), 1.0)
    floor = _WILD_CHANCE * np.where(widths > 0, widths, 1 / dist.std())

    def loss(log_stretch: float) -> float:
        stretch = np.exp(log_stretch)
        chances = likelihood(observed, centre + stretch * apart, stretch * stds).value
        return float(-weights @ np.log((dist.weights * chances).sum(1) + floor))

    bounds = -_LOG_REACH, _LOG_REACH
    found = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": _LOG_TOLERANCE})
    return float(np.exp(found.x))
