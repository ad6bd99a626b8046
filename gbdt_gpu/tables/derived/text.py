"""Numbers that are read from a column of text, which a model knows only by its tokens' hashes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.damage import expect
from gbdt_gpu.tables.derived.base import ArrayReader, Formula, Stored
from gbdt_gpu.tables.derived.inputs import Computation, Inputs
from gbdt_gpu.tables.words import PRIME, Tokens, in_runs, tokenize

MEASURES = SCORE, WORD, LENGTH = "score", "word", "length"


@dataclass(frozen=True, eq=False)
class TextFeature(Formula):
    """One of `MEASURES` of a text, or missing if the text has no word.

    A score is the sum of the weights of the known tokens that occur, over the root of their number.
    A word is 1 if its one token occurs, or else 0. The length is the number of words.
    """

    columns: tuple[int, ...]
    measure: str
    label: str
    characters: bool  # whether runs of characters are tokens
    hashes: np.ndarray  # int32, rising
    weights: np.ndarray  # float32 by hash, for a score
    kind, family = "text", "text"

    @property
    def batch(self) -> Hashable:
        return self.columns, self.characters

    @classmethod
    def together(cls, features: Sequence[Self], schema: Schema) -> Computation:
        (column,), characters = features[0].columns, features[0].characters
        measure = measurer(features)

        def compute(inputs: Inputs) -> np.ndarray:
            codes, texts = inputs.texts(column)
            values = [measure(tokenize(texts[run], characters)) for run in in_runs(texts)]
            return np.concatenate(values, axis=1)[:, codes]

        return compute

    def as_column(self, named: Sequence[Column]) -> Column:
        return Column(f"{self.label}({named[self.columns[0]].name})")

    def stored(self) -> Stored:
        entry = {"measure": self.measure, "label": self.label, "characters": self.characters}
        return entry, {"hashes": self.hashes, "weights": self.weights}

    @classmethod
    def restored(
        cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader, schema: Schema
    ) -> Self:
        measure, fault = entry["measure"], "a feature of text is not valid"
        hashes = array("hashes", "i4", {SCORE: None, WORD: 1, LENGTH: 0}[measure])
        weights = array("weights", "f4", max(len(hashes), 1) if measure == SCORE else 0)
        expect(len(columns) == 1 and schema.categorical[columns[0]], fault)
        expect(np.diff([-1, *hashes.tolist(), PRIME]) > 0, fault)
        expect(len(weights) <= len(hashes) and np.isfinite(weights).all(), fault)
        return cls(
            columns, measure, str(entry["label"]), bool(entry["characters"]), hashes, weights
        )


def measurer(features: Sequence[TextFeature]) -> Callable[[Tokens], np.ndarray]:
    """Prepare to compute [feature, text]. The scores that share a vocabulary look it up once."""
    by_hashes: dict[bytes, list[int]] = {}
    for place, each in enumerate(features):
        if each.measure == SCORE:
            by_hashes.setdefault(each.hashes.tobytes(), []).append(place)
    scorers = [(own, _Scorer([features[place] for place in own])) for own in by_hashes.values()]
    words, lengths = (
        np.flatnonzero([each.measure == kind for each in features]) for kind in (WORD, LENGTH)
    )
    wanted = np.array([features[place].hashes[0] for place in words.tolist()], np.int64)[:, None]

    def measure(tokens: Tokens) -> np.ndarray:
        values = np.zeros((len(features), len(tokens.word_counts)))
        for places, scorer in scorers:
            values[places] = scorer(tokens)
        word, token = (tokens.hashes == wanted).nonzero()
        values[words[word], tokens.texts[token]] = 1
        values[lengths] = tokens.word_counts
        return np.where(tokens.word_counts, values, np.nan)

    return measure


class _Scorer:
    """Some scores with one vocabulary."""

    def __init__(self, scores: Sequence[TextFeature]) -> None:
        self._hashes = scores[0].hashes.astype(np.int64)
        self._weights = np.array([each.weights for each in scores], np.float64)

    def __call__(self, tokens: Tokens) -> np.ndarray:
        found = self._hashes[:-1].searchsorted(tokens.hashes)
        is_known = self._hashes[found] == tokens.hashes
        found, texts, count = found[is_known], tokens.texts[is_known], len(tokens.word_counts)
        sums = [np.bincount(texts, weights[found], count) for weights in self._weights]
        return sums / np.sqrt(np.maximum(np.bincount(texts, None, count), 1))
