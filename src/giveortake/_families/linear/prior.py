"""The linear estimator's priors: in closed form for ordinary values, and as a term for the loop."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from giveortake._core.messages import check_choice, quoted
from giveortake._core.types import Array
from giveortake._data.columns import Feature
from giveortake._inference.posterior import Posterior, posterior_at, solve
from giveortake._inference.spectrum import NotEnoughRows, Precisions, Spectrum, decompose
from giveortake._inference.summary import Summary
from giveortake._inference.wide import wide_posterior, with_collinearity
from giveortake._model.design import Design, used_columns
from giveortake._model.specification import Prior
from giveortake._model.terms import Axes

# Shrinking gains nothing with fewer coefficients than this (James and Stein), yet biases them.
_LEAST_TO_SHRINK = 3
# A prior std of this many times the weight that would explain all of y hardly pulls.
_WEAK_PRIOR = 3.0
# For yes or no, about 1.5 on the probit scale for each standard deviation of an input.
_SEPARABLE_PRIOR = 3.0


@dataclass(frozen=True)
class LinearPrior:
    """The options that say what the model is, apart from its basis."""

    prior_precision: float | None
    noise_precision: float | None
    intercept: str
    standardize: bool

    def __post_init__(self) -> None:
        check_choice("intercept", self.intercept, ("free", "shrunk", "none"))
        check_precision("prior_precision", self.prior_precision)
        check_precision("noise_precision", self.noise_precision)

    @property
    def flat(self) -> bool:
        return self.prior_precision == 0

    @property
    def centred(self) -> bool:
        """Whether the model is free to choose where its inputs' zero lies."""
        return self.intercept != "none" and (self.standardize or self.flat)

    def spectrum(
        self, summary: Summary, columns: list[Feature], stretch: Array | None = None
    ) -> Spectrum:
        used = used_columns(columns, self.intercept)
        if not self.flat:
            return decompose(summary, self.intercept, self.standardize, used, stretch)
        # A flat prior is the same on any scale, so take the one that keeps most digits.
        spectrum = decompose(summary, "none" if self.intercept == "none" else "free", True, used)
        if not spectrum.values.all():
            raise _not_identified(spectrum, summary, columns)
        return spectrum

    def posteriors(
        self, summary: Summary, design: Design, features: list[Feature]
    ) -> tuple[Posterior, Posterior | None]:
        """Of ordinary values with equal noise: for predictions and, if it differs, for terms."""
        columns = design.columns(features)
        spectrum = self.spectrum(summary, columns, stretch=np.ones(len(summary.mean)))
        learnt = self.prior_precision is None and self.noise_precision is None
        if learnt and spectrum.count >= 1 and not spectrum.has_spare_rows():
            return wide_posterior(spectrum, partial(self.spectrum, summary, columns)), None
        posterior = solve(spectrum, self.prior_precision, self.noise_precision)
        if self.prior_precision is not None:
            return posterior, None
        if learnt:
            ratio = np.array(posterior.prior_precision * posterior.noise_variance)
            spare = spectrum.count - spectrum.shrinkage(ratio).sum()
            posterior = replace(posterior, df=spare).with_finite_variance()
        return self.split_open(posterior, spectrum, design), self._unshrunk(spectrum)

    def split_open(self, posterior: Posterior, spectrum: Spectrum, design: Design) -> Posterior:
        """A learnt prior cannot say which of some collinear inputs has their effect."""
        learnt = self.prior_precision is None and self.standardize and design.straight
        return with_collinearity(posterior, spectrum) if learnt else posterior

    def term(
        self,
        design: Design,
        spectrum: Spectrum,
        level: float,
        variance: float,
        fewest: int = _LEAST_TO_SHRINK,
    ) -> Axes:
        """`level` and `variance` are those of y, less any wild values. A prior is learnt only for
        the `fewest` coefficients or more, and is otherwise a weak one."""
        values, prior = spectrum.values, Prior.flat(len(spectrum.values))
        seen = values[values > 0]
        squares = variance * (spectrum.count + 1)
        if self.prior_precision:
            prior = Prior(np.ones(len(values)), 1 / self.prior_precision)
        elif self.prior_precision is None and len(seen) >= fewest:
            prior = Prior(np.ones(len(values)), squares / (seen @ seen), learnt=True)
        elif self.prior_precision is None:
            prior = Prior(
                np.ones(len(values)), _WEAK_PRIOR**2 * squares / seen.min(initial=1e30) ** 2
            )
        if not spectrum.level_variance:
            return Axes(design.matrix, spectrum.offset, spectrum.axes, 0.0, prior)
        axes = np.hstack([np.eye(len(spectrum.axes), 1), spectrum.axes])
        prior = prior._replace(penalty=np.append(0.0, prior.penalty))
        return Axes(design.matrix, spectrum.offset, axes, level, prior)

    def _unshrunk(self, spectrum: Spectrum) -> Posterior:
        """Least squares. Along directions that the rows do not span, any one column may have the
        whole effect."""
        seen, weak = spectrum.values > 0, weak_variance(spectrum)
        df = float(spectrum.count - np.count_nonzero(seen))
        if self.noise_precision is None:
            noise = max(spectrum.leftover, spectrum.least_variance * spectrum.count) / df
        else:
            noise, df = 1 / self.noise_precision, np.inf
        # The spectrum takes such a direction as measured once, as zero, with the weak variance.
        values = np.where(seen, spectrum.values, np.sqrt(noise / weak))
        flat = Precisions(*np.array([[0.0], [noise], [df]]))
        return posterior_at(replace(spectrum, values=values), flat, unseen_precision=1 / weak)


