"""Copies of a row are no proof that there is no noise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.neighbors import KNeighborsRegressor
from support import noisy_line

import giveortake as gt

FLEXIBLE = [gt.KernelRegressor(), gt.AutoRegressor(random_state=0)]


def coverage(model, X, y):
    lower, upper = model.predict_interval(X).T
    return np.mean((lower <= y) & (y <= upper))


@pytest.mark.parametrize("model", FLEXIBLE, ids=repr)
def test_a_doubled_table_gives_the_same_intervals(model):
    X, y = noisy_line(60, 3)
    once = model.fit(X, y).predict_interval(X)
    assert_allclose(model.fit(np.vstack([X, X]), np.append(y, y)).predict_interval(X), once, 1e-4)


@pytest.mark.parametrize("model", FLEXIBLE, ids=repr)
@pytest.mark.parametrize("pattern", [[1, 2, 3], [2, 1, 1, 1], [1000] + [1] * 29])
def test_weights_leave_room_for_a_new_measurement_at_the_same_inputs(model, pattern):
    x, found = np.arange(30.0)[:, None], []
    for seed in range(6):
        y = 3 * np.sin(x[:, 0] / 5) + np.random.default_rng(seed).normal(size=(21, 30))
        model.fit(x, y[0], sample_weight=np.resize(pattern, 30))
        found.append(coverage(model, np.tile(x, (20, 1)), y[1:].ravel()))
    assert 0.78 < np.mean(found) < 0.98


def test_rows_that_recur_without_noise_are_still_learnt_exactly():
    rng = np.random.default_rng(0)
    x, price = rng.normal(size=(40, 2)), rng.normal(size=40)
    rows = np.resize(np.arange(40), 800)
    assert_allclose(gt.KernelRegressor().fit(x[rows], price[rows]).predict(x), price, atol=1e-3)


@pytest.mark.parametrize("cv", [None, 5])
def test_no_row_calibrates_a_model_that_its_copy_trained(cv):
    X, y = noisy_line(2600, 3)
    model = gt.ConformalRegressor(KNeighborsRegressor(1), cv=cv, random_state=0)
    model.fit(X[:600], y[:600], sample_weight=np.resize([2, 5], 600))
    assert 0.85 < coverage(model, X[600:], y[600:]) < 0.97
