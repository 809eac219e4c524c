"""Files as instruments and people write them, each kind in several shapes."""

import datetime as dt
import re
import shlex
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import giveortake as gt
from tests.support import reference


def lines(rows, mark=","):
    return "".join(mark.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "options", "column", "n_rows", "total"),
    [
        ("logger_four_header_rows.dat", {}, "Air", 24, 264.25),
        ("survey_three_header_rows.csv", {}, "Q2", 30, 126),
        ("stars_as_gaps.csv", {}, "Autumn", 12, 5.69),
        ("stacked_plate_grids.csv", {}, "Signal", 24, 20.40),
        ("starred_excluded_values.tsv", {"starred": "keep"}, "Rep1", 8, 548),
        ("starred_excluded_values.tsv", {"starred": "drop"}, "Rep1", 8, 461),
    ],
)
def test_the_samples(name, options, column, n_rows, total):
    table = gt.read_table(reference("files") / name, **options)
    assert (len(table), table[column].sum()) == (n_rows, pytest.approx(total))


DESCRIPTIONS = {
    "units": ["", "mm", "kg", "°C"],
    "sampling": ["", "Avg", "Min", "Avg"],
    "same sampling": ["", "Smp", "Smp", "Smp"],
    "questions": ["Where was it?", "How long is it?", "How heavy is it?", "How warm is it?"],
    "markup": ["{id:site}", "{id:length}", "{id:mass}", "{id:heat}"],
    "titles": ["Field site", "Body length", "Dry mass", "Air heat"],
    "ruled": ["-----"] * 4,
}


@pytest.mark.parametrize("n_rows", [3, 30])
@pytest.mark.parametrize("columns", [[0, 1, 2, 3], [1, 2, 3]])
@pytest.mark.parametrize(
    "kinds",
    [
        ["units", "sampling"],
        ["units", "same sampling"],
        ["titles", "units"],
        ["questions"],
        ["questions", "markup"],
        ["titles", "units", "sampling", "ruled"],
    ],
    ids=" ".join,
)
def test_several_header_rows(read, caplog, kinds, columns, n_rows):
    names = ["site", "length", "mass", "heat"]
    data = [[f"S{i}", i + 0.5, 2 * i + 0.25, 7.5] for i in range(n_rows)]
    clean, full = [names, *data], [names, *(DESCRIPTIONS[kind] for kind in kinds), *data]
    clean, full = ([[row[j] for j in columns] for row in rows] for rows in (clean, full))
    for top, options in [("", {}), ("Logger 7\n\n", {}), ("", {"header_row": 1})]:
        assert read(top + lines(full, "\t"), **options).equals(read(lines(clean)))
    assert "left out, as it describes the columns" in caplog.text


def test_questions_under_two_codes(read):
    rows = [["Q1", "Q2"], DESCRIPTIONS["questions"][1:3], DESCRIPTIONS["markup"][1:3]]
    table = read(lines([*rows, *([i, i % 3] for i in range(9))]))
    assert (table.columns, len(table)) == (["Q1", "Q2"], 9)


@pytest.mark.parametrize("first", ["S0,failed,failed", "S0,lost,broken", "blank,failed,failed"])
def test_a_failed_first_reading_is_no_header_row(read, first):
    with pytest.raises(ValueError, match="Row 2, column 'a'"):
        read(f"id,a,b\n{first}\n" + lines([f"S{i}", i, i] for i in range(1, 9)))


@pytest.mark.parametrize("filler", ["***", "---", "*****", "....", "___", "*"])
@pytest.mark.parametrize("place", [(0, 1), (3, 0), (5, 0), (5, 1)])
def test_a_run_of_marks_is_a_gap(read, filler, place):
    rows = [[i + 0.5, 2.5, 3.5] for i in range(6)]
    rows[place[0]][place[1]] = filler
    table = read(lines([["a", "b", "c"], *rows], " "))
    assert table.shape == (6, 3)
    assert np.argwhere(np.isnan(table.to_numpy())).tolist() == [list(place)]


def test_stars_alone_are_ratings(read):
    table = read("x,stars,flag\n1.5,*,*\n2.5,***,\n3.5,**,*\n")
    assert table["stars"].to_list() == ["*", "***", "**"]
    assert table["flag"].to_list() == ["*", None, "*"]


@pytest.mark.parametrize("cell", ["8.5*", "8.5 *", "8.5**", "85e-1*"])
def test_a_star_must_be_explained(read, cell):
    text = f"x,y\n1.5,{cell}\n2.5,1.5\n3.5,2.5\n"
    with pytest.raises(ValueError, match=r"Row 2.*--starred drop.*--starred keep"):
        read(text)
    assert read(text, starred="keep")["y"].to_list() == [8.5, 1.5, 2.5]
    assert read(text, starred="drop")["y"].to_list() == [None, 1.5, 2.5]


