"""The series model against dense formulas and a textbook state-space model."""

import numpy as np
import pytest
from scipy import linalg, optimize, stats

from giveortake._families.series.cells import Cells
from giveortake._families.series.evidence import Evidence
from giveortake._families.series.filtering import average, run_filter
from giveortake._families.series.fitting import fit_series
from giveortake._families.series.panel import Panel
from giveortake._families.series.parts import NOISE, SHOCK
from giveortake._families.series.process import Moments, Process
from giveortake._families.series.timeline import Timeline

TWO_SERIES = Timeline(np.array([0]), np.ones(1), 0.0, False, [1])
USED = np.array([False, False, True])


def rows(n=330):
    """Two series at uneven times, some of which repeat, in odd units and with one input."""
    rng = np.random.default_rng(0)
    times, series, x = rng.integers(0, 220, n), rng.integers(0, 2, n), rng.normal(50, 4, n)
    walks = rng.normal(0, 0.3, (2, 220)).cumsum(1)
    y = walks[series, times] + 3 * np.sin(times * np.pi / 6) + 0.5 * x + rng.normal(0, 1, n)
    return np.column_stack([times + 1000.0, series, x]), 7000 + 40 * y


def panel_of(features, y):
    cells = Cells.of(features[:, 1].astype(int), features[:, 0], np.ones(len(y)))
    return Panel.of(cells, features, USED, y, TWO_SERIES)


def dense_prior(panel, setting, features):
    """The covariance of these rows' values, written out in full and in the units of y."""
    at = panel.dial.at(panel.dial.steps(features[:, 0]))
    design = np.hstack([panel.dial.common(at), panel.inputs.expand(features)])
    series = features[:, 1].astype(int)
    own = panel.parts.process(setting).between(at, at)
    own += setting[SHOCK] * (at.times[:, None] == at.times) + setting[NOISE] * np.eye(len(series))
    own *= (series[:, None] == series) * np.outer(panel.jumps[series], panel.jumps[series])
    return own + design * panel.parts.prior(setting) @ design.T


def test_a_fading_slope_is_the_damped_trend_of_the_textbooks():
    life, times = 5.0, np.array([0.0, 0.7, 3.0, 3.1, 20.0])
    shape = life**2 * np.array([[1.0, -1.0], [-1.0, 1.0]])
    process = Process(np.array([0.0, 1 / life]), shape, 2 * shape / life)
    at = Moments(times, np.ones((5, 2)))

    # The level grows by the slope, which decays. Van Loan's method gives the noise that gathers.
    motion, noise = np.array([[0, 1], [0, -1 / life]]), np.diag([0, 2 / life])
    expected = np.empty((5, 5))
    for i, first in enumerate(times):
        blocks = linalg.expm(first * np.block([[-motion, noise], [np.zeros((2, 2)), motion.T]]))
        move = blocks[2:, 2:].T
        state = move @ np.diag([0, 1.0]) @ move.T + move @ blocks[:2, 2:]
        for j in range(i, 5):
            expected[i, j] = expected[j, i] = (linalg.expm((times[j] - first) * motion) @ state)[
                0, 0
            ]
    np.testing.assert_allclose(process.between(at, at), expected, atol=1e-9)
    np.testing.assert_allclose(process.between(at.take([4, 1]), at), expected[[4, 1]], atol=1e-9)


def test_the_evidence_is_the_density_of_all_rows_and_its_slope_is_right():
    features, y = rows()
    panel = panel_of(features, y)
    evidence = Evidence.of(panel, np.random.default_rng(0))
    assert evidence.n_cells == len(panel.cells) < len(y)
    points = np.random.default_rng(1).normal(0, 0.4, (2, len(panel.parts.usual)))

    def dense(point):
        covariance = dense_prior(panel, evidence.setting(point), features)
        return point @ point / 2 - stats.multivariate_normal.logpdf(
            y - panel.centre, cov=covariance
        )

    change = evidence.cost(points[1]) - evidence.cost(points[0])
    assert change == pytest.approx(dense(points[1]) - dense(points[0]), abs=1e-3)
    slope = optimize.approx_fprime(points[0], evidence.cost, 1e-6)
    np.testing.assert_allclose(evidence.cost_and_slope(points[0])[1], slope, atol=0.01)


@pytest.fixture(scope="module")
def fitted():
    """A model of one setting, new rows, and their exact joint forecast under that setting."""
    features, y = rows()
    rng = np.random.default_rng(0)
    panel = panel_of(features, y)
    model = fit_series(panel, np.arange(2.0), TWO_SERIES, rng, averaged=False).model
    assert np.diff(panel.cells.edges).min() > 96, "the filter must pass from block to block"
    evidence = Evidence.of(panel, np.random.default_rng(0))
    new = np.column_stack([1220.0 + np.arange(40), np.arange(40) % 2, np.linspace(45, 55, 40)])
    prior = dense_prior(panel, evidence.setting(evidence.best()), np.vstack([features, new]))
    gain = np.linalg.solve(prior[:-40, :-40], prior[:-40, -40:]).T
    mean = panel.centre + gain @ (y - panel.centre)
    return model, new, mean, prior[-40:, -40:] - gain @ prior[:-40, -40:]


def test_the_filter_forecasts_as_the_dense_gaussian_process_does(fitted):
    model, new, mean, covariance = fitted
    dist = model.predict(new)
    np.testing.assert_allclose(dist.mean(), mean, atol=1e-3)
    # Each series' variance is then corrected a little, by its own errors.
    np.testing.assert_allclose(dist.var(), np.diag(covariance), rtol=0.1)


def test_what_rows_share_gives_the_variance_of_a_total(fitted):
    model, new, _, covariance = fitted
    shared = model.shared(new)
    joint = shared.dense @ shared.dense.T
    for keys, loadings in shared.grouped:
        joint += (keys[:, None] == keys) * (loadings @ loadings.T)
    variances = model.predict(new).var()
    assert np.all(np.diag(joint) < variances)
    np.fill_diagonal(joint, variances)
    assert covariance[::2, ::2].sum() > 3 * np.trace(covariance[::2, ::2])
    assert joint[::2, ::2].sum() == pytest.approx(covariance[::2, ::2].sum(), rel=0.1)
    np.testing.assert_allclose(model.shared(new[7:8]).dense[0], shared.dense[7], atol=1e-6)


def test_averaging_over_settings_keeps_the_mean_and_covariance_of_their_mixture():
    panel = panel_of(*rows())
    factors = np.random.default_rng(0).lognormal(0, 1, (3, len(panel.parts.usual)))
    beliefs = [run_filter(panel, panel.parts.usual * factor) for factor in factors]
    shares = np.array([0.5, 0.3, 0.2])

    def joint(filtered):
        lift = np.vstack([np.eye(len(filtered.mean)), filtered.leanings[1]])
        own = linalg.block_diag(0 * filtered.covariance, filtered.state_covariances[1])
        return np.append(
            filtered.mean, filtered.states[1]
        ), lift @ filtered.covariance @ lift.T + own

    means, covariances = (np.array(part) for part in zip(*map(joint, beliefs), strict=True))
    expected = np.tensordot(shares, covariances, 1) + np.cov(means.T, aweights=shares, bias=True)
    mean, covariance = joint(average(beliefs, shares))
    stds = np.sqrt(np.diag(expected)) + 1e-9
    np.testing.assert_allclose(mean, shares @ means)
    np.testing.assert_allclose((covariance - expected) / np.outer(stds, stds), 0, atol=1e-6)
