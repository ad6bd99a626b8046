"""From a sparse table's values to its bins, and from those to dense columns.

These run on the host for both devices. A table is compressed by column, as `starts`, `rows` and
`values`, unless a kernel says otherwise.
"""

from numpy import float64, inf, uint64

from gbdt_kernels.cpu.binning import FAN
from gbdt_kernels.cpu.compiler import kernel, kernel_with_strided
from gbdt_kernels.cpu.edges import cut_runs, find_runs
from gbdt_kernels.cpu.simd import count_true, lanes
from gbdt_kernels.rules.primitives import Array, Number, rule, select
from gbdt_kernels.rules.records import BINS, MISSING
from gbdt_kernels.rules.sparse_cells import count_below


@rule
def _bin_of(value: Number, edges_below: int) -> int:
    return select(value == value, edges_below + 1, MISSING)


@kernel
def find_unsorted(starts: Array, values: Array, unsorted: Array) -> None:
    """Mark the columns whose values are not in rising order."""
    for feature in range(len(unsorted)):
        for at in range(starts[feature] + 1, starts[feature + 1]):
            if not values[at - 1] <= values[at]:
                unsorted[feature] = True
                break


@kernel
def keep_distinct(starts: Array, values: Array, lowest: int, ends: Array) -> int:
    """Shrink sorted columns to their distinct values, and count those. `ends` is scratch.

    A column with too many to give each a bin keeps only its `lowest` first ones, and its last.
    """
    total = 0
    for feature in range(len(starts) - 1):
        own = values[starts[feature] : starts[feature + 1]]
        runs, starts[feature] = find_runs(own, ends) if len(own) else 0, total
        for run in range(runs):
            if runs < BINS or run < lowest or run == runs - 1:
                values[total] = own[run]
                total += 1
    starts[-1] = total
    return total


@kernel
def find_edges(
    starts: Array, values: Array, absent: Array, max_bins: int, distinct: Array, ends: Array,
    edges: Array, counts: Array,
) -> int:  # fmt: skip
    """Write the columns' edges end to end, and return how many there are.

    Each column's values are sorted, and it has `absent` zeros besides. `distinct` and `ends` are
    scratch.
    """
    total = 0
    for feature in range(len(counts)):
        own = values[starts[feature] : starts[feature + 1]]
        zeros, negatives = absent[feature], count_below(own, 0, len(own), 0)
        size = len(own) + (zeros > 0)  # one zero stands for them all
        distinct[negatives] = 0
        for at in range(len(own)):
            distinct[at + ((at >= negatives) & (zeros > 0))] = own[at]
        runs = find_runs(distinct[:size], ends)
        for run in range(runs if zeros else 0):
            ends[run] += zeros - 1 if ends[run] > negatives else 0
        counts[feature] = cut_runs(distinct, ends, runs, max_bins, edges[total:])
        total += counts[feature]
    return total


@kernel
def bin_columns(
    starts: Array, values: Array, edges: Array, first_edge: Array, zero_bins: Array, own: Array,
    codes: Array,
) -> None:  # fmt: skip
    """Write each entry's bin XOR that of zero. `own` is scratch for BINS + FAN edges.

    Comparing with every edge in vectors is several times quicker than bisection's wrong guesses.
    """
    for feature in range(len(zero_bins)):
        count = first_edge[feature + 1] - first_edge[feature]
        for edge in range(count):
            own[edge] = edges[first_edge[feature] + edge]
        own[lanes(count, FAN)] = inf
        for at in range(starts[feature], starts[feature + 1]):
            value, below = float64(values[at]), 0
            for first in range(0, count, FAN):
                below += count_true(own[lanes(first, FAN)] < value)
            codes[at] = _bin_of(value, below) ^ zero_bins[feature]


@kernel_with_strided("starts", "features", "values")
def bin_rows(
    starts: Array, features: Array, values: Array, edges: Array, first_edge: Array, X_binned: Array
) -> None:
    """Write the bins of a few compressed rows' entries to `X_binned` [row, feature]."""
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            feature, value = features[at], values[at]
            below = count_below(edges, first_edge[feature], first_edge[feature + 1], value)
            X_binned[row, feature] = _bin_of(value, below)


@kernel
def densify_columns(
    starts: Array, rows: Array, codes: Array, zero_bins: Array, features: Array, first: int,
    X_binned: Array,
) -> None:  # fmt: skip
    """Fill `X_binned` with the bins of `features`, from the row `first` on."""
    for place in range(len(features)):
        feature, column = features[place], X_binned[place]
        zero, at, stop = zero_bins[feature], starts[feature] + 0, starts[feature + 1]
        for row in range(len(column)):
            column[row] = zero
        at += count_below(rows, at, stop, first)
        while at < stop and rows[at] - first < len(column):
            column[uint64(rows[at] - first)] = codes[at] ^ zero
            at += 1
