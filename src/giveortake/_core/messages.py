"""How the library talks to its user: notices, progress, and names inside errors."""

from __future__ import annotations

import difflib
import logging
import math
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Listener = Callable[[str, float | None], None]

# Full-width letters, as East Asian keyboards type them. NFKC would also make x² equal to x2.
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
# The notes of each fit that is under way, and whether they take lines that count rows from zero.
_notes: ContextVar[tuple[tuple[list[str], bool], ...]] = ContextVar("notes", default=())
_speaker: ContextVar[str] = ContextVar("speaker", default="")


class _Notices(logging.LoggerAdapter):
    """A logger whose lines also become the notes of a model that is being fitted."""

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        """A line that names rows `by_position` is one that a job words again, in a file's terms."""
        by_position = options.get("by_position", False)
        text = str(msg) % args if args else str(msg)
        if _notes.get() and text in _notes.get()[-1][0]:
            return  # a fit that starts again says nothing twice
        note(text, by_position)
        # Notices about the inputs are the same for every target.
        own = level >= logging.WARNING or "target" in text.lower()
        if own and not text.startswith("Column "):
            text = _speaker.get() + text
        self.logger.log(level, "%s", text, extra={"by_position": by_position})


log = _Notices(logging.getLogger("giveortake"))
"""Choices made for the user. One that drops a row or a column, or decides an answer, is logged as
a warning, which plain Python shows. `warnings.warn` is kept for results to distrust."""


def note(text: str, by_position: bool = False) -> None:
    """Keep a line with the model that is being fitted, and with any that it is a part of."""
    for notes, takes_positions in _notes.get():
        if text not in notes and (takes_positions or not by_position):
            notes.append(text)


def caution(text: str, stacklevel: int = 1) -> None:
    """Warn that a fit is to be distrusted, and keep that with it."""
    note(text)
    warnings.warn(text, stacklevel=stacklevel + 1)


@contextmanager
def noting(earlier: Iterable[str] = (), positions: bool = True) -> Iterator[list[str]]:
    """Collect the notes of a fit."""
    notes = list(earlier)
    token = _notes.set((*_notes.get(), (notes, positions)))
    try:
        yield notes
    finally:
        _notes.reset(token)


@contextmanager
def speaking_of(prefix: str) -> Iterator[None]:
    """Put a prefix on the notices that concern one target of several."""
    token = _speaker.set(prefix)
    try:
        yield
    finally:
        _speaker.reset(token)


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


def number(value: float, digits: int = 3) -> str:
    """A few significant digits, without an exponent at everyday sizes."""
    if math.isfinite(value) and 10**digits <= abs(value) + 0.5 < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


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
