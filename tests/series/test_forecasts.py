"""Forecasts with cv="time", from Python and from the command line."""

import logging

import numpy as np
import polars as pl
import pytest
from support import covered, reference
from typer.testing import CliRunner

import giveortake as gt
from giveortake._blending import families
from giveortake._blending.widening import Widening
from giveortake._cli.app import app
from giveortake._data.dates import date_digits
from giveortake._estimators.base import predictor_of
from giveortake._families.latent.linear import Linear
from giveortake._families.series.cells import Cells
from giveortake._families.series.fitting import fit_series
from giveortake._families.series.panel import Panel
from giveortake._families.series.timeline import Timeline

MONTHS = np.arange(96)
DATES = (np.datetime64("2010-01") + MONTHS).astype("datetime64[D]")
NOISE = np.random.default_rng(0).normal(size=(2, 96))
SEASONAL = -300 + 0.5 * MONTHS + 6 * np.sin(MONTHS * np.pi / 6) + NOISE[0]
PAST = 84


@pytest.fixture(autouse=True)
def one_rival(monkeypatch, caplog):
    """The slower families are tested elsewhere."""
    monkeypatch.setattr(families, "FAMILIES", [Linear()])
    caplog.set_level(logging.INFO, "giveortake")


def forecaster(X, y, groups=None, **arguments):
    return gt.AutoRegressor(cv="time", random_state=0).fit(X, y, groups=groups, **arguments)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def shops(n_months=40):
    """Three shops with slopes and seasons of their own, and a price that they all respond to."""
    rng = np.random.default_rng(1)
    month, shop = np.indices((n_months, 3)).reshape(2, -1)
    price = rng.normal(size=len(shop))
    own = (shop - 1) * month + 5 * np.sin(month * np.pi / 6 + 2 * shop)
    X = pl.DataFrame({"date": DATES[month], "shop": [f"s{k}" for k in shop], "price": price})
    return X, own - 3 * price + rng.normal(0, 0.5, len(shop))


def test_air_passengers_keep_their_trend_and_season(tmp_path):
    table = pl.read_csv(reference("series") / "AirPassengers.csv", try_parse_dates=True)
    X, y = table.select("date"), table["value"].to_numpy()
    model = forecaster(X[:96], y[:96], table["date"][:96])
    bounds = model.predict_interval(X[96:120])
    assert model.target_transform_ == "log"
    assert covered(bounds, y[96:120]) >= 0.7
    relative_widths = bounds[:, 1] / bounds[:, 0]
    assert 1.05 < relative_widths[0] < relative_widths[11] < relative_widths[23] < 1.8
    assert rmse(model, X[:96], y[:96]) < 8

    lines = model.horizons_
    assert lines["unit"].to_list() == ["months"] * 4
    assert (lines["from"][0], lines["to"][-1], lines["rows"].sum()) == (1, 12, 48)
    assert lines["width"][0] < 0.75 * lines["width"][-1]
    held = lines["coverage"] @ lines["rows"] / 48
    assert held == pytest.approx(model.leaderboard_["coverage"][0])
    model.save(tmp_path / "air.gt")
    loaded = gt.load(tmp_path / "air.gt")
    np.testing.assert_array_equal(loaded.predict_interval(X[96:120]), bounds)
    assert loaded.horizons_.equals(lines)
    assert not hasattr(model.set_params(cv=None).fit(X[:20], y[:20]), "horizons_")


