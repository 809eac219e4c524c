"""Which group each row is of, and how the groupings lie within or across each other."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from giveortake._core import limits
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import NO_CODE
from giveortake._data.encoding import Encoding
from giveortake._data.passes import Passes
from giveortake._data.rows import Sample
from giveortake._model.formula_basis import FormulaBasis

# An odd number with mixed bits, and the most bits that a float holds exactly.
_MIXER, _KEY_BITS = np.uint64(0x9E3779B97F4A7C15), 52


class RandomTerm(NamedTuple):
    """One way to group the rows, with an intercept and perhaps slopes for each group."""

    columns: tuple[str, ...]
    """Outermost first. Rows are of one group if they agree in all of them."""
    slopes: tuple[str, ...] = ()
    settled: bool = False
    """Whether the user said how it relates to the others."""
    basis: FormulaBasis | None = None
    intercept: bool = True
    blocks: tuple[int, ...] | None = None
    """These three are a formula's, in place of `slopes`, and as `Grouping` has them."""

    @property
    def name(self) -> str:
        return "/".join(self.columns)


@record("grouping")
@dataclass(frozen=True)
class Grouping:
    name: str
    codes: list[int]
    """The features that hold the levels of its columns."""
    sizes: list[int]
    """How many levels each of them has."""
    slopes: list[int]
    """The features whose slope varies between groups. They enter standardised."""
    centre: Array
    scale: Array
    keys: Array
    """The groups that training saw, in order."""
    parents: Array | None = None
    """Where each group lies within one group of the next grouping: that group."""
    basis: FormulaBasis | None = None
    """Given, `slopes` are its columns and not the features."""
    intercept: bool = True
    blocks: Array | None = None
    """A label for each effect. Only those with the same label correlate; by default all do."""
    labels: list[str] | None = None
    """The effects' names, where a term gives their columns: `slopes` are then its coordinates."""
    flat: bool = False
    """Whether the effects are fixed ones, each group's own, with no spread to learn."""

    @property
    def width(self) -> int:
        return self.intercept + len(self.slopes)

    @cached_property
    def coupled(self) -> Array:
        """Which entries of the effects' covariance may differ from zero."""
        blocks = np.zeros(self.width) if self.blocks is None else self.blocks
        return (blocks[:, None] == blocks) & (not self.flat)

    @cached_property
    def free(self) -> Array:
        """The same for its lower triangular root."""
        return np.tril(self.coupled)

    def columns(self, features: Array) -> Array:
        """What a group's effects multiply: one, then the slopes' features."""
        inputs = features if self.basis is None else self.basis.transform(features)
        columns = np.ones((len(features), self.width))
        columns[:, int(self.intercept) :] = (inputs[:, self.slopes] - self.centre) / self.scale
        return columns

    def names(self, encoding: Encoding) -> list[str]:
        """Of its effects."""
        if self.labels is not None:
            return self.labels
        inputs = encoding.features if self.basis is None else self.basis.columns
        return [self.name] * self.intercept + [f"{self.name}:{inputs[j].name}" for j in self.slopes]

    def key(self, features: Array) -> Array:
        """One number for each combination of levels; −1 if a level is new or absent."""
        levels = features[:, self.codes]
        seen = np.all(levels >= 0, axis=1)
        places = np.where(seen[:, None], levels, 0).astype(np.int64)
        return np.where(seen, np.ravel_multi_index(tuple(places.T), self.sizes), -1)

    def locate(self, features: Array) -> Array:
        """Each row's position among the groups that training saw, or −1."""
        key = self.key(features)
        place = np.minimum(np.searchsorted(self.keys, key), len(self.keys) - 1)
        return np.where(self.keys[place] == key, place, -1)

    def absent(self, features: Array) -> Array:
        return np.any(features[:, self.codes] == NO_CODE, axis=1)

    def stranger(self, features: Array) -> Array:
        """A negative number that rows with the same labels share; NaN without a label."""
        mixed = np.zeros(len(features), np.uint64)
        for levels in features[:, self.codes].T:
            mixed = (mixed + levels.astype(np.int64).view(np.uint64)) * _MIXER
        names = -1.0 - (mixed >> np.uint64(64 - _KEY_BITS))
        return np.where(self.absent(features), np.nan, names)

    def to_units(self) -> Array:
        """The matrix from standardised effects to the intercept at zero and slopes as given."""
        if not self.intercept:
            return np.diag(1 / self.scale)
        matrix = np.diag(np.append(1.0, 1 / self.scale))
        matrix[0, 1:] = -self.centre / self.scale
        return matrix


