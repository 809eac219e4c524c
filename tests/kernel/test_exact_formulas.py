"""What the exact families share, against the slow and obvious ways to work it out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from giveortake._data.scaler import Scaler
from giveortake._families.exact.cases import Cases, choose_few
from giveortake._families.exact.noise import Errors
from giveortake._families.exact.weights import Curve, Sums, Weights, without_unit
from giveortake._families.linear.family import _learn
from giveortake._targets.observed import Observed


def test_leaving_out_a_unit_is_fitting_without_it():
    rng = np.random.default_rng(0)
    units = rng.permutation(np.repeat(np.arange(7), [1, 1, 2, 2, 3, 9, 12]))
    design = np.column_stack([np.ones(30), rng.normal(size=(30, 5))])
    y, precisions = rng.normal(size=30), rng.uniform(0.5, 4, 30)
    precisions[:3] = 0
    weights = Weights.solve(Sums.of(design, y, precisions), 0.7)
    found = without_unit(design @ weights.mean, weights.loadings(design), y, precisions, units)
    for unit in range(7):
        own, weighted = design[units == unit], design.T * precisions * (units != unit)
        covariance = np.linalg.inv(weighted @ design + np.diag([0, *[1 / 0.7] * 5]))
        assert_allclose(found.mean[units == unit], own @ covariance @ weighted @ y, 1e-8)
        assert_allclose(found.variance[units == unit], np.diag(own @ covariance @ own.T), 1e-8)


def test_the_posterior_of_intervals_matches_quadrature(monkeypatch):
    monkeypatch.setattr("giveortake._families.exact.inference._SETTLED", 1e-4)
    rng = np.random.default_rng(1)
    x = np.repeat([0.0, 1.0], 20)
    y = np.maximum(np.round(1.5 * x + rng.normal(0, 0.8, 40)), 0)
    observed = Observed(y, np.where(y > 0, y - 0.5, -np.inf), y + 0.5)
    cases = Cases(x[:, None], observed, np.ones(40), np.arange(40), np.ones(1, bool))
    fit = _learn(cases, rough=False).fit

    grid = np.stack(np.meshgrid(*[np.linspace(-1, 2.5, 150)] * 2), -1).reshape(-1, 2)
    latent = stats.norm(grid @ fit.columns.design.T, np.sqrt(fit.state.noise))
    density = np.prod(latent.cdf(observed.high) - latent.cdf(observed.low), axis=1)
    density *= stats.norm(0, np.sqrt(fit.state.amplitude)).pdf(grid[:, 1])
    assert_allclose(fit.weights.mean, density @ grid / density.sum(), atol=0.01)
    exact = np.cov(grid.T, aweights=density, ddof=0)
    assert_allclose(np.diag(fit.weights.root @ fit.weights.root.T), np.diag(exact), 0.03)
    assert fit.log_evidence == pytest.approx(np.log(density.sum() * (3.5 / 149) ** 2), abs=0.05)


def errors_of(y, mean):
    return Errors(Observed.of(y), Curve(mean, np.zeros(len(y))), np.ones(len(y)), 1e-9)


def test_constant_noise_and_its_estimate_without_a_unit():
    y, units = np.random.default_rng(0).normal(0, 3, 40), np.arange(40) // 2
    fit = errors_of(y, np.zeros(40)).constant(1.0)
    assert fit.noise.variance == pytest.approx(np.mean(y**2), 2e-3)
    others = [np.mean(y[units != unit] ** 2) for unit in units]
    assert_allclose(fit.noise.variance * fit.without_unit(units), others, 0.01)


@pytest.mark.parametrize("df", [3, 1000])
def test_constant_noise_is_seldom_taken_to_vary(df):
    rng, varied = np.random.default_rng(0), 0
    for _ in range(100):
        inputs = rng.normal(size=(100, 4))
        errors = errors_of(inputs[:, 0] + rng.standard_t(df, 100), inputs[:, 0])
        varied += len(errors.fit(1.0, inputs, 4).noise.slopes) > 0
    assert varied <= 8


def test_varying_noise_is_recovered():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (3000, 3))
    mean, std = 4 * inputs[:, 0], np.exp(0.5 * inputs[:, 0] + inputs[:, 1] ** 2)
    noise = errors_of(rng.normal(mean, std), mean).fit(1.0, inputs, 3).noise
    assert np.mean(np.abs(np.sqrt(noise(mean, inputs)) / std - 1)) < 0.05
    assert noise(np.array([1e9]), np.full((1, 3), 1e9)) < 1.3 * std.max() ** 2


def test_a_few_columns_are_found_among_many_and_none_in_noise():
    rng = np.random.default_rng(0)
    inputs, noise = rng.normal(size=(60, 300)), rng.normal(size=60)
    y = 3 * inputs[:, 7] - 2 * inputs[:, 200] + noise
    assert choose_few(inputs, y, np.ones(60))[0].tolist() == [7, 200]
    assert not len(choose_few(inputs, noise, np.ones(60))[0])


@pytest.mark.parametrize("factor", [2.0, 3.0, 10.0])
@pytest.mark.parametrize("shift", [0.0, -500.0])
def test_a_dilution_series_is_spaced_evenly(factor, shift):
    series = 0.01 * factor ** np.arange(8)
    features = np.column_stack([series, np.append(0, series[:-1]), np.arange(8)]) + shift
    plain = Scaler.fit(features, np.ones(8), np.ones(3, bool), bend=False)
    steps = np.diff(plain.with_logarithms(features, np.ones(8)).transform(features), axis=0)
    assert np.all(steps.max(0) / steps.min(0) < [1.1, 2.0, 1 + 1e-9])
