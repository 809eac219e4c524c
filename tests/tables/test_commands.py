"""Awkward files through the command line."""

import errno
import io
import sys

import numpy as np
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
    "preamble_no_header.txt": ("column 2", "column 1", 2, 12, "no header"),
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
