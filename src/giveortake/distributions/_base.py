"""What every kind of distribution offers, in terms of the few methods that each defines."""

from __future__ import annotations

import copy
import html
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from giveortake._core.types import Array

if TYPE_CHECKING:
    import polars as pl

_SHOWN_ROWS = 10
SCORES = 2 * np.sinh(np.linspace(-2.03, 2.03, 1001))
"""Normal scores up to ±7.5, closest together in the middle: quantiles for sums over all values."""
_BLOCK_VALUES = 2**20


class Distribution(ABC):
    """One distribution for each row.

    Arguments broadcast against the rows as in SciPy: a scalar or shape (n,) gives (n,), and
    shape (k, 1) gives (k, n).
    """

    _fields: ClassVar[tuple[str, ...]]
    """The attributes whose first axis is the row."""

    @abstractmethod
    def mean(self) -> Array:
        """The expected value."""

    @abstractmethod
    def logpdf(self, y: ArrayLike) -> Array:
        """The log density at `y`."""

    @abstractmethod
    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a value at or below `y`."""

    @abstractmethod
    def sf(self, y: ArrayLike) -> Array:
        """The probability of a value above `y`, accurate where it is tiny."""

    @abstractmethod
    def crps(self, y: ArrayLike) -> Array:
        """The continuous ranked probability score, E|Y − y| − ½ E|Y − Y′|. Lower is better."""

    @abstractmethod
    def _quantile(self, q: Array) -> Array: ...

    @abstractmethod
    def _variances(self) -> tuple[Array, Array]:
        """The aleatoric and the epistemic variance."""

    @abstractmethod
    def _draw(self, n: int, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def _widened(self, variance: Array) -> Self:
        """The same with more epistemic variance."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the rows: usually (n,)."""
        return getattr(self, self._fields[0]).shape

    def pdf(self, y: ArrayLike) -> Array:
        """The density at `y`."""
        return np.exp(self.logpdf(y))

    def pmf(self, value: ArrayLike) -> Array:
        """The chance of exactly `value`: 0 unless the target has a bound or a step."""
        return np.zeros(np.broadcast_shapes(self.shape, np.shape(value)))

    def ppf(self, q: ArrayLike) -> Array:
        """The value below which the probability is `q`."""
        q = np.asarray(q, dtype=float)
        if not np.all((q >= 0) & (q <= 1)):
            raise ValueError(f"Quantile levels must lie between 0 and 1; got {q}.")
        return self._quantile(q)

    def median(self) -> Array:
        """The middle value."""
        return self.ppf(0.5)

    def interval(self, coverage: float = 0.9) -> tuple[Array, Array]:
        """The lower and upper ends of the central interval that holds `coverage`."""
        check_coverage(coverage)
        tail = (1 - coverage) / 2
        lower, upper = self.ppf(np.reshape([tail, 1 - tail], (2,) + (1,) * len(self.shape)))
        return lower, upper

    def var(self) -> Array:
        """The variance: aleatoric plus epistemic."""
        return np.add(*self._variances())

    def std(self) -> Array:
        """The standard deviation."""
        return np.sqrt(self.var())

    def aleatoric_std(self) -> Array:
        """The part of the spread that is noise: more rows would not shrink it."""
        return np.sqrt(self._variances()[0])

    def epistemic_std(self) -> Array:
        """The part of the spread that is the model's ignorance: more rows would shrink it."""
        return np.sqrt(self._variances()[1])

    def sample(self, n: int = 1, rng: int | np.random.Generator | None = None) -> Array:
        """Independent draws, of shape (n, rows).

        Rows share a model's ignorance, so sums of these draws are too sure of themselves. For
        joint draws use the model's own `sample(X, n)`.
        """
        return self._draw(n, np.random.default_rng(rng))

    def expect(self, function: Callable[[Array], ArrayLike]) -> Array:
        """The expected value of a function of the outcome, such as a cost, for each row.

        The function gets values of shape (k, rows), so it may use arrays with an entry for each
        row. The result is good to about four digits, or to 0.002 of a jump in the function.

        Examples
        --------
        >>> from giveortake.distributions import Normal
        >>> stock = np.array([100, 120])
        >>> Normal([100, 100], 10).expect(lambda demand: np.maximum(demand - stock, 0)).round(2)
        array([3.99, 0.08])
        """
        levels = special.ndtr(SCORES).reshape(-1, *(1,) * len(self.shape))
        size = max(_BLOCK_VALUES // max(int(np.prod(self.shape)), 1), 1)
        total = np.zeros(self.shape)
        for start in range(0, len(levels) - 1, size):
            values = self._quantile(levels[start : start + size + 1])
            costs = np.broadcast_to(np.asarray(function(values), float), values.shape)
            masses = self.pmf(values)
            # Each step up to the next value passes some density, and then that value's own chance.
            steps = np.diff(self.cdf(values), axis=0)
            own = np.where(values[1:] > values[:-1], masses[1:], 0.0)
            total += ((steps - own) * (costs[1:] + costs[:-1]) / 2 + own * costs[1:]).sum(0)
            if not start:
                total += masses[0] * costs[0]
        return total

    __array_ufunc__ = None  # an array on the left then leaves the operation to these methods

    def __mul__(self, factor: ArrayLike) -> Distribution:
        """`dist * a + b` changes the units. Each is one number, or one for each row."""
        factor = self._operand("A factor", factor)
        if not factor.all():
            raise ValueError("A distribution cannot be multiplied by 0.")
        return self._moved(np.zeros_like(factor), factor)

    def __add__(self, shift: ArrayLike) -> Distribution:
        shift = self._operand("A shift", shift)
        return self._moved(shift, np.ones_like(shift))

    __rmul__, __radd__ = __mul__, __add__

    def __truediv__(self, divisor: ArrayLike) -> Distribution:
        divisor = self._operand("A divisor", divisor)
        if not divisor.all():
            raise ValueError("A distribution cannot be divided by 0.")
        return self * (1 / divisor)

    def __neg__(self) -> Distribution:
        return self * -1

    def __sub__(self, shift: ArrayLike) -> Distribution:
        return self + -self._operand("A shift", shift)

    def __rsub__(self, shift: ArrayLike) -> Distribution:
        return -self + shift

    def _operand(self, name: str, value: ArrayLike) -> Array:
        if isinstance(value, Distribution):
            raise TypeError(
                "Two predictions share a model's ignorance, so they cannot be combined as if they "
                "were independent. Use the model's predict_total or sample."
            )
        array = parameter(name, value)
        try:
            return np.broadcast_to(array, self.shape)
        except ValueError:
            raise ValueError(f"{name} of shape {array.shape} does not fit {self.shape}.") from None

    def _moved(self, shift: Array, stretch: Array) -> Distribution:
        """That of shift + stretch × y."""
        return Rescaled(self, shift, stretch)

    def to_frame(self, coverage: float = 0.9) -> pl.DataFrame:
        """A polars frame of prediction, lower, upper, std, aleatoric_std and epistemic_std."""
        import polars as pl

        return pl.DataFrame({name: np.ravel(v) for name, v in self._figures(coverage).items()})

    def _figures(self, coverage: float) -> dict[str, Array]:
        lower, upper = self.interval(coverage)
        aleatoric, epistemic = self._variances()
        return {
            "prediction": self.mean(),
            "lower": lower,
            "upper": upper,
            "std": np.sqrt(aleatoric + epistemic),
            "aleatoric_std": np.sqrt(aleatoric),
            "epistemic_std": np.sqrt(epistemic),
        }

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A single distribution has no length.")
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Self:
        len(self)
        return self._replaced(**{name: getattr(self, name)[rows] for name in self._fields})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"

    def _repr_html_(self) -> str:
        """For notebooks: the first rows, as `to_frame` gives them."""
        rows = self._flattened()
        with warnings.catch_warnings():
            # An infinite variance shows as such in the table.
            warnings.simplefilter("ignore", UserWarning)
            figures = rows[:_SHOWN_ROWS]._figures(0.9)
        lines = ["".join(f"<th>{name}</th>" for name in ("row", *figures))]
        for row, values in enumerate(zip(*figures.values(), strict=True)):
            lines.append(f"<th>{row}</th>" + "".join(f"<td>{value:.6g}</td>" for value in values))
        more = f"; the first {_SHOWN_ROWS} of {len(rows):,} rows" if len(rows) > _SHOWN_ROWS else ""
        body = "".join(f"<tr>{line}</tr>" for line in lines)
        title = f"<code>{html.escape(repr(self))}</code>, with 90% intervals{more}"
        return f"<div><p>{title}</p><table>{body}</table></div>"

    def _store(self, **values: Any) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray | np.generic):
                value = np.asarray(value).view()
                value.flags.writeable = False
            vars(self)[name] = value

    def _flattened(self) -> Self:
        """The same, with its rows along one axis."""
        if len(self.shape) == 1:
            return self
        flat = {}
        for name in self._fields:
            value = getattr(self, name)
            if isinstance(value, Distribution):
                flat[name] = value._flattened()
            else:
                flat[name] = value.reshape(-1, *value.shape[len(self.shape) :])
        return self._replaced(**flat)

    def _replaced(self, **values: Any) -> Self:
        other = copy.copy(self)
        other._store(**values)
        return other


