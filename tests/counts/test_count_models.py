import shlex

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from outcomes import outcomes
from scipy import stats
from typer.testing import CliRunner

import giveortake as gt
from giveortake import FormulaRegressor as Formula
from giveortake._cli.app import app

ROWS = outcomes()


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


@pytest.mark.parametrize(
    ("target", "size", "name"),
    [
        ("events", {"exposure": "years"}, "poisson"),
        ("lumpy", {"exposure": "years"}, "negative-binomial"),
        ("hits", {"trials": "tries"}, "binomial"),
        ("streaks", {"trials": "tries"}, "beta-binomial"),
    ],
)
def test_auto_learns_the_excess_and_says_so(target, size, name):
    models = [Formula(f"{target} ~ arm + x", **size).fit(outcomes(seed)) for seed in range(10)]
    assert sum(model.likelihood_ == name for model in models) >= 8
    for model in models:
        (note,) = (note for note in model.notes_ if "counts" in note)
        assert ("no clear sign" in note) == ("-" not in model.likelihood_)
    total, draws = model.predict_total(ROWS), model.sample(ROWS, 4000, rng=0).sum(1)
    assert_allclose([draws.mean(), draws.std()], [total.mean()[0], total.std()[0]], 0.04)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("lumpy ~ x", {"likelihood": "poisson", "exposure": "years"}, "too narrow"),
        ("streaks ~ x", {"likelihood": "binomial", "trials": "tries"}, "too narrow"),
        ("cured ~ x + arm", {"likelihood": "poisson"}, "too wide"),
    ],
)
def test_a_named_likelihood_warns_where_it_is_contradicted(formula, options, message):
    with pytest.warns(UserWarning, match=message):
        Formula(formula, **options).fit(ROWS)


def test_lognormal_lifetimes_contradict_weibull():
    with pytest.warns(UserWarning, match="'lognormal' gains"):
        Formula("y ~ 1", likelihood="weibull").fit(
            {"y": np.random.default_rng(0).lognormal(size=300)}
        )


def test_the_mean_is_the_classical_one_and_goes_with_the_exposure():
    model = Formula("events ~ x", likelihood="poisson", exposure="years")
    rows = ROWS.filter(arm="control")
    design, years = sm.add_constant(rows["x"].to_numpy()), rows["years"].to_numpy()
    peer = sm.GLM(rows["events"].to_numpy(), design, sm.families.Poisson(), exposure=years).fit()
    assert_allclose(model.fit(rows).predict(rows), peer.fittedvalues, 1e-4)
    ends = peer.get_prediction(design, exposure=years).conf_int()
    assert_allclose(model.predict_interval(rows, 0.95, of="mean"), ends, 1e-3)
    assert model.predict_interval({"x": [1], "years": [0]}, 0.999).tolist() == [[0, 0]]


def test_weights_streams_and_limits():
    model, rows = Formula("lumpy ~ x + arm", exposure="years"), ROWS["lumpy", "x", "arm", "years"]
    doubled = model.fit(pl.concat([rows, rows])).summary()[:, 1:3]
    assert_allclose(model.fit(rows, sample_weight=2).summary()[:, 1:3], doubled, 1e-3)
    many = outcomes(1, 4000)["lumpy", "x", "arm", "years"]
    whole = model.fit(many).summary()[:, 1:3]
    assert_allclose(model.fit(dd.from_pandas(many.to_pandas(), 4)).summary()[:, 1:3], whole, 1e-4)
    capped = many.with_columns(pl.col("lumpy").clip(0, 4), more=(pl.col("lumpy") > 4).cast(int))
    found = model.fit(capped, censored="more").summary()
    assert np.all(
        np.abs(found["estimate"].to_numpy() - [0.2, 0.5, 0.6]) < 3 * found["std_error"].to_numpy()
    )


