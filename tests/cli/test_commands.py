import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import PENGUINS, mixed_table, run_python
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

FIT = "fit penguins.csv --target body_mass_g"
ADDED = ["prediction", "lower", "upper", "std", "aleatoric_std", "epistemic_std", "extrapolating"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("giveortake._families.neural.recipe.Recipe.steps", lambda *_: 80)
    shutil.copy(PENGUINS, "penguins.csv")


def run(words, code=0, **options):
    result = CliRunner().invoke(app, shlex.split(words), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


@pytest.mark.parametrize(
    "model", ["auto", "linear", "map", "kernel", "point", "gaussian", "evidential", "mixture"]
)
def test_fit_predict_evaluate(model):
    fitted = run(f"{FIT} --model {model}")
    assert "Skipped 2 row(s) without a target" in fitted.stderr
    for phrase in ("typically off by", "90% interval held for", "of the uncertainty is noise"):
        assert phrase in fitted.stdout
    assert ("sex = female" in fitted.stdout) == (model in ("linear", "map"))
    rows = list(csv.reader(run("predict model.gt penguins.csv").stdout.splitlines()))
    assert [row[:8] for row in rows] == list(csv.reader(PENGUINS.read_text().splitlines()))
    assert rows[0][8:] == ADDED
    scored = run("evaluate model.gt penguins.csv --json --by species")
    scores = json.loads(scored.stdout)
    assert scores["rmse"] < 330 and scores["segments"]["Gentoo"]["rows"] == 123
    assert "rows that the model was fitted to" in scored.stderr


def test_help_needs_no_numerical_library():
    code = "from giveortake._cli.app import app; app()"
    done = run_python(code, "fit", "--help", without=("numpy", "polars", "sklearn", "scipy"))
    assert "--target" in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit penguins.csv -t body_mas", "Did you mean 'body_mass_g'?"),
        ("fit penguins.csv -t species", "'species' must hold numbers, but holds words"),
        ("fit nowhere.csv -t y", "nowhere.csv: No such file"),
        (f"{FIT} -o ./penguins.csv", "would overwrite"),
        (f"{FIT} -o same --report same", "would overwrite"),
        (f"{FIT} -o missing/m.gt", "folder does not exist"),
        (f"{FIT} --model kernel --degree 2", "--degree does not go with --model kernel"),
        (f"{FIT} --features body_mass_g", "cannot be an input too"),
        ("predict penguins.csv penguins.csv", "not a giveortake model file"),
        ("select penguins.csv -t year --degrees a", "--degrees takes numbers"),
    ],
)
def test_a_mistake_gets_one_message(words, message):
    (line,) = run(words, code=1).stderr.splitlines()
    assert message in line
    assert Path("penguins.csv").read_bytes() == PENGUINS.read_bytes()


def test_columns_come_back_as_they_were():
    Path("t.csv").write_text(
        "code,x,std\n" + "".join(f"00{i % 3},{i}.50,{i * i}\n" for i in range(9))
    )
    run("fit t.csv -t std --model linear")
    run("predict model.gt t.csv -o model.gt", code=1)
    piped = run("predict model.gt -", input="X ;Code;std;note\n2,5;001;;n.d.\n").stdout.splitlines()
    assert piped[0].startswith("X,Code,std,note,gt_prediction,")
    assert piped[1].startswith('"2,5",001,,n.d.,') and piped[1].endswith("false")
    for name, read in (("p.parquet", pl.read_parquet), ("p.xlsx", gt.read_table)):
        run(f"predict model.gt t.csv -o {name}")
        assert read(name).row(1)[:3] == ("001", 1.5, 1)


def test_known_errors():
    Path("t.csv").write_text("x,y,err\n-1,1,0.5\n0,3,\n1,5,0.5\n")
    result = run("fit t.csv -t y --y-std err --flat")
    assert "0.3536" in result.stdout and "1 blank errors" in result.stderr


def test_a_copy_of_the_target_draws_a_warning():
    gt.read_table(PENGUINS).with_columns(kg=pl.col("body_mass_g") / 1000).write_csv("penguins.csv")
    assert "'kg' all but equals the target" in run(f"{FIT} --model linear").stderr
    assert "all but" not in run(f"{FIT} --model linear --ignore kg,year").stderr


def test_groups_and_times():
    X, y = mixed_table(90)
    X.with_columns(y=y).write_csv("t.csv")
    assert "of 45 held-out rows" in run("fit t.csv -t y --time day").stdout
    assert "day" in gt.load("model.gt").feature_names_in_
    run("fit t.csv -t y --group site")
    assert gt.load("model.gt").leaderboard_["rmse"].min() > 2  # a site's offset cannot be learnt


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--criterion loo",
        "--criterion cv --textbook --map --prior-precision 1e-4:100:7 --noise-precision 1,100,1e4",
    ],
)
def test_select(flags):
    x = np.linspace(-2, 2, 80)
    pl.DataFrame({"x": x, "y": x**3 - x + np.resize([0.1, -0.1], 80)}).write_csv("t.csv")
    result = run(f"select t.csv -t y --test t.csv --plot s.png -o m.gt {flags}")
    assert "degree 3," in result.stdout and "Test score" in result.stdout
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")
    assert gt.load("m.gt").predict([[1.0]]) == pytest.approx(0, abs=0.05)


def test_names_stay_text_in_the_terminal():
    Path("t.csv").write_text("[red]a[/red],\x1b[2Jb,y\n1,5,2\n2,3,3\n3,8,5\n4,1,4\n5,2,7\n")
    shown = run("fit t.csv -t y --model linear").stdout
    assert "[red]a[/red]" in shown and "\\x1b[2Jb" in shown


def test_segments_merge_the_spellings_that_fit_merged():
    text = Path("penguins.csv").read_text().replace("Adelie", "ADELIE", 20)
    Path("penguins.csv").write_text(text)
    assert "std error" in run(f"{FIT} --flat --features species").stdout
    scores = json.loads(run("evaluate model.gt penguins.csv --by species --json").stdout)
    assert list(scores["segments"]) == ["Adelie", "Chinstrap", "Gentoo"]
