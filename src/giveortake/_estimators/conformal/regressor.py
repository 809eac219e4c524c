"""The conformal wrapper."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.validation import _num_samples, check_is_fitted

from giveortake._core.messages import check_choice, note, noting
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.cells import Labels, as_labels, read_column
from giveortake._data.folds import make_rng
from giveortake._data.lazy import computed, is_dask, numeric
from giveortake._data.outcomes import name_of
from giveortake._data.partitions import map_partitions, with_index
from giveortake._data.rows import numbers_for
from giveortake._data.table import as_table, column_of
from giveortake._estimators.base import Regressor, Saveable, outlier_notice
from giveortake._estimators.conformal.ranks import conformal_rank, pooled_rank, reachable
from giveortake._estimators.conformal.spread import (
    Band,
    point_predictions,
    possible_ends,
    possible_values,
)
from giveortake._estimators.several import r_squared
from giveortake._estimators.wrappers import ours
from giveortake.distributions._base import check_coverage


@record("conformal regressor")
class ConformalRegressor(MetaEstimatorMixin, RegressorMixin, Saveable):
    """Intervals that hold with at least the asked probability, for rows exchangeable with the
    calibration rows, however wrong the model is. Around a model with bounds or a step, their ends
    are possible values.

    Parameters
    ----------
    estimator : scikit-learn regressor
        Inside a `FrozenEstimator` it is not fitted again, and all rows calibrate.
    spread : {"auto", "model", "constant", "learn"}, default "auto"
        How widths follow the row: by the model's own distribution, not at all, or by a model of
        the errors, which takes half of the calibration rows. "auto" is "model" for giveortake's
        estimators and "constant" for others.
    calibration_size : float, default 0.25
        The share of the rows that is kept from the estimator, to calibrate it.
    cv : int, optional
        Cross-conformal (CV+) with this many folds: every row both trains and calibrates.
    random_state : int, optional

    Attributes
    ----------
    estimators_ : list
        The fitted model, or one for each fold. `predict` gives their mean.
    groups_name_ : str
        The name of `groups`, if they had one. `predict_interval` can then find them in X.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> zero = FrozenEstimator(DummyRegressor().fit([[0]], [0]))
    >>> model = ConformalRegressor(zero).fit(np.zeros((19, 1)), np.arange(1, 20))
    >>> model.predict_interval([[0]], coverage=0.9)
    array([[-18.,  18.]])
    """

    _saved = ("_bands", "_scores", "_grouped")

    def __init__(
        self,
        estimator: Any,
        *,
        spread: str = "auto",
        calibration_size: float = 0.25,
        cv: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.spread = spread
        self.calibration_size = calibration_size
        self.cv = cv
        self.random_state = random_state

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Fit and calibrate. With `groups`, as values or as the name of a column of X, the
        guarantee holds within each group.

        The weights must be whole numbers: a row counts as that many copies of itself, all
        of which train or all of which calibrate. Dask collections are loaded into memory.
        """
        self._forget()
        with noting(positions=False) as notes:  # an inner model counts only its own rows
            self._fit(X, y, sample_weight, groups)
        self.notes_ = notes
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        rng, kind = make_rng(self.random_state), self._kind()
        others = {"y": y, "sample_weight": sample_weight, "groups": groups}
        X, y, sample_weight, groups = computed(X, others)
        if isinstance(groups, str):
            groups = column_of(X, groups)
        names = {"target_name_": name_of(y), "groups_name_": name_of(groups)}
        X = _indexable(X)
        n_rows = _num_samples(X)
        y, labels = numbers_for("y", numeric(y), n_rows), _labels(groups, n_rows)
        rows, copies = np.arange(n_rows), None
        if sample_weight is not None:
            copies = numbers_for("sample_weight", numeric(sample_weight), n_rows)
            if np.any(copies % 1 != 0) or np.any(copies < 0) or not copies.any():
                raise ValueError(
                    "The weights must be whole numbers, not negative and not all zero."
                )
            rows = np.flatnonzero(copies)

        def copied(some: Array) -> Array:
            """Copies are made after each split, so that no row is judged by its own twin."""
            return some if copies is None else np.repeat(some, copies[some].astype(int))

        def part(some: Array) -> tuple[Any, Array]:
            whole = len(some) == n_rows and copies is None and np.array_equal(some, rows)
            return (X, y) if whole else (_safe_indexing(X, some), y[some])

        bands, calibrating = [], []
        for train, held in self._splits(rows, rng):
            model = (
                clone(self.estimator).fit(*part(copied(train))) if len(train) else self.estimator
            )
            if (
                len(train)
                and isinstance(model, Regressor)
                and len(wild := vars(model).get("outliers_", ()))
            ):
                note(outlier_notice(model, np.unique(copied(train)[wild]))[1])
            band = Band(model, kind)
            if kind == "learn":
                sizing, held = np.array_split(rng.permutation(held), 2)
                band = Band.learn(model, *part(copied(sizing)))
            bands.append(band)
            calibrating.append(copied(held))
        values, scores = possible_values([band.model for band in bands]), []
        for band, held in zip(bands, calibrating, strict=True):
            found = band.scores(*part(held), values)
            scores.append({name: np.sort(found[some]) for name, some in _members(labels, held)})
        for attribute, name in names.items():
            if name:
                setattr(self, attribute, name)
        self._bands, self._scores, self._grouped = bands, scores, groups is not None
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(bands[0].model, name):
                setattr(self, name, getattr(bands[0].model, name))
        self.n_calibration_rows_ = sum(len(s) for fold in scores for s in fold.values())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict`."""
        return r_squared(self, X, y, sample_weight)

    @property
    def estimators_(self) -> list[Any]:
        return [band.model for band in self._bands]

    @with_index
    def predict(self, X: Any) -> Array:
        """The estimator's predictions, of shape (n,)."""
        check_is_fitted(self)
        if is_dask(X):
            return map_partitions(self.predict, X)
        return np.mean([point_predictions(model, X) for model in self.estimators_], axis=0)

    @with_index
    def predict_interval(self, X: Any, coverage: float = 0.9, groups: Any = None) -> Array:
        """Intervals of shape (n, 2). Too few calibration rows give infinite ones and a warning."""
        check_is_fitted(self)
        check_coverage(coverage)
        if isinstance(groups, str) and not is_dask(X):
            groups = column_of(X, groups)
        if self._grouped and groups is None:
            groups = _column(X, getattr(self, "groups_name_", None))
        elif is_dask(X) and self._grouped:
            raise ValueError(
                "With a Dask frame, the groups must be a column of X, under the name that they "
                "had in fit. Leave `groups` out."
            )
        if self._grouped != (groups is not None):
            raise ValueError("Give groups to both fit and predict_interval, or to neither.")
        if is_dask(X):
            return map_partitions(partial(self.predict_interval, coverage=coverage), X, width=2)
        centres, below, above = zip(*(band(X) for band in self._bands), strict=True)
        result = np.empty((len(centres[0]), 2))
        for name, rows in _members(_labels(groups, len(result)), slice(None)):
            folds = [k for k, fold in enumerate(self._scores) if name in fold]
            scores = [self._scores[k][name] for k in folds]
            where = f" in group {name!r}" if self._grouped else ""
            rank = conformal_rank(sum(map(len, scores)), coverage, where)
            if rank and not reachable(scores, rank, where):
                rank = None
            for side, (sign, spreads) in enumerate(((-1, below), (1, above))):
                ends = [centres[k][rows] for k in folds], [spreads[k][rows] for k in folds]
                result[rows, side] = (
                    pooled_rank(*ends, scores, rank, sign) if rank else sign * np.inf
                )
        if len(self._bands) > 1:  # at low levels, folds that disagree can cross the bounds
            middle = np.median(centres, axis=0)
            result = np.column_stack(
                [np.minimum(result[:, 0], middle), np.maximum(result[:, 1], middle)]
            )
        return possible_ends(result, possible_values(self.estimators_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _kind(self) -> str:
        check_choice("spread", self.spread, ("auto", "model", "constant", "learn"))
        own = ours(self.estimator)[0] is not None
        if self.spread == "model" and not own:
            raise ValueError("spread='model' needs a giveortake estimator. Try spread='learn'.")
        return self.spread if self.spread != "auto" else "model" if own else "constant"

    def _splits(self, rows: Array, rng: np.random.Generator) -> list[tuple[Array, Array]]:
        if isinstance(self.estimator, FrozenEstimator):
            if self.cv is not None:
                raise ValueError("cv refits the estimator, which a FrozenEstimator forbids.")
            return [(rows[:0], rows)]
        rows = rng.permutation(rows)
        if self.cv is not None:
            if not isinstance(self.cv, Integral):
                raise ValueError(f"cv must be a number of folds; got {self.cv!r}.")
            return [(rows[train], rows[held]) for train, held in KFold(self.cv).split(rows)]
        if not 0 < self.calibration_size < 1:
            raise ValueError(f"calibration_size must lie between 0 and 1: {self.calibration_size}.")
        size = int(np.ceil(self.calibration_size * len(rows)))
        if size >= len(rows):
            raise ValueError(f"Too few rows to both fit and calibrate (n_samples = {len(rows)}).")
        return [(rows[size:], rows[:size])]


def _indexable(X: Any) -> Any:
    if not isinstance(X, Mapping):
        return indexable(X)[0]
    table = as_table(X)
    return table.frame()


def _column(X: Any, name: str | None) -> Any:
    """The column of that name, or None."""
    if name is None:
        return None
    if isinstance(X, Mapping | list | tuple):
        table = as_table(X, infer=False)
        return table.series(table.names.index(name)) if name in table.names else None
    return X[name] if name in getattr(X, "columns", ()) else None


def _members(labels: Labels | None, rows: Array | slice) -> list[tuple[str, Array | slice]]:
    """Each group's name, and which of these rows belong to it."""
    if labels is None:
        return [("", slice(None))]
    codes = labels.codes[rows]
    return [(str(labels.levels[c]), np.flatnonzero(codes == c)) for c in np.unique(codes)]


def _labels(groups: Any, n_rows: int) -> Labels | None:
    if groups is None:
        return None
    if len(groups) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but groups has {len(groups)}.")
    return as_labels(*read_column(groups))
