"""lm, lmerTest, car and emmeans, on textbook experiments and on an unbalanced one."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import reference
from trial import ANSWERS, MODELS, trial

import giveortake as gt

FIGURES = ["estimate", "std_error", "lower", "upper", "p_value"]


@pytest.mark.parametrize("name", MODELS)
def test_an_unbalanced_experiment(name):
    (formula, _, asked), answer = MODELS[name], json.loads(ANSWERS.read_text())[name]
    model = gt.FormulaRegressor(formula).fit(trial())
    terms, tests = model.summary().drop_nulls("df"), model.anova()
    for table, column, tolerance in [
        (terms, "estimate", 1e-5),
        (terms, "std_error", 1e-5),
        (terms, "df", 1e-3),
        (tests, "f", 1e-5),
        (tests, "error_df", 0.01),
    ]:
        if column in answer:
            assert_allclose(np.sort(table[column]), np.sort(answer[column]), tolerance)
    if asked:
        found = model.compare(*asked).sort("estimate")[FIGURES].to_numpy()
        expected = np.array(sorted(answer["compare"]))
        assert_allclose(found[:, :2], expected[:, :2], 1e-5)
        widths = expected[:, 3:4] - expected[:, 2:3]
        assert_allclose(found[:, 2:4] / widths, expected[:, 2:4] / widths, atol=0.002)
        assert_allclose(found[:, 4], expected[:, 4], atol=0.001)


@pytest.mark.parametrize("name", ["anorexia", "warpbreaks", "oats", "pastes"])
def test_a_textbook_experiment(name):
    folder = reference("effects")
    case = json.loads((folder / "expected.json").read_text())[name]
    model = gt.FormulaRegressor(case["formula"]).fit(gt.read_table(folder / f"{name}.csv"))
    for expected in filter(None, [case.get("slope"), case.get("mean")]):
        (found,) = model.summary().filter(term=expected.pop("term", "intercept")).to_dicts()
        for key, value in expected.items():
            assert found[key] == pytest.approx(value, 0.01 if key == "df" else 1e-5)
    if asked := case.get("compare"):
        table = model.compare(asked["column"], asked["reference"], asked["by"])
        lines = {(own["level"], own.get(asked["by"], "")): own for own in table.to_dicts()}
        assert len(lines) == len(asked["rows"])
        for expected in asked["rows"]:
            found = lines[expected["level"], expected["within"]]
            assert found["estimate"] == pytest.approx(expected["estimate"], 1e-5)
            assert found["p_value"] == pytest.approx(expected["p_value"], 0.005)
            for end in ("lower", "upper"):
                assert abs(found[end] - expected[end]) < 1e-3 * (found["upper"] - found["lower"])
