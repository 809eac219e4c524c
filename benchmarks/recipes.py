"""Random tables whose truth is known. One seed gives one recipe, and always the same rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import special, stats

SHAPES = {"flat": 1, "line": 3, "curve": 2, "wave": 1, "step": 1, "interaction": 1}
NOISES = {
    "normal": 5,
    "skewed": 2,
    "heavy": 2,
    "growing": 2,
    "counts": 3,
    "amounts": 2,
    "ratings": 1,
    "piles": 1,
    "shares": 1,
}
STRUCTURES = {"independent": 6, "replicates": 2, "subjects": 1.5, "time": 0.7}
FLAWS = {"none": 7, "wild row": 1, "copied rows": 1, "non-detects": 1}
PLACES = {"anywhere": 2, "above 0": 1, "under 1": 1, "under 100": 1}
"""Each with how often it is drawn. A place is that of y, near a number that could be a bound."""

GOING_ON = ("flat", "line", "curve", "interaction")
"""The shapes that go on as they began, and so can be asked for beyond the data."""
ADDITIVE = ("normal", "skewed", "heavy", "growing")
TIED = ("counts", "ratings", "piles")
LEAST_ROWS, MOST_ROWS = 5, 300
ASKED_ROWS = 40
_LEAST_ROWS_FOR = {"subjects": 12, "time": 24, "replicates": 8, "flawed": 20}
_MONTHS_AHEAD = 6


@dataclass(frozen=True)
class Truth:
    """The true distribution of some rows: one of SciPy's, perhaps rounded, and then clipped."""

    frozen: Any
    floor: float = -np.inf
    ceiling: float = np.inf
    whole: bool = False

    def cdf(self, y: np.ndarray) -> np.ndarray:
        inside = self.frozen.cdf(np.floor(y) + 0.5 if self.whole else y)
        return np.select([y < self.floor, y >= self.ceiling], [0.0, 1.0], inside)

    def pmf(self, y: np.ndarray) -> np.ndarray:
        if self.whole:
            return np.where(y % 1 == 0, self.cdf(y) - self.cdf(y - 1), 0.0)
        return np.where(y == self.floor, self.cdf(y), 0.0)

    def ppf(self, level: Any) -> np.ndarray:
        return self._finished(self.frozen.ppf(level))

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        shape = n, *np.shape(self.frozen.median())
        return self._finished(self.frozen.rvs(shape, random_state=rng))

    def _finished(self, values: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(values) if self.whole else values, self.floor, self.ceiling)


class Asked(NamedTuple):
    X: pl.DataFrame
    truth: Truth
    median: np.ndarray
    """Of all that could come: a new subject's own level is luck, as noise is."""


class Training(NamedTuple):
    X: pl.DataFrame
    y: np.ndarray
    censored: np.ndarray | None


