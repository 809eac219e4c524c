"""The questions that run backwards, from a reading to the input behind it."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from giveortake._core.messages import find_column, fold, quoted
from giveortake._core.types import Array
from giveortake._data.cells import unmasked
from giveortake._data.columns import NumberColumn
from giveortake._data.encoding import Encoding
from giveortake._data.rows import censoring_for, numbers_for
from giveortake._data.table import Table, as_table
from giveortake._predictor.band import Band
from giveortake._predictor.detection import find_limits
from giveortake._predictor.inverse import Samples, invert
from giveortake._predictor.predictor import Predictor
from giveortake.distributions._base import check_coverage

_UNLIKE = "the other inputs are unlike the standards"


class Invertible:
    """`invert` and `detection_limits`, for an estimator that holds a predictor."""

    def invert(
        self,
        y: ArrayLike,
        coverage: float = 0.9,
        replicates: ArrayLike = 1,
        *,
        X: Any = None,
        unknown: str | int | None = None,
        censored: ArrayLike | None = None,
        alpha: float | None = 0.05,
        extrapolate: bool = False,
    ) -> pl.DataFrame:
        """The input behind each reading, such as the concentration behind an absorbance.

        The interval holds every input whose prediction band holds the reading.

        Parameters
        ----------
        y : number or array-like of shape (n,)
        coverage : float, default 0.9
        replicates : int or array-like of shape (n,), default 1
            Each y is the mean of so many readings.
        X : frame or dict, optional
            The other inputs, if the model has several: one row for all readings, or one for each.
        unknown : str or int, optional
            The input to solve for. By default, the one column of numbers that `X` lacks.
        censored : array-like of shape (n,), optional
            −1 where the reading is known only to lie below y, and +1 above.
        alpha : float or None, default 0.05
            Results under the `detection_limits` at this level get a note. None turns that off.
        extrapolate : bool, default False
            Give an estimate outside the standards too. It keeps its note.

        Returns
        -------
        polars.DataFrame
            estimate, lower, upper and note. The estimate is null, and the note says why, for a
            reading outside the standards, past a plateau, or with more than one solution. An open
            side of an interval is infinite, and both ends are null if no input fits the reading.

        Examples
        --------
        >>> import giveortake as gt
        >>> model = gt.BayesianLinearRegressor(prior_precision=0)
        >>> model = model.fit([[0], [10], [20], [30], [40]], [0.1, 20.3, 39.8, 60.1, 79.9])
        >>> found = model.invert([50, 120])
        >>> found["estimate"].round(1).to_list(), found["note"].to_list()
        ([25.0, None], [None, 'above the standards'])
        """
        check_coverage(coverage)
        if alpha is not None:
            _check_risk("alpha", alpha)
        values = np.atleast_1d(unmasked(y))
        values = values[:, 0] if values.shape[1:] == (1,) else values
        values = numbers_for("y", values, len(values), allow_gaps=True)
        band, cells = self._band(X, unknown)
        if len(cells) not in (1, len(values)):
            raise ValueError(f"There are {len(values)} readings, but X has {len(cells)} rows.")
        cells = np.broadcast_to(cells, (len(values), cells.shape[1])).copy()
        flags = censoring_for(censored, len(values))
        flags = np.zeros(len(values), np.int8) if flags is None else flags
        samples = Samples(values, _replicates(replicates, len(values)), flags, cells)
        found = invert(band, samples, coverage, alpha)
        solved = found.trouble == ""
        cells[:, band.index] = np.where(solved, found.estimate, band.column.mean)
        unlike = np.where(solved & self._inverted().is_extrapolating(cells), _UNLIKE, "")
        notes = zip(found.trouble, found.limit, unlike, strict=True)
        figures = {
            "estimate": np.where(solved | extrapolate, found.estimate, np.nan),
            "lower": found.lower,
            "upper": found.upper,
        }
        columns = [pl.Series(name, column, nan_to_null=True) for name, column in figures.items()]
        joined = ["; ".join(filter(None, own)) or None for own in notes]
        return pl.DataFrame([*columns, pl.Series("note", joined, pl.String)])

    def detection_limits(
        self,
        alpha: float = 0.05,
        *,
        beta: float | None = None,
        replicates: int = 1,
        X: Any = None,
        unknown: str | int | None = None,
    ) -> dict[str, float]:
        """The least amounts that the calibration can tell from a blank, and can measure.

        They are those of ISO 11843-2 and DIN 32645, in the units of the input, whose zero is the
        blank. A limit that no amount among the standards reaches is infinite, with a warning.

        Parameters
        ----------
        alpha : float, default 0.05
            The chance that a blank gives a result above the decision limit.
        beta : float, optional
            The chance of missing an amount at the detection limit. By default, `alpha`.
        replicates : int, default 1
            How many readings of a sample will be averaged.
        X, unknown
            As for `invert`, with one row.

        Returns
        -------
        dict
            "decision", "detection" and "quantification". At the last, the interval that holds
            1 − alpha reaches a third of the amount to each side.

        Examples
        --------
        >>> import giveortake as gt
        >>> model = gt.BayesianLinearRegressor(prior_precision=0)
        >>> model = model.fit([[0], [10], [20], [30], [40]], [0.1, 20.3, 39.8, 60.1, 79.9])
        >>> round(model.detection_limits()["detection"], 2)
        0.59
        """
        beta = alpha if beta is None else beta
        _check_risk("alpha", alpha)
        _check_risk("beta", beta)
        band, cells = self._band(X, unknown)
        if len(cells) != 1:
            raise ValueError(
                f"Limits hold for one setting of the other inputs; X has {len(cells)}."
            )
        name, low = band.column.name, band.column.low
        if low < 0:
            raise ValueError(
                f"Limits need an amount that starts at 0, but {name!r} goes to {low:g}."
            )
        found = find_limits(band, cells, _replicates(replicates, 1), alpha, beta)
        if np.isnan(found.critical[0]):
            raise ValueError(
                f"Limits need the signal of a blank, but it is undefined at {name} = 0."
            )
        limits = {
            "decision": float(found.decision[0]),
            "detection": float(found.detection[0]),
            "quantification": float(found.quantification[0]),
        }
        if not band.has_blank:
            warnings.warn(
                f"The standards start at {low:g}, far from a blank: the limits are extrapolated.",
                stacklevel=2,
            )
        if missed := [key for key, limit in limits.items() if np.isinf(limit)]:
            warnings.warn(
                f"No amount among the standards reaches the {missed[0]} limit.", stacklevel=2
            )
        return limits

    def _inverted(self) -> Predictor:
        from giveortake._estimators.base import predictor_of

        return predictor_of(self)

    def _domain(self) -> Callable[[Array], Array] | None:
        """Which rows of cells the model has an answer for, unless it has one for all."""
        return None

    def _band(self, X: Any, unknown: str | int | None) -> tuple[Band, Array]:
        """The band along the unknown input, and the cells of the others."""
        predictor = self._inverted()
        encoding = predictor.encoding
        table = None if X is None else as_table(X, min_rows=0, infer=False)
        index = unknown_input(encoding, unknown, table.names if table and table.named else [])
        column = encoding.columns[index]
        assert isinstance(column, NumberColumn)
        band = Band(predictor.dist, index, column, self._domain())
        if table is not None:
            cells = predictor.read(_completed(table, encoding, index))
            cells = cells.copy()
            cells[:, index] = 0.0
            return band, cells
        if others := [name for name in needed_inputs(encoding) if name != column.name]:
            raise ValueError(
                f"To solve for {column.name!r}, give the other inputs as X: {quoted(others)}."
            )
        return band, np.full((1, len(encoding.columns)), np.nan)


def needed_inputs(encoding: Encoding) -> list[str]:
    return [column.name for column in encoding.columns if not (column.ignored or column.grouping)]


def unknown_input(encoding: Encoding, unknown: str | int | None, given: list[str]) -> int:
    """The position of the input to solve for. `given` names the columns that are supplied."""
    names = encoding.names
    usable = [
        column.name
        for column in encoding.numbers
        if column.kind == "number" and not column.ignored and column.low < column.high
    ]
    if not usable:
        raise ValueError(
            "There is nothing to solve for: no input of the model is a varying number."
        )
    if unknown is None:
        supplied = set(map(fold, given))
        absent = usable if len(usable) == 1 else [n for n in usable if fold(n) not in supplied]
        if len(absent) != 1:
            raise ValueError(f"Name the input to solve for as unknown: one of {quoted(usable)}.")
        return names.index(absent[0])
    if isinstance(unknown, str):
        unknown = names.index(find_column(unknown, names))
    if not (0 <= unknown < len(names) and names[unknown] in usable):
        raise ValueError(f"unknown must be an input that is a varying number: {quoted(usable)}.")
    return unknown


def _completed(table: Table, encoding: Encoding, index: int) -> Table:
    """The table with a column for the unknown input, in place of any that it has."""
    name, zeros = encoding.names[index], np.zeros(table.n_rows)
    entries = list(zip(table.names, table.kinds, table.columns, strict=True))
    by_name = table.named and (encoding.named or set(table.names) <= set(encoding.names))
    if by_name:
        entries = [entry for entry in entries if fold(entry[0]) != fold(name)]
    elif len(entries) == len(encoding.columns):
        del entries[index]
    entries.insert(index, (name, "number", zeros))
    if by_name and not encoding.named:
        entries.sort(key=lambda entry: encoding.names.index(entry[0]))
    names, kinds, columns = map(list, zip(*entries, strict=True))
    return Table(names, kinds, columns, table.n_rows, by_name)


def _replicates(given: ArrayLike, n_readings: int) -> Array:
    counts = numbers_for("replicates", given, n_readings)
    if np.any(bad := (counts < 1) | (counts % 1 != 0)):
        raise ValueError(f"replicates must be whole numbers from 1; got {counts[bad][0]:g}.")
    return counts


def _check_risk(name: str, risk: float) -> None:
    if not 0 < risk < 0.5:
        raise ValueError(f"{name} must lie between 0 and 0.5, as 0.05 does; got {risk}.")
