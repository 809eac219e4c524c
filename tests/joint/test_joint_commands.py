"""Totals, chances and several targets on the command line."""

import io
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

rng = np.random.default_rng(0)
x, noise = rng.uniform(0, 5, 60), rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 60)
TABLE = pl.DataFrame(
    {
        "x": x,
        "site": np.resize(["Oslo", "Bern"], 60),
        "strength": 30 + 3 * x + noise[:, 0],
        "flaws": [None] * 5 + np.maximum(x + noise[:, 1], 0).round()[5:].tolist(),
    }
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.write_csv("t.csv")


def run(words, fails=False):
    result = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert result.exit_code == fails, result.output
    return result.stderr if fails else result.stdout


def frame(words):
    return pl.read_csv(io.StringIO(run(words)))


def test_each_target_has_its_own_kind_gaps_columns_and_scores():
    assert "correlation of errors" in run("fit t.csv -t strength -t flaws")
    model = gt.load("model.gt")
    assert [own.step_ for own in model.targets_.values()] == [None, 1]
    assert list(model.feature_names_in_) == ["x", "site"]
    assert model.correlation_[0, 1] == pytest.approx(0.8, abs=0.15)
    predicted = frame("predict model.gt t.csv --between flaws=1:2")
    dist = model.predict_dist(TABLE)
    assert_allclose(predicted["strength_prediction"], dist["strength"].mean())
    assert_allclose(predicted["flaws_chance_1_to_2"], dist["flaws"].pmf([[1], [2]]).sum(0), 1e-6)
    scores = json.loads(run("evaluate model.gt t.csv --json"))
    assert {name: own["rows"] for name, own in scores.items()} == {"strength": 60, "flaws": 55}
    assert json.loads(run("evaluate model.gt t.csv --json -t flaws")) == scores["flaws"]
    total = frame("total model.gt t.csv")
    assert total["flaws_prediction"][0] == pytest.approx(dist["flaws"].mean().sum())
    assert "a range needs a name" in run("predict model.gt t.csv --between 1:2", fails=True)
    assert "Choose one with --target" in run("suggest model.gt", fails=True)


def test_chances_and_quantiles():
    run("fit t.csv -t strength --model linear --ignore flaws")
    dist = gt.load("model.gt").predict_dist(TABLE)
    ranges = "--between 35:40 --between 90: --between :-1"
    found = frame(f"predict model.gt t.csv {ranges} --quantiles 0.1,0.5")
    assert_allclose(found["chance_35_to_40"], dist.cdf(40) - dist.cdf(35), atol=1e-12)
    assert_allclose(found["chance_at_least_90"], dist.sf(90))
    assert_allclose(found["chance_at_most_-1"], dist.cdf(-1))
    assert_allclose(found.select("quantile_0.1", "quantile_0.5"), dist.ppf([[0.1], [0.5]]).T)


def test_a_total_over_files_is_the_total_in_memory():
    run("fit t.csv -t strength --model linear --ignore flaws")
    TABLE[:1].write_csv("part1.csv")
    TABLE[1:].write_csv("part2.csv")
    found = frame("total model.gt part*.csv --by site --weight x --mean --coverage 0.8")
    expected = gt.load("model.gt").predict_total(TABLE, "x", "site", mean=True).to_frame(0.8)
    assert found.select("site", "rows").rows() == [("Bern", 30), ("Oslo", 30)]
    assert_allclose(found.drop("site", "rows"), expected)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict model.gt t.csv --between 5:1", "the lower one first"),
        ("predict model.gt t.csv --between :", "needs an end"),
        ("predict model.gt t.csv --between 5", "takes LOW:HIGH"),
        ("predict model.gt t.csv --between price=1:2", "no target 'price'"),
        ("predict model.gt t.csv --quantiles 10,90", "between 0 and 1"),
        ("total model.gt t.csv --weight flaws", "Row 2, column 'flaws'"),
        ("total model.gt t.csv --weight site", "must hold numbers"),
        ("total model.gt t.csv -o t.csv", "would overwrite"),
        ("fit t.csv -t x -t x", "each target once"),
        ("fit t.csv -t strength -t flaws --y-std x --y-std x --y-std x", "needs a column for each"),
        ("fit t.csv -t strength -t flaws --features x,flaws", "cannot be an input"),
    ],
)
def test_mistakes_are_named(words, message):
    run("fit t.csv -t strength --model linear --ignore flaws")
    assert message in run(words, fails=True)
