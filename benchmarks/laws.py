"""The audit of counts, trials and lifetimes: terms at 95%, and predictions at 90%.

A count's interval is judged with tied outcomes ranked at random, so that it can hold exactly.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from answers import Findings, Rng, Studies, fit, holds, main
from scipy import special, stats

import giveortake as gt


def held(dist: Any, outcomes: np.ndarray) -> np.ndarray:
    """Each outcome's chance to lie in the 90% interval."""
    high = dist.cdf(outcomes)
    low = high - np.maximum(dist.pmf(outcomes), 1e-12)
    return (np.clip(0.95, low, high) - np.clip(0.05, low, high)) / (high - low)


def design(rng: Rng, n: int) -> dict[str, np.ndarray]:
    size = np.exp(rng.uniform(np.log(0.05), np.log(20), n))
    return {"arm": np.arange(n) % 2, "x": rng.normal(size=n), "size": size}


def events(rng: Rng, rows: Any, log_rate: Any, kind: str) -> np.ndarray:
    """Rates vary by a gamma's or a log-normal's law, or events come in clusters."""
    mean = rows["size"] * np.exp(log_rate)
    if kind == "clustered":
        return rng.negative_binomial(mean / 2, 1 / 3)
    factors = {
        "plain": 1,
        "gamma": rng.gamma(2, 0.5, len(mean)),
        "log-normal": rng.lognormal(-0.25, 0.5**0.5, len(mean)),
    }
    return rng.poisson(mean * factors[kind])


def predictions(name: str, model: Any, new: Any, outcomes: np.ndarray) -> Findings:
    inside, small = held(model.predict_dist(new), outcomes), new["size"] < np.median(new["size"])
    yield f"90%: {name}, small sizes", inside[small].mean()
    yield f"90%: {name}, large sizes", inside[~small].mean()


def rates(rng: Rng) -> Findings:
    kind = str(rng.choice(["plain", "gamma", "log-normal", "clustered"]))
    rows, new = design(rng, int(rng.choice([16, 40, 200]))), design(rng, 200)
    y, later = (
        events(rng, own, 0.5 + 0.5 * own["arm"] + 0.3 * own["x"], kind) for own in (rows, new)
    )
    model = fit("y ~ arm + x", rows | {"y": y}, exposure="size")
    yield f"a rate ratio: {kind} counts", holds(model.summary()[1], 0.5)
    yield from predictions(f"{kind} counts", model, new, later)


def chances(rng: Rng) -> Findings:
    rows, new = design(rng, int(rng.choice([12, 30, 150]))), design(rng, 200)
    weight = rng.choice([5, 30, 1e6])
    for own in (rows, new):
        own["size"], chance = (
            np.ceil(5 * own["size"]),
            special.expit(own["arm"] + 0.5 * own["x"] - 1),
        )
        own["y"] = rng.binomial(
            own["size"].astype(int), rng.beta(weight * chance, weight * (1 - chance))
        )
    model = fit("y ~ arm + x", rows, trials="size")
    yield "an odds ratio", holds(model.summary()[1], 1.0)
    yield from predictions("successes", model, new, new["y"])


def rates_in_subjects(rng: Rng) -> Findings:
    n_subjects, spread = int(rng.choice([6, 12, 40])), rng.choice([0.3, 0.8])
    rows, who = design(rng, 4 * n_subjects), np.arange(4 * n_subjects) % n_subjects
    line = 0.5 + 0.5 * rows["arm"] + 0.3 * rows["x"] + rng.normal(0, spread, n_subjects)[who]
    y = events(rng, rows, line, str(rng.choice(["plain", "gamma"])))
    model = fit("y ~ arm + x + (1 | who)", rows | {"who": who, "y": y}, exposure="size")
    for at, (name, truth) in enumerate(
        [("between", 0.5), ("within", 0.3), ("the spread of", spread)]
    ):
        yield f"counts: {name} subjects", holds(model.summary()[1 + at], truth)
    new = design(rng, 200)
    line = 0.5 + 0.5 * new["arm"] + 0.3 * new["x"] + rng.normal(0, spread, 200)
    yield from predictions("a new subject's counts", model, new, events(rng, new, line, "plain"))


def lifetimes(rng: Rng) -> Findings:
    name, shape = str(rng.choice(["weibull", "lognormal"])), rng.choice([0.7, 1.5, 4])
    rows, new = design(rng, int(rng.choice([20, 50, 200]))), design(rng, 200)
    for own in (rows, new):
        noise = (
            rng.weibull(1, len(own["x"]))
            if name == "weibull"
            else rng.lognormal(size=len(own["x"]))
        )
        own["y"] = 100 * np.exp(0.5 * own["arm"] + 0.3 * own["x"]) * noise ** (1 / shape)
    end = np.quantile(rows["y"], rng.choice([0.5, 0.8]))
    seen = rows | {"y": np.minimum(rows["y"], end)}
    model = gt.FormulaRegressor("y ~ arm + x", likelihood=name).fit(
        seen, censored=(rows["y"] > end) * 1
    )
    yield f"a time ratio: {name}", holds(model.summary()[1], 0.5)
    yield f"90%: {name} lifetimes", held(model.predict_dist(new), new["y"]).mean()


def lethal_dose(rng: Rng) -> Findings:
    dose, tries = np.repeat(np.geomspace(1, 100, 6), rng.integers(1, 4)), rng.choice([10, 40])
    y = stats.binom(tries, special.expit(1.5 * np.log(dose / 12))).rvs(random_state=rng)
    fixed = {"bottom": 0, "top": 1} if rng.random() < 0.5 else None
    model = gt.CurveRegressor("4pl", fixed=fixed, trials="tries")
    model.fit({"dose": dose, "tries": np.full(len(y), tries)}, y)
    yield "a lethal dose", holds(model.derive("midpoint"), 12)
    yield (
        "the dose for a chance",
        holds(model.invert(0.25, 0.95, of="mean").fill_null(np.nan), 12 / 3 ** (2 / 3)),
    )


def default_model(rng: Rng) -> Findings:
    kind = str(rng.choice(["plain", "gamma", "clustered"]))
    rows, new = design(rng, int(rng.choice([20, 60, 95]))), design(rng, 200)
    y, later = (
        events(rng, own, 0.5 * own["arm"] + np.sin(1.5 * own["x"]), kind) for own in (rows, new)
    )
    model = gt.AutoRegressor(exposure="size", random_state=0).fit(rows, y)
    yield from predictions("the default model", model, new, later)
    low, high = model.predict_total(new).interval(0.9)
    yield "90%: the default model's total", low[0] <= later.sum() <= high[0]


STUDIES: Studies = [rates, chances, rates_in_subjects, lifetimes, lethal_dose, default_model]

if __name__ == "__main__":
    main(STUDIES, __doc__)
