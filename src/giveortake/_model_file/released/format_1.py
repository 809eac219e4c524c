"""Format 1, which named classes, as version 1 of the tagged records.

Format 1 left some decisions about columns to be made again at every load. Its rules and its
constants are frozen here, and must never follow those in `_data/decisions.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.records import Fields

Build = Callable[[str, Fields], Any]

_UNCHANGED = {
    "Band": "conformal band",
    "ConformalRegressor": "conformal regressor",
    "Design": "design",
    "Encoder": "encoding",
    "Ensemble": "network ensemble",
    "Kernel": "kernel",
    "KernelBasis": "kernel basis",
    "KernelModel": "kernel model",
    "Landmarks": "landmarks",
    "LinearModel": "linear model",
    "Member": "network",
    "Polynomial": "polynomial",
    "Posterior": "posterior",
    "Scaler": "scaler",
    "Spline": "spline",
    "Summary": "summary",
}
# Each estimator's tag, and the rows that it predicted at a time.
_ESTIMATORS = {
    "AutoRegressor": ("auto regressor", 1024),
    "BayesianLinearRegressor": ("linear regressor", 8192),
    "KernelRegressor": ("kernel regressor", 512),
    "LinearSearch": ("linear search", 8192),
    "NeuralRegressor": ("neural regressor", 1024),
}


class _StackWithTarget(NamedTuple):
    """A stack held its target, which now belongs to the predictor."""

    stack: Any
    target: Any


def migrate(name: str, state: Fields, build: Build) -> Any:
    """The record for a class's state, whose own parts have been migrated already."""
    if name in _ESTIMATORS:
        return _estimator(name, state, build)
    match name:
        case "NumberColumn":
            return build("number column", state | _number_decisions(state, build))
        case "TextColumn":
            return build("text column", state | _text_decisions(state))
        case "Blend":
            tail_room = 0.75 if state.pop("logged") else np.inf
            return build("blend", state | {"tail_room": tail_room})
        case "Target":
            shift = state.pop("shift")
            links = [] if shift is None else [build("log", {"shift": shift})]
            return build("target", state | {"links": links})
        case "Stack":
            target = state.pop("target")
            return _StackWithTarget(build("stack", state), target)
    return build(_UNCHANGED[name], state)


def _estimator(name: str, state: Fields, build: Build) -> Any:
    tag, block_rows = _ESTIMATORS[name]
    if "_model" in state:  # a search or a conformal wrapper also holds an unfitted estimator
        parts = {"encoding": state.pop("_encoder"), "model": state.pop("_model")}
        if isinstance(parts["model"], _StackWithTarget):
            parts["model"], parts["target"] = parts["model"]
        state["_predictor"] = build("predictor", parts | {"owner": name, "block_rows": block_rows})
        state |= {"bounds_": None, "step_": None}
        if name == "AutoRegressor":
            state["outliers_"] = np.arange(0)
    return build(tag, state)


def _number_decisions(column: Fields, build: Build) -> Fields:
    cycles = []
    if column["kind"] == "date":
        span = column["high"] - column["low"]
        for name, days, used in (
            ("year", 365.2425, span > 540),
            ("week", 7.0, span > 21 and column["count"] > max(span / 4, 50)),
            ("day", 1.0, span > 2 and column["hourly"]),
        ):
            cycles.append(build("cycle", {"name": name, "days": days, "used": used}))
    return {"ignored": column["identifier"] or not column["count"], "cycles": cycles}


def _text_decisions(column: Fields) -> Fields:
    levels, counts = column["levels"], column["counts"]
    labelled = counts[:-1] if levels[-1:] == [None] else counts
    ignored = not levels or (len(labelled) > 2 and len(labelled) > 0.9 * float(labelled.sum()))
    summarised = column["compact"] and len(levels) > 24 and not ignored
    flagged = np.flatnonzero(counts >= (0.02 * counts.sum() if summarised else 0))
    typical = np.searchsorted(counts.cumsum(), (np.arange(8) + 0.5) / 8 * counts.sum())
    return {
        "ignored": ignored,
        "summarised": summarised,
        "prior_rows": 5.0,
        "flagged": np.arange(0) if ignored and len(levels) > 200 else flagged,
        "reference": int(np.argmax(counts)) if levels and not summarised else -1,
        "stand_ins": typical.astype(float).tolist(),
    }
