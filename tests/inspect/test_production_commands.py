import io
import json

import numpy as np
import polars as pl
import pytest
from support import mixed_table
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app


def run(words, code=0):
    result = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = mixed_table(400)
    table = X.with_columns(y=y, z=-y)
    table[:200].write_csv("old.csv")
    table[200:].write_csv("new.csv")
    table[200:].with_columns(pl.col("heat") + 0.1).write_csv("moved.csv")
    gt.fit_table(gt.BayesianLinearRegressor(), "old.csv", "y", ignore=["z"], output="m.gt")


def test_explain_is_importance():
    new = gt.read_table("new.csv")
    expected = gt.importance(gt.load("m.gt"), new, new["y"])
    assert json.loads(run("explain m.gt new.csv --json").stdout) == expected.to_dicts()
    assert run("explain m.gt new.csv").stdout.splitlines()[1].startswith(expected["column"][0])
    assert "'crps', 'nll'" in run("explain m.gt new.csv --metric r2", 1).stderr


def test_predict_explains_each_row():
    gt.read_table("new.csv")[:5].write_csv("few.csv")
    found = pl.read_csv(io.StringIO(run("predict m.gt few.csv --explain --explain-std").stdout))
    for figure, start in ("prediction", ""), ("std", "std_"):
        parts = found.select(f"^{start}(baseline|from_.*)$")
        assert parts.width == 6
        np.testing.assert_allclose(parts.sum_horizontal(), found[figure])


def test_drift_fails_only_on_request():
    assert "No column has drifted" in run("drift m.gt new.csv --fail").stdout
    assert "'heat' has drifted" in run("drift m.gt moved.csv").stdout
    found = json.loads(run("drift m.gt moved.csv --json --fail", 3).stdout)
    assert found["drifted"] and found["columns"][0]["column"] == "heat"
    run("drift m.gt moved.csv --fail --ignore heat")


def test_recalibrate_writes_a_new_model_and_says_what_changed():
    assert "would overwrite" in run("recalibrate m.gt moved.csv -o m.gt", 1).stderr
    assert "predictions move by -" in run("recalibrate m.gt moved.csv -o n.gt").stderr
    before, after = (gt.evaluate_table(gt.load(name), "moved.csv") for name in ("m.gt", "n.gt"))
    assert before["coverage"] < 0.3 and after["coverage"] > 0.85


def test_several_targets():
    run("fit old.csv -t y -t z --model linear -o both.gt")
    assert "Choose one with --target" in run("explain both.gt new.csv", 1).stderr
    run("explain both.gt new.csv -t z")
    run("drift both.gt moved.csv --fail", 3)
    run("recalibrate both.gt moved.csv -o n.gt")
    y, z = (own.recalibration_["shift"] for own in gt.load("n.gt").targets_.values())
    assert y == pytest.approx(-z, rel=0.01) and y < -3
