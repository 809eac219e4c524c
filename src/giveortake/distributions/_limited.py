"""Distributions of a value that has bounds, or that comes in steps."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake.distributions._base import Distribution, parameter
from giveortake.distributions._limited_crps import limited_crps
from giveortake.distributions._limited_moments import Latent, Outcome, limited_variances
from giveortake.distributions._log import LogTransformed
from giveortake.distributions._mixture import Mixture, as_mixture, fine_student_nodes
from giveortake.distributions._simple import Normal, StudentT
from giveortake.distributions._values import Values

# Components, and rows, worked on at once: each spreads into some dozens of cells or nodes.
_BLOCK_COMPONENTS, _BLOCK_ROWS = 2**12, 2**10
# A cell with less than this share of its tail has lost its digits, and the density is as good.
_THINNEST = 1e-8


class Limited(Distribution):
    """The distribution of a value that follows `base`, then is rounded and clipped.

    Quantiles and draws are possible values, and `pmf` gives the chance of each. On a step,
    `logpdf` is the log of that chance over the step; on a bound without a step, of the chance
    itself. An impossible value is scored by the density of `base`, so that it costs a finite
    amount.

    Parameters
    ----------
    base : Normal, StudentT, Mixture, LogTransformed or Limited
        Around a `Limited`, both pairs of bounds hold, and a new step replaces the old one.
    bounds : (low, high), optional
        Either may be None. With a step, they move inwards to the nearest possible value.
    step : float, optional
        Every possible value is a multiple of it.

    Attributes
    ----------
    unlimited : Distribution
        The distribution before rounding and clipping. Its own attributes, such as `weights`
        or `loc`, can be read from this one too.

    Examples
    --------
    >>> dist = Limited(Normal([0.5], [2.0]), bounds=(0, None), step=1)
    >>> dist.pmf(0), dist.interval(0.9)
    (array([0.5]), (array([0.]), array([4.])))
    """

    _fields: ClassVar[tuple[str, ...]] = ("unlimited",)
    unlimited: Normal | StudentT | Mixture | LogTransformed
    _values: Values

    def __init__(
        self,
        base: Distribution,
        bounds: tuple[float | None, float | None] | None = None,
        step: float | None = None,
    ) -> None:
        if bounds is not None and np.array(bounds, dtype=object).shape != (2,):
            raise ValueError(f"bounds must be a pair (low, high), as (0, None) is; got {bounds!r}.")
        low, high = (None, None) if bounds is None else bounds
        low = -np.inf if low is None else float(low)
        high = np.inf if high is None else float(high)
        step = 0.0 if step is None else float(parameter("step", step, above=0))
        if isinstance(base, Limited):
            low, high = max(low, base._values.low), min(high, base._values.high)
            step = step or base._values.step
            base = base.unlimited
        if not isinstance(base, Normal | StudentT | Mixture | LogTransformed):
            raise TypeError(
                f"base must be a Normal, StudentT, Mixture or LogTransformed; got {base!r}."
            )
        self._store(unlimited=base, _values=Values.of(low, high, step))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.unlimited.shape

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """The least and the greatest possible value; None where there is none."""
        low, high = self._values.low, self._values.high
        return (low if np.isfinite(low) else None, high if np.isfinite(high) else None)

    @property
    def step(self) -> float | None:
        return self._values.step or None

    def mean(self) -> Array:
        normals, latent = self._components()
        means = self._unlimited_moments(normals, variances=False)[0]
        touched = np.flatnonzero(~latent.untouched(self._values))

        def run(block: slice) -> None:
            which = touched[block]
            means.flat[which] = Outcome(latent.take(which), self._values).mean()

        if len(touched):
            map_rows(run, len(touched), _BLOCK_COMPONENTS)
        mean = np.einsum("...k,...k->...", normals.weights, means)
        return np.clip(mean, self._values.low, self._values.high)

    def pmf(self, value: ArrayLike) -> Array:
        value = np.asarray(value, dtype=float)
        return np.where(self._values.has_mass(value), self._cell(value)[0], 0.0)

    def logpdf(self, y: ArrayLike) -> Array:
        y = np.asarray(y, dtype=float)
        mass, tail = self._cell(y)
        counted = self._values.has_mass(y) & (mass > _THINNEST * tail)
        result = np.log(np.where(counted, mass, 1.0)) - np.log(self._values.step or 1.0)
        if counted.all():
            return result
        result = np.where(counted, result, self.unlimited.logpdf(y))
        if isinstance(self.unlimited, LogTransformed) and np.isneginf(result).any():
            # Below its floor a log-normal has no density, so a Laplace tail stands in.
            spread = self.unlimited.std()
            laplace = -np.abs(y - self.unlimited.mean()) / spread - np.log(2 * spread)
            result = np.where(np.isneginf(result), laplace, result)
        return result

    def cdf(self, y: ArrayLike) -> Array:
        edge = self._values.edge_above(np.asarray(y, dtype=float))
        return np.where(edge == np.inf, 1.0, self.unlimited.cdf(edge))

    def sf(self, y: ArrayLike) -> Array:
        edge = self._values.edge_above(np.asarray(y, dtype=float))
        return np.where(edge == -np.inf, 1.0, self.unlimited.sf(edge))

    def crps(self, y: ArrayLike) -> Array:
        return self._censored_crps(y, 0)

    def _censored_crps(self, y: ArrayLike, sides: ArrayLike) -> Array:
        """Leaving out the side of y, −1 or +1, on which the outcome is unknown."""
        rows = np.arange(np.prod(self.shape, dtype=int)).reshape(self.shape)
        rows, y, sides = np.broadcast_arrays(rows, np.asarray(y, dtype=float), sides)
        result, finite = np.array(np.abs(y)), np.isfinite(y)
        base = self.unlimited._flattened()
        picked, outcomes, flags = rows[finite], y[finite], sides[finite]

        def run(block: slice) -> Array:
            return limited_crps(base[picked[block]], self._values, outcomes[block], flags[block])

        result[finite] = np.concatenate(map_rows(run, len(picked), _BLOCK_ROWS))
        return result

    def _cell(self, y: Array) -> tuple[Array, Array]:
        """The chance of y's cell, from the nearer tail, and the chance of that tail."""
        low, high = self._values.edge_below(y), self._values.edge_above(y)
        below, tail = self.unlimited.cdf(low), self.unlimited.cdf(high)
        mass = tail - below
        upper = below > 0.5
        if upper.any():
            tail = np.where(upper, self.unlimited.sf(low), tail)
            mass = np.where(upper, tail - self.unlimited.sf(high), mass)
        return np.maximum(mass, 0.0), tail

    def _quantile(self, q: Array) -> Array:
        return self._values.nearest(self.unlimited._quantile(q))

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return self._values.nearest(self.unlimited._draw(n, rng))

    def _widened(self, variance: Array) -> Self:
        return self._replaced(unlimited=self.unlimited._widened(variance))

    def _variances(self) -> tuple[Array, Array]:
        normals, latent = self._components()
        moments = self._unlimited_moments(normals, variances=True)
        moments[1] += self._values.step**2 / 12
        flat = moments.reshape(3, -1)
        share = np.ravel(normals._ignorance / (normals._noise + normals._ignorance))
        touched = np.flatnonzero(~latent.untouched(self._values))

        def run(block: slice) -> None:
            which = touched[block]
            flat[:, which] = limited_variances(latent.take(which), share[which], self._values)

        map_rows(run, len(touched), _BLOCK_COMPONENTS)
        noise, ignorance = normals._split(*moments)
        if isinstance(self.unlimited, StudentT) and None in self.bounds:
            heavy_noise, heavy_ignorance = np.isinf(self.unlimited._variances())
            noise = np.where(heavy_noise, np.inf, noise)
            ignorance = np.where(heavy_ignorance, np.inf, ignorance)
        # An outcome that is all but certain still has a variance, too small to be summed.
        return np.maximum(noise, np.finfo(float).tiny), ignorance

    def _components(self) -> tuple[Mixture, Latent]:
        if isinstance(self.unlimited, LogTransformed):
            normals, shift = self.unlimited.base, self.unlimited.shift
        else:
            normals, shift = as_mixture(self.unlimited, fine_student_nodes), None
        return normals, Latent(normals.means.ravel(), normals.stds.ravel(), shift)

    def _unlimited_moments(self, normals: Mixture, *, variances: bool) -> Array:
        """Each component's mean, and perhaps its noise and ignorance, stacked in a new array."""
        if not isinstance(self.unlimited, LogTransformed):
            rest = [normals._noise, normals._ignorance] if variances else []
            return np.array([normals.means, *rest], order="C")
        # A component that overflows lies past a bound, where its moments are replaced.
        with np.errstate(over="ignore", invalid="ignore"):
            means = self.unlimited._component_means()
            rest = list(self.unlimited._component_variances(means)) if variances else []
        return np.array([means - self.unlimited.shift, *rest], order="C")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "unlimited":
            raise AttributeError(f"'Limited' object has no attribute {name!r}")
        return getattr(self.unlimited, name)

    def __repr__(self) -> str:
        return f"Limited({self.unlimited!r}, bounds={self.bounds}, step={self.step})"
