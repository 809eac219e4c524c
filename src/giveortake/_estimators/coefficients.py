"""What a linear model says of its coefficients and curves, in the user's own units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from giveortake._core.types import Array
from giveortake._data.columns import CODE
from giveortake._data.encoding import Encoding
from giveortake._families.linear.model import LinearModel
from giveortake._families.mixed.model import MixedModel
from giveortake._families.mixed.tables import spread_lines
from giveortake.distributions._simple import from_parts


class Coefficients(NamedTuple):
    """The intercept, and then the uncentred basis columns."""

    names: list[str]
    mean: Array
    root: Array
    df: Array

    @classmethod
    def of(cls, model: LinearModel | MixedModel, encoding: Encoding) -> Coefficients:
        design, posterior = model.design, model.posterior
        columns = design.columns(encoding.features)
        shown = np.array([True, *(column.suffix != CODE for column in columns)])

        def in_units(weights: Array) -> Array:
            weights = weights.copy()
            weights[0] -= posterior.offset @ weights[1:]
            if design.centre.any():
                uncentred = replace(design, centre=np.zeros(len(design.centre)))
                weights = uncentred.shift(design.centre, len(posterior.offset)) @ weights
            return weights if shown.all() else weights[shown]

        both = in_units(np.column_stack([posterior.mean, posterior.whole_root()]))
        mean, root = both[:, 0].copy(), both[:, 1:]
        df = np.full(len(mean), posterior.df)
        if isinstance(model, MixedModel):
            # Satterthwaite: each share of a variance is as certain as the spread that it is from.
            variances = np.maximum(np.sum(root**2, axis=1), 1e-300)
            parts = [np.diag(in_units(in_units(e.passed_on).T)) for e in model.effects]
            shares = np.array(parts) / variances
            shares /= np.maximum(shares.sum(0), 1.0)
            doubt = np.array([1 / effects.df for effects in model.effects]) @ shares**2
            df = 1 / np.maximum(doubt + (1 - shares.sum(0)) ** 2 / posterior.df, 1e-12)
        names = ["intercept", *(column.name for column in columns if column.suffix != CODE)]
        return cls(names, mean, root, df)


def summary_table(
    model: LinearModel | MixedModel, encoding: Encoding, coverage: float
) -> pl.DataFrame:
    names, mean, root, df = Coefficients.of(model, encoding)
    used = np.flatnonzero(root.any(1))
    dist = from_parts(df[used], mean[used], 0.0, (root[used] ** 2).sum(1))
    lower, upper = dist.interval(coverage)
    table = pl.DataFrame(
        {"term": pl.Series(names).gather(used), "estimate": dist.loc, "std_error": dist.scale}
        | {"lower": lower, "upper": upper}
    )
    if not isinstance(model, MixedModel):
        return table
    lines = spread_lines(model, encoding, coverage)
    return pl.concat([table, pl.DataFrame(lines, table.schema, orient="row")])


def curves_of(model: LinearModel, n: int, rng: np.random.Generator) -> Callable[[Array], Array]:
    """From features to the same n drawn curves, of shape (rows, n), however the rows are cut."""
    posterior, root = model.posterior, model.posterior.whole_root()
    steps = root @ rng.standard_normal((root.shape[1], n)) * _stretches(posterior.df, n, rng)
    drawn = replace(posterior, mean=posterior.mean[:, None] + steps)
    return lambda features: drawn.location(model.design.matrix(features))


def group_curves(model: MixedModel, features: Array, n: int, rng: np.random.Generator) -> Array:
    """Of shape (rows, n). Rows of one group share its drawn effects."""
    dense, grouped = model.shared(features)
    errors = dense @ rng.standard_normal((dense.shape[1], n))
    for keys, loadings in grouped:
        found, groups = np.unique(keys, return_inverse=True, equal_nan=False)
        for column in loadings.T:
            errors += column[:, None] * rng.standard_normal((len(found), n))[groups]
    df = min(effects.df for effects in model.effects)
    return model.moments(features).mean[:, None] + errors * _stretches(df, n, rng)


def _stretches(df: float, n: int, rng: np.random.Generator) -> Array:
    """What turns normal draws into Student-t ones."""
    return np.sqrt(df / rng.chisquare(df, n)) if np.isfinite(df) else np.ones(n)
