"""The command that says what to measure next."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

import giveortake as gt
from giveortake._cli import options
from giveortake._cli.options import Shared, command

_RANGE_FORMS = "COLUMN=LOW:HIGH, COLUMN=LOW:HIGH:STEP or COLUMN=A,B"


@command
def suggest(
    shared: Shared,
    model: options.Model,
    table: Annotated[
        str | None, Argument(help="The candidates. By default, from the ranges of training.")
    ] = None,
    n: Annotated[int, Option("-n", help="How many rows to pick.", min=1)] = 1,
    goal: Annotated[str, Option(help="Or a value to hit.", metavar="max|min|learn|NUMBER")] = "max",
    target: Annotated[
        str | None, options.column("Of a model with several targets.", "--target", "-t")
    ] = None,
    ranges: Annotated[
        list[str] | None, Option("--range", help=f"{_RANGE_FORMS}; repeat it.", metavar="RANGE")
    ] = None,
    best: Annotated[float | None, Option(help="To beat. By default, the best in training.")] = None,
    repeats: Annotated[
        bool, Option("--repeats", help="Let rows that were measured already compete.")
    ] = False,
    output: Annotated[
        str, Option("--output", "-o", help=".csv, .tsv, .parquet or .xlsx", metavar="FILE")
    ] = "-",
    coverage: options.Coverage = 0.9,
) -> None:
    """Pick the rows to measure next."""
    from giveortake._jobs.samples import model_of
    from giveortake._jobs.tables import check_outputs, encoding_of

    if table is None:
        _refuse_table_flags(shared)
    check_outputs([output], [model])
    estimator = model_of(gt.load(model), target)
    source = None if table is None else shared.scan(table)
    with shared.client() as client:
        gt.suggest_table(
            estimator,
            source,
            output,
            n=n,
            goal=_goal(goal),
            ranges=_by_column(ranges or [], encoding_of(estimator).names),
            best=best,
            repeats=repeats,
            coverage=coverage,
            client=client,
        )


def _refuse_table_flags(shared: Shared) -> None:
    for name, default in vars(Shared()).items():
        if getattr(shared, name) != default:
            raise ValueError(f"--{name.replace('_', '-')} needs a table of candidates.")


def _goal(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def _by_column(entries: list[str], names: list[str]) -> dict[str, str]:
    """A column's own name may hold an equals sign."""
    ranges: dict[str, str] = {}
    for entry in entries:
        if "=" not in entry:
            raise ValueError(f"Write --range as {_RANGE_FORMS}; got {entry!r}.")
        fitting = [name for name in names if entry.startswith(f"{name}=")]
        name = max(fitting, key=len, default=entry.partition("=")[0])
        if name in ranges:
            raise ValueError(f"Column {name!r} has two ranges.")
        ranges[name] = entry[len(name) + 1 :]
    return ranges
