import io
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from trial import trial
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

ROWS, FORMULA = trial(), "y ~ drug * sex + visit + (1 | subject)"


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def table(line):
    return pl.read_csv(io.StringIO(run(line).stdout))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.write_csv("trial.csv")


def test_two_commands_give_what_python_does():
    fitted = run(f"fit trial.csv --formula '{FORMULA}' --report r.html")
    model = gt.FormulaRegressor(FORMULA).fit(ROWS)
    assert "does not use 'age', 'site', 'rater'" in fitted.stderr
    assert f"{model.anova()['f'][-1]:.4g}" in fitted.stdout
    shown = run("compare model.gt drug --reference a --by sex -o found.csv").stdout
    assert "as in Dunnett's test" in shown
    assert_frame_equal(pl.read_csv("found.csv"), model.compare("drug", "a", "sex"))
    asked = ["-intercept / visit", "drug[b] + drug[b]:sex[m]"]
    found = table(f"derive model.gt {shlex.join(asked)} -o -")
    assert found["expression"][0] == "'" + asked[0]  # so that a spreadsheet does not run it
    assert_frame_equal(found.drop("expression"), model.derive(asked).drop("expression"))
    for flags, options in {
        "--of mean --side upper": {"of": "mean", "side": "upper"},
        "--confidence 0.95": {"confidence": 0.95},
        "--side lower": {"side": "lower"},
    }.items():
        found = table(f"predict model.gt trial.csv {flags}")["lower", "upper"]
        assert_allclose(found, model.predict_interval(ROWS, **options), 1e-6)
    page = Path("r.html").read_text()
    assert "A test of each term" in page and "How the levels of drug differ" in page
    assert f"{model.compare('drug', by='sex')['upper'][0]:.4g}" in page


def test_a_shelf_life_for_each_level_needs_no_table():
    run("fit trial.csv --formula 'y ~ drug * visit'")
    found = table("invert model.gt --value 35 --of mean --side lower --coverage 0.95")
    levels = {"drug": list("abcd")}
    expected = gt.load("model.gt").invert(35, 0.95, X=levels, of="mean", side="lower")
    assert found["drug"].to_list() == levels["drug"]
    assert_allclose(found["estimate", "lower"], expected["estimate", "lower"])
    assert "--value" in run("invert model.gt", 1).stderr


def test_a_file_of_one_column():
    ROWS.select("y").write_csv("one.csv")
    run("fit one.csv --formula 'y ~ 1' --report r.html")
    assert_allclose(table("predict model.gt one.csv")["prediction"], ROWS["y"].mean())


def test_a_streamed_file_gives_the_same_fit(monkeypatch):
    formula = "y ~ drug * poly(age, 2) + (1 | subject)"
    whole = gt.fit_table(gt.FormulaRegressor(formula), "trial.csv")
    monkeypatch.setattr("giveortake._jobs.fit.MEMORY_ROWS", 20)
    streamed = gt.fit_table(gt.FormulaRegressor(formula), "trial.csv")
    assert_allclose(streamed.predict_interval(ROWS), whole.predict_interval(ROWS), 1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--formula 'y ~ drug' --target age", "--target is 'age'"),
        ("--formula '~ drug'", "--target"),
        ("--formula 'y ~ drug' --ignore drug", "is in the formula"),
        ("--formula 'y ~ drug' --random subject", "(1 | group)"),
        ("--formula 'y ~ drug' --model kernel", "--formula does not go with"),
        ("--formula 'y ~ age' --curve line", "--formula does not go with"),
        ("", "--target"),
    ],
)
def test_flags_that_contradict_the_formula(flags, message):
    assert message in run(f"fit trial.csv {flags}", 1).stderr


def test_several_targets_share_a_right_side():
    run("fit trial.csv --formula '~ . - rater - site - subject' -t y -t age")
    found = table("compare model.gt drug -t age -o -")
    expected = gt.FormulaRegressor("age ~ visit + drug + sex").fit(ROWS).compare("drug")
    assert_frame_equal(found, expected)


def test_a_formula_in_a_model_file_is_only_data():
    model = gt.FormulaRegressor("y ~ log(age)").fit(ROWS)
    model.formula = "y ~ __import__('os').mkdir('made')"
    model.save("m.gt")
    assert np.isfinite(gt.load("m.gt").predict(ROWS)).all()
    assert not Path("made").exists()
