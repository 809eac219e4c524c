"""What each column of a training table is for."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from sklearn.utils.validation import has_fit_parameter

from giveortake._core.messages import caution, find_column, log, quoted
from giveortake._core.types import Array
from giveortake._data.rows import Rows
from giveortake._data.table import Table, as_table
from giveortake._estimators.base import Regressor
from giveortake._jobs.tables import FLAGS, Outcome
from giveortake._tables.options import as_list
from giveortake._tables.source import Chunk, TableSource, naming

_LEAK_ROWS = 50_000


@dataclass(frozen=True)
class Roles:
    outcome: Outcome
    features: list[str]
    extras: dict[str, str]
    """For an argument of `fit`, its column."""
    wanted: frozenset[str]
    """The features that the user named."""
    takes_flags: bool
    timed: list[str] | None = None
    """The columns of the time and of the series, if the user named the series."""
    ignores_groups: bool = False

    @classmethod
    def of(
        cls,
        model: Any,
        source: TableSource,
        outcome: Outcome,
        features: Sequence[str] | None,
        ignore: Sequence[str],
        given: Mapping[str, str | Sequence[str] | None],
    ) -> Roles:
        def find(names: str | Sequence[str] | None) -> list[str]:
            return [find_column(name, source.columns) for name in as_list(names)]

        extras = {argument: find(name)[0] for argument, name in given.items() if name is not None}
        for argument in extras:
            if not has_fit_parameter(model, argument):
                raise ValueError(f"{type(model).__name__} takes no {argument}.")
        if outcome.target in [*find(features), *extras.values()]:
            raise ValueError(f"The target {outcome.target!r} cannot be an input too.")
        wanted = find(features)
        others = dict(extras)
        forecasts = getattr(model, "cv", None) == "time"
        if forecasts and "groups" in extras and not features:
            wanted = [others.pop("groups")]
        timed = None
        if not isinstance(given.get("groups"), str | None):
            timed = find(given["groups"])
            _check_timed(forecasts, timed, outcome.target, find(ignore))
            wanted = [*wanted, *timed]
        left_out = {*outcome.columns, *find(ignore), *([] if features else others.values())}
        if not features:
            left_out |= _stored_index(source, {*left_out, *wanted})
        named = find(features) or source.columns
        chosen = [name for name in dict.fromkeys(named) if name not in left_out]
        needed = model._inputs_named(source.columns) if isinstance(model, Regressor) else []
        if outcome.target in needed:
            raise ValueError(f"The target {outcome.target!r} cannot be an input too.")
        chosen += [name for name in dict.fromkeys(needed) if name not in chosen]
        chosen += [name for name in dict.fromkeys(timed or ()) if name not in chosen]
        own = model._inputs_among(source.columns, chosen) if isinstance(model, Regressor) else None
        if own is not None:
            _check_named(own, chosen, find(features), {*outcome.columns, *find(ignore)})
            chosen = own
        elif not chosen:
            raise ValueError("No column is left to learn from.")
        numbers = [name for argument, name in extras.items() if argument != "groups"]
        source.expect(dict.fromkeys(numbers, "number"))
        takes_flags = has_fit_parameter(model, "censored")
        ignores_groups = forecasts and extras.get("groups") in find(ignore)
        return cls(outcome, chosen, extras, frozenset(wanted), takes_flags, timed, ignores_groups)

    @property
    def target(self) -> str:
        return self.outcome.target

    def read(self, chunk: Chunk) -> tuple[pl.DataFrame, Array]:
        """The rows that have a target, and their positions in the whole table."""
        frame, positions = self.outcome.read(chunk, [*self.features, *self.extras.values()])

        def refuse(bad: pl.Series, name: str, problem: str) -> None:
            if bad.any():
                at = bad.arg_true()[0]
                row = chunk.rows[positions[at] - chunk.start]
                cell = frame[name][at] or "zero or a gap"
                raise ValueError(f"{chunk.file}: Row {row}, column {name!r}: {cell} {problem}.")

        for argument, name in self.extras.items():
            refuse(_unusable(frame[name], argument), name, f"cannot serve as {argument}")
        if not self.takes_flags:
            refuse(frame[FLAGS] != 0, self.target, "is only a limit, which this model cannot use")
        return frame, positions

    def inputs(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([frame[name] for name in self.features])

    def table(self, frame: pl.DataFrame) -> Table:
        if not self.features:
            return Table([], [], [], len(frame), named=True)
        return replace(as_table(self.inputs(frame), min_rows=0), wanted=self.wanted)

    def arguments(self, frame: pl.DataFrame) -> dict[str, Any]:
        """For `fit`, beside X and y."""
        arguments: dict[str, Any] = {key: frame[name] for key, name in self.extras.items()}
        if self.timed:
            arguments["groups"] = self.timed
        elif self.ignores_groups:  # with a name, the times would become an input after all
            arguments["groups"] = arguments["groups"].alias("")
        return arguments | {"censored": frame[FLAGS]} if frame[FLAGS].abs().sum() else arguments

    def rows(self, chunk: Chunk) -> Rows:
        frame, positions = self.read(chunk)
        weights = frame[self.extras["sample_weight"]] if self.extras else None
        with naming(chunk.file):
            y = frame[self.target]
            return Rows.of(self.table(frame), y, weights, positions, 0, frame[FLAGS])

    def warn_of_leaks(self, frame: pl.DataFrame) -> None:
        """A column that all but equals the target is usually a copy of it, absent in real use."""
        frame = frame[:_LEAK_ROWS]
        target = frame[self.target].cast(pl.Float64).to_numpy()
        for name in (name for name in self.features if frame[name].dtype.is_numeric()):
            values = frame[name].cast(pl.Float64).to_numpy()
            present = np.isfinite(values)
            x, y = values[present], target[present]
            if len(x) < 5 or not (x.std() and y.std()):
                continue
            # By itself, an input on a perfect line is a calibration and no leak.
            rescaled = len(self.features) > 1 and abs(np.corrcoef(x, y)[0, 1]) > 0.9999
            bulk = np.clip(y, *np.quantile(y, [0.05, 0.95], method="nearest"))  # less any −999
            if rescaled or np.quantile(np.abs(x - y), 0.9) < 0.05 * (bulk.std() or y.std()):
                caution(
                    f"Column {name!r} all but equals the target {self.target!r}. If it will not "
                    "be known when you predict, leave it out with --ignore.",
                    stacklevel=3,
                )


def _check_timed(forecasts: bool, names: list[str], target: str, ignored: list[str]) -> None:
    if not forecasts:
        raise ValueError('groups lists columns only for cv="time": the time, and then the series.')
    for name in set(names) & {target, *ignored}:
        role = "the target" if name == target else "ignored"
        raise ValueError(f"Column {name!r} cannot give the time or the series, and be {role}.")


def _check_named(named: list[str], offered: list[str], asked: list[str], barred: set[str]) -> None:
    """Of a model whose options have `named` its inputs."""
    for name in barred.intersection(named):
        raise ValueError(f"Column {name!r} is in the formula, so it cannot be a target or ignored.")
    if unused := [name for name in offered if name not in named]:
        level = logging.WARNING if asked else logging.INFO
        log.log(level, "The formula does not use %s.", quoted(unused))


def _stored_index(source: TableSource, spoken_for: set[str]) -> set[str]:
    """The index that pandas or Dask kept in a Parquet file: row labels, and no measurement."""
    names = [name for name in source.index_columns if name not in spoken_for]
    if names:
        log.info("The stored index %s is left out. To use it, give --features.", quoted(names))
    return set(names)


def _unusable(values: pl.Series, argument: str) -> pl.Series:
    if argument == "groups":
        return values.is_null()
    if argument == "y_std":  # a blank error takes the typical one
        return (values.cast(pl.Float64) <= 0).fill_null(False)
    return (values.cast(pl.Float64) < 0).fill_null(True)
