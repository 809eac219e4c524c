"""What `fit --curve` adds: its flags, its estimator, and what it prints."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import giveortake as gt
from giveortake._cli.options import Shared, parse_number, parse_range
from giveortake._cli.terminal import say, show_table

_OWN_FLAGS = {"noise", "start", "fix", "limit", "share", "ec"}
_PASSED_ON = {"robust", "random", "likelihood", "exposure", "trials"}
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx")


def _flag(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="A curve of known form")


Curve = Annotated[
    list[str] | None,
    _flag(
        "line, michaelis-menten, 4pl, 5pl, exponential-decay, exponential-growth, power-law, "
        "logistic-growth, gompertz, gaussian-peak, arrhenius, bi-exponential, one-compartment or a "
        "formula. Repeat to rank them.",
        metavar="NAME",
    ),
]
Noise = Annotated[str | None, _flag("auto, constant or proportional.", metavar="FORM")]
Start = Annotated[list[str] | None, _flag("Start a parameter here.", metavar="NAME=VALUE")]
Fix = Annotated[list[str] | None, _flag("Hold a parameter at a value.", metavar="NAME=VALUE")]
Limit = Annotated[list[str] | None, _flag("Keep a parameter between.", metavar="NAME=LOW:HIGH")]
Share = Annotated[
    list[str] | None,
    _flag("Parameters that the curves have in common, or none.", metavar="[BY:]NAMES"),
]
Ec = Annotated[list[str] | None, _flag("Effective doses, such as 10,90.", metavar="PERCENTS")]
Lod = Annotated[bool, _flag("Show the detection limits.", "--lod")]
Alpha = Annotated[float | None, _flag("The same at this risk, in place of 0.05.")]


def shared_by(by: str | None, share: list[str] | None) -> tuple[str | None, list[str] | None]:
    """--share drug:top is short for --by drug --share top."""
    entries = [entry.rpartition(":") for entry in share or ()]
    if len(columns := {by, *(column for column, _, _ in entries)} - {None, ""}) > 1:
        raise ValueError("--by and --share must name one column, whose values get a curve each.")
    return next(iter(columns), by), share and [names for _, _, names in entries]


def check_flags(curves: list[str] | None, given: dict[str, Any], model: str) -> None:
    """`given` holds the flags that only some models have."""
    if not curves:
        for flag in given.keys() & _OWN_FLAGS:
            raise ValueError(f"--{flag} needs --curve.")
        return
    if model != "auto":
        raise ValueError(f"--curve does not go with --model {model}.")
    for flag in given.keys() - _OWN_FLAGS - _PASSED_ON - {"y-std", "group"}:
        hint = " --likelihood lognormal fits its logarithm." if flag == "log" else ""
        raise ValueError(f"--{flag} does not go with --curve.{hint}")


def percentages(entries: list[str] | None) -> list[float]:
    return [parse_number("--ec", own.upper().removeprefix("EC")) for own in _items(entries)]


def curve_estimator(curves: list[str], given: dict[str, Any]) -> Any:
    def by_name(flag: str, parse: Callable[[str, str], Any]) -> dict[str, Any] | None:
        return {
            name: parse(f"--{flag} {name}", text) for name, text in _entries(flag, given).items()
        } or None

    if "share" in given and given["by"] is None:
        raise ValueError(
            "--share needs --by, or the column of the curves in front: --share drug:top."
        )
    # Commas separate names, but belong to a formula.
    curves = [name for text in curves for name in ([text] if "(" in text else text.split(","))]
    return gt.CurveRegressor(
        curves[0] if len(curves) == 1 else curves,
        by_name("start", parse_number),
        given.get("noise", "auto"),
        fixed=by_name("fix", parse_number),
        limits=by_name("limit", parse_range),
        by=given.get("by"),
        shared=[name for name in _items(given.get("share")) if name != "none"] or None,
        **{name: given[name] for name in given.keys() & _PASSED_ON},
    )


def limits_risk(lod: bool, alpha: float | None) -> float | None:
    """The α at which detection limits were asked for, if they were."""
    if alpha is not None and not 0 < alpha < 0.5:
        raise ValueError(f"--alpha must lie between 0 and 0.5, as 0.05 does; got {alpha}.")
    return 0.05 if lod and alpha is None else alpha


def show_curve(model: Any) -> None:
    """The parameters, in place of a linear model's coefficients."""
    from giveortake._core.messages import number
    from giveortake._estimators.curve import result_of
    from giveortake._report.curve_words import equation

    if len(ranking := model.ranking_) > 1:
        show_table(
            ["curve", "parameters", "AICc", "weight", "noise", "lack of fit, p"],
            (
                [name, size, f"{aicc:.1f}", _shown(weight, ".0%"), number(noise), _shown(p, ".2g")]
                for name, size, aicc, weight, noise, p in ranking.rows()
            ),
        )
    say(equation(model, model.target_name_) + "\n")
    fixed = result_of(model).first.curve.fixed
    show_table(
        ["parameter", "estimate", "std error", "95% from", "to"],
        (
            [name, number(value, 7), "fixed", "", ""]
            if name in fixed
            else [name, number(value, 7), number(error, 4), number(lower, 5), number(upper, 5)]
            for name, value, error, lower, upper in model.summary().rows()
        ),
    )


