"""The commands that predict: each row of a table, or their total."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import giveortake as gt
from giveortake._cli import options
from giveortake._cli.options import Shared, column, command, parse_number, parse_range, split_names

_Rows = Annotated[
    str | None, Argument(help="A file, folder or quoted glob; - for stdin.", metavar="TABLE")
]
_Ahead = Annotated[
    int | None, Option(help="In place of a table: so many of a forecaster's next times.", min=1)
]


def _more(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="More columns")


@command
def predict(
    shared: Shared,
    model: options.Model,
    table: _Rows = None,
    ahead: _Ahead = None,
    output: options.TableOutput = "-",
    coverage: options.Coverage = 0.9,
    of: options.Of = "outcome",
    side: options.Side = "both",
    confidence: Annotated[
        float | None, Option(help="A tolerance interval, with this confidence.")
    ] = None,
    between: Annotated[
        list[str] | None,
        _more("The chance of 3:5, or of 3: and up; repeat it.", metavar="[TARGET=]LOW:HIGH"),
    ] = None,
    quantiles: Annotated[list[str] | None, _more("Such as 0.1,0.5,0.9.", metavar="LIST")] = None,
    explain: Annotated[bool, _more("Each input's part in the prediction.", "--explain")] = False,
    explain_std: Annotated[bool, _more("Each input's part in the std.", "--explain-std")] = False,
) -> None:
    """Add predictions and error bars to every row of a table."""
    from giveortake._jobs.tables import check_outputs

    check_outputs([output], [model])
    levels = [level for entry in quantiles or () for level in entry.split(",")]
    asked: dict[str, Any] = {
        "of": of,
        "side": side,
        "confidence": confidence,
        "between": _ranges(between or []),
        "quantiles": [parse_number("--quantiles", level) for level in levels],
        "explain": [name for name, on in (("mean", explain), ("std", explain_std)) if on],
    }
    estimator = gt.load(model)
    with _source(shared, estimator, table, ahead) as source, shared.client() as client:
        gt.predict_table(estimator, source, output, coverage=coverage, client=client, **asked)


@command
def total(
    shared: Shared,
    model: options.Model,
    table: _Rows = None,
    ahead: _Ahead = None,
    by: Annotated[list[str] | None, column("A total for each value; repeat or use commas.")] = None,
    weight: Annotated[str | None, column("A factor on each row; -1 subtracts it.")] = None,
    mean: Annotated[bool, Option("--mean", help="Divide by the sum of the weights.")] = False,
    output: options.TableOutput = "-",
    coverage: options.Coverage = 0.9,
) -> None:
    """Predict the sum or the mean of many rows, with its error bar."""
    from giveortake._jobs.tables import check_outputs

    check_outputs([output], [model])
    estimator = gt.load(model)
    asked: dict[str, Any] = {"weight": weight, "mean": mean, "coverage": coverage}
    with _source(shared, estimator, table, ahead) as source, shared.client() as client:
        gt.total_table(
            estimator, source, output, by=split_names(by, source.columns), client=client, **asked
        )


@contextmanager
def _source(shared: Shared, estimator: Any, table: str | None, ahead: int | None) -> Iterator[Any]:
    """The table, or a scratch file of a forecaster's next rows."""
    from giveortake._estimators.updating import future_rows

    if table is not None and ahead is None:
        yield shared.scan(table)
    elif table is None and ahead is not None:
        with tempfile.TemporaryDirectory() as folder:
            future_rows(estimator, ahead).write_parquet(path := Path(folder, "rows-ahead.parquet"))
            source = shared.scan(str(path))
            source.is_scratch = True
            yield source
    else:
        raise ValueError("Give a table of rows or, for a forecaster, --ahead; but not both.")


def _ranges(entries: list[str]) -> Any:
    """A list of ranges or, where they name their targets, a dict."""
    parts = [entry.rpartition("=") for entry in entries]
    names = [name for name, _, _ in parts]
    ranges = [parse_range("--between", text) for _, _, text in parts]
    if not any(names):
        return ranges or None
    if not all(names) or len(set(names)) < len(names):
        raise ValueError("--between: give each range a target's name, and each target one range.")
    return dict(zip(names, ranges, strict=True))
