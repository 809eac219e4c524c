"""The table of picks: its chances, its made-up candidates, and the command."""

import datetime as dt
import io
import logging

import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import ROOT, mixed_table
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app
from giveortake._estimators.base import predictor_of

ADDED = ["prediction", "lower", "upper", "epistemic_std", "chance", "extrapolating"]


def runs(n=30, seed=0):
    rng = np.random.default_rng(seed)
    X = pl.DataFrame(
        {
            "heat": rng.integers(20, 91, n),
            "pH": rng.uniform(5.03, 8.97, n),
            "salt": rng.choice(["KCl", "NaCl", "none"], n),
        }
    )
    return X, truth(X) + rng.normal(0, 0.3, n)


def truth(X):
    return (
        50 - (X["heat"] - 63) ** 2 / 100 - (X["pH"] - 7) ** 2 + 4 * (X["salt"] == "KCl").cast(int)
    ).to_numpy()


@pytest.fixture(scope="module")
def model():
    return gt.KernelRegressor().fit(*runs())


def test_made_up_candidates_are_round_in_range_and_good(model):
    picks = gt.suggest_table(model, n=4)
    assert picks.columns == ["heat", "pH", "salt", *ADDED]
    assert picks["heat"].dtype == pl.Int64
    assert all(value == round(value, 2) and 5 < value < 9 for value in picks["pH"])
    assert truth(picks).min() > 53
    assert picks["prediction"].to_numpy() == pytest.approx(model.predict(picks))
    assert picks.equals(gt.suggest_table(model, n=4))


def test_the_search_reaches_an_optimum_in_many_columns():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 11, (80, 12))
    slopes = np.resize([1, -1], 12)
    model = gt.BayesianLinearRegressor().fit(X, X @ slopes + rng.normal(0, 0.1, 80))
    assert gt.suggest_table(model)["prediction"][0] > 58


def test_ranges_narrow_made_up_candidates_and_a_table(model, caplog):
    ranges = {"HEAT": (30, 50, 5), "pH": (None, 6.2), "salt": ["nacl", "none"]}
    picks = gt.suggest_table(model, n=6, ranges=ranges)
    assert set(picks["heat"]) <= {30, 35, 40, 45, 50} and "KCl" not in picks["salt"]
    assert picks["pH"].max() == 6.2
    assert gt.suggest_table(model, ranges={"pH": 11.5})["extrapolating"][0]
    pool = runs(100, seed=1)[0]
    with caplog.at_level(logging.INFO, "giveortake"):
        picks = gt.suggest_table(model, pool, n=3, ranges={"heat": (None, 40)})
    assert picks["heat"].max() <= 40
    assert f"{(pool['heat'] > 40).sum()} row(s) lie outside" in caplog.text


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"heta": 3}, "Did you mean 'heat'"),
        ({"heat": (50, 30)}, "from 50 down to 30"),
        ({"heat": (200, None)}, "outside training"),
        ({"heat": "a:b"}, "needs numbers"),
        ({"heat": (1, 2, 0)}, "above 0"),
        ({"heat": (1, None, 1)}, "both ends"),
        ({"heat": (1, 2, 3, 4)}, "must be"),
        ({"heat": []}, "no values"),
        ({"salt": "LiCl"}, "no 'LiCl' in column 'salt', only 'KCl'"),
        ({"heat": 1, "Heat": 2}, "two ranges"),
        ({"heat": 1, "pH": 7}, "only 3 candidates"),
        (["heat"], "must be a dict"),
    ],
)
def test_bad_ranges(model, ranges, message):
    with pytest.raises(ValueError, match=message):
        gt.suggest_table(model, n=4, ranges=ranges)


def test_dates_booleans_and_dilutions_keep_their_kind():
    X, y = mixed_table(50)
    X = X.with_columns(amount=np.geomspace(0.001, 100, 50), run_id=np.arange(50))
    model = gt.BayesianLinearRegressor().fit(X, y)
    picks = gt.suggest_table(model, n=8, goal="learn", ranges={"day": "2024-03-01:2024-03-20"})
    assert picks.schema["treated"] == pl.Boolean and "run_id" not in picks.columns
    assert picks["day"].is_between(dt.date(2024, 3, 1), dt.date(2024, 3, 20)).all()
    assert all(value == float(f"{value:.2g}") for value in picks["amount"])
    assert "chance" not in picks.columns


@pytest.mark.parametrize("total", [1, 100])
def test_a_mixture_keeps_its_total(total):
    rng = np.random.default_rng(0)
    shares = (rng.dirichlet([2, 2, 2], 25) * 100).round() * total / 100  # 99 to 101 in all
    X = pl.DataFrame(shares, ["a", "b", "c"]).with_columns(heat=rng.uniform(100, 200, 25))
    model = gt.KernelRegressor().fit(X, shares @ [3, 2, 1] / total + rng.normal(0, 0.02, 25))
    for ranges in ({}, {"b": 0.33 * total}):
        picks = gt.suggest_table(model, n=4, ranges=ranges)
        assert picks.select("a", "b", "c").sum_horizontal().to_numpy() == pytest.approx(total)
        assert picks["a"][0] > 0.55 * total
    with pytest.raises(ValueError, match="cannot add up"):
        gt.suggest_table(model, ranges={"a": 0.8 * total, "b": 0.8 * total})


