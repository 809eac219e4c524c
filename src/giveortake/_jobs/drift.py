"""Drift, for rows in memory, in a Dask collection or in a table file of any size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from giveortake._core.messages import find_column, log, quoted
from giveortake._core.types import Array
from giveortake._core.wrappers import transformed, unwrapped
from giveortake._data.dependence import Dependence
from giveortake._data.lazy import is_dask
from giveortake._data.partitions import map_partitions
from giveortake._data.profile import subjects_in
from giveortake._data.survey import infinite
from giveortake._data.table import as_table
from giveortake._estimators.base import predictor_of
from giveortake._estimators.conformal.regressor import ConformalRegressor
from giveortake._estimators.several import targets_of
from giveortake._estimators.wrappers import sources
from giveortake._inspect.drift import STILL, Comparison, Move
from giveortake._inspect.explain import training_profile
from giveortake._jobs.samples import TableSample, is_table, merged, sample_table, thinned
from giveortake._jobs.tables import open_table
from giveortake._predictor.predictor import Predictor

# So many rows place a share to within a tenth of the least move that raises an alarm.
_ROWS, _LEAST_ROWS, _CELLS = 20_000, 2_000, 10_000_000
_NOTED_EFFECT = 1.5
_SCHEMA = {"column": pl.String, "score": pl.Float64, "drifted": pl.Boolean, "reason": pl.String}


def drift(
    model: Any,
    X: Any,
    *,
    ignore: str | Iterable[str] = (),
    independent: bool = False,
    client: Any = None,
) -> pl.DataFrame:
    """Which inputs have moved since training. It needs no targets, and no training rows.

    It compares each column's values, gaps and levels, and the relations between columns. A move
    must be both large and beyond chance, so any number of ordinary rows raises no alarm.

    Parameters
    ----------
    model : fitted giveortake estimator, or a Pipeline that ends in one
    X : new rows; or a path, or the result of `scan_table`
        Of more than 20,000 rows, an even sample is kept as they stream past.
    ignore : str or list of str, optional
        Columns that are expected to move, such as a date.
    independent : bool, default False
        Count every row in full, also where rows share a subject or an input moves slowly.
    client : dask.distributed.Client, optional
        The cluster that reads a file.

    Returns
    -------
    polars.DataFrame
        "column"; "score", its largest move over the limit for an alarm; "drifted", whether that
        is 1 or more; and "reason", which says what moved, if it is. Largest first. Columns that
        the model leaves out, that name subjects or that give a forecast's time are not listed.

    Examples
    --------
    >>> from giveortake import BayesianLinearRegressor
    >>> X = np.random.default_rng(0).normal(size=(600, 3))
    >>> model = BayesianLinearRegressor().fit(X[:300, :2], X[:300, 2])
    >>> drift(model, X[300:, :2] + [0, 1]).select("column", "drifted").rows()
    [('x1', True), ('x0', False)]
    """
    inner, steps = unwrapped(model)
    if isinstance(inner, ConformalRegressor):
        check_is_fitted(inner)
        inner, more = unwrapped(inner.estimators_[0])
        steps = [*steps, *more]
    if targets := targets_of(inner):  # they share their inputs; take the one with fewest gaps
        inner = max(targets.values(), key=lambda own: predictor_of(own).encoding.n_rows)
    predictor = predictor_of(inner)
    names = sources(predictor.encoding, steps)
    ignore = [ignore] if isinstance(ignore, str) else ignore
    ignored = {find_column(name, list(dict.fromkeys(names))) for name in ignore}
    clocks = [c.name for c in predictor.encoding.numbers if c.clock and c.name not in ignored]
    if clocks:
        log.info("The time of a forecast moves on, so %s is not compared.", quoted(clocks))
        ignored |= set(clocks)
    size = max(min(_ROWS, _CELLS // len(names)), _LEAST_ROWS)
    if is_table(X):
        if steps:
            raise ValueError("A Pipeline takes rows in memory. Open the file with read_table.")
        sample = sample_table(inner, open_table(X), size, client)
        cells, n_rows = _cells(predictor, sample.frame), sample.n_rows
    elif client is not None:
        raise ValueError("client reads files, so it does not go with rows in memory.")
    else:
        cells, n_rows = _sampled(predictor, transformed(steps, X), size)
    if not n_rows:
        raise ValueError("There are no rows to compare with the training rows.")
    if (endless := np.isinf(cells).any(0)).any():
        raise infinite(names[endless.argmax()])
    if len(cells) < n_rows:
        log.info("Compared an even sample of %s of %s rows.", f"{len(cells):,}", f"{n_rows:,}")
    encoding, profile = predictor.encoding, training_profile(predictor)
    watched = [
        index
        for index, column in enumerate(encoding.columns)
        if not (column.ignored or column.grouping or names[index] in ignored)
    ]
    dependence = profile.dependence
    if dependence is None and subjects_in(encoding):  # as in the file of an earlier release
        dependence = Dependence.of(cells, n_rows, subjects_in(encoding))
        dependence = dependence and replace(dependence, span=np.ones(len(names)))
    effects = np.ones((2, len(names)))
    if dependence and not independent:
        effects[:] = dependence.design_effects(cells, n_rows)
    worth = np.maximum(np.array([[encoding.n_rows], [n_rows]]) / effects, 1)
    worth[1] = np.minimum(worth[1], len(cells))
    if repeating := [index for index in watched if effects[1, index] > _NOTED_EFFECT]:
        log.info(
            "Rows seem to share a subject or to move slowly in %s, so the new ones count as few as "
            "%.0f independent rows. independent=True (--independent) counts them all.",
            quoted(dict.fromkeys(names[index] for index in repeating)),
            worth[1, repeating].min(),
        )
    comparison = Comparison(encoding, profile, cells, worth, predictor.profile is not None)
    return _table(comparison.moves(watched), names)


def _cells(predictor: Predictor, X: Any) -> Array:
    """With a number of its own for each subject, new ones included."""
    encoding, cells = predictor.encoding, np.array(predictor.read(X))
    given = encoding.align(as_table(X, min_rows=0, infer=False), predictor.owner)
    for at in subjects_in(encoding):
        labels = given.series(at).cast(pl.String)
        cells[:, at] = np.where(labels.is_null(), np.nan, labels.hash().to_numpy() >> 12)
    return cells


def _table(moves: dict[int, Move], names: list[str]) -> pl.DataFrame:
    largest = {names[index]: STILL for index in moves}
    for index, move in moves.items():
        largest[names[index]] = max(largest[names[index]], move)
    lines = [
        (name, float(score), bool(score >= 1), reason if score >= 1 else None)
        for name, (score, reason) in largest.items()
    ]
    table = pl.DataFrame(lines, _SCHEMA, orient="row")
    return table.sort("score", descending=True, maintain_order=True)


def _sampled(predictor: Predictor, X: Any, size: int) -> tuple[Array, int]:
    """The cells of an even sample, and the number of rows. A Dask partition is read at a time."""
    width = len(predictor.encoding.columns)
    if is_dask(X):
        lazy: Any = map_partitions(partial(_cells, predictor), X, width)
        blocks: Iterable[Array] = (block.compute() for block in lazy.to_delayed().ravel())
    else:
        blocks = [_cells(predictor, X)]

    def parts() -> Iterator[TableSample]:
        start = 0
        for block in blocks:
            yield thinned(pl.DataFrame(block, orient="row"), start + np.arange(len(block)), size)
            start += len(block)

    sample = merged(parts(), size)
    return sample.frame.to_numpy(order="c"), sample.n_rows
