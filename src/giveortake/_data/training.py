"""The rows that the families train on, with their folds: in memory, or a sample and the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from giveortake._core.messages import log
from giveortake._core.threads import row_blocks
from giveortake._core.types import Array, Splits
from giveortake._data.clusters import find_clusters, find_copies
from giveortake._data.encoding import Encoding
from giveortake._data.folds import FOLDS, as_splits, deal, ranks, thin_folds
from giveortake._data.rows import Data, Rows, Sample
from giveortake._data.sampling import scatter

MEMORY_ROWS = 200_000
"""Up to here all rows are held in memory, which at 100 features takes 160 MB."""
# More than any family but the networks can use; they stream the others.
_SAMPLE_ROWS = 50_000
_BLOCK_ROWS = 50_000
_BY_ROW = (
    "cells",
    "features",
    "y",
    "censored",
    "weights",
    "positions",
    "clusters",
    "folds",
    "times",
    "offsets",
)

Respond = Callable[[Sample], Sample]
"""Gives rows the values and the weights from which the means of levels are made."""


def as_given(rows: Sample) -> Sample:
    return rows


@dataclass(frozen=True)
class TrainingSet:
    cells: Array
    features: Array
    y: Array
    censored: Array
    weights: Array
    positions: Array
    clusters: Array
    """Rows of one cluster, a group or a setting, are held out together."""
    folds: Array
    """Each row's fold, or −1 if it is never held out."""
    used: Array
    """Which features to learn from."""
    n_rows: int
    """How many rows there are, with the others."""
    others: Callable[[], Iterator[Sample]] | None
    """Any rows that are not in memory, in blocks whose cells are features."""
    times: Array | None = None
    """Where later rows are to be predicted from earlier ones, each row's time."""
    respond: Respond = as_given
    offsets: Array | None = None
    """A part of each row's latent value that is known already, and that models leave out."""

    @property
    def held(self) -> Array:
        """The rows that have a fold."""
        return np.flatnonzero(self.folds >= 0)

    @property
    def all_folds(self) -> Array:
        """The folds, numbered without gaps. Clusters that have none are dealt out among them."""
        held = self.folds >= 0
        folds = np.empty(len(held), dtype=int)
        folds[held] = ranks(self.folds[held])
        folds[~held] = ranks(self.clusters[~held]) + folds[held].max(initial=0) + 1
        return folds % FOLDS

    @property
    def n_clusters(self) -> int:
        return len(np.unique(self.clusters))

    @property
    def splits(self) -> Splits:
        return as_splits(self.folds)

    def streamed(self) -> Iterator[Sample]:
        return self.others() if self.others else iter(())

    def sample(self) -> Sample:
        return Sample(self.cells, self.y, self.weights, self.positions, self.censored)

    def take(self, rows: Array) -> TrainingSet:
        """Some of the rows in memory, and no others."""
        parts = {name: own[rows] for name in _BY_ROW if (own := getattr(self, name)) is not None}
        return replace(self, **parts, n_rows=len(rows), others=None)

    def encoded_for(self, encoding: Encoding, splits: Splits) -> TrainingSet:
        """With the features of these splits' held-out rows made from their training rows alone."""
        if not any(column.learnt for column in encoding.columns):
            return self
        cells, y, weights, _, _ = self.respond(self.sample())
        features = encoding.encode_training(cells, y, weights, as_splits(self.all_folds) + splits)
        return replace(self, features=features)


def training_set(
    data: Data,
    encoding: Encoding,
    rng: np.random.Generator,
    groups: Array | None = None,
    times: Array | None = None,
    whole: bool = False,
) -> TrainingSet:
    """With `groups` or `times`, which refer to the rows, or `whole`, all rows stay in memory."""
    whole = whole or encoding.n_rows <= MEMORY_ROWS or groups is not None or times is not None
    share = 1.0 if whole else _SAMPLE_ROWS / encoding.n_rows
    sample = data.reduce(lambda rows: rows.sample(encoding, share), Sample.joined)
    inputs, continuous = _inputs(sample.cells, encoding)
    copies = None
    if whole:
        keys = [key for key in (groups, times, sample.censored) if key is not None]
        keys += [sample.cells[:, at] for at, own in enumerate(encoding.columns) if own.role]
        copies = find_copies(np.column_stack([inputs, *keys]), sample.y, sample.weights)
    clusters = find_clusters(inputs, continuous) if groups is None else ranks(groups)
    if groups is None and copies is not None and clusters.max() + 1 == len(clusters):
        clusters = copies
    folds = deal(clusters, FOLDS, rng)

    rows = TrainingSet(
        cells=sample.cells,
        features=encoding.encode_training(sample.cells, sample.y, sample.weights, as_splits(folds)),
        y=sample.y,
        censored=sample.censored,
        weights=sample.weights,
        positions=sample.positions,
        clusters=clusters,
        folds=thin_folds(folds, clusters, rng),
        used=encoding.used,
        n_rows=encoding.n_rows,
        others=None if whole else others_of(data, encoding, rng),
        times=times,
    )
    if copies is not None:
        rows = _without_copies(rows, copies)
    if groups is None and times is None and rows.n_clusters <= 0.9 * len(rows.y):
        log.info(
            "The rows repeat %s settings of the inputs. Each setting is held out whole, so "
            "held-out figures describe a new setting. --group names other clusters.",
            f"{rows.n_clusters:,}",
        )
    return rows


def clusters_of(cells: Array, encoding: Encoding) -> Array:
    """The clusters of rows that no column groups."""
    return find_clusters(*_inputs(cells, encoding))


def _inputs(cells: Array, encoding: Encoding) -> tuple[Array, Array]:
    """The cells that the model reads, and which of their columns are continuous."""
    read = np.array([not column.ignored for column in encoding.columns])
    continuous = np.array([column.continuous for column in encoding.columns])
    return cells[:, read], continuous[read]


def others_of(
    data: Data, encoding: Encoding, rng: np.random.Generator, respond: Respond = as_given
) -> Callable[[], Iterator[Sample]]:
    """The rows that the sample lacks."""
    share = _SAMPLE_ROWS / encoding.n_rows

    def others() -> Iterator[Sample]:
        for part in [data] if isinstance(data, Rows) else data:
            table = encoding.read(part.table)
            for block in row_blocks(len(part.y), _BLOCK_ROWS):
                rows = block.start + np.flatnonzero(scatter(part.positions[block]) >= share)
                if len(rows):
                    more = part.pick(table, rows)
                    cells, y, weights, _, _ = respond(more)
                    splits = as_splits(deal(rows, FOLDS, rng))
                    yield more._replace(cells=encoding.encode_training(cells, y, weights, splits))

    return others


def _without_copies(rows: TrainingSet, copies: Array) -> TrainingSet:
    """Each distinct row once, with the weight of all its copies."""
    weights = np.bincount(copies, rows.weights)
    first = np.unique(copies, return_index=True)[1]
    if np.median(weights) > 1:
        weights = weights / weights.mean()
    if len(first) < len(copies) or np.median(rows.weights) > 1:
        log.warning(
            "Some rows count more than once, with the very same inputs and target. The error "
            "bars rest on the %s distinct rows.",
            f"{len(first):,}",
        )
    return replace(rows.take(first), weights=weights)
