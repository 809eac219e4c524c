"""What every kind of distribution must do."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from giveortake.distributions import LogTransformed, Mixture, Normal, NormalInverseGamma, StudentT

TWO_MODES = Mixture(
    [[0.2, 0.5, 0.3], [0.01, 0.98, 0.01]],
    [[-1.0, 0.0, 1.5], [-1.0, 0.3, 1.0]],
    [[0.1, 0.5, 0.2], [0.6, 0.02, 0.4]],
    members=[0, 0, 1],
)
KINDS = {
    "normal": Normal([1000.0, -3.0], [3.0, 0.02], epistemic_std=[1.0, 0.0]),
    "student": StudentT([6.0, 40.0], [1000.0, -3.0], [3.0, 0.02], epistemic_scale=0.01),
    "nig": NormalInverseGamma([5.0, -1.0], [2.0, 0.3], [3.0, 9.0], [4.0, 0.1]),
    "mixture": TWO_MODES,
    "lognormal": LogTransformed(Normal([0.0, 4.0], [0.5, 0.2], epistemic_std=0.1)),
    "log mixture": LogTransformed(TWO_MODES, shift=0.5),
}
pytestmark = pytest.mark.parametrize("dist", KINDS.values(), ids=KINDS)


def integral(function, one, extra=()):
    knots = np.sort(
        [*one.ppf([1e-13, 1e-6, *np.linspace(0.01, 0.99, 9), 1 - 1e-6, 1 - 1e-13]), *extra]
    )
    pieces = pairwise(knots)
    return sum(integrate.quad(function, a, b, epsabs=1e-10, limit=200)[0] for a, b in pieces)


def test_density_integrates_to_one(dist):
    for row in range(2):
        assert integral(dist[row].pdf, dist[row]) == pytest.approx(1, abs=1e-7)


def test_crps_is_its_integral(dist):
    for row, level in ((0, 0.3), (1, 0.999)):
        one = dist[row]
        y = float(one.ppf(level))
        expected = integral(lambda x, one=one, y=y: (one.cdf(x) - (x >= y)) ** 2, one, [y])
        assert one.crps(y) == pytest.approx(expected, rel=1e-5)


def test_quantiles_invert_the_cdf_far_into_both_tails(dist):
    q = np.array([1e-14, 1e-6, 0.01, 0.21, 0.5])[:, None]
    assert_allclose(dist.cdf(dist.ppf(q)), np.tile(q, 2), rtol=1e-7)
    assert_allclose(dist.sf(dist.ppf(1 - q)), np.tile(1 - (1 - q), 2), rtol=1e-7)
    assert np.all(np.diff(dist.ppf(np.linspace(0, 1, 400)[:, None]), axis=0) > 0)


def test_moments_match_samples(dist):
    draws = dist.sample(200_000, rng=0)
    assert draws.shape == (200_000, 2)
    assert np.all(np.abs(draws.mean(0) - dist.mean()) < 0.01 * dist.std())
    assert_allclose(draws.std(0), dist.std(), rtol=0.03)
    assert_allclose((draws < dist.median()).mean(0), 0.5, atol=0.005)
    assert_allclose(dist.aleatoric_std() ** 2 + dist.epistemic_std() ** 2, dist.var())


def test_slices_and_pickles_are_the_same_rows(dist):
    assert len(dist) == 2
    assert_allclose(dist[::-1].interval(0.8), np.array(dist.interval(0.8))[:, ::-1])
    assert_allclose(dist[np.array([False, True])].std(), dist.std()[1:])
    assert_allclose(pickle.loads(pickle.dumps(dist)).crps(1.0), dist.crps(1.0))
    assert_allclose(dist.to_frame(0.8)["upper"], dist.ppf(0.9))
    assert dist[:0].interval(0.9)[0].shape == (0,)


def test_it_cannot_be_changed(dist):
    before = dist.mean()
    dist.mean()[:] = 0
    assert_allclose(dist.mean(), before)
    with pytest.raises(AttributeError):
        dist.loc = 0


def test_a_percentage_is_refused(dist):
    with pytest.raises(ValueError, match="between 0 and 1"):
        dist.interval(90)
