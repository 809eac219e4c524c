"""The features that are learnt from the target: the means of levels, and the scores of words.

Both are learnt on the scale that the models work on, and no row's is made from its own fold.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np
import polars as pl

from giveortake._core.types import Array
from giveortake._data.columns import TextColumn, WordsColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Data, Rows, Sample
from giveortake._data.training import Respond, TrainingSet, others_of
from giveortake._data.words import learn_words

# In typical rows: the least and the most by which a level's mean is drawn to that of all.
_PRIOR_ROWS = (0.2, 10.0)


def learn_inputs(
    data: Data,
    encoding: Encoding,
    rows: TrainingSet,
    respond: Respond,
    rng: np.random.Generator,
    logged: bool = False,
) -> tuple[Encoding, TrainingSet]:
    """With `logged`, a level's feature is the logarithm of its mean response."""
    columns, cells, sample = list(encoding.columns), rows.cells.copy(), respond(rows.sample())
    streamed = rows.others is not None
    for at, column in enumerate(encoding.columns):
        if isinstance(column, WordsColumn):
            texts = _texts(data, at, rows.positions)
            columns[at], cells[:, at] = learn_words(column, texts, sample, rows.all_folds)
        elif isinstance(column, TextColumn) and column.summarised:
            size = len(column.levels)

            def summed(part: Rows, at: int = at, size: int = size) -> Array:
                return _sums(respond(part.sample(encoding)), at, size)

            sums = data.reduce(summed, operator.add) if streamed else _sums(sample, at, size)
            columns[at] = _with_means(column, sums, logged)
    if all(map(operator.is_, columns, encoding.columns)):
        return encoding, rows
    encoding = replace(encoding, columns=columns)
    others = others_of(data, encoding, rng, respond) if streamed else None
    rows = replace(rows, cells=cells, respond=respond, others=others)
    return encoding, rows.encoded_for(encoding, [])


def _texts(data: Data, at: int, positions: Array) -> pl.Series:
    def some(part: Rows) -> pl.DataFrame:
        kept = np.isin(part.positions, positions)
        return pl.DataFrame({"text": part.table.series(at), "at": part.positions}).filter(kept)

    found = data.reduce(some, pl.DataFrame.vstack).sort("at")
    return found["text"].gather(np.searchsorted(found["at"].to_numpy(), positions))


def _sums(rows: Sample, at: int, n_levels: int) -> Array:
    """For each level: its rows, their weight, and the weighted response and its square."""
    codes, (_, y, weights, _, _) = rows.cells[:, at].astype(int), rows
    parts = np.ones(len(y)), weights, weights * y, weights * y * y
    return np.array([np.bincount(codes, own, n_levels) for own in parts])


def _with_means(column: TextColumn, sums: Array, logged: bool) -> TextColumn:
    """They are shrunk by the ratio of the variance within levels to that between them."""
    counts, masses, totals, squares = sums
    seen, mass = masses > 0, masses.sum()
    explained, n_levels = np.sum(totals[seen] ** 2 / masses[seen]), seen.sum()
    within = (squares.sum() - explained) / max(counts.sum() - n_levels, 1)
    excess = explained - totals.sum() ** 2 / mass - (n_levels - 1) * within
    ratio = within * (mass - masses @ masses / mass) / excess if excess > 0 else np.inf
    prior = float(np.clip(ratio, *np.multiply(_PRIOR_ROWS, mass / counts.sum())))
    return replace(column, masses=masses, target_sums=totals, prior_rows=prior, logged=logged)
