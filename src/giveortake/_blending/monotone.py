"""The default model under an order: a monotone location, and the usual blend of what it leaves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from giveortake._blending.default import Fit
from giveortake._blending.result import Result
from giveortake._core.messages import log, progress, quoted
from giveortake._data.rows import HELD_OUT_ROWS
from giveortake._data.sampling import even_sample
from giveortake._families.family import Task
from giveortake._families.trees.location import LocationFit
from giveortake._families.trees.rows import varying

# The rest is learnt from so many rows, unless they must keep their places for splits.
_REST_ROWS = 20_000
_LOCATION_TIME = 0.5
# A cost in CRPS is worth a warning from this share, and so many standard errors.
_DEAR, _CLEARLY = 0.25, 3.0
# So is a third of the rows whose 90% intervals hold less than this, beyond chance.
_LEAST_HELD = 0.82


def in_order(fit: Fit, task: Task, thinned: bool = False) -> Result:
    """`fit`, with every quantile in the order that the columns have. With `thinned`, it may be
    given some of the rows."""
    directions, data = task.encoding.directions, task.data
    rest = replace(data, used=data.used & (directions == 0))
    if not (directions[varying(data)].any() and np.ptp(task.observed.value)):
        return fit(replace(task, data=rest))
    progress("Fitting the monotone location")
    fitted = LocationFit.of(task.within(_LOCATION_TIME), directions)
    rows = np.arange(len(data.y))
    if thinned:
        rows = np.union1d(data.held, even_sample(len(data.y), _REST_ROWS))
    offsets = fitted.held_out(data.features[rows], data.all_folds[rows])
    # On a log scale, the floor of the spread would change with the mean.
    target = replace(task.target, least_std=0.0) if task.target.logged else task.target
    result = fit(replace(task, data=replace(rest.take(rows), offsets=offsets), target=target))
    model, target = fitted.around(result.model), replace(result.target, judged_variance=np.inf)
    if all(own.chance < 1 for own in target.evidence):  # a row that left one would leave both
        target = target.with_evidence(target.evidence[0], None)
    if target.doubtful and not data.censored.any():
        target = target.holding_for(
            model.predict(data.features[even_sample(len(data.y), HELD_OUT_ROWS)])
        )
    return replace(result, model=model, target=target)


def announce_order(task: Task, ordered: Result, free: Result) -> None:
    """What the order costs, and whether its error bars hold along each of its columns."""
    columns = {at: own.name for at, own in enumerate(task.encoding.columns) if own.direction}
    held, other = ordered.held_out, free.held_out
    _, mine, theirs = np.intersect1d(held.rows, other.rows, return_indices=True)
    with_it, without = held.dist[mine].crps(held.y[mine]), other.dist[theirs].crps(other.y[theirs])
    if len(mine) and without.mean() > 0:
        costs = (with_it - without) / without.mean()
        cost, error = costs.mean(), costs.std() / np.sqrt(len(costs))
        dear = cost > max(_DEAR, _CLEARLY * error)
        (log.warning if dear else log.info)(
            "Keeping the order of %s takes the CRPS of some held-out rows from %.4g to %.4g: "
            "%+.1f%% ± %.1f.%s",
            *(
                quoted(list(columns.values())),
                without.mean(),
                with_it.mean(),
                100 * cost,
                100 * error,
            ),
            " The rows may contradict it, or follow it in ways that it cannot." if dear else "",
        )

    _, rows, places = np.intersect1d(task.data.positions, held.rows, return_indices=True)
    lower, upper = held.dist[places].interval(0.9)
    y, sides = held.y[places], task.data.censored[rows]
    inside = ((lower <= y) | (sides > 0)) & ((y <= upper) | (sides < 0))
    for at, name in columns.items():
        thirds = np.array_split(inside[np.argsort(task.data.cells[rows, at], stable=True)], 3)
        for third, word in zip(thirds, ("lowest", "middle", "highest"), strict=True):
            unlikely = len(third) and special.bdtr(int(third.sum()), len(third), 0.9) < 0.002
            if unlikely and third.mean() < _LEAST_HELD:
                log.warning(
                    "In the %s third of %r, 90%% intervals hold only %.0f%%: under an order, the "
                    "spread cannot follow that column, except by a log scale (--log).",
                    *(word, name, 100 * third.mean()),
                )
