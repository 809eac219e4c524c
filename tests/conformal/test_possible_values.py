"""Conformal intervals around bounds and steps, and around other people's containers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import giveortake as gt
from giveortake._estimators.base import predictor_of
from giveortake._targets.links import Bounds, Step
from giveortake._targets.target import Target


def counts(n, seed, step=1):
    """Few settings, so that scores tie, and noise that the model takes for constant."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 8, (n, 1)) * 0.37
    y = np.maximum(X[:, 0] - 1 + rng.normal(0, 0.2 + X[:, 0]), 0)
    return X, np.round(y) if step else y


class Clipped(gt.BayesianLinearRegressor):
    """Only its output is limited, so it is a wrong model: the guarantee must not mind."""

    def __init__(self, size=1):
        super().__init__()
        self.size = size

    def fit(self, X, y):
        plain = gt.BayesianLinearRegressor().fit(X, y)
        links = [Bounds(0.0, np.inf), *([Step(1.0)] if self.size else [])]
        self._predictor = replace(predictor_of(plain), target=Target(links))
        return self


@pytest.mark.parametrize("spread", ["model", "constant"])
@pytest.mark.parametrize("step", [1, None])
def test_ends_are_possible_and_the_guarantee_holds(step, spread):
    frozen = FrozenEstimator(Clipped(step).fit(*counts(100, 0, step)))
    X, y = counts(2000, 1, step)
    held = []
    for seed in range(2, 102):
        model = gt.ConformalRegressor(frozen, spread=spread).fit(*counts(19, seed, step))
        lower, upper = model.predict_interval(X, 0.8).T
        held.append(np.mean((lower <= y) & (y <= upper)))
        assert lower.min() >= 0
        assert not step or not np.any([lower % 1, upper % 1])
    assert 0.78 < np.mean(held) < 0.88


@pytest.mark.parametrize("step", [1, None])
def test_each_calibration_row_within_the_rank_is_held(step):
    X, y = counts(199, 3, step)
    model = gt.ConformalRegressor(FrozenEstimator(Clipped(step).fit(*counts(99, 0, step)))).fit(
        X, y
    )
    for rank in range(10, 199, 7):
        lower, upper = model.predict_interval(X, rank / 200).T
        assert np.sum((lower <= y) & (y <= upper)) >= rank


def test_folds_keep_the_values():
    model = gt.ConformalRegressor(Clipped(), cv=4, random_state=0).fit(*counts(400, 0))
    X, y = counts(3000, 1)
    ends = model.predict_interval(X)
    assert np.all((ends >= 0) & (ends % 1 == 0))
    assert 0.88 < np.mean((ends[:, 0] <= y) & (y <= ends[:, 1])) < 0.96


def test_inferred_values_survive_saving(tmp_path):
    X, y = counts(120, 0)
    model = gt.ConformalRegressor(gt.AutoRegressor(random_state=0), random_state=0).fit(X, y)
    model.save(tmp_path / "model.gt")
    ends = gt.load(tmp_path / "model.gt").predict_interval(X)
    assert_array_equal(ends, model.predict_interval(X))
    assert np.all((ends >= 0) & (ends % 1 == 0))


def test_values_that_the_model_rules_out_count_as_misses():
    X, y = counts(99, 1)
    y[:8] = [-1, -2, -3, -4, 0.5, 0.5, 0.5, 0.5]
    model = gt.ConformalRegressor(FrozenEstimator(Clipped().fit(*counts(99, 0)))).fit(X, y)
    lower, upper = model.predict_interval(X[8:], 0.9).T
    assert np.sum((lower <= y[8:]) & (y[8:] <= upper)) >= 90
    with pytest.warns(UserWarning, match="8 calibration rows have a y that"):
        assert model.predict_interval(X[:1], 0.95).tolist() == [[-np.inf, np.inf]]


def test_a_pipeline_is_seen_through():
    X, y = counts(300, 0)
    frame = pd.DataFrame({"x": X[:, 0], "note": "unused"})
    scaled = make_column_transformer((StandardScaler(), ["x"]))
    piped = gt.ConformalRegressor(make_pipeline(scaled, make_pipeline(Clipped())), random_state=0)
    plain = gt.ConformalRegressor(Clipped(), random_state=0).fit(X, y)
    assert_array_equal(piped.fit(frame, y).predict_interval(frame), plain.predict_interval(X))


def test_named_groups_are_found_in_the_rows(tmp_path):
    X, y = counts(400, 0, None)
    frame = pd.DataFrame({"x": X[:, 0], "site": np.where(X[:, 0] > 1, "far", "near"), "y": y})
    model = gt.ConformalRegressor(gt.BayesianLinearRegressor(), random_state=0)
    model.fit({"x": list(frame["x"])}, frame["y"], groups=frame["site"])
    expected = model.predict_interval(X, groups=frame["site"])
    model.save(tmp_path / "model.gt")
    model = gt.load(tmp_path / "model.gt")
    assert (model.groups_name_, model.target_name_) == ("site", "y")
    for rows in (frame, frame.to_dict("list"), frame.to_dict("records")):
        assert_allclose(model.predict_interval(rows), expected)
    with pytest.raises(ValueError, match="Give groups"):
        model.predict_interval(frame[["x"]])


def test_named_groups_are_read_from_a_file(tmp_path):
    X, y = counts(400, 0, None)
    frame = pd.DataFrame({"x": X[:, 0], "site": np.where(X[:, 0] > 1, 7, 8)})
    model = gt.ConformalRegressor(gt.BayesianLinearRegressor(), random_state=0)
    model.fit(frame[["x"]], y, groups=frame["site"])
    frame.to_csv(tmp_path / "new.csv", index=False)
    gt.predict_table(model, tmp_path / "new.csv", tmp_path / "out.csv")
    found = gt.read_table(tmp_path / "out.csv")["lower", "upper"]
    assert_allclose(found, model.predict_interval(frame, groups=frame["site"]))
