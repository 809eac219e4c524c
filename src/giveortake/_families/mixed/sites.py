"""Random effects under any likelihood, by expectation propagation.

Each row is replaced by a site: the normal observation that would move its mean just as the row
does, given all the others. A model of the sites is an ordinary one with unequal noise.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from giveortake._core.messages import caution
from giveortake._core.types import Array
from giveortake._data.rows import Sample
from giveortake._families.linear.likelihood import Likelihood
from giveortake._families.linear.passes import over_sample
from giveortake._families.mixed.fitting import Fit, Fixed
from giveortake._families.mixed.groups import Layout
from giveortake._families.mixed.model import MixedModel
from giveortake._posterior.posterior import leave_out
from giveortake.distributions._simple import LOG_SQRT_2PI

_MOST_ROUNDS = 100
# The largest move of a row's mean, and the move of the noise, in noise stds.
_SETTLED = 2e-3
# The rows of one group, all updated at once, would each make up for the same shortfall.
_DAMPING = 0.7
# While the noise still moves by more, a spread of zero may be the noise's fault: start afresh.
_ROUGH = 0.1
_LEAST_INFORMATION = 1e-8


class Sites(NamedTuple):
    fit: Fit
    model: MixedModel
    rows: Sample
    values: Array
    variances: Array
    scatter: float

    def of(self, rows: Sample) -> tuple[Array, Array]:
        order = np.argsort(self.rows.positions, stable=True)
        places = order[np.searchsorted(self.rows.positions, rows.positions, sorter=order)]
        return self.values[places], self.variances[places]


def propagate(fixed: Fixed, layout: Layout, rows: Sample, likelihood: Likelihood) -> Sites:
    """`rows` are all there are, with features as their cells."""
    observed, known = likelihood.observe(rows), likelihood.known(rows)
    width, typical = rows.cells.shape[1], np.average(known, weights=rows.weights)
    fit = fixed.fit(layout, over_sample(rows._replace(y=observed.value), width))
    scatter = fit.point.variances.noise
    values, variances = observed.value, np.full(len(known), scatter)
    damping = np.where(observed.low < observed.high, _DAMPING, 1.0)
    before, change = np.full(len(known), np.inf), 0.0
    for _ in range(_MOST_ROUNDS):
        now = fit.model.moments(rows.cells)
        errors, ignorance, _, _ = leave_out(
            values - now.mean, now.ignorance, variances, np.inf, np.minimum(rows.weights, 1.0)
        )
        mean, noise = values - errors, scatter + known
        noise /= likelihood.weight(likelihood.miss(rows, mean) / np.sqrt(noise + ignorance))
        std = np.sqrt(noise + ignorance)
        seen = observed.given_normal(mean, std)
        moved = np.max(np.abs(now.mean - before)) / np.sqrt(scatter + typical)
        if max(moved, change) < _SETTLED:
            break
        information = np.maximum(1 - seen.variance, _LEAST_INFORMATION)
        precisions = damping / (noise + std**2 * seen.variance / information)
        kept = (1 - damping) / variances
        variances = 1 / (precisions + kept)
        values = (precisions * (mean + std * seen.mean / information) + kept * values) * variances
        if fixed.prior.noise_precision is None:
            share = rows.weights * noise / std**2 / (scatter + known)
            factor = np.clip(share @ seen.mean**2 / (share @ information), 1e-4, 4.0)
            change = abs(np.sqrt(factor) - 1) * scatter / (scatter + typical)
            scatter = max(scatter * factor, fixed.frame.spectrum.least_variance)
        sites = rows._replace(y=values, weights=rows.weights * (scatter + typical) / variances)
        start = None if change > _ROUGH else fit.point.variances
        fit, before = (
            fixed.fit(layout, over_sample(sites, width), scatter + typical, start),
            now.mean,
        )
    else:
        caution("The fit did not settle: distrust its error bars.", stacklevel=2)
    # The evidence of the sites, with each one's own density exchanged for the row's likelihood.
    posterior, spread = fit.model.posterior, variances + ignorance
    exchanged = seen.log_likelihood + 0.5 * (errors**2 / spread + np.log(spread / variances))
    counted = fit.problem.products.n_rows * (LOG_SQRT_2PI + 0.5 * np.log(scatter + typical))
    log_evidence = posterior.log_evidence + counted + rows.weights @ exchanged
    df = posterior.df * (1 + typical / scatter) ** 2
    posterior = replace(posterior, log_evidence=log_evidence, df=df)
    model = replace(fit.model, posterior=posterior, tail=likelihood.tail)
    return Sites(fit, model, rows, values, variances, scatter)
