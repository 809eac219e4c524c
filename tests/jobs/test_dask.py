"""A real cluster of worker processes on loopback gives the single-machine answer."""

import contextlib
import os
from decimal import Decimal
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from support import mixed_table, noisy_line
from typer.testing import CliRunner

import giveortake as gt
from giveortake._cli.app import app

X, y = noisy_line(5000)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_arrays_and_the_evidence_search(client):
    grid = {"basis": [gt.Polynomial(degree) for degree in range(4)]}
    lazy = da.from_array(X, chunks=(300, 2))
    spread = gt.LinearSearch(gt.BayesianLinearRegressor(), grid).fit(lazy, da.from_array(y, 1000))
    local = gt.LinearSearch(gt.BayesianLinearRegressor(), grid).fit(X, y)
    assert_allclose(spread.results_["score"], local.results_["score"], 1e-10)
    assert_allclose(spread.predict_interval(lazy).compute(), local.predict_interval(X), 1e-10)


def test_frames_with_levels_that_some_partitions_lack(client):
    table, target = mixed_table(900)
    frame = table.with_columns(y=target).sort("site").to_pandas()
    lazy = dd.from_pandas(frame, 7)
    lazy, frame = lazy[lazy["site"] != "Oslo"], frame[frame["site"] != "Oslo"]
    model = gt.BayesianLinearRegressor().fit(lazy.drop(columns="y"), lazy["y"])
    local = gt.BayesianLinearRegressor().fit(frame.drop(columns="y"), frame["y"])
    assert_allclose(model.coef_, local.coef_, 1e-9)
    for other in (gt.KernelRegressor(), gt.ConformalRegressor(gt.KernelRegressor())):
        other.fit(table[:90], target[:90])
        assert_allclose(other.predict_interval(lazy).compute(), other.predict_interval(frame))


def test_columns_of_one_parquet_folder_stay_aligned(client, tmp_path):
    table, target = mixed_table(900)
    dd.from_pandas(table.with_columns(y=target).to_pandas(), 6).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    model = gt.BayesianLinearRegressor().fit(lazy[table.columns], lazy["y"])
    assert_allclose(model.coef_, gt.BayesianLinearRegressor().fit(table, target).coef_, 1e-9)


def lazy_line(n=600):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=n), "key": rng.integers(0, 9, n)})
    frame["w"] = rng.integers(0, 2, n)
    # Rows of no weight are wild, so that a weight on the wrong row shows too.
    frame["y"] = 2 * frame["x"] + rng.normal(0, 0.1, n) + 50 * (1 - frame["w"])
    return frame, dd.from_pandas(frame, 4)


SHUFFLES = {
    "sort_values": lambda lazy: lazy.sort_values("key"),
    "merge": lambda lazy: lazy.merge(dd.from_dict({"key": range(9)}, 4), on="key"),
    "shuffle": lambda lazy: lazy.shuffle("key"),
    "set_index": lambda lazy: lazy.set_index("key"),
}


@pytest.mark.parametrize("method", ["disk", "p2p"])
@pytest.mark.parametrize("step", SHUFFLES)
def test_rows_stay_paired_after_a_shuffle(client, step, method):
    frame, lazy = lazy_line()
    local = gt.BayesianLinearRegressor().fit(frame[["x"]], frame["y"], frame["w"])
    scheduler = "threads" if method == "disk" else client
    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": scheduler}):
        moved = SHUFFLES[step](lazy)
        model = gt.BayesianLinearRegressor().fit(moved[["x"]], moved["y"], moved["w"])
        score = model.score(moved[["x"]], moved["y"], moved["w"])
    assert_allclose(model.coef_, local.coef_, 1e-9)
    assert_allclose(score, local.score(frame[["x"]], frame["y"], frame["w"]), 1e-9)


def test_an_order_left_to_chance_is_refused_or_named(caplog):
    frame, lazy = lazy_line()
    model = gt.BayesianLinearRegressor().fit(frame[["x"]], frame["y"], frame["w"])
    with dask.config.set({"dataframe.shuffle.method": "disk", "scheduler": "threads"}):
        moved = lazy.shuffle("key")
        with pytest.raises(ValueError, match="separate shuffles"):
            gt.BayesianLinearRegressor().fit(
                moved[["x"]].to_dask_array(), moved["y"].to_dask_array()
            )
        fixed = moved.persist()
        assert_allclose(model.predict(fixed).compute(), model.predict(fixed.compute()))
        assert "persist()" not in caplog.text
        model.predict(moved[["x"]].to_dask_array())
        assert "persist()" in caplog.text


def unordered(part):
    return part.sample(frac=1)


LOOSE = {
    "function": lambda frame: dd.from_pandas(frame, 4).map_partitions(unordered),
    "source": lambda frame: dd.from_map(lambda at: unordered(frame[at::3]), range(3)),
    "shuffle": lambda frame: dd.from_pandas(frame, 4).shuffle("key"),
}


