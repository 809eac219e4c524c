"""The report: one HTML page that needs nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._core.atomic import atomic_write
from giveortake._core.messages import find_column
from giveortake._core.types import Array, FilePath
from giveortake._core.wrappers import transformed, unwrapped
from giveortake._data.cells import as_series
from giveortake._data.rows import censoring_for, numbers_for
from giveortake._data.sampling import even_sample
from giveortake._data.table import Table, as_table
from giveortake._estimators.base import held_out_for, predictor_of
from giveortake._estimators.several import censoring_of, targets_of
from giveortake._estimators.wrappers import sources, take_rows
from giveortake._metrics import Tally, outcomes_by_target, row_scores
from giveortake._report import findings, notes
from giveortake._report.curve import has_sheet, render_curves, sheet_of
from giveortake._report.evidence import Evidence
from giveortake._report.experiment import experiment_parts
from giveortake._report.figures import as_text
from giveortake._report.findings import REPORT_ROWS, Share
from giveortake._report.pictures import galleries, thumbnail
from giveortake._report.segments import Segmenter
from giveortake.distributions import Distribution

_SEGMENTS, _SURPRISES = 40, 10
# Of a few rows, the tenth most surprising is ordinary. The list keeps to this share of them.
_SURPRISING_SHARE = 0.2


@runtime_checkable
class Network(Protocol):
    """What `BayesianLastLayer` offers, which cannot be imported without PyTorch."""

    def _for_report(self, inputs: Any, y: Any) -> tuple[Any, Array, Array, Array | None]: ...


def report(
    model: Any,
    X: Any,
    y: ArrayLike | None,
    path: FilePath,
    *,
    by: Any = None,
    coverage: float = 0.9,
    censored: ArrayLike | None = None,
) -> None:
    """Write a page that says how good a model is, in words, tables and plots. It opens offline.

    For a `CurveRegressor`, unless `by` is given, it is the sheet of a standard curve. Several
    targets get a part each.

    Parameters
    ----------
    model : fitted giveortake estimator with `predict_dist`, or a Pipeline that ends in one
        Or a `BayesianLastLayer`, whose X are the network's inputs, or a loader with None as y.
    X, y : rows that the model has not seen
        Given the training rows instead, the page uses their held-out predictions.
    path : where to write the HTML
    by : str or array-like of shape (n,), optional
        A column of X, or a value for each row: coverage is then shown for each segment.
    coverage : float, default 0.9
    censored : array-like of shape (n,), optional
        −1 where the truth is below y, and +1 where it is above.
    """
    notes.check_page_name(path)
    images = None
    if isinstance(model, Network):
        model, X, y, images = model._for_report(X, y)
    inner, steps = unwrapped(model)
    if by is None and not targets_of(inner) and has_sheet(inner):
        page = render_curves([sheet_of(inner, transformed(steps, X), y, censored)], coverage)
    else:
        segments = None if by is None else _segments_of(as_table(X, infer=False), by)
        page = render(inner, _parts(model, X, y, censored, segments, coverage, images))
    with atomic_write(path) as file:
        file.write(page)


def _segments_of(table: Table, by: Any) -> pl.Series:
    if isinstance(by, str):
        return table.series(table.names.index(find_column(by, table.names)))
    if len(by) != table.n_rows:
        raise ValueError(f"X has {table.n_rows} rows, but by has {len(by)}.")
    return as_series(by).alias(str(getattr(by, "name", "segment")))


def _parts(
    model: Any,
    X: Any,
    y: Any,
    censored: Any,
    segments: pl.Series | None,
    coverage: float,
    images: Array | None,
) -> list[Evidence]:
    """One for each target, from the rows that have it."""
    model, steps = unwrapped(model)
    table = as_table(transformed(steps, X), infer=False)
    models, n_rows = targets_of(model), table.n_rows
    if models:
        known = outcomes_by_target(models, n_rows, y, censored)
    else:
        name = str(getattr(y, "name", None) or getattr(model, "target_name_", "the target"))
        values, flags = numbers_for("y", y, n_rows), censoring_for(censored, n_rows)
        models, known = {name: model}, {name: (np.arange(n_rows), values, flags)}
    parts = []
    for name, own in models.items():
        rows, values, dist, origin, flags = _predicted(own, table, *known[name])
        labels, some = [str(row) for row in rows], None if segments is None else segments[rows]
        shown = take_rows(X, rows) if steps else table[rows]
        pictured = None if images is None else images[rows]
        figures = values, dist, labels, name, coverage, origin, some, flags
        parts.append(Evidence(own, shown, *figures, steps=steps, images=pictured))
    return parts


def _predicted(
    model: Any, table: Table, rows: Array, y: Array, flags: Array | None
) -> tuple[Array, Array, Distribution, str, Array | None]:
    """The held-out ones of these rows or else an even sample, with y, predictions, their origin
    and their flags."""
    predictor = predictor_of(model)
    cells, everywhere = predictor.read(table), np.full(table.n_rows, np.nan)
    everywhere[rows] = y
    if (held := held_out_for(model, cells, everywhere)) is not None:
        flags = censoring_of(model, held.rows)
        return held.rows, everywhere[held.rows], held.dist, "held out", flags
    some = even_sample(len(y), REPORT_ROWS)
    seen = predictor.encoding.has_seen(len(y), y.mean())
    seen = seen and not predictor.encoding.is_extrapolating(cells[rows]).any()
    dist, flags = model.predict_dist(table[rows[some]]), None if flags is None else flags[some]
    return rows[some], y[some], dist, "seen" if seen else "new", flags


def render(model: Any, parts: Sequence[Evidence]) -> bytes:
    """The page, with a part for each of the model's targets."""
    page = findings.template("page.html").render(
        names=[part.target for part in parts],
        correlation=model.correlation_.tolist() if len(parts) > 1 else [],
        parts=[_contents(part) for part in parts],
    )
    return page.encode()


