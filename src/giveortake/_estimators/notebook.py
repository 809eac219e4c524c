"""What a fitted estimator shows in a notebook."""

from __future__ import annotations

import html
from typing import Any

from giveortake._data.encoding import Encoding

_SHOWN_LINES = 30


def summary_html(model: Any, encoding: Encoding, notes: list[str]) -> str:
    target = getattr(model, "target_name_", "the target")
    sentences = [f"Predicts {target}; fitted to {encoding.n_rows:,} rows.", *notes]
    parts = [f"<p>{html.escape(sentence)}</p>" for sentence in sentences]
    fitted = getattr(model, "best_estimator_", model)
    found = fitted.summary() if hasattr(fitted, "summary") else getattr(model, "leaderboard_", None)
    if found is not None:
        parts.append(_table(found.columns, found.rows()))
    columns = [(column.name, column.describe()) for column in encoding.columns]
    parts.append(_table(["column", "in the training rows"], columns))
    return f"<div>{''.join(parts)}</div>"


def _table(headings: list[str], rows: list[Any]) -> str:
    def line(tag: str, cells: Any) -> str:
        texts = (f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows[:_SHOWN_LINES])
    more = f"<p>The first {_SHOWN_LINES} of {len(rows):,}.</p>"
    table = f"<table>{line('th', headings)}{body}</table>"
    return table + more if len(rows) > _SHOWN_LINES else table
