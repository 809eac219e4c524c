"""One target of a model that may have several."""

from __future__ import annotations

from typing import Any

from giveortake._core.messages import find_column, quoted
from giveortake._estimators.several import targets_of


def model_for(model: Any, target: str | None) -> Any:
    """The model of that target, or the model itself if it has only one."""
    targets = targets_of(model)
    if not targets:
        return model
    if target is None:
        raise ValueError(f"The model has the targets {quoted(targets)}. Name one with --target.")
    return targets[find_column(target, list(targets))]
