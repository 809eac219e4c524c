"""Scores of a whole grid of bases and precisions, from one factorisation for each fold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from giveortake._core.threads import row_blocks
from giveortake._core.types import Array
from giveortake._data.columns import Feature
from giveortake._data.rows import Sample
from giveortake._families.linear.model import LinearModel
from giveortake._families.linear.prior import LinearPrior
from giveortake._inference.leave_out import kept_of, noise_without
from giveortake._inference.posterior import posterior_at
from giveortake._inference.spectrum import NotEnoughRows, Precisions, Spectrum
from giveortake._inference.summary import Summary, summarise
from giveortake._model.basis import Polynomial
from giveortake._model.design import Design
from giveortake.distributions._simple import LOG_SQRT_2PI, student_logpdf

Factorise = Callable[[Any, LinearPrior], tuple[Design, Summary]]
_UNUSED = Feature("", "", False)


@dataclass(frozen=True)
class Grid:
    """Every basis with every pair of precisions. A precision of NaN is learnt."""

    bases: list[Any]
    prior_precision: Array
    noise_precision: Array
    prior: LinearPrior
    features: list[Feature]
    plug_in: bool

    def score(
        self,
        factorise: Factorise,
        rows: Sample | None = None,
        leave_one_out: bool = False,
        clusters: Array | None = None,
    ) -> Array:
        """Shape (bases, pairs): the evidence per row, or else the mean log density of `rows`,
        whose cells are features. A model that the rows do not determine scores minus infinity.

        With `leave_one_out`, `rows` are the training rows, each left out with all of its cluster.
        """
        if clusters is not None and len(np.unique(clusters)) == len(clusters):
            clusters = None
        scores = np.full((len(self.bases), len(self.prior_precision)), -np.inf)
        flat = self.prior_precision == 0
        for pairs, precision in ((np.flatnonzero(~flat), None), (np.flatnonzero(flat), 0.0)):
            if not len(pairs):
                continue
            prior = replace(self.prior, prior_precision=precision)
            for group, widest in self._nested():
                design, summary = factorise(widest, prior)
                columns = design.columns(self.features)
                measure = self._measure(design, summary, rows, leave_one_out, clusters)
                for index in group:
                    try:
                        spectrum = prior.spectrum(
                            summary, _within(self.bases[index], design, columns)
                        )
                        settled = spectrum.settle(
                            self.prior_precision[pairs], self.noise_precision[pairs]
                        )
                    except NotEnoughRows:
                        continue
                    scores[index, pairs] = measure(spectrum, settled)
        return scores

    def _measure(
        self,
        design: Design,
        summary: Summary,
        rows: Sample | None,
        leave_one_out: bool,
        clusters: Array | None,
    ) -> Callable[[Spectrum, Precisions], Array]:
        if rows is None:
            return partial(_evidence, summary.count)
        if clusters is not None:
            return partial(self._density_of_clusters, design, rows, clusters)
        matrix = design.matrix(rows.cells)
        if self.plug_in and not leave_one_out:
            return partial(_plug_in_density, summarise(matrix.__getitem__, rows.y, rows.weights))
        return partial(self._density, rows._replace(cells=matrix), leave_one_out)

    def _nested(self) -> Iterator[tuple[list[int], Any]]:
        """Groups of bases, each with the one whose columns include all the others'."""
        groups: dict[Any, list[int]] = {}
        for index, basis in enumerate(self.bases):
            key = ("polynomial", basis.interactions) if isinstance(basis, Polynomial) else index
            groups.setdefault(key, []).append(index)
        for group in groups.values():
            yield group, max((self.bases[i] for i in group), key=lambda b: getattr(b, "degree", 0))

    def _density_of_clusters(
        self, design: Design, rows: Sample, clusters: Array, spectrum: Spectrum, settled: Precisions
    ) -> Array:
        scores = np.empty(len(settled.ratio))
        for index in range(len(scores)):
            point = Precisions(*(values[[index]] for values in settled))
            model = LinearModel(design, posterior_at(spectrum, point), self.plug_in)
            dist = model.leave_out(rows.cells, rows.y, rows.weights, clusters)
            scores[index] = np.average(dist.logpdf(rows.y), weights=rows.weights)
        return scores

    def _density(
        self, rows: Sample, leave_one_out: bool, spectrum: Spectrum, settled: Precisions
    ) -> Array:
        coordinates = spectrum.coordinates(settled.ratio).T
        total = np.zeros(len(settled.ratio))
        for block in row_blocks(len(rows.y), max(2**17 // len(total), 1)):
            design, y, weights = rows.cells[block], rows.y[block], rows.weights[block]
            along = spectrum.axes[0] + (design - spectrum.offset) @ spectrum.axes[1:]
            residual = along @ coordinates
            np.subtract((y - spectrum.level)[:, None], residual, out=residual)
            noise, df = settled.noise_variance, settled.df
            gains = spectrum.gains(settled.ratio).T
            ignorance = (along**2 @ gains + spectrum.level_variance) * noise
            if leave_one_out:
                precisions = weights[:, None] / noise
                kept = kept_of(ignorance, precisions)
                factor, df = noise_without(precisions * residual**2 / kept, df, weights[:, None])
                residual, ignorance, noise = (
                    residual / kept,
                    ignorance / kept * factor,
                    noise * factor,
                )
            variance = noise if self.plug_in else noise + ignorance
            density = -0.5 * residual**2 / variance - LOG_SQRT_2PI
            if not self.plug_in and np.isfinite(df).any():
                heavy = student_logpdf(np.minimum(df, 1e15), residual / np.sqrt(variance))
                density = np.where(np.isfinite(df), heavy, density)
            total += weights @ (density - 0.5 * np.log(variance))
        return total / rows.weights.sum()


def factorise(
    rows: Sample, n_numbers: int, basis: Any, prior: LinearPrior
) -> tuple[Design, Summary]:
    """The design and the summary of rows whose cells are features."""
    means = rows.weights @ rows.cells[:, :n_numbers] / rows.weights.sum()
    design = Design.fit(basis, means, lambda: (rows.cells, rows.y), prior.centred)
    return design, summarise(lambda block: design.matrix(rows.cells[block]), rows.y, rows.weights)


def _evidence(count: float, spectrum: Spectrum, settled: Precisions) -> Array:
    return spectrum.log_evidence(settled.ratio, settled.noise_variance) / count


def _plug_in_density(held: Summary, spectrum: Spectrum, settled: Precisions) -> Array:
    """With one variance for all rows, their summary gives the mean squared residual."""
    weights = spectrum.axes @ spectrum.coordinates(settled.ratio).T
    about_mean = held.factor[:, :-1] @ weights[1:] - held.factor[:, -1:]
    bias = (held.mean[:-1] - spectrum.offset) @ weights[1:] + weights[0]
    bias += spectrum.level - held.mean[-1]
    squares = np.einsum("ij,ij->j", about_mean, about_mean) / held.mass + bias**2
    return -0.5 * (squares / settled.noise_variance + np.log(settled.noise_variance)) - LOG_SQRT_2PI


def _within(basis: Any, design: Design, columns: list[Feature]) -> list[Feature]:
    """The design's columns, with those that a lower degree lacks marked as not used."""
    if design.terms is None or not isinstance(basis, Polynomial):
        return columns
    powers = [len(term) for term in design.terms] + [1] * (len(columns) - design.width)
    return [
        column if power <= basis.degree else _UNUSED
        for column, power in zip(columns, powers, strict=True)
    ]
