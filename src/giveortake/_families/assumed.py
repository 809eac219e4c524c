"""The likelihood that a user's options ask for, and what the fitted rows say of that choice."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from giveortake._core.messages import caution, check_choice, log, number, quoted
from giveortake._core.types import Array
from giveortake._data.rows import HeldOut
from giveortake._model.counting import Counting
from giveortake._model.likelihood import GAUSSIAN, Latent, Likelihood
from giveortake._model.noise import ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.weibull import Weibull
from giveortake._targets.rate import Rate
from giveortake._targets.target import Target
from giveortake.distributions import Limited
from giveortake.distributions._count_laws import EVENTS

_EVENTS, _SUCCESSES = ("poisson", "negative-binomial"), ("binomial", "beta-binomial")
_LIFETIMES = ("lognormal", "weibull")
NAMES = ("auto", "normal", *_LIFETIMES, *_EVENTS, *_SUCCESSES)
LAWS = {False: "Poisson's law", True: "the binomial law"}
# Gains in log likelihood. Chance gives the first in 1 table of 20, and the second in 1 of 400.
_CLEAR, _CONTRADICTION = 1.35, 4.0
# With few rows the gain is slow to show, as an excess also blurs what the others say of each.
_BY_CHANCE = 0.02
# In standard errors, for counts that are more regular than their law.
_TOO_REGULAR = 3.5
# A count likelihood is far better if it gains so much in all, and so much in each row.
_FAR_BETTER, _FAR_BETTER_EACH = 10.0, 0.03
# Of the latent variance that counting leaves a typical row. A smaller factor is not worth a word.
LEAST_FACTOR = 1.1
_FIRST_EXCESS = 0.1


@dataclass(frozen=True)
class Assumed:
    name: str = "auto"
    """As the user gave it."""
    rate: Rate | None = None

    @classmethod
    def of(
        cls, name: Any, exposure: Any, trials: Any, columns: list[str], others: Mapping[str, Any]
    ) -> Assumed:
        """`others` are the options that describe normal noise, by name."""
        check_choice("likelihood", name, NAMES)
        if exposure is not None and trials is not None:
            raise ValueError("A count has an exposure or a number of trials, and not both.")
        for option, column, fitting in (
            ("exposure", exposure, _EVENTS),
            ("trials", trials, _SUCCESSES),
        ):
            if column is not None and name not in ("auto", *fitting):
                raise ValueError(
                    f"{option} does not go with likelihood={name!r}. It needs one of "
                    f"{quoted(('auto', *fitting))}."
                )
        size = exposure if trials is None else trials
        counted = size is not None or name in (*_EVENTS, *_SUCCESSES)
        rate = Rate.of(trials is not None or name in _SUCCESSES, size, columns) if counted else None
        cause = rate.role if rate and name == "auto" else f"likelihood={name!r}"
        for option, value in others.items():
            shared = name == "weibull" and option in ("bounds", "step", "target_transform")
            if (counted or name == "weibull") and not (value is None or value is False or shared):
                raise ValueError(
                    f"{option} does not go with {cause}, which has a noise of its own."
                )
        return cls(name, rate)

    @property
    def logged(self) -> bool:
        return self.name in _LIFETIMES

    @property
    def classical(self) -> bool:
        return self.name not in ("auto", "normal")

    @property
    def normal(self) -> bool:
        """Whether the latent value's noise is."""
        return self.rate is None and self.name != "weibull"

    @property
    def plain(self) -> bool:
        """Whether counts follow their law, with no excess to learn."""
        return self.name in ("poisson", "binomial")

    @property
    def likelihood(self) -> Likelihood:
        if self.rate:
            return Counting(self.rate.trials)
        return GAUSSIAN if self.normal else Weibull()

    def count_noise(self, rows: Observations, spare: float) -> ScaledNoise:
        """`spare` is the number of rows beyond the model's own weights."""
        counted = rows.observed.counted
        assert counted is not None
        if self.plain or (counted.rate.trials and counted.sizes.max() <= 1):
            return ScaledNoise(0.0, learnt=False)
        if spare < 1:
            plain = _law_names(counted.rate)[0]
            problem = "No row is left to show whether the counts scatter more than"
            if self.classical:
                raise ValueError(f"{problem} their law. Use likelihood={plain!r}, or fewer terms.")
            log.warning(
                "%s %s, so the error bars take it that they do not.",
                problem,
                LAWS[counted.rate.trials],
            )
            return ScaledNoise(0.0, learnt=False)
        return ScaledNoise.first(_FIRST_EXCESS, 0.0, counted.variance)

    def averaging(self, rows: Observations, cavity: Latent) -> Rate | None:
        """The same rate, if the rows' excess rather averages out over a larger size."""
        counted = rows.observed.counted
        if counted is None or self.classical or counted.sizes.max() < 2 * counted.sizes.min():
            return None
        rate = replace(counted.rate, usual_size=float(np.median(counted.sizes)))
        other = replace(rows, observed=rows.observed._replace(counted=counted._replace(rate=rate)))
        return rate if _best_gain(other, cavity) > _best_gain(rows, cavity) + 1e-3 else None

    def judged(self, rows: Observations, cavity: Latent, fitted: Array, scatter: float) -> str:
        """The name of the fitted likelihood, with a note on it or a warning. `cavity` is what the
        other rows say of each latent value."""
        if self.logged and rows.known is None:
            self._check_lifetimes(rows, fitted, scatter)
        if self.rate is None:
            return "normal" if self.name == "auto" else self.name
        (plain, wider), law = _law_names(self.rate), LAWS[self.rate.trials]
        gain, (factor, chance) = _best_gain(rows, cavity), _pearson(rows, cavity, fitted, scatter)
        more = f"{factor:.3g} times the variance of {law}"
        if self.plain and gain > _CONTRADICTION and factor > LEAST_FACTOR:
            caution(
                f"The rows contradict likelihood={plain!r}: they have about {more}, so its error "
                f"bars are too narrow. {wider!r} or 'auto' allows for that."
            )
        elif self.classical and _regularity(rows, cavity) > _TOO_REGULAR:
            caution(f"The counts scatter less than by {law}, so the error bars are too wide.")
        if self.classical:
            return self.name
        found = f"The counts have about {more}, so they are taken as {wider}."
        if not (clear := (gain > _CLEAR or chance < _BY_CHANCE) and scatter > 0 and factor > 1):
            allowed = " The error bars allow that they might."
            found = f"The counts show no clear sign of scattering more than by {law}.{allowed}"
        if rows.observed.counted.sizes.max() > 1 or not self.rate.trials:  # type: ignore[union-attr]
            log.info("%s Override that with --likelihood.", found)
        return wider if clear else plain

    def _check_lifetimes(self, rows: Observations, fitted: Array, scatter: float) -> None:
        other = _LIFETIMES[self.name == "lognormal"]

        def best(name: str) -> float:
            def loss(point: Array) -> float:
                mean, noise = fitted + point[0] * np.sqrt(scatter), scatter * np.exp(point[1])
                own = Latent(mean, 0 * mean), np.full(len(mean), noise)
                score = Assumed(name).likelihood.score(rows.observed, *own)
                return -float(rows.counts @ score.log_likelihood)

            return -optimize.minimize(loss, np.zeros(2), bounds=[(-3, 3)] * 2, tol=1e-5).fun

        if (gain := best(other) - best(self.name)) > _CONTRADICTION:
            caution(
                f"The rows contradict likelihood={self.name!r}: {other!r} gains {gain:.3g} in log "
                "likelihood. Distrust the tails of its predictions."
            )


