"""The default model's way from a task to a blend, for independent rows and for subjects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from giveortake._blending.families import FAMILIES
from giveortake._blending.result import Result, settle
from giveortake._blending.stack import BySubject
from giveortake._blending.validation import CrossValidation
from giveortake._core.messages import log
from giveortake._core.types import Splits
from giveortake._data.folds import FOLDS, deal, ranks, thin_folds
from giveortake._data.training import clusters_of
from giveortake._families.family import Task

Fit = Callable[[Task], Result]

# Of a time limit, what the new subjects' blend takes: it is fitted again for each split.
_NEW_SHARE = 0.7
# Rows beyond one for each subject and each input. With two, a fit in the audit passed through them
# by luck, and held 5% of further rows. So many further rows are enough for any number of inputs.
_LEAST_SPARE, _ENOUGH_FURTHER = 3, 10


def fit_blend(task: Task, splits: Splits | None = None) -> Result:
    return settle(CrossValidation.run(task, FAMILIES, splits))


def fit_subjects(
    task: Task, name: str, fit_new: Fit, fit_known: Fit
) -> tuple[Result, Result | None]:
    """A model that serves new and known subjects alike.

    The first result has that model, with its figures for new subjects. The second has the
    figures for further rows of known ones, if most subjects have several.
    """
    data, encoding = task.data, task.encoding
    anonymous = data.used.copy()
    anonymous[encoding.places[encoding.names.index(name)]] = False
    strangers = replace(task, data=replace(data, used=anonymous))
    if np.median(np.bincount(data.clusters)[data.clusters]) < 2:
        return fit_new(strangers), None
    n_further = len(data.y) - len(np.unique(data.clusters))
    if n_further < min(_LEAST_SPARE + anonymous.sum(), _ENOUGH_FURTHER):
        log.info(
            "Too few rows repeat a %r to show the noise within one, so each is taken as new.", name
        )
        return fit_new(strangers), None
    new = fit_new(strangers.within(_NEW_SHARE))

    clusters = clusters_of(data.cells, encoding)
    folds = deal(clusters, FOLDS, task.rng)
    by_row = replace(data, clusters=clusters, folds=folds).encoded_for(encoding, [])
    by_row = replace(by_row, folds=thin_folds(folds, clusters, task.rng))
    known = fit_known(replace(task, data=by_row))
    # Bounds are weighed row by row, which the rows of a new subject are not.
    least_std = min(new.target.least_std, known.target.least_std)
    target = replace(known.target, least_std=least_std, judged_variance=new.target.judged_variance)
    code, scatter = encoding.code_of(name), _scatter_within(task, new)
    model = BySubject.of(code, known.model, new.model, data.features, scatter)
    return replace(new, model=model, target=target), known


def _scatter_within(task: Task, result: Result) -> float:
    """The latent variance of held-out errors about their own subject's mean. Where some values are
    half-lines, the errors would understate it: it is then infinite."""
    data, held = task.data, result.held_out
    _, rows, places = np.intersect1d(data.positions, held.rows, return_indices=True)
    errors = task.observed.value[rows] - task.target.latent(
        held.dist.median()[places], task.take(rows).sizes
    )
    subjects = ranks(data.clusters[rows])
    sizes = np.bincount(subjects)
    if len(rows) == len(sizes) or task.observed.open.any() or not np.isfinite(errors).all():
        return np.inf
    departures = errors - (np.bincount(subjects, errors) / sizes)[subjects]
    return float(departures @ departures / (len(rows) - len(sizes))) or np.inf
