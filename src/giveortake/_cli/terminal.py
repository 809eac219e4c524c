"""Progress, notices and errors on standard error, and results on standard output."""

from __future__ import annotations

import errno
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from giveortake._core.messages import listening, log

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object) -> Text:
    """Text that is neither markup nor terminal codes, and that the terminal can encode."""
    escaped = _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return Text(escaped.encode(encoding, "backslashreplace").decode(encoding))


def say(text: str) -> None:
    Console().print(plain(text), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(plain(heading), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    Console(width=None if sys.stdout.isatty() else 200).print(table, "")


def is_closed_pipe(error: Exception) -> bool:
    """Windows reports one as an invalid argument. For a bad path it also names the file."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


@contextmanager
def running(show_progress: bool = True) -> Iterator[None]:
    """Run a command: show its progress and notices, and turn a mistake into one message."""
    console, said = Console(stderr=True, soft_wrap=True), set()

    def tell(text: str) -> None:
        if text not in said:
            said.add(text)
            console.print(plain(text))

    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # The command names such rows itself, as their file numbers them.
            if not getattr(record, "by_position", False):
                tell(record.getMessage())

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    hidden = not (show_progress and console.is_terminal)
    bar = Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False)
    task, handler, level = bar.add_task("Starting", total=None), Notices(), log.logger.level

    def advance(stage: str, fraction: float | None) -> None:
        bar.tasks[0].total = None if fraction is None else 1.001  # never "finished": keep the clock
        bar.update(task, description=stage, completed=fraction or 0)

    log.logger.addHandler(handler)
    log.setLevel(logging.INFO)
    # A polite kill cleans up scratch files just as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with bar, listening(advance), warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("ignore", DeprecationWarning)  # some libraries' are both
            warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
            yield
    except KeyboardInterrupt:
        tell("Interrupted. No partial file was left.")
        raise typer.Exit(130) from None
    except (ValueError, OSError, ImportError, MemoryError) as error:
        if is_closed_pipe(error):  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
        named = isinstance(error, OSError) and error.filename
        tell(f"Error: {error.filename}: {error.strerror}." if named else f"Error: {error}")  # type: ignore[union-attr]
        raise typer.Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
        log.logger.removeHandler(handler)
        log.setLevel(level)
