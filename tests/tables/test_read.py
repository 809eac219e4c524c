import datetime as dt
import gzip
import logging
import zipfile

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import giveortake as gt

CLEAN = """site,day,dose,count,y
Zürich,2024-01-31,1.5,1200,3.25
Bern,2024-03-02,-2.25,30,1004.5
Bern,2024-11-20,,5000,7
NA,2024-12-05,0.5,12,8.5
"""
EXPECTED = pl.DataFrame(
    {
        "site": ["Zürich", "Bern", "Bern", "NA"],
        "day": [dt.datetime(2024, m, d) for m, d in ((1, 31), (3, 2), (11, 20), (12, 5))],
        "dose": [1.5, -2.25, None, 0.5],
        "count": [1200.0, 30, 5000, 12],
        "y": [3.25, 1004.5, 7, 8.5],
    }
)
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def dated(spelling):
    text = CLEAN
    for day in EXPECTED["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", f"{day:{spelling}}")
    return text


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "aligned with spaces": "# " + CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1004", "1.004").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1004", "1\u00a0004"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "typographic minus": CLEAN.replace("-2.25", "−2.25"),
    "full-width digits": CLEAN.replace("-2.25", "－２．２５"),
    "mixed line ends": CLEAN.replace("\n", "\r", 2).replace("\n", "\r\n", 1),
    "title": "Trial 7, second run\n\n" + CLEAN,
    "details": "Exported,2024-12-24\nOperator,AB\n,,,,\n" + CLEAN,
    "group names": "where,,given,,got\n" + CLEAN,
    "units": f"{HEADER}\n,,mg/L,[1],kg\n{BODY}",
    "no units": f"{HEADER}\n,,-,-,-\n{BODY}",
    "blanks": "\n".join(f",{line}," for line in CLEAN.replace("7\n", "7\n,,,,\n").splitlines()),
    "spaces and case": CLEAN.replace(",", " , ").replace("Bern", "bern ", 1),
    **{f"gap {gap}": CLEAN.replace(",,", f",{gap},") for gap in ("NA", "n/a", "-", "?", "#DIV/0!")},
    **{s: dated(s) for s in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", '"%B %d, %Y"')},
    "clock": dated("%Y/%m/%d 12:00 AM"),
}
ENCODED = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("name", FORMS | ENCODED)
def test_forms_that_mean_the_same(read, name):
    assert_frame_equal(read((FORMS | ENCODED)[name]), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message", "options", "value"),
    [
        (
            "d,y\n03/04/2025,1\n",
            "'03/04/2025' may have the day",
            {"date_order": "mdy"},
            dt.datetime(2025, 3, 4),
        ),
        ('x,y\n"1,234",1\n', "'1,234' may hold a decimal mark", {"decimal": ","}, 1.234),
        ("x,y\na,1\nb,2\nTotal,3\n", "Row 4 looks like a total", {"total_row": "drop"}, "b"),
        ("x,y\na,1\nb,2\nc,3\nd,4\n,10\n", "Row 6 looks like a total", {"total_row": "keep"}, None),
        ("x,y\n1,1\n\n2,2\n12.5 kg,3\n", "Row 5, column 'x': '12.5 kg'", {"text": "x"}, "12.5 kg"),
        ("x,y\npending,a\n1,b\n2,c\n", "Row 2, column 'x'", {"units_row": True}, 2),
        ("x,y\n1.5,1\n2.5,2\ninf,3\n", "'inf' is not a number", {"missing": "inf"}, None),
        ("1,2\n3,4\n", "Row 1 looks like data", {"header_row": 0}, 3),
        ("x,x\na,b\n1,2\n", "more than one column is named 'x'", {"header_row": 2}, 1),
    ],
)
def test_what_is_unclear_is_named_and_an_option_settles_it(read, text, message, options, value):
    with pytest.raises(ValueError, match=rf"t\.csv: .*{message}"):
        read(text)
    assert read(text, **options)[-1, 0] == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n", "Row 3 has 3 cells"),
        ("x,y\n1,2\n3\n6,7\n", "Row 3 has 1 cells"),
        ('x,y\n1,2\n"3,4\n5,6\n', "Row 3 has a stray or unclosed quote"),
        ("x,y\n" + "".join(f"{i} kg,1\n" for i in range(20)) + "5 g,1", "'5 g' is not a number"),
        ("d,y\n2024-01-01,1\n2024-01-02,1\n2024-02-30,1\n", "'2024-02-30' is not a date"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged"),
        (b"PAR1 and then nothing", "damaged"),
        (",".join(map("c{}".format, range(10_001))), "Too many columns"),
    ],
    ids=range(9),
)
def test_broken_files(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_codes_and_case_can_be_kept(read):
    text = "code,gene\n007,AA\n012,Aa\n120,AA\n"
    assert read(text).rows() == [("007", "AA"), ("012", "AA"), ("120", "AA")]
    assert read(text, numbers="code", keep_case=True).row(1) == (12, "Aa")


def test_a_long_column_of_dotted_dates_is_not_taken_for_numbers(read):
    days = [dt.datetime(2025, 3, day) for day in range(1, 29)]
    text = "day,y\n" + "".join(f"{day:%d.%m.%Y},1\n" for day in days)
    assert read(text)["day"].to_list() == days


def test_slips_in_a_category_are_merged_but_signs_and_powers_are_not(read):
    table = read("site,unit,y\nOslo,A+,1\nOslo,A-,2\nOslo.,m2,3\nＯｓｌｏ,m²,4\n")
    assert table["site"].to_list() == ["Oslo"] * 4
    assert table["unit"].n_unique() == 4


def test_inferences_are_said_in_one_line(read, caplog):
    with caplog.at_level(logging.INFO, "giveortake"):
        read(("Title\n" + GERMAN).encode("cp1252"))
    (line,) = caplog.messages
    assert line.endswith(
        "semicolon-separated; cp1252; header in row 2; 'day' as dates; decimal commas."
    )


def test_excel_keeps_every_digit_and_finds_the_sheet(tmp_path):
    table = EXPECTED.with_columns(y=pl.col("y") * 1e-12 / 3)
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "see the next sheet")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 1, "Trial 7")
        for row, cells in enumerate([table.columns, *table.rows()], 2):
            sheet.write_row(row, 1, cells)
        sheet.write_formula(5, 3, "=1/0", None, "#DIV/0!")
    for sheet in (None, "data", 2):
        assert_frame_equal(
            gt.read_table(tmp_path / "t.xlsx", sheet=sheet), table, abs_tol=0, rel_tol=1e-15
        )
    with pytest.raises(ValueError, match="The sheets are 'Notes', 'Data'"):
        gt.read_table(tmp_path / "t.xlsx", sheet="Results")


