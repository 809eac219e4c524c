"""What a change does to a spread of exact fits: coefficients, evidence, predictions and time.

    python benchmarks/compare.py record FILE     before the change
    python benchmarks/compare.py check FILE      after it

Moves are in standard errors, and spreads are ratios, each for the term or row that moved most.
"""

from __future__ import annotations

import argparse
import json
import logging
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import giveortake as gt

Linear, Kernel, Curve = gt.BayesianLinearRegressor, gt.KernelRegressor, gt.CurveRegressor
Case = tuple[str, Any, pl.DataFrame, np.ndarray, dict[str, Any]]


def observations(y: np.ndarray, rng: np.random.Generator) -> Iterator[tuple]:
    """The same latent values seen in each way: a name, y, options, and arguments of `fit`."""
    std, limit = y.std(), np.quantile(y, 0.3)
    errors = std * rng.uniform(0.05, 0.3, len(y))
    yield "plain", y, {}, {}
    yield "weights", y, {}, {"sample_weight": np.resize([1, 2, 3], len(y))}
    yield "censored", np.maximum(y, limit), {}, {"censored": -1 * (y < limit)}
    yield "counts", np.maximum(np.round(y), 0), {"bounds": (0, None), "step": 1}, {}
    yield "errors", rng.normal(y, errors), {}, {"y_std": errors}
    yield "robust", np.where(np.arange(len(y)) == 3, y + 30 * std, y), {"robust": True}, {}


def cases() -> Iterator[Case]:
    for n_rows in (40, 400, 12_000):
        rng = np.random.default_rng(n_rows)
        X = pl.DataFrame(rng.uniform(0, 4, (n_rows, 4)), list("abcd"))
        who = np.arange(n_rows) % (n_rows // 5)
        a, b = X["a"].to_numpy(), X["b"].to_numpy()
        noise, effects = rng.normal(0, 0.7, n_rows), rng.normal(size=n_rows)[who]
        models = {
            "linear": (Linear(), X, a + b / 2),
            "flat": (Linear(prior_precision=0), X, a + b / 2),
            "mixed": (Linear(random="who"), X.with_columns(who=who), a + effects),
            "slopes": (Linear(random={"who": "a"}), X.with_columns(who=who), a + a * effects),
            "kernel": (Kernel(), X, 2 * np.sin(a) + b),
            "curve": (Curve("michaelis-menten"), X.select("a"), 9 * a / (1 + a)),
            "growing": (Curve("line"), X.select("a"), 5 * a + a * noise - noise),
        }
        for kind, (model, table, mean) in models.items():
            for way, y, options, given in observations(mean + noise, rng):
                if kind != "kernel" or (way not in ("errors", "robust") and n_rows < 1000):
                    own = type(model)(**model.get_params() | options)
                    yield f"{kind}, {way}, {n_rows}", own, table, y, given


def measure(model: Any, X: pl.DataFrame, y: np.ndarray, given: dict[str, Any]) -> dict[str, Any]:
    seconds = np.inf
    for _ in range(5):
        start = time.process_time()
        model.fit(X, y, **given)
        seconds = min(seconds, time.process_time() - start)
        if seconds > 0.1:
            break
    dist = model.predict_dist(X[:20])
    found = {"seconds": seconds, "evidence": getattr(model, "log_evidence_", 0.0)}
    found |= {"mean": dist.mean().tolist(), "std": dist.std().tolist()}
    found["held"] = gt.evaluate(model.held_out_.dist, model.held_out_.y)["crps"]
    terms = model.summary() if hasattr(model, "summary") else {"estimate": [0], "std_error": [1]}
    return found | {name: list(terms[name]) for name in ("estimate", "std_error")}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[float]:
    def moved(value: str, spread: str) -> list[float]:
        ratios = np.divide(new[spread], old[spread])
        shifts = np.abs(np.subtract(new[value], old[value])) / old[spread]
        return [shifts.max(), ratios[np.argmax(np.abs(np.log(ratios)))]]

    gained = 0.0 if new["evidence"] == old["evidence"] else new["evidence"] - old["evidence"]
    ratios = [new[name] / old[name] for name in ("held", "seconds")]
    return [*moved("estimate", "std_error"), *moved("mean", "std"), gained, *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--only", default="", help="a part of the cases' names")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    found = {name: measure(*rest) for name, *rest in cases() if arguments.only in name}
    if arguments.action == "record":
        arguments.file.write_text(json.dumps(found))
        return
    recorded = json.loads(arguments.file.read_text())
    headings = ["terms", "errors", "rows", "stds", "evidence", "held CRPS", "time"]
    print(f"{'':28}" + "".join(f"{heading:>10}" for heading in headings))
    for name, new in found.items():
        print(f"{name:28}" + "".join(f"{x:10.3f}" for x in differences(recorded[name], new)))


if __name__ == "__main__":
    main()
