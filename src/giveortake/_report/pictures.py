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
from giveortake._estimators.wrappers import predictor_on
from giveortake._report.evidence import Evidence
from giveortake._report.reasons import uncertain_rows
from giveortake.plot._effects import ranked_inputs
from giveortake.plot._forecast import clock_of, forecast
from giveortake.plot._style import save

Gallery = list[tuple[str, str]]

_EFFECTS = 6
# In inches, for a picture that fills the page's width, half of it, or a third.
_WHOLE, _HALF, _THIRD = (9.4, 3.6), (4.6, 3.5), (3.7, 2.8)


def galleries(evidence: Evidence, linear: Any) -> dict[str, Gallery]:
    """Under the names that the page's template has for them."""
    names = ranked_inputs(evidence.reader, evidence.X)[:_EFFECTS]
    overview = _overview(evidence, names)
    reasons = uncertain_rows(evidence.reader, evidence.X, evidence.labels, evidence.target)
    return {
        "overview": overview,
        "checks": _checks(evidence),
        "effects": [] if overview and len(names) == 1 else _effects(evidence, names, linear),
        "reasons": [(caption, _picture(draw, _THIRD)) for caption, draw in reasons.items()],
    }


def data_url(figure: Figure) -> str:
    """A PNG: an image, in which no text can act as markup."""
    save(figure, buffer := io.BytesIO(), "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _picture(draw: Callable[..., Any], size: tuple[float, float]) -> str:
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
        caption = "The rows in time, beside the model's predictions."
        if evidence.origin == "held out":
            caption = "Each block of these rows was forecast from the rows before it."
        return [(caption, _picture(draw, _WHOLE))]
    if len(names) == 1:
        draw = partial(plot.fit, evidence.reader, evidence.X, evidence.y, **shared)
        return [("The rows, and the model through them.", _picture(draw, _WHOLE))]
    return []


def _checks(evidence: Evidence) -> Gallery:
    def of_rows(draw: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        return partial(draw, evidence.dist, evidence.y, censored=evidence.censored, **options)

    drawings = {
        "Each bar is an interval. It should cross the diagonal.": of_rows(
            plot.predicted, coverage=evidence.coverage
        ),
        "Intervals of every size should hold as often as they promise.": of_rows(plot.calibration),
        "Level bars are right. A U means too sure; a hump, too cautious.": of_rows(plot.pit),
        "Rows that claim more uncertainty should have larger errors.": of_rows(plot.errors),
    }
    if hasattr(evidence.model, "history_"):
        drawings["How training went."] = partial(plot.history, evidence.model)
    return [(caption, _picture(draw, _HALF)) for caption, draw in drawings.items()]


def _effects(evidence: Evidence, names: list[str], linear: Any) -> Gallery:
    shared: dict[str, Any] = {"coverage": evidence.coverage, "label": evidence.target}
    effect = partial(plot.effect, evidence.reader, evidence.X, **shared)
    pictures = [(name, _picture(partial(effect, name), _THIRD)) for name in names]
    if hasattr(linear, "coef_") and np.size(linear.coef_) > 1 and names:
        pictures.append(("Coefficients", _picture(partial(plot.coefficients, linear), _THIRD)))
    return pictures
