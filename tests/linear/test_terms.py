"""A term's interval holds whatever the other terms are, and however few the rows or the groups."""

import logging

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from support import covered, reference

import giveortake as gt
from giveortake import BayesianLinearRegressor as Linear


def df_of(line):
    """The degrees of freedom behind a line of a 95% summary."""
    reach = (line["upper"] - line["estimate"]) / line["std_error"]
    return optimize.brentq(lambda df: stats.t.ppf(0.975, df) - reach, 0.5, 1e6)


def trial(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.arange(60) % 2, rng.normal(size=(60, 5))])
    return X, 0.75 * X[:, 0] + rng.normal(size=60)


def test_the_table_is_least_squares_while_predictions_stay_shrunk(tmp_path):
    X, y = trial(4)
    model, oracle = Linear().fit(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    expected = np.column_stack([oracle.params, oracle.bse, oracle.conf_int()])
    model.save(tmp_path / "model.gt")
    chunked = Linear().partial_fit(X[:30], y[:30]).partial_fit(X[30:], y[30:])
    for own in (model, gt.load(tmp_path / "model.gt"), chunked):
        assert_allclose(own.summary().drop("term"), expected)
    assert abs(model.coef_[0]) < 0.9 * abs(oracle.params[1])
    assert any("shrink the effect of 'x0'" in note for note in model.notes_)


def test_a_given_prior_is_obeyed():
    model = Linear(prior_precision=30).fit(*trial(0))
    assert_allclose(model.summary()["estimate"][1:], model.coef_)
    assert not model.notes_


@pytest.mark.parametrize("options", [{"robust": True}, {"bounds": (0, None)}, {"random": 6}])
def test_any_likelihood_reports_the_flat_priors_terms(options):
    X, y = trial(1)
    X, y = np.column_stack([X, np.arange(60) // 6]), np.maximum(y, 0)
    learnt, flat = (Linear(prior_precision=own, **options).fit(X, y) for own in (None, 0))
    assert_allclose(learnt.summary().drop("term"), flat.summary().drop("term"), atol=2e-3)


def test_copied_columns_may_each_have_the_whole_effect():
    X, y = trial(2)
    X[:, 2], y = X[:, 1], y + 2 * X[:, 1]
    table = Linear().fit(X, y).summary()
    assert all(line["lower"] < 0 and line["upper"] > 2 for line in table[2:4].to_dicts())
    oracle = sm.OLS(y, sm.add_constant(np.delete(X, 2, 1))).fit()
    assert_allclose(table.row(1)[1:3], [oracle.params[1], oracle.bse[1]])


@pytest.mark.parametrize(("n_rows", "width"), [(5, 3), (10, 8), (11, 8)])
def test_predictions_hold_with_hardly_a_row_to_spare(n_rows, width):
    shares, n_named = [], 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows + 40, width))
        y = 2 * X.sum(1) + rng.normal(size=len(X))
        model = Linear().fit(X[:n_rows], y[:n_rows])
        shares.append(covered(model.predict_interval(X[n_rows:]), y[n_rows:]))
        n_named += len(model.outliers_)
        assert np.isfinite(model.predict(X[:1], return_std=True)[1]).all()
    assert np.mean(shares) == pytest.approx(0.9, abs=3 * stats.sem(shares))
    assert not n_named


@pytest.mark.parametrize(("spread", "most"), [(3.0, 1.01), (0.0, 3.0)])
def test_two_groups_give_one_degree_of_freedom_or_few_more_if_they_are_equal(spread, most):
    rng, group = np.random.default_rng(3), np.arange(12) % 2
    noise = rng.normal(size=12)
    noise -= np.bincount(group, noise)[group] / 6
    model = Linear(random="group").fit({"group": group}, spread * group + noise)
    assert 0.99 < df_of(model.summary().row(0, named=True)) < most


def test_unbalanced_degrees_of_freedom_are_satterthwaites():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(7), [2, 3, 3, 5, 8, 12, 20])
    design = np.column_stack([np.ones(53), rng.normal(size=7)[group], rng.normal(size=53)])
    y = rng.normal(0, 1.2, 7)[group] + rng.normal(size=53)

    def parts(variances):
        whole = variances[0] * np.equal.outer(group, group) + variances[1] * np.eye(53)
        return whole, np.linalg.inv(design.T @ np.linalg.solve(whole, design))

    def loss(variances):
        whole, covariance = parts(variances)
        residual = y - design @ covariance @ design.T @ np.linalg.solve(whole, y)
        volume = np.linalg.slogdet(whole)[1] - np.linalg.slogdet(covariance)[1]
        return (volume + residual @ np.linalg.solve(whole, residual)) / 2

    best = optimize.minimize(loss, [1, 1], bounds=[(0.01, None)] * 2, tol=1e-14).x
    errors = np.linalg.inv(sm.tools.numdiff.approx_hess(best, loss))
    slopes = optimize.approx_fprime(best, lambda own: np.diag(parts(own)[1]))
    expected = 2 * np.diag(parts(best)[1]) ** 2 / np.sum(slopes @ errors * slopes, axis=1)
    table = Linear(random=2).fit(np.column_stack([design[:, 1:], group]), y).summary()
    assert_allclose([df_of(line) for line in table[:3].to_dicts()], expected, 0.005)


