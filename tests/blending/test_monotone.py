import shlex

import numpy as np
import polars as pl
import pytest
from engineers import LEVELS, is_in_order
from numpy.testing import assert_allclose
from scipy import special
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

ORDER = {"area": 1, "age": -1, "grade": ["C", "B", "A"]}


def houses(n, seed=0):
    rng = np.random.default_rng(seed)
    (area, age), z, grade = rng.uniform(0, 10, (2, n)), rng.normal(size=n), rng.integers(3, size=n)
    rows = {"area": area, "age": age, "grade": np.array(ORDER["grade"])[grade], "z": z}
    signal = 2 * special.expit(area - 4) * (1 + 0.2 * grade) - 0.05 * age + 0.3 * z
    return pl.DataFrame(rows), signal, rng


def fit(X, y, options=None, **arguments):
    model = gt.AutoRegressor(random_state=0, **{"monotone": ORDER} | (options or {}))
    return model.fit(X, y, **arguments)


def keeps_order(model, **more):
    line = np.linspace(-40, 50, 300)
    return all(
        is_in_order(model, {"area": 3.0, "age": age, "grade": grade, "z": z} | more | varied)
        for age, grade, z in [(2.0, "A", 0.5), (30.0, "new", None), (None, "C", -8.0)]
        for varied in ({"area": line}, {"age": line[::-1]}, {"grade": ORDER["grade"]})
    )


@pytest.fixture(scope="module")
def model():
    X, signal, rng = houses(300)
    return fit(X, np.exp(signal + rng.normal(0, 0.3, 300)))


def test_every_quantile_keeps_the_order_after_saving_and_recalibrating(model, tmp_path):
    X, signal, rng = houses(200, seed=1)
    y = np.exp(signal + rng.normal(0, 0.3, 200))
    scores = gt.evaluate(model.predict_dist(X), y)
    assert 0.85 < scores["coverage"] < 0.96 and scores["r2"] > 0.6
    wider = np.exp(1 + signal + rng.normal(0, 0.9, 200))
    model.recalibrate(X, wider).save(tmp_path / "m.gt")
    corrected = gt.load(tmp_path / "m.gt")
    assert keeps_order(model) and keeps_order(corrected)
    assert 0.85 < gt.evaluate(corrected.predict_dist(X), wider)["coverage"] < 0.96


def test_without_the_option_the_order_is_broken():
    X, signal, rng = houses(80)
    assert not keeps_order(fit(X, signal + rng.normal(0, 0.3, 80), {"monotone": None}))


def test_beyond_the_rows_the_interval_opens(model):
    dist = model.predict_dist({"area": [9.5, 20.0], "age": 5.0, "grade": "B", "z": 0.0})
    assert dist.epistemic_std()[1] > 1.3 * dist.epistemic_std()[0] > 0


@pytest.mark.parametrize("seed", range(3))
def test_a_quantile_between_members_that_have_parted_keeps_the_order(seed):
    X, signal, _ = houses(50, seed)
    model = fit(X, signal)
    rows = {"area": np.linspace(-300, 300, 600), "age": 2.0, "grade": "A", "z": 0.5}
    quantiles = model.predict_quantiles(rows, np.arange(1, 8) / 8)
    assert np.diff(quantiles, axis=0).min() > -1e-7


def test_a_total_is_the_sum_of_draws(model):
    X = houses(30, seed=2)[0]
    total, draws = model.predict_total(X), model.sample(X, 4000, rng=0).sum(1)
    assert_allclose([draws.mean(), draws.std()], [total.mean()[0], total.std()[0]], 0.06)


@pytest.mark.parametrize("kind", ["exposure", "censored", "groups", "time", "weights", "few"])
def test_it_goes_with_the_other_options(kind):
    X, signal, rng = houses(n := 8 if kind == "few" else 70)
    y, options, arguments, more = signal + rng.normal(0, 0.3, n), {}, {}, {}
    if kind == "exposure":
        X, options, more = X.with_columns(t=rng.uniform(1, 5, n)), {"exposure": "t"}, {"t": 2.0}
        y = rng.poisson(X["t"].to_numpy() * np.exp(signal))
    elif kind == "censored":
        y, arguments = np.maximum(y, 0.5), {"censored": -1 * (y < 0.5)}
    elif kind == "groups":
        X, arguments = X.with_columns(who=np.array(list("abcdefghij") * 7)), {"groups": "who"}
        more = {"who": "c"}
    elif kind == "time":
        X, options, more = X.with_columns(t=np.arange(n)), {"cv": "time"}, {"t": 75}
        y, arguments = y + np.arange(n) / 20, {"groups": "t"}
    elif kind == "weights":
        arguments = {"sample_weight": rng.integers(0, 3, n)}
    model = fit(X, y, options, **arguments)
    assert keeps_order(model, **more)
    ends = model.predict({"area": [0.0, 10.0], "age": 5.0, "grade": "B", "z": 0.0} | more)
    assert ends[1] > ends[0] + (0 if kind == "few" else 1)


def test_the_cost_is_told_and_a_dear_one_is_a_warning(model, caplog):
    (note,) = (note for note in model.notes_ if "Keeping the order" in note)
    assert f"to {model.leaderboard_['crps'][0]:.4g}" in note and "contradict" not in note
    X, signal, rng = houses(90)
    fit(X, rng.normal(0, 0.2, 90) - signal)
    assert "The rows may contradict it" in caplog.text


def test_a_spread_that_it_cannot_follow_is_a_warning(caplog):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 900)
    fit({"x": x}, x - 5 + 0.003 * x**3 * rng.normal(size=900), {"monotone": {"x": 1}})
    assert "In the highest third of 'x'" in caplog.text


def test_no_rows_and_a_constant_target(model):
    X = houses(30)[0]
    assert model.predict(X[:0]).shape == (0,)
    assert_allclose(fit(X, np.full(30, 7.0)).predict(X), 7)


def test_a_level_that_training_lacks_takes_its_place():
    X, signal, _ = houses(60)
    model = fit(X.with_columns(pl.col("grade").replace("B", None)), signal)
    assert keeps_order(model)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"aera": 1}, "area"),
        ({"area": 2}, "needs 1 or -1"),
        ({"area": ["a", "b"]}, "--text"),
        ({"grade": 1}, "needs its levels"),
        ({"grade": ["A", "B"]}, "lacks 'C'"),
        ({"grade": ["A", "B", "C", "A"]}, "each once"),
        ([1, 0, 0, 0], "by name"),
    ],
)
def test_a_bad_order_is_refused(option, message):
    with pytest.raises(ValueError, match=message):
        fit(*houses(20)[:2], {"monotone": option})


def test_what_has_another_job_cannot_be_ordered():
    X, y, _ = houses(30)
    with pytest.raises(ValueError, match="gives the groups"):
        fit(X, y, groups="grade")
    with pytest.raises(ValueError, match="time of a forecast"):
        fit(X, y, {"cv": "time"}, groups="age")


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, _ = houses(50)
    X.with_columns(y=y).write_csv("rows.csv")
    line = "fit rows.csv -t y --increasing area --decreasing age --decreasing 'grade=A, B, C'"
    assert "Keeping the order" in CliRunner().invoke(app, shlex.split(line)).output
    found = gt.load("model.gt").predict_quantiles(X, LEVELS)
    assert_allclose(found, fit(X, y).predict_quantiles(X, LEVELS), 1e-6)
    assert "twice" in CliRunner().invoke(app, shlex.split(f"{line} --increasing age")).output
