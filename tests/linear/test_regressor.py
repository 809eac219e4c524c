import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import PolynomialFeatures
from support import mixed_table, noisy_line

import giveortake as gt
from giveortake import BayesianLinearRegressor as Linear

X, y = noisy_line()


def test_band_is_narrowest_at_the_mean():
    x = np.linspace(1000, 1010, 21)[:, None]
    assert np.argmin(Linear().fit(x, y[:21] + x[:, 0]).predict(x, return_std=True)[1]) == 10


def test_the_intercepts_uncertainty_is_counted():
    model = Linear(prior_precision=0, noise_precision=1).fit(X[:10, :1], y[:10])
    dist = model.predict_dist([[X[:10, 0].mean()]])
    assert_allclose([dist.epistemic_std(), dist.std()], [[0.316], [1.049]], atol=5e-4)


@pytest.mark.parametrize("options", [{}, {"prior_precision": 0}, {"basis": gt.Polynomial(2)}])
def test_weights_are_frequencies(options):
    weights = np.resize([0, 1, 3], len(y))
    weighted = Linear(**options).fit(X, y, weights)
    repeated = Linear(**options).fit(X.repeat(weights, 0), y.repeat(weights))
    assert_allclose(weighted.predict(X, return_std=True), repeated.predict(X, return_std=True))


def test_near_copies_keep_a_positive_variance():
    twins = np.column_stack([X[:, 2], X[:, 2] + 1e-8 * X[:, 1]])
    for model in (Linear(), Linear(prior_precision=0)):
        assert np.all(model.fit(twins, y).predict_dist(twins).epistemic_std() > 0)


def test_a_useless_input_keeps_an_honest_error_bar():
    x, noise = np.arange(-10.0, 11)[:, None], np.cos(np.arange(-10.0, 11) * 2)
    classical = Linear(prior_precision=0).fit(x, noise).coef_std_
    assert Linear().fit(x, noise).coef_std_ > 0.65 * classical


def test_known_errors_are_not_rescaled(caplog):
    model = Linear(prior_precision=0).fit([[-1], [0], [1]], [1, 3, 5], y_std=[0.5, np.nan, 0.5])
    assert_allclose([model.coef_std_[0], model.intercept_std_], [0.354, 0.289], atol=5e-4)
    assert "1 blank errors" in caplog.text


def test_collinear_columns_are_named():
    table = pl.DataFrame({"a": X[:, 0], "other": X[:, 1], "b": X[:, 2], "sum": X[:, 0] + X[:, 2]})
    with pytest.raises(ValueError, match="'a', 'b', 'sum' are collinear"):
        Linear(prior_precision=0).fit(table, y)
    assert Linear().fit(table, y).score(table, y) > 0.8


def test_any_transformer_is_a_basis_but_cannot_be_saved(tmp_path):
    small = X - X.mean(0)
    theirs = Linear(basis=PolynomialFeatures(2), prior_precision=0).fit(small, y)
    ours = Linear(basis=gt.Polynomial(2, interactions=True), prior_precision=0).fit(small, y)
    assert_allclose(theirs.coef_[1:], ours.coef_, 1e-7)
    assert list(ours.coef_names_[3:5]) == ["x0^2", "x0 × x1"]
    with pytest.raises(ValueError, match="PolynomialFeatures cannot be saved"):
        theirs.save(tmp_path / "model.gt")


def test_drawn_curves_follow_the_posterior():
    model = Linear(basis=gt.Polynomial(2)).fit(X[:20], y[:20])
    curves, dist = model.sample_curves(X[20:25], 40_000, rng=0), model.predict_dist(X[20:25])
    assert_allclose(curves.mean(0), dist.mean(), rtol=1e-3)
    assert_allclose(curves.std(0), dist.epistemic_std(), rtol=0.03)


@pytest.mark.parametrize("size", [1, 7, 50])
@pytest.mark.parametrize("options", [{}, {"basis": gt.Polynomial(3)}, {"prior_precision": 0}])
def test_any_chunking_equals_one_fit(size, options, tmp_path):
    table, target = mixed_table(80)
    order = table.with_row_index().sort("site", "treated", "heat", nulls_last=True)["index"]
    table, target, model = table[order], target[order], Linear(**options)
    for start in range(0, 80, size):
        model.partial_fit(table[start : start + size], target[start : start + size])
        if start == 50 // size * size:
            model.save(tmp_path / "model.gt")
            model = gt.load(tmp_path / "model.gt")
    whole = Linear(**options).fit(table, target)
    assert_allclose(model.predict_interval(table), whole.predict_interval(table), 1e-8)
    assert_allclose(model.coef_, whole.coef_, 1e-6)


def test_too_few_rows_so_far_says_so():
    with pytest.raises(NotFittedError, match="Too few rows"):
        Linear().partial_fit(X[:1], y[:1]).predict(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"intercept": True}, "intercept must be one of"),
        ({"noise_precision": 0}, "noise_precision must be a positive number"),
        ({"basis": gt.Polynomial(2.5)}, "degree must be a whole number"),
        ({"basis": gt.Polynomial(200, interactions=True)}, "Too many basis columns"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        Linear(**options).fit(X, y)
