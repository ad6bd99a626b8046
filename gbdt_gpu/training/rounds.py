"""Where a model's trees are kept while it trains."""

import itertools
from typing import Any

import numpy as np

from gbdt_gpu.model.ensemble import FittedTree
from gbdt_kernels.rules.records import EVERY_OUTPUT, SPLIT, Forest

_KINDS: tuple[Any, ...] = np.int64, SPLIT, np.float64, np.int64, np.float64  # of a copy's parts


class Rounds:
    """Room for the latest round's trees, end to end, and copies of the rounds so far."""

    def __init__(self, trees: int, max_leaves: int, leaf_width: int) -> None:
        size, self._leaf_width = trees * max_leaves, leaf_width
        outputs = np.arange(trees) if leaf_width == 1 else np.array([EVERY_OUTPUT])
        values, first_split = np.zeros(size * leaf_width), np.zeros(trees + 1, np.int64)
        self.latest = Forest(np.zeros(size, SPLIT), values, first_split, outputs)
        self.counts, self.hessians = np.zeros(size, np.int64), np.zeros(size)
        self._split_bytes = self.latest.splits.view(np.uint8).reshape(size, -1)
        self._copies: list[tuple[bytes, ...]] = []

    def keep_latest(self) -> None:
        """Copy the trees as bytes, which is quickest. Those of most folds are never read."""
        _, values, first_split, outputs = self.latest
        splits = first_split.item(-1)
        leaves = splits + len(outputs)
        self._copies.append((
            first_split.tobytes(), self._split_bytes[:splits].tobytes(),
            values[: leaves * self._leaf_width].tobytes(), self.counts[:leaves].tobytes(),
            self.hessians[:leaves].tobytes(),
        ))  # fmt: skip

    def trees(self, rounds: int | None, first: int = 0) -> list[FittedTree]:
        """The trees from the `first` round, up to this many rounds or to the end."""
        if not (copies := self._copies[first:rounds]):
            return []
        first_split, splits, values, counts, hessians = (
            np.frombuffer(b"".join(parts), kind)
            for parts, kind in zip(zip(*copies, strict=True), _KINDS, strict=True)
        )
        values = values if self._leaf_width == 1 else values.reshape(-1, self._leaf_width)
        ends = np.diff(first_split.reshape(len(copies), -1)).cumsum().tolist()
        trees, outputs = [], itertools.cycle(self.latest.outputs.tolist())
        for t, (start, stop) in enumerate(itertools.pairwise([0, *ends])):
            own = slice(start + t, stop + t + 1)
            by_leaf = values[own], counts[own], hessians[own]
            trees.append(FittedTree(next(outputs), splits[start:stop], *by_leaf))
        return trees
