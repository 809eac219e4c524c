import shlex

import numpy as np
import polars as pl
import pytest
from assays import logistic, oral
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats
from support import reference
from typer.testing import CliRunner

import giveortake as gt
from giveortake import CurveRegressor
from giveortake._cli.app import app

RNG = np.random.default_rng(0)
DRUG, DOSE = np.repeat(np.arange(3), 14), np.tile(np.geomspace(0.1, 100, 7), 6)
ASSAY = pl.DataFrame({"drug": np.array(list("abc"))[DRUG], "dose": DOSE})
Y = logistic(DOSE, np.array([1.0, 3, 8])[DRUG]) + RNG.normal(0, 0.05, 42)
SHARED = {"by": "drug", "shared": ["bottom", "top", "slope"], "noise": "constant"}
WHO, TIME = np.repeat(np.arange(10), 7), np.tile([0.25, 0.5, 1, 2, 4, 10, 24], 10)
KA = np.exp(RNG.normal(0.4, 0.6, 10))
LEVELS = pl.DataFrame({"who": WHO, "time": TIME})
BLOOD = oral(TIME, KA[WHO], 0.1, 0.01) + RNG.normal(0, 0.2, 70)


def least_squares(function, start):
    found = optimize.least_squares(lambda own: function(own) - Y, start, xtol=1e-14, ftol=1e-14)
    return found.x, np.linalg.inv(found.jac.T @ found.jac), 2 * found.cost


def parallel(own):
    return own[0] + (own[1] - own[0]) / (1 + (own[2:5][DRUG] / DOSE) ** own[5])


@pytest.fixture(scope="module")
def model():
    return CurveRegressor("4pl", **SHARED).fit(ASSAY, Y)


def test_shared_parameters_are_those_of_one_least_squares_fit(model):
    point, inverse, squares = least_squares(parallel, [0, 2, 1, 3, 8, 1])
    assert list(model.params_)[2:5] == ["midpoint[a]", "midpoint[b]", "midpoint[c]"]
    assert_allclose(list(model.params_.values()), point, 1e-3)
    assert_allclose(
        list(model.params_std_.values()), np.sqrt(inverse.diagonal() * squares / 36), 2e-3
    )
    slope = np.array([0, 0, -1 / point[2], 1 / point[3], 0, 0])
    ratio, error = point[3] / point[2], np.sqrt(slope @ inverse @ slope * squares / 36)
    found = model.compare(reference="a", of="midpoint").row(0)
    assert found[:2] == ("b", "a")
    assert_allclose(found[2:4], [ratio, ratio * error], 2e-3)

    def apart(own):
        bottom, top, midpoint, steepness = own.reshape(4, 3)[:, DRUG]
        return bottom + (top - bottom) / (1 + (np.abs(midpoint) / DOSE) ** steepness)

    left = least_squares(apart, np.repeat([0, 2, 3, 1.0], 3))[2]
    f = (squares - left) / 6 / (left / 30)
    assert_allclose(model.anova().row(0)[1:], [6, 30, f, stats.f.sf(f, 6, 30)], 2e-3)


def test_a_levels_interval_is_the_whole_fits_profile(model):
    point, _, squares = least_squares(parallel, [0, 2, 1, 3, 8, 1])
    for end in model.summary().row(4)[3:]:
        held = least_squares(
            lambda own, end=end: parallel(np.insert(own, 4, end)), np.delete(point, 4)
        )
        assert np.sqrt((held[2] / squares - 1) * 36) == pytest.approx(stats.t.ppf(0.975, 36), 0.03)


def test_curves_that_are_not_parallel_are_doubted():
    y = logistic(DOSE, 3.0, np.array([0.7, 1.0, 2.5])[DRUG]) + RNG.normal(0, 0.03, 42)
    with pytest.warns(UserWarning) as caught:
        CurveRegressor("4pl", **SHARED).fit(ASSAY, y)
    assert any("not parallel" in str(own.message) for own in caught)


def test_a_parameter_that_can_be_negative_is_compared_by_difference():
    model = CurveRegressor("4pl", by="drug", shared=["bottom", "top"]).fit(ASSAY, Y)
    slopes = [model.params_[f"slope[{name}]"] for name in "ab"]
    assert model.compare(of="slope")["estimate"][0] == pytest.approx(slopes[1] - slopes[0])
    with pytest.raises(ValueError, match="Name the parameter"):
        model.compare()
    with pytest.raises(ValueError, match="did not see"):
        model.predict({"drug": ["z"], "dose": [1.0]})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("curve", ["4pl", "5pl", "michaelis-menten", "exponential-decay"])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_effective_dose_has_that_share_of_the_effect(curve, sign):
    model = CurveRegressor(curve, by="drug").fit(ASSAY, sign * Y)
    doses = model.derive(["EC10", "EC90"])
    assert doses["expression"].to_list()[:4] == ["EC10[a]", "EC10[b]", "EC10[c]", "EC90[a]"]
    asked = model._predictor.read({"drug": ["a"] * 4, "dose": [0, *doses["estimate"][::3], 1e30]})
    values = model._predictor.model.fitted(model._predictor.encoding.encode(asked))
    assert_allclose((values[1:3] - values[0]) / (values[3] - values[0]), [0.1, 0.9], 1e-5)


@pytest.fixture(scope="module")
def population():
    with pytest.warns(UserWarning, match="Two sets of values"):
        return CurveRegressor("one-compartment", random={"who": ["ka"]}).fit(LEVELS, BLOOD)


