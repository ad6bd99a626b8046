"""Losses on the pairs of documents within a query."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.losses.base import Labels, Loss, Metric, Placed
from gbdt_gpu.losses.line_search import paired_totals
from gbdt_gpu.losses.ranking.measures import MEASURES
from gbdt_gpu.losses.ranking.queries import Grouping, label_gains
from gbdt_kernels.rules import leaf_reductions
from gbdt_kernels.rules import ranking as rules
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.ranking import Queries

POSITION_BITS = 20
# Position effects settle within a few rounds, before the trees can take the credit for them.
POSITION_RATE = 0.5


@dataclass(frozen=True)
class Pairs:
    """Which pairs count, and by how much."""

    loss: str
    truncation: int | None = None
    label_gain: Sequence[float] | None = None
    normalize: bool = False
    equal_pairs: bool = False

    def place(self, backend: Backend, grouping: Grouping, part: Placed | None = None) -> Queries:
        """For all of `grouping`, or for the `part` of it that is one worker's."""
        gains, depth, normalize = grouping.grades, None, False
        if self.loss == "lambdarank":
            depth, normalize = self.truncation, self.normalize
            gains, _ = grouping.shares_of_ideal(
                label_gains(grouping.labels, self.label_gain), depth
            )
        if part and part.partition:
            gains, grouping = gains[part.partition.rows], Grouping(part.labels, grouping.longest)
        return grouping.place(backend, gains, depth, normalize, self.equal_pairs)

    def emit(self, placed: Placed, queries: Queries, scores: Array) -> None:
        """Write the rows' gradients and hessians at these scores."""
        if not len(queries.rows):  # a worker may hold none
            return
        placed.backend.rank(queries, scores)
        placed.backend.sum_pairs(getattr(rules, self.loss), queries)
        placed.backend.emit_pairs(queries, placed.rows)


class RankingLoss(Loss):
    """With positions, a row's score in training also has its position's effect, learned here."""

    metrics = ("ndcg@10", *MEASURES)

    def __init__(self, labels: Labels, pairs: Pairs) -> None:
        super().__init__(labels)
        self._pairs, self._grouping = pairs, Grouping(labels)
        self._queries: Queries | None = None
        if labels.positions is not None:
            self.state = {"position_bias": [0.0] * (labels.positions.max() + 1)}

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        return np.zeros(1)  # only differences count

    def _positions(self, placed: Placed) -> Array | None:
        """By padded row. One that training never saw counts as its last."""
        if placed.labels.positions is None or not self.state:
            return None
        positions = np.zeros(len(placed.rows.weights), np.int32)
        positions[: len(placed.labels)] = placed.labels.positions
        return placed.backend.upload(positions.clip(max=len(self.state["position_bias"]) - 1))

    def _biased(self, placed: Placed, positions: Array | None) -> Array:
        if positions is None:
            return placed.rows.scores[0]
        bias = placed.backend.upload(np.array(self.state["position_bias"]))
        return placed.rows.scores[0] + bias[positions]

    def emit_gradients(self, placed: Placed) -> None:
        if self._queries is None:
            self._queries = self._pairs.place(placed.backend, self._grouping, placed)
            self._own_positions = self._positions(placed)
        self._pairs.emit(placed, self._queries, self._biased(placed, self._own_positions))
        if self._own_positions is not None:
            self._update_bias(placed)

    def _update_bias(self, placed: Placed) -> None:
        backend, bias = placed.backend, np.array(self.state["position_bias"])
        now = placed.every_row(0, POSITION_BITS)
        unused = backend.xp.zeros(len(bias), np.int64)
        counters = placed.reduce_by_leaf(
            leaf_reductions.grad_hess_sums, now, self._own_positions, unused
        )
        g, h = paired_totals(backend, counters)
        bias -= POSITION_RATE * (g / (h + 2.0**POSITION_BITS)).clip(-1, 1)
        self.state = {"position_bias": bias.tolist()}

    def metric(self, name: str) -> Metric | None:
        parts = re.fullmatch(r"(\w+)(?:@([1-9][0-9]*))?", name)
        if not parts or parts[1] not in MEASURES:
            return None
        prepare = functools.partial(MEASURES[parts[1]], k=int(parts[2]) if parts[2] else None)
        if parts[1] == "ndcg":
            prepare = functools.partial(prepare, label_gain=self._pairs.label_gain)
        return Metric(name, functools.partial(self._prepare, prepare), greater_is_better=True)

    def _prepare(self, prepare: Callable[..., Any], _: Loss, placed: Placed) -> Callable[[], float]:
        measure = prepare(placed.backend, Grouping(placed.labels))
        positions = self._positions(placed)
        return lambda: measure(self._biased(placed, positions))
