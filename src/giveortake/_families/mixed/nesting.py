"""Whether labels that recur across groups name the same thing each time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import permutations

from giveortake._core.messages import log
from giveortake._model.groups import Layout, RandomTerm

# Log evidence that another reading must gain, and that a further term must: odds of 20 to 1.
_MARGIN = 3.0
# Combinations with fewer rows than this, on average, cannot be told from the noise.
_LEAST_ROWS = 1.5


def choose_nesting(
    terms: list[RandomTerm],
    lay_out: Callable[[list[RandomTerm]], Layout],
    log_evidence: Callable[[Layout], float],
    n_rows: float,
) -> Layout:
    """Casks a, b and c of each batch look just like three crossed operators: ask the evidence."""
    given, layout = terms, lay_out(terms)
    while others := list(_readings(terms, lay_out, layout, n_rows)):
        layouts = [lay_out(other) for other in others]
        scores = [log_evidence(own) - _MARGIN * len(own.groupings) for own in layouts]
        if max(scores) <= log_evidence(layout) - _MARGIN * (len(terms) - 1):
            break
        terms, layout = others[scores.index(max(scores))], layouts[scores.index(max(scores))]
    if terms != given:
        log.info(
            "A label's effect differs from group to group, so the random effects are those of "
            "%s. Write %r to cross the columns.",
            ", ".join(term.name for term in terms),
            "+".join(term.name for term in given),
        )
    return layout


def _readings(
    terms: list[RandomTerm],
    lay_out: Callable[[list[RandomTerm]], Layout],
    layout: Layout,
    n_rows: float,
) -> Iterator[list[RandomTerm]]:
    """For each crossed pair: the one nested in the other, and both beside their combinations."""
    sizes = {grouping.name: len(grouping.keys) for grouping in layout.groupings}
    for outer, inner in permutations(terms, 2):
        if inner.settled or len(inner.columns) > 1 or inner.columns[0] in outer.columns:
            continue
        nested = RandomTerm(outer.columns + inner.columns, inner.slopes, settled=True)
        size = len(lay_out([nested]).chain[0].keys)
        if size in sizes.values() or n_rows < _LEAST_ROWS * size:
            continue
        yield [nested if term is inner else term for term in terms]
        if terms.index(outer) < terms.index(inner):
            yield [*terms, nested._replace(slopes=())]
