"""Random effects against published fits, dense formulas and simulation."""

import logging

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from support import covered, reference

import giveortake as gt
from giveortake import BayesianLinearRegressor as Linear
from giveortake._estimators.base import predictor_of


def schools(seed=0, n_schools=5, rows=6):
    """Three classes in each school, four crossed raters, and slopes for each school."""
    rng = np.random.default_rng(seed)
    room = rng.permutation(np.repeat(np.arange(3 * n_schools), rows))
    school, rater = room // 3, rng.integers(0, 4, len(room))
    x = rng.uniform(1000, 1010, len(room))
    slopes = rng.normal(2, 0.8, n_schools)
    y = 50 + rng.normal(0, 4, n_schools)[school] + slopes[school] * (x - 1003)
    y += rng.normal(0, 3, 3 * n_schools)[room] + rng.normal(0, 2, 4)[rater]
    columns = {"x": x, "school": school, "room": room, "letter": room % 3, "rater": rater}
    return pl.DataFrame(columns), y + rng.normal(0, 1, len(room))


def subjects(seed, n_groups=8, rows=5):
    rng = np.random.default_rng(seed)
    group, x = np.repeat(np.arange(n_groups), rows), rng.uniform(0, 4, n_groups * rows)
    y = 10 + x + rng.normal(0, 2, n_groups)[group] + rng.normal(0, 1, len(x))
    return pl.DataFrame({"x": x, "subject": group}), y


@pytest.mark.parametrize(("prior", "tolerance"), [(0, 1e-3), (None, 3e-3)])
def test_sleepstudy(prior, tolerance):
    table = pl.read_csv(reference("lab") / "sleepstudy.csv")
    model = Linear(random={"Subject": ["Days"]}, prior_precision=prior)
    model.fit(table.drop("Reaction"), table["Reaction"])
    found = [model.intercept_, model.intercept_std_, *model.coef_, *model.coef_std_]
    assert_allclose([*found, model.noise_std_], [251.405, 6.825, 10.467, 1.546, 25.592], tolerance)
    assert model.random_std_ == pytest.approx({"Subject": 24.741, "Subject:Days": 5.922}, 1e-3)
    slope = model.summary().row(1, named=True)
    assert (slope["upper"] - slope["estimate"]) / slope["std_error"] == pytest.approx(
        stats.t.ppf(0.975, 17), 0.01
    )
    first = model.random_effects_.filter(pl.col("group") == "308")
    assert_allclose(first["estimate"], [2.259, 9.199], atol=10 * tolerance)


def test_penicillin():
    table = pl.read_csv(reference("lab") / "Penicillin.csv")
    model = Linear(random=["plate", "sample"]).fit(table.drop("diameter"), table["diameter"])
    found = [model.intercept_, model.intercept_std_, model.noise_std_]
    assert_allclose(found, [22.972, 0.809, 0.550], 1e-3)
    assert model.random_std_ == pytest.approx({"plate": 0.847, "sample": 1.932}, 1e-3)
    assert len(model.coef_) == 0


def dense_covariance(X, school, room, rater):
    """Of the random part. `school` is the covariance of its intercept and slope."""
    same = {name: np.equal.outer(*[X[name].to_numpy()] * 2) for name in X.columns}
    z = np.column_stack([np.ones(len(X)), X["x"] - 1005])
    return same["school"] * (z @ school @ z.T) + same["room"] * room + same["rater"] * rater


def test_nested_and_crossed_effects_equal_the_dense_model():
    X, y = schools()
    X = X.drop("letter")
    model = Linear(random={"school": ["x"], "room": [], "rater": []}, prior_precision=0).fit(X, y)
    design = np.column_stack([np.ones(len(y)), X["x"] - 1005])

    def parts(point):
        root = np.array([[point[0], 0], [point[1], point[2]]])
        return root @ root.T, point[3] ** 2, point[4] ** 2

    def restricted(point):
        whole = dense_covariance(X, *parts(point)) + point[5] ** 2 * np.eye(len(y))
        both = np.linalg.solve(whole, np.column_stack([design, y]))
        information, pull = design.T @ both[:, :2], design.T @ both[:, 2]
        misfit = y @ both[:, 2] - pull @ np.linalg.solve(information, pull)
        return np.linalg.slogdet(whole)[1] + np.linalg.slogdet(information)[1] + misfit

    best = optimize.minimize(restricted, [4, 0, 1, 3, 2, 1]).x
    found = [model.random_std_[key] for key in ("school:x", "room", "rater")]
    assert_allclose(found, [np.hypot(*best[1:3]), abs(best[3]), abs(best[4])], 2e-3)

    # Known rooms, a new room of a known school, a new school, and a new rater.
    new = pl.DataFrame(
        {"x": [1001.0, 1012, 1004, 1009, 1002, 1006], "school": [0, 0, 0, 0, 9, 9]}
        | {"room": [0, 1, 77, 77, 88, 89], "rater": [0, 1, 1, 7, 7, 0]}
    )
    rows = pl.concat([X, new])
    fixed = np.column_stack([np.ones(len(rows)), rows["x"] - 1005])
    prior, n = dense_covariance(rows, *parts(best)) + 1e7 * fixed @ fixed.T, len(y)
    gain = np.linalg.solve(prior[:n, :n] + best[5] ** 2 * np.eye(n), prior[:n, n:]).T
    expected = prior[n:, n:] - gain @ prior[:n, n:]
    assert_allclose(model.predict(new), gain @ y, 1e-4)
    predictor = predictor_of(model)
    dense, grouped = predictor.shared(predictor.read(new))
    together = dense @ dense.T + sum(np.equal.outer(k, k) * (own @ own.T) for k, own in grouped)
    assert_allclose(together, expected, rtol=5e-3, atol=5e-3)
    assert_allclose(model.predict_dist(new).scale ** 2, np.diag(expected) + best[5] ** 2, 5e-3)


