"""The commands."""

from __future__ import annotations

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import giveortake as gt
from giveortake._cli import effects, forecasts, options, production
from giveortake._cli.fit import ModelOutput, fit
from giveortake._cli.help import Command, Commands, OfExpressions
from giveortake._cli.invert import invert
from giveortake._cli.options import Shared, column, command, split_names
from giveortake._cli.predict import predict, total
from giveortake._cli.suggest import suggest
from giveortake._cli.terminal import say
from giveortake._core.messages import log

app = typer.Typer(
    cls=Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

Criterion = StrEnum("Criterion", "evidence cv loo")


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"giveortake {gt.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Regression that says how sure it is: a table in, predictions with error bars out."""


app.command(cls=Command)(command(fit))
for _command in (predict, total, effects.compare):
    app.command(cls=Command)(_command)
app.command(cls=OfExpressions)(effects.derive)


@app.command(cls=Command)
@command
def evaluate(
    shared: Shared,
    model: options.Model,
    table: options.Table,
    by: options.By = None,
    report: options.Report = None,
    json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    coverage: options.Coverage = 0.9,
    target: Annotated[
        str | None, column("By default, the target at fit.", "--target", "-t")
    ] = None,
    censored: Annotated[str | None, column("Holds < or -1, > or 1. By default, as at fit.")] = None,
) -> None:
    """Score a model on rows whose target is known."""
    from giveortake._cli.summaries import show_json, show_scores
    from giveortake._estimators.several import targets_of
    from giveortake._jobs.tables import check_outputs

    check_outputs([report], [model])
    estimator, source = gt.load(model), shared.scan(table)
    with shared.client() as client:
        scores = gt.evaluate_table(
            estimator,
            source,
            target=target,
            censored=censored,
            coverage=coverage,
            by=by,
            report=report,
            client=client,
        )
    if json:
        show_json(scores)
    elif target is None and targets_of(estimator):
        for name, own in scores.items():
            show_scores(own, name, coverage, by)
    else:
        show_scores(scores, target or estimator.target_name_, coverage, by)


for _command in (
    production.explain,
    production.drift,
    production.recalibrate,
    forecasts.update,
    forecasts.backtest,
    invert,
    suggest,
):
    app.command(cls=Command)(_command)


def _grid(help: str) -> Any:
    return Option(help=help, metavar="LIST", rich_help_panel="The grid")


@app.command(cls=Command)
@command
def select(
    shared: Shared,
    table: options.Table,
    target: options.Target,
    criterion: Annotated[
        Criterion, Option(help="evidence, cv or loo.", metavar="NAME")
    ] = Criterion.evidence,
    test: Annotated[str | None, Option(help="Score the choice on this.", metavar="TABLE")] = None,
    plot: Annotated[Path | None, Option(help="Plot score by degree.", metavar="FILE")] = None,
    output: ModelOutput = None,
    features: options.Features = None,
    ignore: options.Ignore = None,
    weight: options.Weight = None,
    degrees: Annotated[str, _grid("Such as 1,2,3 or 0:8.")] = "0:8",
    prior_precision: Annotated[
        str | None, _grid("0.1,1,10 or LOW:HIGH:COUNT. Else learnt.")
    ] = None,
    noise_precision: Annotated[str | None, _grid("Likewise.")] = None,
    textbook: Annotated[bool, Option("--textbook", help="One prior on all raw weights.")] = False,
    plug_in: Annotated[bool, Option("--map", help="Use the MAP predictive.")] = False,
    folds: Annotated[
        int | None, Option(help="For --criterion cv.", min=2, show_default="5")
    ] = None,
    seed: Annotated[int, Option(help="Shuffles the folds.", min=0)] = 0,
) -> None:
    """Choose a polynomial's degree and precisions."""
    from sklearn.model_selection import KFold

    from giveortake._cli import selection
    from giveortake._cli.summaries import show_search
    from giveortake._jobs.tables import check_outputs

    source, test_source = shared.scan(table), test and shared.scan(test)
    check_outputs([output, plot], source.files + (test_source.files if test_source else []))
    selection.check_plot_name(plot)
    if folds is not None and criterion != Criterion.cv:
        log.warning("--folds has no effect with --criterion %s.", criterion.value)
    estimator = gt.BayesianLinearRegressor(predictive="map" if plug_in else "posterior")
    if textbook:
        estimator.set_params(intercept="shrunk", standardize=False)
    grid = selection.parse_grid(degrees, prior_precision, noise_precision)
    cv = KFold(folds or 5, shuffle=True, random_state=seed)
    search = gt.LinearSearch(estimator, grid, criterion=criterion.value, cv=cv)
    with shared.client() as client:
        gt.fit_table(
            search,
            source,
            target,
            features=split_names(features, source.columns),
            ignore=split_names(ignore, source.columns),
            weight=weight,
            output=output,
            client=client,
        )
        scores = gt.evaluate_table(search, test_source, client=client) if test_source else None
    show_search(search, scores)
    if plot:
        selection.save_plot(partial(gt.plot.search, search), plot)
