"""What is inferred of the target counts as far as the rows support it, and only among them."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app
from giveortake._data.sampling import even_sample

R = np.random.default_rng
x = np.linspace(0, 10, 30)
FALLING = 21 - 2 * x + R(1).normal(0, 0.5, 30)


def fit(X, y, groups=None, censored=None, **options):
    X = X if isinstance(X, pl.DataFrame) else np.reshape(X, (len(y), -1))
    return gt.AutoRegressor(random_state=0, **options).fit(X, y, groups=groups, censored=censored)


def holds(model, row, value):
    lower, upper = model.predict_interval([np.ravel(row)])[0]
    return lower <= value <= upper


@pytest.mark.parametrize("top", [1, 100])
def test_a_line_goes_on_past_a_round_number(top):
    model = fit(x, top / 100 * (20 + 7.8 * x + R(0).normal(0, 1, 30)))
    assert holds(model, 15, 1.37 * top)
    assert model.predict_dist([[15]]).median() == pytest.approx(1.37 * top, rel=0.03)


@pytest.mark.parametrize("options", [{}, {"cv": "time", "groups": x}], ids=["rows", "series"])
def test_past_the_rows_a_floor_keeps_only_its_chance(options, caplog):
    model = fit(x, FALLING, **options)
    assert model.sample(x[:, None], 500, rng=0).min() >= 0 and not caplog.text
    assert holds(model, 15, -9) and holds(model, 15, 0)
    assert "1 row(s) the trend passes a bound that was only inferred" in caplog.text
    assert 0.15 < model.predict_dist([[15]]).pmf(0) < 0.4
    assert any("beyond these rows, the floor is 2" in note for note in model.notes_)


def test_a_stated_floor_is_a_fact():
    model = fit(x, FALLING, bounds=(0, None))
    assert model.predict_interval([[15]], 0.999).tolist() == [[0, 0]]
    assert not any("taken to be" in note for note in model.notes_)


def test_every_answer_allows_for_a_doubtful_floor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"x": x, "y": FALLING}).write_csv("t.csv")
    far = pl.DataFrame({"x": [14.0, 15.0, 16.0]})
    far.write_csv("far.csv")
    assert "% likely" in CliRunner().invoke(app, ["fit", "t.csv", "-t", "y"]).output
    output = CliRunner().invoke(app, ["predict", "model.gt", "far.csv", "-o", "p.csv"]).output
    assert "3 row(s) the trend passes a bound" in output
    model = gt.load("model.gt")
    assert_allclose(pl.read_csv("p.csv")["lower"], model.predict_interval(far)[:, 0])

    draws = model.sample(far, 4000, rng=0)
    assert np.array_equal(draws[:, 0] == 0, draws[:, 2] == 0)  # it is real for all rows or none
    levels = np.array([0.05, 0.5, 0.95])
    for rows in far, pl.DataFrame({"x": np.linspace(8, 15, 600)}):
        drawn = np.quantile(model.sample(rows, 2000, rng=0).sum(1), levels)
        total = model.predict_total(rows).ppf(levels[:, None]).ravel()
        assert_allclose(total, drawn, atol=0.05 * np.ptp(drawn))
    grid = pl.DataFrame({"x": np.arange(0, 20, 0.5)})
    assert grid["x"][int(gt.suggest(model, grid, 1, -5.0)[0])] == pytest.approx(13, abs=1)


def test_an_exact_rule_shows_neither_a_step_nor_a_bound():
    celsius = np.arange(0, 101, 5.0)
    assert_allclose(fit(celsius, 1.8 * celsius + 32).predict([[37], [-40]]), [98.6, -40], 1e-6)
    dose = np.repeat([1.0, 2, 3, 4], 6)
    model = fit(dose, 10 * dose)
    assert (model.bounds_, model.step_) == (None, None)
    assert_allclose(model.predict([[5], [2.5]]), [50, 25], 1e-6)


def test_rare_events_are_no_exact_rule():
    y = np.zeros(900)
    y[np.setdiff1d(np.arange(900), even_sample(900, 100))[:3]] = [1, 1, 2]
    model = fit(R(0).normal(size=900), y, target_transform=None, robust=False, time_limit=1)
    assert (model.bounds_, model.step_) == ((0, None), 1)


def test_an_even_design_is_no_rating_scale():
    dose = np.repeat([1.0, 2, 3, 4], 8)
    assert holds(fit(dose, np.round(2 * dose + R(0).normal(0, 0.25, 32))), 6, 12)


def test_a_short_run_of_rare_counts_has_no_ceiling():
    model = fit(R(0).normal(size=20), R(3).poisson(0.3, 20))
    assert 0.015 < model.predict_dist([[0.0]]).sf(1) < 0.08


def test_staying_under_100_by_chance_is_no_ceiling():
    tables = [R(seed).normal(70, 12, 90) for seed in range(12)]
    under = [y for y in tables if y.max() < 100]
    assert len(under) >= 5
    assert [fit(R(99).normal(size=90), y).bounds_ for y in under] == [None] * len(under)


@pytest.mark.parametrize("side", [1, -1])
def test_a_limit_of_censoring_is_no_bound(side):
    z = np.linspace(0, 3, 80)
    share = 0.5 + 0.2 * z + R(0).normal(0, 0.1, 80)
    y = 0.5 + side * (np.minimum(share, 0.9) - 0.5)
    dist = fit(z, y, censored=side * (share > 0.9), target_transform=None).predict_dist([[3.0]])
    assert 0.55 < (dist.sf(1) if side > 0 else dist.cdf(-1e-9)) < 0.95


def test_a_goal_past_100_is_aimed_at():
    h, grid = np.linspace(20, 50, 24), np.arange(20, 101.0)[:, None]
    model = fit(h, 45 + 1.7 * (h - 20) + R(0).normal(0, 1, 24))
    assert grid[gt.suggest(model, grid, 1, 120)].item() == pytest.approx(64, abs=3)


TRUE_LIMITS = {
    "few counts": (lambda rng, z: rng.poisson(np.exp(1.5 + z)), 30, (0, np.inf), True),
    "yes or no": (lambda rng, z: 1 * (z + rng.normal(size=len(z)) > 0), 60, (0, 1), True),
    "ratings": (lambda rng, z: np.clip(rng.normal(3 + 1.5 * z).round(), 1, 5), 80, (1, 5), True),
    "percent": (lambda rng, z: 100 * special.expit(rng.normal(2 + z)), 90, (0, 100), False),
    "few percents": (
        lambda rng, z: 100 * special.expit(rng.normal(1 + 2 * z)),
        40,
        (0, 100),
        False,
    ),
    "rare yes": (lambda rng, z: 1 * (z + rng.normal(size=len(z)) > 1.0), 90, (0, 1), True),
    "share": (lambda rng, z: special.expit(rng.normal(2 * z)), 40, (0, 1), False),
    "modest share": (lambda rng, z: rng.beta(3 + z, 3), 90, (0, 1), False),
    "pile": (lambda rng, z: np.maximum(rng.normal(z), 0), 40, (0, np.inf), False),
}


@pytest.mark.parametrize("kind", TRUE_LIMITS)
def test_true_limits_give_possible_values(kind):
    draw, n, (low, high), whole = TRUE_LIMITS[kind]
    z = np.linspace(-1, 1, n)
    model = fit(z, draw(R(0), z))
    ends = model.predict_interval(z[:, None], 0.99)
    assert low <= ends.min() and ends.max() <= high
    assert np.all(ends % 1 == 0) == whole


def test_under_a_detection_limit_the_scale_stays_open():
    held, blended, depth = [], 0, np.linspace(0, 4, 50)
    truth = stats.lognorm(0.5, scale=np.exp(1 - 0.8 * depth))
    for seed in range(10):
        rng = R(seed)
        z = rng.uniform(0, 4, 90)
        lead = np.exp(1 - 0.8 * z + rng.normal(0, 0.5, 90))
        model = fit(z, np.maximum(lead, 0.4), censored=-1 * (lead < 0.4))
        lower, upper = model.predict_interval(depth[:, None]).T
        held.append(np.mean(truth.cdf(upper) - truth.cdf(lower)))
        blended += "linear, log scale" in model.leaderboard_["model"]
    assert blended and min(held) > 0.8
    assert np.mean(held) == pytest.approx(0.9, abs=0.03)  # one table's has a std of 0.03