@pytest.mark.parametrize(
    ("columns", "groups"),
    [
        ({"year": np.round(1991 + MONTHS / 12, 2)}, "year"),
        ({"id": MONTHS + 1, "x": NOISE[1]}, None),
        ({"year": 2010 + MONTHS // 12, "month": 1 + MONTHS % 12}, DATES[:PAST]),
    ],
    ids=["fractional years", "a row counter", "year and month"],
)
def test_times_may_be_plain_numbers(columns, groups):
    X = pl.DataFrame(columns)
    model = forecaster(X[:PAST], SEASONAL[:PAST], groups)
    assert rmse(model, X[PAST:], SEASONAL[PAST:]) < 1.5


def test_a_time_given_only_in_groups_is_read_where_new_rows_have_it(caplog):
    X = pl.DataFrame({"x": NOISE[1], "date": DATES})
    model = forecaster(X[:PAST].drop("date"), SEASONAL[:PAST], X["date"][:PAST])
    assert "Give new rows their time in a column 'date'" in caplog.text
    assert rmse(model, X[PAST:], SEASONAL[PAST:]) < 1.5
    for untimed in X[PAST:].drop("date"), NOISE[1, PAST:, None]:
        bounds = model.predict_interval(untimed)
        assert covered(bounds, SEASONAL[PAST:]) > 0.75 and np.ptp(bounds, axis=1).min() > 10


def test_with_only_the_row_order_new_rows_come_soon_after_the_last(caplog):
    model = forecaster(NOISE[1, :PAST, None], SEASONAL[:PAST])
    assert "No input gives the time" in caplog.text
    assert rmse(model, NOISE[1, PAST:, None], SEASONAL[PAST:]) < 6


def test_uneven_dates_with_several_rows_each_and_a_sharp_effect():
    rng = np.random.default_rng(0)
    days = rng.choice(rng.integers(0, 500, 150), 700)
    x = rng.normal(size=(700, 2))
    y = days / 20 + 2 * (days % 7 > 4) + 4 * (x[:, 0] * x[:, 1] > 0) + rng.normal(0, 0.5, 700)
    X, past = pl.DataFrame(x).with_columns(day=np.datetime64("2020-01-01") + days), days < 420
    model = forecaster(X.filter(past), y[past], "day")
    assert model.leaderboard_["model"][1] == "series + trees"
    assert rmse(model, X.filter(~past), y[~past]) < 1.2
    assert covered(model.predict_interval(X.filter(~past)), y[~past]) > 0.8


def test_several_series_are_found_and_each_goes_its_own_way(caplog):
    X, y = shops()
    model = forecaster(X[:96], y[:96], "date")
    assert "The rows are 3 series, named by 'shop'" in caplog.text
    assert rmse(model, X[96:], y[96:]) < 1.2
    stranger = X[96:].with_columns(shop=pl.lit("new"))
    assert np.all(model.predict_dist(stranger).std() > 5 * model.predict_dist(X[96:]).std())
    np.testing.assert_allclose(model.predict(X[::-7]), model.predict(X)[::-7], atol=1e-6)
    predictor = predictor_of(model)
    assert np.isfinite(predictor.shared(predictor.read(pl.concat([X, stranger]))).dense).all()


def test_censored_values_do_not_flatten_the_trend():
    y, X = SEASONAL + 280, pl.DataFrame({"date": DATES})
    flags = -(y < 0).astype(int)
    model = forecaster(X[:PAST], np.maximum(y, 0)[:PAST], "date", censored=flags[:PAST])
    assert rmse(model, X[PAST:], y[PAST:]) < 2
    assert model.predict(X[:12]).mean() < -5


def test_the_command_line_names_the_series_and_shows_the_horizons(tmp_path):
    X, y = shops(32)
    table, model, page = (str(tmp_path / name) for name in ("t.csv", "m.gt", "r.html"))
    X.with_columns(pl.col("shop").str.slice(1), sales=y).write_csv(table)
    fit = ["fit", table, "-t", "sales", "-o", model, "--time", "date", "--group", "shop"]
    result = CliRunner().invoke(app, [*fit, "--features", "price", "--report", page])
    assert result.exit_code == 0, result.output
    assert "1 month " in result.output and "a new shop" not in result.output
    assert "Error by horizon" in (tmp_path / "r.html").read_text()
    result = CliRunner().invoke(app, ["predict", model, table, "-o", str(tmp_path / "p.csv")])
    assert np.std(pl.read_csv(tmp_path / "p.csv")["prediction"].to_numpy() - y) < 1
    result = CliRunner().invoke(app, [*fit, "--ignore", "shop"])
    assert result.exit_code and "'shop' cannot give the time or the series" in result.output


def plain_forecast(times, y, ahead):
    """The series model by itself."""
    timeline = Timeline(np.array([0]), np.ones(1), 0.0, False, [])
    cells = Cells.of(np.zeros(len(y), int), times, np.ones(len(y)))
    panel = Panel.of(cells, times[:, None], np.array([False]), y, timeline)
    model = fit_series(panel, np.zeros(1), timeline, np.random.default_rng(0)).model
    return model.predict(ahead[:, None])


@pytest.mark.parametrize("walk", [0.0, 0.3, 3.0])
def test_intervals_hold_near_and_far_and_are_no_wider_than_need_be(walk):
    rng, times = np.random.default_rng(0), np.arange(80.0)
    errors, stds = [], []
    for _ in range(25):
        y = rng.normal(size=80) + walk * rng.normal(size=80).cumsum()
        dist = plain_forecast(times[:60], y[:60], times[60:])
        errors.append(y[60:] - dist.mean())
        stds.append(dist.std())
    z = np.abs(errors) / np.array(stds)
    assert 0.75 < np.mean(z[:, :5] < 1.645) < 0.98 and 0.75 < np.mean(z[:, 10:] < 1.645) < 0.97
    assert np.mean(stds, axis=0)[-1] < 1.2 * np.sqrt(1 + 24 * walk**2)


def test_a_wild_value_does_not_set_the_season_nor_do_units_matter():
    times, y = MONTHS.astype(float), SEASONAL.copy()
    y[[30, 70]] = 5000
    dist = plain_forecast(times[:PAST], y[:PAST], times[PAST:])
    assert np.std(dist.mean() - y[PAST:]) < 1.8
    peaks = SEASONAL + 300 * (MONTHS % 12 == 11)
    assert (
        np.std(plain_forecast(times[:PAST], peaks[:PAST], times[PAST:]).mean() - peaks[PAST:]) < 2
    )
    other = plain_forecast(7 + times[:PAST] / 50, 1e6 * y[:PAST], 7 + times[PAST:] / 50)
    np.testing.assert_allclose(other.interval(0.9), 1e6 * np.array(dist.interval(0.9)), rtol=1e-4)


def test_the_spread_grows_with_the_horizon_only_if_the_origins_agree():
    origins, horizons = np.indices((4, 400)).reshape(2, -1) + 1.0
    errors, ones = np.random.default_rng(0).normal(size=1600), np.ones(1600)
    growth = Widening(200.0, 0.5).factors(horizons)
    assert Widening.fit(errors * growth, horizons, origins, ones).power == pytest.approx(
        0.5, abs=0.1
    )
    assert Widening.fit(errors, horizons, origins, ones).power < 0.05
    one_unlucky = np.where(origins == 1, growth**3, 1.0)
    assert Widening.fit(errors * one_unlucky, horizons, origins, ones).power < 0.2


def test_a_table_that_is_merely_time_stamped_loses_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    X, y = np.column_stack([np.arange(400), x]), x**3 + rng.normal(0, 0.3, 400)
    model = forecaster(X[:90], y[:90])
    monkeypatch.setattr(families.Series, "suits", lambda *_: False)
    without = forecaster(X[:90], y[:90])
    scores = [gt.evaluate(one.predict_dist(X[90:120]), y[90:120]) for one in (model, without)]
    assert "series" not in without.leaderboard_["model"]
    assert scores[0]["crps"] < 1.03 * scores[1]["crps"]


@pytest.mark.parametrize("form", ["%Y%m", "%Y%m%d"])
def test_dates_typed_as_numbers_forecast_as_dates_do(form, caplog, tmp_path):
    X = pl.DataFrame({"when": pl.Series(DATES).dt.strftime(form).cast(int)})
    forecaster(X[:PAST], SEASONAL[:PAST], "when").save(tmp_path / "model.gt")
    model = gt.load(tmp_path / "model.gt")
    assert "are read as dates" in caplog.text and model.horizons_["unit"][0] == "months"
    assert rmse(model, X[PAST:], SEASONAL[PAST:]) < 1.5
    assert date_digits(np.arange(202401.0, 202411)) == date_digits(202401.0 + MONTHS) == 0


@pytest.mark.parametrize("logged", [True, False])
def test_the_scale_follows_how_the_noise_grows_whatever_the_units(logged):
    path = 0.03 * MONTHS + 0.1 * np.sin(MONTHS * np.pi / 6) + 0.05 * NOISE[1]
    for unit in (1e-3, 1e3):
        y = unit * (np.exp(path) if logged else 0.3 + path)
        assert predictor_of(forecaster({"t": MONTHS}, y, "t")).target.logged == logged


@pytest.mark.parametrize("form", ["{year} Q{quarter}", "Q{quarter}-{year}", "{year}M{month:02}"])
def test_quarters_and_months_typed_as_text_are_times(form):
    first = MONTHS[::3]
    typed = [
        form.format(year=2010 + m // 12, quarter=m % 12 // 3 + 1, month=m % 12 + 1) for m in first
    ]
    model = forecaster({"when": typed[:-4]}, SEASONAL[first[:-4]], "when")
    assert rmse(model, {"when": typed[-4:]}, SEASONAL[first[-4:]]) < 2
