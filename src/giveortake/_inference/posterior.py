"""What is known of the weights: of the dense terms, and of each grouping's effects."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._inference.spectrum import Precisions, Spectrum
from giveortake._model.groups import Grouping, Members

# With fewer degrees of freedom, a prediction would have no variance.
_LEAST_DF = 3.0


@record("unseen")
@dataclass(frozen=True)
class Unseen:
    """The prior, in the directions that no row has spanned. With more columns than rows those are
    most directions, so it names the others."""

    stds: Array
    """The prior std of each weight."""
    seen: Array
    """Orthonormal directions, with each weight measured in its std."""

    def loadings(self, centred: Array) -> Array:
        scaled = np.column_stack([np.ones(len(centred)), centred]) * self.stds
        return scaled - scaled @ self.seen @ self.seen.T

    def root(self) -> Array:
        return np.diag(self.stds) - (self.stds[:, None] * self.seen) @ self.seen.T


@record("recession")
@dataclass(frozen=True)
class Recession:
    """The ways in which some quantities can move without end, and fit the rows ever better: by
    `directions @ step`, for any step with no negative entry in `walls @ step`."""

    directions: Array
    walls: Array

    def of(self, contrasts: Array) -> Recession:
        return replace(self, directions=contrasts @ self.directions)

    def step(self, slope: Array) -> Array:
        """The allowed step that is nearest to this one: none, if all lead away from it."""
        return slope + optimize.nnls(self.walls.T, -slope)[0] @ self.walls

    def sides(self, errors: Array) -> Array:
        """Whether each can fall, and whether it can rise: shape (2, quantities)."""
        found, least = np.zeros((2, len(errors)), bool), 1e-6 * errors
        for at in np.flatnonzero(np.linalg.norm(self.directions, axis=1) > least):
            steps = [self.step(sign * self.directions[at]) for sign in (-1, 1)]
            found[:, at] = np.linalg.norm(steps, axis=1) > least[at]
        return found


@record("posterior")
@dataclass(frozen=True)
class Posterior:
    """Weights of the design [1, Φ − offset]: Student-t with `df` degrees of freedom (normal if
    infinite), centre `mean` and scale matrix `root @ root.T`, plus whatever is `unseen`."""

    offset: Array
    mean: Array
    root: Array
    noise_variance: float
    df: float
    prior_precision: float
    log_evidence: float
    unseen: Unseen | None = None
    slopes: Array | None = None
    """Where several variances were learnt, how the scale matrix changes along each of their
    independent standard errors. `df` is then only that of the noise."""
    prior_stds: Array | None = None
    """Of each weight, where a learnt prior makes up for rows that are too few."""
    determined: Array | None = None
    """How far the rows determine each weight, where some are a smooth's."""
    recession: Recession | None = None
    classical: float = 0.0
    """If given, terms get Wald's intervals, from a root that is smaller by this factor."""

    def whole_root(self) -> Array:
        return self.root if self.unseen is None else np.hstack([self.root, self.unseen.root()])

    def location(self, design: Array) -> Array:
        return self.mean[0] + (design - self.offset) @ self.mean[1:]

    def loadings(self, design: Array) -> Array:
        """Each row's error of the curve, as weights of independent standard draws."""
        along = (design - self.offset) @ self.root[1:]
        along += self.root[0]
        if self.unseen is None:
            return along
        return np.hstack([along, self.unseen.loadings(design - self.offset)])

    def ignorance(self, design: Array) -> Array:
        """The squared scale of the curve itself, without the noise."""
        along = self.loadings(design)
        return np.einsum("nk,nk->n", along, along)

    def each_freed(self) -> Posterior:
        """Each weight as it would be without its own prior, but with those of the others."""
        if self.prior_stds is None:
            return self
        variances = np.sum(self.whole_root() ** 2, axis=1)
        shrunk = self.prior_stds > 0
        left_to_prior = np.where(shrunk, variances / np.where(shrunk, self.prior_stds, 1) ** 2, 0)
        factors = 1 / np.sqrt(np.maximum(1 - left_to_prior, 1e-6))
        unseen = self.unseen and replace(self.unseen, stds=self.unseen.stds * factors)
        mean, root = self.mean * factors**2, self.root * factors[:, None]
        return replace(self, mean=mean, root=root, unseen=unseen, prior_stds=None)

    def with_finite_variance(self) -> Posterior:
        if self.df >= _LEAST_DF:
            return self
        df, factor = finite_variance(self.df)
        root, noise = self.root * np.sqrt(factor), float(self.noise_variance * factor)
        return replace(self, root=root, noise_variance=noise, df=float(df))


