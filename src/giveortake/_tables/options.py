"""What a user can say about a table file. Whatever is left at None is inferred."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from giveortake._core.messages import check_choice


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

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (".", ",", None))
        check_choice("date_order", self.date_order, ("dmy", "mdy", None))
        check_choice("total_row", self.total_row, ("drop", "keep", None))
        if self.header_row is not None and self.header_row < 0:
            raise ValueError("header_row counts from 1; 0 means that there is no header.")
        for name in ("missing", "text", "numbers"):
            object.__setattr__(self, name, as_list(getattr(self, name)))


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
