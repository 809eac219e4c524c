"""The Gaussian process estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from giveortake._core.messages import progress
from giveortake._core.records import record
from giveortake._data.rows import HELD_OUT_ROWS, HeldOut, fit_encoding
from giveortake._data.sampling import even_sample
from giveortake._data.training import training_set
from giveortake._estimators.base import Regressor
from giveortake._families.kernel.model import KernelBasis, KernelModel
from giveortake._predictor.predictor import Predictor


@record("kernel regressor")
class KernelRegressor(Regressor):
    """A Gaussian process with a length scale for each input, learnt from the evidence.

    It is exact up to 2,000 distinct rows. Beyond, it uses 1,000 inducing points, and its time
    is linear in the rows. It has no options and no randomness.

    Attributes
    ----------
    length_scales_ : dict
        For each feature that varies, in standard deviations. A long one matters little.
    noise_std_, log_evidence_ : float
    held_out_ : named tuple (rows, y, dist)
        Leave-one-out predictions of up to about 5,000 training rows.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> KernelRegressor().fit(x, np.sin(x[:, 0])).predict([[1.5]]).round(2)
    array([1.])
    """

    _block_rows = 512

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to rows in memory or to Dask collections. Weights are frequencies."""
        data = self._begin(X, y, sample_weight)
        encoding = fit_encoding(data, compact=True)
        rows = training_set(data, encoding, np.random.default_rng(0))
        progress("Learning the length scales")
        basis = KernelBasis.fit(rows.features, rows.y, rows.weights, encoding.used)
        progress("Fitting the Gaussian process")
        summary = basis.summarise(rows.features, rows.y, rows.weights)
        for more in rows.others():
            summary = summary.merged(basis.summarise(more.cells, more.y, more.weights))
        model = KernelModel.fit(basis, summary)
        some = even_sample(len(rows.y), HELD_OUT_ROWS)
        dist = model.leave_out(rows.features[some], rows.y[some], rows.weights[some])
        names = [encoding.features[column].name for column in basis.scaler.columns]
        self.length_scales_ = dict(zip(names, (5**0.5 / basis.kernel.rates).tolist(), strict=True))
        self.noise_std_ = float(np.sqrt(model.noise_variance - model.mean_unspanned))
        self.log_evidence_ = model.log_evidence
        held_out = HeldOut(rows.positions[some], rows.y[some], dist)
        return self._finish(Predictor(encoding, model), held_out, rows.sample(), rows.y.var())
