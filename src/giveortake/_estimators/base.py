"""The base classes of the estimators: each fits a predictor, and then forwards to it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from giveortake._core.types import Array, FilePath
from giveortake._data.measured import Measured
from giveortake._data.partitions import from_collections, is_dask
from giveortake._data.profile import Profile
from giveortake._data.rows import Data, HeldOut, Rows, Sample, Stream
from giveortake._data.support import Support
from giveortake._estimators.inverse import Invertible
from giveortake._estimators.joint import Joint
from giveortake._estimators.production import InProduction
from giveortake._estimators.scoring import Scored
from giveortake._model_file import archive
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Distribution
from giveortake.distributions._base import check_coverage, concatenate


class Saveable(BaseEstimator):
    """A file holds the options, the public results of `fit`, and the attributes in `_saved`."""

    _saved: ClassVar[tuple[str, ...]] = ()

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one file, which `giveortake.load` opens.

        An earlier file at `path` stays whole unless the new one is complete.
        """
        check_is_fitted(self)
        archive.write(self, path)

    def _forget(self) -> None:
        """Drop all that an earlier fit left."""
        for name in [name for name in vars(self) if name.endswith("_") or name in self._saved]:
            delattr(self, name)


class Regressor(Joint, InProduction, Invertible, Scored, Saveable):
    """An estimator whose prediction is a distribution.

    Every `X` may be an array, a pandas or polars frame, a dict, a list of dicts or a Dask
    collection. Columns are matched by name where both sides have names, and further columns are
    ignored.
    """

    _saved: ClassVar[tuple[str, ...]] = ("_predictor",)
    _block_rows = 1024
    _predictor: Predictor
    n_features_in_: int
    feature_names_in_: Array
    held_out_: HeldOut | None

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, of shape (n,); with `return_std`, also the total std."""
        predictor = predictor_of(self)
        if not return_std:
            return predictor.gather(X, lambda cells: predictor.dist(cells).mean())
        both = predictor.gather(X, lambda cells: _mean_and_std(predictor.dist(cells)), width=2)
        return both[:, 0], both[:, 1]

    def predict_dist(self, X: Any) -> Distribution:
        """One predictive distribution for each row, noise included."""
        predictor = predictor_of(self)
        return concatenate(predictor.map_blocks(X.compute() if is_dask(X) else X, predictor.dist))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """The central interval that holds `coverage`, of shape (n, 2)."""
        check_coverage(coverage)
        return self.predict_quantiles(X, [(1 - coverage) / 2, 1 - (1 - coverage) / 2])

    def predict_quantiles(self, X: Any, q: ArrayLike) -> Array:
        """The quantiles at the levels `q`, of shape (n, len(q))."""
        predictor, levels = predictor_of(self), np.asarray(q, dtype=float).reshape(-1, 1)
        return predictor.gather(X, lambda cells: predictor.dist(cells).ppf(levels).T, len(levels))

    def is_extrapolating(self, X: Any) -> Array:
        """Whether a row has a number outside the training range, a combination of numbers far
        from any in training, or a level or a gap that training never saw. Shape (n,)."""
        predictor = predictor_of(self)
        return predictor.gather(X, predictor.is_extrapolating, dtype=bool)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def _begin(self, X: Any, y: Any, sample_weight: Any, censored: Any = None) -> Data:
        self._forget()
        if isinstance(name := getattr(y, "name", None), str) and name and not is_dask(y):
            self.target_name_ = name
        if isinstance(X, Rows | Stream):
            return X
        if is_dask(X):
            return from_collections(X, y, sample_weight, censored)
        return Rows.of(X, y, sample_weight, censored=censored)

    def _finish(
        self,
        predictor: Predictor,
        held_out: HeldOut | None,
        sample: Sample | None = None,
        far_variance: float = 0.0,
    ) -> Self:
        """Keep a predictor. A `sample` of the training rows shows it where they lie, and
        `far_variance` is how much latent variance to add for a new combination of inputs."""
        encoding = predictor.encoding
        if sample is not None:
            support = Support.fit(sample.cells, encoding, far_variance)
            predictor = replace(
                predictor,
                support=support,
                measured=Measured.of(sample, encoding),
                profile=Profile.fit(sample, encoding),
            )
        self._predictor = replace(predictor, owner=type(self).__name__, block_rows=self._block_rows)
        self.held_out_ = held_out
        self._sample = _held_sample(sample, held_out, getattr(self, "held_out_known_", None))
        self.n_features_in_ = len(encoding.columns)
        if encoding.named:
            self.feature_names_in_ = np.array(encoding.names, dtype=object)
        if predictor.target.links or hasattr(self, "bounds"):
            self.bounds_, self.step_ = predictor.target.bounds, predictor.target.step
        return self


def predictor_of(model: Any) -> Predictor:
    """All that a fitted estimator knows. The report, the plots and the jobs need nothing else."""
    if not isinstance(model, Regressor):
        raise ValueError(
            f"This needs a model that predicts distributions, not {type(model).__name__}."
        )
    if not model.__sklearn_is_fitted__():
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")
    return model._predictor


def held_out_for(model: Regressor, cells: Array, y: Array) -> HeldOut | None:
    """The model's held-out predictions, if these are the rows that it was fitted to."""
    held, sample = model.held_out_, getattr(model, "_sample", None)
    if held is None or sample is None or sample.positions.max() >= len(y):
        return None
    same_y = np.array_equal(y[sample.positions], sample.y)
    same_cells = np.allclose(cells[sample.positions], sample.cells, 1e-9, 0, equal_nan=True)
    return held if same_y and same_cells else None


def censoring_of(model: Regressor, rows: Array) -> Array | None:
    """The flags that `fit` was given for held-out rows."""
    sample = getattr(model, "_sample", None)
    if sample is None or not sample.censored.any():
        return None
    return sample.censored[np.searchsorted(sample.positions, rows)]


def renumber(model: Any, positions: Array) -> None:
    """Count the training rows as a larger table does, in which they had these positions."""
    for name in ("held_out_", "held_out_known_"):
        if (held := getattr(model, name, None)) is not None:
            setattr(model, name, held._replace(rows=positions[held.rows]))
    if (sample := getattr(model, "_sample", None)) is not None:
        model._sample = sample._replace(positions=positions[sample.positions])
    if hasattr(model, "outliers_"):
        model.outliers_ = positions[model.outliers_]


def _held_sample(sample: Sample | None, *held: HeldOut | None) -> Sample | None:
    """The rows of the sample that were held out, in order. They are never saved."""
    rows = [one.rows for one in held if one is not None]
    if sample is None or not rows:
        return None
    kept = np.flatnonzero(np.isin(sample.positions, np.concatenate(rows)))
    return sample.take(kept[np.argsort(sample.positions[kept], stable=True)]) if len(kept) else None


def _mean_and_std(dist: Distribution) -> Array:
    return np.column_stack([dist.mean(), dist.std()])
