"""The command that fits a model."""

from __future__ import annotations

import csv
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import giveortake as gt
from giveortake._cli import curves, options
from giveortake._cli.options import Shared, parse_number, parse_range, split_names
from giveortake._cli.terminal import say
from giveortake._core.messages import find_column
from giveortake._families.neural.heads import HEADS

Family = StrEnum("Family", ["auto", "linear", "map", "kernel", *HEADS])  # type: ignore[misc]
_AUTO = Family("auto")
Output = Annotated[
    Path | None,
    Option(
        "--output", "-o", help="Where to save the model.", metavar="MODEL", show_default="model.gt"
    ),
]
ModelOutput = Annotated[
    Path | None, Option("--output", "-o", help="Where to save the model.", metavar="MODEL")
]

# The flags that only some models have.
_LINEAR_ONLY = {"y-std", "degree", "flat", "random"}
_EXACT = {"y-std", "random", "robust", "group", "log"}
_OF_INPUTS = {"words", "increasing", "decreasing"}
_ALLOWED = {
    "auto": {"time-limit", "time", "group", "robust", "log", "exposure", "trials", *_OF_INPUTS},
    "linear": _EXACT | _LINEAR_ONLY,
    "map": _EXACT | _LINEAR_ONLY,
    "kernel": _EXACT,
    "formula": _EXACT - {"random"} | {"formula", "likelihood", "exposure", "trials"},
}
_LIKELIHOODS = "normal, lognormal, weibull, poisson, negative-binomial, binomial or beta-binomial."
_FOR_NETWORKS = {"group", "device"}


def _panel(heading: str) -> Callable[..., Any]:
    def flag(help: str, metavar: str | None = "COLUMN", *names: str) -> Any:
        return Option(*names, help=help, metavar=metavar, rich_help_panel=heading)

    return flag


_default = _panel("The best prediction (needs no flag)")
_rows = _panel("Forecasts and subjects")
_effects = _panel("The effects in an experiment")
_counts = _panel("Counts and lifetimes")
_target = _panel("What you know of the target")
_model = _panel("Another kind of model")