def test_labels_that_repeat_across_outer_groups(caplog):
    X, y = schools(n_schools=12)
    unique = Linear(random={"school": ["x"], "room": []}).fit(X.select("x", "school", "room"), y)
    X = X.select("x", "school", "letter")
    said = Linear(random={"school": ["x"], "school/letter": []})
    with caplog.at_level(logging.INFO):
        found = Linear(random={"letter": [], "school": ["x"]}).fit(X, y)
    assert "'letter+school' to cross" in caplog.text
    for model in (found, Linear(random={"school/letter": []}).fit(X, y)):
        assert "school/letter" in model.random_std_
    assert found.random_std_["school/letter"] == pytest.approx(unique.random_std_["room"], 1e-3)
    assert "3/2" in said.fit(X, y).random_effects_["group"]
    assert set(Linear(random="letter+school").fit(X, y).random_std_) == {"letter", "school"}


def test_a_known_group_says_which_group_it_lies_in():
    X, y = schools()
    X = X.select("x", "school", "room")
    model = Linear(random=["school", "room"]).fit(X, y)
    assert_allclose(model.predict_interval(X.drop("school")), model.predict_interval(X))
    moved = {"x": 1004.0, "school": 4, "room": [0, 99]}
    assert_allclose(*model.predict_interval(moved))


def test_held_out_rows_are_refits():
    X, y = subjects(0)
    model = Linear(random="subject", prior_precision=0).fit(X, y)
    refit = Linear(random="subject", prior_precision=0).fit(X[5:], y[5:])
    held = model.held_out_.dist[:5]
    assert_allclose(
        [held.loc, held.scale], [refit.predict(X[:5]), refit.predict_dist(X[:5]).scale], 1e-3
    )
    refit = Linear(random="subject", prior_precision=0).fit(X[1:], y[1:])
    assert model.held_out_known_.dist.loc[0] == pytest.approx(refit.predict(X[:1])[0], abs=0.05)


@pytest.mark.slow
def test_intervals_hold_for_new_and_known_subjects_and_the_spread():
    shares = []
    for seed in range(60):
        X, y = subjects(seed, 28, 7)
        train = (X["subject"].to_numpy() < 8) & (np.arange(len(y)) % 7 < 4)
        known = (X["subject"].to_numpy() < 8) & ~train
        model = Linear(random="subject").fit(X.filter(train), y[train])
        held = [
            covered(model.predict_interval(X.filter(r)), y[r]) for r in (known, ~known & ~train)
        ]
        *_, lower, upper = model.summary(0.9).row(-1)
        shares.append([*held, lower < 2 < upper])
    assert_allclose(np.mean(shares, 0)[:2], 0.9, atol=0.035)
    assert np.mean(shares, 0)[2] > 0.8


def test_new_and_absent_subjects_get_the_spread_as_ignorance():
    X, y = subjects(1, 30)
    model = Linear(random="subject").fit(X, y)
    dist = model.predict_dist({"x": 2.0, "subject": [3, 99, None]})
    assert dist.epistemic_std()[0] < 0.6 < model.random_std_["subject"] < dist.epistemic_std()[1]
    assert_allclose(
        model.predict_interval({"x": 2.0}), model.predict_interval({"x": 2.0, "subject": 99})
    )
    curves = model.sample_curves({"x": 2.0, "subject": [99, 99, 98, None, None]}, 2000, rng=0)
    assert_allclose(np.corrcoef(curves.T)[[0, 0, 3], [1, 2, 4]], [1, 0, 0], atol=0.12)


