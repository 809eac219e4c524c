"""The linear model as one of the default model's families."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.threads import on_one_core
from giveortake._data.rows import Sample
from giveortake._families.exact import DOUBT, effort, fitted_rows
from giveortake._families.family import Entry, Task
from giveortake._families.linear.basis import Polynomial, Spline
from giveortake._families.linear.grid import Grid, factorise
from giveortake._families.linear.model import LinearModel, Prior
from giveortake.distributions._mixture import as_mixture

_MOST_ROWS = 20_000
_WIDEST_BASIS = 300
_PRIOR = Prior(None, None, "free", True)


class Linear:
    """On whichever basis has the highest evidence."""

    name = "linear"

    def suits(self, task: Task, rivals: Sequence[Entry]) -> bool:
        return True

    def fit(self, task: Task) -> Entry:
        progress("Fitting the linear model")
        data, latent = task.data, task.observed.value
        rows, weights = fitted_rows(task, self.name, int(_MOST_ROWS * effort(task)))
        sample = Sample(data.features[rows], latent[rows], weights[rows], rows, data.censored[rows])
        n_numbers = len(task.encoding.numbers)
        bases = _bases(n_numbers, room=min(_WIDEST_BASIS, len(rows) // 3))
        learnt, factor = np.array([np.nan]), partial(factorise, sample, n_numbers)
        grid = Grid(bases, learnt, learnt, _PRIOR, task.features, plug_in=False)
        evidence = on_one_core(lambda: grid.score(factor))
        design, summary = factor(bases[int(np.argmax(evidence.round(9)))], _PRIOR)
        model = LinearModel(design, _PRIOR.posterior(summary, design.columns(task.features)))
        held = data.held
        dist = model.leave_out(data.features[held], latent[held], weights[held])
        return Entry(model, held, as_mixture(dist), DOUBT)


def _bases(n_numbers: int, room: int) -> list[Polynomial | Spline]:
    """A straight line, and the curved bases that have at most `room` columns."""
    sized: list[tuple[Polynomial | Spline, int]] = [
        (Polynomial(degree), degree * n_numbers) for degree in (2, 3)
    ]
    if n_numbers > 1:
        sized.append((Polynomial(2, interactions=True), n_numbers * (n_numbers + 3) // 2))
    sized += [(Spline(n_knots), (n_knots + 1) * n_numbers) for n_knots in (4, 8)]
    return [Polynomial(1), *(basis for basis, size in sized if 0 < size <= room)]
