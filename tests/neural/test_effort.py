"""How much the networks do in the default model."""

import numpy as np
import pytest

import giveortake as gt
from giveortake._families.neural.recipe import Recipe
from giveortake._families.neural.schedule import History, Schedule


def run(recipe, loss):
    """The rates of a schedule of 1,000 steps whose held-out loss is a function of the step."""
    schedule, history, rates = Schedule(recipe, 1000), History(), []
    while True:
        rates.append(schedule.next_rate())
        if schedule.wants_check(history):
            history.steps.append(schedule.step)
            history.training.append(np.zeros(1))
            history.held_out.append(np.array([loss(schedule.step)]))
            if reason := schedule.reason_to_stop(history):
                return np.array(rates), reason
            schedule.hurry_if_stalled(history)


def test_a_lean_schedule_cools_down_early_only_once_its_gains_are_small():
    rates, reason = run(Recipe.for_blend(500, 1.0), lambda step: 5 / step)
    assert len(rates) < 250 and reason == "the held-out loss had stopped improving"
    assert 0 < rates[-1] < rates.max() / 100
    for recipe, loss in (
        (Recipe(), lambda s: 5 / s),
        (Recipe.for_blend(500, 1.0), lambda s: -np.log(s)),
    ):
        rates, reason = run(recipe, loss)
        assert len(rates) == 1000 and reason == "the schedule was complete"


@pytest.mark.parametrize(("noise", "lean"), [(0.1, True), (0.01, False)])
def test_low_noise_gets_the_full_effort(noise, lean, monkeypatch):
    recipes = []
    monkeypatch.setattr(Recipe, "steps", lambda recipe, _: recipes.append(recipe) or 20)
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (150, 2))
    gt.AutoRegressor(random_state=0).fit(X, rng.normal(np.sin(X.sum(1)), noise))
    assert recipes[0].lean is lean


def test_networks_are_skipped_where_a_line_beats_the_flexible_models():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 12))
    model = gt.AutoRegressor(random_state=0).fit(X, rng.normal(X.sum(1)))
    assert set(model.leaderboard_["model"]) == {"ensemble", "linear", "kernel", "trees"}
