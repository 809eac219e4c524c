"""The manual's code runs as printed, its links lead somewhere, and the examples work."""

import re
import runpy
import shlex
import shutil
import sys

import matplotlib.pyplot as plt
import pytest
from support import PENGUINS, ROOT
from typer.testing import CliRunner

from giveortake._cli.app import app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """(language, file name, text). A `console` block installs or measures, and is not run."""
    return re.findall(r"^```(python|sh|csv) ?(\S*)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("giveortake._families.neural.recipe.Recipe.steps", lambda *_: 250)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    (tmp_path / "out").mkdir()
    shutil.copy(PENGUINS, "out")
    names = {}
    for language, file, text in blocks(page):
        if language == "csv":
            (tmp_path / file).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), names)
        else:
            for program, *words in map(shlex.split, text.splitlines()):
                result = CliRunner().invoke(app, words)
                assert (program, result.exit_code) == ("giveortake", 0), result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ]


def run_example(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.slow
def test_the_polynomial_study(monkeypatch, capsys, tmp_path):
    printed = run_example("polynomial_study.py", monkeypatch, capsys)
    assert re.search(r"evidence +toyline +512 +1 ", printed)
    assert len(list((tmp_path / "out").glob("*.png"))) == 6


@pytest.mark.parametrize(("name", "picture"), [("sinc_study", "sinc"), ("overview", "overview")])
@pytest.mark.slow
def test_an_example_draws_its_picture(name, picture, monkeypatch, capsys, tmp_path):
    run_example(f"{name}.py", monkeypatch, capsys)
    assert plt.imread(tmp_path / "out" / f"{picture}.png").std() > 0


def test_the_last_layer_example(monkeypatch, capsys):
    printed = run_example("last_layer.py", monkeypatch, capsys)
    few, more, far, _ = map(float, re.findall(r"epistemic std ([\d.]+)", printed))
    assert more < few / 2 and far > 3 * more
    assert 87 <= int(re.findall(r"held (\d+)%", printed)[1]) <= 93
