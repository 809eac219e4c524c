"""The audit of curves for groups and subjects: parameters at 95%, and readings at 90%."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from answers import Findings, Rng, Studies, holds, main

import giveortake as gt

NOISES = {"constant": (0.04, 0.0), "proportional": (0.0, 0.05), "both": (0.02, 0.04)}


def logistic(dose: Any, midpoint: Any, slope: float = 1.1) -> Any:
    return 0.1 + 2 / (1 + (midpoint / dose) ** slope)


def noisy(rng: Rng, signal: np.ndarray, form: str, size: float = 1.0) -> np.ndarray:
    constant, relative = NOISES[form]
    return signal + rng.normal(0, size * np.hypot(constant, relative * signal))


def oral(time: Any, ka: Any, ke: Any, clearance: Any) -> Any:
    return ka * ke / (clearance * (ka - ke)) * (np.exp(-ke * time) - np.exp(-ka * time))


def potency(rng: Rng) -> Findings:
    n_drugs, form = int(rng.choice([2, 3, 6])), str(rng.choice(list(NOISES)))
    doses = np.repeat(np.geomspace(0.1, 100, 7), rng.integers(1, 4))
    drug, dose = np.repeat(np.arange(n_drugs), len(doses)), np.tile(doses, n_drugs)
    midpoints = np.exp(rng.normal(1, 0.8, n_drugs))
    y = noisy(rng, logistic(dose, midpoints[drug]), form, rng.choice([1, 3]))
    shared = ["bottom", "top", "slope"][: rng.integers(2, 4)]
    model = gt.CurveRegressor("4pl", by="drug", shared=shared).fit({"drug": drug, "dose": dose}, y)
    yield (
        "potency ratios, together",
        holds(model.compare(reference=0, of="midpoint"), midpoints[1:] / midpoints[0]),
    )
    yield "an EC90", holds(model.derive("EC90[0]"), midpoints[0] * 9 ** (1 / 1.1))
    yield "a shared top", holds(model.summary().filter(term="top"), 2.1)
    yield "parallel curves pass", model.anova()["p_value"][0] > 0.05


def population(rng: Rng) -> Findings:
    """Eight subjects of five rows."""

    def subjects(n: int) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        who, time = np.repeat(np.arange(n), 5), np.tile([0.5, 1.5, 4, 10, 24], n)
        ka, clearance = np.exp(rng.normal(np.log([[1.5], [0.01]]), [[spread], [0.25]], (2, n)))[
            :, who
        ]
        signal = oral(time, ka, 0.1, clearance)
        return {"who": who, "time": time}, signal, signal + rng.normal(0, noise, len(time))

    spread, noise = rng.choice([0.3, 0.6]), rng.choice([0.2, 0.6])
    rows, signal, y = subjects(8)
    model = gt.CurveRegressor("one-compartment", random={"who": ["ka", "clearance"]}).fit(rows, y)
    table = model.summary()
    for at, truth in enumerate([1.5, 0.1, 0.01, spread, 0.25]):
        yield f"a population's {table['term'][at]}", holds(table[at], truth)
    low, high = model.predict_interval(rows).T
    again = signal + rng.normal(0, noise, len(y))
    yield "90%: a known subject", np.mean((low <= again) & (again <= high))
    new, _, later = subjects(40)
    low, high = model.predict_interval(new | {"who": 100 + new["who"]}).T
    yield "90%: a new subject", np.mean((low <= later) & (later <= high))


def inverted(rng: Rng) -> Findings:
    """Eight standards in duplicate."""
    doses, unknown = np.repeat(100 / 3.0 ** np.arange(8), 2), np.repeat([0.4, 2.0, 12.0], 20)
    for form in NOISES:
        model = gt.CurveRegressor("4pl").fit(doses, noisy(rng, logistic(doses, 2.0), form))
        found = model.invert(noisy(rng, logistic(unknown, 2.0), form), alpha=None)
        inside = (found["lower"].to_numpy() <= unknown) & (unknown <= found["upper"].to_numpy())
        for name, own in zip(("low", "middle", "high"), inside.reshape(3, -1), strict=True):
            yield f"90%: a {name} dose, {form} noise", own.mean()


def plate(rng: Rng) -> Findings:
    """Twelve samples in three dilutions."""
    doses, form = np.repeat(100 / 3.0 ** np.arange(8), 2), str(rng.choice(list(NOISES)))
    standards = pl.DataFrame({"dose": doses, "od": noisy(rng, logistic(doses, 2.0), form)})
    model = gt.CurveRegressor("4pl").fit(standards.select("dose"), standards["od"])
    truth, fold = np.exp(rng.uniform(0, 5, 12)), np.tile([1, 5, 25], 12)
    readings = noisy(rng, logistic(truth.repeat(3) / fold, 2.0), form)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plate.csv")
        pl.DataFrame({"sample": np.arange(36) // 3, "fold": fold, "od": readings}).write_csv(path)
        found = gt.invert_table(model, path, dilution="fold", per_sample=True)
    yield (
        "90%: a sample from its dilutions",
        np.mean((found["lower"].to_numpy() <= truth) & (truth <= found["upper"].to_numpy())),
    )


STUDIES: Studies = [potency, population, inverted, plate]

if __name__ == "__main__":
    main(STUDIES, __doc__)
