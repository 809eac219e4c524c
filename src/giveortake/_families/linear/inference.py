"""A linear model that has no closed form: its specification, and the engine's answer to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from giveortake._core import limits
from giveortake._core.messages import caution
from giveortake._core.types import Array
from giveortake._data.passes import encoded
from giveortake._data.rows import Rows, Sample, draw_sample
from giveortake._families.linear.model import LinearModel, linear_part, with_posterior
from giveortake._families.linear.prior import unshrunk_term
from giveortake._families.linear.study import Study
from giveortake._families.mixed.model import MixedModel
from giveortake._families.mixed.options import check_layout, choose_nesting
from giveortake._inference.blur import with_settled_blur
from giveortake._inference.classical import Classical, classical
from giveortake._inference.evidence import Settings
from giveortake._inference.laplace import Mode
from giveortake._inference.loop import Fit, State, iterate
from giveortake._inference.ordinary import Ordinary
from giveortake._inference.posterior import Posterior, Recession
from giveortake._inference.satterthwaite import uncertainty
from giveortake._inference.separation import without_separation
from giveortake._model.design import Design
from giveortake._model.groups import NO_GROUPS, Layout, RandomTerm, lay_out
from giveortake._model.likelihood import GAUSSIAN
from giveortake._model.noise import ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Prior, Specification, Term
from giveortake._model.student import TAILS, Student, tamed
from giveortake._model.terms import Axes
from giveortake._targets.target import Target

# Of a step: with less noise, the rows fall into the same cells.
_LEAST_NOISE_IN_STEPS = 0.05
# Sites keep every row in memory, with a dozen numbers beside its features: about 1 GB.
_MOST_CELLS, _CELLS_BESIDE = 100_000_000, 12
# A typical site's change in a last sweep. The optimiser of the spreads cannot resolve the first.
_SETTLED, _SETTLED_WITH_GROUPS, _SETTLED_AS_START, _MOST_SWEEPS = 1e-4, 1e-3, 1e-2, 100
# In standard errors. Newton's method leaves far less than its last step.
_LAST_STEP, _LAST_CHEAP_STEP, _NEAR, _MOST_PASSES = 0.02, 1e-3, 0.3, 60
# In standard deviations of the latent noise: how far a start lets a column move a typical row.
_WEAK_START = 3.0
# A smooth's prior variance: the size that counts as one more weight, over the variance of a mean
# of the rows; and its start, over the variance that a straight line leaves. Around faint waves,
# 95% bands held 0.89 with the first at 10, 0.83 at 1, and 0.75 near 0.
_FAINTEST_BEND, _FIRST_BEND = 10.0, 100.0


@dataclass(frozen=True)
class Inferred:
    study: Study
    rows: Sample
    """Those that sites were kept for, with features as their cells."""
    result: Fit | Mode | Ordinary
    settled: bool = True
    recession: Recession | None = None
    by_likelihood: Classical | None = None

    @classmethod
    def of(cls, study: Study, terms: list[RandomTerm]) -> Inferred:
        rows = encoded(study.sample, study.encoding)
        model = _specification(study, rows)
        if terms:
            model = replace(model, layout=_layout(study, model, rows, terms))
        if study.plain:
            return cls(study, rows, _ordinary(study, model))
        if (
            study.design.formula is not None
            and not study.robust
            and (not study.exact or not study.assumed.normal)
        ):
            return cls._by_likelihood(study, rows, model)
        recession = None
        if study.design.formula is not None and not study.exact:  # heavy tails separate no less
            plain = cls._separated(study, rows, replace(model, likelihood=GAUSSIAN))
            model, recession = replace(model, terms=plain.result.model.terms), plain.recession
        if terms:
            rows = _every_row(study)
        observations = study.observations(rows)
        scatter = model.noise(observations.features, observations.observed.value)
        found = cls._propagated(study, rows, model, State.first(model, observations, scatter))
        for tail in TAILS[1:] if study.robust else ():  # the heaviest that the evidence asks for
            other = found._again(likelihood=Student(tail))
            if other.log_evidence <= found.log_evidence:
                break
            found = other
        return replace(found._at_mode(), recession=recession)

    @classmethod
    def _separated(cls, study: Study, rows: Sample, model: Specification) -> Inferred:
        """The maximum likelihood fit without groups, which shows any separation."""
        fixed, recession = replace(model, layout=NO_GROUPS), None
        mode, settled = _maximum(study, rows, fixed)
        unit = 1.0 if study.target.rate else np.sqrt(mode.noise.size + mode.noise.shift)
        if separated := without_separation(mode, _lengths(study), unit):
            term, recession = separated
            fixed = replace(fixed, terms=[term, *fixed.terms[1:]])
            mode, settled = _maximum(study, rows, fixed)
        return cls(study, rows, mode, settled, recession)

    @classmethod
    def _by_likelihood(cls, study: Study, rows: Sample, model: Specification) -> Inferred:
        first = cls._separated(study, rows, model)
        mode, recession = first.result, first.recession
        assert isinstance(mode, Mode)
        assumed, grouped = study.assumed, bool(model.layout.chain)
        learns_excess = study.target.rate and mode.noise.learnt and not assumed.classical
        if not (grouped or (learns_excess and study.whole)):
            return first

        by_likelihood = assumed.classical and not (assumed.normal or study.smooths)
        method: Any = "mode" if not grouped else "likelihood" if by_likelihood else "propagation"
        model, rows = (
            replace(mode.model, layout=model.layout, method=method),
            _every_row(study) if grouped else rows,
        )
        at_mode = mode.fit(study.observations(rows))
        start = State.first(model, at_mode.rows, at_mode.scatter) if grouped else at_mode.state
        found = replace(cls._propagated(study, rows, model, start), recession=recession)
        if method != "likelihood":
            return found
        assert isinstance(found.result, Fit)
        final = classical(found.result)
        return replace(found, result=final.fit, by_likelihood=final)

    def unshrunk(self) -> Inferred:
        """With a flat prior, as far as the rows determine the weights."""
        result = self.result
        separable = bool(self.study.target.yes_or_no and result.model.layout.chain)
        terms: list[Term] = [unshrunk_term(self._term, self.study.spectrum, separable)]
        if isinstance(result, Fit):
            return self._again(terms=terms)._at_mode()
        if isinstance(result, Ordinary):
            return replace(self, result=result.with_terms(terms))
        return self._newton(result.with_terms(terms))

    def fit(self, rows: Sample) -> Fit:
        """Of any training rows or, if `kept`, of all."""
        if isinstance(self.result, Fit):
            return self.result
        return self.result.fit(self.study.observations(rows))

    @property
    def kept(self) -> bool:
        """Whether `rows` are all rows, with sites that cannot be made afresh."""
        return isinstance(self.result, Fit)

    @property
    def log_evidence(self) -> float:
        return self.result.log_evidence

    @cached_property
    def model(self) -> LinearModel | MixedModel:
        """With the true degrees of freedom, however few."""
        if not self.settled:
            caution("The fit did not settle: distrust its error bars.", stacklevel=2)
        errors, flat = self.study.errors, self.study.prior.flat
        model = as_model(
            self.study.design, self.result, 0.0 if errors is None else errors.variances.mean()
        )
        if isinstance(model, MixedModel) and isinstance(self.result, Fit):
            model = replace(model, effects=with_settled_blur(self.result, model.effects))
        if final := self.by_likelihood:
            axes, mean = self._term.axes, linear_part(model).posterior.mean
            mean = mean + axes @ (final.weights - final.fit.solution.mean)
            model = with_posterior(model, mean=mean, root=axes @ final.root, classical=1.0)
        elif self.study.assumed.classical and isinstance(self.result, Mode):
            model = with_posterior(model, classical=self.result.estimate.inflation)
        model = with_posterior(model, recession=self.recession)
        return with_posterior(model, log_evidence=-np.inf) if flat else model

    @property
    def _term(self) -> Axes:
        term = self.result.model.terms[0]
        assert isinstance(term, Axes)
        return term

    @classmethod
    def _propagated(
        cls, study: Study, rows: Sample, model: Specification, start: State
    ) -> Inferred:
        first = Fit.of(model, study.observations(rows), start)
        tolerance = _SETTLED if study.whole else _SETTLED_AS_START
        tolerance = _SETTLED_WITH_GROUPS if model.layout.chain else tolerance
        return cls(study, rows, *iterate(first, tolerance, _MOST_SWEEPS))

    def _again(self, **changes: Any) -> Inferred:
        assert isinstance(self.result, Fit)
        model = replace(self.result.model, **changes)
        return self._propagated(self.study, self.rows, model, self.result.state)

    def _at_mode(self) -> Inferred:
        """Rows beyond the sample need Laplace's method. So do intervals under a flat prior, to
        agree with the maximum likelihood that published fits report."""
        fit, study = self.result, self.study
        assert isinstance(fit, Fit)
        shrunk = any(prior.penalty.any() for prior in fit.model.priors)
        published = not (study.exact or study.robust or shrunk)
        if fit.model.layout.chain or (study.whole and not published):
            return self
        return self._newton(Mode(fit.model, _passes(study), fit.solution.mean, fit.settings))

    def _newton(self, first: Mode) -> Inferred:
        return Inferred(self.study, self.rows, *_to_the_mode(self.study, first))


def as_model(
    design: Design, result: Fit | Mode | Ordinary, known: float = 0.0
) -> LinearModel | MixedModel:
    """From the engine's result for the design's axes. A new row has the `known` variance too."""
    terms = [term for term in result.model.terms if isinstance(term, Axes)]
    axes, (evidence, point) = np.hstack([term.axes for term in terms]), result.solved
    weights, root, scatter, df, _ = result.estimate
    mean = axes @ weights
    mean[0] += terms[0].level
    precision = terms[0].prior.penalty.any() / point.settings.variances[0]
    posterior = Posterior(
        terms[0].offset, mean, axes @ root, scatter + known, df, precision, result.log_evidence
    )
    if design.formula is not None and len(terms) > 1:  # a smooth's axes are its own columns
        posterior = replace(posterior, determined=1 - axes**2 @ (1 - evidence.determined(point)))
    model = LinearModel(design, posterior, likelihood=result.model.likelihood)
    if not evidence.layout.chain:
        return model
    effects, slopes = uncertainty(evidence, point, learns_noise=np.isfinite(df))
    return with_posterior(MixedModel(model, effects), slopes=axes @ slopes @ axes.T)


def _specification(study: Study, rows: Sample) -> Specification:
    observations, prior = study.observations(rows), study.prior
    y = tamed(observations.observed.value) if study.robust else observations.observed.value
    least = 100 * np.finfo(float).eps * (np.abs(y).max() or 1.0)
    if not study.target.logged:
        least = max(least, _LEAST_NOISE_IN_STEPS * (study.target.step or 0.0))
        if study.robust:  # ties would draw a heavy tail's scale to zero
            least = max(least, Target.fit([], rows.y, rows.weights, rows.censored).least_std)
    variance = max(float(y.var()), least**2)
    level = float(y.mean())
    if study.target.rate:
        spare = study.summary.count - len(_lengths(study))
        noise, level = study.assumed.count_noise(observations, spare), study.target.centre
    elif prior.noise_precision is None:
        noise = ScaledNoise.first(variance, least**2, study.errors and study.errors.variances)
    else:
        noise = ScaledNoise(1 / prior.noise_precision, learnt=False)
    term = prior.term(study.design, study.spectrum, level, variance)
    terms: list[Term] = [term, *(_smooth(study, term, own, variance) for own in study.smooths)]
    return Specification(terms, noise, Student() if study.robust else study.assumed.likelihood)


def _lengths(study: Study) -> Array:
    """Of the columns of the first term."""
    spectrum = study.spectrum
    return np.append(np.sqrt([study.summary.mass] * bool(spectrum.level_variance)), spectrum.values)


def _maximum(study: Study, rows: Sample, model: Specification) -> tuple[Mode, bool]:
    """The sample gives a start. It has a weak prior, as it may lack a level or its events."""
    observations, (term, *others), lengths = study.observations(rows), model.terms, _lengths(study)
    assert isinstance(term, Axes) and isinstance(model.noise, ScaledNoise)
    scale = float(np.median(observations.noise(np.array([model.noise.size]))))
    unit = 1.0 if study.target.rate else scale
    sizes = lengths**2 / study.summary.mass / (_WEAK_START**2 * unit)
    weak = term if term.prior.penalty.any() else replace(term, prior=Prior(sizes))
    start = replace(model, terms=[weak, *others])
    weights = np.zeros(sum(len(prior.penalty) for prior in model.priors))
    first = Mode(
        start,
        lambda function, _: function(observations),
        weights,
        Settings.first(NO_GROUPS, start.priors, scale),
    )
    near = iterate(first, _NEAR, _MOST_PASSES)[0].ahead()
    settings = near.settings._replace(variances=(term.prior.variance, *near.settings.variances[1:]))
    first = Mode(replace(model, noise=near.noise), _passes(study), near.weights, settings)
    return _to_the_mode(study, first)


def _to_the_mode(study: Study, first: Mode) -> tuple[Mode, bool]:
    return iterate(first, _LAST_CHEAP_STEP if study.whole else _LAST_STEP, _MOST_PASSES)


def _smooth(study: Study, fixed: Axes, columns: Array, variance: float) -> Axes:
    """The search for its variance starts wide, or it could take fine waves for noise."""
    spectrum, summary = study.spectrum, study.summary
    sizes = np.sum(summary.factor[:, columns] ** 2) / summary.mass
    left = min(max(spectrum.leftover / spectrum.count, spectrum.least_variance), variance)
    faintest = _FAINTEST_BEND * left / summary.count / sizes
    prior = Prior(np.ones(len(columns)), faintest, learnt=True, start=_FIRST_BEND * left / sizes)
    return replace(fixed, axes=np.eye(len(fixed.axes))[:, 1 + columns], level=0.0, prior=prior)


def _layout(study: Study, model: Specification, rows: Sample, terms: list[RandomTerm]) -> Layout:
    """The groupings, nested as the rows suggest when they are taken as ordinary values."""
    n_rows = max(study.summary.count, study.encoding.n_rows)
    noise_given = study.prior.noise_precision is not None or study.errors is not None

    width = sum(len(prior.penalty) for prior in model.priors)

    @cache
    def layout_of(terms: tuple[RandomTerm, ...]) -> Layout:
        return lay_out(list(terms), study.encoding, study.passes, rows)

    def log_evidence(layout: Layout) -> float:
        check_layout(layout, n_rows, width, noise_given)
        return _ordinary(study, replace(model, layout=layout)).log_evidence

    check_layout(layout_of(tuple(terms)), n_rows, width, noise_given)
    return choose_nesting(terms, lambda own: layout_of(tuple(own)), log_evidence, n_rows)


def _ordinary(study: Study, model: Specification) -> Ordinary:
    return Ordinary.of(model, _passes(study))


def _passes(study: Study) -> Callable[..., Any]:
    def observed(function: Callable[[Observations], Any], rows: Sample) -> Any:
        return function(study.observations(rows))

    return lambda function, merge: study.passes(partial(observed, function), merge)


def _every_row(study: Study) -> Sample:
    if not isinstance(study.data, Rows):
        limits.check_limit(
            "cells for random effects with anything but equal normal noise",
            study.encoding.n_rows * (len(study.encoding.features) + _CELLS_BESIDE),
            _MOST_CELLS,
            "They need the rows in memory.",
        )
    return encoded(draw_sample(study.data, study.encoding, 1.0), study.encoding)
