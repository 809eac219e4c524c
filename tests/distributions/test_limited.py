"""Clipped and rounded distributions, against sums and integrals by brute force."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from giveortake.distributions import Limited, LogTransformed, Mixture, Normal, StudentT
from giveortake.distributions._base import concatenate

STDS = np.array([0.05, 0.4, 1.0, 1.9, 2.1, 7.0])
MEANS = np.array([2.45, -0.3, 4.0, 0.6, 1.2, 60.0])
BASES = {
    "normal": Normal(MEANS, STDS),
    "student": StudentT(6, MEANS, STDS),
    "mixture": Mixture(
        [0.3, 0.7], np.c_[MEANS, MEANS + 3], np.c_[STDS / 3, STDS[::-1]], members=[0, 0]
    ),
    "log": LogTransformed(Normal([0.1, 1, 2, 3, 4, -1], [0.8, 0.05, 0.5, 0.1, 0.3, 1.0]), 1.0),
}
LIMITS = {
    "count": {"bounds": (0, None), "step": 1},
    "rating": {"bounds": (1, 5), "step": 1},
    "tenths": {"bounds": (None, 6.1), "step": 0.1},
    "step": {"step": 2},
    "floor": {"bounds": (0, None)},
    "range": {"bounds": (0.5, 3)},
}


def brute_force(base, bounds=(None, None), step=None):
    """Values, and each row's chance of each. Without a step, a very fine one."""
    step = step or 0.004
    low = -(2000 if step > 0.01 else 400) if bounds[0] is None else bounds[0]
    high = 600 if bounds[1] is None else bounds[1]
    values = step * np.arange(round(low / step), high / step + 0.5)
    below = base.cdf((values[:-1] + step / 2)[:, None])
    return values[:, None], np.diff(below, axis=0, prepend=0, append=1)


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize("base", BASES)
def test_moments_and_crps_match_brute_force(base, limits):
    dist = Limited(BASES[base], **LIMITS[limits])
    values, chances = brute_force(BASES[base], **LIMITS[limits])
    mean = (values * chances).sum(0)
    assert_allclose(dist.mean(), mean, rtol=1e-6, atol=1e-5)
    assert_allclose(dist.var(), ((values - mean) ** 2 * chances).sum(0), rtol=2e-4, atol=1e-5)
    below = chances.cumsum(0)
    gini = (np.diff(values, axis=0) * (below * (1 - below))[:-1]).sum(0)
    for y in (-3.0, 0.0, 2.0, 2.37, 55.0):
        distance = (np.abs(values - y) * chances).sum(0)
        assert_allclose(dist.crps(y), distance - gini, rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize("limits", ["count", "rating", "tenths"])
@pytest.mark.parametrize("base", BASES)
def test_chances_and_quantiles_on_a_grid(base, limits):
    dist = Limited(BASES[base], **LIMITS[limits])
    values, chances = brute_force(BASES[base], **LIMITS[limits])
    assert_allclose(dist.pmf(values[1:]), chances[1:], atol=1e-8)
    assert_allclose(dist.cdf(values), chances.cumsum(0), atol=1e-8)
    assert_allclose(dist.sf(values), 1 - chances.cumsum(0), atol=1e-8)
    likely = chances > 1e-6
    assert_allclose(dist.pdf(values)[likely] * dist.step, chances[likely], rtol=1e-6)
    assert not dist.pmf(values + dist.step / 3).any()
    for level in (0.03, 0.41, 0.95):
        assert_allclose(dist.ppf(level), values[(chances.cumsum(0) < level).sum(0), 0], atol=1e-9)


@pytest.mark.parametrize("share", [0.01, 0.09, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("limits", ["count", "rating", "step", "floor", "range"])
@pytest.mark.parametrize("log", [False, True])
def test_ignorance_is_the_variance_of_the_expected_outcome(log, limits, share):
    means, stds = (np.log(MEANS + 1.5), np.sqrt(STDS) / 3) if log else (MEANS, STDS)

    def limited(normal):
        return Limited(LogTransformed(normal, 1.0) if log else normal, **LIMITS[limits])

    scores = np.linspace(-7, 7, 401)[:, None]
    weights = stats.norm.pdf(scores) / stats.norm.pdf(scores).sum()
    functions = means + stds * np.sqrt(share) * scores
    expected = limited(Normal(functions, stds * np.sqrt(1 - share))).mean()
    ignorance = (weights * (expected - (weights * expected).sum(0)) ** 2).sum(0)
    dist = limited(Normal(means, stds, epistemic_std=stds * np.sqrt(share)))
    allowed = (1e-3 if share <= 0.5 else 0.03) * share * dist.var() + 1e-6
    assert np.all(np.abs(dist.epistemic_std() ** 2 - ignorance) <= allowed)


def test_members_that_differ_only_past_a_bound_do_not_disagree():
    dist = Limited(Mixture([0.5, 0.5], [[-20.0, -40.0], [-20.0, 40.0]], 1.0), (0, None))
    assert_allclose(dist.epistemic_std(), [0, 20], atol=1e-9)
    assert np.all(dist.std() > 0)


def test_a_spread_far_wider_than_the_bounds_is_a_coin():
    dist = Limited(Normal([0.0], [1e9]), (0, 1))
    assert_allclose([dist.mean(), dist.var(), dist.crps(0.3)], [[0.5], [0.25], [0.25]], rtol=1e-6)


def test_a_heavy_tail_has_a_variance_only_between_two_bounds():
    base = StudentT(1.5, [0.0], [1.0])
    values, chances = brute_force(base, (-3, 3), 1)
    assert_allclose(Limited(base, (-3, 3), 1).var(), (values**2 * chances).sum(0), rtol=1e-3)
    with pytest.warns(UserWarning, match="no finite variance"):
        assert Limited(base, (0, None)).var() == np.inf


def test_a_bound_without_a_step_has_a_chance_and_the_rest_a_density():
    base = Normal([1.0], [2.0])
    dist = Limited(base, (0, None))
    assert_allclose(dist.pmf([[0.0], [1.0], [-1.0]]).ravel(), [stats.norm.cdf(-0.5), 0, 0])
    assert_allclose(dist.logpdf(0), stats.norm.logcdf(-0.5))
    assert_allclose(dist.logpdf(3), base.logpdf(3))
    assert dist.cdf(-1e-9) == 0
    assert base.pmf([[0.0], [1.0]]).tolist() == [[0], [0]]


@pytest.mark.parametrize("base", BASES)
def test_impossible_and_distant_values_score_finitely(base):
    dist = Limited(BASES[base], (0, None), 1)
    assert np.isfinite(dist.logpdf(np.array([[-50.0], [0.5], [0.0], [1e6]]))).all()


def test_values_are_clean_decimals():
    dist = Limited(Normal(np.zeros(50), 1.0), (-0.75, 0.7), 0.1)
    assert dist.bounds == (-0.7, 0.7)
    drawn = {str(value) for value in dist.sample(40, rng=0).ravel().tolist()}
    assert drawn == {str(k / 10) for k in range(-7, 8)}
    assert_array_equal(dist.pmf(0.1 + 0.2), dist.pmf(np.float32(0.3)))
    assert dist.pmf(0.1 + 0.2)[0] > 0


def test_wrapping_twice_merges():
    dist = Limited(Limited(Limited(BASES["normal"], (1, 9)), step=2), (None, 7))
    assert dist.unlimited is BASES["normal"]
    assert (dist.bounds, dist.step) == ((2, 6), 2)


def test_the_attributes_of_what_is_inside_stay_readable():
    dist = pickle.loads(pickle.dumps(Limited(BASES["log"], (0, None))))
    assert dist.shift == 1.0
    assert_array_equal(dist[2:].base.means, BASES["log"].base.means[2:])
    assert_array_equal(Limited(BASES["mixture"], step=1).stds, BASES["mixture"].stds)
    assert not hasattr(dist, "loc")


@pytest.mark.parametrize("base", BASES)
def test_rows_stand_alone(base):
    dist = Limited(BASES[base], (0, None), 1)._widened(np.full(6, 0.5))
    assert concatenate([dist[:2], dist[2:2], dist[2:]]).to_frame().equals(dist.to_frame())
    assert dist[:0].to_frame().height == len(dist[:0].crps(1.0)) == 0
    assert_allclose(dist[3].to_frame().row(0), dist.to_frame().row(3))
    assert_allclose(dist[3].crps(2.0), dist.crps(2.0)[3])
    assert_allclose(dist[3].logpdf(2.0), dist.logpdf(2.0)[3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (2, 1)}, "low below high"),
        ({"bounds": 0}, "must be a pair"),
        ({"step": 0}, "step must be finite and above 0"),
        ({"bounds": (0.2, 0.8), "step": 1}, "No multiple of the step"),
    ],
)
def test_bad_limits_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Limited(BASES["normal"], **options)
