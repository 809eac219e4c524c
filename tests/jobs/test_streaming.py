"""Tables past memory, with the sizes at which streaming starts made small."""

import logging

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import mixed_table

import giveortake as gt

X, y = mixed_table(6000)
NEW, NEW_Y = mixed_table(1000, seed=1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The rows, sorted by their target, in files of both kinds."""
    for name, size in {
        "_tables.layout.CHUNK_CELLS": 3000,
        "_tables.source._PARQUET_CELLS": 8000,
        "_jobs.fit.MEMORY_ROWS": 1000,
        "_data.training.MEMORY_ROWS": 1000,
        "_data.training._SAMPLE_ROWS": 900,
        "_families.neural.batches._FILE_ROWS": 1000,
        "_families.neural.recipe.Recipe.steps": lambda *_: 200,
    }.items():
        monkeypatch.setattr(f"giveortake.{name}", size)
    table, folder = X.with_columns(y=y).sort("y"), tmp_path / "table"
    folder.mkdir()
    table[:2500].write_parquet(folder / "a.parquet")
    pl.concat([table[2500:], X[:7]], how="diagonal").write_csv(folder / "b.csv")
    return folder


def test_the_linear_model_is_exact(folder, tmp_path, caplog):
    options = {"basis": gt.Polynomial(3)}
    model = gt.fit_table(
        gt.BayesianLinearRegressor(**options), folder, "y", report=tmp_path / "r.html"
    )
    whole = gt.BayesianLinearRegressor(**options).fit(X, y)
    assert_allclose(model.predict_interval(NEW), whole.predict_interval(NEW), 1e-9)
    assert model.n_rows_ == 6000 and "Skipped 7 row" in caplog.text
    scores = gt.evaluate_table(model, folder, by="site")
    expected = gt.evaluate(whole.predict_dist(X), y)
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    oslo = (X["site"] == "Oslo").to_numpy()
    assert scores["segments"]["Oslo"]["nll"] == pytest.approx(
        -whole.predict_dist(X).logpdf(y)[oslo].mean()
    )


@pytest.mark.parametrize(
    "model",
    [gt.NeuralRegressor(random_state=0), gt.AutoRegressor(random_state=0), gt.KernelRegressor()],
)
def test_a_sorted_file_trains_well(folder, model, caplog):
    with caplog.at_level(logging.INFO, "giveortake"):
        gt.fit_table(model, folder, "y")
    scores = gt.evaluate(model.predict_dist(NEW), NEW_Y)
    assert scores["rmse"] < 0.84  # the noise and the gaps alone give 0.77
    assert 0.85 < scores["coverage"] < 0.95
    assert ("fitted to a sample of" in caplog.text) == isinstance(model, gt.AutoRegressor)


def test_groups_in_a_large_table_use_a_sample_and_say_so(folder, caplog):
    model = gt.fit_table(gt.NeuralRegressor(n_members=2), folder, "y", groups="day")
    assert "a sample of 1000" in caplog.text
    assert "day" not in model.feature_names_in_


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_predictions_keep_every_row_in_order(folder, tmp_path, name):
    model = gt.BayesianLinearRegressor().fit(X, y)
    for part in ("a.parquet", "b.csv"):
        gt.predict_table(model, folder / part, tmp_path / name)
        expected = model.predict(gt.read_table(folder / part))
        assert_allclose(gt.read_table(tmp_path / name)["prediction"], expected)
    gt.predict_table(model, folder, tmp_path / name)
    assert_allclose(gt.read_table(tmp_path / name)["y"][:6000], np.sort(y))


def test_a_bad_file_midway_is_named_and_harms_nothing(folder, tmp_path):
    with (folder / "b.csv").open("a") as file:
        file.write("12 kg,0.3,Bern,true,2024-01-01,40\n")
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(ValueError, match=r"b\.csv: Row 3509, column 'dose'"):
        gt.predict_table(gt.BayesianLinearRegressor().fit(X, y), folder, tmp_path / "out.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "table"]
    assert (tmp_path / "out.csv").read_text() == "old"
