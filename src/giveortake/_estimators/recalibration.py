"""Correcting a fitted estimator on fresh rows."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from giveortake._core.messages import log, noting, quoted
from giveortake._core.types import Array
from giveortake._data.lazy import computed, numeric
from giveortake._data.outcomes import matching_columns
from giveortake._data.rows import Rows, Sample, censoring_for, numbers_for
from giveortake._data.sampling import even_sample
from giveortake._data.table import as_table
from giveortake._estimators.several import targets_of
from giveortake._families.family import Shared
from giveortake._metrics import evaluate
from giveortake._predictor.correction import PREDICTION, Correction
from giveortake._predictor.draws import Copula
from giveortake._predictor.predictor import Predictor
from giveortake._predictor.recalibrate import Fresh, fit_correction
from giveortake._targets.limits import is_auto
from giveortake._targets.links import Bounds, Link, Log, Step
from giveortake._targets.target import Target, check_rows
from giveortake.distributions._mixture import components

RECALIBRATION_ROWS = 5_000
"""So many rows fix a 90% interval's coverage to within a point."""
_LEAST_ROWS = 5
# A row is an outlier if it lies so many robust standard deviations out, and such rows are this
# rare.
_WILD, _WILD_SHARE = 10.0, 0.02


def recalibrated(model: Any, X: Any, y: Any, censored: Any) -> Any:
    """As `Regressor.recalibrate` describes."""
    check_is_fitted(model)
    X, y, censored = computed(X, {"y": y, "censored": censored})
    if targets := targets_of(model):
        return with_targets(model, _each_recalibrated(targets, X, y, censored))
    predictor = model._predictor
    with noting(vars(model).get("notes_", ())) as notes:
        sample = _fresh_sample(predictor, X, y, censored)
        if is_auto(getattr(model, "target_transform", None)):
            sample = _within_logarithm(sample, predictor.target.link(Log))
        known = allowing(model, predictor.target, sample)
        plain = replace(predictor, target=known, correction=None)
        correction = _correction(plain, sample, forecast=model._timed)
    corrected = replace(plain, correction=correction)
    other = copy.deepcopy(model, {id(predictor): corrected})
    other._predictor = corrected
    # They were predicted without the correction.
    vars(other).update(held_out_=None, _sample=None, notes_=notes)
    vars(other).pop("held_out_known_", None)
    if "step_" in vars(other):
        other.bounds_, other.step_ = corrected.target.bounds, corrected.target.step
    other.recalibration_ = _changes(predictor, corrected, sample)
    target = getattr(model, "target_name_", "the model")
    log.info("%s", describe_changes(other.recalibration_, target))
    return other


def with_targets(model: Any, changed: dict[str, Any]) -> Any:
    """A copy of a model of several targets, in which some have a new model."""
    replaced = {id(model.targets_[name]): own for name, own in changed.items()}
    return copy.deepcopy(model, replaced)


def describe_changes(changes: dict[str, Any], target: str = "the model") -> str:
    before, after = changes["before"], changes["after"]
    depends = ""
    if changes["depends_on"]:
        depends = f" The correction depends on {', '.join(changes['depends_on'])}."
    return (
        f"Recalibrated {target} on {changes['rows']:,} rows: predictions move by "
        f"{changes['shift']:+.3g} on average, and error bars are {changes['stretch']:.3g} times "
        f"as wide.{depends} The 90% interval held for {before['coverage']:.0%} of these rows, and "
        f"now for {after['coverage']:.0%}; CRPS goes from {before['crps']:.3g} to "
        f"{after['crps']:.3g}."
    )


def _each_recalibrated(targets: dict[str, Any], X: Any, y: Any, censored: Any) -> dict[str, Any]:
    names, table, models = list(targets), as_table(X, infer=False), {}
    given = matching_columns(y, names, "y"), matching_columns(censored, names, "censored")
    for name, values, flags in zip(names, *given, strict=True):
        values = numbers_for("y", values, table.n_rows, allow_gaps=True)
        rows = np.flatnonzero(~np.isnan(values))
        flags = None if flags is None else np.nan_to_num(np.broadcast_to(flags, len(values)))[rows]
        models[name] = targets[name].recalibrate(table[rows], values[rows], censored=flags)
    return models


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
    seen = predictor.encoding.has_seen(len(y), y.mean())
    if seen and not predictor.encoding.is_extrapolating(cells).any():
        log.warning(
            "These look like the rows that the model was fitted to. Recalibrating on them makes "
            "the error bars too narrow."
        )
    kept = even_sample(len(y), RECALIBRATION_ROWS)
    if len(kept) < len(y):
        log.info("Using an even sample of %s of %s rows.", f"{len(kept):,}", f"{len(y):,}")
    return Sample(cells, y, np.ones(len(y)), np.arange(len(y)), flags).take(kept)