def unshrunk_term(term: Axes, spectrum: Spectrum, separable: bool) -> Axes:
    """The same for the loop. Where yes and no may be `separable` within groups, a flat prior
    would reward ever larger weights and spreads, so a weak one stays."""
    penalty = np.zeros(len(term.prior.penalty))
    seen = separable / _SEPARABLE_PRIOR**2
    penalty[len(penalty) - len(spectrum.values) :] = np.where(spectrum.values > 0, seen, 1.0)
    return replace(term, prior=Prior(penalty, weak_variance(spectrum)))


def weak_variance(spectrum: Spectrum) -> float:
    """That of a weight with which an average column would explain all of y."""
    squares = spectrum.leftover + spectrum.projections @ spectrum.projections
    column = spectrum.values @ spectrum.values / max(np.count_nonzero(spectrum.reach), 1)
    return float(max(squares, spectrum.least_variance) / (column or 1.0))


def check_precision(name: str, value: Any) -> None:
    if value is None or (value == 0 and name == "prior_precision"):
        return
    if isinstance(value, str) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, or None to learn it; got {value!r}.")


def _not_identified(spectrum: Spectrum, summary: Summary, columns: list[Feature]) -> ValueError:
    advice = "Leave prior_precision at None to learn a prior"
    if spectrum.count < len(spectrum.values):
        return NotEnoughRows(
            f"The flat prior cannot fix {len(spectrum.values)} coefficients and any intercept "
            f"from {summary.count:g} rows (n_samples = {summary.count:g}). {advice}."
        )
    spread = np.linalg.norm(summary.factor[:, :-1], axis=0)
    if not spectrum.level_variance:
        spread = np.hypot(spread, np.sqrt(summary.mass) * summary.mean[:-1])
    share = np.abs(spectrum.axes[1:, spectrum.values == 0] * spread[:, None]).max(1)
    names = [
        column.name for column, part in zip(columns, share, strict=True) if part > share.max() / 1e4
    ]
    return NotEnoughRows(
        f"The columns {quoted(names)} are collinear, so the flat prior cannot tell their "
        f"coefficients apart. {advice}, or leave one of them out."
    )
