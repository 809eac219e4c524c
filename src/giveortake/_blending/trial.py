"""Choosing a blend by the models' predictions of rows that they had not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from giveortake._blending.stack import Blend
from giveortake._core.threads import map_parallel, on_one_core
from giveortake._core.types import Array, Splits
from giveortake._targets.target import Target
from giveortake.distributions import Distribution, Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._mixture import pool

_LEAST_SHARE = 0.02
# For the pull, the logit of the tail's share and the log of its scale.
_SHAPE_MEANS = np.array([0.0, -3.0, 0.7])
_SHAPE_STDS = np.array([0.5, 1.5, 0.4])
_SHAPE_BOUNDS = [(0.0, 0.6), (-9.0, 0.0), (0.0, 1.6)]
# Intervals whose coverage is asked to be right, and how softly a row counts as inside.
_LEVELS, _SOFTNESS = np.array([[0.5], [0.9]]), np.array([[0.1], [0.035]])
_COVERAGE_WEIGHT = 12.0


@dataclass(frozen=True)
class Trial:
    """Each model's held-out predictions, on the latent scale."""

    parts: list[Mixture]
    trust: Array
    """For each model, the prior std of the log of the factor on its spread."""
    latent: Array
    weights: Array
    groups: Array
    """The rows of one group are, together, as much evidence as one row."""
    target: Target

    def take(self, rows: Array) -> Trial:
        kept = {name: getattr(self, name)[rows] for name in ("latent", "weights", "groups")}
        return replace(self, parts=[part[rows] for part in self.parts], **kept)

    def only(self, models: Sequence[int] | Array) -> Trial:
        return replace(self, parts=[self.parts[m] for m in models], trust=self.trust[models])

    def blend(self, shaped: bool = True) -> Blend:
        """The best blend. Shares too small to matter become zero.

        Unless `shaped`, only shares and scales are chosen, and by log score alone.
        """
        k = len(self.parts)
        point = np.append(np.zeros(2 * k), _SHAPE_MEANS)
        shape = _SHAPE_BOUNDS if shaped else [(mean, mean) for mean in _SHAPE_MEANS]
        if len(self.latent):
            objective, bounds = _Objective(self, shaped), [(-12, 12)] * k + [(-4, 4)] * k + shape
            options = {"gtol": 1e-5, "ftol": 1e-9, "maxcor": 20}
            point = on_one_core(
                lambda: optimize.minimize(
                    objective, point, jac=True, bounds=bounds, options=options
                )
            ).x
        shares = special.softmax(point[:k])
        pull, tail, width = point[-3:]
        logged = self.target.shift is not None
        blend = Blend(shares, np.exp(point[k:-3]), pull, special.expit(tail), np.exp(width), logged)
        kept = np.flatnonzero(shares >= _LEAST_SHARE)
        if len(kept) == k:
            return blend
        # Even a tiny share can carry the tails, so the others are chosen again without it.
        rest = self.only(kept).blend(shaped)
        shares, scales = np.zeros(k), np.ones(k)
        shares[kept], scales[kept] = rest.shares, rest.scales
        return replace(rest, shares=shares, scales=scales)

    def cross_fitted(self, folds: Splits, shaped: bool = True) -> Distribution:
        """Each row under a blend that was chosen without it, in the order of the rows."""
        pieces = map_parallel(
            lambda fold: self.take(fold[0]).blend(shaped).apply(self.take(fold[1]).parts), folds
        )
        order = np.argsort(np.concatenate([test for _, test in folds]))
        return self.target.finish(concatenate(pieces)[order])


