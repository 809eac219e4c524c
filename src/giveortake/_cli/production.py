"""The commands for a model in use: what matters to it, what has moved, and a correction."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import giveortake as gt
from giveortake._cli import options
from giveortake._cli.options import Shared, column, command, split_names
from giveortake._cli.terminal import say, show_table

# 1 is taken by errors, and 2 by mistakes in the flags.
_DRIFTED = 3

_Target = Annotated[str | None, column("By default, the target at fit.", "--target", "-t")]
_Censored = Annotated[str | None, column("Holds < or -1, > or 1. By default, as at fit.")]
_Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


@command
def explain(
    shared: Shared,
    model: options.Model,
    table: options.Table,
    metric: Annotated[str, Option(help="The score to judge by.", metavar="crps|nll")] = "crps",
    as_json: _Json = False,
    target: _Target = None,
    censored: _Censored = None,
) -> None:
    """Rank the columns by importance, on rows with a known target.

    For the reasons behind single rows, use predict --explain.
    """
    from giveortake._core.messages import number

    estimator, source = gt.load(model), shared.scan(table)
    with shared.client() as client:
        found = gt.importance(
            estimator, source, target, metric=metric, censored=censored, client=client
        )
    if as_json:
        print(json.dumps(found.fill_nan(None).to_dicts(), indent=2))
        return
    show_table(
        ["column", "importance", "std error"],
        ([name, number(rise), number(error, 2)] for name, rise, error in found.rows()),
    )
    say(f"Importance is how much {metric.upper()} worsens when a column's cells are shuffled.")


@command
def drift(
    shared: Shared,
    model: options.Model,
    table: options.Table,
    ignore: Annotated[list[str] | None, column("Expected to move; repeat or use commas.")] = None,
    independent: Annotated[bool, Option("--independent", help="Count every row in full.")] = False,
    as_json: _Json = False,
    fail: Annotated[
        bool, Option("--fail", help=f"Exit with status {_DRIFTED} if a column has drifted.")
    ] = False,
) -> None:
    """Name the columns that have moved since training."""
    estimator, source = gt.load(model), shared.scan(table)
    with shared.client() as client:
        ignored = split_names(ignore, source.columns)
        found = gt.drift(estimator, source, ignore=ignored, independent=independent, client=client)
    moved = found.filter("drifted")
    if as_json:
        print(json.dumps({"drifted": len(moved) > 0, "columns": found.to_dicts()}, indent=2))
    else:
        show_table(
            ["column", "score", "drifted"],
            ([name, f"{score:.2f}", "yes" if on else "no"] for name, score, on, _ in found.rows()),
        )
        for name, reason in moved.select("column", "reason").rows():
            say(f"{name!r} has drifted in its {reason}.")
        if not len(moved):
            say("No column has drifted. A score of 1 or more is an alarm.")
    if fail and len(moved):
        raise typer.Exit(_DRIFTED)


@command
def recalibrate(
    shared: Shared,
    model: options.Model,
    table: options.Table,
    output: Annotated[Path, Option("--output", "-o", help="The new model.", metavar="FILE")],
    target: _Target = None,
    censored: _Censored = None,
) -> None:
    """Correct a model's bias and spread on a few fresh rows."""
    from giveortake._estimators.several import targets_of
    from giveortake._jobs.tables import check_outputs

    check_outputs([output], [model])
    estimator, source = gt.load(model), shared.scan(table)
    with shared.client() as client:
        corrected = gt.recalibrate_table(
            estimator, source, output, target=target, censored=censored, client=client
        )
    keys = ["rmse", "nll", "crps", "coverage", "width"]
    for own in targets_of(corrected).values() or [corrected]:
        if changes := getattr(own, "recalibration_", None):
            show_table(
                [getattr(own, "target_name_", ""), *keys],
                ([at, *(f"{changes[at][key]:.4g}" for key in keys)] for at in ("before", "after")),
            )
    say(f"Saved the corrected model as {output}.")
