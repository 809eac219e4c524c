"""A few seeds of benchmarks/calibration.py, with ranges to match."""

import pytest
from calibration import measure

# The least and most that 90% intervals may hold, the widest they may be over the oracle's, and the
# range of aleatoric_std over the true noise.
EXPECTED = {
    "independent rows": (1, 0.84, 0.96, 1.5, (0.8, 1.35)),
    "replicates, known setting": (4, 0.8, 1.0, 3.0, (0.6, 2.0)),
    "replicates, new setting": (4, 0.8, 1.0, 4.0, (0.6, 2.0)),
    "near replicates, new setting": (3, 0.8, 1.0, 4.0, (0.6, 2.0)),
    "copied rows": (3, 0.82, 0.96, 1.4, (0.75, 1.3)),
    "known subject": (1, 0.82, 0.98, 1.6, (0.7, 1.4)),
    "wide": (3, 0.8, 0.99, 2.5, (0.5, 2.0)),
    "growing noise, quiet quarter": (5, 0.83, 0.98, 1.7, (0.75, 1.6)),
    "growing noise, noisy quarter": (5, 0.82, 0.97, 1.3, (0.75, 1.3)),
    "one wild row": (2, 0.82, 0.97, 1.4, (0.75, 1.3)),
}


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr("giveortake._families.neural.recipe.Recipe.steps", lambda *_: 150)


@pytest.mark.parametrize("situation", EXPECTED)
def test_the_error_bars_hold_and_split_rightly(situation):
    seeds, least, most, widest, (quietest, loudest) = EXPECTED[situation]
    found = measure(situation, seeds)
    assert least <= found["90% held"] <= most
    assert found["width"] < widest
    assert quietest < found["noise"] < loudest


@pytest.mark.parametrize("situation", ["new subject", "forecast"])
def test_what_cannot_be_known_is_covered(situation):
    found = measure(situation, 2)
    assert found["90% held"] > 0.75
    assert found["width"] < 2


@pytest.mark.parametrize("situation", ["new combination", "new combination of copies"])
def test_new_combinations_are_flagged_and_covered(situation):
    found = measure(situation, 1)
    assert found["flagged"] >= 0.9
    assert found["90% held"] >= 0.8
