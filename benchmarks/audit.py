"""Do the error bars hold? Every kind of interval, on random recipes whose truth is known.

It prints coverage by situation with its Monte Carlo error, the width over an oracle's, how well
answers agree with each other, and the worst fits. `--seeds 17` runs one of those again.
Every finished fit is appended to a results file, so a stopped run resumes where it was.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from questions import MODELS, examine
from recipes import Recipe

FACTORS = ("size", "shape", "noise", "structure", "flaw", "place")
ENOUGH_ROWS = 30
"""From here an interval should not be too wide either."""
_SHOWN = 8


def tabled(results: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """A row for each finding, beside its recipe."""
    lines = []
    for result in results:
        recipe = Recipe.draw(result["seed"])
        about = asdict(recipe) | {"size": recipe.size, "model": result["model"]}
        about["warned"] = bool(result.get("warned"))
        lines += [about | finding for finding in result["findings"]]
    table = pd.DataFrame(lines)
    return table.reindex(columns=table.columns.union(["held", "width", "miss", "ratio"], False))


def coverages(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A fit is one observation, however many rows or terms it was asked for."""
    asked = table.dropna(subset="held")
    fits = asked.groupby([*by, "seed"])[["held", "width", "rows"]].mean().reset_index()
    fits["held_by_enough"] = fits["held"].where(fits["rows"] >= ENOUGH_ROWS)
    return fits.groupby(by).agg(
        fits=("held", "size"),
        held=("held", "mean"),
        error=("held", "sem"),
        from_30_rows=("held_by_enough", "mean"),
        its_error=("held_by_enough", "sem"),
        width=("width", "median"),
    )


def situations(table: pd.DataFrame) -> pd.DataFrame:
    """New rows inside the data, by each trait of the recipes in turn."""
    inside = table[table["question"] == "inside"]
    each = [inside.assign(situation=f"{factor}: " + inside[factor]) for factor in FACTORS]
    return coverages(pd.concat(each), ["model", "situation"])


def disasters(table: pd.DataFrame) -> pd.DataFrame:
    """Each fit whose surest interval missed by more than its own width, and that did not warn."""
    found = table[(table["miss"] > 1) & ~table["warned"]]
    return found.sort_values("miss", ascending=False).drop_duplicates(["model", "seed"])


def agreements(table: pd.DataFrame) -> pd.DataFrame:
    ratios = table.dropna(subset="ratio").groupby(["question", "model"])["ratio"]
    levels = {"least": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "most": 1}
    return pd.DataFrame(
        {"fits": ratios.size()} | {k: ratios.quantile(q) for k, q in levels.items()}
    )


def report(results: list[dict[str, Any]]) -> str:
    table, fits = tabled(results), pd.DataFrame(results).reindex(columns=["model", "error"])
    bad = disasters(table)
    counts = fits.groupby("model").agg(fits=("model", "size"), errors=("error", "count"))
    counts["disasters"] = bad.groupby("model").size().reindex(counts.index, fill_value=0)
    counts["percent"] = 100 * counts["disasters"] / counts["fits"]
    inside = table[table["question"] == "inside"]
    ratios = table.dropna(subset="ratio")
    apart = ratios.iloc[np.argsort(-np.abs(np.log(ratios["ratio"].astype(float))))]
    sections = {
        "Intervals: 95% for terms, and 90% for the rest": coverages(table, ["question", "model"]),
        "New rows inside the data, by situation": situations(table),
        "Answers that should agree": agreements(table),
        "Disasters": counts,
        "The worst disasters": _worst(bad, "miss"),
        "The least held inside the data": _worst(inside.sort_values("held"), "held"),
        "The least agreed": _worst(apart, "ratio"),
    }
    parts = [
        f"{title}\n{section.to_string(float_format='{:.3f}'.format)}"
        for title, section in sections.items()
        if len(section)
    ]
    errors = [f"seed {r['seed']}, {r['model']}: {r['error']}" for r in results if "error" in r]
    return "\n\n".join([*parts, *errors])


def _worst(table: pd.DataFrame, figure: str) -> pd.DataFrame:
    shown = ["model", "seed", "question", figure, "rows", "inputs", *FACTORS[1:]]
    return table.groupby("model").head(_SHOWN)[shown].set_index(["model", "seed"]).sort_index()


def run(jobs: list[tuple[int, str]], path: Path, workers: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers, which have a core each
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool, path.open("a") as file:
        for future in as_completed([pool.submit(examine, *job) for job in jobs]):
            if (result := future.result()) is not None:
                print(json.dumps(result), file=file, flush=True)


def read(path: Path) -> dict[tuple[int, str], dict[str, Any]]:
    results = map(json.loads, path.read_text().splitlines())
    return {(result["seed"], result["model"]): result for result in results}


def _seeds(text: str) -> range:
    start, _, stop = text.partition(":")
    return range(int(start), int(stop or int(start) + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=_seeds, nargs="+", default=[range(2000)], help="17 or 0:50")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results/audit.jsonl"))
    parser.add_argument("--again", action="store_true", help="refit what the results file has")
    args = parser.parse_args()
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.touch()
    jobs = [(seed, model) for seeds in args.seeds for seed in seeds for model in args.models]
    done = {} if args.again else read(args.results)
    run([job for job in jobs if job not in done], args.results, args.workers)
    done = read(args.results)
    print(report([done[job] for job in jobs if job in done]))


if __name__ == "__main__":
    main()
