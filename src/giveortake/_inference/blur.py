"""How well the groups' own rows measure their effects, where the rows have sites.

Fixed sites overstate it. A group whose every outcome is a yes looks like a precise and large
effect, though it would fit a smaller spread as well. So the sites settle again under a smaller
spread, and the blur grows until the chi-square behind the spread's interval loses as little.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._inference.loop import Fit, iterate
from giveortake._inference.posterior import Effects

_SETTLED, _MOST_SWEEPS = 1e-2, 15
# The spread is tried at the lower end of an interval that leaves this much in each tail.
_TAIL = 0.025
# In log evidence. It keeps the blur finite where the evidence is flat.
_LEAST_LOSS = 0.01


def with_settled_blur(fit: Fit, all_effects: list[Effects]) -> list[Effects]:
    """Of 650 simulated spreads of yes or no, 95% intervals held 0.91 with it, and 0.88 without."""
    if fit.model.likelihood.is_own_site(fit.rows.observed):
        return all_effects
    fit = replace(fit, settings=fit.solved[1].settings, given=None, free=False)
    lines = [np.nonzero(own.grouping.free)[0] for own in all_effects]
    owners = np.repeat(np.arange(len(lines)), [len(own) for own in lines])
    found = []
    for index, effects in enumerate(all_effects):
        variances, blurs = np.sum(effects.spread**2, axis=1), effects.blur.diagonal()
        lowest = (variances + blurs) * effects.df / special.chdtri(effects.df, _TAIL) - blurs
        wanted = blurs.copy()
        for at in np.flatnonzero(lowest > 0):
            entries = (owners == index) & (np.concatenate(lines) == at)
            factors = np.where(entries, np.sqrt(lowest[at] / variances[at]), 1.0)
            loss = max(fit.log_evidence - _log_evidence(fit, factors), _LEAST_LOSS)
            ratio = _ratio_that_loses(loss, effects.df)
            wanted[at] = (variances[at] - ratio * lowest[at]) / (ratio - 1)
        found.append(replace(effects, blur=effects.blur + np.diag(np.fmax(wanted - blurs, 0))))
    return found


def _log_evidence(fit: Fit, factors: Array) -> float:
    """With the entries of the spreads' triangles multiplied."""
    spreads = np.arcsinh(factors * np.sinh(fit.settings.spreads))
    start = replace(fit, settings=fit.settings._replace(spreads=spreads))
    return iterate(start.ahead(), _SETTLED, _MOST_SWEEPS)[0].log_evidence


def _ratio_that_loses(loss: float, df: float) -> float:
    """The r above 1, of an estimated variance over a tried one, with df (r − 1 − ln r) / 2 lost."""
    return float(-special.lambertw(-np.exp(-1 - 2 * loss / df), -1).real)
