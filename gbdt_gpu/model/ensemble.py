"""A fitted ensemble of trees, as NumPy arrays that open on any machine."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.model.links import Link, Scores
from gbdt_gpu.model.parameters import NONE, check, integer
from gbdt_gpu.tables import Schema, Table
from gbdt_gpu.tables.derived import (
    Blocks,
    ColumnCopy,
    Derivations,
    Derived,
    TextFeature,
    WithDerived,
)
from gbdt_gpu.tables.labels import check_offset
from gbdt_kernels.rules.records import EVERY_OUTPUT, SPLIT, Forest, has_vector_leaves, leaf_width


class FittedTree(NamedTuple):
    """One tree: the score that it adds to, its splits in order, and its leaves."""

    output: int  # or EVERY_OUTPUT, and then `values` is [leaf, output]
    splits: np.ndarray  # SPLIT
    values: np.ndarray  # by leaf, as are the rest; shrinkage is applied
    counts: np.ndarray
    hessians: np.ndarray

    def by_output(self) -> list["FittedTree"]:
        """This tree, or for vector leaves a copy for each output, with a share of the gains."""
        if self.output != EVERY_OUTPUT:
            return [self]
        splits = self.splits.copy()
        splits["gain"] /= self.values.shape[1]
        return [
            self._replace(output=output, splits=splits, values=values)
            for output, values in enumerate(self.values.T)
        ]


def forest_of(trees: Sequence[FittedTree]) -> Forest:
    """Lay trees end to end, as the kernels read them."""
    return Forest(
        # Joining bytes is many times faster than having NumPy match each tree's fields.
        splits=np.frombuffer(bytearray().join(tree.splits.tobytes() for tree in trees), SPLIT),
        values=np.concatenate([[], *(tree.values.ravel() for tree in trees)]),
        first_split=np.cumsum([0, *(len(tree.splits) for tree in trees)], dtype=np.int64),
        outputs=np.array([tree.output for tree in trees], np.int64),
    )


def first_values(forest: Forest, n_outputs: int) -> np.ndarray:
    """Where each tree's values start, and one past the last."""
    sizes = (np.diff(forest.first_split) + 1) * leaf_width(forest.outputs, n_outputs)
    return np.append(0, np.cumsum(sizes))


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
    refuses_unseen: bool = False  # whether an unseen category is an error in prediction

    def with_trees(self, trees: Sequence[FittedTree]) -> "Model":
        """A copy with these trees in place of its own."""
        return replace(
            self,
            forest=forest_of(trees),
            leaf_counts=np.concatenate([tree.counts for tree in trees]),
            leaf_hessians=np.concatenate([tree.hessians for tree in trees]),
        )

    def first_rounds(self, n_rounds: int | None) -> "Model":
        """The model as it was after this many rounds, or with None after all."""
        if n_rounds is None:
            return self
        check("n_rounds", n_rounds, [NONE, integer(1, self.n_rounds)])
        forest, trees = self.forest, self._first_trees[n_rounds]
        splits, values = forest.first_split[trees], self.first_values[trees]
        return replace(
            self,
            forest=Forest(
                forest.splits[:splits],
                forest.values[:values],
                forest.first_split[: trees + 1],
                forest.outputs[:trees],
            ),
            leaf_counts=self.leaf_counts[: splits + trees],
            leaf_hessians=self.leaf_hessians[: splits + trees],
        )

    @property
    def for_prediction(self) -> "Model":
        """The model whose schema refuses unseen categories, if it should. A fit never does."""
        return self._with_closed_columns if self.refuses_unseen else self

    @cached_property
    def _with_closed_columns(self) -> "Model":
        """Free text stays open, in a model's first rounds too, which may not yet use its words."""
        texts = {each.columns[0] for each in self.derived if isinstance(each, TextFeature)}
        columns = (
            replace(column, is_closed=True) if column.categories and index not in texts else column
            for index, column in enumerate(self.schema.columns)
        )
        schema = replace(self.schema, columns=tuple(columns))
        return replace(self, schema=schema, refuses_unseen=False)

    @property
    def n_outputs(self) -> int:
        """The number of scores for each row."""
        return len(self.base_scores)

    @property
    def n_rounds(self) -> int:
        return len(self._first_trees) - 1

    @cached_property
    def _first_trees(self) -> np.ndarray:
        """The first tree of each round, and one past the last."""
        return np.append(np.flatnonzero(self.forest.outputs <= 0), len(self.forest.outputs))

    @cached_property
    def first_values(self) -> np.ndarray:
        """Where each tree's values start in the forest's, and one past the last."""
        return first_values(self.forest, self.n_outputs)

    def tree_numbers(self) -> np.ndarray:
        """The tree that adds to each score in each round, as [round, output]."""
        firsts = self._first_trees[:, None]
        return np.minimum(firsts[:-1] + np.arange(self.n_outputs), firsts[1:] - 1)

    def tree(self, t: int) -> FittedTree:
        """One of the trees, by its number in the forest."""
        forest = self.forest
        output, (first, last) = int(forest.outputs[t]), forest.first_split[t : t + 2]
        values = forest.values[self.first_values[t] : self.first_values[t + 1]]
        if output == EVERY_OUTPUT:
            values = values.reshape(-1, self.n_outputs)
        leaves = slice(first + t, last + t + 1)
        by_leaf = values, self.leaf_counts[leaves], self.leaf_hessians[leaves]
        return FittedTree(output, forest.splits[first:last], *by_leaf)

    def trees(self, start: int = 0, stop: int | None = None) -> list[FittedTree]:
        """The trees of a range of rounds."""
        firsts = self._first_trees
        return [self.tree(t) for t in range(firsts[start], firsts[-1 if stop is None else stop])]

    def by_output(self) -> "Model":
        """The same model with a tree for each output in every round, as other formats need."""
        if not has_vector_leaves(self.forest):
            return self
        return self.with_trees([own for tree in self.trees() for own in tree.by_output()])

    def checked_offset(self, offset: Any, n_rows: int) -> np.ndarray | None:
        """What the offset that was passed to predict adds to the scores, as [row, output]."""
        if offset is None and self.uses_offset:
            raise ValueError(
                "This model was fitted with an offset, so it needs one to predict. "
                "Pass offset=..., which may be 0. For a tool that cannot pass one, such as "
                "partial dependence, use model.with_offset(0)."
            )
        if np.isscalar(offset) and self.link.scores is Scores.CLASSES:
            offset = np.full((n_rows, self.n_outputs), offset)
        offset = self.link.offset_by_output(check_offset(offset, n_rows), self.n_outputs)
        if offset is None or not (theirs := self.schema.conventions):
            return offset
        return theirs.offset_factor * offset - theirs.offset_replaces_base * self.base_scores

    def features_of(self, table: Table) -> Blocks:
        """A table's columns, followed by the model's derived features."""
        return WithDerived(table, Derivations(self.schema, self.derived)) if self.derived else table

    def features_in_use(self, table: Table) -> Blocks:
        """As `features_of`, but a derived feature that no tree uses is not computed."""
        return WithDerived(table, self._derivations_in_use) if self.derived else table

    @cached_property
    def derived_in_use(self) -> dict[int, Derived]:
        """The derived features that some split tests, by their numbers."""
        width, tested = len(self.schema.columns), np.unique(self.forest.splits["feature"])
        return {
            feature: self.derived[feature - width] for feature in tested[tested >= width].tolist()
        }

    @property
    def text_columns(self) -> list[int]:
        """The columns whose words the trees use."""
        used = self.derived_in_use.values()
        return sorted({each.columns[0] for each in used if isinstance(each, TextFeature)})

    @cached_property
    def _derivations_in_use(self) -> Derivations:
        features = range(len(self.schema.columns), len(self.bin_mapper))
        return Derivations(self.schema, list(map(self.derived_in_use.get, features)))

    def derivation(self, feature: int) -> Derived:
        """How a feature is computed. A column counts as a copy of itself."""
        width = len(self.schema.columns)
        return self.derived[feature - width] if feature >= width else ColumnCopy((feature,))

    @property
    def used_columns(self) -> np.ndarray:
        """A mask of the user's columns that some split depends on."""
        used = np.bincount(self.forest.splits["feature"], minlength=len(self.bin_mapper)) > 0
        used[[column for each in self.derived_in_use.values() for column in each.columns]] = True
        return used[: len(self.schema.columns)]

    def by_column(self, amounts: np.ndarray) -> np.ndarray:
        """Total an amount for each split by the user's columns.

        A feature that is derived from several columns divides its amount by their `shares`.
        """
        by_feature = np.bincount(self.forest.splits["feature"], amounts, len(self.bin_mapper))
        totals = by_feature[: len(self.schema.columns)].astype(np.float64)
        for derived, amount in zip(self.derived, by_feature[len(totals) :], strict=True):
            totals[list(derived.columns)] += amount * derived.shares
        return totals
