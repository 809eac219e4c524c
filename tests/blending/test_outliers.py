import numpy as np
import polars as pl
import pytest

import giveortake as gt
from giveortake._blending.outliers import screen
from giveortake._data.rows import Rows, fit_encoding
from giveortake._data.training import training_set


def screened(X, y):
    rows = Rows.of(X, y)
    data = training_set(rows, fit_encoding(rows, True), np.random.default_rng(0))
    return data.positions[screen(data)].tolist()


def errors_and_widths(n, slip, seed):
    """Of a fit to clean rows, and of one where row 5 has slipped."""
    rng = np.random.default_rng([n, seed])
    X = rng.uniform(-2, 2, (n + 200, 2))
    truth = 50 + 10 * np.sin(2 * X[:, 0]) + X[:, 1]
    y = truth[:n] + rng.normal(0, 0.5, n)
    for wild in ([], [5]):
        y[wild] += slip
        model = gt.AutoRegressor(random_state=0).fit(X[:n], y)
        assert model.outliers_.tolist() == wild
        dist = model.predict_dist(X[n:])
        yield np.abs(dist.mean() - truth[n:]).mean(), np.ptp(dist.interval(), 0).mean()


@pytest.mark.parametrize(
    ("n", "slip"),
    [pytest.param(40, -999, marks=pytest.mark.slow), (80, -999), (80, 40), (90, 3000)],
)
def test_a_wild_row_changes_next_to_nothing(n, slip, caplog):
    # Among 40 rows, the loss of any one can matter, so several tables are averaged.
    tables = [list(errors_and_widths(n, slip, seed)) for seed in range(8 if n < 80 else 1)]
    clean, slipped = np.mean(tables, axis=0)
    assert "left out" in caplog.text
    assert np.all(slipped < 1.3 * clean)


def test_robust_false_keeps_every_row():
    x = np.arange(30.0)
    y = np.where(x == 9, -999, x + np.sin(x * x))
    model = gt.AutoRegressor(robust=False, random_state=0).fit(x[:, None], y)
    assert not len(model.outliers_) and 9 in model.held_out_.rows


def test_a_code_for_missing_is_found_however_often_it_comes():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 3)), rng.poisson(4, 300)
    y[::25] = -999
    assert screened(X, y) == list(range(0, 300, 25))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.standard_t(3, n),
        lambda rng, n: rng.lognormal(0, 1.5, n),
        lambda rng, n: rng.pareto(1.5, n),
        lambda rng, n: rng.lognormal(7, 1, n) * (rng.random(n) < 0.03),
    ],
)
def test_a_real_tail_is_kept(draw):
    rng = np.random.default_rng(0)
    alarms = [bool(screened(rng.normal(size=(n, 2)), draw(rng, n))) for n in [60, 200, 600] * 30]
    assert np.mean(alarms) < 0.06


def test_a_narrow_peak_and_a_giant_input_are_no_slips():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 10, 80)
    assert (
        screened(x[:, None], 50 * np.exp(-((x - 4.05) ** 2) / 0.02) + rng.normal(0, 0.2, 80)) == []
    )
    x[-1] = 900
    assert screened(x[:, None], 3 * x + rng.normal(0, 0.05 * x + 0.1)) == []


@pytest.mark.parametrize("jitter", [0, 200])
def test_wild_values_that_recur_are_data(jitter):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.normal(100, 5, 300)
    y[::25] = rng.normal(5000, jitter, 12)
    model = gt.AutoRegressor(random_state=0).fit(X, y)
    lower, upper = model.predict_total(X).interval()
    assert not len(model.outliers_) and lower < y.sum() < upper
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.2)


@pytest.mark.parametrize(("value", "wild"), [(5000, []), (0, []), (9999, [3, 50]), (-1, [3, 50])])
def test_twins_are_data_unless_they_are_a_code_for_a_gap(value, wild):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 2)), rng.normal(100, 2, 100)
    y[[3, 50]] = value
    assert screened(X, y) == wild


def test_the_one_row_that_an_input_sets_apart_is_believed():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=200), np.arange(200) == 17])
    model = gt.AutoRegressor(random_state=0).fit(X, rng.normal(50, 2, 200) + 200 * X[:, 1])
    (low, high), usual = model.predict_interval([[0, 1], [0, 0]])
    assert not len(model.outliers_) and 200 < low < 250 < high < 300
    assert usual == pytest.approx([46.7, 53.3], abs=0.7)


@pytest.mark.parametrize("cv", ["time", None])
@pytest.mark.parametrize("peaks", [(400, 400, 400), (400, 700)])
def test_decembers_stay(cv, peaks):
    n = 12 * len(peaks)
    X = pl.DataFrame({"month": (np.datetime64("2020-01") + np.arange(n + 12)).astype("M8[D]")})
    for seed in range(3):
        y = np.random.default_rng(seed).normal(100, 5, n)
        y[11::12] += np.array(peaks) - 100
        model = gt.AutoRegressor(cv=cv, random_state=0)
        model.fit(X[:n], y, groups="month" if cv else None)
        assert not len(model.outliers_)
        if len(peaks) > 2:  # two years show no season, and only a forecast can go on
            lower, upper = model.predict_interval(X[-1:] if cv else X[n - 1 : n], 0.99)[0]
            assert lower < 400 < upper
            assert not cv or model.predict(X[-1:]) == pytest.approx(400, rel=0.1)


def test_a_slipped_decimal_point_is_not_excused_by_another_or_by_a_gap():
    rng = np.random.default_rng(1)
    X = rng.uniform(0, 10, (100, 2))
    y = 50 + X[:, 0] + rng.normal(size=100)
    y[[7, 30]] *= 10
    X[7, 1] = np.nan
    assert gt.AutoRegressor(random_state=0).fit(X, y).outliers_.tolist() == [7, 30]
