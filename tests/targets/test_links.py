import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import giveortake as gt
from giveortake._targets.limits import choose_links
from giveortake._targets.links import Log
from giveortake._targets.observed import Observed, truncate
from giveortake._targets.target import Target
from giveortake.distributions import Normal

rng = np.random.default_rng(0)
normal = rng.normal(size=400)


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (30, 31), (-np.inf, -40), (0.3, np.inf)])
def test_a_truncated_normal_is_scipys(low, high):
    found, oracle = truncate(np.array([low]), np.array([high])), stats.truncnorm(low, high)
    inside = oracle.median()
    assert_allclose(found.log_likelihood, stats.norm.logpdf(inside) - oracle.logpdf(inside))
    assert_allclose([found.mean[0], found.variance[0]], oracle.stats(), 1e-4)


def test_the_derivatives_of_an_intervals_likelihood():
    observed = Observed(np.ones(3), np.array([1, 0.5, -np.inf]), np.array([1, 1.5, 1]))
    at = observed.given_normal(np.full(3, 0.2), 2.0)
    moved = observed.given_normal(np.full(3, 0.2 + 1e-7), 2.0).log_likelihood
    wider = observed.given_normal(np.full(3, 0.2), 2.0 * (1 + 1e-7)).log_likelihood
    assert_allclose((moved - at.log_likelihood) / 1e-7, at.mean / 2, 1e-5)
    assert_allclose((wider - at.log_likelihood) / 1e-7, at.by_log_std, 1e-5)


@pytest.mark.parametrize(
    ("y", "bounds", "step"),
    [
        (normal, None, None),
        (normal + 20, None, None),
        (np.exp(normal), (0, None), None),
        (np.maximum(normal, 0), (0, None), None),
        (np.minimum(normal, 1.3), (None, 1.3), None),
        (rng.poisson(3, 400), (0, None), 1),
        (rng.beta(2, 1.5, 400), (0, 1), None),
        (np.minimum(90 + 10 * normal, 100), (None, 100), None),
        (np.clip(np.round(3.2 + normal), 1, 5), (1, 5), 1),
        (rng.integers(2, 6, 400), (0, 5), 1),
        (np.clip(np.round(6 + 2.5 * normal), 1, 10) / 2, (0.5, 5), 0.5),
        (normal > 0, (0, 1), 1),
        (np.round(normal, 2), None, None),
        (np.array([-2, 5, 9, 30]), None, None),
    ],
)
def test_what_is_inferred(y, bounds, step):
    y = y.astype(float)
    target = Target(choose_links("auto", "auto", y, np.zeros(len(y)), trending=False))
    assert (target.bounds, target.step) == (bounds, step)


def test_counts_get_their_true_chances_and_the_users_word_wins(caplog, tmp_path):
    X = rng.normal(size=(2090, 1))
    rate = np.exp(0.3 + 0.8 * X[:, 0])
    y = rng.poisson(rate)
    with caplog.at_level(logging.INFO, "giveortake"):
        gt.AutoRegressor(random_state=0).fit(X[:90], y[:90]).save(tmp_path / "m.gt")
    assert "a whole number, and at least 0" in caplog.text
    model = gt.load(tmp_path / "m.gt")
    assert (model.bounds_, model.step_) == ((0, None), 1)
    dist = model.predict_dist(X[90:])
    assert np.abs(dist.pmf(0) - np.exp(-rate[90:])).mean() < 0.08
    ends = model.predict_interval(X)
    assert ends.min() == 0 and not np.any(ends % 1)
    assert np.isfinite(dist[:2].logpdf([-1, 0.5])).all()
    free = gt.AutoRegressor(bounds=None, step=None, target_transform=None).fit(X[:90], y[:90])
    assert free.bounds_ is None and free.predict_interval(X).min() < 0


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({"bounds": (0, 4)}, None, "between 0 and 4, but y is 5 at row 3"),
        ({"step": 2}, None, "multiple of 2, but y is 1 at row 1"),
        ({"bounds": (0, None)}, [-1, 0, 0, 0], "at least 0, but y is below 0 at row 0"),
        ({"target_transform": "log"}, None, "above 0.*at row 0"),
        ({}, [0, 0, 2, 0], "-1, 0 or 1, but is 2 at row 2"),
        ({}, [False, True, False, False], "which side"),
        ({"bounds": (3, 1)}, None, "bounds must be"),
        ({"bounds": (0.5, None), "step": 1}, None, "each of bounds"),
    ],
)
def test_a_contradiction_names_its_row(options, flags, message):
    with pytest.raises(ValueError, match=message):
        gt.AutoRegressor(**options).fit(np.arange(4.0)[:, None], [0, 1, 2, 5], censored=flags)


def test_on_a_log_scale_only_a_sure_model_goes_far_past_the_data():
    target = Target.fit([Log(0.0)], np.exp(normal), np.ones(400))
    dist = target.finish(Normal([8.0, 8.0], [0.5, 9.0], epistemic_std=[0.1, 8.9]))
    assert dist.median()[0] == pytest.approx(np.exp(8), 0.01)
    assert dist.median()[1] < np.exp(normal.max())


@pytest.mark.parametrize("width", [1e-3, 0.02, 0.1, 0.5])
def test_narrow_cells_agree_with_wide_ones(width):
    low = np.linspace(-5, 5, 41)
    found = Observed(low, low, low + width).given_normal(np.zeros(41), 1.0)
    assert_allclose(found, truncate(low, low + width), atol=1e-6)


@pytest.mark.parametrize(("side", "limit"), [(-1, 1), (-1, 1.5), (-1, 2), (1, 3), (1, 3.7)])
def test_a_limit_on_counts_rules_itself_out(side, limit):
    latent = np.random.default_rng(0).normal(2, 1.5, 1500)
    counts = np.maximum(np.round(latent), 0)
    flags = side * (side * (counts - limit) > 0)
    reported, X = np.where(flags, limit, counts), np.ones((len(counts), 1))
    model = gt.BayesianLinearRegressor(bounds=(0, None), step=1).fit(X, reported, censored=flags)
    assert_allclose([model.intercept_, model.noise_std_], [latent.mean(), latent.std()], atol=0.05)

    dist, values = model.predict_dist(X[:1]), np.arange(30.0)
    chance = dist.pmf(values[side * (values - limit) > 0, None]).sum()
    assert gt.evaluate(dist, [limit], censored=[side])["nll"] == pytest.approx(-np.log(chance))


def test_a_truth_above_the_bound_is_not_on_it():
    y, flags = np.zeros(2), np.array([0, 1])
    observed = Target(choose_links((0, None), None, y, flags, False)).observe(y, flags)
    assert (observed.low.tolist(), observed.high.tolist()) == ([-np.inf, 0], [0, np.inf])
    dist = gt.distributions.Limited(Normal([0.0], 1.0), (0, None))
    assert gt.evaluate(dist, [0], censored=[1])["nll"] == pytest.approx(np.log(2))
