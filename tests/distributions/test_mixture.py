"""Each way to a mixture's quantiles, and the helpers that take mixtures apart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from giveortake.distributions import Limited, Mixture, Normal, StudentT
from giveortake.distributions._mixture import components, mixture, moved


def random_mixture(apart, uneven, unit=1.0, n=1700, k=20):
    rng = np.random.default_rng(0)
    means = unit * rng.normal(40, apart, (n, k))
    return Mixture(rng.dirichlet(np.ones(k), n), means, unit * rng.lognormal(0, uneven, (n, k)))


@pytest.mark.parametrize("unit", [1e-60, 1.0, 1e60])
@pytest.mark.parametrize(("apart", "uneven"), [(0.5, 0.3), (30, 0.3), (1, 3), (1e4, 2)])
def test_quantiles_invert_the_cdf_for_one_row_or_many(apart, uneven, unit):
    dist = random_mixture(apart, uneven, unit)
    for level in (1e-14, 1e-8, 0.05, 0.5, 0.9):
        found = dist.ppf(level)
        scores = (found[:, None] - dist.means) / dist.stds
        assert_allclose((dist.weights * special.ndtr(scores)).sum(1), level, rtol=1e-7)
        assert_allclose(dist[:30].ppf(level), found[:30], rtol=1e-8)
        assert_allclose([dist[row].ppf(level) for row in range(8)], found[:8], rtol=1e-8)


def test_a_stray_component_does_not_spoil_float32():
    dist = Mixture([1 - 1e-9, 1e-9], np.tile([1e6, 1e30], (3000, 1)), [1e-3, 1e28])
    assert_allclose(dist.ppf(0.05) - 1e6, 1e-3 * special.ndtri(0.05), rtol=1e-6)


@pytest.mark.parametrize(
    "dist", [Normal([1.0, 2.0], 2.0, epistemic_std=1.0), StudentT(5, [1.0, 2.0], 2.0)]
)
@pytest.mark.parametrize("mixed", [False, True])
def test_moving_is_a_change_of_units(dist, mixed):
    dist = mixture(*components(dist)) if mixed else dist
    shift, stretch = np.array([5.0, -1.0]), np.array([3.0, 0.5])
    assert_allclose(moved(dist, shift, stretch).ppf(0.2), shift + stretch * dist.ppf(0.2))
    assert_allclose(moved(dist, 7, 2).epistemic_std(), 2 * dist.epistemic_std(), atol=1e-12)


def test_a_notebook_shows_the_first_rows():
    page = Limited(StudentT(2, np.arange(1500.0), 1.0), (0, None), 1)._repr_html_()
    assert "the first 10 of 1,500 rows" in page
    assert page.count("<tr>") == 11
    assert "<td>12</td><td>inf</td>" in page
    assert "<td>-1.64485</td>" in Normal(0.0, 1.0)._repr_html_()
