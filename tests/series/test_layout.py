"""Finding the clock, the series and the seasons."""

import numpy as np
import pytest

from giveortake._families.series.cycles import calendar_cycles, with_found_cycles
from giveortake._families.series.layout import find_clock, find_names


def periods(values, times=None):
    times = np.arange(float(len(values))) if times is None else times
    return sorted(cycle.period for cycle in with_found_cycles([], [(times, values)]))


@pytest.mark.parametrize("period", [2, 4, 7, 12, 24])
def test_a_whole_period_is_found_under_a_trend_and_through_gaps(period):
    rng = np.random.default_rng(period)
    times = np.flatnonzero(rng.random(240) < 0.85)
    pattern = 3 * rng.permutation(np.linspace(-1, 1, period))
    values = pattern[times % period] + 0.2 * times + rng.normal(0, 0.7, len(times))
    assert periods(values, times.astype(float)) == [period]


def test_two_periods_are_found_and_need_not_be_whole():
    rng, times = np.random.default_rng(0), np.arange(700)
    values = 2 * (times % 7 > 4) + 2 * np.sin(2 * np.pi * times / 29.53) + rng.normal(0, 1, 700)
    assert periods(values) == pytest.approx([7, 29.53], abs=0.1)


def test_noise_and_random_walks_seldom_have_a_period():
    noise = np.random.default_rng(0).normal(size=(40, 150))
    assert sum(bool(periods(values)) for values in [*noise, *noise.cumsum(1)]) <= 3


@pytest.mark.parametrize(
    ("step", "n", "days"),
    [(365.25, 30, []), (30.44, 60, [365]), (1, 60, [7]), (1 / 24, 12_000, [365, 7, 1])],
)
def test_the_calendar_offers_the_seasons_that_the_dates_can_show(step, n, days):
    cycles = calendar_cycles(np.arange(n) * step, step)
    assert [round(cycle.period * step) for cycle in cycles] == days


def test_the_clock_is_the_time_or_a_date_that_rises_with_it_or_a_sum_of_columns():
    months = np.arange(48.0)
    x = np.random.default_rng(0).normal(size=48)
    numeric, plain = np.ones(3, bool), np.zeros(3, bool)
    cells = np.column_stack([x, 30.4 * months, months + 1])
    assert find_clock(cells, numeric, plain, months + 1).columns.tolist() == [2]
    assert find_clock(cells, numeric, np.arange(3) == 1, months).columns.tolist() == [1]
    assert not len(find_clock(cells[:, :1], numeric[:1], plain[:1], months).columns)
    assert not len(find_clock(cells, numeric, plain, 0 * months).columns)
    cells = np.column_stack([x, 1990 + months // 12, 1 + months % 12])
    clock = find_clock(cells, numeric, plain, 1990 + months / 12)
    assert clock.columns.tolist() == [1, 2]
    np.testing.assert_allclose(clock.weights, [1, 1 / 12])


def names(labels, times, y):
    cells = np.column_stack(labels).astype(float)
    text = np.ones(len(labels), bool)
    return find_names(cells, text, ~text, times.astype(float), y)


def test_columns_that_tell_the_rows_of_one_time_apart_name_the_series():
    rng = np.random.default_rng(0)
    shop, item, times = np.indices((3, 4, 30)).reshape(3, -1)
    weather, y = rng.integers(0, 7, 360), rng.normal(size=360)
    assert names([weather, shop, times % 7, item], times, y) == [1, 3]
    assert names([weather, shop, 4 * shop + item], times, y) == [2]
    assert names([weather, rng.integers(0, 60, 360)], times, y) == []


def test_series_that_share_no_times_are_known_by_their_own_paths():
    rng = np.random.default_rng(0)
    times, series, other = np.arange(600), rng.integers(0, 4, 600), rng.integers(0, 4, 600)
    walks = rng.normal(0, 0.3, (4, 600)).cumsum(1)
    noise = rng.normal(size=600)
    assert names([other, series], times, walks[series, times] + noise) == [1]
    assert names([other, series], times, walks[0] + 3 * series + noise) == []
    growing_season = times * np.sin(times * np.pi / 6)
    assert names([times % 12], times, growing_season + noise) == []
