import numpy as np
import pytest
import scoringrules
import sklearn
from matplotlib.figure import Figure
from scipy import integrate, stats
from sklearn import config_context, metrics
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import noisy_line

import giveortake as gt
from giveortake._report.findings import Share, coverage_finding
from giveortake.distributions import Limited, Normal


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


@pytest.mark.parametrize("routing", [False, True])
def test_a_scoring_dict_takes_weights(routing):
    if not routing and sklearn.__version__.startswith("1.6."):
        pytest.skip("this scikit-learn passes weights to a scorer only by routing")
    X, y = noisy_line()
    weights = 1 + np.arange(len(y)) % 3
    train, test = np.arange(0, len(y), 2), np.arange(1, len(y), 2)
    with config_context(enable_metadata_routing=routing):
        model = gt.BayesianLinearRegressor()
        if routing:
            model.set_fit_request(sample_weight=True)
        scoring = {"crps": gt.scorer("crps"), "nll": gt.scorer()}
        search = GridSearchCV(model, {}, scoring=scoring, refit=False, cv=[(train, test)])
        search.fit(X, y, sample_weight=weights)
    scores = model.fit(X[train], y[train], weights[train]).predict_dist(X[test]).crps(y[test])
    expected = -np.average(scores, weights=weights[test])
    assert search.cv_results_["mean_test_crps"] == pytest.approx([expected])


def test_nothing_is_read_through_a_mask():
    dist, masked = Normal(np.zeros(3), 1.0), np.ma.array([1, 1, 1], mask=[0, 0, 1])
    with pytest.raises(ValueError, match=r"y is .*masked.* row 2"):
        gt.evaluate(dist, masked)
    with pytest.raises(ValueError, match="sample_weight"):
        gt.evaluate(dist, np.ones(3), sample_weight=masked)
    assert gt.evaluate(dist[:2], masked[:2]) == gt.evaluate(dist[:2], [1, 1])


def counts(stretch=1.0):
    rng = np.random.default_rng(0)
    mean = rng.normal(0.5, 1, 20_000)
    y = np.maximum(np.round(rng.normal(mean, 1.0)), 0)
    return Limited(Normal(mean, stretch), (0, None), 1), y


def test_tied_outcomes_are_judged_by_what_was_really_promised():
    dist, y = counts()
    scores = gt.evaluate(dist, y)
    assert scores["promised_coverage"] > 0.96
    assert scores["coverage"] == pytest.approx(scores["promised_coverage"], abs=0.004)
    assert scores["calibration_error"] < 0.005
    share = Share.of(scores, len(y), 0.9)
    assert share.verdict == "as promised"
    sentence = coverage_finding(share, "new").sentence
    assert sentence.startswith("The 90% interval")
    assert f"it promises {scores['promised_coverage']:.0%}" in sentence


def test_too_narrow_a_count_is_found_though_it_holds_the_asked_share():
    dist, y = counts(0.75)
    scores = gt.evaluate(dist, y)
    assert scores["coverage"] > 0.9
    assert Share.of(scores, len(y), 0.9).verdict == "too narrow"
    ranks = dist.cdf(y) - dist.pmf(y) * np.random.default_rng(1).random((20, len(y)))
    gaps = [abs(np.mean(ranks <= level) - level) for level in np.arange(1, 20) / 20]
    assert scores["calibration_error"] == pytest.approx(np.mean(gaps), abs=5e-4)


def test_rounding_error_does_not_push_an_outcome_out_of_its_interval():
    dist = Limited(Normal([0.3], [0.001]), step=0.1)
    assert gt.evaluate(dist, [0.1 + 0.2])["coverage"] == 1


@pytest.mark.parametrize("side", [-1, 1])
def test_a_censored_row_is_scored_by_its_side(side):
    def scores(limit):
        return gt.evaluate(Normal([0.0], [2.0]), [side * limit], censored=[side])

    oracle = stats.norm(0, 2)
    assert scores(1.0)["nll"] == pytest.approx(-oracle.logsf(1))
    assert scores(1.0)["coverage"] == pytest.approx(1 - 0.05 / oracle.sf(1))
    known = integrate.quad(lambda x: oracle.cdf(x) ** 2, -np.inf, 1)[0]
    assert scores(1.0)["crps"] == pytest.approx(known, rel=1e-5)
    assert (scores(1.0)["mae"], scores(-9.0)["mae"]) == (1, 0)
    assert scores(-9.0)["interval_score"] == scores(-9.0)["width"]
    assert scores(200.0)["coverage"] == 0
    assert np.isfinite(scores(200.0)["nll"])


def test_censoring_leaves_a_true_model_calibrated():
    rng = np.random.default_rng(0)
    dist = Normal(rng.normal(0, 1, 10_000), 1.0)
    truth = dist.sample(1, rng)[0]
    y = np.clip(truth, -0.5, 2)
    scores = gt.evaluate(dist, y, censored=np.sign(truth - y))
    assert scores["coverage"] == pytest.approx(0.9, abs=0.01)
    assert scores["calibration_error"] < 0.01 < 0.05 < gt.evaluate(dist, y)["calibration_error"]
    assert gt.evaluate(dist, truth, censored=np.zeros(len(y))) == gt.evaluate(dist, truth)


@pytest.mark.parametrize(("flags", "message"), [([0, 2], "row 1"), ([True, False], "which side")])
def test_unclear_flags_are_refused(flags, message):
    with pytest.raises(ValueError, match=message):
        gt.evaluate(Normal([0.0, 1.0], 1.0), [0, 1], censored=flags)


def test_the_pictures_of_true_counts_are_level():
    dist, y = counts()
    first, second = Figure().subplots(2)
    heights = [bar.get_height() for bar in gt.plot.pit(dist, y, ax=first).containers[0]]
    assert heights == pytest.approx([1000] * 20, rel=0.08)
    promised, held = gt.plot.calibration(dist, y, ax=second).lines[-1].get_data()
    assert held == pytest.approx(promised, abs=0.01)