def test_each_subject_has_a_curve_and_a_new_one_all_of_them(population):
    assert_allclose(population.random_effects_["value"], KA, 0.15)
    assert population.random_std_["who:ka"] == pytest.approx(np.log(KA).std(ddof=1), 0.1)
    known, new = (
        population.predict_dist({"who": [who] * 2, "time": [0.25, 0.5]}) for who in (3, 99)
    )
    assert_allclose(known.mean(), oral(np.array([0.25, 0.5]), KA[3], 0.1, 0.01), 0.1)
    assert np.all(new.std() > 4 * known.std()) and np.all(new.ppf(0.01) > 0)
    draws = population.sample({"who": [98, 99, 99], "time": [0.5, 0.5, 0.25]}, 2000, rng=0)
    apart, together = np.corrcoef(draws.T)[[0, 1], [1, 2]]
    assert apart < 0.25 and together > 0.9


def test_the_area_under_a_curve(population):
    found = population.derive(["AUC", "AUC(1, 12)"])["estimate"]
    own = tuple(population.params_.values())
    assert_allclose(found, [integrate.quad(oral, *ends, own)[0] for ends in ((0, np.inf), (1, 12))])


def test_a_limit_of_zero_keeps_a_formulas_random_parameter_positive():
    y = np.exp(-np.exp(RNG.normal(-2, 1.2, 10))[WHO] * TIME) + RNG.normal(0, 0.02, 70)
    model = CurveRegressor("exp(-k * time)", limits={"k": (0, None)}, random={"who": ["k"]})
    assert model.fit(LEVELS, y).predict_interval({"time": [20.0]}, 0.99, of="mean")[0, 1] < 1
    assert model.predict_interval({"time": [20.0]}, 0.99)[0, 1] < 1.2


@pytest.mark.parametrize(
    "curve",
    [
        "one-compartment",
        "c * ka / (ka - ke) * (exp(-ke * x) - exp(-ka * x))",
        "ka / (v * (ka - ke)) * (exp(-ke * x) - exp(-ka * x))",
    ],
)
def test_twin_optima_are_chosen_alike_and_named(curve):
    for who in range(4):
        with pytest.warns(UserWarning, match="Two sets of values"):
            model = CurveRegressor(curve, noise="constant").fit(TIME[who == WHO], BLOOD[who == WHO])
        assert model.params_["ka"] > model.params_["ke"]


def test_the_faster_of_two_exponentials_comes_first():
    y = 3 * np.exp(-0.1 * TIME) + 10 * np.exp(-2 * TIME) + RNG.normal(0, 0.05, 70)
    assert_allclose(
        list(CurveRegressor("bi-exponential").fit(TIME, y).params_.values()), [10, 2, 3, 0.1], 0.1
    )


def test_a_profile_that_meets_a_wall_ends_there():
    rows = pl.read_csv(reference("effects") / "s_alba.csv").filter(Herbicide="Bentazone")
    model = CurveRegressor("4pl").fit(rows["Dose"], rows["DryMatter"])
    assert model.summary()["upper"][2] == pytest.approx(40, 0.01)


def test_a_compound_that_does_nothing_is_never_shown_as_potent():
    rng, compound = np.random.default_rng(0), np.repeat(np.arange(18), 16)
    dose, midpoints = np.tile(np.geomspace(0.01, 100, 16), 18), np.where(np.arange(18) % 2, 1, 1e6)
    y = 100 / (1 + dose / midpoints[compound]) + rng.normal(0, 4, len(dose))
    model = CurveRegressor("4pl", by="compound", shared=["bottom", "top"])
    with pytest.warns(UserWarning):
        table = model.fit({"compound": compound, "dose": dose}, y).summary()
    uppers = dict(table["term", "upper"].rows())
    assert [uppers[f"midpoint[{at}]"] > 100 for at in range(18)] == [True, False] * 9


def test_celsius_is_pointed_out():
    heat = np.linspace(20, 70, 8)
    with pytest.warns(UserWarning, match="Celsius"):
        CurveRegressor("arrhenius").fit(heat, 1e8 * np.exp(-6000 / (heat + 273.15)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared": ["top"]}, "shared needs by"),
        ({"by": "drug", "shared": ["tops"]}, "the parameters are"),
        ({"by": "drug", "shared": ["bottom", "top", "midpoint", "slope"]}, "Every parameter"),
        ({"random": "drug"}, "names the parameters"),
        ({"by": "drug", "random": {"drug": ["top"]}}, "both separate"),
        ({"random": {"drug": ["top"]}, "limits": {"top": (1, 3)}}, "only limits"),
    ],
)
def test_what_contradicts_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        CurveRegressor("4pl", **options).fit(ASSAY, Y)


def run(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def test_the_commands_and_the_report(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ASSAY.with_columns(y=Y).write_csv("assay.csv")
    line, page = "fit assay.csv -t y --curve 4pl --noise constant", tmp_path / "r.html"
    shown = run(f"{line} --by drug --share bottom,top,slope --ec 90 --report r.html")
    assert (
        "EC90[c]" in shown and "parallelism" in shown and "midpoints compared" in page.read_text()
    )
    assert gt.load("model.gt").params_ == pytest.approx(model.params_)
    assert f"{model.compare()['estimate'][0]:.6g}" in run("compare model.gt --of midpoint")
    run(f"{line} --by drug --ec 10 -o each.csv")
    assert pl.read_csv("each.csv")["EC10_upper"].null_count() == 0
    run(f"{line} --random drug:midpoint --report r.html")
    assert "The curve of each drug" in page.read_text()

    gaps = ASSAY.with_columns(pl.when(pl.int_range(42) > 3).then("dose"), y=Y)[:14]
    gaps.write_csv("assay.csv")
    assert "Fitted to 10 of 14 rows" in run(f"{line} --report r.html")
    assert "Standards calculated back" not in page.read_text()
    run(f"{line} --report r.html --lod")
    assert "Standards calculated back" in page.read_text()
