"""Numbers as people type them."""

from __future__ import annotations

import polars as pl

_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
_WORDS = ("na", "n/a", "n.a.", "nan", "null", "none", "<na>", "nat")
GAPS = frozenset(("", "-", "--", "–", "—", "?", ".", *_WORDS, *_ERRORS))
"""What stands for a gap in a column of numbers or dates, in lower case."""
FILLER = r"^[*\-–—_.?/]+$"
"""A run of marks such as *** or ---. Beside numbers it is a gap too."""
FOOTNOTES = r"[*#†‡§¶!?]{1,3}"
NO_RESULT = "#UNCOMPUTED"
"""What a sheet's formula without a stored value is read as."""

_MARKED = rf"^([^\p{{L}}]*\d(?:[eE][+\-]?\d+)?\.?) ?{FOOTNOTES}$"
_SPACES = "' \u00a0\u202f\u2009’"
_MANTISSA = r"^([<>≤≥]?\s*[+\-]?[\d.,]*\d)"
_EXPONENTS = (
    _MANTISSA + r"[dD]([+\-]\d{2,3})$",
    _MANTISSA + r"\s*[×xX*·]\s*10(\^[+\-]?\d+|[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+)$",
)


def _pattern(mark: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{',' if mark == '.' else '.'}{_SPACES}][0-9]{{3}})+"
    return (
        rf"^[+\-]?(?:(?:{grouped}|[0-9]+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+\-]?[0-9]+)?$"
    )


def is_gap(text: pl.Series, among_values: bool) -> pl.Series:
    """Fillers alone, or in several lengths, may be ratings, unless the column is known."""
    spelt, fillers = text.str.to_lowercase().is_in(list(GAPS)), text.str.contains(FILLER)
    if not (odd := fillers & ~spelt).any():
        return spelt
    lengths = text.filter(odd & text.str.contains("*", literal=True)).n_unique()
    are_gaps = among_values or (lengths < 2 and text.str.contains(r"\d").any())
    return spelt | fillers if are_gaps else spelt


def unmarked(text: pl.Series) -> pl.Series:
    return text.str.replace(_MARKED, "$1")


def is_starred(text: pl.Series) -> pl.Series:
    return (text.str.contains(_MARKED) & text.str.contains("*", literal=True)).fill_null(False)


def narrowed(text: pl.Series) -> pl.Series:
    """With the typographic minus, and the full-width digits of East Asian keyboards, as ASCII;
    and with the exponents of Fortran (1.5D+03) and of print (1.5×10⁻³) as 1.5e3."""
    text = text.str.replace_many(list("−０１２３４５６７８９．－＋％"), list("-0123456789.-+%"))
    for pattern in _EXPONENTS:
        if (matches := text.str.contains(pattern).fill_null(False)).any():
            plain = text.str.replace(pattern, "${1}e${2}")
            plain = plain.str.replace_many(list("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻^"), [*"0123456789+-", ""])
            text = plain.zip_with(matches, text)
    return text


def to_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Floats, with null for each cell that is no finite number under this decimal mark."""
    values = text.cast(pl.Float64, strict=False)
    if mark == "," or values.null_count() > text.null_count():
        plain = text.str.replace_all(f"[{',' if mark == '.' else '.'}{_SPACES}]", "")
        values = plain.str.replace(",", ".").cast(pl.Float64, strict=False)
        values = values.set(~text.str.contains(_pattern(mark)).fill_null(True), None)
    return values.set(~values.is_finite().fill_null(True), None)


def mark_counts(text: pl.Series) -> tuple[int, int, pl.Series]:
    """How many cells need a decimal point, how many a comma, and the cells that take either."""
    marked = text.filter(text.str.contains("[.,]"))
    point, comma = (marked.str.contains(_pattern(mark)) for mark in ".,")
    return int((point & ~comma).sum()), int((comma & ~point).sum()), marked.filter(point & comma)


def is_outnumbered(text: pl.Series, either: pl.Series) -> bool:
    """Whether only a stray cell such as 3,5 says that many such as 1.204 are thousands."""
    for mark, other in (".,", ",."):
        doubtful = either.str.contains(mark, literal=True).sum()
        if doubtful == text.str.contains(mark, literal=True).sum():
            strays = text.filter(text.str.contains(other, literal=True))
            if 0 < is_number(strays).sum() < doubtful / 2:
                return True
    return False


def looks_grouped(text: pl.Series) -> bool:
    """Whether 950 stands beside 1.050, which neither fixed nor shortest decimals would give."""
    return bool(text.str.contains(r"^-?\d{3}$").any() and text.str.contains(r"\.\d\d0$").any())


def is_number(text: pl.Series) -> pl.Series:
    text = narrowed(text)
    return text.str.contains(_pattern(".")) | text.str.contains(_pattern(","))


def has_leading_zeros(text: pl.Series) -> bool:
    """Whether whole numbers are padded, as codes are: 007."""
    return bool(text.str.contains(r"^0[0-9]+$").any() and text.str.contains(r"^[0-9]+$").all())
