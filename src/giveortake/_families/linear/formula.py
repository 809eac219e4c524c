"""From a formula and the rows, to a linear model's encoding, design and random terms."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array
from giveortake._data.cells import Labels, as_labels
from giveortake._data.columns import Column, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._data.passes import encoded
from giveortake._data.rows import Data, Rows, Sample, first_part, fit_encoding
from giveortake._families.linear.study import basis_sample
from giveortake._model.design import Design
from giveortake._model.formula import RandomPart, Terms, Variable, label_of, read_terms
from giveortake._model.formula_basis import FormulaBasis
from giveortake._model.groups import RandomTerm
from giveortake._model.variables import Factor, Quantity, expanded, settled
from giveortake._targets.rate import Rate, without_empty

Known = Mapping[Variable, Factor | Quantity]

_LABEL_NAME = re.compile(
    r"(?i)(block|rep(licate)?|batch|lot|plate|site|subject|group|treatment|operator)[\W_]*(id|no)?"
)


class Prepared(NamedTuple):
    data: Data
    """The rows that have all its inputs, with only those columns."""
    encoding: Encoding
    design: Design
    random: list[RandomTerm]
    intercept: bool
    n_skipped: int
    rate: Rate | None


def prepare(
    text: str, data: Data, spoken_for: Collection[str], subject: str | None, rate: Rate | None
) -> Prepared:
    """A dot leaves out the columns that are `spoken_for`. A `subject` gets an intercept."""
    table, size = first_part(data).table, [rate.name] if rate and rate.name else []

    def read(others: Collection[str]) -> Terms:
        terms = read_terms(text, table.names, [*spoken_for, *size, *others, subject or ""])
        if subject is not None and subject not in terms.groups:
            terms.random.append(RandomPart((subject,), True, [], True))
        return terms

    terms, named = read(()), frozenset(read(table.names).inputs)
    used = {*terms.inputs, *terms.groups, *size}
    if table.named and (unused := [n for n in table.names if n not in {*used, *spoken_for}]):
        log.info("The formula does not use %s.", quoted(unused))
    kinds = dict(zip(table.names, table.kinds, strict=True))
    as_levels = _as_levels(terms, kinds)
    data = data.map(partial(_selected, used, as_levels, named))
    data, n_empty = without_empty(data, rate)
    encoding = fit_encoding(data, compact=False, groupings=terms.groups)
    ignored = {column.name: column for column in encoding.columns if column.ignored}
    for name in ignored.keys() & {*named, *terms.groups}:
        raise ValueError(f"The formula needs {name!r}, which is {ignored[name].describe()}.")
    terms, n_given = read(ignored), encoding.n_rows
    needed = {*terms.inputs, *terms.groups}
    if gaps := [own.name for own in encoding.columns if own.name in needed and _has_gaps(own)]:
        data = data.map(partial(_complete, gaps))
        if isinstance(data, Rows) and not len(data.y):
            raise ValueError(f"Every row has a gap in one of {quoted(gaps)}.")
        encoding = fit_encoding(data, compact=False, groupings=terms.groups)
        log.warning(
            "Skipped %s row(s) with a gap in %s.", f"{n_given - encoding.n_rows:,}", quoted(gaps)
        )
    columns = [
        _as_term(own, kinds[own.name]) if own.name in terms.inputs else own
        for own in encoding.columns
    ]
    encoding = replace(encoding, columns=columns)
    if rate:
        rate, encoding = rate.placed(encoding, also_input=rate.name in terms.inputs)
    for own in encoding.numbers:
        is_count = (
            own.kind == "number"
            and own.low in (0, 1)
            and own.high % 1 == 0
            and own.high > own.low + 1
        )
        if is_count and own.name in terms.inputs and _LABEL_NAME.fullmatch(own.name):
            log.warning(
                "%r is fitted as a quantity. If its numbers are names, write C(%s) or (1 | %s).",
                *[own.name] * 3,
            )
    known = _variables(terms, data, encoding)
    intercept = terms.intercept is not False
    basis = FormulaBasis.of([(intercept, terms.fixed)], known)
    if not (intercept or basis.width):
        raise ValueError("The formula has no fixed term. Write y ~ 1 for the mean alone.")
    design, random = Design.of_formula(basis, encoding), _random_terms(terms, known)
    return Prepared(
        data, encoding, design, random, intercept, n_empty + n_given - encoding.n_rows, rate
    )


def _as_levels(terms: Terms, kinds: Mapping[str, str]) -> set[str]:
    """The columns in `C()`."""
    names = {own.columns[0][1] for own in terms.variables if own.form == "factor"}
    for name in terms.inputs:
        if kinds[name] == "date" and name in {*names, *terms.groups}:
            raise ValueError(
                f"{name!r} holds dates. For a level for each day, read it as text, with --text."
            )
    return names


def _selected(used: set[str], as_levels: set[str], named: frozenset[str], rows: Rows) -> Rows:
    """Without names, new rows are matched by position, so every column stays."""
    table = rows.table
    if table.named:
        table = table.only([at for at, name in enumerate(table.names) if name in used])
    kinds, columns = list(table.kinds), list(table.columns)
    for at in map(table.names.index, as_levels):
        kinds[at], columns[at] = "text", as_labels(kinds[at], columns[at])
    matrix = None if as_levels else table.matrix
    return replace(
        rows, table=replace(table, kinds=kinds, columns=columns, matrix=matrix, wanted=named)
    )


def _has_gaps(column: Column) -> bool:
    return column.levels[-1] is None if isinstance(column, TextColumn) else column.gaps > 0


def _complete(names: list[str], rows: Rows) -> Rows:
    def present(values: Array | Labels) -> Array:
        if isinstance(values, Labels):
            return np.array([level is not None for level in values.levels])[values.codes]
        return ~np.isnan(values)

    columns = [rows.table.columns[rows.table.names.index(name)] for name in names]
    return rows.take(np.flatnonzero(np.all(list(map(present, columns)), axis=0)))


def _as_term(column: Column, kind: str) -> Column:
    """One that names groups has no flags until it is a term too."""
    if not isinstance(column, TextColumn):
        return column
    stored_as = "number" if kind == "empty" else kind
    return replace(column, flagged=np.arange(len(column.levels)), stored_as=stored_as)


def _variables(terms: Terms, data: Data, encoding: Encoding) -> Known:
    @cache
    def sample() -> Sample:
        return encoded(basis_sample(data, encoding), encoding)

    known: dict[Variable, Factor | Quantity] = {}
    for variable in terms.variables:
        known[variable] = own = settled(variable, encoding)
        if isinstance(own, Quantity) and variable.form in ("scale", "poly", "raw", "smooth"):
            known[variable] = expanded(own, variable, sample())
        elif isinstance(own, Factor) and len(own.levels) == 1:
            log.warning(
                "%r has only the level %r, so it can explain nothing.", own.label, *own.levels
            )
    return known


def _random_terms(terms: Terms, known: Known) -> list[RandomTerm]:
    """Brackets with the same groups make one term, in which they do not correlate."""
    by_groups: dict[frozenset[str], list[RandomPart]] = {}
    for own in terms.random:
        by_groups.setdefault(frozenset(own.groups), []).append(own)
    found = []
    for groups, parts in by_groups.items():
        parts.sort(key=lambda own: not own.intercept)
        _check_random(groups, parts, terms, known)
        blocks: list[int] = []
        for own in parts:
            width = own.intercept + FormulaBasis.of([(own.intercept, own.terms)], known).width
            blocks += [len(blocks) + at * (not own.correlated) for at in range(width)]
        basis = FormulaBasis.of([(own.intercept, own.terms) for own in parts], known)
        term = RandomTerm(parts[0].groups, settled=True, intercept=parts[0].intercept)
        found.append(term._replace(basis=basis, blocks=tuple(blocks)) if basis.width else term)
    return found


def _check_random(
    groups: frozenset[str], parts: list[RandomPart], terms: Terms, known: Known
) -> None:
    name = ":".join(parts[0].groups)
    varying = [label_of(term) for own in parts for term in own.terms]
    varying += ["the intercept"] * sum(own.intercept for own in parts)
    for twice in (label for label in varying if varying.count(label) > 1):
        raise ValueError(
            f"In the formula, {twice} varies by {name} twice. For an intercept and a slope that "
            f"do not correlate, write (x || {name})."
        )
    for term in terms.fixed if parts[0].intercept else ():
        if all(isinstance(known[own], Factor) for own in term) and groups <= {
            own.label for own in term
        }:
            raise ValueError(
                f"The fixed term {label_of(term)} already gives each {name} a mean of its own, so "
                f"nothing is left for (1 | {name}). Keep one of the two."
            )
