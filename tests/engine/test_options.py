"""An option means the same on every exact model."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from support import covered
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

LINES = {
    "linear": gt.BayesianLinearRegressor(prior_precision=0),
    "kernel": gt.KernelRegressor(),
    "curve": gt.CurveRegressor("line", noise="constant"),
}


def subjects(n_groups, size, seed=0, shape=lambda x: 3 + 2 * x):
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(n_groups), size)
    x = rng.uniform(0, 4, len(who))
    y = shape(x) + rng.normal(0, 1.5, n_groups)[who] + rng.normal(0, 0.3, len(who))
    return pl.DataFrame({"x": x, "who": [f"{seed}-{at}" for at in who]}), y


@pytest.mark.parametrize("name", LINES)
def test_groups_get_the_random_intercept_of_a_mixed_model(name, tmp_path):
    X, y = subjects(15, 6)
    oracle = gt.BayesianLinearRegressor(prior_precision=0, random="who").fit(X, y)
    clone(LINES[name]).fit(X, y, groups="who").save(tmp_path / "model.gt")
    model = gt.load(tmp_path / "model.gt")
    assert model.random_std_["who"] == pytest.approx(oracle.random_std_["who"], rel=0.02)
    rows = {"x": 2.0, "who": ["0-3", "new"]}
    assert_allclose(model.predict_interval(rows), oracle.predict_interval(rows), atol=0.1)


@pytest.mark.parametrize("name", LINES)
def test_groups_without_a_name_make_every_new_row_a_new_subject(name):
    X, y = subjects(15, 6)
    named = clone(LINES[name]).fit(X, y, groups="who")
    bare = clone(LINES[name]).fit(X[["x"]].to_numpy(), y, groups=X["who"].to_numpy())
    assert bare.n_features_in_ == 1
    assert_allclose(bare.predict_interval([[2.0]]), named.predict_interval({"x": 2.0}), 1e-6)
    assert bare.held_out_.dist.std().mean() > 1


@pytest.mark.parametrize("n_groups", [60, pytest.param(1500, marks=pytest.mark.slow)])
def test_a_kernel_tells_its_curve_from_its_subjects(n_groups):
    def wave(x):
        return 3 * np.sin(2 * x)

    X, y = subjects(n_groups, 6, shape=wave)
    further = np.arange(len(y)) % 6 == 0
    model = gt.KernelRegressor(random="who").fit(X.filter(~further), y[~further])
    assert model.random_std_["who"] == pytest.approx(1.5, rel=3 / np.sqrt(2 * n_groups))
    assert model.noise_std_ == pytest.approx(0.3, rel=3 / np.sqrt(8 * n_groups))
    error = 3 * np.sqrt(0.09 / n_groups)
    assert covered(model.predict_interval(X.filter(further)), y[further]) == pytest.approx(
        0.9, abs=error
    )
    new, outcomes = subjects(2000, 1, seed=1, shape=wave)
    assert covered(model.predict_interval(new), outcomes) == pytest.approx(0.9, abs=error)


def test_a_robust_kernel_shrugs_off_slips():
    rng, x = np.random.default_rng(0), np.linspace(0, 6, 80)[:, None]
    y = np.sin(x[:, 0]) + rng.normal(0, 0.1, 80)
    y[[7, 40]] = -999, 30
    model = gt.KernelRegressor(robust=True).fit(x, y)
    assert model.outliers_.tolist() == [7, 40]
    assert np.abs(model.predict(x) - np.sin(x[:, 0])).max() < 0.15


def test_a_kernel_trusts_each_row_as_its_known_error_says():
    rng, x = np.random.default_rng(0), np.linspace(0, 6, 90)[:, None]
    errors = np.where(np.arange(90) % 3, 2.0, 0.03)
    y = rng.normal(np.sin(x[:, 0]), errors)
    model = gt.KernelRegressor().fit(x, y, y_std=errors)
    assert np.std(model.predict(x) - np.sin(x[:, 0])) < 0.03


def test_a_kernel_of_the_logarithm():
    rng, x = np.random.default_rng(0), np.linspace(0, 6, 60)[:, None]
    logs = x[:, 0] + np.sin(x[:, 0]) + rng.normal(0, 0.2, 60)
    model = gt.KernelRegressor(target_transform="log").fit(x, np.exp(logs))
    expected = np.exp(gt.KernelRegressor().fit(x, logs).predict_interval(x))
    assert_allclose(model.predict_interval(x), expected, rtol=0.02)


def test_a_curve_with_subjects_reads_a_known_one_more_closely(tmp_path):
    X, y = subjects(15, 6)
    model = gt.CurveRegressor("line").fit(X, y, groups="who")
    known = model.invert(model.predict({"x": 2.0, "who": "0-3"}), X={"who": "0-3"}, alpha=None)
    new = model.invert(model.predict({"x": 2.0}), alpha=None)
    assert_allclose([known["estimate"][0], new["estimate"][0]], 2.0)
    assert known["upper"][0] - 2 < (new["upper"][0] - 2) / 3
    gt.report(model, X, y, tmp_path / "page.html")
    assert "std of who" in (tmp_path / "page.html").read_text()


def fit(folder, table, flags):
    table.write_csv(folder / "t.csv")
    words = ["fit", str(folder / "t.csv"), "-o", str(folder / "m.gt"), *flags.split()]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert not result.exit_code, result.output
    return gt.load(folder / "m.gt")


@pytest.mark.parametrize(("flag", "keys"), [("a/b", ["a", "a/b"]), ("a+b", ["a", "b"])])
def test_nested_and_crossed_groups_on_the_command_line(tmp_path, flag, keys):
    rows = np.arange(60)
    table = pl.DataFrame(
        {"a": rows % 5, "b": rows // 20, "y": np.random.default_rng(0).normal(rows % 5)}
    )
    assert sorted(fit(tmp_path, table, f"-t y --random {flag}").random_std_) == keys


def test_each_target_has_its_own_errors_and_limits(tmp_path):
    rng, x = np.random.default_rng(0), np.linspace(0, 4, 30)
    table = pl.DataFrame(
        {"x": x, "u": rng.normal(x), "v": rng.normal(-x), "du": 0.5 + x / 4, "dv": 2 - x / 4}
    ).with_columns(side=np.where(np.arange(30) % 7, 0, 1))
    both = fit(tmp_path, table, "-t u -t v --y-std du,dv --censored ,side")
    for name, flags in (("u", None), ("v", table["side"])):
        alone = gt.BayesianLinearRegressor()
        alone.fit(table[["x"]], table[name], y_std=table[f"d{name}"], censored=flags)
        assert_allclose(both.targets_[name].predict_interval(table), alone.predict_interval(table))
