import numpy as np
import polars as pl
import pytest
from assays import logistic
from numpy.testing import assert_allclose

import giveortake as gt

DOSES, GAINS = np.repeat(100 / 3.0 ** np.arange(8), 2), {"A": 1.0, "B": 1.3}


@pytest.fixture(scope="module")
def invert(tmp_path_factory):
    rows = pl.DataFrame({"plate": np.repeat(list(GAINS), 16), "dose": np.tile(DOSES, 2)})
    od = logistic(rows["dose"], 2.0) * rows["plate"].replace_strict(GAINS)
    od = (od + np.random.default_rng(0).normal(0, 0.02, 32)).alias("od")
    model, path = (
        gt.CurveRegressor("4pl", by="plate").fit(rows, od),
        tmp_path_factory.mktemp("p") / "p.csv",
    )

    def run(amounts, plate="A", options=None, **columns):
        od = logistic(np.array(amounts), 2.0) * GAINS[plate]
        pl.DataFrame({"od": od, "plate": plate} | columns).write_csv(path)
        return gt.invert_table(model, path, **options or {})

    return run


DILUTED = {"dilution": "fold"}


@pytest.mark.parametrize("plate", GAINS)
@pytest.mark.parametrize("folds", [[1, 4, 16], ["1:1", "1:4", "1/16"], ["1x", "4x", "16X"]])
def test_dilutions_combine_on_their_own_plates_curve(invert, plate, folds):
    found = invert([8, 2, 0.5], plate, DILUTED, sample="s", fold=folds)
    apart = invert([8, 2, 0.5], plate, DILUTED, fold=folds)
    assert_allclose(found["this_dilution"], apart["estimate"])
    assert_allclose(found["estimate"], 8, 0.04)
    widths = (apart["upper"] - apart["lower"]).to_numpy()
    assert_allclose(found["estimate"], np.average(apart["estimate"], weights=widths**-2.0))
    assert (widths**-2.0).sum() ** -0.5 < (found["upper"] - found["lower"])[0] < 1.05 * widths.min()


def test_a_dilution_off_the_curve_is_left_out(invert):
    options = DILUTED | {"per_sample": True}
    found = invert([3000, 3, 3, 1e5], "A", options, sample=list("pppq"), fold=[1, 1000, 1000, 10])
    assert found["sample", "readings", "dilutions"].rows() == [("p", 3, 1), ("q", 1, 0)]
    assert found["estimate"][0] == pytest.approx(3000, 0.04) and "left out" in found["note"][0]
    assert found["estimate"][1] is None and found["lower"][1] > 300


def test_dilutions_that_disagree_are_warned_of(invert):
    with pytest.warns(UserWarning, match="dilutions of 1 sample"):
        found = invert([4, 2], "A", DILUTED, sample="s", fold=[1, 4])
    assert found["lower"][0] < 4 and found["upper"][0] > 6 and "disagree" in found["note"][0]


def test_only_rows_of_one_design_are_replicates(invert):
    def counts(**given):
        return invert([1, 2, 4, 4], sample=list("pppq"), **given)["replicates"].to_list()

    assert counts(hour=[0, 1, 2, 3]) == counts(dilution=[1, 2, 4, 1]) == [1, 1, 1, 1]
    assert counts(side=list("llrl")) == [2, 2, 1, 1]
    assert (
        counts(well=["A1", "A2", "A3", "B1"], rep=[1, 2, 3, 1], other=[0.3, 0.2, 0.5, 0.1])[0] == 3
    )
    assert counts(hour=[0, 1, 2, 3], options={"ignore": ["hour"]})[0] == 3


@pytest.mark.parametrize(
    ("folds", "message"), [([1, -2], "-2.0 at row 3"), ([1.0, 0.1], "fractions")]
)
def test_a_bad_dilution_is_named(invert, folds, message):
    with pytest.raises(ValueError, match=message):
        invert([1, 2], "A", DILUTED, fold=folds)
