"""What every fitted estimator offers once it is in use: recalibration, and a view for notebooks."""

from __future__ import annotations

import copy
import html
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array
from giveortake._data.lazy import computed, numeric
from giveortake._data.rows import Rows, Sample, censoring_for, numbers_for
from giveortake._data.sampling import even_sample
from giveortake._data.table import as_table
from giveortake._metrics import evaluate
from giveortake._predictor.predictor import Predictor
from giveortake._predictor.recalibrate import (
    PREDICTION,
    Correction,
    Fresh,
    Recalibrated,
    fit_correction,
    uncorrected,
)
from giveortake._targets.links import Step
from giveortake._targets.target import check_rows
from giveortake.distributions._mixture import components

RECALIBRATION_ROWS = 5_000
"""So many rows fix a 90% interval's coverage to within a point."""
_LEAST_ROWS = 5
# A row is a slip if it lies so many robust standard deviations out, and such rows are this rare.
_WILD, _WILD_SHARE = 10.0, 0.02
_SHOWN_COLUMNS = 30


class InProduction:
    """For an estimator that holds a predictor."""

    _predictor: Predictor
    recalibration_: dict[str, Any]

    def recalibrate(self, X: Any, y: ArrayLike, *, censored: ArrayLike | None = None) -> Self:
        """A new model, whose bias and spread are corrected on fresh labelled rows.

        Nothing is refitted, and this model stays as it is. From about 30 rows the correction may
        depend on the prediction, or on an input, where the rows show that it should. It replaces
        any earlier correction. Coefficients and leaderboards still describe the original fit.

        Parameters
        ----------
        X, y : rows that the model has not seen, like those that it will now meet
        censored : array-like of shape (n,), optional
            −1 where the truth is below y, and +1 where it is above.

        Returns
        -------
        estimator
            Its `recalibration_` is a dict of what changed on these rows: "rows"; "shift", of the
            mean; "stretch", of the 90% interval; "depends_on"; and "before" and "after", the scores of
            `evaluate`.

        Examples
        --------
        >>> from giveortake import BayesianLinearRegressor
        >>> x, noise = np.random.default_rng(0).normal(size=(2, 400, 1))
        >>> model = BayesianLinearRegressor().fit(x[:200], (x + noise)[:200, 0])
        >>> fixed = model.recalibrate(x[200:], (5 + x + 3 * noise)[200:, 0])
        >>> round(fixed.recalibration_["shift"]), round(fixed.recalibration_["stretch"])
        (5, 3)
        """
        check_is_fitted(self)
        X, y, censored = computed(X, {"y": y, "censored": censored})
        predictor = self._predictor
        sample = _fresh_sample(predictor, X, y, censored)
        corrected = _corrected(predictor, sample, inferred_step=getattr(self, "step", 0) == "auto")
        other = copy.deepcopy(self, {id(predictor): corrected})
        other._predictor = corrected
        # They were predicted without the correction.
        vars(other).update(held_out_=None, _sample=None)
        vars(other).pop("held_out_known_", None)
        if hasattr(other, "step_"):
            other.step_ = corrected.target.step
        other.recalibration_ = _changes(predictor, corrected, sample)
        log.info("%s", describe_changes(other.recalibration_))
        return other

    def _repr_html_(self) -> str:
        """For notebooks: scikit-learn's diagram and, once fitted, what the model found."""
        diagram = estimator_html_repr(self)
        return diagram + _summary(self) if hasattr(self, "_predictor") else diagram

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        bundle = {"text/plain": repr(self)}
        if get_config()["display"] == "diagram":
            bundle["text/html"] = self._repr_html_()
        return bundle


def describe_changes(changes: dict[str, Any]) -> str:
    before, after = changes["before"], changes["after"]
    depends = ""
    if changes["depends_on"]:
        depends = f" The correction depends on {', '.join(changes['depends_on'])}."
    return (
        f"Recalibrated on {changes['rows']:,} rows: predictions move by {changes['shift']:+.3g} on "
        f"average, and error bars are {changes['stretch']:.3g} times as wide.{depends} The 90% "
        f"interval held for {before['coverage']:.0%} of these rows, and now for "
        f"{after['coverage']:.0%}; CRPS goes from {before['crps']:.3g} to {after['crps']:.3g}."
    )


