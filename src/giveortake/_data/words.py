"""Which columns read as language, and what their words say of the target."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.messages import find_column, log
from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._data.cells import Labels, as_labels
from giveortake._data.columns import WordsColumn, as_cells
from giveortake._data.decisions import TYPICAL_LEVELS
from giveortake._data.rows import Data, Rows, Sample, first_part
from giveortake._data.sampling import even_sample
from giveortake._data.scaler import moments
from giveortake._data.tokens import UNSPACED, Counts, Lexicon, Vectors, words_of

# So many texts show what kind they are; with fewer than the least, a flag for each does as well.
_JUDGED_TEXTS, _LEAST_TEXTS = 2000, 40
# Of the rows: where fewer have a rare text, its mean target says more than its words.
_LEAST_RARE = 0.2
# Of the texts, those of several words; and of their words, those that another text has too.
_LEAST_SEVERAL, _LEAST_RECURRING = 0.3, 0.25
# What is learnt from in about 15 seconds. Further rows are only read.
_MOST_CHARACTERS = 20_000_000
# For vectors of squared length 2. The search takes this many steps, and then moves no score.
_PENALTIES, _STEPS = np.geomspace(0.03, 300, 17), 40
# Held-out rows stand for those that are no newer than this share of them.
_USUAL_SHARE = 0.9


def with_words(data: Data, option: Any, labels: list[str]) -> Data:
    """The data, with those columns of the kind "words" that the option names or that read as
    language. `labels` name columns that have another job."""
    table = first_part(data).table
    if isinstance(option, str) and option == "auto":
        own = zip(table.names, table.kinds, table.columns, strict=True)
        names = [
            name
            for name, kind, column in own
            if kind == "text" and name not in labels and is_language(column)
        ]
        for name in names:
            log.info("Column %r is read as language. --words names others, or none.", name)
    else:
        given = [option] if isinstance(option, str) else option or []
        if not isinstance(given, list | tuple) or not all(isinstance(one, str) for one in given):
            raise ValueError(f"words must be 'auto', None or a list of columns; got {option!r}.")
        names = [find_column(name, table.names) for name in given]
    for name in names:
        if table.kinds[table.names.index(name)] not in ("text", "empty"):
            raise ValueError(f"words names {name!r}, which holds no text.")
        if name in labels:
            raise ValueError(f"{name!r} cannot be read as words, and name groups or levels too.")
    return data.map(partial(_marked, names=names)) if names else data


def is_language(column: Labels) -> bool:
    """Whether texts are many and are made of words that recur, as an identifier's are not."""
    counts = np.bincount(column.codes, minlength=len(column.levels))
    texts = pl.Series(column.levels, dtype=pl.String).filter(counts > 0).drop_nulls()
    if len(texts) < _LEAST_TEXTS or counts[counts <= 2].sum() < _LEAST_RARE * counts.sum():
        return False
    texts = texts.gather(even_sample(len(texts), _JUDGED_TEXTS))
    spelt = words_of(texts).list.eval(pl.element().filter(~pl.element().str.contains(r"\d")))
    apart = texts.str.strip_chars().str.contains(rf"[\s|,;{UNSPACED}]")
    several = spelt.filter(apart & (spelt.list.len() > 1)).list.join(" ").unique()
    if len(several) < _LEAST_SEVERAL * len(texts):
        return False
    words = pl.Series([word for text in several for word in set(text.split())])
    return bool(words.is_duplicated().sum() >= _LEAST_RECURRING * len(words))


def learn_words(
    column: WordsColumn, texts: pl.Series, rows: Sample, folds: Array
) -> tuple[WordsColumn, Array]:
    """A ridge regression of the target on the texts; and each row's cell, made without its fold."""
    size = texts.str.len_chars().fill_null(0).to_numpy().sum(dtype=float) + 1
    some = even_sample(len(texts), max(int(len(texts) * _MOST_CHARACTERS / size), 1))
    weights = rows.weights[some] / rows.weights[some].mean()
    centre, scale = moments(rows.y[some], weights)
    y, folds = (rows.y[some] - centre) / (scale or 1.0), folds[some]
    counts = Counts.of(texts.gather(some))
    rarity = _rarity(counts.frequencies(), len(y))
    vectors = counts.vectors(rarity.astype(float))

    held_out, new = np.zeros((len(y), len(_PENALTIES))), np.ones(len(y))

    def hold_out(fold: int) -> None:
        own = folds == fold
        held_out[own] = vectors.times(_ridge(vectors, y, weights * ~own))[own]
        new[own] = vectors.share_of(vectors.summed(1.0 * ~own) == 0)[own]

    map_parallel(hold_out, np.unique(folds).tolist())
    best = np.argmin(weights @ (held_out - y[:, None]) ** 2)
    order = np.argsort(counts.tokens, stable=True)
    slopes = _ridge(vectors, y, weights)[order, best].astype(np.float16)
    lexicon = Lexicon(
        counts.tokens[order], rarity[order], slopes, _rarity(np.ones(1), len(y)).item()
    )
    column = replace(column, lexicon=lexicon)

    cells, others = np.empty(len(texts)), np.setdiff1d(np.arange(len(texts)), some)
    cells[some] = as_cells(held_out[:, best], new)
    if len(others):
        log.info("The words of %r are learnt from %s rows.", column.name, f"{len(some):,}")
        cells[others] = column.values("text", Labels.of(texts.gather(others)))
    return replace(
        column,
        mean=float(cells.mean()),
        low=float(cells.min()),
        high=float(cells.max()),
        stand_ins=np.quantile(cells, TYPICAL_LEVELS, method="lower").tolist(),
        usual_novelty=float(np.quantile(new, _USUAL_SHARE)),
    ), cells


def _rarity(frequencies: Array, n_texts: int) -> Array:
    """The root of the usual weight, and half of it for a token of one text alone. Inside the
    training rows of two tables, that takes 0.4% and 0.9% off the RMSE."""
    usual = 1 + np.log((1 + n_texts) / (1 + frequencies))
    return (np.sqrt(usual) * np.where(frequencies < 2, 0.5, 1.0)).astype(np.float16)


def _ridge(vectors: Vectors, y: Array, weights: Array) -> Array:
    """Shape (tokens, penalties). One Krylov space of the texts' products serves every penalty."""
    root = np.sqrt(weights)
    basis, images = np.zeros((2, min(_STEPS, len(y)), len(y)))
    direction = root * y
    for step in range(len(basis)):
        for _ in range(2):  # once would leave rounding errors that grow
            direction = direction - (basis @ direction) @ basis
        if (length := np.linalg.norm(direction)) < 1e-6:
            break
        basis[step] = direction / length
        direction = images[step] = root * vectors.times(vectors.summed(root * basis[step]))
    values, axes = np.linalg.eigh(basis @ images.T)
    along = (axes.T @ (basis @ (root * y)))[:, None] / (values[:, None] + _PENALTIES)
    return vectors.summed(root[:, None] * (basis.T @ (axes @ along)))


def _marked(rows: Rows, names: list[str]) -> Rows:
    table = rows.table
    kinds, columns = list(table.kinds), list(table.columns)
    for at in map(table.names.index, names):
        kinds[at], columns[at] = "words", as_labels(kinds[at], columns[at])
    return replace(rows, table=replace(table, kinds=kinds, columns=columns, matrix=None))
