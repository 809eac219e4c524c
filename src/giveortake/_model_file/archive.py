"""The model file: a tree of tagged records, kept as JSON beside its arrays in safetensors."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.numpy

from giveortake._core import limits
from giveortake._core.atomic import atomic_write
from giveortake._core.types import Array, FilePath
from giveortake._model_file.tree import pack, unpack

FORMAT_VERSION = 2
_READABLE = [str(number) for number in range(1, FORMAT_VERSION + 1)]
_USUAL_OPENER = "giveortake.load"


def write(model: object, path: FilePath, opener: str = _USUAL_OPENER) -> None:
    """`opener` names the public function that reads such a file."""
    arrays: dict[str, Array] = {}
    tree = json.dumps(pack(model, arrays))
    metadata = {
        "giveortake": str(FORMAT_VERSION),
        "written_by": version("giveortake"),
        "opener": opener,
        "model": tree,
        "sha256": _digest(tree, arrays),
    }
    # The library would write the metadata in another order each time.
    packed = safetensors.numpy.save(arrays)
    start = 8 + int.from_bytes(packed[:8], "little")
    entries = {"__metadata__": metadata} | json.loads(packed[8:start])
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    remedy = "Leave out columns of very many long labels."
    limits.check_limit("bytes of names and labels", len(header), limits.HEADER_BYTES, remedy)
    with atomic_write(path) as file:
        file.writelines([len(header).to_bytes(8, "little"), header, memoryview(packed)[start:]])


def read(path: FilePath, opener: str = _USUAL_OPENER) -> Any:
    """Rebuild the tree in a file, from no other classes than the records imported so far."""
    metadata, arrays = _open(path)
    found = metadata["giveortake"]
    if found.isdecimal() and int(found) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format {found}, and this giveortake reads up to "
            f"{FORMAT_VERSION}. Upgrade giveortake to open it."
        )
    if (wanted := metadata.get("opener", _USUAL_OPENER)) != opener:
        raise ValueError(f"{path} is not a file for {opener}. It was saved for {wanted!r}.")
    tree = metadata.get("model", "")
    if found not in _READABLE or metadata.get("sha256") != _digest(tree, arrays):
        raise ValueError(f"{path} is damaged: its metadata does not match its arrays.")
    try:
        return unpack(json.loads(tree), arrays)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged, or from a newer giveortake: its metadata is not a model that "
            f"this one knows ({error!r})."
        ) from None


def _open(path: FilePath) -> tuple[dict[str, str], dict[str, Array]]:
    with open(path, "rb") as file:
        start = file.read(9)
    try:
        with safetensors.safe_open(Path(path), "numpy") as opened:
            metadata, names = opened.metadata() or {}, opened.keys()
            if "giveortake" in metadata:
                return metadata, {name: opened.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError) as error:
        # A safetensors file starts with the length of its header in eight bytes, then a brace.
        if len(start) < 9 or (start[8:] == b"{" and start[4:8] == bytes(4)):
            raise ValueError(f"{path} is truncated or damaged ({error}).") from None
    raise ValueError(f"{path} is not a giveortake model file.")


def _digest(tree: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(tree.encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
