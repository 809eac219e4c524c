"""Several targets: a fitted copy of the estimator for each, and a correlation between them."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.base import clone
from sklearn.metrics import r2_score

from giveortake._core.messages import RowError, log, noting, quoted, speaking_of
from giveortake._core.types import Array
from giveortake._data.cells import unmasked
from giveortake._data.lazy import beside, computed, is_dask, numeric
from giveortake._data.outcomes import (
    filled,
    gaps_as_weights,
    has_several,
    matching_columns,
    target_columns,
)
from giveortake._predictor.correlation import Scores, correlate, root_of
from giveortake.distributions._by_target import find_target

# From fewer rows than this, a correlation is uncertain by over 0.3.
_FEW_COMMON_ROWS = 10

Method = TypeVar("Method", bound=Callable[..., Any])


class OneTargetOnly(ValueError, AttributeError):
    """It is an AttributeError too, as NotFittedError is, so that `hasattr` says no."""


def targets_of(model: Any) -> dict[str, Any]:
    """Each target's own model, or nothing if the model has one target."""
    return getattr(model, "__dict__", {}).get("targets_", {})


def censoring_of(model: Any, rows: Array) -> Array | None:
    """The flags that `fit` was given for held-out rows."""
    sample = getattr(model, "_sample", None)
    if sample is None or not sample.censored.any():
        return None
    return sample.censored[np.searchsorted(sample.positions, rows)]