def test_other_marks_and_closing_words_go_with_a_notice(read, caplog):
    text = "month sun\n1 60.5\n2 70.5\n3 75.5†\n4 143.9#\n5 10.5# Provisional\n6 --- Not final\n"
    assert read(text)["sun"].to_list() == [60.5, 70.5, 75.5, 143.9, 10.5, None]
    assert "without their marks" in caplog.text
    assert "words after a row's last cell" in caplog.text


@pytest.mark.parametrize(
    "text", ["x,y\n1.5,2\n2.5,3,kg\n3.5,4\n4.5,5\n", "x,who\n1.5,Al\n2.5,Lee, Bo\n3.5,Cy\n4.5,Di\n"]
)
def test_a_unit_or_the_rest_of_a_text_is_no_closing_word(read, text):
    with pytest.raises(ValueError, match="Row 3 has 3 cells"):
        read(text)


@pytest.mark.parametrize("size", [(2, 3), (8, 12), (16, 24)])
@pytest.mark.parametrize("form", ["corner", "title", "beside", "indented"])
def test_grids_of_a_plate(read, form, size):
    values = np.random.default_rng(0).integers(1, 999, (2, *size)) + 0.5

    def grid(name, cells):
        top = [name if form != "title" else "", *range(1, size[1] + 1)]
        rows = [top, *([chr(65 + i), *row] for i, row in enumerate(cells))]
        return [[name], *rows] if form == "title" else rows

    first, second = grid("Dose", values[0]), grid("OD 450", values[1])
    rows = [[*a, "", *b] for a, b in zip(first, second, strict=True)]
    if form != "beside":
        rows = [[""] * (form == "indented") + row for row in [*first, [], *second]]
    table = read(lines([["Plate 7"], [], *rows], ";"))
    assert table.columns == ["well", "Dose", "OD 450"]
    assert table["well"][size[1]] == "B1"
    np.testing.assert_array_equal(table[:, 1:].to_numpy().T, values.reshape(2, -1))


def test_one_grid_is_a_table_as_it_stands(read):
    assert read("Signal,1,2\nA,0.5,0.6\nB,0.7,0.8\n").columns == ["Signal", "1", "2"]


@pytest.mark.parametrize("mark", "./-")
@pytest.mark.parametrize(
    ("form", "step", "start"),
    [
        ("%y.%m.%d %H:%M", dt.timedelta(hours=2), (2023, 6, 10, 18)),
        ("%d.%m.%y %H:%M", dt.timedelta(hours=2), (2023, 6, 10, 18)),
        ("%y.%m.%d", dt.timedelta(days=1), (2023, 6, 20)),
        ("%y.%m.%d", dt.timedelta(days=7), (1999, 1, 4)),
        ("%d.%m.%y", dt.timedelta(days=1), (2023, 6, 20)),
    ],
)
def test_the_column_settles_the_order_of_its_dates(read, mark, form, step, start):
    dates = [dt.datetime(*start) + i * step for i in range(24)]
    rows = [[date.strftime(form.replace(".", mark)), 1.5] for date in dates]
    assert read(lines([["when", "y"], *rows]))["when"].to_list() == dates


def test_firsts_of_months_over_a_new_year(read):
    dates = [dt.datetime(2023 + i // 12, i % 12 + 1, 1) for i in range(15)]
    for form in ("%d/%m/%Y", "%m/%d/%Y"):
        rows = [[date.strftime(form), 1.5] for date in dates]
        assert read(lines([["when", "y"], *rows]))["when"].to_list() == dates


def test_days_that_might_be_years_are_refused(read):
    text = lines([["when", "y"], *([f"23.06.{day}", 1.5] for day in range(10, 20))])
    with pytest.raises(ValueError, match="--date-order dmy or --date-order ymd"):
        read(text)
    assert read(text, date_order="ymd")["when"][0] == dt.datetime(2023, 6, 10)
    assert read(text, date_order="dmy", first_year=1900)["when"][0] == dt.datetime(1910, 6, 23)


def test_a_model_remembers_that_the_year_came_first(tmp_path):
    table = reference("files") / "year_first_two_digit.csv"
    model = gt.fit_table(gt.BayesianLinearRegressor(), table, "Air C", features=["When"])
    model.save(tmp_path / "m.gt")
    (tmp_path / "new.csv").write_text("When\n23.06.12 18:00:00\n")
    gt.predict_table(gt.load(tmp_path / "m.gt"), tmp_path / "new.csv", tmp_path / "out.csv")
    expected = model.predict({"When": dt.datetime(2023, 6, 12, 18)})
    np.testing.assert_allclose(pl.read_csv(tmp_path / "out.csv")["prediction"], expected)


@pytest.mark.parametrize("at", [0, 4, 7, 10])
@pytest.mark.parametrize("bad", ["Total,55,5.5", "Mean,5,5.5", "S9,oops,1.5", "S9,1,2,3.5", "S9,2"])
def test_no_advice_loses_a_good_row(read, bad, at):
    rows = [f"S{i},{i + 0.25},{i + 0.5}" for i in range(10)]
    text = "\n".join(["id,a,b", *rows[:at], bad, *rows[at:]]) + "\n"
    try:
        tables, message = [read(text)], ""
    except ValueError as error:
        tables, message = [], str(error)
    assert not re.search(r"--last-row(?! \d)", message)
    for advice in re.findall(r"--(?:total-row (?:drop|keep)|last-row \d+)", message):
        flag, value = shlex.split(advice)
        value = int(value) if value.isdecimal() else value
        tables.append(read(text, **{flag[2:].replace("-", "_"): value}))
    for table in tables:
        assert {i + 0.5 for i in range(10)} <= set(table["b"])


def test_numbered_parts_are_read_by_number(tmp_path):
    for number in (1, 2, 10):
        (tmp_path / f"part.{number}.csv").write_text(f"x\n{number}\n")
    assert gt.read_table(tmp_path)["x"].to_list() == [1, 2, 10]


def sheet_of(path, cells, form=None):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "t"])
        for row, cell in enumerate(cells, 1):
            sheet.write(row, 0, row + 0.5)
            sheet.write(row, 1, cell, book.add_format({"num_format": form or "General"}))
    return path


