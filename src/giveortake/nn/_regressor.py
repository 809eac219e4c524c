"""A fitted last layer as an estimator like the others, whose table is what was seen of each row.

Recalibration, joint draws, totals and the report then come from the code that serves all models.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from giveortake._core.messages import log
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.table import as_table
from giveortake._estimators.base import Regressor
from giveortake._estimators.description import Description
from giveortake._estimators.several import targets_of
from giveortake._families.family import Shared
from giveortake._predictor.correction import Correction
from giveortake._predictor.predictor import Predictor
from giveortake.distributions import Normal, StudentT
from giveortake.distributions._simple import from_parts
from giveortake.nn._fitted import LastLayerFit
from giveortake.nn._sample import Seen

# Rows are known again by so many of their first columns, unless they have only a few settings.
_TELLING, _FEW_SETTINGS = 256, 15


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


@record("last layer recalibration")
@dataclass(frozen=True)
class Recalibration:
    """What held-out rows have shown. The lists have an entry for each target, or none."""

    corrections: list[Correction] = field(default_factory=list)
    changes: list[dict[str, Any]] = field(default_factory=list)
    correlation: Array | None = None

    @classmethod
    def of(cls, fitted: LastLayerFit, cells: Array, y: Array) -> Recalibration:
        known = {row.tobytes() for row in np.hstack(fitted.sample.columns)[:, :_TELLING].round(3)}
        met = {row.tobytes() for row in cells[:, :_TELLING].astype(np.float32).round(3)}
        if len(known & met) > min(len(known), len(met)) / 2 > _FEW_SETTINGS:
            log.warning(
                "These rows are among those that the layer was fitted to. If the network was "
                "trained on them too, the error bars come out too narrow."
            )
        corrected = OfSeen().fit(fitted, cls()).recalibrate(cells, y)
        each: Any = targets_of(corrected).values() or [corrected]
        return cls(
            [own._predictor.correction for own in each],
            [own.recalibration_ for own in each],
            _correlation(y - corrected.predict(cells)) if y.ndim > 1 else None,
        )


def _correlation(errors: Array) -> Array:
    errors = errors / np.maximum(np.linalg.norm(errors, axis=0), np.finfo(float).tiny)
    correlation = errors.T @ errors
    np.fill_diagonal(correlation, 1.0)
    return correlation


class OfSeen(Regressor):
    """Its rows are those of `Seen`, side by side."""

    def fit(self, fitted: LastLayerFit, held_out: Recalibration) -> Self:
        """From a layer that has done the fitting."""
        corrections = held_out.corrections
        sample, n_targets = fitted.sample, len(fitted.summaries)
        each: list[OfSeen] = [self] if n_targets == 1 else [OfSeen() for _ in range(n_targets)]
        table = as_table(np.hstack(sample.seen))
        table = replace(table, wanted=frozenset(table.names))
        encoding = Encoding.fit(table, sample.y[:, 0], None, compact=True)
        for target, summary in enumerate(fitted.summaries):
            own = replace(encoding, n_rows=sample.n_rows, y_mean=float(summary.mean[-1]))
            correction = corrections[target] if corrections else None
            each[target]._finish(
                Predictor(own, _Model(fitted, target), correction=correction), None
            )
        for model, changes in zip(each, held_out.changes, strict=False):
            model.recalibration_ = changes
        if n_targets > 1:
            self.targets_ = {f"y{target}": own for target, own in enumerate(each)}
            self.correlation_ = _correlation(sample.y - fitted.parts(sample.seen)[0])
        if held_out.correlation is not None:
            self.correlation_ = held_out.correlation
        return self

    def _describe(self) -> Description:
        return Description(
            "The model: a network with a Bayesian last layer.",
            has_columns=False,
            hidden="What the earlier layers have failed to learn counts as noise here.",
        )
