"""Several curves on the same rows, in the order of their AICc."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from giveortake._core.messages import log
from giveortake._families.curve.candidate import Candidate, Choices
from giveortake._families.curve.fitting import Readings
from giveortake._families.curve.result import Result
from giveortake._families.curve.standards import Standards

_COLUMNS = ["curve", "parameters", "aicc", "noise_std", "lack_of_fit"]


class Ranking(NamedTuple):
    best: Candidate
    result: Result
    lines: list[tuple]
    """One for each curve, best first."""


def rank(standards: Standards, rows: Readings, choices: Choices) -> Ranking:
    """A curve that cannot be fitted is passed over, unless none can."""
    fitted, refusals = [], []
    for specification in standards.specifications:
        own = replace(rows, inputs=standards.features(specification))
        try:
            candidate = Candidate.of(specification, own, choices)
        except ValueError as error:
            refusals.append(error)
        else:
            fitted.append((candidate, candidate.result()))
    if not fitted:
        raise refusals[0]
    for refusal in refusals:
        log.warning("Not ranked: %s", refusal)
    fitted.sort(key=lambda pair: (pair[1].aicc, len(pair[1].curve.parameters)))
    best, result = fitted[0]
    if len(fitted) > 1:
        log.info("Of %d curves, %r ranks first by AICc.", len(fitted), result.name)
    return Ranking(best, result, [_line(own) for _, own in fitted])


def ranking_table(lines: list[tuple]) -> pl.DataFrame:
    """With Akaike's weights."""
    table = pl.DataFrame(lines, _COLUMNS, orient="row").fill_nan(None)
    aicc = table["aicc"].to_numpy()
    odds = np.exp((aicc[0] - aicc) / 2) if np.isfinite(aicc[0]) else np.full(len(aicc), np.nan)
    return table.insert_column(3, pl.Series("weight", odds / odds.sum(), nan_to_null=True))


def _line(result: Result) -> tuple:
    size = len(result.curve.parameters)
    return result.name, size, result.aicc, result.noise_std, result.misfit_chance
