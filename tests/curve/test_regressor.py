"""The curve estimator: its options, its doubts, and what holds for every estimator."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import covered, run_python

import giveortake as gt

DOSES = np.repeat(100 / 3.0 ** np.arange(8), 2)
NEW = np.array([0, 0.2, 5, 90, 1e4])


def signal(x, midpoint=2.0):
    return 0.1 + 2 * x**1.1 / (midpoint**1.1 + x**1.1)


def readings(seed=0, noise=0.04, midpoint=2.0):
    return signal(DOSES, midpoint) + noise * np.random.default_rng(seed).normal(size=16)


Y = readings()
CURVES = {
    "named": gt.CurveRegressor("4pl"),
    "growing": gt.CurveRegressor("4pl", noise="proportional"),
    "robust": gt.CurveRegressor("4pl", robust=True),
    "formula": gt.CurveRegressor("b + a * x / (k + x)"),
}


@pytest.fixture(scope="module", params=CURVES)
def model(request):
    return clone(CURVES[request.param]).fit(DOSES, Y)


def test_units_do_not_matter(model):
    other = clone(model).fit(DOSES * 1e-6, Y * 1e5)
    assert_allclose(other.predict_interval(NEW * 1e-6), model.predict_interval(NEW) * 1e5, 1e-5)


def test_rows_are_independent_and_intervals_nest(model):
    narrow, wide = model.predict_interval(NEW, 0.5), model.predict_interval(NEW, 0.95)
    assert np.all(np.diff([wide[:, 0], narrow[:, 0], narrow[:, 1], wide[:, 1]], axis=0) > 0)
    assert_allclose(model.predict_interval(NEW[::-1][:2], 0.5), narrow[::-1][:2], 1e-9)
    assert model.predict_interval(NEW[:0]).shape == (0, 2)
    assert model.is_extrapolating(NEW).tolist() == [True, False, False, False, True]
    gap, ordinary = model.predict([None, 5], return_std=True)[1]
    assert gap > 5 * ordinary


def test_a_saved_model_answers_the_same(model, tmp_path):
    fresh = clone(model).fit(DOSES, Y)  # whose intervals have not been worked out yet
    copy = pickle.loads(pickle.dumps(fresh))
    fresh.save(tmp_path / "model.gt")
    for other in (copy, gt.load(tmp_path / "model.gt")):
        assert_array_equal(other.predict_interval(NEW), model.predict_interval(NEW))
        assert other.summary(0.8).equals(model.summary(0.8))
        assert other.invert([0.5, 3]).equals(model.invert([0.5, 3]))
        assert other.ranking_.equals(model.ranking_)
        assert repr(other) == repr(model)


def test_it_loads_in_a_new_process_without_pytorch(tmp_path):
    gt.CurveRegressor("4pl").fit(DOSES, Y).save(tmp_path / "model.gt")
    code = "import sys, giveortake as gt; print(gt.load(sys.argv[1]).predict(2)[0])"
    printed = run_python(code, tmp_path / "model.gt", without=("torch", "pandas")).stdout
    assert float(printed) == pytest.approx(1.1, abs=0.05)


def test_inputs_in_every_form_and_untouched():
    x, y = DOSES.copy(), Y.copy()
    first = gt.CurveRegressor("4pl").fit(x, y)
    x[:], y[:] = 0, 0  # intervals are worked out later, and must not see this
    forms = [DOSES.tolist(), DOSES[:, None], pl.Series("dose", DOSES), pd.Series(DOSES)]
    for X in [*forms, pd.DataFrame({"dose": DOSES, "plate": "A"})]:
        other = gt.CurveRegressor("4pl").fit(X, Y.tolist())
        assert_allclose(other.predict_interval(X), first.predict_interval(DOSES))
        assert_allclose(other.predict(3), first.predict([3]))
    assert_allclose(first.held_out_.y, Y)
    with pytest.raises(NotFittedError):
        gt.CurveRegressor("4pl").summary()


def test_the_prediction_among_the_standards_is_the_curve():
    model = gt.CurveRegressor("4pl").fit(DOSES, Y)
    bottom, top, midpoint, slope = model.params_.values()
    assert_allclose(
        model.predict(DOSES), bottom + (top - bottom) / (1 + (midpoint / DOSES) ** slope)
    )


@pytest.mark.filterwarnings("ignore:Lack of fit")  # repeated rows pass for perfect replicates
def test_weights_are_frequencies_and_gaps_are_skipped(caplog):
    weights = np.resize([0, 1, 3], 16)
    weighted = gt.CurveRegressor("4pl").fit(DOSES, Y, weights)
    x = np.append(DOSES.repeat(weights), np.nan)
    repeated = gt.CurveRegressor("4pl").fit(x, np.append(Y.repeat(weights), 9))
    assert_allclose(weighted.predict_interval(NEW), repeated.predict_interval(NEW), 1e-6)
    assert "Skipped 1 row" in caplog.text


def test_a_constant_target():
    with pytest.warns(UserWarning) as caught:
        model = gt.CurveRegressor("4pl").fit(DOSES, np.full(16, 7.0))
    assert "flat line" in " ".join(str(warning.message) for warning in caught)
    mean, std = model.predict(DOSES, return_std=True)
    assert_allclose(mean, 7)
    assert np.all((std > 0) & (std < 1e-6))


def test_fixed_and_limited_parameters():
    fixed = gt.CurveRegressor("4pl", fixed={"Bottom": 0.15}).fit(DOSES, Y)
    limited = gt.CurveRegressor("4pl", limits={"bottom": (0.15, None)}).fit(DOSES, Y)
    written = gt.CurveRegressor("0.15 + (t - 0.15) / (1 + (m / x)^s)").fit(DOSES, Y)
    assert_allclose(list(fixed.params_.values()), [0.15, *written.params_.values()], 1e-5)
    assert limited.params_ == pytest.approx(fixed.params_, rel=1e-5)
    assert fixed.summary().row(0) == ("bottom", 0.15, 0, 0.15, 0.15)
    assert limited.summary()["lower"][0] == 0.15 < limited.summary()["upper"][0]
    falling = gt.CurveRegressor("4pl", fixed={"bottom": 0.1, "top": 2.1}).fit(DOSES, 2.2 - Y)
    assert falling.params_["slope"] == pytest.approx(-1.1, abs=0.1)


@pytest.mark.parametrize("wild", [3.0, -1e4])
@pytest.mark.parametrize("row", [0, 6, 15])
def test_robust_noise_ignores_a_wild_reading(row, wild):
    y = Y.copy()
    y[row] += wild
    model = gt.CurveRegressor("4pl", robust=True).fit(DOSES, y)
    assert model.outliers_.tolist() == [row]
    assert_allclose(model.predict(DOSES), signal(DOSES), atol=0.1)


def test_scatter_beyond_known_errors_is_learnt():
    x = np.linspace(0, 9, 200)
    y = 2 * x + np.random.default_rng(0).normal(0, 0.5, 200)
    model = gt.CurveRegressor("line").fit(x, y, y_std=0.3)
    assert model.params_std_ == pytest.approx(gt.CurveRegressor("line").fit(x, y).params_std_)


def test_many_rows_give_the_classical_intervals():
    rng = np.random.default_rng(0)
    x = rng.lognormal(1, 2, 20_000)
    model = gt.CurveRegressor("4pl").fit(x, signal(x) + rng.normal(0, 0.1, len(x)))
    table = model.summary()
    assert_allclose(table["upper"] - table["lower"], 2 * 1.96 * table["std_error"], 0.03)


def test_several_curves_are_ranked(caplog):
    model = gt.CurveRegressor(["line", "5pl", "4pl", "michaelis-menten"]).fit(DOSES, Y)
    assert model.ranking_["curve"].to_list() == ["4pl", "michaelis-menten", "5pl", "line"]
    assert (model.curve_, model.ranking_["weight"].sum()) == ("4pl", pytest.approx(1))
    squares = np.sum((Y - model.predict(DOSES)) ** 2)
    aicc = 16 * (np.log(2 * np.pi * squares / 16) + 1) + 2 * 5 + 2 * 5 * 6 / (16 - 6)
    assert model.ranking_["aicc"][0] == pytest.approx(aicc)
    assert gt.CurveRegressor(["4pl", "line"]).fit([1, 2, 3], [1, 2.01, 3]).curve_ == "line"
    assert "Not ranked" in caplog.text


def doubts_of(curve, x, y, **options):
    with pytest.warns(UserWarning) as caught:
        model = gt.CurveRegressor(curve, **options).fit(x, y)
    assert model.doubts_ == [str(warning.message) for warning in caught]
    return model, " ".join(model.doubts_)


def test_a_plateau_never_reached_leaves_the_interval_open():
    x = np.linspace(0.5, 4, 12)
    for seed in (0, 1, 2):  # the least squares lie at infinity for some
        y = 100 * x / (200 + x) + np.random.default_rng(seed).normal(0, 0.05, 12)
        model, said = doubts_of("michaelis-menten", x, y, noise="constant")
        assert "never reach the plateau Vmax" in said and "do not fix Vmax" in said
        assert 5 < model.summary()["lower"][0] < 100 < model.summary()["upper"][0] == np.inf
        low, high = model.predict_interval(400, 0.95)[0]
        assert 5 < low < 100 * 400 / 600 < high < 230  # never above the straight line


def test_other_doubts():
    model, said = doubts_of("a * b * x + c", DOSES, 3 * DOSES + Y - signal(DOSES))
    assert "do not fix a" in said and model.params_std_["b"] == np.inf > model.params_std_["c"]
    assert_allclose(model.predict(50), 150, 1e-3)
    assert "Lack of fit" in doubts_of("michaelis-menten", DOSES, readings(noise=0.005))[1]
    assert "flat line" in doubts_of("4pl", DOSES, Y - signal(DOSES))[1]
    assert (
        "did not converge"
        in doubts_of(
            "a * (1 - exp(-x / k))", [1, 2, 3, 4], [1, 2.1, 3.3, 4.6], limits={"k": (0, None)}
        )[1]
    )


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"noise": "poisson"}, {}, "noise must be one of"),
        ({"noise": "proportional"}, {"y_std": 0.1}, "y_std and noise='proportional'"),
        ({"start": {"ec50": 1}}, {}, "start names 'ec50', but the parameters are 'bottom'"),
        ({"start": [0, 1, 1, 1]}, {}, "start must be a dict"),
        ({"fixed": {"top": 1}, "limits": {"top": (0, 2)}}, {}, "top is fixed"),
        ({"start": {"top": 3}, "limits": {"top": (0, 2)}}, {}, "outside its limits"),
        ({"limits": {"top": (2, 1)}}, {}, "lower limit of top"),
        ({"fixed": {"midpoint": 0}}, {}, "midpoint must be above 0"),
        ({"bounds": (0, 1)}, {}, "between 0 and 1"),
        ({}, {"X": np.log(DOSES)}, "If those are logarithms"),
        ({}, {"X": np.resize([1, 2, 3], 16)}, "only 3 distinct"),
        ({}, {"X": {"a": DOSES, "b": DOSES}}, "takes one input"),
        ({}, {"censored": [-1] * 12 + [0] * 4}, "4 measured row"),
    ],
)
def test_what_is_refused(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        gt.CurveRegressor("4pl", **options).fit(**{"X": DOSES, "y": Y} | arguments)


def test_no_number_is_made_up_where_the_curve_is_undefined():
    with pytest.raises(ValueError, match="undefined, or overflows, at an input of -1"):
        gt.CurveRegressor("4pl").fit(DOSES, Y).predict([1, -1])


@pytest.mark.filterwarnings("ignore:Lack of fit")
@pytest.mark.parametrize(("constant", "relative"), [(0.04, 0), (0, 0.06)])
@pytest.mark.slow
def test_intervals_hold_in_simulation(constant, relative):
    rng = np.random.default_rng(0)

    def measured(x):
        return signal(x) + (constant + relative * signal(x)) * rng.normal(size=len(x))

    midpoints, samples, right_noise = [], [], []
    for _ in range(150):
        model = gt.CurveRegressor("4pl").fit(DOSES, measured(DOSES))
        *_, low, high = model.summary(0.9).row(2)
        midpoints.append(low <= 2 <= high)
        x = np.geomspace(0.2, 20, 12)
        found = model.invert(measured(x), alpha=None)
        samples.append(covered(found.select("lower", "upper").to_numpy(), x))
        right_noise.append((model.noise_ == "proportional") == bool(relative))
    assert 0.84 < np.mean(midpoints) < 0.96
    assert 0.87 < np.mean(samples) < 0.93
    assert np.mean(right_noise) > 0.88


@pytest.mark.filterwarnings("ignore::giveortake._estimators.curve.CurveWarning")
def test_a_wild_well_is_named_and_ordinary_ones_are_not():
    def slips(y, **options):
        doubts = gt.CurveRegressor("4pl", noise="constant", **options).fit(DOSES, y).doubts_
        return [doubt for doubt in doubts if "slip" in doubt]

    wild = Y + 0.8 * (np.arange(16) == 7)
    assert f"at {DOSES[7]:g} looks like a slip" in slips(wild)[0]
    assert not slips(wild, robust=True)
    assert not slips(signal(DOSES))
    assert not any(slips(readings(seed)) for seed in range(40))


def test_a_column_that_never_varies_is_not_the_input():
    model = gt.CurveRegressor("4pl").fit({"run": 1, "dose": DOSES}, Y)
    assert model.params_ == gt.CurveRegressor("4pl").fit(DOSES, Y).params_


def test_a_range_for_a_parameter_is_sent_to_the_right_option():
    with pytest.raises(ValueError, match="limits="):
        gt.CurveRegressor("4pl", bounds={"top": (0, 3)}).fit(DOSES, Y)


@pytest.mark.filterwarnings("ignore:The data do not fix")
def test_an_exponential_of_calendar_years_says_what_to_do():
    years = np.arange(2000.0, 2021)
    y = np.exp(-0.4 * (years - 2000)) + np.random.default_rng(0).normal(0, 0.01, 21)
    with pytest.warns(UserWarning, match="count it from its first value"):
        gt.CurveRegressor("exponential-decay").fit(years, y)
