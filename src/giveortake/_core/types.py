"""Type aliases."""

from __future__ import annotations

from os import PathLike
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
FilePath: TypeAlias = str | PathLike[str]
Splits: TypeAlias = list[tuple[Array, Array]]
"""(training rows, held-out rows) of each split."""