def test_pastes():
    table = pl.read_csv(reference("effects") / "pastes.csv")
    model = Linear(random="batch/cask").fit(table.drop("strength"), table["strength"])
    line = model.summary().row(0, named=True)
    assert_allclose([line["estimate"], line["std_error"], df_of(line)], [60.0533, 0.67687, 9], 1e-3)
    assert any("taken to mean nothing across groups" in note for note in model.notes_)


def test_oats_keep_their_varieties():
    table = pl.read_csv(reference("effects") / "oats.csv")
    model = Linear(random="B/V").fit(table.drop("Y"), table["Y"])
    lines = {line["term"]: line for line in model.summary().to_dicts()}
    victory, manure = lines["V = Victory"], lines["N = 0.6cwt"]
    assert_allclose([victory["estimate"], df_of(victory), df_of(manure)], [-6.875, 10, 51], 2e-3)
    only_random = Linear(random="B/V+V").fit(table.drop("Y"), table["Y"])
    assert "V = Victory" not in only_random.summary()["term"]


def test_yes_or_no_with_subjects():
    rng, subject = np.random.default_rng(1), np.arange(600) // 10
    x = rng.normal(size=600)
    y = 1.0 * (-1 + 0.5 * x + rng.normal(0, 1, 60)[subject] + rng.normal(size=600) > 0)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)

    def loss(point):
        latent = point[0] + point[1] * x[:, None] + point[2] * nodes
        each = special.log_ndtr((2 * y[:, None] - 1) * latent).reshape(60, 10, -1).sum(1)
        return -special.logsumexp(each, axis=1, b=weights).sum()

    model = Linear(random="s", bounds=(0, 1), step=1).fit({"x": x, "s": subject}, y)
    best = optimize.minimize(loss, [-1, 0.5, 1]).x
    assert_allclose(model.summary()["estimate"], best, atol=0.03)
    assert model.random_std_["s"] == pytest.approx(best[2], abs=0.03)

    alone = Linear(bounds=(0, 1), step=1).fit(x[:, None], y)
    probit = sm.Probit(y, sm.add_constant(x)).fit(disp=0)
    assert_allclose(
        alone.summary().select("estimate", "std_error").transpose(),
        [probit.params, probit.bse],
        1e-4,
    )
    assert alone.intercept_ == pytest.approx(probit.params[0], 0.02)


def test_interactions_say_that_they_leave_text_out(caplog):
    X, y = trial(0)
    table = pl.DataFrame({"a": X[:, 1], "b": X[:, 2], "site": np.where(X[:, 0], "Oslo", "Lima")})
    with caplog.at_level(logging.WARNING):
        Linear(basis=gt.Polynomial(2, interactions=True)).fit(table, y)
    assert "'site'" in caplog.text


def test_a_logarithm_is_a_fit_to_the_logarithm():
    X, y = trial(0)
    model, plain = Linear(target_transform="log").fit(X, np.exp(y)), Linear().fit(X, y)
    assert_allclose(model.summary().drop("term"), plain.summary().drop("term"))
    assert_allclose(np.log(model.predict_interval(X)), plain.predict_interval(X), atol=0.01)
    with pytest.raises(ValueError, match="above 0, for its logarithm"):
        model.fit(X, y)