@dataclass(frozen=True)
class Recipe:
    seed: int
    rows: int
    inputs: int
    shape: str
    noise: str
    structure: str
    flaw: str
    place: str

    @classmethod
    def draw(cls, seed: int) -> Recipe:
        rng = np.random.default_rng([seed, 0])
        shape, noise, structure, flaw, place = (
            _pick(rng, table) for table in (SHAPES, NOISES, STRUCTURES, FLAWS, PLACES)
        )
        least = _LEAST_ROWS_FOR.get(structure, LEAST_ROWS)
        rows = round(_log_uniform(rng, least, MOST_ROWS))
        inputs = min(int(rng.choice([1, 1, 1, 2, 2, 3, 6, 30])), max(rows // 3, 1))
        if structure == "time":
            inputs, shape = 1, shape if shape in ("flat", "curve") else "line"
        if shape == "interaction":
            inputs = max(inputs, 2)
        unfit = structure != "independent" or (flaw == "non-detects" and noise in TIED)
        if unfit or rows < _LEAST_ROWS_FOR["flawed"]:
            flaw = "none"
        place = place if noise in ADDITIVE else "anywhere"
        return cls(seed, rows, inputs, shape, noise, structure, flaw, place)

    @property
    def size(self) -> str:
        ends = (5, 9), (10, 29), (30, 99), (100, MOST_ROWS)
        return next(f"{low} to {high} rows" for low, high in ends if self.rows <= high)


class World:
    """A recipe's numbers. Inputs are made on the unit cube, and shown in odd units."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        rng = self._rng(1)
        self.starts = rng.choice([0.0, 0.0, -3.0, 20.0, 1000.0], recipe.inputs)
        self.spans = _log_uniform(rng, 0.1, 100, recipe.inputs)
        # The first input always matters, and of many inputs only a few.
        self.slopes = rng.normal(0, 0.4, recipe.inputs) * (rng.random(recipe.inputs) < 0.6)
        self.slopes[0], self.slopes[4:] = 1.0, 0.0
        self.sign, self.bend, self.knot = rng.choice([-1, 1]), rng.uniform(1, 4), rng.random()
        self.sigma = _log_uniform(rng, 0.01, 0.6)
        self.spread = rng.uniform(0.1, 0.7)
        """Of the subjects' levels, like `sigma` in units of the signal."""
        self.dial = rng.random()
        """What else a kind of noise needs: how skewed, how rare, how far from its bound."""
        self.per_unit = int(rng.integers(2, 7))
        self.centre, self.scale = self._units(rng)

    def signal(self, cube: np.ndarray) -> np.ndarray:
        """Of about unit range."""
        first, others = cube[:, 0], (cube[:, 1:] - 0.5) @ self.slopes[1:]
        match self.recipe.shape:
            case "flat":
                return np.zeros(len(cube))
            case "line":
                along = first - 0.5
            case "curve":
                along = 0.5 - np.exp(-self.bend * first)
            case "wave":
                along = np.sin(np.pi * self.bend * (first + self.knot)) / 2
            case "step":
                along = (first > 0.2 + 0.6 * self.knot) - 0.5
            case _:
                along = 2 * (first - 0.2) * (cube[:, 1] - 0.3) - 0.2
        return self.sign * (along + others)

    def truth(self, cube: np.ndarray, levels: Any = 0.0) -> Truth:
        """`levels` are those of the rows' subjects, or of their times."""
        signal, dial = self.signal(cube) + levels, self.dial
        mean, std = self.centre + self.scale * signal, self.scale * self.sigma
        match self.recipe.noise:
            case "normal":
                return Truth(stats.norm(mean, std))
            case "skewed":
                return Truth(stats.gamma(1 + 3 * dial, mean - std, std / np.sqrt(1 + 3 * dial)))
            case "heavy":
                return Truth(stats.t(3 + 2 * dial, mean, std))
            case "growing":
                return Truth(stats.norm(mean, std * (0.3 + 1.4 * cube[:, 0])))
            case "piles":
                return Truth(stats.norm(self.scale * (signal + 0.3 * dial), std), floor=0.0)
            case "counts":
                return Truth(stats.poisson(0.3 * 150**dial * np.exp(2 * signal)), 0.0, whole=True)
            case "ratings":
                low, high = (0.0, 1.0) if self.knot < 0.4 else (1.0, 5.0)
                latent = low + (high - low) * (0.2 + 0.6 * dial + signal)
                return Truth(stats.norm(latent, 0.4 + self.sigma), low, high, whole=True)
            case "amounts":
                return Truth(stats.lognorm(0.2 * 10**dial, scale=self.scale * np.exp(2 * signal)))
        share, size = special.expit(3 * signal + 4 * dial - 2), 2 / self.sigma
        full = 100.0 if self.knot < 0.5 else 1.0
        return Truth(stats.beta(1 + share * size, 1 + (1 - share) * size, scale=full))

    def frame(self, cube: np.ndarray, subjects: np.ndarray | None = None) -> pl.DataFrame:
        if self.recipe.structure == "time":
            months = np.rint(cube[:, 0] * (self.recipe.rows - 1)).astype(int)
            return pl.DataFrame({"x0": (np.datetime64("2001-01") + months).astype("M8[D]")})
        names = [f"x{index}" for index in range(self.recipe.inputs)]
        table = pl.DataFrame(self.starts + self.spans * cube, names, orient="row")
        if subjects is None:
            return table
        return table.with_columns(who=pl.Series([f"s{index}" for index in subjects]))

    @cached_property
    def training(self) -> Training:
        rng, flaw = self._rng(4), self.recipe.flaw
        X, truth, _ = self._rows(self._cube, self._subjects)
        y = truth.draw(1, rng)[0]
        if flaw == "wild row":  # a code for a gap, with as many nines as it takes to stand out
            digits = max(3, int(np.log10(100 * np.abs(y).max() + 1)) + 1)
            y[rng.integers(len(y))] = 1 - 10**digits
        if flaw == "copied rows":
            rows = np.append(np.arange(len(y)), np.arange(2 * len(y) // 5))
            return Training(X[rows], y[rows], None)
        if flaw == "non-detects":
            limit = np.quantile(y, rng.uniform(0.1, 0.4), method="higher")
            return Training(X, np.maximum(y, limit), -(y < limit).astype(int))
        return Training(X, y, None)

    @cached_property
    def asked(self) -> dict[str, Asked]:
        """New rows, by where they lie."""
        recipe, rng = self.recipe, self._rng(5)
        if recipe.structure == "time":
            months = recipe.rows + np.arange(_MONTHS_AHEAD)
            return {"forecast": self._rows(months[:, None] / (recipe.rows - 1), None)}
        low, high = self._cube.min(0), self._cube.max(0)
        inside = rng.uniform(low, high, (ASKED_ROWS, recipe.inputs))
        known = None if self._subjects is None else rng.choice(self._subjects, ASKED_ROWS)
        asked = {"inside": self._rows(inside, known)}
        if known is not None:
            strangers = self._rows(inside, recipe.rows + np.arange(ASKED_ROWS))
            asked["new subject"] = strangers._replace(median=self.truth(inside).ppf(0.5))
        if recipe.shape in GOING_ON:
            beyond = inside.copy()
            beyond[:, 0] = high[0] + (high[0] - low[0]) * rng.uniform(0, 0.5, ASKED_ROWS)
            asked["beyond"] = self._rows(beyond, known)
        return asked

    def fresh(self, n_rows: int, rng: np.random.Generator) -> Asked:
        """Rows of no subject, like the training rows."""
        low, high = self._cube.min(0), self._cube.max(0)
        return self._rows(rng.uniform(low, high, (n_rows, self.recipe.inputs)), None)

    @property
    def coefficients(self) -> dict[str, float]:
        """Of a flat or straight recipe with additive noise, in the units shown."""
        slopes = self.scale * self.sign * self.slopes / self.spans * (self.recipe.shape == "line")
        return {f"x{index}": slope for index, slope in enumerate(slopes)}

    def _rows(self, cube: np.ndarray, subjects: np.ndarray | None) -> Asked:
        levels = 0.0 if subjects is None else self._levels[subjects]
        if self.recipe.structure == "time":
            levels = self._levels[np.rint(cube[:, 0] * (self.recipe.rows - 1)).astype(int)]
        truth = self.truth(cube, levels)
        return Asked(self.frame(cube, subjects), truth, truth.ppf(0.5))

    @cached_property
    def _cube(self) -> np.ndarray:
        recipe, rng = self.recipe, self._rng(2)
        copies = min(self.per_unit, recipe.rows // 4) if recipe.structure == "replicates" else 1
        cube = rng.random((-(-recipe.rows // copies), recipe.inputs))
        if recipe.structure == "time" or (recipe.inputs == 1 and rng.random() < 0.5):
            cube[:, 0] = np.linspace(0, 1, len(cube))
        return cube.repeat(copies, axis=0)[: recipe.rows]

    @cached_property
    def _subjects(self) -> np.ndarray | None:
        if self.recipe.structure != "subjects":
            return None
        return np.arange(self.recipe.rows) % max(self.recipe.rows // self.per_unit, 3)

    @cached_property
    def _levels(self) -> np.ndarray:
        """Of each subject, seen or not; or of each month: a season and a slow random walk."""
        steps = self._rng(3).normal(size=self.recipe.rows + ASKED_ROWS)
        if self.recipe.structure != "time":
            return self.spread * steps
        season = self.spread / 2 * np.sin(2 * np.pi * (np.arange(len(steps)) / 12 + self.knot))
        return season + self.sigma / 4 * steps.cumsum()

    def _units(self, rng: np.random.Generator) -> tuple[float, float]:
        """The centre and scale of y. A place puts the end of the data just short of its number."""
        reach = np.abs(self.signal(rng.random((200, self.recipe.inputs)))).max() + 2.5 * self.sigma
        margin = reach * rng.uniform(1, 1.2)
        if self.recipe.place == "anywhere":
            scale = _log_uniform(rng, 0.01, 1000)
            return scale * rng.normal(0, 5), scale
        if self.recipe.place == "above 0":
            scale = _log_uniform(rng, 0.01, 1000)
            return scale * margin, scale
        top = 1.0 if self.recipe.place == "under 1" else 100.0
        scale = top * rng.uniform(0.2, 0.5) / margin
        return top - scale * margin, scale

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, purpose])


def _pick(rng: np.random.Generator, table: dict[str, float]) -> str:
    odds = np.array(list(table.values()))
    return str(rng.choice(list(table), p=odds / odds.sum()))


def _log_uniform(rng: np.random.Generator, low: float, high: float, size: Any = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))
