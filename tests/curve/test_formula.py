"""Formulas are read as a scientist writes them, and nothing in them is run."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import giveortake as gt
from giveortake._families.curve.units import parameter_units
from giveortake._model.curve import Curve
from giveortake._model.expression import parse
from giveortake._model.operations import FUNCTIONS


def curve_of(text):
    names = tuple(name for name in parse(text).names if name != "x")
    open_ends = np.full(len(names), np.inf)
    return Curve(text, ("x",), names, {}, np.zeros(len(names), bool), -open_ends, open_ends)


CALLS = [f"a * {name}(b * x)" for name in FUNCTIONS if name not in ("min", "max", "pow")]


@pytest.mark.parametrize(
    "text", [*CALLS, "min(a, b*x)", "max(a*x, b*b)", "(a*x)^b / (a - -b*x) + a", "pow(b, a*x) - a"]
)
def test_derivatives_match_differences(text):
    curve, x, point = curve_of(text), np.array([[0.2], [0.5], [0.9]]), np.array([[0.3, 0.7]])
    steps = 1e-6 * np.eye(2)
    expected = (curve.values(point + steps, x) - curve.values(point - steps, x)) / 2e-6
    assert_allclose(curve.tangents(point, x)[0, :2], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y = a * x^2 + 1", 19),
        ("y ~ -x^a", -9),
        ("a × x − 1e-1", 5.9),
        ("lambda * e^(-x)", 2 * np.exp(-3)),
        ("`the gain` * LN(x) * pi", 2 * np.log(3) * np.pi),
        ("e * x ** -1", 2 / 3),
    ],
)
def test_ways_of_writing(text, expected):
    assert_allclose(curve_of(text).values(np.array([[2.0]]), np.array([[3.0]])), [[expected]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a * x.real", "No name in the formula"),  # a name with a dot, as R's columns have
        ("a * (x).real", "cannot hold '.'"),
        ("a * x[0]", "cannot hold '\\['"),
        ("a * open('notes.txt')", "cannot hold"),
        ("a * print(x)", "no function 'print'"),
        ("a * (x + 1", "Check its brackets"),
        ("2 a * x", "every product with"),
        ("a * exp(x, 2)", "takes 1 argument"),
        ("a * exp(*x)", "Cannot read"),
        ("a * x + " * 400 + "1", "at most 2,000"),
        ("-" * 1900 + "a * x", "nested too deeply"),
        ("a * exp(-k * t)", "No name in the formula"),
        ("sigmoid", "There is no curve 'sigmoid'"),
        ("2 * x", "no parameter left"),
        ("a * log(-x) + b^x", "undefined at some rows"),
        ("a * log(x - 1)", "undefined at some rows"),
        (np.exp, "as text"),
    ],
)
def test_what_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        gt.CurveRegressor(text).fit([1, 2, 3, 4], [2.0, 4.1, 5.9, 8.2])


def test_columns_are_inputs_and_other_names_parameters():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        {"spare": ["a"] * 40, "T (K)": rng.uniform(1, 2, 40), "time": rng.uniform(0, 9, 40)}
    )
    y = 5 * np.exp(-0.2 * X["time"] * X["T (K)"]) + 1 + rng.normal(0, 0.01, 40)
    model = gt.CurveRegressor("a * exp(-k * time * `T (K)`) + c").fit(X, y)
    assert model.params_ == pytest.approx({"a": 5, "k": 0.2, "c": 1}, rel=0.02)
    assert list(model.feature_names_in_) == ["T (K)", "time"]
    for text in ("a * exp(-k * x1 * x0) + c", "a * exp(-k * x2 * x1) + c"):
        unnamed = gt.CurveRegressor(text).fit(X.drop("spare").to_numpy(), y)
        assert unnamed.params_ == pytest.approx(model.params_)


def test_units_follow_from_the_formula():
    def units(text):
        return parameter_units(text, {"x": "µM"}, "nmol/s")

    assert units("V * x / (K + x)") == {"V": "nmol/s", "K": "µM"}
    assert units("a + b * x + c * x^2") == {"a": "nmol/s", "b": "(nmol/s)/µM", "c": "(nmol/s)/µM^2"}
    assert units("t / (1 + (m / x)^h)") == {"t": "nmol/s", "m": "µM", "h": ""}
    assert units("a * b * x + c") == {"c": "nmol/s"}
    assert units("a * log(x)") == {}
