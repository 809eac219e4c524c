"""Opening model files."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from giveortake._core.types import FilePath
from giveortake._estimators.base import predictor_of
from giveortake._estimators.conformal.regressor import ConformalRegressor
from giveortake._estimators.several import targets_of
from giveortake._estimators.wrappers import ours
from giveortake._model_file import archive

# Importing an estimator registers every record that it can hold.
_ESTIMATORS = ("auto", "curve", "formula", "kernel", "linear", "neural", "search")


def load(path: FilePath) -> Any:
    """Open a model that `save` wrote. No code in the file is run, and PyTorch is not needed.

    A truncated file, a foreign file and a newer format each raise a ValueError that says so.
    """
    for name in _ESTIMATORS:
        import_module(f"giveortake._estimators.{name}")
    model = archive.read(path)
    try:
        with np.errstate(all="ignore"):
            _try_out(model)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{path} is damaged: its parts do not fit together ({error}).") from None
    return model


def _try_out(model: Any) -> None:
    """Predict one row, so that arrays of the wrong shape fail here and not in production."""
    inner = model.estimators_ if isinstance(model, ConformalRegressor) else [model]
    if n_targets := len(targets_of(model)):
        matrix = model.correlation_
        if matrix.shape != (n_targets, n_targets) or not np.allclose(matrix.diagonal(), 1):
            raise ValueError("its correlation is not that of its targets")
    each = (ours(estimator)[0] for estimator in inner)
    for own in (one for whole in each for one in targets_of(whole).values() or [whole]):
        predictor, domain = predictor_of(own), own._domain()
        cells = np.array([[column.typical()[0] for column in predictor.encoding.columns]])
        if domain is not None and not domain(cells)[0]:
            continue
        dist = predictor.dist(cells)
        if dist.shape != (1,) or not np.isfinite(dist.interval(0.9)).all():
            raise ValueError("it predicts no number")
