"""Where the rows say little: wide tables, copied columns, replicates and far rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import LeaveOneGroupOut
from support import covered, noisy_line

import giveortake as gt
from giveortake import BayesianLinearRegressor as Linear


@pytest.mark.parametrize("n_causes", [1, 3])
def test_a_wide_table_keeps_its_noise(n_causes):
    stds, shares = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(150, 100))
        y = 2 * X[:, :n_causes].sum(1) + rng.normal(0, 0.3, 150)
        model = Linear().fit(X[:50], y[:50])
        stds.append(model.predict_dist(X[50:]).aleatoric_std().mean())
        shares.append(covered(model.predict_interval(X[50:]), y[50:]))
    assert 0.15 < min(stds) <= max(stds) < 0.6
    assert 0.86 < np.mean(shares) < 0.94


def test_a_wide_file_grows_with_rows_times_columns(tmp_path):
    X, y = noisy_line(60, 600)
    Linear().fit(X[:30], y[:30]).save(tmp_path / "model.gt")
    assert (tmp_path / "model.gt").stat().st_size < 600 * (4 * 30 * 8 + 600)
    loaded = gt.load(tmp_path / "model.gt").partial_fit(X[30:50], y[30:50])
    whole = Linear().fit(X[:50], y[:50])
    assert_allclose(loaded.predict_interval(X[50:]), whole.predict_interval(X[50:]), 1e-7)
    assert_allclose(np.sqrt(np.diag(loaded.covariance_))[1:], whole.coef_std_, 1e-6)


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_a_copied_column_leaves_the_split_open(jitter):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 12))
    X[:, 1] = X[:, 0] * np.where(np.arange(400) < 200, 1, -1) + jitter * rng.normal(size=400)
    y = 2 * X[:, 0] + rng.normal(0, 1, 400)
    model = Linear().fit(X[:200], y[:200])
    assert covered(model.predict_interval(X[200:]), y[200:]) > 0.8
    assert np.ptp(model.predict_interval(X[:200]), axis=1).mean() < 3.8


def test_partial_fit_knows_new_combinations(tmp_path):
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(-2, 2, 600))
    X, model = np.column_stack([x, x + rng.normal(0, 0.05, 600)]), Linear()
    for rows in np.split(np.arange(600), 6):
        model.partial_fit(X[rows], x[rows] + rng.normal(size=100))
        if rows[0] == 200:
            model.save(tmp_path / "model.gt")
            model = gt.load(tmp_path / "model.gt")
    assert model.is_extrapolating(X).mean() < 0.05
    assert model.is_extrapolating([[1.0, -1.0], [-1.5, 1.5]]).all()


X, y = noisy_line(30, 2)
GROUPS = np.repeat(np.arange(8), [1, 2, 2, 3, 4, 4, 5, 9])


def test_replicates_are_held_out_together():
    settings = X[GROUPS]
    held = Linear(prior_precision=0).fit(settings, y).held_out_
    for group in range(8):
        own = group == GROUPS
        refit = Linear(prior_precision=0).fit(settings[~own], y[~own])
        assert_allclose(
            np.transpose(held.dist[own].interval(0.9)), refit.predict_interval(settings[own])
        )


def test_a_search_honours_groups_or_refuses_them():
    model, grid = Linear(prior_precision=0), {"basis": [None, gt.Spline(2, 2)]}
    search = gt.LinearSearch(model, grid, criterion="loo").fit(X, y, groups=GROUPS)
    densities = np.empty(30)
    for train, test in LeaveOneGroupOut().split(X, groups=GROUPS):
        densities[test] = model.fit(X[train], y[train]).predict_dist(X[test]).logpdf(y[test])
    assert search.results_["score"][0] == pytest.approx(densities.mean())
    assert_allclose(search.held_out_.dist.logpdf(y), densities)
    with pytest.raises(ValueError, match="'evidence' does not go with groups"):
        gt.LinearSearch(Linear(), grid).fit(X, y, groups=GROUPS)


def test_straight_splines_of_several_inputs():
    spline, far = gt.Spline(4, degree=1).fit(X), X * [1, 3]
    alone = [gt.Spline(4, degree=1).fit(X[:, [j]]).transform(far[:, [j]]) for j in range(2)]
    assert_allclose(spline.transform(far), np.hstack(alone))
    model = Linear(basis=gt.Spline(4, degree=1), prior_precision=0).fit(X, X @ [3.0, 2.0])
    assert_allclose(model.predict(far), far @ [3.0, 2.0])


def test_a_degree_that_the_rows_cannot_bear_is_refused():
    with pytest.raises(ValueError, match="degree of 5,000 is too high for 30 rows"):
        Linear(basis=gt.Polynomial(5000)).fit(X[:, :1], y)
    with pytest.raises(ValueError, match="too high"):
        gt.LinearSearch(Linear(), {"basis": [gt.Polynomial(5000)]}, criterion="cv").fit(X[:, :1], y)