@record("effects")
@dataclass(frozen=True)
class Effects:
    """The effects of one grouping, on its standardised columns and in the units of y."""

    grouping: Grouping
    chained: bool
    """Whether each group has draws of its own, which come first among its loadings."""
    mean: Array
    """Shape (groups, width)."""
    loadings: Array
    """Shape (groups, width, draws). All effects end on the same draws, as the dense terms do."""
    spread: Array
    """A new group's effects have the covariance `spread @ spread.T`."""
    blur: Array
    """The covariance with which an average group's own rows measure its effects."""
    df: float
    """The degrees of freedom of the two covariances' sum."""

    def times(self, factor: float) -> Effects:
        scaled = {name: factor * getattr(self, name) for name in ("mean", "loadings", "spread")}
        return replace(self, **scaled, blur=factor**2 * self.blur)


def with_effects(
    mean: Array, loadings: Array, effects: list[Effects], members: list[Members]
) -> tuple[Array, Array, list[Array]]:
    """From the dense terms at some rows, to the whole mean, the loadings of all that training
    saw, and the loadings of each grouping's new groups."""
    n_draws = effects[0].loadings.shape[2] if effects else loadings.shape[1]
    along, fresh = np.zeros((len(mean), n_draws)), []
    along[:, n_draws - loadings.shape[1] :] = loadings
    for own, (places, columns) in zip(effects, members, strict=True):
        known = np.where(places[:, None] >= 0, columns, 0.0)
        mean = mean + np.einsum("nq,nq->n", known, own.mean[places])
        more = np.einsum("nq,nqk->nk", known, own.loadings[places])
        along[:, n_draws - more.shape[1] :] += more
        fresh.append((columns - known) @ own.spread)
    return mean, along, fresh


def degrees_of_freedom(contrasts: Array, root: Array, slopes: Array) -> Array:
    """Satterthwaite's, for weights whose covariance has this root and these slopes."""
    variances = np.sum((contrasts @ root) ** 2, axis=1)
    shares = np.sum(contrasts @ slopes * contrasts, axis=2) / np.maximum(variances, 1e-300)
    return np.maximum(2 / np.maximum(np.sum(shares**2, axis=0), 1e-12), 1.0)


def finite_variance(df: Array | float) -> tuple[Array, Array]:
    """Degrees of freedom with which a Student-t has a variance, and the factor on its squared
    scale that keeps its 90% interval."""
    few, factor = np.less(df, _LEAST_DF), np.ones(np.shape(df))
    ends = special.stdtrit(np.maximum(np.asarray(df)[few], 1.0), 0.95)
    factor[few] = (ends / special.stdtrit(_LEAST_DF, 0.95)) ** 2
    return np.maximum(df, _LEAST_DF), factor


def solve(
    spectrum: Spectrum, prior_precision: float | None = None, noise_precision: float | None = None
) -> Posterior:
    given = np.array([[prior_precision], [noise_precision]], dtype=float)
    return posterior_at(spectrum, spectrum.settle(*given))


def posterior_at(
    spectrum: Spectrum, precisions: Precisions, unseen_precision: float | None = None
) -> Posterior:
    """The directions without an axis have the prior of all others, unless they get their own."""
    ratio, variance, df = precisions
    first = np.eye(len(spectrum.axes), 1)
    columns = [
        first * np.sqrt(spectrum.level_variance),
        spectrum.axes * spectrum.gains(ratio) ** 0.5,
    ]
    return Posterior(
        offset=spectrum.offset,
        mean=spectrum.axes @ spectrum.coordinates(ratio)[0] + first[:, 0] * spectrum.level,
        root=np.hstack(columns) * np.sqrt(variance),
        noise_variance=float(variance[0]),
        df=float(df[0]),
        prior_precision=float(ratio[0] / variance[0]),
        log_evidence=float(spectrum.log_evidence(ratio, variance)[0]),
        unseen=_unseen(spectrum, unseen_precision or float(ratio[0] / variance[0])),
    )


def _unseen(spectrum: Spectrum, prior_precision: float) -> Unseen | None:
    if len(spectrum.values) == np.count_nonzero(spectrum.reach):
        return None
    return Unseen(spectrum.reach / np.sqrt(prior_precision), spectrum.directions())
