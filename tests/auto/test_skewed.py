"""Means, standard deviations and totals of skewed amounts."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import reference

import giveortake as gt

LEVELS = np.array([0.05, 0.5, 0.95])


def amounts(n, sigma, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    scale = np.exp(3 + 0.5 * X[:, 0])
    return X, scale * np.exp(sigma * rng.normal(size=n)), stats.lognorm(sigma, scale=scale)


@pytest.mark.parametrize(
    ("n", "sigma"), [(300, 1), (600, 2), pytest.param(3000, 2, marks=pytest.mark.slow)]
)
def test_a_log_normal_keeps_its_mean_its_std_and_its_total(n, sigma):
    model = gt.AutoRegressor(random_state=0).fit(*amounts(n, sigma, 0)[:2])
    X, _, truth = amounts(1000, sigma, 1)
    mean, std = model.predict(X, return_std=True)
    assert 0.7 < np.median(mean / truth.mean()) < 1.4
    assert 0.5 < np.median(std / truth.std()) < 2
    drawn = np.quantile(model.sample(X, 2000, rng=0).sum(1), LEVELS)
    assert_allclose(model.predict_total(X).ppf(LEVELS[:, None]).ravel(), drawn, rtol=0.08)


def test_ignorance_about_a_far_row_widens_it_and_leaves_its_mean():
    rng = np.random.default_rng(0)
    size = rng.uniform(-2, 2, 90)
    X = np.column_stack([size, size + rng.normal(0, 0.02, 90)])
    model = gt.AutoRegressor(target_transform="log", random_state=0)
    model.fit(X, np.exp(X.sum(1) / 2 + rng.normal(0, 0.1, 90)))
    dist = model.predict_dist([[0.0, 0.0], [1.0, -1.0]])
    assert dist.std()[1] > 10 * dist.std()[0]
    assert dist.mean()[1] == pytest.approx(dist.mean()[0], rel=0.5)


@pytest.mark.slow
def test_diamonds():
    table = pl.read_parquet(reference("large") / "diamonds.parquet")
    X, y = table[:, :-1], table[:, -1].to_numpy()
    model = gt.AutoRegressor(random_state=0).fit(X[:-10_000], y[:-10_000])
    assert gt.evaluate(model.predict_dist(X[-10_000:]), y[-10_000:])["rmse"] < 560
