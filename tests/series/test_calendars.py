import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import giveortake as gt
from giveortake._data import calendars

HOURS = pd.date_range("2024-03-10", "2024-04-03", freq="h", tz="Europe/Oslo", inclusive="left")
OPEN = 10 + 20.0 * ((HOURS.hour >= 8) & (HOURS.hour < 17))
BEFORE = pd.Timestamp("2024-03-30", tz="Europe/Oslo") > HOURS


def forecaster(times, y):
    return gt.AutoRegressor(cv="time", random_state=0).fit({"time": times}, y, groups="time")


def noise(n, std=0.3):
    return np.random.default_rng(0).normal(0, std, n)


@pytest.fixture(scope="module")
def shop():
    return forecaster(pd.Series(HOURS[BEFORE]), (OPEN + noise(len(OPEN)))[BEFORE])


def test_seasons_follow_the_wall_clock_after_saving(shop, tmp_path):
    shop.save(tmp_path / "m.gt")
    found = gt.load(tmp_path / "m.gt").predict({"time": pd.Series(HOURS[~BEFORE])})
    assert np.abs(found - OPEN[~BEFORE]).max() < 1.5
    assert shop.future_rows(72)["time"].dt.hour().to_list()[24:29] == [0, 1, 3, 4, 5]


def test_a_time_is_the_same_however_it_is_given(shop, caplog):
    later = pd.Series(HOURS[-40:])
    expected = shop.predict({"time": later})
    with caplog.at_level("INFO", "giveortake"):
        for same in (
            later.dt.tz_convert("Asia/Tokyo"),
            later.astype(str),
            pl.from_pandas(later),
            list(later),
            later.dt.tz_localize(None),
            later.dt.tz_localize(None).astype(str),
        ):
            assert_allclose(shop.predict({"time": same}), expected, 1e-6)
    assert caplog.text.count("have no zone, so they are read in Europe/Oslo") == 2


@pytest.mark.parametrize("form", ["zoned", "text", "file", "naive"])
def test_any_model_reads_dates_by_the_wall_clock(form, tmp_path):
    times, y = pd.Series(HOURS), np.cos(HOURS.hour.to_numpy() * np.pi / 12)
    rows = pd.DataFrame({"time": times.dt.tz_localize(None) if form == "naive" else times})
    if form in ("text", "file"):
        rows = rows.astype(str)
    if form == "file":
        rows.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
        rows = gt.read_table(tmp_path / "rows.csv").drop("y")
    model = gt.BayesianLinearRegressor().fit(rows, y)
    assert_allclose(model.predict({"time": times}), y, atol=1e-3)


@pytest.mark.parametrize("zone", ["Europe/Oslo", "America/St_Johns", "Australia/Lord_Howe"])
def test_the_wall_clock_is_the_standard_librarys(zone):
    days = 19723 + np.arange(0, 366 * 48, 7) / 48
    moments = [dt.datetime.fromtimestamp(round(day * 86400), ZoneInfo(zone)) for day in days]
    shown = [own.replace(tzinfo=dt.UTC).timestamp() / 86400 for own in moments]
    assert_allclose(calendars.wall(days, zone), shown, 0, 1e-8)
    once = np.array([not own.fold for own in moments])
    assert_allclose(calendars.from_wall(np.array(shown), zone)[once], days[once], 0, 1e-8)


@pytest.mark.parametrize(("first", "last"), [("MS", "ME"), ("QS", "QE"), ("YS", "YE")])
@pytest.mark.parametrize("turned", [False, True])
def test_a_date_stands_for_its_month_quarter_or_year(first, last, turned):
    both = [pd.Series(pd.date_range("1990", periods=52, freq=own)) for own in (first, last)]
    trained, asked = both[::-1] if turned else both
    model = forecaster(trained[:48], (np.arange(52) % 4 * 5.0 + np.arange(52) + noise(52))[:48])
    assert_allclose(model.predict({"time": asked[48:]}), model.predict({"time": trained[48:]}))
    assert model.future_rows(4)["time"].to_list() == trained[48:].dt.date.to_list()


@pytest.mark.parametrize("day", ["last", 1, 25])
def test_a_day_of_the_month_is_found(day):
    days = pd.date_range("2023-01-01", periods=400)
    marked = days.is_month_end if day == "last" else days.day == day
    y = 100 + 40 * marked + 15 * (days.dayofweek > 4) + noise(400, 3)
    rows = pd.DataFrame({"time": days})
    for model in (
        forecaster(rows["time"][:330], y[:330]),
        gt.KernelRegressor().fit(rows[:330], y[:330]),
    ):
        errors = (y - model.predict(rows))[330:][marked[330:]]
        assert np.abs(errors).max() < 12 and any("of the month" in own for own in model.notes_)


def test_no_day_of_the_month_is_found_by_chance():
    rng, days = np.random.default_rng(0), np.arange(19000.0, 19500)
    kinds = rng.normal(size=(40, 500)), rng.standard_t(2, (40, 500)), rng.poisson(0.3, (40, 500))
    found = [calendars.standing_out(days, y + days % 7) for y in np.vstack(kinds)]
    assert sum(map(bool, found)) <= 2


@pytest.mark.parametrize("kind", ["W", "M", "Y", "iso weeks"])
def test_periods_and_weeks_are_dates(kind, tmp_path):
    periods = pd.Series(
        pd.period_range("2019-12-30", periods=60, freq=kind[0].upper().replace("I", "W"))
    )
    starts = periods.dt.to_timestamp()
    given = starts.dt.strftime("%G-W%V") if kind == "iso weeks" else periods
    y = np.arange(60.0) + noise(60)
    model, plain = (gt.BayesianLinearRegressor().fit({"t": own}, y) for own in (given, starts))
    assert_allclose(model.predict({"t": given}), plain.predict({"t": starts}))
    if kind == "iso weeks":
        given.to_frame("t").assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
        assert gt.read_table(tmp_path / "rows.csv")["t"][0].isoformat()[:10] == "2019-12-30"


def test_a_blank_date_comes_soon_after_the_last():
    model = forecaster(pd.Series(pd.date_range("2020", periods=60)), np.arange(60.0) + noise(60))
    assert 59 < model.predict({"time": [None, dt.date(2020, 3, 1)]})[0] < 75


@pytest.mark.parametrize(
    ("first", "last"), [(1950, 1999), (1945, 1999), (1985, 2024), (2001, 2040), (1960, 1968)]
)
def test_years_of_two_digits_stay_in_order(first, last, tmp_path, caplog):
    lines = [f"15/06/{year % 100:02d},{year}" for year in range(first, last + 1)]
    (tmp_path / "rows.csv").write_text("\n".join(["date,y", *lines]))
    with caplog.at_level("INFO", "giveortake"):
        rows = gt.read_table(tmp_path / "rows.csv")
    assert rows["date"].dt.year().to_list() == rows["y"].to_list()
    assert f"as {first} to {last}" in caplog.text
