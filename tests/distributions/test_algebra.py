"""Changes of units, ensembles and expected costs, for every kind of distribution."""

import numpy as np
import pytest
import scoringrules
from numpy.testing import assert_allclose
from scipy import stats

import giveortake as gt
from giveortake.distributions import (
    Limited,
    LogTransformed,
    Mixture,
    Normal,
    NormalInverseGamma,
    StudentT,
)


def kinds():
    rng = np.random.default_rng(0)
    rows = {"x": rng.random(60), "y": rng.poisson(3.0, 60)}
    counts = gt.FormulaRegressor("y ~ x", likelihood="poisson").fit(rows)
    shares = gt.AutoRegressor(random_state=0).fit(
        rows["x"][:, None], np.minimum(rows["x"], 0.7) + 0.3
    )
    normal = Normal([0.3, 2.0], [1.0, 0.5], epistemic_std=0.3)
    return {
        "normal": normal,
        "student": StudentT([6.0, 40.0], [1000.0, -3.0], [3.0, 0.02], epistemic_scale=0.01),
        "nig": NormalInverseGamma([5.0, -1.0], [2.0, 0.3], [3.0, 9.0], [4.0, 0.1]),
        "mixture": Mixture([0.3, 0.7], [[0.0, 3.0], [1.0, 1.5]], [[1.0, 0.3], [0.2, 2.0]]),
        "log": LogTransformed(normal / 2, shift=0.5),
        "bounded": Limited(normal, (0.1, 2.3)),
        "stepped": Limited(normal, (0, None), 0.1),
        "counts": counts.predict_dist({"x": [0.1, 0.9]}),
        "total": counts.predict_total({"x": [0.1, 0.5, 0.9]}, by=[0, 0, 1]),
        "inferred": shares.predict_dist([[0.5], [3.0]]),
        "ensemble": Mixture.of([Limited(normal, step=1), Limited(normal + 1, step=1)], [1, 3]),
    }


KINDS = kinds()
every_kind = pytest.mark.parametrize("dist", KINDS.values(), ids=KINDS)
LEVELS = np.array([[0.03], [0.31], [0.52], [0.97]])


@every_kind
@pytest.mark.parametrize("factor", [0.3, -7.0, np.array([-1.1, 1e3])], ids=str)
def test_a_change_of_units(dist, factor):
    moved, values = factor * dist + 273.15, dist.ppf(LEVELS)
    there, size = factor * values + 273.15, np.abs(factor)
    assert_allclose(moved.mean(), factor * dist.mean() + 273.15)
    assert_allclose(moved.epistemic_std(), size * dist.epistemic_std(), 1e-6)
    assert_allclose(moved.aleatoric_std(), size * dist.aleatoric_std(), 1e-6)
    assert_allclose(moved.ppf(np.where(factor > 0, LEVELS, 1 - LEVELS)), there)
    assert_allclose(moved.pmf(there), dist.pmf(values))
    below = np.where(factor > 0, dist.cdf(values), dist.sf(values) + dist.pmf(values))
    assert_allclose(moved.cdf(there), below, 1e-5)
    assert_allclose(moved.sf(there), 1 - below, atol=1e-5)
    assert_allclose(moved.crps(there), size * dist.crps(values), 1e-5)
    assert_allclose(moved.sample(9, 0).shape, (9, 2))
    assert_allclose(((moved - 273.15) / factor)[1:].std(), dist.std()[1:], 1e-6)
    assert gt.evaluate(moved, there[1])["coverage"] == 1


