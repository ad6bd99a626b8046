"""The labels of the rows in training, on the host and on a device."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.collectives import statistics
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.partition import RowGroups, RowPartition, WholeTable
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.hashes import tie_keys
from gbdt_gpu.model.tasks import Task
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.fixed_point import sum_bits
from gbdt_kernels.rules.leaf_reductions import Pass
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import Rows

BY_ROW = "weights", "offset", "queries", "positions", "start_scores", "tie_keys", "is_repeated"
ALL_HERE = WholeTable(0)  # which stands for one of the labels' own length


@dataclass(frozen=True)
class Labels:
    """The labels of rows of non-zero weight, on the host, in the form that losses read.

    On a cluster the arrays and `len` are of this worker's rows, and the statistics are of all.
    """

    targets: np.ndarray  # float64 [target, row]
    weights: np.ndarray | None  # float64, positive, below 2
    offset: np.ndarray | None  # [row, output]
    queries: np.ndarray | None = None  # numbered from 0, over all the workers
    positions: np.ndarray | None = None
    weight_unit: float = 1.0  # the user's weight for which `weights` has 1
    n_classes: int = 0  # if the targets are the numbers of classes
    start_scores: np.ndarray | None = None  # [row, output]; see `Dataset`
    tie_keys: np.ndarray | None = None  # which order a query's rows of equal score in training
    is_repeated: np.ndarray | None = None  # in a calibration: which rows the old trees know
    task: Task | None = None  # by which a scorer gets the user's own classes
    partition: RowPartition = ALL_HERE

    def __post_init__(self) -> None:
        if not self.partition.is_distributed:
            object.__setattr__(self, "partition", WholeTable(len(self)))

    @classmethod
    def of(cls, data: Dataset, n_classes: int) -> "Labels":
        """Take the labels of a Dataset whose `y` is already encoded, as [row, target]."""
        assert data.y is not None
        weights, unit, partition = data.sample_weight, 1.0, data._partition
        if weights is not None:
            # A power of two from the median, so that equal weights of any size act as no weights.
            unit = statistics.nth(partition.communicator, weights, len(data) // 2)
            unit /= 2 * statistics.inverse_scale(weights / unit, partition.communicator)
            weights = weights / unit
        queries = None if data.qid is None else RowGroups.by(partition, data.qid).ids
        keys = None if queries is None or not data.bins else tie_keys(data, queries)
        return cls(
            data.y.T, weights, data.offset, queries, data.position, unit, n_classes,
            data.start_scores, keys, partition=partition,
        )  # fmt: skip

    def __len__(self) -> int:
        return self.targets.shape[1]

    @property
    def n_rows(self) -> int:
        return self.partition.n_rows

    @property
    def communicator(self) -> Communicator:
        return self.partition.communicator

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        """Select some rows, which must hold whole queries."""
        return self.moved(lambda values: values[..., rows], self.partition.subset(rows))

    def moved(
        self, move: Callable[[np.ndarray], np.ndarray], partition: RowPartition = ALL_HERE
    ) -> "Labels":
        """Put each array through a function of [..., row], which gives the rows of `partition`."""
        arrays = {name: getattr(self, name) for name in BY_ROW}
        moved: Any = {name: move(own.T).T for name, own in arrays.items() if own is not None}
        return replace(self, targets=move(self.targets), partition=partition, **moved)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over the last axis."""
        return statistics.exact_sum(self.communicator, values)

    def total_weight(self) -> float:
        return self.n_rows if self.weights is None else float(self.total(self.weights))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean over the last axis."""
        weighted = values if self.weights is None else values * self.weights
        return self.total(weighted) / self.total_weight()

    def quantile(self, values: np.ndarray, level: float) -> float:
        return statistics.quantile(self.communicator, values, level, self.weights)

    def inverse_scale(self, values: np.ndarray) -> float:
        return statistics.inverse_scale(values, self.communicator)

    def median_weight(self) -> float:
        return 1.0 if self.weights is None else statistics.median(self.communicator, self.weights)

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    def residuals(self) -> np.ndarray:
        """The targets less the offset."""
        return self.targets if self.offset is None else self.targets - self.offset.T

    def centered(self, values: np.ndarray) -> np.ndarray:
        """Take the mean from each line of [line, row]. A constant one gives exactly 0."""
        moved = values - self.communicator.min(values, axis=1)[:, None]
        return moved - self.mean(moved)[:, None]

    def spreads(self) -> np.ndarray:
        """Each target's mean distance from its mean, or exactly 0 if it is constant."""
        scale = self.inverse_scale(residuals := self.residuals())
        return self.mean(np.abs(self.centered(residuals * scale))) / scale

    def padded_weights(self, backend: Backend) -> Array:
        """Upload the weights as float32, with 0 for the padding."""
        weights = backend.xp.zeros(padded(len(self)), np.float32)
        own = self.weights
        weights[: len(self)] = 1 if own is None else backend.upload(own.astype(np.float32))
        return weights


class DeviceLabels(NamedTuple):
    """This process's labels on a device, with the scores and gradients that follow the fit."""

    backend: Backend
    host: Labels  # the same rows
    rows: Rows  # the arrays that kernels read and write

    @property
    def partition(self) -> RowPartition:
        return self.host.partition

    def every_row(self, output: int, bits: int | None = None) -> Pass:
        """Describe a pass with no sampling. By default amounts are as wide as their sum allows."""
        bits = bits or sum_bits(self.partition.n_rows)
        return Pass(len(self.host), DRAWS, self.backend.xp.zeros(0, np.int32), output, bits)

    def total_weight(self) -> float:
        """The sum of the weights, as the device has rounded them."""
        weights = self.host.weights
        if weights is None:
            return self.host.n_rows
        return float(self.host.total(weights.astype(np.float32)))

    def as_given(self, array: Array) -> Array:
        """Reshape [output, padded row] as users know it: [row], or [row, output] for several."""
        return array[0, : len(self.host)] if len(array) == 1 else array[:, : len(self.host)].T
