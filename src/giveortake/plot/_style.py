"""The look that the plots share."""

from __future__ import annotations

import warnings
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, PALE, ORANGE, GREY = "#1f5fa8", "#c9dcf2", "#e08a1e", "#566473"


def axes(ax: Axes | None, x: str, y: str) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(6, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_xlabel(shortened(x, 48), parse_math=False, usetex=False)
    ax.set_ylabel(shortened(y, 40), parse_math=False, usetex=False)
    return ax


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
