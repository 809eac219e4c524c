"""Sizes past which a request is refused, before the memory for it is taken."""

from __future__ import annotations

COLUMNS = 10_000
LEVELS = 100_000
BASIS_COLUMNS = 10_000
FORMULA_TERMS = 2_000
COMPARISONS = 5_000
GRID_POINTS = 1_000_000
UNPACKED_BYTES = 2 * 1024**3
PACKING_RATIO = 250
LINE_CHARACTERS = 16 * 1024**2
TEXT_CHARACTERS = 1_000_000
SHEET_CELLS = 100_000_000
HEADER_BYTES = 100_000_000
"""Of a model file: safetensors reads no more."""


def check_limit(what: str, size: int, limit: int, advice: str = "") -> None:
    if size > limit:
        raise ValueError(f"Too many {what}: {size:,}, and the limit is {limit:,}. {advice}".strip())
