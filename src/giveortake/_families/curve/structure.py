"""Which of a curve's parameters are separate for each level, and which vary between subjects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from giveortake._core.messages import find_column, quoted
from giveortake._data.encoding import Encoding
from giveortake._data.passes import over_sample
from giveortake._data.rows import Sample
from giveortake._families.curve.specification import CurveForm, Options, entries
from giveortake._families.mixed.options import read_terms
from giveortake._model.curve import Curve
from giveortake._model.groups import NO_GROUPS, Grouping, Layout, RandomTerm, lay_out
from giveortake._targets.target import Target

SHIFT = "_shift"
"""The parameter by which `groups` moves a subject's whole curve. Its common value is 0."""
# In counts over all rows: a rate of zero is taken as this, so that its logarithm is a number.
_LEAST_COUNT = 0.01


@dataclass(frozen=True)
class Structure:
    by: str | None
    shared: tuple[str, ...]
    random: tuple[RandomTerm, ...]
    """The `slopes` of each are parameters."""

    @classmethod
    def of(
        cls, by: Any, shared: Any, random: Any, subject: str | None, columns: list[str]
    ) -> Structure:
        if by is None and shared:
            raise ValueError("shared needs by, the column whose levels share these parameters.")
        if not (by is None or isinstance(by, str)):
            raise ValueError(f"by must name one column; got {by!r}.")
        if random is not None and not (isinstance(random, Mapping) and all(random.values())):
            raise ValueError(
                "For a curve, random names the parameters that vary, as {'Subject': ['rate']} does "
                "(--random Subject:rate). groups (--group) shifts each subject's whole curve."
            )
        terms = [
            term._replace(slopes=_listed(parameters))
            for key, parameters in (random or {}).items()
            for term in read_terms([key], columns)
        ]
        if subject is not None and not any(subject in term.columns for term in terms):
            terms.append(RandomTerm((subject,), (SHIFT,)))
        by = None if by is None else find_column(by, columns)
        if any(term.columns == (by,) for term in terms):
            raise ValueError(f"{by!r} cannot have both separate parameters (by) and random ones.")
        return cls(by, _listed(shared or ()), tuple(terms))

    @property
    def labels(self) -> list[str]:
        """The columns that name groups."""
        named = [self.by, *(name for term in self.random for name in term.columns)]
        return [name for name in dict.fromkeys(named) if name is not None]

    def curves(self, specification: CurveForm, options: Options, target: Target) -> list[Curve]:
        """Of the mean, one for each mirror image. A random parameter with a limit of 0 is positive,
        and the plateaus of a rate or a chance keep within its range."""
        limits = dict(options.limits)
        varying = {
            name
            for term in self.random
            for name in self._found("random", term.slopes, specification, options)
        }
        positive = [name for name in varying if limits.get(name) == (0.0, np.inf)]
        for name in varying & limits.keys() - set(positive):
            raise ValueError(
                f"{name} is random, so the only limits that it can have are (0, None)."
            )
        if target.ratios and specification.named:
            ends = 0.0, 1.0 if target.rate and target.rate.trials else np.inf
            limits = dict.fromkeys(set(specification.named.plateaus) - varying, ends) | limits
        return specification.curves(options._replace(limits=limits), positive)

    def latent(self, curve: Curve, target: Target, total_size: float) -> Curve:
        """The same curve on the scale of the latent value, with any shift."""
        text, least = curve.text, _LEAST_COUNT / total_size if target.rate else 0.0
        if target.rate and target.rate.trials:
            text = f"log((({text}) + {least!r}) / (1 - ({text}) + {least!r}))"
        elif target.ratios:
            text = f"log(({text}) + {least!r})"
        if not any(SHIFT in term.slopes for term in self.random):
            return replace(curve, text=text)
        return replace(
            curve,
            text=f"{text} + {SHIFT}",
            parameters=(*curve.parameters, SHIFT),
            positive=np.append(curve.positive, False),
            low=np.append(curve.low, -np.inf),
            high=np.append(curve.high, np.inf),
        )

    def layout(
        self,
        curve: Curve,
        specification: CurveForm,
        options: Options,
        encoding: Encoding,
        sample: Sample,
    ) -> Layout:
        """With a scale of 1 for every effect. `sample` has features as its cells."""
        terms = {
            term.name: term._replace(
                slopes=self._found("random", term.slopes, specification, options)
            )
            for term in self.random
        }
        if self.by is not None:
            shared = {SHIFT, *self._found("shared", self.shared, specification, options)}
            if not (separate := tuple(name for name in curve.parameters if name not in shared)):
                raise ValueError(f"Every parameter is shared, so nothing differs by {self.by!r}.")
            terms[self.by] = RandomTerm((self.by,), separate)
        if not terms:
            return NO_GROUPS
        bare = [term._replace(slopes=()) for term in terms.values()]
        layout = lay_out(bare, encoding, over_sample(sample, 1), sample)

        def dressed(grouping: Grouping) -> Grouping:
            names = terms[grouping.name].slopes
            return replace(
                grouping,
                slopes=[curve.parameters.index(name) for name in names],
                centre=np.zeros(len(names)),
                scale=np.ones(len(names)),
                intercept=False,
                blocks=np.arange(len(names)),
                labels=[f"{grouping.name}:{name}".removesuffix(f":{SHIFT}") for name in names],
                flat=grouping.name == self.by,
            )

        return Layout(*([dressed(own) for own in part] for part in layout))

    @staticmethod
    def _found(
        option: str, given: Sequence[str], specification: CurveForm, options: Options
    ) -> tuple[str, ...]:
        if SHIFT in given:
            return (SHIFT,)
        names = [
            name
            for name, _ in entries(option, dict.fromkeys(given), list(specification.parameters))
        ]
        if option == "random" and (held := options.fixed.keys() & names):
            raise ValueError(f"{quoted(sorted(held))} cannot be both fixed and random.")
        return tuple(names)


def _listed(names: Any) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