class Layout(NamedTuple):
    """The groupings, in the order in which their effects are eliminated."""

    chain: list[Grouping]
    """The grouping with most groups, and those around it, innermost first."""
    crossed: list[Grouping]
    """The others, whose effects are solved for together with the fixed ones."""

    @property
    def groupings(self) -> list[Grouping]:
        return self.chain + self.crossed

    @property
    def n_crossed(self) -> int:
        return sum(len(grouping.keys) * grouping.width for grouping in self.crossed)


NO_GROUPS = Layout([], [])


class Members(NamedTuple):
    """Some rows, as one grouping sees them."""

    places: Array
    """Each row's group, or −1 for a new one."""
    columns: Array


def lay_out(terms: list[RandomTerm], encoding: Encoding, passes: Passes, sample: Sample) -> Layout:
    """`sample` has features as its cells, and sets the scale of the slopes."""
    bare = [_grouping(term, encoding, sample) for term in terms]

    def combinations(rows: Sample) -> Array:
        return _distinct(np.column_stack([grouping.key(rows.cells) for grouping in bare]))

    found = passes(combinations, lambda first, second: _distinct(np.vstack([first, second])))
    groupings, places = [], []
    for grouping, column in zip(bare, found.T, strict=True):
        keys, place = np.unique(column, return_inverse=True)
        groupings.append(replace(grouping, keys=keys))
        places.append(place)
    order = sorted(range(len(terms)), key=lambda index: -len(groupings[index].keys))
    chain, crossed = order[:1], []
    for outer in order[1:]:
        inner = chain[-1]
        parents = np.zeros(len(groupings[inner].keys), np.intp)
        parents[places[inner]] = places[outer]
        if np.array_equal(parents[places[inner]], places[outer]):
            groupings[inner] = replace(groupings[inner], parents=parents)
            chain.append(outer)
        else:
            crossed.append(outer)
    return Layout([groupings[index] for index in chain], [groupings[index] for index in crossed])


def members_of(groupings: list[Grouping], features: Array) -> list[Members]:
    pairs = zip(places_of(groupings, features), groupings, strict=True)
    return [Members(places, grouping.columns(features)) for places, grouping in pairs]


def places_of(groupings: list[Grouping], features: Array) -> list[Array]:
    """A known group says which group it lies in, where the row does not. Within another one it is
    a new group that happens to have the same label."""
    places = [grouping.locate(features) for grouping in groupings]
    nested = [(at, g.parents) for at, g in enumerate(groupings) if g.parents is not None]
    for at, parents in nested:
        implied = (places[at] >= 0) & groupings[at + 1].absent(features)
        places[at + 1] = np.where(implied, parents[places[at]], places[at + 1])
    for at, parents in reversed(nested):
        places[at] = np.where(parents[places[at]] == places[at + 1], places[at], -1)
    return places


def _distinct(keys: Array) -> Array:
    ordered = keys[np.lexsort(keys.T)]
    return ordered[np.append(True, np.any(ordered[1:] != ordered[:-1], axis=1))]


def _grouping(term: RandomTerm, encoding: Encoding, sample: Sample) -> Grouping:
    levels = {column.name: column.levels for column in encoding.groupings}
    sizes = [len(levels[name]) for name in term.columns]
    limits.check_limit(f"combinations in {term.name!r}", math.prod(sizes), 2**62)
    slopes = [place for name in term.slopes for place in _slope_features(name, encoding)]
    values = sample.cells[:, slopes]
    if term.basis is not None:
        values = term.basis.transform(sample.cells)
        slopes = list(range(values.shape[1]))
    blocks = None if term.blocks is None else np.array(term.blocks)
    # Only an intercept that may correlate with a slope makes up for moving that slope's zero.
    movable = term.intercept and (blocks is None or blocks[1:] == blocks[0])
    centre = np.average(values, axis=0, weights=sample.weights) * movable
    scale = np.sqrt(np.average((values - centre) ** 2, axis=0, weights=sample.weights))
    # A flag may be too rare to vary in the sample.
    scale = np.where(np.ptp(values, axis=0) > 0, scale, 1.0)
    codes = [encoding.code_of(name) for name in term.columns]
    bare = Grouping(term.name, codes, sizes, slopes, centre, scale, np.arange(0))
    return replace(bare, basis=term.basis, intercept=term.intercept, blocks=blocks)


def _slope_features(name: str, encoding: Encoding) -> list[int]:
    """A number itself, or a flag for each level of a category but the commonest."""
    index = encoding.names.index(name)
    column, places = encoding.columns[index], encoding.places[index].tolist()
    if column.kind == "text":
        features = encoding.features
        places = [at for at in places if features[at].used and not features[at].reference]
    elif column.ignored or getattr(column, "low", 0) == getattr(column, "high", 1):
        places = []
    else:
        places = places[:1]
    if not places:
        raise ValueError(f"In random, {name!r} cannot have a slope: it is {column.describe()}.")
    return places
