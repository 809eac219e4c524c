import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from trial import trial

import giveortake as gt
from giveortake._model.formula import label_of, read_terms

ROWS = trial()


def fit(formula, rows=ROWS, **given):
    return gt.FormulaRegressor(formula).fit(rows, **given)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("a * b", "a b a:b"),
        ("a / b / c", "a a:b a:b:c"),
        ("(a + b) / c", "a b a:b:c"),
        ("(a + b + c)^2 - a:b", "a b c a:c b:c"),
        ("a:b + b:a + a", "a a:b"),
        (". - b", "a c g"),
        (". + (1 | g)", "a b c"),
        ("a × b − b", "a a:b"),
        ("`A` + log(b):I(c^2)", "a log(b):I(c^2)"),
    ],
)
def test_terms_expand_as_in_r(text, terms):
    found = read_terms(f"y ~ {text}", list("yabcg"), ["y"])
    assert " ".join(map(label_of, found.fixed)) == terms


@pytest.mark.parametrize(
    ("formula", "message", "place"),
    [
        ("y ~ drug + agee", "no column 'agee'. Did you mean 'age'", "agee"),
        ("y ~ drug + (1 | subject", "not closed", None),
        ("y ~ drug + 1 | subject", "goes in brackets", "|"),
        ("y ~ age^2", r"write I\(age\^2\)", "age"),
        ("y ~ drug + * age", "should stand here", "*"),
        ("y ~ poly(age)", "needs a degree", "poly"),
        ("y ~ age + open(drug)", "no function 'open'", "open"),
        ("y ~ I(__import__('os').getcwd())", "cannot hold", "'os'"),
        ("y ~ drug * (1 | site)", "can only be added", "drug"),
        ("y + drug", "needs a ~", "y"),
        ("sqrt(y) ~ drug", "one column, or its log", "sqrt"),
    ],
)
def test_a_mistake_is_pointed_at(formula, message, place):
    with pytest.raises(ValueError, match=message) as caught:
        fit(formula)
    *_, shown, pointer = str(caught.value).splitlines()
    assert shown.strip() == formula
    assert pointer.index("^") == (shown.index(place) if place else len(shown))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ y + age", "cannot be an input too"),
        ("y ~ log(drug)", "'drug' is text"),
        ("y ~ log(visit)", "undefined at an input of 0"),
        ("y ~ C(drug, ref=z)", "no level 'z'"),
        ("y ~ site + (1 | site)", "nothing is left for"),
        ("y ~ subject * C(visit)", "use up all rows"),
        ("y ~ subject * rater * site * drug * C(visit)", "Too many columns in the formula"),
    ],
)
def test_what_cannot_be_fitted_is_named(formula, message):
    with pytest.raises(ValueError, match=message):
        fit(formula)


@given(st.lists(st.sampled_from([*"()+-*/:^|~.,=`'01", "||", "a", "b", "s(", "C(", "poly(", " "])))
def test_any_text_is_read_or_refused(words):
    try:
        terms = read_terms("y ~ " + "".join(words), ["y", "a", "b"], ["y"])
    except ValueError as error:
        assert "^" in str(error)
    else:
        assert {*terms.inputs, *terms.groups} <= {"a", "b"}


def test_names_with_spaces_need_backticks():
    rows = ROWS.rename({"age": "age (years)", "y": "pain score"})
    with pytest.raises(ValueError, match="in backticks"):
        fit("`pain score` ~ drug + age (years)", rows)
    found = fit("`pain score` ~ drug + `age (years)`", rows)
    assert_allclose(found.coef_, fit("y ~ drug + age").coef_)
    assert_allclose(found.derive("2 * age (years)")["estimate"], 2 * found.coef_[-1])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("y ~ drug * sex", "y ~ drug:sex - 1"),
        ("y ~ drug * age", "y ~ C(drug, ref='c') / scale(age)"),
        ("y ~ poly(age, 2)", "y ~ age + I(age^2)"),
        ("y ~ drug + (1 | site/subject)", "y ~ drug + (1 | site) + (1 | site:subject)"),
        ("y ~ (visit || subject)", "y ~ (1 | subject) + (0 + visit | subject)"),
    ],
)
def test_two_spellings_of_a_model_predict_alike(first, second):
    assert_allclose(*(fit(own).predict_interval(ROWS) for own in (first, second)), 1e-5)


def test_the_mean_alone_is_students():
    y = ROWS["y"].to_numpy()
    (line,) = fit("y ~ 1", ROWS.select("y")).summary().to_dicts()
    assert line["term"] == "intercept"
    expected = y.mean(), y.std(ddof=1) / np.sqrt(len(y)), len(y) - 1
    assert_allclose([line["estimate"], line["std_error"], line["df"]], expected)


def test_a_smooth_follows_a_wave_and_leaves_a_line_nearly_straight():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 1, (2, 400))
    rows = {"x": x, "z": z, "y": np.sin(9 * x) + z + rng.normal(0, 0.2, 400)}
    model = fit("y ~ s(x) + s(z)", rows)
    assert np.std(model.predict(rows) - np.sin(9 * x) - z) < 0.05
    wave, line = model.anova()["df"]
    assert line < 5 and wave > 7


def test_rows_with_gaps_are_skipped_and_counted():
    rows = ROWS.with_columns(pl.when(pl.int_range(pl.len()) > 2).then(pl.col("age", "drug")))
    model = fit("y ~ age + drug", rows.with_columns(unused=None))
    assert any("Skipped 3 row(s)" in note for note in model.notes_)
    assert_allclose(model.coef_, fit("y ~ age + drug", ROWS[3:]).coef_)


def test_weights_errors_and_limits_are_as_in_the_linear_model():
    rng, y = np.random.default_rng(0), ROWS["y"].to_numpy()
    linear = gt.BayesianLinearRegressor(prior_precision=0)
    for name, values in {
        "sample_weight": rng.integers(1, 4, len(y)),
        "y_std": rng.uniform(0.5, 2, len(y)),
        "censored": -1 * (y < 20),
    }.items():
        found = fit("y ~ age + visit", ROWS.with_columns(extra=values), **{name: "extra"})
        expected = linear.fit(ROWS["age", "visit"], y, **{name: values}).summary()
        assert_allclose(found.summary()[:, 1:5], expected[:, 1:], 1e-5)
