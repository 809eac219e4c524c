"""The grid that `select` is given, and the picture that it makes."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import giveortake as gt
from giveortake._core import limits
from giveortake._core.atomic import atomic_write


def parse_grid(degrees: str, prior: str | None, noise: str | None) -> dict[str, list[Any]]:
    first, *last = _numbers("--degrees", degrees.replace(":", ","), int)
    if ":" in degrees:
        limits.check_limit("basis columns", max(last), limits.BASIS_COLUMNS)
        last = list(range(first + 1, last[-1] + 1))
    grid: dict[str, list[Any]] = {"basis": [gt.Polynomial(degree) for degree in (first, *last)]}
    for key, text in (("prior_precision", prior), ("noise_precision", noise)):
        if text is not None:
            flag = "--" + key.replace("_", "-")
            grid[key] = _numbers(flag, text.replace(":", ","), float)
            if ":" in text:
                if len(grid[key]) != 3 or not all(0 < value < np.inf for value in grid[key]):
                    raise ValueError(f"{flag} takes a range as LOW:HIGH:COUNT, all above 0.")
                low, high, count = grid[key]
                limits.check_limit("grid points", int(count), limits.GRID_POINTS)
                grid[key] = np.geomspace(low, high, int(count)).tolist()
    return grid


def _numbers(flag: str, text: str, kind: type) -> list[Any]:
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{flag} takes numbers with commas or colons between them.") from None


def check_plot_name(path: Path | None) -> None:
    """Before the model is saved, so that a failure replaces nothing."""
    if path is None or not path.suffix:
        return
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"Cannot write {path}: name it .png, .svg or .pdf.")


def save_plot(draw: Callable[..., Any], path: Path) -> None:
    from matplotlib.figure import Figure

    from giveortake.plot._style import save

    figure = Figure(figsize=(6, 4), layout="constrained")
    draw(ax=figure.subplots())
    with atomic_write(path) as file:
        save(figure, file, path.suffix[1:].lower() or "png")
