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


def legend(ax: Axes) -> Axes:
    """In one line above the axes, where it cannot lie on the data."""
    ax.legend(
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
    )
    return ax


def shortened(text: str, most: int = 24) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def save(figure: Figure, file: Any, form: str) -> None:
    with warnings.catch_warnings():
        # The default font lacks some scripts. The captions and tables still show that text.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(file, format=form, dpi=170)
