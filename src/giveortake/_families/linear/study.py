"""The first pass over a linear model's rows: their summary, a sample, and their likelihood."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from giveortake._core.messages import RowError, log
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.rows import HELD_OUT_ROWS, Data, Rows, Sample, numbers_for
from giveortake._families.linear.design import Design
from giveortake._families.linear.likelihood import TAILS, KnownErrors, Likelihood
from giveortake._families.linear.model import Prior, summarise_rows
from giveortake._families.linear.passes import Passes, encoded, over_data, over_sample
from giveortake._posterior.frame import Frame
from giveortake._posterior.summary import Summary
from giveortake._targets.limits import given_links
from giveortake._targets.target import Target, check_rows


@dataclass(frozen=True)
class Study:
    """The rows, with what one pass over them has shown."""

    data: Data
    encoding: Encoding
    design: Design
    prior: Prior
    likelihood: Likelihood
    summary: Summary
    sample: Sample

    @property
    def whole(self) -> bool:
        """Whether the sample is all the rows."""
        return len(self.sample.y) == self.encoding.n_rows

    @cached_property
    def passes(self) -> Passes:
        if self.whole:
            return over_sample(encoded(self.sample, self.encoding), len(self.summary.mean))
        return over_data(self.data, self.encoding, len(self.summary.mean))

    @cached_property
    def frame(self) -> Frame:
        spectrum = self.prior.spectrum(self.summary, self.design.columns(self.encoding.features))
        if self.likelihood.errors is None:  # refuses rows that are too few to learn the noise
            given = [[self.prior.prior_precision], [self.prior.noise_precision]]
            spectrum.settle(*np.array(given, dtype=float))
        return Frame.of(spectrum, self.prior.flat)


def study_rows(
    data: Data,
    encoding: Encoding,
    design: Design,
    prior: Prior,
    *,
    bounds: Any,
    step: Any,
    robust: bool,
    y_std: ArrayLike | None,
) -> Study:
    errors = None
    if y_std is not None:
        if not isinstance(data, Rows):
            raise ValueError("y_std needs the rows in memory, as the scatter is learnt from them.")
        errors = KnownErrors(data.positions, known_variances(y_std, data))
    links, share = given_links(bounds, step), HELD_OUT_ROWS / encoding.n_rows

    def look(rows: Rows) -> tuple[Summary, Sample, Array]:
        check_rows(links, rows)
        open_ends = np.zeros(2, dtype=int)
        if links or rows.censored is not None:
            observed = Target(links).observe(rows.y, rows.censored)
            open_ends = np.isinf([observed.low, observed.high]).sum(1)
        return summarise_rows(rows, encoding, design), rows.sample(encoding, share), open_ends

    summary, sample, open_ends = data.reduce(
        look, lambda a, b: (a[0].merged(b[0]), a[1].joined(b[1]), a[2] + b[2])
    )
    if open_ends.max() == encoding.n_rows:
        raise ValueError(
            "Every row is censored, or lies on a bound, on the same side: nothing says how far "
            "beyond the truth lies."
        )
    target = Target(given_links(bounds, step, sample.y[sample.censored == 0]))
    low, high = target.bounds or (None, None)
    span = np.inf if low is None or high is None else high - low
    if np.isclose(span, target.step or 0.0, atol=0) and not (prior.noise_precision or errors):
        # Two outcomes show the weights only beside the noise, so its scale is a convention.
        prior = replace(prior, noise_precision=1 / span**2)
    exact = not open_ends.any() and target.observe(sample.y).exact
    likelihood = Likelihood(target, exact, TAILS[0] if robust else np.inf, errors)
    return Study(data, encoding, design, prior, likelihood, summary, sample)


def known_variances(y_std: ArrayLike, rows: Rows) -> Array:
    errors = numbers_for("y_std", y_std, rows.n_given, allow_gaps=True)
    if len(errors) > len(rows.y):
        errors = errors[rows.positions]
    blank = np.isnan(errors)
    if np.any(errors <= 0):
        row = int(rows.positions[errors <= 0][0])
        raise RowError("y_std must be above 0, but is not at row {row}.", row)
    if blank.all():
        raise ValueError("y_std is blank in every row.")
    typical = np.median(errors[~blank])
    if blank.any():
        log.warning("%d blank errors of y take the typical known one, %.3g.", blank.sum(), typical)
    return np.where(blank, typical, errors) ** 2


def column_names(data: Data) -> list[str]:
    first = data if isinstance(data, Rows) else next(iter(data), None)
    return [] if first is None else first.table.names
