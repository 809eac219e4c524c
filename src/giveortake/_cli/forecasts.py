"""The commands for forecasters: later rows, and a backtest."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import giveortake as gt
from giveortake._cli import options
from giveortake._cli.options import Shared, column, command, split_names
from giveortake._cli.terminal import say, show_table


@command
def update(
    shared: Shared,
    model: options.Model,
    table: options.Table,
    output: Annotated[Path, Option("--output", "-o", help="The new model.", metavar="FILE")],
    target: Annotated[
        str | None, column("By default, the target at fit.", "--target", "-t")
    ] = None,
    censored: Annotated[str | None, column("Holds < or -1, > or 1. By default, as at fit.")] = None,
) -> None:
    """Give a forecaster later rows, without a refit."""
    shared.check_alone("update")
    gt.update_table(gt.load(model), shared.scan(table), output, target=target, censored=censored)
    say(f"Saved the model as {output}. Its forecasts go on from these rows.")


@command
def backtest(
    shared: Shared,
    table: options.Table,
    target: options.Target,
    time: Annotated[str, column("Forecast along this.")],
    horizon: Annotated[int, Option(help="How many times to forecast.", min=1)] = 1,
    group: Annotated[str | None, column("Names the series; use commas.")] = None,
    origins: Annotated[int | None, Option(help="How many; by default up to 4.", min=1)] = None,
    season: Annotated[
        int | None, Option(help="Steps that the naive forecast repeats.", min=1)
    ] = None,
    output: Annotated[
        str | None, Option("--output", "-o", help="Write each forecast.", metavar="FILE")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Plot error and coverage by step.", metavar="FILE")
    ] = None,
    coverage: options.Coverage = 0.9,
    ignore: options.Ignore = None,
    weight: options.Weight = None,
    exposure: Annotated[str | None, column("The target counts events in this.")] = None,
    log: Annotated[bool | None, Option(help="Model the target's logarithm.")] = None,
    seed: Annotated[int, Option(help="One seed gives one result.", min=0)] = 0,
) -> None:
    """Forecast the past from rolling origins, beside a naive forecast."""
    from giveortake._cli.selection import check_plot_name, save_plot
    from giveortake._core.messages import number
    from giveortake._estimators.backtest import by_step
    from giveortake._jobs.tables import check_outputs

    shared.check_alone("backtest")
    source = shared.scan(table)
    check_outputs([output, plot], source.files)
    check_plot_name(plot)
    scale = {None: "auto", True: "log", False: None}[log]
    estimator = gt.AutoRegressor(
        cv="time", target_transform=scale, exposure=exposure, random_state=seed
    )
    asked: dict[str, Any] = {
        "horizon": horizon,
        "origins": origins,
        "coverage": coverage,
        "season": season,
    }
    groups = [time, *split_names([group], source.columns)] if group else time
    left_out = split_names(ignore, source.columns)
    result = gt.backtest(
        estimator, source, target, groups=groups, sample_weight=weight, ignore=left_out, **asked
    )
    if output:
        gt.write_table(result, output)
    if plot:
        save_plot(lambda ax: gt.plot.backtest(result, coverage=coverage, ax=ax), plot)
    if output == "-":
        return
    overall = by_step(result.with_columns(ahead=0)).row(0)
    show_table(
        ["ahead", "rows", "MAE", "naive MAE", f"{100 * coverage:.4g}% held", "width"],
        (
            [
                ahead or "all",
                f"{rows:,}",
                number(mae),
                "" if naive is None else number(naive),
                f"{held:.0%}",
                number(width),
            ]
            for ahead, rows, mae, naive, held, width in [*by_step(result).rows(), overall]
        ),
    )
    say(
        f"From {result['origin'].n_unique()} origin(s), each with a fit of its own. The errors of "
        "one origin move together, so these figures are rougher than the counts suggest."
    )
