"""The way from observations to the latent value that models learn, and back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from giveortake._core.messages import RowError
from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._data.rows import Rows, Sample
from giveortake._data.scaler import moments
from giveortake._targets.links import Bounds, Link, Log, Step
from giveortake._targets.observed import Observed
from giveortake._targets.rate import Rate
from giveortake.distributions import Distribution, Limited
from giveortake.distributions._doubted import DECIDING, BoundEvidence, Doubted, passing_chances
from giveortake.distributions._mixture import as_mixture, light_tailed
from giveortake.distributions._simple import from_parts

Kind = TypeVar("Kind")

# On a log scale a floor in the units of y grows without end towards zero; this is 65%.
_WIDEST_LOG_FLOOR = 0.5
# Rows that are less sure than this share of the held-out ones are too few to have been judged.
_JUDGED_SHARE = 0.95
# A ceiling is kept from this chance; 100 needs more, as many a measure stays under it by luck.
_LIKELY_CEILING, _LIKELY_100 = 0.25, 0.9
# It is also kept if the rows whose 90% intervals would pass it have this chance between them.
_PRESSING = 0.15
# After exp, the far tail of a Student-t would set the std: at up to 2.3 times what the quantiles
# out to 7.5 standard deviations give, in the audit.
_STUDENT_ROOM = 2.0
_CERTAIN = (BoundEvidence(), BoundEvidence())


@record("target")
@dataclass(frozen=True)
class Target:
    links: list[Link] = field(default_factory=list)
    """In order, from y to the latent value. With none, the two are one."""
    least_std: float = 0.0
    """No component is narrower, in the units of y, so that ties cannot draw density spikes."""
    centre: float = 0.0
    scale: float = 1.0
    """The latent value's mean and standard deviation."""
    highest: float = np.inf
    """On a log scale, a component goes past this latent value only as far as it is sure."""
    judged_variance: float = np.inf
    """On a log scale, ignorance that takes a row's variance past this does not raise its mean."""
    evidence: tuple[BoundEvidence, BoundEvidence] = _CERTAIN
    """For the lower and the upper bound."""
    rate: Rate | None = None
    """Of a count with a law of its own, which takes the place of the links. They then only say
    which values are possible. Methods that take `sizes` need them for it."""
    room: float = np.inf
    """On a log scale, the most by which a component's variance exceeds its row's."""

    @classmethod
    def fit(
        cls, links: Sequence[Link], y: Array, weights: Array, censored: Array | None = None
    ) -> Target:
        observed = cls(list(links)).observe(y, censored)
        centre, scale = moments(observed.value, weights)
        scale = max(scale, 1e-12 * abs(centre)) or 1e-12
        least_std = _least_std(y[observed.low == observed.high])
        highest = float(np.quantile(observed.value, 0.99))
        return cls(list(links), least_std, float(centre), float(scale), highest)

    @classmethod
    def of_counts(cls, rate: Rate, y: Array, sizes: Any, weights: Array) -> Target:
        """Its centre is the pooled rate."""
        centre = float(rate.law.rough(weights @ y, weights @ sizes)[0])
        if rate.trials:
            rate = replace(rate, slope=float(rate.law.slope(np.array(centre))))
        return cls([Bounds(0.0, np.inf), Step(1.0)], centre=centre, rate=rate)

    def sizes(self, cells: Array) -> Array | None:
        return _column(cells, self.rate.column) if self.rate else None

    def sizes_among(self, features: Array) -> Array | None:
        return _column(features, self.rate.feature) if self.rate else None

    def link(self, kind: type[Kind]) -> Kind | None:
        return next((link for link in self.links if isinstance(link, kind)), None)

    @property
    def logged(self) -> bool:
        return self.link(Log) is not None

    def light_tailed(self) -> Target:
        """For a model whose latent value has heavy tails."""
        return replace(self, room=_STUDENT_ROOM) if self.logged else self

    @property
    def ratios(self) -> bool:
        """Whether a difference of latent values is the log of a ratio."""
        return self.logged or self.rate is not None

    @property
    def exponential(self) -> bool:
        """Whether the mean of y grows as the exponential of the latent value."""
        return self.logged or (self.rate is not None and not self.rate.trials)

    @property
    def bounds(self) -> tuple[float | None, float | None] | None:
        bounds = self.link(Bounds)
        return None if bounds is None else bounds.pair

    @property
    def step(self) -> float | None:
        step = self.link(Step)
        return None if step is None else step.size

    @property
    def yes_or_no(self) -> float:
        """The gap between the two outcomes, if there are only two; or else 0."""
        low, high = self.bounds or (None, None)
        if low is None or high is None or not np.isclose(high - low, self.step or 0.0, atol=0):
            return 0.0
        return float(np.ptp(self.latent(np.array([low, high]))))

    def as_stated(self) -> Target:
        """For a model whose form the user has named: no floor, and no pull on far rows."""
        return replace(self, least_std=0.0, highest=np.inf)

    def with_evidence(self, low: BoundEvidence | None, high: BoundEvidence | None) -> Target:
        """With this evidence for each bound, and without a bound that has none."""
        if (old := self.link(Bounds)) is None:
            return self
        new = Bounds(old.low if low else -np.inf, old.high if high else np.inf)
        links = [new if link is old else link for link in self.links]
        links = [link for link in links if link != Bounds(-np.inf, np.inf)]
        evidence = low or BoundEvidence(), high or BoundEvidence()
        return replace(self, links=links, evidence=evidence)

    def judged(self, latent: Distribution, censored: Array, far_rows_drift: bool) -> Target:
        """With what held-out rows show: how likely each inferred bound is, and how unsure a
        prediction has been. A forecast, whose `far_rows_drift`, rightly grows less sure."""
        target = self
        if self.logged and not far_rows_drift:
            usual = float(np.quantile(latent.var(), _JUDGED_SHARE))
            target = replace(target, judged_variance=usual)
        if self.rate:
            return target
        low, high = self.evidence
        if self.logged:  # it was chosen with its floor
            low = BoundEvidence()
        if not isinstance(dist := self.finish(latent), Doubted):
            return target.with_evidence(low, high)
        # Past a limit of censoring, rows may well have passed the bound unseen.
        below, above = passing_chances(dist)
        low = low.after(below * (censored.min() >= 0))
        high = high.after(above * (censored.max() <= 0))
        needed = _LIKELY_100 if dist.bounds[1] == 100 else _LIKELY_CEILING
        shows = high.chance >= needed or above[above > DECIDING].sum() >= _PRESSING
        return target.with_evidence(low, high if shows else None)

    @property
    def doubtful(self) -> bool:
        return any(own.chance < 1 for own in self.evidence)

    def holding_for(self, latent: Distribution) -> Target:
        """With bounds that hold in full for these rows, which are known to have kept them."""
        if not isinstance(dist := self.finish(latent), Doubted):
            return self
        low, high = (
            replace(own, tested=float(passing.max(initial=own.tested)))
            for own, passing in zip(self.evidence, passing_chances(dist), strict=True)
        )
        return replace(self, evidence=(low, high))

    def certain(self) -> Target:
        """Without the bounds that are in doubt."""
        return self.with_evidence(*(own if own.chance == 1 else None for own in self.evidence))

    def observe(
        self, y: Array, censored: Array | None = None, sizes: Array | None = None
    ) -> Observed:
        """What each observation says of its latent value."""
        if self.rate:
            return self.rate.observe(y, censored, self._or_ones(sizes, y.shape))
        observed = Observed.of(y, censored)
        for link in self.links:
            observed = link.inward(observed)
        return observed

    def latent(self, y: Array, sizes: Array | None = None) -> Array:
        """A latent value that would give each y."""
        return self.observe(y, sizes=sizes).value

    def respond(self, rows: Sample) -> Sample:
        """With values and weights whose mean stands for several rows: their latent value, about its
        centre, or their pooled rate."""
        if (sizes := self.sizes(rows.cells)) is None:
            return rows._replace(y=(self.latent(rows.y) - self.centre) / self.scale)
        return rows._replace(y=rows.y / sizes, weights=rows.weights * sizes)

    def finish(self, dist: Any, sizes: Array | None = None) -> Distribution:
        """From a distribution of the latent value to one of y."""
        if self.rate:
            return self.rate.finish(dist, self._or_ones(sizes, dist.shape))
        if self.logged or self.least_std:
            dist = light_tailed(as_mixture(dist), self.room)
            means, noise, ignorance = self.tamed(dist.means, dist._noise, dist._ignorance)
            dist = dist._replaced(means=means, _noise=noise, _ignorance=ignorance)
        if np.isfinite(self.judged_variance):
            # exp would turn the ignorance about a far row into a mean of many times its median.
            unjudged = np.clip(dist.var()[..., None] - self.judged_variance, 0.0, dist._ignorance)
            dist = dist._replaced(means=dist.means - unjudged / 2)
        for link in reversed(self.links):
            dist = link.outward(dist)
        if isinstance(dist, Limited) and self.doubtful:
            return Doubted(dist, self.evidence)
        return dist

    def _or_ones(self, sizes: Array | None, shape: tuple[int, ...]) -> Array:
        assert self.rate and (sizes is not None or self.rate.name is None), "It needs sizes."
        return np.ones(shape) if sizes is None else sizes

    def expected(self, latent: Array, noise: Array | float) -> Array:
        """The mean of y, where the latent value has this mean and normal noise of this variance.
        Of a count, the rate."""
        if not self.links:
            return latent
        flat, variance = (own.ravel() for own in np.broadcast_arrays(latent, noise))
        dist = from_parts(np.inf, flat, 0 * variance, variance)
        if not self.rate:
            dist = from_parts(np.inf, flat, variance, 0 * variance)
        return self.finish(dist, np.ones(len(flat))).mean().reshape(np.shape(latent))

    def tamed(self, means: Array, noise: Array, ignorance: Array) -> tuple[Array, Array, Array]:
        """Latent components, each neither a spike nor, after exp, a runaway."""
        if self.logged:
            # exp would let one stray component of no weight run away with the mean.
            reach = 10 * self.scale + 5
            means = np.clip(means, self.centre - reach, self.centre + reach)
            if np.isfinite(self.highest):
                odds = (ignorance / self.scale**2) ** 2
                means = means - np.maximum(means - self.highest, 0) * odds / (1 + odds)
            # Wider than this, a log-normal's mean lies beyond nearly all of its mass.
            widest = np.clip(1.5 * self.scale, 1.0, 3.0) ** 2
            noise, ignorance = np.minimum(noise, widest), np.minimum(ignorance, widest)
        if self.least_std:
            noise = np.maximum(noise, self.least_latent_std(means) ** 2 - ignorance)
        return means, noise, ignorance

    def least_latent_std(self, latent: Array) -> Array:
        if not self.logged:
            return np.full(np.shape(latent), self.least_std)
        return np.minimum(self.least_std * np.exp(-np.maximum(latent, -300)), _WIDEST_LOG_FLOOR)

    def relaxed(self, latent: Array, predicted: Array) -> Target:
        """The target with its floor lowered as far as the held-out errors allow."""
        if not self.least_std:
            return self
        ratio = np.mean(((latent - predicted) / self.least_latent_std(latent)) ** 2)
        return replace(self, least_std=self.least_std * float(relaxation(ratio)))


