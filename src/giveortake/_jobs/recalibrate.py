"""Recalibrating a model on a table file of any size."""

from __future__ import annotations

from typing import Any

from giveortake._core.messages import RowError, find_column, log
from giveortake._core.types import FilePath
from giveortake._estimators.base import predictor_of
from giveortake._estimators.recalibration import RECALIBRATION_ROWS, with_targets
from giveortake._estimators.several import targets_of
from giveortake._jobs.samples import observations, outcome_of, sample_table
from giveortake._jobs.tables import check_outputs, open_table, row_labels
from giveortake._tables.source import TableSource


def recalibrate_table(
    model: Any,
    table: Any,
    output: FilePath | None = None,
    *,
    target: str | None = None,
    censored: str | None = None,
    client: Any = None,
) -> Any:
    """`model.recalibrate` on the rows of a table file, folder or glob, in bounded memory.

    Parameters
    ----------
    model : fitted giveortake estimator with `predict_dist`
    table : path or the result of `scan_table`
    output : path, optional
        Where to save the new model.
    target, censored : str, optional
        By default, the columns that `fit_table` was given. Of several targets, all are corrected
        unless one is named.
    client : dask.distributed.Client, optional

    Returns
    -------
    estimator
        The new model.
    """
    source = open_table(table)
    check_outputs([output], source.files)
    if targets := targets_of(model):
        chosen = list(targets) if target is None else [find_column(target, list(targets))]
        if censored is not None and len(chosen) > 1:
            raise ValueError("--censored flags one target. Choose it with --target.")
        each = {
            name: _recalibrated(targets[name], source, name, censored, client) for name in chosen
        }
        corrected = with_targets(model, each)
    else:
        corrected = _recalibrated(model, source, target, censored, client)
    if output is not None:
        corrected.save(output)
    return corrected


def _recalibrated(
    model: Any, source: TableSource, target: str | None, censored: str | None, client: Any
) -> Any:
    predictor_of(model)
    outcome = outcome_of(model, source, target, censored)
    sample = sample_table(model, source, RECALIBRATION_ROWS, client, outcome)
    if len(sample.frame) < sample.n_rows:
        sizes = f"{len(sample.frame):,}", f"{sample.n_rows:,}"
        log.info("Using an even sample of %s of %s rows.", *sizes)
    y, flags = observations(sample, outcome)
    try:
        return model.recalibrate(sample.frame, y, censored=flags)
    except RowError as error:
        label = row_labels(source, sample.positions[[int(error.row)]])[0]
        raise ValueError(f"{source.label}: {RowError(error.template, label)}") from None
