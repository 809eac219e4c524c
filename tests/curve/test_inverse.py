"""From readings back to inputs, and the limits of detection."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import covered, reference

import giveortake as gt

LINES = [gt.CurveRegressor("line"), gt.BayesianLinearRegressor(prior_precision=0)]
DOSES = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 2)


def calibration(model, name):
    table = pl.read_csv(reference("curves") / f"{name}.csv")
    return model.fit(table[:, :1], table[:, 1])


def assay(direction=1):
    noise = np.random.default_rng(0).normal(0, 0.02, 16)
    return gt.CurveRegressor("4pl").fit(DOSES, direction * (0.1 + 2 * DOSES / (3 + DOSES) + noise))


@pytest.mark.parametrize("model", LINES)
def test_massart(model):
    found = calibration(model, "massart97ex1").invert([15, 90, 90], 0.95, [1, 1, 5])
    assert_allclose(found["estimate"], [6.094, 43.940, 43.940], 1e-4)
    assert_allclose((found["upper"] - found["lower"]) / 2, [4.907, 4.908, 3.168], 0.01)


@pytest.mark.parametrize("model", LINES)
def test_din_32645(model):
    limits = calibration(model, "din32645").detection_limits(alpha=0.01)
    expected = {"decision": 0.0698, "detection": 0.14, "quantification": 0.212}
    assert limits == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("model", LINES)
@pytest.mark.parametrize("n_rows", [4, 12])
def test_a_line_gives_fiellers_interval(model, n_rows):
    x = np.linspace(1000, 1010, n_rows)
    y = 500 - 0.4 * x + np.random.default_rng(0).normal(0, 0.1, n_rows)
    slope, intercept = np.polyfit(x, y, 1)
    variance = np.sum((y - intercept - slope * x) ** 2) / (n_rows - 2)
    size, gap = stats.t.ppf(0.95, n_rows - 2) ** 2 * variance, 99 - y.mean()
    terms = [
        slope**2 - size / (n_rows * x.var()),
        -2 * slope * gap,
        gap**2 - size * (1 / 3 + 1 / n_rows),
    ]
    found = model.fit(x[:, None], y).invert(99, replicates=3)
    assert_allclose(np.array(found.row(0)[1:3]) - x.mean(), np.sort(np.roots(terms)), 1e-6)


def test_limits_where_noise_grows_keep_their_risks():
    rng = np.random.default_rng(0)

    def measured(x):
        return 10 + 1.5 * x + np.hypot(6, 0.1 * (10 + 1.5 * x)) * rng.normal(size=len(x))

    x = np.repeat([0, 5, 25, 120, 600, 3000], 60)
    model = gt.CurveRegressor("line").fit(x, measured(x))
    limits = model.detection_limits(0.05, beta=0.2)
    critical = model.predict(limits["decision"])
    assert np.mean(measured(np.zeros(9000)) > critical) == pytest.approx(0.05, abs=0.02)
    missed = measured(np.full(9000, limits["detection"])) < critical
    assert np.mean(missed) == pytest.approx(0.2, abs=0.05)
    _, lower, upper, _ = model.invert(model.predict(limits["quantification"]), 0.95).row(0)
    assert (upper - lower) / 2 == pytest.approx(limits["quantification"] / 3, rel=0.06)


def test_toluene_is_judged_by_the_noise_of_its_weak_standards():
    growing = calibration(gt.CurveRegressor("line"), "rl95_toluene").detection_limits()
    constant = calibration(gt.CurveRegressor("line", noise="constant"), "rl95_toluene")
    assert 10 < growing["detection"] < 25 and constant.detection_limits()["detection"] > 1000


@pytest.mark.parametrize("direction", [1, -1])
def test_each_reading_is_marked_in_its_own_row(direction):
    model = assay(direction)
    limits = model.detection_limits()
    faint = [limits["decision"] / 2, limits["detection"] * 0.9, limits["quantification"] * 0.9]
    y = [*model.predict([4, 100, 300, *faint]), direction * 9, None]
    found = model.invert(y)
    assert found["note"].to_list() == [
        None,
        None,
        "above the standards",
        "below the decision limit",
        "below the detection limit",
        "below the quantification limit",
        "out of the curve's reach",
        "no reading",
    ]
    assert_allclose(found["estimate"], [4, 100, np.nan, *faint, np.nan, np.nan], 1e-6)
    assert (found["upper"][2], found["lower"][3], found["lower"][6]) == (np.inf, 0, None)
    assert_allclose(model.invert(y, extrapolate=True)["estimate"][2], 300, 1e-6)
    for end, side in (("lower", direction > 0), ("upper", direction < 0)):
        assert_allclose(model.predict_interval(found[end][0])[0, int(side)], y[0], 1e-6)
    assert model.invert([]).columns == found.columns


def test_a_reading_that_is_only_a_limit_bounds_one_side():
    model = assay()
    plain, below, above = model.invert([1, 1, 1], censored=[0, -1, 1]).rows()
    assert below == (None, 0, pytest.approx(plain[2]), "the reading is only a limit")
    assert above[:3] == (None, pytest.approx(plain[1]), np.inf)


def test_two_solutions_give_no_estimate():
    x = np.linspace(0, 10, 40)
    y = 5 * np.exp(-((x - 6) ** 2) / 18) + np.random.default_rng(0).normal(0, 0.03, 40)
    model = gt.CurveRegressor("gaussian-peak").fit(x, y)
    both, one = model.invert([4, 1.5], alpha=None).rows()
    assert both[::3] == (None, "more than one solution") and both[1] < 4 < 8 < both[2]
    assert one[0] == pytest.approx(6 - np.sqrt(18 * np.log(5 / 1.5)), abs=0.1)


def test_several_inputs():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        {"heat": rng.uniform(20, 30, 60), "dye": ["a", "b"] * 30, "amount": rng.uniform(0, 9, 60)}
    )
    y = 2 * X["amount"] + 0.3 * X["heat"] + (X["dye"] == "b") + rng.normal(0, 0.05, 60)
    model = gt.BayesianLinearRegressor().fit(X, y)
    found = model.invert(y[:9], X=X[:9].drop("amount"))
    assert_allclose(found["estimate"], X["amount"][:9], atol=0.1)
    assert model.invert(y[:9], X=X[:9], unknown="amount").equals(found)
    assert "other inputs are unlike" in model.invert(30, X={"heat": 70, "dye": "a"})["note"][0]
    assert 0.05 < model.detection_limits(X={"heat": 25, "dye": "a"})["detection"] < 0.15
    unnamed = gt.BayesianLinearRegressor().fit(X.select("heat", "amount").to_numpy(), y)
    assert unnamed.invert(16, X=[[25]], unknown=1)["estimate"][0] == pytest.approx(4, abs=0.2)
    for arguments, message in [
        ({}, "Name the input to solve for"),
        ({"unknown": "amount"}, "give the other inputs as X: 'heat', 'dye'"),
        ({"unknown": "dye", "X": X}, "varying number"),
        ({"X": X[:3].drop("amount")}, "2 readings, but X has 3 rows"),
        ({"X": X[:1].drop("amount"), "replicates": 0}, "whole numbers from 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.invert([1, 2], **arguments)


def test_the_default_model_inverts_with_honest_intervals():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 460)
    y = np.tanh(x / 6) + rng.normal(0, 0.02, len(x))
    model = gt.AutoRegressor(random_state=0).fit(x[:60, None], y[:60])
    found = model.invert(y[60:])
    assert 0.84 < covered(found.select("lower", "upper").to_numpy(), x[60:]) < 0.97
    assert (found["estimate"] - x[60:]).abs().mean() < 0.3 and found["estimate"].count() > 350


def test_limits_that_cannot_be_given():
    x = np.linspace(0, 9, 10)
    noise = np.random.default_rng(0).normal(0, 1, 10)
    with pytest.warns(UserWarning, match="reaches the"):
        assert (
            LINES[1].fit(x[:, None], 0.5 * x + noise).detection_limits()["quantification"] == np.inf
        )
    with pytest.raises(ValueError, match="starts at 0"):
        gt.CurveRegressor("line").fit(x - 3, 9 * x + noise).detection_limits()
    with pytest.raises(ValueError, match="undefined at x0 = 0"):
        gt.CurveRegressor("a * log(x)").fit(x + 1, 30 * np.log(x + 1) + noise).detection_limits()
    with pytest.raises(ValueError, match="alpha must lie"):
        assay().detection_limits(0.95)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_reading_past_one_end_is_not_solved_beyond_the_other(sign):
    x = np.linspace(0, 10, 12)
    y = sign * (4 * x + x**2 - 0.09 * x**3) / 10 + np.random.default_rng(0).normal(0, 0.02, 12)
    model = gt.BayesianLinearRegressor(basis=gt.Polynomial(3), prior_precision=0)
    model.fit(x[:, None], y)
    found = model.invert(sign * 8.0, extrapolate=True)  # the cubic comes back to it at x = −8.5
    assert found.row(0) == (None, None, None, "out of the curve's reach")


def test_a_recalibrated_curve_inverts_and_reports(tmp_path):
    rng, x = np.random.default_rng(0), np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 4)
    first, later = 2 * x / (3 + x) + rng.normal(0, 0.01, (2, 32)) + [[0], [0.5]]
    model = gt.CurveRegressor("michaelis-menten").fit(x, first).recalibrate(x, later)
    assert model.invert(1.5)["estimate"][0] == pytest.approx(3, rel=0.03)
    gt.report(model, x, later, tmp_path / "page.html")
    assert "was recalibrated" in (tmp_path / "page.html").read_text()
