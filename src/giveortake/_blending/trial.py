"""Choosing a blend by the models' predictions of rows that they had not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from giveortake._blending.blend import Blend
from giveortake._blending.objective import Objective
from giveortake._core.threads import map_parallel, on_one_core
from giveortake._core.types import Array, Splits
from giveortake._targets.observed import Observed
from giveortake._targets.target import Target
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate

# A model with less is not worth its time at predict, nor its room in the file: inside the real
# tables' training rows, leaving such models out moved neither CRPS nor log score.
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Trial:
    """Each model's held-out predictions, on the latent scale."""

    parts: list[Mixture]
    doubts: Array
    """For each model, the prior std of the log of the factor on its spread."""
    observed: Observed
    weights: Array
    units: Array
    """The rows of one unit are, together, as much evidence as one row."""
    target: Target

    def take(self, rows: Array) -> Trial:
        return replace(
            self,
            parts=[part[rows] for part in self.parts],
            observed=self.observed.take(rows),
            weights=self.weights[rows],
            units=self.units[rows],
        )

    def only(self, models: Sequence[int] | Array) -> Trial:
        return replace(self, parts=[self.parts[m] for m in models], doubts=self.doubts[models])

    def blend(self, shaped: bool = True, start: Blend | None = None) -> Blend:
        """The best blend. Shares too small to matter become zero.

        The log score alone says which models take part: a poor, wide one could buy coverage.
        Unless `shaped`, that is all, and only shares and scales are chosen.
        """
        blend = start or self._best(False, None)
        if start is not None or (shaped and blend.shares.min() >= _LEAST_SHARE):
            blend = self._best(shaped, blend)
        kept = np.flatnonzero(blend.shares >= min(_LEAST_SHARE, blend.shares.max()))
        if len(kept) == len(self.parts):
            return blend
        # Even a small share can carry the tails, so the others are chosen again without it.
        rest = self.only(kept).blend(shaped, blend.only(kept))
        shares, scales = np.zeros(len(self.parts)), np.ones(len(self.parts))
        shares[kept], scales[kept] = rest.shares, rest.scales
        return replace(rest, shares=shares, scales=scales)

    def cross_fitted(
        self, splits: Splits, shaped: bool = True, start: Blend | None = None
    ) -> Mixture:
        """Each row under a blend that was chosen without it, in the order of the rows."""

        def predict(split: tuple[Array, Array]) -> Mixture:
            train, test = split
            return self.take(train)._best(shaped, start).apply(self.take(test).parts)

        order = np.argsort(np.concatenate([test for _, test in splits]))
        return concatenate(map_parallel(predict, splits))[order]

    def evidence(self) -> float:
        """How many independent rows the trial is worth: its units, or Kish's count of weights."""
        if not len(self.weights):
            return 0.0
        effective = self.weights.sum() ** 2 / (self.weights @ self.weights)
        return min(len(np.unique(self.units)), effective)

    def _best(self, shaped: bool, start: Blend | None) -> Blend:
        return on_one_core(lambda: Objective(self, shaped).minimise(start))
