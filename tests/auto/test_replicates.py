"""Standards in duplicate, with no flag."""

import numpy as np
import polars as pl
import pytest
from support import reference

import giveortake as gt


@pytest.mark.parametrize("run", [1, 2, 6, 7])
def test_the_default_model_passes_between_its_standards(run):
    table = pl.read_csv(reference("lab") / "DNase.csv").filter(Run=run)
    x, y = table["conc"].to_numpy()[:, None], table["density"].to_numpy()
    standards, means = x[::2], y.reshape(-1, 2).mean(1)
    model = gt.AutoRegressor(random_state=0).fit(x, y)
    between, std = model.predict(np.sqrt(standards[1:] * standards[:-1]), return_std=True)
    assert np.all((means[:-1] < between) & (between < means[1:]))
    assert std.max() < 0.5


def test_a_poor_fit_to_the_doses_does_not_spoil_that_to_their_logarithms():
    x = np.repeat(12.5 / 2.0 ** np.array([8, 6, 5, 4, 3, 2, 1, 0]), 2)
    between = np.array([2.2, 4.4, 8.8])
    for seed in range(6):
        y = np.log(x / (x + 4)) + np.random.default_rng(seed).normal(0, 0.03, 16)
        found = gt.KernelRegressor().fit(x[:, None], y).predict(between[:, None])
        np.testing.assert_allclose(found, np.log(between / (between + 4)), atol=0.1)
