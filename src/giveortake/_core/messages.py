"""How the library talks to its user: notices, progress, and names inside errors."""

from __future__ import annotations

import difflib
import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float | None], None]

log = logging.getLogger("giveortake")
"""Notices about choices made for the user. Warnings are kept for results to distrust."""

# Full-width letters, as East Asian keyboards type them. NFKC would also make x² equal to x2.
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


class RowError(ValueError):
    """An error about one row, which a job can name as its file does."""

    def __init__(self, template: str, row: int | str) -> None:
        super().__init__(template, row)
        self.template, self.row = template, row

    def __str__(self) -> str:
        return self.template.replace("{row}", str(self.row))


def progress(stage: str, fraction: float | None = None) -> None:
    """Tell the listener, if there is one, how far a stage has come."""
    if (listener := _listener.get()) is not None:
        listener(stage, fraction)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def fold(text: str) -> str:
    """The form in which two spellings of a name or a level are compared."""
    plain = " ".join(text.translate(_NARROW).split()).casefold().removesuffix(".")
    return unicodedata.normalize("NFC", plain)


def quoted(names: Iterable[object], most: int = 8) -> str:
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def find_column(name: str, names: list[str]) -> str:
    """The entry of `names` that `name` means, ignoring letter case and stray spaces."""
    if name in names:
        return name
    matches = [other for other in names if fold(other) == fold(name)]
    matches = matches or [other for other in names if _words(other) == _words(name)]
    if len(matches) == 1:
        return matches[0]
    close = matches or difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {quoted(names, 20)}."
    raise ValueError(f"There is no column {name!r}. {hint}")


def _words(name: str) -> list[str]:
    """A name without the underscores that stand for spaces, or the # that a header starts with."""
    return fold(name).removeprefix("# ").replace("_", " ").split()


def check_choice(option: str, value: object, choices: Iterable[object]) -> None:
    if value not in (choices := tuple(choices)):
        raise ValueError(f"{option} must be one of {quoted(choices)}; got {value!r}.")
