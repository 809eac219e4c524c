"""Inputs that could give a wrong answer and no error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import mixed_table, noisy_line

import giveortake as gt
from giveortake._data import decisions
from giveortake._data.dates import few_days, plain_days

X, y = noisy_line()


def linear(X, y):
    return gt.BayesianLinearRegressor().fit(X, y)


@pytest.mark.parametrize("kind", [gt.BayesianLinearRegressor, gt.KernelRegressor, gt.AutoRegressor])
def test_a_masked_target_is_a_missing_one(kind):
    masked = np.ma.masked_array(y, np.arange(60) == 4)
    with pytest.raises(ValueError, match=r"y is missing.*row 4"):
        kind().fit(X, masked)
    with pytest.raises(ValueError, match=r"sample_weight is missing.*row 4"):
        kind().fit(X, y, masked)


@pytest.mark.parametrize("labels", [[0, 1, 2], [7, 3, 5], [("a", 1), ("a", 2), ("b", 1)]])
def test_labels_that_are_no_names_still_match(labels):
    frame = pd.DataFrame(X, columns=pd.Index(labels))
    model = linear(frame, y)
    assert_allclose(model.predict(frame.iloc[:, ::-1]), model.predict(X))
    assert_allclose(model.predict(pd.DataFrame(X)), model.predict(X))


def test_other_labels_are_refused():
    with pytest.raises(ValueError, match="labelled '7'"):
        linear(pd.DataFrame(X, columns=[7, 3, 5]), y).predict(pd.DataFrame(X, columns=[8, 3, 5]))


@pytest.mark.parametrize("levels", [["2024-01-05", "later"], ["007", "7b"], ["1.50", "none"]])
def test_a_rows_kind_does_not_depend_on_its_batch(levels):
    labels = np.resize(levels, (40, 1))
    for given in (labels, pl.DataFrame({"lot": labels[:, 0]}), pd.DataFrame({"lot": labels[:, 0]})):
        model = linear(given, np.resize([10.0, 20.0], 40) + np.sin(np.arange(40)))
        assert_allclose(model.predict(given[:1]), model.predict(given)[:1])
        assert model.predict(given[:1]) == pytest.approx(10, abs=0.5)


@pytest.mark.parametrize("slip", ["2024-02-30", "unknown"])
def test_one_impossible_date_is_a_gap(slip, caplog):
    days = (np.datetime64("2024-01-01") + np.arange(40)).astype(str).tolist()
    frame = pl.DataFrame({"day": [slip, *days[1:]]})
    model = linear(frame, 2 * np.arange(40) + np.sin(np.arange(40)))
    assert slip in caplog.text
    assert model.coef_[0] == pytest.approx(2, abs=0.05)
    assert model.is_extrapolating(frame).sum() == 0


@pytest.mark.parametrize(
    ("name", "first", "kept"),
    [("price_index", 100, True), ("sample_index", 1, False), ("order_id", 100, False)],
)
def test_a_measure_is_told_from_an_identifier(name, first, kept, tmp_path):
    frame = pl.DataFrame({name: first + np.arange(60), "x": X[:, 0]})
    target = 2 * np.arange(60) + np.sin(np.arange(60))
    assert (linear(frame, target).coef_[0] > 1.9) == kept
    frame.with_columns(y=target).write_csv(path := tmp_path / "t.csv")
    named = gt.fit_table(gt.BayesianLinearRegressor(), path, "y", features=[name])
    assert named.coef_[0] == pytest.approx(2, abs=0.05)


def test_a_report_on_other_inputs_is_not_about_the_held_out_rows(tmp_path):
    model, page = linear(X, y), tmp_path / "r.html"
    gt.report(model, X, y, page)
    assert "held-out rows" in page.read_text()
    gt.report(model, X + 3 * X.std(0) * [1, 0, -1], y, page)
    assert "held for 0% of 60 rows that the model had not seen" in page.read_text()


def test_a_saved_model_does_not_follow_later_rules(tmp_path, monkeypatch):
    table, target = mixed_table()
    table = table.with_columns(shop=pl.Series([f"s{index % 30}" for index in range(120)]))
    model = gt.KernelRegressor().fit(table, target)
    model.save(tmp_path / "m.gt")
    for name, value in {"_MANY_LEVELS": 99, "_PRIOR_ROWS": 1.0, "_FREQUENT_SHARE": 0.5}.items():
        monkeypatch.setattr(decisions, name, value)
    assert np.array_equal(gt.load(tmp_path / "m.gt").predict(table), model.predict(table))


def test_dicts_are_rows():
    table, target = mixed_table()
    model = linear(table, pl.Series("yield", target))
    expected = model.predict(table[:5])
    assert model.target_name_ == "yield"
    assert_allclose(model.predict(table[:5].to_dicts()), expected)
    assert_allclose(model.predict(table[:5].to_dict(as_series=False)), expected)
    assert_allclose(model.predict(table.row(0, named=True)), expected[:1])
    with pytest.raises(ValueError, match="'dose' has 1 values"):
        model.predict({"dose": [1.0], "heat": [1.0, 2.0]})


def test_a_saved_model_keeps_options_whose_keys_are_positions(tmp_path):
    grouped = np.column_stack([np.arange(len(y)) % 6, X])
    gt.BayesianLinearRegressor(random={0: [1]}).fit(grouped, y).save(tmp_path / "model.gt")
    assert gt.load(tmp_path / "model.gt").random == {0: [1]}


@pytest.mark.parametrize("options", [{"robust": "no"}, {"time_limit": "5"}])
def test_text_is_no_switch_and_no_number(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gt.AutoRegressor(**options).fit(X, y)


def test_a_few_typed_dates_are_read_as_many_are():
    cells = ["2024-02-29", None, "1961-07-01 08:30", "2024-01-01T23:59:59"]
    many = plain_days(pl.Series(cells), "day")
    np.testing.assert_array_equal(few_days(cells), many)
    assert few_days(["2023-02-29"]) is None
