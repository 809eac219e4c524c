import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import covered, noisy_line

import giveortake as gt

ZERO = FrozenEstimator(DummyRegressor().fit([[0]], [0]))


def calibrated(residuals, groups=None):
    return gt.ConformalRegressor(ZERO).fit(np.zeros((len(residuals), 1)), residuals, groups=groups)


def test_the_rank():
    model = calibrated(np.arange(1, 20))
    assert [model.predict_interval([[0]], c)[0, 1] for c in (0.55, 0.9, 0.95)] == [11, 18, 19]


def test_an_impossible_level_is_infinite():
    with pytest.warns(UserWarning, match="needs 9 calibration rows"):
        assert calibrated(np.arange(8)).predict_interval([[0]]).tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize("n", [19, 24])
def test_mean_coverage_lies_between_both_bounds(n):
    rng = np.random.default_rng(0)
    # For uniform residuals, the half-width is itself the coverage.
    shares = [calibrated(rng.random(n)).predict_interval([[0]])[0, 1] for _ in range(1000)]
    assert 0.9 - 0.006 < np.mean(shares) < 0.9 + 1 / (n + 1)


def test_it_holds_in_each_group():
    rng = np.random.default_rng(0)
    groups = rng.choice(["calm", "wild"], 6000, p=[0.8, 0.2])
    y = rng.normal(size=6000) * np.where(groups == "wild", 10, 1)
    model = calibrated(y[:3000], groups[:3000])
    bounds = model.predict_interval(np.zeros((3000, 1)), groups=groups[3000:])
    for name in ("calm", "wild"):
        own = groups[3000:] == name
        assert covered(bounds[own], y[3000:][own]) == pytest.approx(0.9, abs=0.035)
    with pytest.warns(UserWarning, match="in group 'new'"):
        assert np.isinf(model.predict_interval([[0]], groups=["new"])).all()


@pytest.mark.parametrize(
    ("inner", "spread", "adapts"),
    [
        (LinearRegression(), "auto", False),
        (LinearRegression(), "learn", True),
        (
            make_pipeline(StandardScaler(), gt.NeuralRegressor(max_steps=150, random_state=0)),
            "auto",
            True,
        ),
    ],
)
def test_widths_follow_the_row_only_when_they_can(inner, spread, adapts):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, (5000, 1))
    y = rng.normal(3 * x[:, 0], x[:, 0])
    model = gt.ConformalRegressor(inner, spread=spread, calibration_size=0.5, random_state=0)
    model.fit(x[:1600], y[:1600])
    narrow, wide = np.diff(model.predict_interval([[2.0], [9.0]]))[:, 0]
    assert wide > 2.5 * narrow if adapts else wide == pytest.approx(narrow)
    assert covered(model.predict_interval(x[1600:]), y[1600:]) == pytest.approx(0.9, abs=0.035)


def test_cross_conformal_is_cv_plus():
    (X, y), new = noisy_line(39), noisy_line(6, seed=1)[0]
    model = gt.ConformalRegressor(LinearRegression(), cv=4, random_state=0).fit(X, y)
    order, ends = np.random.default_rng(0).permutation(39), []
    for train, held in KFold(4).split(order):
        fold = LinearRegression().fit(X[order[train]], y[order[train]])
        for error in np.abs(y - fold.predict(X))[order[held]]:
            ends.append([fold.predict(new) - error, fold.predict(new) + error])
    ends = np.sort(ends, axis=0)
    assert_allclose(model.predict_interval(new).T, [ends[3, 0], ends[35, 1]])


def test_a_frozen_model_is_only_calibrated_and_saves(tmp_path):
    X, y = noisy_line()
    inner = gt.BayesianLinearRegressor().fit(X[:30], y[:30])
    model = clone(gt.ConformalRegressor(FrozenEstimator(inner), spread="learn")).fit(X[30:], y[30:])
    assert_allclose(model.predict(X), inner.predict(X))
    model.save(tmp_path / "model.gt")
    assert_allclose(gt.load(tmp_path / "model.gt").predict_interval(X), model.predict_interval(X))
    with pytest.raises(ValueError, match="DummyRegressor cannot be saved"):
        calibrated(y).save(tmp_path / "other.gt")


def test_no_array_is_rows_by_rows():
    X, y = noisy_line(20_000)
    tracemalloc.start()
    gt.ConformalRegressor(LinearRegression(), cv=3).fit(X, y).predict_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000**2 / 10
