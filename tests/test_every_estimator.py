"""What holds for every estimator."""

import json
import random
import warnings
from functools import cache, partial

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator
from support import mixed_table, noisy_line, run_python
from threadpoolctl import threadpool_info

import giveortake as gt

QUICK = {"n_members": 4, "max_steps": 60, "hidden_layer_sizes": (16, 16), "random_state": 0}
DISTRIBUTIONAL = {
    "linear": gt.BayesianLinearRegressor(),
    "cubic": gt.BayesianLinearRegressor(basis=gt.Polynomial(3)),
    "spline": gt.BayesianLinearRegressor(basis=gt.Spline(4)),
    "search": gt.LinearSearch(gt.BayesianLinearRegressor(), {"basis": [None, gt.Spline(3)]}),
    "robust": gt.BayesianLinearRegressor(robust=True),
    "random effects": gt.BayesianLinearRegressor(random={"site": ["dose"]}),
    "formula": gt.FormulaRegressor("~ s(dose) + treated * site + day"),
    "mixed formula": gt.FormulaRegressor("~ poly(dose, 2) + (treated | site)"),
    "curve": gt.CurveRegressor("a + b * dose + c * dose^2"),
    "robust curve": gt.CurveRegressor("a + b * dose", robust=True),
    "kernel": gt.KernelRegressor(),
    "robust kernel with groups": gt.KernelRegressor(random="site", robust=True),
    "auto": gt.AutoRegressor(random_state=0, target_transform=None),
    **{
        head: gt.NeuralRegressor(head=head, **QUICK)
        for head in ("point", "gaussian", "evidential", "mixture")
    },
}
ALL = DISTRIBUTIONAL | {
    "conformal": gt.ConformalRegressor(gt.BayesianLinearRegressor(), random_state=0)
}
NAMING = gt.CurveRegressor, gt.FormulaRegressor  # which take only the columns that they name
FLOAT32 = np.finfo(np.float32).eps
X, y = mixed_table()
NEW = mixed_table(30, seed=1)[0]


@cache
def fitted(name):
    return clone(ALL[name]).fit(X, y)


@pytest.fixture(params=ALL)
def model(request):
    return fitted(request.param)


def test_units_do_not_matter(model):
    def converted(frame):
        return frame.with_columns(dose=pl.col("dose") * 2.54 - 3000, heat=pl.col("heat") * 1e-4)

    other = clone(model).fit(converted(X), y * 1e3)
    assert_allclose(other.predict_interval(converted(NEW)), model.predict_interval(NEW) * 1e3, 1e-5)


def test_rows_are_independent_and_columns_go_by_name(model):
    expected = model.predict_interval(NEW)
    shuffled = NEW.reverse().select(reversed(NEW.columns)).with_columns(spare=pl.lit("x"))
    # Networks and trees work in float32, where a product's last digit depends on the row's place.
    single = isinstance(model, gt.NeuralRegressor | gt.AutoRegressor)
    close = partial(assert_allclose, rtol=1e-9, atol=10 * FLOAT32 * y.std() if single else 0)
    close(model.predict_interval(shuffled)[::-1], expected)
    close(model.predict_interval(NEW[3:4]), expected[3:4])
    close(model.predict_interval(NEW.to_pandas()), expected)


def test_fit_starts_afresh_and_disturbs_nothing(model):
    def state():
        tensors = torch.get_rng_state().tolist(), torch.get_num_threads()
        return np.random.get_state()[1].tolist(), random.getstate(), tensors, threadpool_info()  # noqa: NPY002

    numbers, target = noisy_line()
    numbers.flags.writeable = target.flags.writeable = False
    before = state()
    if isinstance(model, NAMING) or getattr(model, "random", None):
        again = clone(model).fit(*mixed_table(50, seed=2))
    else:
        again = clone(model).fit(numbers, target)
        assert not hasattr(again, "feature_names_in_")
    assert_array_equal(again.fit(X, y).predict_interval(NEW), model.predict_interval(NEW))
    assert state() == before
    assert torch.tensor(1e-40) * 1.0 > 0  # denormals are not flushed here


