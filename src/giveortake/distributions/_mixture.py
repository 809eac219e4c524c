"""Mixtures of normal components."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake.distributions._base import Distribution, parameter
from giveortake.distributions._ensemble import Ensemble
from giveortake.distributions._quantiles import quantiles
from giveortake.distributions._simple import (
    LOG_SQRT_2PI,
    Normal,
    StudentT,
    expected_distance,
)

Movable = TypeVar("Movable", bound="Normal | StudentT | Mixture")

_BLOCK_VALUES = 2**16
_STUDENT_NODES = -4.4 + 1.4 * np.arange(6)
_FINE_STUDENT_NODES = -9.0 + 0.6 * np.arange(25)


class Mixture(Distribution):
    """Mixtures of normal components.

    Parameters
    ----------
    weights, means, stds : array-like of shape (n, k)
        The components of each row. Weights are rescaled to sum to one.
    members : array-like of shape (k,), optional
        Which model each component belongs to; by default each is a model of its own. Spread
        within a model is noise, and disagreement between models is epistemic.

    Examples
    --------
    >>> dist = Mixture([0.5, 0.5], [[0.0, 2.0]], [[2.0, 4.0]])
    >>> dist.aleatoric_std() ** 2, dist.epistemic_std() ** 2
    (array([10.]), array([1.]))
    """

    _fields = ("weights", "means", "_noise", "_ignorance")
    weights: Array
    means: Array
    members: Array
    _noise: Array
    _ignorance: Array

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        stds: ArrayLike,
        *,
        members: ArrayLike | None = None,
    ) -> None:
        weights, means, stds = np.broadcast_arrays(
            np.atleast_1d(parameter("weights", weights)),
            parameter("means", means),
            parameter("stds", stds, above=0),
        )
        total = weights.sum(-1, keepdims=True)
        if np.any(weights < 0) or np.any(total == 0):
            raise ValueError("weights must not be negative, nor all zero in a row.")
        labels = np.arange(means.shape[-1]) if members is None else np.asarray(members)
        if labels.shape != means.shape[-1:]:
            raise ValueError(f"members needs shape {means.shape[-1:]}; got {labels.shape}.")
        members = np.unique(labels, return_inverse=True)[1]
        self._set(weights / total, means, stds**2, np.zeros(()), members)

    @staticmethod
    def of(dists: Iterable[Distribution], weights: ArrayLike | None = None) -> Distribution:
        """An ensemble of several models' distributions for the same rows.

        The members' noise stays noise. Their own ignorance, and their disagreement, is ignorance.
        Members with bounds, steps or a log scale keep them; the result is then no `Mixture`.

        Examples
        --------
        >>> both = Mixture.of([Normal([0.0], 2.0), Normal([2.0], 4.0)])
        >>> both.aleatoric_std() ** 2, both.epistemic_std() ** 2
        (array([10.]), array([1.]))
        """
        members: list[Any] = [] if isinstance(dists, Distribution) else list(dists)
        if not members or not all(isinstance(own, Distribution) for own in members):
            raise TypeError("Mixture.of takes a list of distributions, one for each model.")
        if len(shapes := {own.shape for own in members}) > 1:
            raise ValueError(f"The members must be of the same rows, but have the shapes {shapes}.")
        shares = np.ones(len(members)) if weights is None else parameter("weights", weights)
        if shares.shape != (len(members),) or shares.min() < 0 or not shares.any():
            raise ValueError("weights needs one number for each member: not negative, nor all 0.")
        members = [own for own, share in zip(members, shares, strict=True) if share]
        shares = shares[shares > 0] / shares.sum()
        if all(map(_is_made_of_normals, members)):
            return pool([as_mixture(own, fine_student_nodes) for own in members], shares.tolist())
        return Ensemble(members, shares)

    def _set(
        self, weights: Array, means: Array, noise: Array, ignorance: Array, members: Array
    ) -> Self:
        arrays: Sequence[Array] = weights, means, noise, ignorance
        if not weights.shape == means.shape == noise.shape == ignorance.shape:
            arrays = np.broadcast_arrays(*arrays)
        self._store(members=members, **dict(zip(self._fields, arrays, strict=True)))
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.means.shape[:-1]

    @property
    def stds(self) -> Array:
        return np.sqrt(self._noise + self._ignorance)

    def mean(self) -> Array:
        return np.einsum("...k,...k->...", self.weights, self.means)

    def logpdf(self, y: ArrayLike) -> Array:
        return self._by_block(_logpdf, y)

    def cdf(self, y: ArrayLike) -> Array:
        return self._by_block(_cdf, y)

    def sf(self, y: ArrayLike) -> Array:
        return self._by_block(lambda w, m, s, y: _cdf(w, -m, s, -y), y)

    def crps(self, y: ArrayLike) -> Array:
        def to_target(w: Array, m: Array, s: Array, y: Array) -> Array:
            return (w * expected_distance(m - y[:, None], s)).sum(1)

        def apart(m1: Array, v1: Array, m2: Array, v2: Array) -> Array:
            return expected_distance(m1 - m2, np.sqrt(v1 + v2))

        return self._by_block(to_target, y) - 0.5 * self._over_pairs(apart)

    def _quantile(self, q: Array) -> Array:
        return self._by_block(quantiles, q)

    def _variances(self) -> tuple[Array, Array]:
        return self._split(self.means, self._noise, self._ignorance)

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        def pick(w: Array, m: Array, s: Array, u: Array) -> Array:
            return (u[:, None] > w.cumsum(1)[:, :-1]).sum(1)

        chosen = self._by_block(pick, rng.random((n, *self.shape)))[..., None]
        means, stds = (
            np.take_along_axis(part[None], chosen, -1)[..., 0] for part in (self.means, self.stds)
        )
        return rng.normal(means, stds)

    def _widened(self, variance: Array) -> Self:
        return self._replaced(_ignorance=self._ignorance + variance[..., None])

    def _moved(self, shift: Array, stretch: Array) -> Self:
        shift, stretch = shift[..., None], stretch[..., None]
        noise, ignorance = self._noise * stretch**2, self._ignorance * stretch**2
        return self._replaced(
            means=shift + stretch * self.means, _noise=noise, _ignorance=ignorance
        )

    def _split(self, means: Array, noise: Array, ignorance: Array) -> tuple[Array, Array]:
        """The law of total variance, given each component's mean and two variances."""
        centred = means - (self.weights * means).sum(-1, keepdims=True)
        centres = member_means(self.weights, centred, self.members)
        aleatoric = (self.weights * (noise + (centred - centres) ** 2)).sum(-1)
        return aleatoric, (self.weights * (ignorance + centres**2)).sum(-1)

    def _by_block(self, function: Callable[..., Array], argument: ArrayLike) -> Array:
        """Apply function(weights, means, stds, argument) to blocks that fit in the cache."""
        k = self.means.shape[-1]
        n_rows, size = self.means.size // k, max(_BLOCK_VALUES // k, 1)
        weights, means, noise, ignorance = (getattr(self, f).reshape(-1, k) for f in self._fields)
        rows = np.arange(n_rows).reshape(self.shape)
        shape = np.broadcast(rows, argument).shape
        values = np.full(shape, argument, dtype=float)

        def gathered(block: slice) -> Array:
            some = picks[block]
            stds = np.sqrt(noise.take(some, 0) + ignorance.take(some, 0))
            return function(weights.take(some, 0), means.take(some, 0), stds, values.ravel()[block])

        def shared(block: slice) -> Array:
            """Each of several arguments meets the same rows, which need no copy."""
            stds = np.sqrt(noise[block] + ignorance[block])
            arguments = values.reshape(-1, n_rows)[:, block]
            return np.array([function(weights[block], means[block], stds, a) for a in arguments])

        if 2 * n_rows >= size and shape[len(shape) - rows.ndim :] == self.shape:
            return np.concatenate(map_rows(shared, n_rows, size), -1).reshape(shape)
        picks = np.full(shape, rows).ravel()
        return np.concatenate(map_rows(gathered, len(picks), size)).reshape(shape)

    def _over_pairs(self, function: Callable[[Array, Array, Array, Array], Array]) -> Array:
        """The weighted sum of a symmetric function(mean, var, mean, var) over component pairs."""

        def total(w: Array, m: Array, s: Array, _: Array) -> Array:
            v = s * s
            result = (w * w * function(m, v, m, v)).sum(1)
            for i in range(1, w.shape[1]):
                values = function(m[:, i, None], v[:, i, None], m[:, :i], v[:, :i])
                result += 2 * w[:, i] * np.einsum("nk,nk->n", w[:, :i], values)
            return result

        return self._by_block(total, 0.0)


