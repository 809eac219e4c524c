"""Opening model files."""

from __future__ import annotations

from typing import Any

import numpy as np

from giveortake._blending.stack import Blend, Stack
from giveortake._core.types import FilePath
from giveortake._data.columns import NumberColumn, TextColumn
from giveortake._data.encoding import Encoding
from giveortake._data.landmarks import Landmarks
from giveortake._data.scaler import Scaler
from giveortake._estimators.auto import AutoRegressor
from giveortake._estimators.conformal.regressor import ConformalRegressor
from giveortake._estimators.conformal.spread import Band, ours
from giveortake._estimators.kernel import KernelRegressor
from giveortake._estimators.linear import BayesianLinearRegressor
from giveortake._estimators.neural import NeuralRegressor
from giveortake._estimators.search import LinearSearch
from giveortake._families.kernel.kernel import Kernel
from giveortake._families.kernel.model import KernelBasis, KernelModel
from giveortake._families.linear.basis import Polynomial, Spline
from giveortake._families.linear.design import Design
from giveortake._families.linear.model import LinearModel
from giveortake._families.neural.model import Ensemble, Member
from giveortake._model_file import archive
from giveortake._posterior.posterior import Posterior
from giveortake._posterior.summary import Summary
from giveortake._targets.target import Target

# The names and fields of these classes are the file format: see docs/model-file.md.
_CLASSES = {
    kind.__name__: kind
    for kind in (
        *(AutoRegressor, Stack, Blend, Target),
        *(BayesianLinearRegressor, LinearSearch, LinearModel, Design, Posterior, Summary),
        *(Polynomial, Spline),
        *(KernelRegressor, KernelModel, KernelBasis, Kernel),
        *(NeuralRegressor, Ensemble, Member, Landmarks),
        *(ConformalRegressor, Band),
        *(Encoding, NumberColumn, TextColumn, Scaler),
    )
} | {"Encoder": Encoding}


def load(path: FilePath) -> Any:
    """Open a model that `save` wrote. No code in the file is run, and PyTorch is not needed.

    A truncated file, a foreign file and a newer format each raise a ValueError that says so.
    """
    model = archive.read(path, _CLASSES)
    try:
        with np.errstate(all="ignore"):
            _try_out(model)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{path} is damaged: its parts do not fit together ({error}).") from None
    return model


def _try_out(model: Any) -> None:
    """Predict one row, so that arrays of the wrong shape fail here and not in production."""
    inner = model.estimators_ if isinstance(model, ConformalRegressor) else [model]
    for estimator in (ours(each)[0] for each in inner):
        cells = [column.typical()[0] for column in estimator._encoding.columns]
        dist = estimator._dist(np.array([cells]))
        if dist.shape != (1,) or not np.isfinite(dist.interval(0.9)).all():
            raise ValueError("it predicts no number")
