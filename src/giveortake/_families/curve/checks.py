"""Reasons not to trust a fitted curve, in sentences."""

from __future__ import annotations

from itertools import compress

import numpy as np
from scipy import special

from giveortake._core.types import Array
from giveortake._families.curve.fitting import CurveFit, Readings
from giveortake._families.curve.named import Named
from giveortake._families.curve.solver import Problem
from giveortake._families.curve.starts import twin_of
from giveortake._model.curve import Curve

# A plate holds a hundred curves, and a warning on one of them should still mean something.
_MISFIT_CHANCE = 0.001
# Low, since a curve that can bend anywhere finds some pattern in mere noise.
_FLAT_CHANCE = 0.01
# A plateau counts as reached if the standards cover this much of the way to it.
_REACHED = 2 / 3
# A positive parameter whose interval spans this factor is known to no useful degree.
_WIDEST_RATIO = 1000.0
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
# In kelvin. Hardly a rate is measured below it, and most temperatures in Celsius are.
_COLDEST = 200.0


def lack_of_fit(fit: CurveFit) -> float:
    """The chance of missing the replicates' means by as much, were the form right. NaN without
    replicates that differ."""
    rows, (n_settings, rank) = fit.rows, fit.tangent.basis.shape
    # A weight repeats a value, which shows nothing of the scatter.
    replicate_df = fit.n_counted / rows.weights.mean() - n_settings
    misses = float(fit.tangent.residuals @ fit.tangent.residuals)
    return misfit_chance(misses, n_settings - rank, fit.scatter, replicate_df)


def misfit_chance(misses: float, df: float, scatter: float, replicate_df: float) -> float:
    if replicate_df < 0.5 or df <= 0 or not scatter > 1e-20 * misses:
        return np.nan
    return float(special.fdtrc(df, replicate_df, misses / df / (scatter / replicate_df)))


def misfit(chance: float) -> list[str]:
    if not chance < _MISFIT_CHANCE:
        return []
    return [
        "Lack of fit: the curve misses the replicates by more than their scatter allows "
        f"(p = {chance:.1g}). Its form may be wrong."
    ]


def celsius(named: Named | None, x: Array) -> list[str]:
    if named is None or not named.kelvin or x.max() > _COLDEST:
        return []
    return [
        f"The temperatures, {x.min():g} to {x.max():g}, look like Celsius, but the law needs "
        "kelvin: add 273.15, or the energy is wrong."
    ]


def doubts(fit: CurveFit, intervals: Array | None, chance: float, named: Named | None) -> list[str]:
    """`intervals` are those of the coordinates, at 95%, or None if they cannot be open."""
    curve = fit.problem.curve
    found = [] if intervals is None else unfixed(curve, fit.tangent.blind, intervals)
    found += unreached(curve, fit.point, fit.signal, named) + celsius(named, fit.problem.x)
    found += twins(fit.problem, fit.point, named)
    if not fit.converged:
        found.insert(0, f"The fit did not converge. {_remedy(fit.problem.x)}")
    misses = float(fit.tangent.residuals @ fit.tangent.residuals)
    return found + flat([fit.problem], misses, fit.tangent.basis.shape[1], fit.df) + misfit(chance)


def twins(problem: Problem, point: Array, named: Named | None) -> list[str]:
    curve = problem.curve
    if (named and not named.ambiguous) or (found := twin_of(problem, point)) is None:
        return []
    moved = ~np.isclose(found, point, 1e-3, 0)
    values = zip(compress(curve.parameters, moved), curve.natural(found)[moved], strict=True)
    other = ", ".join(f"{name} = {value:.4g}" for name, value in values)
    return [
        f"Two sets of values give this very curve, and no data can tell them apart. The other has "
        f"{other}. A start chooses between them."
    ]


def wild_reading(rows: Readings, signal: Array, variances: Array, leverage: Array) -> list[str]:
    """The reading that is furthest from a fit without it, if that is too far to be noise."""
    y = rows.observed.value
    spare = len(y) - round(leverage.sum()) - 1
    if spare < _LEAST_SPARE_ROWS or not rows.observed.exact:
        return []
    squares = (y - signal) ** 2 / variances
    gains = squares / np.maximum(1 - leverage, _LEAST_CHECKED)
    worst = gains.argmax()
    noise = (squares.sum() - gains[worst]) / spare
    if rows.known is not None:  # the others may lie nearer than their errors say, by luck
        noise = max(noise, rows.known[worst] / variances[worst])
    limit = max(_OUTLIER_DISTANCE, -special.stdtrit(spare, _OUTLIER_CHANCE / 2 / len(y)))
    rounding = _ROUNDING * np.abs(y).max()
    if gains[worst] <= limit**2 * noise or abs(y[worst] - signal[worst]) <= rounding:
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


def unfixed(curve: Curve, blind: Array, intervals: Array) -> list[str]:
    widths = intervals[:, 1] - intervals[:, 0]
    unidentified = blind | ~(widths < np.where(curve.positive, np.log(_WIDEST_RATIO), np.inf))
    if not unidentified.any():
        return []
    lower, upper = curve.natural(intervals.T)
    ranges = [
        f"{curve.parameters[at]} ({lower[at]:.3g} to {upper[at]:.3g})"
        for at in unidentified.nonzero()[0]
    ]
    return [f"The data do not fix {', '.join(ranges)}. Go by these 95% intervals, not by the ±."]


def unreached(curve: Curve, point: Array, signal: Array, named: Named | None) -> list[str]:
    low, high = float(signal.min()), float(signal.max())
    found = []
    for name in named.plateaus if named else ():
        if name in curve.parameters:
            level = point[curve.parameters.index(name)]
            gap = max(level - high, low - level)
            if gap * _REACHED > (high - low) * (1 - _REACHED) and high > low:
                found.append(
                    f"The data never reach the plateau {name}: they cover "
                    f"{(high - low) / (high - low + gap):.0%} of the way. It is extrapolated."
                )
    return found


def flat(problems: list[Problem], misses: float, rank: int, df: float) -> list[str]:
    """Whether curves of so many parameters in all fit no better than a constant for each."""
    spent, gain = rank - len(problems), -misses
    if spent < 1:
        return []
    for problem in problems:
        weights = problem.precision_root**2
        gain += weights @ (problem.y - weights @ problem.y / weights.sum()) ** 2
    if not special.fdtrc(spent, min(df, 1e6), max(gain, 0.0) / spent) > _FLAT_CHANCE:
        return []
    return ["The curve fits no better than a flat line: the data show no response."]