def _is_made_of_normals(dist: Distribution) -> bool:
    """A Student-t is, as far as its variance shows, from 3 degrees of freedom."""
    is_light = isinstance(dist, StudentT) and bool(np.all(dist.df >= 3))
    return is_light or isinstance(dist, Normal | Mixture)


def mixture(
    weights: Array, means: Array, noise: Array, ignorance: Array, members: Array
) -> Mixture:
    """A mixture from trusted arrays, with each component's variance in its two parts."""
    return Mixture.__new__(Mixture)._set(weights, means, noise, ignorance, members)


class Components(NamedTuple):
    """A mixture taken apart, so that `mixture(*components)` puts it together again."""

    weights: Array
    means: Array
    noise: Array
    ignorance: Array
    """Like `noise`, a variance of shape (n, k)."""
    members: Array


def components(dist: Normal | StudentT | Mixture) -> Components:
    whole = as_mixture(dist)
    return Components(whole.weights, whole.means, whole._noise, whole._ignorance, whole.members)


def moved(dist: Movable, shift: ArrayLike = 0.0, stretch: ArrayLike = 1.0) -> Movable:
    """The distribution of shift + stretch × y. Each is one number, or one for each row."""
    return cast(Movable, dist._moved(np.asarray(shift, float), np.asarray(stretch, float)))


