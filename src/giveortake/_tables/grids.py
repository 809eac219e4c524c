"""Maps of a plate, a grid for each variable, as one row for each well."""

from __future__ import annotations

from string import ascii_uppercase
from typing import NamedTuple

from giveortake._tables.shape import Row, is_word

_LETTERS = [*ascii_uppercase, *("A" + letter for letter in ascii_uppercase)]


class Grid(NamedTuple):
    name: str
    wells: dict[tuple[int, int], tuple[int, str]]
    """By the places of its letter and its column: a well's row in the file, and its cell."""


def find_grids(rows: list[Row]) -> list[Grid]:
    """Blocks with 1, 2, … over them and A, B, … beside them, if each has a name of its own."""
    grids = []
    for top, (_, cells) in enumerate(rows[:-2]):
        for left in (at for at, cell in enumerate(cells[1:]) if cell.strip() in ("1", "01")):
            height = _run(
                [_cell(row, left).upper() for _, row in rows[top + 1 : top + 53]], _LETTERS
            )
            counted = [cell.strip().lstrip("0") for cell in cells[left + 1 :]]
            width = _run(counted, [str(n + 1) for n in range(len(counted))]) if height > 1 else 0
            if width < 2:
                continue
            wells = {
                (i, j): (rows[top + 1 + i][0], _cell(rows[top + 1 + i][1], left + 1 + j))
                for i in range(height)
                for j in range(width)
            }
            above = rows[top - 1][1][left : left + width + 1] if top else []
            titles = [cell.strip() for cell in above if cell.strip()]
            names = [cells[left].strip(), *(titles if len(titles) == 1 else [])]
            name = next((own for own in names if is_word(own) and any(map(str.isalpha, own))), "")
            grids.append(Grid(name.rstrip(":"), wells))
    return grids if len({grid.name for grid in grids} - {""}) == len(grids) else []


def as_wells(rows: list[Row], notes: list[str]) -> list[Row]:
    """A header, and the wells that hold anything. Each has its row's number in the last grid."""
    if not (grids := find_grids(rows)):
        raise ValueError("Each grid of a plate needs a name of its own, in its corner or over it.")
    notes.append(
        f"{len(grids)} grids of a plate as a row for each well (all outside them left out)"
    )
    table = [(1, ["well", *(grid.name for grid in grids)])]
    numbers = {place: number for grid in grids for place, (number, _) in grid.wells.items()}
    for (i, j), number in sorted(numbers.items()):
        cells = [grid.wells.get((i, j), (0, ""))[1] for grid in grids]
        if any(cells):
            table.append((number, [f"{_LETTERS[i]}{j + 1}", *cells]))
    return table


def _cell(cells: list[str], at: int) -> str:
    return cells[at].strip() if at < len(cells) else ""


def _run(cells: list[str], expected: list[str]) -> int:
    """How many cells are as expected, from the first on."""
    pairs = list(zip(cells, expected, strict=False))
    return next((at for at, (cell, own) in enumerate(pairs) if cell != own), len(pairs))
