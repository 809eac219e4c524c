import csv
import errno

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
