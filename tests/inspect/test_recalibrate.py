import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import ROOT, covered, mixed_table

import giveortake as gt
from giveortake._families.family import Shared
from giveortake._predictor.recalibrate import Fresh

Linear = gt.BayesianLinearRegressor


def line(n, seed, shift=0.0, noise=1.0, slope=2.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, shift + X @ [slope, 1, 0] + rng.normal(0, noise, n)


@pytest.fixture(scope="module")
def model():
    return Linear().fit(*line(300, 0))


@pytest.mark.parametrize("n", [8, 24])
@pytest.mark.parametrize("change", [{}, {"shift": 4, "noise": 3}, {"noise": 0.3}])
def test_coverage_holds_on_later_rows(model, n, change):
    X, y = line(1000, 1, **change)
    fixed = (model.recalibrate(*line(n, seed, **change)) for seed in range(2, 18))
    assert 0.86 < np.mean([covered(one.predict_interval(X), y) for one in fixed]) < 0.96


def test_a_changed_slope_is_found_and_the_original_is_left_alone(model, tmp_path):
    X, y = line(2000, 1, slope=4)
    before = model.predict(X)
    fixed = model.recalibrate(*line(100, 2, slope=4))
    assert fixed.recalibration_["depends_on"] == ["x0"]
    assert gt.evaluate(fixed.predict_dist(X), y)["rmse"] < 1.05
    assert np.array_equal(model.predict(X), before) and not hasattr(model, "recalibration_")
    assert fixed.summary().equals(model.summary())
    np.testing.assert_allclose(gt.explain(fixed, X[:3]).sum_horizontal(), fixed.predict(X[:3]))
    fixed.save(tmp_path / "fixed.gt")
    loaded = gt.load(tmp_path / "fixed.gt")
    assert loaded.recalibration_ == fixed.recalibration_
    assert np.array_equal(loaded.sample(X, 2, rng=0), fixed.sample(X, 2, rng=0))
    again = loaded.recalibrate(*line(100, 3))
    assert np.array_equal(again.predict(X), model.recalibrate(*line(100, 3)).predict(X))


def test_rows_that_have_not_moved_seldom_get_further_terms(model):
    found = [model.recalibrate(*line(24, seed)).recalibration_ for seed in range(2, 27)]
    assert sum(bool(changes["depends_on"]) for changes in found) <= 1


def test_totals_and_draws_carry_the_doubt_of_the_shift():
    model, held = Linear().fit(*line(3000, 0)), []
    for seed in range(1, 151):
        fixed = model.recalibrate(*line(20, seed, shift=5))
        X, y = line(150, 100 + seed, shift=5)
        total = fixed.predict_total(X)
        held.append(0.05 < total.cdf(y.sum())[0] < 0.95)
    assert np.mean(held) == pytest.approx(0.9, abs=3 * np.sqrt(0.9 * 0.1 / 150))
    sums = fixed.sample(X, 2000, rng=0).sum(1)
    assert sums.mean() == pytest.approx(total.mean()[0], abs=0.1 * sums.std())
    assert sums.std() == pytest.approx(total.std()[0], rel=0.07)


TARGETS = {
    "log": (gt.AutoRegressor(target_transform="log", random_state=0), lambda z: np.exp(z / 2)),
    "bounds": (Linear(bounds=(0, None)), lambda z: np.maximum(z, 0)),
    "step": (Linear(bounds=(0, None), step=1), lambda z: np.maximum(z, 0).round()),
    "robust": (Linear(robust=True), np.asarray),
    "map": (Linear(predictive="map"), np.asarray),
    "kernel": (gt.KernelRegressor(), np.asarray),
    "search": (gt.LinearSearch(Linear(), {"basis": [gt.Polynomial(1)]}), np.asarray),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_every_kind_of_target(kind, tmp_path):
    estimator, link = TARGETS[kind]
    (X, z), (new, later) = line(80, 0), line(1700, 1, shift=-1.5, noise=2)
    y = link(later)
    estimator.fit(X, link(z)).recalibrate(new[:200], y[:200]).save(tmp_path / "fixed.gt")
    fixed = gt.load(tmp_path / "fixed.gt")
    scores = gt.evaluate(fixed.predict_dist(new[200:]), y[200:])
    assert scores["calibration_error"] < 0.04
    # A spread learnt from 200 rows leaves coverage with a std of 0.023, and the log case far out.
    slack = 0.06 if kind == "log" else 0.04
    assert scores["coverage"] == pytest.approx(scores.get("promised_coverage", 0.9), abs=slack)
    low = fixed.sample(new[:50], 20, rng=0).min()
    assert low == 0 if kind in ("bounds", "step") else (low > 0) == (kind == "log")


@pytest.mark.parametrize("kind", TARGETS)
def test_totals_hold_for_every_kind_of_target(kind):
    estimator, link = TARGETS[kind]
    X, z = line(80, 0)
    model, scores = estimator.fit(X, link(z)), []
    for seed in range(1, 21):
        new, later = line(160, seed, shift=-1.5, noise=2)
        total = model.recalibrate(new[:60], link(later[:60])).predict_total(new[60:])
        scores.append(stats.norm.ppf(total.cdf(link(later[60:]).sum())[0]))
    # Of 20 standard normals, the mean and the std stay within 3 standard errors.
    assert abs(np.mean(scores)) < 3 / np.sqrt(20)
    assert abs(np.std(scores, ddof=1) - 1) < 3 / np.sqrt(38)


def test_censored_rows_count_as_limits(model):
    X, y = line(300, 1, shift=-2)
    fixed = model.recalibrate(X, np.maximum(y, -2), censored=-1 * (y < -2))
    assert fixed.recalibration_["shift"] == pytest.approx(-2, abs=0.25)


def subjects(n_subjects, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    who, x = np.repeat(np.arange(n_subjects), 15), rng.normal(size=15 * n_subjects)
    y = shift + x + rng.normal(0, 3, n_subjects)[who] + rng.normal(size=len(x))
    return pl.DataFrame({"x": x, "who": [f"{seed}-{one}" for one in who]}), y


def test_many_rows_of_a_few_subjects_count_as_few():
    model, (X, y) = Linear(random="who").fit(*subjects(40, 0)), subjects(300, 1, shift=6)
    fixed = [model.recalibrate(*subjects(3, seed, shift=6)) for seed in range(2, 22)]
    assert 0.86 < np.mean([covered(one.predict_interval(X), y) for one in fixed]) < 0.98


def test_correlated_errors_against_the_dense_matrix():
    rng = np.random.default_rng(0)
    dense, own, vectors = rng.uniform(-0.4, 0.4, (3, 9, 2))
    keys = np.array([4, -7, 4, np.nan, np.nan, -7, 4, 0, 1])
    matrix = dense @ dense.T + (keys[:, None] == keys) * (own @ own.T)
    np.fill_diagonal(matrix, 1)
    fresh = Fresh(None, None, None, np.zeros(9), Shared(dense, ((keys, own),)))
    np.testing.assert_allclose(fresh.correlated(vectors), matrix @ vectors)


def test_a_forecast_moves_but_never_narrows_and_its_time_is_no_drift():
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"day": np.arange(160.0), "price": rng.normal(size=160)})
    y = rng.normal(size=160).cumsum() + X["price"].to_numpy()
    model = gt.AutoRegressor(cv="time", time_limit=3, random_state=0).fit(
        X[:100], y[:100], groups="day"
    )
    assert gt.drift(model, X[100:]).select("column", "drifted").rows() == [("price", False)]
    fixed = model.recalibrate(X[100:130], model.predict(X[100:130]) + 20 + rng.normal(0, 0.1, 30))
    before, after = model.predict_dist(X[130:]), fixed.predict_dist(X[130:])
    np.testing.assert_allclose(after.mean() - before.mean(), 20, atol=2)
    assert np.all(after.std() > before.std())


def test_a_curve_reads_samples_by_its_correction():
    rng = np.random.default_rng(0)
    dose = np.repeat([0.5, 1, 2, 4, 8, 16, 32], 6)
    signal = 10 * dose / (3 + dose)
    model = gt.CurveRegressor("michaelis-menten").fit(dose, signal + rng.normal(0, 0.05, 42))
    fixed = model.recalibrate(dose, 0.8 * signal + rng.normal(0, 0.05, 42))
    assert fixed.invert(4.0)["estimate"][0] == pytest.approx(3, abs=0.1)
    assert fixed.params_ == model.params_


@pytest.mark.parametrize("name", ["auto", "evidential", "known-errors", "mixture", "search"])
def test_format_1_models(name, tmp_path):
    model = gt.load(ROOT / "tests" / "fixtures" / "format-1" / f"{name}.gt")
    X, y = mixed_table(700, seed=5)
    model.recalibrate(X[:100], y[:100] + 10).save(tmp_path / "fixed.gt")
    bounds = gt.load(tmp_path / "fixed.gt").predict_interval(X[100:])
    assert 0.85 < covered(bounds, y[100:] + 10) < 0.97


def test_several_targets_with_gaps():
    (X, y), (new, later) = line(200, 0), line(60, 1)
    model = Linear().fit(X, {"a": y, "b": -y})
    fixed = model.recalibrate(new, {"b": np.where(new[:, 2] > 0, np.nan, 5 - later), "a": later})
    np.testing.assert_allclose((fixed.predict(X) - model.predict(X)).mean(0), [0, 5], atol=0.5)
    assert fixed.targets_["b"].recalibration_["rows"] == np.sum(new[:, 2] <= 0)


def test_an_inferred_step_or_bound_gives_way_and_a_stated_one_does_not(caplog):
    (X, z), (new, y) = line(80, 0), line(50, 1)
    counts = np.maximum(z, 0).round()
    fixed = gt.AutoRegressor(target_transform=None).fit(X, counts).recalibrate(new, y)
    assert (fixed.step_, fixed.bounds_) == (None, None) and "no longer a whole" in caplog.text
    with pytest.raises(ValueError, match="must be at least 0"):
        Linear(bounds=(0, None)).fit(X, counts).recalibrate(new, y)


def test_slips_and_misuse(model, caplog):
    X, y = line(60, 1)
    y[7] = 999
    fixed = model.recalibrate(X, y)
    assert fixed.recalibration_["stretch"] < 1.3 and "999" in caplog.text
    model.recalibrate(*line(300, 0))
    assert "rows that the model was fitted to" in caplog.text
    with pytest.raises(ValueError, match="at least 5 rows"):
        model.recalibrate(X[:4], y[:4])
    for call in (lambda: fixed.partial_fit(X, y), lambda: fixed.sample_curves(X)):
        with pytest.raises(ValueError, match="would ignore the recalibration"):
            call()


def test_a_zero_on_an_inferred_log_scale_counts_as_a_non_detect(caplog):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 4, (160, 1))
    y = np.exp(X[:, 0] + rng.normal(0, 0.7, 160))
    model = gt.AutoRegressor(random_state=0).fit(X[:80], y[:80])
    lowest = y[80:] < 1.5
    found = model.recalibrate(X[80:], np.where(lowest, 0, y[80:]))
    assert f"cannot give {lowest.sum()} of these values" in caplog.text
    limited = np.maximum(y[80:], y[80:][~lowest].min())
    stated = model.recalibrate(X[80:], limited, censored=-1 * lowest)
    assert found.predict_interval(X) == pytest.approx(stated.predict_interval(X))
    with pytest.raises(ValueError, match="must be above 0"):
        Linear(target_transform="log").fit(X, y).recalibrate(X[80:], np.where(lowest, 0, y[80:]))
