"""Tagged records: the only things that a model file holds.

A record is a frozen dataclass, or an estimator that lists what it saves. Its tag and its version
are written to the file and its class name is not, so a class may be renamed or moved.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Fields = dict[str, Any]
Upgrade = Callable[[Fields], Fields]
Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class RecordType:
    tag: str
    kind: type
    upgrades: tuple[Upgrade, ...]
    """The first takes the fields of version 1 to those of version 2, and so on."""

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1

    def upgraded(self, fields: Fields, version: int) -> Fields:
        if not 1 <= version <= self.version:
            raise ValueError(f"the record {self.tag!r} has no version {version}")
        for upgrade in self.upgrades[version - 1 :]:
            fields = upgrade(fields)
        return fields


BY_TAG: dict[str, RecordType] = {}
BY_CLASS: dict[type, RecordType] = {}


def record(tag: str, *upgrades: Upgrade) -> Callable[[Class], Class]:
    """Let a class be saved under a tag that never changes.

    A new field needs only a default that predicts as before. Any other change of a released
    record needs one more upgrade.
    """

    def register(kind: Class) -> Class:
        BY_TAG[tag] = BY_CLASS[kind] = RecordType(tag, kind, upgrades)
        return kind

    return register
