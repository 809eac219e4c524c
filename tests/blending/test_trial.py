from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import giveortake as gt
from giveortake._blending.trial import Objective, Trial
from giveortake._targets.links import Bounds, Log, Step
from giveortake._targets.target import Target
from giveortake.distributions import Mixture, Normal, StudentT
from giveortake.distributions._mixture import as_mixture


def trial(parts, y, links=(), censored=None):
    ones = np.ones(len(y))
    target = Target.fit(links, y, ones, censored)
    parts = [as_mixture(part) for part in parts]
    observed = target.observe(y, censored)
    return Trial(parts, np.ones(len(parts)), observed, ones, np.arange(len(y)), target)


def awkward_trial(kind):
    """With models far enough apart to limit the pull, and narrow enough to meet a floor."""
    rng = np.random.default_rng(0)
    parts = [
        StudentT(5, rng.normal(size=60), rng.uniform(0.05, 1, 60), epistemic_scale=0.04),
        Mixture([1, 2], rng.normal(size=(60, 2)), rng.uniform(0.1, 2, (60, 2))),
    ]
    y = np.exp(rng.normal(size=60))
    return {
        "plain": lambda: trial(parts, np.log(y)),
        "tied": lambda: trial(parts, np.log(y).round()),
        "logged": lambda: trial(parts, y.round(1) + 0.1, [Log(0.0)]),
        "counts": lambda: trial(parts, y.round(), [Step(1.0), Bounds(0, np.inf), Log(1.0)]),
        "censored": lambda: trial(parts, np.log(y), [], rng.choice([-1, *[0] * 9, 1], 60)),
    }[kind]()


KINDS = ["plain", "tied", "logged", "counts", "censored"]
POINT = np.array([0.3, -0.2, 0.1, -0.4, 0.5, -1.5, 0.9])


@pytest.mark.parametrize("kind", KINDS)
def test_gradient(kind):
    objective = Objective(awkward_trial(kind), shaped=True)
    numeric = optimize.approx_fprime(POINT, lambda p: objective(p)[0], 1e-7)
    assert_allclose(objective(POINT)[1], numeric, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_blend_that_is_scored_is_the_one_that_predicts(kind):
    judged = awkward_trial(kind)
    objective = Objective(judged, shaped=False)
    objective.background = 0.0
    logged = judged.target.link(Log)
    y = judged.observed.value if logged is None else np.exp(judged.observed.value) - logged.shift
    sides = np.isposinf(judged.observed.high) * 1 - np.isneginf(judged.observed.low)

    def applied(point):
        dist = judged.target.finish(objective.blend(point).apply(judged.parts))
        return gt.evaluate(dist, y.round(9), censored=sides * (kind == "censored"))["nll"]

    def scored(point):
        return objective(point)[0] - objective._prior(point)[0] / 60

    other = np.array([0.0, 0.5, 0.4, 0.2, 0.1, -3.0, 0.2])
    assert scored(POINT) - scored(other) == pytest.approx(applied(POINT) - applied(other), 1e-6)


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


def test_a_poor_wide_model_gets_no_share_for_the_coverage_that_it_would_buy():
    for seed in range(10):
        y = np.random.default_rng(seed).normal(size=40)
        good, poor = Normal(np.zeros(40), 1.0), Normal(np.zeros(40), 30.0)
        judged = replace(trial([good, poor], y), prior_stds=np.array([0.05, 0.05]))
        assert judged.blend().shares.tolist() == [1, 0]