def _fresh_sample(predictor: Predictor, X: Any, y: Any, censored: Any) -> Sample:
    cells = predictor.read(X)
    y = numbers_for("y", numeric(y), len(cells))
    flags = censoring_for(censored, len(y))
    if flags is None:
        flags = np.zeros(len(y), np.int8)
    if (n_exact := np.count_nonzero(flags == 0)) < _LEAST_ROWS:
        raise ValueError(
            f"Recalibration needs at least {_LEAST_ROWS} rows with a known target; got {n_exact}."
        )
    if predictor.encoding.has_seen(len(y), y.mean()) and not predictor.is_extrapolating(cells).any():
        log.warning(
            "These look like the rows that the model was fitted to. Recalibrating on them makes "
            "the error bars too narrow."
        )
    positions = np.arange(len(y))
    limits = [link for link in predictor.target.links if not isinstance(link, Step)]
    check_rows(limits, Rows(as_table(cells), y, None, positions, len(y), flags))
    kept = even_sample(len(y), RECALIBRATION_ROWS)
    if len(kept) < len(y):
        log.info("Using an even sample of %s of %s rows.", f"{len(kept):,}", f"{len(y):,}")
    return Sample(cells, y, np.ones(len(y)), positions, flags).take(kept)


def _corrected(predictor: Predictor, sample: Sample, inferred_step: bool) -> Predictor:
    target, step = predictor.target, predictor.target.link(Step)
    if step is not None and inferred_step and step.impossible(sample.y[sample.censored == 0]).any():
        log.warning("The target is no longer %s, so predictions are not either.", step.rule())
        target = replace(target, links=[link for link in target.links if link is not step])
    elif step is not None:
        table = as_table(sample.cells)
        check_rows([step], Rows(table, sample.y, None, sample.positions, 0, sample.censored))
    model = uncorrected(predictor.model)
    features = predictor.encoding.encode(sample.cells)
    latent = model.predict(features)
    observed = target.observe(sample.y, sample.censored)
    errors = np.where(observed.open, np.nan, observed.value - latent.mean())
    wild = _wild(errors) & _wild(errors / np.subtract(*latent.interval(0.5)))
    if np.count_nonzero(wild) > max(_WILD_SHARE * len(wild), 1) or len(wild) < 2 * _LEAST_ROWS:
        wild[:] = False
    if wild.any():
        values = quoted(sample.y[wild].tolist())
        log.warning("Left out %d row(s) whose target looks like a slip: %s.", wild.sum(), values)
    kept = np.flatnonzero(~wild)
    added = np.zeros(len(kept))
    if predictor.support is not None and predictor.support.variance:
        added = predictor.support.ignorance(sample.cells[kept])
    fresh = Fresh(components(latent[kept]), features[kept], observed.take(kept), added)
    correction = fit_correction(fresh, predictor.encoding.used)
    return replace(predictor, model=Recalibrated(model, correction), target=target)


def _wild(errors: Array) -> Array:
    if np.isnan(errors).all():
        return np.zeros(len(errors), bool)
    distances = np.abs(errors - np.nanmedian(errors))
    # Of normal errors, 80% lie within 1.28 standard deviations.
    return distances > _WILD * np.nanquantile(distances, 0.8) / 1.28


def _changes(before: Predictor, after: Predictor, sample: Sample) -> dict[str, Any]:
    assert isinstance(after.model, Recalibrated)
    old, new = before.dist(sample.cells), after.dist(sample.cells)
    old_width, new_width = (np.subtract(*dist.interval(0.9)).mean() for dist in (old, new))
    return {
        "rows": len(sample.y),
        "shift": float(np.mean(new.mean() - old.mean())),
        "stretch": float(new_width / old_width) if old_width else 1.0,
        "depends_on": _dependencies(after.model.correction, after),
        "before": evaluate(old, sample.y, censored=sample.censored),
        "after": evaluate(new, sample.y, censored=sample.censored),
    }


def _dependencies(correction: Correction, predictor: Predictor) -> list[str]:
    terms = [*correction.terms.tolist(), *([PREDICTION] if correction.tilt else [])]
    features = predictor.encoding.features
    names = ["the prediction" if at == PREDICTION else features[at].column for at in terms]
    return list(dict.fromkeys(names))


def _summary(model: Any) -> str:
    encoding = model._predictor.encoding
    target = getattr(model, "target_name_", "the target")
    sentences = [f"Predicts {target}; fitted to {encoding.n_rows:,} rows."]
    if hasattr(model, "recalibration_"):
        sentences.append(describe_changes(model.recalibration_))
    parts = [f"<p>{html.escape(sentence)}</p>" for sentence in sentences]
    fitted = getattr(model, "best_estimator_", model)
    found = fitted.summary() if hasattr(fitted, "summary") else getattr(model, "leaderboard_", None)
    if found is not None:
        parts.append(_table(found.columns, found.rows()))
    columns = [(column.name, column.describe()) for column in encoding.columns]
    parts.append(_table(["column", "in the training rows"], columns))
    return f"<div>{''.join(parts)}</div>"


def _table(headings: list[str], rows: list[Any]) -> str:
    def line(tag: str, cells: Any) -> str:
        texts = (f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows[:_SHOWN_COLUMNS])
    more = f"<p>The first {_SHOWN_COLUMNS} of {len(rows):,}.</p>"
    return f"<table>{line('th', headings)}{body}</table>{more if len(rows) > _SHOWN_COLUMNS else ''}"
