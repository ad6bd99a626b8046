"""The labels of the rows in training, on the host and on a device."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.binning.mapper import padded
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.hashes import tie_keys
from gbdt_gpu.model.tasks import Task
from gbdt_gpu.tables.labels import renumbered
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.fixed_point import sum_bits
from gbdt_kernels.rules.leaf_reductions import Pass
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import Rows


@dataclass(frozen=True)
class Labels:
    """The labels of rows of non-zero weight, on the host, in the form that losses read."""

    targets: np.ndarray  # float64 [target, row]
    weights: np.ndarray | None  # float64, positive, below 2
    offset: np.ndarray | None  # [row, output]
    queries: np.ndarray | None = None  # numbered from 0
    positions: np.ndarray | None = None
    weight_unit: float = 1.0  # the user's weight for which `weights` has 1
    n_classes: int = 0  # if the targets are the numbers of classes
    start_scores: np.ndarray | None = None  # [row, output]; see `Dataset`
    tie_keys: np.ndarray | None = None  # which order a query's rows of equal score in training
    is_repeated: np.ndarray | None = None  # in a calibration: which rows the old trees know
    task: Task | None = None  # by which a scorer gets the user's own classes

    @classmethod
    def of(cls, data: Dataset, n_classes: int) -> "Labels":
        """Take the labels of a Dataset whose `y` is already encoded, as [row, target]."""
        assert data.y is not None
        weights, unit = data.sample_weight, 1.0
        if weights is not None:
            # A power of two from the median, so that equal weights of any size act as no weights.
            unit = float(np.partition(weights, len(weights) // 2)[len(weights) // 2])
            unit /= 2 * inverse_scale(weights / unit)
            weights = weights / unit
        queries = None if data.qid is None else renumbered(data.qid)
        labels = cls(data.y.T, weights, data.offset, queries, data.position, unit, n_classes)
        keys = None if queries is None or not data.bins else tie_keys(data, queries)
        return replace(labels, start_scores=data.start_scores, tie_keys=keys)

    def __len__(self) -> int:
        return self.targets.shape[1]

    def __getitem__(self, rows: np.ndarray) -> "Labels":
        """Select some rows, which must hold whole queries."""
        by_row = {"weights": self.weights, "offset": self.offset, "positions": self.positions}
        by_row |= {"start_scores": self.start_scores, "tie_keys": self.tie_keys}
        by_row |= {"is_repeated": self.is_repeated}
        own: dict[str, Any] = {name: v[rows] for name, v in by_row.items() if v is not None}
        if self.queries is not None:
            own["queries"] = renumbered(self.queries[rows]) if len(rows) else self.queries[:0]
        return replace(self, targets=self.targets[:, rows], **own)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean over the last axis. BLAS would sum in an order of its own."""
        return np.average(np.ascontiguousarray(values), axis=-1, weights=self.weights)

    def median_weight(self) -> float:
        return 1.0 if self.weights is None else float(np.median(self.weights))

    def residuals(self) -> np.ndarray:
        """The targets less the offset."""
        return self.targets if self.offset is None else self.targets - self.offset.T

    def spreads(self) -> np.ndarray:
        """Each target's mean distance from its mean, or exactly 0 if it is constant."""
        scale = inverse_scale(residuals := self.residuals())
        moved = (residuals * scale) - residuals[:, :1] * scale
        return self.mean(np.abs(moved - self.mean(moved)[:, None])) / scale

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
    partition: RowPartition

    def every_row(self, output: int, bits: int | None = None) -> Pass:
        """Describe a pass with no sampling. By default amounts are as wide as their sum allows."""
        bits = bits or sum_bits(self.partition.n_rows)
        return Pass(len(self.host), DRAWS, self.backend.xp.zeros(0, np.int32), output, bits)

    def total_weight(self) -> float:
        """The sum of the weights, as the device has rounded them."""
        weights = self.host.weights
        if weights is None:
            return len(self.host)
        return float(weights.astype(np.float32).sum(dtype=np.float64))

    def as_given(self, array: Array) -> Array:
        """Reshape [output, padded row] as users know it: [row], or [row, output] for several."""
        return array[0, : len(self.host)] if len(array) == 1 else array[:, : len(self.host)].T


def inverse_scale(values: np.ndarray) -> float:
    """The power of two that brings the largest of `values` to between a half and one."""
    largest = max(values.max(), -values.min())
    return math.ldexp(1.0, -max(math.frexp(largest)[1], -1000))