def test_an_excess_that_averages_out_is_told_from_one_that_does_not():
    rng, size = np.random.default_rng(0), np.tile([0.5, 50.0], 300)
    rows = {"size": size, "y": rng.negative_binomial(size, 1 / 3)}
    dist = Formula("y ~ 1", exposure="size").fit(rows).predict_dist({"size": [0.5, 50]})
    assert_allclose(dist.aleatoric_std() ** 2 / dist.mean(), 3, 0.2)


@pytest.mark.parametrize("formula", ["events ~ arm", "events ~ arm + (1 | who)"])
def test_a_level_without_events_has_an_open_interval(formula):
    rows = ROWS.with_columns(pl.col("events") * (pl.col("arm") == "control"))
    with pytest.warns(UserWarning, match="no limit to 'arm.treated.'"):
        model = Formula(formula, exposure="years").fit(rows)
    first, second = model.summary()[:2].to_dicts()
    assert np.isfinite(first["std_error"]) and (second["std_error"], second["lower"]) == (
        np.inf,
        -np.inf,
    )
    control = rows.filter(arm="control").select(pl.sum("events") / pl.sum("years")).item()
    # No events: the 95% bound of their expected number is 3.
    exact = 3.0 / rows.filter(arm="treated")["years"].sum() / control
    assert (
        model.compare("arm")["lower"][0] == 0
        and exact < model.compare("arm")["upper"][0] < 4 * exact
    )
    assert model.derive("exp(arm[treated])")["lower"][0] == 0


def test_complete_separation_has_an_open_interval():
    rows = {"x": np.arange(20.0), "y": np.arange(20) > 8}
    with pytest.warns(UserWarning, match="separate the outcomes"):
        model = Formula("y ~ x", likelihood="binomial").fit(rows)
    assert 0 < model.summary()["lower"][1] < 1 and model.summary()["upper"][1] == np.inf
    _, _, _, low, high = model.derive("-intercept / x").row(0)
    assert 3 < low < 8 and 9 < high < 14


ESTIMATORS = [Formula("~ x"), gt.CurveRegressor("line"), gt.AutoRegressor()]


@pytest.mark.parametrize("model", ESTIMATORS, ids=["formula", "curve", "default"])
@pytest.mark.parametrize(
    ("role", "count", "size", "message"),
    [
        ("exposure", -1, 5, "negative"),
        ("exposure", 1.5, 5, "whole number"),
        ("exposure", 2, 0, "without any exposure"),
        ("exposure", 2, np.nan, "missing"),
        ("trials", 6, 5, "More successes than trials"),
        ("trials", 1, 2.5, "whole number"),
    ],
)
def test_a_bad_row_is_named(model, role, count, size, message):
    X = {"x": np.arange(5.0), "n": [5, 5, 5, size, 5.0]}
    with pytest.raises(ValueError, match=f"{message}.* row 3"):
        model.set_params(**{"exposure": None, "trials": None, role: "n"}).fit(
            X, [0, 1, 2, count, 4]
        )


@pytest.mark.parametrize(
    "options",
    [
        {"exposure": "years", "trials": "tries"},
        {"exposure": "years", "likelihood": "binomial"},
        {"exposure": "years", "robust": True},
        {"likelihood": "poisson", "bounds": (0, 9)},
    ],
)
def test_options_that_contradict_are_refused(options):
    with pytest.raises(ValueError, match=r"not both|does not go with"):
        Formula("events ~ x", **options).fit(ROWS)


def test_pointers_to_a_count_likelihood():
    assert any("negative-binomial" in note for note in Formula("lumpy ~ x").fit(ROWS).notes_)
    assert not any("count" in note for note in Formula("tries ~ x").fit(ROWS).notes_)
    share = Formula("~ x").fit(ROWS, (ROWS["hits"] / ROWS["tries"]).round(2), sample_weight="tries")
    assert any("--trials" in note for note in share.notes_)
    with pytest.raises(ValueError, match="--exposure"):
        Formula("events ~ x + offset(log(years))").fit(ROWS)


