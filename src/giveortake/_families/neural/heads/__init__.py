"""What a network predicts. A new head is one module that defines `HEAD`, and its name here.

The command line reads the names, so this module imports nothing that takes time.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from giveortake._families.neural.heads.head import Head

HEADS = ("point", "gaussian", "evidential", "mixture")


@cache
def head_named(name: str) -> Head:
    if name not in HEADS:  # the name may come from a model file
        raise ValueError(f"there is no head named {name!r}")
    return import_module(f"{__name__}.{name}").HEAD
