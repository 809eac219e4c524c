"""Where two abilities meet, neither is dropped and no error bar shrinks."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from questions import examine

import giveortake as gt


def walks(seed, n_times=60):
    rng = np.random.default_rng(seed)
    y = 50 + rng.normal(size=(n_times, 3)).cumsum(0) + 0.3 * np.arange(n_times)[:, None]
    return pl.DataFrame(
        {"t": np.arange(n_times).repeat(3), "shop": list("abc") * n_times, "y": y.ravel()}
    )


@pytest.mark.parametrize("seed", range(3))
def test_later_rows_of_one_series_leave_the_others_as_unsure(seed):
    rows = walks(seed)
    early = rows.filter(pl.col("t") < 50)
    model = gt.AutoRegressor(cv="time", random_state=0)
    model.fit(early.drop("y"), early["y"], groups=["t", "shop"])
    later = rows.filter(pl.col("t").is_between(50, 58), shop="a")
    asked = {"t": 59, "shop": ["a", "b"]}
    before = model.predict_dist(asked).std()
    after = model.update(later.drop("y"), later["y"]).predict_dist(asked).std()
    assert after[0] < 0.8 * before[0] and after[1] > 0.93 * before[1]


def test_a_file_of_later_rows_keeps_its_weights(tmp_path):
    rows = walks(0).filter(shop="a").drop("shop").with_columns(w=100 + 50 * (pl.col("t") % 2))
    rows[:50].write_csv(tmp_path / "a.csv")
    rows[50:].write_csv(tmp_path / "b.csv")
    model = gt.AutoRegressor(cv="time", random_state=0)
    gt.fit_table(model, tmp_path / "a.csv", "y", weight="w", groups="t")
    expected = model.update(rows[50:], rows["y"][50:], sample_weight=rows["w"][50:])
    found = gt.update_table(model, tmp_path / "b.csv")
    assert_allclose(found.predict_interval({"t": 60}), expected.predict_interval({"t": 60}))


def test_a_backtest_marks_limits_and_finds_a_time_that_its_formula_lacks(tmp_path):
    y = walks(0).filter(shop="a")["y"].to_numpy()
    cells = [f"<{value + 1}" if at % 5 == 4 else str(value) for at, value in enumerate(y)]
    pl.DataFrame({"t": range(60), "x": y + np.cos(y), "y": cells}).write_csv(tmp_path / "a.csv")
    found = gt.backtest(
        gt.FormulaRegressor("y ~ x"), tmp_path / "a.csv", "y", groups="t", horizon=5
    )
    assert found["censored"].to_list() == [0, 0, 0, 0, -1] * 4


def test_a_parameter_on_its_limit_has_an_error():
    t, subjects = np.tile(np.linspace(0, 3, 8), 10), np.arange(10).repeat(8).astype(str)
    on_limit = 0
    for seed in range(8):
        y = np.random.default_rng(seed).poisson(0.3 + 20 * np.exp(-t))
        model = gt.CurveRegressor("exponential-decay", likelihood="poisson")
        line = model.fit({"t": t, "s": subjects}, y, groups="s").summary().filter(term="plateau")
        _, estimate, error, lower, upper, *_ = line.row(0)
        on_limit += estimate == 0
        assert 0.1 < error < 2 and 0 <= lower < upper and upper > 0.3
    assert on_limit


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("signal", "words"),
    [
        (lambda x: 0 * x, "no better than a flat line"),
        (lambda x: 10 * x / (2 + x) + 8 * (np.arange(len(x)) == 7), "looks like a slip"),
        (lambda x: 10 * x / (400 + x), "hardly fix a, K"),
    ],
)
def test_curves_for_groups_are_checked_as_one_curve_is(signal, words):
    x, arm = np.tile(np.linspace(0.5, 12, 12), 2), ["a"] * 12 + ["b"] * 12
    y = signal(x) + np.random.default_rng(1).normal(0, 0.02, 24)
    model = gt.CurveRegressor(
        "a * x / (K + x) + b", by="arm", shared=["a", "K"], limits={"K": (0, None)}
    )
    assert words in " ".join(model.fit({"x": x, "arm": arm}, y).doubts_)


def test_a_robust_fit_sets_no_limit_to_a_level_that_is_all_censored():
    rows = {"g": list("aaaaaabbbbbbcccc"), "y": [*np.cos(np.arange(12)), 2, 2, 2, 2]}
    with pytest.warns(UserWarning, match="set no limit"):
        model = gt.FormulaRegressor("y ~ g", robust=True).fit(rows, censored=[0] * 12 + [1] * 4)
    assert model.summary()["upper"][2] == np.inf


def test_a_number_beside_its_own_levels_is_two_terms():
    x = np.arange(5.0).repeat(3)
    model = gt.FormulaRegressor("y ~ x + C(x)").fit({"x": x, "y": x**2 + np.cos(np.arange(15))})
    assert model.anova()["df"].to_list() == [1, 3]


def test_log1p_has_the_edge_of_a_logarithm():
    model = gt.FormulaRegressor("y ~ x").fit({"x": range(5), "y": [3.0, -2, 4, -3, 1]})
    assert model.derive(["log1p(x)", "log(1 + x)"])["lower"].to_list() == [-np.inf] * 2


def test_curves_from_a_file_remember_its_limits(tmp_path):
    x = np.tile(np.arange(8.0), 2)
    rows = {"x": x, "y": x + np.cos(np.arange(16)), "g": list("ab" * 8), "side": -1 * (x == 0)}
    pl.DataFrame(rows).write_csv(tmp_path / "a.csv")
    line = gt.CurveRegressor("line")
    found = gt.fit_curves(line, tmp_path / "a.csv", "y", by="g", censored="side")
    assert [own.censored_name_ for own in found.models.values()] == ["side"] * 2


def standard_curve(noise=0.02):
    dose = np.repeat([0, 1, 3, 10, 30, 100, 300, 1000.0], 2)
    rows = 3 * dose / (dose + 30) + np.random.default_rng(0).normal(0, noise, 16)
    return gt.CurveRegressor("4pl").fit({"dose": dose}, pl.Series("od", rows))


@pytest.mark.filterwarnings("ignore:The dilutions of")
@pytest.mark.parametrize("amount", [0.0, 0.1, 2.0, 30.0, 1e5, 1e7])
def test_dilutions_hold_a_blank_and_a_flood(amount, tmp_path):
    folds, rng = np.tile([1, 10, 100], 150), np.random.default_rng(1)
    od = 3 * amount / (amount + 30 * folds) + rng.normal(0, 0.02, len(folds))
    rows = {"sample": np.arange(150).repeat(3), "fold": folds, "od": od}
    pl.DataFrame(rows).write_csv(tmp_path / "wells.csv")
    found = gt.invert_table(
        standard_curve(), tmp_path / "wells.csv", dilution="fold", per_sample=True
    )
    held = (found["lower"] <= amount) & (amount <= found["upper"])
    assert held.fill_null(False).mean() > 0.8
    assert found["note"].str.contains("disagree").sum() <= 8


@pytest.mark.parametrize("readings", [(3.1, 0.6), (0.0, 2.1)])
def test_a_dilution_that_is_left_out_can_still_contradict(readings, tmp_path):
    (tmp_path / "w.csv").write_text("sample,fold,od\na,1,{}\na,10,{}\nb,,1.5\n".format(*readings))
    with pytest.warns(UserWarning, match="disagree"):
        found = gt.invert_table(standard_curve(), tmp_path / "w.csv", dilution="fold")
    assert found["upper"][0] > 100 * found["lower"][0] and "disagree" in found["note"][0]
    assert (found["estimate"][2], found["note"][2]) == (None, "no dilution is given")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(6))
def test_an_inactive_compound_has_a_midpoint_beyond_its_doses(seed):
    dose, drug = np.tile(np.geomspace(0.1, 1000, 9).repeat(2), 2), ["dead"] * 18 + ["ref"] * 18
    y = np.where(np.arange(36) < 18, 0, 100 * dose / (dose + 10))
    model = gt.CurveRegressor("4pl", by="drug", shared=["top", "bottom", "slope"])
    model.fit({"dose": dose, "drug": drug}, y + np.random.default_rng(seed).normal(0, 3, 36))
    assert 1000 < model.summary().filter(term="midpoint[dead]")["lower"][0] < 1e7
    assert model.compare(of="midpoint", reference="ref")["lower"][0] > 50


def test_notes_on_numbered_blocks_and_on_normal_lifetimes(tmp_path, caplog):
    rows = {"Block": [1, 2, 3] * 4, "hours": 5 + np.cos(np.arange(12)), "failed": [1, 1, 1, 0] * 3}
    pl.DataFrame(rows).write_csv(tmp_path / "a.csv")
    model = gt.fit_table(gt.FormulaRegressor("hours ~ Block"), tmp_path / "a.csv", event="failed")
    assert "C(Block)" in " ".join(model.notes_) and "--likelihood weibull" in " ".join(model.notes_)


def test_a_fold_of_nothing_but_no():
    x = np.repeat([2.65, 0.38, 3.94, 3.37, 1.71], 4)[:19]
    y = np.r_[0, 0, 0, 0, 1, 1, 1, 1, np.zeros(8), 1, 0, 0]
    model = gt.AutoRegressor(bounds=(0, 1), step=1, monotone={"x": -1}, random_state=0)
    low, high = model.fit({"x": x}, y).predict({"x": [0.38, 3.94]})
    assert low > 0.5 > high


def test_subjects_with_no_rows_to_spare_are_taken_as_new():
    findings = examine(10078, "default")["findings"]
    assert findings[0]["question"] == "inside" and findings[0]["held"] > 0.8
