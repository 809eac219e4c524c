"""Curves of known form: NIST's problems, coverage in simulation, and time against `curve_fit`.

python benchmarks/curves.py [--runs 600]
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from assays import oral
from scipy.optimize import curve_fit

import giveortake as gt

DATA = Path(__file__).parents[2] / "shared" / "data"
DOSES = np.repeat(100 / 3.0 ** np.arange(8), 2)
TRUTH = (0.1, 2.1, 2.0, 1.1)
NOISES = {
    "constant": (0.04, 0.0),
    "proportional": (0.0, 0.06),
    "both": (0.02, 0.05),
}


def logistic(x, bottom, top, midpoint, slope):
    return bottom + (top - bottom) / (1 + (midpoint / x) ** slope)


def measured(x, noise, rng):
    signal, (constant, relative) = logistic(x, *TRUTH), NOISES[noise]
    return rng.normal(signal, np.hypot(constant, relative * signal))


def agrees(found, certified, digits):
    return all(abs(found[name] / value - 1) < 10.0**-digits for name, value in certified.items())


def nist():
    problems = json.loads((DATA / "curves" / "expected.json").read_text())
    print(f"NIST's {len(problems)} nonlinear problems")
    for label, which in (("first start", 0), ("second start", 1), ("no start", None)):
        missed, began = [], time.process_time()
        for name, expected in problems.items():
            table = pl.read_csv(DATA / "curves" / f"{name}.csv")
            start = None if which is None else expected["starts"][which]
            model = gt.CurveRegressor(expected["formula"], start, "constant")
            model.fit(table.drop("y"), table["y"])
            # Lanczos1's residuals are rounding errors, which no double can give to 4 digits.
            rounding = name == "lanczos1"
            if start is None:  # terms that can change places make the minimum the thing to compare
                solved = model.noise_std_ < expected["noise_std"] * (1.1 if rounding else 1 + 1e-6)
            else:
                solved = agrees(model.params_, expected["values"], 6)
                solved = solved and (rounding or agrees(model.params_std_, expected["stds"], 4))
            if not solved:
                missed.append(name)
        seconds = time.process_time() - began
        print(f"  {label:13}{len(problems) - len(missed):3} in {seconds:4.1f} s", *missed)


def coverage(runs):
    print(f"Coverage of 90% intervals: 4PL, 8 standards in duplicate, {runs} runs")
    print(f"  {'true noise':14}{'option':14}midpoint  inverted: all   low  middle  high")
    amounts = np.geomspace(0.15, 25, 9)
    cases = [(noise, "auto") for noise in NOISES] + [("both", "proportional")]
    for noise, option in cases:
        rng, midpoints, samples = np.random.default_rng(0), [], []
        for _ in range(runs):
            model = gt.CurveRegressor("4pl", noise=option).fit(DOSES, measured(DOSES, noise, rng))
            *_, lower, upper = model.summary(0.9).row(2)
            midpoints.append(lower <= TRUTH[2] <= upper)
            found = model.invert(measured(amounts, noise, rng), alpha=None)
            lower, upper = found.select("lower", "upper").to_numpy().T
            samples.append((lower <= amounts) & (amounts <= upper))
        thirds = "".join(f"{part:7.3f}" for part in np.mean(samples, 0).reshape(3, 3).mean(1))
        print(f"  {noise:14}{option:14}{np.mean(midpoints):8.3f}{np.mean(samples):15.3f}{thirds}")


def speed():
    X = DOSES[:, None]
    jobs = {
        "curve_fit": lambda y: curve_fit(logistic, DOSES, y, [0, 2, 2.5, 1]),
        "fit": lambda y: gt.CurveRegressor("4pl").fit(X, y),
        "+ summary": lambda y: gt.CurveRegressor("4pl").fit(X, y).summary(),
        "+ predict_interval": lambda y: gt.CurveRegressor("4pl").fit(X, y).predict_interval(X),
    }
    print("Time of a 4PL fit without a start, over that of curve_fit from a good one")
    for noise in ("constant", "proportional"):
        rng = np.random.default_rng(0)
        plates = [measured(DOSES, noise, rng) for _ in range(20)]
        seconds = dict.fromkeys(jobs, np.inf)
        for _ in range(7):
            for name, job in jobs.items():
                began = time.process_time()
                for y in plates:
                    job(y)
                seconds[name] = min(seconds[name], (time.process_time() - began) / len(plates))
        peer = seconds.pop("curve_fit")
        ratios = ", ".join(f"{name} {own / peer:.1f}" for name, own in seconds.items())
        print(f"  {noise:14}{ratios} (curve_fit {1e3 * peer:.2f} ms)")


def groups() -> None:
    """A screen in which a third of the compounds do nothing, and populations."""
    print("Seconds for curves that are fitted together")
    rng, doses = np.random.default_rng(0), np.repeat(np.geomspace(0.01, 100, 8), 2)
    for size in (100, 400, 1600):
        compound, dose = np.repeat(np.arange(size), 16), np.tile(doses, size)
        midpoints = np.where(np.arange(size) % 3, np.exp(rng.normal(0, 1.5, size)), 1e6)
        y = 100 / (1 + (dose / midpoints[compound]) ** 1.2) + rng.normal(0, 4, len(dose))
        model = gt.CurveRegressor("4pl", by="compound", shared=["bottom", "top"])
        began = time.perf_counter()
        table = model.fit({"compound": compound, "dose": dose}, y).summary()
        places = {term: at for at, term in enumerate(table["term"])}
        table = table[[places[f"midpoint[{at}]"] for at in range(size)]]
        held = (table["lower"].to_numpy() <= midpoints) & (midpoints <= table["upper"].to_numpy())
        taken, active = time.perf_counter() - began, held[midpoints < 1e6].mean()
        print(f"  {size:,} compounds, with intervals: {taken:.1f}; {active:.3f} of the active hold")
    for size in (12, 1000):
        who, hours = np.repeat(np.arange(size), 10), np.tile(np.geomspace(0.25, 24, 10), size)
        ka, clearance = np.exp(rng.normal(np.log([[1.5], [0.01]]), [[0.6], [0.2]], (2, size)))[
            :, who
        ]
        y = oral(hours, ka, 0.1, clearance) + rng.normal(0, 0.7, len(who))
        model = gt.CurveRegressor("one-compartment", random={"who": ["ka", "clearance"]})
        began = time.perf_counter()
        model.fit({"who": who, "hours": hours}, y)
        print(
            f"  {size:,} subjects: {time.perf_counter() - began:.2f}; spreads {model.random_std_}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=600)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # doubts about single fits are beside the point
    nist()
    coverage(arguments.runs)
    speed()
    groups()
