"""A fitted model as one frozen record: the whole way from a table to distributions of y."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from giveortake._core.deferred import Deferred, is_pending
from giveortake._core.records import record
from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake._data.columns import NO_CODE
from giveortake._data.encoding import Encoding
from giveortake._data.lazy import is_dask
from giveortake._data.measured import Measured
from giveortake._data.partitions import map_partitions
from giveortake._data.profile import Profile
from giveortake._data.support import Support
from giveortake._data.table import Table, as_table
from giveortake._families.family import Model, Shared
from giveortake._predictor.correction import Corrected, Correction
from giveortake._targets.target import Target
from giveortake.distributions import Distribution

Result = TypeVar("Result")


@record("level")
@dataclass(frozen=True)
class Level:
    """What makes a pool's mean error over rows like the training rows as large as it should be.
    Both are in units of a row's normal score."""

    excess: Array
    """To take from every row's dense loadings, or empty."""
    variance: float
    """To add to what all rows share."""


@record("predictor")
@dataclass(frozen=True)
class Predictor:
    """A table becomes cells, then features, then a latent distribution, then one of y."""

    encoding: Encoding
    model: Model
    target: Target = field(default_factory=Target)
    support: Deferred[Support | None] = Deferred(optional=True)  # noqa: RUF009
    """Only one that adds no variance may be deferred."""
    owner: str = "the model"
    """What to call it in messages."""
    block_rows: int = 1024
    """So many rows at a time keep the model's arrays in the cache."""
    measured: Deferred[Measured | None] = Deferred(optional=True)  # noqa: RUF009
    profile: Deferred[Profile | None] = Deferred(optional=True)  # noqa: RUF009
    correction: Correction | None = None
    """From `recalibrate`. `model` stays as it was fitted."""
    level: Level | None = None
    within: float = 0.0
    """The correlation between two rows of a new subject, where the model's loadings lack it."""

    def table(self, X: Any) -> Table:
        """Rows in memory, with the columns of the encoding, each as floats."""
        given = as_table(X, min_rows=0, infer=False)
        table, rate = self.encoding.read(self.encoding.align(given, self.owner)), self.target.rate
        if rate and rate.name:
            rate.check_sizes(np.asarray(table.columns[rate.column]), np.arange(table.n_rows))
        return table

    def read(self, X: Any) -> Array:
        """The cells of rows in memory: one float for each column of the encoding."""
        return self.table(X).block(slice(None))

    def latent(self, cells: Array) -> Distribution:
        dist = self._of(cells)
        extra = self.far_ignorance(cells)
        return dist._widened(extra) if extra.any() else dist

    def far_ignorance(self, cells: Array) -> Array:
        """The latent variance that is added for a new combination of inputs."""
        if is_pending(self, "support") or self.support is None or not self.support.variance:
            return np.zeros(len(cells))
        return self.support.ignorance(cells)

    def dist(self, cells: Array) -> Distribution:
        """A cell that training never saw adds the spread of the predictions that typical values
        in its place would give."""
        latent, sizes = self.latent(cells), self.target.sizes(cells)
        if self.encoding.ordered:  # what is added must not follow those columns, on any scale
            extra = self.unseen_variance(self._unordered(cells), lambda own: self._of(own).mean())
            return self.target.finish(latent._widened(extra), sizes)
        dist = self.target.finish(latent, sizes)
        extra = self.unseen_variance(
            cells, lambda own: self.target.finish(self._of(own), self.target.sizes(own)).mean()
        )
        return dist._widened(extra) if extra.any() else dist

    def unseen_variance(self, cells: Array, means: Callable[[Array], Array]) -> Array:
        """The variance of `means` over typical values in place of cells that training never saw."""
        extra = np.zeros(len(cells))
        for rows, share, copies in self.encoding.alternatives(cells):
            extra[rows] += share * means(copies).reshape(-1, len(rows)).var(0)
        return extra

    def shared(self, cells: Array) -> Shared:
        """A row without a label shares its group's error with no other row."""
        dense, grouped = self._corrected.shared(self.encoding.encode(cells))
        keyed = [(np.where(keys == NO_CODE, np.nan, keys), own) for keys, own in grouped]
        return Shared(dense, tuple(keyed))

    def is_extrapolating(self, cells: Array) -> Array:
        unlike = self.encoding.is_extrapolating(cells)
        return unlike if self.support is None else unlike | (self.support.distance(cells) > 1)

    def map_blocks(self, X: Any, function: Callable[[Array], Result]) -> list[Result]:
        """`function` of the cells of each block of rows in memory, on all cores."""
        table = self.table(X)
        return map_rows(lambda rows: function(table.block(rows)), table.n_rows, self.block_rows)

    def gather(
        self,
        X: Any,
        function: Callable[[Array], Array],
        width: int | None = None,
        dtype: type = float,
    ) -> Array:
        """The same as one array of shape (n,) or (n, width): a lazy one for a Dask collection."""
        if is_dask(X):
            return map_partitions(partial(self.gather, function=function), X, width, dtype)
        return np.concatenate(self.map_blocks(X, function))

    def _of(self, cells: Array) -> Distribution:
        return self._corrected.predict(self.encoding.encode(cells))

    def _unordered(self, cells: Array) -> Array:
        """With one typical value in every known cell of an ordered column."""
        cells = cells.copy()
        for at in self.encoding.ordered:
            column = self.encoding.columns[at]
            cells[~column.unknown(cells[:, at]), at] = column.stand_ins[len(column.stand_ins) // 2]
        return cells

    @property
    def _corrected(self) -> Model:
        return self.model if self.correction is None else Corrected(self.model, self.correction)
