"""The linear estimator's way from the rows to a model with the random effects that were named."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from giveortake._core import limits
from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.rows import HeldOut, Rows, Sample, draw_sample
from giveortake._families.linear.fitting import Fitted
from giveortake._families.linear.model import Prior
from giveortake._families.linear.outliers import find_outliers
from giveortake._families.linear.passes import encoded, over_sample
from giveortake._families.linear.study import Study
from giveortake._families.mixed.fitting import Fixed
from giveortake._families.mixed.groups import Layout, lay_out
from giveortake._families.mixed.held_out import Judge, further_rows
from giveortake._families.mixed.model import MixedModel
from giveortake._families.mixed.nesting import choose_nesting
from giveortake._families.mixed.sites import propagate
from giveortake._families.mixed.terms import Term
from giveortake.distributions import Normal, StudentT

# Sites keep every row in memory, with a dozen numbers beside its features: about 1 GB.
_MOST_CELLS, _CELLS_BESIDE = 100_000_000, 12
# A spread under this share of what one group's rows can measure is an estimate of zero.
_NO_SPREAD = 1e-4
# Shrinking gains nothing with fewer coefficients than this (James and Stein), yet biases them.
_LEAST_TO_SHRINK = 3
# A prior std of this many times the weight that would explain all of y hardly pulls.
_WEAK_PRIOR = 3.0


def fit_mixed(study: Study, terms: list[Term]) -> Fitted:
    encoding, likelihood = study.encoding, study.likelihood
    _check_labels(encoding)
    sample = encoded(study.sample, encoding)
    fixed = Fixed(study.design, _prior_of(study), study.frame)
    layout_of = partial(lay_out, encoding=encoding, passes=study.passes, sample=sample)
    _check_groups(layout_of(terms), study)
    fit = choose_nesting(terms, layout_of, partial(fixed.fit, passes=study.passes))
    each_row: Callable[[Sample], Normal | StudentT]
    if likelihood.normal and likelihood.errors is None:
        judge = Judge(fit, likelihood)
        each_row, passes = partial(further_rows, judge.model), study.passes
    else:
        rows = _every_row(study)
        sites = propagate(fixed, fit.problem.layout, rows, likelihood)
        judge = Judge(sites.fit, likelihood, sites)
        each_row, passes = judge.further_rows, over_sample(rows, rows.cells.shape[1])

    def predict(rows: Sample) -> tuple[Array, Array]:
        dist = each_row(rows)
        return dist.loc, dist.scale

    model, finish = judge.model, likelihood.target.finish
    _announce(model)
    spare = min(model.posterior.df, study.summary.count - 1)
    outliers = find_outliers(predict, likelihood, sample, spare, None if study.whole else passes)
    new = HeldOut(sample.positions, sample.y, finish(judge.new_groups(sample)))
    known = sample.take(_have_company(encoding, sample))
    further = HeldOut(known.positions, known.y, finish(each_row(known))) if len(known.y) else None
    return Fitted(model, judge.scatter, study.sample, new, outliers, further)


def _prior_of(study: Study) -> Prior:
    """Where the fixed terms are too few to learn a prior from, it is a weak one."""
    spectrum = study.frame.spectrum
    values = spectrum.values[spectrum.values > 0]
    squares = spectrum.leftover + spectrum.projections @ spectrum.projections
    few = 0 < len(values) < _LEAST_TO_SHRINK
    if study.prior.prior_precision is not None or not few or not squares:
        return study.prior
    widest = np.sqrt(squares) / values.min()
    return replace(study.prior, prior_precision=float(_WEAK_PRIOR * widest) ** -2)


def _every_row(study: Study) -> Sample:
    if not isinstance(study.data, Rows):
        limits.check_limit(
            "cells for random together with robust, censored, bounds or step",
            study.encoding.n_rows * (len(study.encoding.features) + _CELLS_BESIDE),
            _MOST_CELLS,
            "Together they need the rows in memory.",
        )
    return encoded(draw_sample(study.data, study.encoding, 1.0), study.encoding)


def _have_company(encoding: Encoding, rows: Sample) -> Array:
    """Which rows share each of their labels with another row."""
    company = np.ones(len(rows.y), dtype=bool)
    for column in encoding.groupings:
        codes = rows.cells[:, encoding.code_of(column.name)].astype(int)
        company &= column.counts[codes] > rows.weights * (1 + 1e-9)
    return company


def _check_labels(encoding: Encoding) -> None:
    for column in encoding.groupings:
        if column.levels[-1] is None:
            raise ValueError(
                f"The column {column.name!r} of random is empty in {column.counts[-1]:g} row(s). "
                "Give each of them its group, or a label of its own."
            )


def _check_groups(layout: Layout, study: Study) -> None:
    noise_given = study.prior.noise_precision is not None or study.likelihood.errors is not None
    for grouping in layout.groupings:
        n_groups = len(grouping.keys)
        if n_groups < 2:
            raise ValueError(f"random needs two groups or more, but {grouping.name!r} has one.")
        if n_groups >= max(study.summary.count, study.encoding.n_rows) and not noise_given:
            raise ValueError(
                f"Each row has a {grouping.name!r} of its own, so random cannot tell the groups' "
                f"effects from the noise (n_samples = {n_groups})."
            )
    for inner, outer in pairwise(layout.chain):
        if len(inner.keys) == len(outer.keys):
            raise ValueError(
                f"In random, {inner.name!r} and {outer.name!r} group the rows alike. Keep one."
            )


def _announce(model: MixedModel) -> None:
    for effects in model.effects:
        if np.sum(effects.spread**2) < _NO_SPREAD * np.trace(effects.blur):
            log.info(
                "The groups of %r differ no more than the noise would make them: their spread "
                "is estimated as zero. The summary says how large it could still be.",
                effects.grouping.name,
            )
