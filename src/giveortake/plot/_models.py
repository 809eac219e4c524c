"""Plots of what a fit found."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from giveortake._core.wrappers import unwrapped
from giveortake._estimators.base import describe
from giveortake.plot._style import BLUE, GREY, ORANGE, axes, legend, shortened

_TERMS = 15
_CRITERIA = {
    "evidence": "log evidence",
    "cv": "held-out log density",
    "loo": "left-out log density",
}


def coefficients(model: Any, *, coverage: float = 0.95, ax: Axes | None = None) -> Axes:
    """A linear model's coefficients with intervals: at most 15, those most clearly not zero."""
    model = unwrapped(model)[0]
    description = describe(model)
    if description.terms is None:
        raise ValueError(f"This plots a table of terms, which {type(model).__name__} has not.")
    table = description.terms(coverage)[: description.n_coefficients or None]
    table = table[int(table["term"][0] == "intercept") :]
    clearness = (table["estimate"] / table["std_error"]).abs().to_numpy()
    table = table[np.sort(np.argsort(-clearness)[:_TERMS])]
    places, ax = (
        -np.arange(len(table)),
        axes(ax, f"coefficient, with its {coverage:.0%} interval", ""),
    )
    ax.axvline(0, color=GREY, linewidth=1)
    ax.hlines(places, table["lower"], table["upper"], color=BLUE)
    ax.plot(table["estimate"], places, "o", color=BLUE, markersize=4)
    ax.set_yticks(places, [shortened(t) for t in table["term"]], parse_math=False, usetex=False)
    ax.set_ylim(0.5 - len(table), 0.5 if len(table) else 1.5)
    ax.locator_params("x", nbins=4)
    return ax


def search(model: Any, *, ax: Axes | None = None) -> Axes:
    """A LinearSearch's best score for each degree, or for each basis if some have no degree."""
    key = "basis" if model.results_["degree"].has_nulls() else "degree"
    best = model.results_.group_by(key, maintain_order=True).agg(pl.col("score").max())
    best = best.sort(key) if key == "degree" else best
    places = best[key].to_numpy() if key == "degree" else np.arange(len(best))
    ax, top = axes(ax, key, f"{_CRITERIA[model.criterion]} per row"), best["score"].arg_max()
    ax.plot(places, best["score"], "o-", color=BLUE)
    ax.axvline(places[top], color=ORANGE, linestyle="--", zorder=0, label="chosen")
    if key == "basis":
        ax.set_xticks(places, [shortened(name) for name in best[key]], rotation=30, ha="right")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return legend(ax)


def history(model: Any, *, ax: Axes | None = None) -> Axes:
    """A NeuralRegressor's losses, each member's and their mean, and why training stopped."""
    record, ax = model.history_, axes(ax, "step", "loss")
    for key, colour, name in (
        ("training_loss", GREY, "training"),
        ("held_out_loss", BLUE, "held out"),
    ):
        losses = np.ma.masked_invalid(np.delete(record[key], record["diverged"], axis=1))
        ax.plot(record["step"], losses, color=colour, alpha=0.15, linewidth=1)
        ax.plot(record["step"], losses.mean(1), color=colour, label=name)
    ax.axvline(record["best_step"], color=ORANGE, label="kept")
    ax.set_title(f"Stopped because {record['stop_reason']}", fontsize="medium", pad=18)
    return legend(ax)
