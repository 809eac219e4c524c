"""Replicates, varying noise, wide tables and intervals, in both exact families."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import covered, reference

import giveortake as gt
from giveortake._data.rows import Rows, fit_encoding
from giveortake._data.training import training_set
from giveortake._families.family import Task
from giveortake._families.latent.kernel import GaussianProcess
from giveortake._families.latent.linear import Linear
from giveortake._model_file.tree import pack, unpack
from giveortake._targets.links import Bounds, Step
from giveortake._targets.target import Target

both = pytest.mark.parametrize("family", [Linear(), GaussianProcess()], ids=lambda f: f.name)


def enter(family, X, y, links=(), censored=None):
    data, rng = Rows.of(X, y, censored=censored), np.random.default_rng(0)
    encoding = fit_encoding(data, compact=True)
    rows = training_set(data, encoding, rng)
    target = Target.fit(links, rows.y, rows.weights, rows.censored)
    return family.fit(Task(rows, target, encoding, rng))


def inside(dist, y):
    low, high = dist.interval(0.9)
    return (low <= y) & (y <= high)


@both
def test_replicates_fix_the_noise_and_are_held_out_together(family):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.uniform(0, 1, (120, 2)), 3, axis=0)
    y = x[:, 0] + np.repeat(rng.normal(0, 0.3, 120), 3) + rng.normal(0, 0.01, 360)
    learner = enter(family, x, y)
    assert np.std(learner.dist.mean() - y) > 0.25
    assert 0.83 < inside(learner.dist, y).mean() < 0.97
    if family.name == "kernel":
        assert np.median(learner.model.predict(x).std()) < 0.02


def test_assay_curves_pass_between_their_standards_and_cover_one_left_out():
    held = []
    for (run,), table in pl.read_csv(reference("lab") / "DNase.csv").group_by("Run"):
        x, y = table["conc"].to_numpy()[:, None], table["density"].to_numpy()
        standards, means = x[::2], y.reshape(-1, 2).mean(1)
        model = gt.KernelRegressor().fit(x, y)
        between = model.predict(np.sqrt(standards[1:] * standards[:-1]))
        assert np.all((means[:-1] < between) & (between < means[1:])), run
        held.append(inside(model.held_out_.dist, y)[2:-2])
    assert 0.8 < np.mean(held) < 0.98


@both
def test_a_dilution_series_with_a_blank(family):
    def response(x):
        return x / (x + 1)

    x = np.repeat([0, *0.01 * 4.0 ** np.arange(8)], 2)
    y = response(x) + np.random.default_rng(0).normal(0, 0.01, 18)
    new = 0.02 * 4.0 ** np.arange(7)
    found = enter(family, x[:, None], y).model.predict(new[:, None])
    assert np.all(np.abs(found.mean() - response(new)) < np.minimum(0.1, 3 * found.std()))


@both
def test_quiet_and_noisy_rows_are_both_covered(family):
    shares = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 1, 2080)
        y = rng.normal(2 * x, 0.05 + 0.5 * x)
        held = inside(enter(family, x[:80, None], y[:80]).model.predict(x[80:, None]), y[80:])
        shares.append([held[x[80:] < 0.25].mean(), held[x[80:] > 0.75].mean()])
    assert np.all(np.abs(np.mean(shares, 0) - 0.9) < 0.06)


@both
@pytest.mark.parametrize("slope", [2.0, 0.0])
def test_a_wide_table_keeps_its_noise(family, slope):
    found = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(350, 100))
        y = rng.normal(slope * X[:, 0], 0.3)
        learner = enter(family, X[:50], y[:50])
        dist = learner.model.predict(X[50:])
        shares = inside(dist, y[50:]).mean(), inside(learner.dist, y[:50]).mean()
        found.append([np.median(dist.aleatoric_std()), *shares])
    noise, new, held = np.mean(found, 0)
    assert 0.2 < noise < 0.4
    assert 0.82 < new < 0.99
    assert 0.82 < held < 0.97


@both
@pytest.mark.parametrize("kind", ["bound", "censored", "counts"])
def test_the_latent_value_is_learnt_from_intervals(family, kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (400, 2))
    latent = rng.normal(2 * X[:, 0] + X[:, 1], 0.3)
    y, floor = np.maximum(latent, 0), Bounds(0.0, np.inf)
    if kind == "censored":
        learner = enter(family, X, y, censored=np.where(latent < 0, -1, 0))
    elif kind == "bound":
        learner = enter(family, X, y, [floor])
    else:
        learner = enter(family, X, np.round(y), [Step(1.0), floor])
    assert 0.85 < inside(learner.dist, latent).mean() < 0.97
    dist = learner.model.predict(np.array([[-0.5, 0.0], [0.5, 0.0]]))
    assert_allclose(dist.mean(), [-1, 1], atol=0.25)
    assert_allclose(dist.aleatoric_std(), 0.3, 0.2)


def test_counts_and_bounds_in_the_estimator(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1200, 2))
    y = np.maximum(np.round(rng.normal(1 + 3 * X[:, 0], 0.7)), 0)
    gt.KernelRegressor(bounds=(0, None), step=1).fit(X[:200], y[:200]).save(tmp_path / "model.gt")
    model = gt.load(tmp_path / "model.gt")
    assert model.predict_dist(X[200:]).pmf(0).mean() == pytest.approx(np.mean(y == 0), abs=0.03)
    interval = model.predict_interval(X[200:])
    assert np.all((interval >= 0) & (interval % 1 == 0))
    assert covered(interval, y[200:]) > 0.9
    with pytest.raises(ValueError, match=r"whole number, but y is 0\.5 at row 0"):
        gt.KernelRegressor(step=1).fit(X[:20], np.append(0.5, y[:19]))


def test_the_lean_model_is_small_and_all_but_exact(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 5))
    y = rng.normal(np.sin(2 * X[:, 0]) * X[:, 1] + np.cos(X[:, 2:]).sum(1), 0.5)
    lean = enter(GaussianProcess(), X[:600], y[:600]).model
    monkeypatch.setattr("giveortake._families.latent.export._RANKS", ())
    monkeypatch.setattr("giveortake._families.latent.export._ROUNDING_TOLERANCE", 0.0)
    whole = enter(GaussianProcess(), X[:600], y[:600]).model
    assert lean.basis.single
    assert lean.basis.whitening.nbytes < whole.basis.whitening.nbytes / 5
    new, far = X[600:], 1e3 + X[:5]
    assert_allclose(lean.predict(new).mean(), whole.predict(new).mean(), atol=0.005)
    assert np.mean(np.abs(np.log(lean.predict(new).std() / whole.predict(new).std()))) < 0.05
    assert_allclose(lean.predict(far).std(), whole.predict(far).std(), 0.1)

    arrays = {}
    loaded = unpack(pack(lean, arrays), arrays)
    alone = [loaded.predict(row[None]).interval(0.9) for row in X[:50]]
    assert_allclose(np.hstack(alone), lean.predict(X[:50]).interval(0.9), 1e-9)
    shared = lean.shared(new).dense
    assert shared.shape[1] <= 128
    assert np.all((shared**2).sum(1) <= lean.predict(new).var())


def test_a_curve_that_no_fold_could_choose_is_not_trusted():
    x = np.array([[0, 1], [1, 6], [2, 3], [3, 0], [4, 7], [5, 4], [7, 2], [6, 5]], dtype=float)
    y = -((x - 3.5) ** 2).sum(1) + np.random.default_rng(0).normal(0, 0.05, 8)
    learner = enter(Linear(), x, y)
    assert np.all(learner.model.predict(x).std() > np.median(learner.dist.std()) / 4)
    assert np.all(learner.model.predict(x).aleatoric_std() < 0.3)


def test_the_estimator_hints_at_subjects(caplog):
    table = pl.DataFrame({"day": [0.0, 1, 2] * 6, "patient": np.repeat(list("abcdef"), 3)})
    with caplog.at_level("INFO", "giveortake"):
        gt.KernelRegressor().fit(table, np.arange(18.0) % 5)
    assert "'patient' looks like 6 subjects" in caplog.text
