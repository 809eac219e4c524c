"""A ridge regression for each member, with the penalty that predicts held-out rows best."""

from __future__ import annotations

import numpy as np
from sklearn.utils.extmath import randomized_svd

from giveortake._core.threads import map_parallel
from giveortake._core.types import Array
from giveortake._families.trees.sample import Sample
from giveortake._inference.spectrum import decompose_roughly

# Wider tables are cut to this many principal components: the cost is its square, times the rows.
_WIDEST = 200
# Times the weight of the rows, for inputs of variance 1: from least squares to all but a constant.
_PENALTIES = np.logspace(-6, 2, 17)


class Ridges:
    """Decomposed once, and then cheap to fit to any values."""

    def __init__(self, ordinary: Array, sample: Sample) -> None:
        self._sample = sample
        self._components = None
        self._design = ordinary
        if ordinary.shape[1] > _WIDEST:
            size = min(_WIDEST, len(ordinary))
            self._components = randomized_svd(ordinary, size, n_iter=1, random_state=0)[2].T
            self._design = ordinary @ self._components
        self._spectra = map_parallel(
            lambda weights: decompose_roughly(self._design, np.zeros(len(weights)), weights),
            list(sample.member_weights),
        )

    def fit(self, values: Array) -> tuple[Array, Array]:
        """Slopes, of shape (columns, members), and an intercept for each member."""
        solutions, held_out = [], np.zeros((len(values), len(_PENALTIES)))
        for spectrum, weights in zip(self._spectra, self._sample.member_weights, strict=True):
            own = spectrum.for_target(self._design, values, weights)
            slopes = own.axes[1:] @ own.coordinates(_PENALTIES * weights.sum()).T
            solutions.append((slopes, intercepts := own.level - own.offset @ slopes))
            held_out[weights == 0] += (self._design[weights == 0] @ slopes + intercepts) / 2
        best = np.argmin(self._sample.weights @ (held_out - values[:, None]) ** 2)
        slopes = np.column_stack([slopes[:, best] for slopes, _ in solutions])
        if self._components is not None:
            slopes = self._components @ slopes
        return slopes, np.array([intercepts[best] for _, intercepts in solutions])
