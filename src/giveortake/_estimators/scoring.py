"""scikit-learn's `score`, for every kind of input that `fit` takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from giveortake._data.cells import unmasked
from giveortake._data.lazy import computed, numeric
from giveortake._data.outcomes import gaps_as_weights, matching_columns
from giveortake._estimators.several import targets_of


class Scored(RegressorMixin):
    predict: Callable[..., Any]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict`. `giveortake.evaluate` judges the error bars too.

        Of several targets it is the mean, each over the rows that have it.
        """
        if targets := targets_of(self):
            columns = zip(targets.values(), matching_columns(y, list(targets), "y"), strict=True)
            scores = [own.score(X, *gaps_as_weights(one, sample_weight)) for own, one in columns]
            return float(np.mean(scores))
        predictions, y, weights = computed(
            X, {"y": y, "sample_weight": sample_weight}, self.predict
        )
        weights = None if weights is None else unmasked(numeric(weights))
        return float(r2_score(unmasked(numeric(y)), predictions, sample_weight=weights))