def show_limits(model: Any, alpha: float) -> None:
    from giveortake._report.curve_words import limit_text

    limits = model.detection_limits(alpha)
    listed = ", ".join(f"{name} limit {limit_text(limit)}" for name, limit in limits.items())
    say(f"At α = β = {alpha:g}: {listed}.")


def fit_each(
    shared: Shared,
    estimator: Any,
    source: Any,
    target: str,
    by: str,
    output: Path | None,
    alpha: float | None,
    options: dict[str, Any],
) -> None:
    """`--curve` with `--by`. A table as `output` gets the parameters; any other name, the models.

    With `alpha`, the table has each curve's detection limits too.
    """
    from giveortake._jobs.tables import check_model_name, check_outputs
    from giveortake._report.curve_words import parameter_lines

    if shared.scheduler or shared.workers:
        raise ValueError("--scheduler and --workers do not go with --curve and --by.")
    check_outputs([output, options.get("report")], source.files)
    is_table = output is not None and output.suffix.lower() in _TABLE_SUFFIXES
    if not is_table and str(output) != "-":
        check_model_name(output)
    table, models = gt.fit_curves(estimator, source, target, by, alpha=alpha, **options)
    if str(output) == "-":
        gt.write_table(table, "-")
        return
    shown = parameter_lines(table)
    show_table(shown.headings, shown.lines)
    for note in shown.notes:
        say(note)
    if output is None:
        say("Save this table, with intervals, by -o FILE.csv; or each model by -o NAME.gt.")
    elif is_table:
        gt.write_table(table, str(output))
        say(f"Saved the parameters as {output}.")
    else:
        paths = [output.with_stem(f"{output.stem}-{_file_word(key)}") for key in models]
        check_outputs(paths, source.files)
        for model, path in zip(models.values(), paths, strict=True):
            model.save(path)
        say(f"Saved {len(paths)} models, from {paths[0]} to {paths[-1]}.")
    if options.get("report"):
        say(f"Saved the report as {options['report']}.")


def _items(entries: list[str] | None) -> list[str]:
    """From a repeated flag, or from one with commas."""
    return [part.strip() for text in entries or () for part in text.split(",")]


def _file_word(key: Any) -> str:
    return re.sub(r"[^\w.+-]+", "_", str(key))[:80]


def _shown(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _entries(flag: str, given: dict[str, Any]) -> dict[str, str]:
    entries = {}
    for entry in _items(given.get(flag)):
        name, sign, value = entry.partition("=")
        if not sign or name.strip() in entries:
            raise ValueError(f"--{flag} takes NAME=VALUE, once for each name; got {entry!r}.")
        entries[name.strip()] = value
    return entries