class _Objective:
    """Minus the log score of a blend, plus its priors, plus the squared misses of its coverage.

    The point holds: the logits of the shares, the logs of the scales, and the shape.
    """

    def __init__(self, trial: Trial, shaped: bool) -> None:
        parts, unit, y = trial.parts, trial.target.scale, trial.latent[:, None]
        pooled = pool(parts, [1.0] * len(parts))
        effective = trial.weights.sum() ** 2 / (trial.weights @ trial.weights)  # Kish's row count
        self.trust, self.size = trial.trust, min(len(np.unique(trial.groups)), effective)
        self.rows = trial.weights / trial.weights.sum() * self.size
        self.owner = np.repeat(np.arange(len(parts)), [part.means.shape[1] for part in parts])
        self.belongs = np.eye(len(parts))[self.owner]
        # Everything is measured from the row's outcome, in standard deviations of the target.
        self.weights, self.means = pooled.weights, (pooled.means - y) / unit
        self.variances = (pooled._noise + pooled._ignorance) / unit**2
        self.model_means = (self.weights * self.means) @ self.belongs
        self.model_variances = np.column_stack([part.var() for part in parts]) / unit**2
        self.floors = (trial.target.least_latent_std(y) / unit) ** 2
        # A faint wide background keeps one wild row from setting the spread of all.
        typical = self.model_variances.mean(1) + self.floors[:, 0]
        self.background = 1e-4 / np.sqrt(typical) / (1 + (self.model_means**2).mean(1) / typical)
        # Where outcomes are coarse or piled up, no interval can hold an exact share of them.
        coarse = (self.weights * (self.floors > self.variances / 4)) @ self.belongs
        self.strictness = _COVERAGE_WEIGHT * (shaped and coarse.mean(0).max() < 0.15)

    def __call__(self, point: Array) -> tuple[float, Array]:
        k, owner = len(self.trust), self.owner
        shares, logs, (pull, logit, width) = special.softmax(point[:k]), point[k:-3], point[-3:]
        tail, squares = special.expit(logit), np.exp(2 * logs)
        centre = self.model_means @ shares
        gaps = (centre[:, None] - self.model_means)[:, owner]
        spreads = self.model_variances * squares
        spread = spreads @ shares
        weights = np.column_stack([self.weights * shares[owner] * (1 - tail), 0 * centre + tail])
        means = np.column_stack([self.means + pull * gaps, centre])
        free = np.column_stack([self.variances * squares[owner], spread * np.exp(2 * width)])
        value, by_weight, by_mean, by_std = self._score(
            weights, means, np.maximum(free, self.floors)
        )
        by_std *= free > self.floors

        by_part = (by_weight[:, :-1] * self.weights).sum(0) @ self.belongs
        by_spread = (by_std[:, -1] / spread) @ spreads
        by_share = (1 - tail) * by_part + by_spread / 2 - 0.5 / shares
        by_share += (pull * by_mean[:, :-1].sum(1) + by_mean[:, -1]) @ self.model_means
        by_shape = [
            np.vdot(by_mean[:, :-1], gaps),
            (by_weight[:, -1].sum() - by_part @ shares) * tail * (1 - tail),
            by_std[:, -1].sum(),
        ]
        stds = np.append(self.trust, _SHAPE_STDS)
        z = np.append(logs, point[-3:] - _SHAPE_MEANS) / stds
        value += z @ z / 2 - 0.5 * np.log(shares).sum()  # the latter is half a row for each model
        by_logs = by_std[:, :-1].sum(0) @ self.belongs + by_spread * shares
        gradient = [
            shares * (by_share - by_share @ shares),
            np.append(by_logs, by_shape) + z / stds,
        ]
        return value / self.size, np.concatenate(gradient) / self.size

    def _score(
        self, weights: Array, means: Array, variances: Array
    ) -> tuple[float, Array, Array, Array]:
        """The loss, and its derivatives by each component's weight, mean and log std."""
        stds = np.sqrt(variances)
        z = np.clip(-means / stds, -30, 30)
        densities = np.exp(-0.5 * z * z) / (stds * np.sqrt(2 * np.pi))
        terms = weights * densities
        total = terms.sum(1) + self.background
        value, by_pdf = -self.rows @ np.log(total), (-self.rows / total)[:, None]
        by_weight, by_cdf = by_pdf * densities, np.zeros((1, 1))
        if self.strictness:
            below = special.ndtr(z)
            rank = 2 * (weights * below).sum(1) - 1
            inside = (_LEVELS - np.abs(rank)) / _SOFTNESS
            miss = (special.ndtr(inside) @ self.rows / self.size)[:, None] - _LEVELS
            force = self.strictness * miss / (_LEVELS * (1 - _LEVELS))
            value += self.size * np.vdot(force, miss) / 2
            slope = (force * np.exp(-0.5 * inside**2) / _SOFTNESS).sum(0) / np.sqrt(2 * np.pi)
            by_cdf = (-2 * self.rows * slope * np.sign(rank))[:, None]
            by_weight += by_cdf * below
        by_mean = terms * (by_pdf * z / stds - by_cdf)
        return value, by_weight, by_mean, by_mean * z * stds - terms * by_pdf
