"""Why a row's prediction is what it is, or as unsure as it is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from giveortake._core.messages import check_choice, log, quoted
from giveortake._core.threads import map_rows
from giveortake._core.types import Array
from giveortake._core.wrappers import transformed, unwrapped
from giveortake._data.columns import TextColumn
from giveortake._data.lazy import computed
from giveortake._data.profile import MOST_TYPICAL, Profile, typical_rows
from giveortake._estimators.base import predictor_of
from giveortake._estimators.wrappers import given_names, predictor_on, sources
from giveortake._families.linear.model import LinearModel
from giveortake._inspect.shapley import Walks
from giveortake._predictor.predictor import Predictor

FIGURES = ("mean", "std")


def explain(model: Any, X: Any, of: str = "mean", *, background: Any = None) -> pl.DataFrame:
    """Split each row's prediction, or its spread, among the inputs: their Shapley values.

    They describe the model, and not what would happen if an input were changed in the world.

    Parameters
    ----------
    model : fitted giveortake estimator, or a Pipeline that ends in one
    X : the rows to explain
    of : {"mean", "std"}, default "mean"
    background : rows, optional
        What the rows are compared with. By default, the training rows, as the model keeps them.
        More than 256 are summarised in so many typical ones.

    Returns
    -------
    polars.DataFrame
        "baseline", the background's average figure, and a column for each input. Each row adds up
        to its own figure. If an input is called "baseline", ours gets the prefix "gt_".

    Examples
    --------
    >>> from giveortake import BayesianLinearRegressor
    >>> X = {"dose": [1.0, 2.0, 3.0, 2.0], "heat": [0.0, 0.0, 0.0, 4.0]}
    >>> model = BayesianLinearRegressor(prior_precision=0).fit(X, [2, 4, 6, 8], y_std=0.1)
    >>> explain(model, {"dose": 3.0, "heat": 4.0}).to_numpy().round(6)
    array([[5., 2., 3.]])
    """
    explainer, cells = explainer_for(model, X, of, background)
    table, steps = explainer.frame(cells), unwrapped(model)[1]
    own = [name for name in given_names(steps) if name in explainer.names]
    return table.select(list(dict.fromkeys([table.columns[0], *own, *explainer.names])))


def explainer_for(model: Any, X: Any, of: str, background: Any) -> tuple[Explainer, Array]:
    """What explains a model behind any wrappers, and the cells of X as it takes them."""
    check_choice("of", of, FIGURES)
    X, background = (computed(rows, {})[0] for rows in (X, background))
    inner, steps = unwrapped(model)
    if steps and background is not None:
        predictor = predictor_on(model, X, background)
        names = predictor.encoding.names
    else:
        predictor = predictor_of(inner)
        names = sources(predictor.encoding, steps)
        X = transformed(steps, X)
        _mention_made_columns(steps, names)
    rows = None if background is None else predictor.read(background)
    return Explainer.of(predictor, of, rows, names), predictor.read(X)


@dataclass(frozen=True)
class Explainer:
    predictor: Predictor
    figure: str
    names: list[str]
    """One for each player. Columns that were made from one of the user's move together."""
    walks: Walks
    centre: Array | None
    """The background's mean features, where the figure may be linear in them."""

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        figure: str,
        background: Array | None = None,
        sources: list[str] | None = None,
        most_background: int = MOST_TYPICAL,
    ) -> Explainer:
        encoding = predictor.encoding
        sources = sources or encoding.names
        places = {name: place for place, name in enumerate(dict.fromkeys(sources))}
        players = np.array([places[name] for name in sources])
        if background is not None and not len(background):
            raise ValueError("background has no rows.")
        rows = training_profile(predictor).rows if background is None else background
        centre = None
        if figure == "mean" and _is_linear(predictor):
            centre = encoding.encode(rows).mean(0)
            if background is None:
                centre = _training_means(predictor, centre)
        else:
            rows = typical_rows(rows, encoding, most_background)
        walks = Walks.plan(_blanked(rows, predictor), players)
        return cls(predictor, figure, list(places), walks, centre)

    def values(self, cells: Array) -> tuple[float, Array]:
        """The baseline, and each row's values, of shape (rows, players)."""
        if self.centre is not None:
            return self._closed_form(cells, self.centre)
        return self.walks.values(self._figures, _blanked(cells, self.predictor))

    def frame(self, cells: Array) -> pl.DataFrame:
        baseline, values = self.values(cells)
        name = "baseline"
        while name in self.names:
            name = "gt_" + name
        columns = {name: np.full(len(cells), baseline)}
        return pl.DataFrame(columns | dict(zip(self.names, values.T, strict=True)))

    def _figures(self, cells: Array) -> Array:
        def block(rows: slice) -> Array:
            dist = self.predictor.dist(cells[rows])
            return dist.mean() if self.figure == "mean" else dist.std()

        figures = np.concatenate(map_rows(block, len(cells), self.predictor.block_rows))
        if not np.isfinite(figures).all():
            raise ValueError(
                f"The model's {self.figure} is not finite for some mixtures of these rows and the "
                "background, so it cannot be split among the inputs."
            )
        return figures

    def _closed_form(self, cells: Array, centre: Array) -> tuple[float, Array]:
        """Each feature's weight times its distance from its mean."""
        encoding, model = self.predictor.encoding, self.predictor.model
        assert isinstance(model, LinearModel)
        terms = (encoding.encode(cells) - centre) * model.posterior.mean[1:]
        values = np.zeros((len(cells), len(self.names)))
        for player, places in zip(self.walks.players, encoding.places, strict=True):
            values[:, player] += terms[:, places].sum(1)
        return float(model.predict(centre[None]).mean()[0]), values


def training_profile(predictor: Predictor) -> Profile:
    if predictor.profile is not None:
        return predictor.profile
    log.info(
        "This model keeps only 8 quantiles of each column, and no relations between columns: it "
        "is from an earlier release. One fitted now would keep more."
    )
    return Profile.of_stand_ins(predictor.encoding)


def _blanked(cells: Array, predictor: Predictor) -> Array:
    """Columns that the model leaves out are made alike, and so cost no predictions."""
    return np.where([column.needed for column in predictor.encoding.columns], cells, np.nan)


def _is_linear(predictor: Predictor) -> bool:
    """Whether the mean is the features times the weights, and no more."""
    model = predictor.model
    if type(predictor) is not Predictor or type(model) is not LinearModel:
        return False
    if predictor.target.links or predictor.correction or model.design.terms is None:
        return False
    return model.design.basis.degree == 1 and len(model.posterior.offset) == len(
        predictor.encoding.features
    )


def _training_means(predictor: Predictor, estimates: Array) -> Array:
    """The features' means, exact wherever the encoding knows them."""
    means = estimates.copy()
    for column, places in zip(predictor.encoding.columns, predictor.encoding.places, strict=True):
        if isinstance(column, TextColumn):
            if len(places) and not column.summarised:
                means[places] = column.encode(np.array([np.nan]))[0]
            continue
        means[places[0]] = column.mean
        if column.gaps:
            means[places[-1]] = column.gaps / (column.gaps + column.count)
    return means


def _mention_made_columns(steps: list[Any], names: list[str]) -> None:
    given = set(given_names(steps))
    if given and (made := [name for name in names if name not in given]):
        log.info(
            "The pipeline's steps made %s, which cannot be traced to one of your columns. Give "
            "background= some training rows to explain by your own columns.",
            quoted(made, 3),
        )
