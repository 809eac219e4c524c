import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from outcomes import ANSWERS, MODELS, outcomes, plants
from support import reference

import giveortake as gt

pytestmark = pytest.mark.filterwarnings("ignore:The rows contradict", "ignore:Two sets of values")
R = json.loads(ANSWERS.read_text())


@pytest.mark.parametrize("name", MODELS)
def test_a_named_likelihood_gives_the_classical_fit(name):
    formula, options, _ = MODELS[name]
    censored = "running" if formula.startswith("life") else None
    model = gt.FormulaRegressor(formula, **options).fit(outcomes(), censored=censored)
    (estimates, errors), table = np.array(R[name]["terms"]).T, model.summary()[:3]
    slack = (
        0.04 if name == "negative-binomial in subjects" else 0.006
    )  # R has only Laplace's method
    assert np.all(np.abs(table["estimate"].to_numpy() - estimates) < slack * errors)
    assert_allclose(table["std_error"], errors, slack)
    assert_allclose(table["upper"] - table["estimate"], 1.959964 * table["std_error"], 1e-6)
    assert_allclose(
        list(getattr(model, "random_std_", {}).values()), R[name]["spread"], 0.01 + slack
    )


def test_a_population_is_nlmes():
    rows, random = plants(), {"plant": ["capacity", "midpoint"]}
    model = gt.CurveRegressor("logistic-growth", random=random, noise="constant")
    model.fit(rows.drop("height"), rows["height"])
    estimates, errors = np.array(R["growth"]["terms"]).T
    assert_allclose(list(model.params_.values()), estimates, 1e-3)
    assert_allclose(list(model.params_std_.values()), errors, 0.04)
    # R's are by maximum likelihood, which takes 14 plants for 13 degrees of freedom.
    spreads = np.array(R["growth"]["spread"]) * np.sqrt(14 / 13)
    assert_allclose(list(model.random_std_.values()), spreads, 0.01)


@pytest.mark.parametrize(
    "name", ["cbpp", "ships", "quine", "menarche", "motors", "s_alba", "selenium", "theoph"]
)
def test_the_textbook_cases(name):
    case = json.loads((reference("effects") / "expected.json").read_text())[name]
    rows = pl.read_csv(reference("effects") / f"{name}.csv")
    if "formula" in case:
        model = gt.FormulaRegressor(case["formula"], **case["options"])
        model.fit(rows, censored=case.get("censored"))
    else:
        model = gt.CurveRegressor(case["curve"], **case["options"])
        model.fit(rows.drop(case["y"]), rows[case["y"]])
    if asked := case.get("compare"):
        found, columns = (
            model.compare(asked["column"], asked["reference"]),
            ["estimate", "lower", "upper"],
        )
        assert_allclose(found[columns], pl.DataFrame(asked["rows"])[columns], 3e-3)
    for asked in filter(None, [case.get("slope"), case.get("derive")]):
        _, estimate, error, *_ = model.derive(asked.get("term") or asked["expression"]).row(0)
        assert abs(estimate - asked["estimate"]) < 0.01 * error
        assert error == pytest.approx(asked["std_error"], 0.01)
    if population := case.get("population"):
        assert model.params_ == pytest.approx(population["params"], 0.01)
        assert model.random_std_ == pytest.approx(population["random_std"], 0.06)
    if "random_std" in case:
        assert model.random_std_ == pytest.approx(case["random_std"], 1e-3)
