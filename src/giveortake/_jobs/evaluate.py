"""Scoring a model on a table file of any size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.atomic import atomic_write
from giveortake._core.messages import find_column, log
from giveortake._core.types import Array, FilePath
from giveortake._estimators.base import Regressor, predictor_of
from giveortake._estimators.several import targets_of
from giveortake._jobs.curves import curve_page, curve_sheet
from giveortake._jobs.samples import TableSample, outcome_of, sample_rows
from giveortake._jobs.tables import (
    FLAGS,
    Outcome,
    check_outputs,
    map_chunks,
    model_inputs,
    open_table,
    row_labels,
)
from giveortake._metrics import Tally, row_scores
from giveortake._report.evidence import Evidence
from giveortake._report.findings import REPORT_ROWS
from giveortake._report.notes import check_page_name
from giveortake._report.segments import Segmenter
from giveortake._tables.source import Chunk, TableSource, naming
from giveortake.distributions._base import check_coverage
from giveortake.distributions._by_target import find_target

_SCORED_ROWS = 20_000
_SEGMENTS = 1_000


def evaluate_table(
    model: Any,
    table: Any,
    *,
    target: str | None = None,
    censored: str | None = None,
    coverage: float = 0.9,
    by: str | None = None,
    report: FilePath | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Score a model on a table file, folder or glob, in bounded memory.

    Parameters
    ----------
    model : fitted giveortake estimator with `predict_dist`
    table : path or the result of `scan_table`
    target : str, optional
        By default, the column that `fit_table` was given.
    censored : str, optional
        As for `fit_table`; by default the same column, if this table has it.
    coverage : float, default 0.9
    by : str, optional
        A column whose values get scores of their own; a number with many values, its fifths.
    report : path, optional
        Where to write the HTML report.
    client : dask.distributed.Client, optional

    Returns
    -------
    dict
        The scores of `evaluate`, with "rows" and "skipped"; and with `by`, "segments": the same
        for each value. For a model of several targets, such a dict under each one's name, unless
        `target` picks one.
    """
    check_coverage(coverage)
    source = open_table(table)
    check_outputs([report], source.files)
    check_page_name(report)
    if not isinstance(model, Regressor):
        raise ValueError("Scores need a model that predicts distributions.")
    if target is not None and targets_of(model):
        model = model.targets_[find_target(target, model.targets_)]
    if censored is not None and targets_of(model):
        raise ValueError("censored describes one target. Name it with --target.")
    models = list(targets_of(model).values()) or [model]
    outcomes = [outcome_of(own, source, target, censored) for own in models]
    with naming(source.label):
        by = by and find_column(by, source.columns)
    scored = [
        _evaluate(own, source, outcome, by, coverage, client)
        for own, outcome in zip(models, outcomes, strict=True)
    ]
    results, origins = zip(*scored, strict=True)
    if report is not None:
        page = report_page(model, source, outcomes, by, origins, coverage)
        with atomic_write(report) as file:
            file.write(page)
    return dict(zip(model.targets_, results, strict=True)) if targets_of(model) else results[0]


def _evaluate(
    model: Regressor,
    source: TableSource,
    outcome: Outcome,
    by: str | None,
    coverage: float,
    client: Any,
) -> tuple[dict[str, Any], str]:
    """One target's scores, and whether the rows are "new" to the model or "seen"."""
    names, target = model_inputs(model, source), outcome.target
    segmenter = Segmenter.fit(_sampled(source, [by], outcome).frame[by]) if by else None
    totals: dict[str | None, Tally] = {}
    work = partial(_tallies, model, names, outcome, by, segmenter, coverage)
    for tallies in map_chunks(work, source, "Scoring", client):
        for name, tally in tallies:
            totals[name] = totals[name] + tally if name in totals else tally
        if len(totals) > _SEGMENTS:
            raise ValueError(f"Column {by!r} has over {_SEGMENTS:,} values: too many segments.")
    source.announce()
    if not totals:
        raise ValueError(f"{source.label}: No row has a value in the target {target!r}.")
    overall = totals.pop(None)
    result: dict[str, Any] = _scores(overall) | {"skipped": source.n_rows - int(overall.count)}
    if result["skipped"]:
        log.warning("Skipped %s row(s) without a target in %r.", f"{result['skipped']:,}", target)
    predictor = predictor_of(model)
    seen = predictor.encoding.has_seen(overall.count, overall.y_mean)
    if seen:
        cells = predictor.read(_sampled(source, names, outcome).frame)
        seen = not predictor.encoding.is_extrapolating(cells).any()
    if seen:
        log.warning("These look like the rows that the model was fitted to, which flatter it.")
    if segmenter is not None:
        order = segmenter.ordered([str(name) for name in totals])
        result["segments"] = {name: _scores(totals[name]) for name in order}
    return result, "seen" if seen else "new"


