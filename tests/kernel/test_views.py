"""The ways in which a process may view its inputs."""

import numpy as np
import pytest

from giveortake._data.scaler import Scaler
from giveortake._families.latent.cases import choose_few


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