def test_units_weights_and_saving(tmp_path):
    X, y = schools()
    X, options = X.select("x", "school", "rater"), {"random": {"school": "x", "school+rater": []}}
    weights = np.resize([0, 1, 3], len(y))
    model = Linear(**options).fit(X, y, weights)
    rows, moved = np.repeat(np.arange(len(y)), weights), X.with_columns(x=pl.col("x") * 2.54 - 9)
    other = Linear(**options).fit(moved[rows], y[rows] * 1e4)
    assert_allclose(other.predict_interval(moved), model.predict_interval(X) * 1e4, 1e-4)
    model.save(tmp_path / "model.gt")
    loaded = gt.load(tmp_path / "model.gt")
    assert_allclose(loaded.predict_interval(X), model.predict_interval(X))
    assert loaded.summary().equals(model.summary())
    assert loaded.random_effects_.equals(model.random_effects_)


def test_known_errors_make_a_meta_analysis():
    rng = np.random.default_rng(0)
    errors, study = rng.uniform(0.2, 1.5, 60), np.arange(60) // 3
    y = 5 + rng.normal(size=20)[study] + rng.normal(0, np.hypot(errors, 0.7))

    def restricted(point):
        whole = np.diag(errors**2 + point[0] ** 2) + np.equal.outer(study, study) * point[1] ** 2
        inverse = np.linalg.inv(whole)
        misfit = y @ inverse @ y - (inverse @ y).sum() ** 2 / inverse.sum()
        return np.linalg.slogdet(whole)[1] + np.log(inverse.sum()) + misfit

    model = Linear(random="study").fit({"study": study}, y, y_std=errors)
    best = np.abs(optimize.minimize(restricted, [1, 1]).x)
    assert_allclose([model.scatter_std_, model.random_std_["study"]], best, 0.01)


def test_censored_and_wild_rows_of_subjects():
    X, y = subjects(2, 80, 6)
    clean = Linear(random="subject").fit(X, y)
    limit = np.quantile(y, 0.4)
    cut = Linear(random="subject").fit(X, np.maximum(y, limit), censored=-1 * (y < limit))
    wild = Linear(random="subject", robust=True).fit(X, np.where(np.arange(480) == 7, -999, y))
    assert wild.outliers_.tolist() == [7]
    for model in (cut, wild):
        assert_allclose(model.coef_, clean.coef_, 0.06)
        assert_allclose(model.random_std_["subject"], clean.random_std_["subject"], 0.1)
        assert 0.86 < covered(np.transpose(model.held_out_known_.dist.interval(0.9)), y) < 0.94


@pytest.mark.parametrize(
    ("random", "message"),
    [
        ("subjct", "Did you mean 'subject'"),
        ([], "names no column"),
        (1.5, "random takes a column"),
        ({"subject": ["subject"]}, "cannot both"),
        ({"subject": ["one"]}, "cannot have a slope"),
        ("one", "two groups or more"),
        ("x", "of its own"),
        ("gappy", "is empty in 1 row"),
        (["subject", "twin"], "group the rows alike"),
    ],
)
def test_bad_groupings(random, message):
    X, y = subjects(0)
    gappy = pl.Series([None, *X["subject"][1:]])
    with pytest.raises(ValueError, match=message):
        Linear(random=random).fit(X.with_columns(one=1, gappy=gappy, twin=pl.col("subject")), y)


def test_a_column_of_subjects_draws_a_hint(caplog):
    with caplog.at_level(logging.INFO):
        Linear().fit(*subjects(0))
    assert "--random" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_a_spread_of_yes_or_no_starts_where_its_exact_profile_does(seed):
    rng, groups = np.random.default_rng(seed), np.arange(600) // 6
    y = 1.0 * (1.5 * rng.normal(size=100)[groups] + rng.normal(size=600) > 0)
    yeses, (nodes, weights) = np.bincount(groups, y)[:, None], special.roots_hermitenorm(120)

    def profile(spread):
        def loss(level):
            chances = special.ndtr(level + spread * nodes)
            return -np.log(chances**yeses * (1 - chances) ** (6 - yeses) @ weights).sum()

        return optimize.minimize_scalar(loss).fun

    best = optimize.minimize_scalar(profile, bounds=(0.1, 6))
    lower = optimize.brentq(lambda spread: profile(spread) - best.fun - 1.92, 0.05, best.x)
    model = gt.BayesianLinearRegressor(random="g", bounds=(0, 1), step=1)
    model.fit(pl.DataFrame({"g": groups, "x": np.tile([0.0, 1.0], 300)}), y)
    assert model.summary()["lower"][-1] == pytest.approx(lower, rel=0.025)
