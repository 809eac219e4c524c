"""What was decided about a model's target and rows, in sentences."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import polars as pl

from giveortake._core.messages import number
from giveortake._core.types import Array, FilePath
from giveortake._estimators.base import describe, predictor_of
from giveortake._estimators.description import Description
from giveortake._estimators.several import censoring_of
from giveortake._metrics import evaluate
from giveortake._targets.links import Log

HORIZON_HEADINGS = ["ahead", "rows", "typical error", "90% held", "width"]
_OTHER_FORMATS = {".pdf", ".doc", ".docx", ".pptx", ".xlsx", ".csv", ".json", ".md", ".png", ".svg"}


def describe_target(model: Any) -> str:
    links = [link for link in predictor_of(model).target.links if not isinstance(link, Log)]
    rules = ", and ".join(link.rule() for link in links)
    return f"the target: {rules}" if links else "the target"


def censoring_note(flags: Array | None) -> list[str]:
    if flags is None or not flags.any():
        return []
    counts = {"below": int((flags < 0).sum()), "above": int((flags > 0).sum())}
    (side, count), *other = [(side, count) for side, count in counts.items() if count]
    rest = "".join(f", and {count:,} {side}" for side, count in other)
    verb = "is" if count == 1 else "are"
    return [f"Of {len(flags):,} targets, {count:,} {verb} known only to lie {side} a limit{rest}."]


def remedy(description: Description, origin: str) -> str | None:
    """What would lessen the ignorance, if more of the same rows would not."""
    forecast = description.horizons is not None
    return description.remedy if forecast or origin == "held out" else None


def subject_note(model: Any) -> list[str]:
    """Which of the two cases the held-out figures describe, and the figures of the other."""
    if not (held_out := describe(model).held_out):
        return []
    sentence = f"The held-out figures describe {held_out}."
    name = " and ".join(column.name for column in predictor_of(model).encoding.groupings)
    if (known := getattr(model, "held_out_known_", None)) is not None:
        scores = evaluate(known.dist, known.y, censored=censoring_of(model, known.rows))
        sentence += (
            f" For further rows of a known {name}, predictions are typically off by "
            f"{number(scores['mae'])}, and the 90% interval held for {scores['coverage']:.0%}."
        )
    return [sentence]


def horizon_lines(horizons: pl.DataFrame | None) -> list[list[str]]:
    """A forecast's held-out figures, as cells under `HORIZON_HEADINGS`."""
    lines = []
    for line in [] if horizons is None else horizons.to_dicts():
        ahead = " to ".join(dict.fromkeys(number(line[end]) for end in ("from", "to")))
        unit = line["unit"].removesuffix("s") if ahead == "1" else line["unit"]
        figures = number(line["mae"]), f"{line['coverage']:.0%}", number(line["width"])
        lines.append([f"{ahead} {unit}".strip(), f"{line['rows']:,}", *figures])
    return lines


def check_page_name(path: FilePath | None) -> None:
    """Refuse a name that promises another format than the page has."""
    if str(path) == "-":
        raise ValueError("The report is a web page, so give it a name such as report.html.")
    if path is not None and Path(path).suffix.lower() in _OTHER_FORMATS:
        raise ValueError(
            f"The report is a web page, so name it {Path(path).with_suffix('.html').name}, "
            f"not {Path(path).name}. A browser can print it as a PDF."
        )
