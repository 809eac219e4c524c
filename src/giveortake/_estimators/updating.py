"""Giving a forecaster later rows, without a refit."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from giveortake._core.messages import RowError, log, noting
from giveortake._core.types import Array
from giveortake._data.cells import as_labels
from giveortake._data.columns import NumberColumn, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._data.lazy import computed
from giveortake._data.outcomes import gaps_as_weights, matching_columns
from giveortake._data.rows import Rows, Sample
from giveortake._data.table import Table, as_table
from giveortake._estimators.frontier import Frontier, written
from giveortake._estimators.recalibration import allowing, with_targets
from giveortake._estimators.several import targets_of
from giveortake._families.family import Model
from giveortake._families.series.family import announce_jumps
from giveortake._families.series.model import SeriesModel
from giveortake._families.series.updating import filtered_on, map_series
from giveortake._predictor.predictor import Predictor

# Once a forecaster has been given this share of its history again, a refit is due.
_STALE = 0.5


def frontier_of(model: Any) -> Frontier:
    check_is_fitted(model)
    if not getattr(model, "_timed", False):
        raise ValueError('This needs a forecaster: the default model with cv="time" (--time).')
    if (found := vars(model).get("_frontier")) is None:
        raise ValueError(
            "This forecaster does not know where its series end: no input gives it the time, or an "
            "earlier release saved it. Fit it again, with --time."
        )
    return found


def future_rows(model: Any, ahead: int) -> pl.DataFrame:
    own = next(iter(targets_of(model).values()), model)
    return frontier_of(own).following(own._predictor.encoding, ahead)


def updated(model: Any, X: Any, y: Any, sample_weight: Any, censored: Any) -> Any:
    """As `AutoRegressor.update` describes."""
    X, y, sample_weight, censored = computed(
        X, {"y": y, "sample_weight": sample_weight, "censored": censored}
    )
    if targets := targets_of(model):
        names = list(targets)
        given = zip(
            names,
            matching_columns(y, names, "y"),
            matching_columns(censored, names, "censored"),
            strict=True,
        )
        each = {
            name: updated(
                targets[name],
                X,
                *gaps_as_weights(values, sample_weight),
                flags if flags is None else np.nan_to_num(flags),
            )
            if np.isfinite(values).any()
            else targets[name]
            for name, values, flags in given
        }
        return with_targets(model, each)
    frontier, old = frontier_of(model), model._predictor
    with noting(model.notes_) as notes:
        rows = Rows.of(as_table(X, infer=False), y, sample_weight, censored=censored)
        rows = replace(rows, table=old.encoding.align(rows.table, old.owner))
        known = replace(old, encoding=_with_series(old.encoding, rows.table))
        sample = rows.pick(known.table(rows.table), np.arange(len(rows.y)))
        _check_later(frontier, known.encoding, sample)
        known = replace(known, target=allowing(model, known.target, sample))
        if known.target.rate:
            sample = sample.take(np.flatnonzero(known.target.sizes(sample.cells)))
        # Rows without weights count as a typical training row did.
        weights = sample.weights / (1.0 if sample_weight is None else frontier.weight)
        predictor = _filtered(known, sample, weights) if len(sample.y) else known
    n_series = len(np.unique(frontier.places(known.encoding, sample.cells)[0]))
    log.info("Took in %s later row(s) of %s series.", f"{len(sample.y):,}", f"{n_series:,}")
    other = copy.copy(model)
    later = frontier.after(predictor.encoding, sample.cells)
    vars(other).update(_predictor=predictor, _frontier=later, notes_=notes)
    other.bounds_, other.step_ = predictor.target.bounds, predictor.target.step
    return other


def _with_series(encoding: Encoding, table: Table) -> Encoding:
    """With a level for each new name of a series. No feature is added, and none moves."""
    columns = list(encoding.columns)
    for at, column in enumerate(columns):
        if isinstance(column, TextColumn) and column.grouping:
            labels = as_labels(table.kinds[at], table.columns[at])
            cells = column.values("text", labels)
            first = np.unique(cells, return_index=True)[1]
            columns[at] = column.with_levels(
                [labels.levels[labels.codes[row]] for row in first[cells[first] < 0]]
            )
    return replace(encoding, columns=columns)


def _check_later(frontier: Frontier, encoding: Encoding, sample: Sample) -> None:
    labels, times = frontier.places(encoding, sample.cells)
    for row in np.flatnonzero(np.isnan(labels + times))[:1]:
        raise RowError(
            "Row {row} lacks its time, or the name of its series.", sample.positions[row]
        )
    early = np.flatnonzero(times <= frontier.ends(encoding, labels) + 1e-6 * frontier.step)
    for row in early[:1]:
        named = [
            f"{own.name} {written(own, sample.cells[[row], at])[0]}"
            for at, own in enumerate(encoding.columns)
            if own.grouping or own.clock
        ]
        raise RowError(
            f"Row {{row}} ({', '.join(named)}) is no later than what the model has seen of its "
            f"series, as are {len(early) - 1:,} more. Give only new rows, or fit again.",
            sample.positions[row],
        )


def _filtered(predictor: Predictor, sample: Sample, weights: Array) -> Predictor:
    encoding, target = predictor.encoding, predictor.target
    features = encoding.encode(sample.cells)
    observed = target.observe(sample.y, sample.censored, target.sizes(sample.cells))
    values, series = observed.value, []
    if observed.open.any() and not target.rate:  # a limit counts as the mean of what lies past it
        dist = predictor.model.predict(features)
        within = observed.given_normal(dist.mean(), dist.std())
        values = np.where(observed.open, dist.mean() + dist.std() * within.mean, values)

    def change(part: SeriesModel, added: Array | float) -> Model:
        series.append(filtered_on(part, features, values - added, weights))
        return series[-1][0]

    model = map_series(predictor.model, change, features)
    if not series:
        raise ValueError("The history was too short or too wide for a series model. Fit it again.")
    (first, n_jumps), columns = series[0], list(encoding.columns)
    announce_jumps(n_jumps)
    if first.history.times.max() > (1 + _STALE) * first.dial.span:
        log.warning("The history has grown by over half since the fit. A refit would learn more.")
    for at, column in enumerate(columns):
        if isinstance(column, NumberColumn) and column.clock:
            columns[at] = replace(column, high=max(column.high, float(sample.cells[:, at].max())))
    return replace(predictor, model=model, encoding=replace(encoding, columns=columns))
