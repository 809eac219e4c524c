import logging

import numpy as np
import polars as pl
import pytest
from production import dependent_rows
from sklearn.frozen import FrozenEstimator
from support import ROOT, mixed_table

import giveortake as gt

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


def table(n, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(4, n))
    return pl.DataFrame(
        {
            "income": np.exp(3 + z[0] / 2),
            "limit": 9e8 + z[0] + 0.5 * z[1],
            "rating": z[0] + 0.5 * z[2],
            "visits": rng.poisson(1.0, n),
            "age": np.where(rng.random(n) < 0.1, np.nan, z[3]),
            "member": rng.random(n) < 0.3,
            "town": rng.choice(list("abcd"), n, p=[0.5, 0.3, 0.15, 0.05]),
            "shop": np.char.add("s", rng.zipf(1.8, n).astype(str)),
        }
    )


def fitted(X):
    return gt.BayesianLinearRegressor().fit(X, X["rating"].to_numpy() + np.cos(np.arange(len(X))))


def alarms(model, X, **options):
    return dict(gt.drift(model, X, **options).filter("drifted").select("column", "reason").rows())


@pytest.fixture(scope="module")
def model():
    return fitted(table(2000, 0))


@pytest.mark.parametrize(("n_before", "n_now"), [(40, 1000), (300, 10), (1000, 1000)])
def test_ordinary_rows_seldom_raise_an_alarm(n_before, n_now):
    found = [alarms(fitted(table(n_before, seed)), table(n_now, 99 + seed)) for seed in range(15)]
    assert sum(map(bool, found)) <= 1


def test_a_small_move_is_no_alarm_however_many_rows_show_it(model):
    assert not alarms(model, table(100_000, 1).with_columns(pl.col("age") + 0.1))


@pytest.mark.parametrize("name", ["income", "limit", "rating", "visits", "age"])
def test_half_a_standard_deviation_is_named_alone(model, name):
    new = table(1000, 1)
    moved = new.with_columns(new[name] - np.nanstd(new[name].to_numpy()) / 2)
    assert gt.drift(model, moved)["column"][0] == name
    assert list(alarms(model, moved)) == [name]


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("income", pl.when(pl.col("visits") < 2).then("income"), "gaps"),
        ("town", pl.when(pl.col("visits") < 2).then("town"), "gaps"),
        ("town", pl.col("town").replace("c", "e"), "new levels"),
        ("town", pl.col("town").replace("a", "b"), "levels: '"),
        ("member", pl.col("member").not_(), "% true"),
        ("age", pl.col("age") * 2, "values"),
        ("rating", pl.col("rating").shuffle(0), "relations"),
    ],
)
def test_each_kind_of_move(model, name, change, reason):
    new = table(1000, 1).with_columns(change.alias(name))
    found = alarms(model, new)
    assert list(found) == [name] and reason in found[name]
    assert not alarms(model, new, ignore=name)


def test_files_dask_saving_and_wrappers_agree(model, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    new = table(25_000, 1).with_columns(pl.col("age") + 1)
    new.write_parquet(tmp_path / "new.parquet")
    model.save(tmp_path / "model.gt")
    expected = gt.drift(model, new)
    assert gt.drift(gt.load(tmp_path / "model.gt"), tmp_path / "new.parquet").equals(expected)
    assert gt.drift(model, dd.from_pandas(new.to_pandas(), npartitions=3)).equals(expected)
    conformal = gt.ConformalRegressor(FrozenEstimator(model)).fit(new[:50], new["rating"][:50])
    assert gt.drift(conformal, new).equals(expected)


def test_a_loaded_model_that_learns_on_remembers_its_earlier_rows(tmp_path):
    X = table(2000, 0)
    fitted(X[:1600].filter(pl.col("town") != "a")).save(tmp_path / "model.gt")
    later = pl.concat([X[:1600].filter(pl.col("town") == "a"), X[1600:]])
    model = gt.load(tmp_path / "model.gt").partial_fit(later, later["rating"])
    assert not alarms(model, table(1000, 1))
    background = gt.explain(model, X[:1], "std")["baseline"][0]
    assert background == pytest.approx(model.predict(X, return_std=True)[1].mean(), rel=0.05)


def test_a_format_1_model_does_what_it_can_and_says_so(caplog):
    caplog.set_level(logging.INFO, "giveortake")
    model, new = gt.load(FORMAT_1 / "linear.gt"), mixed_table(1000, seed=5)[0]
    assert not alarms(model, new)
    assert "only 8 quantiles" in caplog.text
    assert list(alarms(model, new.with_columns(pl.col("heat") + 0.04))) == ["heat"]


def test_the_summaries_are_small():
    X = np.random.default_rng(0).normal(size=(3000, 200))
    profile = gt.BayesianLinearRegressor().fit(X, X[:, 0] + np.cos(X[:, 1]))._predictor.profile
    assert sum(np.asarray(part).nbytes for part in vars(profile).values()) < 300 * 200


def test_bad_requests(model):
    with pytest.raises(ValueError, match="no rows"):
        gt.drift(model, table(0, 1))
    with pytest.raises(ValueError, match="Did you mean 'income'"):
        gt.drift(model, table(9, 1), ignore="incom")
    with pytest.raises(ValueError, match=r"'age'.*infinite"):
        gt.drift(model, table(9, 1).with_columns(age=np.inf))
    with pytest.raises(ValueError, match="missing"):
        gt.drift(model, table(9, 1).drop("age"))


DEPENDENT = ["subjects, named", "subjects, in order", "subjects, shuffled", "slow 0.9", "slow 0.98"]


def on_dependent_rows(kind, rng):
    old, new = dependent_rows(kind, rng, 600), dependent_rows(kind, rng, 600)
    model = gt.BayesianLinearRegressor(random="subject" if "subject" in old else None)
    return model.fit(old, old["a"] + rng.normal(size=600)), new


@pytest.mark.parametrize("kind", DEPENDENT)
def test_dependent_rows_seldom_raise_an_alarm(kind, tmp_path, caplog):
    caplog.set_level(logging.INFO, "giveortake")
    rng = np.random.default_rng(1)
    cases = [on_dependent_rows(kind, rng) for _ in range(20)]
    assert sum(bool(alarms(*case)) for case in cases) <= 1
    assert "independent rows" in caplog.text
    assert sum(bool(alarms(*case, independent=True)) for case in cases) >= 8
    model, new = cases[0]
    model.save(tmp_path / "model.gt")
    new.to_csv(tmp_path / "new.csv", index=False)
    again = gt.drift(gt.load(tmp_path / "model.gt"), tmp_path / "new.csv")
    np.testing.assert_allclose(again["score"], gt.drift(model, new)["score"])
    if kind != "slow 0.98":
        assert "b" in alarms(model, new.assign(b=new["b"] + 3))


def test_neither_sorting_nor_a_move_halfway_passes_for_dependence():
    model, new = on_dependent_rows("independent, sorted", np.random.default_rng(0))
    assert "b" in alarms(model, new.assign(b=new["b"] + 0.5))
    model, new = on_dependent_rows("independent", np.random.default_rng(0))
    assert "b" in alarms(model, new.assign(b=new["b"] + 2 * (np.arange(600) > 300)))
