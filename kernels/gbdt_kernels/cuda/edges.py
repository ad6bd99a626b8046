"""Choosing bin edges: collecting each column's sample and levels, sorting them, and cutting them.

A value is held as a *key*: an int64 that compares as it does. See `gbdt_gpu.binning.levels` for
what a column's levels are.
"""

import math

from numpy import float64, int32, int64, uint32

from gbdt_kernels.cuda.buffers import atomic_add, atomic_max, compare_and_swap, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import FULL_BLOCK, WARP, divide
from gbdt_kernels.cuda.instructions import warp_max
from gbdt_kernels.cuda.threads import ALL_LANES, block_running_total, steps
from gbdt_kernels.cuda.tiles import COLLECTED_ROWS, LEVEL_SLOTS, NAN_KEY, TILE_THREADS
from gbdt_kernels.rules.edges import SPIKE, borders_code, choose_edges, may_hide_codes, wide_gap
from gbdt_kernels.rules.primitives import Array, cast, rule, select, view
from gbdt_kernels.rules.records import BINS

SIGN = -1 << 63
DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
COUNTERS = DIGITS + 1  # of a warp; the last is for lanes past the end, and staggers the banks
WARPS_PER_THREAD = DIGITS * WARP // FULL_BLOCK  # whose counts of one digit it adds up


@rule
def _key_of(value: float) -> int:
    bits = view(cast(value, float64), int64)
    return select(value == value, select(bits < 0, SIGN - bits, bits), NAN_KEY)


@rule
def _value_of(key: int) -> float:
    return view(select(key < 0, SIGN - key, key), float64)


@rule
def _add_level(slots: Array, first: int, counts: Array, own: int, key: int) -> bool:
    """Put a key in the hash set at `first`, unless that has BINS. Return whether it had fewer."""
    slot = (key ^ key >> 32) * 0x2545F4914F6CDD1D >> 40
    while atomic_add(counts, own, 0) < BINS:
        held = compare_and_swap(slots, first + (slot & LEVEL_SLOTS - 1), NAN_KEY, key)
        if held == NAN_KEY:
            atomic_add(counts, own, 1)
        if (held == NAN_KEY) | (held == key):
            return True
        slot += 1
    return False


@rule
def _warp_greatest(key: int) -> int:
    greatest = key + 0
    for level in range(5):
        greatest = max(greatest, cuda.shfl_xor_sync(ALL_LANES, greatest, 1 << level))
    return greatest


@rule
def _note_levels(
    values: Array, column: int, top: int, keys: Array, counts: Array, extremes: Array
) -> None:
    """Find the levels of a block's rows in shared memory, and then add them to the column's."""
    slots, count = shared_array(LEVEL_SLOTS, int64), shared_array(1, int32)
    t, least, greatest, has_room = cuda.threadIdx.x, NAN_KEY, -NAN_KEY, True
    for slot in steps(t, LEVEL_SLOTS, TILE_THREADS):
        slots[slot] = NAN_KEY
    if t == 0:
        count[0] = 0
    cuda.syncthreads()
    for row in steps(top + t, min(top + COLLECTED_ROWS, len(values)), TILE_THREADS):
        key = _key_of(values[row, column])
        if key != NAN_KEY:
            least, greatest = min(least, key), max(greatest, key)
            has_room = has_room and _add_level(slots, 0, count, 0, key)
    cuda.syncthreads()
    least, greatest = _warp_greatest(-least), _warp_greatest(greatest)
    if cuda.laneid == 0:
        atomic_max(extremes, (column, 0), least)
        atomic_max(extremes, (column, 1), greatest)
    if count[0] < BINS:
        for slot in steps(t, LEVEL_SLOTS, TILE_THREADS):
            if slots[slot] != NAN_KEY:
                _add_level(keys[column], keys.shape[1] - LEVEL_SLOTS, counts, column, slots[slot])
    elif t == 0:
        atomic_max(counts, column, BINS)
    cuda.syncthreads()


def collect(
    values: Array, start: int, places: Array, first: int, keys: Array, counts: Array,
    extremes: Array,
) -> None:  # fmt: skip
    """Copy the rows at `places` to `keys` [column, first + place]. `values` begins at `start`.

    Unless `counts` is empty, all the rows add to each column's hash set, to its count of levels,
    and to its `extremes`: the least key negated, and the greatest.
    """
    rows, columns = values.shape
    chunks = (rows + COLLECTED_ROWS - 1) // COLLECTED_ROWS
    share = divide(len(places) + chunks - 1, chunks)[0]
    for unit in steps(cuda.blockIdx.x, chunks * columns, cuda.gridDim.x):
        chunk, column = divide(unit, columns)
        stop = min((chunk + 1) * share, len(places))
        for at in steps(chunk * share + cuda.threadIdx.x, stop, TILE_THREADS):
            keys[column, first + at] = _key_of(values[places[at] - start, column])
        if len(counts):
            _note_levels(values, column, chunk * COLLECTED_ROWS, keys, counts, extremes)


@rule
def _digit(key: int, shift: int) -> int:
    return (key ^ SIGN) >> shift & DIGITS - 1


