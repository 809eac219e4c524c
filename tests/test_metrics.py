import numpy as np
import pytest
import scoringrules
from scipy import stats
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import noisy_line

import giveortake as gt
from giveortake.distributions import Normal


def test_scores_match_other_libraries():
    rng = np.random.default_rng(0)
    mean, std = rng.normal(50, 9, 400), rng.uniform(1, 3, 400)
    y, oracle = rng.normal(mean, 1.4 * std), stats.norm(mean, std)
    lower, upper = oracle.interval(0.8)
    levels = np.arange(1, 20) / 20
    assert gt.evaluate(Normal(mean, std), y, 0.8) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, mean),
            "mae": metrics.mean_absolute_error(y, mean),
            "r2": metrics.r2_score(y, mean),
            "nll": -oracle.logpdf(y).mean(),
            "crps": scoringrules.crps_normal(y, mean, std).mean(),
            "interval_score": scoringrules.interval_score(y, lower, upper, 0.2).mean(),
            "coverage": np.mean((lower <= y) & (y <= upper)),
            "width": np.mean(upper - lower),
            "calibration_error": np.mean([abs(np.mean(y <= oracle.ppf(q)) - q) for q in levels]),
        }
    )


def test_a_column_of_targets_does_not_broadcast():
    dist, y = Normal([0.0, 1.0], 1.0), np.array([0.5, 4.0])
    assert gt.evaluate(dist, y[:, None]) == gt.evaluate(dist, y)
    with pytest.raises(ValueError, match="shape"):
        gt.evaluate(dist, y[:1])


def test_swapped_arguments_are_named():
    with pytest.raises(TypeError, match="predict_dist first"):
        gt.evaluate([0.5, 4.0], Normal([0.0, 1.0], 1.0))


def test_scorers_see_through_a_pipeline():
    X, y = noisy_line()
    pipeline = make_pipeline(StandardScaler(), gt.BayesianLinearRegressor())
    found = cross_validate(pipeline, X, y, scoring={"crps": gt.scorer("crps")}, cv=3)["test_crps"]
    direct = [
        -gt.BayesianLinearRegressor().fit(X[a], y[a]).predict_dist(X[b]).crps(y[b]).mean()
        for a, b in KFold(3).split(X)
    ]
    assert found == pytest.approx(direct)
    grid = {"bayesianlinearregressor__noise_precision": [1e-4, 0.1, 100]}
    assert GridSearchCV(pipeline, grid, scoring=gt.scorer()).fit(X, y).best_index_ == 1
