"""The files that a name stands for."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".gz", ".parquet", ".pq", ".xlsx", ".xls", ".ods"}


class File(NamedTuple):
    path: Path
    label: str
    """What to call it in messages."""
    partition: dict[str, str]
    """Columns that folders such as region=north hold in place of the file."""


def find_files(source: str, owner: object) -> list[File]:
    """A pipe can be read only once, so it is copied to a file that lives as long as `owner`."""
    path = Path(source)
    if source == "-" or (path.exists() and not (path.is_file() or path.is_dir())):
        with tempfile.NamedTemporaryFile(delete=False) as spool:
            weakref.finalize(owner, os.unlink, spool.name)
            if source == "-":
                shutil.copyfileobj(sys.stdin.buffer, spool)
            else:
                with path.open("rb") as pipe:
                    shutil.copyfileobj(pipe, spool)
        return [File(Path(spool.name), "standard input" if source == "-" else source, {})]
    depth = len(path.parts)
    if path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in _SUFFIXES
            and not any(part.startswith((".", "_", "~$")) for part in file.parts[depth:])
        ]
    elif path.exists() or not glob.has_magic(source):
        return [File(path, source, {})]
    else:
        found = [Path(name) for name in glob.glob(source, recursive=True)]
        depth = next(at for at, part in enumerate(path.parts) if glob.has_magic(part))
    files = sorted(filter(Path.is_file, found), key=lambda file: (_by_number(file), file))
    return [File(file, str(file), _partition(file.parts[depth:-1])) for file in files]


def _by_number(file: Path) -> list[str]:
    """A key that puts part.2 before part.10."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), part) for part in file.parts]


def _partition(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in pairs
    }