@rule
def _order_by_digit(keys: Array, shift: int, places: Array, totals: Array, ordered: Array) -> None:
    """One pass of a radix sort. Each warp takes a span of the keys, and counts its own digits."""
    t, warp, lane = cuda.threadIdx.x, cuda.threadIdx.x >> 5, cuda.laneid
    span = (len(keys) + FULL_BLOCK - 1) // FULL_BLOCK * WARP
    start, stop = warp * span, min((warp + 1) * span, len(keys))
    for digit in steps(lane, DIGITS, WARP):
        places[warp, digit] = 0
    cuda.syncwarp()
    for at in steps(start + lane, stop, WARP):
        atomic_add(places, (warp, _digit(keys[at], shift)), 1)
    cuda.syncthreads()
    digit, lowest = divide(t * WARPS_PER_THREAD, WARP)
    own = 0
    for other in range(lowest, lowest + WARPS_PER_THREAD):
        own += places[other, digit]
    before = block_running_total(own, totals)[0] - own
    for other in range(lowest, lowest + WARPS_PER_THREAD):
        places[other, digit], before = before, before + places[other, digit]
    cuda.syncthreads()
    for first in steps(start, stop, WARP):
        key, inside = keys[min(first + lane, stop - 1)], first + lane < stop
        digit = select(inside, _digit(key, shift), DIGITS)
        same = cuda.match_any_sync(ALL_LANES, cast(digit, int32))
        rank, place = cuda.popc(cast(same & (1 << lane) - 1, uint32)), places[warp, digit]
        cuda.syncwarp()
        if inside:
            ordered[place + rank] = key
            if rank == 0:
                places[warp, digit] = place + cuda.popc(cast(same, uint32))
        cuda.syncwarp()
    cuda.syncthreads()


@rule
def _sort(keys: Array, spare: Array, places: Array, totals: Array) -> None:
    """The low bits of float32s and of whole numbers are all zero, and need no pass."""
    t, used = cuda.threadIdx.x, SIGN
    for at in steps(t, len(keys), FULL_BLOCK):
        used |= keys[at]
    needed = warp_max(cast(64 - cuda.popc(~used & used - 1), int32))
    if cuda.laneid == 0:
        totals[t >> 5] = needed
    cuda.syncthreads()
    passes = (warp_max(totals[cuda.laneid]) + DIGIT_BITS - 1) // DIGIT_BITS
    source, target = keys, spare
    for shift in steps(64 - passes * DIGIT_BITS, 64, DIGIT_BITS):
        _order_by_digit(source, shift, places, totals, target)
        source, target = target, source
    for at in steps(t, len(keys) * (passes & 1), FULL_BLOCK):
        keys[at] = spare[at]
    cuda.syncthreads()


@rule
def _find_runs(keys: Array, values: Array, ends: Array, totals: Array) -> int:
    runs, last = 0, len(keys) - 1
    for first in steps(0, len(keys), FULL_BLOCK):
        at = first + cuda.threadIdx.x
        key = keys[at] if at <= last else NAN_KEY
        is_end = key != NAN_KEY and (at == last or key != keys[at + 1])
        running, total = block_running_total(cast(is_end, int64), totals)
        if is_end:
            values[runs + running - 1], ends[runs + running - 1] = _value_of(key), at + 1
        runs += total
        cuda.syncthreads()
    return runs


@rule
def _find_suspects(values: Array, ends: Array, runs: int, suspects: Array, totals: Array) -> int:
    count, wide = 0, wide_gap(values, runs)
    for first in steps(0, runs - 1, FULL_BLOCK):
        run = first + cuda.threadIdx.x
        borders = run < runs - 1 and borders_code(values, ends, runs, run, wide, SPIKE)
        running, total = block_running_total(cast(borders, int64), totals)
        if borders:
            suspects[count + running - 1] = run
        count += total
        cuda.syncthreads()
    return count


def sort_into_runs(
    keys: Array, spare: Array, counts: Array, extremes: Array, max_bins: int, values: Array,
    lists: Array, lengths: Array,
) -> None:  # fmt: skip
    """Turn what `collect` gave into the arguments of `choose_edges`, a column a block.

    `values` is the memory of `keys`. `lists` [column, ends or suspects, item] is that of `spare`,
    and `lengths` says how many there are of each.
    """
    places, totals = shared_array((WARP, COUNTERS), int32), shared_array(WARP, int32)
    t = cuda.threadIdx.x
    for column in steps(cuda.blockIdx.x, len(keys), cuda.gridDim.x):
        if len(counts) and counts[column] >= BINS:
            extreme = select(t == 0, -extremes[column, 0], extremes[column, 1])
            keys[column, keys.shape[1] - LEVEL_SLOTS + t] = select(t < 2, extreme, NAN_KEY)
        cuda.syncthreads()
        _sort(keys[column], spare[column], places, totals)
        runs, suspects = _find_runs(keys[column], values[column], lists[column, 0], totals), 0
        if may_hide_codes(runs, max_bins):
            own = lists[column]
            suspects = _find_suspects(values[column], own[0], runs, own[1], totals)
        if t == 0:
            lengths[column, 0], lengths[column, 1] = runs, suspects


def cut(values: Array, lists: Array, lengths: Array, max_bins: int, edges: Array) -> None:
    """Write `edges` [column, BINS], padded with infinity. Each column has a warp to itself."""
    for column in steps(cuda.grid(1) >> 5, len(values), cuda.gridsize(1) >> 5):
        if cuda.laneid == 0:
            ends, suspects, own = lists[column, 0], lists[column, 1], edges[column]
            runs, n_suspects = lengths[column, 0] + 0, lengths[column, 1] + 0
            count = choose_edges(values[column], ends, runs, max_bins, suspects, n_suspects, own)
            for at in range(count, BINS):
                own[at] = math.inf
