"""Seeing through scikit-learn's wrappers: a Pipeline, a fitted search, a FrozenEstimator."""

from __future__ import annotations

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline


def unwrapped(model: Any) -> tuple[Any, list[Any]]:
    """The estimator inside all wrappers, and the transformers that rows pass on their way to it."""
    steps: list[Any] = []
    while True:
        if isinstance(model, FrozenEstimator):
            model = model.estimator
        elif isinstance(model, Pipeline):
            steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
            model = model[-1]
        elif hasattr(model, "best_estimator_") and not hasattr(model, "predict_dist"):
            model = model.best_estimator_
        else:
            return model, steps


def transformed(steps: list[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X
