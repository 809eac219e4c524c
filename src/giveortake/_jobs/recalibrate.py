"""Recalibrating a model on a table file of any size."""

from __future__ import annotations

from functools import partial
from typing import Any

from giveortake._core.messages import log
from giveortake._core.types import FilePath
from giveortake._estimators.recalibration import RECALIBRATION_ROWS
from giveortake._jobs.changes import changed_by, given_to
from giveortake._jobs.samples import sample_table
from giveortake._jobs.tables import Outcome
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
    change = partial(_recalibrated, client=client)
    return changed_by(model, change, table, output, target, censored)


def _recalibrated(model: Any, source: TableSource, outcome: Outcome, client: Any) -> Any:
    sample = sample_table(model, source, RECALIBRATION_ROWS, client, outcome)
    if len(sample.frame) < sample.n_rows:
        sizes = f"{len(sample.frame):,}", f"{sample.n_rows:,}"
        log.info("Using an even sample of %s of %s rows.", *sizes)
    return given_to(model.recalibrate, source, sample, outcome)
