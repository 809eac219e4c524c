import math
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from support import ROOT, mixed_table, noisy_line

import giveortake as gt
from giveortake._inspect.shapley import Walks


def brute_force(function, row, background):
    """Shapley's formula, over every subset of the columns."""
    width, values = len(row), np.zeros(len(row))
    subsets = [subset for k in range(width + 1) for subset in combinations(range(width), k)]
    worth = {
        s: function(np.where(np.isin(range(width), s), row, background)).mean() for s in subsets
    }
    for subset in subsets:
        for at in set(range(width)) - set(subset):
            gain = worth[tuple(sorted([*subset, at]))] - worth[subset]
            values[at] += gain / (width * math.comb(width - 1, len(subset)))
    return values


@pytest.fixture(scope="module")
def tangled():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6)) + 0.5 * rng.normal(size=(300, 1))
    y = 2 * np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] + np.tanh(X[:, 0] * X[:, 4])
    y += rng.normal(0, 0.2, 300)
    return gt.KernelRegressor().fit(X[:200], y[:200]), X, y


def test_values_match_brute_force_over_all_training_rows(tangled):
    model, X, _ = tangled
    truth = np.array([brute_force(model.predict, row, X[:200]) for row in X[200:204]])
    found = gt.explain(model, X[200:204]).to_numpy()[:, 1:]
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.05 * truth.std()


def test_walks_are_exact_for_interactions_of_two():
    def function(X):
        return X[:, 0] * X[:, 1] + np.sin(X[:, 2]) * X[:, 5] + X[:, 3] ** 3

    row, *background = np.random.default_rng(0).integers(0, 3, (30, 7)).astype(float)
    background = np.array(background)
    found = Walks.plan(background, np.arange(7)).values(function, row[None])[1][0]
    np.testing.assert_allclose(found, brute_force(function, row, background), atol=1e-12)


@pytest.mark.parametrize("of", ["mean", "std"])
def test_values_add_up_and_ignore_the_other_rows(of, tmp_path):
    X, y = mixed_table()
    model = gt.BayesianLinearRegressor(basis=gt.Polynomial(2)).fit(X, y)
    new = X[:4].with_columns(site=pl.Series(["Lima", None, "Oslo", "Bern"]))
    found = gt.explain(model, new, of)
    assert found.columns == ["baseline", *X.columns]
    np.testing.assert_allclose(found.sum_horizontal(), getattr(model.predict_dist(new), of)())
    model.save(tmp_path / "model.gt")
    alone = gt.explain(gt.load(tmp_path / "model.gt"), new[2], of)
    np.testing.assert_allclose(alone.row(0), found.row(2), atol=1e-9)


def test_the_linear_model_has_the_closed_form():
    X, y = noisy_line(500)
    model = gt.BayesianLinearRegressor().fit(X, y)
    found = gt.explain(model, X[:5]).to_numpy()
    np.testing.assert_allclose(found[:, 1:], (X[:5] - X.mean(0)) * model.coef_, atol=1e-8)
    np.testing.assert_allclose(found[:, 0], model.predict(X).mean())


def test_the_closed_form_agrees_with_walks_on_levels_gaps_and_dates():
    X, y = mixed_table()
    model = gt.BayesianLinearRegressor().fit(X, y)
    # With a bound far away, the same mean goes the long way.
    bounded = gt.BayesianLinearRegressor(bounds=(-1e4, None)).fit(X, y)
    walked = gt.explain(bounded, X[:12], background=X).to_numpy()
    np.testing.assert_allclose(gt.explain(model, X[:12]).to_numpy(), walked, atol=0.02)


def test_the_spread_is_laid_to_the_input_that_is_out_of_range():
    X, y = noisy_line()
    row = X.mean(0) + X.std(0) * [0, 20, 0]
    found = gt.explain(gt.BayesianLinearRegressor().fit(X, y), [row], "std").row(0, named=True)
    assert found["x1"] > 10 * max(abs(found["x0"]), abs(found["x2"]))


def test_a_format_1_model_is_explained():
    folder = ROOT / "tests" / "fixtures" / "format-1"
    model, rows = gt.load(folder / "auto.gt"), gt.read_table(folder / "rows.csv")
    np.testing.assert_allclose(gt.explain(model, rows).sum_horizontal(), model.predict(rows))


def test_odd_requests(tangled):
    model, X, _ = tangled
    assert gt.explain(model, X[:0]).shape == (0, 7)
    with pytest.raises(ValueError, match="'mean', 'std'"):
        gt.explain(model, X, "median")
    with pytest.raises(ValueError, match="no rows"):
        gt.explain(model, X[:1], background=X[:0])
    named = gt.BayesianLinearRegressor().fit({"baseline": X[:, 0]}, X[:, 1])
    assert gt.explain(named, {"baseline": 1.0}).columns == ["gt_baseline", "baseline"]


def test_the_plot_runs_from_the_baseline_to_the_row():
    X, y = mixed_table()
    X = X.rename({"site": "$\\site$"})
    model = gt.BayesianLinearRegressor().fit(X, y)
    ax = gt.plot.explanation(model, X, 3)
    ax.figure.canvas.draw()
    plt.close(ax.figure)
    assert f"$\\site$ = {X[3, 2]}" in [label.get_text() for label in ax.get_yticklabels()]
    last = ax.patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(model.predict(X)[3])
    with pytest.raises(ValueError, match="no row 500"):
        gt.plot.explanation(model, X, 500)


def test_the_report_explains_a_wide_table_by_its_chief_columns():
    from giveortake._report.pictures import uncertain_rows

    X = np.random.default_rng(0).normal(size=(400, 61))
    model = gt.BayesianLinearRegressor().fit(X[:300, :60], X[:300, :30].sum(1) + X[:300, 60])
    X[307, 55] = 40
    drawings = uncertain_rows(model, X[300:, :60], list(map(str, range(100))), "y")
    ax = drawings["Row 7"](ax=plt.Figure().subplots())
    assert ax.get_yticklabels()[1].get_text() == "x55 = 40"


def test_importance_counts_a_column_that_only_changes_the_noise():
    rng = np.random.default_rng(0)
    X = pl.DataFrame(rng.uniform(-1, 1, (900, 3)), ["idle", "loud", "slope"])
    y = 2 * X["slope"] + rng.normal(size=900) * np.exp(1.5 * X["loud"].to_numpy())
    model = gt.KernelRegressor().fit(X[:300], y[:300])
    found = {name: rest for name, *rest in gt.importance(model, X[300:], y[300:]).rows()}
    assert list(found) == ["slope", "loud", "idle"]
    assert found["loud"][0] > 4 * found["loud"][1]
    assert abs(found["idle"][0]) < 0.1 * found["loud"][0]


def test_the_standard_error_of_importance_is_that_of_repeats():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(101, 60, 2))
    y = X @ [1, 0.4] + rng.normal(size=(101, 60))
    model = gt.BayesianLinearRegressor().fit(X[0], y[0])
    found = pl.concat([gt.importance(model, *rows) for rows in zip(X[1:], y[1:], strict=True)])
    for _, own in found.group_by("column"):
        assert own["std"].mean() == pytest.approx(own["importance"].std(), rel=0.2)


def test_importance_warns_of_training_rows(tangled, caplog):
    model, X, y = tangled
    gt.importance(model, X[:200], y[:200], metric="nll")
    assert "rows that the model was fitted to" in caplog.text