def _law_names(rate: Rate) -> tuple[str, str]:
    """Without an excess, and with one."""
    return _SUCCESSES if rate.trials else _EVENTS


def noise_sentence(target: Target, name: str | None, std: float) -> str:
    """`std` is that of the latent value's noise."""
    if name == "weibull":
        return f"The lifetimes are Weibull, with a shape of {number(1 / std, 4)}."
    if target.rate is None:
        scale = " of the target's logarithm" if target.logged else ""
        return f"The noise{scale} has a standard deviation of {number(std, 4)}."
    rate, found = target.rate, f"The counts are {'Poisson' if name == 'poisson' else name}"
    if name in ("poisson", "binomial") and std:
        return f"{found}, with room for the excess that these rows cannot rule out."
    if not std:
        return f"{found}."
    excess = std**2 * rate.slope
    size = f" at {rate.name} = {number(rate.usual_size)}" if rate.usual_size else ""
    if rate.trials:
        return f"{found}: the trials of a row correlate at {number(excess / (1 + excess))}{size}."
    return f"{found}: rates vary between rows by {std:.0%}{size} (θ = {number(1 / excess, 4)})."


def point_to_counts(held: HeldOut | None) -> None:
    """Where normal noise was assumed, and a count's law about the same means does far better."""
    if held is None or np.any(held.y % 1) or held.y.min() < 0 or not np.ptp(held.y):
        return
    y, mean, law = held.y, held.dist.mean(), "negative-binomial"
    if y.max() == 1:
        law = "binomial"
    elif mean.min() > 4 * np.std(y):  # the two laws are then alike
        return
    else:
        latent, excess = (
            np.log(np.maximum(mean, y.mean() / 20)),
            np.geomspace(1e-3, 30, 25)[:, None],
        )
        gain = EVENTS.log_pmf(y, np.ones(()), latent, excess).sum(1).max()
        gain -= Limited(held.dist, step=1).logpdf(y).sum()
        if gain < max(_FAR_BETTER, _FAR_BETTER_EACH * len(y)):
            return
    log.warning(
        "The target looks like a count, which normal noise fits poorly. Try likelihood=%r "
        "(--likelihood), with exposure or trials if the rows have them.",
        law,
    )


