"""The model file: a tree of plain records, kept as JSON beside its arrays in safetensors."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from giveortake._core.atomic import atomic_write
from giveortake._core.types import Array, FilePath

FORMAT_VERSION = 1


def write(model: object, path: FilePath) -> None:
    arrays: dict[str, Array] = {}
    tree = json.dumps(_pack(model, arrays))
    metadata = {
        "giveortake": str(FORMAT_VERSION),
        "written_by": version("giveortake"),
        "model": tree,
        "sha256": _digest(tree, arrays),
    }
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


def read(path: FilePath, classes: Mapping[str, Any]) -> Any:
    """Rebuild the tree in a file, from no other classes than those given."""
    with open(path, "rb") as file:
        start = file.read(9)
        try:
            with safetensors.safe_open(Path(path), "numpy") as opened:
                metadata = opened.metadata() or {}
                ours = "giveortake" in metadata
                arrays = {key: opened.get_tensor(key) for key in opened.keys() if ours}  # noqa: SIM118
        except (safetensors.SafetensorError, TypeError) as error:
            if len(start) < 9 or (start[8:] == b"{" and start[4:8] == bytes(4)):
                raise ValueError(f"{path} is truncated or damaged ({error}).") from None
            ours = False
    if not ours:
        raise ValueError(f"{path} is not a giveortake model file.")
    found = metadata["giveortake"]
    if found.isdecimal() and int(found) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format {found}, and this giveortake reads up to "
            f"{FORMAT_VERSION}. Upgrade giveortake to open it."
        )
    tree = metadata.get("model", "")
    if found != str(FORMAT_VERSION) or metadata.get("sha256") != _digest(tree, arrays):
        raise ValueError(f"{path} is damaged: its metadata does not match its arrays.")
    try:
        return _unpack(json.loads(tree), arrays, classes)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: its metadata is not a model ({error!r}).") from None


def _digest(tree: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(tree.encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _pack(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OU":
            return {"objects": _pack(value.tolist(), arrays)}
        arrays[key := str(len(arrays))] = np.asarray(value, order="C")
        return {"array": key}
    if isinstance(value, list | range):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": {key: _pack(item, arrays) for key, item in value.items()}}
    kind = type(value)
    if kind is FrozenEstimator:
        return {"frozen": _pack(value.estimator, arrays)}
    if not kind.__module__.startswith("giveortake."):
        raise ValueError(
            f"A model that holds a {kind.__name__} cannot be saved: a model file holds no code, "
            "so it takes only giveortake's own estimators and bases."
        )
    if dataclasses.is_dataclass(value):
        state = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        state = value._saved_state() if hasattr(value, "_saved_state") else vars(value)
    return {"class": kind.__name__, "state": _pack(state, arrays)["dict"]}


def _unpack(node: Any, arrays: dict[str, Array], classes: Mapping[str, Any]) -> Any:
    def unpack(child: Any) -> Any:
        return _unpack(child, arrays, classes)

    match node:
        case list():
            return [unpack(item) for item in node]
        case {"array": key}:
            return arrays.pop(key)
        case {"objects": items}:
            return np.array(unpack(items), dtype=object)
        case {"frozen": inner}:
            return FrozenEstimator(unpack(inner))
        case {"tuple": items}:
            return tuple(unpack(items))
        case {"dict": items}:
            return {key: unpack(item) for key, item in items.items()}
        case {"class": name, "state": state}:
            kind, state = classes[name], unpack({"dict": state})
            if not issubclass(kind, BaseEstimator):
                return kind(**state)
            # Options that a later release adds keep their defaults.
            estimator = kind(**{key: state[key] for key in kind._get_param_names() if key in state})
            vars(estimator).update(state)
            return estimator
        case dict():
            raise TypeError("unknown kind of record")
    return node
