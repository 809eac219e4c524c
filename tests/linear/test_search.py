import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut
from support import noisy_line, reference

import giveortake as gt
from giveortake import BayesianLinearRegressor as Linear

pytestmark = pytest.mark.filterwarnings("ignore:The best .* lies on the edge")
X, y = noisy_line(30, 2)
TEXTBOOK = Linear(intercept="shrunk", standardize=False)


@pytest.mark.parametrize("predictive", ["posterior", "map"])
def test_cross_validation_equals_refitting(predictive):
    grid = {
        "basis": [gt.Polynomial(0), gt.Polynomial(3), gt.Polynomial(2, True), gt.Spline(3)],
        "noise_precision": [None, 0.2],
        "prior_precision": [0, None, 0.5],
    }
    model, groups = Linear(predictive=predictive), np.arange(30) % 7
    ours = gt.LinearSearch(model, grid, criterion="cv", cv=GroupKFold(3)).fit(X, y, groups=groups)
    theirs = GridSearchCV(model, grid, scoring=gt.scorer(), cv=GroupKFold(3)).fit(
        X, y, groups=groups
    )
    expected = theirs.cv_results_["mean_test_score"].reshape(4, 2, 3).swapaxes(1, 2)
    assert_allclose(ours.results_["score"], expected.ravel(), 1e-7)
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(("prior", "noise"), [(0.01, 0.2), (0, None)])
def test_leave_one_out_is_exact(prior, noise):
    model = clone(TEXTBOOK).set_params(prior_precision=prior, noise_precision=noise)
    grid, small = {"basis": [gt.Polynomial(d) for d in range(3)]}, X - X.mean(0)
    quick = gt.LinearSearch(model, grid, criterion="loo").fit(small, y)
    slow = gt.LinearSearch(model, grid, criterion="cv", cv=LeaveOneOut()).fit(small, y)
    assert_allclose(quick.results_["score"], slow.results_["score"], 1e-7)


def test_the_edge_of_the_grid_draws_a_warning():
    with pytest.warns(UserWarning, match="best noise_precision, 10, lies on the edge"):
        gt.LinearSearch(Linear(), {"noise_precision": [10, 100, 1000]}).fit(X, y)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"degree": [1]}, "param_grid takes"),
        ({"prior_precision": [0, 1]}, "flat prior has no evidence"),
        ({"prior_precision": np.ones(2000), "noise_precision": np.ones(2000)}, "Too many grid"),
    ],
)
def test_bad_grids(grid, message):
    with pytest.raises(ValueError, match=message):
        gt.LinearSearch(Linear(), grid).fit(X, y)


@pytest.mark.parametrize("name", ["toyline", "toywave"])
def test_every_number_of_the_polynomial_study(name):
    folder = reference("toy")
    expected = json.loads((folder / "expected.json").read_text())[name]
    train, test = (
        np.loadtxt(folder / f"{name}_{part}.csv", delimiter=",", skiprows=1)
        for part in ("train", "test")
    )

    def fitted(model, n):
        model.fit(train[:n, :1], train[:n, 1])
        return model, model.predict_dist(test[:, :1]).logpdf(test[:, 1]).mean()

    for case in expected["fixed"]:
        for predictive, key in (("map", "map_test_score"), ("posterior", "ppe_test_score")):
            model = clone(TEXTBOOK).set_params(prior_precision=1, noise_precision=20)
            model.set_params(basis=gt.Polynomial(case["degree"]), predictive=predictive)
            model, score = fitted(model, case["n"])
            assert_allclose(
                [score, model.log_evidence_], [case[key], case["log_evidence"]], 0, 1e-6
            )
    grid = {
        "basis": [gt.Polynomial(degree) for degree in range(9)],
        "prior_precision": np.logspace(-4, 2, 7),
        "noise_precision": np.logspace(-2, 2, 21),
    }
    for criterion, predictive in (("cv", "map"), ("evidence", "posterior")):
        for case in expected[criterion]:
            model, cv = (
                clone(TEXTBOOK).set_params(predictive=predictive),
                KFold(5, shuffle=True, random_state=101),
            )
            search, score = fitted(
                gt.LinearSearch(model, grid, criterion=criterion, cv=cv), case["n"]
            )
            basis, *precisions = search.best_params_.values()
            keys = "degree", "prior_precision", "noise_precision", "score", "test_score"
            assert_allclose(
                [basis.degree, *precisions, search.best_score_, score],
                [case[k] for k in keys],
                0,
                1e-6,
            )
            best = search.results_["score"].to_numpy().reshape(9, -1).max(1)
            assert_allclose(best, case["best_score_by_degree"], 0, 1e-6)
