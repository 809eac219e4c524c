import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from support import covered

import giveortake as gt



def wavy(n, seed=0, width=3):
    rng = np.random.default_rng(seed)
    z = rng.uniform(-2, 2, (n, width))
    return 500 + 7 * z, 30 + np.sin(2 * z[:, 0]) + z[:, 1] ** 2 / 3 + rng.normal(0, 0.2, n)


def test_gradient_of_the_evidence():
    X, y = wavy(70)
    X = np.vstack([X, X[:9]]) / 7 - 70
    sites = Sites.of(X, np.append(y, y[:9] + 0.3), np.linspace(1, 2, 79))
    point = np.log([0.7, 1.3, 0.2, 0.05, 6.0, 0.2])
    numeric = optimize.approx_fprime(point, lambda p: _objective(p, sites)[0], 1e-6)
    assert_allclose(_objective(point, sites)[1], numeric, atol=1e-5)


def test_the_posterior_is_the_dense_gaussian_process():
    (X, y), new = wavy(80), wavy(10, seed=1)[0]
    model = gt.KernelRegressor().fit(X, y)
    inner = model._predictor.model
    scales = np.array(list(model.length_scales_.values())) * X.std(0)
    fine = inner.basis.kernel
    shape = kernels.Matern(scales, nu=2.5) + fine.fine_share * kernels.Matern(
        scales / fine.fine_rate, nu=2.5
    )
    oracle = GaussianProcessRegressor(
        inner.amplitude * shape + 1e6, alpha=inner.noise_variance, optimizer=None
    )
    mean, std = oracle.fit(X, y - 30).predict(new, return_std=True)
    dist = model.predict_dist(new)
    assert_allclose(dist.mean(), mean + 30, 1e-6)
    assert_allclose(dist.scale**2, (std**2 + inner.noise_variance) * inner.inflation, 1e-4)
    assert scales[2] > 5 * scales[0]


@pytest.mark.parametrize(("n", "width", "repeats"), [(30, 3, 40), (40, 8, 40), (2600, 3, 1)])
def test_intervals_hold(n, width, repeats):
    shares = []
    for seed in range(repeats):
        X, y = wavy(n + 1000, seed, width)
        shares.append(
            covered(gt.KernelRegressor().fit(X[:n], y[:n]).predict_interval(X[n:]), y[n:])
        )
    assert 0.86 < np.mean(shares) < 0.94


def test_copied_rows_do_not_turn_noise_into_ignorance():
    X, y = wavy(200)
    model = gt.KernelRegressor().fit(np.vstack([X, X[:80]]), np.append(y, y[:80]))
    assert np.median(model.predict_dist(wavy(100, 1)[0]).aleatoric_std()) == pytest.approx(
        0.2, 0.25
    )