@pytest.mark.parametrize("kind", LOOSE)
def test_rows_in_any_order_stay_paired_or_are_refused(kind):
    frame = lazy_line()[0].query("w == 1")
    local = gt.BayesianLinearRegressor().fit(frame[["x"]], frame["y"])
    with dask.config.set({"dataframe.shuffle.method": "disk", "scheduler": "threads"}):
        lazy = LOOSE[kind](frame)
        for model in (gt.BayesianLinearRegressor(), gt.KernelRegressor()):
            assert model.fit(lazy[["x"]], lazy["y"]).score(lazy[["x"]], lazy["y"]) > 0.99
        for model in (gt.BayesianLinearRegressor(), gt.KernelRegressor(), gt.AutoRegressor()):
            with pytest.raises(ValueError, match="another order"):
                model.fit(lazy[["x"]].compute(), lazy["y"])
        arrays = lazy[["x"]].to_dask_array(), lazy["y"].to_dask_array()
        with contextlib.suppress(ValueError):
            assert_allclose(gt.BayesianLinearRegressor().fit(*arrays).coef_, local.coef_)
        paired = lazy.assign(p=local.predict(lazy))[["y", "p"]].compute()
        assert (paired["y"] - paired["p"]).abs().max() < 0.5
        bounds = local.predict_interval(lazy).compute().loc[frame.index]
        assert_allclose(bounds, local.predict_interval(frame))
        std = local.predict(lazy, return_std=True)[1].compute().loc[frame.index]
        assert_allclose(std, local.predict(frame, return_std=True)[1])


@pytest.mark.parametrize("source", ["pandas", "map", "persisted"])
@pytest.mark.parametrize("cells", ["codes", "decimals"])
def test_text_and_decimals_are_read_as_from_pandas(source, cells):
    spellings = ["250.1", "250.10" if source == "persisted" else "99.5", "401.9"]
    values = spellings if cells == "codes" else [Decimal("1.5"), Decimal("2.25"), Decimal(4)]
    frame = pd.DataFrame({"c": values * 20, "y": np.arange(60) % 3 + np.cos(np.arange(60)) / 9})
    frame["row"] = frame.index
    with dask.config.set(scheduler="threads"):
        lazy = dd.from_pandas(frame, 3)
        if source == "map":
            lazy = dd.from_map(lambda at: frame[20 * at : 20 * at + 20], range(3))
        lazy = lazy.persist() if source == "persisted" else lazy
        lazy = lazy[lazy["row"] >= 20]  # the first partition is empty
        model = gt.BayesianLinearRegressor().fit(lazy[["c"]], lazy["y"])
    local = gt.BayesianLinearRegressor().fit(frame[["c"]][20:], frame["y"][20:])
    assert_allclose(model.coef_, local.coef_)


def test_held_out_rows_count_from_the_first_partition(client):
    frame, lazy = lazy_line()
    frame, lazy = frame[frame["w"] == 1], lazy[lazy["w"] == 1]
    held = gt.BayesianLinearRegressor().fit(lazy[["x"]], lazy["y"]).held_out_
    assert_allclose(frame["y"].to_numpy()[held.rows], held.y)
    held = gt.BayesianLinearRegressor().fit(da.from_array(X, 700), da.from_array(y)).held_out_
    assert_allclose(y[held.rows], held.y)


def test_decimals_are_numbers(client):
    frame = lazy_line()[0].query("w == 1").round(3)
    local = gt.BayesianLinearRegressor().fit(frame[["x"]], frame["y"])
    lazy = dd.from_pandas(frame.map(lambda value: Decimal(str(value))), 3)
    model = gt.BayesianLinearRegressor().fit(lazy[["x"]], lazy["y"])
    assert_allclose(model.coef_, local.coef_)
    assert_allclose(local.predict(lazy).compute(), local.predict(frame))


def test_conformal_takes_lazy_rows(client):
    frame, lazy = lazy_line()

    def fitted(rows):
        model = gt.ConformalRegressor(gt.BayesianLinearRegressor(), random_state=0)
        return model.fit(rows[["x", "key"]], rows["y"], groups=rows["key"])

    model, local = fitted(lazy), fitted(frame)
    expected = local.predict_interval(frame, 0.5, groups=frame["key"])
    assert_allclose(model.predict_interval(lazy, 0.5).compute(), expected)
    assert_allclose(model.score(lazy, lazy["y"]), local.score(frame, frame["y"]))


def test_a_worker_that_dies_in_mid_run(client, tmp_path):
    marker = str(tmp_path / "died")

    def fatal(block, block_id=None):
        if block_id[0] == 11 and not os.path.exists(marker):
            Path(marker).touch()
            os._exit(1)
        return block

    lazy = da.from_array(X, chunks=(250, 3)).map_blocks(fatal, meta=np.empty((0, 0)))
    model = gt.BayesianLinearRegressor().fit(lazy, da.from_array(y))
    assert os.path.exists(marker)
    assert_allclose(
        model.predict_interval(X), gt.BayesianLinearRegressor().fit(X, y).predict_interval(X), 1e-10
    )


@pytest.mark.slow
def test_the_commands(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("giveortake._tables.source._PARQUET_CELLS", 1600)
    table, target = mixed_table(900)
    table.with_columns(y=target).write_parquet("t.parquet")

    def run(*where):
        for words in ("fit t.parquet -t y --model linear", "predict model.gt t.parquet -o p.csv"):
            result = CliRunner().invoke(app, [*words.split(), *where])
            assert result.exit_code == 0, result.output
        scores = CliRunner().invoke(app, ["evaluate", "model.gt", "t.parquet", *where]).stdout
        return gt.read_table("p.csv")["upper"], scores

    expected, scores = run()
    for where in (["--scheduler", client.scheduler.address], ["--workers", "1"]):
        found, found_scores = run(*where)
        assert_allclose(found, expected, 1e-10)
        assert found_scores == scores