def _scores(rows: Observations, cavity: Latent) -> Callable[[float], Any]:
    likelihood = Counting(rows.observed.counted.rate.trials)  # type: ignore[union-attr]
    return lambda excess: likelihood.score(rows.observed, cavity, rows.noise(np.array(excess)))


def _best_gain(rows: Observations, cavity: Latent) -> float:
    """In log likelihood, of any excess over none."""
    score = _scores(rows, cavity)
    found = optimize.minimize_scalar(
        lambda size: -rows.counts @ score(np.exp(size)).log_likelihood,
        bounds=(np.log(rows.noise(np.zeros(())).min()) - 5, 5),
        options={"xatol": 0.05},
    )
    return -found.fun - rows.counts @ score(0.0).log_likelihood


def _regularity(rows: Observations, cavity: Latent) -> float:
    """The score test of an excess below zero."""
    score, noise = _scores(rows, cavity)(0.0), rows.noise(np.zeros(()))
    information = rows.counts @ (score.information / noise**2)
    return float(-rows.counts @ (score.by_noise / noise) / np.sqrt(information + 1e-6))


def _pearson(
    rows: Observations, cavity: Latent, fitted: Array, scatter: float
) -> tuple[float, float]:
    """χ² over its degrees of freedom, and the chance of as much under the plain law. A row that
    expects little counts as little."""
    counted = rows.observed.counted
    assert counted is not None
    law, latent, sizes = counted.rate.law, fitted + counted.offsets, counted.sizes
    variances = sizes * law.slope(latent)
    precisions = variances / law.inflation(
        sizes, latent, counted.rate.excess(np.array(scatter), latent, sizes)
    )
    weights = rows.counts * (counted.sides == 0) / (1 + variances)
    expected = weights * variances / (1 + precisions * cavity.variance)
    factor = weights @ (counted.counts - sizes * law.rate(latent)) ** 2 / (expected.sum() + 1e-300)
    df = 2 * expected.sum() ** 2 / (expected @ ((2 * variances + 1) / (1 + variances)) + 1e-300)
    return float(factor), float(special.chdtrc(df, factor * df))
