"""Cells that give only a limit, such as <0.05, >100 or ND."""

from __future__ import annotations

import numpy as np
import polars as pl

from giveortake._core.types import Array

_SIGN = r"^(?:[<>]=?|=[<>]|[≤≥≦≧⩽⩾＜＞])\s*"
_BELOW = r"^(?:=?<|[≤≦⩽＜])"
_BOUND = _SIGN + r"[$€£]?[+\-−]?[.,]?\d"
_LIMIT_NAME = r"(?:l?l\.?o\.?[dq]|m?d\.?l|m?r\.?l|p?q\.?l|(?:the )?detection(?: limit)?)\.?"
NON_DETECT = (
    r"(?i)^(?:n[./]? ?d\.?|b\.?d\.?(?:l\.?)?|blq|bql|blo[dq]|"
    rf"(?:<=?|≤|below)\s*{_LIMIT_NAME}|(?:not |non[- ]?|un)detect(?:ed|able)?)$"
)


def is_non_detect(text: pl.Series) -> pl.Series:
    """Whether a cell says that nothing was detected, and names no limit."""
    return text.str.contains(NON_DETECT).fill_null(False)


def is_bound(text: pl.Series) -> pl.Series:
    return text.str.contains(_BOUND).fill_null(False)


def sides(text: pl.Series) -> Array:
    """−1 where the truth is below the cell's limit, +1 where it is above, and otherwise 0."""
    bound = is_bound(text)
    below = (bound & text.str.contains(_BELOW).fill_null(False)) | is_non_detect(text)
    return np.select([below.to_numpy(), bound.to_numpy()], [-1, 1]).astype(np.int8)


def bare(text: pl.Series) -> pl.Series:
    """The cells without their signs, and null for a non-detect."""
    return text.str.replace(_SIGN, "").set(is_non_detect(text), None)


def substitutes(limits: pl.Series, side: Array) -> pl.Series:
    """A value for each cell of an input: the middle of 0 to a limit, or else the limit itself."""
    halved = (pl.Series(side < 0) & (limits > 0)).fill_null(False)
    return (limits / 2).zip_with(halved, limits)
