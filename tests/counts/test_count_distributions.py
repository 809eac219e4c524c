import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from giveortake._model.likelihood import Latent
from giveortake._model.weibull import Weibull
from giveortake.distributions import LogTransformed
from giveortake.distributions._count_laws import EVENTS, SUCCESSES
from giveortake.distributions._counts import Counts
from giveortake.distributions._mixture import mixture


def counts(law, size, latent, excess, ignorance):
    parts = (np.full((1, 1), float(own)) for own in (1, latent, excess, ignorance))
    return Counts(mixture(*parts, np.zeros(1, int)), np.array([float(size)]), law)


def beta_binomial(n, p, excess):
    return counts(SUCCESSES, n, special.logit(p), excess, 0), stats.betabinom(
        n, p / excess, (1 - p) / excess
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (counts(EVENTS, 2.5, 0, 0, 0), stats.poisson(2.5)),
        (counts(EVENTS, 4000, 0, 0, 0), stats.poisson(4000)),
        (counts(EVENTS, 30, 0, 4, 0), stats.nbinom(0.25, 0.25 / 30.25)),
        (counts(SUCCESSES, 500, 0.4, 0, 0), stats.binom(500, special.expit(0.4))),
        beta_binomial(10, 0.3, 0.1),
        beta_binomial(3000, 0.02, 0.002),
        beta_binomial(3000, 0.9, 1.0),
    ],
)
def test_without_ignorance_they_are_scipys(ours, theirs):
    k, levels = np.arange(6000.0)[:, None], np.array([[0.001], [0.05], [0.5], [0.95], [0.999]])
    assert_allclose(ours.pmf(k), theirs.pmf(k), 1e-7, 1e-200)
    assert_allclose(ours.cdf(k), np.cumsum(theirs.pmf(k), axis=0), 0, 2e-7)
    assert_allclose(ours.sf(k), 1 - ours.cdf(k), 0, 1e-7)
    assert_allclose(ours.ppf(levels), theirs.ppf(levels))
    assert_allclose([ours.mean()[0], ours.var()[0]], theirs.stats())
    assert ours.epistemic_std() == 0


@pytest.mark.parametrize(
    "case", [(EVENTS, 3, 0, 0, 0.005), (EVENTS, 200, 0, 0.1, 0.7), (SUCCESSES, 30, -1, 0.05, 2)]
)
def test_with_ignorance_every_answer_agrees_with_the_chances(case):
    (law, size, latent, excess, ignorance), dist = case, counts(*case)
    k, rng = np.arange(40_000.0), np.random.default_rng(0)
    chances, cdf = dist[0].pmf(k), dist[0].cdf(k)
    assert_allclose(np.cumsum(chances), cdf, 0, 1e-7)
    assert_allclose(
        [chances @ k, chances @ (k - chances @ k) ** 2], [dist.mean()[0], dist.var()[0]], 1e-3
    )
    for y in (0, 2.5, 0.9 * size, 5 * size):
        below = np.clip(y - k, 0, 1)
        assert_allclose(dist.crps(y), below @ cdf**2 + (1 - below) @ (1 - cdf) ** 2, 3e-3)
    rates = rng.normal(latent, np.sqrt(ignorance), 100_000)
    exact = law.draw(np.full(100_000, size), rates, np.full(100_000, excess), rng)
    # Seven slices stand for the normal ignorance, which costs up to 0.01 of a chance.
    for draws, gap in ((exact, 0.015), (dist.sample(100_000, rng)[:, 0], 0.006)):
        assert np.abs(np.searchsorted(np.sort(draws), k, "right") / 100_000 - cdf).max() < gap
    assert_allclose(dist.epistemic_std(), size * law.rate(rates).std(), 0.05)
    assert_allclose(pickle.loads(pickle.dumps(dist)).interval(), dist.interval())


def test_only_possible_values_have_a_chance():
    dist = counts(SUCCESSES, 5, 0, 0.1, 0.3)
    assert not dist.pmf([[-1], [0.5], [6]]).any() and np.isfinite(dist.logpdf([[-1], [6]])).all()
    assert dist.ppf([[0], [1]]).ravel().tolist() == [0, 5]
    none = counts(EVENTS, 0, 3, 0.5, 1)
    assert (none.mean(), none.pmf(0), none.interval(0.999)[1]) == (0, pytest.approx(1), 0)


@pytest.mark.parametrize("shape", [0.5, 1, 4])
def test_a_lifetime_is_weibull(shape):
    latent = Weibull().predictive(Latent(np.log([50.0]), np.zeros(1)), shape**-2.0, np.inf)
    dist, truth = LogTransformed(latent), stats.weibull_min(shape, scale=50)
    times = truth.ppf([[0.001], [0.1], [0.5], [0.99]])
    assert_allclose([dist.cdf(times), dist.sf(times)], [truth.cdf(times), truth.sf(times)], 3e-3)
    assert_allclose([dist.mean()[0], dist.std()[0]], [truth.mean(), truth.std()], 3e-3)
