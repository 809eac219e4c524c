from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import giveortake as gt
from giveortake._data import training
from giveortake._families.trees import boosting, ramps, rows
from giveortake._families.trees.boosted import Boosted
from giveortake._families.trees.objective import Objective
from giveortake._families.trees.sample import MEMBERS, judges
from giveortake._targets.observed import Observed

X = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
BOOSTERS = [
    lightgbm.train({"verbose": -1, "num_leaves": 7}, lightgbm.Dataset(X, y), 12)
    for y in (X[:, 0] * X[:, 1], np.abs(X[:, 2]), np.zeros(400))
]


def test_the_arrays_predict_as_the_library_does():
    expected = np.column_stack([own.predict(X, num_iteration=10) for own in BOOSTERS])
    assert_allclose(Boosted.of(BOOSTERS, 10).by_member(X), expected, atol=1e-6)


@pytest.mark.parametrize("damage", ["loop", "leaf", "column", "short", "nan"])
def test_damaged_trees_never_reach_the_library(damage):
    trees = Boosted.of(BOOSTERS, 3)
    change = {
        "loop": {"children": np.minimum(trees.children, 0)},
        "leaf": {"children": np.where(trees.children < 0, -50, trees.children)},
        "column": {"columns": trees.columns + 3},
        "short": {"values": trees.values[1:]},
        "nan": {"thresholds": trees.thresholds * np.nan},
    }[damage]
    with pytest.raises(ValueError, match="do not describe trees"):
        replace(trees, **change)


def test_the_gradient_is_that_of_the_censored_normal():
    y, sides, scores = np.array([1.0, 1.0, 1.0]), np.array([-1, 0, 1]), np.array([0.4, 0.2, 1.7])

    def logs(mean):
        normal = stats.norm(mean, 0.5)
        return np.choose(sides + 1, [normal.logcdf(y), normal.logpdf(y), normal.logsf(y)])

    gradient = Objective(Observed.of(y, sides), np.ones(3)).slopes(scores, 0.25)[0]
    assert_allclose(gradient / 0.25, (logs(scores - 1e-6) - logs(scores + 1e-6)) / 2e-6, 1e-6)


@pytest.mark.parametrize("n_rows", [800, 400_000, 3_000_000])
def test_every_row_is_seen_twice_and_never_by_its_judges(n_rows):
    folds = np.arange(n_rows) % MEMBERS
    seen = np.array([np.isin(range(MEMBERS), boosting._seen_by(m, folds)[:8]) for m in range(8)])
    assert seen.sum(0).min() >= 2
    assert not seen[judges(np.arange(MEMBERS)).T, np.arange(MEMBERS)].any()


def test_the_trees_learn_from_rows_beyond_the_sample(monkeypatch):
    monkeypatch.setattr(
        "giveortake._blending.default.FAMILIES", [gt._families.trees.family.Trees()]
    )
    monkeypatch.setattr(training, "MEMORY_ROWS", 500)
    monkeypatch.setattr(training, "_SAMPLE_ROWS", 500)
    monkeypatch.setattr(rows, "_AMPLE_ROWS", 100)
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (12_000, 3))
    y = np.sin(2 * x[:, 0]) * np.sign(x[:, 1]) + np.cos(x[:, 1] * x[:, 2])

    def fitted():
        return gt.AutoRegressor(random_state=0).fit(x[2000:], y[2000:])

    assert fitted().score(x[:2000], y[:2000]) > 0.93
    monkeypatch.setattr(rows, "_MEMORY_CELLS", 28 * 600)
    model = fitted()
    assert model.score(x[:2000], y[:2000]) < 0.87
    assert any("The trees are fitted to a sample of" in note for note in model.notes_)


def test_a_label_of_many_levels_may_multiply_a_skewed_count():
    rng = np.random.default_rng(0)
    sizes, place = np.exp(rng.normal(1, 2, 80)), rng.integers(80, size=1400)
    y, labels = rng.poisson(sizes[place]), {"place": np.array([f"p{at}" for at in place])}
    model = gt.AutoRegressor(random_state=0).fit({"place": labels["place"][:900]}, y[:900])
    found = model.predict_dist({"place": labels["place"][900:]}).crps(y[900:]).mean()
    best = np.mean([np.abs(y[900:] - rng.poisson(sizes[place[900:]])) / 2 for _ in range(50)])
    assert found < 1.3 * best


def test_bounded_least_squares_is_scipys():
    rng, bounded = np.random.default_rng(0), np.arange(6) % 2 == 0
    design, values, weights = rng.normal(size=(30, 6)), rng.normal(size=30), rng.uniform(1, 2, 30)
    found = ramps._solutions(design, values, weights, [np.zeros((6, 6))], bounded)[0]
    root, lows = np.sqrt(weights), np.where(bounded, 0, -np.inf)
    expected = optimize.lsq_linear(design * root[:, None], values * root, (lows, np.inf), "bvls").x
    assert_allclose(found, expected, atol=1e-5)
    assert not found[bounded].all()


def test_the_library_is_silent_in_every_thread(monkeypatch, capfd):
    monkeypatch.setattr("giveortake._core.threads.core_count", lambda: 2)
    X = np.random.default_rng(0).random((6000, 3))
    gt.AutoRegressor(random_state=0).fit(X, (X[:, 0] * X[:, 1] > 0.2) + X[:, 2])
    assert "LightGBM" not in capfd.readouterr().out
