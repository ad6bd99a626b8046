"""What the boosting loop asks of a loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.model import links
from gbdt_gpu.tables.labels import renumbered
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.fixed_point import sum_bits
from gbdt_kernels.rules.leaf_reductions import Pass
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import Rows


@dataclass(frozen=True)
class Labels:
    """The rows that count, on the host."""

    targets: np.ndarray  # float64 [target, row]
    weights: np.ndarray | None  # float64, positive, below 2
    offset: np.ndarray | None  # [row, output]
    queries: np.ndarray | None = None  # numbered from 0
    positions: np.ndarray | None = None

    def __len__(self) -> int:
        return self.targets.shape[1]

    def take(self, rows: np.ndarray) -> "Labels":
        """Some of the rows, which hold whole queries."""
        weights, offset, queries, positions = (
            None if values is None else values[rows]
            for values in (self.weights, self.offset, self.queries, self.positions)
        )
        if queries is not None and len(queries):
            queries = renumbered(queries)
        return Labels(self.targets[:, rows], weights, offset, queries, positions)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over the last axis. BLAS is avoided: its order of summing depends on the machine."""
        return np.average(np.ascontiguousarray(values), axis=-1, weights=self.weights)

    def typical_weight(self) -> float:
        return 1.0 if self.weights is None else float(np.median(self.weights))

    def residuals(self) -> np.ndarray:
        return self.targets if self.offset is None else self.targets - self.offset.T


class Placed(NamedTuple):
    """Labels, and their copy on a device, whose scores follow the fit."""

    backend: Backend
    labels: Labels
    rows: Rows
    partition: RowPartition | None = None  # in a cluster, these are one worker's rows

    def every_row(self, output: int, bits: int | None = None) -> Pass:
        """A pass with no sampling. By default its amounts are as wide as their sum allows."""
        bits = bits or sum_bits(
            len(self.labels) if self.partition is None else self.partition.n_rows
        )
        return Pass(len(self.labels), 0, DRAWS, self.backend.xp.zeros(0, np.int32), output, bits, 0)

    def reduce_by_leaf(
        self, rule: Callable[..., Any], now: Pass, leaves: Array, own: Array
    ) -> Array:
        """As `Backend.reduce_by_leaf`, over all the workers."""
        counters = self.backend.reduce_by_leaf(rule, self.rows, now, leaves, own)
        return (
            counters if self.partition is None else self.partition.communicator.allreduce(counters)
        )

    def total_weight(self) -> float:
        weights = self.labels.weights
        if weights is None:
            return len(self.labels)
        return float(weights.astype(np.float32).sum(dtype=np.float64))

    def as_given(self, array: Array) -> Array:
        """[output, padded row] as the user knows it: [row], or [row, output] for several."""
        return array[0, : len(self.labels)] if len(array) == 1 else array[:, : len(self.labels)].T


class Leaves(NamedTuple):
    """Where the rows fell in one tree."""

    of_rows: Array
    n_leaves: int
    now: Pass


class Metric(NamedTuple):
    name: str
    prepare: Callable[["Loss", Placed], Callable[[], float]]
    greater_is_better: bool = False


class Loss(ABC):
    """A loss, set up for the labels of one fit.

    Its rule emits gradients times `g_scale` and hessians times `h_scale`, which bring targets of
    any size into the range of float32.
    """

    link = links.identity
    rule: Callable[..., None]  # emits gradients
    value_rule: Callable[..., Any]  # gives a row's loss, times `value_scale`
    metrics: tuple[str, ...] = ("loss",)  # that suit it; the first is the default
    g_scale = h_scale = value_scale = 1.0
    state: Mapping[str, Any] = MappingProxyType({})  # plain data that it learns beside the trees

    def __init__(self, labels: Labels) -> None:
        self.n_outputs = len(labels.targets)

    @abstractmethod
    def best_constants(self, backend: Backend, labels: Labels) -> np.ndarray:
        """The starting score of each output, given the offset."""

    def device_targets(self, targets: np.ndarray) -> np.ndarray:
        """The targets as its rules read them. Refuses those outside the loss's range."""
        return targets

    def constants(self) -> list[float]:
        """The `Rows.constants` of its rules."""
        return [self.g_scale]

    def score_unit(self, output: int) -> float:
        """The change in a score when the rule's gradient over its hessian is 1."""
        return self.h_scale / self.g_scale

    def step_limit(self, output: int, learning_rate: float) -> float:
        """The largest Newton step that a leaf may take, before shrinkage."""
        return math.inf

    def check_monotone(self) -> None:  # noqa: B027
        """Refuse monotone constraints, if monotone trees would not make monotone predictions."""

    def emit_gradients(self, placed: Placed) -> None:
        placed.backend.apply_loss(type(self).rule, placed.rows)

    def line_search(self, placed: Placed, leaves: Leaves) -> np.ndarray | None:
        """The best value of each leaf, or None if Newton's step is to stand."""
        return None

    def calibration(self, placed: Placed) -> Callable[[], float] | None:
        """For a distribution: by what factor its variance is too small on these held-out rows."""
        return None

    def metric(self, name: str) -> Metric | None:
        """A metric of its own, if it has one of that name."""
        return None

    def measure(self, placed: Placed) -> Callable[[], float]:
        """A function that gives the mean loss at the scores of the moment."""
        weight, rule = placed.total_weight(), type(self).value_rule
        return lambda: placed.backend.sum_rows(rule, placed.rows) / weight / self.value_scale


def inverse_scale(values: np.ndarray) -> float:
    """The power of two that brings the largest of `values` to between a half and one."""
    largest = max(values.max(), -values.min())
    return math.ldexp(1.0, -max(math.frexp(largest)[1], -1000))


def squared_scale(scale: float) -> float:
    """Held within float64, where the square of a very large or small target is not."""
    return min(max(scale * scale, 2.0**-1000), 2.0**1000)
