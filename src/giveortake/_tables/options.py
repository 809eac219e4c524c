"""What a user can say about a table file. Whatever is left at None is inferred."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from giveortake._core.messages import check_choice

_OF_TEXT = ("encoding", "separator")
_OF_LAYOUT = ("header_row", "last_row", "units_row", "total_row", "comment")
_NOT_FOR = {"text": ("sheet",), "excel": _OF_TEXT, "parquet": ("sheet", *_OF_TEXT, *_OF_LAYOUT)}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    units_row: bool | None = None
    total_row: str | None = None
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    numbers: Sequence[str] = ()
    keep_case: bool = False
    detection_limit: float | str | Mapping[str, float] | Sequence[float | str] | None = None
    last_row: int | None = None
    comment: str | None = None
    fill: bool = True
    starred: str | None = None
    first_year: int | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (".", ",", None))
        check_choice("date_order", self.date_order, ("dmy", "mdy", "ymd", None))
        check_choice("starred", self.starred, ("drop", "keep", None))
        check_choice("total_row", self.total_row, ("drop", "keep", None))
        if self.header_row is not None and self.header_row < 0:
            raise ValueError("header_row counts from 1; 0 means that there is no header.")
        if self.last_row is not None and self.last_row < max(self.header_row or 0, 1):
            raise ValueError("last_row counts from 1, and cannot lie above the header.")
        if self.first_year is not None and not 1000 <= self.first_year <= 9000:
            raise ValueError(f"first_year needs four digits, as 1950 has; got {self.first_year}.")
        for name in ("missing", "text", "numbers"):
            object.__setattr__(self, name, as_list(getattr(self, name)))

    @property
    def comment_mark(self) -> str:
        return "#" if self.comment is None else self.comment

    def unused_for(self, form: str) -> list[str]:
        """A note on the given options that mean nothing for "text", "excel" or "parquet"."""
        given = [name for name in _NOT_FOR[form] if getattr(self, name) is not None]
        flags = ", ".join("--" + name.replace("_", "-") for name in given)
        return [f"no use for {flags} in such a file"] if given else []

    def detection_limits(self) -> dict[str | None, float]:
        """By column, after the limit for all columns, which is under None."""
        given = self.detection_limit
        if isinstance(given, Mapping):
            given = [f"{name}={limit}" for name, limit in given.items()]
        elif not isinstance(given, list | tuple):
            given = [] if given is None else [str(given)]
        found: dict[str | None, float] = {}
        for entry in map(str, given):
            name, _, number = entry.rpartition("=")
            try:
                limit = float(number.replace(",", "."))
            except ValueError:
                limit = math.nan
            if not math.isfinite(limit):
                raise ValueError(f"--detection-limit takes NUMBER or COLUMN=NUMBER; got {entry!r}.")
            if found.setdefault(name or None, limit) != limit:
                raise ValueError(f"--detection-limit gives {name or 'all columns'} two limits.")
        return dict(sorted(found.items(), key=lambda item: item[0] is not None))


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
