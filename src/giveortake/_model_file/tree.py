"""Records as a tree that JSON can hold, with their arrays set aside."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from giveortake._core.records import BY_CLASS, BY_TAG, Fields
from giveortake._core.types import Array
from giveortake._model_file.released import format_1, format_2

# Training rows stay out of the file, as do objects of other libraries that matter only to fit.
_KEPT_IF_PLAIN = ("held_out_", "held_out_known_", "cv", "random_state")


def pack(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OU":
            return {"objects": pack(value.tolist(), arrays)}
        key = str(len(arrays))
        arrays[key] = np.asarray(value, order="C")
        return {"array": key}
    if isinstance(value, list | range):
        return [pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": pack(list(value), arrays)}
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return {"pairs": pack(list(value.items()), arrays)}  # JSON would make text of the keys
    if isinstance(value, dict):
        return {"dict": {key: pack(item, arrays) for key, item in value.items()}}
    if type(value) is FrozenEstimator:
        return {"frozen": pack(value.estimator, arrays)}
    if type(value) not in BY_CLASS:
        raise ValueError(
            f"A model that holds a {type(value).__name__} cannot be saved: a model file holds no "
            "code, so it takes only giveortake's own estimators and bases."
        )
    kind = BY_CLASS[type(value)]
    fields = {name: pack(item, arrays) for name, item in fields_of(value).items()}
    return {"record": kind.tag, "version": kind.version, "fields": fields}


def fields_of(value: Any) -> Fields:
    """A dataclass's fields, less those that are empty by default and here too; or an estimator's
    options, public results and `_saved` attributes."""
    if dataclasses.is_dataclass(value):
        given = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {field.name: own for field, own in given if not _is_unset(field, own)}
    listed = getattr(value, "_saved", ())
    fields = {k: v for k, v in vars(value).items() if k in listed or not k.startswith("_")}
    for name in _KEPT_IF_PLAIN:
        if not isinstance(fields.get(name), int | np.integer | str | None):
            fields[name] = None
    return fields


def unpack(node: Any, arrays: dict[str, Array]) -> Any:
    def each(items: dict[str, Any]) -> Fields:
        return {key: unpack(item, arrays) for key, item in items.items()}

    match node:
        case list():
            return [unpack(item, arrays) for item in node]
        case {"array": key}:
            return arrays.pop(key)
        case {"objects": items}:
            return np.array(unpack(items, arrays), dtype=object)
        case {"frozen": inner}:
            return FrozenEstimator(unpack(inner, arrays))
        case {"tuple": items}:
            return tuple(unpack(items, arrays))
        case {"dict": items}:
            return each(items)
        case {"pairs": items}:
            return dict(unpack(items, arrays))
        case {"record": tag, "version": 1, "fields": fields} if tag in format_2.RETIRED:
            return format_2.RETIRED[tag](each(fields), build)
        case {"record": tag, "version": version, "fields": fields}:
            return build(tag, each(fields), version)
        case {"class": name, "state": state}:
            return format_1.migrate(name, each(state), build)
        case dict():
            raise TypeError("unknown kind of node")
    return node


def build(tag: str, fields: Fields, version: int = 1) -> Any:
    """Today's record, from its fields at some version."""
    kind: Any = BY_TAG[tag].kind
    fields = BY_TAG[tag].upgraded(fields, version)
    if dataclasses.is_dataclass(BY_TAG[tag].kind):
        return kind(**fields)
    # Options that a later release adds keep their defaults.
    estimator = kind(**{name: fields[name] for name in kind._get_param_names() if name in fields})
    vars(estimator).update(fields)
    return estimator


def _is_unset(field: dataclasses.Field[Any], value: Any) -> bool:
    plain = type(value) is type(field.default) and isinstance(value, int | str | None)
    return plain and not value and not field.default
