"""What held-out rows show of the errors that a pool's rows have in common."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from giveortake._data.rows import HeldOut, Sample
from giveortake._data.sampling import even_sample
from giveortake._data.training import clusters_of
from giveortake._predictor.copula import LOCAL_COLUMNS, Copula, is_pool
from giveortake._predictor.correlation import Scores
from giveortake._predictor.predictor import Level, Predictor
from giveortake.distributions._scores import Core

# The mean loadings are taken over so many training rows.
_LEVEL_ROWS = 1000
# The std of the mean error is cut to this share at most, in case the rows are not independent.
_LEAST_KEPT = 0.5


def with_sharing(predictor: Predictor, sample: Sample, held: HeldOut, random: bool) -> Predictor:
    """`random` says that rows were held out at random. A single model's loadings need no help."""
    if predictor.target.rate:  # scores of counts are mostly of their own noise
        return predictor
    if not len(held.rows) or not is_pool(Core.of(predictor.dist(sample.cells[:1])).dist):
        return predictor
    if predictor.encoding.groupings:
        return replace(predictor, within=_within(predictor, sample, held))
    if random and not predictor.shared(sample.cells[:1]).grouped:
        return replace(predictor, level=_level(predictor, sample, held))
    return predictor


def _within(predictor: Predictor, sample: Sample, held: HeldOut) -> float:
    """The mean product of the normal scores of two rows of one held-out subject."""
    encoding = predictor.encoding
    _, mine, theirs = np.intersect1d(sample.positions, held.rows, return_indices=True)
    codes = sample.cells[mine, encoding.names.index(encoding.groupings[0].name)]
    subjects = np.unique(codes, return_inverse=True, equal_nan=False)[1]
    scores, sizes = Scores.of(held, None).nodes.mean(1)[theirs], np.bincount(subjects)
    products = (np.bincount(subjects, scores) ** 2).sum() - scores @ scores
    return float(np.clip(products / max(sizes @ (sizes - 1), 1), 0, 1))


def _level(predictor: Predictor, sample: Sample, held: HeldOut) -> Level:
    """For a pool fitted to independent rows: what its mean error over such rows can be.

    Its members differ in their levels by more than the pool errs, since each saw only some of the
    rows. Held-out rows fix that error to 1/N of a row's variance, plus any bias that they show.
    """
    cells = sample.cells[even_sample(len(sample.y), _LEVEL_ROWS)]
    as_given = replace(predictor, level=Level(np.zeros(0), 0.0))
    dense = Copula.of(as_given, cells).shared.dense[:, 1:-LOCAL_COLUMNS]
    mean, bias = dense.mean(0), _bias(held, sample)
    judged = sample.cells[np.isin(sample.positions, held.rows)]
    # Replicates count as one row where the level is cut, and as many where it is raised.
    most = bias + 1 / max(len(np.unique(clusters_of(judged, predictor.encoding))), 1)
    least, found = bias + 1 / len(held.rows), float(mean @ mean)
    if found > most:
        return Level((1 - max(np.sqrt(most / found), _LEAST_KEPT)) * mean, 0.0)
    return Level(np.zeros(0), max(least - found, 0.0))


def _bias(held: HeldOut, sample: Sample) -> float:
    """The squared mean of the held-out errors, as a share of their mean square."""
    exact = ~np.isin(held.rows, sample.positions[sample.censored != 0])
    with np.errstate(all="ignore"):
        errors = (held.y - held.dist.mean())[exact]
        bias = errors.sum() ** 2 / (len(errors) * (errors @ errors))
    return float(bias) if np.isfinite(bias) else 0.0
