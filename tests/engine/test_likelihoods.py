"""Each likelihood's score and sites, against SciPy's distributions and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from giveortake._data.scaler import Scaler
from giveortake._model.likelihood import GAUSSIAN, Latent
from giveortake._model.noise import Residuals
from giveortake._model.observations import Observations
from giveortake._model.student import Student
from giveortake._model.varying_noise import VaryingNoise
from giveortake._targets.observed import Observed

LOW, HIGH = np.array([[1.3, -np.inf, 2.0, -0.5, 9.0], [1.3, -1.0, np.inf, 0.5, 10.0]])
INTERVALS = Observed(np.where(np.isfinite(LOW), LOW, HIGH), LOW, HIGH)
VALUES = Observed.of(np.array([1.3, -1.0, 0.4, 9.0, 1e6]))


def cavity(mean, variance):
    return Latent(np.full(5, float(mean)), np.full(5, float(variance)))


def test_intervals_have_their_chances():
    noise = stats.norm(0.4, 1.5)
    score = GAUSSIAN.score(INTERVALS, cavity(0.4, 1.0), np.full(5, 1.25))
    expected = np.append(noise.pdf(1.3), (noise.sf(LOW) - noise.sf(HIGH))[1:])
    assert_allclose(np.exp(score.log_likelihood), expected)


@pytest.mark.parametrize("tail", [4.0, 30.0])
def test_heavy_noise_has_students_density(tail):
    score = Student(tail).score(VALUES, cavity(0.4, 0.0), np.full(5, 2.25))
    assert_allclose(score.log_likelihood, stats.t(tail, 0.4, 1.5).logpdf(VALUES.value))


def test_heavy_noise_about_an_unsure_mean_is_near_the_convolution():
    noise = stats.t(4, 0, 1.5)
    chances = [
        integrate.quad(
            lambda f, low=low, high=high: (
                stats.norm(0.4, 1).pdf(f)
                * (noise.pdf(low - f) if low == high else noise.cdf(high - f) - noise.cdf(low - f))
            ),
            -9,
            9,
        )[0]
        for low, high in zip(LOW, HIGH, strict=True)
    ]
    score = Student(4.0).score(INTERVALS, cavity(0.4, 1.0), np.full(5, 2.25))
    assert_allclose(score.log_likelihood, np.log(chances), atol=0.02)


@pytest.mark.parametrize(
    ("likelihood", "observed", "variance"),
    [(GAUSSIAN, INTERVALS, 0.0), (GAUSSIAN, INTERVALS, 0.7), (Student(), VALUES, 0.0)],
)
def test_sites_and_scores_have_the_likelihoods_slopes(likelihood, observed, variance):
    def at(mean, log_noise):
        noise = np.full(5, 2 * np.exp(log_noise))
        return likelihood.score(observed, cavity(mean, variance), noise)

    step = 1e-4
    here, above, below = (at(0.4 + change, 0).log_likelihood for change in (0, step, -step))
    values, variances = likelihood.sites(observed, cavity(0.4, variance), np.full(5, 2.0))
    slope = (values - 0.4) / (variances + variance)
    assert_allclose(slope, (above - below) / (2 * step), 1e-5, 1e-8)
    by_noise = (at(0.4, step).log_likelihood - at(0.4, -step).log_likelihood) / (2 * step)
    assert_allclose(at(0.4, 0).by_noise, by_noise, 1e-5, 1e-8)
    if likelihood is GAUSSIAN:
        assert_allclose(1 / (variances + variance), (2 * here - above - below) / step**2, 1e-4)


def test_heavy_noise_gives_sites_fishers_information():
    y = Observed.of(stats.t(4).ppf((np.arange(20_000) + 0.5) / 20_000))
    sites = Student(4.0).sites(y, Latent(np.zeros(20_000), np.zeros(20_000)), np.ones(20_000))
    assert np.mean(1 / sites.variances) == pytest.approx(5 / 7, 1e-3)


def noise_of(y, mean, inputs):
    ones = np.ones(len(y))
    scaler = Scaler.fit(inputs, ones, np.ones(inputs.shape[1], bool), bend=False)
    rows = Observations(inputs, Observed.of(y), ones)
    residuals = Residuals(rows, GAUSSIAN, ones, mean, Latent(mean, 0 * ones), ones)
    return VaryingNoise(scaler, 1e-9).refitted(residuals)[0]


def test_constant_noise_and_its_estimate_without_a_cluster():
    y, clusters = np.random.default_rng(0).normal(0, 3, 40), np.arange(40) // 2
    found = noise_of(y, np.zeros(40), np.zeros((40, 0))).estimate
    assert found.form.variance == pytest.approx(np.mean(y**2), 2e-3)
    others = [np.mean(y[clusters != cluster] ** 2) for cluster in clusters]
    assert_allclose(found.form.variance * found.without_cluster(clusters), others, 0.01)


@pytest.mark.parametrize("df", [3, 1000])
def test_constant_noise_is_seldom_taken_to_vary(df):
    rng, varied = np.random.default_rng(0), 0
    for _ in range(100):
        inputs = rng.normal(size=(100, 4))
        noise = noise_of(inputs[:, 0] + rng.standard_t(df, 100), inputs[:, 0], inputs)
        varied += len(noise.estimate.form.slopes) > 0
    assert varied <= 8


def test_varying_noise_is_recovered():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (3000, 3))
    mean, std = 4 * inputs[:, 0], np.exp(0.5 * inputs[:, 0] + inputs[:, 1] ** 2)
    noise = noise_of(rng.normal(mean, std), mean, inputs)
    assert np.mean(np.abs(np.sqrt(noise(inputs, mean)) / std - 1)) < 0.05
    assert noise(np.full((1, 3), 1e9), np.array([1e9])) < 1.3 * std.max() ** 2
