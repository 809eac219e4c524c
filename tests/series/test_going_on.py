import shlex

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import giveortake as gt
from giveortake._blending.horizon import _trust
from giveortake._cli.app import app
from giveortake._families.series.cells import Cells
from giveortake._families.series.fitting import fit_series
from giveortake._families.series.panel import Panel
from giveortake._families.series.timeline import Timeline
from giveortake._families.series.updating import filtered_on


def run(line, status=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def shops(n=60, names="abc", seed=0):
    rng, month = np.random.default_rng(seed), np.tile(np.arange(n), len(names))
    walks = rng.normal(0, 1, (len(names), n)).cumsum(1) + rng.normal(100, 10, (len(names), 1))
    dates = (np.datetime64("2018-01") + month).astype("datetime64[D]")
    rows = pl.DataFrame({"date": dates, "shop": np.repeat(list(names), n)})
    return (
        rows,
        walks.ravel() + 6 * np.sin(month * np.pi / 6) + rng.normal(0, 0.5, len(month)),
        month,
    )


def fit(X, y, groups=("date", "shop"), **options):
    model = gt.AutoRegressor(cv="time", random_state=0, **options)
    return model.fit(X, y, groups=list(groups))


X, Y, MONTH = shops()


def part(low, high):
    rows = (low <= MONTH) & (high > MONTH)
    return X.filter(rows), Y[rows]


@pytest.fixture(scope="module")
def model():
    return fit(*part(0, 48))


def test_filtering_on_is_conditioning_the_joint_normal():
    rng, times = np.random.default_rng(0), np.arange(44.0)
    features = np.column_stack([times, rng.normal(size=44)])
    y = rng.normal(size=44).cumsum() + 2 * features[:, 1]
    line, cells = (
        Timeline(np.array([0]), np.ones(1), 0.0, False, []),
        Cells.of(np.zeros(40, int), times[:40], np.ones(40)),
    )
    panel = Panel.of(cells, features[:40], np.array([False, True]), y[:40], line)
    old = fit_series(panel, np.zeros(1), line, rng).model
    at, design = old._design(features[40:], old.dial.steps(times[40:]))
    (jump, width), (end, process) = old.scale(0), old._last(0)
    loads = jump * old._estimate(0, True, at, design / jump).leanings @ old.root
    own = process.between(at.since(end), at.since(end)) + (old.noise + old.shock) * np.eye(4)
    joint, mean = loads @ loads.T + jump**2 * width * own, old.predict(features[40:]).mean()
    gain = np.linalg.solve(joint[:2, :2], joint[:2, 2:]).T
    found = filtered_on(old, features[40:42], y[40:42], np.ones(2))[0].predict(features[42:])
    assert_allclose(found.mean(), mean[2:] + gain @ (y[40:42] - mean[:2]), 1e-7)
    assert_allclose(found.var(), np.diag(joint[2:, 2:] - gain @ joint[:2, 2:]), 1e-7)


def test_an_update_forecasts_like_a_refit_and_leaves_the_model(model, tmp_path):
    (later, y), before = part(54, 60), model.predict(part(54, 60)[0])
    model.update(*part(48, 51)).save(tmp_path / "m.gt")
    updated = gt.load(tmp_path / "m.gt").update(*part(51, 54))
    scores = [own.predict_dist(later).crps(y).mean() for own in (updated, fit(*part(0, 54)), model)]
    assert scores[0] < 1.1 * scores[1] and scores[0] < 0.9 * scores[2]
    assert_allclose(updated.predict(later), model.update(*part(48, 54)).predict(later), 1e-6)
    assert_allclose(model.predict(later), before)
    assert updated.future_rows(6).equals(later)


def test_a_new_series_joins(model):
    rows, y, month = shops(54, "z", seed=1)
    new = (month >= 40) & (month < 50)
    updated, asked = model.update(rows.filter(new), y[new]), rows[50:]
    assert updated.predict_dist(asked).std().mean() < 0.5 * model.predict_dist(asked).std().mean()
    assert np.abs(updated.predict(asked) - y[50:]).max() < 6
    assert updated.future_rows(1)["shop"].to_list() == list("abcz")


def test_rows_that_it_has_seen_are_refused_by_name(model):
    with pytest.raises(ValueError, match=r"Row 0 \(date 2021-12-01, shop a\) is no later"):
        model.update(*part(47, 50))
    with pytest.raises(ValueError, match="lacks its time"):
        model.update({"date": [None], "shop": ["a"]}, [100.0])
    with pytest.raises(ValueError, match="needs a forecaster"):
        gt.AutoRegressor().fit(*part(0, 3)).update(*part(3, 4))


@pytest.mark.parametrize("how", ["fit", "update"])
def test_a_jump_in_the_last_row_widens_until_later_rows_tell(how, caplog):
    y = 100 + np.random.default_rng(0).normal(size=60)
    y[-1] += 30
    steps = {"t": np.arange(60)}
    model = (
        fit(steps, y, ["t"])
        if how == "fit"
        else fit({"t": steps["t"][:-1]}, y[:-1], ["t"]).update({"t": [59]}, y[-1:])
    )
    low, high = model.predict_interval({"t": [60]})[0]
    assert low < 100 and high > 130 and not len(model.outliers_) and "a new level" in caplog.text
    for level in (100, 130):
        low, high = model.update({"t": [60, 61]}, [level, level + 0.5]).predict_interval(
            {"t": [62]}
        )[0]
        assert level - 5 < low < level < high < level + 5


@pytest.mark.parametrize("kind", ["exposure", "targets", "censored", "monotone"])
def test_update_goes_with_the_other_options(kind):
    rng, t = np.random.default_rng(0), np.arange(60)
    rows, level = (
        pl.DataFrame({"t": t, "size": rng.uniform(1, 2, 60)}),
        rng.normal(0, 0.15, 60).cumsum(),
    )
    y = rng.poisson(rows["size"].to_numpy() * 200 * np.exp(level)).astype(float)
    options = {"exposure": {"exposure": "size"}, "monotone": {"monotone": {"size": 1}}}.get(
        kind, {}
    )
    given = np.column_stack([y, 2 * y]) if kind == "targets" else y
    model = fit(rows[:50], given[:50], ["t"], **options)
    up = model.update(
        rows[50:55], 1.5 * given[50:55], censored=np.ones(5) if kind == "censored" else None
    )
    assert np.all(
        up.predict(rows[55:56])
        > 1.15 * model.update(rows[50:55], given[50:55]).predict(rows[55:56])
    )


@pytest.mark.parametrize(
    "times",
    [
        pd.bdate_range("2024-01-01", periods=45),
        pd.date_range("2024-01-01", periods=45, freq="W"),
        pd.date_range("2024-01-01", periods=45, freq="15min"),
        pd.date_range("2020-01-01", periods=45, freq="MS") + pd.Timedelta(days=14),
        [int(f"{2020 + at // 12}{at % 12 + 1:02d}") for at in range(45)],
        1990 + np.arange(45) / 4,
    ],
)
def test_the_rows_ahead_go_on_as_the_history_does(times):
    times = pl.from_pandas(pd.Series(times))
    found = fit({"t": times[:38]}, Y[:38], ["t"]).future_rows(7)["t"]
    assert found.cast(times.dtype).to_list() == times[38:].to_list()


def test_other_inputs_cannot_be_made_up():
    with pytest.raises(ValueError, match="also needs 'price'"):
        fit({"t": range(20), "price": Y[20:40]}, Y[:20], ["t"]).future_rows(2)


def test_nothing_after_an_origin_reaches_its_forecast():
    def tested(y):
        estimator = gt.AutoRegressor(random_state=0)
        return gt.backtest(estimator, X, y, groups=["date", "shop"], horizon=4, origins=2)

    found, spoilt = tested(Y), tested(np.where(MONTH > 51, 3 * Y, Y))
    assert found.columns[:4] == ["origin", "ahead", "date", "shop"] and len(found) == 24
    forecasts = ["prediction", "lower", "upper", "naive"]
    assert found[:12][forecasts].equals(spoilt[:12][forecasts])
    first = found[:12].sort("shop", "date")
    assert_allclose(first["prediction"], fit(*part(0, 52)).predict(part(52, 56)[0]))
    assert_allclose(first["naive"], part(40, 44)[1])
    assert_allclose(first["outcome"], part(52, 56)[1])


def test_origins_may_be_times_and_any_estimator_serves():
    found = gt.backtest(
        gt.BayesianLinearRegressor(), X, Y, groups=X["date"], origins=["2021-03-01"]
    )
    assert str(found["origin"][0]) == "2021-03-01" and str(found["date"][0]) == "2021-04-01"
    with pytest.raises(ValueError, match="shorter horizon"):
        gt.backtest(gt.AutoRegressor(), X, Y, groups="date", horizon=55)


def test_totals_by_several_columns_have_their_labels(model):
    rows = model.future_rows(18).with_columns(year=pl.col("date").dt.year()).reverse()
    found = gt.total_table(model, rows, by=["shop", "year"])
    assert found["shop", "year", "rows"].rows()[:3] == [
        ("a", 2022, 12),
        ("a", 2023, 6),
        ("b", 2022, 12),
    ]
    alone = model.predict_total(rows.filter(shop="b", year=2022))
    assert_allclose(found["prediction", "std"].row(2), [alone.mean()[0], alone.std()[0]], 1e-6)
    assert_allclose(
        model.predict_total(rows.to_pandas(), by=["shop", "year"]).mean(), found["prediction"]
    )


def test_series_that_move_together_widen_a_total():
    rng, t = np.random.default_rng(0), np.tile(np.arange(100), 12)
    waves = np.convolve(rng.normal(size=103), np.ones(4) / 2, "valid")
    y = 50 + waves[t] + rng.normal(size=1200)
    rows = pl.DataFrame({"t": t, "shop": np.repeat(list("abcdefghijkl"), 100)})
    model = fit(rows, y, ["t", "shop"])
    std = model.predict_total(model.future_rows(8), by="t").std()[-1]
    assert std == pytest.approx(np.sqrt(144 * waves.var() + 12), 0.2)


def test_the_blend_yields_to_a_large_gain_however_it_scatters():
    assert _trust([0.05, 0.7, 0.8, 6.0]) == 1 and _trust([-0.1, 0.0, 0.1, 0.05]) < 0.25


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (rows, y) in {"past": part(0, 48), "new": part(48, 50)}.items():
        rows.with_columns(sales=y).write_csv(f"{name}.csv")
    run("fit past.csv -t sales --time date -o old.gt --report r.html")
    run("update old.gt new.csv -o new.gt")
    assert "Row 2 (date 2022-01-01, shop a)" in run("update new.gt new.csv -o again.gt", 1)
    run("predict new.gt --ahead 3 -o out.csv")
    found = pl.read_csv("out.csv", try_parse_dates=True)
    assert found["date", "shop"].equals(part(50, 53)[0])
    assert_allclose(
        found["prediction"], gt.load("old.gt").update(*part(48, 50)).predict(part(50, 53)[0])
    )
    assert "shop,date,rows" in run("total new.gt --ahead 2 --by shop,date")
    assert "not both" in run("predict new.gt", 1)
    shown = run(
        "backtest past.csv -t sales --time date --horizon 2 --origins 2 -o b.csv --plot b.png"
    )
    assert (
        "naive MAE" in shown and len(pl.read_csv("b.csv")) == 12 and (tmp_path / "b.png").exists()
    )
