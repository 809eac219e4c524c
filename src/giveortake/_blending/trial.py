"""Choosing a blend on held-out rows: by its log score, its priors, and the misses of its coverage.

The components that are scored come from the very calls that predicting makes. The target supplies
the derivatives by each component, and the way from the blend's few numbers to its moves is
differenced, so that a change to the blend needs no new gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from giveortake._blending.blend import Blend, Moves, Pool
from giveortake._core.threads import map_parallel, on_one_core
from giveortake._core.types import Array, Splits
from giveortake._targets.likelihood import Terms, likelihood, rank
from giveortake._targets.observed import Observed
from giveortake._targets.target import Target
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._log import LOG_ROOM

# Priors and limits of: the pull, the logit of the tail's share, and the log of its scale. With no
# rows, a blend is a plain pool with a twentieth of its weight in a tail twice as wide.
_SHAPE_MEANS = np.array([0.0, -3.0, 0.7])
_SHAPE_STDS = np.array([0.5, 1.5, 0.4])
_SHAPE_BOUNDS = [(0.0, 0.6), (-9.0, 0.0), (0.0, 1.6)]
_LOGIT_BOUNDS, _LOG_SCALE_BOUNDS = (-12.0, 12.0), (-4.0, 4.0)
# Each model starts with this many rows in its favour, which keeps a small table's shares even.
_PRIOR_ROWS = 0.5
# Intervals whose coverage is asked to be right, and how softly a row counts as inside.
_LEVELS, _SOFTNESS = np.array([[0.5], [0.9]]), np.array([[0.1], [0.035]])
# A miss of one standard error costs a nat. With none, 90% intervals held 0.922 in the audit and
# not 0.916. At six the blend chased the luck of its rows, and new rows were covered less evenly.
_COVERAGE_WEIGHT = 2.0
# Where more outcomes than this are tied or censored, no interval can hold an exact share.
_MOST_TIED = 0.15
# The weight of a wide background, which keeps one wild row from setting the spread of all.
_BACKGROUND = 1e-4
_NUDGE = 1e-7
# A model with less is not worth its time at predict, nor its room in the file: inside the real
# tables' training rows, leaving such models out moved neither CRPS nor log score.
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Trial:
    """Each model's held-out predictions, on the latent scale."""

    parts: list[Mixture]
    prior_stds: Array
    """For each model, the prior std of the log of the factor on its spread."""
    observed: Observed
    weights: Array
    clusters: Array
    """The rows of one cluster are, together, as much evidence as one row."""
    target: Target

    def take(self, rows: Array) -> Trial:
        return replace(
            self,
            parts=[part[rows] for part in self.parts],
            observed=self.observed.take(rows),
            weights=self.weights[rows],
            clusters=self.clusters[rows],
        )

    def only(self, models: Sequence[int] | Array) -> Trial:
        return replace(
            self, parts=[self.parts[m] for m in models], prior_stds=self.prior_stds[models]
        )

    def blend(self, shaped: bool = True, start: Blend | None = None) -> Blend:
        """The best blend. Shares too small to matter become zero.

        The log score alone says which models take part: a poor, wide one could buy coverage.
        Unless `shaped`, that is all, and only shares and scales are chosen.
        """
        blend = start or self._best(False, None)
        if start is not None or (shaped and blend.shares.min() >= _LEAST_SHARE):
            blend = self._best(shaped, blend)
        kept = np.flatnonzero(blend.shares >= min(_LEAST_SHARE, blend.shares.max()))
        if len(kept) == len(self.parts):
            return blend
        # Even a small share can carry the tails, so the others are chosen again without it.
        rest = self.only(kept).blend(shaped, blend.only(kept))
        shares, scales = np.zeros(len(self.parts)), np.ones(len(self.parts))
        shares[kept], scales[kept] = rest.shares, rest.scales
        return replace(rest, shares=shares, scales=scales)

    def cross_fitted(
        self, splits: Splits, shaped: bool = True, start: Blend | None = None
    ) -> Mixture:
        """Each row under a blend that was chosen without it, in the order of the rows."""

        def predict(split: tuple[Array, Array]) -> Mixture:
            train, test = split
            return self.take(train)._best(shaped, start).apply(self.take(test).parts)

        order = np.argsort(np.concatenate([test for _, test in splits]))
        return concatenate(map_parallel(predict, splits))[order]

    def evidence(self) -> float:
        """How many independent rows the trial is worth: its clusters, or Kish's count of
        weights."""
        if not len(self.weights):
            return 0.0
        effective = self.weights.sum() ** 2 / (self.weights @ self.weights)
        return min(len(np.unique(self.clusters)), effective)

    def _best(self, shaped: bool, start: Blend | None) -> Blend:
        return on_one_core(lambda: Objective(self, shaped).minimise(start))


