"""Hashes of rows. This runs on the host for both devices."""

from numpy import uint64

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.rules.primitives import Array

TILE = 2048  # rows whose sums stay in cache


@kernel
def add_weighted_bins(X_binned: Array, zero_bins: Array, factors: Array, sums: Array) -> None:
    """Add to each row's sum its bins, XOR those of zero, times their features' factors."""
    for first in range(0, len(sums), TILE):
        own = sums[first : first + TILE]
        for feature in range(len(factors)):
            column, zero, factor = X_binned[feature, first:], zero_bins[feature], factors[feature]
            for row in range(len(own)):
                own[row] += factor * uint64(column[row] ^ zero)
