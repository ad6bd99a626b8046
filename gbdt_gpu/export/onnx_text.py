"""The features of text as ONNX operators, by the steps of `gbdt_gpu.tables.words`.

No standard operator hashes a string or reads its characters, so the graph takes code points.
"""

import functools

import numpy as np

from gbdt_gpu.export.onnx_graph import Graph
from gbdt_gpu.tables import words
from gbdt_gpu.tables.derived import TextFeature
from gbdt_gpu.tables.derived.text import LENGTH, WORD

END = np.iinfo(np.int64).max


class Text:
    """The tokens of an input [row, character] that is padded with zeros."""

    def __init__(self, graph: Graph, code_points: str, characters: bool) -> None:
        self._graph, add = graph, graph.add
        padded = add("Pad", graph.cast(code_points, np.int64), [0, 1, 0, 2])
        self._rows, width = add("Shape", padded, end=1), add("Shape", padded, start=1)
        points = add("Reshape", padded, [-1])
        listed = add("Where", add("Less", points, words.LISTED), points, words.LISTED)
        points = add("Add", points, add("Gather", words.alphabet().shifts, listed))
        is_letter = add("Greater", points, 0)
        joins = add("And", is_letter, add("Gather", ~words.alphabet().alone, listed))
        letters = self._places(is_letter)

        def beside(values: str, step: int) -> str:
            return add("Gather", values, add("Add", letters, step))

        is_first = add("Not", add("And", beside(joins, -1), beside(joins, 0)))
        firsts = self._places(is_first)
        word = add("Sub", add("CumSum", graph.cast(is_first, np.int64), 0), 1)
        row = add("Div", letters, width)
        text = add("Gather", row, firsts)
        places = add("Sub", letters, add("Gather", add("Gather", letters, firsts), word))
        factors = add("Gather", words.WORD_FACTORS, add("Mod", places, len(words.WORD_FACTORS)))
        sums = self._sums(add("Shape", firsts), word, add("Mul", beside(points, 0), factors), "i8")
        hashes = add("Mod", sums, words.PRIME)

        (left, same), (right, other) = (
            [add("Slice", own, start, stop) for own in (hashes, text)]
            for start, stop in (([0], [-1]), ([1], [END]))
        )
        pairs = self._keys(same, [left, right], words.PAIR_FACTORS)
        keys = [self._keys(text, [hashes], [1]), add("Compress", pairs, add("Equal", same, other))]
        if characters:
            around = [beside(points, step) for step in range(-1, 3)]
            three, four = (self._keys(row, around[: len(own)], own) for own in words.RUN_FACTORS)
            keys += [three, add("Compress", four, add("Greater", around[2], 0))]
        distinct = add("Unique", add("Concat", *keys, axis=0))
        self._texts = add("Div", distinct, 1 << words.HASH_BITS)
        self._hashes = add("Mod", distinct, 1 << words.HASH_BITS)
        self._word_counts = self._sums(self._rows, text, add("Expand", 1.0, add("Shape", text)))

    def value(self, feature: TextFeature) -> str:
        """Add the operators that compute a feature, and give the name of its value."""
        add, values = self._graph.add, self._word_counts
        if feature.measure != LENGTH:
            found = add(
                "LabelEncoder",
                self._hashes,
                keys_tensor=feature.hashes.astype(np.int64),
                values_tensor=1 + np.arange(len(feature.hashes)),
                default_tensor=np.zeros(1, np.int64),
            )
            is_known = self._graph.cast(add("Greater", found, 0), np.float64)
            values = self._sums(self._rows, self._texts, is_known)
            if feature.measure != WORD:
                weights = add("Gather", np.append(0.0, feature.weights), found)
                sums = self._sums(self._rows, self._texts, weights)
                values = add("Div", sums, add("Sqrt", add("Max", values, 1.0)))
        return add("Where", add("Greater", self._word_counts, 0.0), values, np.nan)

    def _places(self, mask: str) -> str:
        return self._graph.add("Squeeze", self._graph.add("NonZero", mask), [0])

    def _sums(self, count: str, owners: str, values: str, dtype: str = "f8") -> str:
        """As `np.bincount`."""
        zeros = self._graph.add("Expand", np.zeros((), dtype), count)
        return self._graph.add("ScatterElements", zeros, owners, values, reduction="add")

    def _keys(self, texts: str, parts: list[str], factors: np.ndarray | list[int]) -> str:
        """Each token's text and hash, in one integer."""
        add = self._graph.add
        terms = (add("Mul", part, factor) for part, factor in zip(parts, factors, strict=True))
        hashes = add("Mod", functools.reduce(functools.partial(add, "Add"), terms), words.PRIME)
        return add("Add", add("Mul", texts, 1 << words.HASH_BITS), hashes)
