"""Finding the table among preambles, comments and notes."""

import csv
import itertools

import pytest
import xlsxwriter

import giveortake as gt

TABLES = {
    "numbers": [["load", "length"], *([k + 0.5, 2 * k + 1.25] for k in range(6))],
    "labelled": [["well", "load", "length"], *([f"W{k}", k + 0.5, 2.25 * k] for k in range(6))],
    "gaps": [["site", "a", "b", "c"], *(["NS"[k % 2], k + 0.5, k or "NA", 1.5] for k in range(6))],
}
PREAMBLES = {
    "none": [],
    "prose": [["Spring test, bench two"], ['Rod 5" long; "new batch'], []],
    "comments": [["# Hung by hand, read twice"], ["#"], ['# rod 5" long, "new batch']],
    "settings": [[f"Setting {k} = on"] for k in range(300)],
    "pairs": [*([f"gain_{k}", k] for k in range(300)), []],
    "switches": [[f"lamp_{k}", "on"] for k in range(30)],
    "labels": [["Operator:", "AB"], ["Range:", 0, 100]],
}
FOOTERS = {
    "none": [],
    "notes": [[], ["load: what was hung (kg)"], ["Exported by bench software, version 2"]],
    "attached": [["Measured by hand on bench 2"], ["Wavelength 450 nm"]],
    "settings": [[], ["Wavelength", 450], ["Operator", "AB"], *([f"k{k}", k] for k in range(200))],
    "mark": [["--- end of data ---"]],
    "footnotes": [[], ["1) read twice"], ["* by hand"]],
}


def expected(table):
    return [tuple(None if cell == "NA" else cell for cell in row) for row in table[1:]]


def as_text(rows, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


SURROUNDINGS = [
    *((preamble, "none") for preamble in PREAMBLES),
    *zip(itertools.cycle(PREAMBLES), list(FOOTERS)[1:]),
]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("preamble", "footer"), SURROUNDINGS)
def test_the_table_is_found_in_any_surroundings(read, tmp_path, caplog, table, preamble, footer):
    rows = PREAMBLES[preamble] + TABLES[table] + FOOTERS[footer]
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for number, cells in enumerate(rows):
            sheet.write_row(number, 0, cells)
    frames = {mark: read(as_text(rows, mark)) for mark in (",", ";", "\t", "  ")}
    for form, frame in (frames | {"excel": gt.read_table(tmp_path / "t.xlsx")}).items():
        assert (frame.columns, frame.rows()) == (TABLES[table][0], expected(TABLES[table])), form
    assert all(("left out" in line) == (footer != "none") for line in caplog.messages)


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("table", TABLES)
def test_comments_between_rows(read, caplog, table, separator):
    rows = TABLES[table]
    rows = [*rows[:2], ['# rod changed, "new'], *rows[2:4], ["# 7.5", 2], ['# batch"'], *rows[4:]]
    assert read(as_text(rows, separator)).rows() == expected(TABLES[table])
    assert "comments left out" in caplog.text


def test_labels_that_start_like_comments_are_data(read):
    assert read("#,y\n#1,2\n#2,3\n#3,\n")["#"].to_list() == ["#1", "#2", "#3"]
    assert read("x,y\n1,2\n#N/A,3\n#4,4\n5,6\n")["y"].to_list() == [2, 3, 6]
    assert read("tag,y\na,2\n# b,3\nc,4\n", comment="")["tag"].to_list() == ["a", "# b", "c"]
    assert read("% by hand\nx,y\n1,2\n%3,3\n5,6\n", comment="%").rows() == [(1, 2), (5, 6)]


@pytest.mark.parametrize("start", ["# ", "#", "Data:  ", "% ", "Column names: "])
def test_a_label_in_front_of_the_names(read, start):
    frame = read("# two words\n" + start + as_text(TABLES["numbers"], "  "))
    assert (frame.columns, frame.rows()) == (["load", "length"], expected(TABLES["numbers"]))


