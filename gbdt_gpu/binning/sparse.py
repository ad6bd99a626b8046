"""The bins of a sparse table. They stay on the host, and stand in for dense columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csc_array, hstack, vstack

from gbdt_gpu.binning.mapper import BinMapper, padded
from gbdt_gpu.tables import Table
from gbdt_gpu.tables.derived import Derived
from gbdt_gpu.tables.sources import SparseMatrix
from gbdt_gpu.tables.sparse_values import compact, sparse_values
from gbdt_gpu.threads import run_tasks, spans
from gbdt_kernels.cpu import sparse_binning as kernels
from gbdt_kernels.cpu.binning import FAN
from gbdt_kernels.rules.records import BINS, SPLIT, Forest

WORK_PER_TASK = 1 << 20  # entries to bin, or cells to fill: enough to repay a thread


@dataclass(frozen=True, eq=False)
class SparseBins:
    """The bins of a sparse table, compressed by column.

    An entry is a bin XOR its feature's bin of zero, so an absent one is in the bin of zero.
    """

    codes: csc_array  # uint8 [row, feature]; no zero is stored, and rows are in order
    zero_bins: np.ndarray
    categorical: np.ndarray

    @classmethod
    def read(
        cls, table: Table, rows: slice, bin_mapper: BinMapper, derived: Sequence[Derived],
        threads: int, wanted: np.ndarray | None = None,
    ) -> "SparseBins":  # fmt: skip
        """Bin some rows' columns and `derived` features. Those not `wanted` have no entries.

        If an absent entry is NaN, the missing bin plays the part of the bin of zero.
        """
        assert isinstance(table.source, SparseMatrix)
        values = sparse_values(table, rows, derived, wanted)
        codes = np.empty(values.nnz, np.uint8)
        zero_bins = bin_mapper.absent_bins(table.source.absent)

        def bin_span(span: slice) -> None:
            kernels.bin_columns(
                values.indptr[span.start :], values.data, bin_mapper.edges,
                bin_mapper.starts[span.start :], zero_bins[span], np.empty(BINS + FAN), codes,
            )  # fmt: skip

        run_tasks(bin_span, _tasks(len(bin_mapper), values.nnz), threads)
        matrix = csc_array((codes, values.indices, values.indptr), shape=values.shape)
        matrix.eliminate_zeros()
        categorical = np.pad(table.schema.categorical, (0, len(derived)))
        return cls(compact(matrix), zero_bins, categorical)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the dense form: [feature, padded row]."""
        return len(self.zero_bins), padded(self.codes.shape[0])

    def with_codes(self, codes: Any) -> "SparseBins":
        """The same features in other rows, given as any SciPy matrix."""
        return replace(self, codes=compact(csc_array(codes)))

    def take(self, rows: np.ndarray) -> "SparseBins":
        return self.with_codes(self.codes[rows])

    def joined(self, pieces: Sequence[tuple[np.ndarray, csc_array]]) -> "SparseBins":
        """Put in order the rows of some pieces, each of which is their numbers and their codes."""
        numbers, codes = zip(*pieces, strict=True)
        return self.with_codes(vstack(codes, "csc")[np.argsort(np.concatenate(numbers))])

    def beside(self, more: "SparseBins") -> "SparseBins":
        """These features, followed by those of `more`."""
        return SparseBins(
            compact(hstack([self.codes, more.codes], format="csc")),
            np.concatenate([self.zero_bins, more.zero_bins]),
            np.concatenate([self.categorical, more.categorical]),
        )

    def dense(self, features: np.ndarray, first: int, width: int, threads: int) -> np.ndarray:
        """The bins of `width` rows from `first`, as uint8 [feature, row], padded with zeros."""
        codes, X_binned = self.codes, np.empty((len(features), width), np.uint8)

        def densify(span: slice) -> None:
            arrays = codes.indptr, codes.indices, codes.data, self.zero_bins
            kernels.densify_columns(*arrays, features[span], first, X_binned[span])

        run_tasks(densify, _tasks(len(features), X_binned.size // 8), threads)
        return X_binned


def _tasks(features: int, work: int) -> list[slice]:
    """Divide the features into spans of about WORK_PER_TASK."""
    return spans(features, -(-features // (work // WORK_PER_TASK + 1)) or 1)


def narrowed(forest: Forest) -> tuple[np.ndarray, Forest]:
    """The features that a forest uses (at least one), and the forest over those alone."""
    splits = forest.splits.view(np.uint8).copy().view(SPLIT)
    features, places = np.unique(np.append(splits["feature"], 0), return_inverse=True)
    splits["feature"] = places[:-1]
    return features, forest._replace(splits=splits)
