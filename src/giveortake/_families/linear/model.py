"""A fitted linear model, and the steps from rows to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from giveortake._core.messages import check_choice, quoted
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.columns import Feature
from giveortake._data.encoding import Encoding
from giveortake._data.rows import Data, Rows, draw_sample
from giveortake._families.family import Shared
from giveortake._families.linear.basis import Polynomial
from giveortake._families.linear.design import Design, used_columns
from giveortake._posterior.posterior import Posterior, leave_out, leave_units_out, solve
from giveortake._posterior.spectrum import NotEnoughRows, Spectrum, decompose
from giveortake._posterior.summary import Summary, summarise
from giveortake.distributions import Normal, StudentT
from giveortake.distributions._simple import from_parts

_BASIS_ROWS = 100_000
# Up to here a degree costs no time, and a prior makes it meaningful however few the rows.
_SMALL_DEGREE = 100


@record("linear model")
@dataclass(frozen=True)
class LinearModel:
    design: Design
    posterior: Posterior
    plug_in: bool = False
    """Predict from the MAP weights alone."""
    tail: float = np.inf
    """The degrees of freedom of Student-t noise."""

    def predict(self, features: Array) -> Normal | StudentT:
        matrix, posterior = self.design.matrix(features), self.posterior
        mean = posterior.location(matrix)
        if self.plug_in:
            return self.dist(mean, posterior.noise_variance, np.zeros(len(mean)), posterior.df)
        return self.dist(mean, posterior.noise_variance, posterior.ignorance(matrix), posterior.df)

    def dist(
        self, mean: Array, noise: Array | float, ignorance: Array, df: Array | float
    ) -> Normal | StudentT:
        if self.plug_in:
            return from_parts(self.tail, mean, noise, np.zeros(len(mean)))
        if np.isfinite(self.tail):
            # Satterthwaite: only the noise's share of the variance has the heavy tail.
            df = np.minimum(df, self.tail * (1 + ignorance / noise) ** 2)
        return from_parts(df, mean, noise, ignorance)

    def shared(self, features: Array) -> Shared:
        if self.plug_in:
            return Shared(np.empty((len(features), 0)))
        return Shared(self.posterior.loadings(self.design.matrix(features)))

    def leave_out(
        self,
        features: Array,
        y: Array,
        weights: Array,
        noise: Array | None = None,
        units: Array | None = None,
    ) -> Normal | StudentT:
        """Each training row as the rows of the other `units` predict it, or else all other rows.

        `noise` gives known variances.
        """
        matrix, posterior = self.design.matrix(features), self.posterior
        residual = y - posterior.location(matrix)
        variance = posterior.noise_variance if noise is None else noise
        df = posterior.df if noise is None else np.inf
        if units is None or len(np.unique(units)) == len(units):
            parts = leave_out(residual, posterior.ignorance(matrix), variance, df, weights)
        else:
            loadings = posterior.loadings(matrix)
            parts = leave_units_out(residual, loadings, variance, df, weights, units)
        errors, ignorance, left_noise, left_df = parts
        return self.dist(y - errors, left_noise, ignorance, left_df)


@dataclass(frozen=True)
class Prior:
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

    def posterior(self, summary: Summary, columns: list[Feature]) -> Posterior:
        return solve(self.spectrum(summary, columns), self.prior_precision, self.noise_precision)


def check_precision(name: str, value: Any) -> None:
    if value is None or (value == 0 and name == "prior_precision"):
        return
    if isinstance(value, str) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive number, or None to learn it; got {value!r}.")


def fit_design(basis: Any, prior: Prior, data: Data, encoding: Encoding) -> Design:
    def sample() -> tuple[Array, Array]:
        rows = draw_sample(
            data, encoding, 1.0 if isinstance(data, Rows) else _BASIS_ROWS / encoding.n_rows
        )
        return encoding.encode(rows.cells), rows.y

    means = np.array([column.mean for column in encoding.numbers])
    design = Design.fit(basis, means, sample, prior.centred)
    check_degree(design.basis, encoding)
    return design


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


def summarise_rows(
    rows: Rows, encoding: Encoding, design: Design, precisions: Array | None = None
) -> Summary:
    table = encoding.read(rows.table)

    def matrix(block: slice) -> Array:
        return design.matrix(encoding.encode(table.block(block)))

    return summarise(matrix, rows.y, rows.weights, precisions)


def fit_known_errors(
    rows: Rows, variances: Array, encoding: Encoding, design: Design, prior: Prior
) -> tuple[Posterior, float]:
    """The posterior when row i has noise variance `variances[i] + scatter`, and that scatter."""
    columns = design.columns(encoding.features)

    def attempt(scatter: float) -> tuple[float, Posterior, Spectrum]:
        summary = summarise_rows(rows, encoding, design, 1 / (variances + scatter))
        spectrum = prior.spectrum(summary, columns)
        posterior = solve(spectrum, prior.prior_precision, 1.0)
        if not prior.flat:
            return posterior.log_evidence, posterior, spectrum
        # The flat prior's evidence up to a constant: the restricted likelihood.
        axes = spectrum.axes[spectrum.axes.any(1)]
        volume = np.linalg.slogdet(axes)[1] - np.log(spectrum.values).sum()
        return spectrum.constant - spectrum.leftover / 2 + volume, posterior, spectrum

    if prior.noise_precision is not None:
        scatter = 1 / prior.noise_precision
    else:
        low, high = np.log([variances.min() / 1e3, 10 * (np.var(rows.y) + variances.max())])
        grid = np.linspace(low, high, 16)
        best = grid[np.argmax([attempt(np.exp(point))[0] for point in grid])]
        found = optimize.minimize_scalar(
            lambda point: -attempt(np.exp(point))[0],
            bounds=best + (grid[1] - grid[0]) * np.array([-1, 1]),
            options={"xatol": 1e-7},
        )
        scatter = float(np.exp(found.x)) if -found.fun > attempt(0.0)[0] + 1e-9 else 0.0
    _, posterior, spectrum = attempt(scatter)
    noise, df = np.average(variances, weights=rows.weights) + scatter, np.inf
    if scatter and prior.noise_precision is None:
        # Satterthwaite: only the learnt share of the variance is uncertain.
        ratio = np.array(posterior.prior_precision)
        spare = max(spectrum.count - spectrum.shrinkage(ratio).sum(), 1.0)
        df = spare * (noise / scatter) ** 2
    return replace(posterior, noise_variance=noise, df=df), scatter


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
