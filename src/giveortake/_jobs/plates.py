"""Which readings are of one sample, and how its replicates and its dilutions combine."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from giveortake._core.messages import RowError, find_column, fold, log, quoted
from giveortake._core.types import Array
from giveortake._predictor.band import as_finite
from giveortake._tables.source import TableSource

_SAMPLE_NAME = re.compile(r"(?i)^(sample|specimen|probe|unknown)?[\W_]*(id|name|no|code)?$")
# Replicates disagree if their spread is as unlikely as this, even with the noise taken as so many
# times its estimate, which few standards leave open.
_DISAGREEMENT_CHANCE, _NOISE_ALLOWANCE = 0.001, 1.5
# A column with such a name, or of wells such as B7, only tells the replicates of a sample apart.
_COUNTER_NAME = re.compile(
    r"(?i)^[\W_]*((wells?|rep(l|licate|eat)?|dup(licate)?|row|col(umn)?|pos(ition)?|run|read(ing)?|"
    r"inj(ection)?|tube|vial|index|notes?|comments?|remarks?)[\W_]*)?(id|no|nr|num(ber)?)?[\W_]*$"
)
_WELL, _FOLD = r"^[A-Pa-p]\d{1,2}$", r"^(?:1\s*(?::|/|in)\s*)?(\d+(?:\.\d+)?)\s*[xX×]?$"
_TIME_NAME = re.compile(r"(?i)time|hour|day|week|month|min|visit|dilut|^[htd]$")
# Dilutions disagree if their scatter is as unlikely as this.
_DILUTIONS_CHANCE = 0.01
# Or if one that is left out reads so many standard deviations from what the result would give.
_APART = 5.0
_OPEN = "the interval is open"
_LEFT_OUT = "a dilution is left out"


def sample_column(source: TableSource, sample: str | None, taken: list[str]) -> str | None:
    if sample != "auto":
        name = None if sample is None else find_column(sample, source.columns)
        if name in taken:
            raise ValueError(
                f"The column {name!r} cannot both name samples and be read by the model."
            )
        return name
    names = [n for n in source.columns if n.strip() and _SAMPLE_NAME.match(n) and n not in taken]
    if not names:
        return None
    name = max(names, key=lambda name: "sample" in name.lower())
    log.info("Rows with the same %r are replicates. --sample names another column, or none.", name)
    return name


def design_columns(rows: pl.DataFrame, sample: str, spare: list[str]) -> list[str]:
    """Those of the `spare` columns in which rows of one sample are no replicates. A column that is
    new in every row of several samples is another measurement, or a label."""
    named, found = rows.filter(rows[sample].is_not_null()), []
    n_samples = named[sample].n_unique()
    for name in spare:
        text = named[name].cast(pl.String).str.strip_chars()
        varies = len(set(zip(named[sample], text, strict=True))) > n_samples
        is_label = text.n_unique() == len(text) and n_samples > 1 and not _TIME_NAME.search(name)
        if varies and not (is_label or _COUNTER_NAME.match(name) or text.str.contains(_WELL).all()):
            found.append(name)
    if found:
        folds = any("dilut" in fold(name) for name in found)
        log.warning(
            "Rows that differ in %s are not taken as replicates. --ignore joins them%s.",
            quoted(found),
            ", and --dilution combines a sample's dilutions" if folds else "",
        )
    return found


def first_rows(keys: list[pl.Series], n_rows: int) -> Array:
    """For each row, the first with the same keys. One without the first key stands alone."""
    if not keys:
        return np.arange(n_rows)
    frame = pl.DataFrame([key.alias(f"key {at}") for at, key in enumerate(keys)])
    first = frame.with_row_index().select(pl.col("index").min().over(frame.columns))
    return np.where(keys[0].is_null(), np.arange(n_rows), first.to_series())


def folds_of(column: pl.Series, needed: Array) -> Array:
    """Of dilution, written as 10, 10x or 1:10. NaN where it is blank."""
    numbers = column
    if not column.dtype.is_numeric():
        numbers = column.cast(pl.String).str.strip_chars().str.extract(_FOLD)
    folds = numbers.cast(pl.Float64).to_numpy()
    needed = needed & column.is_not_null().to_numpy()
    for at in np.flatnonzero(needed & ~(np.isfinite(folds) & (folds > 0)))[:1].tolist():
        problem = f"{column.name!r} must hold a fold of dilution, such as 10 or 1:10, but "
        raise RowError(problem + f"has {column[at]} at row {{row}}.", at)
    if needed.any() and folds[needed].max() <= 1 and folds[needed].min() < 1:
        raise ValueError(f"{column.name!r} holds fractions. Give the folds: 10 for a tenth.")
    return np.where(needed | column.is_null().to_numpy(), folds, 1.0)


def combined(
    found: pl.DataFrame,
    sets: Array,
    samples: Array,
    shares: Array,
    misses: Callable[[Array], Array],
    coverage: float,
) -> pl.DataFrame:
    """Each row's sample, from its dilutions by their precision. `sets` and `samples` give the first
    row of each row's replicates and of its sample. `shares` is the part of a result's variance that
    is noise: the rest is the curve's, and does not average out. `misses` goes from amounts to how
    far each reading lies from them, in standard deviations."""
    estimate, lower, upper = found.select("estimate", "lower", "upper").to_numpy().T
    leading = sets == np.arange(len(sets))
    on_curve = np.isfinite(estimate + upper - lower) & (upper > lower)
    clear = on_curve & found["note"].is_null().to_numpy()

    def summed(values: Array) -> Array:
        return np.bincount(samples, np.where(leading, values, 0.0), len(samples))[samples]

    # Without a clear one, choosing among them by their results would choose noise. The narrowest
    # stands alone: for a blank the undiluted, and past the top the most diluted.
    widths = np.where(np.isnan(upper - lower), np.inf, upper - lower)
    order = np.lexsort((-np.nan_to_num(lower, nan=-np.inf), widths, samples))
    best = order[np.searchsorted(samples[order], samples)]
    has_clear = summed(clear) > 0
    used = np.where(has_clear, clear, on_curve & (sets == sets[best]))
    count, centre = summed(used), np.where(used, estimate, 0.0)
    weights = np.where(used, np.where(used, upper - lower, 1.0) ** -2.0, 0.0)
    shares_of = weights / np.maximum(summed(weights), 1e-300)
    mean = summed(shares_of * centre)
    squares = summed(weights * (2 * special.ndtri((1 + coverage) / 2) * (centre - mean)) ** 2)
    apart = special.chdtrc(np.maximum(count - 1, 1), squares) < _DILUTIONS_CHANCE
    stretch = np.sqrt(np.where(apart, squares / np.maximum(count - 1, 1), 1.0))

    def end(own: Array, sign: float) -> Array:
        parts = shares_of * np.abs(np.where(used, own, 0.0) - centre)
        reach = np.sqrt(summed(parts**2 * shares) + summed(parts * np.sqrt(1 - shares)) ** 2)
        return np.where(count > 0, mean + sign * stretch * reach, own[best])

    low, high = end(lower, -1), end(upper, 1)
    contradicts = ~used & (count > 0) & (misses(mean) > _APART)
    apart |= summed(contradicts) > 0
    np.minimum.at(low, samples[contradicts], np.where(np.isnan(lower), 0.0, lower)[contradicts])
    np.maximum.at(high, samples[contradicts], np.where(np.isnan(upper), np.inf, upper)[contradicts])
    figures = {
        "estimate": np.where(count > 0, mean, estimate[best]),
        "lower": low[samples],
        "upper": high[samples],
    }
    found = noted(found, np.isinf(upper - lower) & found["note"].is_null().to_numpy(), _OPEN)
    own = found["estimate"].alias("this_dilution")
    found = found.with_columns(pl.Series(*pair, nan_to_null=True) for pair in figures.items())
    why = pl.concat_str(
        pl.lit(_LEFT_OUT),
        pl.col("note").str.replace_all("; ", ", "),
        separator=": ",
        ignore_nulls=True,
    )
    found = found.with_columns(
        note=pl.when(pl.Series(~used & (sets != sets[best]) | ~used & has_clear))
        .then(why)
        .otherwise("note")
    )
    found = noted(found, apart, "the dilutions disagree")
    if n_apart := len(np.unique(samples[apart])):
        warnings.warn(
            f"The dilutions of {n_apart} sample(s) disagree, as they do where something else in a "
            "sample moves the reading. Their intervals are widened, and may still miss.",
            stacklevel=4,
        )
    return found.insert_column(-4, own).insert_column(-4, pl.Series("dilutions", count.astype(int)))


def one_for_each(result: pl.DataFrame, samples: Array) -> pl.DataFrame:
    """The results' first row for each sample, with all its readings counted and all its notes."""
    short = pl.col("note").str.replace(f"({_LEFT_OUT}):[^;]*", "$1")  # why is about that dilution
    rows = result.with_columns(short.str.split("; "), sample=samples)
    notes = pl.col("note").list.explode().drop_nulls().unique(maintain_order=True).str.join("; ")
    kept = [name for name in result.columns if name not in ("replicates", "this_dilution", "note")]
    found = rows.group_by("sample", maintain_order=True).agg(
        pl.len().alias("readings"), pl.col(kept).first(), notes
    )
    return found.drop("sample").with_columns(pl.col("note").replace("", None))