@pytest.mark.parametrize("options", [{}, {"header_row": 0}])
@pytest.mark.parametrize("preamble", ["", "Export\nScans: 4\n>>>>>Begin Data<<<<<\n"])
@pytest.mark.parametrize("table", ["numbers", "labelled"])
def test_data_without_names(read, table, preamble, options):
    frame = read(preamble + as_text(TABLES[table][1:], "\t") + ">>>>>End<<<<<\n", **options)
    assert (frame.columns[1], frame.rows()) == ("column 2", expected(TABLES[table]))


def test_both_flags_that_are_advised_for_whole_numbers_work(read):
    text = "Export of today\n\n400,410\n1,2\n3,4\n5,6\n"
    with pytest.raises(ValueError, match=r"--header-row 3 if .* --header-row 0 if"):
        read(text)
    assert read(text, header_row=3).columns == ["400", "410"]
    assert len(read(text, header_row=0)) == 4


@pytest.mark.parametrize("first", ["sample", "dose"])
def test_names_that_are_numbers(read, first):
    rows = [
        [first, 400, 410, 420],
        *([f"S{k}" if first == "sample" else k, 1.5, 2, k] for k in range(5)),
    ]
    frame = read("Spectra\n" + as_text(rows, ","))
    assert (frame.columns, len(frame)) == ([first, "400", "410", "420"], 5)


def test_the_flags_reach_any_row(read):
    text = "a;b;c\n" * 4000 + "x,y\n1,2\n3,4\n" + "5,6\n" * 9
    assert read(text, header_row=4001, last_row=4003).rows() == [(1, 2), (3, 4)]


@pytest.mark.parametrize(
    "codes", ["8s 10n 12n", "A8 F8.3 E12.4", "%s %5.2f %g", "text float float", "---- ---- -----"]
)
def test_a_row_of_formats(read, codes):
    header, *rows = TABLES["labelled"]
    assert read(as_text([header, codes.split(), *rows], "\t")).rows() == expected(
        TABLES["labelled"]
    )


def test_a_row_of_units_is_kept_for_others(tmp_path):
    (tmp_path / "t.csv").write_text("site,dose,t,y\n,[mg/L],,kg\na,1,0:10:00,2\nb,2,0:20:00,3\n")
    source = gt.scan_table(tmp_path / "t.csv")
    list(source)
    assert source.units == {"dose": "mg/L", "t": "s", "y": "kg"}


@pytest.mark.parametrize(
    ("last", "message"),
    [("W9,1", "Row 8 has 2 cells"), ("W9,1,lost", "Row 8, column"), ("W9,no,no", "Row 8, column")],
)
def test_a_faulty_last_row_is_no_note(read, last, message):
    text = as_text(TABLES["labelled"], ",") + last
    with pytest.raises(ValueError, match=f"{message}.*--last-row"):
        read(text)
    assert len(read(text, last_row=7)) == 6


def test_rows_with_gaps_after_a_blank_row_are_no_notes(read):
    assert len(read(as_text(TABLES["labelled"], ",") + "\nW7,3,\nW8,,\n")) == 8


def test_words_among_the_rows_never_hide_the_rows_before_or_after(read):
    header, *rows = TABLES["numbers"]
    for at in (1, 3, 5):
        with pytest.raises(ValueError, match=f"Row {at + 2}, column 'load': 'lost'"):
            read(as_text([header, *rows[:at], ["lost", "spilt"], *rows[at:]], ","))


def test_a_repeated_header_is_left_out(read):
    assert read(as_text(TABLES["numbers"] * 2, ",")).rows() == expected(TABLES["numbers"]) * 2


