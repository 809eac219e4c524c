"""Pipelines, plain Python rows and notebooks."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import covered, mixed_table, noisy_line

import giveortake as gt

Linear = gt.BayesianLinearRegressor
X, y = mixed_table(500)
X = X.drop("day", "treated").to_pandas().set_axis(np.arange(500)[::-1])
y = pd.Series(y, X.index, name="<yield>")


@pytest.fixture(scope="module")
def pipeline():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((OneHotEncoder(), ["site"]), (numbers, ["dose", "heat"]))
    return make_pipeline(columns, Linear()).fit(X[:200], y[:200])


def test_distributions_and_intervals(pipeline):
    mean, std = pipeline.predict(X, return_std=True)
    dist = gt.predict_dist(pipeline, X)
    np.testing.assert_allclose([dist.mean(), dist.std()], [mean, std])
    np.testing.assert_allclose(gt.predict_interval(pipeline, X, 0.5).T, dist.interval(0.5))
    search = GridSearchCV(pipeline, {}, scoring=gt.scorer(), cv=2).fit(X[:200], y[:200])
    np.testing.assert_allclose(gt.predict_dist(search, X).std(), std)
    with pytest.raises(ValueError, match="StandardScaler has no predict_dist"):
        gt.predict_dist(make_pipeline(StandardScaler()), X)


def test_conformal_wrapping_inside_and_outside(pipeline):
    outside = gt.ConformalRegressor(FrozenEstimator(pipeline)).fit(X[200:350], y[200:350])
    inside = make_pipeline(clone(pipeline[0]), gt.ConformalRegressor(Linear(), cv=3))
    inside.fit(X[:350], y[:350])
    for model in (outside, inside):
        assert 0.83 < covered(gt.predict_interval(model, X[350:]), y[350:]) < 0.97


def test_inspection_goes_by_the_users_columns(pipeline):
    kept = gt.explain(pipeline, X[:5])
    given = gt.explain(pipeline, X[:5], background=X[:200])
    assert kept.columns == given.columns == ["baseline", "dose", "heat", "site"]
    np.testing.assert_allclose(kept.sum_horizontal(), pipeline.predict(X[:5]))
    np.testing.assert_allclose(kept, given, atol=1e-8)
    plain = Linear().fit(X[:200], y[:200])
    piped, direct = (gt.importance(model, X[200:], y[200:]) for model in (pipeline, plain))
    assert piped["column"].equals(direct["column"])
    np.testing.assert_allclose(piped["importance"], direct["importance"], atol=0.05)
    moved = gt.drift(pipeline, X[200:].assign(dose=X["dose"] + 3))
    assert moved.filter("drifted")["column"].to_list() == ["dose"]


def test_steps_that_mix_columns():
    rows, target = noisy_line(100)
    model = make_pipeline(StandardScaler(), PCA(2), Linear()).fit(rows, target)
    assert gt.explain(model, rows[:2]).columns == ["baseline", "pca0", "pca1"]
    found = gt.explain(model, rows[:2], background=rows)
    assert found.columns == ["baseline", "x0", "x1", "x2"]
    np.testing.assert_allclose(found.sum_horizontal(), model.predict(rows[:2]))


def test_the_report(pipeline, tmp_path):
    far = X[200:].assign(dose=np.where(np.arange(300) == 7, 1100, X["dose"][200:]))
    gt.report(pipeline, far, y[200:], tmp_path / "page.html", by="site")
    page = (tmp_path / "page.html").read_text()
    for text in (
        "Predicting &lt;yield&gt;",
        "<figcaption>site<",
        "<figcaption>Row 7<",
        "from dose",
    ):
        assert text in page


@pytest.mark.parametrize("target", [y, pl.Series(y.name, y.to_numpy())])
def test_a_named_series_is_remembered(target, tmp_path):
    Linear().fit(X, target).save(tmp_path / "model.gt")
    model = gt.load(tmp_path / "model.gt")
    assert model.target_name_ == "<yield>"
    assert not hasattr(model.fit(X, y.to_numpy()), "target_name_")


def test_dicts_are_rows():
    model = Linear().fit(X.to_dict("list"), y)
    records = X[:3].to_dict("records")
    assert gt.explain(model, records).equals(gt.explain(model, X[:3]))
    assert model.predict(records[0]) == pytest.approx(model.predict(X[:1]))


def test_notebooks_show_what_was_found_as_text():
    named = X.rename(columns={"dose": "<script>alert(1)</script>"})
    assert "Predicts" not in Linear()._repr_html_()
    model = Linear().fit(named[:300], y[:300]).recalibrate(named[300:], y[300:])
    page = model._repr_mimebundle_()["text/html"]
    assert "Predicts &lt;yield&gt;" in page and "site = Oslo" in page and "Recalibrated" in page
    assert "<script>alert" not in page
    assert Linear().fit(X, {"a": y, "b": y**2})._repr_html_().count("Predicts") == 2
    dist = model.predict_dist(named)
    assert f"{dist.mean()[0]:.6g}" in dist._repr_html_()


def test_the_scorer_sees_through_a_frozen_pipeline(pipeline):
    expected = -gt.evaluate(gt.predict_dist(pipeline, X), y)["nll"]
    assert gt.scorer()(FrozenEstimator(pipeline), X, y) == expected


@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_the_name_of_a_lone_column_or_of_a_chunk_is_remembered():
    assert Linear().fit(X, y.to_frame()).target_name_ == y.name
    assert Linear().partial_fit(X, y).target_name_ == y.name


def test_conformal_groups_may_be_named():
    model = gt.ConformalRegressor(Linear(), random_state=0)
    expected = model.fit(X, y, groups=X.site).predict_interval(X, groups=X.site)
    assert np.array_equal(model.fit(X, y, groups="site").predict_interval(X), expected)
