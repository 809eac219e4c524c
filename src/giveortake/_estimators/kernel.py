"""The Gaussian process estimator."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from giveortake._core.messages import log, progress, quoted
from giveortake._core.records import record
from giveortake._core.threads import map_parallel, on_one_core, row_blocks
from giveortake._core.types import Array
from giveortake._data.notices import hint_at_subjects
from giveortake._data.rows import HELD_OUT_ROWS, HeldOut, Rows, Sample, fit_encoding
from giveortake._data.sampling import even_sample, scatter
from giveortake._data.training import TrainingSet, training_set
from giveortake._estimators.base import Regressor
from giveortake._estimators.tasks import given_task
from giveortake._families.exact.cases import Cases, usual_weight
from giveortake._families.exact.entry import held_out
from giveortake._families.exact.export import whole_model
from giveortake._families.exact.inference import Fit
from giveortake._families.exact.model import ExactModel
from giveortake._families.exact.weights import Sums
from giveortake._families.family import Task
from giveortake._families.kernel.process import Process
from giveortake._metrics import outcomes, pit_range
from giveortake._predictor.predictor import Predictor

# The columns of so many rows stay in memory and fix the noise: 50 MB at 1,000 inducing points.
_CORE_ROWS = 6_000
# However many rows they have, so many units are needed to judge a curve.
_CORE_UNITS = 50
_BLOCK_ROWS, _BLOCKS_AT_ONCE = 2048, 8
# The chance that a table whose noise is normal draws a warning that it is not.
_FALSE_ALARM = 1e-4


@record("kernel regressor")
class KernelRegressor(Regressor):
    """A Gaussian process with a length scale for each input, learnt from the evidence.

    The evidence also says whether the noise varies, and whether inputs that span decades get a
    logarithm. It is exact up to 2,000 distinct rows. Beyond, it uses 1,000 inducing points, and
    its time is linear in the rows. It has no randomness.

    Parameters
    ----------
    bounds : (low, high), optional
        The least and the greatest possible target; None for an open side.
    step : float, optional
        Every possible target is a multiple of it: 1 for counts.

    Attributes
    ----------
    length_scales_ : dict
        For each feature that varies, in standard deviations. A long one matters little.
    noise_std_ : float
        Where the noise varies, its root mean square over the training rows.
    log_evidence_ : float
    held_out_ : named tuple (rows, y, dist)
        Up to about 5,000 training rows, each predicted without itself and its replicates.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> KernelRegressor().fit(x, np.sin(x[:, 0])).predict([[1.5]]).round(2)
    array([1.])
    """

    _block_rows = 512
    _checks_noise = True

    def __init__(self, *, bounds: Any = None, step: float | None = None) -> None:
        self.bounds = bounds
        self.step = step

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        censored: ArrayLike | None = None,
    ) -> Self:
        """Fit to rows in memory or to Dask collections. A weight pulls the fit as so many copies
        of the row would, but is no fresh measurement of the noise.

        `censored` is −1 where the truth is below y, and +1 where it is above.
        """
        data = self._begin(X, y, sample_weight, censored)
        if isinstance(data, Rows):
            hint_at_subjects(data.table)
        encoding, rng = fit_encoding(data, compact=True), np.random.default_rng(0)
        rows = training_set(data, encoding, rng)
        task = given_task(self, data, rows, encoding, rng)
        target, core = replace(task.target, least_std=0.0), _core(rows)

        progress("Learning the length scales")
        learnt = on_one_core(lambda: Process()(Cases.of(task, core, rows.weights[core])))
        progress("Fitting the Gaussian process")
        if len(core) < rows.n_rows:
            spread = learnt.spread.diluted(len(core) / rows.n_rows)
            learnt = learnt._replace(fit=_with_other_rows(learnt.fit, task, core), spread=spread)
        fit = learnt.fit
        model = whole_model(fit, learnt.spread).rescaled(target.centre, target.scale)
        self._describe(model, fit, task)

        some = even_sample(len(core), HELD_OUT_ROWS)
        dist = target.finish(held_out(task, core, learnt, Process()).dist()[some])
        held = HeldOut(rows.positions[core[some]], rows.y[core[some]], dist)
        if self._checks_noise:
            _check_noise(held, rows.censored[core[some]])
        return self._finish(Predictor(encoding, model, target), held, rows.sample(), rows.y.var())

    def _describe(self, model: ExactModel, fit: Fit, task: Task) -> None:
        """Set the results, and say what the evidence chose."""
        scaler, scale = model.basis.scaler, task.target.scale
        names = np.array([feature.name for feature in task.encoding.features], dtype=object)
        varies = task.data.used & (np.ptp(fit.cases.features, axis=0) > 0)
        lengths = (5**0.5 / model.basis.kernel.rates).tolist()
        self.length_scales_ = dict(zip(names[scaler.columns], lengths, strict=True))
        if left_out := [name for name in names[varies] if name not in self.length_scales_]:
            log.info("The evidence is for a kernel on %s alone.", quoted(list(self.length_scales_)))
            self.length_scales_ |= dict.fromkeys(left_out, np.inf)
        noise = fit.noise(fit.by_row.mean, fit.columns.inputs)
        variance = scale**2 * np.average(noise, weights=fit.cases.votes) + model.spread.grain
        self.noise_std_ = float(np.sqrt(variance))
        # In the units of y, each density but the one that the free level takes up is rescaled.
        observed = task.observed
        n_densities = np.mean(observed.low == observed.high) * task.data.n_rows
        self.log_evidence_ = fit.log_evidence - float((n_densities - 1) * np.log(scale))


def _check_noise(held: HeldOut, censored: Array) -> None:
    """The model would take a value far out in a heavy tail for signal, and be sure of it."""
    low, high = pit_range(held.dist, *outcomes(held.dist, held.y, censored))
    chances = 2 * np.minimum(high, 1 - low)
    if len(chances) and chances.min() < _FALSE_ALARM / len(chances):
        log.warning(
            "The target %g lies far outside its held-out error bar, so the noise is not normal: "
            "distrust the error bars near it. The default model allows for skew, jumps and slips.",
            held.y[chances.argmin()],
        )


def _core(rows: TrainingSet) -> Array:
    """The rows of a fair sample of whole units."""
    share = max(_CORE_ROWS / len(rows.y), _CORE_UNITS / rows.n_units)
    return np.flatnonzero(scatter(rows.units) < share)


def _with_other_rows(fit: Fit, task: Task, core: Array) -> Fit:
    """In one pass, with the noise and the stand-ins that the fit to the core gives them."""
    rows, target = task.data, task.target
    usual = usual_weight(rows.weights[core])
    rest = np.setdiff1d(np.arange(len(rows.y)), core)

    def sums(part: Sample, block: slice) -> Sums:
        observed = target.observe(part.y[block], part.censored[block])
        observed = observed.standardised(target.centre, target.scale)
        return fit.sums_of(part.cells[block], observed, part.weights[block] / usual)

    def all_sums() -> Iterator[Sums]:
        in_memory = rows.sample()._replace(cells=rows.features).take(rest)
        for part in chain([in_memory] if len(rest) else [], rows.others()):
            blocks = row_blocks(len(part.y), _BLOCK_ROWS)
            for some in row_blocks(len(blocks), _BLOCKS_AT_ONCE):
                yield from map_parallel(partial(sums, part), blocks[some])

    return replace(fit, others=reduce(Sums.plus, all_sums()))
