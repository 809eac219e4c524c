"""Joint draws: a Gaussian copula in which rows share the model's ignorance.

A row's normal score is its loadings times normals that all rows have in common, plus a normal of
its own. The row's distribution then turns the score into a value, so no marginal is changed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from giveortake._core.threads import map_rows, row_blocks
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._families.family import Shared
from giveortake._predictor.copula import Copula
from giveortake._predictor.correlation import root_of
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import StudentT
from giveortake.distributions._counts import Counts
from giveortake.distributions._doubted import Doubted
from giveortake.distributions._scores import Core, at_scores

# So many values at a time stay in the cache; fewer rows than this waste time in Python.
_BLOCK_VALUES, _LEAST_ROWS = 2**17, 8
# Where rows differ in their degrees of freedom, the scale is interpolated between so many.
_DF_NODES = 17
# The streams of random numbers. Those of the groupings count up from _GROUPED.
_DENSE, _OWN, _SCALE, _ANCHORED, _GROUPED = range(5)
_BOUNDS = 2**16
# Several targets' ignorances are matched at so many rows.
_ANCHORS = 128
# The quantile of the anchors that counts as well matched, so that far rows among them cannot
# overdo the correlation of the others; and a floor for when all are far.
_WELL_MATCHED, _LEAST_MATCHED = 0.75, 0.85


@dataclass(frozen=True)
class RandomState:
    """The random numbers of some draws. Any block of rows can ask for them, in any order."""

    seed: int
    n: int
    mixing: Array = field(default_factory=lambda: np.ones((1, 1)))
    """A root of the correlation between the targets' errors."""
    frames: Sequence[Array] = ()
    """With several targets: what each one's dense normals mean at some anchor rows."""
    _kept: dict[tuple, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, n: int, rng: int | np.random.Generator | None) -> RandomState:
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1:
            raise ValueError(f"n must be a number of draws, 1 or more; got {n!r}.")
        return cls(int(np.random.default_rng(rng).integers(2**63)), int(n))

    def stream(self, *name: int) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64([self.seed, *name]))

    def dense(self, target: int, width: int) -> Array:
        """Of shape (width, n), and the same for every block."""
        if (target, width) not in self._kept:
            normals = self.stream(_DENSE, target).standard_normal((width, self.n))
            if self.frames:
                frame = self.frames[target]
                mixed = self._mixed(target, frame.shape[1], _ANCHORED)
                normals += frame @ (mixed - frame.T @ normals)
            self._kept[target, width] = normals
        return self._kept[target, width]

    def add_grouped(self, scores: Array, shared: Shared, target: int) -> None:
        for index, (keys, loadings) in enumerate(shared.grouped):
            rows = np.flatnonzero(~np.isnan(keys) & loadings.any(1))
            names = (keys[rows] + 0.0).astype(np.float64).view(np.uint64)
            for name in np.unique(names).tolist():
                some = rows[names == name]
                normals = self._mixed(target, loadings.shape[1], _GROUPED + index, name)
                scores[some] += loadings[some] @ normals

    def _mixed(self, target: int, width: int, *name: int) -> Array:
        """Normals of shape (width, n) that correlate with the other targets' of this name."""
        normals = np.zeros((width, self.n))
        for source, share in enumerate(self.mixing[target]):
            normals += share * self.stream(*name, source).standard_normal(normals.shape)
        return normals

    def stretches(self, df: Array) -> Array:
        """For each row and draw, the factor that makes a normal a Student-t."""
        if df.min() == df.max():
            return self._stretch(float(df[0]))
        nodes = np.linspace(1 / df.max(), 1 / df.min(), _DF_NODES)
        shares = np.column_stack([np.interp(1 / df, nodes, each) for each in np.eye(_DF_NODES)])
        return np.exp(shares @ np.log([self._stretch(1 / node, keep=False) for node in nodes]))

    def _stretch(self, df: float, keep: bool = True) -> Array:
        if (df,) in self._kept:
            return self._kept[df,]
        levels = special.ndtr(self.stream(_SCALE).standard_normal(self.n))
        stretch = np.sqrt(df / special.chdtri(df, levels))
        if keep:
            self._kept[df,] = stretch
        return stretch


