"""Intercepts and slopes for each subject, as one of the default model's families."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.threads import on_one_core
from giveortake._data.passes import over_sample
from giveortake._data.rows import Sample
from giveortake._families.family import BaseLearner, Task
from giveortake._families.latent.learner import PRIOR_STD
from giveortake._families.linear.grid import factorise
from giveortake._families.linear.inference import as_model
from giveortake._families.linear.prior import LinearPrior
from giveortake._families.mixed.held_out import without_folds
from giveortake._families.mixed.model import MixedModel
from giveortake._inference.loop import Fit, State, iterate
from giveortake._inference.ordinary import Ordinary
from giveortake._model.basis import Polynomial, Spline
from giveortake._model.design import Design
from giveortake._model.groups import Layout, RandomTerm, lay_out
from giveortake._model.noise import ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Specification
from giveortake._model.terms import Axes
from giveortake.distributions._mixture import as_mixture

_PRIOR = LinearPrior(None, None, "free", True)
# A typical site's change in a last sweep.
_SETTLED, _MOST_SWEEPS = 5e-3, 50
# Fewer groups, or fewer further rows of them, cannot show a spread beside the noise.
_LEAST_GROUPS, _LEAST_FURTHER_ROWS = 3, 3
# The model keeps a number for each group and fixed column: at most 16 MB for each effect.
_MOST_PAIRS = 2_000_000
# Each slope adds a row to a covariance that the groups must fix.
_MOST_SLOPES, _GROUPS_PER_SLOPE = 3, 4
# Log evidence that a slope must gain for each new entry of the covariance.
_GAIN_PER_ENTRY = 1.5
_WIDEST_CURVE = 60


class Mixed:
    """The slopes that vary between subjects, and then the basis, are chosen by the evidence."""

    name = "mixed"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        """Only for further rows of known subjects: for new ones it is all but a linear model."""
        encoding = task.encoding
        if not encoding.groupings or task.data.times is not None or task.seconds_left <= 0:
            return False
        name = encoding.groupings[0].name
        if not task.data.used[encoding.places[encoding.names.index(name)]].any():
            return False
        codes = task.data.features[:, encoding.code_of(name)]
        n_groups = len(np.unique(codes))
        enough = n_groups >= _LEAST_GROUPS and len(codes) - n_groups >= _LEAST_FURTHER_ROWS
        return enough and n_groups * int(task.data.used.sum()) <= _MOST_PAIRS

    def fit(self, task: Task) -> BaseLearner:
        progress("Fitting the mixed model")
        return on_one_core(partial(_learner, task))


def _learner(task: Task) -> BaseLearner:
    data, search = task.data, _Search(task)
    design, ordinary = search.best()
    fit = ordinary.fit(search.rows)
    result: Fit | Ordinary = ordinary
    if not task.observed.exact:
        noise = replace(search.noise, size=fit.settings.scale)
        if span := task.target.yes_or_no:  # its scale is then a convention
            noise = ScaledNoise(span**2, learnt=False)
        specification, state = replace(fit.model, noise=noise), fit.state
        if task.target.rate:
            noise = ScaledNoise.first(noise.size / 2, 0.0, search.rows.given)
            specification = replace(
                fit.model, noise=noise, likelihood=task.likelihood, method="mode"
            )
            state = State.first(specification, search.rows, np.full(len(data.y), noise.size))
        first = Fit.of(specification, search.rows, state)
        result = fit = iterate(first, _SETTLED, _MOST_SWEEPS)[0]
    model = as_model(design, result)
    assert isinstance(model, MixedModel)
    dist = model.left_out(*without_folds(fit, data.folds, afresh=False))[data.held]
    return BaseLearner(model, data.held, as_mixture(dist), PRIOR_STD)


class _Search:
    """It takes the rows as ordinary values."""

    def __init__(self, task: Task) -> None:
        data, values = task.data, task.observed.value
        self.task, self.rows = task, Observations(data.features, task.observed, data.weights)
        self.sample = Sample(data.features, values, data.weights, data.positions, data.censored)
        least = (100 * np.finfo(float).eps * (np.abs(values).max() or 1.0)) ** 2
        self.noise = ScaledNoise.first(task.target.scale**2, least, None)

    def best(self) -> tuple[Design, Ordinary]:
        random = RandomTerm((self.task.encoding.groupings[0].name,))
        design, term = self._fixed(random, Polynomial(1))
        best = self._fit(term, self._layout(random))
        n_groups = len(best.model.layout.chain[0].keys)
        while len(random.slopes) < min(_MOST_SLOPES, n_groups // _GROUPS_PER_SLOPE):
            slope = self._likeliest_slope(best, random)
            if slope is None or self.task.seconds_left <= 0:
                break
            wider = random._replace(slopes=(*random.slopes, slope))
            rival = self._fit(term, self._layout(wider))
            if rival.log_evidence - best.log_evidence < _GAIN_PER_ENTRY * (1 + len(wider.slopes)):
                break
            random, best = wider, rival

        n_numbers = len(self.task.encoding.numbers)
        room = min(_WIDEST_CURVE, len(self.sample.y) // 3)
        for basis, width in ((Polynomial(2), 2 * n_numbers), (Spline(4), 5 * n_numbers)):
            if 0 < width <= room and self.task.seconds_left > 0:
                curved, term = self._fixed(random, basis)
                rival = self._fit(term, best.model.layout, best)
                if round(rival.log_evidence, 3) > round(best.log_evidence, 3):
                    design, best = curved, rival
        return design, best

    def _fixed(self, random: RandomTerm, basis: Polynomial | Spline) -> tuple[Design, Axes]:
        task = self.task
        features = [
            feature._replace(used=False) if feature.column in random.columns else feature
            for feature in task.features
        ]
        design, summary = factorise(self.sample, len(task.encoding.numbers), basis, _PRIOR)
        spectrum = _PRIOR.spectrum(summary, design.columns(features))
        return design, _PRIOR.term(design, spectrum, task.target.centre, self.noise.size, fewest=1)

    def _layout(self, random: RandomTerm) -> Layout:
        passes = over_sample(self.sample, self.sample.cells.shape[1])
        return lay_out([random], self.task.encoding, passes, self.sample)

    def _fit(self, term: Axes, layout: Layout, near: Ordinary | None = None) -> Ordinary:
        model = Specification([term], self.noise, layout=layout)
        return Ordinary.of(model, lambda function, _: function(self.rows), near)

    def _likeliest_slope(self, ordinary: Ordinary, term: RandomTerm) -> str | None:
        """The number along which the groups' residuals lean most, beside what chance gives."""
        encoding, rows = self.task.encoding, self.sample
        fit = ordinary.fit(self.rows)
        groups = fit.columns.members[0].places
        residuals = rows.y - fit.marginal.mean
        sizes = np.bincount(groups, rows.weights)
        scores = {}
        for column, places in zip(encoding.columns, encoding.places, strict=True):
            if column.kind == "text" or column.name in term.slopes:
                continue
            values = rows.cells[:, places[0]]
            within = values - (np.bincount(groups, rows.weights * values) / sizes)[groups]
            if not self.task.data.used[places[0]] or within.std() <= 1e-9 * np.abs(values).max():
                continue
            squares = np.bincount(groups, rows.weights * within**2)
            leans = np.bincount(groups, rows.weights * within * residuals)
            excess = leans @ leans / fit.settings.scale - squares.sum()
            scores[column.name] = excess / np.linalg.norm(squares)
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best is not None and scores[best] > 0 else None
