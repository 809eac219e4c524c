"""Which rows are picked: for each goal, from every estimator, and out of any number."""

import logging
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support import mixed_table, run_python

import giveortake as gt
from giveortake._estimators.base import predictor_of
from giveortake._inspect import batch
from giveortake._inspect.suggest import Request

GRID = np.linspace(1000, 1010, 501)[:, None] + 0.003
ESTIMATORS = {
    "default": lambda: gt.AutoRegressor(random_state=0),
    "kernel": gt.KernelRegressor,
    "linear": lambda: gt.BayesianLinearRegressor(basis=gt.Polynomial(2)),
    "search": lambda: gt.LinearSearch(
        gt.BayesianLinearRegressor(), {"basis": [gt.Polynomial(degree) for degree in (1, 2, 3)]}
    ),
}


def hill(x):
    return 300 - (x[:, 0] - 1006) ** 2


def on_hill(n=24, noise=0.3, seed=0):
    X = np.linspace(1000, 1010, n)[:, None]
    return X, hill(X) + np.random.default_rng(seed).normal(0, noise, n)


@pytest.fixture(scope="module", params=ESTIMATORS)
def model(request):
    return ESTIMATORS[request.param]().fit(*on_hill())


def test_each_goal_is_served(model):
    assert hill(GRID[gt.suggest(model, GRID)]) > 299
    assert GRID[gt.suggest(model, GRID, goal="min")] < 1000.2
    assert hill(GRID[gt.suggest(model, GRID, goal=280)]) == pytest.approx(280, abs=1)


def test_a_value_is_hit_on_both_sides_of_the_hill(model):
    picks = GRID[gt.suggest(model, GRID, 2, goal=291), 0]
    assert np.sort(picks) == pytest.approx([1003, 1009], abs=0.25)


@pytest.mark.parametrize("goal", ["max", "min", "learn", 280.0])
def test_a_batch_has_no_twins_and_survives_saving(model, goal, tmp_path):
    doubled = np.repeat(GRID, 2, axis=0)
    picks = gt.suggest(model, doubled, 5, goal)
    assert picks.shape == (5,) and picks.dtype.kind == "i"
    assert np.diff(np.sort(doubled[picks, 0])).min() > 0.35
    model.save(tmp_path / "model.gt")
    assert gt.suggest(gt.load(tmp_path / "model.gt"), doubled, 5, goal).tolist() == picks.tolist()


@pytest.mark.parametrize("name", ["default", "kernel"])
def test_learning_visits_every_gap_where_ranking_by_ignorance_stays_in_one(name):
    x = np.concatenate([np.linspace(0, 2, 15), np.linspace(5, 6, 8), np.linspace(8.5, 10, 12)])
    y = np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.05, len(x))
    model = ESTIMATORS[name]().fit(x[:, None], y)
    grid = np.linspace(0, 10, 400)[:, None]
    ranked = grid[np.argsort(-model.predict_dist(grid).epistemic_std())[:3], 0]
    assert np.ptp(ranked) < 0.2
    picks = grid[gt.suggest(model, grid, 3, "learn"), 0]
    first, second = (picks > 2) & (picks < 5), (picks > 6) & (picks < 8.5)
    assert first.any() and second.any() and (first | second).all()


def test_learning_agrees_with_dense_conditioning(monkeypatch):
    monkeypatch.setattr(batch, "_TWINS", 0.0)
    rng = np.random.default_rng(1)
    X, pool = rng.normal(size=(9, 4)), rng.normal(size=(40, 4))
    model = gt.BayesianLinearRegressor(
        prior_precision=2.0, noise_precision=4.0, intercept="shrunk", standardize=False
    ).fit(X, rng.normal(size=9))
    design, rows = np.c_[np.ones(9), X], np.c_[np.ones(40), pool]
    precision, expected = 2 * np.eye(5) + 4 * design.T @ design, []
    for _ in range(6):
        left = [
            np.trace(rows @ np.linalg.solve(precision + 4 * np.outer(r, r), rows.T)) for r in rows
        ]
        expected.append(next(at for at in np.argsort(left) if at not in expected))
        precision += 4 * np.outer(rows[expected[-1]], rows[expected[-1]])
    assert gt.suggest(model, pool, 6, "learn").tolist() == expected


def test_units_and_order_do_not_matter():
    rng = np.random.default_rng(0)
    X, pool = rng.random((20, 2)), rng.random((200, 2))
    y = np.sin(4 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.05, 20)
    picks = gt.suggest(gt.KernelRegressor().fit(X, y), pool, 5)
    other = gt.KernelRegressor().fit(X * [1e4, 1e-3] + 7, 5 - y * 1e-6)
    moved = (pool * [1e4, 1e-3] + 7)[::-1]
    assert (199 - gt.suggest(other, moved, 5, "min")).tolist() == picks.tolist()


def test_measured_rows_come_last_unless_repeats_are_wanted(caplog):
    X, y = on_hill(11)
    model = gt.KernelRegressor().fit(X, y)
    pool = np.vstack([X * (1 + 1e-15), [[1002.5], [1000.5]]])
    with caplog.at_level(logging.INFO, "giveortake"):
        assert gt.suggest(model, pool, 1).tolist() == [11]
        assert gt.suggest(model, pool, 3).tolist() == [11, 12, 6]
    assert "11 candidate(s) have been measured" in caplog.text
    assert "1 of the picks repeat" in caplog.text
    assert gt.suggest(model, pool, repeats=True).tolist() == [6]
    assert sorted(gt.suggest(model, pool, 13)) == list(range(13))