def test_excel_merged_cells_hold_their_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B1:D1", "Run 4", None)
        sheet.write_row("B2", ["heat", "site", "y"])
        sheet.merge_range("B3:B4", 20, None)
        sheet.merge_range("B5:B6", 40.5, None)
        sheet.merge_range("C3:C5", "Oslo", None)
        sheet.write_column("D3", [1, 2, 3, 4])
    table = gt.read_table(tmp_path / "t.xlsx")
    assert table.rows() == [(20, "Oslo", 1), (20, "Oslo", 2), (40.5, "Oslo", 3), (40.5, None, 4)]


def test_excel_numbers_are_not_reread_because_of_one_typed_cell(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet().write_column("A1", ["x", 1.125, 2.375, "3,5"])
    with pytest.raises(ValueError, match="Row 4, column 'x': '3,5'"):
        gt.read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("cells", [["1.204", "2.377", "3,5", "4.621"], ["950", "1.050", "1.420"]])
def test_points_that_may_be_thousands_are_refused(read, cells):
    text = "size;price\n" + "".join(f"{80 + k};{cell}\n" for k, cell in enumerate(cells))
    with pytest.raises(ValueError, match="'price' is ambiguous"):
        read(text)
    assert read(text, decimal=",")["price"][-1] == int(cells[-1].replace(".", ""))


@pytest.mark.parametrize("labels", [["Mean", "SEM"], ["Mean", "SD", "n"], ["Total", "* by hand"]])
def test_rows_after_a_total_go_with_it(read, labels):
    text = "well,y\n" + "".join(f"{name},{k}.5\n" for k, name in enumerate([*"ABCDEFGH", *labels]))
    with pytest.raises(ValueError, match="Row 10 looks like a total"):
        read(text)
    assert len(read(text, total_row="drop")) == 8


def test_partition_folders_become_columns(tmp_path):
    table = pl.DataFrame(
        {"y": [1.0, 2, 3, 4], "site": ["São Paulo", None, "7", "Oslo"], "year": [23, 24, 25, 25]}
    )
    root = tmp_path / "run=1"
    table.to_pandas().to_parquet(root, partition_cols=["site", "year"])
    for source in (root, root / "*" / "*" / "*.parquet"):
        assert_frame_equal(gt.read_table(source).sort("y"), table, check_dtypes=False)


def test_files_that_unpack_out_of_proportion_are_refused(read, tmp_path):
    with pytest.raises(ValueError, match="Too many unpacked bytes"):
        read(gzip.compress(b"1,2\n" * 2**20) * 70)
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 1])
        sheet.write(1_000_000, 16_000, 1)
    assert zipfile.is_zipfile(tmp_path / "far.xlsx")
    with pytest.raises(ValueError, match="Too many cells in a sheet"):
        gt.read_table(tmp_path / "far.xlsx")


def test_a_folder_is_one_table_unless_its_files_disagree(tmp_path):
    gt.write_table(EXPECTED[:2], tmp_path / "a.parquet")
    gt.write_table(EXPECTED[2:].select(reversed(EXPECTED.columns)), tmp_path / "b.csv")
    assert_frame_equal(gt.read_table(tmp_path), EXPECTED)
    gt.write_table(EXPECTED.drop("dose"), tmp_path / "c.csv")
    with pytest.raises(ValueError, match=r"c\.csv and .*b\.csv disagree .* 'dose'"):
        gt.read_table(tmp_path / "*.csv")


def test_later_chunks_are_read_as_the_first(read, monkeypatch):
    monkeypatch.setattr("giveortake._tables.layout.CHUNK_CELLS", 1)
    text = "x;late\n" + "0,5;\n" * 250
    assert read(text + "1,234;b\n").row(-1) == (1.234, "b")
    with pytest.raises(ValueError, match="Row 252, column 'x': 'lost'"):
        read(text + "lost;b\n")


WORDS = st.text("abé ,;\"'\n", max_size=6).map(lambda text: f"w{text}w")
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(st.tuples(WORDS, NUMBERS, NUMBERS), min_size=1), st.sampled_from(["csv", "tsv.gz"]))
def test_what_is_written_is_read(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.mktemp("round") / f"t.{suffix}"
    table = pl.DataFrame(rows, ["name", "x", "y"], orient="row")
    gt.write_table(table, path)
    assert_frame_equal(gt.read_table(path, keep_case=True), table, check_exact=True)


@given(st.binary(max_size=60) | st.text('ab1.,;"\t\r\n -/', max_size=60).map(str.encode))
def test_any_bytes_give_a_table_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.mktemp("any") / "t.csv"
    path.write_bytes(content)
    try:
        assert gt.read_table(path).width > 0
    except ValueError as error:
        assert str(error).startswith(f"{path}: ")
