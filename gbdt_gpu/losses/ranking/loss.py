"""Losses on the pairs of documents within a query."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.base import Step
from gbdt_gpu.losses.base import Loss, Measure, Metric, Staged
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
from gbdt_kernels.rules.records import Rows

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

    def step(self, backend: Backend, query_groups: QueryGroups, scores: Array, rows: Rows) -> Step:
        """Bind the writing of the rows' gradients and hessians, at these scores."""
        gains, depth, normalize = query_groups.grades, None, False
        if self.by_ndcg:
            depth, normalize = self.truncation, self.normalize
            gains, _ = query_groups.shares_of_ideal(
                label_gains(query_groups.labels, self.label_gain), depth
            )
        queries = query_groups.to_device(backend, gains, depth, normalize, self.equal_pairs)
        steps = [backend.ranking_step(queries, scores), backend.pairs_step(self.rule, queries)]
        return backend.in_order([*steps, backend.emitting_step(queries, rows)])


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

    def _biased(self, labels: DeviceLabels, positions: Array | None) -> tuple[Array, list[Step]]:
        """The scores with their positions' effects, and any step that brings them up to date."""
        if positions is None:
            return labels.rows.scores[0], []
        scores = labels.rows.scores[0].copy()

        def add_bias() -> None:
            bias = labels.backend.upload(np.array(self.state["position_bias"]))
            scores[...] = labels.rows.scores[0] + bias[positions]

        return scores, [add_bias]

    def gradient_step(self, labels: DeviceLabels) -> Step:
        backend, positions = labels.backend, self._positions(labels)
        scores, steps = self._biased(labels, positions)
        steps.append(self._pairs.step(backend, self._query_groups, scores, labels.rows))
        if positions is not None:
            now, count = labels.every_row(0, POSITION_BITS), len(self.state["position_bias"])
            counters = Counters(labels, fixed_leaves(positions, count, now), 1)
            steps += counters.counting(leaf_reductions.grad_hess_sums)
            steps.append(functools.partial(self._update_bias, counters))
        return backend.in_order(steps)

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
        scores, biasing = self._biased(labels, self._positions(labels))
        measure = prepare(labels.backend, QueryGroups(labels.host), scores)
        return Staged(labels.backend.in_order([*biasing, measure.step]), measure.read)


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
