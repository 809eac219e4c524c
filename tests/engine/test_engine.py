"""The engine against the slow and obvious ways to work it out, and with parts that it never met."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

from giveortake._inference.laplace import Mode
from giveortake._inference.loop import Fit, State, iterate
from giveortake._inference.spectrum import decompose, decompose_roughly
from giveortake._inference.summary import summarise
from giveortake._model.groups import Grouping, Layout
from giveortake._model.likelihood import GAUSSIAN, Likelihood, Score, Sites
from giveortake._model.noise import ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Block, Prior, Specification, Term
from giveortake._model.student import Student
from giveortake._targets.observed import Observed

KNOWN_NOISE = ScaledNoise(1.0, learnt=False)
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


class Line(Term):
    """A new term: an intercept, and a slope along the first feature."""

    prior = Prior.flat(2)

    def at(self, features):
        return Block(np.column_stack([np.ones(len(features)), features[:, 0]]))


class Waves(Term):
    """Another, with a prior whose variance is learnt."""

    prior = Prior(np.ones(6), learnt=True)

    def at(self, features):
        angles = features[:, :1] * [1, 2, 3]
        return Block(np.hstack([np.sin(angles), np.cos(angles)]))


class Poisson(Likelihood):
    """A new likelihood: counts whose log rate is the latent value."""

    def start(self, observed, noise):
        return Sites(np.log(observed.value + 0.5), 1 / (observed.value + 0.5))

    def sites(self, observed, cavity, noise):
        rates, chances = self._nodes(observed, cavity)
        chances /= chances.sum(1, keepdims=True)
        rate = np.sum(chances * rates, axis=1)
        curvature = rate - np.sum(chances * (rates - rate[:, None]) ** 2, axis=1)
        values = cavity.mean + (observed.value - rate) / curvature
        return Sites(values, 1 / curvature - cavity.variance)

    def score(self, observed, cavity, noise):
        return Score(np.log(self._nodes(observed, cavity)[1].sum(1)), 0 * noise, 0 * noise)

    def predictive(self, latent, noise, df):
        return GAUSSIAN.predictive(latent, 0.0, df)

    def _nodes(self, observed, cavity):
        rates = np.exp(cavity.mean[:, None] + np.sqrt(cavity.variance)[:, None] * NODES)
        chances = stats.poisson(rates).pmf(observed.value[:, None])
        return rates, chances * NODE_WEIGHTS / NODE_WEIGHTS.sum()


def fitted(model, features, observed, weights=None):
    rows = Observations(features, observed, np.ones(len(features)) if weights is None else weights)
    first = Fit.of(model, rows, State.first(model, rows, np.ones(len(features))))
    fit, settled = iterate(first, 1e-4 if model.layout.chain else 1e-7, 200)
    assert settled
    return fit


def intercepts(n_groups):
    """For the groups in the second feature."""
    nothing = np.zeros(0)
    return Layout([Grouping("g", [1], [n_groups], [], nothing, nothing, np.arange(n_groups))], [])


def test_a_new_likelihood_gives_the_generalised_linear_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1))
    y = rng.poisson(np.exp(0.5 + 0.7 * x[:, 0])).astype(float)
    fit = fitted(Specification([Line()], KNOWN_NOISE, Poisson()), x, Observed.of(y))
    first = Mode(fit.model, lambda visit, _: visit(fit.rows), fit.solution.mean, fit.settings)
    weights, root, *_ = iterate(first, 1e-6, 20)[0].estimate
    oracle = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit()
    assert_allclose([weights, np.linalg.norm(root, axis=1)], [oracle.params, oracle.bse], 1e-5)


def test_a_new_likelihood_goes_with_random_effects():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=400), np.arange(400) // 5
    y = rng.poisson(np.exp(0.5 + 0.4 * x + rng.normal(0, 0.6, 80)[group])).astype(float)

    def loss(point):
        rates = np.exp(point[0] + point[1] * x[:, None] + point[2] * NODES)
        by_group = stats.poisson(rates).logpmf(y[:, None]).reshape(80, 5, -1).sum(1)
        return -special.logsumexp(by_group, axis=1, b=NODE_WEIGHTS).sum()

    model = Specification([Line()], KNOWN_NOISE, Poisson(), intercepts(80))
    solution = fitted(model, np.column_stack([x, group]), Observed.of(y)).solution
    found = [*solution.mean, abs(solution.effects[0].spread.item())]
    assert_allclose(found, optimize.minimize(loss, [0.5, 0.4, 0.6]).x, atol=0.012)


def test_a_new_term_gets_the_variance_of_highest_evidence():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, (60, 1))
    y = 1 + x[:, 0] + 2 * np.sin(2 * x[:, 0]) + rng.normal(0, 0.5, 60)
    fit = fitted(Specification([Line(), Waves()], ScaledNoise(1.0)), x, Observed.of(y))
    line, waves = (term.at(x).columns for term in fit.model.terms)

    def log_evidence(logs):
        covariance = 1e6 * line @ line.T + np.exp(logs[0]) * waves @ waves.T
        covariance += np.exp(logs[1]) * np.eye(60)
        volume = np.linalg.slogdet(2 * np.pi * covariance)[1]
        return np.log(2e6 * np.pi) - (volume + y @ np.linalg.solve(covariance, y)) / 2

    def loss(logs):  # the prior's own variance of 1 counts as one more weight
        return (logs[0] + np.exp(-logs[0])) / 2 - log_evidence(logs)

    best = optimize.minimize(loss, [0, 0], method="Nelder-Mead").x
    assert_allclose([fit.settings.variances[1], fit.estimate.scatter], np.exp(best), 1e-3)
    assert fit.log_evidence == pytest.approx(log_evidence(best), abs=1e-3)


@pytest.mark.parametrize(
    "likelihood", [GAUSSIAN, Student(), Poisson()], ids=["normal", "heavy", "counts"]
)
@pytest.mark.parametrize("grouped", [False, True])
def test_any_term_goes_with_any_likelihood(likelihood, grouped):
    rng = np.random.default_rng(1)
    x, group = rng.uniform(0, 6, 600), np.arange(600) % 30
    curve = 2 + 0.5 * np.sin(2 * x)
    latent = curve + grouped * rng.normal(0, 0.3, 30)[group]
    counts = isinstance(likelihood, Poisson)
    y = 1.0 * rng.poisson(np.exp(latent)) if counts else rng.normal(latent, 0.3)
    model = Specification(
        [Line(), Waves()], KNOWN_NOISE if counts else ScaledNoise(1.0), likelihood
    )
    model = replace(model, layout=intercepts(30)) if grouped else model
    mean, variance = fitted(model, np.column_stack([x, group]), Observed.of(y)).marginal
    n_weights = 8 + 30 * grouped
    low, high = stats.chi2(n_weights).ppf([0.001, 0.999]) / n_weights
    assert low < np.mean((mean - latent) ** 2 / variance) < high


def test_leaving_out_a_cluster_is_fitting_without_it():
    rng = np.random.default_rng(0)
    clusters = rng.permutation(np.repeat(np.arange(7), [1, 1, 2, 2, 3, 9, 12]))
    x, y, weights = rng.uniform(0, 6, (30, 1)), rng.normal(size=30), rng.uniform(0.5, 4, 30)
    weights[:3] = 0
    waves = Waves()
    waves.prior = Prior(np.ones(6), 0.7)
    fit = fitted(Specification([Line(), waves], KNOWN_NOISE), x, Observed.of(y), weights)
    found, design = fit.left_out(clusters), fit.columns.dense
    for cluster in range(7):
        own, weighted = design[clusters == cluster], design.T * weights * (clusters != cluster)
        covariance = np.linalg.inv(weighted @ design + np.diag([0, 0, *[1 / 0.7] * 6]))
        assert_allclose(found.mean[clusters == cluster], own @ covariance @ weighted @ y, 1e-8)
        assert_allclose(
            found.variance[clusters == cluster], np.diag(own @ covariance @ own.T), 1e-8
        )


def test_the_posterior_of_intervals_matches_quadrature():
    rng = np.random.default_rng(1)
    x = np.repeat([-1.0, 1.0], 20)[:, None]
    y = np.maximum(np.round(0.75 * (x[:, 0] + 1) + rng.normal(0, 0.8, 40)), 0)
    observed = Observed(y, np.where(y > 0, y - 0.5, -np.inf), y + 0.5)
    fit = fitted(Specification([Line()], ScaledNoise(1.0)), x, observed)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 2.5, 150)] * 2), -1).reshape(-1, 2)
    latent = stats.norm(grid @ fit.columns.dense.T, np.sqrt(fit.scatter))
    density = np.prod(latent.cdf(observed.high) - latent.cdf(observed.low), axis=1)
    weights, root, *_ = fit.estimate
    assert_allclose(weights, density @ grid / density.sum(), atol=0.01)
    assert_allclose(np.diag(root @ root.T), np.diag(np.cov(grid.T, aweights=density, ddof=0)), 0.03)
    assert fit.log_evidence == pytest.approx(np.log(density.sum() * (3.5 / 149) ** 2), abs=0.05)


@pytest.mark.parametrize("shape", [(40, 5), (6, 20)])
def test_both_decompositions_give_one_ridge(shape):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(3, 2, shape), rng.normal(size=shape[0]), rng.uniform(1, 3, shape[0])
    centred = X - np.average(X, 0, weights)
    expected = np.linalg.solve(
        centred.T * weights @ centred + 2 * np.eye(shape[1]), centred.T * weights @ y
    )
    exact = decompose(summarise(X.__getitem__, y, weights))
    for spectrum in (exact, decompose_roughly(X, 0 * y, weights).for_target(X, y, weights)):
        assert_allclose(spectrum.axes[1:] @ spectrum.coordinates(np.array(2.0)), expected)
        assert spectrum.misfit(np.array(2.0)) == pytest.approx(exact.misfit(np.array(2.0)))
