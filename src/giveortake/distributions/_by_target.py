"""The distributions of several targets, by name."""

from __future__ import annotations

import html
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from giveortake._core.messages import fold, quoted
from giveortake._core.types import Array
from giveortake.distributions._base import Distribution

if TYPE_CHECKING:
    import polars as pl

Value = TypeVar("Value")


def find_target(key: Any, targets: Mapping[str, Value]) -> str:
    """The name that a name, in any letter case, or a position stands for."""
    names = list(targets)
    if str(key) in targets:
        return str(key)
    if isinstance(key, int | np.integer) and -len(names) <= key < len(names):
        return names[key]
    matches = [name for name in names if fold(name) == fold(str(key))]
    if len(matches) != 1:
        raise ValueError(f"There is no target {key!r}. The targets are {quoted(names, 20)}.")
    return matches[0]


class ByTarget(Mapping[str, Distribution]):
    """A mapping from each target's name, or position, to its own distributions.

    Its summaries have shape (rows, targets). It holds no correlation: the model's `sample` does.
    """

    def __init__(self, distributions: Mapping[str, Distribution]) -> None:
        self._each = dict(distributions)

    def __getitem__(self, key: str | int) -> Distribution:
        try:
            return self._each[find_target(key, self._each)]
        except ValueError as error:
            raise KeyError(str(error)) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._each)

    def __len__(self) -> int:
        return len(self._each)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self[0].shape, len(self))

    def mean(self) -> Array:
        return self._stacked(lambda dist: dist.mean())

    def median(self) -> Array:
        return self._stacked(Distribution.median)

    def var(self) -> Array:
        return self._stacked(Distribution.var)

    def std(self) -> Array:
        return self._stacked(Distribution.std)

    def aleatoric_std(self) -> Array:
        return self._stacked(Distribution.aleatoric_std)

    def epistemic_std(self) -> Array:
        return self._stacked(Distribution.epistemic_std)

    def interval(self, coverage: float = 0.9) -> tuple[Array, Array]:
        lower, upper = self._stacked(lambda dist: np.array(dist.interval(coverage)))
        return lower, upper

    def to_frame(self, coverage: float = 0.9) -> pl.DataFrame:
        """Each target's frame side by side, with columns such as "cost_prediction"."""
        import polars as pl

        frames = {name: dist.to_frame(coverage) for name, dist in self.items()}
        return pl.DataFrame({f"{name}_{c.name}": c for name in frames for c in frames[name]})

    __array_ufunc__ = None

    def __mul__(self, factors: ArrayLike) -> ByTarget:
        """Factors and shifts are one number, one for each target, or of shape (rows, targets)."""
        return self._each_with(operator.mul, factors)

    def __add__(self, shifts: ArrayLike) -> ByTarget:
        return self._each_with(operator.add, shifts)

    __rmul__, __radd__ = __mul__, __add__

    def __truediv__(self, divisors: ArrayLike) -> ByTarget:
        return self._each_with(operator.truediv, divisors)

    def __sub__(self, shifts: ArrayLike) -> ByTarget:
        return self._each_with(operator.sub, shifts)

    def _each_with(self, operation: Callable[..., Distribution], values: ArrayLike) -> ByTarget:
        columns = np.moveaxis(np.broadcast_to(np.asarray(values, float), self.shape), -1, 0)
        return ByTarget(dict(zip(self, map(operation, self.values(), columns), strict=True)))

    def __repr__(self) -> str:
        return f"ByTarget({self._each!r})"

    def _repr_html_(self) -> str:
        parts = (f"<p><b>{html.escape(n)}</b></p>{dist._repr_html_()}" for n, dist in self.items())
        return "".join(parts)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Distribution, name):
            raise AttributeError(f"'ByTarget' object has no attribute {name!r}")
        raise AttributeError(
            f"{name} needs one target of {quoted(self)}, as in dist[{next(iter(self))!r}].{name}."
        )

    def _stacked(self, figure: Callable[[Distribution], Array]) -> Array:
        return np.stack([figure(dist) for dist in self.values()], axis=-1)
