"""Fields that are worked out when they are first read.

A line or a curve is often fitted only for its parameters, or only to predict. Saving reads every
field, so a model file holds the results and not the means to work them out again.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """An attribute that may be set to a `functools.partial` in place of its value."""

    def __init__(self, optional: bool = False) -> None:
        """An `optional` field of a dataclass is None by default."""
        self.optional = optional

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None and self.optional:
            return cast(Value, None)
        if instance is None or self.name not in vars(instance):
            raise AttributeError(self.name)
        value = vars(instance)[self.name]
        if isinstance(value, partial):
            value = vars(instance)[self.name] = value()
        return value

    def __set__(self, instance: Any, value: Value | partial[Any]) -> None:
        vars(instance)[self.name] = value

    def __delete__(self, instance: Any) -> None:
        del vars(instance)[self.name]


def is_pending(instance: Any, name: str) -> bool:
    """Whether nobody has read that field yet."""
    return isinstance(vars(instance).get(name), partial)