def noise_shares(
    model: Any, X: pl.DataFrame | None, estimate: pl.Series, counts: Array
) -> tuple[Array, Array]:
    """At each result: the variance of a reading's noise, and that noise's share in the variance of
    the mean of so many."""
    noise, shares, known = (
        np.full(len(counts), np.nan),
        np.zeros(len(counts)),
        estimate.is_not_null(),
    )
    if known.any():
        dist = as_finite(
            model.predict_dist(pl.DataFrame([estimate, *(() if X is None else X)]).filter(known))
        )
        at = known.to_numpy()
        noise[at] = dist.aleatoric_std() ** 2
        shares[at] = noise[at] / (noise[at] + counts[at] * dist.epistemic_std() ** 2)
    return noise, shares


def misses_of(model: Any, X: pl.DataFrame | None, amounts: pl.Series, y: Array) -> Array:
    dist = as_finite(model.predict_dist(pl.DataFrame([amounts, *(() if X is None else X)])))
    return np.abs(y - dist.mean()) / dist.std()


def disagree(noise: Array, squares: Array, counts: Array) -> Array:
    """Whether the replicates of each row scatter far more than the standards did."""
    chances = special.chdtrc(np.maximum(counts - 1, 1), squares / _NOISE_ALLOWANCE**2 / noise)
    return (counts > 1) & (chances < _DISAGREEMENT_CHANCE)


def noted(found: pl.DataFrame, rows: Array, text: str) -> pl.DataFrame:
    longer = pl.concat_str("note", pl.lit(text), separator="; ", ignore_nulls=True)
    return found.with_columns(note=pl.when(pl.Series(rows)).then(longer).otherwise("note"))
