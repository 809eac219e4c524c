"""Random effects in the user's own units."""

from __future__ import annotations

from itertools import combinations

import numpy as np
import polars as pl
from scipy import special

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._inference.posterior import Effects

# A spread under this share of what one group's rows can measure is an estimate of zero.
_NO_SPREAD = 1e-4

_SCHEMA = {"term": pl.String} | dict.fromkeys(
    ["estimate", "std_error", "lower", "upper"], pl.Float64
)


def spreads(all_effects: list[Effects], encoding: Encoding) -> dict[str, float]:
    found: dict[str, float] = {}
    for effects in all_effects:
        stds = np.linalg.norm(effects.grouping.to_units() @ effects.spread, axis=1)
        found |= dict(zip(effects.grouping.names(encoding), stds.tolist(), strict=True))
    return found


def announce_spreads(all_effects: list[Effects]) -> None:
    for effects in all_effects:
        if np.sum(effects.spread**2) < _NO_SPREAD * np.trace(effects.blur):
            log.info(
                "The groups of %r differ no more than the noise would make them: their spread "
                "is estimated as zero, though it could be larger.",
                effects.grouping.name,
            )


def effects_table(all_effects: list[Effects], encoding: Encoding) -> pl.DataFrame:
    frames = []
    for effects in all_effects:
        to_units, labels = effects.grouping.to_units(), _labels(effects, encoding)
        estimates = effects.mean @ to_units.T
        errors = np.linalg.norm(to_units @ effects.loadings, axis=2)
        for index, term in enumerate(effects.grouping.names(encoding)):
            numbers = {"estimate": estimates[:, index], "std_error": errors[:, index]}
            frames.append(pl.DataFrame({"term": term, "group": labels} | numbers))
    return pl.concat(frames)


def spreads_table(all_effects: list[Effects], encoding: Encoding, coverage: float) -> pl.DataFrame:
    """Each spread, and the correlation of each pair of a group's effects."""
    lines = []
    for effects in all_effects:
        to_units, terms = effects.grouping.to_units(), effects.grouping.names(encoding)
        root = to_units @ effects.spread
        covariance, blur = root @ root.T, to_units @ effects.blur @ to_units.T
        for index, term in enumerate(terms):
            numbers = _std(covariance[index, index], blur[index, index], effects.df, coverage)
            lines.append((f"std of {term}", *numbers))
        for pair in combinations(range(len(terms)), 2):
            if not effects.grouping.coupled[pair]:
                continue
            both = np.ix_(pair, pair)
            numbers = _correlation(covariance[both], blur[both], effects.df, coverage)
            lines.append((f"correlation of {terms[pair[0]]} and {terms[pair[1]]}", *numbers))
    return pl.DataFrame(lines, _SCHEMA, orient="row")


def _std(
    variance: float, blur: float, df: float, coverage: float
) -> tuple[float, float, float, float]:
    """The groups' own estimates have the variance `variance + blur`, seen through a chi-square."""
    tail = (1 - coverage) / 2
    one_sigma = special.ndtr(-1.0)
    levels = np.array([tail, 1 - tail, one_sigma, 1 - one_sigma])
    totals = (variance + blur) * df / special.chdtri(df, levels)
    lower, upper, below, above = np.sqrt(np.maximum(totals - blur, 0.0)).tolist()
    return float(np.sqrt(variance)), (above - below) / 2, lower, upper


def _correlation(
    covariance: Array, blur: Array, df: float, coverage: float
) -> tuple[float, float, float, float]:
    """To first order in a Wishart matrix, on Fisher's scale."""
    stds = np.sqrt(np.diag(covariance))
    estimate = float(np.clip(covariance[0, 1] / stds.prod(), -1, 1))
    total = (covariance + blur) / np.outer(stds, stds)
    moved = np.array([[-estimate, 1], [1, -estimate]]) @ total / 2
    error = min(float(np.sqrt(max(2 * np.trace(moved @ moved) / df, 0.0))), 1.0)
    inside = estimate * (1 - 1e-12)
    reach = special.ndtri((1 + coverage) / 2) * error / (1 - inside**2)
    lower, upper = np.tanh(np.arctanh(inside) + np.array([-reach, reach])).tolist()
    return estimate, error, lower, upper


def _labels(effects: Effects, encoding: Encoding) -> pl.Series:
    grouping = effects.grouping
    levels = {encoding.code_of(column.name): column.levels for column in encoding.groupings}
    places = np.unravel_index(grouping.keys, grouping.sizes)
    parts = [
        pl.Series(levels[code], dtype=pl.String).gather(place)
        for code, place in zip(grouping.codes, places, strict=True)
    ]
    return pl.select(pl.concat_str(parts, separator="/")).to_series()
