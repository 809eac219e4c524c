"""The Gaussian process as one of the default model's families."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from giveortake._core.messages import progress
from giveortake._core.types import Array
from giveortake._families.exact import DOUBT, effort, fitted_rows
from giveortake._families.family import Entry, Task
from giveortake._families.kernel.model import KernelBasis, KernelModel
from giveortake.distributions import Mixture
from giveortake.distributions._base import concatenate
from giveortake.distributions._mixture import as_mixture

_MOST_ROWS = 10_000
# Fewer units than this would shape the kernel that judges them.
_SELF_JUDGING_UNITS = 100


class GaussianProcess:
    name = "kernel"

    def suits(self, task: Task, rivals: Sequence[Entry]) -> bool:
        return True

    def fit(self, task: Task) -> Entry:
        progress("Fitting the Gaussian process")
        data, held = task.data, task.data.held
        model, weights = self._fit(task)
        if task.final and 4 < data.n_units < _SELF_JUDGING_UNITS:
            dist = self._refitted(task)
        else:
            latent = task.observed.value[held]
            dist = as_mixture(model.leave_out(data.features[held], latent, weights[held]))
        return Entry(model, held, dist, DOUBT)

    def _fit(self, task: Task) -> tuple[KernelModel, Array]:
        data, size = task.data, effort(task)
        rows, weights = fitted_rows(task, self.name, int(_MOST_ROWS * size))
        sample = data.features[rows], task.observed.value[rows], weights[rows]
        basis = KernelBasis.fit(*sample, data.used, size, task.within(0.15).deadline)
        return KernelModel.fit(basis, basis.summarise(*sample)), weights

    def _refitted(self, task: Task) -> Mixture:
        """The held-out rows, as predicted by kernels learnt without their folds."""
        splits, parts = task.data.splits, []
        for train, test in splits:
            model = self._fit(replace(task.take(train), final=False))[0]
            parts.append(as_mixture(model.predict(task.data.features[test])))
        return concatenate(parts)[np.argsort(np.concatenate([test for _, test in splits]))]
