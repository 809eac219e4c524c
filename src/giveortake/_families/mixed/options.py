"""What the option `random` asks for, and whether the rows can bear it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise, permutations
from typing import Any

import numpy as np

from giveortake._core import limits
from giveortake._core.messages import find_column, fold, log
from giveortake._data.columns import TextColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import HELD_OUT_ROWS, Data, draw_sample, first_part, fit_encoding
from giveortake._model.groups import Layout, RandomTerm

# A few arrays of this many values are alive at once: about 2 GB.
_MOST_VALUES = 50_000_000
# A letter, or a number with at most a word before it, only counts things within their group.
_SERIAL_LABEL = re.compile(r"\w|\D*\d+|[IVX]+")
# More labels than this, in every outer group, are no treatments.
_MOST_TREATMENTS = 12
# Log evidence that another reading must gain, and that a further term must: odds of 20 to 1.
_MARGIN = 3.0
# Combinations with fewer rows than this, on average, cannot be told from the noise.
_LEAST_ROWS = 1.5


def encode_groups(
    data: Data, random: Any, subject: str | None, compact: bool
) -> tuple[Encoding, list[RandomTerm], list[str]]:
    """The encoding, the random terms, and the columns that only name groups.

    A `subject` gets an intercept, unless `random` gives it more.
    """
    terms = [] if random is None else read_terms(random, first_part(data).table.names)
    if subject is not None and subject not in grouping_columns(terms):
        terms.append(RandomTerm((subject,), settled=True))
    names = grouping_columns(terms)
    encoding = fit_encoding(data, compact, groupings=names)
    for column in encoding.groupings:
        if column.levels[-1] is None:
            raise ValueError(
                f"The column {column.name!r} of random is empty in {column.counts[-1]:g} row(s). "
                "Give each of them its group, or a label of its own."
            )
    fixed = _treatments(data, encoding, terms)
    columns = [
        replace(own, flagged=np.arange(len(own.levels)))
        if isinstance(own, TextColumn) and own.name in fixed
        else own
        for own in encoding.columns
    ]
    return replace(encoding, columns=columns), terms, [name for name in names if name not in fixed]


def check_layout(layout: Layout, n_rows: float, n_dense: int, noise_given: bool) -> None:
    for grouping in layout.groupings:
        n_groups = len(grouping.keys)
        if n_groups < 2:
            raise ValueError(f"random needs two groups or more, but {grouping.name!r} has one.")
        if n_groups >= n_rows and not noise_given:
            raise ValueError(
                f"Each row has a {grouping.name!r} of its own, so random cannot tell the groups' "
                f"effects from the noise (n_samples = {n_groups})."
            )
    for inner, outer in pairwise(layout.chain):
        if len(inner.keys) == len(outer.keys):
            raise ValueError(
                f"In random, {inner.name!r} and {outer.name!r} group the rows alike. Keep one."
            )
    n_common = layout.n_crossed + n_dense
    n_chain = len(layout.chain[0].keys) * sum(grouping.width for grouping in layout.chain)
    limits.check_limit(
        "pairs of a random effect with a crossed or fixed one",
        (n_chain + n_common) * n_common,
        _MOST_VALUES,
        "Name fewer columns in random, or write nested ones as 'outer/inner'.",
    )


def _treatments(data: Data, encoding: Encoding, terms: list[RandomTerm]) -> list[str]:
    """The nested columns that also stay fixed terms, as the varieties of a split plot must."""
    columns, found = {column.name: column for column in encoding.groupings}, []
    for term in terms:
        inner = columns[term.columns[-1]]
        by_itself = any(other.columns[0] == inner.name for other in terms)
        if by_itself or len(inner.levels) > _MOST_TREATMENTS:
            continue
        cells = draw_sample(data, encoding, HELD_OUT_ROWS / encoding.n_rows).cells
        combinations = np.unique(cells[:, list(map(encoding.names.index, term.columns))], axis=0)
        if np.bincount(combinations[:, -1].astype(int)).min() < 2:
            continue
        if all(_SERIAL_LABEL.fullmatch(level or "") for level in inner.levels):
            log.info(
                "The labels of %r are taken to mean nothing across groups. If they are treatments, "
                "give a copy of the column as well.",
                inner.name,
            )
        else:
            found.append(inner.name)
            log.info(
                "The levels of %r recur across groups, so it stays a fixed term too. Write %r to "
                "make it only random.",
                *(inner.name, f"{term.name}+{inner.name}"),
            )
    return found


def read_terms(random: Any, names: list[str]) -> list[RandomTerm]:
    """ "A/B" nests B in A, and "A+B" crosses the two. A whole number is a column's position."""
    if isinstance(random, Mapping):
        entries = list(random.items())
    else:
        entries = [(entry, ()) for entry in _listed(random)]
    terms: dict[tuple[str, ...], RandomTerm] = {}
    for entry, slopes in entries:
        own = [_column(slope, names) for slope in _listed(slopes)]
        paths = _paths(entry, names)
        for path in paths:
            earlier = terms.get(path, RandomTerm(path))
            joined = tuple(dict.fromkeys([*earlier.slopes, *own]))
            terms[path] = RandomTerm(path, joined, earlier.settled or len(paths) > 1)
    if not terms:
        raise ValueError("random names no column. Give None for a model without random effects.")
    grouping = set(grouping_columns(list(terms.values())))
    for term in terms.values():
        for slope in grouping.intersection(term.slopes):
            raise ValueError(f"In random, {slope!r} cannot both name groups and have a slope.")
    return list(terms.values())


