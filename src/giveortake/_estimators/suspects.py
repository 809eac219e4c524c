"""Naming the training rows whose target looks like a slip."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from giveortake._core.messages import log

_NAMED_ROWS = 10


def announce_outliers(model: Any, labels: Sequence[str] | None = None) -> None:
    """`labels` name the rows as their file does; by default they are positions."""
    if len(positions := getattr(model, "outliers_", ())):
        level, text = outlier_notice(model, positions if labels is None else labels)
        log.log(level, text, by_position=labels is None)


def outlier_notice(model: Any, rows: Iterable[object]) -> tuple[int, str]:
    """The level and the words."""
    names = [str(row) for row in rows]
    shown = ", ".join(names[:_NAMED_ROWS])
    if len(names) > _NAMED_ROWS:
        shown += f" and {len(names) - _NAMED_ROWS} more"
    level, fate = logging.WARNING, "They move the fit; robust=True (--robust) shrugs them off."
    if hasattr(model, "leaderboard_"):
        fate = "They are left out of the fit; robust=False (--no-robust) keeps them."
    elif getattr(model, "robust", False):
        level, fate = logging.INFO, "The fit shrugs them off; robust=False would follow them."
    return level, f"Rows whose target looks like a slip: {shown}. {fate}"
