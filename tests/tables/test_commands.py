"""Awkward files through the command line."""

import datetime as dt
import errno
import io
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import reference
from typer.testing import CliRunner

import giveortake as gt
from giveortake.__main__ import main
from giveortake._cli.app import app
from giveortake._cli.terminal import is_closed_pipe

FILES = {
    "pandas_index.parquet": ("y", "x", 0.65, None, "index left out"),
    "elapsed_hms.csv": ("od", "Time", 0.002 / 60, 24, "in seconds"),
    "elapsed_time_cells.xlsx": ("od", "Time", 0.002 / 60, 24, "in seconds"),
    "ditto_marks.tsv": ("y", "x", 2, 12, "ditto marks"),
    "footer_notes.csv": ("signal", "dose", 2, 12, "notes from row 15"),
    "footer_notes_numeric_first.xlsx": ("signal", "dose", 2, 12, "notes from row 15"),
    "comment_prose.dat": ("length", "load", 2, 12, "header in row 5"),
    "comment_quote.csv": ("y", "x", 2, 12, "header in row 2"),
    "labelled_header.dat": ("length", "load", 2, 12, "header in row 9"),
    "preamble_no_header.txt": ("column_2", "column 1", 2, 12, "no header"),
    "long_preamble.csv": ("y", "x", 2, 12, "header in row 301"),
    "percent_text.csv": ("uptake", "humidity", 0.5, 30, "in %"),
    "unit_in_every_cell.csv": ("uptake", "mass", 0.5, 30, "in kg"),
    "format_row.tsv": ("flow", "day", 2, 12, "units in row 3"),
}


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.mark.parametrize("name", FILES)
def test_the_reference_files(tmp_path, name):
    target, column, slope, n_rows, notice = FILES[name]
    path, saved = reference("files") / name, tmp_path / "m.gt"
    assert notice in run("fit", path, "-t", target, "--model", "linear", "-o", saved).stderr
    model, table = gt.load(saved), gt.read_table(path)
    assert model.n_rows_ == len(table) == (n_rows or len(table))
    step = pl.duration(days=1) if column == "day" else 1
    moved = table.with_columns(pl.col(column) + step)
    assert np.mean(model.predict(moved) - model.predict(table)) == pytest.approx(slope, rel=0.05)
    written = pl.read_csv(io.StringIO(run("predict", saved, path).stdout))
    np.testing.assert_allclose(written["prediction"], model.predict(table))


def test_windows_is_asked_to_leave_globs_alone(monkeypatch):
    asked = {}
    monkeypatch.setattr("giveortake.__main__.app", lambda **options: asked.update(options))
    main()
    with pytest.raises(SystemExit) as caught:
        app(["--version"], **asked)
    assert (asked["windows_expand_args"], caught.value.code) == (False, 0)


@pytest.mark.parametrize(
    ("platform", "error", "expected"),
    [
        ("linux", BrokenPipeError(), True),
        ("linux", OSError(errno.EINVAL, "Invalid argument"), False),
        ("win32", OSError(errno.EINVAL, "Invalid argument"), True),
        ("win32", OSError(errno.EINVAL, "Invalid argument", "a?.csv"), False),
    ],
)
def test_a_closed_pipe_on_each_platform(monkeypatch, platform, error, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        found = is_closed_pipe(error)
    assert found == expected


def noisy(n_rows=30):
    rng = np.random.default_rng(0)
    x = rng.uniform(10, 20, n_rows).round(2)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=n_rows)})


def fit(path, *flags):
    result = run("fit", path, "-t", "y", "--model", "linear", "-o", path.with_name("m.gt"), *flags)
    return path.with_name("m.gt"), result.stderr


def test_a_named_index_is_an_input_only_on_request(tmp_path):
    table = noisy()
    table.set_index(table["y"].rank().rename("place")).to_parquet(path := tmp_path / "t.parquet")
    saved, said = fit(path)
    assert list(gt.load(saved).feature_names_in_) == ["x"]
    assert "'place' is left out" in said
    assert "place" in run("predict", saved, path).stdout
    assert "place" in gt.load(fit(path, "--features", "x,place")[0]).feature_names_in_


def test_a_saved_model_refuses_another_unit(tmp_path):
    table = noisy()
    for unit in ("kg", "lb"):
        table.assign(x=table["x"].astype(str) + unit).to_csv(tmp_path / f"{unit}.csv", index=False)
    saved, _ = fit(tmp_path / "kg.csv")
    with pytest.raises(ValueError, match="'x' is in lb, but the model was fitted to it in kg"):
        gt.predict_table(gt.load(saved), tmp_path / "lb.csv")


@pytest.mark.parametrize("output", ["o.csv", "o.parquet", "o.xlsx"])
def test_odd_parquet_columns_pass_through_every_command(tmp_path, output):
    zone = dt.timezone(dt.timedelta(hours=5, minutes=30))
    days = pd.date_range("2024-01-01", periods=30)
    odd = {
        "zoned": days.tz_localize(zone),
        "month": days.to_period("W"),
        "key": [b"\xff", b"a"] * 15,
    }
    names = {"^a$": ["u", "v", "w"] * 10, "*": np.arange(30) % 7 * 1.5, "^b$": days[::-1]}
    noisy().assign(**odd, **names).to_parquet(path := tmp_path / "t.parquet")
    saved, _ = fit(path)
    run("predict", saved, path, "-o", tmp_path / output)
    run("evaluate", saved, tmp_path / output)
    assert gt.read_table(tmp_path / output)["^a$"].to_list() == names["^a$"]


def test_a_column_of_text_is_text_in_any_batch(tmp_path):
    codes = ["A", "B", "C", "1", "2024-01-01"]
    noisy().assign(code=codes * 6).to_csv(path := tmp_path / "t.csv", index=False)
    saved, _ = fit(path)

    def predicted(batch):
        path.write_text("code,x\n" + "".join(f"{code},12.5\n" for code in batch))
        return list(pl.read_csv(io.StringIO(run("predict", saved, path).stdout))["prediction"])

    assert [predicted([code])[0] for code in codes] == pytest.approx(predicted(codes))


def test_a_long_decimal_in_a_text_file_reaches_excel_whole(tmp_path):
    long = "0.12345678901234567890123"
    noisy().assign(share=long).to_csv(path := tmp_path / "t.csv", index=False)
    run("predict", fit(path)[0], path, "-o", tmp_path / "o.xlsx")
    assert gt.read_table(tmp_path / "o.xlsx", text="share")["share"][0] == long