def test_durations_come_back_from_excel_as_they_went(tmp_path):
    hours = np.linspace(0.5, 70, 20)
    table = pl.DataFrame({"t": [dt.timedelta(seconds=round(3600 * h)) for h in hours], "y": hours})
    model = gt.BayesianLinearRegressor().fit(table[["t"]], hours)
    gt.write_table(table, tmp_path / "t.xlsx")
    found = model.predict(gt.read_table(tmp_path / "t.xlsx"))
    np.testing.assert_allclose(found, model.predict(table))


def test_a_sheet_gives_seconds_to_a_model_that_was_fitted_to_them(tmp_path):
    (tmp_path / "t.csv").write_text(lines([["t", "y"], *([f"{h}:00:00", h] for h in range(40))]))
    model = gt.fit_table(gt.BayesianLinearRegressor(), tmp_path / "t.csv", "y")
    sheet = sheet_of(tmp_path / "new.xlsx", [0.5, 1.25], "[h]:mm")
    gt.predict_table(model, sheet, tmp_path / "out.csv")
    np.testing.assert_allclose(pl.read_csv(tmp_path / "out.csv")["prediction"], [12, 30], 1e-3)


@pytest.mark.parametrize("days", [[0.5, 0.75, 1, 1.25], [1.5, 2.25, 40]])
def test_clock_cells_past_24_hours_are_durations(tmp_path, days):
    table = gt.read_table(sheet_of(tmp_path / "t.xlsx", days, "h:mm"))
    np.testing.assert_allclose(table["t"], 86_400 * np.array(days))


@pytest.mark.parametrize("stored", [b"<v>0</v>", b"<v></v>", b"<v/>", b""])
def test_a_formula_without_a_stored_value_is_named(tmp_path, stored):
    made = sheet_of(tmp_path / "made.xlsx", [1.5, "=A3*2", "=A4*2"])
    with zipfile.ZipFile(made) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"</f><v>0</v>", b"</f>" + stored))
    with pytest.raises(ValueError, match="Row 3, column 't' is a formula with no stored value"):
        gt.read_table(tmp_path / "t.xlsx")


def test_excel_is_said_to_lose_a_zone(tmp_path, caplog):
    times = pl.Series("t", [dt.datetime(2024, 6, 1, 8)]).dt.replace_time_zone("Europe/Oslo")
    gt.write_table(times.to_frame(), tmp_path / "t.xlsx")
    assert "wall clock of Europe/Oslo" in caplog.text
    assert gt.read_table(tmp_path / "t.xlsx")["t"][0] == dt.datetime(2024, 6, 1, 8)


def test_a_sheet_past_the_limit_of_a_zip_file(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 5000)
    with pytest.raises(ValueError, match="too large for a workbook"):
        gt.write_table(pl.DataFrame({"x": np.arange(2000.0)}), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_model_remembers_the_century(tmp_path):
    rows = [[f"15/06/{year % 100:02d}", year] for year in range(1932, 2004, 2)]
    (tmp_path / "a.csv").write_text(lines([["born", "y"], *rows]))
    (tmp_path / "b.csv").write_text("born\n15/06/35\n")
    model = gt.fit_table(gt.FormulaRegressor("y ~ born"), tmp_path / "a.csv")
    gt.predict_table(model, tmp_path / "b.csv", tmp_path / "out.csv")
    assert round(pl.read_csv(tmp_path / "out.csv")["prediction"][0]) == 1935


@pytest.mark.parametrize("top", [",Assay,,Impurity,", "Batch,Assay,Assay,Impurity,Impurity"])
@pytest.mark.parametrize("units", ["", ",%,%,ppm,ppm\n"])
def test_names_under_the_headings_of_their_groups(read, top, units):
    names = ("Batch" if top[0] == "," else "") + ",Mean,SD,Mean,SD"
    table = read(f"{top}\n{names}\n{units}" + lines([f"B{i}", i, 0.5, 2.5, 0.1] for i in range(5)))
    assert table.columns == ["Batch", "Assay Mean", "Assay SD", "Impurity Mean", "Impurity SD"]
    assert len(table) == 5
