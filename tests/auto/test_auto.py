import itertools
import time

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_friedman1
from sklearn.model_selection import TimeSeriesSplit
from support import covered, noisy_line, reference, run_python

import giveortake as gt


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr("giveortake._families.neural.recipe.Recipe.steps", lambda *_: 120)


def fit(X, y, groups=None, **options):
    return gt.AutoRegressor(random_state=0, **options).fit(X, y, groups=groups)


def line(model, name="ensemble"):
    return next(row for row in model.leaderboard_.to_dicts() if row["model"] == name)


@pytest.mark.slow
def test_few_rows_get_the_exact_models_and_unflattered_figures():
    claimed, found = [], []
    for seed in range(25):
        X, y = noisy_line(530, 4, seed)
        model = fit(X[:30], y[:30])
        scores = gt.evaluate(model.predict_dist(X[30:]), y[30:])
        claimed.append(line(model)["nll"])
        found.append([scores["nll"], scores["coverage"]])
    assert set(model.leaderboard_["model"]) == {"ensemble", "linear", "kernel"}
    assert np.mean(claimed) > np.mean(found, 0)[0] - 0.06
    assert 0.87 < np.mean(found, 0)[1] < 0.94


def test_a_skewed_positive_target_is_logged(brief):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2300, 2))
    y = np.exp(X[:, 0] + rng.normal(0, 0.7, 2300))
    model = fit(X[:300], y[:300])
    assert model.target_transform_ == "log"
    assert 0.87 < covered(model.predict_interval(X[300:]), y[300:]) < 0.93
    assert np.median(model.predict(X) / np.exp(X[:, 0] + 0.7**2 / 2)) == pytest.approx(1, abs=0.1)
    far = model.predict_dist(X * 1e4)
    assert np.all(far.interval(0.999)[0] > 0) and np.isfinite(far.var()).all()


def test_a_log_target_names_the_row_that_it_cannot_take():
    with pytest.raises(ValueError, match="y is 0 at row 0"):
        fit([[1], [2], [3], [4]], [0, 1, 2, 5], target_transform="log")


def test_whole_numbers_get_no_spikes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2))
    y = np.round(X[:, 0] + rng.normal(0, 0.6, 900))
    model = fit(np.vstack([X[:400], X[:100]]), np.append(y[:400], y[:100]))
    assert model.predict_dist(X).pdf(y).max() < 1
    scores = gt.evaluate(model.predict_dist(X[400:]), y[400:])
    assert scores["coverage"] == pytest.approx(scores["promised_coverage"], abs=0.03)


def test_a_pile_of_zeros_gets_sane_intervals(brief):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1400, 2))
    y = np.exp(rng.normal(2 + X[:, 1] / 2, 0.6)) * (X[:, 0] + rng.normal(size=1400) > 0.3)
    dist = fit(X[:400], y[:400]).predict_dist(X[400:])
    assert dist.pdf(0.0).max() < 5
    assert dist.interval(0.9)[0].min() > -0.5 * y.std()
    assert gt.evaluate(dist, y[400:])["coverage"] > 0.86


def test_groups_are_held_out_whole(brief):
    rng = np.random.default_rng(0)
    groups = np.arange(240) % 40
    X = rng.normal(size=(40, 3))[groups] + rng.normal(0, 0.01, (240, 3))
    y = rng.normal(0, 3, 40)[groups] + rng.normal(0, 0.1, 240)
    honest = fit(X, y, groups=groups.astype(str))
    assert honest.leaderboard_["rmse"].min() > 2.3
    assert covered(honest.predict_interval(rng.normal(size=(900, 3))), rng.normal(0, 3, 900)) > 0.8


def test_time_order_is_respected(brief):
    rng = np.random.default_rng(0)
    times, walk = rng.permutation(200), rng.normal(size=200).cumsum()
    X, y = times[:, None] * 1.0, walk[times]
    forward = fit(X, y, groups=times, cv="time")
    assert times[forward.held_out_.rows].min() == 100
    assert line(forward)["rmse"] > 2 * line(fit(X, y))["rmse"]
    assert fit(X[:60], y[:60], cv=TimeSeriesSplit(3)).held_out_.rows.min() == 15


def test_the_time_limit_cuts_training_short(monkeypatch):
    import torch  # noqa: F401

    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) * 0.05)
    X, y = make_friedman1(400, noise=1, random_state=0)  # hard enough to call for networks
    model = fit(X, y, time_limit=5)
    assert 4 < time.perf_counter() < 6
    assert line(model, "neural")["rmse"] < y.std() / 2


def test_without_pytorch_it_says_so_in_one_line():
    code = """
import giveortake as gt, numpy as np
x = np.linspace(0, 9, 150)
model = gt.AutoRegressor().fit(x[:, None], np.sin(x) + np.resize([0.1, -0.1], 150))
print(*sorted(model.leaderboard_["model"]))
"""
    done = run_python(code, without=("torch",))
    assert done.stdout.split() == ["ensemble", "kernel", "linear", "trees"]
    assert done.stderr.count("\n") == 1 and "PyTorch is not installed" in done.stderr


@pytest.mark.slow
def test_concrete():
    folder = reference("uci")
    data = np.loadtxt(folder / "concrete.csv", delimiter=",", skiprows=1)
    test = np.array((folder / "concrete.splits").read_text().splitlines()[0].split(), int)
    train = np.delete(data, test, axis=0)
    scores = gt.evaluate(
        fit(train[:, :-1], train[:, -1]).predict_dist(data[test, :-1]), data[test, -1]
    )
    assert scores["rmse"] < 4.8 and scores["nll"] < 2.85


def test_a_very_skewed_target_keeps_a_sane_standard_deviation():
    ratios = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(80, 2))
        dist = fit(X, np.exp(X[:, 0] + rng.normal(size=80))).predict_dist(X)
        ratios.append(np.median(dist.std() / np.exp(X[:, 0])) / np.sqrt(np.e * (np.e - 1)))
    assert 0.7 < np.median(ratios) < 1.7


def test_a_dose_that_groups_the_rows_stays_a_dose():
    rng = np.random.default_rng(0)
    X = pl.DataFrame({"dose": np.repeat(np.arange(0, 100, 10), 3), "heat": rng.normal(size=30)})
    model = fit(X, X["dose"] / 2 + rng.normal(size=30), groups=X["dose"])
    assert model.predict({"dose": 25, "heat": 0.0}) == pytest.approx(12.5, abs=1)


def test_named_groups_beside_x_may_be_given_again_or_not():
    rng = np.random.default_rng(0)
    X, who = pl.DataFrame({"x": rng.normal(size=48)}), pl.Series("who", np.arange(48) % 8)
    model = fit(X, 10 * np.sin(who * 2) + rng.normal(0, 0.3, 48), groups=who)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (1, ["x"])
    assert model.predict({"x": 0.0, "who": 1}) == pytest.approx(10 * np.sin(2), abs=0.7)
    assert model.predict_dist([[0.0]]).std() == model.predict_dist({"x": 0.0}).std() > 5