def grouping_columns(terms: list[RandomTerm]) -> list[str]:
    return list(dict.fromkeys(column for term in terms for column in term.columns))


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _paths(entry: Any, names: list[str]) -> list[tuple[str, ...]]:
    if not isinstance(entry, str) or fold(entry) in map(fold, names):
        return [(_column(entry, names),)]
    if "+" in entry:
        return [path for part in entry.split("+") for path in _paths(part.strip(), names)]
    chain = [_column(part.strip(), names) for part in entry.split("/")]
    return [tuple(chain[: depth + 1]) for depth in range(len(chain))]


def _column(entry: Any, names: list[str]) -> str:
    if isinstance(entry, str):
        return find_column(entry, names)
    if isinstance(entry, int) and not isinstance(entry, bool) and 0 <= entry < len(names):
        return names[entry]
    raise ValueError(
        "random takes a column of X, a list of columns, or a dict from each to the columns whose "
        f"slopes vary; got {entry!r}."
    )


def choose_nesting(
    terms: list[RandomTerm],
    lay_out: Callable[[list[RandomTerm]], Layout],
    log_evidence: Callable[[Layout], float],
    n_rows: float,
) -> Layout:
    """Casks a, b and c of each batch look just like three crossed operators: ask the evidence."""
    given, layout = terms, lay_out(terms)
    while others := list(_readings(terms, lay_out, layout, n_rows)):
        layouts = [lay_out(other) for other in others]
        scores = [log_evidence(own) - _MARGIN * len(own.groupings) for own in layouts]
        if max(scores) <= log_evidence(layout) - _MARGIN * (len(terms) - 1):
            break
        terms, layout = others[scores.index(max(scores))], layouts[scores.index(max(scores))]
    if terms != given:
        log.info(
            "A label's effect differs from group to group, so the random effects are those of "
            "%s. Write %r to cross the columns.",
            ", ".join(term.name for term in terms),
            "+".join(term.name for term in given),
        )
    return layout


def _readings(
    terms: list[RandomTerm],
    lay_out: Callable[[list[RandomTerm]], Layout],
    layout: Layout,
    n_rows: float,
) -> Iterator[list[RandomTerm]]:
    """For each crossed pair: the one nested in the other, and both beside their combinations."""
    sizes = {grouping.name: len(grouping.keys) for grouping in layout.groupings}
    for outer, inner in permutations(terms, 2):
        if inner.settled or len(inner.columns) > 1 or inner.columns[0] in outer.columns:
            continue
        nested = RandomTerm(outer.columns + inner.columns, inner.slopes, settled=True)
        size = len(lay_out([nested]).chain[0].keys)
        if size in sizes.values() or n_rows < _LEAST_ROWS * size:
            continue
        yield [nested if term is inner else term for term in terms]
        if terms.index(outer) < terms.index(inner):
            yield [*terms, nested._replace(slopes=())]
