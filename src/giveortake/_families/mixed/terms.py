"""What the option `random` asks for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from giveortake._core.messages import find_column, fold


class Term(NamedTuple):
    """One way to group the rows, with an intercept and perhaps slopes for each group."""

    columns: tuple[str, ...]
    """Outermost first. Rows are of one group if they agree in all of them."""
    slopes: tuple[str, ...] = ()
    settled: bool = False
    """Whether the user said how it relates to the others."""

    @property
    def name(self) -> str:
        return "/".join(self.columns)


def read_terms(random: Any, names: list[str]) -> list[Term]:
    """ "A/B" nests B in A, and "A+B" crosses the two. A whole number is a column's position."""
    if isinstance(random, Mapping):
        entries = list(random.items())
    else:
        entries = [(entry, ()) for entry in _listed(random)]
    terms: dict[tuple[str, ...], Term] = {}
    for entry, slopes in entries:
        own = [_column(slope, names) for slope in _listed(slopes)]
        paths = _paths(entry, names)
        for path in paths:
            earlier = terms.get(path, Term(path))
            joined = tuple(dict.fromkeys([*earlier.slopes, *own]))
            terms[path] = Term(path, joined, earlier.settled or len(paths) > 1)
    if not terms:
        raise ValueError("random names no column. Give None for a model without random effects.")
    grouping = set(grouping_columns(list(terms.values())))
    for term in terms.values():
        for slope in grouping.intersection(term.slopes):
            raise ValueError(f"In random, {slope!r} cannot both name groups and have a slope.")
    return list(terms.values())


def grouping_columns(terms: list[Term]) -> list[str]:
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
