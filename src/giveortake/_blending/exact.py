"""The candidates that need no PyTorch, and the choice of the target's scale that they make."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from giveortake._blending.trial import Trial
from giveortake._core.threads import on_one_core
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Sample
from giveortake._data.training import TrainingSet
from giveortake._estimators.search import factorise
from giveortake._families.kernel.model import KernelBasis, KernelModel
from giveortake._families.linear.basis import Polynomial, Spline
from giveortake._families.linear.grid import Grid
from giveortake._families.linear.model import LinearModel, Prior
from giveortake._targets.target import Target
from giveortake.distributions import Mixture
from giveortake.distributions._mixture import as_mixture

TRUST = 0.25
"""An exact model's spread is right if the model is, so calibration moves it with reluctance."""
LINEAR_ROWS = 20_000
KERNEL_ROWS = 10_000
_WIDEST_BASIS = 300
_PROBE_ROWS = 300
_PRIOR = Prior(None, None, "free", True)


@dataclass(frozen=True)
class Exact:
    """A linear or kernel model, and the weight that each row of its training set had in it."""

    name: str
    model: LinearModel | KernelModel
    weights: Array

    def leave_out(self, data: TrainingSet, target: Target, rows: Array) -> Mixture:
        latent = target.latent(data.y[rows])
        return as_mixture(self.model.leave_out(data.features[rows], latent, self.weights[rows]))


def _some(data: TrainingSet, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    rows = np.sort(rng.permutation(len(data.y))[:size])
    weights = np.zeros(len(data.y))
    weights[rows] = data.weights[rows]
    return rows, weights


def fit_linear(
    data: TrainingSet, target: Target, encoding: Encoding, rng: np.random.Generator, effort: float
) -> Exact:
    """The linear model on whichever basis has the highest evidence."""
    rows, weights = _some(data, int(LINEAR_ROWS * effort), rng)
    sample = Sample(data.features[rows], target.latent(data.y[rows]), weights[rows], rows)
    k, room = len(encoding.numbers), min(_WIDEST_BASIS, len(rows) // 3)
    sized = [(Polynomial(degree), degree * k) for degree in (2, 3)]
    sized += [(Polynomial(2, interactions=True), k * (k + 3) // 2)] * (k > 1)
    sized += [(Spline(n_knots), (n_knots + 1) * k) for n_knots in (4, 8)]
    bases = [Polynomial(1)] + [basis for basis, size in sized if 0 < size <= room]
    learnt, factor = np.array([np.nan]), partial(factorise, sample, k)
    grid = Grid(bases, learnt, learnt, _PRIOR, encoding.features, plug_in=False)
    basis = bases[int(np.argmax(on_one_core(lambda: grid.score(factor)).round(9)))]
    design, summary = factor(basis, _PRIOR)
    posterior = _PRIOR.posterior(summary, design.columns(encoding.features))
    return Exact("linear", LinearModel(design, posterior), weights)


def fit_kernel(
    data: TrainingSet,
    target: Target,
    rng: np.random.Generator,
    effort: float,
    deadline: float,
) -> Exact:
    rows, weights = _some(data, int(KERNEL_ROWS * effort), rng)
    sample = data.features[rows], target.latent(data.y[rows]), weights[rows]
    basis = KernelBasis.fit(*sample, data.used, effort, deadline)
    return Exact("kernel", KernelModel.fit(basis, basis.summarise(*sample)), weights)


def choose_target(
    data: TrainingSet, transform: str | None, encoding: Encoding, seed: int, deadline: float
) -> Target:
    """y or its logarithm, whichever the exact models predict better on held-out rows."""
    if transform != "auto":
        return Target.fit(data.y, data.weights, 0.0 if transform == "log" else None)
    plain, positive = Target.fit(data.y, data.weights), data.y[data.y > 0]
    # Within a narrow range the logarithm is all but a straight line, and changes nothing.
    if data.y_low < 0 or len(positive) < 4 or data.y.max() <= 1.5 * data.y_low:
        return plain
    shift = 0.0 if data.y_low > 0 else float(np.quantile(positive, 0.1, method="lower"))
    logged = Target.fit(data.y, data.weights, shift)
    probe = data.take(_some(data, _PROBE_ROWS, np.random.default_rng(seed))[0])
    rows = np.arange(len(probe.y))

    def score(target: Target) -> float:
        rng, halfway = np.random.default_rng(seed), (time.perf_counter() + deadline) / 2
        models = [
            fit_linear(probe, target, encoding, rng, 1.0),
            fit_kernel(probe, target, rng, 1.0, halfway),
        ]
        parts = [model.leave_out(probe, target, rows) for model in models]
        trial = Trial(parts, np.full(2, TRUST), target.latent(probe.y), probe.weights, rows, target)
        density = target.finish(trial.blend(shaped=False).apply(parts)).logpdf(probe.y)
        return float(np.average(density, weights=probe.weights))

    return logged if score(logged) > score(plain) else plain
