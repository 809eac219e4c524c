"""What a linear model says of its coefficients and curves, in the user's own units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl

from giveortake._core.types import Array
from giveortake._data.columns import CODE
from giveortake._data.encoding import Encoding
from giveortake._families.linear.model import LinearModel, linear_part
from giveortake._families.mixed.model import Line, MixedModel, line_of
from giveortake._families.mixed.tables import spreads_table
from giveortake._inference.derived import Parameters
from giveortake._inference.estimates import Estimates, Test
from giveortake._inference.posterior import degrees_of_freedom
from giveortake._model.formula_basis import BEND
from giveortake._targets.target import Target
from giveortake.distributions._base import check_coverage


def coefficients(model: LinearModel, encoding: Encoding, target: Target) -> Parameters:
    """The intercept, and then the uncentred basis columns."""
    design, posterior = model.design, model.posterior
    columns = design.columns(encoding.features)
    shown = np.array([True, *(column.suffix not in (CODE, BEND) for column in columns)])

    def in_units(weights: Array) -> Array:
        weights = weights.copy()
        weights[0] -= posterior.offset @ weights[1:]
        if design.centre.any():
            uncentred = replace(design, centre=np.zeros(len(design.centre)))
            weights = uncentred.shift(design.centre, len(posterior.offset)) @ weights
        return weights if shown.all() else weights[shown]

    found = Estimates.of(posterior, in_units)
    found.mean[0] -= threshold(target)
    names = ["intercept", *(column.name for column in compress(columns, shown[1:]))]
    return Parameters(names, found.take)


def reported(model: LinearModel, encoding: Encoding, target: Target) -> Parameters:
    """Those in use, each as it holds by itself."""
    freed = replace(model, posterior=model.posterior.each_freed())
    found = coefficients(freed, encoding, target)
    used = np.flatnonzero(found.estimates.root.any(1))
    return Parameters([found.names[at] for at in used], found.take(used).take)


def threshold(target: Target) -> float:
    """The latent value between a yes and a no, which a probit model counts from; or else 0."""
    if not target.yes_or_no or target.bounds is None:
        return 0.0
    return float(target.observe(np.array(target.bounds)).high[0])


def summary_table(
    model: LinearModel | MixedModel, encoding: Encoding, target: Target, coverage: float
) -> pl.DataFrame:
    """With each coefficient's degrees of freedom and p-value."""
    check_coverage(coverage)
    found = reported(linear_part(model), encoding, target)
    own, (lower, upper) = found.estimates, found.estimates.interval(coverage)
    table = pl.DataFrame(
        {"term": pl.Series(found.names, dtype=pl.String), "estimate": own.mean}
        | {"std_error": own.stated_errors, "lower": lower, "upper": upper}
        | {"df": own.df, "p_value": own.p_values}
    )
    if target.ratios:
        ends = {"ratio": "estimate", "ratio_lower": "lower", "ratio_upper": "upper"}
        table = table.with_columns(**{name: pl.col(of).exp() for name, of in ends.items()})
    if not isinstance(model, MixedModel):
        return table
    return pl.concat([table, spreads_table(model.effects, encoding, coverage)], how="diagonal")


def tests_table(model: LinearModel, encoding: Encoding) -> pl.DataFrame:
    """Each term, given all others but the interactions that it is a part of."""
    design, posterior = model.design, model.posterior
    weights = Estimates.of(posterior)
    owners = design.owners(encoding.features).items()
    places = {term: 1 + own[weights.root[1 + own].any(1)] for term, own in owners}
    lines = []
    for term, own in places.items():
        if len(own):
            larger = design.formula.containing(term) if design.formula else []
            absent = np.concatenate([own[:0], *(places[other] for other in larger)])
            df = None if posterior.determined is None else float(posterior.determined[own].sum())
            lines.append((term, *weights.test(own, absent, df)))
    schema = {"term": pl.String} | dict.fromkeys(Test._fields, pl.Float64)
    return pl.DataFrame(lines, schema, orient="row")


def line_at(model: LinearModel | MixedModel, features: Array) -> Line:
    part = linear_part(model)
    if (slopes := part.posterior.slopes) is None:
        return line_of(model, features)
    rows = part.rows(features)
    return line_of(model, features, degrees_of_freedom(rows, part.posterior.root, slopes))


def curves_of(model: LinearModel, n: int, rng: np.random.Generator) -> Callable[[Array], Array]:
    """From features to the same n drawn curves, of shape (rows, n), however the rows are cut."""
    posterior, root = model.posterior, model.posterior.whole_root()
    steps = root @ rng.standard_normal((root.shape[1], n)) * _stretches(posterior.df, n, rng)
    drawn = replace(posterior, mean=posterior.mean[:, None] + steps)
    design, seed = model.design, rng.integers(2**31) if model.design.formula else None

    def curves(features: Array) -> Array:
        unknown = design.open_loadings(features)
        draws = np.random.default_rng(seed).standard_normal((unknown.shape[1], n))
        return drawn.location(design.matrix(features)) + unknown @ draws

    return curves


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
