"""The base classes of the estimators: each fits a predictor, and then forwards to it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from giveortake._core.messages import find_column, log
from giveortake._core.types import Array, FilePath
from giveortake._data.lazy import is_dask
from giveortake._data.measured import Measured
from giveortake._data.outcomes import name_of
from giveortake._data.partitions import from_collections, with_index
from giveortake._data.profile import Profile
from giveortake._data.rows import Data, HeldOut, Rows, Sample, Stream
from giveortake._data.support import Support
from giveortake._estimators.description import Description, as_html
from giveortake._estimators.recalibration import describe_changes, recalibrated
from giveortake._estimators.several import one_target_only, r_squared, targets_of
from giveortake._families.mixed.model import MixedModel
from giveortake._families.mixed.options import grouping_columns, read_terms
from giveortake._inference.comparisons import Means
from giveortake._inference.derived import Parameters, derive
from giveortake._model_file import archive
from giveortake._predictor.correlation import root_of
from giveortake._predictor.draws import RandomState, sample
from giveortake._predictor.intervals import Interval, Lines
from giveortake._predictor.predictor import Predictor
from giveortake._predictor.readings import Domain, inputs_behind, limits_of
from giveortake._predictor.sharing import with_sharing
from giveortake._predictor.totals import sums_of, total
from giveortake._targets.rate import point_to_trials
from giveortake.distributions import Distribution
from giveortake.distributions._base import concatenate
from giveortake.distributions._by_target import ByTarget
from giveortake.distributions._doubted import count_undecided

_NAMED_ROWS = 10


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


class Regressor(RegressorMixin, Saveable):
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
    outliers_: Array
    recalibration_: dict[str, Any]
    targets_: dict[str, Any]
    correlation_: Array

    @with_index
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

    @with_index
    def predict_interval(
        self,
        X: Any,
        coverage: float = 0.9,
        *,
        of: str = "outcome",
        confidence: float | None = None,
        side: str = "both",
    ) -> Array:
        """The central interval that holds `coverage`, of shape (n, 2).

        Parameters
        ----------
        X : rows, as for `predict`
        coverage : float, default 0.9
        of : {"outcome", "mean"}, default "outcome"
            Of a new row's outcome, or of its expected value, without the noise. With subjects, a
            row that names none gets the mean of all subjects.
        confidence : float, optional
            A tolerance interval: with this confidence, it holds at least `coverage` of all
            outcomes at the row's inputs. It needs normal noise and an exact model.
        side : {"both", "lower", "upper"}, default "both"
            A bound on one side, which holds `coverage` by itself. The other end is infinite.

        Examples
        --------
        >>> from giveortake import FormulaRegressor
        >>> batch = {"mass": [9.8, 10.1, 10.0, 9.9, 10.3, 10.2, 9.7, 10.0]}
        >>> model = FormulaRegressor("mass ~ 1").fit(batch)
        >>> model.predict_interval(batch, 0.95, of="mean")[0].round(2)
        array([ 9.83, 10.17])
        >>> model.predict_interval(batch, 0.99, confidence=0.95, side="upper")[0].round(2)
        array([ -inf, 10.87])
        """
        interval = Interval(coverage, of, confidence, side)
        if interval.of_outcome:
            return self._gather(X, lambda dist: interval.opened(dist.ppf(interval.levels)).T, 2)
        models = targets_of(self).values() or [self]
        each = [predictor_of(own).gather(X, ends_of(own, interval), 2) for own in models]
        return _stacked(each) if targets_of(self) else each[0]

    @with_index
    def predict_quantiles(self, X: Any, q: ArrayLike) -> Array:
        """The quantiles at the levels `q`, of shape (n, len(q))."""
        levels = np.asarray(q, dtype=float).reshape(-1, 1)
        return self._gather(X, lambda dist: dist.ppf(levels).T, len(levels))

    @with_index
    def is_extrapolating(self, X: Any) -> Array:
        """Whether a row has a number outside the training range, a combination of numbers far
        from any in training, or a level or a gap that training never saw. Shape (n,)."""
        each = [p.gather(X, p.is_extrapolating, dtype=bool) for p in predictors_of(self)]
        return _stacked(each).any(axis=1) if targets_of(self) else each[0]

    def sample(self, X: Any, n: int = 1, rng: int | np.random.Generator | None = None) -> Array:
        """Joint draws of the target, noise included, of shape (n, rows), or (n, rows, targets).

        Each row follows its own `predict_dist`, and the rows share the model's ignorance: where
        a draw is too high for one row, it is too high for similar ones. Several targets move
        together as their errors did on held-out rows.

        Parameters
        ----------
        X : rows, as for `predict`
        n : int, default 1
        rng : int or numpy.random.Generator, optional

        Examples
        --------
        >>> from giveortake import BayesianLinearRegressor
        >>> x = np.linspace(0, 1, 12)[:, None]
        >>> model = BayesianLinearRegressor().fit(x, np.cos(9 * x[:, 0]))
        >>> draws = model.sample([[20.0], [21.0]], 1000, rng=0)
        >>> draws.shape, bool(np.corrcoef(draws.T)[0, 1] > 0.8)
        ((1000, 2), True)
        """
        predictors, random_state = predictors_of(self), RandomState.of(n, rng)
        X = X.compute() if is_dask(X) else X
        cells = [predictor.read(X) for predictor in predictors]
        if not targets_of(self):
            return sample(predictors, cells, random_state)[..., 0]
        return sample(predictors, cells, replace(random_state, mixing=root_of(self.correlation_)))

    def predict_total(
        self, X: Any, weights: Any = None, by: Any = None, *, mean: bool = False
    ) -> Any:
        """The distribution of the sum of the rows' outcomes; of several targets, each by name.

        Noise averages out over many rows, and ignorance does not. Rows are read a block at a
        time, and a Dask collection is summed where it lies.

        Parameters
        ----------
        X : rows, as for `predict`
        weights : array-like of shape (rows,) or the name of a column of X, optional
            A factor on each row's outcome. 1 and −1 give the difference between two scenarios.
        by : array-like of shape (rows,), or the name of a column of X, or a list of names, optional
            The result has a row for each sorted value or combination, with any gaps last.
            `total_table` gives the same with its labels.
        mean : bool, default False
            Divide each total by the sum of its weights.

        Examples
        --------
        >>> from giveortake import BayesianLinearRegressor
        >>> model = BayesianLinearRegressor(prior_precision=0, noise_precision=1.0)
        >>> model = model.fit([[-1.0], [0.0], [1.0], [0.0]], [1.0, 2.0, 3.0, 2.0])
        >>> total = model.predict_total(np.zeros((100, 1)))
        >>> total.mean().round(), total.aleatoric_std().round(), total.epistemic_std().round()
        (array([200.]), array([10.]), array([50.]))
        """
        predictors = predictors_of(self)
        sums = sums_of(predictors, X, weights, by)
        totals = [total(*pair, mean) for pair in zip(predictors, sums, strict=True)]
        names = targets_of(self)
        return ByTarget(dict(zip(names, totals, strict=True))) if names else totals[0]

    def invert(
        self,
        y: ArrayLike,
        coverage: float = 0.9,
        replicates: ArrayLike = 1,
        *,
        X: Any = None,
        unknown: str | int | None = None,
        censored: ArrayLike | None = None,
        alpha: float | None = 0.05,
        extrapolate: bool = False,
        of: str = "outcome",
        side: str = "both",
    ) -> pl.DataFrame:
        """The input behind each reading, such as the concentration behind an absorbance.

        The interval holds every input whose prediction band holds the reading.

        Parameters
        ----------
        y : number or array-like of shape (n,)
        coverage : float, default 0.9
        replicates : int or array-like of shape (n,), default 1
            Each y is the mean of so many readings.
        X : frame or dict, optional
            The other inputs, if the model has several: one row for all readings, or one for each.
        unknown : str or int, optional
            The input to solve for. By default, the one column of numbers that `X` lacks.
        censored : array-like of shape (n,), optional
            −1 where the reading is known only to lie below y, and +1 above.
        alpha : float or None, default 0.05
            Results under the `detection_limits` at this level get a note. None turns that off.
        extrapolate : bool, default False
            Give an estimate outside the standards too. It keeps its note.
        of : {"outcome", "mean"}, default "outcome"
            With "mean", y is a limit and no reading: the result is the input at which the mean
            meets it, also beyond the training rows.
        side : {"both", "lower", "upper"}, default "both"
            A bound on one side of the input. A shelf life is the "lower" one of the "mean".

        Returns
        -------
        polars.DataFrame
            estimate, lower, upper and note. The estimate is null, and the note says why, for a
            reading outside the standards, past a plateau, or with more than one solution. An open
            side of an interval is infinite, and both ends are null if no input fits the reading.

        Examples
        --------
        >>> import giveortake as gt
        >>> model = gt.BayesianLinearRegressor(prior_precision=0)
        >>> model = model.fit([[0], [10], [20], [30], [40]], [0.1, 20.3, 39.8, 60.1, 79.9])
        >>> found = model.invert([50, 120])
        >>> found["estimate"].round(1).to_list(), found["note"].to_list()
        ([25.0, None], [None, 'above the standards'])
        """
        interval, predictor = Interval(coverage, of, side=side), predictor_of(self)
        asked = y, replicates, X, unknown, censored, alpha, extrapolate
        return inputs_behind(
            predictor, self._domain(), _lines_for(self, interval), interval, *asked
        )

    def compare(
        self,
        column: str | None = None,
        reference: Any = None,
        by: str | Sequence[str] | None = None,
        coverage: float = 0.95,
        *,
        of: str | None = None,
    ) -> pl.DataFrame:
        """How the levels of a column differ, in a formula, the linear model or curves.

        The other factors are averaged with equal weights, and numbers are held at their means.
        Intervals and p-values are adjusted by the multivariate t, so that all intervals within
        one level of `by` hold together: Dunnett's test against a reference, and Tukey's for all
        pairs.

        Parameters
        ----------
        column : str
            For curves it may be left out, as it is the one that they were fitted by.
        reference : level, optional
            Each other level is compared with it. By default, all pairs are.
        by : str or list of str, optional
            Compare within each level of these columns.
        coverage : float, default 0.95
        of : str, optional
            For curves, the parameter to compare. A positive one gives ratios.

        Returns
        -------
        polars.DataFrame
            level, reference, the `by` columns, estimate, std_error, lower, upper and p_value. The
            estimate is the level less the reference or, on a log scale, their ratio. It is null,
            with a warning, where an empty cell leaves it undetermined.

        Examples
        --------
        >>> from giveortake import FormulaRegressor
        >>> trial = {"drug": list("aaabbbccc"), "pain": [7, 6, 8, 5, 4, 6, 3, 2, 4]}
        >>> found = FormulaRegressor("pain ~ drug").fit(trial).compare("drug", reference="a")
        >>> found["estimate"].round(1).to_list(), found["upper"].round(1).to_list()
        ([-2.0, -4.0], [0.3, -1.7])
        """
        means = means_in(self, column, by, of)
        table = means.compared(reference, coverage)
        for sentence in means.sentences(reference):
            log.info(sentence)
        return table

    def derive(self, expression: str | Sequence[str], coverage: float = 0.95) -> pl.DataFrame:
        """Any function of the terms, or of a curve's parameters, with its interval.

        Parameters
        ----------
        expression : str or list of str
            Such as "log(2) / rate". It names terms as `summary` prints them, and has the
            functions of a curve's formula. It is parsed, and never run.
        coverage : float, default 0.95

        Returns
        -------
        polars.DataFrame
            expression, estimate, std_error, lower and upper. The standard error is by the delta
            method. The interval is lopsided where the function bends, and open, with a warning,
            where it divides by what may be zero.

        Examples
        --------
        >>> from giveortake import FormulaRegressor
        >>> runs = {"x": [1, 2, 3, 4, 5, 6], "y": [4.1, 6.9, 8.2, 7.8, 6.1, 2.9]}
        >>> peak = FormulaRegressor("y ~ x + I(x^2)").fit(runs).derive("-x / (2 * I(x^2))")
        >>> round(peak["estimate"][0], 2)
        3.33
        """
        predictor_of(self)
        return derive(self._parameters(), listed(expression), coverage)

    def detection_limits(
        self,
        alpha: float = 0.05,
        *,
        beta: float | None = None,
        replicates: int = 1,
        X: Any = None,
        unknown: str | int | None = None,
    ) -> dict[str, float]:
        """The least amounts that the calibration can tell from a blank, and can measure.

        They are those of ISO 11843-2 and DIN 32645, in the units of the input, whose zero is the
        blank. A limit that no amount among the standards reaches is infinite, with a warning.

        Parameters
        ----------
        alpha : float, default 0.05
            The chance that a blank gives a result above the decision limit.
        beta : float, optional
            The chance of missing an amount at the detection limit. By default, `alpha`.
        replicates : int, default 1
            How many readings of a sample will be averaged.
        X, unknown
            As for `invert`, with one row.

        Returns
        -------
        dict
            "decision", "detection" and "quantification". At the last, the interval that holds
            1 − alpha reaches a third of the amount to each side.

        Examples
        --------
        >>> import giveortake as gt
        >>> model = gt.BayesianLinearRegressor(prior_precision=0)
        >>> model = model.fit([[0], [10], [20], [30], [40]], [0.1, 20.3, 39.8, 60.1, 79.9])
        >>> round(model.detection_limits()["detection"], 2)
        0.59
        """
        return limits_of(predictor_of(self), self._domain(), alpha, beta, replicates, X, unknown)

    def recalibrate(self, X: Any, y: ArrayLike, *, censored: ArrayLike | None = None) -> Self:
        """A new model, whose bias and spread are corrected on fresh labelled rows.

        Nothing is refitted, and this model stays as it is. From about 30 rows the correction may
        depend on the prediction, or on an input, where the rows show that it should. It replaces
        any earlier correction. Coefficients and leaderboards still describe the original fit.

        A forecast gets only a shift and a stretch. Its error bars never narrow, nor do those of a
        model with subjects: fresh rows show too few horizons, or subjects, to allow that. A
        monotone model gets a shift and one change of spread, and keeps its order.

        Parameters
        ----------
        X, y : rows that the model has not seen, like those that it will now meet
            Of several targets, y has a column for each, and may have gaps.
        censored : array-like of shape (n,), optional
            −1 where the truth is below y, and +1 where it is above.

        Returns
        -------
        estimator
            Its `recalibration_` is a dict of what changed on these rows: "rows"; "shift", of the
            mean; "stretch", of the 90% interval; "depends_on"; and "before" and "after", the
            scores of `evaluate`. Of several targets, each of `targets_` has its own.

        Examples
        --------
        >>> from giveortake import BayesianLinearRegressor
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 400, 1))
        >>> model = BayesianLinearRegressor().fit(x[:200], (x + noise)[:200, 0])
        >>> fixed = model.recalibrate(x[200:], (5 + x + 3 * noise)[200:, 0])
        >>> round(fixed.recalibration_["shift"]), round(fixed.recalibration_["stretch"])
        (5, 3)
        """
        return recalibrated(self, X, y, censored)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict`. `giveortake.evaluate` judges the error bars too.

        Of several targets it is the mean, each over the rows that have it.
        """
        return r_squared(self, X, y, sample_weight)

    if not TYPE_CHECKING:  # or else every misspelt attribute would pass

        def __getattr__(self, name):
            """What a model of one target has, one of several has for each."""
            first = next(iter(targets_of(self).values()), None)
            if first is not None and name == "_predictor":
                raise one_target_only(self, "This")
            if first is not None and not name.startswith("_") and hasattr(first, name):
                raise one_target_only(self, name)
            return object.__getattribute__(self, name)

    def _repr_html_(self) -> str:
        """For notebooks: scikit-learn's diagram and, once fitted, what the model found."""
        diagram = estimator_html_repr(self)
        for own in targets_of(self).values() or [self]:
            if "_predictor" in vars(own):
                target = getattr(own, "target_name_", "the target")
                diagram += as_html(describe(own), target, own._predictor.encoding, own.notes_)
        return diagram

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        bundle = {"text/plain": repr(self)}
        if get_config()["display"] == "diagram":
            bundle["text/html"] = self._repr_html_()
        return bundle

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor") or bool(targets_of(self))

    def _describe(self) -> Description:
        """What is particular to this kind of model. Ask for it through `describe`."""
        return Description(f"The model: {type(self).__name__}.")

    def _fate_of_outliers(self) -> tuple[int, str]:
        """The level of the notice that names them, and its end."""
        if getattr(self, "robust", False):
            return logging.INFO, "The fit shrugs them off; robust=False would follow them."
        return logging.WARNING, "They move the fit; robust=True (--robust) shrugs them off."

    @property
    def _timed(self) -> bool:
        """Whether it is a forecaster."""
        return False

    @property
    def _streams(self) -> bool:
        """Whether it can be fitted to rows that are not in memory."""
        return True

    def _domain(self) -> Domain:
        return None

    def _lines(self) -> Lines:
        """An exact model's mean, apart from its noise."""
        return None

    def _means(self, column: str | None, by: list[str], of: str | None) -> Means:
        raise _without_terms(self, "compare")

    def _parameters(self) -> Parameters:
        raise _without_terms(self, "derive")

    def _target_among(self, columns: list[str]) -> str | None:
        """The column that its options name as the target."""
        return None

    def _inputs_among(self, columns: list[str], offered: list[str]) -> list[str] | None:
        """The columns that its options name as inputs, unless it learns from all `offered`."""
        return None

    def _inputs_named(self, columns: list[str]) -> list[str]:
        """The columns that its options need, beside those that it is offered."""
        sizes = (getattr(self, option, None) for option in ("exposure", "trials"))
        random = getattr(self, "random", None)
        names = (
            []
            if random is None
            else grouping_columns(
                read_terms(list(random) if isinstance(random, dict) else random, columns)
            )
        )
        return names + [find_column(own, columns) for own in sizes if isinstance(own, str)]

    def _check_original(self, user: str) -> None:
        if "recalibration_" in vars(self):
            raise ValueError(f"{user} would ignore the recalibration. Use the original model.")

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
        rows = Rows.of(X, y, sample_weight, censored=censored)
        point_to_trials(rows)
        return rows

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
        if encoding.ordered or getattr(self, "robust", False):
            predictor = replace(predictor, target=predictor.target.light_tailed())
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
        if predictor.target.links or "bounds" in vars(self):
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