class Rescaled(Distribution):
    """A distribution in other units, whose bounds and steps move along."""

    _fields = ("shift", "stretch", "base")
    base: Distribution
    shift: Array
    stretch: Array

    def __init__(self, base: Distribution, shift: Array, stretch: Array) -> None:
        self._store(base=base, shift=shift, stretch=stretch)

    def mean(self) -> Array:
        return self.shift + self.stretch * self.base.mean()

    def pmf(self, value: ArrayLike) -> Array:
        return self.base.pmf(self._back(value))

    def logpdf(self, y: ArrayLike) -> Array:
        return self.base.logpdf(self._back(y)) - (self.pmf(y) == 0) * np.log(np.abs(self.stretch))

    def cdf(self, y: ArrayLike) -> Array:
        x = self._back(y)
        return np.where(self.stretch > 0, self.base.cdf(x), self.base.sf(x) + self.base.pmf(x))

    def sf(self, y: ArrayLike) -> Array:
        x = self._back(y)
        below = np.maximum(self.base.cdf(x) - self.base.pmf(x), 0)
        return np.where(self.stretch > 0, self.base.sf(x), below)

    def crps(self, y: ArrayLike) -> Array:
        return np.abs(self.stretch) * self.base.crps(self._back(y))

    def _quantile(self, q: Array) -> Array:
        levels = q if np.all(self.stretch > 0) else np.where(self.stretch > 0, q, 1 - q)
        return self.shift + self.stretch * self.base._quantile(levels)

    def _variances(self) -> tuple[Array, Array]:
        noise, ignorance = self.base._variances()
        return self.stretch**2 * noise, self.stretch**2 * ignorance

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return self.shift + self.stretch * self.base._draw(n, rng)

    def _widened(self, variance: Array) -> Self:
        return self._replaced(base=self.base._widened(variance / self.stretch**2))

    def _moved(self, shift: Array, stretch: Array) -> Distribution:
        return Rescaled(self.base, shift + stretch * self.shift, stretch * self.stretch)

    def _back(self, y: ArrayLike) -> Array:
        """In the units of `base`. Rounding error must not take a value off a bound."""
        x = (np.asarray(y, dtype=float) - self.shift) / self.stretch
        with np.errstate(all="ignore"):
            digits = 10 ** (12 - np.ceil(np.log10(np.abs(x) + np.abs(self.shift / self.stretch))))
            rounded = np.round(x * digits) / digits
        rounded = np.where(np.isfinite(rounded), rounded, x)
        return np.where(self.base.pmf(rounded) > 0, rounded, x)


