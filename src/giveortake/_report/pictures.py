"""The report's pictures, each with its caption."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from giveortake import plot
from giveortake._core.types import Array
from giveortake._data.profile import FEWEST_TYPICAL
from giveortake._estimators.wrappers import predictor_on
from giveortake._inspect.explain import Explainer
from giveortake._predictor.predictor import Predictor
from giveortake._report.evidence import Evidence
from giveortake.distributions._counts import Counts
from giveortake.plot._effects import ranked_inputs
from giveortake.plot._forecast import clock_of, forecast
from giveortake.plot._reasons import labelled, waterfall
from giveortake.plot._style import save

Gallery = list[tuple[str, str]]

_EFFECTS, _MOST_CURVES = 6, 6
# In inches, for a picture that fills the page's width, half of it, or a third.
_WHOLE, _HALF, _THIRD = (9.4, 3.6), (4.6, 3.5), (3.7, 2.8)
_ROWS = 3
# Each player costs 128 predictions for each row, so the lesser columns of a wide table act as one.
_MOST_PLAYERS = 16
# Spreads that differ by less than this share leave nothing to explain.
_ALIKE = 0.1


def galleries(evidence: Evidence) -> dict[str, Gallery]:
    """Under the names that the page's template has for them."""
    if not evidence.description.has_columns:
        return {"overview": [], "checks": _checks(evidence), "effects": [], "reasons": []}
    names = ranked_inputs(evidence.reader, evidence.X)[:_EFFECTS]
    overview = _overview(evidence, names)
    reasons = {}
    if evidence.description.horizons is None or evidence.origin == "new":  # or they are the past's
        reasons = uncertain_rows(evidence.reader, evidence.X, evidence.labels, evidence.target)
    return {
        "overview": overview,
        "checks": _checks(evidence),
        "effects": [] if _shows_effect(evidence, overview, names) else _effects(evidence, names),
        "reasons": [(caption, picture(draw, _THIRD)) for caption, draw in reasons.items()],
    }


def _shows_effect(evidence: Evidence, overview: Gallery, names: list[str]) -> bool:
    of_outcomes = evidence.description.lifetimes or isinstance(evidence.dist, Counts)
    return bool(overview) and len(names) == 1 and not of_outcomes