def test_a_curve_gives_the_dose_for_a_chance():
    rows, dead = (
        {"dose": np.repeat([0, 1, 3, 10, 30, 100], 2), "n": [20] * 12},
        [0, 0, 1, 0, 4, 5, 12, 9, 19, 18, 20, 20],
    )
    model = gt.CurveRegressor("4pl", trials="n", likelihood="binomial").fit(rows, dead)
    bottom, _, midpoint, _ = model.summary().to_dicts()
    assert bottom["estimate"] < 1e-5 and 0.03 < bottom["upper"] < 0.1  # none of 40
    found = model.invert(0.5, 0.95, of="mean").row(0)[:3]
    assert_allclose(found, [midpoint[key] for key in ("estimate", "lower", "upper")], 0.1)
    with pytest.raises(ValueError, match="no chance"):
        model.set_params(fixed={"bottom": 0}).fit(rows, [1, *dead[1:]])


@pytest.mark.slow
def test_the_default_model_is_near_the_true_one():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(rng.uniform(-2, 2, (9000, 3))).with_columns(
        years=np.exp(rng.uniform(-3, 1.8, 9000))
    )
    mean = (X["years"] * np.exp(np.sin(1.5 * X[:, 0]) + 0.3 * X[:, 1] ** 2)).to_numpy()
    y = rng.poisson(mean)
    model = gt.AutoRegressor(exposure="years", random_state=0).fit(X[:3000], y[:3000])
    assert set(model.leaderboard_["model"]) == {"ensemble", "linear", "kernel", "trees", "neural"}
    best = -stats.poisson(mean[3000:]).logpmf(y[3000:]).mean()
    assert gt.evaluate(model.predict_dist(X[3000:]), y[3000:])["nll"] < best + 0.015
    assert model.leaderboard_["nll"].max() < model.leaderboard_["nll"].min() + 0.03
    assert_allclose(model.predict(X.with_columns(pl.col("years") * 2)), 2 * model.predict(X))


def test_the_default_model_takes_trials_and_subjects_and_explains_itself():
    X = ROWS["who", "x", "tries"][:90]
    model = gt.AutoRegressor(trials="tries", random_state=0).fit(X, ROWS["hits"][:90], groups="who")
    assert np.all(model.predict_interval(X, 0.9999)[:, 1] <= X["tries"].to_numpy())
    assert_allclose(gt.explain(model, X).sum_horizontal(), model.predict(X))
    assert 3 < model.recalibrate(X, X["tries"] - 1).recalibration_["shift"] < 15


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.with_columns(failed=1 - pl.col("running")).write_csv("rows.csv")
    shown = run(
        "fit rows.csv --formula 'life ~ arm + x' --likelihood weibull --event failed "
        "--report r.html"
    )
    assert "time ratio" in shown and "Kaplan–Meier" in (tmp_path / "r.html").read_text()
    expected = Formula("life ~ arm + x", likelihood="weibull").fit(ROWS, censored="running")
    assert_allclose(gt.load("model.gt").coef_, expected.coef_)
    nll = gt.evaluate(expected.predict_dist(ROWS), ROWS["life"], censored=ROWS["running"])["nll"]
    assert f"{nll:.4g}" in run("evaluate model.gt rows.csv")
    assert "1 for a failure" in run("fit rows.csv -t life --event tries", 1)
    shown = run(
        "fit rows.csv -t hits --features arm,x --trials tries --likelihood binomial --report r.html"
    )
    assert "odds ratio" in shown and "have each count" in (tmp_path / "r.html").read_text()
    assert "odds ratios" in run("compare model.gt arm")
    ROWS.with_columns(pl.when(pl.int_range(pl.len()) != 7).then("tries")).write_csv("new.csv")
    assert "missing at row 9" in run("predict model.gt new.csv", 1)
