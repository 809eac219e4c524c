"""The look that the plots share."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from giveortake._core.types import Array

BLUE, PALE, ORANGE, GREY = "#1f5fa8", "#c9dcf2", "#e08a1e", "#566473"
PALETTE = (BLUE, ORANGE, "#2a9d78", "#b5467f", "#7a5bbd", "#8a6a3b", "#3fb0d4", GREY)
# So many characters fit side by side under the report's small axes.
_LABEL_ROOM = 32


def axes(ax: Axes | None, x: str, y: str) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(shortened(x, 48), parse_math=False, usetex=False)
    ax.set_ylabel(shortened(y, 40), parse_math=False, usetex=False)
    return ax


def input_ticks(ax: Axes, kind: str, values: Array) -> None:
    """Dates in short, and no year 2007.5."""
    if kind == "date":
        inches = ax.bbox.width / ax.figure.dpi
        locator = dates.AutoDateLocator(minticks=2, maxticks=max(round(1.5 * inches), 5))
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        ax.locator_params("x", nbins=5, integer=bool(np.all(values % 1 == 0)))


def level_ticks(ax: Axes, levels: list[str]) -> None:
    """At 0, 1, 2 and so on."""
    names = [shortened(level, 16) for level in levels]
    crowded = len(names) * (max(map(len, names)) + 1) > _LABEL_ROOM
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if crowded else {}
    ax.set_xticks(range(len(names)), names, parse_math=False, usetex=False, **slant)
    ax.set_xlim(-0.6, len(names) - 0.4)


def legend(ax: Axes, title: str = "") -> Axes:
    """In one line above the axes, where it cannot lie on the data."""
    shown = ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4,
        borderaxespad=0.1,
        borderpad=0.1,
        columnspacing=1,
        handlelength=1.4,
        handletextpad=0.4,
        frameon=False,
        fontsize="small",
        title=shortened(title, 40) or None,
        title_fontsize="small",
        alignment="left",
    )
    for text in (shown.get_title(), *shown.get_texts()):
        text.set(parse_math=False, usetex=False)
    return ax


def shortened(text: str, most: int = 24) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def save(figure: Figure, file: Any, form: str) -> None:
    with warnings.catch_warnings():
        # The default font lacks some scripts. The captions and tables still show that text.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(file, format=form, dpi=170)
