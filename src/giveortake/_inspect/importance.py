"""How much worse the predicted distributions get when a column is shuffled."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._core.messages import check_choice, log, progress
from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake._data.lazy import computed, numeric
from giveortake._data.rows import censoring_for, numbers_for
from giveortake._data.sampling import even_sample
from giveortake._estimators.wrappers import predictor_on
from giveortake._metrics import outcomes, row_scores
from giveortake._predictor.predictor import Predictor

METRICS = ("crps", "nll")
IMPORTANCE_ROWS = 5_000
"""So many rows give an important column a standard error of about 2%."""
# Shuffles go on until about so many rows are scored for each column, within these counts.
_SCORED_ROWS, _LEAST_SHUFFLES, _MOST_SHUFFLES = 3_000, 2, 20
_LEAST_ROWS = 3


def importance_of_rows(
    model: Any, X: Any, y: ArrayLike | None, metric: str, censored: ArrayLike | None
) -> pl.DataFrame:
    X, y, censored = computed(X, {"y": y, "censored": censored})
    predictor = predictor_on(model, X)
    cells = predictor.read(X)
    y = numbers_for("y", numeric(y), len(cells))
    flags = censoring_for(censored, len(y))
    if flags is None:
        flags = np.zeros(len(y))
    rows = even_sample(len(y), IMPORTANCE_ROWS)
    mention_rows(predictor, len(rows), len(y), y.mean())
    return shuffled_importance(predictor, cells[rows], y[rows], flags[rows], metric)


def mention_rows(predictor: Predictor, n_used: int, n_given: int, y_mean: float) -> None:
    if n_used < n_given:
        log.info("Measured on an even sample of %s of %s rows.", f"{n_used:,}", f"{n_given:,}")
    if predictor.encoding.has_seen(n_given, y_mean):
        log.warning(
            "These look like the rows that the model was fitted to. Columns that it only "
            "memorised will seem important."
        )


def shuffled_importance(
    predictor: Predictor, cells: Array, y: Array, censored: Array, metric: str
) -> pl.DataFrame:
    check_choice("metric", metric, METRICS)
    if len(y) < _LEAST_ROWS:
        raise ValueError(f"Importance needs at least {_LEAST_ROWS} rows to shuffle; got {len(y)}.")
    donors = _donors(len(y))
    before = _losses(predictor, cells, y, censored, metric)
    lines = []
    for index, column in enumerate(predictor.encoding.columns):
        progress("Shuffling columns", index / cells.shape[1])
        rises = np.zeros(donors.shape)
        own, lent = cells[:, index], cells[donors, index]
        shuffles, rows = np.nonzero((own != lent) & ~(np.isnan(own) & np.isnan(lent)))
        if len(rows) and column.needed:
            changed = cells[rows]
            changed[:, index] = lent[shuffles, rows]
            after = _losses(predictor, changed, y[rows], censored[rows], metric)
            rises[shuffles, rows] = after - before[rows]
        lines.append((column.name, rises.mean(), _standard_error(rises, donors)))
    table = pl.DataFrame(lines, ["column", "importance", "std"], orient="row")
    return table.sort("importance", descending=True, maintain_order=True)


def _donors(n_rows: int) -> Array:
    """Shape (shuffles, rows): whose value each row takes. It is never its own, nor one twice."""
    n_shuffles = min(np.clip(_SCORED_ROWS // n_rows, _LEAST_SHUFFLES, _MOST_SHUFFLES), n_rows - 1)
    rng = np.random.default_rng(0)
    ring = rng.permutation(n_rows)
    turns = 1 + rng.choice(n_rows - 1, n_shuffles, replace=False)
    return ring[(np.argsort(ring) + turns[:, None]) % n_rows]


def _standard_error(rises: Array, donors: Array) -> float:
    """A row counts twice: by the values that it takes, and by those that it lends."""
    lent = np.take_along_axis(rises, donors.argsort(1), 1)
    n_shuffles, n_rows = rises.shape
    both = np.var(rises.mean(0) + lent.mean(0), ddof=1)
    # The luck of the pairing is in both terms, and belongs in the error once.
    luck = (rises.var(0, ddof=1).mean() + lent.var(0, ddof=1).mean()) / 2
    luck = min(luck, max(2 * luck - rises.var(), 0.0)) / n_shuffles
    return float(np.sqrt(max(both - luck, both / 2) / n_rows))


def _losses(predictor: Predictor, cells: Array, y: Array, censored: Array, metric: str) -> Array:
    def block(rows: slice) -> Array:
        dist = predictor.dist(cells[rows])
        if censored[rows].any():
            return row_scores(dist, y[rows], 0.5, censored[rows])[metric]
        values = outcomes(dist, y[rows], None)[0]
        return dist.crps(values) if metric == "crps" else -dist.logpdf(values)

    return np.concatenate(map_rows(block, len(y), predictor.block_rows))
