"""One of our estimators inside other people's wrappers, and the user's columns in front of it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from giveortake._core.types import Array
from giveortake._core.wrappers import transformed, unwrapped
from giveortake._data.calendars import wall
from giveortake._data.columns import Column, NumberColumn
from giveortake._data.dates import DAY_SECONDS
from giveortake._data.encoding import Encoding
from giveortake._data.table import as_table
from giveortake._estimators.base import Regressor, predictor_of
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Distribution

# What a ColumnTransformer and an imputer put in front of a column's name.
_PREFIX = re.compile(r".+?__|missingindicator_")


def ours(model: Any, X: Any = None) -> tuple[Any, Any]:
    """The giveortake estimator inside any wrappers, or None, and the rows as it sees them."""
    inner, steps = unwrapped(model)
    if not isinstance(inner, Regressor):
        return None, X
    return inner, None if X is None else transformed(steps, X)


def predict_dist(model: Any, X: Any) -> Distribution:
    """`model.predict_dist(X)`, also for a Pipeline or a fitted search, which lack that method.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import FunctionTransformer
    >>> from giveortake import BayesianLinearRegressor
    >>> model = make_pipeline(FunctionTransformer(np.sqrt), BayesianLinearRegressor())
    >>> model = model.fit([[1], [4], [9], [16]], [1.0, 2.1, 2.9, 4.0])
    >>> predict_dist(model, [[25]]).mean().round()
    array([5.])
    """
    inner, steps = unwrapped(model)
    return _method(inner, "predict_dist")(transformed(steps, X))


def predict_interval(model: Any, X: Any, coverage: float = 0.9, **options: Any) -> Array:
    """`model.predict_interval(X, coverage)`, likewise. A conformal model may take `groups`."""
    inner, steps = unwrapped(model)
    return _method(inner, "predict_interval")(transformed(steps, X), coverage, **options)


def _method(model: Any, name: str) -> Any:
    if not hasattr(model, name):
        raise ValueError(f"{type(model).__name__} has no {name}.")
    return getattr(model, name)


def predictor_on(model: Any, X: Any, more: Any = None) -> Predictor:
    """A predictor whose cells are the user's own columns, whatever steps come before the model.

    Behind steps, those columns are known only from X and any `more` rows.
    """
    inner, steps = unwrapped(model)
    predictor = predictor_of(inner)
    if not steps:
        return predictor
    rows = _indexable(X) if more is None else _stacked(_indexable(X), _indexable(more))
    table = as_table(rows if isinstance(rows, np.ndarray) else rows.to_native(), infer=False)
    # What the steps make of a column is unknown, so none is left out as an identifier.
    table = replace(table, wanted=frozenset(table.names))
    encoding = Encoding.fit(table, np.zeros(table.n_rows), None, compact=True)
    # The training rows are still told by their number and their mean target.
    encoding = replace(encoding, n_rows=predictor.encoding.n_rows, y_mean=predictor.encoding.y_mean)
    behind = _Behind(predictor, steps, rows, encoding.read(table).block(slice(None)))
    return _Piped(encoding, predictor.model, predictor.target, behind=behind)


def take_rows(X: Any, rows: Array) -> Any:
    """Some rows, in a form that a pipeline's steps take."""
    some = _indexable(X)[rows]
    return some if isinstance(some, np.ndarray) else some.to_native()


def given_names(steps: list[Any]) -> list[str]:
    """The columns that the first step was fitted to, if it says."""
    if not steps or not hasattr(steps[0], "n_features_in_"):
        return []
    positions = [f"x{index}" for index in range(steps[0].n_features_in_)]
    return [str(name) for name in getattr(steps[0], "feature_names_in_", positions)]


