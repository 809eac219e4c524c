"""The Gaussian process, against dense formulas and in simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from support import covered

import giveortake as gt
from giveortake._estimators.base import predictor_of
from giveortake._families.latent.tuning import Points, Tuned, WorkingValues, evaluate, tune


def wavy(n, seed=0, width=3):
    rng = np.random.default_rng(seed)
    z = rng.uniform(-2, 2, (n, width))
    return 500 + 7 * z, 30 + np.sin(2 * z[:, 0]) + z[:, 1] ** 2 / 3 + rng.normal(0, 0.2, n)


def test_gradient_of_the_evidence():
    X, y = wavy(120)
    site = np.append(np.arange(120), np.arange(9))
    extra = np.linspace(0, 0.1, 129)
    readings = WorkingValues(np.append(y, y[:9] + 0.3) - 30, np.linspace(1, 2, 129), extra, extra)
    sites = Points.of(X / 7 - 70, site, readings)
    point = np.log([0.7, 1.3, 0.2, 0.05, 6.0, 0.2])
    tuned, gradient, _ = evaluate(point, sites, exact=True)
    numeric = optimize.approx_fprime(point, lambda p: evaluate(p, sites, True).tuned.loss, 1e-6)
    assert_allclose(gradient, numeric, atol=1e-3)
    single = evaluate(point, sites)
    assert_allclose([single.tuned.loss, *single.gradient], [tuned.loss, *gradient], atol=0.01)


@pytest.mark.parametrize("width", [3, 200])
def test_a_few_newton_steps_reach_the_peak_of_the_evidence(width):
    X, y = wavy(150, width=width)
    zeros = np.zeros(150)
    sites = Points.of(X / 7 - 70, np.arange(150), WorkingValues(y - 30, zeros + 1, zeros, zeros))
    found = tune(sites, Tuned.guess(width), n_trials=15, least_gain=0.01)

    def objective(point):
        tuned, gradient, _ = evaluate(point, sites, exact=True)
        return tuned.loss, gradient

    peak = optimize.minimize(objective, found.point, jac=True, method="L-BFGS-B")
    assert found.loss < peak.fun + 0.3


def test_the_posterior_is_the_dense_gaussian_process():
    (X, y), new = wavy(100, seed=2), wavy(10, seed=1)[0]
    model = gt.KernelRegressor().fit(X, y)
    inner = predictor_of(model).model
    scales = np.array(list(model.length_scales_.values())) * X.std(0)
    fine, noise = inner.basis.kernel, model.noise_std_**2 - inner.spread.grain
    shape = kernels.Matern(scales, nu=2.5) + fine.fine_share * kernels.Matern(
        scales / fine.fine_rate, nu=2.5
    )
    oracle = GaussianProcessRegressor(inner.amplitude * shape + 1e6, alpha=noise, optimizer=None)
    mean, std = oracle.fit(X, y - 30).predict(new, return_std=True)
    dist = model.predict_dist(new)
    # The noise takes one last step, of at most 2%, after the posterior is solved.
    assert_allclose(dist.mean(), mean + 30, atol=0.003)
    assert_allclose(dist.scale**2, (std**2 + noise) * inner.spread.inflation, 0.01)
    flat_level = oracle.log_marginal_likelihood_value_ - stats.norm(0, 1e3).logpdf(0)
    assert model.log_evidence_ == pytest.approx(flat_level, abs=0.05)
    assert scales[2] > 5 * scales[0]


@pytest.mark.parametrize(("n", "width", "repeats"), [(30, 3, 14), (40, 8, 14), (2100, 3, 1)])
@pytest.mark.slow
def test_intervals_hold(n, width, repeats):
    shares = []
    for seed in range(repeats):
        X, y = wavy(n + 1000, seed, width)
        model = gt.KernelRegressor().fit(X[:n], y[:n])
        shares.append(covered(model.predict_interval(X[n:]), y[n:]))
    assert 0.85 < np.mean(shares) < 0.95


def test_copied_rows_do_not_turn_noise_into_ignorance():
    X, y = wavy(200)
    model = gt.KernelRegressor().fit(np.vstack([X, X[:80]]), np.append(y, y[:80]))
    noise = model.predict_dist(wavy(100, 1)[0]).aleatoric_std()
    assert np.median(noise) == pytest.approx(0.2, 0.25)


@pytest.mark.parametrize("limit", [-np.inf, 30.0])
def test_rows_beyond_the_core_are_learnt_from_too(limit, monkeypatch):
    (X, y), new = wavy(300), wavy(200, seed=1)[0]
    given = {"y": np.maximum(y, limit), "censored": np.where(y < limit, -1, 0)}
    whole = gt.KernelRegressor().fit(X, **given)
    monkeypatch.setattr("giveortake._estimators.kernel._CORE_ROWS", 150)
    passed = gt.KernelRegressor().fit(X, **given)
    first, second = whole.predict_dist(new), passed.predict_dist(new)
    assert len(passed.held_out_.rows) < 160
    assert np.mean(np.abs(first.mean() - second.mean())) < 0.035
    assert np.median(second.std()) == pytest.approx(np.median(first.std()), 0.15)
    assert passed.noise_std_ == pytest.approx(0.2, 0.2)
    assert whole.noise_std_ == pytest.approx(0.2, 0.1)
    assert passed.log_evidence_ == pytest.approx(whole.log_evidence_, abs=10)


def test_six_points_show_a_clear_peak():
    model = gt.KernelRegressor().fit({"heat": [20, 30, 40, 60, 70, 80]}, [1, 6, 9, 9, 6, 1])
    assert model.predict({"heat": [50]})[0] == pytest.approx(10, abs=0.5)


def test_it_says_when_the_noise_is_far_from_normal(caplog):
    rng = np.random.default_rng(0)
    X, noise = rng.uniform(size=(60, 2)), rng.normal(size=60)
    assert gt.KernelRegressor().fit(X, X[:, 0] + noise).notes_ == [] and not caplog.text
    noise[9] = 40
    (note,) = gt.KernelRegressor().fit(X, noise).notes_
    assert "The target 40 lies far outside" in note and note in caplog.text
    conformal = gt.ConformalRegressor(gt.BayesianLinearRegressor(), spread="learn", random_state=0)
    X, y = rng.uniform(size=(600, 2)), rng.standard_t(2, 600)
    assert not any("not normal" in note for note in conformal.fit(X, y).notes_)
