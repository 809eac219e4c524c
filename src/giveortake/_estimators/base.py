"""The base class of the estimators: everything that follows from an encoding and a model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from giveortake._core.threads import map_rows
from giveortake._core.types import Array, FilePath
from giveortake._data.encoding import Encoding
from giveortake._data.partitions import from_collections, is_dask, map_partitions
from giveortake._data.rows import Data, HeldOut, Rows, Stream
from giveortake._data.table import as_table
from giveortake._model_file import archive
from giveortake.distributions import Distribution
from giveortake.distributions._base import check_coverage, concatenate

Result = TypeVar("Result")


class Model(Protocol):
    """The fitted mathematics of a family: a frozen record of arrays."""

    def predict(self, features: Array) -> Distribution: ...


class Saveable(BaseEstimator):
    def save(self, path: FilePath) -> None:
        """Write the fitted model to one file, which `giveortake.load` opens.

        An earlier file at `path` stays whole unless the new one is complete.
        """
        check_is_fitted(self)
        archive.write(self, path)

    def _saved_state(self) -> dict[str, Any]:
        """Training rows stay out of the file, as do options that are objects of other libraries
        and matter only during fit."""
        state = dict(vars(self))
        for name in ("held_out_", "cv", "random_state"):
            if not isinstance(state.get(name), int | np.integer | str | None):
                state[name] = None
        return state

    def _forget(self) -> None:
        """Drop all that an earlier fit left."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)


class Regressor(RegressorMixin, Saveable):
    """An estimator whose prediction is a distribution.

    Every `X` may be an array, a pandas or polars frame, or a Dask collection. Columns are
    matched by name where both sides have names, and further columns are ignored.
    """

    _encoding: Encoding
    _model: Model
    _block_rows = 1024
    held_out_: HeldOut | None

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, of shape (n,); with `return_std`, also the total std."""
        if not return_std:
            return self._gather(X, lambda cells: self._dist(cells).mean())
        both = self._gather(X, lambda cells: _mean_and_std(self._dist(cells)), width=2)
        return both[:, 0], both[:, 1]

    def predict_dist(self, X: Any) -> Distribution:
        """One predictive distribution for each row, noise included."""
        return concatenate(self._by_block(X.compute() if is_dask(X) else X, self._dist))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """The central interval that holds `coverage`, of shape (n, 2)."""
        check_coverage(coverage)
        return self.predict_quantiles(X, [(1 - coverage) / 2, 1 - (1 - coverage) / 2])

    def predict_quantiles(self, X: Any, q: ArrayLike) -> Array:
        """The quantiles at the levels `q`, of shape (n, len(q))."""
        levels = np.asarray(q, dtype=float).reshape(-1, 1)
        return self._gather(X, lambda cells: self._dist(cells).ppf(levels).T, width=len(levels))

    def is_extrapolating(self, X: Any) -> Array:
        """Whether a row has a number outside the training range, or a level or a gap that
        training never saw. Shape (n,)."""
        check_is_fitted(self)
        return self._gather(X, self._encoding.is_extrapolating, dtype=bool)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def _begin(self, X: Any, y: Any, sample_weight: Any) -> Data:
        self._forget()
        if isinstance(X, Rows | Stream):
            return X
        if is_dask(X):
            return from_collections(X, y, sample_weight)
        return Rows.of(X, y, sample_weight)

    def _finish(self, encoding: Encoding, model: Model, held_out: HeldOut | None) -> Self:
        self._encoding, self._model, self.held_out_ = encoding, model, held_out
        self.n_features_in_ = len(encoding.columns)
        if encoding.named:
            self.feature_names_in_ = np.array([c.name for c in encoding.columns], dtype=object)
        return self

    def _dist(self, cells: Array) -> Distribution:
        """A cell that training never saw adds the spread of the predictions that typical values
        in its place would give."""
        encoding, model = self._encoding, self._model
        dist = model.predict(encoding.encode(cells))
        extra = np.zeros(len(cells))
        for rows, copies in encoding.alternatives(cells):
            extra[rows] += (
                model.predict(encoding.encode(copies)).mean().reshape(-1, len(rows)).var(0)
            )
        return dist._widened(extra) if extra.any() else dist

    def _by_block(self, X: Any, function: Callable[[Array], Result]) -> list[Result]:
        check_is_fitted(self)
        table = self._encoding.read(self._encoding.align(as_table(X, 0), type(self).__name__))
        return map_rows(lambda rows: function(table.block(rows)), table.n_rows, self._block_rows)

    def _gather(
        self,
        X: Any,
        function: Callable[[Array], Array],
        width: int | None = None,
        dtype: type = float,
    ) -> Array:
        if is_dask(X):
            check_is_fitted(self)
            return map_partitions(partial(self._gather, function=function), X, width, dtype)
        return np.concatenate(self._by_block(X, function))


def _mean_and_std(dist: Distribution) -> Array:
    return np.column_stack([dist.mean(), dist.std()])
