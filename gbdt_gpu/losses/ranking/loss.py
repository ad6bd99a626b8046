"""Losses on the pairs of documents within a query."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import Step
from gbdt_gpu.losses.base import Loss, Measure, Metric
from gbdt_gpu.losses.labels import DeviceLabels, Labels
from gbdt_gpu.losses.line_search import Counters, fixed_leaves
from gbdt_gpu.losses.ranking.measures import MEASURES
from gbdt_gpu.losses.ranking.queries import QueryGroups, label_gains
from gbdt_gpu.losses.registry import Family, Parameters, register
from gbdt_gpu.losses.regression import SquaredError
from gbdt_gpu.model.parameters import ALLOWED
from gbdt_kernels.rules import leaf_reductions
from gbdt_kernels.rules import ranking as rules
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.ranking import Queries

POSITION_BITS = 20
# Position effects settle within a few rounds, before the trees can take the credit for them.
POSITION_RATE = 0.5


@dataclass(frozen=True)
class Pairs:
    """Which pairs of documents count, and by how much."""

    rule: Callable[..., Any]  # a pair rule of `gbdt_kernels.rules.ranking`
    by_ndcg: bool = False  # the rule reads each row's share of its query's best DCG
    truncation: int | None = None
    label_gain: Sequence[float] | None = None
    normalize: bool = False
    equal_pairs: bool = False

    def to_device(self, backend: Backend, query_groups: QueryGroups) -> Queries:
        gains, depth, normalize = query_groups.grades, None, False
        if self.by_ndcg:
            depth, normalize = self.truncation, self.normalize
            gains, _ = query_groups.shares_of_ideal(
                label_gains(query_groups.labels, self.label_gain), depth
            )
        return query_groups.to_device(backend, gains, depth, normalize, self.equal_pairs)


class RankingLoss(Loss):
    """A pairwise loss. Given positions, it also learns each one's effect on a row's score."""

    is_pointwise = False
    default_metric = "ndcg@10"
    own_metrics = (default_metric, *MEASURES)

    def __init__(self, labels: Labels, pairs: Pairs) -> None:
        super().__init__(labels)
        self._pairs, self._query_groups = pairs, QueryGroups(labels, tie_keys=labels.tie_keys)
        if labels.positions is not None:
            self.state = {"position_bias": [0.0] * (labels.communicator.max(labels.positions) + 1)}

    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        return np.zeros(1)  # only differences count

    def starting_derivatives(
        self, backend: Backend, labels: Labels, base_scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Treat the relevance as a number to predict."""
        pointwise = SquaredError(labels)
        return pointwise.starting_derivatives(
            backend, labels, pointwise.best_constants(backend, labels)
        )

    def _positions(self, labels: DeviceLabels) -> Array | None:
        """Upload each padded row's position. One that training never saw counts as its last."""
        if labels.host.positions is None or not self.state:
            return None
        positions = np.zeros(len(labels.rows.weights), np.int32)
        positions[: len(labels.host)] = labels.host.positions
        return labels.backend.upload(positions.clip(max=len(self.state["position_bias"]) - 1))

    def _biased(self, labels: DeviceLabels, positions: Array | None) -> Array:
        """The scores with their positions' effects."""
        if positions is None:
            return labels.rows.scores[0]
        bias = labels.backend.upload(np.array(self.state["position_bias"]))
        return labels.rows.scores[0] + bias[positions]

    def gradient_step(self, labels: DeviceLabels) -> Step:
        backend, rows, positions = labels.backend, labels.rows, self._positions(labels)
        queries = self._pairs.to_device(backend, self._query_groups)
        scores = rows.scores[0] if positions is None else rows.scores[0].copy()
        pairs = [backend.pairs_step(self._pairs.rule, queries, scores, rows)]
        pairs *= len(queries.rows) > 0  # a worker may hold none
        if positions is None:
            return backend.in_order(pairs)

        def add_bias() -> None:
            scores[...] = self._biased(labels, positions)

        now, count = labels.every_row(0, POSITION_BITS), len(self.state["position_bias"])
        counters = Counters(labels, fixed_leaves(positions, count, now), 1)
        counting = counters.counting(leaf_reductions.grad_hess_sums)
        return backend.in_order([add_bias, *pairs, *counting, lambda: self._update_bias(counters)])

    def _update_bias(self, counters: Counters) -> None:
        """Move each position's effect by a damped Newton step."""
        bias, (g, h) = np.array(self.state["position_bias"]), counters.take().T
        bias -= POSITION_RATE * (g / (h + 2.0**POSITION_BITS)).clip(-1, 1)
        self.state = {"position_bias": bias.tolist()}

    def own_metric(self, name: str) -> Metric | None:
        parts = re.fullmatch(r"(\w+)(?:@([1-9][0-9]*))?", name)
        if not parts or parts[1] not in MEASURES:
            return None
        k = int(parts[2]) if parts[2] else None
        prepare = functools.partial(MEASURES[parts[1]], k=k, label_gain=self._pairs.label_gain)
        return Metric(name, functools.partial(self._prepare, prepare), greater_is_better=True)

    def _prepare(self, prepare: Callable[..., Any], _: Loss, labels: DeviceLabels) -> Measure:
        measure = prepare(labels.backend, QueryGroups(labels.host))
        positions = self._positions(labels)
        return lambda: measure(self._biased(labels, positions))


@register(
    Family.RANKING, "lambdarank", truncation=ALLOWED["truncation"], normalize=ALLOWED["normalize"]
)
def _lambdarank(labels: Labels, parameters: Parameters) -> Loss:
    truncation = parameters["truncation"] and int(parameters["truncation"])
    pairs = Pairs(
        rules.lambdarank, True, truncation, parameters["label_gain"], parameters["normalize"]
    )
    return RankingLoss(labels, pairs)


@register(Family.RANKING, "ranknet", equal_pairs=ALLOWED["equal_pairs"])
def _ranknet(labels: Labels, parameters: Parameters) -> Loss:
    pairs = Pairs(
        rules.ranknet, label_gain=parameters["label_gain"], equal_pairs=parameters["equal_pairs"]
    )
    return RankingLoss(labels, pairs)
