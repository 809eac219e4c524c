"""Flags that several commands share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

import giveortake as gt
from giveortake._cli.terminal import running


def _reading(help: str, *names: str, metavar: str | None = None) -> Any:
    panel = "Reading the table"
    return Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False)


def _cluster(help: str, metavar: str, **more: Any) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Several machines", **more)


def column(help: str, *names: str) -> Any:
    return Option(*names, help=help, metavar="COLUMN")


Table = Annotated[str, Argument(help="A file, folder or quoted glob; - for stdin.")]
Model = Annotated[Path, Argument(help="A model file.")]
Target = Annotated[str, column("The column to predict.", "--target", "-t")]
Features = Annotated[list[str] | None, column("Learn only from these; repeat or use commas.")]
Ignore = Annotated[list[str] | None, column("Leave these out; repeat or use commas.")]
Weight = Annotated[str | None, column("How many times each row counts.")]
By = Annotated[str | None, column("Also give the scores for each value.")]
Report = Annotated[Path | None, Option(help="Write a report page.", metavar="FILE.html")]
Coverage = Annotated[float, Option(help="How often intervals hold.")]
Of = Annotated[str, Option(help="What the interval is of.", metavar="outcome|mean")]
Side = Annotated[str, Option(help="A bound on one side.", metavar="both|lower|upper")]
TableOutput = Annotated[
    str, Option("--output", "-o", help=".csv, .tsv, .parquet or .xlsx", metavar="FILE")
]


@dataclass(frozen=True)
class Shared:
    """How to read tables, and where to run."""

    sheet: Annotated[str | None, _reading("A worksheet's name or number.")] = None
    encoding: Annotated[str | None, _reading("Such as utf-8 or cp1250.")] = None
    separator: Annotated[str | None, _reading("A character, tab or space.")] = None
    decimal: Annotated[str | None, _reading("The decimal mark.", metavar=".|,")] = None
    date_order: Annotated[str | None, _reading("What comes first.", metavar="dmy|mdy|ymd")] = None
    first_year: Annotated[int | None, _reading("The earliest that a year of two digits is.")] = None
    header_row: Annotated[int | None, _reading("Counted from 1; 0 for none.")] = None
    last_row: Annotated[int | None, _reading("Where the table ends.")] = None
    comment: Annotated[str | None, _reading("Starts a comment; # by default.")] = None
    fill: Annotated[bool, _reading("Fill merged and ditto cells.")] = True
    units_row: Annotated[bool | None, _reading("Whether units follow the header.")] = None
    total_row: Annotated[str | None, _reading("For a closing total.", metavar="drop|keep")] = None
    starred: Annotated[str | None, _reading("For cells such as 87*.", metavar="drop|keep")] = None
    missing: Annotated[list[str] | None, _reading("Also means a gap.", metavar="TEXT")] = None
    text: Annotated[list[str] | None, _reading("Read as categories.", metavar="COLUMN")] = None
    numbers: Annotated[list[str] | None, _reading("Read as numbers.", metavar="COLUMN")] = None
    keep_case: Annotated[bool, _reading("Tell Aa from AA in values.", "--keep-case")] = False
    detection_limit: Annotated[
        list[str] | None, _reading("The limit behind ND.", metavar="[COLUMN=]X")
    ] = None
    scheduler: Annotated[str | None, _cluster("Run on this Dask cluster.", "ADDRESS")] = None
    workers: Annotated[int | None, _cluster("Start a local Dask cluster.", "N", min=1)] = None

    def scan(self, table: str) -> Any:
        options = {k: v for k, v in vars(self).items() if k not in ("scheduler", "workers")}
        return gt.scan_table(table, **options)

    def check_alone(self, name: str) -> None:
        if self.scheduler or self.workers:
            raise ValueError(f"{name} runs on one machine: leave out --scheduler and --workers.")

    @contextmanager
    def client(self) -> Iterator[Any]:
        if not (self.scheduler or self.workers):
            yield None
            return
        if self.scheduler and self.workers:
            raise ValueError("Give --scheduler or --workers, not both.")
        try:
            from distributed import Client
        except ImportError:
            raise ImportError("A cluster needs giveortake's [dask] extra.") from None
        local: dict[str, Any] = {
            "n_workers": self.workers,
            "threads_per_worker": 1,
            "host": "127.0.0.1",
        }
        # Without an address of its own, the status page would listen on every interface.
        local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with Client(self.scheduler, timeout=15) if self.scheduler else Client(**local) as client:
            yield client


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of `Shared` in place of its first parameter, and run it tidily."""
    hints = get_type_hints(function, include_extras=True) | get_type_hints(
        Shared, include_extras=True
    )
    own = list(inspect.signature(function).parameters.values())[1:]
    parameters = [*own, *inspect.signature(Shared).parameters.values()]

    @functools.wraps(function)
    def run(**given: Any) -> None:
        shared = Shared(**{field.name: given.pop(field.name) for field in fields(Shared)})
        with running(show_progress=given.get("output", "") != "-"):
            function(shared, **given)

    run.__annotations__ = {parameter.name: hints[parameter.name] for parameter in parameters}
    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(annotation=hints[parameter.name]) for parameter in parameters]
    )
    return run


def split_names(given: list[str] | None, columns: list[str]) -> list[str]:
    """Names from repeated flags. Commas separate names, unless a column has them in its own."""
    groups = ([entry] if entry in columns else entry.split(",") for entry in given or ())
    return [name for group in groups for name in group]


def parse_range(flag: str, text: str) -> tuple[float | None, float | None]:
    """LOW:HIGH, of which either may be left out."""
    if text.count(":") != 1:
        raise ValueError(f"{flag} takes LOW:HIGH, such as 0:1 or 0:, not {text!r}.")
    low, high = (parse_number(flag, end) if end.strip() else None for end in text.split(":"))
    return low, high


def parse_number(flag: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{flag}: {text!r} is not a number, such as 0.5.") from None
