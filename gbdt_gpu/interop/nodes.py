"""Foreign trees as flat arrays, checked, with splits and leaves numbered as a `Forest`'s are."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.interop.foreign import LEAF, ForeignTree
from gbdt_gpu.tables.damage import expect


class Nodes:
    """Every tree's nodes end to end, so that each step takes all the trees at once.

    `splits` and `leaves` are the numbers of those nodes in a `Forest`'s order. `shape` has the
    fields of a split record that link them. Nodes that form no trees get a ValueError.
    """

    def __init__(self, trees: Sequence[ForeignTree]) -> None:
        self._trees = trees
        self._sizes = np.array([len(tree.left) for tree in trees])
        expect(self._sizes > 0, "a tree has no nodes")
        tree_of = np.repeat(np.arange(len(trees)), self._sizes)
        self._roots = np.cumsum(self._sizes) - self._sizes
        inner = self.field("left") != LEAF
        children = np.array([self.field("left"), self.field("right")], np.int64)
        within = (children > 0) & (children < self._sizes[tree_of])
        expect(within[:, inner], "a split's child does not exist")
        left, right = children = children + self._roots[tree_of]
        # No root is a child, so with one parent for each node no walk from a root can loop.
        expect(np.bincount(children[:, inner].ravel()) <= 1, "a node has two parents")

        # Going down by levels puts parents first, and passes over nodes that were pruned.
        levels = [self._roots]
        while len(parents := levels[-1][inner[levels[-1]]]):
            levels.append(np.concatenate([left[parents], right[parents]]))
        reached = np.concatenate(levels)
        unreached = self._sizes - np.bincount(tree_of[reached])
        expect(unreached == [tree.n_pruned for tree in trees], "a node is cut off from its tree")
        reached = reached[np.argsort(tree_of[reached], kind="stable")]
        self.splits, leaves = reached[inner[reached]], reached[~inner[reached]]
        self.first_split = np.searchsorted(tree_of[self.splits], np.arange(len(trees) + 1))

        rank, leaf = np.zeros((2, len(inner)), np.int64)
        rank[self.splits] = np.arange(len(self.splits)) - self.first_split[tree_of[self.splits]]
        for level in levels:
            parents = level[inner[level]]
            leaf[left[parents]], leaf[right[parents]] = leaf[parents], rank[parents] + 1
        self.leaves = leaves[np.lexsort((leaf[leaves], tree_of[leaves]))]
        number = np.where(inner, rank, ~leaf)
        self.shape = {
            "leaf": leaf[self.splits],
            "left": number[left[self.splits]],
            "right": number[right[self.splits]],
        }

    def field(self, name: str) -> np.ndarray:
        """One of the arrays of `ForeignTree`, for all the nodes."""
        parts = [getattr(tree, name) for tree in self._trees]
        expect(self._sizes == list(map(len, parts)), "a tree's arrays differ in length")
        return np.concatenate(parts)

    def listed_codes(self) -> dict[int, np.ndarray]:
        """The codes that each categorical split lists, by its place in `splits`."""
        places = np.full(self._sizes.sum(), -1)
        places[self.splits] = np.arange(len(self.splits))
        return {
            int(places[root + node]): codes
            for root, tree in zip(self._roots, self._trees, strict=True)
            for node, codes in tree.listed_codes.items()
            if places[root + node] >= 0
        }
