"""Reasons not to trust a fitted curve, in sentences."""

from __future__ import annotations

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._families.curve.fitting import CurveFit
from giveortake._families.curve.named import Named

# A plate holds a hundred curves, and a warning on one of them should still mean something.
_MISFIT_CHANCE = 0.001
# Low, since a curve that can bend anywhere finds some pattern in mere noise.
_FLAT_CHANCE = 0.01
# A plateau counts as reached if the standards cover this much of the way to it.
_REACHED = 2 / 3
# A positive parameter whose interval spans this factor is known to no useful degree.
_VAGUE = 1000.0
# An outlier lies so many standard deviations out, and further than normal noise takes one row in
# all but this share of tables. Real noise has longer tails than a normal, and may grow unnoticed.
_OUTLIER_DISTANCE, _OUTLIER_CHANCE = 10.0, 0.002
# Fewer spare rows cannot say how large the noise would be without the suspect.
_LEAST_SPARE_ROWS = 4
# A row that sets more than 1 − this of its own fitted value cannot be checked by the others.
_LEAST_CHECKED = 0.05
# Of the largest reading: a smaller miss is rounding.
_ROUNDING = 1e-9
# An input that starts so many of its spans from zero makes an exponential of it overflow.
_FAR_FROM_ZERO = 10.0


def lack_of_fit(fit: CurveFit) -> float:
    """The chance of missing the replicates' means by as much, were the form right. NaN without
    replicates that differ."""
    rows, (n_settings, rank) = fit.rows, fit.tangent.basis.shape
    # A weight repeats a value, which shows nothing of the scatter.
    replicate_df = fit.n_counted / rows.weights.mean() - n_settings
    misses = float(fit.tangent.residuals @ fit.tangent.residuals)
    if fit.grouped:  # its replicates differ by their groups too
        return np.nan
    if replicate_df < 0.5 or n_settings <= rank or not fit.scatter > 1e-20 * misses:
        return np.nan
    ratio = misses / (n_settings - rank) / (fit.scatter / replicate_df)
    return float(special.fdtrc(n_settings - rank, replicate_df, ratio))


def doubts(
    fit: CurveFit, intervals: Array | None, misfit_chance: float, named: Named | None
) -> list[str]:
    """`intervals` are those of the coordinates, at 95%, or None if they cannot be open."""
    found = [] if intervals is None else _unfixed(fit, intervals)
    found += _unreached(fit, named)
    if not fit.converged:
        found.insert(0, f"The fit did not converge. {_remedy(fit.problem.x)}")
    if _is_flat(fit):
        found.append("The curve fits no better than a flat line: the data show no response.")
    if misfit_chance < _MISFIT_CHANCE:
        found.append(
            "Lack of fit: the curve misses the replicates by more than their scatter allows "
            f"(p = {misfit_chance:.1g}). Its form may be wrong."
        )
    return found


def wild_reading(fit: CurveFit) -> list[str]:
    """The reading that is furthest from a fit without it, if that is too far to be noise."""
    rows = fit.rows
    setting, basis, y = rows.settings[1], fit.tangent.basis, rows.observed.value
    spare = len(y) - basis.shape[1] - 1
    if spare < _LEAST_SPARE_ROWS or not rows.observed.exact:
        return []
    squares = (y - fit.signal) ** 2 / fit.variances
    leverage = (np.vecdot(basis, basis) / np.bincount(setting))[setting]
    gains = squares / np.maximum(1 - leverage, _LEAST_CHECKED)
    worst = gains.argmax()
    noise = (squares.sum() - gains[worst]) / spare
    if rows.known is not None:  # the others may lie nearer than their errors say, by luck
        noise = max(noise, rows.known[worst] / fit.variances[worst])
    limit = max(_OUTLIER_DISTANCE, -special.stdtrit(spare, _OUTLIER_CHANCE / 2 / len(y)))
    rounding = _ROUNDING * np.abs(y).max()
    if gains[worst] <= limit**2 * noise or abs(y[worst] - fit.signal[worst]) <= rounding:
        return []
    where = ", ".join(f"{x:g}" for x in rows.x[worst])
    return [
        f"A reading at {where} looks like a slip. It moves the fit; robust=True (--robust) shrugs "
        "it off."
    ]


def _remedy(x: Array) -> str:
    if np.any(np.abs(x).min(0) > _FAR_FROM_ZERO * np.ptp(x, axis=0)):
        return "An input lies far from zero, as years and dates do: count it from its first value."
    return "Fix a parameter, limit it, or give a start."


def _unfixed(fit: CurveFit, intervals: Array) -> list[str]:
    curve = fit.problem.curve
    widths = intervals[:, 1] - intervals[:, 0]
    vague = fit.tangent.blind | ~(widths < np.where(curve.positive, np.log(_VAGUE), np.inf))
    if not vague.any():
        return []
    lower, upper = curve.natural(intervals.T)
    ranges = [
        f"{curve.parameters[at]} ({lower[at]:.3g} to {upper[at]:.3g})" for at in vague.nonzero()[0]
    ]
    return [f"The data do not fix {', '.join(ranges)}. Go by these 95% intervals, not by the ±."]


def _unreached(fit: CurveFit, named: Named | None) -> list[str]:
    curve = fit.problem.curve
    low, high = float(fit.signal.min()), float(fit.signal.max())
    found = []
    for name in named.plateaus if named else ():
        if name in curve.parameters:
            level = fit.point[curve.parameters.index(name)]
            gap = max(level - high, low - level)
            if gap * _REACHED > (high - low) * (1 - _REACHED) and high > low:
                found.append(
                    f"The data never reach the plateau {name}: they cover "
                    f"{(high - low) / (high - low + gap):.0%} of the way. It is extrapolated."
                )
    return found


def _is_flat(fit: CurveFit) -> bool:
    problem, rank = fit.problem, fit.tangent.basis.shape[1]
    if len(problem.y) < 2 or rank < 2:
        return False
    weights = problem.precision_root**2
    about_mean = weights @ (problem.y - weights @ problem.y / weights.sum()) ** 2
    gain = max(about_mean - fit.tangent.residuals @ fit.tangent.residuals, 0.0)
    return bool(special.fdtrc(rank - 1, min(fit.df, 1e6), gain / (rank - 1)) > _FLAT_CHANCE)
