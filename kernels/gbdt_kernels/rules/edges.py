"""Choosing a column's bin edges from the *runs* of equal values in its sorted sample.

`values` has one value of each run, and `ends` has the number of rows up to the end of each.
"""

from numpy import float64, int64

from gbdt_kernels.rules.primitives import Array, cast, rule

NEIGHBOURS = 8  # distinct values, beside which a value or a gap is judged
SPIKE = 10  # a code is this many times as frequent as its neighbours,
GAP, GAPS_PER_RANGE = 50, 16  # or this many times as far away, and a good part of the range
BINS_PER_CODE = 12  # with more codes than this allows, they are only round numbers


@rule
def _between(low: float, high: float) -> float:
    """An edge that divides two neighbouring values: their midpoint, if it is below `high`."""
    middle = float64(low) / 2 + float64(high) / 2
    return middle if low <= middle < high else float64(low) + 0.0


@rule
def choose_edges(
    values: Array, ends: Array, runs: int, max_bins: int, suspects: Array, n_suspects: int,
    edges: Array,
) -> int:  # fmt: skip
    """Cut runs into bins, and return the number of edges.

    They are of about equal size, but a code such as 9999 shares none with measurements. `suspects`
    lists runs that include all that border a code. If it is empty, they are the first runs.
    """
    count = _cut_evenly(values, ends, runs, max_bins, edges) if runs else 0
    if not may_hide_codes(runs, max_bins):
        return count
    wide = wide_gap(values, runs)
    for gaps_only in range(2):
        spike = ends[runs - 1] if gaps_only else SPIKE
        borders, lacking = 0, False
        for at in range(n_suspects):
            run = suspects[at] if len(suspects) else at
            if borders_code(values, ends, runs, run, wide, spike):
                borders += 1
                edge = _between(values[run], values[run + 1])
                lacking = lacking or _place_of(edges, count, edge) >= 0
                if lacking and borders > max_bins // BINS_PER_CODE:
                    break
        if not lacking:
            break
        if borders <= max_bins // BINS_PER_CODE:
            count = _cut_evenly(values, ends, runs, max_bins - borders, edges)
            for at in range(n_suspects):
                run = suspects[at] if len(suspects) else at
                if borders_code(values, ends, runs, run, wide, spike):
                    count = _insert(edges, count, _between(values[run], values[run + 1]))
            break
    return count


@rule
def may_hide_codes(runs: int, max_bins: int) -> bool:
    """Whether there are so many values that a code might share a bin with its neighbours."""
    return runs > max(max_bins, 2 * NEIGHBOURS)


@rule
def wide_gap(values: Array, runs: int) -> float:
    return (float64(values[runs - 2 - runs // 100]) - values[1 + runs // 100]) / GAPS_PER_RANGE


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
def borders_code(values: Array, ends: Array, runs: int, run: int, wide: float, spike: int) -> bool:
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
def _first_reaching(ends: Array, first: int, stop: int, rows: int) -> int:
    """The first run from `first` to end with at least this many rows, or else `stop`."""
    low = high = first + 0
    if first < stop:
        high = min(stop, first + rows - ends[first])  # since no run is empty
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ends[middle] < rows else (low, middle)
    return low


@rule
def _cut_evenly(values: Array, ends: Array, runs: int, max_bins: int, edges: Array) -> int:
    """A value that would fill a bin ends one, and the other values share the other bins.

    It skips the runs that are too early for either, so its work follows the bins and not the runs.
    """
    heavy = max(1, (ends[runs - 1] + max_bins - 1) // max_bins)
    light_rows, light_bins, run = ends[runs - 1] + 0, max_bins + 0, cast(0, int64)
    while run < runs:
        size = _rows_in(ends, run, run + 1)
        if size >= heavy:
            light_rows, light_bins = light_rows - size, light_bins - 1
        run = _first_reaching(ends, run + 1, runs, ends[run] + heavy)

    count = begun = run = cast(0, int64)
    while run < runs - 1 and count < max_bins - 1:
        shares = max(light_bins, 1)
        spare = runs - (max_bins - count)  # from this run on, there is a bin left for every value
        if run < spare:
            least = min(heavy, (light_rows + shares - 1) // shares)
            run = max(run, _first_reaching(ends, run, spare, begun + least) - 1)
        size, following = _rows_in(ends, run, run + 1), ends[run + 1] - ends[run]
        filled = ends[run] - begun - (size if size >= heavy else 0)
        if (
            size >= heavy
            or filled * shares >= light_rows
            or (following >= heavy and 2 * filled * shares >= light_rows)
            or run >= spare
        ):
            edges[count] = _between(values[run], values[run + 1])
            light_rows, light_bins = light_rows - filled, light_bins - (size < heavy)
            count, begun = count + 1, ends[run] + 0
        run += 1
    return count
