"""Units, times and dates in cells."""

import datetime as dt
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import giveortake as gt
from giveortake._data.dates import to_dates


def column(cells):
    return "v;y\n" + "".join(f"{cell};{k}\n" for k, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["35.7%", "8 %", "NA", "-0.5%"], [35.7, 8, None, -0.5], "%"),
        (["$1,200.50", "-$3", "$-4", "$.5"], [1200.5, -3, -4, 0.5], "$"),
        (["1.200,5 €", "3,25 €"], [1200.5, 3.25], "€"),
        (["USD 5", "USD 7.5"], [5, 7.5], "USD"),
        (["0", "5mg", "10mg", "5mg"], [0, 5, 10, 5], "mg"),
        (["1e-3 µg/m³", "<2 µg/m³", "4 µg/m³"], [0.001, 1, 4], "µg/m³"),
        (["−3.5 °C", "21 °C"], [-3.5, 21], "°C"),
        (["0:10:00", "36:00:01.5", "-0:00:30"], [600, 129_601.5, -30], "seconds"),
        (["0 days 00:10:00", "1 day, 2:00:00"], [600, 93_600], "seconds"),
        (["08:30", "23:59"], [30_600, 86_340], "seconds"),
        (["12:30 AM", "12:30 pm", "1:00 PM"], [1_800, 45_000, 46_800], "seconds"),
        (["1:02.5", "12:00,25"], [62.5, 720.25], "seconds"),
    ],
)
def test_a_unit_in_every_cell(read, caplog, cells, values, unit):
    assert read(column(cells))["v"].to_list() == values
    assert f"in {unit}" in caplog.text
    assert read(column(cells), text="v")["v"].to_list() == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5 kg", "2.5 kg", "700 g"],
        ["1.5 kg", "2.5 kg", "3.5 kg", "3"],
        ["$1.5", "$2.5", "€3.5"],
        ["1:00:00", "1:10:00", "59:30"],
    ],
)
def test_mixed_units_are_refused(read, cells):
    with pytest.raises(ValueError, match=f"Row {len(cells) + 1}, column 'v'.* is not a number in"):
        read(column(cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5D+03", "2.0d-02", "7"], [1500, 0.02, 7]),
        (["1.5×10³", "2 x 10^-2", "3·10⁻¹"], [1500, 0.02, 0.3]),
        (["\u200e1.5", "2.5\u200b", "3"], [1.5, 2.5, 3]),
        (["Jan-24", "Feb-24"], [dt.datetime(2024, 1, 1), dt.datetime(2024, 2, 1)]),
        (["1/2024", "11/2024"], [dt.datetime(2024, 1, 1), dt.datetime(2024, 11, 1)]),
    ],
)
def test_other_spellings_of_numbers_and_months(read, cells, values):
    assert read(column(cells))["v"].to_list() == values


def test_an_option_that_means_nothing_for_the_file_is_named(read, caplog):
    read(column([1.5, 2.5]), sheet="Data")
    assert "no use for --sheet" in caplog.text


def test_a_unit_holds_for_later_chunks(read, monkeypatch):
    monkeypatch.setattr("giveortake._tables.layout.CHUNK_CELLS", 1)
    with pytest.raises(ValueError, match="'5 lb' is not a number in kg"):
        read(column(["5 kg"] * 200 + ["5 lb"] * 200))


@pytest.mark.parametrize(
    "cells", [["1A", "2A", "3A"], ["4th", "5th"], ["1:10", "1:20", "1:50"], ["500 mg", "1 g"]]
)
def test_labels_with_digits_stay_labels(read, cells):
    assert read(column(cells))["v"].to_list() == cells


@given(st.datetimes(), st.integers(-14 * 60, 14 * 60), st.sampled_from("T "))
def test_iso_dates_agree_with_the_standard_library(moment, minutes, mark):
    moment = moment.replace(year=2000 + 4 * (moment.year % 20))
    zoned = moment.replace(tzinfo=dt.timezone(dt.timedelta(minutes=minutes)))
    expected = {
        moment.date().isoformat(): dt.datetime.combine(moment, dt.time()),
        moment.isoformat(mark): moment,
        moment.isoformat(mark) + "Z": moment,
        moment.isoformat(mark, "minutes"): moment.replace(second=0, microsecond=0),
        zoned.isoformat(mark): moment - dt.timedelta(minutes=minutes),
    }
    assert to_dates(pl.Series(list(expected)), None).to_list() == list(expected.values())


def test_only_the_impossible_dates_are_null():
    cells = ["2024-02-30", "2024-02-29", None, "2024-01-01 25:00:00", "3 Jan 2024", "0000-00-00"]
    dates = to_dates(pl.Series("^a$", cells), None)
    assert dates.name == "^a$"
    assert [date is None for date in dates] == [True, False, True, True, False, True]
    assert to_dates(pl.Series([], dtype=pl.String), None).dtype == pl.Datetime("us")


def test_cells_may_lack_the_unit_of_the_fit_but_not_have_another(tmp_path):
    def read_as_kilograms(cells):
        (tmp_path / "t.csv").write_text(column(cells))
        source = gt.scan_table(tmp_path / "t.csv")
        source.expect_as_fitted(SimpleNamespace(units_={"V": "kg"}))
        return next(iter(source))["v"].to_list()

    assert read_as_kilograms(["5 kg"]) == read_as_kilograms(["5"]) == [5]
    with pytest.raises(ValueError, match="'v' is in lb, but the model was fitted to it in kg"):
        read_as_kilograms(["5 lb"])
