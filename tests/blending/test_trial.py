import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import giveortake as gt
from giveortake._blending.trial import Trial, _Objective
from giveortake._targets.target import Target
from giveortake.distributions import Mixture, Normal, StudentT
from giveortake.distributions._mixture import as_mixture


def trial(parts, y):
    target, ones = Target.fit(y, np.ones(len(y))), np.ones(len(y))
    parts = [as_mixture(part) for part in parts]
    return Trial(parts, np.ones(len(parts)), y, ones, np.arange(len(y)), target)


def test_gradient():
    rng = np.random.default_rng(0)
    parts = [
        StudentT(5, rng.normal(size=60), 2.0),
        Mixture([1, 2], rng.normal(size=(60, 2)), rng.uniform(0.5, 2, (60, 2))),
    ]
    objective = _Objective(trial(parts, rng.normal(0, 2, 60)), shaped=True)
    point = np.array([0.3, -0.2, 0.1, -0.4, 0.3, -1.5, 0.9])
    numeric = optimize.approx_fprime(point, lambda p: objective(p)[0], 1e-7)
    assert_allclose(objective(point)[1], numeric, atol=1e-5)


def test_the_better_model_wins_and_wrong_error_bars_are_mended():
    rng = np.random.default_rng(0)
    truth = rng.normal(100, 9, 8000)
    y = truth + rng.standard_t(3, 8000)
    both = trial([Normal(truth, 0.3), Normal(np.full(8000, 100.0), 9.0)], y)
    blend = both.take(np.arange(2000)).blend()
    dist = blend.apply(both.parts)[2000:]
    assert blend.shares[0] > 0.95
    for level in (0.5, 0.9):
        assert gt.evaluate(dist, y[2000:], level)["coverage"] == pytest.approx(level, abs=0.03)
