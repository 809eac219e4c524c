"""The commands that read a model's terms: comparisons of levels, and derived quantities."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import giveortake as gt
from giveortake._cli import options
from giveortake._cli.options import column, split_names
from giveortake._cli.terminal import running, say, show_table

_Target = Annotated[str | None, column("Of a model with several.", "--target", "-t")]
_Output = Annotated[
    str | None, Option("--output", "-o", help="Save the table; - prints CSV.", metavar="FILE")
]


def compare(
    model: options.Model,
    column: Annotated[str | None, Argument(help="The column whose levels to compare.")] = None,
    reference: Annotated[
        str | None, Option(help="The control. By default, all pairs.", metavar="LEVEL")
    ] = None,
    by: Annotated[list[str] | None, column("Within each level of these.")] = None,
    of: Annotated[str | None, Option(help="A parameter, for curves.", metavar="NAME")] = None,
    coverage: Annotated[float, Option(help="How often all intervals hold together.")] = 0.95,
    output: _Output = None,
    target: _Target = None,
) -> None:
    """Say how far the levels of a column differ, such as treatments."""
    from giveortake._estimators.base import means_in, predictor_of

    with running():
        fitted = _load(model, target, output)
        within = split_names(by, predictor_of(fitted).encoding.names)
        if output == "-":
            gt.write_table(fitted.compare(column, reference, within, coverage, of=of), output)
            return
        means = means_in(fitted, column, within, of)
        _show(means.compared(reference, coverage), coverage, output, means.sentences(reference))


def derive(
    model: options.Model,
    expression: Annotated[list[str], Argument(help='Such as "log(2) / rate"; one or more.')],
    coverage: options.Coverage = 0.95,
    output: _Output = None,
    target: _Target = None,
) -> None:
    """Give any function of the terms, with its interval."""
    with running():
        found = _load(model, target, output).derive(list(map(str.strip, expression)), coverage)
        _show(found, coverage, output)


def _load(path: Path, target: str | None, output: str | None) -> Any:
    from giveortake._jobs.samples import model_of
    from giveortake._jobs.tables import check_outputs

    check_outputs([output], [path])
    return model_of(gt.load(path), target)


def _show(table: Any, coverage: float, output: str | None, sentences: Sequence[str] = ()) -> None:
    from giveortake._report.figures import as_text

    if output is not None:
        gt.write_table(table, output)
    if output != "-":
        show_table(*as_text(table, coverage))
    for sentence in sentences:
        say(sentence)
    if output not in (None, "-"):
        say(f"Saved the table as {output}.")
