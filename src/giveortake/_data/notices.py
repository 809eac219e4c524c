"""What a user should hear about their columns."""

from __future__ import annotations

import re

import numpy as np
from scipy import stats

from giveortake._core.messages import log
from giveortake._core.types import Array
from giveortake._data.cells import as_labels
from giveortake._data.columns import NumberColumn, TextColumn, name_of_day
from giveortake._data.encoding import Encoding
from giveortake._data.sampling import even_sample
from giveortake._data.table import Table

_DECIMAL = re.compile(r"-?\d*\.\d+")
_SUBJECT_NAME = re.compile(
    r"(?i:(^|[\W_])(id|subj|subject|patient|participant|person|individual|donor|animal|mouse|rat|"
    r"chick|plant|specimen|plate|batch)([\W_]*(no|nr|number|code|name))?$)|[a-z]I[dD]$"
)
_SERIAL_LABEL = re.compile(r"\D{1,12}\d+")
# With fewer levels a column is more likely a treatment, and a flag for each serves it well.
_LEAST_SUBJECTS = 5
# Numbers look like codes from so many values, if their means vary so many times as much as chance
# allows, and neighbours differ by this share of what any two do.
_JUDGED_ROWS, _LEAST_CODES, _DIFFERENT, _UNRELATED = 20_000, 10, 3.0, 0.55


def announce(encoding: Encoding) -> None:
    """Say which columns are left out, and which text looks like misread numbers."""
    for column in encoding.columns:
        if column.ignored and "identifier" in column.describe():
            remedy = (
                "--features" if isinstance(column, TextColumn) else "Another name, or --features,"
            )
            log.warning("Column %r is %s. %s keeps it.", column.name, column.describe(), remedy)
        elif column.ignored:
            log.warning("Column %r is %s.", column.name, column.describe())
        if isinstance(column, NumberColumn) and column.month_days:
            days = ", ".join(map(name_of_day, column.month_days))
            log.info("In %r, these stand out and get effects of their own: %s.", column.name, days)
        if isinstance(column, TextColumn) and len(column.levels) > 10:
            decimals = [bool(_DECIMAL.fullmatch(level or "")) for level in column.levels[:1000]]
            if np.mean(decimals) > 0.5:
                log.warning("Column %r is text, though it looks like numbers.", column.name)


def names_subjects(name: str) -> bool:
    return bool(_SUBJECT_NAME.search(name))


def hint_at_subjects(table: Table) -> None:
    """Name the first column whose labels recur and whose name or labels suggest subjects."""
    for name, kind, data in zip(table.names, table.kinds, table.columns, strict=True):
        telling = names_subjects(name)
        if kind != "text" and not (telling and kind == "number" and np.all(data % 1 == 0)):
            continue
        levels = [level for level in as_labels(kind, data).levels if level is not None]
        if not _LEAST_SUBJECTS <= len(levels) <= table.n_rows / 2:
            continue
        serial = len(levels) >= 2 * _LEAST_SUBJECTS and all(map(_SERIAL_LABEL.fullmatch, levels))
        if telling or serial:
            log.info(
                "Column %r looks like %d subjects, each measured several times. Their rows are "
                "not independent: name it with --group, or with --random for the linear model.",
                name,
                len(levels),
            )
            return


def hint_at_codes(table: Table, y: Array) -> None:
    """Name the columns of whole numbers that recur and differ in their targets, but whose
    neighbours are no more alike than any two."""
    rows = even_sample(len(y), _JUDGED_ROWS)
    ranked = stats.rankdata(y[rows])
    for name, kind, data in zip(table.names, table.kinds, table.columns, strict=True):
        if kind != "number" or names_subjects(name) or np.any(data[rows[:50]] % 1 > 0):
            continue
        known = ~np.isnan(data[rows])
        values, codes, counts = np.unique(
            data[rows][known], return_inverse=True, return_counts=True
        )
        if not _LEAST_CODES <= len(values) <= len(codes) / 4 or np.any(values % 1):
            continue
        means = np.bincount(codes, ranked[known]) / counts
        between = counts @ (means - ranked[known].mean()) ** 2 / (len(values) - 1)
        within = np.sum((ranked[known] - means[codes]) ** 2) / (len(codes) - len(values))
        pairs = 1 / (1 / counts[1:] + 1 / counts[:-1])
        if (
            between > _DIFFERENT * within
            and np.mean(pairs * np.diff(means) ** 2) > _UNRELATED * between
        ):
            log.info(
                "Column %r looks like %d codes, as neighbouring numbers have unlike targets. "
                "--text reads them as labels.",
                name,
                len(values),
            )