class Objective:
    """Of a point that holds: the logits of the shares, the logs of the scales, and the shape."""

    def __init__(self, trial: Trial, shaped: bool) -> None:
        self.trial, self.shaped = trial, shaped
        self.n_models = len(trial.parts)
        self.room = LOG_ROOM if trial.target.logged else np.inf
        self.size = trial.evidence()
        if not self.size:
            return
        self.pool = Pool.of(trial.parts, self.room)
        self.belongs = np.eye(self.n_models + 1)[self.pool.owners]
        self.rows = trial.weights / trial.weights.sum() * self.size
        floors = trial.target.least_latent_std(trial.observed.value)
        self.background = self._background(floors)
        self.strict = shaped and not trial.target.rate and self._tied_share(floors) < _MOST_TIED
        # Densities in standard deviations of the target, so that units do not move the optimiser.
        self.unit = np.where(trial.observed.low < trial.observed.high, 1.0, trial.target.scale)

    def minimise(self, start: Blend | None) -> Blend:
        k = self.n_models
        point = np.append(np.zeros(2 * k), _SHAPE_MEANS) if start is None else _point(start)
        if not self.size:
            return self.blend(point)
        shape = _SHAPE_BOUNDS if self.shaped else [(mean, mean) for mean in _SHAPE_MEANS]
        bounds = [_LOGIT_BOUNDS] * k + [_LOG_SCALE_BOUNDS] * k + shape
        # A thousandth of a nat for each row is far below what the rows can tell.
        options = {"gtol": 3e-4, "ftol": 1e-7, "maxcor": 20}
        found = optimize.minimize(self, point, jac=True, bounds=bounds, options=options)
        return self.blend(found.x)

    def blend(self, point: Array) -> Blend:
        k = self.n_models
        odds = np.exp(point[:k])
        pull, tail_logit, log_tail_scale = point[-3:].tolist()
        return Blend(
            shares=odds / odds.sum(),
            scales=np.exp(point[k:-3]),
            pull=pull,
            tail_share=float(special.expit(tail_logit)),
            tail_scale=float(np.exp(log_tail_scale)),
            tail_room=self.room,
            component_room=self.room,
        )

    def __call__(self, point: Array) -> tuple[float, Array]:
        moves = self.blend(point).moves(self.pool)
        loss, by_moves = self._loss(moves)
        prior, gradient = self._prior(point)
        for index in range(len(point) if self.shaped else 2 * self.n_models):
            nudged = point.copy()
            nudged[index] += _NUDGE
            after = self.blend(nudged).moves(self.pool)
            for slope, new, old in zip(by_moves, after, moves, strict=True):
                gradient[index] += np.vdot(slope, new - old) / _NUDGE
        return (loss + prior) / self.size, gradient / self.size

    def _prior(self, point: Array) -> tuple[float, Array]:
        k = self.n_models
        log_shares = point[:k] - np.logaddexp.reduce(point[:k])
        stds = np.append(self.trial.prior_stds, _SHAPE_STDS)
        z = np.append(point[k:-3], point[-3:] - _SHAPE_MEANS) / stds
        by_logits = _PRIOR_ROWS * (k * np.exp(log_shares) - 1)
        return z @ z / 2 - _PRIOR_ROWS * log_shares.sum(), np.append(by_logits, z / stds)

    def _loss(self, moves: Moves) -> tuple[float, Moves]:
        """The loss, and its derivative by each of the moves."""
        weights, *free = moves.components(self.pool)
        means, noise, ignorance = self.trial.target.tamed(*free)
        stds = np.sqrt(noise + ignorance)
        loss, slopes = self._score(weights, means, stds)
        by_mean = weights * slopes.by_mean
        by_variance = weights * slopes.by_log_std / (2 * stds**2)
        by_free = [by_mean, by_variance, by_variance]
        if means is not free[0] or noise is not free[1]:
            by_free = self._through_taming(free, (means, noise, ignorance), by_mean, by_variance)
        by_mean, by_noise, by_ignorance = by_free
        by_stretch = _sum_rows(by_noise, self.pool.noise) + _sum_rows(
            by_ignorance, self.pool.ignorance
        )
        return loss, Moves(
            shares=_sum_rows(slopes.value, self.pool.weights) @ self.belongs,
            stretches=by_stretch @ self.belongs,
            shifts=self.belongs.T @ by_mean.T,
            tail_variances=np.array([by_noise[:, -1], by_ignorance[:, -1]]),
        )

    def _through_taming(
        self, free: list[Array], tamed: tuple[Array, ...], by_mean: Array, by_variance: Array
    ) -> list[Array]:
        """The derivatives by mean, noise and ignorance as they were before the target changed a
        few of the components."""
        changed = (free[0] != tamed[0]) | (free[1] != tamed[1]) | (free[2] != tamed[2])
        before = [part[changed] for part in free]
        mean, variance = tamed[0][changed], tamed[1][changed] + tamed[2][changed]
        result = [by_mean.copy(), by_variance.copy(), by_variance.copy()]
        for index, size in enumerate((np.sqrt(variance), variance, variance)):
            nudged = before.copy()
            nudged[index] = before[index] + _NUDGE * size
            means, noise, ignorance = self.trial.target.tamed(*nudged)
            change = by_mean[changed] * (means - mean)
            change += by_variance[changed] * (noise + ignorance - variance)
            result[index][changed] = change / (_NUDGE * size)
        return result

    def _score(self, weights: Array, means: Array, stds: Array) -> tuple[float, Terms]:
        """The loss; its derivative by each weight; and those by mean and log std, over weight."""
        terms = likelihood(self.trial.observed, means, stds)
        total = np.einsum("nk,nk->n", weights, terms.value) + self.background
        loss = -self.rows @ np.log(total * self.unit)
        by_total = (-self.rows / total)[:, None]
        slopes = [by_total * term for term in terms]
        if self.strict:
            ranks = rank(self.trial.observed.value, means, stds)
            miss, by_rank = self._coverage(np.einsum("nk,nk->n", weights, ranks.value))
            loss += miss
            for slope, term in zip(slopes, ranks, strict=True):
                slope += by_rank[:, None] * term
        return loss, Terms(*slopes)

    def _coverage(self, ranks: Array) -> tuple[float, Array]:
        """The squared misses of coverage in standard errors, and the derivative by each rank."""
        from_middle = 2 * ranks - 1
        inside = (_LEVELS - np.abs(from_middle)) / _SOFTNESS
        miss = (special.ndtr(inside) @ self.rows / self.size)[:, None] - _LEVELS
        force = _COVERAGE_WEIGHT * miss / (_LEVELS * (1 - _LEVELS))
        slope = (force * np.exp(-0.5 * inside**2) / _SOFTNESS).sum(0) / np.sqrt(2 * np.pi)
        return self.size * np.vdot(force, miss) / 2, -2 * self.rows * slope * np.sign(from_middle)

    def _background(self, floors: Array) -> Array:
        """A Cauchy density as wide as the models, times the width of any interval."""
        observed = self.trial.observed
        typical = (self.pool.model_stds**2).mean(0) + floors**2
        squares = ((self.pool.model_means - observed.value) ** 2).mean(0)
        density = _BACKGROUND / np.sqrt(typical) / (1 + squares / typical)
        width = np.minimum(observed.high - observed.low, np.sqrt(typical))
        return np.where(width > 0, density * width, density)

    def _tied_share(self, floors: Array) -> float:
        """Of the outcomes: those that are intervals, or on a grid as coarse as a model's spread."""
        pool, observed = self.pool, self.trial.observed
        coarse = floors[:, None] ** 2 > (pool.noise + pool.ignorance) / 4
        by_model = ((pool.weights * coarse) @ self.belongs).mean(0)[:-1]
        widths = (observed.high - observed.low) / pool.model_stds.mean(0)
        return max(by_model.max(), np.mean(widths > 0.5))


def _sum_rows(first: Array, second: Array) -> Array:
    return np.einsum("nk,nk->k", first, second)


def _point(blend: Blend) -> Array:
    logits = np.log(np.maximum(blend.shares, 0.01))
    shape = blend.pull, special.logit(blend.tail_share), np.log(blend.tail_scale)
    return np.concatenate([logits - logits.mean(), np.log(blend.scales), shape])
