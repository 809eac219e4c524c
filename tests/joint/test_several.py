"""Several targets: each is its own fit, and their draws correlate."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import giveortake as gt

LINEAR = gt.BayesianLinearRegressor()


def table(n, seed=0, rho=0.8):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n, 2)), columns=["u", "v"])
    noise = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], n)
    return X, pd.DataFrame({"strength": X.u + noise[:, 0], "cost": 50 - 9 * X.v + 5 * noise[:, 1]})


X, Y = table(90)
NEW, NEW_Y = table(20, 1)


@pytest.fixture(scope="module")
def model():
    return clone(LINEAR).fit(X, Y)


@pytest.mark.parametrize(
    "estimator",
    [
        LINEAR,
        gt.KernelRegressor(),
        gt.NeuralRegressor(n_members=4, max_steps=100, hidden_layer_sizes=(16,), random_state=0),
        gt.AutoRegressor(random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_each_target_is_its_own_fit_and_the_draws_correlate(estimator, tmp_path):
    clone(estimator).fit(X, Y).save(tmp_path / "model.gt")
    model, alone = gt.load(tmp_path / "model.gt"), clone(estimator).fit(X, Y["cost"])
    assert list(model.targets_) == ["strength", "cost"]
    assert_allclose(model.predict(NEW)[:, 1], alone.predict(NEW))
    assert_allclose(model.predict_dist(NEW)["cost"].std(), alone.predict_dist(NEW).std())
    assert_allclose(model.predict_interval(NEW)[:, 1], alone.predict_interval(NEW))
    assert_allclose(model.predict_total(NEW)["cost"].std(), alone.predict_total(NEW).std())
    draws = model.sample(NEW, 4000, rng=0)
    assert draws.shape == (4000, 20, 2)
    assert np.mean([np.corrcoef(row)[0, 1] for row in draws.transpose(1, 2, 0)]) == pytest.approx(
        0.8, abs=0.1
    )
    assert draws[..., 1].sum(1).std() == pytest.approx(alone.predict_total(NEW).std()[0], rel=0.05)


def test_linear_draws_have_the_textbook_kronecker_covariance():
    model = gt.BayesianLinearRegressor(prior_precision=0).fit(X, Y)
    rows = np.array([[30.0, 0.0], [20.0, 20.0]])
    design, new = (np.column_stack([np.ones(len(x)), x]) for x in (X, rows))
    by_row = new @ np.linalg.inv(design.T @ design) @ new.T + np.eye(2)
    by_row /= np.sqrt(np.outer(*[by_row.diagonal()] * 2))
    draws = model.sample({"u": rows[:, 0], "v": rows[:, 1]}, 40_000, rng=0).reshape(-1, 4)
    assert_allclose(np.corrcoef(draws.T), np.kron(by_row, model.correlation_), atol=0.015)
    residuals = Y.to_numpy() - design @ np.linalg.lstsq(design, Y)[0]
    assert model.correlation_[0, 1] == pytest.approx(np.corrcoef(residuals.T)[0, 1], abs=0.02)


@pytest.mark.parametrize("rho", [-0.7, 0.0, 0.8])
def test_limits_do_not_weaken_the_correlation(rho):
    X, Y = table(600, rho=rho)
    limits = Y.median()
    model = clone(LINEAR).fit(X, Y.clip(limits, axis=1), censored=-(limits > Y).astype(int))
    assert model.correlation_[0, 1] == pytest.approx(rho, abs=0.1)


def test_each_target_has_its_own_gaps_weights_and_errors():
    gappy, weights = Y.copy(), np.resize([1.0, 2.0], 90)
    gappy.iloc[:20, 0] = gappy.iloc[70:, 1] = np.nan
    errors = pd.DataFrame({"cost": np.full(90, 4.0), "strength": np.linspace(0.5, 1, 90)})
    model = clone(LINEAR).fit(X, gappy, weights, y_std=errors)
    alone = clone(LINEAR).fit(X[20:], Y.strength[20:], weights[20:], y_std=errors.strength[20:])
    assert_allclose(model.predict_interval(NEW)[:, 0], alone.predict_interval(NEW))
    assert model.correlation_[0, 1] == pytest.approx(0.8, abs=0.15)
    scores = gt.evaluate(model.predict_dist(X), gappy[["cost", "strength"]])
    assert scores["strength"] == pytest.approx(
        gt.evaluate(alone.predict_dist(X[20:]), Y.strength[20:])
    )
    assert model.score(X, gappy) == pytest.approx(np.mean([own["r2"] for own in scores.values()]))


def test_dask_gives_the_model_that_memory_gives():
    frame = X.join(Y.mask(Y > 60))
    lazy, names = dd.from_pandas(frame, npartitions=3), list(Y)
    model = clone(LINEAR).fit(lazy[["u", "v"]], lazy[names])
    expected = clone(LINEAR).fit(X, frame[names])
    assert_allclose(model.predict(lazy).compute(), expected.predict(X))
    assert_allclose(model.correlation_, expected.correlation_, 1e-4)


def test_targets_that_never_meet_are_drawn_apart(caplog):
    apart = Y.copy()
    apart.iloc[:45, 0] = apart.iloc[45:, 1] = np.nan
    assert clone(LINEAR).fit(X, apart).correlation_[0, 1] == 0
    assert "Only 0 held-out row(s) have both 'strength' and 'cost'" in caplog.text


def test_names_positions_and_frames(model):
    dist = model.predict_dist(NEW)
    assert dist["Cost"] is dist[1] and dist.shape == dist.mean().shape == (20, 2)
    assert_array_equal(dist.to_frame()["cost_upper"], dist.interval()[1][:, 1])
    with pytest.raises(KeyError, match="The targets are 'strength', 'cost'"):
        dist["price"]
    for same in (Y.to_numpy(), Y.to_numpy().tolist(), pl.from_pandas(Y), Y.to_dict("list")):
        assert_allclose(clone(LINEAR).fit(X, same).predict_dist(NEW)[1].mean(), dist[1].mean())
    assert cross_val_score(LINEAR, X, Y, cv=2, scoring=gt.scorer("coverage")).min() > 0.75


def test_a_refit_forgets_the_other_form():
    model = clone(LINEAR).fit(X, Y).fit(X, Y["cost"])
    assert model.predict(NEW).shape == (20,) and not hasattr(model, "targets_")
    assert not hasattr(model.fit(X, Y), "coef_")


def test_the_chance_of_two_specifications_is_the_bivariate_normal_one(tmp_path):
    model = gt.BayesianLinearRegressor(noise_precision=1.0).fit(X, Y / [1, 5])
    NEW.to_csv(tmp_path / "new.csv", index=False)
    between = {"strength": (0, None), "cost": (None, 10)}
    gt.predict_table(model, tmp_path / "new.csv", tmp_path / "out.csv", between=between)
    dist, rho = model.predict_dist(NEW), -model.correlation_[0, 1]
    ends = (dist.mean() - [0, 10]) / dist.std() * [1, -1]
    expected = stats.multivariate_normal(cov=[[1, rho], [rho, 1]]).cdf(ends)
    assert_allclose(pl.read_csv(tmp_path / "out.csv")["chance_of_all"], expected, atol=0.003)
    draws = model.sample(NEW, 20_000, rng=0)
    assert_allclose(((draws[..., 0] >= 0) & (draws[..., 1] <= 10)).mean(0), expected, atol=0.015)


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.coef_,
        lambda model: model.summary(),
        lambda model: model.sample_curves(NEW),
        lambda model: model.partial_fit(X, Y["cost"]),
        lambda model: model.invert([1.0]),
        lambda model: gt.explain(model, NEW),
        lambda model: gt.importance(model, NEW, NEW_Y),
        lambda model: gt.suggest(model, NEW),
        lambda model: gt.plot.effect(model, NEW, "u"),
        lambda model: gt.plot.coefficients(model),
    ],
)
def test_a_question_about_one_target_says_how_to_get_its_model(model, ask):
    with pytest.raises(ValueError, match=r"model\.targets_\['strength'\]"):
        ask(model)


def test_mistakes_name_their_target(model):
    with pytest.raises(ValueError, match=r"Target 'strength': .*row"):
        gt.BayesianLinearRegressor(bounds=(0, None)).fit(X, Y)
    with pytest.raises(ValueError, match="censored needs a column for each"):
        clone(LINEAR).fit(X, Y, censored=np.zeros(90))
    with pytest.raises(ValueError, match="'cost' of y must hold numbers"):
        clone(LINEAR).fit(X, Y.assign(cost="high"))
    with pytest.raises(ValueError, match="y has 'cost', 'price', but the targets are"):
        gt.evaluate(model.predict_dist(NEW), NEW_Y.set_axis(["cost", "price"], axis=1))
    with pytest.raises(TypeError, match=r"dist\['strength'\]"):
        gt.plot.calibration(model.predict_dist(NEW), NEW_Y)
    with pytest.raises(ValueError, match="1d array"):
        gt.ConformalRegressor(LINEAR).fit(X, Y)


def test_the_report_has_a_part_for_each_target(tmp_path, monkeypatch):
    monkeypatch.setattr("giveortake._report.pictures.picture", lambda *_: "")
    gappy = Y.mask(Y > 60).rename(columns={"cost": "<b>cost"})
    gt.report(clone(LINEAR).fit(X[["u"]], gappy), X[["u"]], gappy, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<h1>Predicting strength" in page and "<h1>Predicting &lt;b&gt;cost" in page
    assert f"of {gappy.count().min()} held-out rows" in page and "<b>" not in page


def test_each_target_may_have_its_own_bounds_and_step(tmp_path):
    both = gt.BayesianLinearRegressor(step={"cost": 1}, bounds={"cost": (0, None)})
    both.fit(X, Y.assign(cost=Y.cost.round())).save(tmp_path / "both.gt")
    found = [(own.bounds_, own.step_) for own in gt.load(tmp_path / "both.gt").targets_.values()]
    assert found == [(None, None), ((0, None), 1)]
    with pytest.raises(ValueError, match="no target 'price'"):
        both.set_params(step={"price": 1}).fit(X, Y)


def test_outcomes_and_weights_cannot_go_astray(model):
    dist = model.predict_dist(NEW)
    assert gt.evaluate(dist, NEW.join(NEW_Y)) == gt.evaluate(dist, NEW_Y)
    with pytest.raises(ValueError, match="but the targets are"):
        gt.evaluate(dist, NEW_Y[["cost", "strength"]].rename(columns=str.upper))
    with pytest.raises(ValueError, match="sample_weight has 25"):
        gt.evaluate(dist, NEW_Y, sample_weight=np.ones(25))
