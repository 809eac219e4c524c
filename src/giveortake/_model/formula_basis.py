"""The columns of a formula's terms: products of its variables' columns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np

from giveortake._core import limits
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import Feature
from giveortake._model.formula import Product, Variable, label_of
from giveortake._model.variables import Factor, Quantity, Smooth

BEND = " (bend)"
"""The suffix of a smooth's penalised columns, which are fitted and not reported."""
# In the usual sizes of a column that was left out. A smaller departure is rounding.
_DEPARTURE = 1e-6

Piece = list[tuple[int, bool]]
"""Variables to multiply, by position, each with whether a factor keeps its reference level."""


@record("formula basis")
@dataclass(frozen=True, eq=False)
class FormulaBasis:
    variables: list[Factor | Quantity]
    pieces: list[Piece]
    owners: list[str]
    """The term that each piece is of."""
    terms: dict[str, list[int]]
    """Each term's variables."""
    kept: Array | None = None
    """Which columns are fitted, if some only repeat the others on the training rows."""
    aliases: Array | None = None
    """Shape (1 + all columns, those left out): sums that are zero on every training row."""
    reach: float = 0.0
    """How far y may move for each unit of such a sum."""

    @classmethod
    def of(
        cls, sums: list[tuple[bool, list[Product]]], known: Mapping[Variable, Factor | Quantity]
    ) -> FormulaBasis:
        """Of some sums of terms side by side, each with whether it has an intercept."""
        used = list(dict.fromkeys(own for _, terms in sums for term in terms for own in term))
        variables = [known[own] for own in used]
        factors = {at for at, own in enumerate(variables) if isinstance(own, Factor)}
        pieces, owners = [], []
        members: dict[str, list[int]] = {}
        for intercept, terms in sums:
            covered: set[frozenset[int]] = {frozenset()} if intercept else set()
            for term in terms:
                if sum(own.form == "smooth" for own in term) > 1:
                    raise ValueError(f"{label_of(term)} multiplies two smooths. Add them instead.")
                label, places = label_of(term), list(map(used.index, term))
                if members.get(label, places) != places:  # as in x + C(x)
                    label += " (levels)" if factors.intersection(places) else " (number)"
                members[label] = places
                for piece in _coded(places, factors, covered):
                    pieces.append(piece)
                    owners.append(label)
        basis = cls(variables, pieces, owners, members)
        advice = "Leave out an interaction, or write a factor of many levels as (1 | factor)."
        limits.check_limit("columns in the formula", basis.width, limits.BASIS_COLUMNS, advice)
        return basis

    @cached_property
    def width(self) -> int:
        """Of all columns, those left out too."""
        return sum(math.prod(map(len, self._names(piece))) for piece in self.pieces)

    def transform(self, features: Array) -> Array:
        whole = self._whole(features)
        return whole if self.kept is None else whole[:, self.kept]

    def departures(self, features: Array) -> Array:
        """How far each row lies along each direction that the training rows leave open."""
        if self.aliases is None:
            return np.zeros((len(features), 0))
        return self.aliases[0] + self._whole(features) @ self.aliases[1:]

    def is_defined(self, features: Array) -> Array:
        values = [own.values(features) for own in self.variables if isinstance(own, Quantity)]
        return np.asarray(np.isfinite([np.zeros(len(features)), *values]).all(0))

    @cached_property
    def columns(self) -> list[Feature]:
        return [
            Feature(name, BEND, used=False) if bends else Feature(name, "")
            for name, _, bends in self._described
        ]

    def columns_of(self, term: str, bends: bool | None = None) -> Array:
        """Positions among the fitted columns: all, or only those that are `bends` or are not."""
        chosen = [own == term and bends in (None, bent) for _, own, bent in self._described]
        return np.flatnonzero(chosen)

    def containing(self, term: str) -> list[str]:
        """The interactions that it is a part of."""
        own = set(self.terms[term])
        return [other for other, members in self.terms.items() if own < set(members)]

    def without(self, aliased: Array, aliases: Array, reach: float) -> FormulaBasis:
        kept = np.delete(np.arange(self.width), aliased)
        return replace(self, kept=kept, aliases=aliases, reach=reach)

    @cached_property
    def _described(self) -> list[tuple[str, str, bool]]:
        """For each fitted column: its name, its term, and whether it is a smooth's bend."""
        found = []
        for piece, owner in zip(self.pieces, self.owners, strict=True):
            smooth = [_is_smooth(self.variables[at]) for at, _ in piece]
            for parts in product(*map(enumerate, self._names(piece))):
                bends = any(own and index for own, (index, _) in zip(smooth, parts, strict=True))
                found.append((":".join(name for _, name in parts), owner, bends))
        return found if self.kept is None else [found[at] for at in self.kept]

    def _names(self, piece: Piece) -> list[list[str]]:
        return [self.variables[at].names[not full :] for at, full in piece]

    def _whole(self, features: Array) -> Array:
        each = [variable.columns(features) for variable in self.variables]
        whole, start = np.empty((len(features), self.width), order="F"), 0
        for piece in self.pieces:
            block, *others = (each[at][:, not full :] for at, full in piece)
            for other in others:
                size = block.shape[1] * other.shape[1]
                block = (block[:, :, None] * other[:, None]).reshape(len(features), size)
            whole[:, start : (start := start + block.shape[1])] = block
        return whole


def is_undetermined(departures: Array) -> Array:
    return np.any(np.abs(departures) > _DEPARTURE, axis=-1)


def _is_smooth(variable: Factor | Quantity) -> bool:
    return isinstance(variable, Quantity) and isinstance(variable.expansion, Smooth)


def _coded(term: list[int], factors: set[int], covered: set[frozenset[int]]) -> list[Piece]:
    """Pieces that span what a term adds to those before it, and no more.

    A term spans the contrasts of every subset of its factors. A subset that is still missing
    merges with one that has a further factor, which then keeps all its levels.
    """
    own = [at for at in term if at in factors]
    numbers = dict.fromkeys((at for at in term if at not in factors), True)
    limits.check_limit("subsets of one term's factors", 2 ** len(own), limits.FORMULA_TERMS)
    missing = []
    for subset in (some for size in range(len(own) + 1) for some in combinations(own, size)):
        if (key := frozenset([*numbers, *subset])) not in covered:
            covered.add(key)
            missing.append(numbers | dict.fromkeys(subset, False))
    for factor in own:
        for short in [piece for piece in missing if factor not in piece]:
            if (longer := short | {factor: False}) in missing:
                missing[missing.index(longer)][factor] = True
                missing.remove(short)
    return [[(at, piece[at]) for at in term if at in piece] for piece in missing]
