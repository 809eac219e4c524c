"""Writing a file so that it is either whole or untouched."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from giveortake._core.types import FilePath


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a scratch file that replaces `path` only if the block ends without an error."""
    target = Path(path).resolve()
    scratch = target.with_name(f".giveortake-{secrets.token_hex(6)}.part")
    try:
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            with target.open("wb") as file:
                yield file
            return
        with scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
    except OSError as error:
        if error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        if scratch.exists():
            scratch.unlink()