def light_tailed(dist: Mixture, room: float) -> Mixture:
    """With no component's variance above its whole row's by more than `room`."""
    if np.isinf(room):
        return dist
    variances = np.maximum(dist._noise + dist._ignorance, np.finfo(float).tiny)
    kept = np.minimum(dist.var()[..., None] + room, variances) / variances
    return dist._replaced(_noise=dist._noise * kept, _ignorance=dist._ignorance * kept)


def member_means(weights: Array, means: Array, members: Array) -> Array:
    """For each component, the mean of the member that it belongs to."""
    belongs = np.eye(members.max() + 1)[members]
    return (((weights * means) @ belongs) / np.maximum(weights @ belongs, 1e-300))[..., members]


def student_nodes(df: Array) -> tuple[Array, Array]:
    """Weights and variance factors, on a new last axis, of normals that add up to a Student-t.

    The t is a normal whose precision is gamma-distributed; this is the trapezoid rule in the
    log of that precision. Unlike the t, the result has cheap quantiles and an exp with a mean.
    """
    half = df[..., None] / 2
    log_precision = _STUDENT_NODES / np.sqrt(half)
    weights = special.softmax(half * (log_precision - np.exp(log_precision)), axis=-1)
    return weights, np.exp(-log_precision)


def fine_student_nodes(df: Array) -> tuple[Array, Array]:
    """As `student_nodes`, with nodes enough, and far enough out, to give the t's own moments."""
    half = df[..., None] / 2
    stretch = 0.1 * np.exp(-0.7 * _FINE_STUDENT_NODES)
    log_precision = np.maximum((_FINE_STUDENT_NODES - stretch) / np.sqrt(half), -200)
    log_weights = half * (log_precision - np.exp(log_precision)) + np.log1p(0.7 * stretch)
    return special.softmax(log_weights, axis=-1), np.exp(-log_precision)


def as_mixture(
    dist: Normal | StudentT | Mixture,
    nodes: Callable[[Array], tuple[Array, Array]] = student_nodes,
) -> Mixture:
    if isinstance(dist, Mixture):
        return dist
    weights, factors = nodes(dist._df()) if isinstance(dist, StudentT) else np.ones((2, 1))
    noise, ignorance = dist._noise[..., None] * factors, dist._ignorance[..., None] * factors
    return mixture(weights, dist.loc[..., None], noise, ignorance, np.zeros(noise.shape[-1], int))


def pool(parts: Sequence[Mixture], shares: Sequence[float]) -> Mixture:
    """One mixture that draws from each part with the given probability."""
    offsets = np.cumsum([0] + [part.members.max() + 1 for part in parts])
    return mixture(
        np.concatenate([p.weights * share for p, share in zip(parts, shares, strict=True)], -1),
        np.concatenate([part.means for part in parts], -1),
        np.concatenate([part._noise for part in parts], -1),
        np.concatenate([part._ignorance for part in parts], -1),
        np.concatenate([part.members + at for part, at in zip(parts, offsets, strict=False)]),
    )


def _logpdf(weights: Array, means: Array, stds: Array, y: Array) -> Array:
    with np.errstate(divide="ignore"):
        terms = np.log(weights / stds) - 0.5 * ((y[:, None] - means) / stds) ** 2
        top = np.maximum(terms.max(1), -np.finfo(float).max)
        return np.log(np.exp(terms - top[:, None]).sum(1)) + top - LOG_SQRT_2PI


def _cdf(weights: Array, means: Array, stds: Array, y: Array) -> Array:
    return np.minimum(np.einsum("nk,nk->n", weights, special.ndtr((y[:, None] - means) / stds)), 1)
