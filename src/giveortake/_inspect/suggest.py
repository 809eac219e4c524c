"""Which rows to measure next, out of any number of candidates."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from giveortake._core.messages import log
from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake._data.lazy import is_dask
from giveortake._data.measured import MOST_ROWS, digests
from giveortake._data.sampling import even_sample, scatter
from giveortake._estimators.base import predictor_of
from giveortake._inspect.batch import choose, moments
from giveortake._inspect.goals import Goal
from giveortake._predictor.predictor import Predictor

# Up to here every candidate competes for every pick. Beyond, an even sample of this size does...
_SAMPLE_ROWS = 2000
# ...with the leaders of all rows, of a quarter of them, of a sixteenth, and so on. Among millions
# the overall leaders are twins of one another, and those of thinner samples lie further apart.
_LEADERS = 200
_THINNING = 4
MOST_PICKS = 1000
"""Each pick is conditioned on all before it, so the cost is at least their number squared."""


def suggest(
    model: Any, candidates: Any, n: int = 1, goal: str | float = "max", *, repeats: bool = False
) -> Array:
    """The positions of the rows to measure next, best first.

    A row is promising if it is predicted to do well, or might. Each pick allows for what the
    earlier ones will teach, and is no near twin of them. `suggest_table` also gives each pick's
    prediction and chance, and can make up the candidates.

    Parameters
    ----------
    model : fitted giveortake estimator
    candidates : table
        Rows that could be measured, in any form that `predict` takes.
    n : int, default 1
    goal : {"max", "min", "learn"} or float, default "max"
        Raise the target, lower it, shrink the model's ignorance of all the candidates, or come
        as near to a value as possible.
    repeats : bool, default False
        Let rows that the model was trained on compete. Otherwise they come after all others.

    Returns
    -------
    ndarray of int, of shape (n,)

    Examples
    --------
    >>> from giveortake import KernelRegressor
    >>> x = np.array([[0.0], [1.0], [2.0], [4.0], [5.0], [6.0]])
    >>> model = KernelRegressor().fit(x, 9 - (x[:, 0] - 3) ** 2)
    >>> suggest(model, [[0.5], [3.0], [5.5]])
    array([1])
    """
    request = Request.of(model, n, goal, repeats)
    if candidates is None:
        raise ValueError("suggest needs candidates. suggest_table(model) makes them up.")
    table = candidates.compute() if is_dask(candidates) else candidates
    cells = request.predictor.read(table)
    pool = request.assess(cells, np.arange(len(cells)))
    request.announce(len(cells), int(pool.stale.sum()))
    return request.pick(pool).positions


class Pool(NamedTuple):
    """Candidates, each with what can be said of it alone."""

    cells: Array
    positions: Array
    promise: Array
    stale: Array
    """Whether it has been measured already, and so gives way to the others."""

    def take(self, rows: Array) -> Pool:
        return Pool(*(part[rows] for part in self))

    def joined(self, other: Pool) -> Pool:
        return Pool(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True)
class Request:
    predictor: Predictor
    n: int
    goal: Goal
    repeats: bool

    @classmethod
    def of(cls, model: Any, n: Any, goal: Any, repeats: bool) -> Request:
        predictor = predictor_of(model)
        if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= int(n) <= MOST_PICKS:
            raise ValueError(f"n must be a whole number from 1 to {MOST_PICKS:,}; got {n!r}.")
        return cls(predictor, int(n), Goal.of(goal, predictor), repeats)

    def assess(self, cells: Array, positions: Array) -> Pool:
        predictor = self.predictor

        def promise(rows: slice) -> Array:
            return self.goal.promise(*moments(predictor, cells[rows])[:2])

        blocks = map_rows(promise, len(cells), predictor.block_rows) if len(cells) else [np.ones(0)]
        stale = np.zeros(len(cells), dtype=bool)
        if predictor.measured is not None and not self.repeats:
            stale = np.isin(digests(cells, predictor.encoding), predictor.measured.settings)
        return Pool(cells, positions, np.concatenate(blocks), stale)

    def shortlist(self, pool: Pool) -> Array:
        """The rows worth keeping. That of two joined shortlists is that of both pools, so a file
        can be read in parts."""
        kept = np.zeros(len(pool.positions), dtype=bool)
        kept[even_sample(pool.positions, _SAMPLE_ROWS)] = True
        lots = scatter(pool.positions)
        ranking = np.lexsort((pool.positions, -pool.promise, pool.stale))
        size, share = max(_LEADERS, self.n), 1.0
        while len(ranking) > size:
            kept[ranking[:size]] = True
            share /= _THINNING
            ranking = ranking[lots[ranking] < share]
        kept[ranking] = True
        return np.flatnonzero(kept)

    def pick(self, pool: Pool) -> Pool:
        short = pool.take(self.shortlist(pool))
        typical = even_sample(short.positions, _SAMPLE_ROWS)
        n = min(self.n, len(short.positions))
        return short.take(choose(self.predictor, short.cells, n, self.goal, short.stale, typical))

    def announce(self, n_rows: int, n_stale: int) -> None:
        """Check that the candidates suffice, and say which of them give way."""
        if n_rows < self.n:
            raise ValueError(f"n is {self.n}, but there are only {n_rows} candidates.")
        measured = self.predictor.measured
        if not self.repeats and (measured is None or not len(measured.settings)):
            log.info(
                "A pick may repeat a training row. A model lists those only if it was fitted in "
                "one go, to at most %s rows, and after release 1.",
                f"{MOST_ROWS:,}",
            )
        elif n_rows - n_stale < self.n:
            log.info(
                "%d of the picks repeat a training row, for want of new candidates.",
                self.n - (n_rows - n_stale),
            )
        elif n_stale:
            log.info(
                "%s candidate(s) have been measured already, and are passed over. "
                "--repeats (repeats=True) lets them compete.",
                f"{n_stale:,}",
            )