def _contents(evidence: Evidence) -> dict[str, Any]:
    model, dist = evidence.model, evidence.dist
    rows = row_scores(dist, evidence.y, evidence.coverage, evidence.censored)
    scores = Tally.of(rows).scores()
    share = Share.of(scores, len(evidence.y), evidence.coverage)
    description, sentences = evidence.description, _notes(evidence)
    return {
        "evidence": evidence,
        "winner": description.headline,
        "findings": [
            findings.error_finding(scores, evidence.target),
            findings.coverage_finding(share, evidence.origin),
            findings.noise_finding(
                dist, notes.remedy(description, evidence.origin), description.hidden
            ),
        ],
        "notes": sentences,
        "inferred": [text for text in model.notes_ if text not in (*sentences, evidence.reading)],
        "scores": scores,
        "leaderboard": []
        if description.leaderboard is None
        else description.leaderboard.to_dicts(),
        "horizons": notes.horizon_lines(description.horizons),
        "horizon_headings": [heading.capitalize() for heading in notes.HORIZON_HEADINGS],
        "coefficients": as_text(description.terms(0.95), ratio=description.ratio)
        if description.terms
        else None,
        "tests": as_text(description.tests()) if description.tests else None,
        "experiment": experiment_parts(evidence),
        **galleries(evidence),
        "segments": _segments(evidence, rows),
        "surprises": _surprises(evidence, rows),
        "columns": _columns(evidence) if description.has_columns else [],
    }


def _notes(evidence: Evidence) -> list[str]:
    sentences = notes.censoring_note(evidence.censored)
    sentences += filter(None, [evidence.description.recalibration])
    if evidence.origin == "held out":
        sentences += notes.subject_note(evidence.model)
    return sentences


def _columns(evidence: Evidence) -> list[tuple[str, str]]:
    encoding, units = predictor_of(evidence.model).encoding, getattr(evidence.model, "units_", {})
    lines = [(evidence.target, notes.describe_target(evidence.model))]
    for own, source in zip(encoding.columns, sources(encoding, evidence.steps), strict=True):
        name = own.name if own.name == source else f"{own.name}, from {source}"
        lines.append((name, own.describe()))
    return [(f"{name} ({units[name]})" if name in units else name, text) for name, text in lines]


def _segments(evidence: Evidence, rows: dict[str, Array]) -> dict[str, Any] | None:
    if evidence.segments is None:
        return None
    segmenter = Segmenter.fit(evidence.segments)
    names = segmenter(evidence.segments)
    found, counts = np.unique(names, return_counts=True)
    lines = []
    for name in segmenter.ordered(found[np.argsort(-counts, stable=True)[:_SEGMENTS]].tolist()):
        scores = Tally.of(rows, names == name).scores()
        lines.append(
            (name, Share.of(scores, int((names == name).sum()), evidence.coverage), scores)
        )
    return {"by": evidence.segments.name, "lines": lines, "more": len(found) - len(lines)}


def _surprises(evidence: Evidence, rows: dict[str, Array]) -> list[dict[str, Any]]:
    chance = 2 * np.minimum(rows["pit"], 1 - rows["pit_low"])
    n_shown = min(_SURPRISES, math.ceil(_SURPRISING_SHARE * len(chance)))
    worst = np.argsort(chance, stable=True)[:n_shown]
    sides = np.zeros(len(chance)) if evidence.censored is None else evidence.censored
    lines = evidence.dist[worst].to_frame(evidence.coverage).to_dicts()
    return [
        line
        | {
            "row": evidence.labels[at],
            "observed": evidence.y[at],
            "sign": {-1: "<", 0: "", 1: ">"}[int(sides[at])],
            "image": "" if evidence.images is None else thumbnail(evidence.images[at]),
            "odds": 1 / max(chance[at], 1e-9),
        }
        for line, at in zip(lines, worst, strict=True)
    ]