def sources(encoding: Encoding, steps: list[Any]) -> list[str]:
    """For each column that the inner estimator reads, the user's column that it was made from.

    One that mixes several, such as a principal component, keeps the name that its step gave it.
    """
    if not (given := given_names(steps)):
        return encoding.names
    names = encoding.names if encoding.named else _names_after(steps, given)
    if len(names) != len(encoding.names):
        return encoding.names
    return [_source(name, given) for name in names]


def _names_after(steps: list[Any], names: list[str]) -> list[str]:
    """A step that cannot name its output is taken to keep its columns where they are."""
    for step in steps:
        if hasattr(step, "get_feature_names_out"):
            try:
                names = [str(name) for name in step.get_feature_names_out(names)]
            except (AttributeError, ValueError):
                return []
    return names


def _source(name: str, given: list[str]) -> str:
    """scikit-learn's steps call what they make of "age" "num__age", "age_30" or "age^2"."""
    rest = name
    while True:
        found = [own for own in given if re.fullmatch(re.escape(own) + r"(_.*|\^\d+)?", rest)]
        if found:
            return max(found, key=len)
        if (prefix := _PREFIX.match(rest)) is None:
            return name
        rest = rest[prefix.end() :]


@dataclass(frozen=True)
class _Behind:
    """A predictor behind steps, with rows in the form that the steps take, and their cells."""

    predictor: Predictor
    steps: list[Any]
    rows: Any
    cells: Array

    def inner_cells(self, cells: Array, columns: list[Column]) -> Array:
        if isinstance(self.rows, np.ndarray) and self.rows.dtype.kind in "fiub":
            rows = cells
        elif isinstance(self.rows, np.ndarray):
            parts = [self._values(cells, index, own) for index, own in enumerate(columns)]
            rows = np.array(parts, dtype=object).T
        else:
            parts = [self._values(cells, index, own) for index, own in enumerate(columns)]
            frames = [nw.maybe_reset_index(part.to_frame()) for part in parts]
            rows = nw.concat(frames, how="horizontal").to_native()
        return self.predictor.read(transformed(self.steps, rows))

    def _values(self, cells: Array, index: int, column: Column) -> Any:
        """Cells that the rows have are copied from there, which keeps their type."""
        order = np.argsort(self.cells[:, index])
        places = np.searchsorted(self.cells[order, index], cells[:, index])
        found = order[np.minimum(places, len(order) - 1)]
        values: Any = cells[:, index]
        copied = column.kind == "text" or np.array_equal(self.cells[found, index], values, True)
        if isinstance(column, NumberColumn) and column.kind == "date":
            values = (
                (wall(values, column.zone) * DAY_SECONDS * 1e6).round().astype("datetime64[us]")
            )
        if isinstance(self.rows, np.ndarray):
            return self.rows[found, index] if copied else values
        own = self.rows.get_column(self.rows.columns[index])
        return own[found] if copied else nw.new_series(own.name, values, backend=own.implementation)


@dataclass(frozen=True)
class _Piped(Predictor):
    behind: _Behind = field(kw_only=True)

    def dist(self, cells: Array) -> Distribution:
        return self.behind.predictor.dist(self.behind.inner_cells(cells, self.encoding.columns))


def _indexable(X: Any) -> Any:
    if nw.dependencies.is_into_dataframe(X) or nw.dependencies.is_pandas_like_dataframe(X):
        return nw.from_native(X, eager_only=True)
    table = as_table(X, infer=False)
    if table.named:
        return nw.from_native(table.frame())
    return np.asarray(X, dtype=object if "text" in table.kinds else None)


def _stacked(first: Any, second: Any) -> Any:
    if isinstance(first, np.ndarray):
        return np.vstack([first, second])
    if second.implementation != first.implementation:
        raise ValueError("X and background must be frames of one kind.")
    parts = [first.to_native(), second.select(first.columns).to_native()]
    if isinstance(parts[0], pl.DataFrame):
        return nw.from_native(pl.concat(parts, how="vertical_relaxed"))
    return nw.concat([nw.from_native(part) for part in parts])
