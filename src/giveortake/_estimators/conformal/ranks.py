"""The order statistics that give conformal intervals their guarantee."""

from __future__ import annotations

import math
import warnings
from fractions import Fraction

import numpy as np

from giveortake._core.types import Array


def conformal_rank(n_scores: int, coverage: float, where: str = "") -> int | None:
    """⌈(n + 1) · coverage⌉, counted from 1; None, with a warning, if that is more than n."""
    level = Fraction(float(coverage)).limit_denominator(10**9)  # so that 20 × 0.9 is exactly 18
    rank = math.ceil((n_scores + 1) * level)
    if rank <= n_scores:
        return max(rank, 1)
    needed = math.ceil(level / (1 - level)) if level < 1 else "far more"
    warnings.warn(
        f"A coverage of {coverage:g} needs {needed} calibration rows{where}, and there are "
        f"{n_scores}. The interval is infinite.",
        stacklevel=4,
    )
    return None


def reachable(scores: list[Array], rank: int, where: str = "") -> bool:
    """Whether the `rank`-th of each fold's sorted scores, pooled, is finite. Warns if not."""
    finite = sum(int(np.searchsorted(fold, np.inf)) for fold in scores)
    if finite < rank:
        warnings.warn(
            f"{sum(map(len, scores)) - finite} calibration rows{where} have a y that the model's "
            "bounds or step rule out, too many for this coverage. The interval is infinite. Give "
            "the estimator the right bounds and step, or None.",
            stacklevel=4,
        )
    return finite >= rank


def pooled_rank(
    centres: list[Array], spreads: list[Array], scores: list[Array], rank: int, sign: int
) -> Array:
    """For each row, the `rank`-th innermost of centres[k] + sign · spreads[k] · s over every fold
    k and each s of its sorted `scores[k]`. Found by bisection: the values would be rows × rows."""
    if len(scores) == 1:
        return centres[0] + spreads[0] * (sign * scores[0][rank - 1])
    finite = [s[: np.searchsorted(s, np.inf)] for s in scores]
    folds = [(sign * c, d, s) for c, d, s in zip(centres, spreads, finite, strict=True) if len(s)]
    low = np.min([c + d * s[0] for c, d, s in folds], axis=0)
    high = np.max([c + d * s[-1] for c, d, s in folds], axis=0)
    for _ in range(64):
        middle = (low + high) / 2
        enough = sum(np.searchsorted(s, (middle - c) / d, "right") for c, d, s in folds) >= rank
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return sign * high