def fit(
    shared: Shared,
    table: options.Table,
    target: Annotated[
        list[str] | None, options.column("What to predict; repeatable.", "--target", "-t")
    ] = None,
    output: Output = None,
    report: options.Report = None,
    by: Annotated[
        str | None, options.column("Report coverage, or fit a curve, for each value.")
    ] = None,
    features: options.Features = None,
    ignore: options.Ignore = None,
    weight: options.Weight = None,
    seed: Annotated[int, Option(help="One seed gives one result.", min=0)] = 0,
    time_limit: Annotated[float | None, _default("Fit within this.", "SECONDS")] = None,
    words: Annotated[list[str] | None, _default("Read as language; or none.")] = None,
    increasing: Annotated[
        list[str] | None, _default("The target never falls with it.", "COLUMN[=LEVELS]")
    ] = None,
    decreasing: Annotated[list[str] | None, _default("Or never rises.", "COLUMN[=LEVELS]")] = None,
    time: Annotated[str | None, _rows("Forecast along this.")] = None,
    group: Annotated[str | None, _rows("The subject, or the series.")] = None,
    random: Annotated[list[str] | None, _rows("Random effects.", "GROUP[:SLOPE]")] = None,
    formula: Annotated[str | None, _effects('Such as "y ~ a * b + (1 | g)".', "TEXT")] = None,
    exposure: Annotated[str | None, _counts("The target counts events in this.")] = None,
    trials: Annotated[str | None, _counts("The target counts successes of these.")] = None,
    event: Annotated[str | None, _counts("Holds 1 for a failure, 0 if none yet.")] = None,
    likelihood: Annotated[str | None, _counts(_LIKELIHOODS, "NAME")] = None,
    curve: curves.Curve = None,
    noise: curves.Noise = None,
    start: curves.Start = None,
    fix: curves.Fix = None,
    limit: curves.Limit = None,
    share: curves.Share = None,
    ec: curves.Ec = None,
    lod: curves.Lod = False,
    alpha: curves.Alpha = None,
    bounds: Annotated[str | None, _target("Such as 0:1, 0: or none.", "LOW:HIGH")] = None,
    step: Annotated[str | None, _target("1 for counts, or none.", "SIZE")] = None,
    log: Annotated[bool | None, _target("Model its logarithm.", None)] = None,
    censored: Annotated[list[str] | None, _target("Holds < or -1, > or 1.")] = None,
    y_std: Annotated[list[str] | None, _target("Known errors of each target.")] = None,
    robust: Annotated[bool | None, _target("Shrug off wild rows.", None)] = None,
    model: Annotated[Family, _model(f"{', '.join(Family)}.", "KIND")] = _AUTO,
    degree: Annotated[int | None, _model("Polynomial degree (linear).", None)] = None,
    flat: Annotated[bool, _model("Least squares (linear).", None, "--flat")] = False,
    device: Annotated[str | None, _model("Such as cpu or cuda (networks).", "NAME")] = None,
) -> None:
    """Fit a model to a table, save it, and say how good it is."""
    from giveortake._cli.summaries import show_fit

    by, share = curves.shared_by(by, share)
    flags = {
        "formula": formula,
        "y-std": y_std,
        "degree": degree,
        "flat": flat or None,
        "random": random,
        "robust": robust,
        "log": log,
        "group": group,
        "time": time,
        "time-limit": time_limit,
        "words": words,
        "increasing": increasing,
        "decreasing": decreasing,
        "device": device,
        "noise": noise,
        "start": start,
        "fix": fix,
        "limit": limit,
        "share": share,
        "ec": ec,
        "likelihood": likelihood,
        "exposure": exposure,
        "trials": trials,
    }
    given: dict[str, Any] = {flag: value for flag, value in flags.items() if value is not None}
    curves.check_flags(curve, given, model)
    risk = curves.limits_risk(lod, alpha)
    family = "curve" if curve else _family_for(model.value, given)
    if not (target or formula):
        raise ValueError("Name the column to predict, with --target.")
    if by and not (report or curve):
        raise ValueError("--by needs --report, which shows the segments.")
    source = shared.scan(table)
    if random:
        given["random"] = _random_effects(random, source.columns)
    if words:
        no_words = words == ["none"] and "none" not in source.columns
        given["words"] = None if no_words else split_names(words, source.columns)
    if increasing or decreasing:
        given["monotone"] = _orders(increasing or [], decreasing or [], source.columns)
    if curve and (share or random):  # one model of all the curves
        given["by"], by = by, None
    percentages = curves.percentages(ec)
    estimator = curves.curve_estimator(curve, given) if curve else _estimator(family, given, seed)
    estimator.set_params(**_limits(bounds, step))
    reading: dict[str, Any] = {
        "features": split_names(features, source.columns),
        "ignore": split_names(ignore, source.columns),
        "weight": weight,
        "report": report,
        "event": event,
        "ec": percentages,
    }
    targets = split_names(target, source.columns)
    if curve and by:
        if len(targets) > 1:
            raise ValueError("--curve with --by takes one --target.")
        if len(y_std or ()) > 1 or len(censored or ()) > 1:
            raise ValueError("One --target takes one column for --y-std or --censored.")
        reading |= {
            "y_std": y_std and y_std[0],
            "censored": censored and censored[0],
            "groups": group,
        }
        curves.fit_each(shared, estimator, source, targets[0], by, output, risk, reading)
        return
    output = output or Path("model.gt")
    groups: str | list[str] | None = group or time
    if group and time:
        groups = [time, *split_names([group], source.columns)]
    with shared.client() as client:
        gt.fit_table(
            estimator,
            source,
            targets,
            groups=groups,
            y_std=split_names(y_std, source.columns),
            censored=split_names(censored, source.columns),
            output=output,
            by=by,
            alpha=risk,
            client=client,
            **reading,
        )
    show_fit(estimator, risk, percentages)
    say(f"Saved the model as {output}" + (f" and the report as {report}." if report else "."))


