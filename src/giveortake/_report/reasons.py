"""The part of the report that says why the most uncertain rows are so."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from giveortake._core.types import Array
from giveortake._data.profile import FEWEST_TYPICAL
from giveortake._estimators.wrappers import predictor_on
from giveortake._inspect.explain import Explainer
from giveortake._predictor.predictor import Predictor
from giveortake.plot._effects import ranked_inputs
from giveortake.plot._reasons import labelled, waterfall

_ROWS = 3
# Each player costs 128 predictions for each row, so the lesser columns of a wide table act as one.
_MOST_PLAYERS = 16
# Spreads that differ by less than this share leave nothing to explain.
_ALIKE = 0.1


def uncertain_rows(
    model: Any, X: Any, labels: list[str], target: str
) -> dict[str, Callable[..., Any]]:
    """For each caption, what draws the reasons for a row's std on an `ax`."""
    predictor = predictor_on(model, X)
    cells = predictor.read(X)
    varied = sum(not column.ignored for column in predictor.encoding.columns)
    stds = predictor.gather(X, lambda some: predictor.dist(some).std())
    if varied < 2 or not np.isfinite(stds).all() or stds.max() < (1 + _ALIKE) * np.median(stds):
        return {}
    # Replicates have one std, and would give one picture three times.
    rows = np.unique(stds.astype(np.float32), return_index=True)[1][::-1][:_ROWS]
    background = cells if predictor.profile is None else None
    players = _players(predictor, model, X, cells[rows])
    explainer = Explainer.of(predictor, "std", background, players, FEWEST_TYPICAL)
    try:
        baseline, values = explainer.values(cells[rows])
    except ValueError:  # a mixture of two rows lies where the model has no answer
        return {}
    return {
        f"Row {labels[row]}": partial(
            waterfall, labelled(explainer, cells[row]), baseline, own, f"std of {target}"
        )
        for row, own in zip(rows, values, strict=True)
    }


def _players(predictor: Predictor, model: Any, X: Any, rows: Array) -> list[str]:
    """Of many columns, those that are new to the model in these rows, and then the strongest."""
    encoding = predictor.encoding
    if len(encoding.columns) <= _MOST_PLAYERS:
        return encoding.names
    strongest = ranked_inputs(model, X)
    unlike = {
        column.name
        for column, values in zip(encoding.columns, rows.T, strict=True)
        if np.any(column.unknown(values) | column.outside(values))
    }
    first = [name for name in strongest if name in unlike][: _MOST_PLAYERS // 2]
    named = list(dict.fromkeys([*first, *strongest]))[:_MOST_PLAYERS]
    rest = f"{len(encoding.columns) - len(named):,} lesser columns"
    return [name if name in named else rest for name in encoding.names]