def test_densities_and_censored_scores_in_other_units():
    moved, y = 2 * KINDS["log"] + 1, np.array([2.0, 6.0])
    law = stats.lognorm([0.5, 0.25], loc=0, scale=2 * np.exp([0.15, 1.0]))
    assert_allclose(moved.logpdf(y), law.logpdf(y))
    own = gt.evaluate(KINDS["log"], (y - 1) / 2, censored=[-1, 1])["crps"]
    assert gt.evaluate(moved, y, censored=[-1, 1])["crps"] == pytest.approx(2 * own, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda dist: dist * 0, "by 0"),
        (lambda dist: dist + np.ones(3), "does not fit"),
        (lambda dist: dist + np.nan, "finite"),
        (lambda dist: dist + dist, "predict_total"),
        (lambda dist: Mixture.of([dist, dist[:1]]), "same rows"),
        (lambda dist: Mixture.of([dist, dist], [1, -1]), "weights"),
        (lambda dist: Mixture.of([]), "list of distributions"),
    ],
)
def test_what_has_no_meaning_is_refused(change, words):
    with pytest.raises((ValueError, TypeError), match=words):
        change(KINDS["normal"])


@every_kind
def test_expectations_agree_with_the_moments_and_the_cdf(dist):
    mean, std, middle = dist.mean(), dist.std(), dist.ppf(0.6)
    # A total's moments are computed, while its shape is from draws.
    slack = 0.05 if dist is KINDS["total"] else 2e-3
    assert np.all(np.abs(dist.expect(lambda y: y) - mean) <= slack * std + 1e-9)
    assert_allclose(dist.expect(lambda y: (y - mean) ** 2), std**2, 2 * slack, 1e-12)
    assert_allclose(dist.expect(lambda y: y <= middle), dist.cdf(middle), atol=2e-3)


def test_expectations_against_scipy():
    def cost(y):
        return np.maximum(y - 1.5, 0) ** 1.5

    assert StudentT(4, [1.0], [2.0]).expect(cost) == pytest.approx(
        stats.t(4, 1, 2).expect(cost), 3e-4
    )
    grid = np.arange(40)
    chances = np.diff(stats.norm(3, 2).cdf(grid + 0.5), prepend=0)
    counts = Limited(Normal([3.0], 2.0), (0, None), 1)
    assert counts.expect(cost) == pytest.approx(chances @ cost(grid), 1e-9)
    many = Normal(np.zeros((1500, 2)), [1.0, 2.0])  # in several blocks
    assert_allclose(many.expect(np.square), np.tile([1, 4], (1500, 1)), 1e-4)


@every_kind
def test_an_ensemble(dist):
    members = [dist, dist + 2, dist * 3]
    both, shares = Mixture.of(members, [2, 1, 1]), np.array([0.5, 0.25, 0.25])
    means = np.array([own.mean() for own in members])
    noise = shares @ [own.aleatoric_std() ** 2 for own in members]
    ignorance = shares @ (
        [own.epistemic_std() ** 2 for own in members] + (means - shares @ means) ** 2
    )
    assert_allclose(both.mean(), shares @ means)
    assert_allclose(
        [both.aleatoric_std() ** 2, both.epistemic_std() ** 2], [noise, ignorance], 1e-4
    )
    values = both.ppf(LEVELS)
    cdf = np.tensordot(shares, [own.cdf(values) for own in members], 1)
    assert_allclose(both.cdf(values), cdf, atol=1e-5)
    assert np.all((cdf > LEVELS - 1e-5) & (cdf - both.pmf(values) < LEVELS + 1e-5))
    draws = both.sample(20_000, rng=0)
    drawn = scoringrules.crps_ensemble(values[1], draws.T, estimator="pwm")
    assert_allclose(both.crps(values[1]), drawn, 0.05)
    assert_allclose(both[1:].logpdf(values[1, 1:]), both.logpdf(values[1])[1:])
    assert np.isfinite(both.logpdf(values)).all()


def test_several_targets_each_get_their_units():
    X = np.random.default_rng(0).random((30, 3))
    dist = gt.BayesianLinearRegressor().fit(X[:, :1], X[:, 1:]).predict_dist(X[:2, :1])
    assert_allclose((dist * [2, 3] + 1).mean(), dist.mean() * [2, 3] + 1)
