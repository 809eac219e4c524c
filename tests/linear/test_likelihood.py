"""Bounds, steps, censoring and heavy tails, alone and with the other options."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.discrete.discrete_model import Probit
from statsmodels.tools.numdiff import approx_hess
from support import covered, noisy_line, reference

import giveortake as gt
from giveortake import BayesianLinearRegressor as Linear
from giveortake._data.rows import Rows, Stream


@pytest.mark.parametrize("as_bound", [True, False])
def test_tobit(as_bound):
    table = pl.read_csv(reference("lab") / "Affairs.csv")
    X = table.select("age", "yearsmarried", "religiousness", "occupation", "rating")
    y = table["affairs"].to_numpy()
    model = Linear(prior_precision=0, bounds=(0, None) if as_bound else None)
    model.fit(X, y, censored=None if as_bound else -1 * (y == 0))
    expected = [8.174, -0.1793, 0.5541, -1.6862, 0.3261, -2.2850]
    assert_allclose([model.intercept_, *model.coef_], expected, 5e-4)
    found = [model.intercept_std_, model.coef_std_[-1], model.noise_std_]
    assert_allclose(found, [2.741, 0.408, 8.247], 0.01)
    assert (model.predict_interval(X).min() == 0) == as_bound


def test_censored_ozone_holds_the_true_values():
    table = pl.read_csv(reference("lab") / "airquality.csv").drop_nulls("Ozone")
    X, y, shares = table.drop("Ozone"), table["Ozone"].to_numpy(), []
    for fold in range(5):
        test = np.arange(len(y)) % 5 == fold
        model = Linear().fit(
            X.filter(~test), np.maximum(y[~test], 20), censored=-1 * (y[~test] < 20)
        )
        shares.append(covered(model.predict_interval(X.filter(test)), y[test]))
    assert np.mean(shares) >= 0.85


def test_rounded_rows_with_known_errors_maximise_the_likelihood():
    rng = np.random.default_rng(0)
    x, errors = rng.normal(size=400), rng.uniform(0.1, 0.8, 400)
    y = np.clip(np.round(2 + x + rng.normal(0, np.hypot(errors, 0.5))), 0, 4)
    low, high = np.where(y == 0, -np.inf, y - 0.5), np.where(y == 4, np.inf, y + 0.5)

    def loss(point):
        latent = stats.norm(point[0] + point[1] * x, np.hypot(errors, point[2]))
        return -np.log(latent.cdf(high) - latent.cdf(low)).sum()

    best = optimize.minimize(loss, [2, 1, 0.5]).x
    model = Linear(prior_precision=0, bounds=(0, 4), step=1).fit(x[:, None], y, y_std=errors)
    assert_allclose([model.intercept_, *model.coef_, model.scatter_std_], best, 5e-3)
    stds = np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss))))
    assert_allclose([model.intercept_std_, *model.coef_std_], stds[:2], 5e-3)
    assert model.predict_dist([[0.3]]).pmf(np.arange(5.0)[:, None]).sum() == pytest.approx(1)


def test_intervals_hold_with_few_rows_and_half_of_them_censored():
    shares = []
    for seed in range(80):
        X, y = noisy_line(75, 2, seed)
        model = Linear().fit(X[:25], np.maximum(y[:25], 250), censored=-1 * (y[:25] < 250))
        shares.append(covered(model.predict_interval(X[25:]), y[25:]))
    assert 0.865 < np.mean(shares) < 0.935


@pytest.mark.parametrize(("n", "slip"), [(15, -999), (80, -999), (80, 1e12), (300, 550)])
def test_a_wild_row_is_named_and_shrugged_off(n, slip, caplog):
    X, y = noisy_line(n)
    clean = Linear().fit(X, y)
    assert not len(clean.outliers_)
    y[4] = slip
    model = Linear(robust=True).fit(X, y)
    assert model.outliers_.tolist() == [4]
    assert not caplog.text
    assert np.abs(model.predict(X) - clean.predict(X)).mean() < 0.6
    assert (
        np.ptp(model.predict_interval(X), axis=1).mean()
        < 1.6 * np.ptp(clean.predict_interval(X), axis=1).mean()
    )
    assert Linear().fit(X, y).outliers_.tolist() == [4]
    assert "like a slip in row(s) 4." in caplog.text
    assert "robust=True" in caplog.text


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"random": 3}])
def test_a_stream_gives_the_model_of_all_rows(options):
    X, y = noisy_line(12_000)
    X = np.column_stack([X, np.arange(12_000) % 40])
    y += X[:, 3] % 7
    y[5001] = 9999
    flags = None if not options else -1 * (y < 245)
    y = y if flags is None else np.maximum(y, 245)
    flags = None if "random" in options else flags
    whole, passes = Rows.of(X, y, censored=flags), []

    def parts():
        passes.append(1)
        return (whole.take(rows) for rows in np.split(np.arange(12_000), 3))

    streamed, direct = (
        Linear(**options).fit(Stream(parts), None),
        Linear(**options).fit(whole, None),
    )
    assert_allclose(streamed.predict_interval(X[:50]), direct.predict_interval(X[:50]), 1e-5)
    assert streamed.outliers_.tolist() == [5001]
    assert len(passes) <= (16 if "random" in options else 9)


_RNG = np.random.default_rng(0)
GROUP = np.arange(90) % 9
TABLE = pl.DataFrame({"x": _RNG.uniform(10, 14, 90), "subject": GROUP})
_LATENT = 2 * (TABLE["x"].to_numpy() - 10) + _RNG.normal(0, 0.5, 9)[GROUP] + _RNG.normal(size=90)
COUNTS = np.maximum(np.round(_LATENT), 0)
OPTIONS = {
    "random": ({"random": "subject"}, {}),
    "robust": ({"robust": True}, {}),
    "bounds": ({"bounds": (0, None)}, {}),
    "step": ({"step": 1}, {}),
    "censored": ({}, {"censored": 1 * (COUNTS > 6)}),
    "weights": ({}, {"sample_weight": np.resize([0, 1, 2], 90)}),
    "y_std": ({}, {"y_std": np.resize([0.3, 0.9], 90)}),
    "basis": ({"basis": gt.Spline(3)}, {}),
    "flat": ({"prior_precision": 0}, {}),
    "noise": ({"noise_precision": 1.0}, {}),
    "shrunk": ({"intercept": "shrunk"}, {}),
}
NEW = ["random", "robust", "bounds", "step", "censored"]


@pytest.mark.parametrize("pair", [pair for pair in combinations(OPTIONS, 2) if pair[0] in NEW])
def test_options_combine(pair, tmp_path):
    (first, first_given), (second, second_given) = (OPTIONS[name] for name in pair)
    model = Linear(**first, **second).fit(TABLE, COUNTS, **first_given, **second_given)
    rows = {"x": [11.0, 13.0], "subject": 4}
    assert np.diff(model.predict(rows))[0] == pytest.approx(4, abs=1.2)
    held = model.held_out_
    scores = gt.evaluate(held.dist, held.y)
    promised = scores.get("promised_coverage", 0.9)
    error = np.sqrt(promised * (1 - promised) / len(held.y))
    assert scores["coverage"] == pytest.approx(promised, abs=3 * error)
    model.save(tmp_path / "model.gt")
    assert_allclose(
        gt.load(tmp_path / "model.gt").predict_interval(rows), model.predict_interval(rows)
    )


@pytest.mark.parametrize("name", NEW)
def test_what_needs_the_rows_again_is_refused_by_name(name):
    options, given = OPTIONS[name]
    model = Linear(**options).fit(TABLE, COUNTS, **given)
    with pytest.raises(ValueError, match=f"partial_fit .*{name}"):
        model.partial_fit(TABLE, COUNTS)
    rows = Rows.of(TABLE, COUNTS, **given)
    with pytest.raises(ValueError, match=f"LinearSearch does not go with {name}"):
        gt.LinearSearch(model, {"basis": [None]}).fit(rows, None)


def test_contradictions_are_refused():
    with pytest.raises(ValueError, match="at least 1, but y is 0 at row"):
        Linear(bounds=(1, None)).fit(TABLE, COUNTS)
    with pytest.raises(ValueError, match="Every row is censored"):
        Linear().fit(TABLE, COUNTS, censored=np.ones(90))
    with pytest.raises(ValueError, match="'map' does not go with random"):
        Linear(predictive="map", random="subject").fit(TABLE, COUNTS)


@pytest.mark.parametrize("options", [{"robust": True}, {"step": 1}, {"random": "subject"}])
def test_constant_target(options):
    mean, std = Linear(**options).fit(TABLE, np.full(90, 7.0)).predict(TABLE, return_std=True)
    assert_allclose(mean, 7, 1e-3)
    assert np.all(std < 0.1 + 0.25 * options.get("step", 0))


def test_yes_or_no_is_a_probit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1))
    y = 1.0 * (x[:, 0] + rng.normal(size=2000) > 0.5)
    model = Linear(bounds=(0, 1), step=1).fit(x, y)
    assert_allclose(model.predict([[-1], [0.5], [2]]), stats.norm.cdf([-1.5, 0, 1.5]), atol=0.03)
    oracle = Probit(y, np.column_stack([np.ones(2000), x])).fit(disp=0)
    assert_allclose([model.coef_[0], model.coef_std_[0]], [oracle.params[1], oracle.bse[1]], 0.01)
