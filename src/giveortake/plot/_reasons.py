"""The plot of why one row's prediction, or its spread, is what it is."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from giveortake._core.types import Array
from giveortake._core.wrappers import unwrapped
from giveortake._data.columns import Column, TextColumn
from giveortake._inspect.explain import Explainer, explainer_for
from giveortake.plot._style import BLUE, GREY, ORANGE, axes, shortened

# More bars than this crowd the small axes of the report.
_BARS = 7
# As a share of the width: the figure beside the rightmost bar.
_LABEL_ROOM = 0.15


def explanation(
    model: Any,
    X: Any,
    row: int = 0,
    of: str = "mean",
    *,
    background: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The steps from the baseline to one row's figure, as `giveortake.explain` finds them.

    `row` is a position in X, and `of` is "mean" or "std". The smallest steps are shown as one.
    """
    explainer, cells = explainer_for(model, X, of, background)
    if not -len(cells) <= row < len(cells):
        raise ValueError(f"X has {len(cells)} row(s), so there is no row {row}.")
    inner, steps = unwrapped(model)
    baseline, values = explainer.values(cells[[row]])
    # Without a background, the cells are those that come out of a pipeline's steps.
    names = explainer.names if steps and background is None else labelled(explainer, cells[row])
    label = getattr(inner, "target_name_", "the prediction")
    return waterfall(names, baseline, values[0], label if of == "mean" else f"std of {label}", ax)


def labelled(explainer: Explainer, row: Array) -> list[str]:
    """Each player's name, with the row's cell if it has one."""
    columns = explainer.predictor.encoding.columns
    cells = {column.name: _shown(column, cell) for column, cell in zip(columns, row, strict=True)}
    return [
        f"{shortened(name, 18)} = {shortened(cells[name], 12)}" if name in cells else name
        for name in explainer.names
    ]


def waterfall(
    names: list[str], baseline: float, values: Array, label: str, ax: Axes | None = None
) -> Axes:
    order = np.argsort(-np.abs(values), stable=True)
    order = order[: max(np.count_nonzero(values), 1)]
    names, steps = [shortened(names[at], 34) for at in order], values[order]
    if len(steps) > _BARS:
        names = [*names[: _BARS - 1], "all others"]
        steps = np.append(steps[: _BARS - 1], steps[_BARS - 1 :].sum())
    ends = baseline + np.append(0, steps.cumsum())
    places = -np.arange(len(steps) + 2)
    ax = axes(ax, label, "")
    ax.vlines(ends, places[1:], places[:-1], color=GREY, linewidth=0.8)
    colours = np.where(steps > 0, ORANGE, BLUE).tolist()
    ax.barh(places[1:-1], steps, 0.62, ends[:-1], color=colours, zorder=2)
    ax.plot(ends[[0, -1]], places[[0, -1]], "o", color=GREY)
    digits = 3 + int(np.clip(np.log10(np.abs(ends).max() / (np.ptp(ends) or 1.0) + 1), 0, 9))
    first, last = (f"{float(f'{end:.{digits}g}'):.12g}" for end in ends[[0, -1]])
    texts = [first, *(f"{float(f'{step:.3g}'):+g}" for step in steps), last]
    rights = [ends[0], *np.maximum(ends[:-1], ends[1:]), ends[-1]]
    for text, right, place in zip(texts, rights, places, strict=True):
        ax.annotate(
            text, (right, place), (6, 0), textcoords="offset points", va="center", fontsize="small"
        )
    ax.set_yticks(places, ["baseline", *names, "this row"], parse_math=False, usetex=False)
    ax.tick_params("y", length=0, labelsize="small")
    ax.locator_params("x", nbins=4)
    ax.use_sticky_edges = False
    ax.margins(0.05)
    left, right = ax.get_xlim()
    ax.set_xlim(left, right + _LABEL_ROOM * (right - left))
    return ax


def _shown(column: Column, cell: float) -> str:
    if np.isnan(cell):
        return "(missing)"
    if isinstance(column, TextColumn):
        return "(new)" if cell < 0 else column.levels[int(cell)] or "(missing)"
    if column.kind == "words":
        return "(its words)"
    if column.kind == "date":
        return str(np.datetime64(int(cell // 1), "D"))
    if column.kind == "boolean":
        return "true" if cell else "false"
    return f"{cell:.0f}" if 1e3 <= abs(cell) < 1e9 else f"{cell:.4g}"
