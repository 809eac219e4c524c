"""Training rows whose target the other rows cannot account for."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._data.rows import Sample
from giveortake._families.linear.study import Study

Predict = Callable[[Sample], tuple[Array, Array]]
"""Each row's mean and scale, to which the row itself has contributed little or nothing."""

# The chance that a table with normal noise has a suspect.
_FALSE_ALARM = 0.002
# In scales of the bulk. Real noise has longer tails than a normal, and nearer rows do no harm.
_LEAST_DISTANCE = 5.0
# The bulk's scale is read at this quantile, so a fifth of the rows may be wild. It is about as
# certain as a standard deviation of this share of the rows.
_BULK, _EFFICIENCY = 0.8, 0.6
# In the model's own scales: a row any nearer is no surprise, however tight the others are.
_LEAST_SURPRISE = 2.5
_LEAST_SPARE_ROWS = 4
# Rows outside the sample are looked at once the noise variance exceeds the sample's this much.
_TELLING_EXCESS = 1.1
# Of y's size: a smaller miss is rounding.
_ROUNDING = 1e-9


def find_outliers(
    study: Study, predict: Predict, sample: Sample, spare: float, partial: bool
) -> Array:
    """Their positions. `spare` is the number of rows less the degrees of freedom that the fit
    took. A `partial` sample is not all the rows."""
    closed = ~study.observations(sample).observed.open
    spare = min(spare, study.summary.count - 1)
    if spare < _LEAST_SPARE_ROWS or not closed.any():
        return np.arange(0)

    def distances(rows: Sample) -> Array:
        mean, scale = predict(rows)
        _, low, high = study.observations(rows).observed
        miss = np.abs(np.clip(mean, low, high) - mean)
        return np.where(miss > _ROUNDING * np.abs(mean), miss / scale, 0.0)

    found = distances(sample)
    bulk = np.quantile(found[closed], _BULK, method="lower") / special.ndtri((1 + _BULK) / 2)
    if not study.exact:  # a miss within an interval shows as none
        bulk = max(bulk, 1.0)
    rare = -special.stdtrit(_EFFICIENCY * spare, _FALSE_ALARM / 2 / spare)
    limit = max(bulk * max(rare, _LEAST_DISTANCE), _LEAST_SURPRISE)
    suspects = sample.positions[found > limit]
    hidden = _TELLING_EXCESS * np.mean(found**2) < 1
    if not partial or not (study.robust or hidden or len(suspects)):
        return np.sort(suspects)
    return np.sort(study.passes(lambda rows: rows.positions[distances(rows) > limit], np.append))