def describe(model: Any) -> Description:
    """Of a fitted model of one target."""
    predictor, found = predictor_of(model), model._describe()
    if changes := vars(model).get("recalibration_"):
        found = replace(found, recalibration=describe_changes(changes))
    name = " and ".join(own.name for own in predictor.encoding.groupings if not own.role)
    if found.held_out or not name:
        return found
    if isinstance(predictor.model, MixedModel):
        remedy = "That includes how a new group differs, which only its own rows can tell."
        return replace(found, held_out=f"a new {predictor.model.outermost}", remedy=remedy)
    return replace(found, held_out=f"a new {name}")


def means_in(
    model: Any, column: str | None, by: str | Sequence[str] | None, of: str | None = None
) -> Means:
    predictor_of(model)
    return model._means(column, [] if by is None else listed(by), of)


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def ends_of(model: Regressor, interval: Interval) -> Callable[[Array], Array]:
    """From cells to the ends of an interval of the mean, or of a tolerance interval."""
    return partial(interval.ends, predictor_of(model), _lines_for(model, interval))


def _lines_for(model: Regressor, interval: Interval) -> Lines:
    lines = None if "recalibration_" in vars(model) else model._lines()
    normal = vars(model).get("likelihood_", "normal") in ("normal", "lognormal")
    interval.check(predictor_of(model), lines, normal and not getattr(model, "robust", False))
    return lines


