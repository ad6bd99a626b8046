"""A fitted ensemble of trees, as NumPy arrays that open on any machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.model.links import Link
from gbdt_gpu.tables import Schema, Table
from gbdt_gpu.tables.derived import Blocks, ColumnCopy, Derived, WithDerived
from gbdt_gpu.tables.labels import check_offset
from gbdt_kernels.rules.records import SPLIT, Forest


class FittedTree(NamedTuple):
    """One tree: the score that it adds to, its splits in order, and its leaves."""

    output: int
    splits: np.ndarray  # SPLIT
    values: np.ndarray  # by leaf, as are the rest; shrinkage is applied
    counts: np.ndarray
    hessians: np.ndarray


def forest_of(trees: Sequence[FittedTree]) -> Forest:
    """Lay trees end to end, as the kernels read them."""
    return Forest(
        # Joining bytes is many times faster than having NumPy match each tree's fields.
        splits=np.frombuffer(bytearray().join(tree.splits.tobytes() for tree in trees), SPLIT),
        values=np.concatenate([[], *(tree.values for tree in trees)]),
        first_split=np.cumsum([0, *(len(tree.splits) for tree in trees)], dtype=np.int64),
        outputs=np.array([tree.output for tree in trees], np.int64),
    )


def tree_runs(first_split: np.ndarray, leaves: int) -> list[tuple[int, int]]:
    """Cut a forest into ranges of trees that each have about this many leaves, or one tree."""
    trees = len(first_split) - 1
    if first_split[-1] + trees <= leaves:
        return [(0, trees)]
    runs = (first_split[:-1] + np.arange(trees)) // max(leaves, 1)
    return list(pairwise([0, *(1 + np.flatnonzero(np.diff(runs))).tolist(), trees]))


@dataclass(frozen=True, eq=False)
class Model:
    """All that prediction needs: how to read a table, the trees, and the link.

    A row's scores are `base_scores`, plus its offset, plus each tree's leaf in turn. Splits and
    bins are of *features*: the schema's columns, and then those in `derived`.
    """

    schema: Schema
    bin_mapper: BinMapper
    link: Link
    base_scores: np.ndarray
    uses_offset: bool
    derived: tuple[Derived, ...] = ()
    forest: Forest = field(default_factory=lambda: forest_of([]))
    leaf_counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    leaf_hessians: np.ndarray = field(default_factory=lambda: np.empty(0))

    def with_trees(self, trees: Sequence[FittedTree]) -> "Model":
        """A copy with these trees in place of its own."""
        return replace(
            self,
            forest=forest_of(trees),
            leaf_counts=np.concatenate([tree.counts for tree in trees]),
            leaf_hessians=np.concatenate([tree.hessians for tree in trees]),
        )

    @property
    def n_outputs(self) -> int:
        """The number of scores for each row, which is also the number of trees in a round."""
        return len(self.base_scores)

    @property
    def n_rounds(self) -> int:
        return len(self.forest.outputs) // self.n_outputs

    def trees(self, start: int = 0, stop: int | None = None) -> list[FittedTree]:
        """The trees of a range of rounds."""
        forest, trees = self.forest, []
        stop = self.n_rounds if stop is None else stop
        for t in range(start * self.n_outputs, stop * self.n_outputs):
            first, last = forest.first_split[t : t + 2]
            leaves = slice(first + t, last + t + 1)
            by_leaf = forest.values[leaves], self.leaf_counts[leaves], self.leaf_hessians[leaves]
            trees.append(FittedTree(int(forest.outputs[t]), forest.splits[first:last], *by_leaf))
        return trees

    def checked_offset(self, offset: Any, n_rows: int) -> np.ndarray | None:
        """What the offset that was passed to predict adds to the scores, as [row, output]."""
        if offset is None and self.uses_offset:
            raise ValueError(
                "This model was fitted with an offset, so it needs one to predict. "
                "Pass offset=..., with zeros for none."
            )
        offset = self.link.offset_by_output(check_offset(offset, n_rows), self.n_outputs)
        if offset is None or not (theirs := self.schema.conventions):
            return offset
        return theirs.offset_factor * offset - theirs.offset_replaces_base * self.base_scores

    def features_of(self, table: Table) -> Blocks:
        """A table's columns, followed by the model's derived features."""
        return WithDerived(table, self.derived) if self.derived else table

    def derivation(self, feature: int) -> Derived:
        """How a feature is computed. A column counts as a copy of itself."""
        width = len(self.schema.columns)
        return self.derived[feature - width] if feature >= width else ColumnCopy((feature,))

    def feature_columns(self) -> list[tuple[int, ...]]:
        """The user's columns that each feature is made from."""
        return [(c,) for c in range(len(self.schema.columns))] + [d.columns for d in self.derived]

    @property
    def used_columns(self) -> np.ndarray:
        """A mask of the user's columns that some split depends on."""
        return self.by_column(np.ones(len(self.forest.splits))) > 0

    def by_column(self, amounts: np.ndarray) -> np.ndarray:
        """Total an amount for each split by the user's columns.

        A feature that is derived from several columns divides its amount equally among them.
        """
        by_feature = np.bincount(self.forest.splits["feature"], amounts, len(self.bin_mapper))
        totals = by_feature[: len(self.schema.columns)].astype(np.float64)
        for derived, amount in zip(self.derived, by_feature[len(totals) :], strict=True):
            totals[list(derived.columns)] += amount / len(derived.columns)
        return totals
