"""The command that reads samples off a calibration."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

import giveortake as gt
from giveortake._cli import options
from giveortake._cli.options import Shared, column, command


@command
def invert(
    shared: Shared,
    model: options.Model,
    table: Annotated[str | None, Argument(help="The readings, or the other inputs.")] = None,
    output: options.TableOutput = "-",
    coverage: options.Coverage = 0.9,
    value: Annotated[float | None, Option(help="One reading or limit, for every row.")] = None,
    of: options.Of = "outcome",
    side: options.Side = "both",
    target: Annotated[
        str | None, column("The readings. By default, the target at fit.", "--target", "-t")
    ] = None,
    sample: Annotated[str, column("Rows with one name here are replicates; or none.")] = "auto",
    dilution: Annotated[str | None, column("Each reading's fold of dilution.")] = None,
    per_sample: Annotated[bool, Option("--per-sample", help="One row for each sample.")] = False,
    ignore: Annotated[list[str] | None, column("Replicates may differ in these.")] = None,
    replicates: Annotated[int, Option(help="Each row is a mean of so many readings.", min=1)] = 1,
    unknown: Annotated[str | None, column("The input to solve for, of several.")] = None,
    alpha: Annotated[float, Option(help="The risk behind detection limits; 0 for none.")] = 0.05,
    extrapolate: Annotated[
        bool, Option("--extrapolate", help="Give estimates outside the standards too.")
    ] = False,
) -> None:
    """Find the input, such as a concentration, behind each reading."""
    from giveortake._jobs.tables import check_outputs

    if shared.scheduler or shared.workers:
        raise ValueError("--scheduler and --workers do not go with invert.")
    check_outputs([output], [model])
    source = shared.scan(table) if table else None
    gt.invert_table(
        gt.load(model),
        source,
        output,
        value=value,
        of=of,
        side=side,
        target=target,
        sample=None if sample == "none" else sample,
        dilution=dilution,
        per_sample=per_sample,
        ignore=options.split_names(ignore, source.columns) if source else ignore or (),
        unknown=unknown,
        coverage=coverage,
        replicates=replicates,
        alpha=alpha or None,
        extrapolate=extrapolate,
    )
