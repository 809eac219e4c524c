import numpy as np
import pytest
import scoringrules
from numpy.testing import assert_allclose
from scipy import stats

from giveortake.distributions import LogTransformed, Mixture, Normal, NormalInverseGamma, StudentT
from giveortake.distributions._mixture import as_mixture


def test_std_and_variance_are_not_swapped():
    dist = Normal(0.0, 3.0)
    assert (dist.std(), dist.var()) == (3, 9)
    assert dist.interval(0.95)[1] == pytest.approx(5.88, abs=0.001)


def test_a_heavy_tailed_interval_comes_from_quantiles():
    assert NormalInverseGamma(0, 1, 1.001, 1).interval(0.95)[1] == pytest.approx(6.08, abs=0.01)


def test_members_variances_are_averaged():
    dist = Mixture([1, 1], [0, 2], [2, 4])
    assert_allclose([dist.aleatoric_std() ** 2, dist.epistemic_std() ** 2], [10, 1])
    assert Mixture([1, 1], [0, 2], [2, 4], members=[0, 0]).epistemic_std() == 0


def test_the_whole_distribution_is_transformed():
    dist = LogTransformed(Normal(0.0, 1.0))
    assert_allclose(
        [dist.median(), dist.mean(), *dist.interval(0.9)], [1, 1.649, 0.193, 5.180], atol=1e-3
    )
    assert (dist.pdf(-1.0), dist.cdf(0.0)) == (0, 0)
    assert dist.crps(-2.0) == pytest.approx(dist.crps(0.0) + 2)
    with pytest.raises(TypeError, match="has a mean"):
        LogTransformed(StudentT(5, 0, 1))


def test_densities_match_scipy_in_the_tails():
    y = np.array([-1e4, -40.0, 0.3, 1e8])
    assert_allclose(StudentT(3.5, 1, 2).logpdf(y), stats.t(3.5, 1, 2).logpdf(y))
    assert_allclose(Mixture([1, 3], [1, 1], [2, 2]).logpdf(y), stats.norm(1, 2).logpdf(y))
    assert_allclose(StudentT(1e14, 1, 2).logpdf(3.0), stats.norm(1, 2).logpdf(3.0))


def test_random_mixtures_against_scoringrules():
    rng = np.random.default_rng(0)
    weights, means = rng.dirichlet([0.3] * 9, 3000), rng.normal(0, 5, (3000, 9))
    stds, y = np.exp(rng.normal(-1, 2, (3000, 9))), rng.normal(0, 5, 3000)
    dist = Mixture(weights, means, stds)
    assert_allclose(dist.crps(y), scoringrules.crps_mixnorm(y, means, stds, weights), rtol=1e-8)
    q = rng.random(3000)
    assert_allclose(dist.cdf(dist.ppf(q)), q, atol=1e-9)


@pytest.mark.parametrize(("df", "tolerance"), [(3, 0.02), (8, 0.01), (100, 0.01)])
def test_normal_components_stand_in_for_a_student(df, tolerance):
    exact = StudentT(df, [0.0], [1.0])
    for coverage in (0.5, 0.9, 0.95):
        assert_allclose(as_mixture(exact).interval(coverage), exact.interval(coverage), tolerance)


def test_an_infinite_variance_says_why():
    with pytest.warns(UserWarning, match="2 degrees of freedom"):
        assert StudentT(2, 0, 1).var() == np.inf


@pytest.mark.parametrize("std", [0, -1, np.nan, np.inf])
def test_bad_parameters_are_refused(std):
    with pytest.raises(ValueError, match="std must be finite and above 0"):
        Normal(0, std)
