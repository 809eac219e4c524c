"""A formula's columns that only repeat earlier ones: of an empty cell, or of confounded terms."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array
from giveortake._families.linear.study import Study
from giveortake._inference.spectrum import EPSILON
from giveortake._inference.summary import triangle
from giveortake._model.design import Design

# Of a column's own length. Less than this, beside the columns before it, is rounding.
_LEAST_NEW = 1e-9
# In standard deviations of y: how far a cell without rows may lie from what the others suggest.
_REACH = 2.0


def without_aliases(study: Study) -> Study:
    """Of columns that repeat each other, the first are kept."""
    summary, basis = study.summary, study.design.formula
    assert basis is not None
    free = np.flatnonzero([column.used for column in basis.columns])
    has_intercept = study.prior.intercept != "none"
    level = np.sqrt(summary.mass) * summary.mean[free]
    matrix = np.vstack([summary.factor[:, free], level * (not has_intercept)])
    lengths = np.linalg.norm(matrix, axis=0)
    new = _adding(matrix, _LEAST_NEW * lengths + 16 * EPSILON * np.abs(level))
    if summary.count <= has_intercept + new.sum() and not (study.errors or study.target.rate):
        raise ValueError(
            f"The formula's {has_intercept + new.sum()} coefficient(s) use up all rows "
            f"(n_samples = {summary.count:g}), and nothing is left to measure the noise. Leave out "
            "the highest interaction or a column that differs in every row, or add replicates."
        )
    if new.all():
        return study
    kept, aliased = free[new], free[~new]
    shares = np.linalg.lstsq(matrix[:, new] / lengths[new], matrix[:, ~new])[0] / lengths[new, None]
    aliases = np.zeros((1 + basis.width, len(aliased)))
    aliases[1 + kept], aliases[1 + aliased] = -shares, np.eye(len(aliased))
    aliases[0] = -summary.mean[:-1] @ aliases[1:] * has_intercept
    constant = lengths[~new] <= 16 * EPSILON * np.abs(level[~new])
    sizes = np.where(constant, np.abs(level[~new]), lengths[~new]) / np.sqrt(summary.mass)
    aliases /= np.where(sizes > 0, sizes, 1.0)
    _announce(
        [column.name for column in basis.columns],
        aliased,
        shares * lengths[new, None],
        kept,
        constant,
    )
    reach = _REACH * float(np.linalg.norm(summary.factor[:, -1]) / np.sqrt(summary.mass))
    basis = basis.without(aliased, aliases, reach)
    columns = np.delete(np.arange(len(summary.mean)), aliased)
    summary = replace(summary, mean=summary.mean[columns], factor=summary.factor[:, columns])
    return replace(study, design=Design.of_formula(basis, study.encoding), summary=summary)


def _adding(matrix: Array, floors: Array) -> Array:
    """Which columns add more than their floor to those before them."""
    if len(matrix) >= len(floors) and (
        not len(floors) or np.all(np.abs(triangle(matrix).diagonal()) > floors)
    ):
        return np.ones(len(floors), bool)
    new, spanned = np.zeros(len(floors), bool), np.zeros((min(matrix.shape), len(matrix)))
    for at, column in enumerate(matrix.T):
        before = spanned[: new.sum()]
        for _ in range(2):  # once leaves the rounding of nearly parallel columns
            column = column - (before @ column) @ before
        if (length := np.linalg.norm(column)) > floors[at]:
            spanned[len(before)], new[at] = column / length, True
    return new


def _announce(names: list[str], aliased: Array, parts: Array, kept: Array, constant: Array) -> None:
    """`parts` says how much of each kept column each aliased one holds."""
    if constant.any():
        log.warning(
            "The rows say nothing of %s: a cell is empty, or a column is constant. It gets no "
            "coefficient, and neither does a comparison that needs it get an estimate.",
            quoted((names[at] for at in aliased[constant]), 4),
        )
    if not constant.all():
        parts = np.abs(parts[:, ~constant])
        others = kept[np.any(parts > 1e-6 * parts.max(0), axis=1)]
        log.warning(
            "The rows cannot tell %s from %s: the terms are aliased, or a cell is empty. The "
            "latter's coefficients include the former's effect.",
            *(quoted((names[at] for at in own), 4) for own in (aliased[~constant], others)),
        )
