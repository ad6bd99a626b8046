"""Choosing bin edges from a sample. This runs on the host for both devices."""

from numpy import float64

from gbdt_kernels.cpu.compiler import kernel, kernel_with_strided
from gbdt_kernels.rules.draws import draw
from gbdt_kernels.rules.primitives import Array, rule

TILE = 64  # rows that are transposed together, while their cache lines are at hand
NEIGHBOURS = 8  # distinct values, beside which a value or a gap is judged
SPIKE = 10  # a code is this many times as frequent as its neighbours,
GAP, GAPS_PER_RANGE = 50, 16  # or this many times as far away, and a good part of the range
BINS_PER_CODE = 12  # with more codes than this allows, they are only round numbers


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
    """Cut the result of `find_runs` into bins, and return the number of edges.

    They are of about equal size, but a code such as 9999 shares none with measurements.
    """
    count = _cut_evenly(values, ends, runs, max_bins, edges) if runs else 0
    if runs <= max(max_bins, 2 * NEIGHBOURS):
        return count
    wide = (float64(values[runs - 2 - runs // 100]) - values[1 + runs // 100]) / GAPS_PER_RANGE
    for gaps_only in range(2):
        spike = ends[runs - 1] if gaps_only else SPIKE
        borders = lacking = 0
        for run in range(runs - 1):
            if _borders_code(values, ends, runs, run, wide, spike):
                borders += 1
                lacking += _place_of(edges, count, _between(values[run], values[run + 1])) >= 0
        if not lacking:
            break
        if borders <= max_bins // BINS_PER_CODE:
            count = _cut_evenly(values, ends, runs, max_bins - borders, edges)
            for run in range(runs - 1):
                if _borders_code(values, ends, runs, run, wide, spike):
                    count = _insert(edges, count, _between(values[run], values[run + 1]))
            break
    return count


@rule
def _rows_in(ends: Array, first: int, stop: int) -> int:
    return ends[stop - 1] - (ends[first - 1] if first else 0)


@rule
def _is_spike(ends: Array, runs: int, run: int, spike: int) -> bool:
    size = _rows_in(ends, run, run + 1)
    if size < spike:
        return False
    first = min(max(run - NEIGHBOURS // 2, 0), runs - NEIGHBOURS - 1)
    return size * NEIGHBOURS >= spike * (_rows_in(ends, first, first + NEIGHBOURS + 1) - size)


@rule
def _borders_code(values: Array, ends: Array, runs: int, run: int, wide: float, spike: int) -> bool:
    """Whether a code lies just before or just after the end of this run."""
    gap = float64(values[run + 1]) - values[run]
    if gap > wide:
        near = run + 1 if 2 * run < runs else run - NEIGHBOURS  # toward the ordinary values
        if gap * NEIGHBOURS > GAP * (float64(values[near + NEIGHBOURS]) - values[near]):
            return True
    if run == 0 and values[0] == -1 and values[1] >= 0:
        return True
    return _is_spike(ends, runs, run, spike) or _is_spike(ends, runs, run + 1, spike)


@rule
def _place_of(edges: Array, count: int, edge: float) -> int:
    """Where a new edge belongs, or -1 if it is there already."""
    place = count + 0
    while place and edges[place - 1] > edge:
        place -= 1
    return -1 if place and edges[place - 1] == edge else place


@rule
def _insert(edges: Array, count: int, edge: float) -> int:
    place = _place_of(edges, count, edge)
    if place < 0:
        return count
    for at in range(count, place, -1):
        edges[at] = edges[at - 1]
    edges[place] = edge
    return count + 1


@rule
def _cut_evenly(values: Array, ends: Array, runs: int, max_bins: int, edges: Array) -> int:
    """A value that would fill a bin ends one, and the other values share the other bins."""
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
