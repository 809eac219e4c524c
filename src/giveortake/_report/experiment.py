"""The report's part on an experiment: each factor's means, and how they differ."""

from __future__ import annotations

import warnings
from functools import partial
from typing import NamedTuple

from giveortake import plot
from giveortake._estimators.base import means_in
from giveortake._report.evidence import Evidence
from giveortake._report.figures import TextTable, as_text
from giveortake._report.pictures import Gallery, picture
from giveortake.plot._comparisons import forest

_MOST_FACTORS, _MOST_LINES, _MOST_SERIES = 4, 30, 8
_COVERAGE = 0.95


class Part(NamedTuple):
    title: str
    pictures: Gallery
    table: TextTable | None
    sentences: list[str]


def experiment_parts(evidence: Evidence) -> list[Part]:
    """One for each of the first factors."""
    if evidence.steps:  # its columns are not the user's
        return []
    names = evidence.description.factors
    parts = [_part(evidence, name) for name in names[:_MOST_FACTORS]]
    if names[_MOST_FACTORS:]:
        others = ", ".join(names[_MOST_FACTORS:])
        parts.append(Part("The other factors", [], None, [f"compare gives these for {others}."]))
    return parts


def _part(evidence: Evidence, column: str) -> Part:
    """Within the levels of any factor that it interacts with."""
    means = means_in(evidence.model, column, None)
    if means.partners:
        within = means_in(evidence.model, column, means.partners[0])
        means = within if len(within.series) <= _MOST_SERIES else means
    reference, title = means.reference, f"How the levels of {column} differ"
    if means.n_pairs(reference) * len(means.series) > _MOST_LINES:
        reference = means.levels[0]
    if (n_lines := means.n_pairs(reference) * len(means.series)) > _MOST_LINES:
        return Part(title, [], None, [f"compare gives these {n_lines:,} comparisons."])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        table = means.compared(reference, _COVERAGE)
        doubts = [str(own.message) for own in caught]
        rows = evidence.model, column, evidence.X, evidence.y
        size = 4.6, max(3.5, 0.7 + 0.2 * len(table))
        drawings = {
            "Each mean with its own 95% interval, over the rows.": partial(
                plot.means, *rows, by=list(means.by)
            ),
            "An interval that misses the line is a clear difference.": partial(
                forest, means, table, _COVERAGE
            ),
        }
        pictures = [(caption, picture(draw, size)) for caption, draw in drawings.items()]
    return Part(title, pictures, as_text(table, digits=4), [*means.sentences(reference), *doubts])
