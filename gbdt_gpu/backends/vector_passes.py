"""What a tree with vector leaves asks of a device, beside its growth."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gbdt_kernels.rules.vector_leaves import Vectors


class VectorInputs(NamedTuple):
    """The device's arrays, and the host's that describe each round's tree."""

    vectors: Vectors
    settings: np.ndarray  # one SETTINGS
    state: np.ndarray  # one STATE
    values: np.ndarray  # float64 [leaf, output]


class VectorPasses(ABC):
    """Binds the three passes over rows and outputs, each as a `Step`."""

    # On the host, and valid after the summing. Both may have spare columns.
    tops: np.ndarray  # as in `Vectors`
    sums: np.ndarray  # int64 [leaf, output and then G or H], in each one's `sum_unit`

    @abstractmethod
    def projecting(self) -> Callable[[], None]:
        """Bind the writing of `Vectors.projected` and `Vectors.tops`."""

    @abstractmethod
    def summing(self) -> Callable[[], None]:
        """Bind the summing of each leaf's sampled rows."""

    @abstractmethod
    def adding(self) -> Callable[[], None]:
        """Bind the adding of the leaves' values to the scores."""
