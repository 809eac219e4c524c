import os
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure
from statsmodels.stats.proportion import proportion_confint
from support import mixed_table

import giveortake as gt
from giveortake._report.findings import Share

ATTACK = "<script>document.title='ran'</script>"
X, y = mixed_table()
X = X.rename({"dose": r"$\nope$", "site": ATTACK}).with_columns(
    X["site"].replace({"Bern": "<img src=x>", "Oslo": r"$\bad{$ 东京"}).alias(ATTACK)
)


@pytest.fixture(scope="module")
def model():
    return gt.BayesianLinearRegressor().fit(X, y)


def test_the_page_opens_and_text_stays_text(model, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not installed")
    gt.report(model, X, y, tmp_path / "r.html", by=ATTACK)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/data",
    ]
    dom = subprocess.run(
        [*command, (tmp_path / "r.html").as_uri()], capture_output=True, timeout=90
    ).stdout.decode()
    assert "<title>Predicting the target</title>" in dom
    assert "<h2>Coverage by &lt;script&gt;" in dom and "<td>&lt;img src=x&gt;</td>" in dom
    assert dom.count('<img src="') == dom.count('<img src="data:image/png') >= 9
    assert "of 120 held-out rows" in dom


def test_the_page_says_which_rows_it_judged(model, tmp_path):
    y_new = y[:50].copy()
    y_new[17] += 100
    gt.report(model, X[:50], y_new, tmp_path / "r.html", by=X["day"][:50])
    page = (tmp_path / "r.html").read_text()
    assert "50 rows that the model had not seen" in page and "and over</td>" in page
    assert page.split("most surprising")[1].split("<td>")[1] == "17</td>"
    model.save(tmp_path / "m.gt")
    gt.report(gt.load(tmp_path / "m.gt"), X, y, tmp_path / "r.html")
    assert "which flatter it" in (tmp_path / "r.html").read_text()


def test_sampling_error_and_verdicts():
    assert Share(0.8, 50, 0.9).range == pytest.approx(proportion_confint(40, 50, method="wilson"))
    verdicts = [Share(held, n, 0.9).verdict for held, n in ((0.8, 20), (0.8, 200), (0.99, 200))]
    assert verdicts == ["as promised", "too narrow", "wider than needed"]


def test_each_plot_draws_on_the_axes_that_it_is_given(model):
    dist = model.predict_dist(X)
    network = gt.NeuralRegressor(n_members=2, max_steps=30).fit(X, y)
    search = gt.LinearSearch(model, {"basis": [None, gt.Spline(3)]}).fit(X, y)
    arguments = dict.fromkeys(["predicted", "calibration", "pit", "errors"], (dist, y)) | {
        "fit": (model, X, y),
        "effect": (model, X, "day"),
        "coefficients": (model,),
        "history": (network,),
        "search": (search,),
        "explanation": (model, X),
    }
    line = gt.CurveRegressor("line").fit(X[:, :1], y)
    arguments |= dict.fromkeys(["curve", "residuals"], (line, X[:, :1], y))
    trial = {"feed": list("aaabbb"), "gain": [1, 2, 3, 5, 4, 7]}
    formula = gt.FormulaRegressor("gain ~ feed").fit(trial)
    arguments |= dict.fromkeys(["means", "comparisons"], (formula, "feed"))
    counted = gt.FormulaRegressor("gain ~ feed", likelihood="poisson").fit(trial)
    arguments["counts"] = counted.predict_dist(trial), trial["gain"]
    arguments["survival"] = formula, trial, trial["gain"]
    arguments["backtest"] = (gt.backtest(model, X, y, groups="day", horizon=3, origins=2),)
    assert sorted(arguments) == gt.plot.__all__
    for name, given in arguments.items():
        ax = Figure().subplots()
        assert getattr(gt.plot, name)(*given, ax=ax) is ax
        assert ax.has_data()


def test_the_bands_are_the_models_own():
    x = np.linspace(0, 1, 30)[:, None]
    line = gt.BayesianLinearRegressor().fit(x, y[:30])
    ax = gt.plot.fit(line, x, y[:30], span=(-1, 2), ax=Figure().subplots())
    outer, inner = (band.get_paths()[0].vertices[:, 1] for band in ax.collections)
    bounds = line.predict_interval([[-1.0], [2.0]])
    assert (outer.min(), outer.max()) == pytest.approx((bounds.min(), bounds.max()))
    assert outer.min() < inner.min() < inner.max() < outer.max()
