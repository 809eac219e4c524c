"""From a model and a table of labelled rows to a new model, for each of its targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from giveortake._core.messages import find_column
from giveortake._core.types import FilePath
from giveortake._estimators.base import predictor_of
from giveortake._estimators.recalibration import with_targets
from giveortake._estimators.several import targets_of
from giveortake._jobs.samples import TableSample, observations, outcome_of
from giveortake._jobs.tables import (
    Outcome,
    check_model_name,
    check_outputs,
    naming_rows,
    open_table,
)
from giveortake._tables.source import TableSource, naming


def changed_by(
    model: Any,
    change: Callable[[Any, TableSource, Outcome], Any],
    table: Any,
    output: FilePath | None,
    target: str | None,
    censored: str | None,
) -> Any:
    """Of several targets, all are changed unless one is named."""
    source = open_table(table)
    check_outputs([output], source.files)
    check_model_name(output)

    def one(own: Any, name: str | None) -> Any:
        predictor_of(own)
        return change(own, source, outcome_of(own, source, name, censored))

    if targets := targets_of(model):
        chosen = list(targets) if target is None else [find_column(target, list(targets))]
        if censored is not None and len(chosen) > 1:
            raise ValueError("--censored flags one target. Choose it with --target.")
        changed = with_targets(model, {name: one(targets[name], name) for name in chosen})
    else:
        changed = one(model, target)
    if output is not None:
        changed.save(output)
    return changed


def given_to(
    method: Callable[..., Any], source: TableSource, sample: TableSample, outcome: Outcome
) -> Any:
    """An error about one row names it as its file does."""
    y, flags = observations(sample, outcome)
    with naming(source.label), naming_rows(source, sample.positions):
        return method(sample.frame, y, censored=flags)