def data_url(figure: Figure) -> str:
    """A PNG: an image, in which no text can act as markup."""
    save(figure, buffer := io.BytesIO(), "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def thumbnail(image: Array) -> str:
    """Of shape (channels, height, width), in any units."""
    pixels = np.nan_to_num(np.moveaxis(image, 0, -1))
    figure = Figure(figsize=(0.6, 0.6))
    ax = figure.add_axes((0, 0, 1, 1))
    ax.imshow((pixels - pixels.min()) / (np.ptp(pixels) or 1), cmap="gray")
    ax.set_axis_off()
    return data_url(figure)


def picture(draw: Callable[..., Any], size: tuple[float, float]) -> str:
    figure = Figure(figsize=size, layout="constrained")
    draw(ax=figure.subplots())
    return data_url(figure)


def _overview(evidence: Evidence, names: list[str]) -> Gallery:
    """The rows with the model through them, where one picture can show that."""
    predictor = predictor_on(evidence.reader, evidence.X)
    cells, clock = predictor.read(evidence.X), clock_of(predictor.encoding)
    shared: dict[str, Any] = {"coverage": evidence.coverage, "label": evidence.target}
    if clock is not None and not np.isnan(cells[:, clock]).any():
        draw = partial(forecast, predictor, cells, evidence.y, evidence.dist, **shared)
        draw = partial(draw, frontier=vars(evidence.model).get("_frontier"))
        caption = "The rows in time, beside the model's predictions."
        if evidence.origin == "held out":
            caption = "Each block of these rows was forecast from the rows before it."
        caption += " This is the longest series." * bool(predictor.encoding.groupings)
        return [(caption, picture(draw, _WHOLE))]
    if evidence.description.lifetimes and not evidence.steps:
        sizes = {
            name: len(np.unique(cells[:, predictor.encoding.names.index(name)])) for name in names
        }
        by = next((name for name in names if 1 < sizes[name] <= _MOST_CURVES), None)
        if evidence.censored is None or evidence.censored.min() >= 0:
            draw = partial(
                plot.survival,
                evidence.model,
                evidence.X,
                evidence.y,
                censored=evidence.censored,
                by=by,
            )
            return [
                ("The model's survival curves, over the Kaplan–Meier steps.", picture(draw, _WHOLE))
            ]
    if isinstance(evidence.dist, Counts):
        draw = partial(plot.counts, evidence.dist, evidence.y, censored=evidence.censored)
        return [("How many rows have each count, and how many should.", picture(draw, _WHOLE))]
    if len(names) == 1:
        draw = partial(plot.fit, evidence.reader, evidence.X, evidence.y, **shared)
        return [("The rows, and the model through them.", picture(draw, _WHOLE))]
    return []


def _checks(evidence: Evidence) -> Gallery:
    def of_rows(draw: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        return partial(draw, evidence.dist, evidence.y, censored=evidence.censored, **options)

    drawings = {
        "Each bar is an interval. It should cross the diagonal.": of_rows(
            plot.predicted, coverage=evidence.coverage
        ),
        "Intervals of every size should hold as often as they promise.": of_rows(plot.calibration),
        "Level bars are right. A U means too sure; a hump, too cautious; a slope, biased.": of_rows(
            plot.pit
        ),
        "Rows that claim more uncertainty should have larger errors.": of_rows(plot.errors),
    }
    if evidence.description.trained:
        drawings["How training went."] = partial(plot.history, evidence.model)
    return [(caption, picture(draw, _HALF)) for caption, draw in drawings.items()]


def _effects(evidence: Evidence, names: list[str]) -> Gallery:
    shared: dict[str, Any] = {"coverage": evidence.coverage, "label": evidence.target}
    effect = partial(plot.effect, evidence.reader, evidence.X, **shared)
    pictures = [(name, picture(partial(effect, name), _THIRD)) for name in names]
    if evidence.description.n_coefficients > 2 and names:
        pictures.append(
            ("Coefficients", picture(partial(plot.coefficients, evidence.model), _THIRD))
        )
    return pictures


def uncertain_rows(
    model: Any, X: Any, labels: list[str], target: str
) -> dict[str, Callable[..., Any]]:
    """For each caption, what draws the reasons for a row's std on an `ax`."""
    predictor = predictor_on(model, X)
    cells = predictor.read(X)
    varied = sum(column.needed for column in predictor.encoding.columns)
    stds = predictor.gather(X, lambda some: predictor.dist(some).std())
    if varied < 2 or not np.isfinite(stds).all() or stds.max() < (1 + _ALIKE) * np.median(stds):
        return {}
    # Replicates have one std, and would give one picture three times.
    rows = np.unique(stds.astype(np.float32), return_index=True)[1][::-1][:_ROWS]
    background = cells if predictor.profile is None else None
    players = _players(predictor, model, X, cells[rows])
    explainer = Explainer.of(predictor, "std", background, players, FEWEST_TYPICAL)
    try:
        baseline, values = explainer.values(cells[rows])
    except ValueError:  # a mixture of two rows lies where the model has no answer
        return {}
    return {
        f"Row {labels[row]}": partial(
            waterfall, labelled(explainer, cells[row]), baseline, own, f"std of {target}"
        )
        for row, own in zip(rows, values, strict=True)
    }


def _players(predictor: Predictor, model: Any, X: Any, rows: Array) -> list[str]:
    """Of many columns, those that are new to the model in these rows, and then the strongest."""
    encoding = predictor.encoding
    if len(encoding.columns) <= _MOST_PLAYERS:
        return encoding.names
    strongest = ranked_inputs(model, X)
    unlike = {
        column.name
        for column, values in zip(encoding.columns, rows.T, strict=True)
        if np.any(column.unknown(values) | column.outside(values))
    }
    first = [name for name in strongest if name in unlike][: _MOST_PLAYERS // 2]
    named = list(dict.fromkeys([*first, *strongest]))[:_MOST_PLAYERS]
    rest = f"{len(encoding.columns) - len(named):,} lesser columns"
    return [name if name in named else rest for name in encoding.names]
