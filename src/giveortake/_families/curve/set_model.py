"""Fitted curves of several levels or subjects."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from giveortake._core.records import record
from giveortake._core.types import Array
from giveortake._families.curve.draws import about
from giveortake._families.curve.model import CurveModel
from giveortake._families.family import Shared
from giveortake._families.mixed.model import Line, shared_with
from giveortake._inference.posterior import Effects, with_effects
from giveortake._model.groups import Members, places_of
from giveortake._model.likelihood import Likelihood, Predictive
from giveortake.distributions._base import concatenate


@record("curve set")
@dataclass(frozen=True)
class CurveSet:
    typical: list[CurveModel]
    """Each level's curve, for a subject with no effects."""
    root: Array
    """The common coordinates' loadings, on the last of the effects' draws."""
    effects: list[Effects]
    """The means of separate parameters are zero, as `typical` has them."""

    @property
    def likelihood(self) -> Likelihood:
        return self.typical[0].likelihood

    @property
    def random(self) -> list[Effects]:
        return [own for own in self.effects if not own.grouping.flat]

    def predict(self, features: Array) -> Predictive:
        return _in_order(
            [(rows, model.predict(features[rows])) for rows, model in self._each(features)]
        )

    def fitted(self, features: Array) -> Array:
        """Each row's own curve: for a new subject, the typical one. NaN where it is undefined."""
        values = np.empty(len(features))
        for rows, model in self._each(features):
            values[rows] = model.fitted(features[rows])
        return values

    def line(self, features: Array) -> Line:
        """A row without a label is of the typical subject, and the spread about it is noise."""
        each = [
            (rows, own.line(features[rows])) for rows, own in self._each(features, absent=False)
        ]
        order = np.argsort(np.concatenate([rows for rows, _ in each]))
        figures = np.hstack([np.array(line[:-1]) for _, line in each])[:, order]
        bent = (
            None
            if each[0][1].bent is None
            else _in_order([(rows, line.bent) for rows, line in each])
        )
        mean, variance, df, noise, noise_df = figures
        members = self._members(self._places(features), self._slopes(features))
        for own, (places, columns) in zip(self.effects, members, strict=True):
            absent = own.grouping.absent(features) & (places < 0)
            noise = noise + absent * np.sum((columns @ own.spread) ** 2, axis=1)
            noise_df = np.where(absent, np.minimum(noise_df, own.df), noise_df)
        return Line(mean, variance, df, noise, noise_df, bent)

    def shared(self, features: Array) -> Shared:
        """Rows move together as their tangents say."""
        slopes = self._slopes(features)
        members = self._members(self._places(features), slopes)
        return shared_with(slopes @ self.root, self.effects, members, features)

    def loadings(self, levels: Array, coordinates: Array) -> Array:
        """Of some levels' typical coordinates, on independent standard draws."""
        slopes = np.eye(len(self.root))[coordinates]
        places = [levels if own.grouping.flat else np.full(len(levels), -1) for own in self.effects]
        members = self._members(places, slopes)
        along = with_effects(np.zeros(len(levels)), slopes @ self.root, self.effects, members)[1]
        blocks, keys = [], None
        for own in (own for own in self.effects if own.chained):
            first, along = np.split(along, [own.grouping.width], axis=1)
            if (keys := levels if own.grouping.flat else keys) is not None:
                apart = keys[:, None] == np.unique(keys)
                blocks.append((apart[:, :, None] * first[:, None]).reshape(len(keys), -1))
                keys = None if own.grouping.parents is None else own.grouping.parents[keys]
        return np.hstack([*blocks, along])

    def own_values(self) -> Array:
        """Each subject's random parameters, in the order of the effects. NaN where a subject has
        several, as it belongs to no one level."""
        found, curve = [], self.typical[0].curve
        for at, own in enumerate(self.effects):
            levels, grouping = np.arange(len(own.mean)), own.grouping
            outer = self.effects[at + 1 : at + 2] if grouping.parents is not None else []
            points = np.array([model.point for model in self.typical])
            if outer and outer[0].grouping.flat and grouping.parents is not None:
                points = points[grouping.parents]
            else:
                points = np.where(np.ptp(points, axis=0) > 0, np.nan, points[0 * levels])
            points[:, grouping.slopes] += own.mean / grouping.scale
            with np.errstate(over="ignore"):
                found += [] if grouping.flat else list(curve.natural(points)[:, grouping.slopes].T)
        return np.concatenate(found)

    def _places(self, features: Array) -> list[Array]:
        places = places_of([own.grouping for own in self.effects], features)
        for own, found in zip(self.effects, places, strict=True):
            if own.grouping.flat and np.any(found < 0):
                raise ValueError(
                    f"Each {own.grouping.name!r} has a curve of its own, but some rows have none, "
                    "or one that the fit did not see."
                )
        return places

    def _members(self, places: list[Array], slopes: Array) -> list[Members]:
        """For weights on the coordinates."""
        groupings = [own.grouping for own in self.effects]
        pairs = zip(groupings, places, strict=True)
        return [Members(at, slopes[:, own.slopes] / own.scale) for own, at in pairs]

    def _slopes(self, features: Array) -> Array:
        slopes = np.empty((len(features), len(self.root)))
        for rows, model in self._each(features):
            with np.errstate(all="ignore"):
                tangents = model.curve.tangents(
                    model.point[None], features[rows][:, model.features]
                )
            slopes[rows] = tangents[0, :-1].T
        return slopes

    def _each(self, features: Array, absent: bool = True) -> Iterator[tuple[Array, CurveModel]]:
        """The rows of each combination of groups, with their curve. An `absent` label counts as a
        new subject's, or else as no subject's."""
        places = self._places(features)
        for at, own in enumerate(self.effects):
            places[at] = places[at] - (
                own.grouping.absent(features) & (places[at] < 0) & (not absent)
            )
        if not (places and len(features)):
            yield np.arange(len(features)), self._of([0] * len(places))
            return
        distinct, which = np.unique(np.column_stack(places), axis=0, return_inverse=True)
        order = np.argsort(which.ravel(), stable=True)
        for own, rows in zip(
            distinct, np.split(order, np.bincount(which.ravel()).cumsum()[:-1]), strict=True
        ):
            yield rows, self._of(own.tolist())

    def _of(self, places: list[int]) -> CurveModel:
        """A place of −1 is a new group, and one of −2 no group."""
        pairs = list(zip(self.effects, places, strict=True))
        model = self.typical[sum(place for own, place in pairs if own.grouping.flat)]
        if not self.random:
            return model
        size = len(self.root)
        members = self._members([np.full(size, max(place, -1)) for place in places], np.eye(size))
        point, along, fresh = with_effects(model.point, self.root, self.effects, members)
        fresh = [own for own, place in zip(fresh, places, strict=True) if place == -1]
        root = square_root(np.hstack([along, *fresh]))
        df = min([model.df, *(own.df for own, place in pairs if place < 0)])
        draws = None if model.draws is None else about(model.curve, point, root, df)
        return replace(model, point=point, root=root, df=df, draws=draws)


def square_root(loadings: Array) -> Array:
    """A triangle with the same covariance."""
    padded = np.vstack([loadings.T, np.zeros((len(loadings), len(loadings)))])
    return np.ascontiguousarray(np.asarray(np.linalg.qr(padded, "r")).T)


def _in_order(parts: list[tuple[Array, Any]]) -> Predictive:
    order = np.argsort(np.concatenate([rows for rows, _ in parts]))
    return concatenate([dist for _, dist in parts])[order]
