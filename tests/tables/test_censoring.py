import logging

import polars as pl
import pytest

import giveortake as gt


def scan(tmp_path, cells, **options):
    rows = "".join(f"{k};{cell}\n" for k, cell in enumerate(cells))
    (tmp_path / "t.csv").write_text("x;lead\n" + rows, encoding="utf-8")
    return gt.scan_table(tmp_path / "t.csv", **options)


def as_target(source):
    source.expect({"lead": "censored"})
    (chunk,) = source.chunks("Reading")
    return chunk.read(["lead"])["lead"].to_list(), chunk.censoring("lead").tolist()


@pytest.mark.parametrize("mark", ".,")
def test_a_target_gives_its_limits_and_their_sides(tmp_path, mark):
    cells = ["<0.05", "< 0.5", "≤5", "<=-2", "1.5", "NA", "", ">100", "≥ 7", "<1e-3", "ND"]
    source = scan(tmp_path, [cell.replace(".", mark) for cell in cells], detection_limit=0.2)
    values, sides = as_target(source)
    assert values == [0.05, 0.5, 5, -2, 1.5, None, None, 100, 7, 0.001, 0.2]
    assert sides == [-1, -1, -1, -1, 0, 0, 0, 1, 1, -1, -1]


@pytest.mark.parametrize(
    "word", ["ND", "n.d.", "N/D", "BDL", "b.d.l.", "<LOD", "< LOQ", "<DL", "not detected"]
)
def test_a_non_detect_needs_its_limit(tmp_path, word):
    with pytest.raises(ValueError, match=r"Row 3, column 'lead'.*--detection-limit") as caught:
        as_target(scan(tmp_path, ["1.5", word]))
    assert "--missing" not in str(caught.value)
    for limit in (0.4, "0,4", {"Lead": 0.4}, ["lead=0.4", "9"]):
        source = scan(tmp_path, ["1.5", word], detection_limit=limit)
        assert as_target(source) == ([1.5, 0.4], [0, -1])


def test_an_input_takes_half_its_limit_and_says_so(tmp_path, caplog):
    source = scan(tmp_path, ["<0.1", "ND", "ND", "ND", "3", ">50", "<-4"], detection_limit=1)
    with caplog.at_level(logging.INFO, "giveortake"):
        (frame,) = source
        source.announce()
    assert frame["lead"].to_list() == [0.05, 0.5, 0.5, 0.5, 3, 50, -4]
    assert "non-detects in 'lead' as half their limit" in caplog.text


def test_a_whole_table_warns_since_any_column_may_become_the_target(read, caplog):
    read("x,lead\n1,<2\n2,3\n")
    (warning,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "'lead'" in warning.message and "fit_table" in warning.message


@pytest.mark.parametrize("cells", [["ND", "SD", "ND"], ["<20", "20-40", ">40"], ["<=50K", ">50K"]])
def test_categories_that_look_like_limits_stay_categories(tmp_path, cells):
    (frame,) = scan(tmp_path, cells)
    assert frame["lead"].to_list() == cells


def test_the_users_word_for_a_gap_wins(tmp_path):
    assert as_target(scan(tmp_path, ["2", "ND"], missing="ND")) == ([2, None], [0, 0])


@pytest.mark.parametrize(
    ("cells", "expected"), [(["<2", "3"], ([2, 3], [-1, 0])), ([2, 3], ([2, 3], [0, 0]))]
)
def test_parquet(tmp_path, cells, expected):
    pl.DataFrame({"lead": cells}).write_parquet(tmp_path / "t.parquet")
    assert as_target(gt.scan_table(tmp_path / "t.parquet")) == expected


@pytest.mark.parametrize(
    ("limit", "message"),
    [("low", "NUMBER or COLUMN=NUMBER"), ("led=1", "Did you mean 'lead'"), ([1, 2], "two limits")],
)
def test_bad_limits(tmp_path, limit, message):
    with pytest.raises(ValueError, match=message):
        scan(tmp_path, ["1"], detection_limit=limit)
