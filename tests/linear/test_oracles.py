"""The linear model against dense formulas, statsmodels and published values."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import covered, noisy_line, reference

import giveortake as gt
from giveortake import BayesianLinearRegressor as Linear

TEXTBOOK = {"intercept": "shrunk", "standardize": False}


def dense_evidence(design, y, alpha, beta):
    covariance = design @ design.T / alpha + np.eye(len(y)) / beta
    return stats.multivariate_normal(cov=covariance).logpdf(y)


def test_published_check_values():
    x = np.random.RandomState(0).randn(100, 1)
    model = Linear(basis=gt.Polynomial(1), prior_precision=1, noise_precision=20, **TEXTBOOK)
    model.fit(x, 5 * x[:, 0] + 1)
    assert_allclose([model.intercept_, *model.coef_], [0.99964554, 4.99756957], atol=1e-8)
    assert model.log_evidence_ == pytest.approx(37.28976, abs=1e-5)
    model.set_params(noise_precision=1).fit([[0]], [0])
    assert model.log_evidence_ == pytest.approx(-1.265512, abs=1e-6)


@pytest.mark.parametrize("intercept", ["shrunk", "none"])
@pytest.mark.parametrize("shape", [(6, 2), (3, 5)])
def test_dense_posterior(shape, intercept):
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(2, 3, shape), rng.normal(5, 2, shape[0]), rng.normal(size=(4, shape[1]))
    design, at = ((sm.add_constant(a) if intercept == "shrunk" else a) for a in (X, new))
    covariance = np.linalg.inv(0.3 * np.eye(design.shape[1]) + 2.5 * design.T @ design)
    model = Linear(prior_precision=0.3, noise_precision=2.5, intercept=intercept, standardize=False)
    dist = model.fit(X, y).predict_dist(new)
    assert_allclose(dist.mean(), at @ covariance @ design.T @ y * 2.5)
    assert_allclose(dist.var(), 1 / 2.5 + np.diag(at @ covariance @ at.T))
    assert_allclose(model.covariance_[-len(covariance) :, -len(covariance) :], covariance)
    assert model.log_evidence_ == pytest.approx(dense_evidence(design, y, 0.3, 2.5))
    plugged = model.set_params(predictive="map").fit(X, y).predict_dist(new)
    assert_allclose([plugged.mean(), plugged.var()], [dist.mean(), np.full(4, 1 / 2.5)])


def test_a_free_intercept_is_the_limit_of_a_wide_prior():
    X, y = noisy_line(12)
    z, wide = stats.zscore(X), 1e4
    model = Linear(prior_precision=0.1, noise_precision=0.2).fit(X, y - 250)
    design = np.column_stack([np.full(12, wide * 0.1**0.5), z])
    expected = dense_evidence(design, y - 250, 0.1, 0.2) + np.log(wide * np.sqrt(2 * np.pi))
    assert model.log_evidence_ == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("given", [{}, {"prior_precision": 0.7}, {"noise_precision": 0.4}])
def test_learnt_precisions_maximise_the_evidence(given):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(25, 4))
    y = X @ [3, -2, 1, 0] + 2 + rng.normal(size=25)

    def both(logs):
        learnt = dict(zip(["prior_precision", "noise_precision"], np.exp(logs), strict=True))
        return list((learnt | given).values())

    best = optimize.minimize(lambda p: -dense_evidence(sm.add_constant(X), y, *both(p)), [0, 0])
    model = Linear(**TEXTBOOK, **given).fit(X, y)
    assert_allclose([model.prior_precision_, model.noise_precision_], both(best.x), rtol=1e-4)
    assert model.log_evidence_ == pytest.approx(-best.fun)


@pytest.mark.parametrize("n", [9, 70_000])
def test_flat_prior_is_least_squares(n):
    X, y = noisy_line(n)
    new = noisy_line(5, seed=1)[0]
    model, oracle = (
        Linear(prior_precision=0).fit(X, y),
        sm.OLS(y, sm.add_constant(X)).fit(method="qr"),
    )
    table = model.summary().drop("term").to_numpy()
    assert_allclose(table, np.column_stack([oracle.params, oracle.bse, oracle.conf_int()]), 1e-6)
    expected = oracle.get_prediction(sm.add_constant(new)).conf_int(obs=True, alpha=0.1)
    assert_allclose(model.predict_interval(new), expected, 1e-7)
    assert model.noise_std_ == pytest.approx(np.sqrt(oracle.scale))


def test_known_errors_with_scatter_maximise_the_restricted_likelihood():
    X, y = noisy_line(40)
    errors, design = np.linspace(0.5, 3, 40), sm.add_constant(stats.zscore(X))

    def loss(scatter):
        variances = errors**2 + scatter**2
        volume = np.linalg.slogdet(design.T / variances @ design)[1]
        return np.log(variances).sum() + volume + sm.WLS(y, design, 1 / variances).fit().ssr

    scatter = optimize.minimize_scalar(loss, bounds=(0, 20)).x
    oracle = sm.WLS(y, sm.add_constant(X), 1 / (errors**2 + scatter**2)).fit(cov_type="fixed scale")
    model = Linear(prior_precision=0).fit(X, y, y_std=errors)
    assert model.scatter_std_ == pytest.approx(scatter, rel=1e-4)
    assert_allclose([model.coef_, model.coef_std_], [oracle.params[1:], oracle.bse[1:]], 1e-4)


def test_held_out_rows_are_refits():
    X, y = noisy_line(12)
    held = Linear(prior_precision=0).fit(X, y).held_out_
    for row in range(12):
        refit = Linear(prior_precision=0).fit(np.delete(X, row, 0), np.delete(y, row))
        assert_allclose(held.dist[row].interval(0.9), refit.predict_interval(X[[row]])[0])


@pytest.mark.parametrize(("n", "width"), [(8, 2), (15, 6), (20, 40)])
def test_default_intervals_hold(n, width):
    shares = []
    for seed in range(200):
        X, y = noisy_line(n + 50, width, seed)
        shares.append(covered(Linear().fit(X[:n], y[:n]).predict_interval(X[n:]), y[n:]))
    assert 0.865 < np.mean(shares) < 0.935


def test_nist():
    folder = reference("nist")
    for name, case in json.loads((folder / "expected.json").read_text()).items():
        data = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
        intercept = "free" if case["intercept"] else "none"
        model = Linear(basis=gt.Polynomial(case["degree"]), prior_precision=0, intercept=intercept)
        table = model.fit(data[:, 1:], data[:, 0]).summary()
        hard = name in ("filip", "wampler1", "wampler3", "wampler4", "wampler5")
        for found, key in ((table["estimate"], "coef"), (table["std_error"], "coef_std")):
            size = np.where(np.abs(case[key]) > 1e-30, np.abs(case[key]), 1)
            assert np.max(np.abs(found.to_numpy() - case[key]) / size) < (
                1e-7 if hard else 1e-10
            ), name