def _without_terms(model: Regressor, method: str) -> ValueError:
    return ValueError(
        f"{method} does not go with {type(model).__name__}, which is made to predict: it shrinks "
        "effects, so they are biased by design. Fit the question as a formula, with "
        'FormulaRegressor or --formula "y ~ treatment + other".'
    )


def announce_outliers(model: Any, labels: Sequence[str] | None = None) -> None:
    """`labels` name the rows as their file does; by default they are positions."""
    if len(positions := getattr(model, "outliers_", ())):
        level, text = outlier_notice(model, positions if labels is None else labels)
        log.log(level, text, by_position=labels is None)


def outlier_notice(model: Regressor, rows: Iterable[object]) -> tuple[int, str]:
    """The level and the words."""
    names = [str(row) for row in rows]
    shown = ", ".join(names[:_NAMED_ROWS])
    if len(names) > _NAMED_ROWS:
        shown += f" and {len(names) - _NAMED_ROWS} more"
    level, fate = model._fate_of_outliers()
    return level, f"The target looks like a slip in row(s) {shown}. {fate}"


def predictors_of(model: Any) -> list[Predictor]:
    """One for each target. `predictor_of` refuses a model of several."""
    return [predictor_of(own) for own in targets_of(model).values() or [model]]


def held_out_for(model: Regressor, cells: Array, y: Array) -> HeldOut | None:
    """The model's held-out predictions, if these are the rows that it was fitted to."""
    held, sample = model.held_out_, getattr(model, "_sample", None)
    if held is None or sample is None or sample.positions.max() >= len(y):
        return None
    same_y = np.array_equal(y[sample.positions], sample.y)
    # The training rows' words were scored without their own folds.
    kept = [column.kind != "words" for column in model._predictor.encoding.columns]
    same_cells = np.allclose(
        cells[sample.positions][:, kept], sample.cells[:, kept], 1e-9, 0, equal_nan=True
    )
    return held if same_y and same_cells else None


def renumber(model: Any, positions: Array) -> None:
    """Count the training rows as a larger table does, in which they had these positions."""
    for name in ("held_out_", "held_out_known_"):
        if (held := getattr(model, name, None)) is not None:
            setattr(model, name, held._replace(rows=positions[held.rows]))
    if (sample := getattr(model, "_sample", None)) is not None:
        model._sample = sample._replace(positions=positions[sample.positions])
    if "outliers_" in vars(model):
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
