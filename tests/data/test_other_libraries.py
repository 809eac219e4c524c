"""Other libraries' objects give what the plain ones do."""

import datetime as dt

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import giveortake as gt

TABLE = pl.DataFrame({"x": np.arange(30.0), "y": 2 * np.arange(30.0) + np.sin(np.arange(30))})


@pytest.mark.parametrize(
    "model",
    [
        gt.BayesianLinearRegressor(),
        gt.KernelRegressor(),
        gt.FormulaRegressor("y ~ x"),
        gt.CurveRegressor("line"),
        gt.AutoRegressor(random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_lazy_frame(model, tmp_path):
    expected = model.fit(TABLE[["x"]], TABLE["y"]).predict_interval(TABLE)
    lazy = TABLE.lazy()
    for y in (TABLE["y"], lazy.select("y")):
        assert_allclose(model.fit(lazy.select("x"), y).predict_interval(lazy), expected)
    with pytest.raises(ValueError, match="another order"):
        model.fit(lazy.select("x"), lazy.select(pl.col("y").shuffle()))
    gt.write_table(lazy, tmp_path / "t.parquet")
    assert gt.read_table(tmp_path / "t.parquet").equals(TABLE)


@pytest.mark.parametrize("zone", ["+05:30", "-03:30", "+01:00", "+00:17"])
def test_an_arrow_zone_that_is_an_offset(zone):
    times = [dt.datetime(2024, 1, 1 + day, tzinfo=dt.UTC) for day in range(30)]
    table = pa.table({"t": pa.array(times, pa.timestamp("us", zone))})
    model = gt.BayesianLinearRegressor().fit(table, TABLE["y"])
    assert_allclose(model.predict(table), model.predict({"t": times}))
    assert_allclose(model.predict(table), TABLE["y"], atol=2)


def test_a_list_of_numpy_durations_keeps_its_unit():
    model = gt.BayesianLinearRegressor().fit({"t": 3600 * TABLE["x"]}, TABLE["y"])
    mixed = [np.timedelta64(2, "h"), np.timedelta64(90, "m"), np.timedelta64("NaT"), None]
    assert_allclose(model.predict({"t": mixed}), model.predict({"t": [7200, 5400, None, None]}))


def test_two_fits_with_one_seed_save_the_same_bytes(tmp_path):
    for name in "abcd":
        gt.AutoRegressor(random_state=0).fit(TABLE[["x"]], TABLE["y"]).save(tmp_path / name)
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_a_header_that_could_not_be_read_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("giveortake._core.limits.HEADER_BYTES", 1000)
    with pytest.raises(ValueError, match="bytes of names and labels"):
        gt.BayesianLinearRegressor().fit(TABLE[["x"]], TABLE["y"]).save(tmp_path / "m.gt")
    assert not list(tmp_path.iterdir())
