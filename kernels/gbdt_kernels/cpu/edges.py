"""Choosing bin edges from a sample."""

from gbdt_kernels.cpu.compiler import kernel, kernel_with_strided
from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.edges import choose_edges
from gbdt_kernels.rules.primitives import Array, rule

TILE = 64  # rows that are transposed together, while their cache lines are at hand


@kernel
def draw_below(seed: int, limit: int, chosen: Array) -> None:
    """Mark the rows whose draw is under `limit`."""
    for row in range(len(chosen)):
        chosen[row] = draw(seed, row) < limit


@kernel_with_strided("values")
def transpose(values: Array, columns: Array) -> None:
    """Copy `values` [row, feature] to `columns` [feature, row]."""
    for start in range(0, len(values), TILE):
        tile = values[start : start + TILE]
        for feature in range(len(columns)):
            column = columns[feature, start:]
            for row in range(len(tile)):
                column[row] = tile[row, feature]


@rule
def find_runs(values: Array, ends: Array) -> int:
    """Count the runs of equal values up to the NaNs, and write where each ends.

    `values` is left with one value of each run at its front.
    """
    runs, last = 0, values[0]
    for at in range(1, len(values)):
        value = values[at]
        ends[runs] = at
        runs += (value != last) & (last == last)
        values[runs] = last = value
    ends[runs] = len(values)
    return runs + (last == last)


@kernel
def find_edges(values: Array, max_bins: int, ends: Array, edges: Array) -> int:
    """Cut sorted `values`, which are then spent. `ends` is scratch, as long as they are."""
    return cut_runs(values, ends, find_runs(values, ends), max_bins, edges)


@rule
def cut_runs(values: Array, ends: Array, runs: int, max_bins: int, edges: Array) -> int:
    """Cut the result of `find_runs` into bins, and return the number of edges."""
    return choose_edges(values, ends, runs, max_bins, ends[:0], runs - 1, edges)
