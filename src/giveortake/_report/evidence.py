"""What a report is made from."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl
from sklearn.pipeline import make_pipeline

from giveortake._core.types import Array
from giveortake._estimators.base import describe
from giveortake._estimators.description import Description
from giveortake.distributions import Distribution


@dataclass(frozen=True)
class Evidence:
    """Rows with their outcomes and their predictions."""

    model: Any
    X: Any
    y: Array
    dist: Distribution
    labels: list[str]
    target: str
    coverage: float
    origin: str
    """"held out", "new", or "seen" for rows that the model was fitted to."""
    segments: pl.Series | None = None
    censored: Array | None = None
    reading: str = ""
    steps: list[Any] = field(default_factory=list)
    """The transformers that X passes on its way to the model."""
    images: Array | None = None
    """A network's inputs, of shape (rows, channels, height, width)."""

    @cached_property
    def description(self) -> Description:
        return describe(self.model)

    @property
    def reader(self) -> Any:
        """What takes X as it is."""
        return make_pipeline(*self.steps, self.model) if self.steps else self.model
