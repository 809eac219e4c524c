"""What is read from the parameters of fitted curves: comparisons, effective doses and areas."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from giveortake._core.messages import fold, quoted
from giveortake._core.types import Array
from giveortake._data.encoding import Encoding
from giveortake._families.curve.result import Result, SetResult
from giveortake._families.curve.specification import entries
from giveortake._inference.comparisons import Means
from giveortake._inference.derived import Parameters, Quantity
from giveortake._inference.estimates import Estimates
from giveortake._model.expression import parse
from giveortake._model.variables import find_level

_QUANTITY = r"(?i:(?:[EIL][CD](?P<percent>\d+(?:\.\d+)?)|auc(?:\s*\((?P<range>[^()]*)\))?))"
# An area is summed over panels that double in width, as most curves change fastest at their start.
_PANELS = np.append(0.0, np.concatenate([2.0 ** np.arange(-14, -4), np.linspace(1 / 16, 1, 16)]))
# Beyond this relative error, the tangent says little of how far a positive parameter may lie.
_ROUGH = 1.0
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(5)


@dataclass(frozen=True)
class Quantities:
    result: SetResult
    loadings: Callable[[Array, Array], Array]
    """From levels and coordinates to those coordinates' joint errors."""
    encoding: Encoding

    def parameters(self) -> Parameters:
        result, fixed = self.result, self.result.first.curve.fixed
        names = [term for term in result.places if term not in fixed]
        places = [result.places[term] for term in names]

        def take(positions: Array) -> Estimates:
            some = [places[at] for at in positions]
            found = self._coordinates(some)
            values = np.array([result.levels[at].values[name] for at, name in some])
            slopes = np.where([self._is_logged(name) for _, name in some], values, 1.0)
            return Estimates(values, found.root * slopes[:, None], found.df)

        def bent(position: int, scores: Array) -> Array:
            return result.levels[places[position][0]].at(places[position][1], scores)

        return Parameters(names, take, bent, fixed, self._quantity)

    def for_each_level(self, text: str) -> list[str]:
        """An expression that names a separate parameter, and no level of it, is asked of each."""
        result = self.result
        if not (result.labels and isinstance(text, str)):
            return [text]
        names = "|".join([_QUANTITY, *map(re.escape, result.separate)])
        bare = re.compile(rf"\[[^\]]*\]|(?<![\w.`])(?P<name>{names})(?![\w.(]|\s*\[)")

        def labelled(label: str) -> str:
            return bare.sub(lambda own: f"{own[0]}[{label}]" if own["name"] else own[0], text)

        return list(dict.fromkeys(map(labelled, result.labels)))

    def means(self, parameter: str | None) -> Means:
        """Of a parameter that cannot be negative, the logarithm's."""
        result = self.result
        if result.by is None:
            raise ValueError(
                "A single curve has no levels to compare. Fit with by (--by, --share)."
            )
        if parameter is None and len(result.separate) > 1:
            raise ValueError(
                f"Name the parameter to compare, with of= (--of): {quoted(result.separate)}."
            )
        name = entries("of", {parameter or result.separate[0]: None}, list(result.first.values))[0][
            0
        ]
        if name not in result.separate:
            raise ValueError(
                f"{name} is the same for all. Those that differ are {quoted(result.separate)}."
            )
        curve, size = result.first.curve, len(result.levels)
        found = self._coordinates([(at, name) for at in range(size)])
        limited = curve.low[curve.parameters.index(name)] >= 0 and found.mean.min() > 0
        if limited and not self._is_logged(name):
            found = Estimates(np.log(found.mean), found.root / found.mean[:, None], found.df)
        ratios = bool(limited or self._is_logged(name))
        return Means(
            result.by,
            result.labels,
            {},
            found,
            np.eye(size)[None],
            np.zeros((1, size, 0)),
            np.exp if ratios else np.asarray,
            lambda cells: np.full(len(cells), -1),
            f"{'ratios' if ratios else 'differences'} of {name}",
            ratios,
            profiles={
                at: partial(level.profile.at, curve.parameters.index(name))
                for at, level in enumerate(result.levels)
                if self._is_logged(name) and not level.errors[name] < _ROUGH * level.values[name]
            },
        )

    def _is_logged(self, name: str) -> bool:
        curve = self.result.first.curve
        return bool(curve.positive[curve.parameters.index(name)])

    def _coordinates(self, places: list[tuple[int, str]]) -> Estimates:
        levels, curve = self.result.levels, self.result.first.curve
        values = np.array([levels[at].values[name] for at, name in places])
        logged = np.array([self._is_logged(name) for _, name in places])
        values[logged] = np.log(np.clip(values[logged], 1e-300, 1e300))
        which = np.array([(at, curve.parameters.index(name)) for at, name in places])
        df = np.array([levels[at].df(name) for at, name in places])
        return Estimates(values, self.loadings(which[:, 0], which[:, 1]), df)

    def _quantity(self, text: str) -> Quantity | None:
        result = self.result
        if not (asked := re.fullmatch(_QUANTITY + r"\s*(?:\[(?P<level>.*)\])?", text)):
            return None
        label = None
        if asked["level"] is not None and result.by is not None:
            label = result.labels[find_level(asked["level"].strip(), result.labels, result.by)]
        names = list(result.first.values)
        terms = [f"{name}[{label}]" if name in result.separate else name for name in names]
        if asked["percent"]:
            function = _effective(result.first, float(asked["percent"]))
        else:
            function = self._area(asked["range"])
        return Quantity(terms, lambda *values: function(dict(zip(names, values, strict=True))))

    def _area(self, ends: str | None) -> Callable[[dict[str, Array]], Array]:
        """Further inputs, such as a dose, are held at their means."""
        first, columns = self.result.first, {own.name: own for own in self.encoding.numbers}
        inputs = {name: columns[column] for name, column in first.inputs.items()}
        along = (
            "x"
            if "x" in inputs
            else max(inputs, key=lambda name: "time" in fold(name) or name == "t")
        )
        held = {name: np.array(own.mean) for name, own in inputs.items() if name != along}
        if ends is None and first.named and (whole := first.named.area):
            return lambda values: whole(values | held)
        try:
            low, high = map(float, (ends or "").split(","))
        except ValueError:
            raise ValueError(
                f"Give the area's range of {inputs[along].name!r}, as in AUC(0, 24)."
            ) from None
        widths = np.diff(_PANELS)[:, None] * (high - low) / 2
        x = (low + _PANELS[:-1, None] * (high - low) + widths * (1 + _NODES)).reshape(-1, 1)
        expression, weights = parse(first.curve.text), (widths * _NODE_WEIGHTS).ravel()
        return lambda values: weights @ expression.results(values | held | {along: x})[-1]


def _effective(result: Result, percent: float) -> Callable[[dict[str, Array]], Array]:
    named = result.named
    if named is None or not named.effective:
        raise ValueError(
            "Effective doses are known for 4pl, 5pl, michaelis-menten and exponential-decay. For "
            "another curve, invert(of='mean') gives the input at which it reaches a value."
        )
    if not 0 < percent < 100:
        raise ValueError(
            f"An effective dose is for a percentage between 0 and 100; got {percent:g}."
        )
    function = named.effective[named.formulas.index(result.curve.text)]
    return lambda values: function(values, percent / 100)
