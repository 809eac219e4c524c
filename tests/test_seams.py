"""Where two abilities meet, neither is dropped and no error bar shrinks."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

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
