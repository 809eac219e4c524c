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
# on Jeffreys' scale, to leave it. Predictions move away from it as soon as it is the less likely.
_STRONG_ODDS = 10.0


class Replicates(NamedTuple):
    """The rows at each distinct input, summed."""

    mass: Array
    mean: Array
    scatter: Array
    """The weighted sum of squares about the mean."""


class Forms(NamedTuple):
    """What the rows say of the noise."""

    growing: Growth = Growth(1.0)
    """Its form, up to a factor, if it grows."""
    odds: float = 0.0
    """That it does."""
    averaged: Growth | None = None
    """Where it is likelier than not, but not by far: all forms, each by its chance."""

    @property
    def grows(self) -> bool:
        return self.odds > _STRONG_ODDS


def forms_of_settings(settings: Replicates, signal: Array, directions: Array, df: float) -> Forms:
    """By the restricted likelihood.

    The curve is taken as linear: `signal` plus any mix of the columns of `directions`.
    """
    informative = (signal != 0) | (settings.mean != 0) | (settings.scatter > 0)
    if not informative.all():  # blanks that read exactly zero would favour any growth at all
        df -= settings.mass[~informative].sum()
        settings = Replicates(*(part[informative] for part in settings))
        signal, directions = signal[informative], directions[informative]
    if df <= 0 or not settings.mean.any():
        return Forms()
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
    return _weighed(scores, np.exp(log_squares) / df, knees, largest)


def forms_of_rows(squares: Array, kept: Array, signal: Array, values: Array) -> Forms:
    """The same for many curves together, from each row's weighted squared residual and one less its
    leverage."""
    telling = (signal != 0) | (values != 0)
    squares, kept, largest = squares[telling], kept[telling], np.abs(signal).max()
    if kept.sum() < 1 or not largest or not squares.any():
        return Forms()
    knees = _knees(signal[telling])
    floors = np.concatenate([[1e6, 0.0], knees])[:, None] ** 2
    variances = floors + np.maximum((signal[telling] / largest) ** 2, FAINTEST**2)
    sizes = (1 / variances) @ squares / largest**2 / kept.sum()
    return _weighed(
        -0.5 * (np.log(variances) @ kept + kept.sum() * np.log(sizes)), sizes, knees, largest
    )


def _weighed(scores: Array, sizes: Array, knees: Array, largest: float) -> Forms:
    """From each form's log likelihood and factor: the constant one, then by their floors."""
    scores = np.fmax(scores, -1e300)
    posterior = _PRIOR * np.exp(scores[1:] - scores[1:].max())
    odds = float(np.exp(min(np.log(posterior.sum()) + scores[1:].max() - scores[0], 100)))
    posterior, floors = posterior / posterior.sum(), np.append(0.0, knees) ** 2
    # The likelihood is often flat over the knees, and its mode then lies at an extreme. What they
    # settle is the noise at the weakest signal, so the logarithm of that is averaged.
    weakest = (3 * knees[0]) ** 2
    typical = np.exp(posterior @ np.log(floors + weakest))
    growing = Growth(max(float(typical - weakest), 0.0) * largest**2, 1.0)
    if not 1 < odds <= _STRONG_ODDS:
        return Forms(growing, odds)
    shares = (1 - 1 / odds) * posterior * sizes[1:]
    constant = (sizes[0] * 1e12 / odds + shares @ floors) * largest**2
    return Forms(growing, odds, Growth(float(constant), float(shares.sum())))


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