def test_notes_under_a_table_of_several_chunks(read, monkeypatch):
    monkeypatch.setattr("giveortake._tables.layout.CHUNK_CELLS", 1)
    for n_rows in range(140, 260, 17):
        assert len(read("x,y\n" + "1.5,2\n" * n_rows + "\n" + "a note\n" * 30)) == n_rows


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("sites", ['a " b " c c', 'a " " " b "', 'a b " c c c'])
def test_ditto_marks_repeat_the_cell_above(read, sites, separator):
    text = as_text(
        [["x", "site", "y"], *([k, s, 1.5] for k, s in enumerate(sites.split()))], separator
    )
    filled = list(itertools.accumulate(sites.split(), lambda old, new: old if new == '"' else new))
    assert read(text)["site"].to_list() == filled
    assert read(text, fill=False)["site"].null_count() == sites.count('"')


def test_stray_quotes_that_pair_up_swallow_no_rows(read):
    with pytest.raises(ValueError, match="Row 3 has a stray"):
        read('x,pipe,y\n1,a,2\n2,"big,3\n3,b,4\n4,5",5\n5,c,6\n')


def test_a_very_long_cell(read):
    before = csv.field_size_limit()
    assert len(read(f'x,note\n1,"{"a, " * 70_000}b"\n2,{"c" * 200_000}\n')["note"][0]) == 210_001
    assert csv.field_size_limit() == before


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-8"])
@pytest.mark.parametrize("name", ["é", "éa"])
def test_a_file_longer_than_the_sample_of_its_bytes(read, monkeypatch, encoding, name):
    monkeypatch.setattr("giveortake._tables.delimited._HEAD_BYTES", 256)
    assert read(f"\ufeffx,site\n{f'1,{name}{chr(10)}' * 200}".encode(encoding)).row(-1) == (1, name)


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("x y\n1,5 2,5\n3,5 4,5\n", (3.5, 4.5)),
        ("x;y\n1,5;2,5\n3,5;4,5\n", (3.5, 4.5)),
        ("full name,y\nJo Lee,2\nAl Roy,3\n", ("Al Roy", 3)),
        ("tags,y\na;b,2\nc;d|e,3\nf;g,4\n", ("f;g", 4)),
        ("name\nJo Lee\nAl Roy\n", ("Al Roy",)),
        ("dose\n5 mg\n7 mg\n", (7,)),
        ("a,b\nup,left\ndown,right\n", ("down", "right")),
        ("Exported 2024\na,b\nup,left\ndown,right\n", ("down", "right")),
    ],
)
def test_separators_that_cells_also_hold(read, text, last):
    assert read(text).row(-1) == last


@pytest.mark.parametrize("cells", [["A", "1", "2", "3"], ["1", "2", "3", "big", "none given"]])
def test_a_column_expected_as_text_keeps_every_row(tmp_path, cells):
    (tmp_path / "t.csv").write_text("grade,site\n" + "".join(f"{cell},\n" for cell in cells))
    source = gt.scan_table(tmp_path / "t.csv")
    source.expect({"grade": "text"})
    assert next(iter(source))["grade"].to_list() == cells


def test_years_as_names_above_rows_that_are_mostly_gaps(read):
    text = "land,2001,2002,2003\nA,1.5,2,3\nB,,,\nC,,,2\n" + "D,1.5,2,3\n" * 4
    assert read(text).shape == (7, 4)


def test_settings_under_a_table_of_labels_and_values(read):
    text = "site,y\n" + "north,1.5\nsouth,2\n" * 3
    assert len(read(text + "\nWavelength,450\nGain,3\n")) == 6
    assert len(read(text + "\neast,450\neast,3\n")) == 8


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("[S]\n1\n2\n", ["[S]"]),
        ("# by hand, twice\nsite,kind\nOslo,wet\nBern,dry\n", ["site", "kind"]),
        ("# Load (kg)  Length [mm]\n1 2.5\n2 3.5\n", ["Load (kg)", "Length [mm]"]),
        ("x,y\n1,2.5\n2,3.5\n\n2024-03-01 12:00\n", ["x", "y"]),
    ],
)
def test_odd_names_and_endings(read, text, names):
    frame = read(text)
    assert (frame.columns, len(frame)) == (names, 2)
