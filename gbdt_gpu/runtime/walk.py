"""Finding each row's leaf in each tree, with a few large NumPy calls.

Nothing is binned. Every split is rewritten as one *test*, `inputs[source] >= threshold`, which NaN
fails. The inputs are the features, then their negations, and then the outcome of each categorical
split. A split that sends missing values right tests the negation, and rows that pass go left.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gbdt_gpu.model.ensemble import Model
from gbdt_kernels.rules.records import EVERY_OUTPUT, MISSING, leaf_width

CELLS_PER_STEP = 1 << 16  # (tree, row) pairs in one NumPy call, whose arrays then stay in cache
INPUTS_PER_CHUNK = 1 << 20
ROWS_PER_CHUNK = 2048
FEW_TESTS = 30_000  # (split, row) pairs that are all tested sooner than the trees are walked
MAX_REPLAYED = 80  # splits in a tree; a deeper tree is walked sooner
MIN_ROWS_REPLAYED = 48


class _Run(NamedTuple):
    """Neighbouring rounds whose leaves all hold one value, or all hold a vector."""

    start: int  # the first tree
    stop: int
    first_leaf: int  # as a node
    values: np.ndarray  # [leaf, value]


class Walker:
    """A model's trees as tests. `features` are those that they use, in rising order.

    Nodes are numbered through the forest: all the splits, and then all the leaves. A leaf is a
    test that leads back to itself, so that trees of every depth can take their steps together.
    """

    def __init__(self, model: Model) -> None:
        forest, splits = model.forest, model.forest.splits
        self.features, places = np.unique(np.append(splits["feature"], 0), return_inverse=True)
        self._n_splits, n_leaves = len(splits), len(splits) + len(forest.outputs)
        source, threshold, passing_go_left = self._tests(model, places[:-1])
        self._source = np.append(source, np.zeros(n_leaves, np.intp))
        self._threshold = np.append(threshold, np.full(n_leaves, np.nan))

        sizes, first_split = np.diff(forest.first_split), forest.first_split[:-1]
        self._first_leaf = len(splits) + first_split + np.arange(len(sizes))
        self._runs = self._runs_of(model)
        self._roots = np.where(sizes > 0, first_split, self._first_leaf)
        tree = np.repeat(np.arange(len(sizes)), sizes)
        left, right = (
            np.where(child >= 0, first_split[tree] + child, self._first_leaf[tree] + ~child)
            for child in (splits["left"], splits["right"])
        )
        leaves = len(splits) + np.arange(n_leaves)
        self._on_failure = np.append(np.where(passing_go_left, right, left), leaves)
        self._jump = np.append(np.where(passing_go_left, left, right), leaves) - self._on_failure

        # For replaying: the k-th split of every tree, with a leaf's test where a tree has none.
        self._replays = sizes.max() <= MAX_REPLAYED
        if self._replays:
            k = np.arange(sizes.max())[:, None]
            nodes = np.where(k < sizes, first_split + k, len(splits))[..., None]
            self._kth_source = self._source[nodes[..., 0]]
            self._kth_threshold = self._threshold[nodes]
            self._kth_left = np.append(passing_go_left, False)[nodes]
            self._kth_leaf = np.append(splits["leaf"], 0).astype(np.uint8)[nodes]

    def _runs_of(self, model: Model) -> list[_Run]:
        outputs, firsts, runs = model.forest.outputs, model.first_values, []
        changes = 1 + np.flatnonzero(np.diff(outputs == EVERY_OUTPUT))
        for start, stop in pairwise([0, *changes.tolist(), len(outputs)]):
            values = model.forest.values[firsts[start] : firsts[stop]]
            width = leaf_width(outputs[start], model.n_outputs)
            runs.append(_Run(start, stop, self._first_leaf[start], values.reshape(-1, width)))
        return runs

    def _tests(self, model: Model, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each split's source and threshold, and whether the rows that pass go left."""
        splits, count = model.forest.splits, len(self.features)
        categorical = splits["categorical"] > 0
        negated = (splits["missing_right"] > 0) & ~categorical
        top = model.bin_mapper.tops(splits["feature"].astype(np.intp), splits["bin"])
        with np.errstate(over="ignore"):
            above = np.where(top < np.inf, np.nextafter(top, np.inf), np.nan)
        above[splits["bin"] == MISSING] = -np.inf
        source, threshold = places + count * negated, np.where(negated, -top, above)

        # For each feature with categorical splits: its place, its edges, its rows of the inputs,
        # and whether each of its splits sends each bin right. The missing bin comes last.
        self._category_tables, self._n_inputs = [], 2 * count
        for place in np.unique(places[categorical]).tolist():
            own = np.flatnonzero(categorical & (places == place))
            edges = np.append(model.bin_mapper.edges_of(self.features[place]), np.inf)
            goes_left = np.unpackbits(splits["categories"][own], axis=1, bitorder="little")
            table = 1 - np.roll(goes_left[:, : len(edges) + 1], -1, axis=1)
            rows = slice(self._n_inputs, self._n_inputs + len(own))
            source[own], threshold[own], self._n_inputs = range(rows.start, rows.stop), 1, rows.stop
            self._category_tables.append((place, edges, rows, table))
        return source, threshold, negated

    def add_trees(self, values: np.ndarray, scores: np.ndarray) -> None:
        """Add the trees in order to `scores` [output, row], given `values` [used feature, row]."""
        step = max(1, min(ROWS_PER_CHUNK, INPUTS_PER_CHUNK // self._n_inputs))
        for start in range(0, values.shape[1], step):
            inputs, own = self._inputs(values[:, start : start + step]), scores[:, start:][:, :step]
            n_rows = inputs.shape[1]
            if n_rows * self._n_splits <= FEW_TESTS:
                leaves = self._test_all(inputs)
                for run in self._runs:
                    _add(run, leaves[run.start : run.stop], own)
                continue
            find = self._replay if self._replays and n_rows >= MIN_ROWS_REPLAYED else self._walk
            for run in self._runs:
                in_round = len(own) // run.values.shape[1]
                rounds = min(CELLS_PER_STEP // (n_rows * in_round), INPUTS_PER_CHUNK // own.size)
                trees = max(rounds, 1) * in_round
                for first in range(run.start, run.stop, trees):
                    _add(run, find(inputs, slice(first, min(first + trees, run.stop))), own)

    def _inputs(self, values: np.ndarray) -> np.ndarray:
        count, inputs = len(values), np.empty((self._n_inputs, values.shape[1]))
        inputs[:count] = values
        np.negative(inputs[:count], inputs[count : 2 * count])
        for place, edges, rows, table in self._category_tables:
            inputs[rows] = table.take(edges.searchsorted(inputs[place]), axis=1)  # NaN sorts last
        return inputs

    def _test_all(self, inputs: np.ndarray) -> np.ndarray:
        """For a few rows: test every split at once, so that a step down is a single lookup."""
        splits, leaves = slice(self._n_splits), []
        following = self._on_failure.copy()
        for row in inputs.T:
            passes = row.take(self._source[splits]) >= self._threshold[splits]
            np.add(self._on_failure[splits], self._jump[splits] * passes, following[splits])
            step, at = following.take, self._roots
            while at.min() < self._n_splits:
                at = step(step(step(step(step(step(at))))))  # the check costs as much as these
            leaves.append(at)
        return np.array(leaves).T

    def _walk(self, inputs: np.ndarray, trees: slice) -> np.ndarray:
        """For large trees: every (tree, row) steps down together, and drops out at its leaf."""
        n_rows, roots = inputs.shape[1], self._roots[trees]
        leaves = at = np.repeat(roots, n_rows)
        pairs, rows = np.arange(len(at)), np.tile(np.arange(n_rows), len(roots))
        while len(at):
            for _ in range(3):  # dropping out costs as much as a step
                values = inputs.take(self._source.take(at) * n_rows + rows)
                passes = values >= self._threshold.take(at)
                at = self._on_failure.take(at) + self._jump.take(at) * passes
            leaves[pairs] = at
            going = np.flatnonzero(at < self._n_splits)
            at, pairs, rows = at.take(going), pairs.take(going), rows.take(going)
        return leaves.reshape(-1, n_rows)

    def _replay(self, inputs: np.ndarray, trees: slice) -> np.ndarray:
        """For small trees and many rows: make each split again, in order, on whole rows of bytes.

        Split k moves some of a leaf's rows to leaf k + 1, the greatest number so far.
        """
        first_leaf = self._first_leaf[trees, None]
        numbers = np.zeros((len(first_leaf), inputs.shape[1]), np.uint8)
        for k, source in enumerate(self._kth_source[:, trees]):
            moves = inputs.take(source, axis=0) >= self._kth_threshold[k, trees]
            moves ^= self._kth_left[k, trees]
            moves &= numbers == self._kth_leaf[k, trees]
            np.maximum(numbers, moves.view(np.uint8) * np.uint8(k + 1), out=numbers)
        return first_leaf + numbers


def _add(run: _Run, leaves: np.ndarray, scores: np.ndarray) -> None:
    """Add the values of `leaves` [tree, row] round by round, as `sum` would not promise to."""
    rounds = run.values.take(leaves - run.first_leaf, 0).swapaxes(1, 2).reshape(-1, *scores.shape)
    if len(rounds) < scores.size:
        for values in rounds:
            scores += values
    else:
        rounds[0] += scores
        scores[...] = np.add.accumulate(rounds)[-1]