def report_page(
    model: Regressor,
    source: TableSource,
    outcomes: Sequence[Outcome],
    by: str | None,
    origins: Sequence[str],
    coverage: float = 0.9,
    alpha: float | None = None,
    ec: Sequence[float] = (),
) -> bytes:
    """For each target, the report on held-out training rows or on an even sample of the table."""
    from giveortake._report.curve import has_sheet
    from giveortake._report.page import render

    models = list(targets_of(model).values()) or [model]
    if has_sheet(model) and set(origins) == {"held out"} and by is None:
        sheets = []
        for own, outcome in zip(models, outcomes, strict=True):
            frame = _sampled(source, model_inputs(own, source), outcome).frame
            sheets.append(curve_sheet(own, frame, source, outcome.target))
        return curve_page(sheets, source, alpha, ec)
    each = zip(models, outcomes, origins, strict=True)
    return render(model, [_evidence(source, by, coverage, *own) for own in each])


def _evidence(
    source: TableSource,
    by: str | None,
    coverage: float,
    model: Regressor,
    outcome: Outcome,
    origin: str,
) -> Evidence:
    held_out = model.held_out_ if origin == "held out" else None
    names = [*model_inputs(model, source), *([by] if by else [])]
    frame, positions, *_ = _sampled(
        source, names, outcome, None if held_out is None else held_out.rows
    )
    y = frame[outcome.target].cast(pl.Float64).to_numpy()
    if held_out is None:
        dist = model.predict_dist(frame)
    else:
        order = np.argsort(held_out.rows, stable=True)
        dist = held_out.dist[order[np.searchsorted(held_out.rows[order], positions)]]
    return Evidence(
        model=model,
        X=frame,
        y=y,
        dist=dist,
        labels=row_labels(source, positions),
        target=outcome.target,
        coverage=coverage,
        origin=origin,
        segments=frame[by] if by else None,
        censored=frame[FLAGS].to_numpy(),
        reading=source.description,
    )


def _sampled(
    source: TableSource, names: list[str], outcome: Outcome, wanted: Array | None = None
) -> TableSample:
    """An even sample of the rows that have a target, or of the `wanted` ones."""

    def read(chunk: Chunk) -> tuple[pl.DataFrame, Array]:
        frame, positions = outcome.read(chunk, names)
        some = np.full(len(positions), True) if wanted is None else np.isin(positions, wanted)
        return frame.filter(some), positions[some]

    return sample_rows(source, read, REPORT_ROWS)


def _tallies(
    model: Regressor,
    names: list[str],
    outcome: Outcome,
    by: str | None,
    segmenter: Segmenter | None,
    coverage: float,
    chunk: Chunk,
) -> list[tuple[str | None, Tally]]:
    """Sums over all the rows, under None, and over each segment."""
    tallies: list[tuple[str | None, Tally]] = []
    frame = outcome.read(chunk, [*names, by] if by else names)[0]
    for part in frame.iter_slices(_SCORED_ROWS):
        with naming(chunk.file):
            y = part[outcome.target].cast(pl.Float64)
            rows = row_scores(model.predict_dist(part), y, coverage, part[FLAGS])
        tallies.append((None, Tally.of(rows)))
        segments = segmenter(part[by]) if segmenter and by else np.array([])
        tallies += [
            (name, Tally.of(rows, segments == name))
            for name in np.unique(segments)[: _SEGMENTS + 1]
        ]
    return tallies


def _scores(tally: Tally) -> dict[str, Any]:
    return tally.scores() | {"rows": int(tally.count)}
