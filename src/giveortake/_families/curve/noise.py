"""How the noise depends on the signal, and the choice among its forms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._model.noise import FAINTEST, Growth

# A knee is the signal at which the two parts of the noise are equal. These place the candidates
# between a third of the weakest signal and the strongest, evenly in the logarithm.
_KNEES = np.linspace(1, 0, 12)
_LOWEST_KNEE = 1e-4
# Beforehand, noise that grows is as likely to have no floor at all as one of four knees.
_PRIOR = np.array([4.0] + [1.0] * len(_KNEES)) / (4 + len(_KNEES))
# Constant noise gives the results that every other program gives, so it takes strong evidence,
# on Jeffreys' scale, to leave it.
_STRONG_ODDS = 10.0


class Settings(NamedTuple):
    """The rows at each distinct input, summed."""

    mass: Array
    mean: Array
    scatter: Array
    """The weighted sum of squares about the mean."""


def choose_form(
    settings: Settings, signal: Array, directions: Array, df: float, may_be_constant: bool
) -> Growth:
    """The form that the restricted likelihood favours, up to a factor.

    The curve is taken as linear: `signal` plus any mix of the columns of `directions`.
    """
    informative = (signal != 0) | (settings.mean != 0) | (settings.scatter > 0)
    if not informative.all():  # blanks that read exactly zero would favour any growth at all
        df -= settings.mass[~informative].sum()
        settings = Settings(*(part[informative] for part in settings))
        signal, directions = signal[informative], directions[informative]
    if df <= 0 or not settings.mean.any():
        return Growth(1.0)
    largest = np.abs(settings.mean).max()
    knees = _knees(settings.mean)
    floors = np.concatenate([[1e6, 0.0], knees])[:, None] ** 2
    both = np.column_stack([directions, (settings.mean - signal) / largest])
    pairs = (both[:, :, None] * both[:, None]).reshape(len(both), -1)

    def weigh(level: Array) -> tuple[Array, Array]:
        variances = floors + np.maximum(level * level, FAINTEST**2)
        products = ((settings.mass / variances) @ pairs).reshape(-1, *both.shape[1:] * 2)
        return variances, products

    # Each form is judged at the signals that it would fit, which the readings give a start for.
    products = weigh(settings.mean / largest)[1]
    shifts = np.linalg.solve(products[:, :-1, :-1], products[:, :-1, -1:])[..., 0]
    variances, products = weigh(signal / largest + shifts @ directions.T)
    products[:, -1, -1] += (1 / variances) @ settings.scatter / largest**2
    log_curvature = np.linalg.slogdet(products[:, :-1, :-1])[1]
    log_squares = np.linalg.slogdet(products)[1] - log_curvature
    scores = -0.5 * (np.log(variances) @ settings.mass + log_curvature + df * log_squares)
    scores = np.fmax(scores, -1e300)
    posterior = _PRIOR * np.exp(scores[1:] - scores[1:].max())
    log_odds = np.log(posterior.sum()) + scores[1:].max() - scores[0]
    if may_be_constant and not log_odds > np.log(_STRONG_ODDS):
        return Growth(1.0)
    # The likelihood is often flat over the knees, and its peak then lies at an extreme. What they
    # settle is the noise at the weakest signal, so the logarithm of that is averaged.
    weakest = (3 * knees[0]) ** 2
    typical = np.exp(posterior @ np.log(floors[1:, 0] + weakest) / posterior.sum())
    return Growth(max(float(typical - weakest), 0.0) * largest**2, 1.0)


def _knees(signal: Array) -> Array:
    """As shares of the largest signal."""
    size = np.abs(signal)
    return max(size.min() / (3 * size.max() or 1.0), _LOWEST_KNEE) ** _KNEES


def typical_of(known: Array, signal: Array) -> Growth:
    """The variance that a new reading would come with, judged by the known ones."""
    largest = float(np.abs(signal).max()) or 1.0
    forms = [Growth(1.0)] + [
        Growth((knee * largest) ** 2, 1.0).at(signal) for knee in (0, *_knees(signal))
    ]
    ratios = np.log([known / form.variance(signal) for form in forms])
    # Errors that merely differ must not pass for errors that grow: growth must halve the misfit.
    misfit = ratios.var(1) + 1e-12
    misfit[0] /= 2
    best = int(misfit.argmin())
    return forms[best].times(float(np.exp(np.median(ratios[best]))))
