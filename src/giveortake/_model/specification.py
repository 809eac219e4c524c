"""A model: the latent value is a sum of terms, and a likelihood ties it to the observations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._model.groups import NO_GROUPS, Layout, Members, members_of
from giveortake._model.likelihood import GAUSSIAN, Likelihood
from giveortake._model.noise import Noise


class Prior(NamedTuple):
    """A term's weights are independent and normal about zero, with precisions
    `penalty / variance`. A penalty of zero is the flat prior."""

    penalty: Array
    variance: float = 1.0
    learnt: bool = False
    """Whether the evidence moves the variance. The one given then counts as one more weight of
    that size, which keeps the variance of a weak signal from zero."""
    start: float | None = None
    """Where that search starts, if not at `variance`."""

    @classmethod
    def flat(cls, width: int) -> Prior:
        return cls(np.zeros(width))


class Block(NamedTuple):
    """A term at some rows: its value is `offset + columns @ weights`."""

    columns: Array
    offset: Array | float = 0.0
    unspanned: Array | float = 0.0
    """The prior variance that the columns miss, over the prior's `variance`. It counts as each
    row's own noise."""


class Step(NamedTuple):
    """Where the solver would take a term."""

    weights: Array
    effects: list[Array]
    spreads: list[Array]
    """For each grouping: its effects, and the root of their prior covariance."""
    wanted: Array
    """The sites, less all other terms."""
    precisions: Array


class Term(ABC):
    prior: Prior
    linear = True
    moved = 0.0
    """How far the step that led to it took a typical row, in standard deviations of the noise."""

    @abstractmethod
    def at(self, features: Array) -> Block: ...

    def members(self, features: Array) -> list[Members] | None:
        """The columns of the random effects, if those act through this term."""
        return None

    def linearised(self, step: Step, features: Array) -> Term:
        """A term that is not `linear` takes the step, as far as that does it good."""
        return self


class Columns(NamedTuple):
    """All terms at some rows."""

    blocks: list[Block]
    dense: Array
    offset: Array | float
    members: list[Members]

    @classmethod
    def of(cls, blocks: list[Block], members: list[Members]) -> Columns:
        if len(blocks) == 1:
            return cls(blocks, blocks[0].columns, blocks[0].offset, members)
        dense = np.hstack([block.columns for block in blocks])
        return cls(blocks, dense, sum(block.offset for block in blocks), members)

    def take(self, rows: Array | slice) -> Columns:
        def taken(part: Any) -> Any:
            return part[rows] if np.ndim(part) else part

        blocks = [Block(*map(taken, block)) for block in self.blocks]
        return Columns.of(blocks, [Members(*map(taken, own)) for own in self.members])


@dataclass(frozen=True)
class Specification:
    terms: list[Term]
    noise: Noise
    likelihood: Likelihood = GAUSSIAN
    layout: Layout = NO_GROUPS
    """The random effects: terms with a set of weights for each group, which are never dense."""
    method: Literal["propagation", "mode", "likelihood"] = "propagation"
    """Expectation propagation integrates over all weights, as REML does. With "mode" the sites are
    Laplace's. With "likelihood" only the random effects are integrated over, which gives the
    classical maximum likelihood fit."""

    @property
    def priors(self) -> list[Prior]:
        return [term.prior for term in self.terms]

    def columns(self, features: Array) -> Columns:
        blocks = [term.at(features) for term in self.terms]
        given = next(filter(None, (term.members(features) for term in self.terms)), None)
        return Columns.of(blocks, given or members_of(self.layout.groupings, features))


def spans(priors: list[Prior]) -> list[slice]:
    """Where each term's weights lie among all."""
    found, start = [], 0
    for prior in priors:
        found.append(slice(start, start := start + len(prior.penalty)))
    return found
