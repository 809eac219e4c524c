"""Texts in any script as TF-IDF vectors: of their words, pairs of words, and groups of letters.

A token is kept only as a hash. Saved models depend on every rule here.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from giveortake._core.records import record
from giveortake._core.threads import row_blocks
from giveortake._core.types import Array

# Scripts that put no spaces between words. Each letter is taken as one, and their pairs follow.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{UNSPACED}]|[\w--[{UNSPACED}_]]+|\p{{So}}"
_GROUP_SIZES, _LONGEST_WORD = (2, 3, 4, 5), 30
_ODD = np.uint32(0x9E3779B1)
_BLOCK_TEXTS = 2000


class Counts(NamedTuple):
    tokens: Array
    """The hashes of the columns of `phrases`, and then of `groups`."""
    phrases: sparse.csr_array
    """Texts by their words, their pairs of words, and the whole text."""
    words: sparse.csr_array
    groups: sparse.csr_array
    """Texts by words; and words by their groups of letters."""

    @classmethod
    def of(cls, texts: pl.Series) -> Counts:
        """A gap, or a text without words, has one empty word."""
        split = words_of(texts)
        rows = np.repeat(np.arange(len(texts)), np.maximum(split.list.len().to_numpy(), 1))
        flat = pl.Series([word for own in split.to_list() for word in own or [""]], dtype=pl.String)
        distinct = flat.unique().sort()
        codes = flat.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(int)
        hashes = _hashed(distinct.to_list())[codes]
        follows = rows[1:] == rows[:-1]
        pairs = (hashes[:-1] * _ODD + hashes[1:])[follows]
        wholes = _hashed(("\n" + split.list.join(" ")).to_list())
        owners = np.concatenate([rows, rows[1:][follows], np.arange(len(texts))])
        first, phrases = _tally(owners, np.concatenate([hashes, pairs, wholes]), len(texts))

        each = [_groups_in(word) for word in distinct]
        owners = np.repeat(np.arange(len(each)), [len(own) for own in each])
        second, groups = _tally(owners, _hashed([g for own in each for g in own]), len(each))
        return cls(np.append(first, second), phrases, _tally(rows, codes, len(texts))[1], groups)

    def frequencies(self) -> Array:
        """How many texts have each token. For a group of letters, a text counts for each word."""
        by_group = (self.groups > 0).T @ (self.words > 0).sum(0)
        return np.append((self.phrases > 0).sum(0), np.minimum(by_group, self.words.shape[0]))

    def vectors(self, rarity: Array) -> Vectors:
        """The phrases of a text have a length of 1, and so have its groups of letters."""
        of_phrases, of_groups = np.split(rarity, [self.phrases.shape[1]])
        phrases, groups = (self.phrases * of_phrases).tocsr(), (self.groups * of_groups).tocsr()
        blocks = (self.words[rows] @ groups for rows in row_blocks(phrases.shape[0], _BLOCK_TEXTS))
        lengths = np.concatenate([_lengths(block) for block in blocks])
        phrases, words = phrases / _lengths(phrases)[:, None], self.words / lengths[:, None]
        return Vectors(phrases.tocsr(), words.tocsr(), groups)


class Vectors(NamedTuple):
    """A matrix of texts by tokens. Its groups of letters stay a product, a twentieth as large."""

    phrases: sparse.csr_array
    words: sparse.csr_array
    groups: sparse.csr_array

    def times(self, weights: Array) -> Array:
        of_phrases, of_groups = np.split(weights, [self.phrases.shape[1]])
        return self.phrases @ of_phrases + self.words @ (self.groups @ of_groups)

    def summed(self, weights: Array) -> Array:
        """The transpose, times a weight for each text."""
        return np.concatenate([self.phrases.T @ weights, self.groups.T @ (self.words.T @ weights)])

    def share_of(self, marked: Array) -> Array:
        """How much of each text lies in the marked tokens."""
        whole = self.times(np.column_stack([marked, np.ones(len(marked))]))
        return whole[:, 0] / whole[:, 1]


@record("lexicon")
@dataclass(frozen=True)
class Lexicon:
    """A linear function of a text's vector."""

    tokens: Array
    """Sorted."""
    rarity: Array
    weights: Array
    new_rarity: float

    def __post_init__(self) -> None:
        sound = self.tokens.shape == self.rarity.shape == self.weights.shape != (0,)
        if not (sound and np.isfinite([self.rarity, self.weights]).all() and self.rarity.all()):
            raise ValueError("The arrays of a lexicon do not match.")

    def read(self, texts: pl.Series) -> tuple[Array, Array]:
        """Each text's score, and the share of it that is new."""
        counts = Counts.of(texts)
        places = np.searchsorted(self.tokens, counts.tokens).clip(max=len(self.tokens) - 1)
        known = self.tokens[places] == counts.tokens
        rarity = np.where(known, self.rarity[places], self.new_rarity).astype(float)
        vectors = counts.vectors(rarity)
        return vectors.times(known * self.weights[places].astype(float)), vectors.share_of(~known)


def words_of(texts: pl.Series) -> pl.Series:
    return texts.fill_null("").str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)


def _groups_in(word: str) -> list[str]:
    edged = f" {word[:_LONGEST_WORD]} "
    return [f"\t{edged[at : at + n]}" for n in _GROUP_SIZES for at in range(len(edged) - n + 1)]


def _hashed(texts: list[str]) -> Array:
    return np.array([zlib.crc32(text.encode()) for text in texts], np.uint32)


def _tally(rows: Array, keys: Array, n_rows: int) -> tuple[Array, sparse.csr_array]:
    """The distinct keys, and 1 + the log of how often each row has each."""
    distinct, columns = np.unique(keys, return_inverse=True)
    counts = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n_rows, len(distinct)))
    counts.data = 1 + np.log(counts.data)
    return distinct, counts


def _lengths(matrix: sparse.csr_array) -> Array:
    return np.sqrt((matrix * matrix).sum(1))