def test_saved_models_predict_the_same_without_pytorch(tmp_path):
    paths = [tmp_path / f"{name}.gt" for name in ALL]
    for path in paths:
        fitted(path.stem).save(path)
    NEW.write_parquet(tmp_path / "new.parquet")
    code = (
        "import sys, giveortake as gt, polars as pl\n"
        "for path in sys.argv[2:]:\n"
        "    print(gt.load(path).predict_interval(pl.read_parquet(sys.argv[1])).tolist())"
    )
    printed = run_python(code, tmp_path / "new.parquet", *paths, without=("torch", "pandas")).stdout
    for path, line in zip(paths, printed.splitlines(), strict=True):
        model = fitted(path.stem)
        assert_allclose(json.loads(line), model.predict_interval(NEW), 1e-12, err_msg=path.stem)
        assert repr(gt.load(path)) == repr(model)
        assert gt.load(path).notes_ == model.notes_


def test_intervals_nest_and_variances_are_sound_anywhere(model):
    odd = NEW.with_columns(dose=pl.Series(np.geomspace(1, 1e7, 30)), site=pl.lit("Lima"))
    rows = pl.concat([NEW, odd, NEW.with_columns(dose=pl.lit(None, pl.Float64))])
    narrow, wide = model.predict_interval(rows, 0.5), model.predict_interval(rows, 0.95)
    assert np.all(np.diff([wide[:, 0], narrow[:, 0], narrow[:, 1], wide[:, 1]], axis=0) > 0)
    if hasattr(model, "predict_dist"):
        dist = model.predict_dist(rows)
        assert np.all(np.isfinite(dist.var()) & (dist.aleatoric_std() > 0))
        assert_allclose(model.predict(rows, return_std=True), [dist.mean(), dist.std()])
        assert model.is_extrapolating(rows)[30:].all()
        assert not model.is_extrapolating(X).any()
        assert model.predict_quantiles(rows[:0], [0.1, 0.2, 0.3]).shape == (0, 3)


def test_a_column_that_is_left_out_is_noted_and_shown(model, caplog):
    other = clone(model).fit(X.with_columns(pipe_ID=np.arange(len(X)) * 7), y)
    (note,) = [text for text in other.notes_ if "'pipe_ID'" in text]
    assert not any("pipe_ID" in text for text in model.notes_)
    if not isinstance(model, NAMING):
        assert note in caplog.messages


@pytest.mark.filterwarnings("ignore:The curve fits no better than a flat line")
@pytest.mark.parametrize("name", DISTRIBUTIONAL)
def test_constant_target(name):
    mean, std = clone(ALL[name]).fit(X, np.full(len(y), 7.0)).predict(NEW, return_std=True)
    assert_allclose(mean, 7)
    assert np.all((std > 0) & (std < 1e-6))


@pytest.mark.parametrize("name", ["linear", "kernel", "auto", "mixture"])
def test_nothing_to_learn_from(name):
    dist = clone(ALL[name]).fit(np.ones((len(y), 1)), y).predict_dist([[1.0]])
    assert_allclose([dist.mean()[0], dist.std()[0]], [y.mean(), y.std()], atol=0.3 * y.std())


RANDOM_FOLDS = "rows are held out at random, so a repeated row is not the same draw as a weight"


SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("kernel", "auto", "mixture")]


@pytest.mark.parametrize("name", ["linear", "search", "conformal", *SLOW])
def test_scikit_learn_checks(name, monkeypatch):
    monkeypatch.setattr("giveortake._families.neural.recipe.Recipe.steps", lambda *_: 40)
    failing = {}
    if name in ("auto", "mixture", "conformal"):
        checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
        failing = dict.fromkeys(checks, RANDOM_FOLDS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the checks provoke warnings, and announce their skips
        results = check_estimator(ALL[name], expected_failed_checks=failing, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
