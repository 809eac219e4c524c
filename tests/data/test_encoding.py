import datetime as dt
import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import mixed_table

import giveortake as gt
from giveortake._data.rows import Rows, fit_encoding
from giveortake._data.training import training_set

X, y = mixed_table()


def fit(X, y=y, **options):
    return gt.BayesianLinearRegressor(**options).fit(X, y)


def test_every_container_gives_one_model():
    expected, frame = fit(X).predict(X), X.to_pandas()
    forms = [
        frame,
        frame.convert_dtypes(),
        frame.astype({"site": "category"}),
        frame.astype(object),
        frame.assign(day=frame["day"].dt.tz_localize("UTC")),
        X.cast({"site": pl.Categorical, "day": pl.String}),
        X.to_arrow(),
        X.rows(),
    ]
    for form in forms:
        assert_allclose(fit(form).predict(form), expected)


def test_identifiers_and_constants_are_left_out(caplog):
    extras = {"name": [f"s{i}" for i in range(len(y))], "row_id": range(len(y))}
    wider = X.with_columns(*(pl.Series(k, v) for k, v in extras.items()), lab=1.5, blank=None)
    with caplog.at_level(logging.INFO, "giveortake"):
        model = fit(wider)
    assert "'name' is left out: an identifier" in caplog.text
    assert_allclose(model.predict(X.with_columns(lab=1.5)), fit(X).predict(X))
    assert model.is_extrapolating(X.with_columns(lab=2.0)).all()


def test_a_counter_that_is_not_called_an_id_is_an_input():
    model = fit(pd.DataFrame({"year": range(2000, 2030)}), np.arange(30) * 2.0)
    assert model.coef_ == pytest.approx([2])


def test_an_unseen_level_is_wider_by_the_spread_of_the_levels():
    model, row = fit(X), X[:1]
    seen, unseen = (model.predict_dist(row.with_columns(site=pl.lit(s))) for s in ("Bern", "Lima"))
    assert 1.5 < unseen.epistemic_std()[0] < 2.5
    assert unseen.aleatoric_std() == seen.aleatoric_std()
    assert model.predict(row.with_columns(site=pl.lit(" BERN"))) == seen.mean()


def test_many_levels_inform_without_leaking():
    rng = np.random.default_rng(0)
    level, junk, effects = (
        rng.integers(80, size=900),
        rng.integers(400, size=900),
        rng.normal(size=80),
    )
    table = pl.DataFrame({"level": level.astype(str), "junk": junk.astype(str)})
    target = 3 * effects[level] + rng.normal(size=900)
    model = gt.KernelRegressor().fit(table[:600], target[:600])
    scores = gt.evaluate(model.predict_dist(table[600:]), target[600:])
    assert scores["rmse"] < 1.5
    assert scores["coverage"] > 0.86


def test_dates_give_seasons():
    days = np.arange(0, 1500, 5)
    table = pl.DataFrame({"day": np.datetime64("2020-01-01") + days})
    model = fit(table, np.sin(2 * np.pi * days / 365.25))
    assert model.predict(pl.DataFrame({"day": [dt.date(2025, 4, 1)]})) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.rename({"dose": "dsoe"}), "no column 'dose'. Did you mean 'dsoe'"),
        (X.with_columns(dose=pl.lit("12 kg")), "'dose' held numbers at fit, but row 0 has '12 kg'"),
        (X.with_columns(day=45000), "'day' held dates at fit"),
        (X.with_columns(dose=np.inf), "'dose' holds an infinite value"),
    ],
)
def test_bad_rows_to_predict(table, message):
    with pytest.raises(ValueError, match=message):
        fit(X).predict(table)


def test_too_many_levels_are_refused():
    table = pl.DataFrame({"code": (np.arange(240_000) // 2).astype(str)})
    with pytest.raises(ValueError, match="Too many levels in 'code'"):
        fit(table, np.zeros(len(table)))


@pytest.mark.parametrize("rows_each", [4, 45])
def test_a_flag_and_a_mean_target_cannot_give_a_held_out_row_away(rows_each):
    rng = np.random.default_rng(0)
    level = np.arange(30).repeat(rows_each)
    y = rng.normal(size=30)[level] + rng.normal(size=len(level))
    rows = Rows.of({"batch": [f"b{index}" for index in level]}, y)
    features = training_set(rows, fit_encoding(rows, compact=True), rng).features
    design = np.column_stack([np.ones(len(y)), features])
    errors = y - design @ np.linalg.lstsq(design, y)[0]
    within = y - (np.bincount(level, y) / rows_each)[level]
    assert errors @ errors >= 0.999 * (within @ within)
