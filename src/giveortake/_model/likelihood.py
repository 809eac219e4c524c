"""How observations depend on a latent value.

The solvers know only Gaussian observations. A likelihood gives each row a *site*: the Gaussian
observation that would move the row's latent value as far, and make it as sure. Given the *cavity*,
which is what all other rows say of that value, this is expectation propagation. Given the mode
with a variance of zero, it is Laplace's method.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._targets.observed import Observed
from giveortake.distributions import Mixture, Normal, StudentT
from giveortake.distributions._simple import from_parts

LEAST_NARROWING = 1e-8
"""A row far inside its half-line says next to nothing, but a precision of zero has no site."""


Predictive = Normal | StudentT | Mixture


class Latent(NamedTuple):
    """What is known of each row's latent value."""

    mean: Array
    variance: Array

    @classmethod
    def exactly(cls, mean: Array) -> Latent:
        return cls(mean, np.zeros(len(mean)))


class Sites(NamedTuple):
    values: Array
    variances: Array


class Score(NamedTuple):
    """Each row's log likelihood, averaged over its latent value."""

    log_likelihood: Array
    by_noise: Array
    """Its derivative by the log of the noise."""
    information: Array
    """About the log of the noise."""


class Likelihood(ABC):
    """`noise` is each row's dispersion: for a normal, its variance."""

    tail: float = np.inf
    """The degrees of freedom of the noise's own tail."""

    def is_own_site(self, observed: Observed) -> bool:
        """Whether each observation is Gaussian as it stands."""
        return False

    def start(self, observed: Observed, noise: Array) -> Sites:
        """Before there is any fit."""
        return Sites(observed.value, noise)

    @abstractmethod
    def sites(self, observed: Observed, cavity: Latent, noise: Array) -> Sites: ...

    @abstractmethod
    def score(self, observed: Observed, cavity: Latent, noise: Array) -> Score: ...

    @abstractmethod
    def predictive(self, latent: Latent, noise: Array | float, df: Array | float) -> Predictive:
        """Of new rows. The variances are known with `df` degrees of freedom."""

    def centred(self, latent: Latent) -> Latent:
        """From a fit's mode and its variance, to the latent value's mean."""
        return latent

    def as_normal(self, noise: Array) -> tuple[Array, Array]:
        """The mean and the variance of normal noise that would give y the same expected value."""
        return 0 * noise, noise


@record("gaussian likelihood")
@dataclass(frozen=True)
class Gaussian(Likelihood):
    """Normal noise, of which a value or an interval is seen."""

    def is_own_site(self, observed: Observed) -> bool:
        return observed.exact

    def sites(self, observed: Observed, cavity: Latent, noise: Array) -> Sites:
        if observed.exact:
            return Sites(observed.value, noise)
        total = noise + cavity.variance
        given = observed.given_normal(cavity.mean, np.sqrt(total))
        narrowing = np.maximum(1 - given.variance, LEAST_NARROWING)
        values = cavity.mean + np.sqrt(total) * given.mean / narrowing
        return Sites(values, noise + total * (1 / narrowing - 1))

    def score(self, observed: Observed, cavity: Latent, noise: Array) -> Score:
        total = noise + cavity.variance
        given = observed.given_normal(cavity.mean, np.sqrt(total))
        share = noise / total
        information = share * share * (1 - given.variance) / 2
        return Score(given.log_likelihood, share * given.by_log_std / 2, information)

    def predictive(
        self, latent: Latent, noise: Array | float, df: Array | float
    ) -> Normal | StudentT:
        return from_parts(df, latent.mean, noise, latent.variance)


GAUSSIAN = Gaussian()
