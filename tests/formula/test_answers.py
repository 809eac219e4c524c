"""Comparisons, derived quantities and the intervals of a lab, against closed forms."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats
from trial import trial

import giveortake as gt

ROWS = trial()
EMPTIED = ROWS.filter((pl.col("drug") != "b") | (pl.col("sex") != "m"))


def fit(formula, rows=ROWS):
    return gt.FormulaRegressor(formula).fit(rows)


def samples(rows):
    return [rows.filter(drug=level)["y"].to_numpy() for level in "abcd"]


def test_all_pairs_are_tukeys_even_beside_a_level_with_one_row():
    rows = pl.concat([ROWS.filter(pl.col("drug") != "d"), ROWS.filter(drug="d")[:1]])
    found = fit("y ~ drug", rows).compare("drug")
    groups = samples(rows)
    sizes, df = np.array(list(map(len, groups))), len(rows) - 4
    noise = np.sqrt(sum(len(own) * own.var() for own in groups) / df)
    assert_allclose(found["std_error"][2], noise * np.sqrt(1 / sizes[0] + 1))
    balanced = ROWS.group_by("drug", maintain_order=True).head(12)
    found, tukey = fit("y ~ drug", balanced).compare("drug"), stats.tukey_hsd(*samples(balanced))
    pairs = np.triu_indices(4, 1)[::-1]
    assert_allclose(found["lower"], tukey.confidence_interval().low[pairs], atol=1e-3)
    assert_allclose(found["p_value"], tukey.pvalue[pairs], 0.01)


def test_against_a_reference_it_is_dunnetts_and_says_so(caplog):
    with caplog.at_level("INFO", "giveortake"):
        found = fit("y ~ drug").compare("drug", "A", coverage=0.9)
    control, *others = samples(ROWS)
    expected = stats.dunnett(*others, control=control, rng=0).confidence_interval(0.9)
    assert_allclose(found["lower", "upper"], np.transpose(expected), atol=0.01)
    assert "adjusted for the 3 comparisons" in caplog.text


def test_the_linear_model_compares_as_the_formula_does():
    linear = gt.BayesianLinearRegressor(random="subject")
    linear.fit(ROWS["drug", "sex", "age", "subject"], ROWS["y"])
    formula = fit("y ~ age + drug + sex + (1 | subject)")
    assert_allclose(linear.compare("drug")[:, 2:], formula.compare("drug")[:, 2:], 1e-3)
    assert_allclose(linear.anova()[:, 1:], formula.anova()[:, 1:], 1e-3)


def test_on_a_log_scale_comparisons_are_ratios():
    ratios = fit("log(y) ~ drug").compare("drug", "a")
    differences = fit("y ~ drug", ROWS.with_columns(pl.col("y").log())).compare("drug", "a")
    columns = "estimate", "lower", "upper"
    assert_allclose(ratios[columns], np.exp(differences[columns].to_numpy()))


def test_models_that_shrink_refuse():
    model = gt.KernelRegressor().fit(ROWS["drug", "age"], ROWS["y"])
    for ask in (lambda: model.compare("drug"), lambda: model.derive("age")):
        with pytest.raises(ValueError, match="--formula"):
            ask()


def test_an_empty_cell_leaves_only_its_own_comparisons_open():
    model = fit("y ~ drug * sex", EMPTIED)
    with pytest.warns(UserWarning, match="'b against a in m', because of an empty cell"):
        found = model.compare("drug", "a", by="sex")
    means = EMPTIED.group_by("drug", "sex").agg(pl.col("y").mean())
    cells = {(drug, sex): y for drug, sex, y in means.rows()}
    for level, _, sex, estimate, *_ in found.rows():
        known = (level, sex) in cells
        assert estimate == (pytest.approx(cells[level, sex] - cells["a", sex]) if known else None)
    rows = {"drug": ["b", "b"], "sex": ["f", "m"]}
    assert model.is_extrapolating(rows).tolist() == [False, True]
    seen, unseen = model.predict_dist(rows).epistemic_std()
    assert unseen > ROWS["y"].std() > 3 * seen


def test_aliased_terms_and_a_constant_factor_are_named():
    rows = ROWS.with_columns(arm=pl.col("drug") + "!", lab=pl.lit("one"))
    model = fit("y ~ drug + arm + lab", rows)
    assert any("cannot tell 'arm[b!]'" in note for note in model.notes_)
    assert any("'lab' has only the level 'one'" in note for note in model.notes_)
    with pytest.warns(UserWarning, match="aliased"):
        assert model.compare("drug")["estimate"].is_null().all()
    with pytest.raises(ValueError, match="no levels to compare"):
        model.compare("lab")
    assert_allclose(model.predict(rows), fit("y ~ drug").predict(rows))


def test_a_ratio_has_fiellers_interval_which_may_be_open():
    ols = smf.ols("y ~ visit + age", ROWS.to_pandas()).fit()
    (_, a, b), covariance = ols.params, ols.cov_params().to_numpy()[1:, 1:]
    (aa, ab), (_, bb) = covariance * stats.t.ppf(0.975, ols.df_resid) ** 2
    fieller = np.sort(np.roots([b * b - bb, -2 * (a * b - ab), a * a - aa]))
    slope = np.array([1 / b, -a / b**2])
    model = fit("y ~ age + visit")
    _, *found = model.derive("visit / age").row(0)
    assert_allclose(found, [a / b, np.sqrt(slope @ covariance @ slope), *fieller], 1e-5)
    with pytest.warns(UserWarning, match="may be zero"):
        assert model.derive(f"visit / (age - {0.9 * b})").row(0)[3:] == (-np.inf, np.inf)
    with pytest.raises(ValueError, match=r"no term 'agee'\. Did you mean 'age'"):
        model.derive("agee / 2")


def test_a_half_life_takes_the_ends_of_its_rate():
    t = np.linspace(0, 8, 9)
    y = 10 * np.exp(-0.3 * t) + np.random.default_rng(0).normal(0, 0.8, 9)
    model = gt.CurveRegressor("size * exp(-rate * t)", noise="constant").fit({"t": t}, y)
    rate = model.summary().filter(term="rate")
    found = model.derive("log(2) / rate")
    expected = np.log(2) / rate["estimate", "upper", "lower"].to_numpy()
    assert_allclose(found["estimate", "lower", "upper"], expected, 2e-3)


def test_the_mean_and_the_shelf_life_are_the_classical_ones():
    model, ols = fit("y ~ visit"), smf.ols("y ~ visit", ROWS.to_pandas()).fit()

    def band(visit, level):
        rows = pl.DataFrame({"visit": np.atleast_1d(visit)}).to_pandas()
        return ols.get_prediction(rows).conf_int(alpha=1 - level)

    assert_allclose(model.predict_interval({"visit": [0, 9]}, 0.95, of="mean"), band([0, 9], 0.95))
    found = model.invert(30, 0.95, of="mean", side="lower").row(0)
    life = optimize.brentq(lambda visit: band(visit, 0.9)[0, 1] - 30, 0, 50)
    a, b = ols.params
    assert_allclose(found[:3], [(30 - a) / b, life, np.inf], 1e-6)


@pytest.mark.parametrize(("n", "two_sided"), [(2, 31.092), (3, 8.306), (10, 2.856), (100, 1.875)])
def test_tolerance_factors_are_the_tables(n, two_sided):
    y = np.random.default_rng(0).normal(size=n)
    model = fit("y ~ 1", {"y": y})

    def factor(side):
        upper = model.predict_interval({"y": [0]}, 0.9, confidence=0.95, side=side)[0, 1]
        return (upper - y.mean()) / y.std(ddof=1)

    assert factor("both") == pytest.approx(two_sided, abs=1e-3)
    one_sided = stats.nct.ppf(0.95, n - 1, stats.norm.ppf(0.9) * np.sqrt(n)) / np.sqrt(n)
    assert factor("upper") == pytest.approx(one_sided, 1e-4)


def test_intervals_that_contradict_each_other_are_refused():
    with pytest.raises(ValueError, match="does not go with of='mean'"):
        fit("y ~ age").predict_interval(ROWS, of="mean", confidence=0.9)
    robust = gt.FormulaRegressor("y ~ age", robust=True).fit(ROWS)
    with pytest.raises(ValueError, match="needs normal noise"):
        robust.predict_interval(ROWS, confidence=0.9)


def test_the_plots_draw_what_the_tables_say():
    model = fit("y ~ drug * sex")
    ax = gt.plot.means(model, "drug", ROWS, by="sex")
    drawn = np.concatenate([line.get_ydata() for line in ax.lines])
    assert_allclose(drawn, model.means("drug", by="sex")["estimate"])
    assert_allclose(ax.collections[0].get_offsets()[:, 1], ROWS["y"])
    ax = gt.plot.comparisons(model, "drug", "a", by="sex")
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends, model.compare("drug", "a", "sex")["lower", "upper"])
    assert ax.get_yticklabels()[0].get_text() == "b − a, f"
    plt.close("all")
