"""`notes_`: what a fit inferred and left out, wherever the model goes."""

import html

import numpy as np
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError
from support import ROOT, run_python
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

rng = np.random.default_rng(0)
x = rng.uniform(0, 3, 40)
X = pl.DataFrame({"x": x, "<b>row</b> id": np.arange(40)})
COUNTS = np.where(np.arange(40) == 7, -999, rng.poisson(x))


@pytest.fixture(scope="module")
def model():
    return gt.AutoRegressor(random_state=0).fit(X, COUNTS)


def having(notes, words):
    return [note for note in notes if words in note]


def test_each_inference_has_one_line_with_its_remedy(model):
    for words, remedy in (
        ("an identifier", "--features"),
        ("a whole number, and at least 0", "--step and --bounds"),
        ("like a slip in row(s) 7.", "robust=False"),
    ):
        (note,) = having(model.notes_, words)
        assert remedy in note and "\n" not in note


def test_they_show_as_text_in_a_notebook_and_in_the_report(model, tmp_path):
    gt.report(model, X, COUNTS, tmp_path / "r.html")
    for page in model._repr_html_(), (tmp_path / "r.html").read_text():
        assert "<b>row" not in page
        assert [html.unescape(page).count(note) for note in model.notes_] == [1] * len(model.notes_)


def test_plain_python_shows_a_dropped_column_and_a_dropped_row():
    code = """
import giveortake as gt, numpy as np
x = np.linspace(0, 9, 30)
gt.AutoRegressor().fit({"x": x, "index": np.arange(30) * 3}, np.where(x == 9, -999, np.sin(x)))
"""
    column, row = run_python(code).stderr.splitlines()
    assert "'index' is left out" in column and "like a slip in row(s) 29." in row


def test_the_command_saves_the_lines_that_it_prints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.with_columns(y=pl.Series([None, *COUNTS[1:].tolist()])).write_csv("t.csv")
    output = CliRunner().invoke(app, ["fit", "t.csv", "-t", "y"]).output
    notes = gt.load("model.gt").notes_
    assert having(notes, "Skipped 1 row") and having(notes, "Read t.csv")
    assert having(notes, "like a slip") == having(notes, "like a slip in row(s) 9.") != []
    assert output.splitlines()[: len(notes)] == notes


def test_several_targets_name_their_own():
    y = {"faults": np.abs(COUNTS) % 9, "heat": np.where(x > 2.8, np.nan, x - 9 + rng.random(40))}
    model = gt.AutoRegressor(random_state=0).fit(X, y)
    assert having(model.notes_, "identifier")[0].startswith("Column")
    assert having(model.notes_, "whole number")[0].startswith("Target 'faults': ")
    assert having(model.notes_, "gap(s)")[0].startswith("Target 'heat': ")
    assert not having(model.targets_["heat"].notes_, "whole number")


def test_later_steps_add_to_them(model):
    fixed = model.recalibrate(X, x - 1)
    assert fixed.notes_[: len(model.notes_)] == model.notes_
    assert having(fixed.notes_, "no longer") and not having(model.notes_, "no longer")
    linear = gt.BayesianLinearRegressor().partial_fit(X[:20], x[:20]).partial_fit(X[20:], x[20:])
    assert len(having(linear.notes_, "identifier")) == 1


def test_an_old_file_has_none_and_an_unfitted_model_says_so():
    assert gt.load(ROOT / "tests" / "fixtures" / "format-2" / "count.gt").notes_ == []
    with pytest.raises(NotFittedError):
        gt.KernelRegressor().notes_  # noqa: B018


def test_a_conformal_model_counts_rows_as_they_were_given():
    model = gt.ConformalRegressor(gt.BayesianLinearRegressor(), cv=5, random_state=1)
    (note,) = having(model.fit(X, COUNTS).notes_, "like a slip")
    assert "slip in row(s) 7." in note
