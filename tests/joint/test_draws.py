"""Joint draws keep each row's distribution, and move together as the model's errors do."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import giveortake as gt

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (50, 2))
y = np.sin(X[:, 0]) + X[:, 1] + rng.normal(0, 0.5, 50)
counts = rng.poisson(np.exp(0.5 * X[:, 0])).astype(float)
NEW = np.array([[9.0, 9.0], [9.0, 9.0], [0.5, -1.0]])
N = 20_000
MODELS = {
    "linear": (gt.BayesianLinearRegressor(), y),
    "robust": (gt.BayesianLinearRegressor(robust=True), y),
    "search": (gt.LinearSearch(gt.BayesianLinearRegressor(), {"basis": [None]}), y),
    "kernel": (gt.KernelRegressor(), y),
    "counts": (gt.KernelRegressor(bounds=(0, None), step=1), counts),
    "neural": (gt.NeuralRegressor(n_members=4, max_steps=30, random_state=0), y),
    "auto": (gt.AutoRegressor(random_state=0), y),
    "logged": (gt.AutoRegressor(target_transform="log", random_state=0), np.exp(y)),
}


def follows(model, rows, draws):
    """Whether each row's draws have its distribution, by their randomised ranks."""
    dist = model.predict_dist(rows)
    ranks = dist.cdf(draws) - np.random.default_rng(1).random(draws.shape) * dist.pmf(draws)
    return stats.kstest(ranks, "uniform").statistic.max() < 0.02


@pytest.mark.parametrize("name", MODELS)
def test_rows_keep_their_marginals_and_share_their_ignorance(name, tmp_path):
    model, target = MODELS[name]
    draws = model.fit(X, target).sample(NEW, N, rng=0)
    assert draws.shape == (N, 3) and follows(model, NEW, draws)
    dist = model.predict_dist(NEW)
    if name in ("counts", "logged"):
        assert draws.min() >= 0 and stats.spearmanr(draws[:, :2]).statistic > 0.1
    else:
        share = dist.epistemic_std()[0] ** 2 / dist.var()[0]
        assert np.corrcoef(draws.T)[0, 1] == pytest.approx(share, abs=0.04)
    model.save(tmp_path / "model.gt")
    assert_array_equal(gt.load(tmp_path / "model.gt").sample(NEW, 5, 1), model.sample(NEW, 5, 1))
    assert model.sample(NEW[:0], 4).shape == (4, 0)


def test_linear_draws_have_the_textbook_covariance():
    model = gt.BayesianLinearRegressor(prior_precision=0, noise_precision=4.0).fit(X, y)
    design, new = (np.column_stack([np.ones(len(rows)), rows]) for rows in (X, NEW))
    expected = (new @ np.linalg.inv(design.T @ design) @ new.T + np.eye(3)) / 4
    assert_allclose(np.cov(model.sample(NEW, 100_000, rng=0).T), expected, 0.02, 0.005)


def test_a_curve_shares_the_error_of_its_parameters():
    dose = np.repeat([0.5, 1, 2, 4, 8, 16.0], 2)
    rate = 5 * dose / (3 + dose) + np.random.default_rng(2).normal(0, 0.1, 12)
    model = gt.CurveRegressor("a * x / (b + x)", noise="constant").fit(dose[:, None], rate)
    rows = [[100.0], [200.0]]
    draws = model.sample(rows, N, rng=0)
    assert follows(model, rows, draws) and np.corrcoef(draws.T)[0, 1] > 0.4


@pytest.mark.parametrize("kind", ["linear", "auto"])
def test_rows_of_one_new_subject_move_together(kind):
    rng, subjects = np.random.default_rng(3), np.repeat(np.arange(14), 4)
    table = pl.DataFrame({"x": rng.normal(size=56), "who": [f"s{one}" for one in subjects]})
    target = table["x"].to_numpy() + 2 * rng.normal(size=14)[subjects] + rng.normal(size=56)
    if kind == "linear":
        model = gt.BayesianLinearRegressor(random="who").fit(table, target)
    else:
        model = gt.AutoRegressor(random_state=0).fit(table, target, groups="who")
    rows = {"x": [0.0] * 3, "who": ["Ann", "Ann", "Bob"]}
    draws = model.sample(rows, N, rng=0)
    same, other = np.corrcoef(draws.T)[0, 1:]
    assert follows(model, rows, draws) and 0.6 < same < 0.92 and other < 0.2
    assert model.predict_total(rows).std()[0] == pytest.approx(draws.sum(1).std(), rel=0.04)


def test_a_random_walk_moves_together():
    walk = np.random.default_rng(4).normal(size=60).cumsum()
    model = gt.AutoRegressor(cv="time", random_state=0)
    model.fit({"t": np.arange(60.0)}, walk, groups="t")
    near, far = np.corrcoef(model.sample({"t": [68.0, 69.0, 60.0]}, N, rng=0).T)[0, 1:]
    assert near > 0.7 and far < near - 0.2


@pytest.mark.parametrize("n", [0, 2.5, True])
def test_the_number_of_draws_is_checked(n):
    with pytest.raises(ValueError, match="number of draws"):
        gt.BayesianLinearRegressor().fit(X, y).sample(NEW, n)
