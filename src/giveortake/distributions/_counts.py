"""Distributions of a count whose rate is uncertain."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake.distributions._count_laws import Law
from giveortake.distributions._limited import Limited
from giveortake.distributions._mixture import Mixture, mixture
from giveortake.distributions._values import Values

# Normal ignorance about the latent value is cut into slices at these scores. Each keeps a share of
# it, and at most 1, as excess: then every slice has a closed form, and together they have no dips.
_SCORES, _SCORE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_SCORE_WEIGHTS, _KEPT_SHARE = _SCORE_WEIGHTS / _SCORE_WEIGHTS.sum(), 0.25
# Less ignorance than this is one slice. Its 5% quantile is off by 0.03 of the rate's std at most.
_ONE_SLICE = 0.01
# CRPS is summed over so many cells, to so many standard deviations. Few counts get one each.
_CELLS, _REACH = 64, 12.0
_BLOCK_VALUES = 2**15
_TINY = np.finfo(float).tiny


class Slices(NamedTuple):
    """Of shape (rows, components, slices)."""

    weights: Array
    latent: Array
    excess: Array
    ignorance: Array
    """The latent variance that is a part of the excess."""


class Counts(Limited):
    """Events in an exposure, or successes out of trials.

    `base` is about the log of the rate, or the logit of the chance. Its ignorance is normal. Its
    noise is the law's excess: none for Poisson's or the binomial. `unlimited` is a mixture of
    normals with the same mean and variances.
    """

    _fields = ("base", "sizes")
    base: Mixture
    sizes: Array
    law: Law

    def __init__(self, base: Mixture, sizes: Array, law: Law) -> None:
        sizes = np.broadcast_to(sizes, base.shape)
        self._store(base=base, sizes=sizes, law=law, _values=Values.of(0.0, np.inf, 1.0))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @property
    def unlimited(self) -> Mixture:  # type: ignore[override]
        return mixture(self.base.weights, *self._moments(), self.base.members)

    def mean(self) -> Array:
        weights, latent, _, _ = self._slices
        return self.sizes * np.sum(weights * self.law.rate(latent), (1, 2)).reshape(self.shape)

    def pmf(self, value: ArrayLike) -> Array:
        value = np.asarray(value, dtype=float)
        return np.where(self._is_possible(value), np.exp(self.logpdf(value)), 0.0)

    def logpdf(self, y: ArrayLike) -> Array:
        """An impossible value costs as much as the nearest possible one, and one for each count
        that it lies beyond."""
        y = np.asarray(y, dtype=float)
        nearest = np.clip(np.round(np.nan_to_num(y)), 0, np.minimum(self._most, 1e150))
        return self._each(self._log_pmf, nearest) - np.abs(self._values.cleaned(y) - nearest)

    def cdf(self, y: ArrayLike) -> Array:
        return self._each(self._tail, self._values.floor(np.asarray(y, dtype=float)))

    def sf(self, y: ArrayLike) -> Array:
        counts = self._values.floor(np.asarray(y, dtype=float))
        return self._each(partial(self._tail, upper=True), counts)

    def _censored_crps(self, y: ArrayLike, sides: ArrayLike) -> Array:
        return self._each(self._crps, np.asarray(y, dtype=float), np.asarray(sides), cost=_CELLS)

    def _quantile(self, q: Array) -> Array:
        return self._each(self._search, q)

    def _variances(self) -> tuple[Array, Array]:
        noise, ignorance = self.base._split(*self._moments())
        return np.maximum(noise, _TINY), ignorance

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        weights, latent, excess = (own.reshape(len(own), -1) for own in self._slices[:3])
        rows = np.arange(len(weights))
        ends = (np.cumsum(weights, axis=1) + 2 * rows[:, None]).ravel()
        picks = np.searchsorted(ends, rng.random((n, len(rows))) * (1 - 1e-9) + 2 * rows, "right")
        sizes = np.broadcast_to(self.sizes.ravel(), picks.shape)
        return self.law.draw(sizes, latent.take(picks), excess.take(picks), rng).reshape(
            n, *self.shape
        )

    def _widened(self, variance: Array) -> Self:
        slope = self.sizes * self.law.slope(self.base.mean())
        return self._replaced(base=self.base._widened(np.log1p(variance / (slope**2 + 1e-150))))

    def _replaced(self, **values: object) -> Self:
        other = super()._replaced(**values)
        for name in ("_slices", "_spread"):
            vars(other).pop(name, None)
        return other

    def _rates(self) -> Mixture:
        """What is not known of the latent value."""
        base = self.base
        return base._replaced(_noise=np.full(base.means.shape, 1e-12))

    def _given(self, latent: Array, rng: np.random.Generator) -> Array:
        """Counts, from latent values of shape (rows, draws) that follow `_rates`."""
        ends = np.cumsum(self.base.weights, axis=1)[:, None, :-1]
        picks = np.sum(rng.random((*latent.shape, 1)) > ends, axis=2)
        excess = np.take_along_axis(self.base._noise, picks, axis=1)
        return self.law.draw(
            np.broadcast_to(self.sizes[:, None], latent.shape), latent, excess, rng
        )

    @property
    def _most(self) -> Array:
        return self.law.most(self.sizes)

    def _is_possible(self, y: Array) -> Array:
        return self._values.has_mass(y) & (self._values.cleaned(y) <= self._most)

    @cached_property
    def _slices(self) -> Slices:
        base = self.base._flattened() if self.shape else self.base
        weights, means, noise, ignorance = (
            np.atleast_2d(getattr(base, name))[..., None] for name in base._fields
        )
        whole = ignorance < _ONE_SLICE
        kept = np.where(whole, ignorance, np.minimum(_KEPT_SHARE * ignorance, 1.0))
        latent = means + np.sqrt(ignorance - kept) * _SCORES
        latent += kept / 2 * self.law.bend(latent)
        weights = weights * np.where(whole, np.abs(_SCORES) < 1e-9, _SCORE_WEIGHTS)
        excess = np.broadcast_to(self.law.widened(latent, noise, kept), latent.shape)
        return Slices(weights, latent, excess, kept)

    def _moments(self) -> tuple[Array, Array, Array]:
        """Each component's mean, noise and ignorance."""
        (weights, latent, excess, kept), law = self._slices, self.law
        sizes = self.sizes.reshape(-1, 1, 1)
        shares = weights / np.maximum(weights.sum(2, keepdims=True), _TINY)
        means = sizes * law.rate(latent)
        mean = np.sum(shares * means, 2, keepdims=True)
        variances = law.variance(sizes, latent, excess)
        unknown = np.minimum(kept * (sizes * law.slope(latent)) ** 2, variances)
        noise = np.maximum(np.sum(shares * (variances - unknown), 2), _TINY)
        ignorance = np.sum(shares * (unknown + (means - mean) ** 2), 2)
        shape = self.base.means.shape
        return mean.reshape(shape), noise.reshape(shape), ignorance.reshape(shape)

    @cached_property
    def _spread(self) -> tuple[Array, Array]:
        """The mean and the std, along one axis."""
        return self.mean().ravel(), self.std().ravel()

    def _each(self, function: Callable[..., Array], *arguments: Array, cost: int = 1) -> Array:
        """Apply function(rows, *arguments) to flat blocks of all that broadcasts."""
        rows = np.arange(self.sizes.size).reshape(self.shape)
        shape = np.broadcast(rows, *arguments).shape
        flat = [np.broadcast_to(own, shape).ravel() for own in (rows, *arguments)]
        size = max(_BLOCK_VALUES // (cost * self.base.means.shape[-1]), 1)
        blocks = map_rows(lambda some: function(*(own[some] for own in flat)), len(flat[0]), size)
        return np.concatenate(blocks).reshape(shape)

    def _terms(self, rows: Array, counts: Array) -> tuple[Array, Array, tuple[Array, ...]]:
        """For each slice of some weight: its place among the rows, its weight, and its law's
        arguments."""
        weights, latent, excess, _ = self._slices
        places, *which = np.nonzero(weights[rows])
        own = rows[places], *which
        arguments = counts[places], self.sizes.ravel()[own[0]], latent[own], excess[own]
        return places, weights[own], arguments

    def _log_pmf(self, rows: Array, counts: Array) -> Array:
        places, weights, arguments = self._terms(rows, counts)
        logs, tops = self.law.log_pmf(*arguments), np.full(len(rows), -np.inf)
        np.maximum.at(tops, places, logs)
        return tops + np.log(np.bincount(places, weights * np.exp(logs - tops[places]), len(rows)))

    def _tail(self, rows: Array, counts: Array, upper: bool = False) -> Array:
        inside = (counts >= 0) & (counts < self.law.most(self.sizes.ravel()[rows]))
        places, weights, (count, size, latent, excess) = self._terms(rows[inside], counts[inside])
        tails = weights * self.law.tail(count, size, latent, excess, upper)
        found = np.where(np.isnan(counts), np.nan, (counts >= 0) != upper)
        found[inside] = np.minimum(np.bincount(places, tails, inside.sum()), 1.0)
        return found

    def _search(self, rows: Array, q: Array) -> Array:
        """The least count whose cdf reaches q, by bisection inside Cantelli's bounds."""
        (mean, std), most = (own[rows] for own in self._spread), self._most.ravel()[rows]
        reach = np.exp(special.logit(np.clip(q, 1e-100, 1 - 1e-16)) / 2)
        low = np.maximum(np.ceil(mean - std / reach) - 1, -1.0)
        high = np.clip(np.floor(mean + std * reach) + 1, low + 1, most)
        going = np.flatnonzero((q > 0) & (q < 1))
        while len(going := going[high[going] - low[going] > 1 + 1e-12 * high[going]]):
            below, above = low[going], high[going]
            middle = np.floor(np.sqrt(below + 2) * np.sqrt(above + 2)) - 2
            middle = np.clip(middle, below + 1, above - 1)
            reached = self._tail(rows[going], middle) >= q[going]
            high[going[reached]], low[going[~reached]] = middle[reached], middle[~reached]
        return np.select([q == 0, q == 1], [0.0, most], high)

    def _crps(self, rows: Array, y: Array, sides: Array) -> Array:
        """The integral of cdf² below y, and of sf² above it. Between the counts at which the cdf is
        worked out, it is taken to rise evenly."""
        mean, std = (own[rows, None] for own in self._spread)
        low, middle, high = (self._search(rows, np.full(len(y), q)) for q in (0.16, 0.5, 0.84))
        centre, unit = middle[:, None], np.maximum(high - low, 2)[:, None] / 2
        most = self._most.ravel()[rows, None]
        ends = np.clip(mean + np.array([-_REACH, _REACH]) * (std + 0.5), 0, most)
        first, last = np.arcsinh((ends - centre) / unit).T
        steps = np.linspace(first, last, _CELLS, axis=1)
        edges = np.round(centre + unit * np.sinh(steps))
        near = np.clip(np.floor(y)[:, None] + [0, 1], 0, np.minimum(most, 1e150))
        edges = np.sort(np.hstack([edges, near]))
        fresh = np.diff(edges, prepend=-1) > 0
        cdf = np.zeros(edges.shape)
        cdf[fresh] = self._tail(rows[np.nonzero(fresh)[0]], edges[fresh])
        cdf = np.maximum.accumulate(cdf, axis=1)
        widths, before = np.diff(edges), np.clip(y[:, None] - edges[:, :-1], 0, np.diff(edges))
        rises = np.diff(cdf) / np.maximum(widths, 1)
        level = cdf[:, :-1] + rises * np.maximum(widths - 1, 0) / 2
        within = rises**2 * np.maximum(widths**2 - 1, 0) / 12
        below = np.vecdot(before, level**2 + within) + np.maximum(y - edges[:, -1], 0)
        above = np.vecdot(widths - before, (1 - level) ** 2 + within)
        above += np.maximum(edges[:, 0] - y, 0)
        return np.where(sides >= 0, below, 0.0) + np.where(sides <= 0, above, 0.0)

    def __repr__(self) -> str:
        return f"Counts(shape={self.shape})"
