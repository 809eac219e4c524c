"""A new family needs nothing but its own few lines."""

from dataclasses import dataclass

import numpy as np
import pytest

import giveortake as gt
from giveortake._blending import default
from giveortake._core import records
from giveortake._families.family import BaseLearner, Shared
from giveortake.distributions import Normal
from giveortake.distributions._mixture import as_mixture


@dataclass(frozen=True)
class Sawtooth:
    noise: float

    def predict(self, features):
        return Normal(5 * (features[:, 0] * 7 % 1) - 2, self.noise)

    def shared(self, features):
        return Shared(np.empty((len(features), 0)))


class Oracle:
    name = "oracle"

    def suits(self, task, rivals):
        return True

    def fit(self, task):
        model, held = Sawtooth(0.1), task.data.held
        return BaseLearner(model, held, as_mixture(model.predict(task.data.features[held])), 0.5)


@pytest.mark.parametrize("cv", [None, 3])
def test_a_new_family_competes_and_saves(cv, monkeypatch, tmp_path):
    kind = records.RecordType("sawtooth", Sawtooth, ())
    monkeypatch.setitem(records.BY_TAG, "sawtooth", kind)
    monkeypatch.setitem(records.BY_CLASS, Sawtooth, kind)
    monkeypatch.setattr(default, "FAMILIES", [default.FAMILIES[0], Oracle()])
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (80, 1))
    y = Sawtooth(0.1).predict(X).sample(rng=rng)[0]
    gt.AutoRegressor(cv=cv, random_state=0).fit(X, y).save(tmp_path / "m.gt")
    model = gt.load(tmp_path / "m.gt")
    assert model.leaderboard_["model"].to_list() == ["ensemble", "oracle", "linear"]
    assert np.abs(model.predict(X) - y).mean() < 0.15