def _family_for(model: str, given: dict[str, Any]) -> str:
    """The model that has all the given flags. Some ask for the linear one, if none is named."""
    cause = f"--model {model}"
    if model in ("auto", "linear") and "formula" in given:
        model, cause = "formula", "--formula, which writes (1 | group) and poly(x, 2) itself"
    elif model in ("auto", "linear") and "likelihood" in given:
        model, cause = "formula", "--likelihood, which asks for a formula or a curve"
    elif model == "auto" and (implying := sorted(given.keys() & _LINEAR_ONLY)):
        model, cause = "linear", f"--{implying[0]}, which asks for --model linear"
    for flag in sorted(given.keys() - _ALLOWED.get(model, _FOR_NETWORKS)):
        raise ValueError(f"--{flag} does not go with {cause}.")
    return model


def _estimator(family: str, given: dict[str, Any], seed: int) -> Any:
    passed_on: dict[str, Any] = {
        name: given[name]
        for name in (
            "robust",
            "random",
            "device",
            "likelihood",
            "exposure",
            "trials",
            "words",
            "monotone",
        )
        if name in given
    }
    if family == "auto":
        cv = "time" if "time" in given else None
        scale = {None: "auto", True: "log", False: None}[given.get("log")]
        return gt.AutoRegressor(
            time_limit=given.get("time-limit"),
            target_transform=scale,
            cv=cv,
            random_state=seed,
            **passed_on,
        )
    if given.get("log"):
        passed_on["target_transform"] = "log"
    if family == "formula":
        return gt.FormulaRegressor(given.get("formula", "~ ."), **passed_on)
    if family in ("linear", "map"):
        return gt.BayesianLinearRegressor(
            basis=gt.Polynomial(given["degree"]) if "degree" in given else None,
            prior_precision=0 if "flat" in given else None,
            predictive="map" if family == "map" else "posterior",
            **passed_on,
        )
    if family == "kernel":
        return gt.KernelRegressor(**passed_on)
    return gt.NeuralRegressor(head=family, random_state=seed, **passed_on)


def _limits(bounds: str | None, step: str | None) -> dict[str, Any]:
    """The estimator's options, for those of the two flags that were given."""
    limits: dict[str, Any] = {}
    if bounds is not None:
        limits["bounds"] = None if bounds.lower() == "none" else parse_range("--bounds", bounds)
    if step is not None:
        limits["step"] = None if step.lower() == "none" else parse_number("--step", step)
    return limits


def _random_effects(entries: list[str], columns: list[str]) -> dict[str, list[str]]:
    """From flags such as Subject, plate,sample or Subject:Days,Dose."""
    effects: dict[str, list[str]] = {}
    for entry in entries:
        groups, _, slopes = (entry, "", "") if entry in columns else entry.partition(":")
        for name in split_names([groups], columns):
            effects.setdefault(name, []).extend(split_names([slopes], columns) if slopes else [])
    return effects


def _orders(increasing: list[str], decreasing: list[str], columns: list[str]) -> dict[str, Any]:
    """From flags such as area,rooms or grade=C,B,A."""
    orders: dict[str, Any] = {}
    for sign, entry in [(1, own) for own in increasing] + [(-1, own) for own in decreasing]:
        names, _, listed = (entry, "", "") if entry in columns else entry.partition("=")
        levels = [level.strip() for level in next(csv.reader([listed], skipinitialspace=True), [])]
        for name in split_names([names], columns):
            if find_column(name, columns) in orders:
                raise ValueError(f"--increasing and --decreasing name {name!r} twice.")
            orders[find_column(name, columns)] = levels[::sign] or sign
    return orders