def _within_logarithm(sample: Sample, link: Log | None) -> Sample:
    """A log scale cannot give way, so values that it lacks count as non-detects."""
    lacking = np.zeros(len(sample.y), bool) if link is None else link.impossible(sample.y)
    if not lacking.any() or np.count_nonzero(~lacking) < _LEAST_ROWS:
        return sample
    least = sample.y[~lacking].min()
    log.warning(
        "The model's log scale cannot give %d of these values, so they count as below %g. To "
        "predict such values, fit again with them, or with target_transform=None (--no-log).",
        *(lacking.sum(), least),
    )
    flags = np.where(lacking, -1, sample.censored).astype(np.int8)
    return sample._replace(y=np.where(lacking, least, sample.y), censored=flags)


def allowing(model: Any, target: Target, sample: Sample) -> Target:
    """A step or bounds that were only inferred give way to rows that contradict them."""
    links, exact = list(target.links), sample.y[sample.censored == 0]
    options: dict[str, Link | None] = {"step": target.link(Step), "bounds": target.link(Bounds)}
    for option, link in options.items():
        inferred = is_auto(getattr(model, option, None))
        if link is not None and inferred and link.impossible(exact).any():
            log.warning("The target is no longer %s, so predictions are not either.", link.rule())
            links.remove(link)
    table = as_table(sample.y[:, None])
    check_rows(links, Rows(table, sample.y, None, sample.positions, len(sample.y), sample.censored))
    return replace(target, links=links)


def _correction(predictor: Predictor, sample: Sample, forecast: bool) -> Correction:
    features = predictor.encoding.encode(sample.cells)
    latent = predictor.model.predict(features)
    observed = predictor.target.observe(
        sample.y, sample.censored, predictor.target.sizes(sample.cells)
    )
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
    dense, grouped = Copula.of(predictor, sample.cells[kept]).shared
    # Later rows meet the same errors of the fitted function, unless they are later in time.
    ties = Shared(dense if forecast else dense[:, :0], grouped)
    fresh = Fresh(
        components(latent[kept]),
        features[kept],
        observed.take(kept),
        added,
        ties,
        may_narrow=not (forecast or predictor.encoding.groupings),
        may_vary=not (forecast or predictor.encoding.ordered),
        may_stretch=not predictor.encoding.ordered,
    )
    return fit_correction(fresh, predictor.encoding.used)


def _wild(errors: Array) -> Array:
    if np.isnan(errors).all():
        return np.zeros(len(errors), bool)
    distances = np.abs(errors - np.nanmedian(errors))
    # Of normal errors, 80% lie within 1.28 standard deviations.
    return distances > _WILD * np.nanquantile(distances, 0.8) / 1.28


def _changes(before: Predictor, after: Predictor, sample: Sample) -> dict[str, Any]:
    assert after.correction is not None
    old, new = before.dist(sample.cells), after.dist(sample.cells)
    old_width, new_width = (np.subtract(*dist.interval(0.9)).mean() for dist in (old, new))
    return {
        "rows": len(sample.y),
        "shift": float(np.mean(new.mean() - old.mean())),
        "stretch": float(new_width / old_width) if old_width else 1.0,
        "depends_on": _dependencies(after.correction, after),
        "before": evaluate(old, sample.y, censored=sample.censored),
        "after": evaluate(new, sample.y, censored=sample.censored),
    }


def _dependencies(correction: Correction, predictor: Predictor) -> list[str]:
    terms = [*correction.terms.tolist(), *([PREDICTION] if correction.tilt else [])]
    features = predictor.encoding.features
    names = ["the prediction" if at == PREDICTION else features[at].column for at in terms]
    return list(dict.fromkeys(names))
