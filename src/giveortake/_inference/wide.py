"""Honest priors where the rows leave directions open: more columns than rows, or copied columns.

With no rows to spare, one prior for all weights can explain y exactly, and the maximum of the
evidence claims that there is no noise. So the few columns that stand out get priors of their own,
and the noise's share of the rest is averaged over its posterior.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from giveortake._core.types import Array
from giveortake._inference.posterior import Posterior, posterior_at
from giveortake._inference.spectrum import EPSILON, Precisions, Spectrum
from giveortake._inference.summary import triangle

# The noise's share of the variance. Even in this angle is Jeffreys' prior for a share.
_SHARES = np.sin((np.arange(64) + 0.5) / 64 * np.pi / 2) ** 2
# Columns of like size hide each other, so the search goes on this far past its last gain.
_PATIENCE = 8
_MOST_CHOSEN = 50
# The rows cannot say which of two columns so closely correlated is the cause.
_TWIN_CORRELATION = 0.99
# A wider prior is as good as flat, and would cost digits.
_MOST_STRETCH = 1e5
# Standardised columns that vary less than this along a direction are tied to each other there.
_THIN_VARIANCE = 0.02


class Rest(NamedTuple):
    """The columns and y, in the part of the rows' space that the chosen columns do not span."""

    columns: Array
    y: Array
    ratio: float
    variances: Array
    """Of each entry of y, over the noise variance. The entries are independent."""

    @classmethod
    def of(cls, columns: Array, y: Array) -> Rest:
        squares, vectors = np.linalg.eigh(columns @ columns.T)
        squares = np.maximum(squares, 0.0)
        y = y @ vectors
        typical = max(squares.mean(), 1e-300)
        variances = _SHARES[:, None] + np.outer(1 - _SHARES, squares / typical)
        misfit = np.maximum((y**2 / variances).sum(1), 1e-300)
        log_evidence = -0.5 * (np.log(variances).sum(1) + len(y) * np.log(misfit))
        share = np.average(_SHARES, weights=np.exp(log_evidence - log_evidence.max()))
        ratio = typical * share / (1 - share)
        return cls(vectors.T @ columns, y, ratio, 1 + squares / ratio)

    @property
    def misfit(self) -> float:
        return max(float(self.y**2 @ (1 / self.variances)), 1e-300)

    def best_column(self, sizes: Array) -> tuple[int, float]:
        """The column that gains most log evidence from a prior of its own, and that gain."""
        information = (1 / self.variances) @ self.columns**2
        pull = (self.y / self.variances) @ self.columns
        left = np.linalg.norm(self.columns, axis=0) > np.sqrt(EPSILON) * sizes
        explained = np.where(left, pull**2, 0.0) / np.where(left, information, 1.0) / self.misfit
        best = int(np.argmax(explained))
        unexplained = max(1 - explained[best], EPSILON)
        t_squared = (len(self.y) - 1) * explained[best] / unexplained
        return best, -0.5 * (len(self.y) * np.log(unexplained) + np.log1p(t_squared))

    def without(self, column: int) -> Rest:
        others = np.linalg.qr(self.columns[:, [column]], "complete")[0][:, 1:]
        return Rest.of(others.T @ self.columns, self.y @ others)


def wide_posterior(spectrum: Spectrum, stretched: Callable[[Array], Spectrum]) -> Posterior:
    """Both precisions are learnt. `stretched` decomposes the same rows under wider priors."""
    seen = spectrum.values > 0
    columns = spectrum.directions()[:, seen].T * spectrum.values[seen, None]
    y = spectrum.projections[seen]
    chosen, rest = _choose(columns, y, int(np.count_nonzero(spectrum.reach)))
    if chosen:
        noise = max(rest.misfit / len(rest.y), spectrum.least_variance)
        weights = np.linalg.lstsq(columns[:, chosen], y)[0]
        sizes = np.linalg.norm(columns, axis=0)
        unit = columns / np.where(sizes > 0, sizes, 1.0)
        twins = np.abs(unit.T @ unit[:, chosen]) > _TWIN_CORRELATION
        stretch = np.sqrt(1 + rest.ratio * np.max(twins * weights**2, axis=1) / noise)
        spectrum = stretched(np.minimum(stretch, _MOST_STRETCH))
    ratio = np.array([rest.ratio])
    df = np.array([spectrum.count - len(chosen)])
    found = posterior_at(spectrum, Precisions(ratio, spectrum.misfit(ratio) / spectrum.count, df))
    return replace(found, prior_stds=spectrum.reach / np.sqrt(found.prior_precision))


def with_collinearity(posterior: Posterior, spectrum: Spectrum) -> Posterior:
    """With more variance along directions in which the columns were collinear.

    There the learnt prior alone splits an effect between the columns. It was learnt from all
    the weights, however small, while the whole effect may be any one of those columns' own.
    """
    ratio = posterior.prior_precision * posterior.noise_variance
    squares = spectrum.values**2
    tied = squares < min(ratio, _THIN_VARIANCE * spectrum.count)
    if not tied.any():
        return posterior
    weights = posterior.mean / np.where(spectrum.reach > 0, spectrum.reach, np.inf)
    # Twice: of an effect that two copies share evenly, each may have all or none.
    more = np.maximum(2 * weights**2 - 1 / posterior.prior_precision, 0.0)
    along = triangle(spectrum.directions()[:, tied] * np.sqrt(more)[:, None]).T
    left_to_prior = ratio / (squares[tied] + ratio)
    extra = (spectrum.axes[:, tied] * left_to_prior) @ along
    return replace(posterior, root=np.hstack([posterior.root, extra]))


def _choose(columns: Array, y: Array, n_columns: int) -> tuple[list[int], Rest]:
    """Greedily, as many columns as pay for having been picked from so many."""
    rest, sizes = Rest.of(columns, y), np.linalg.norm(columns, axis=0)
    path: list[int] = []
    total, best_total, best_length, best_rest = 0.0, 0.0, 0, rest
    while len(path) < min(len(y) // 3, _MOST_CHOSEN, best_length + _PATIENCE):
        column, gain = rest.best_column(sizes)
        path.append(column)
        total += gain - np.log(n_columns)
        rest = rest.without(column)
        if total > best_total:
            best_total, best_length, best_rest = total, len(path), rest
    return path[:best_length], best_rest
