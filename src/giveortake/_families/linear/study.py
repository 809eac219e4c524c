"""The first pass over a linear model's rows: their design, their summary and a sample."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from giveortake._core.messages import log, quoted
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._data.passes import Passes, encoded, over_data, over_sample
from giveortake._data.rows import HELD_OUT_ROWS, Data, KnownErrors, Rows, Sample, draw_sample
from giveortake._families.assumed import Assumed
from giveortake._families.linear.prior import LinearPrior
from giveortake._inference.spectrum import Spectrum
from giveortake._inference.summary import Summary, summarise
from giveortake._model.basis import Polynomial
from giveortake._model.design import Design
from giveortake._model.observations import Observations
from giveortake._targets.limits import given_links
from giveortake._targets.links import Link
from giveortake._targets.target import Target, check_rows

_BASIS_ROWS = 100_000
# Up to here a degree costs no time, and a prior makes it meaningful however few the rows.
_SMALL_DEGREE = 100


@dataclass(frozen=True)
class Study:
    """The rows, with what one pass over them has shown."""

    data: Data
    encoding: Encoding
    design: Design
    prior: LinearPrior
    target: Target
    exact: bool
    """Whether every row is an ordinary value."""
    robust: bool
    errors: KnownErrors | None
    summary: Summary
    sample: Sample
    assumed: Assumed

    @property
    def plain(self) -> bool:
        """Whether the rows are ordinary values with equal, normal noise."""
        return self.exact and self.assumed.normal and not self.robust and self.errors is None

    @cached_property
    def smooths(self) -> list[Array]:
        """The penalised columns of each term that has any."""
        formula = self.design.formula
        found = [formula.columns_of(term, bends=True) for term in formula.terms] if formula else []
        return [columns for columns in found if len(columns)]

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
    def spectrum(self) -> Spectrum:
        spectrum = self.prior.spectrum(self.summary, self.design.columns(self.encoding.features))
        if self.errors is None:  # refuses rows that are too few to learn the noise
            given = [[self.prior.prior_precision], [self.prior.noise_precision]]
            spectrum.settle(*np.array(given, dtype=float))
        return spectrum

    def observations(self, rows: Sample) -> Observations:
        """Of rows whose cells are features."""
        known = None if self.errors is None else self.errors.at(rows.positions)
        observed = self.target.observe(rows.y, rows.censored, self.target.sizes_among(rows.cells))
        return Observations(rows.cells, observed, rows.weights, known=known)


def study_rows(
    data: Data,
    encoding: Encoding,
    design: Design,
    prior: LinearPrior,
    *,
    bounds: Any,
    step: Any,
    scale: list[Link],
    robust: bool,
    errors: KnownErrors | None,
    assumed: Assumed = Assumed(),  # noqa: B008
) -> Study:
    """`scale` holds a logarithm, if y has one."""
    target, share = Target([*given_links(bounds, step), *scale]), HELD_OUT_ROWS / encoding.n_rows

    if rate := assumed.rate:
        target = Target(rate=rate)

    def look(rows: Rows) -> tuple[Summary, Sample, Array]:
        check_rows(target.links, rows)
        sizes = rate.sizes_in(rows) if rate else None
        open_ends = np.zeros(2, dtype=int)
        if target.links or rate or rows.censored is not None:
            observed = target.observe(rows.y, rows.censored, sizes)
            open_ends = np.isinf([observed.low, observed.high]).sum(1)
        latent = replace(rows, y=Target(scale, rate=rate).latent(rows.y, sizes))
        return summarise_rows(latent, encoding, design), rows.sample(encoding, share), open_ends

    summary, sample, open_ends = data.reduce(
        look, lambda a, b: (a[0].merged(b[0]), a[1].joined(b[1]), a[2] + b[2])
    )
    if rate:  # counts bring a noise of their own
        target = Target.of_counts(rate, sample.y, target.sizes(sample.cells), sample.weights)
        prior = replace(prior, noise_precision=1.0)
        return Study(
            data, encoding, design, prior, target, False, False, None, summary, sample, assumed
        )
    if open_ends.max() == encoding.n_rows:
        raise ValueError(
            "Every row is censored, or lies on a bound, on the same side: nothing says how far "
            "beyond the truth lies."
        )
    ordinary = sample.y[sample.censored == 0]
    target = Target([*given_links(bounds, step, ordinary), *scale])
    if target.logged:
        target = Target.fit(target.links, sample.y, sample.weights, sample.censored).as_stated()
    if (span := target.yes_or_no) and not (prior.noise_precision or errors):
        # Two outcomes show the weights only beside the noise, so its scale is a convention.
        prior = replace(prior, noise_precision=1 / span**2)
    exact = not open_ends.any() and target.observe(sample.y).exact
    return Study(
        data, encoding, design, prior, target, exact, robust, errors, summary, sample, assumed
    )


def fit_design(basis: Any, prior: LinearPrior, data: Data, encoding: Encoding) -> Design:
    def sample() -> tuple[Array, Array]:
        rows = basis_sample(data, encoding)
        return encoding.encode(rows.cells), rows.y

    means = np.array([column.mean for column in encoding.numbers])
    design = Design.fit(basis, means, sample, prior.centred)
    check_degree(design.basis, encoding)
    if isinstance(basis, Polynomial) and basis.interactions and basis.degree > 1:
        flags = encoding.features[len(means) :]
        apart = {feature.column for feature in flags if feature.used} - {
            c.name for c in encoding.numbers
        }
        if apart:
            log.warning(
                "Only numbers interact, so %s shifts the curve and no more. A slope for each level "
                'needs a formula, such as "y ~ x * g".',
                quoted(sorted(apart)),
            )
    return design


def basis_sample(data: Data, encoding: Encoding) -> Sample:
    """The rows that a basis learns from."""
    return draw_sample(
        data, encoding, 1.0 if isinstance(data, Rows) else _BASIS_ROWS / encoding.n_rows
    )


def check_degree(basis: Any, encoding: Encoding) -> None:
    """Refuse, before its columns are made, a degree that the rows cannot bear."""
    if not isinstance(basis, Polynomial) or not basis._width(len(encoding.numbers)):
        return
    if basis.degree > _SMALL_DEGREE and basis.degree >= encoding.n_rows:
        raise ValueError(
            f"A degree of {basis.degree:,} is too high for {encoding.n_rows:,} rows, which a "
            f"degree of {encoding.n_rows - 1:,} already passes through. Choose a lower degree."
        )
    for column in encoding.numbers:
        farthest = max(column.high - column.mean, column.mean - column.low, 1.0)
        if 2 * basis.degree * np.log(farthest) > np.log(np.finfo(float).max):
            raise ValueError(
                f"The powers of {column.name!r} overflow. Rescale the inputs or lower the degree."
            )


def summarise_rows(rows: Rows, encoding: Encoding, design: Design) -> Summary:
    table = encoding.read(rows.table)

    def matrix(block: slice) -> Array:
        return design.matrix(encoding.encode(table.block(block)))

    return summarise(matrix, rows.y, rows.weights)