def test_a_large_steady_column_is_no_mixture():
    X = np.random.default_rng(0).random((20, 2)) + np.array([1000, 0])
    assert not len(predictor_of(gt.KernelRegressor().fit(X, X[:, 1])).measured.parts)


def test_chances_are_those_of_the_closed_form():
    x, y = [-1.0, 0.0, 1.0], np.array([1.0, 2.0, 3.0])
    model = gt.BayesianLinearRegressor(prior_precision=1e-12, noise_precision=4.0).fit({"x": x}, y)
    at = stats.norm(2.5, 0.5 * np.sqrt(1 + 1 / 3 + 0.25 / 2))

    def chance(**options):
        return gt.suggest_table(model, {"x": [0.5]}, **options)["chance"][0]

    assert chance() == pytest.approx(at.sf(3))
    assert chance(goal="min") == pytest.approx(at.cdf(1))
    assert chance(goal=2.3) == pytest.approx(at.cdf(2.6) - at.cdf(2))
    assert chance(goal=4) == pytest.approx(at.cdf(5) - at.cdf(3))
    assert chance(best=2.5) == pytest.approx(0.5)
    with pytest.raises(ValueError, match="not 'learn'"):
        chance(goal="learn", best=1)


def test_a_tie_beats_nothing():
    rng = np.random.default_rng(0)
    x = rng.random(40)
    counts = rng.poisson(6 * x)
    model = gt.AutoRegressor(bounds=(0, None), step=1).fit({"x": x}, counts)
    assert gt.suggest_table(model, goal="min")["chance"][0] == pytest.approx(0, abs=1e-12)
    pick = gt.suggest_table(model, goal="min", best=2)
    assert pick["chance"][0] == pytest.approx(model.predict_dist(pick).pmf([[0], [1]]).sum())


def test_the_best_so_far_is_that_of_all_parts():
    rng = np.random.default_rng(0)
    x, y = rng.random((3000, 1)), rng.normal(size=3000)
    y[5] = 4.5
    model = gt.BayesianLinearRegressor()
    for rows in np.split(np.arange(3000), 3):
        model.partial_fit(x[rows], y[rows])
    expected = model.predict_dist([[0.5]]).sf(4.5)[0]
    assert gt.suggest_table(model, [[0.5]])["chance"][0] == pytest.approx(expected, abs=0)


@pytest.mark.parametrize("name", ["auto", "kernel", "linear", "evidential", "mixture", "search"])
def test_files_of_release_1_say_what_they_lack(name, caplog):
    folder = ROOT / "tests" / "fixtures" / "format-1"
    model = gt.load(folder / f"{name}.gt")
    with caplog.at_level(logging.INFO, "giveortake"):
        picks = gt.suggest_table(model, folder / "rows.csv", n=2)
    assert picks["chance"].null_count() == 2
    assert "does not hold the best target" in caplog.text and "may repeat" in caplog.text
    assert gt.suggest_table(model, n=2, goal="learn").height == 2
    assert 0 < gt.suggest_table(model, best=picks["prediction"][0])["chance"][0] <= 1


def test_files_in_parts_give_the_picks_of_the_whole(model, tmp_path):
    pool = runs(6000, seed=2)[0].with_row_index("chance")
    pool[:2500].write_csv(tmp_path / "a.csv")
    pool[2500:].write_csv(tmp_path / "b.csv")
    for goal in ("max", "learn"):
        picks = gt.suggest_table(model, [tmp_path / "a.csv", tmp_path / "b.csv"], n=4, goal=goal)
        assert picks["chance"].to_list() == gt.suggest(model, pool, 4, goal).tolist()
    assert gt.suggest_table(model, pool.to_pandas()).columns[-2] == "gt_chance"


def test_the_command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.gt")
    pool = runs(50, seed=3)[0].with_columns(code=pl.lit("007"))
    pool.write_csv("pool.csv")

    def run(*words, code=0):
        result = CliRunner().invoke(app, ["suggest", "model.gt", *words])
        assert result.exit_code == code, result.output
        return result

    result = run("pool.csv", "-n", "3", "--goal", "45")
    picks = pl.read_csv(io.StringIO(result.stdout))
    assert picks["pH"].equals(pool["pH"][gt.suggest(model, pool, 3, 45)])
    assert ",007," in result.stdout and "the best so far" in result.stderr
    run("-n", "2", "--range", "heat=20:40:10", "--range", "salt=NaCl,none", "-o", "next.xlsx")
    assert gt.read_table("next.xlsx")["heat"].to_list() == [40, 40]
    assert "COLUMN=LOW:HIGH" in run("--range", "heat", code=1).stderr
    assert "goal must be" in run("--goal", "most", code=1).stderr
    assert "--sheet needs a table" in run("--sheet", "2", code=1).stderr
    assert "overwrite" in run("pool.csv", "-o", "pool.csv", code=1).stderr
