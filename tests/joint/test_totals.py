"""Totals against closed forms, against sums of draws, and by simulation."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import giveortake as gt


def table(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.uniform(-2, 2, n), "b": rng.normal(size=n)})
    return X, np.sin(2 * X["a"].to_numpy()) + X["b"].to_numpy() + rng.normal(0, 0.7, n)


X, y = table(40, 0)
NEW = table(300, 1)[0].assign(w=np.linspace(-1, 2, 300), shop=np.resize(["z", "k", None], 300))


@pytest.fixture(scope="module")
def skewed():
    return gt.AutoRegressor(target_transform="log", random_state=0).fit(X, np.exp(y / 2))


def test_the_linear_total_is_the_textbook_student_t():
    model = gt.BayesianLinearRegressor(prior_precision=0).fit(X, y)
    design = np.column_stack([np.ones(40), X])
    coefficients, squares = np.linalg.lstsq(design, y)[:2]
    total = model.predict_total(NEW, weights="w", by="shop")
    for at, rows in enumerate([NEW[NEW.shop == "k"], NEW[NEW.shop == "z"], NEW[NEW.shop.isna()]]):
        summed = rows.w @ np.column_stack([np.ones(100), rows[["a", "b"]]])
        parts = np.array([rows.w @ rows.w, summed @ np.linalg.solve(design.T @ design, summed)])
        parts *= squares / 37
        expected = stats.t(37, summed @ coefficients, np.sqrt(parts.sum()))
        assert_allclose(np.array(total.interval(0.9))[:, at], expected.interval(0.9), 1e-8)
        found = total.aleatoric_std()[at], total.epistemic_std()[at]
        assert_allclose(np.square(found), parts * 37 / 35, 1e-8)


def test_a_skewed_total_is_that_of_the_draws(skewed):
    for rows in (NEW[:3], NEW):
        sums = skewed.sample(rows, 10_000, rng=0).sum(1)
        total = skewed.predict_total(rows)
        assert total.mean()[0] == pytest.approx(skewed.predict(rows).sum())
        assert_allclose(total.cdf(np.quantile(sums, [0.05, 0.5, 0.95])), [0.05, 0.5, 0.95], 0, 0.02)


def test_ignorance_cancels_between_two_equal_scenarios(skewed):
    twice, signs = pd.concat([NEW, NEW]), np.repeat([1, -1], 300)
    difference, total = skewed.predict_total(twice, signs), skewed.predict_total(twice)
    assert abs(difference.mean()[0]) < 1e-8
    assert difference.epistemic_std()[0] < 0.1 * total.epistemic_std()[0]


def test_a_mean_is_the_total_over_the_weights(skewed):
    total, mean = skewed.predict_total(NEW, "w"), skewed.predict_total(NEW, "w", mean=True)
    assert_allclose(np.array(mean.interval(0.9)) * NEW.w.sum(), total.interval(0.9), 1e-6)
    with pytest.raises(ValueError, match="add up to 0"):
        skewed.predict_total(NEW[:2], [1, -1], mean=True)


def test_a_total_of_counts_is_a_count():
    model = gt.KernelRegressor(bounds=(0, None), step=1).fit(X, np.maximum(y.round(), 0))
    ends = np.array(model.predict_total(NEW[:2]).interval(0.99))
    assert ends.min() == 0 and not np.any(ends % 1)


def test_dask_and_any_order_give_the_same(skewed):
    expected = skewed.predict_total(NEW, "w", "shop").interval(0.9)
    for rows in (dd.from_pandas(NEW, npartitions=9), NEW[::-1]):
        assert_allclose(skewed.predict_total(rows, "w", "shop").interval(0.9), expected, 1e-6)


def test_totals_hold_where_independent_draws_do_not():
    held = []
    for seed in range(200):
        rows, target = table(330, seed)
        model = gt.BayesianLinearRegressor(basis=gt.Spline(5)).fit(rows[:30], target[:30])
        truth, dist = target[30:].sum(), model.predict_dist(rows[30:])
        alone = abs(truth - dist.mean().sum()) < 1.645 * np.sqrt(dist.var().sum())
        held.append([abs(model.predict_total(rows[30:]).cdf(truth)[0] - 0.5) < 0.45, alone])
    joint, alone = np.mean(held, axis=0)
    assert joint == pytest.approx(0.9, abs=3 * np.sqrt(0.9 * 0.1 / 200)) and alone < 0.6


def test_a_blend_knows_the_mean_about_as_well_as_its_rows_fix_it():
    model = gt.AutoRegressor(random_state=0).fit(X, y)
    rows = table(4000, 2)[0]
    expected = np.sqrt(model.predict_dist(rows).var().mean() / len(y))
    assert 0.85 < model.predict_total(rows, mean=True).epistemic_std()[0] / expected < 1.35


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"by": "shp"}, "Did you mean"),
        ({"by": [1]}, "one value for each"),
        ({"weights": [1]}, "300"),
    ],
)
def test_mistakes_are_named(skewed, given, message):
    with pytest.raises(ValueError, match=message):
        skewed.predict_total(NEW, **given)


@pytest.mark.parametrize(
    ("options", "ends"),
    [({}, [2, 10]), ({"mean": True}, [1, 5]), ({"weights": [1, -2]}, [-9, 3])],
)
def test_a_total_of_ratings_is_one_that_can_happen(options, ends):
    ratings = np.clip(np.round(3 + 2 * np.random.default_rng(0).normal(size=len(X))), 1, 5)
    model = gt.BayesianLinearRegressor(bounds=(1, 5), step=1).fit(X, ratings)
    total = model.predict_total(NEW[:2], **options)
    draws = total.sample(5000, rng=0)
    assert [draws.min(), draws.max()] == np.ravel(total.interval(0.9999)).tolist() == ends
    assert (total.cdf(ends[1]), total.sf(ends[0] - 0.01)) == (1, 1)
    if "mean" not in options:
        assert total.pmf(np.arange(-20, 20)[:, None]).sum() == pytest.approx(1)


@pytest.mark.parametrize("labels", [pd.Categorical([10, 9]), np.array([1, 0]) + 2**60])
def test_segments_named_by_a_column_keep_their_order_and_digits(labels):
    model, rows = gt.BayesianLinearRegressor().fit(X, y), NEW[:2].assign(key=labels)
    assert_allclose(model.predict_total(rows, by="key").mean(), model.predict(rows)[::-1])
