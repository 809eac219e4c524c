"""Learning a correction from a few fresh rows.

One shift and one stretch are always fitted. Further terms join one at a time, while the rows
clearly ask for them. Rows whose errors move together, as a subject's do, count as fewer.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, sparse, special

from giveortake._core.types import Array
from giveortake._families.family import Shared
from giveortake._predictor.correction import PREDICTION, Correction
from giveortake._targets.observed import Observed
from giveortake.distributions._mixture import Components, mixture

_ROWS_PER_TERM = 12
_MOST_TERMS = 4
# On top of the criterion's price, in log likelihood. A needless term then gets in about once in 200
# tries, and not once in 15: on a log scale, one wrong slope can ruin the means.
_SURCHARGE = 2.0
# The scales of Cauchy priors, which few rows cannot overrule and many can: for shifts, in the
# model's typical std, and for the log of the stretch.
_SHIFT_PRIOR, _STRETCH_PRIOR = 1.0, 0.5
# The search stays within these, as logs: a stretch of 1/400 to 10¹³.
_STRETCH_LIMITS, _TILT_LIMITS = (-6.0, 30.0), (-2.0, 2.0)
# So many random vectors give degrees of freedom to within a quarter, and mostly far better.
_PROBES = 32


@dataclass(frozen=True)
class Fresh:
    """Labelled rows, with what the uncorrected model says of them."""

    parts: Components
    features: Array
    observed: Observed
    added: Array
    """Variance that the predictor adds after the model, and that is therefore not stretched."""
    ties: Shared
    """How the rows' standardised errors move together, in ways that later rows will not share."""
    may_narrow: bool = True
    """False where these rows show only part of the model's error, such as its short horizons."""
    may_vary: bool = True
    """False where a slope would be carried far beyond the rows that it was learnt from."""
    may_stretch: bool = True
    """False where the model keeps an order, which a stretch above 1 could break. Further noise
    then widens it."""

    def correlated(self, vectors: Array) -> Array:
        """The errors' correlation matrix, which is never formed, times `vectors`."""
        root = self._root
        own = np.maximum(1 - (root * root).sum(1), 0)
        return root @ (root.T @ vectors) + own[:, None] * vectors

    @cached_property
    def worth(self) -> float:
        """What a row says of the mean, as a share of what an independent row would."""
        return min(1 / float(self.correlated(np.ones((len(self.added), 1))).mean()), 1.0)

    @cached_property
    def _root(self) -> sparse.csr_array:
        blocks = [sparse.csr_array(self.ties.dense)]
        for keys, loadings in self.ties.grouped:
            found, codes = np.unique(keys, return_inverse=True, equal_nan=False)
            rows, places = np.indices(loadings.shape)
            where = rows.ravel(), (codes[rows] * loadings.shape[1] + places).ravel()
            shape = len(keys), len(found) * loadings.shape[1]
            blocks.append(sparse.csr_array((loadings.ravel(), where), shape))
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def unit(self) -> float:
        """The model's typical std."""
        return float(np.median(np.sqrt(mixture(*self.parts).var())))


@dataclass(frozen=True)
class _Fit:
    correction: Correction
    cost: float
    """Minus the log posterior."""
    pull: Array
    """For each row, the derivative of its log likelihood by a shift."""
    precision: Array
    """For each row, one over the variance that it is given."""
    tilted: bool
    scattered: bool


