"""Training rows as a model with random effects predicts them without having seen them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from giveortake._core.types import Array
from giveortake._data.folds import FOLDS
from giveortake._data.rows import Sample
from giveortake._families.linear.likelihood import Likelihood
from giveortake._families.mixed.fitting import Fit
from giveortake._families.mixed.model import MixedModel, Moments
from giveortake._families.mixed.sites import Sites
from giveortake._posterior.posterior import leave_out
from giveortake.distributions import Normal, StudentT

# Half of this many groups fix the model as well as all do, and each fold is a pass over the rows.
_MANY_GROUPS = 2000
# Between these numbers of groups, a fold both moves the spreads and leaves enough to learn them.
_AFRESH_FROM, _AFRESH_UP_TO = 5, 100


@dataclass(frozen=True)
class Judge:
    """A fit, of the rows themselves or of their sites."""

    fit: Fit
    likelihood: Likelihood
    sites: Sites | None = None

    @property
    def model(self) -> MixedModel:
        return self.fit.model if self.sites is None else self.sites.model

    @property
    def scatter(self) -> float:
        return self.model.posterior.noise_variance if self.sites is None else self.sites.scatter

    def further_rows(self, rows: Sample) -> Normal | StudentT:
        """Each row, given all the others."""
        model = self.model
        if self.sites is None:
            return further_rows(model, rows)
        now, (values, variances) = model.moments(rows.cells), self.sites.of(rows)
        errors, ignorance, _, _ = leave_out(
            values - now.mean, now.ignorance, variances, np.inf, rows.weights
        )
        noise = self.scatter + self.likelihood.known(rows)
        return model.dist(_moved(now, values - errors, ignorance), noise)

    def new_groups(self, rows: Sample) -> Normal | StudentT:
        """Each row, without its group of the chain's outermost grouping."""
        outer = self.fit.problem.layout.chain[-1]
        n_groups = len(outer.keys)
        n_folds = FOLDS if n_groups < _MANY_GROUPS else 2

        def fold_of(some: Sample) -> Array:
            return outer.locate(some.cells) % n_folds

        return self.by_folds(rows, fold_of, _AFRESH_FROM <= n_groups <= _AFRESH_UP_TO)

    def by_folds(
        self, rows: Sample, fold_of: Callable[[Sample], Array], afresh: bool
    ) -> Normal | StudentT:
        folds, parts = fold_of(rows), np.empty((4, len(rows.y)))
        for fold in np.unique(folds):
            model = self.fit.without(partial(_is_in, fold_of, fold), afresh)
            parts[:3, folds == fold] = model.moments(rows.cells[folds == fold])
            parts[3, folds == fold] = model.posterior.noise_variance
        noise = parts[3] if self.sites is None else self.scatter + self.likelihood.known(rows)
        return self.model.dist(Moments(*parts[:3]), noise)


def further_rows(model: MixedModel, rows: Sample) -> Normal | StudentT:
    """Each row given all the others, where every row is an ordinary value with the same noise."""
    now, posterior = model.moments(rows.cells), model.posterior
    errors, ignorance, noise, _ = leave_out(
        rows.y - now.mean, now.ignorance, posterior.noise_variance, posterior.df, rows.weights
    )
    return model.dist(_moved(now, rows.y - errors, ignorance), noise)


def _moved(moments: Moments, mean: Array, ignorance: Array) -> Moments:
    growth = ignorance / np.maximum(moments.ignorance, 1e-300)
    return Moments(mean, ignorance, moments.doubt * growth**2)


def _is_in(fold_of: Callable[[Sample], Array], fold: int, rows: Sample) -> Array:
    return fold_of(rows) == fold
