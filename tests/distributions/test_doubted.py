"""A doubtful bound against its definition: a coin, and then a clipped or a free draw."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from giveortake.distributions import Limited, LogTransformed, Mixture, Normal
from giveortake.distributions._doubted import BoundEvidence, Doubted

MEANS, STD = np.array([-3.0, 0.2, 5.0, 11.0]), 1.5
LOW, HIGH = BoundEvidence(0.3, 0.2), BoundEvidence(0.6, 0.2)
# The first and the last row press far harder than any that was tested, and the second 3 times.
PRESSURE = stats.norm.cdf(0, 0.2, STD) / stats.norm.sf(0, 0.2, STD) / (0.2 / 0.8)
FAILURES = np.array([0.7, 0.7 * (PRESSURE / 2 - 1), 0.0, 0.4])
DIST = Doubted(Limited(Normal(MEANS, STD, epistemic_std=0.5), (0, 10)), (LOW, HIGH))


def cdf(y, row):
    free = stats.norm.cdf(y, MEANS[row], STD)
    return FAILURES[row] * free + (1 - FAILURES[row]) * (0 if y < 0 else 1 if y >= 10 else free)


@pytest.mark.parametrize("y", [-4.0, 0.0, 3.0, 10.0, 12.5])
def test_the_cdf_and_the_crps(y):
    assert_allclose(DIST.cdf(y), [cdf(y, row) for row in range(4)], atol=1e-12)
    assert_allclose(DIST.sf(y), 1 - DIST.cdf(y), atol=1e-12)
    expected = [
        integrate.quad(lambda t, row=row: (cdf(t, row) - (t >= y)) ** 2, -20, 30, points=[0, 10, y])
        for row in range(4)
    ]
    assert_allclose(DIST.crps(y), np.array(expected)[:, 0], rtol=1e-4)


def test_chances_and_densities():
    assert_allclose(DIST.pmf(0), (1 - FAILURES) * stats.norm.cdf(0, MEANS, STD))
    assert_allclose(DIST.logpdf(0), np.log(DIST.pmf(0)))
    assert_allclose(DIST.pdf(3), stats.norm.pdf(3, MEANS, STD))
    assert DIST.pdf(-2)[0] == pytest.approx(0.7 * stats.norm.pdf(-2, -3, STD))


@pytest.mark.parametrize("step", [None, 1])
@pytest.mark.parametrize("high", [HIGH, BoundEvidence()])
def test_quantiles_and_moments_are_those_of_the_draws(step, high):
    dist = Doubted(Limited(DIST.unlimited, (0, 10), step), (LOW, high))
    levels = np.array([0.001, 0.05, 0.4, 0.75, 0.95, 0.999])[:, None]
    ends = dist.ppf(levels)
    assert np.all(
        (dist.cdf(ends) - dist.pmf(ends) < levels + 1e-9) & (dist.cdf(ends) > levels - 1e-9)
    )
    draws = dist.sample(200_000, rng=0)
    assert_allclose(draws.mean(0), dist.mean(), atol=0.015)
    assert_allclose(draws.std(0), dist.std(), rtol=0.02)
    assert (draws.max() > 10) == (high.chance < 1)
    assert_allclose(dist[1:].mean(), dist.mean()[1:])


def test_rows_that_press_on_a_bound_and_keep_it_raise_its_odds():
    passing = np.full(200, 0.01)
    found = BoundEvidence(0.2).after(passing)
    assert found.odds == pytest.approx(0.25 / np.prod(1 - passing), rel=0.02)
    assert BoundEvidence(0.2).after(np.full(30, 0.5)).chance == 1


def test_a_log_normal_as_normals():
    base = Mixture([0.7, 0.3], [[0.0, 0.4], [2.0, 2.1]], [[0.5, 0.3], [0.05, 0.1]])
    exact = LogTransformed(base._widened(np.array([0.01, 0.001])), shift=0.3)
    normals = exact._as_normals()
    assert_allclose(normals.mean(), exact.mean(), rtol=0.002)
    assert_allclose(normals._variances(), exact._variances(), rtol=0.06)
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])[:, None]
    assert_allclose(normals.cdf(exact.ppf(levels)), np.tile(levels, 2), atol=0.012)
