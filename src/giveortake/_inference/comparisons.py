"""The means of a column's levels, and how they differ."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import combinations, product

import numpy as np
import polars as pl
from scipy import special

from giveortake._core import limits
from giveortake._core.messages import quoted
from giveortake._core.types import Array
from giveortake._inference.estimates import Estimates
from giveortake._inference.simultaneous import Largest
from giveortake._model.formula_basis import is_undetermined
from giveortake._model.variables import find_level
from giveortake.distributions._base import check_coverage

_FIGURES = ("estimate", "std_error", "lower", "upper", "p_value")
# In standard errors, for the slope of the way back to the units of y.
_STEP = 1e-4
# The scores at which a difference of two profiles is tried, and how the two share them.
_RADII, _ANGLES = np.linspace(0, 8, 161), np.linspace(0, np.pi / 2, 13)


@dataclass(frozen=True)
class Means:
    """On the model's own scale: one for each level, in each combination of the `by` columns."""

    column: str
    levels: list[str]
    by: dict[str, list[str]]
    weights: Estimates
    rows: Array
    """Shape (combinations, levels, weights): what each mean takes of them."""
    departures: Array
    """Shape (combinations, levels, directions): along those that the rows leave open."""
    in_units: Callable[[Array], Array]
    """From that scale to the units of y. It rises."""
    places: Callable[[Array], Array]
    """From cells to the position of each row's mean among all, or −1."""
    contrast: str = "differences"
    """What a comparison gives, in the plural."""
    ratios: bool = False
    """Whether that is the exponential of a difference."""
    remarks: list[str] = field(default_factory=list)
    reference: str | None = None
    """The level that the model itself names as such."""
    partners: tuple[str, ...] = ()
    """The other factors that its effect depends on."""
    profiles: dict[int, Callable[[Array], Array]] = field(default_factory=dict)
    """Of levels that are far from normal: from signed scores to their values."""

    @property
    def series(self) -> list[str]:
        """A name for each combination."""
        return [", ".join(own) for own in product(*self.by.values())]

    def table(self, coverage: float) -> pl.DataFrame:
        """Each interval holds by itself."""
        check_coverage(coverage)
        found = self.weights.combined(self.rows.reshape(-1, self.rows.shape[2]))
        step = _STEP * found.errors
        errors = (self.in_units(found.mean + step) - self.in_units(found.mean - step)) / (2 * _STEP)
        errors[found.endless] = np.inf
        figures = [self.in_units(found.mean), errors, *map(self.in_units, found.interval(coverage))]
        open_ended = is_undetermined(self.departures).ravel()
        return self._tabled({"level": self.levels}, np.where(open_ended, np.nan, figures))

    def compared(self, reference: object, coverage: float) -> pl.DataFrame:
        """Each level against the reference or, without one, against each level before it."""
        check_coverage(coverage)
        n_levels, n_lines = len(self.levels), self.n_pairs(reference) * len(self.rows)
        limits.check_limit("comparisons", n_lines, limits.COMPARISONS, "Name a reference level.")
        if reference is None:
            pairs = np.array(list(combinations(range(n_levels), 2)))
        else:
            base = find_level(reference, self.levels, self.column)
            pairs = np.array([(base, other) for other in range(n_levels) if other != base])
        each = zip(self.rows, self.departures, strict=True)
        figures = np.hstack([self._family(*own, pairs, coverage) for own in each])
        for at in np.flatnonzero(np.isin(pairs, list(self.profiles)).any(1)):
            figures[2:, at] = self._profiled(pairs[at], coverage, len(pairs))
        if self.ratios:
            with np.errstate(over="ignore"):
                figures[[0, 2, 3]] = np.exp(figures[[0, 2, 3]])
                figures[1] *= figures[0]
        names = [[self.levels[at] for at in side] for side in pairs.T]
        return self._tabled({"level": names[1], "reference": names[0]}, figures)

    def sentences(self, reference: object) -> list[str]:
        """What goes with a table of comparisons."""
        n_pairs, test = self.n_pairs(reference), "Tukey" if reference is None else "Dunnett"
        within = f" within each {' and '.join(self.by)}" if self.by else ""
        method = (
            f"Intervals and p-values are adjusted for the {n_pairs:,} comparisons{within} by the "
            f"multivariate t, as in {test}'s test."
        )
        if n_pairs == 1:
            method = f"With one comparison{within}, nothing is adjusted."
        return [f"These are {self.contrast}. {method}", *self.remarks]

    def n_pairs(self, reference: object) -> int:
        n_levels = len(self.levels)
        return n_levels * (n_levels - 1) // 2 if reference is None else n_levels - 1

    def _family(self, rows: Array, departures: Array, pairs: Array, coverage: float) -> Array:
        """The figures of comparisons that hold together, of shape (figures, pairs)."""
        figures = np.full((len(_FIGURES), len(pairs)), np.nan)
        known = ~is_undetermined(departures[pairs[:, 1]] - departures[pairs[:, 0]])
        first, second = pairs[known].T
        found = self.weights.combined(rows[second] - rows[first])
        errors = found.errors
        figures[:, known] = (
            found.mean,
            found.stated_errors,
            *found.interval(coverage),
            found.p_values,
        )
        if len(varying := np.flatnonzero(errors)) > 1:
            root = _symmetric_root((rows - rows[first[0]]) @ self.weights.root)
            largest, some = Largest.of((root[second] - root[first])[varying]), found.take(varying)
            ends = some.within(largest.critical(coverage, some.df))
            adjusted = *ends, largest.p_values(some.scores, some.df)
            figures[2:, np.flatnonzero(known)[varying]] = adjusted
        return figures

    def _profiled(self, pair: Array, coverage: float, n_pairs: int) -> tuple[float, float, float]:
        """The ends and the p-value from two levels' own profiles, by Bonferroni's bound."""
        found, df = self.weights, self.weights.df[pair].min()
        critical = -special.stdtrit(df, (1 - coverage) / 2 / n_pairs)
        radii = np.append(critical, _RADII)[:, None]

        def values(level: int, scores: Array) -> Array:
            if level in self.profiles:
                return self.profiles[level](scores)
            return found.mean[level] + found.errors[level] * scores

        first, second = radii * np.cos(_ANGLES), radii * np.sin(_ANGLES)
        with np.errstate(invalid="ignore"):
            lower = np.fmin.reduce(values(pair[1], -second) - values(pair[0], first), axis=1)
            upper = np.fmax.reduce(values(pair[1], second) - values(pair[0], -first), axis=1)
        score = _RADII[(lower[1:] > 0) | (upper[1:] < 0)].max(initial=0.0)
        return lower[0], upper[0], min(2 * n_pairs * float(special.stdtr(df, -score)), 1.0)

    def _tabled(self, labels: dict[str, list[str]], figures: Array) -> pl.DataFrame:
        size = len(labels["level"])
        columns = [pl.Series(name, own * len(self.rows)) for name, own in labels.items()]
        for name, own in zip(self.by, zip(*product(*self.by.values()), strict=True), strict=True):
            heading = f"{name} (by)" if name in ("level", "reference", *_FIGURES) else name
            columns.append(pl.Series(heading, np.repeat(own, size)))
        lines = pl.DataFrame(columns).filter(np.isnan(figures[0])).rows()
        if undetermined := [
            " against ".join(line[: len(labels)])
            + "".join(f" in {own}" for own in line[len(labels) :])
            for line in lines
        ]:
            warnings.warn(
                f"The rows do not determine {quoted(undetermined, 4)}, because of an empty cell or "
                "of terms that are aliased. Leave out the interaction, or ask within each level of "
                "the other factor, with by.",
                stacklevel=4,
            )
        numbers = zip(_FIGURES, figures, strict=False)
        return pl.DataFrame(columns + [pl.Series(*own, nan_to_null=True) for own in numbers])


def _symmetric_root(loadings: Array) -> Array:
    """It is unique, so that the result does not depend on how the model was written."""
    left, values, _ = np.linalg.svd(loadings, full_matrices=False)
    return (left * values) @ left.T
