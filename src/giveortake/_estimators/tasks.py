"""From the arguments of `fit` to the task that the families are given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from giveortake._core.messages import check_choice, find_column, log
from giveortake._core.types import Array
from giveortake._data.cells import as_labels, read_column
from giveortake._data.encoding import Encoding
from giveortake._data.folds import ranks, row_groups
from giveortake._data.notices import hint_at_subjects, names_subjects
from giveortake._data.rows import Data, Rows, in_memory
from giveortake._data.training import TrainingSet
from giveortake._families.family import Task
from giveortake._targets.limits import given_links
from giveortake._targets.links import Link, Log
from giveortake._targets.target import Target, check_rows


def check_target(data: Data, links: Sequence[Link]) -> None:
    if links:
        data.reduce(lambda rows: check_rows(links, rows), lambda *_: None)


def given_task(
    model: Any,
    data: Data,
    rows: TrainingSet,
    encoding: Encoding,
    rng: np.random.Generator,
    scale: Sequence[Link] = (),
) -> Task:
    """With the bounds and the step that the estimator's options name."""
    links = [*given_links(model.bounds, model.step, rows.y[rows.censored == 0]), *scale]
    check_target(data, links)
    return Task(rows, Target.fit(links, rows.y, rows.weights, rows.censored), encoding, rng)


def group_values(data: Data, groups: Any) -> Any:
    """`groups` itself or, if it is the name of a column of X, a value for each row given."""
    if not isinstance(groups, str):
        return groups
    rows = in_memory(data)
    column = rows.table.series(rows.table.names.index(find_column(groups, rows.table.names)))
    # Rows of weight zero are gone: any value serves in their places.
    places = np.minimum(np.searchsorted(rows.positions, np.arange(rows.n_given)), len(column) - 1)
    return column.gather(places)


def with_subjects(data: Data, groups: Any) -> tuple[Rows, str | None]:
    """The rows with a column that names each one's group, and that column's name.

    It is a column of X that groups the rows as `groups` does, or else `groups` itself, if it has
    a name by which new rows can give it. Without either, every new row is of a new group.
    """
    rows, values = in_memory(data), row_groups(data, groups)
    assert values is not None
    table, codes = rows.table, ranks(values)
    name = getattr(groups, "name", None)
    for other in sorted(table.names, key=lambda other: other != name):
        index = table.names.index(other)
        own = as_labels(table.kinds[index], table.columns[index])
        same_labels = table.kinds[index] == "text" or np.array_equal(table.columns[index], values)
        if same_labels and _same_groups(own.codes, codes):
            if table.kinds[index] != "text" and _is_quantity(rows, index, codes):
                log.info(
                    "Column %r stays a quantity, held out by value. --text makes it a label.", other
                )
                return rows, None
            return rows, other
    if not (table.named and isinstance(name, str) and name) or name in table.names:
        return rows, None
    kind, labels = read_column(groups)
    return replace(rows, table=table.with_column(name, kind, labels[rows.positions])), name


def with_group_column(data: Data, groups: Any, hint: bool) -> tuple[Data, str | None, int | None]:
    """For a model that gives each subject an intercept: the rows with a column that names their
    subjects, its name, and how many columns X had. Without `groups` it may `hint` at subjects."""
    if groups is None:
        if hint and isinstance(data, Rows):
            hint_at_subjects(data.table)
        return data, None, None
    width, groups = len(in_memory(data).table.names), group_values(data, groups)
    rows, name = with_subjects(data, groups)
    if name is None:  # new rows cannot give it, and so are all of new subjects
        name = "group"
        while name in rows.table.names:
            name += "_"
        kind, labels = read_column(groups)
        rows = replace(rows, table=rows.table.with_column(name, kind, labels[rows.positions]))
    return rows, name, width


def given_scale(target_transform: Any) -> list[Link]:
    check_choice("target_transform", target_transform, (None, "log"))
    return [Log(0.0)] if target_transform else []


def _is_quantity(rows: Rows, index: int, codes: Array) -> bool:
    """Whether the numbers that group the rows are a dose or a year, and no subjects' labels."""
    table = rows.table
    if table.kinds[index] == "date" or len(table.names) == 1 or np.any(table.columns[index] % 1):
        return True
    if names_subjects(table.names[index]):
        return False
    # Neighbouring labels say nothing of each other: von Neumann's ratio is then 1 ± 1/√groups.
    means = np.bincount(codes, rows.y) / np.bincount(codes)
    limit = max(1 - 2.5 / np.sqrt(len(means)), 0.25)
    return len(means) > 3 and bool(np.mean(np.diff(means) ** 2) < limit * 2 * means.var(ddof=1))


def _same_groups(first: Array, second: Array) -> bool:
    n_pairs = len(np.unique(first * (second.max() + 1) + second))
    return n_pairs == len(np.unique(first)) == second.max() + 1


def all_outcomes(data: Data, rows: TrainingSet) -> tuple[Array, Array]:
    """Every y with its flag or, of more rows than fit in memory, the sample and each part's most
    telling values: an inferred bound or step must hold for all of them."""
    if rows.n_rows == len(rows.y):
        return rows.y, rows.censored

    def telling(part: Rows) -> Array:
        ordinary = part.y if part.censored is None else part.y[part.censored == 0]
        return np.unique(ordinary)

    def merged(first: Array, second: Array) -> Array:
        values = np.union1d(first, second)
        if len(values) <= 100:
            return values
        return np.unique(values.take([0, int(np.argmax(values % 1)), -1]))

    extra = np.setdiff1d(merged(data.reduce(telling, merged), np.zeros(0)), rows.y)
    return np.append(rows.y, extra), np.append(rows.censored, np.zeros(len(extra), np.int8))


def positions_of_wild(data: Data, rows: TrainingSet, wild: Array) -> Array:
    """The positions of the wild rows, and of any with the same impossible target: their copies,
    or rows that are not in memory."""
    tame = np.delete(rows.y, wild)
    y = rows.y[wild]
    beyond = y[(y < tame.min()) | (y > tame.max())]
    others: Array = data.reduce(lambda part: part.positions[np.isin(part.y, beyond)], np.append)
    return np.union1d(rows.positions[wild], others)
