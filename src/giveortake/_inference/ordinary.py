"""Ordinary values with equal noise need no sites: one pass gives all that their evidence needs."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

import numpy as np

from giveortake._inference.elimination import Products, cross_products
from giveortake._inference.evidence import Evidence, Point, Settings
from giveortake._inference.laplace import Passes
from giveortake._inference.loop import Estimate, Fit
from giveortake._model.likelihood import Sites
from giveortake._model.noise import ScaledNoise
from giveortake._model.observations import Observations
from giveortake._model.specification import Specification, Term


@dataclass(frozen=True)
class Ordinary:
    model: Specification
    solved: tuple[Evidence, Point]

    @classmethod
    def of(cls, model: Specification, passes: Passes, near: Ordinary | None = None) -> Ordinary:
        """The search for the spreads starts from those of a fit that is `near`."""
        noise = model.noise
        assert isinstance(noise, ScaledNoise)
        products = passes(lambda rows: products_of(model, rows), operator.add)
        evidence = Evidence(
            model.layout, model.priors, products, noise.least if noise.learnt else None
        )
        start = Settings.first(model.layout, model.priors, noise.size)
        if near is not None:
            start = near.solved[1].settings._replace(variances=start.variances)
        return cls(model, (evidence, evidence.maximise(start)))

    def with_terms(self, terms: list[Term]) -> Ordinary:
        """Which have the same columns, and other priors."""
        model, (evidence, point) = replace(self.model, terms=terms), self.solved
        evidence = replace(evidence, priors=model.priors)
        start = point.settings._replace(variances=tuple(prior.variance for prior in model.priors))
        return Ordinary(model, (evidence, evidence.maximise(start)))

    def fit(self, rows: Observations) -> Fit:
        """Some of its rows, with the solution of all."""
        settings, columns = self.solved[1].settings, self.model.columns(rows.features)
        scatter = np.full(len(rows.weights), settings.scale)
        sites = Sites(rows.observed.value, scatter)
        return Fit(self.model, rows, columns, scatter, sites, settings, self.solved)

    @property
    def log_evidence(self) -> float:
        return self.solved[1].log_evidence

    @property
    def estimate(self) -> Estimate:
        evidence, point = self.solved
        solution, df = point.solution, np.inf
        if evidence.least_scale is not None:
            spent = evidence.determined(point).sum()
            spent += sum(
                own[:, :, 0].size - np.sum(own[:, :, :-1] ** 2) for own in solution.whitened
            )
            df = max(evidence.products.n_rows - spent, 1.0)
        return Estimate(solution.mean, solution.root, point.settings.scale, df)


def products_of(model: Specification, rows: Observations) -> Products:
    columns, values = model.columns(rows.features), rows.observed.value
    return cross_products(model.layout, columns, values, rows.weights, rows.weights.sum())
