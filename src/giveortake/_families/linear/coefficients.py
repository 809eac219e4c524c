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
from giveortake._families.linear.model import LinearModel, linear_part
from giveortake._families.mixed.model import MixedModel
from giveortake._families.mixed.tables import spreads_table
from giveortake._targets.target import Target
from giveortake.distributions._simple import from_parts


class Coefficients(NamedTuple):
    """The intercept, and then the uncentred basis columns."""

    names: list[str]
    mean: Array
    root: Array
    df: Array

    @classmethod
    def of(cls, model: LinearModel, encoding: Encoding, target: Target) -> Coefficients:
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
        mean[0] -= threshold(target)
        df = np.full(len(mean), posterior.df)
        if posterior.slopes is not None:
            df = posterior.degrees_of_freedom(in_units(np.eye(len(shown))))
        names = ["intercept", *(column.name for column in columns if column.suffix != CODE)]
        return cls(names, mean, root, df)


def threshold(target: Target) -> float:
    """The latent value between a yes and a no, which a probit model counts from; or else 0."""
    if not target.yes_or_no or target.bounds is None:
        return 0.0
    return float(target.observe(np.array(target.bounds)).high[0])


def summary_table(
    model: LinearModel | MixedModel, encoding: Encoding, target: Target, coverage: float
) -> pl.DataFrame:
    part = linear_part(model)
    freed = replace(part, posterior=part.posterior.each_freed())
    names, mean, root, df = Coefficients.of(freed, encoding, target)
    used = np.flatnonzero(root.any(1))
    dist = from_parts(df[used], mean[used], 0.0, (root[used] ** 2).sum(1))
    lower, upper = dist.interval(coverage)
    table = pl.DataFrame(
        {"term": pl.Series(names).gather(used), "estimate": dist.loc, "std_error": dist.scale}
        | {"lower": lower, "upper": upper}
    )
    if not isinstance(model, MixedModel):
        return table
    return pl.concat([table, spreads_table(model.effects, encoding, coverage)])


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
    return model.moments(features).mean[:, None] + errors * _stretches(model.least_df, n, rng)


def _stretches(df: float, n: int, rng: np.random.Generator) -> Array:
    """What turns normal draws into Student-t ones."""
    return np.sqrt(df / rng.chisquare(df, n)) if np.isfinite(df) else np.ones(n)
