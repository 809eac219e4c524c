"""A seeded slice of benchmarks/audit.py, and proof that it can catch a wrong error bar."""

import answers
import assays
import engineers
import experiments
import laws
import numpy as np
import pandas as pd
import pytest
from audit import coverages, disasters, report, tabled
from questions import coverage, examine, miss
from recipes import Recipe, Truth, World
from scipy import stats

from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Limited, Normal
from giveortake.distributions._mixture import moved

SLICES = {
    "default": 160,
    "kernel": 160,
    "neural": 80,
    "linear": 600,
    "curve": 900,
    "conformal": 300,
    "combined": 100,
}
NINETY = ("inside", "total", "inverted reading", "new subject", "forecast")


def results_of(model, seeds):
    return [result for seed in seeds if (result := examine(seed, model)) is not None]


@pytest.mark.slow
@pytest.mark.parametrize("model", SLICES)
def test_the_error_bars_hold(model):
    results = results_of(model, range(SLICES[model]))
    assert [result for result in results if "error" in result] == []
    table = tabled(results)
    assert disasters(table).empty
    lines = coverages(table, ["question"])
    for question, line in lines[lines.index.isin(NINETY) & (lines["fits"] >= 8)].iterrows():
        assert 0.9 - 3 * line["error"] < line["held"] < 0.93 + 3 * line["error"], question
    assert lines.loc["inside", "width"] < 1.6
    ratios = table.dropna(subset="ratio")
    own = ratios[~ratios["question"].str.contains("truth")]
    assert own["ratio"].between(0.85, 1.15).all()


@pytest.mark.slow
def test_the_intervals_of_terms_hold():
    table = pd.DataFrame([line for seed in range(500) for line in experiments.examine(seed)])
    lines = table.groupby("question")["held"].agg(["mean", "sem"])
    levels = dict.fromkeys(["effect", "null", "intercept", "spread"], 0.95)
    for question, level in (levels | {"new row": 0.89, "new group": 0.89}).items():
        held, error = lines.loc[question]
        assert abs(held - level) < 3 * error, question


@pytest.mark.slow
def test_what_is_read_from_a_fit_holds():
    lines = answers.tabled([answers.examine(seed) for seed in range(300)])
    assert len(lines) > 15
    for question, (_, held, error) in lines.iterrows():
        assert 0.94 - 3 * error < held < 0.96 + 3 * error, question


@pytest.mark.slow
@pytest.mark.parametrize(("audit", "n_seeds"), [(laws, 120), (assays, 150), (engineers, 30)])
def test_the_further_studies_hold(audit, n_seeds):
    lines = answers.tabled(
        [answers.examine(seed, studies=audit.STUDIES) for seed in range(n_seeds)]
    )
    assert len(lines) > 9
    bands = {"90%": (0.87, 0.93), "at least 90%": (0.87, 1.0), "always": (1.0, 1.0)}
    for question, (_, held, error) in lines.iterrows():
        low, high = next((bands[key] for key in bands if question.startswith(key)), (0.92, 1.0))
        assert low - 3 * error <= held <= high + 3 * error, question


@pytest.mark.parametrize(("shift", "stretch"), [(0, 1), (0, 0.7), (30, 1)])
def test_it_catches_a_narrow_or_a_misplaced_interval(shift, stretch, monkeypatch):
    def spoilt(self, cells, sound=Predictor.latent):
        dist = sound(self, cells)
        return moved(dist, dist.mean() * (1 - stretch) + shift * dist.scale, stretch)

    monkeypatch.setattr(Predictor, "latent", spoilt)
    seeds = [seed for seed in range(300) if Recipe.draw(seed).noise == "normal"]
    results = results_of("linear", [s for s in seeds if Recipe.draw(s).structure == "independent"])
    table = tabled(results)
    line = coverages(table, ["question"]).loc["inside"]
    assert (abs(line["held"] - 0.9) < 3 * line["error"]) == ((shift, stretch) == (0, 1))
    assert disasters(table).empty == (shift == 0)
    assert ("The worst disasters" in report(results)) == (shift != 0)


def test_the_truth_itself_holds_exactly_even_where_outcomes_tie():
    means = np.linspace(-1, 6, 9)
    truth = Truth(stats.norm(means, 0.8), 1.0, 5.0, whole=True)
    assert coverage(Limited(Normal(means, 0.8), (1, 5), 1), truth, 0.9) == pytest.approx(0.9)
    pile = Truth(stats.norm(means, 0.8), floor=0.0)
    assert coverage(Limited(Normal(means, 0.8), (0, None)), pile, 0.9) == pytest.approx(0.9)
    assert miss(Normal([0.0], 1.0), np.array([3 * 3.2905])) == pytest.approx(1, abs=1e-3)


def test_a_recipes_draws_follow_its_own_truth():
    rng, ranks = np.random.default_rng(0), []
    for seed in range(100):
        for asked in World(Recipe.draw(seed)).asked.values():
            y = asked.truth.draw(1, rng)[0]
            ranks.append(asked.truth.cdf(y) - rng.random(len(y)) * asked.truth.pmf(y))
    assert stats.kstest(np.concatenate(ranks), "uniform").pvalue > 0.001
    assert np.array_equal(World(Recipe.draw(7)).training.y, World(Recipe.draw(7)).training.y)