def sample(
    predictors: Sequence[Predictor], cells: Sequence[Array], random_state: RandomState
) -> Array:
    """Joint draws of every target, of shape (n, rows, targets)."""
    n_rows = len(cells[0])
    result = np.empty((len(predictors), n_rows, random_state.n))
    if len(predictors) > 1 and n_rows:
        anchors = even_sample(n_rows, _ANCHORS)
        pairs = zip(predictors, cells, strict=True)
        random_state = _anchored(
            random_state, [Copula.of(p, own[anchors]).shared.dense for p, own in pairs]
        )

    def fill(rows: slice) -> None:
        copulas = [Copula.of(p, own[rows]) for p, own in zip(predictors, cells, strict=True)]
        draw(copulas, random_state, rows.start, result[:, rows])

    if n_rows:
        map_rows(fill, n_rows, min(predictor.block_rows for predictor in predictors))
    return result.T


def draw(copulas: Sequence[Copula], random_state: RandomState, block: int, out: Array) -> None:
    """Fill `out`, of shape (targets, rows, n). Each `block` has noise of its own."""
    stream, owns = random_state.stream(_OWN, block), [copula.own() for copula in copulas]
    for rows in row_blocks(out.shape[1], max(_BLOCK_VALUES // random_state.n, _LEAST_ROWS)):
        noise = stream.standard_normal(out[:, rows].shape)
        if len(copulas) > 1:
            noise = np.tensordot(random_state.mixing, noise, 1)
        for target, whole in enumerate(copulas):
            copula, scores = whole.take(rows), noise[target]
            scores *= owns[target][rows, None]
            scores += copula.shared.dense @ random_state.dense(target, copula.shared.dense.shape[1])
            random_state.add_grouped(scores, copula.shared, target)
            values = _values(copula, scores, random_state, stream)
            if isinstance(copula.dist, Doubted):
                # In one draw, a bound is real for all rows or for none.
                uniforms = random_state.stream(_BOUNDS, target).random((random_state.n, 1))
                values = copula.dist._held(values.T, uniforms).T
            out[target, rows] = values


def _anchored(random_state: RandomState, loadings: list[Array]) -> RandomState:
    """With each target's frame, from its dense loadings at the anchor rows.

    A frame is the rotation after which each dense normal is that of one anchor: the loadings
    there become the symmetric root of their covariance. Models with nothing else in common can
    then be correlated normal by normal, and each keeps its own law. Unlike models match only in
    part, so the mixing is made stronger by what a well-matched row loses.
    """
    decomposed = [np.linalg.svd(dense, full_matrices=False) for dense in loadings]
    frames = [(left @ right).T for left, _, right in decomposed]
    roots = np.array([dense @ frame for dense, frame in zip(loadings, frames, strict=True)])
    rest = np.sqrt(np.maximum(1 - (roots**2).sum(2), 0))
    matched = np.einsum("srk,trk->str", roots, roots) + rest[:, None] * rest
    kept = np.maximum(np.quantile(matched, _WELL_MATCHED, axis=2), _LEAST_MATCHED)
    correlation = np.clip(random_state.mixing @ random_state.mixing.T / kept, -1, 1)
    return replace(random_state, frames=frames, mixing=root_of(correlation))


def _values(
    copula: Copula, scores: Array, random_state: RandomState, stream: np.random.Generator
) -> Array:
    core, finish = Core.of(copula.dist)
    if not isinstance(core, StudentT):
        values = finish(at_scores(core, scores))
        return copula.dist._given(values, stream) if isinstance(copula.dist, Counts) else values
    if copula.one_scale:
        scores *= random_state.stretches(core.df)
    else:
        df = core.df[:, None]
        scores *= np.sqrt(df / stream.chisquare(df, scores.shape))
    scores *= core.scale[:, None]
    scores += core.loc[:, None]
    return finish(scores)
