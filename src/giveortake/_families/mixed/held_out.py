"""Training rows as a model with random effects predicts them without whole folds of rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.folds import FOLDS
from giveortake._inference.elimination import Products
from giveortake._inference.loop import Fit
from giveortake._model.groups import Layout
from giveortake._model.likelihood import Latent

# Half of this many groups fix the model as well as all do, and each fold is a pass over the rows.
_MANY_GROUPS = 2000
# Between these numbers of groups, a fold both moves the spreads and leaves enough to learn them.
_AFRESH_FROM, _AFRESH_UP_TO = 5, 100


def group_folds(layout: Layout, features: Array) -> Array:
    """Each row's fold, by its group of the chain's outermost grouping."""
    outer = layout.chain[-1]
    return outer.locate(features) % (FOLDS if len(outer.keys) < _MANY_GROUPS else 2)


def new_groups(
    fit: Fit, products_of: Callable[[int], Products] | None = None
) -> tuple[Latent, Array]:
    """`without_folds`, for rows of groups that the model has not seen."""
    layout = fit.model.layout
    afresh = _AFRESH_FROM <= len(layout.chain[-1].keys) <= _AFRESH_UP_TO
    return without_folds(fit, group_folds(layout, fit.rows.features), afresh, products_of)


def without_folds(
    fit: Fit, folds: Array, afresh: bool, products_of: Callable[[int], Products] | None = None
) -> tuple[Latent, Array]:
    """The latent value and the noise of each row that has a fold, from the other folds.

    A group that loses all its rows is left with its prior. Unless `afresh`, the spreads stay as
    they are. `products_of` gives those of a fold, if it has more rows than the fit holds.
    """
    (evidence, point), (mean, variance) = fit.solved, np.zeros((2, len(folds)))
    noise = fit.rows.latent_noise(fit.scatter).copy()
    for fold in np.unique(folds[folds >= 0]):
        rows = folds == fold
        rest = evidence.without(fit.products(rows) if products_of is None else products_of(fold))
        other = rest.best_spreads(point.settings) if afresh else rest.at(point.settings)
        mean[rows], variance[rows] = other.solution.marginal(fit.columns.take(rows))
        noise[rows] *= other.settings.scale / point.settings.scale
    return Latent(mean, variance + fit.missed), noise


def have_company(encoding: Encoding, features: Array, weights: Array) -> Array:
    """Which rows share each of their labels with another row."""
    company = np.ones(len(weights), dtype=bool)
    for column in encoding.groupings:
        codes = features[:, encoding.code_of(column.name)].astype(int)
        company &= column.counts[codes] > weights * (1 + 1e-9)
    return company
