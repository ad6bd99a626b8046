"""Cutting texts into hashed tokens: words, pairs of words, and runs of characters in a word.

It is integer arithmetic on arrays of code points, so it needs NumPy alone and an export can do the
same. Model files hold the hashes, so nothing here may change their values.
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gbdt_kernels.rules.draws import draw

HASH_BITS = 24
PRIME = (1 << HASH_BITS) - 3
# A token's hash is the sum of its parts times these, modulo the prime. A long word uses them again.
FACTORS = draw(0, np.arange(48)) % PRIME
WORD_FACTORS, PAIR_FACTORS = FACTORS[:32], FACTORS[32:34]
RUN_FACTORS = FACTORS[34:37], FACTORS[37:41]  # for runs of three characters, and of four
CHARACTERS_AT_ONCE = 1 << 16  # whose arrays stay in cache

LISTED = 0x3040  # code points; later ones, such as Chinese and emoji, are each a word
_CASED = 0x0500  # Latin, Greek and Cyrillic, whose cases no new Unicode version changes
_SEPARATORS = (0x2000, 0x206F), (0x3000, 0x3003), (0x060C, 0x060C), (0x0964, 0x0965)
_UNSPACED = (0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x20A0, LISTED)


class Alphabet(NamedTuple):
    """How to read each code point up to LISTED, which stands for all the later ones."""

    shifts: np.ndarray  # to its lower case, or to 0 if it parts words
    alone: np.ndarray  # whether it is a word on its own


@functools.cache
def alphabet() -> Alphabet:
    points = np.arange(LISTED + 1)
    folded, alone = points.copy(), np.zeros(LISTED + 1, bool)
    folded[:_CASED] = [ord(c.lower()[0]) * c.isalnum() for c in map(chr, range(_CASED))]
    folded[0x300:0x370] = points[0x300:0x370]  # accents that follow their letter
    for first, last in _UNSPACED:
        alone[first : last + 1] = True
    for first, last in _SEPARATORS:
        folded[first : last + 1] = alone[first : last + 1] = 0
    signs = list(map(ord, "!?$£%@#"))
    folded[signs], alone[signs] = signs, True
    return Alphabet(folded - points, alone)


class Tokens(NamedTuple):
    """The distinct tokens of some texts, in order of text and then of hash."""

    texts: np.ndarray
    hashes: np.ndarray
    word_counts: np.ndarray  # by text
    words: np.ndarray  # the hashes of the words alone, as they come


def in_runs(texts: Sequence[str]) -> Iterator[slice]:
    """Divide texts into runs of about CHARACTERS_AT_ONCE."""
    if len(texts) == 1:
        return iter([slice(0, 1)])
    runs = np.cumsum(np.fromiter(map(len, texts), np.intp, len(texts)) + 1) // CHARACTERS_AT_ONCE
    bounds = [0, *(1 + np.flatnonzero(np.diff(runs))).tolist(), len(texts)]
    return (slice(start, stop) for start, stop in pairwise(bounds))


def tokenize(texts: Sequence[str], characters: bool) -> Tokens:
    """Hash the words of some texts, their pairs, and if asked their runs of characters."""
    joined = " ".join(["", *texts, " "]).encode("utf-32-le", "surrogatepass")
    points = np.frombuffer(joined, "<u4").astype(np.int64)
    listed = np.minimum(points, LISTED)
    points += alphabet().shifts.take(listed)
    is_letter = points != 0
    joins = is_letter & ~alphabet().alone.take(listed)
    breaks = ~(joins[:-1] & joins[1:])
    letters = is_letter.nonzero()[0]
    is_first = breaks[letters - 1]
    firsts, word = is_first.nonzero()[0], is_first.cumsum() - 1

    ends = np.cumsum([len(text) + 1 for text in texts])
    text = ends.searchsorted(letters[firsts])
    places = (np.arange(len(letters)) - firsts[word]) & (len(WORD_FACTORS) - 1)
    words = np.add.reduceat(points[letters] * WORD_FACTORS[places], firsts) % PRIME
    owners = text << HASH_BITS
    pairs = (words[:-1] * PAIR_FACTORS[0] + words[1:] * PAIR_FACTORS[1]) % PRIME
    keys = [owners + words, (owners[1:] + pairs)[text[:-1] == text[1:]]]
    if characters:  # a run may begin or end with the blank beside its word
        around = points[letters + np.arange(-1, 3)[:, None]]
        three, four = ((around[: len(own)] * own[:, None]).sum(0) % PRIME for own in RUN_FACTORS)
        keys += [owners[word] + three, (owners[word] + four)[around[2] != 0]]
    ordered = np.sort(np.concatenate(keys))
    distinct = np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    counts = np.bincount(text, minlength=len(texts))
    return Tokens(distinct >> HASH_BITS, distinct & ((1 << HASH_BITS) - 1), counts, words)
