"""A fitted last layer as an estimator like the others, whose table is what was seen of each row.

Recalibration, joint draws, totals and the report then come from the code that serves all models.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.table import as_table
from giveortake._estimators.base import Regressor
from giveortake._estimators.description import Description
from giveortake._families.family import Shared
from giveortake._predictor.correction import Correction
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Normal, StudentT
from giveortake.distributions._simple import from_parts
from giveortake.nn._fitted import LastLayerFit
from giveortake.nn._sample import Seen


@dataclass(frozen=True)
class _Model:
    """Of one target."""

    fitted: LastLayerFit
    target: int

    def predict(self, features: Array) -> Normal | StudentT:
        parts = self.fitted.parts(self._seen(features))[..., self.target]
        return from_parts(self.fitted.posteriors[self.target].df, *parts)

    def shared(self, features: Array) -> Shared:
        """What distance adds to the ignorance is an error that far rows have in common."""
        seen = self._seen(features)
        loadings = self.fitted.posteriors[self.target].loadings(seen.features)
        return Shared(np.column_stack([loadings, self.fitted.straying(seen)[:, self.target]]))

    def _seen(self, cells: Array) -> Seen:
        widths = [part.shape[1] for part in self.fitted.sample.columns]
        return Seen(*np.split(cells, np.cumsum(widths)[:-1], axis=1))


class OfSeen(Regressor):
    """Its rows are those of `Seen`, side by side."""

    def fit(self, fitted: LastLayerFit, corrections: list[Correction]) -> Self:
        """From a layer that has done the fitting, with no correction or one for each target."""
        sample, n_targets = fitted.sample, len(fitted.summaries)
        each = [self] if n_targets == 1 else [OfSeen() for _ in range(n_targets)]
        table = as_table(np.hstack(sample.seen))
        table = replace(table, wanted=frozenset(table.names))
        encoding = Encoding.fit(table, sample.y[:, 0], None, compact=True)
        for target, summary in enumerate(fitted.summaries):
            own = replace(encoding, n_rows=sample.n_rows, y_mean=float(summary.mean[-1]))
            correction = corrections[target] if corrections else None
            each[target]._finish(
                Predictor(own, _Model(fitted, target), correction=correction), None
            )
        if n_targets > 1:
            errors = sample.y - fitted.parts(sample.seen)[0]
            errors /= np.maximum(np.linalg.norm(errors, axis=0), np.finfo(float).tiny)
            self.targets_ = {f"y{target}": own for target, own in enumerate(each)}
            self.correlation_ = errors.T @ errors
            np.fill_diagonal(self.correlation_, 1.0)
        return self

    def _describe(self) -> Description:
        return Description("The model: a network with a Bayesian last layer.", has_columns=False)
