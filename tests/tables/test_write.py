import contextlib
import csv
import datetime as dt
import errno
import io
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from support import run_python

import giveortake as gt

RISKY = pl.DataFrame({"=name": ["=1+1", "@SUM(A1)", "{=A1}", "-2+3", "-2.5", "007"], "x": range(6)})


def test_formulas_stay_text_in_csv(tmp_path):
    gt.write_table(RISKY, tmp_path / "t.csv")
    cells = [row[0] for row in csv.reader((tmp_path / "t.csv").read_text().splitlines())]
    assert cells == ["'=name", "'=1+1", "'@SUM(A1)", "{=A1}", "'-2+3", "-2.5", "007"]


def test_formulas_stay_text_in_excel(tmp_path):
    gt.write_table(RISKY.to_pandas(), tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [(c.value, c.data_type) for c in sheet["A"]] == [
        (v, "s") for v in ["=name", *RISKY["=name"]]
    ]
    assert sheet["B3"].value == 1


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.xlsx"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_failure_midway_leaves_the_old_file_alone(tmp_path, name, fault):
    def frames():
        yield RISKY
        raise fault

    (tmp_path / name).write_text("old")
    with pytest.raises(type(fault)) as caught:
        gt.write_table(frames(), tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]
    assert name in str(caught.value) or isinstance(fault, KeyboardInterrupt)


def test_running_out_of_room_names_the_file_in_every_form(tmp_path):
    run_python(f"""
import os, resource, numpy as np, polars as pl, pytest, giveortake as gt
os.chdir({str(tmp_path)!r})
table = pl.DataFrame(np.random.default_rng(0).normal(size=(2000, 2)))
write = gt.write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
for name in ("t.csv", "t.parquet", "t.xlsx"):
    with pytest.raises(OSError, match=name):
        write(table, name)
""")
    assert list(tmp_path.iterdir()) == []


def test_a_pandas_frame_needs_no_pyarrow(tmp_path):
    code = """
import sys, pandas as pd, polars as pl, giveortake as gt
days = pd.to_datetime(["2024-01-01", None])
frame = pd.DataFrame({
    "text": ["a", None], "level": pd.Categorical(["u", None]), 3: [1.5, float("nan")],
    "count": pd.array([1, None], "Int64"), "day": days.as_unit("s"),
    "zoned": days.tz_localize("UTC"), "mixed": [1, "b"], "month": days.to_period("M"),
})
gt.write_table(frame, sys.argv[1])
"""
    run_python(code, tmp_path / "t.parquet", without=("pyarrow",))
    day = dt.datetime(2024, 1, 1)
    assert pl.read_parquet(tmp_path / "t.parquet").rows() == [
        ("a", "u", 1.5, 1, day, day.replace(tzinfo=dt.UTC), "1", "2024-01"),
        (None, None, None, None, None, None, "b", None),
    ]


def test_standard_output_may_take_only_text():
    with contextlib.redirect_stdout(io.StringIO()) as output:
        gt.write_table(pl.DataFrame({"site": ["Zürich"]}), "-")
    assert output.getvalue() == "site\nZürich\n"


def test_what_excel_cannot_hold_is_text(tmp_path):
    table = {
        "day": [dt.date(1850, 5, 1), dt.date(1900, 3, 1)],
        "amount": [Decimal("1234567890.1234567891"), Decimal("2.5")],
        "span": [dt.timedelta(hours=-1), dt.timedelta(hours=30)],
    }
    gt.write_table(pl.DataFrame(table), tmp_path / "t.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "t.xlsx").active.values)[1:] == [
        ("1850-05-01", "1234567890.1234567891", "-1 day, 23:00:00"),
        (dt.datetime(1900, 3, 1), 2.5, dt.timedelta(hours=30)),
    ]


def test_too_many_columns_for_excel(tmp_path):
    with pytest.raises(ValueError, match="16,384 columns"):
        gt.write_table(pl.DataFrame({f"c{j}": [1] for j in range(16_385)}), tmp_path / "t.xlsx")
