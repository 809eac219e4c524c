"""Bounds, steps, censored rows, replicates and many-level text."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import covered

import giveortake as gt

SMALL = {"n_members": 4, "max_steps": 150, "hidden_layer_sizes": (16,), "random_state": 0}
GRID = np.array([[-1.5], [0.0], [1.5]])


def line(n, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n, 1))
    return x, rng.normal(x[:, 0], noise)


@pytest.mark.parametrize("head", ["point", "gaussian", "evidential", "mixture"])
def test_counts_get_their_true_chances(head, tmp_path):
    x, latent = line(4000)
    model = gt.NeuralRegressor(head=head, bounds=(0, None), step=1, **SMALL)
    model.fit(x, np.maximum(latent.round(), 0)).save(tmp_path / "model.gt")
    dist = gt.load(tmp_path / "model.gt").predict_dist(GRID)
    below = stats.norm.cdf([[0.5], [1.5]], GRID[:, 0])
    assert_allclose([dist.pmf(0), dist.pmf(1)], [below[0], below[1] - below[0]], atol=0.06)
    bounds = model.predict_interval(x)
    assert bounds.min() == 0 and not np.any(bounds % 1)


@pytest.mark.parametrize("head", ["point", "gaussian", "mixture"])
@pytest.mark.parametrize("side", [-1, 1])
def test_censored_rows_teach_the_true_value(head, side):
    x, y = line(1500)
    hidden = side * y > 0.7
    model = gt.NeuralRegressor(head=head, **SMALL)
    model.fit(x, np.where(hidden, side * 0.7, y), censored=side * hidden)
    new, truth = line(2000, seed=1)
    assert 0.85 < covered(model.predict_interval(new), truth) < 0.95
    # Most readings there are censored, and their mean is 0.4.
    assert side * model.predict([[side * 1.0]])[0] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("option", [{"loss": "sos"}, {"penalty": "amini2020"}])
def test_a_loss_that_needs_exact_errors_refuses_intervals(option):
    x, y = line(100)
    model, name = gt.NeuralRegressor(head="evidential", **SMALL | option), next(iter(option))
    with pytest.raises(ValueError, match=f"{name}=.* censored rows"):
        model.fit(x, y, censored=(y > 1).astype(int))
    with pytest.raises(ValueError, match=f"{name}=.* a step"):
        model.set_params(step=1).fit(x, y.round())


def test_a_row_that_contradicts_a_bound_is_named():
    x, y = line(100)
    with pytest.raises(ValueError, match=r"[Rr]ow 7"):
        gt.NeuralRegressor(bounds=(-9, 9), **SMALL).fit(x, np.where(np.arange(100) == 7, 10, y))


def test_replicates_are_held_out_together():
    """Each setting has a level of its own, which only its replicates could give away."""
    rng = np.random.default_rng(0)
    x, levels = rng.normal(size=(60, 4)), rng.normal(size=60)
    y = rng.normal(levels.repeat(4), 0.05)
    model = gt.NeuralRegressor(n_members=8, max_steps=150, random_state=0).fit(x.repeat(4, 0), y)
    held = model.held_out_
    assert np.std(held.y - held.dist.mean()) > 0.7
    assert covered(model.predict_interval(rng.normal(size=(500, 4))), rng.normal(size=500)) > 0.8


def test_units_that_each_follow_their_own_curve_are_learnt():
    rng = np.random.default_rng(0)
    units, time = rng.integers(100, size=2500), rng.uniform(-1, 1, 2500)
    y = rng.normal(size=100)[units] * np.sin(3 * time) + rng.normal(0, 0.1, 2500)
    X = pl.DataFrame({"shop": [f"s{unit}" for unit in units], "time": time})
    model = gt.NeuralRegressor(**SMALL | {"max_steps": 250, "hidden_layer_sizes": (32, 32)})
    model.fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.9
    assert 0.84 < covered(model.predict_interval(X[2000:]), y[2000:]) < 0.96
    strangers = X[2000:].with_columns(shop=pl.lit("new"))
    assert covered(model.predict_interval(strangers), y[2000:]) > 0.8


def test_levels_beyond_the_embedding_keep_their_means(monkeypatch):
    monkeypatch.setattr("giveortake._families.neural.inputs._MOST_LEVELS", 20)
    rng = np.random.default_rng(0)
    units = rng.integers(100, size=2000)
    y = rng.normal(rng.normal(size=100)[units], 0.2)
    X = pl.DataFrame({"shop": [f"s{unit}" for unit in units], "other": rng.normal(size=2000)})
    model = gt.NeuralRegressor(**SMALL).fit(X[:1500], y[:1500])
    assert model.score(X[1500:], y[1500:]) > 0.9


def test_known_and_new_subjects_each_get_their_own_error_bars(tmp_path):
    who, held = np.arange(1200) % 20, []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = pl.DataFrame({"x": rng.normal(size=1200), "who": [f"s{index}" for index in who]})
        y = X["x"].to_numpy() + rng.normal(0, 3, 20)[who] + rng.normal(0, 0.5, 1200)
        gt.NeuralRegressor(**SMALL).fit(X[:200], y[:200], groups="who").save(tmp_path / "m.gt")
        model = gt.load(tmp_path / "m.gt")
        held.append(covered(model.predict_interval(X[200:]), y[200:]))
    # One table's coverage has a std of about 0.04.
    assert np.mean(held) == pytest.approx(0.9, abs=3 * 0.04 / np.sqrt(8))
    known, new = model.predict_dist({"x": 0.0, "who": ["s3", "someone new"]}).std()
    assert known < 0.9 and 2 < new < 4.5
    assert model.predict_params(X[:3])["mean"].shape[0] == 3


def test_a_new_setting_among_replicates_is_not_far_away():
    rng = np.random.default_rng(0)
    X = rng.random((40, 3)).repeat(3, axis=0)
    model = gt.NeuralRegressor(**SMALL).fit(X, X.sum(1) + rng.normal(0, 0.05, 120))
    widths = np.ptp(model.predict_interval(rng.random((200, 3))), axis=1)
    assert np.median(widths) < 1.6 * np.median(np.ptp(model.held_out_.dist.interval(), axis=0))
