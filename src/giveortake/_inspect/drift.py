"""Which columns of new rows have moved away from the training rows.

Every kind of move is sized on one scale: the share of rows that would have to change to undo it.
Its limit is the larger of a fixed size and of what chance could give with so few rows.
Rows that depend on each other count as the independent rows that they are worth.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._data.columns import Column, NumberColumn, TextColumn, WordsColumn
from giveortake._data.encoding import Encoding
from giveortake._data.profile import Profile

# A smaller move is no alarm however many rows show it. A normal column moves this far when it
# shifts by a quarter of its standard deviation.
_LARGE = 0.1
# The same for cells that the model never met, or not as often: gaps, new levels, far values.
_LARGE_IF_NEW = 0.05
# The chance of a false alarm, over all columns, that each kind of check is allowed.
_FALSE_ALARMS = 0.005
# Values this close, as a share of the column's middle range, count as equal: cells get rounded.
_SLACK = 0.02
# Rare levels are pooled into parts of about this share.
_POOL = 0.08
# No column counts as predicted by the others to within less than this variance.
_THINNEST = 0.03
# Fewer rows say nothing of relations.
_LEAST_RELATED_ROWS = 30


class Move(NamedTuple):
    score: float
    """Its size over its limit: an alarm from 1."""
    reason: str


STILL = Move(0.0, "")


@dataclass(frozen=True)
class Comparison:
    encoding: Encoding
    profile: Profile
    cells: Array
    worth: Array
    """Shape (2, columns): the independent rows that training, and the new rows, are worth."""
    sliced: bool = True
    """False where the typical rows only repeat the stand-ins."""

    def moves(self, watched: list[int]) -> dict[int, Move]:
        """The largest move of each of these columns."""
        risk = _FALSE_ALARMS / max(len(watched), 1)
        moves = {index: max(self._own_moves(index, risk), default=STILL) for index in watched}
        # A column that has moved by itself would make all its relatives look guilty.
        steady = [index for index in watched if moves[index].score < 1]
        for index, move in self._relations(steady):
            moves[index] = max(moves[index], move)
        return moves

    def _own_moves(self, index: int, risk: float) -> Iterator[Move]:
        column, values = self.encoding.columns[index], self.cells[:, index]
        before, now = self.worth[:, index]
        alone = Alone(
            before, min(before, self.profile.n_rows), now / len(values), risk, self.sliced
        )
        yield from alone.moves(column, self.profile.rows[:, index], values)

    def _relations(self, steady: list[int]) -> Iterator[tuple[int, Move]]:
        """The worst column is named and set aside, until the others agree with training."""
        related, scores = self.profile.related, self.profile.scores(self.cells)
        left = np.flatnonzero(np.isin(related, steady) & (scores.std(0) > 0))
        if len(self.cells) < _LEAST_RELATED_ROWS or len(left) < 2:
            return
        names = [self.encoding.names[index] for index in related]
        risk = _FALSE_ALARMS / len(left)
        while len(left) > 1:
            pairs = self._correlation_scores(scores, left, 2 * risk / (len(left) - 1))
            offsets = self._offset_scores(scores, left, risk)
            worst = int(np.argmax((pairs**2 * (pairs >= 1)).sum(1)))
            partner = int(np.argmax(pairs[worst]))
            if pairs[worst, partner] >= max(np.abs(offsets).max(), 1):
                alone = np.count_nonzero(pairs[worst] >= 1) == 1
                # Of two columns that disagree only with each other, either may be at fault.
                blamed = [(worst, partner), (partner, worst)] if alone else [(worst, partner)]
                for own, other in blamed:
                    reason = f"relations: its correlation with {names[left[other]]!r} has changed"
                    yield int(related[left[own]]), Move(pairs[worst, partner], reason)
            else:
                worst = int(np.argmax(np.abs(offsets)))
                if abs(offsets[worst]) < 1:
                    return
                side = "higher" if offsets[worst] > 0 else "lower"
                reason = f"relations: {side} than the other columns imply"
                yield int(related[left[worst]]), Move(abs(offsets[worst]), reason)
            left = np.delete(left, worst)

    def _inverse_rows(self, left: Array) -> Array:
        before, now = self.worth[:, self.profile.related[left]]
        return 1 / np.minimum(before, self.profile.n_rows) + 1 / now

    def _correlation_scores(self, scores: Array, left: Array, risk: float) -> Array:
        """Between normal columns, a change of arcsin ρ by π moves every row to another quadrant."""
        before = self.profile.covariance[np.ix_(left, left)].astype(float)
        spread = np.sqrt(np.diag(before))
        before = np.clip(before / np.outer(spread, spread), -1, 1)
        z = (scores[:, left] - scores[:, left].mean(0)) / scores[:, left].std(0)
        now = np.clip(z.T @ z / len(z), -1, 1)
        # The delta method's variance of a correlation, which normal theory would understate.
        squares, cubes = (z**2).T @ z**2 / len(z), (z**3).T @ z / len(z)
        fourth = np.diag(squares)
        variance = squares - now * (cubes + cubes.T)
        variance += now**2 / 4 * (fourth[:, None] + fourth + 2 * squares)
        variance = np.maximum(variance / np.maximum(1 - now**2, _THINNEST), 1 - before**2)
        inverse_rows = self._inverse_rows(left)
        error = np.sqrt(variance * np.maximum.outer(inverse_rows, inverse_rows))
        chance = -special.ndtri(risk / 2) * error / np.pi
        return np.abs(np.arcsin(now) - np.arcsin(before)) / np.pi / np.maximum(chance, _LARGE)

    def _offset_scores(self, scores: Array, left: Array, risk: float) -> Array:
        """How far each column lies, on average, from its regression on the others."""
        covariance = self.profile.covariance[np.ix_(left, left)].astype(float)
        precision = np.linalg.inv(covariance + _THINNEST * np.eye(len(left)))
        residuals = (scores[:, left] - self.profile.means[left]) @ precision
        residuals /= np.sqrt(np.diag(precision))
        inverse_rows = self._inverse_rows(left).max()
        chance = -special.ndtri(risk / 2) * np.maximum(residuals.std(0), 1) * np.sqrt(inverse_rows)
        return special.erf(residuals.mean(0) / 8**0.5) / np.maximum(
            special.erf(chance / 8**0.5), _LARGE
        )


@dataclass(frozen=True)
class Alone:
    """One column's comparison. Its numbers of rows are of independent ones."""

    n_before: float
    n_profiled: float
    """As many as the typical rows were made from."""
    share: float
    """What a new row is worth."""
    risk: float
    sliced: bool

    def moves(self, column: Column, typical: Array, values: Array) -> Iterator[Move]:
        yield self._gaps(column, values)
        if isinstance(column, TextColumn):
            yield from self._levels(column, values)
        elif isinstance(column, WordsColumn):
            yield from self._words(column, typical, values)
        elif len(values := values[~np.isnan(values)]) and column.count:
            yield from self._numbers(column, typical, values)

    def _worth(self, values: Array) -> float:
        return max(self.share * len(values), 1)

    def _gaps(self, column: Column, values: Array) -> Move:
        gaps = np.isnan(values)
        if isinstance(column, NumberColumn):
            before = column.gaps / (column.gaps + column.count)
        elif column.levels[-1] is None:
            before = column.counts[-1] / column.counts.sum()
            gaps = values == len(column.levels) - 1
        else:
            before = 0.0
        score = _share_score(gaps.mean(), self._worth(gaps), before, self.n_before, self.risk)
        return Move(score, f"gaps: {gaps.mean():.0%} of cells, {before:.0%} in training")

    def _levels(self, column: TextColumn, values: Array) -> Iterator[Move]:
        n_labels = len(column.levels) - 1 if column.levels[-1] is None else len(column.levels)
        counts, values = column.counts[:n_labels], values[values < n_labels]
        if not n_labels or not len(values):
            return
        n_before = self.n_before * counts.sum() / column.counts.sum()
        # As many rows have a new level as had one of their own in training (Good and Turing).
        usual = counts[counts <= column.counts.sum() / self.n_before].sum() / counts.sum()
        new = float(np.mean(values < 0))
        if new > usual:
            score = _share_score(new, self._worth(values), usual, n_before / 2, self.risk)
            yield Move(score, f"new levels: {new:.0%} of cells")
        seen = values[values >= 0].astype(int)
        before = counts / counts.sum()
        rare = before < _POOL / 2
        pooled = n_labels + np.cumsum(np.where(rare, before, 0)) // _POOL
        pools = np.unique(np.where(rare, pooled, np.arange(n_labels)), return_inverse=True)[1]
        if not len(seen) or not pools.any():
            return
        now = np.bincount(seen, minlength=n_labels) / len(seen)
        size = np.abs(np.bincount(pools, now - before)).sum() / 2
        # By Cauchy and Schwarz, the size is at most half the root of the χ² distance.
        chance = (
            np.sqrt(special.chdtri(pools.max(), self.risk) * (1 / self._worth(seen) + 1 / n_before))
            / 2
        )
        most = int(np.argmax(np.abs(now - before)))
        reason = f"{column.levels[most]!r} is {now[most]:.0%} of cells, {before[most]:.0%}"
        yield Move(size / max(chance, _LARGE), f"levels: {reason} in training")

    def _words(self, column: WordsColumn, typical: Array, values: Array) -> Iterator[Move]:
        for move in self._numbers(column, typical, values):
            yield Move(move.score, "words: they point to higher or lower outcomes than in training")
        new, usual = column.unknown(values).mean(), column.unknown(typical).mean() + _POOL
        if new > usual:
            score = _share_score(new, self._worth(values), usual, len(typical), self.risk)
            yield Move(score, f"new words: most of {new:.0%} of cells")

    def _numbers(self, column: NumberColumn, typical: Array, values: Array) -> Iterator[Move]:
        quantiles = np.sort(typical[~np.isnan(typical)])
        if len(quantiles) < len(column.stand_ins) or not self.sliced:
            quantiles = np.array(column.stand_ins)
        present = column.count / (column.count + column.gaps)
        middle = np.ptp(np.quantile(quantiles, [0.1, 0.9])) or np.ptp(quantiles)
        slack = _SLACK * middle + 1e-12 * np.abs(quantiles)
        values = np.sort(values)
        # The Kolmogorov distance, as far as the quantiles can show it.
        levels = (np.arange(len(quantiles)) + 0.5) / len(quantiles)
        rise = np.max(levels - values.searchsorted(quantiles + slack, "right") / len(values))
        fall = np.max(values.searchsorted(quantiles - slack) / len(values) - levels)
        inverse_rows = 1 / self._worth(values) + 1 / max(self.n_profiled * present, 1)
        chance = np.sqrt(np.log(2 / self.risk) / 2 * inverse_rows)
        now = np.quantile(values, [0.1, 0.5, 0.9], method="nearest")
        before = np.quantile(quantiles, [0.1, 0.5, 0.9], method="nearest")
        reason = f"values: {_described(column, now)}; {_described(column, before)} in training"
        if column.kind == "boolean":
            reason = f"values: {values.mean():.0%} true, {column.mean:.0%} in training"
        yield Move(max(rise, fall, 0.0) / max(chance, _LARGE), reason)
        far = np.mean((values < column.low - slack[0]) | (values > column.high + slack[-1]))
        n_before = max(self.n_before * present, 1)
        if far > (usual := 2 / (n_before + 1)):
            score = _share_score(far, self._worth(values), usual, n_before, self.risk)
            yield Move(score, f"values: {far:.0%} lie outside the training range")


def _share_score(now: float, n_now: float, before: float, n_before: float, risk: float) -> float:
    """On the arcsine scale a share's error is the same at any size, 0 included."""
    chance = -special.ndtri(risk / 2) * np.sqrt(1 / n_now + 1 / n_before) / 2
    change = abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before)))
    return float(min(abs(now - before) / _LARGE_IF_NEW, change / chance))


def _described(column: NumberColumn, deciles: Array) -> str:
    if column.kind == "date":
        low, middle, high = (str(np.datetime64(int(day // 1), "D")) for day in deciles)
    else:
        size, spread = np.abs(deciles).max(), np.ptp(deciles)
        digits = 3 + int(np.clip(np.log10(size / spread), 0, 9)) if spread else 6
        low, middle, high = (f"{float(f'{value:.{digits}g}'):.12g}" for value in deciles)
    return f"median {middle} (mostly {low} to {high})"
