"""Gradient boosting as the textbook has it: float64, no bins, and every split tried in turn.

The product rounds gradients to integers and gains to float32, so of two splits whose gains all but
tie it may take either, and all later splits then differ. Given the product's model, the oracle
therefore takes the product's side of such a tie, counts it, and fails on any other disagreement.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.planner import NODE_DRAWS
from gbdt_kernels.rules.random_splits import drawn_cut
from support import trees

NEAR_TIE = 2e-3  # of the greater gain; gradients that are summed in 15 bits explain this much
NO_GAIN = 1e-7  # of a tree's sum of g² / h; rounding finds this much where all rows agree
# LightGBM's constants for categorical splits, which the product shares.
ONE_AGAINST_REST, SMOOTHING, LEAST_ROWS, MOST_CHOSEN = 4, 10.0, 10, 32


class Node(NamedTuple):
    rows: np.ndarray  # a mask of the table's rows
    seed: int = 0  # of its random splits
    path: tuple[int, ...] = ()  # the columns of the splits above it
    low: float = -np.inf  # the bounds that monotone constraints put on its value
    high: float = np.inf

    def children(self, column, right, direction, middle):
        """Under a monotone split, neither side may pass `middle`."""
        left = Node(self.rows & ~right, draw(self.seed, 0), (*self.path, column), *self[3:])
        right = left._replace(rows=right, seed=draw(self.seed, 1))
        if direction > 0:
            return left._replace(high=middle), right._replace(low=middle)
        if direction < 0:
            return left._replace(low=middle), right._replace(high=middle)
        return left, right


class Split(NamedTuple):
    gain: float
    leaf: int = 0
    column: int = 0
    right: np.ndarray | None = None  # a mask of the table's rows
    middle: float = 0.0  # of the two sides' values


@dataclass
class Oracle:
    """The parameters are the estimators'. `categories` has each such column's, by code."""

    n_estimators: int
    learning_rate: float = 0.1
    max_leaf_nodes: int = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    min_child_weight: float = 0.0
    min_split_gain: float = 0.0
    l1_regularization: float = 0.0
    l2_regularization: float = 0.0
    monotonic_cst: dict | None = None
    interaction_cst: list | None = None
    splitter: str = "best"
    categories: dict = field(default_factory=dict)
    gains: list = field(default_factory=list, init=False)
    near_ties: int = field(default=0, init=False)

    def fit_scores(self, X, loss, beside=None):
        """The training rows' scores [output, row], for a loss from `oracle_losses`.

        `beside` is the product's fitted estimator.
        """
        self._X, self._directions = X, self.monotonic_cst or {}
        self._smoothing = SMOOTHING * np.median(loss.weights) * loss.hessian_unit
        scores = np.repeat(np.array(loss.start())[:, None], len(X), axis=1)
        theirs = beside and _splits_of(beside, X)
        for round_ in range(self.n_estimators):
            for output, (g, h) in enumerate(zip(*loss.derivatives(scores), strict=True)):
                self._g, self._h = g * loss.weights, h * loss.weights
                seed = draw(draw(0, round_ * len(scores) + output), NODE_DRAWS)
                leaves, splits = self._grow(draw(seed, 0), theirs and next(theirs))
                change = np.zeros(len(X))
                if loss.line_search:
                    for leaf in leaves:
                        change[leaf.rows] = loss.line_search(output, scores[output], leaf.rows)
                    change = self._clipped_to_monotone(change, splits)
                else:
                    for leaf in leaves:
                        change[leaf.rows] = self._newton(leaf, leaf.rows)[0]
                    change = loss.score_change(output, change, self.learning_rate)
                scores[output] += self.learning_rate * change
        return scores

    def _newton(self, node, rows, extra_l2=0.0):
        """The best value for some of a node's rows, and twice the fall in the penalised loss."""
        g, l1 = self._g[rows].sum(), self.l1_regularization
        h = self._h[rows].sum() + self.l2_regularization + extra_l2
        value = min(max(-np.sign(g) * max(abs(g) - l1, 0) / h, node.low), node.high)
        return value, -(2 * g * value + h * value**2 + 2 * l1 * abs(value))

    def _clipped_to_monotone(self, values, splits):
        """A line search's values, held to the midpoint of the sides' means at each such split."""
        nodes = [Node(np.ones(len(values), bool))]
        for _, leaf, column, right, _ in splits:
            node = nodes[leaf]
            sides = node.rows & ~right, right
            means = [np.average(values[side], weights=self._h[side]) for side in sides]
            middle = np.clip(means, node.low, node.high).mean()
            nodes[leaf], new = node.children(column, right, self._directions.get(column, 0), middle)
            nodes.append(new)
        return sum(node.rows * values.clip(node.low, node.high) for node in nodes)

    def _may_interact(self, columns):
        if self.interaction_cst is None:
            return True
        rest = set(range(self._X.shape[1])).difference(*self.interaction_cst)
        return any(set(columns) <= set(group) for group in [*self.interaction_cst, rest])

    def _tried(self, node, column, cuts):
        """All of some cuts, or the one that a random split draws."""
        if self.splitter == "best" or not len(cuts):
            return cuts
        return [cuts[drawn_cut(node.seed, column, len(cuts))]]

    def _thresholds(self, node, column):
        """The rows that may go right, for a numeric column; and no extra penalty."""
        values, rows = self._X[:, column], node.rows
        missing = rows & np.isnan(values)
        own = values[rows & ~missing]
        # Cutting below all of a node's values sends only the missing left.
        cuts = np.unique([np.nanmin(values), *own])
        if self.splitter == "random" and len(own):
            spanned = np.unique(values[(values >= own.min()) & (values < own.max())])
            cuts = self._tried(node, column, list(spanned)) or [own.min()]
        for value in cuts:
            above = rows & (values > value)
            for right in [above | missing, above] if missing.any() else [above]:
                yield right, 0.0

    def _category_sets(self, node, column):
        """Few categories are tried alone. More are sorted by value, and cut near either end."""
        values, rows, categories = self._X[:, column], node.rows, self.categories[column]
        groups = [rows & np.isnan(values), *(rows & (values == each) for each in categories)]
        if len(groups) <= ONE_AGAINST_REST:
            present = [group for group in groups if group.any()]
            yield from ((rows & ~group, 0.0) for group in self._tried(node, column, present))
            return
        groups = [each for each in groups if each.sum() >= min(LEAST_ROWS, self.min_samples_leaf)]
        groups.sort(key=lambda own: self._g[own].sum() / (self._h[own].sum() + self._smoothing))
        step = min(100, len(rows) // 50 + 1)  # rows between the cuts that are tried
        sizes = self._tried(node, column, range(1, min(MOST_CHOSEN, (len(groups) + 1) // 2) + 1))
        for ordered in groups, groups[::-1]:
            tried = 0
            for size in sizes:
                right = rows & ~np.any(ordered[:size], axis=0)
                count = rows.sum() - right.sum()
                if count >= self.min_samples_leaf and min(count - tried, right.sum()) >= step:
                    tried = count
                    yield right, self._smoothing

    def _options(self, leaf, node):
        """Every allowed split of one leaf."""
        whole = self._newton(node, node.rows)[1]
        for column in range(self._X.shape[1]):
            if len(node.path) == self.max_depth or not self._may_interact((*node.path, column)):
                continue
            cuts = self._category_sets if column in self.categories else self._thresholds
            for right, extra_l2 in cuts(node, column):
                sides = node.rows & ~right, right
                if all(
                    side.sum() >= self.min_samples_leaf
                    and self._h[side].sum() >= self.min_child_weight
                    for side in sides
                ):
                    (a, worth_a), (b, worth_b) = (self._newton(node, s, extra_l2) for s in sides)
                    if self._directions.get(column, 0) * (b - a) >= 0:
                        yield Split(worth_a + worth_b - whole, leaf, column, right, (a + b) / 2)

    def _grow(self, seed, theirs):
        """A tree's leaves and splits. Split k sends its right side to leaf k + 1."""
        leaves, splits = [Node(np.ones(len(self._X), bool), seed)], []
        options, curved = list(self._options(0, leaves[0])), self._h > 0
        noise = 0 if theirs is None else NO_GAIN * (self._g[curved] ** 2 / self._h[curved]).sum()
        while len(leaves) < self.max_leaf_nodes:
            best = max(options, key=lambda option: option.gain, default=Split(0))
            if theirs:
                best = self._concede(best, options, noise, *theirs.pop(0))
            elif best.gain <= self.min_split_gain + noise:
                break
            else:
                assert theirs is None, f"the product stopped short of a gain of {best.gain}"
            assert best.gain > self.min_split_gain - noise
            self.gains.append(best.gain)
            splits.append(best)
            _, leaf, column, right, middle = best
            direction = self._directions.get(column, 0)
            leaves[leaf], new = leaves[leaf].children(column, right, direction, middle)
            leaves.append(new)
            options = [option for option in options if option.leaf != leaf]
            options += [*self._options(leaf, leaves[leaf]), *self._options(len(splits), new)]
        assert not theirs, "the product made too many splits"
        return leaves, splits

    def _concede(self, best, options, noise, leaf, column, right):
        same = [o for o in options if o[1:3] == (leaf, column) and np.array_equal(o.right, right)]
        assert same, "the product made a split that is not allowed"
        shortfall = best.gain - same[0].gain
        assert shortfall <= NEAR_TIE * best.gain + noise, f"{same[0].gain} is not {best.gain}"
        self.near_ties += shortfall > noise
        return same[0]


def _splits_of(model, X):
    """For each tree, the (leaf, column, rows that go right) of its splits, by undoing each."""
    by_tree = model.apply(X).reshape(len(X), -1).T.copy()
    for tree, leaves in zip(trees(model), by_tree, strict=True):
        splits = []
        for k, split in reversed(list(enumerate(tree.splits))):
            splits.insert(0, (split["leaf"], split["feature"], leaves == k + 1))
            leaves[leaves == k + 1] = split["leaf"]
        yield splits
