"""Bounds, steps, limits of detection, slips and subjects, from files."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 60)
y = (2 * x + rng.normal(0, 2, 60) + 6).round(2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(words, fails=False, **columns):
    if columns:
        pl.DataFrame(columns).write_csv("t.csv")
    result = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert result.exit_code == fails, result.output
    return result.output


def test_typed_limits_and_a_column_of_flags_give_one_model():
    low = y < 13
    typed = np.where(low, "<13", y.astype(str))
    assert f"{low.sum()} are known only to lie below" in run("fit t.csv -t y", x=x, y=typed)
    first = gt.load("model.gt").predict_interval({"x": x})
    assert np.mean((first[low, 0] <= y[low]) & (y[low] <= first[low, 1])) > 0.7
    printed = run("evaluate model.gt t.csv --json --report r.html")
    scores = json.loads(printed[printed.index("{") :])
    assert scores["rows"] == 60 and scores["coverage"] > 0.8
    flags = np.where(low, "<", "")
    run("fit t.csv -t y --censored flag --report r.html", x=x, y=np.maximum(y, 13), flag=flags)
    assert np.array_equal(gt.load("model.gt").predict_interval({"x": x}), first)
    output = run("fit t.csv -t y --censored flag", True, x=x, y=y, flag=["0", "maybe"] * 30)
    assert "Row 3, column 'flag': 'maybe' names no side" in output


def test_bounds_and_steps_are_said_and_overridden():
    counts = rng.poisson(x / 3)
    assert "a whole number, and at least 0" in run("fit t.csv -t y", x=x, y=counts)
    assert "taken to be" not in run("fit t.csv -t y --bounds none --step none")
    assert gt.load("model.gt").step_ is None
    row = np.argmax(counts > 2) + 2
    assert f"at most 2, but y is {counts[row - 2]} at row {row}." in run(
        "fit t.csv -t y --bounds :2", fails=True
    )
    assert "LOW:HIGH" in run("fit t.csv -t y --bounds 0", fails=True)


@pytest.mark.parametrize(("flag", "scale"), [("--log", "log"), ("--no-log", None)])
def test_the_scale_can_be_given(flag, scale):
    run(f"fit t.csv -t y {flag}", x=x, y=y if scale else np.exp(y / 4))
    assert gt.load("model.gt").target_transform_ == scale


def test_a_target_of_words_is_refused():
    assert "no classification" in run("fit t.csv -t y", True, x=x, y=["low", "high"] * 30)


def test_a_model_never_replaces_an_earlier_table(folder):
    (folder / "results.csv").write_text("kept")
    assert "such as model.gt" in run("fit t.csv -t y -o results.csv", True, x=x, y=y)
    assert (folder / "results.csv").read_text() == "kept"


def test_a_slip_is_named_by_its_row_in_the_file(folder):
    cells = [None, *y[1:20], -999.0, *y[21:]]
    assert "like a slip in row(s) 22." in run("fit t.csv -t y --report r.html", x=x, y=cells)
    assert "like a slip in row(s) 22." in (folder / "r.html").read_text()
    assert gt.load("model.gt").outliers_.tolist() == [20]
    assert "slip" not in run("fit t.csv -t y --no-robust")


def test_known_and_new_subjects_are_both_served():
    who = np.arange(60) % 10
    level = np.linspace(-40, 40, 10)
    output = run("fit t.csv -t y --group who", x=x, who=who + 300, y=y + level[who])
    assert "describe a new who" in output and "known who" in output
    dist = gt.load("model.gt").predict_dist({"x": 5.0, "who": [300, 309, 999, None]})
    assert dist.mean()[:2] == pytest.approx([-24, 56], abs=4)
    assert dist.std()[2] == dist.std()[3] > 5 * dist.std()[0]
    assert "no column 'who'" in run("predict model.gt t.csv -o p.csv", x=x)


def test_a_report_that_fails_leaves_the_old_model(folder, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    (folder / "model.gt").write_text("old")
    assert "r.html" in run("fit t.csv -t y --model linear --report r.pdf", True, x=x, y=y)
    monkeypatch.setattr("giveortake._report.page.render", fail)
    run("fit t.csv -t y --model linear --report r.html", fails=True)
    assert (folder / "model.gt").read_text() == "old"


def test_no_repeated_flag_is_dropped_in_silence():
    assert "select takes one --target" in run("select t.csv -t x -t y", True, x=x, y=y)
    output = run("fit t.csv -t y --degree 1 --degree 2")
    assert "--degree is given more than once" in output and "x^2" in output
