"""Choosing bin edges from a sample. This runs on the host for both devices."""

from numpy import float64

from gbdt_kernels.cpu.compiler import kernel, kernel_with_strided
from gbdt_kernels.rules.draws import draw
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
def _between(low: float, high: float) -> float:
    """An edge that divides two neighbouring values: their midpoint, if it is below `high`."""
    middle = float64(low) / 2 + float64(high) / 2
    return middle if low <= middle < high else float64(low)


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
    """Cut the result of `find_runs` into bins of about equal size, and return the number of edges.

    A value that would fill a bin gets its own, and the other values share the other bins.
    """
    if runs == 0:
        return 0
    heavy = max(1, -(-ends[runs - 1] // max_bins))
    light_rows, light_bins, start = ends[runs - 1] + 0, max_bins, 0
    for end in ends[:runs]:
        if end - start >= heavy:
            light_rows, light_bins = light_rows - (end - start), light_bins - 1
        start = end

    count = filled = start = 0
    for run in range(runs - 1):
        size, following, start = ends[run] - start, ends[run + 1] - ends[run], ends[run]
        filled += size if size < heavy else 0
        fullness = filled * max(light_bins, 1)
        if (
            size >= heavy
            or fullness >= light_rows
            or (following >= heavy and 2 * fullness >= light_rows)
            or runs - run <= max_bins - count  # there is a bin left for every value
        ):
            edges[count] = _between(values[run], values[run + 1])
            count += 1
            if count == max_bins - 1:
                break
            light_rows, light_bins, filled = light_rows - filled, light_bins - (size < heavy), 0
    return count
