"""Intercepts and slopes for each subject, as one of the default model's families."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.threads import on_one_core
from giveortake._data.rows import Sample
from giveortake._families.exact.entry import DOUBT
from giveortake._families.family import Entry, Task
from giveortake._families.linear.basis import Polynomial, Spline
from giveortake._families.linear.grid import factorise
from giveortake._families.linear.likelihood import Likelihood
from giveortake._families.linear.model import Prior
from giveortake._families.linear.passes import over_sample
from giveortake._families.mixed.fitting import Fit, Fixed
from giveortake._families.mixed.groups import lay_out
from giveortake._families.mixed.held_out import Judge
from giveortake._families.mixed.sites import propagate
from giveortake._families.mixed.terms import Term
from giveortake._posterior.frame import Frame
from giveortake.distributions._mixture import as_mixture

_PRIOR = Prior(None, None, "free", True)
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

    def suits(self, task: Task, rivals: Sequence[Entry]) -> bool:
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

    def fit(self, task: Task) -> Entry:
        progress("Fitting the mixed model")
        return on_one_core(partial(_entry, task))


def _entry(task: Task) -> Entry:
    data, observed = task.data, task.observed
    places = np.arange(len(data.y))
    rows = Sample(data.features, observed.value, data.weights, places, data.censored)
    fit = _Search(task, rows).best()
    likelihood = Likelihood(task.target, observed.exact)
    judge = Judge(fit, likelihood)
    if not observed.exact:
        sites = propagate(fit.fixed, fit.problem.layout, rows._replace(y=data.y), likelihood)
        judge = Judge(sites.fit, likelihood, sites)
    held = data.held
    dist = judge.by_folds(rows.take(held), lambda some: data.folds[some.positions], afresh=False)
    return Entry(judge.model, held, as_mixture(dist), DOUBT)


@dataclass(frozen=True)
class _Search:
    task: Task
    rows: Sample

    def best(self) -> Fit:
        term = Term((self.task.encoding.groupings[0].name,))
        best = self._fit(term, self._fixed(term, Polynomial(1)))
        n_groups = len(best.problem.layout.chain[0].keys)
        while len(term.slopes) < min(_MOST_SLOPES, n_groups // _GROUPS_PER_SLOPE):
            slope = self._likeliest_slope(best, term)
            if slope is None or self.task.seconds_left <= 0:
                break
            wider = term._replace(slopes=(*term.slopes, slope))
            rival = self._fit(wider, best.fixed)
            gain = rival.point.log_evidence - best.point.log_evidence
            if gain < _GAIN_PER_ENTRY * (1 + len(wider.slopes)):
                break
            term, best = wider, rival
        n_numbers = len(self.task.encoding.numbers)
        room = min(_WIDEST_CURVE, len(self.rows.y) // 3)
        for basis, width in ((Polynomial(2), 2 * n_numbers), (Spline(4), 5 * n_numbers)):
            if 0 < width <= room and self.task.seconds_left > 0:
                rival = self._fit(term, self._fixed(term, basis), best)
                best = max(best, rival, key=lambda fit: round(fit.point.log_evidence, 3))
        return best

    def _fixed(self, term: Term, basis: Polynomial | Spline) -> Fixed:
        features = [
            feature._replace(used=False) if feature.column in term.columns else feature
            for feature in self.task.features
        ]
        design, summary = factorise(self.rows, len(self.task.encoding.numbers), basis, _PRIOR)
        spectrum = _PRIOR.spectrum(summary, design.columns(features))
        return Fixed(design, _PRIOR, Frame.of(spectrum, flat=False))

    def _fit(self, term: Term, fixed: Fixed, near: Fit | None = None) -> Fit:
        passes = over_sample(self.rows, self.rows.cells.shape[1])
        if near is not None:
            return fixed.fit(near.problem.layout, passes, start=near.point.variances)
        return fixed.fit(lay_out([term], self.task.encoding, passes, self.rows), passes)

    def _likeliest_slope(self, fit: Fit, term: Term) -> str | None:
        """The number along which the groups' residuals lean most, beside what chance gives."""
        encoding, rows = self.task.encoding, self.rows
        groups = fit.model.places(rows.cells)[0]
        residuals = rows.y - fit.model.moments(rows.cells).mean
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
            excess = leans @ leans / fit.point.variances.noise - squares.sum()
            scores[column.name] = excess / np.linalg.norm(squares)
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best is not None and scores[best] > 0 else None
