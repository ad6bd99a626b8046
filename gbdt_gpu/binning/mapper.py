"""Each feature's bin edges."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gbdt_kernels.rules.records import BINS, MISSING, ROW_PADDING


def padded(rows: int) -> int:
    """The length of an array over `rows` rows.

    It is an odd multiple of the padding, so that the same row of each column has its own cache set.
    """
    return (-(-rows // ROW_PADDING) | 1) * ROW_PADDING


def floor_to_float32(values: np.ndarray) -> np.ndarray:
    """Round each value down to a float32."""
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        return np.where(nearest > values, np.nextafter(nearest, -np.inf), nearest)


@dataclass(frozen=True, eq=False)
class BinMapper:
    """The bin edges of every feature.

    A value's bin is one more than the number of its feature's edges that are less than it. Feature
    f has the edges from `starts[f]` to `starts[f + 1]`.
    """

    edges: np.ndarray  # float64, feature after feature; none is +infinity
    starts: np.ndarray  # int64

    @classmethod
    def counted(cls, edges: np.ndarray, counts: Any) -> "BinMapper":
        """Build one from all the edges, end to end, and the number that each feature has."""
        return cls(edges, np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]))

    @classmethod
    def of(cls, features: Iterable[np.ndarray]) -> "BinMapper":
        """Build one from each feature's edges, which may be padded with infinity."""
        own = [edges[edges < np.inf] for edges in features]
        return cls.counted(np.concatenate([[], *own]), list(map(len, own)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, features: slice) -> "BinMapper":
        first, stop, _ = features.indices(len(self))
        starts = self.starts[first : stop + 1]
        return BinMapper(self.edges[starts[0] : starts[-1]], starts - starts[0])

    def __add__(self, other: "BinMapper") -> "BinMapper":
        starts = np.concatenate([self.starts[:-1], other.starts + len(self.edges)])
        return BinMapper(np.concatenate([self.edges, other.edges]), starts)

    def edges_of(self, feature: int) -> np.ndarray:
        return self.edges[self.starts[feature] : self.starts[feature + 1]]

    def tops(self, features: Any, bins: Any) -> np.ndarray:
        """The greatest value in each of these bins: infinity in the last, or the missing."""
        places = self.starts[features] + bins - 1
        inner = (bins != MISSING) & (places < self.starts[features + 1])
        tops = np.full(np.shape(places), np.inf)
        tops[inner] = self.edges[places[inner]]
        return tops

    @cached_property
    def bins(self) -> np.ndarray:
        """The number of bins of each feature, counting the missing bin."""
        return 2 + np.diff(self.starts)

    @cached_property
    def zero_bins(self) -> np.ndarray:
        """The bin of zero in each feature."""
        negatives = np.searchsorted(np.flatnonzero(self.edges < 0), self.starts)
        return (1 + np.diff(negatives)).astype(np.uint8)

    def absent_bins(self, absent: float) -> np.ndarray:
        """The bin in each feature of an entry that a sparse table lacks, which is 0 or NaN."""
        return self.zero_bins if absent == 0 else np.full(len(self), MISSING, np.uint8)

    @cached_property
    def _padded(self) -> np.ndarray:
        padded = np.full((len(self), BINS), np.inf)
        padded[np.arange(BINS) < np.diff(self.starts)[:, None]] = self.edges
        return padded

    @cached_property
    def _padded32(self) -> np.ndarray:
        return floor_to_float32(self._padded)

    def edges_for(self, dtype: np.dtype) -> np.ndarray:
        """The edges as [feature, BINS], padded with infinity, for binning values of `dtype`.

        Rounded down, float32 edges divide float32 values just as the exact edges do.
        """
        return self._padded32 if dtype.itemsize == 4 else self._padded

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BinMapper)
            and np.array_equal(self.starts, other.starts)
            and np.array_equal(self.edges, other.edges)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return BinMapper, (self.edges, self.starts)