def relaxation(error_ratio: float) -> float:
    """How much of the floor stays, given the mean squared held-out error over the squared floor.

    Rounding alone gives a ratio of a third. A model that does far better has found the very
    values, and a sharp forecast is then no spike.
    """
    return min(1.0, 3 * error_ratio) ** 2


def check_rows(links: Sequence[Link], rows: Rows) -> None:
    """Refuse the first row that contradicts a link, or whose flag does."""
    censored = np.zeros(len(rows.y)) if rows.censored is None else rows.censored
    for link in links:
        bad = link.impossible(rows.y)
        if isinstance(link, Step):  # a detection limit need not lie on a step
            bad &= censored == 0
        if bad.any():
            at = np.argmax(bad)
            problem = f"The target must be {link.rule()}, but y is {rows.y[at]:g} at row {{row}}."
            raise RowError(problem, int(rows.positions[at]))
        if isinstance(link, Bounds):
            beyond = np.where(censored < 0, rows.y <= link.low, rows.y >= link.high)
            if np.any(bad := beyond & (censored != 0)):
                at = np.argmax(bad)
                limit = f"{'below' if censored[at] < 0 else 'above'} {rows.y[at]:g}"
                problem = f"The target must be {link.rule()}, but y is {limit} at row {{row}}."
                raise RowError(problem, int(rows.positions[at]))


def _column(matrix: Array, at: int) -> Array:
    return np.ones(len(matrix)) if at < 0 else matrix[:, at]


def _least_std(y: Array) -> float:
    """Half the step in which ordinary values were recorded, if they have ties."""
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2 or len(values) > 0.95 * len(y):
        return 0.0
    least = np.quantile(np.diff(values), 0.05, method="lower") / 2
    if counts.max() >= max(len(y) / 10, 5):
        # A pile on one value among others that are recorded finely gets a width of its own.
        distances = np.abs(values - values[counts.argmax()])
        least = max(least, 0.02 * np.median(distances))
    return float(least)