def r_squared(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """scikit-learn's `score`, for every kind of input that `fit` takes."""
    if targets := targets_of(model):
        columns = zip(targets.values(), matching_columns(y, list(targets), "y"), strict=True)
        scores = [own.score(X, *gaps_as_weights(one, sample_weight)) for own, one in columns]
        return float(np.mean(scores))
    predictions, y, weights = computed(X, {"y": y, "sample_weight": sample_weight}, model.predict)
    weights = None if weights is None else unmasked(numeric(weights))
    return float(r2_score(unmasked(numeric(y)), predictions, sample_weight=weights))


def one_target_only(model: Any, subject: str) -> OneTargetOnly:
    names = list(targets_of(model))
    return OneTargetOnly(
        f"{subject} needs a model of one target, and this model has {quoted(names)}. Take one as "
        f"model.targets_[{names[0]!r}], which can also be saved, or fit with a single --target."
    )


def fit_each(model: Any, fits: Mapping[str, Callable[[Any], Any]]) -> None:
    """Fit a copy of the model for each target, with that target's function, and keep them all."""
    model._forget()
    options = model.get_params(deep=False)
    changes = {}
    if options.get("time_limit"):
        changes["time_limit"] = options["time_limit"] / len(fits)
    if options.get("random_state", 0) is None:  # with one seed, the same rows are held out
        changes["random_state"] = int(np.random.default_rng().integers(2**31))
    own = _options_by_target(model, list(fits))
    targets = {name: clone(model).set_params(**changes, **own[name]) for name in fits}
    for name, fit in fits.items():
        with _speaking_of(name):
            fit(targets[name])
        targets[name].target_name_ = name
    with noting(_joined_notes(targets)) as notes:
        model.correlation_, model.targets_ = _correlation(targets), targets
    model.notes_ = notes
    first = vars(next(iter(targets.values())))
    vars(model).update({k: first[k] for k in ("n_features_in_", "feature_names_in_") if k in first})


def _joined_notes(targets: Mapping[str, Any]) -> list[str]:
    """A note that all targets have stands once, and any other under its target's name."""
    common = set.intersection(*(set(own.notes_) for own in targets.values()))
    lines = (
        text if text in common else f"Target {name!r}: {text}"
        for name, own in targets.items()
        for text in own.notes_
    )
    return list(dict.fromkeys(lines))


def _options_by_target(model: Any, names: list[str]) -> dict[str, dict[str, Any]]:
    """`bounds` and `step` may be dicts by target. One that is left out gets the default."""
    own: dict[str, dict[str, Any]] = {name: {} for name in names}
    for option in ("bounds", "step"):
        given = getattr(model, option, None)
        if isinstance(given, Mapping):
            default = inspect.signature(type(model)).parameters[option].default
            values = {find_target(key, own): value for key, value in given.items()}
            for name in names:
                own[name][option] = values.get(name, default)
    return own


def for_each_target(fit: Method) -> Method:
    """Lets a `fit` that is written for one target take several, and keeps its notes."""

    @functools.wraps(fit)
    def fit_any(self: Any, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not is_dask(X):
            y, args = beside(X, "y", y), tuple(beside(X, "an argument", own) for own in args)
            kwargs = {name: beside(X, name, own) for name, own in kwargs.items()}
        if not has_several(y):
            with noting() as notes:
                fit(self, X, y, *args, **kwargs)
            self.notes_ = notes
            return self
        given = inspect.signature(fit).bind(self, X, y, *args, **kwargs).arguments
        del given["self"]
        fits = {
            name: functools.partial(_fit_one, fit, own, gaps) for name, own, gaps in _apart(given)
        }
        fit_each(self, fits)
        return self

    return cast(Method, fit_any)


def for_one_target(partial_fit: Method) -> Method:
    """Refuses several targets, and adds to the notes."""

    @functools.wraps(partial_fit)
    def fit_more(self: Any, X: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
        if targets_of(self):
            raise one_target_only(self, "partial_fit")
        if has_several(y):
            raise ValueError("partial_fit takes one target. Use a model for each column of y.")
        with noting(vars(self).get("notes_", ())) as notes:
            partial_fit(self, X, y, *args, **kwargs)
        self.notes_ = notes
        return self

    return cast(Method, fit_more)


def _fit_one(fit: Callable[..., Any], arguments: dict[str, Any], n_gaps: int, model: Any) -> None:
    with noting() as notes:
        if n_gaps:
            log.info("The target has %s gap(s), and learns from the other rows.", f"{n_gaps:,}")
        fit(model, **arguments)
    model.notes_ = notes


def _apart(given: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], int]]:
    """Each target's name, its own arguments of `fit`, and how many gaps it is known to have."""
    columns = target_columns(given["y"])
    names = list(columns)
    roles = [role for role in ("censored", "y_std") if given.get(role) is not None]
    matching = {role: matching_columns(given[role], names, role) for role in roles}
    for at, name in enumerate(names):
        own = given | {role: matching[role][at] for role in roles}
        own["y"], own["sample_weight"] = gaps_as_weights(columns[name], given.get("sample_weight"))
        if "censored" in roles:
            own["censored"] = filled(own["censored"])
        in_memory = isinstance(columns[name], np.ndarray)
        yield name, own, int(np.isnan(columns[name]).sum()) if in_memory else 0


@contextmanager
def _speaking_of(name: str) -> Iterator[None]:
    """Put the target's name on errors and notices."""
    prefix = f"Target {name!r}: "
    try:
        with speaking_of(prefix):
            yield
    except RowError as error:
        raise RowError(prefix + error.template, error.row) from None
    except ValueError as error:
        raise ValueError(f"{prefix}{error}") from error


def _correlation(targets: Mapping[str, Any]) -> Array:
    scores = {
        name: Scores.of(held, censoring_of(model, held.rows))
        for name, model in targets.items()
        if (held := model.held_out_) is not None and len(held.rows)
    }
    pairs = np.eye(len(targets))
    for (i, first), (j, second) in itertools.combinations(enumerate(targets), 2):
        n_rows = 0
        if first in scores and second in scores:
            pairs[i, j], n_rows = correlate(scores[first], scores[second])
            pairs[j, i] = pairs[i, j]
        if n_rows < _FEW_COMMON_ROWS:
            log.warning(
                "Only %d held-out row(s) have both %r and %r, so the correlation of their draws "
                "is a guess.",
                *(n_rows, first, second),
            )
    root = root_of(pairs)
    return root @ root.T
