"""The linear model as one of the default model's families."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.records import record
from giveortake._core.threads import on_one_core
from giveortake._core.types import Array
from giveortake._data.sampling import even_sample
from giveortake._data.scaler import Scaler, moments
from giveortake._families.family import BaseLearner, Task
from giveortake._families.latent.cases import Cases, View, views
from giveortake._families.latent.fitting import LEAST_RATIO, MOST_SWEEPS, PILOT_SWEEPS, Start, infer
from giveortake._families.latent.learner import Learnt, base_learner, effort, spread_of
from giveortake._inference.spectrum import decompose_roughly
from giveortake._model.basis import Polynomial, Spline
from giveortake._model.design import Design

_MOST_ROWS = 20_000
# So many rows choose among bases as well as all would.
_CHOOSING_ROWS = 3000
_WIDEST_BASIS = 300
_RATIO_STEPS = 100
# Of the usual work on sweeps: this family seldom leads on a large table.
_EFFORT = 0.3
# A finer basis is tried only where a coarser one came within this much of the best log evidence.
_WITHIN_REACH = 5.0
# With fewer clusters than this, choosing among bases flatters the one that is chosen.
_SELF_JUDGING_CLUSTERS = 30


@dataclass(frozen=True)
class Linear:
    """On whichever view of the inputs, and whichever basis, has the highest evidence."""

    pilot: bool = False
    """Whether a rough fit will do, in a fraction of the time."""

    name = "linear"

    def suits(self, task: Task, rivals: Sequence[BaseLearner]) -> bool:
        return True

    def fit(self, task: Task) -> BaseLearner:
        progress("Fitting the linear model")
        size = int(_MOST_ROWS * effort(task))
        learn = partial(_learn, rough=self.pilot)
        return on_one_core(lambda: base_learner(task, self.name, size, learn))


@record("linear basis")
@dataclass(frozen=True)
class LinearBasis:
    """A design's standardised columns. The whitening turns them to their principal axes, of which
    a wide table has only as many as it has rows."""

    scaler: Scaler
    design: Design
    centre: Array
    scale: Array
    whitening: Array

    def raw(self, inputs: Array) -> Array:
        return (self.design.matrix(inputs) - self.centre) / self.scale

    def prior(self, raw: Array) -> Array:
        return np.einsum("ij,ij->i", raw, raw)

    def rounded(self) -> list[LinearBasis]:
        """The same in fewer digits."""
        return [replace(self, whitening=self.whitening.astype(np.float32))]


class Candidate(NamedTuple):
    """A basis, with the variances that give it its highest evidence."""

    view: View
    basis: LinearBasis
    score: float
    amplitude: float
    noise: float

    def start(self, cases: Cases) -> Start:
        return Start.first(cases, self.amplitude, self.noise)


def _learn(cases: Cases, rough: bool) -> Learnt:
    choices = views(cases)
    y, say = cases.observed.value, cases.cluster_weights
    # The values of half-lines and of counts would fake a bend, so a line says where they lie.
    if cases.observed.open.any() or cases.observed.counted:
        line = _judge(choices[0], Polynomial(1), cases.features, y, say)
        fit = infer(cases, line.basis, line.start(cases), _EFFORT, steady=True).fit
        y, precisions = fit.sites.values, 1 / fit.sites.variances
        usual = 1 / np.average(precisions, weights=say) if cases.observed.counted else fit.scatter
        say = say * usual * precisions
        best = _choose(cases, choices, y, say, rough)
        start = best.start(cases)._replace(state=fit.state)
    else:
        best = _choose(cases, choices, y, say, rough)
        start = best.start(cases)
    sweeps = PILOT_SWEEPS if rough else MOST_SWEEPS
    found = infer(cases, best.basis, start, _EFFORT, most_sweeps=sweeps)
    evidence, point = found.fit.solved
    spread = spread_of(found, spent=min(evidence.determined(point)[1:].sum(), cases.n_clusters / 2))
    return Learnt(found, spread, best.view.cost > 0 or cases.n_clusters < _SELF_JUDGING_CLUSTERS)


def _choose(cases: Cases, choices: list[View], y: Array, weights: Array, rough: bool) -> Candidate:
    """First the view, by a line and a parabola; then, unless `rough`, the basis."""
    rows = np.flatnonzero(weights)
    rows = rows[even_sample(len(rows), _CHOOSING_ROWS)]
    some = cases.take(rows)
    room = min(_WIDEST_BASIS, max(some.n_clusters // 3, min(some.n_clusters // 2, 4)))

    def attempt(view: View, basis: Polynomial | Spline, width: int) -> list[Candidate]:
        if basis is not line and not 0 < width <= room:
            return []
        return [_judge(view, basis, some.features, y[rows], weights[rows])]

    def best_of(candidates: list[Candidate]) -> Candidate:
        return max(candidates, key=lambda candidate: round(candidate.score, 6))

    line = Polynomial(1)
    found: list[Candidate] = []
    for view in choices:
        found += attempt(view, line, 0) + attempt(view, Polynomial(2), 2 * view.scaler.n_graded)
    if rough:
        return best_of(found)
    view = best_of(found).view
    n_graded = view.scaler.n_graded
    found += attempt(view, Polynomial(3), 3 * n_graded)
    coarse = attempt(view, Spline(4), 5 * n_graded)
    if coarse and (n_graded <= 3 or coarse[0].score > best_of(found).score - _WITHIN_REACH):
        found += coarse + attempt(view, Spline(8), 9 * n_graded)
    if n_graded > 1:
        found += attempt(view, Polynomial(2, interactions=True), n_graded * (n_graded + 3) // 2)
    return best_of(found)


def _judge(
    view: View, basis: Polynomial | Spline, features: Array, y: Array, weights: Array
) -> Candidate:
    inputs = view.scaler.transform(features)
    design = Design.fit(basis, np.zeros(view.scaler.n_graded), lambda: (inputs, y), False)
    matrix = design.matrix(inputs)
    centre, scale = moments(matrix, weights)
    scale = np.where(scale > 1e-9, scale, 1.0)
    spectrum = decompose_roughly((matrix - centre) / scale, y, weights)

    # The evidence on a grid of the noise over the amplitude, with the noise at its best value.
    top = spectrum.values.max(initial=1.0) ** 2
    ratios = np.geomspace(LEAST_RATIO * max(len(centre), 1), top, _RATIO_STEPS)
    noises = spectrum.misfit(ratios) / spectrum.count
    scores = spectrum.log_evidence(ratios, noises)
    if len(spectrum.values) >= spectrum.count / 2:
        # A flat prior on the noise's share of the std keeps it from zero.
        scores += np.log(ratios * spectrum.gains(ratios).mean(1)) / 2
    best = int(np.argmax(scores.round(9)))
    chosen = LinearBasis(view.scaler, design, centre, scale, spectrum.axes[1:])
    return Candidate(
        view, chosen, scores[best] - view.cost, noises[best] / ratios[best], noises[best]
    )