def fit_correction(fresh: Fresh, used: Array) -> Correction:
    """Forward selection by the Bayesian information criterion. A term that is the best of many
    also pays for the search."""
    n_rows = len(fresh.added)
    price = np.log(n_rows) / 2 + _SURCHARGE
    best = _fit(fresh, [], tilted=False, scattered=not fresh.may_stretch)
    for _ in range(min(n_rows // _ROWS_PER_TERM, _MOST_TERMS) if fresh.may_vary else 0):
        terms = best.correction.terms.tolist()
        options = []
        if fresh.may_narrow and not best.tilted:
            options.append((price, _fit(fresh, terms, True, best.scattered)))
        if not best.scattered:
            options.append((price, _fit(fresh, terms, best.tilted, True)))
        if PREDICTION not in terms:
            options.append((price, _fit(fresh, [*terms, PREDICTION], best.tilted, best.scattered)))
        if (feature := _most_promising(fresh, best, used)) is not None:
            fit = _fit(fresh, [*terms, feature], best.tilted, best.scattered)
            options.append((price + np.log(2 * used.sum()), fit))
        gains = [best.cost - fit.cost - paid for paid, fit in options]
        if max(gains, default=0.0) <= 0:
            break
        best = options[int(np.argmax(gains))][1]
    return _with_covariance(best, fresh)


def _mean(parts: Components) -> Array:
    return (parts.weights * parts.means).sum(1)


def _most_promising(fresh: Fresh, fit: _Fit, used: Array) -> int | None:
    """The feature with the largest score statistic, given the terms that are in."""
    weights = np.sqrt(fit.precision)[:, None]
    basis = np.linalg.qr(fit.correction.design(_mean(fresh.parts), fresh.features) * weights)[0]
    centred = (fresh.features - fresh.features[0]) * weights
    rest = centred - basis @ (basis.T @ centred)
    sizes = np.linalg.norm(rest, axis=0)
    # A feature that only a few rows have would be fitted to their noise.
    spread_out = sizes**4 > _ROWS_PER_TERM / 3 * (rest**4).sum(0)
    open_to = used & spread_out & (sizes > 1e-6 * np.linalg.norm(centred, axis=0))
    if not open_to.any():
        return None
    statistics = np.abs((fit.pull / weights[:, 0]) @ rest[:, open_to]) / sizes[open_to]
    return int(np.flatnonzero(open_to)[np.argmax(statistics)])


def _fit(fresh: Fresh, terms: list[int], tilted: bool, scattered: bool) -> _Fit:
    """The most probable correction with these terms."""
    parts, mean, unit = fresh.parts, _mean(fresh.parts), fresh.unit
    columns = [mean if term == PREDICTION else fresh.features[:, term] for term in terms]
    values = np.column_stack([mean, *columns])
    scales = np.where(np.ptp(values, axis=0) > 0, values.std(0), 1.0)
    size = len(terms) + 1
    blank = Correction(np.array(terms, int), values.mean(0), scales, np.zeros(size), np.eye(size))
    design, level = blank.design(mean, fresh.features), blank.level(mean)
    observed = fresh.observed
    offsets, variances = parts.means - mean[:, None], parts.noise + parts.ignorance
    own = (parts.weights * (variances + offsets**2)).sum(1)

    # The search starts from least squares, and steps in units of what that leaves.
    errors = np.where(fresh.observed.open, 0.0, fresh.observed.value - mean)
    first = np.linalg.lstsq(design, errors)[0]
    left = errors - design @ first
    step = max(float(np.sqrt(np.mean(left**2))), unit)
    with np.errstate(divide="ignore"):
        log_weights = np.log(parts.weights)

    def judged(point: Array) -> tuple[float, Array, Array, Array]:
        shifts, (log_stretch, tilt, log_scatter) = step * point[:size], point[size:]
        stretch = np.exp(log_stretch + tilt * level)[:, None]
        scatter = (step * np.exp(log_scatter)) ** 2 if scattered else 0.0
        stds = np.sqrt(stretch**2 * variances + scatter + fresh.added[:, None])
        centres = (mean + design @ shifts)[:, None] + stretch * offsets
        found = observed.given_components(centres, stds)
        joint = log_weights + found.log_likelihood
        total = special.logsumexp(joint, axis=1, keepdims=True)
        blame = np.exp(joint - total)
        by_mean, by_variance = blame * found.mean / stds, blame * found.by_log_std / stds**2
        pull = by_mean.sum(1)
        by_stretch = (by_mean * stretch * offsets + by_variance * stretch**2 * variances).sum(1)
        rest = [by_stretch.sum(), by_stretch @ level, scatter * by_variance.sum()]
        gradient = -fresh.worth * np.append(step * pull @ design, rest)
        gradient[0] += step * 2 * shifts[0] / ((_SHIFT_PRIOR * unit) ** 2 + shifts[0] ** 2)
        gradient[size] += 2 * log_stretch / (_STRETCH_PRIOR**2 + log_stretch**2)
        cost = np.log1p((shifts[0] / (_SHIFT_PRIOR * unit)) ** 2) - fresh.worth * total.sum()
        cost += np.log1p((log_stretch / _STRETCH_PRIOR) ** 2)
        return cost, gradient, pull, 1 / (stretch[:, 0] ** 2 * own + scatter + fresh.added)

    needed = np.log(max(np.mean(left**2 / own), 1.0)) / 2
    start = np.append(first / step, [0.0, 0.0, -0.5] if scattered else [needed, 0.0, 0.0])
    stretches = tuple(np.multiply(_STRETCH_LIMITS, [fresh.may_narrow, fresh.may_stretch]))
    limits = [(None, None)] * size + [stretches, _TILT_LIMITS if tilted else (0, 0), (-12, 6)]
    point = optimize.minimize(
        lambda point: judged(point)[:2], start, jac=True, method="L-BFGS-B", bounds=limits
    ).x
    cost, _, pull, precision = judged(point)
    correction = replace(
        blank,
        shifts=step * point[:size],
        log_stretch=float(point[size]),
        tilt=float(point[size + 1]),
        scatter=float(step * np.exp(point[size + 2])) if scattered else 0.0,
    )
    return _Fit(correction, float(cost), pull, precision, tilted, scattered)


def _with_covariance(fit: _Fit, fresh: Fresh) -> Correction:
    """Allow for what was learnt from so few rows: the shifts' errors, and a spread that was fitted
    to residuals. A normal that holds 90% of a Student-t has 1 + 1.85/df times its variance."""
    fix = fit.correction
    n_rows = len(fit.pull)
    # A half-line says about half as much as a value.
    weights = np.sqrt(fit.precision * np.where(fresh.observed.open, 0.5, 1.0))
    design = fix.design(_mean(fresh.parts), fresh.features) * weights[:, None]
    basis, sizes, axes = np.linalg.svd(design, full_matrices=False)
    absorbed = basis.T @ fresh.correlated(basis)
    spare = max(n_rows - np.trace(absorbed) - [fit.tilted, fit.scattered].count(True), 1)
    widening = np.sqrt(n_rows / spare * (1 + 1.85 / _degrees_of_freedom(fresh, basis, spare)))
    # The sandwich: what the shifts took up of errors that move together is itself in doubt.
    variances, turns = np.linalg.eigh(absorbed)
    root = axes.T / np.maximum(sizes, 1e-6 * sizes[0]) @ (turns * np.sqrt(np.maximum(variances, 1)))
    if fix.log_stretch <= 0 and not fresh.may_narrow and fresh.may_stretch:
        return replace(fix, root=root)  # the model's own spread stands, and was not fitted
    log_stretch, scatter = fix.log_stretch + np.log(widening), fix.scatter * widening
    if log_stretch > 0 and not fresh.may_stretch:
        log_stretch, scatter = 0.0, np.sqrt(scatter**2 + fresh.unit**2 * np.expm1(2 * log_stretch))
    return replace(
        fix, root=widening * root, log_stretch=float(log_stretch), scatter=float(scatter)
    )


def _degrees_of_freedom(fresh: Fresh, basis: Array, spare: float) -> float:
    """Satterthwaite's, of the residuals: tr(M)² / tr(M²), where M is their covariance."""

    def residual(vectors: Array) -> Array:
        return vectors - basis @ (basis.T @ vectors)

    probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(basis), _PROBES))
    squares = np.sum(residual(fresh.correlated(residual(probes))) ** 2) / _PROBES
    return float(np.clip(spare**2 / max(squares, 1e-12), 1, spare))
