"""Curves against published values, and against other ways of working them out."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from support import reference

import giveortake as gt

DOSES = np.repeat([0, 0.03, 0.1, 0.3, 1, 3, 10, 30], 2)
TIMES = np.linspace(0, 40, 25)


def logistic(x, bottom, top, midpoint, slope):
    return bottom + (top - bottom) * x**slope / (midpoint**slope + x**slope)


def five(x, start, end):
    return end + (start - end) / (1 + (x / 2) ** 1.5) ** 0.5


def nist(name):
    folder = reference("curves")
    table = pl.read_csv(folder / f"{name}.csv")
    return table.drop("y"), table["y"], json.loads((folder / "expected.json").read_text())[name]


HARD = "bennett5 boxbod eckerle4 hahn1 lanczos3 mgh09 mgh10 mgh17 nelson rat43 thurber"


@pytest.mark.filterwarnings("ignore:The data do not fix", "ignore:Lack of fit")
@pytest.mark.parametrize("name", HARD.split())
def test_nist_from_the_far_start_and_from_none(name):
    X, y, expected = nist(name)
    for start in (expected["starts"][0], None):
        model = gt.CurveRegressor(expected["formula"], start, "constant").fit(X, y)
        assert model.params_ == pytest.approx(expected["values"], rel=1e-6)
        assert model.params_std_ == pytest.approx(expected["stds"], rel=1e-4)
        assert model.noise_std_ == pytest.approx(expected["noise_std"], rel=1e-7)


def test_puromycin():
    table = pl.read_csv(reference("lab") / "Puromycin.csv").filter(state="treated")
    model = gt.CurveRegressor("Michaelis–Menten").fit(table["conc"], table["rate"])
    assert model.params_ == pytest.approx({"Vmax": 212.68, "Km": 0.06412}, rel=1e-3)
    assert model.params_std_ == pytest.approx({"Vmax": 6.95, "Km": 0.00828}, rel=1e-3)


def test_dnase():
    table = pl.read_csv(reference("lab") / "DNase.csv").filter(Run=1)
    model = gt.CurveRegressor("4PL", noise="constant").fit(table["conc"], table["density"])
    assert_allclose(list(model.params_.values()), [-0.0079, 2.3772, 4.515, 0.9411], 1e-3)
    assert_allclose([model.params_std_["top"], *model.predict(2.2)], [0.1095, 0.796], 1e-3)


@pytest.mark.parametrize(
    ("name", "x", "truth", "expected"),
    [
        ("line", TIMES + 1000, lambda x: 3 - 0.2 * x, [3, -0.2]),
        ("michaelis-menten", DOSES, lambda x: 70 * x / (0.8 + x), [70, 0.8]),
        ("4pl", DOSES, lambda x: logistic(x, 2, 90, 0.7, 1.6), [2, 90, 0.7, 1.6]),
        ("4pl", DOSES * 1e-9, lambda x: logistic(x, 90, 2, 7e-10, 1.6), [2, 90, 7e-10, -1.6]),
        ("5pl", DOSES, lambda x: five(x, 1, 9), [1, 9, 2 * 3 ** (2 / 3), 1.5, 0.5]),
        ("5pl", DOSES, lambda x: five(x, 9, 1), [1, 9, 2 * 3 ** (2 / 3), -1.5, 0.5]),
        ("exponential-decay", TIMES, lambda x: 4 + 9 * np.exp(-0.2 * x), [9, 0.2, 4]),
        ("exponential-growth", TIMES, lambda x: 3 * np.exp(0.1 * x), [3, 0.1]),
        ("power-law", TIMES, lambda x: 3 * x**0.75, [3, 0.75]),
        ("logistic-growth", TIMES + 1980, lambda x: 8 / (1 + np.exp(500 - x / 4)), [8, 0.25, 2000]),
        ("gompertz", TIMES, lambda x: 8 * np.exp(-np.exp(3 - 0.2 * x)), [8, 0.2, 15]),
        ("gaussian-peak", TIMES, lambda x: 5 - 3 * np.exp(-((x - 31) ** 2) / 8), [-3, 31, 2, 5]),
        ("arrhenius", TIMES + 290, lambda x: 2e9 * np.exp(-6e4 / 8.314462618 / x), [2e9, 6e4]),
    ],
)
def test_built_in_curves_find_their_own_start(name, x, truth, expected):
    y = truth(x) + np.random.default_rng(0).normal(0, 1e-4 * np.ptp(truth(x)), len(x))
    model = gt.CurveRegressor(name).fit(x, y)
    assert_allclose(list(model.params_.values()), expected, 0.01)
    assert_allclose(model.predict(x), truth(x), atol=1e-3 * np.ptp(y))


@pytest.fixture(scope="module")
def assay():
    return logistic(DOSES, 0.1, 2, 4, 1.1) + np.random.default_rng(3).normal(0, 0.06, 16)


def test_a_line_is_least_squares():
    x = TIMES + 1000
    y = 3 - 0.2 * x + np.random.default_rng(0).normal(0, 1, len(x))
    model, oracle = gt.CurveRegressor("line").fit(x, y), sm.OLS(y, sm.add_constant(x)).fit()
    assert_allclose(model.summary(0.9).select("lower", "upper"), oracle.conf_int(0.1))
    band = oracle.get_prediction([[1, 900], [1, 1020]]).conf_int(obs=True, alpha=0.1)
    assert_allclose(model.predict_interval([900, 1020]), band)
    # Written so that it is not linear in its parameters, it must give the same band.
    bent = gt.CurveRegressor("-exp(b) * (x - c)").fit(x, y)
    assert_allclose(bent.predict_interval([900, 1020]), band, atol=0.02 * np.ptp(band[1]))


def test_intervals_end_where_the_profile_likelihood_says(assay):
    model = gt.CurveRegressor("4pl", noise="constant").fit(DOSES, assay)
    best = np.array(list(model.params_.values()))
    least = np.sum((assay - logistic(DOSES, *best)) ** 2)
    for at, (_, value, error, *ends) in enumerate(model.summary().rows()):
        for end in ends:
            rest = optimize.least_squares(
                lambda p, at=at, end=end: assay - logistic(DOSES, *np.insert(p, at, end)),
                np.delete(best, at),
            )
            score = np.sqrt((2 * rest.cost - least) / (least / 12))
            assert score == pytest.approx(stats.t.ppf(0.975, 12), rel=0.02)
        if at == 2:
            assert ends[1] - value > 1.3 * 2.18 * error  # where ± would have misled


def test_non_detects_give_the_maximum_likelihood():
    rng = np.random.default_rng(1)
    x = np.linspace(0, 10, 400)
    y = 8 * np.exp(-0.4 * x) + rng.normal(0, 0.5, len(x))
    flags, y = -(y < 1).astype(int), np.maximum(y, 1)

    def loss(p):
        each = stats.norm(p[0] * np.exp(-p[1] * x), p[2])
        return -np.where(flags, each.logcdf(y), each.logpdf(y)).sum()

    best = optimize.minimize(loss, [8, 0.4, 0.5], method="Nelder-Mead").x
    model = gt.CurveRegressor("a * exp(-k * x)", noise="constant").fit(x, y, censored=flags)
    assert_allclose([*model.params_.values(), model.noise_std_], best, 0.006)
    clipped = gt.CurveRegressor("a * exp(-k * x)", noise="constant", bounds=(1, None)).fit(x, y)
    assert clipped.params_ == pytest.approx(model.params_)
    assert clipped.predict_dist(10).pmf(1) > 0.9 > model.predict(10)


def test_proportional_noise_is_a_gamma_glm():
    y = 3 * np.exp(0.15 * TIMES) * np.random.default_rng(2).normal(1, 0.08, len(TIMES))
    model = gt.CurveRegressor("exponential-growth").fit(TIMES, y)
    family = sm.families.Gamma(sm.families.links.Log())
    oracle = sm.GLM(y, sm.add_constant(TIMES), family).fit()
    assert model.noise_ == "proportional"
    assert model.params_["rate"] == pytest.approx(oracle.params[1], abs=0.5 * oracle.bse[1])
    assert model.params_std_["rate"] == pytest.approx(oracle.bse[1], rel=0.05)
    noise = model.predict_dist([10, 40]).aleatoric_std() / model.predict([10, 40])
    assert_allclose(noise, np.sqrt(oracle.scale), 0.15)


def test_known_errors_are_never_rescaled():
    model = gt.CurveRegressor("line").fit([-1, 0, 1], [1, 3, 5], y_std=0.5)
    assert model.params_std_ == pytest.approx({"intercept": 0.289, "slope": 0.354}, abs=1e-3)
    y = logistic(DOSES, 1, 20, 2, 1)
    errors = 0.05 * y
    y = y + errors * np.random.default_rng(0).normal(0, 0.5, 16)
    model = gt.CurveRegressor("4pl").fit(DOSES, y, y_std=errors)
    best, covariance = optimize.curve_fit(logistic, DOSES, y, [1, 20, 2, 1], errors, True)
    assert_allclose(list(model.params_.values()), best, 1e-5)
    assert_allclose(list(model.params_std_.values()), np.diag(covariance) ** 0.5, 1e-4)
    assert_allclose(model.predict_dist(DOSES).aleatoric_std(), errors, 0.1)


def test_held_out_rows_come_from_fits_without_their_replicates(assay):
    model = gt.CurveRegressor("4pl", noise="constant").fit(DOSES, assay)
    rest = DOSES != 3
    without = gt.CurveRegressor("4pl", noise="constant").fit(DOSES[rest], assay[rest])
    assert_allclose(model.held_out_.dist.mean()[~rest], without.predict([3, 3]), 1e-5)