def test_the_low_end_of_a_dilution_series_holds_no_twins():
    dose = np.geomspace(1e-3, 100, 16)
    model = gt.KernelRegressor().fit(dose[:, None], -np.log(dose))
    pool = np.geomspace(1.1e-3, 90, 11)[:, None]
    assert pool[gt.suggest(model, pool, 3)].max() < 2


def test_five_rows_need_no_pytorch():
    code = (
        "import giveortake as gt\n"
        "model = gt.AutoRegressor().fit({'x': [1, 3, 5, 7, 9]}, [1.2, 3.1, 4.9, 7.3, 8.8])\n"
        "print(gt.suggest(model, {'x': [2, 8, 4]})[0], len(gt.suggest_table(model, n=3)))"
    )
    assert run_python(code, without=("torch",)).stdout.split() == ["1", "3"]


@pytest.mark.parametrize("n_rows", [2, 3, 5])
@pytest.mark.parametrize("name", ["default", "kernel", "linear"])
def test_very_few_rows_and_a_constant_target(name, n_rows):
    X, y = on_hill(n_rows)
    for target in (y, np.full(n_rows, 7.0)):
        model = ESTIMATORS[name]().fit(X, target)
        for goal in ("max", "learn", 7.5):
            assert len(set(gt.suggest(model, GRID[::10], 4, goal))) == 4


def test_a_curve_and_a_network():
    x = np.geomspace(0.02, 2, 30)[:, None]
    y = 200 * x[:, 0] / (0.3 + x[:, 0]) + np.random.default_rng(0).normal(0, 2, 30)
    pool = np.linspace(0.03, 1.9, 200)[:, None]
    curve = gt.CurveRegressor("a * x / (b + x)").fit(x, y)
    assert pool[gt.suggest(curve, pool, goal=100), 0] == pytest.approx(0.3, abs=0.02)
    assert len(set(gt.suggest(curve, pool, 3, "learn"))) == 3
    pytest.importorskip("torch")
    network = gt.NeuralRegressor(n_members=2, max_steps=60, random_state=0).fit(x, y)
    assert pool[gt.suggest(network, pool, 2, "min")].max() < 0.3


def test_mixed_columns_gaps_and_unseen_levels():
    X, y = mixed_table(60)
    pool = mixed_table(300, seed=1)[0].to_pandas()
    pool.loc[:5, "site"] = "Rome"
    pool.index += 1000
    model = gt.KernelRegressor().fit(X, y)
    picks = gt.suggest(model, pool[pool.columns[::-1]], 5)
    assert model.predict(pool.iloc[picks]).min() > np.quantile(model.predict(pool), 0.8)


def test_a_goal_past_a_bound_is_the_way_to_it():
    X, y = on_hill()
    model = gt.AutoRegressor(bounds=(0, None), step=1).fit(X, np.maximum(y - 280, 0).round())
    assert gt.suggest(model, GRID, 3, -5).tolist() == gt.suggest(model, GRID, 3, "min").tolist()
    assert hill(GRID[gt.suggest(model, GRID, goal=10)]) == pytest.approx(290, abs=1.5)


def test_many_candidates_take_linear_memory_and_lose_no_leader():
    rng = np.random.default_rng(0)
    X, pool = rng.random((40, 2)), rng.random((100_000, 2))
    model = gt.KernelRegressor().fit(X, -((X - 0.5) ** 2).sum(1) + rng.normal(0, 0.01, 40))
    tracemalloc.start()
    picks = gt.suggest(model, pool, 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    request = Request.of(model, 8, "max", False)
    whole = request.assess(predictor_of(model).read(pool), np.arange(len(pool)))
    assert picks[0] == whole.promise.argmax()
    assert np.abs(pool[picks] - 0.5).max() < 0.15
    parts = [whole.take(rows) for rows in np.split(np.arange(len(pool)), [30_001])]
    first, second = (part.take(request.shortlist(part)) for part in parts)
    assert request.pick(first.joined(second)).positions.tolist() == picks.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be a whole number"),
        ({"n": 2.5}, "n must be a whole number"),
        ({"n": 4}, "only 3 candidates"),
        ({"goal": "best"}, "goal must be 'max', 'min', 'learn' or a number"),
        ({"goal": np.nan}, "goal must be"),
        ({"goal": True}, "goal must be"),
        ({"candidates": None}, "suggest_table"),
        ({"candidates": np.empty((0, 1))}, "only 0 candidates"),
        ({"candidates": pd.DataFrame({"a": [1], "b": [2]})}, "2 features"),
    ],
)
def test_bad_requests(options, message):
    model = gt.BayesianLinearRegressor().fit(*on_hill())
    with pytest.raises(ValueError, match=message):
        gt.suggest(model, **{"candidates": GRID[:3]} | options)


def test_models_that_cannot_say_are_refused():
    X, y = on_hill()
    with pytest.raises(ValueError, match="knows its own ignorance"):
        gt.suggest(gt.BayesianLinearRegressor(predictive="map").fit(X, y), GRID, goal="learn")
    with pytest.raises(ValueError, match="not ConformalRegressor"):
        gt.suggest(gt.ConformalRegressor(gt.BayesianLinearRegressor()).fit(X, y), GRID)
    with pytest.raises(ValueError, match="not fitted"):
        gt.suggest(gt.KernelRegressor(), GRID)


def test_many_rows_at_one_value_do_not_make_its_neighbours_seem_far():
    x = np.array([0, 0, 0, 0, 0, 0, 0.3, 0.6, 1.0])[:, None]
    model = gt.BayesianLinearRegressor().fit(x, 3 * x[:, 0] + np.sin(np.arange(9)) / 10)
    candidates = np.linspace(0.001, 1, 1000)[:, None]
    picked = np.sort(candidates[gt.suggest(model, candidates, 4, "min"), 0])
    assert np.diff(picked).min() > 0.049
