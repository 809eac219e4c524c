"""Parquet files and workbooks."""

import datetime as dt
import logging
import os
import uuid

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import giveortake as gt

FRAME = pd.DataFrame({"x": [1.5, 2.5, 4.0], "y": [3.0, 5.0, 8.5]})
NOON = pd.date_range("2024-01-01 12:00", periods=3)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "giveortake")


@pytest.mark.parametrize("name", [None, "__null_dask_index__"])
def test_a_stored_row_index_is_no_column(caplog, name):
    FRAME.set_axis(pd.Index([7, 2, 5], name=name)).to_parquet("a.parquet")
    FRAME.to_parquet("b.parquet")
    assert gt.read_table("*.parquet").columns == ["x", "y"]
    assert "index left out" in caplog.text
    stored = name or "__index_level_0__"
    assert gt.read_table("a.parquet", numbers=stored)[stored].to_list() == [7, 2, 5]


def test_a_named_index_stays_in_the_table_and_is_marked():
    FRAME.assign(rank=[3, 1, 2]).set_index(["rank", "x"]).to_parquet("a[1].parquet")
    source = gt.scan_table("a[1].parquet")
    assert (source.columns, source.index_columns) == (["y", "rank", "x"], ["rank", "x"])


def test_a_zone_that_is_no_whole_hour():
    zone = dt.timezone(dt.timedelta(hours=5, minutes=30))
    FRAME.assign(t=NOON.tz_localize(zone)).to_parquet("t.parquet")
    before = dict(os.environ)
    assert gt.read_table("t.parquet")["t"][0] == dt.datetime(2024, 1, 1, 6, 30, tzinfo=dt.UTC)
    assert os.environ == before


def test_zoned_and_naive_files_meet_in_utc():
    FRAME.assign(t=NOON).to_csv("a.csv", index=False)
    FRAME.assign(t=NOON.tz_localize("Asia/Tokyo")).to_parquet("b.parquet")
    FRAME.assign(t=NOON).to_parquet("c.parquet")
    assert gt.read_table(".")["t"].dt.hour().to_list() == [12] * 3 + [3] * 3 + [12] * 3


@pytest.mark.parametrize("frequency", ["M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-WED", "D", "h"])
def test_a_period_is_its_start(frequency):
    periods = pd.PeriodIndex(["1965-05-17", None, "2024-11-03"], freq=frequency)
    FRAME.assign(p=periods).to_parquet("t.parquet")
    starts = [periods[0].start_time, None, periods[2].start_time]
    assert gt.read_table("t.parquet")["p"].to_list() == starts


def test_bytes_are_text():
    key = uuid.UUID(int=2**127 + 5)
    FRAME.assign(b=["Zürich".encode(), key.bytes, None]).to_parquet("t.parquet")
    assert gt.read_table("t.parquet")["b"].to_list() == ["Zürich", key.hex, None]


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.xlsx"])
def test_names_that_polars_takes_for_patterns(name):
    table = pl.DataFrame({"^a$": ["u", "=v"], "a": [1.5, 2.5], "*": [3.5, None], "^b.*$": [1.0, 2]})
    gt.write_table([table, table], name)
    frame = gt.read_table(name)
    assert frame.columns == table.columns
    assert frame.row(2) == ("u", 1.5, 3.5, 1)


def test_an_impossible_date_among_stored_text_is_named():
    FRAME.assign(day=["2024-02-28", "2024-02-30", "2024-03-01"]).to_parquet("t.parquet")
    with pytest.raises(ValueError, match="Row 2, column 'day': '2024-02-30' is not a date"):
        gt.read_table("t.parquet")
    assert gt.read_table("t.parquet", missing="2024-02-30")["day"].null_count() == 1


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ([3.0, 2.5], ["3", "2.5"]),
        ([3, 4], ["3", "4"]),
        ([True, None], ["true", None]),
        ([dt.date(2024, 1, 2)], ["2024-01-02"]),
    ],
)
def test_a_column_expected_as_text_is_text_whatever_its_type(cells, text):
    pl.DataFrame({"code": cells}).write_parquet("t.parquet")
    assert gt.read_table("t.parquet", text="code")["code"].to_list() == text


def test_an_encoding_that_the_reader_lacks_is_not_called_damage():
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"x": pa.array([1.5, 2.5]).cast(pa.decimal128(11, 3))})
    pq.write_table(table, "t.parquet", use_dictionary=False, column_encoding="BYTE_STREAM_SPLIT")
    try:
        assert gt.read_table("t.parquet")["x"].to_list() == [1.5, 2.5]
    except ValueError as error:
        assert "a feature that the reader lacks" in str(error)


def workbook(cells, **formats):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["v", "y"])
        sheet.write_column(1, 0, cells, book.add_format(formats))
        sheet.write_column(1, 1, range(len(cells)))
    return "t.xlsx"


def test_a_decimal_comma_is_for_typed_cells_and_not_for_a_sheets_numbers():
    path = workbook([1.234, "1.234", "3,5", 2.5, 1e-7])
    assert gt.read_table(path, decimal=",")["v"].to_list() == [1.234, 1234, 3.5, 2.5, 1e-7]
    assert gt.read_table(workbook([1.234, "3,5", "4,5"]))["v"].to_list() == [1.234, 3.5, 4.5]


def test_typed_points_follow_the_custom_of_other_typed_cells():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["typed", "dose", "own"], ["1.833", "0,5", 1.833]]):
            sheet.write_row(row, 0, cells)
    assert gt.read_table("t.xlsx").row(0) == (1833, 0.5, 1.833)


def test_times_and_durations_name_their_unit(caplog):
    path = workbook([dt.time(0, 10), dt.time(13, 0, 1)], num_format="h:mm:ss")
    assert gt.read_table(path)["v"].to_list() == [600, 46_801]
    assert gt.read_table(workbook([0.25, 1.5], num_format="[h]:mm"))["v"].to_list() == [0.25, 1.5]
    assert "in seconds" in caplog.messages[0] and "as days" in caplog.messages[1]


def test_error_cells_are_counted_and_far_formats_do_no_harm(caplog):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet, other = book.add_worksheet(), book.add_worksheet()
        sheet.write_column("A1", ["x", 1, 2, 3])
        sheet.write_column("B1", ["y", 1, 2, 3])
        sheet.write_formula("B3", "=1/0", None, "#DIV/0!")
        sheet.write_blank(1_000_000, 16_000, None, book.add_format({"bold": True}))
        other.write_formula("A1", "=1/0", None, "#DIV/0!")
        other.write(1_000_000, 16_000, 1)
    assert gt.read_table("t.xlsx")["y"].to_list() == [1, None, 3]
    assert "1 error cell(s) as missing, the first at B3" in caplog.text


def test_merged_cells_can_stay_gaps():
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["heat", "y"])
        sheet.merge_range("A2:A3", 20, None)
        sheet.write_column("B2", [1, 2])
    assert gt.read_table("t.xlsx", fill=False).rows() == [(20, 1), (None, 2)]
