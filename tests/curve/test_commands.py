"""Curves from the command line: from a spreadsheet to concentrations."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

DOSES = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 2)


def signal(midpoint, seed=0):
    return 0.1 + 2 * DOSES / (midpoint + DOSES) + np.random.default_rng(seed).normal(0, 0.02, 16)


def run(*words, code=0):
    result = CliRunner().invoke(app, [part for word in words for part in word.split("|")])
    assert result.exit_code == code, result.output
    return result


def fit(flags, table="standards.csv", code=0):
    return run("fit", table, "-t", "od", *flags.split(), code=code)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = [f"{y:.4f}" if y < 2 else ">2" for y in signal(3)]
    rows = "".join(f"{x},{y}\n" for x, y in zip(DOSES, cells, strict=True))
    Path("standards.csv").write_text(f"<b>dose,od\nng/mL,AU\n{rows}")
    runs = [{"run": name, "dose": DOSES, "od": signal(at)} for name, at in (("b/1", 2), ("a", 5))]
    few = {"run": "few", "dose": [1.0, 2.0], "od": [0.5, 0.7]}
    pl.concat(map(pl.DataFrame, [*runs, few])).write_csv("runs.csv")


def test_fit_is_the_python_call_and_its_page_has_all():
    said = fit("--curve 4pl --fix slope=1 --limit bottom=0: --alpha 0.01 --report page.html").stdout
    model, y = gt.load("model.gt"), signal(3).round(4)
    expected = gt.CurveRegressor("4pl", fixed={"slope": 1}, limits={"bottom": (0, None)})
    expected.fit(DOSES, np.minimum(y, 2), censored=(y >= 2).astype(int))
    assert model.params_ == pytest.approx(expected.params_)
    assert f"detection limit {expected.detection_limits(0.01)['detection']:.3g}" in said
    page = Path("page.html").read_text()
    for part in (
        "data:image/png",
        "<td>ng/mL</td>",
        "<td>fixed</td>",
        "Recovery",
        "Decision limit",
    ):
        assert part in page
    recovery = expected.invert(y[DOSES == 3].mean())["estimate"][0] / 3
    assert f"{recovery:.1%}" in page and "<b>" not in page and "&lt;b&gt;dose" in page


def test_invert_keeps_rows_and_pools_replicates():
    fit("--curve 4pl")
    lines = [
        "007,1.00",
        "b,9",
        "007,1.04",
        "c,0.5",
        "c,1.5",
        ",1.0",
        ",1.0",
        "d,<0.2",
        "d,0.3",
        "e,",
    ]
    Path("samples.csv").write_text("\n".join(["Sample ID,od", *lines]))
    printed = run("invert|model.gt|samples.csv").stdout
    assert [line.split(",")[:2] for line in printed.splitlines()[1:]] == [
        x.split(",") for x in lines
    ]
    found, model = pl.read_csv(io.StringIO(printed)), gt.load("model.gt")
    assert found["replicates"].to_list() == [2, 1, 2, 2, 2, 1, 1, 1, 1, 1]
    assert_allclose(found.row(2)[3:6], model.invert(1.02, replicates=2).row(0)[:3])
    assert found["note"].to_list() == [
        None,
        "out of the curve's reach",
        None,
        *["the replicates disagree"] * 2,
        None,
        None,
        "the reading is only a limit",
        "a replicate that is only a limit was left out",
        "no reading",
    ]
    run("invert|model.gt|samples.csv|--sample|none|--coverage|0.5|-o|out.parquet")
    alone = pl.read_parquet("out.parquet")
    assert_allclose(alone.row(0)[2:5], model.invert(1.0, 0.5).row(0)[:3])


def test_invert_a_linear_model_with_a_second_input():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"heat": rng.uniform(20, 30, 30), "dose": rng.uniform(0, 9, 30)})
    rows = rows.with_columns(od=pl.col("heat") + 2 * pl.col("dose") + rng.normal(0, 0.02, 30))
    rows.with_columns(note=pl.lit("x")).write_csv("two.csv")
    fit("--model linear --ignore note", "two.csv")
    assert "Name the input" in run("invert|model.gt|two.csv", code=1).stderr
    found = gt.invert_table(gt.load("model.gt"), "two.csv", unknown="dose", extrapolate=True)
    assert_allclose(found["gt_estimate"], rows["dose"], atol=0.05)


def test_a_curve_for_each_run():
    result = fit("--curve 4pl --by run --lod -o parameters.csv", "runs.csv")
    table = pl.read_csv("parameters.csv")
    assert table["run"].to_list() == ["b/1", "a", "few"] and "1 of 3" in result.stderr
    alone = gt.CurveRegressor("4pl").fit(DOSES, signal(5))
    names = ["midpoint", "midpoint_std", "midpoint_lower", "midpoint_upper", "detection_limit"]
    expected = [*alone.summary().row(2)[1:], alone.detection_limits()["detection"]]
    assert_allclose(table.select(names).row(1), expected)
    assert table["midpoint"][2] is None and "only 2 distinct" in table["note"][2]
    assert not Path("model.gt").exists()
    fit("--curve 4pl,line --by run -o each.gt --report page.html", "runs.csv")
    assert gt.load("each-b_1.gt").params_["midpoint"] == table["midpoint"][0]
    assert Path("page.html").read_text().count("Curves compared") == 2


def test_the_plots():
    model = gt.CurveRegressor("4pl").fit(DOSES, signal(3))
    above, below = Figure().subplots(2)
    assert gt.plot.curve(model, DOSES, signal(3), ax=above).get_xscale() == "log"
    assert above.get_xticklabels()[0].get_text() == "0"
    heights = gt.plot.residuals(model, DOSES, signal(3), ax=below).lines[-1].get_ydata()
    assert np.sum(heights**2) == pytest.approx(16 - 4)
    gt.report(model, DOSES, signal(3), "page.html")
    assert "Standards calculated back" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--curve 4pl --model kernel", "--curve does not go with --model kernel"),
        ("--curve 4pl --degree 2", "--degree does not go with --curve"),
        ("--fix top=1", "--fix needs --curve"),
        ("--curve 4pl --start top", "NAME=VALUE"),
        ("--curve 4pl --limit top=1", "--limit top takes LOW:HIGH"),
        ("--curve 4pl --fix top=high", "--fix top: 'high' is not a number"),
        ("--curve 4pl --alpha 5", "--alpha must lie"),
        ("--curve 3pl", "There is no curve '3pl'"),
    ],
)
def test_what_is_refused(flags, message):
    assert message in fit(flags, code=1).stderr
    assert not Path("model.gt").exists()


def test_one_of_several_targets_is_inverted_or_raised():
    table = pl.DataFrame({"dose": DOSES, "od": signal(3), "glow": 3 - signal(10, 1)})
    table.write_csv("both.csv")
    fit("-t glow --curve 4pl", "both.csv")
    alone = gt.CurveRegressor("4pl").fit(table["dose"], table["glow"])
    found = pl.read_csv(io.StringIO(run("invert|model.gt|both.csv|-t|glow").stdout))
    assert_allclose(found["estimate"], alone.invert(table["glow"])["estimate"], 1e-6)
    assert "Choose one with --target" in run("suggest|model.gt", code=1).output
    picks = [run("suggest|model.gt|-t", name).stdout for name in ("od", "glow")]
    high, low = (pl.read_csv(io.StringIO(text))["dose"][0] for text in picks)
    assert low < 1 and high > 50
