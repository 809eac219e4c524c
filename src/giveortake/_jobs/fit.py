"""Fitting a model to a table file of any size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.atomic import atomic_write
from giveortake._core.messages import find_column, log, noting, quoted
from giveortake._core.types import Array, FilePath
from giveortake._data.partitions import Partitions
from giveortake._data.rows import Stream
from giveortake._data.training import MEMORY_ROWS
from giveortake._estimators.base import (
    Regressor,
    announce_outliers,
    describe,
    predictor_of,
    renumber,
)
from giveortake._estimators.several import fit_each, targets_of
from giveortake._jobs.evaluate import report_page
from giveortake._jobs.roles import Roles
from giveortake._jobs.samples import sample_rows
from giveortake._jobs.tables import (
    FLAGS,
    Outcome,
    check_model_name,
    check_outputs,
    naming_rows,
    open_table,
    row_labels,
    windows,
)
from giveortake._report.curve_words import effective_doses
from giveortake._report.notes import censoring_note, check_page_name
from giveortake._tables.options import as_list
from giveortake._tables.source import TableSource, concatenate, naming

_MEMORY_CELLS = 20_000_000


def fit_table(
    model: Any,
    table: Any,
    target: str | Sequence[str] | None = None,
    *,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    weight: str | None = None,
    y_std: str | Sequence[str] | None = None,
    groups: str | Sequence[str] | None = None,
    censored: str | Sequence[str] | None = None,
    event: str | None = None,
    output: FilePath | None = None,
    report: FilePath | None = None,
    by: str | None = None,
    alpha: float | None = None,
    ec: Sequence[float] = (),
    client: Any = None,
) -> Any:
    """Fit `model` to a table file, folder or glob, in bounded memory, and return it.

    Rows without a target are skipped and counted. The model remembers the target's name as
    `target_name_`, how many rows it got as `n_rows_`, and any units in the file as `units_`.

    Parameters
    ----------
    model : giveortake estimator
    table : path or the result of `scan_table`
    target : str or list of str
        Of several, each has its own gaps, and none is an input to another. A formula names its own.
    features, ignore : list of str, optional
        The only columns to learn from, and columns to leave out.
    weight, y_std, groups : str, optional
        Columns to pass to `fit` and not to learn from. The times for `cv="time"` stay an input,
        and `groups` may then list the time's column and those that name the series.
    censored : str, optional
        A column of < or −1 where the truth is below the target, and > or 1 where it is above.
        Cells of the target such as `<0.05` need no such column. For several targets, this and
        `y_std` list a column for each, or "" for none.
    event : str, optional
        In place of `censored`: a column of 1 for a failure, and 0 where the unit outlived its time.
    output : path, optional
        Where to save the model.
    report : path, optional
        Where to write the HTML report on the held-out rows, with coverage `by` a column.
    alpha : float, optional
        The level of the `detection_limits` in a curve's report. If it is given, a model that
        has no such limits is refused before anything is saved.
    ec : list of float, optional
        Percentages whose effective doses a curve's report shows. The same holds for them.
    client : dask.distributed.Client, optional
        The cluster that reads and summarises the chunks.
    """
    source = open_table(table)
    check_outputs([output, report], source.files)
    check_page_name(report)
    if by and report is None:
        log.warning("by names the segments of a report, and no report was asked for.")
    check_model_name(output)
    with naming(source.label):
        names = _targets(model, source.columns, as_list(target))
    with noting() as chosen:
        sides, errors = _for_each("censored", censored, names), _for_each("y_std", y_std, names)
    outcomes = [Outcome.find(source, *pair, event) for pair in zip(names, sides, strict=True)]
    _check_targets(model, outcomes)
    with naming(source.label), noting(chosen) as chosen:
        # No target is an input to another, nor is what describes one.
        left_out = [*as_list(ignore), *(name for own in outcomes for name in own.columns)]
        left_out += [] if features else filter(None, errors)
        given = {"sample_weight": weight, "groups": groups}
        each = [
            Roles.of(model, source, outcome, features, left_out, given | {"y_std": own})
            for outcome, own in zip(outcomes, errors, strict=True)
        ]
        by = by and find_column(by, source.columns)
    fits = {roles.target: partial(_fit_target, source, roles, client, chosen) for roles in each}
    if len(fits) == 1:
        fits[outcomes[0].target](model)
    else:
        fit_each(model, fits)
    if alpha is not None:
        for own in targets_of(model).values() or [model]:
            _check_limits(own, alpha)
    for own in targets_of(model).values() or [model]:
        effective_doses(own, ec)
    if report is None:
        _save(model, output)
        return model
    origins = ["held out"] * len(fits)
    # The page is all but in place before the model is replaced, so a failure changes neither.
    page = report_page(model, source, outcomes, by, origins, alpha=alpha, ec=ec)
    with atomic_write(report) as file:
        file.write(page)
        file.flush()
        _save(model, output)
    return model


def _targets(model: Any, columns: list[str], given: list[str]) -> list[str]:
    own = model._target_among(columns) if isinstance(model, Regressor) else None
    if own is None and not given:
        raise ValueError("Name the column to predict, with --target.")
    if own is not None and any(find_column(name, columns) != own for name in given):
        raise ValueError(
            f"The formula's target is {own!r}, but --target is {quoted(given)}. Leave out one: a "
            "formula that starts with ~ serves any targets."
        )
    return given if own is None else [own]


def _for_each(
    role: str, columns: str | Sequence[str] | None, targets: list[str]
) -> list[str | None]:
    given = as_list(columns)
    if len(given) == 1 and len(targets) > 1:
        log.warning(
            "Column %r serves as %s for every target. Name one for each, in order, if they differ.",
            *(given[0], role),
        )
        given *= len(targets)
    if given and len(given) != len(targets):
        raise ValueError(f"{role} needs a column for each of the targets {quoted(targets)}.")
    return [name or None for name in given or [""] * len(targets)]


def _check_targets(model: Any, outcomes: list[Outcome]) -> None:
    names = [outcome.target for outcome in outcomes]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"Name each target once; got {quoted(names) or 'none'}.")
    if len(names) > 1 and not isinstance(model, Regressor):
        raise ValueError(f"{type(model).__name__} takes one target. Fit one for each.")


def _fit_target(
    source: TableSource, roles: Roles, client: Any, earlier: list[str], model: Any
) -> None:
    """Fit to one target. Its notes follow the `earlier` ones, and number rows as the file does."""
    with noting(earlier, positions=False) as notes:
        n_read, n_rows = _fit(model, source, roles, client)
        if n_read > n_rows:
            log.warning("Skipped %s row(s) without a target.", f"{n_read - n_rows:,}")
        plain = (
            getattr(model, "likelihood", None) == "auto" and not predictor_of(model).target.logged
        )
        if roles.outcome.of_events and plain:
            log.warning(
                "The times are taken as normal, which lifetimes seldom are: they may then be "
                "negative. Give --likelihood weibull or lognormal; normal ends this warning."
            )
        announce_outliers(model, row_labels(source, getattr(model, "outliers_", np.arange(0))))
    model.notes_ = notes
    model.target_name_, model.n_rows_ = roles.target, n_rows
    source.leave_with(model)
    roles.outcome.leave_with(model)
    if weight := roles.extras.get("sample_weight"):
        model.weight_name_ = weight


def _check_limits(model: Any, alpha: float) -> None:
    inputs = [column.name for column in predictor_of(model).encoding.columns if not column.ignored]
    if len(inputs) > 1:
        raise ValueError(
            f"Detection limits (--lod) need one input, the amount, but there are {quoted(inputs)}. "
            "Name it with --features."
        )
    model.detection_limits(alpha)


def _save(model: Any, output: FilePath | None) -> None:
    if output is not None:
        model.save(output)


def _fit(model: Any, source: TableSource, roles: Roles, client: Any) -> tuple[int, int]:
    """Fit in memory or from a stream. Returns how many rows there are, and how many served."""
    streams = (
        isinstance(model, Regressor) and model._streams and set(roles.extras) <= {"sample_weight"}
    )
    most = min(MEMORY_ROWS, _MEMORY_CELLS // max(len(roles.features), 1))
    bounded = streams or "groups" in roles.extras
    frame, positions, n_read, whole = _load(source, roles, most if bounded else None)
    source.announce()
    roles.warn_of_leaks(frame)
    for sentence in censoring_note(frame[FLAGS].to_numpy()):
        log.info(sentence)
    if streams and not (whole and client is None):
        del frame
        with naming_rows(source):
            model.fit(_stream(source, roles, client), None)
        return source.n_rows, predictor_of(model).encoding.n_rows + describe(model).n_left_out
    n_rows = len(frame)
    if not whole:
        frame, positions, n_rows, _ = sample_rows(source, roles.read, most)
        log.warning("Holding out groups or times needs rows in memory: using a sample of %d.", most)
        n_read = source.n_rows
    if not n_rows:
        raise ValueError(f"{source.label}: No row has a value in the target {roles.target!r}.")
    X = roles.table(frame) if isinstance(model, Regressor) else roles.inputs(frame)
    with naming_rows(source, positions):
        model.fit(X, frame[roles.target], **roles.arguments(frame))
    renumber(model, positions)
    return n_read, n_rows


def _load(
    source: TableSource, roles: Roles, most: int | None
) -> tuple[pl.DataFrame, Array, int, bool]:
    """The rows with a target, their positions, how many were read, and whether that was all."""
    parts, n_read, whole = [], 0, True
    with closing(source.chunks("Reading")) as chunks:
        for chunk in chunks:
            parts.append(roles.read(chunk))
            n_read += len(chunk.rows)
            if most is not None and sum(len(frame) for frame, _ in parts) > most:
                whole = False
                break
    frames, positions = zip(*parts, strict=True)
    return concatenate(list(frames)), np.concatenate(positions), n_read, whole


def _stream(source: TableSource, roles: Roles, client: Any) -> Stream:
    if client is None:
        return Stream(lambda: map(roles.rows, source.chunks("Reading")))
    from dask import delayed

    def batches() -> Iterator[list[Any]]:
        read = delayed(roles.rows, traverse=False)
        for window in windows(source, "Reading", client):
            yield [read(delayed(chunk, traverse=False)) for chunk in window]

    return Partitions.of(batches, client)
