"""Whether labels that recur across groups name the same thing each time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import permutations

from giveortake._core.messages import log
from giveortake._families.mixed.fitting import Fit
from giveortake._families.mixed.groups import Layout
from giveortake._families.mixed.terms import Term

# Log evidence that another reading must gain, and that a further term must: odds of 20 to 1.
_MARGIN = 3.0
# Combinations with fewer rows than this, on average, cannot be told from the noise.
_LEAST_ROWS = 1.5


def choose_nesting(
    terms: list[Term], lay_out: Callable[[list[Term]], Layout], fit: Callable[[Layout], Fit]
) -> Fit:
    """Casks a, b and c of each batch look just like three crossed operators: ask the evidence."""
    given, best = terms, fit(lay_out(terms))
    while True:
        gain, found = 0.0, None
        for other in _readings(terms, lay_out, best):
            rival = fit(lay_out(other))
            more = rival.point.log_evidence - best.point.log_evidence
            more -= _MARGIN * (1 + len(other) - len(terms))
            if more > gain:
                gain, found = more, (other, rival)
        if found is None:
            break
        terms, best = found
    if terms != given:
        log.info(
            "A label's effect differs from group to group, so the random effects are those of "
            "%s. Write %r to cross the columns.",
            ", ".join(term.name for term in terms),
            "+".join(term.name for term in given),
        )
    return best


def _readings(
    terms: list[Term], lay_out: Callable[[list[Term]], Layout], fit: Fit
) -> Iterator[list[Term]]:
    """For each crossed pair: the one nested in the other, and both beside their combinations."""
    sizes = {grouping.name: len(grouping.keys) for grouping in fit.problem.layout.groupings}
    for outer, inner in permutations(terms, 2):
        if inner.settled or len(inner.columns) > 1 or inner.columns[0] in outer.columns:
            continue
        nested = Term(outer.columns + inner.columns, inner.slopes, settled=True)
        size = len(lay_out([nested]).chain[0].keys)
        if size in sizes.values() or fit.problem.products.n_rows < _LEAST_ROWS * size:
            continue
        yield [nested if term is inner else term for term in terms]
        if terms.index(outer) < terms.index(inner):
            yield [*terms, nested._replace(slopes=())]
