"""The commands."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import giveortake as gt
from giveortake._cli import options
from giveortake._cli.options import Shared, column, command, split_names
from giveortake._cli.terminal import say

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Family = StrEnum("Family", "auto linear map kernel point gaussian evidential mixture")
Criterion = StrEnum("Criterion", "evidence cv loo")
ModelOutput = Annotated[
    Path | None, Option("--output", "-o", help="Where to save the model.", metavar="MODEL")
]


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


@app.command()
@command
def fit(
    shared: Shared,
    table: options.Table,
    target: options.Target,
    model: Annotated[Family, Option(help="The kind of model.")] = Family.auto,
    output: ModelOutput = Path("model.gt"),
    report: options.Report = None,
    by: options.By = None,
    seed: Annotated[int, Option(help="One seed gives one result.", min=0)] = 0,
    features: options.Features = None,
    ignore: options.Ignore = None,
    weight: options.Weight = None,
    y_std: Annotated[str | None, column("Known errors of the target (linear, map).")] = None,
    degree: Annotated[int | None, Option(help="Polynomial degree (linear, map).")] = None,
    flat: Annotated[bool, Option("--flat", help="Least squares (linear, map).")] = False,
    group: Annotated[str | None, column("Hold out whole groups (auto, networks).")] = None,
    time: Annotated[str | None, column("Hold out later rows (auto).")] = None,
    time_limit: Annotated[float | None, Option(help="Seconds to fit in (auto).")] = None,
    device: Annotated[str | None, Option(help="Such as cpu or cuda (networks).")] = None,
) -> None:
    """Fit a model to a table, save it, and say how good it is."""
    from giveortake._cli.summaries import show_fit

    if model == Family.auto and (y_std or flat or degree is not None):
        model = Family.linear  # the one family that has these options
    estimator: Any
    allowed: tuple[str, ...]
    if model == Family.auto:
        estimator = gt.AutoRegressor(time_limit=time_limit, cv=time and "time", random_state=seed)
        allowed = "time-limit", "time" if time else "group"
    elif model in (Family.linear, Family.map):
        estimator = gt.BayesianLinearRegressor(
            basis=None if degree is None else gt.Polynomial(degree),
            prior_precision=0 if flat else None,
            predictive="map" if model == Family.map else "posterior",
        )
        allowed = "y-std", "degree", "flat"
    elif model == Family.kernel:
        estimator, allowed = gt.KernelRegressor(), ()
    else:
        estimator = gt.NeuralRegressor(head=model.value, device=device or "auto", random_state=seed)
        allowed = "group", "device"
    given = {"y-std": y_std, "degree": degree, "flat": flat or None, "group": group}
    for flag, value in (given | {"time": time, "time-limit": time_limit, "device": device}).items():
        if value is not None and flag not in allowed:
            other = "--time" if flag == "group" and time else f"--model {model}"
            raise ValueError(f"--{flag} does not go with {other}.")
    if by and not report:
        raise ValueError("--by needs --report, which shows the segments.")
    source = shared.scan(table)
    with shared.client() as client:
        gt.fit_table(
            estimator,
            source,
            target,
            features=split_names(features, source.columns),
            ignore=split_names(ignore, source.columns),
            weight=weight,
            y_std=y_std,
            groups=group or time,
            output=output,
            report=report,
            by=by,
            client=client,
        )
    show_fit(estimator)
    say(f"Saved the model as {output}" + (f" and the report as {report}." if report else "."))


@app.command()
@command
def predict(
    shared: Shared,
    model: options.Model,
    table: options.Table,
    output: Annotated[
        str, Option("--output", "-o", help=".csv, .tsv, .parquet or .xlsx", metavar="FILE")
    ] = "-",
    coverage: options.Coverage = 0.9,
) -> None:
    """Add predictions and their error bars to every row of a table."""
    from giveortake._jobs.tables import check_outputs

    check_outputs([output], [model])
    estimator, source = gt.load(model), shared.scan(table)
    with shared.client() as client:
        gt.predict_table(estimator, source, output, coverage=coverage, client=client)


@app.command()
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
) -> None:
    """Score a model on rows whose target is known."""
    from giveortake._cli.summaries import show_json, show_scores
    from giveortake._jobs.tables import check_outputs

    check_outputs([report], [model])
    estimator, source = gt.load(model), shared.scan(table)
    with shared.client() as client:
        scores = gt.evaluate_table(
            estimator, source, target=target, coverage=coverage, by=by, report=report, client=client
        )
    if json:
        show_json(scores)
    else:
        show_scores(scores, target or estimator.target_name_, coverage, by)


def _grid(help: str) -> Any:
    return Option(help=help, metavar="LIST", rich_help_panel="The grid")


@app.command()
@command
def select(
    shared: Shared,
    table: options.Table,
    target: options.Target,
    criterion: Annotated[Criterion, Option(help="What to choose by.")] = Criterion.evidence,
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
    folds: Annotated[int, Option(help="For --criterion cv.", min=2)] = 5,
    seed: Annotated[int, Option(help="Shuffles the folds.", min=0)] = 0,
) -> None:
    """Choose a polynomial's degree and precisions."""
    from sklearn.model_selection import KFold

    from giveortake._cli import selection
    from giveortake._cli.summaries import show_search
    from giveortake._jobs.tables import check_outputs

    source, test_source = shared.scan(table), test and shared.scan(test)
    check_outputs([output, plot], source.files + (test_source.files if test_source else []))
    estimator = gt.BayesianLinearRegressor(predictive="map" if plug_in else "posterior")
    if textbook:
        estimator.set_params(intercept="shrunk", standardize=False)
    grid = selection.parse_grid(degrees, prior_precision, noise_precision)
    cv = KFold(folds, shuffle=True, random_state=seed)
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
        selection.save_plot(search, plot)
