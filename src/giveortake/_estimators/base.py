"""The base classes of the estimators: each fits a predictor, and then forwards to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from giveortake._core.messages import log
from giveortake._core.types import Array, FilePath
from giveortake._data.lazy import is_dask
from giveortake._data.measured import Measured
from giveortake._data.outcomes import name_of
from giveortake._data.partitions import from_collections
from giveortake._data.profile import Profile
from giveortake._data.rows import Data, HeldOut, Rows, Sample, Stream
from giveortake._data.support import Support
from giveortake._estimators.inverse import Invertible
from giveortake._estimators.joint import Joint
from giveortake._estimators.production import InProduction
from giveortake._estimators.scoring import Scored
from giveortake._estimators.several import targets_of
from giveortake._model_file import archive
from giveortake._predictor.predictor import Predictor
from giveortake._predictor.sharing import with_sharing
from giveortake.distributions import Distribution
from giveortake.distributions._base import check_coverage, concatenate
from giveortake.distributions._by_target import ByTarget
from giveortake.distributions._doubted import count_undecided


class Saveable(BaseEstimator):
    """A file holds the options, the public results of `fit`, and the attributes in `_saved`."""

    _saved: ClassVar[tuple[str, ...]] = ()

    @cached_property
    def notes_(self) -> list[str]:
        """Each inference of `fit` and each thing that it left out, one line each."""
        check_is_fitted(self)
        return []  # a file of an earlier release has none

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

    A `y` of several columns gives `targets_`, a fitted model for each name, and `correlation_`,
    that of their errors. Every answer then gains an axis for the target, after the rows'. The
    options `bounds` and `step` may then be dicts, by the targets' names.
    """

    _saved: ClassVar[tuple[str, ...]] = ("_predictor",)
    _block_rows = 1024
    _predictor: Predictor
    n_features_in_: int
    feature_names_in_: Array
    held_out_: HeldOut | None

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, of shape (n,); with `return_std`, also the total std."""
        if not return_std:
            return self._gather(X, lambda dist: dist.mean(), None)
        both = self._gather(X, _mean_and_std, 2)
        return both[..., 0], both[..., 1]

    def predict_dist(self, X: Any) -> Any:
        """One predictive distribution for each row, noise included. Of several targets,
        `predict_dist(X)[name]` is one's."""
        X = X.compute() if is_dask(X) else X
        if targets := targets_of(self):
            return ByTarget({name: own.predict_dist(X) for name, own in targets.items()})
        predictor = predictor_of(self)
        dist = concatenate(predictor.map_blocks(X, predictor.dist))
        warn_of_bounds(count_undecided(dist))
        return dist

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """The central interval that holds `coverage`, of shape (n, 2)."""
        check_coverage(coverage)
        return self.predict_quantiles(X, [(1 - coverage) / 2, 1 - (1 - coverage) / 2])

    def predict_quantiles(self, X: Any, q: ArrayLike) -> Array:
        """The quantiles at the levels `q`, of shape (n, len(q))."""
        levels = np.asarray(q, dtype=float).reshape(-1, 1)
        return self._gather(X, lambda dist: dist.ppf(levels).T, len(levels))

    def is_extrapolating(self, X: Any) -> Array:
        """Whether a row has a number outside the training range, a combination of numbers far
        from any in training, or a level or a gap that training never saw. Shape (n,)."""
        each = [p.gather(X, p.is_extrapolating, dtype=bool) for p in predictors_of(self)]
        return _stacked(each).any(axis=1) if targets_of(self) else each[0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor") or bool(targets_of(self))

    def _gather(self, X: Any, figures: Callable[[Distribution], Array], width: int | None) -> Any:
        """Figures of shape (n,) or (n, width) for each target, with any targets along axis 1."""
        undecided: list[int] = []
        jobs = [(p, partial(_figures, figures, undecided, p)) for p in predictors_of(self)]
        each = [predictor.gather(X, job, width) for predictor, job in jobs]
        warn_of_bounds(sum(undecided))
        return _stacked(each) if targets_of(self) else each[0]

    def _begin(self, X: Any, y: Any, sample_weight: Any, censored: Any = None) -> Data:
        self._forget()
        if name := name_of(y):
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
        predictor = replace(predictor, owner=type(self).__name__, block_rows=self._block_rows)
        if sample is not None:  # these take longer than a linear fit, so they wait for a reader
            support = partial(Support.fit, sample.cells, encoding, far_variance)
            predictor = replace(
                predictor,
                support=support() if far_variance else support,
                measured=partial(Measured.of, sample, encoding),
                profile=partial(Profile.fit, sample, encoding),
            )
        if sample is not None and held_out is not None:
            at_random = getattr(self, "cv", None) is None
            predictor = with_sharing(predictor, sample, held_out, at_random)
        self._predictor = predictor
        self.held_out_ = held_out
        self._sample = _held_sample(sample, held_out, getattr(self, "held_out_known_", None))
        self.n_features_in_ = len(encoding.columns)
        if encoding.named:
            self.feature_names_in_ = np.array(encoding.names, dtype=object)
        if predictor.target.links or hasattr(self, "bounds"):
            self.bounds_, self.step_ = predictor.target.bounds, predictor.target.step
        return self

    def _without_groups(self, width: int | None) -> Self:
        """Count only the `width` columns of X, where groups beside it became one more."""
        if width is not None and width < self.n_features_in_:
            self.n_features_in_ = width
            if self._predictor.encoding.named:
                self.feature_names_in_ = self.feature_names_in_[:width]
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


def predictors_of(model: Any) -> list[Predictor]:
    """One for each target. `predictor_of` refuses a model of several."""
    return [predictor_of(own) for own in targets_of(model).values() or [model]]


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


def _figures(
    figures: Callable[[Distribution], Array],
    undecided: list[int],
    predictor: Predictor,
    cells: Array,
) -> Array:
    dist = predictor.dist(cells)
    undecided.append(count_undecided(dist))
    return figures(dist)


def warn_of_bounds(n_undecided: int) -> None:
    if n_undecided:
        log.warning(
            "For %s row(s) the trend passes a bound that was only inferred, so the answer allows "
            "for both readings. bounds= (--bounds) settles it.",
            f"{n_undecided:,}",
        )


def _stacked(each: list[Any]) -> Any:
    if not is_dask(each[0]):
        return np.stack(each, axis=1)
    import dask.array as da

    return da.stack(each, axis=1, allow_unknown_chunksizes=True)


def _mean_and_std(dist: Distribution) -> Array:
    return np.column_stack([dist.mean(), dist.std()])