def concatenate(parts: Sequence[Any]) -> Any:
    """The rows of several distributions of one kind, one after another."""
    first = parts[0]
    if len(parts) == 1:
        return first
    joined = {}
    for name in first._fields:
        values = [getattr(part, name) for part in parts]
        nested = isinstance(values[0], Distribution)
        joined[name] = concatenate(values) if nested else np.concatenate(values)
    return first._replaced(**joined)


def check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, as 0.9 does; got {coverage}.")


def parameter(name: str, value: ArrayLike, above: float = -np.inf) -> Array:
    """A private copy of a parameter, checked to be finite and above a bound."""
    array = np.array(value, dtype=float)
    valid = np.isfinite(array) & (array > above)
    if not valid.all():
        bound = "" if above == -np.inf else f" and above {above:g}"
        raise ValueError(f"{name} must be finite{bound}; got {array[~valid].flat[0]}.")
    return array


def split_spread(name: str, total: ArrayLike, epistemic: ArrayLike) -> tuple[Array, Array]:
    """The squares of the aleatoric and the epistemic part of a spread."""
    whole, part = parameter(name, total, above=0), parameter(f"epistemic_{name}", epistemic)
    if np.any((part < 0) | (part > whole)):
        raise ValueError(f"epistemic_{name} must lie between 0 and {name}.")
    return (whole - part) * (whole + part), part**2
