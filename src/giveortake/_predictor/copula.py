"""How the normal scores of some rows move together, from a model's loadings."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._data.columns import TextColumn
from giveortake._families.family import Shared
from giveortake._model.likelihood import GAUSSIAN
from giveortake._predictor.predictor import Level, Predictor
from giveortake.distributions import Distribution, Mixture, StudentT
from giveortake.distributions._scores import Core, squared_scales

# N rows fix a pool's mean error to a variance of 1/N of a row's. Its models' own loadings carry
# most of that. Where the level was not measured, this share of it is added for those that do not.
_LEVEL_VARIANCE = 0.25
# Rows whose loadings have cosine c share exp(−9 (1 − c)) of their local ignorance: 0.9 at 0.99,
# and next to nothing at the 0.3 that is usual between two rows. So many waves stand for that.
_LOCAL_RATE, _LOCAL_WAVES = 3.0, 16
LOCAL_COLUMNS = 2 * _LOCAL_WAVES


class Copula(NamedTuple):
    """Some rows' distributions, and how their normal scores move together."""

    dist: Distribution
    shared: Shared
    """In units of the scores. The first dense column moves every row the same way."""
    ignorance: Array
    """The share of each score's variance that is ignorance."""
    one_scale: bool
    """Whether the rows are Student-t because one spread, the same for all, is uncertain."""

    @classmethod
    def of(cls, predictor: Predictor, cells: Array) -> Copula:
        """In a row with an unseen level, ignorance for which the model gives no loadings is
        shared with the other rows of that level."""
        dist = predictor.dist(cells)
        core = Core.of(dist).dist
        noise, ignorance = squared_scales(core)
        total = np.maximum(noise + ignorance, np.finfo(float).tiny)
        share, given = ignorance / total, predictor.shared(cells).times(1 / np.sqrt(total)[:, None])
        strangers, explained = _unseen_levels(predictor, cells), shared_variance(given)
        unseen = np.where(np.isnan(strangers), 0.0, np.maximum(share - explained, 0))
        if predictor.level is None or predictor.correction is not None:
            level = _LEVEL_VARIANCE / predictor.encoding.n_rows if is_pool(core) else 0.0
            dense, grouped = _stretched(given, share - unseen, level)
        else:
            dense, grouped = _levelled(given, share - unseen, predictor.level)
        shared = Shared(dense, (*grouped, (strangers, np.sqrt(unseen)[:, None])))
        if predictor.within:
            shared = _with_subjects(shared, predictor, cells)
        heavy_noise = np.isfinite(getattr(predictor.model, "likelihood", GAUSSIAN).tail)
        return cls(dist, shared, share, isinstance(core, StudentT) and not heavy_noise)

    def own(self) -> Array:
        """The std of the part of each score that no other row has."""
        dense, grouped = self.shared
        keyed = tuple((keys, part * ~np.isnan(keys)[:, None]) for keys, part in grouped)
        return np.sqrt(np.maximum(1 - shared_variance(Shared(dense, keyed)), 0))

    def take(self, rows: slice | Array) -> Copula:
        dense, grouped = self.shared
        shared = Shared(dense[rows], tuple((keys[rows], part[rows]) for keys, part in grouped))
        return Copula(self.dist[rows], shared, self.ignorance[rows], self.one_scale)


def shared_variance(shared: Shared) -> Array:
    parts = [shared.dense, *(loadings for _, loadings in shared.grouped)]
    return np.sum([np.einsum("nk,nk->n", part, part) for part in parts], axis=0)


def _stretched(given: Shared, share: Array, level: float) -> Shared:
    """Loadings that add up to each row's `share` of ignorance, and keep their directions."""
    explained, wanted = shared_variance(given), np.maximum(share - level, 0)
    if given.grouped:  # the rows of a group may have some of their noise in common too
        wanted = np.clip(explained, wanted, 1 - level)
    common = np.where(explained > 0, level, level + wanted)
    factors = np.sqrt(wanted / np.where(explained > 0, explained, np.inf))[:, None]
    dense = np.hstack([np.sqrt(common)[:, None], given.dense * factors])
    return Shared(dense, tuple((keys, own * factors) for keys, own in given.grouped))


def _levelled(given: Shared, share: Array, level: Level) -> Shared:
    """The same with a measured level. What the given loadings leave out is detail, which only
    similar rows have in common."""
    dense, tiny = given.dense, np.finfo(float).tiny
    sizes = np.maximum(np.linalg.norm(dense, axis=1, keepdims=True), tiny)
    angles = (dense / sizes @ _frequencies(dense.shape[1])).astype(np.float32)
    if len(level.excess):
        dense = dense - level.excess
    common = np.minimum(level.variance, share)
    squares = np.maximum(np.einsum("nk,nk->n", dense, dense), tiny)
    kept = np.minimum(squares, share - common)
    local = np.sqrt((share - common - kept) / _LOCAL_WAVES)[:, None]
    parts = [np.sqrt(common)[:, None], dense * np.sqrt(kept / squares)[:, None]]
    return Shared(np.hstack([*parts, local * np.cos(angles), local * np.sin(angles)]))


def _with_subjects(shared: Shared, predictor: Predictor, cells: Array) -> Shared:
    """The rows of a new subject share some of what a pool that knows no subject calls noise."""
    encoding = predictor.encoding
    codes = cells[:, encoding.names.index(encoding.groupings[0].name)]
    more = np.where(codes < 0, np.maximum(predictor.within - shared_variance(shared), 0), 0.0)
    keys = np.where(codes < 0, codes, np.nan)
    return shared._replace(grouped=(*shared.grouped, (keys, np.sqrt(more)[:, None])))


@cache
def _frequencies(width: int) -> Array:
    return _LOCAL_RATE * np.random.default_rng(0).standard_normal((width, _LOCAL_WAVES))


def is_pool(dist: Distribution) -> bool:
    """One model has the uncertainty of its own level among its loadings. A pool may not."""
    return isinstance(dist, Mixture) and bool(dist.members.any())


def _unseen_levels(predictor: Predictor, cells: Array) -> Array:
    """A key for each row's first level that training never saw, or NaN."""
    keys = np.full(len(cells), np.nan)
    for index, column in reversed(list(enumerate(predictor.encoding.columns))):
        if isinstance(column, TextColumn) and not column.ignored:
            codes = cells[:, index]
            keys = np.where(codes < 0, codes - index / cells.shape[1], keys)
    return keys
