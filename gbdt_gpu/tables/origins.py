"""Choosing what to subtract from long integers and fine times, so that float64 tells them apart.

The choice is made on a sample of the distinct values, which is the same however the table is cut.
"""

import warnings

import numpy as np

from gbdt_gpu.tables.cells import Typed
from gbdt_gpu.tables.values import EXACT_INTEGERS, NANOSECONDS, Time, ticks, to_float

SAMPLED_VALUES = 4096  # 16 a bin, so values that collide outside the sample would share one anyway
MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


def sample_cells(cells: Typed, alone: bool) -> np.ndarray | None:
    """Sample integers, or times in nanoseconds. If `alone`, do so only if some collide."""
    if cells.kind == "number":
        exact = alone and _is_exact(cells.values)
        return None if exact else sample(cells.present(), 1, alone)
    counts, per_second = ticks(cells.present())
    chosen = sample(counts, per_second, alone)
    return None if chosen is None else chosen.astype(object) * (NANOSECONDS // per_second)


def sample(values: np.ndarray, per_unit: int, alone: bool = False) -> np.ndarray | None:
    """Choose the distinct values whose floats hash lowest, so colliding ones come together."""
    values = np.sort(values)
    values = values[np.append(True, values[1:] != values[:-1])]
    if per_unit == 1:
        floats = values.astype(np.float64)
    else:
        whole = values // per_unit
        floats = whole.astype(float) + (values - whole * per_unit).astype(float) / per_unit
    if alone and not len(_collisions(floats)):
        return None
    if len(values) <= SAMPLED_VALUES:
        return values
    bits = floats.view(np.uint64)
    hashes = (bits ^ (bits >> 32)) * MIXER
    near = np.flatnonzero(hashes <= np.partition(hashes, SAMPLED_VALUES)[SAMPLED_VALUES])
    return values[np.sort(near[np.argsort(hashes[near], kind="stable")[:SAMPLED_VALUES]])]


def joined(first: np.ndarray | None, second: np.ndarray | None, kind: str) -> np.ndarray | None:
    """The sample of two parts together."""
    if first is None or second is None:
        return second if first is None else first
    both = np.concatenate([first, second], dtype=None if first.dtype == second.dtype else object)
    return sample(both, per_unit(kind))


def per_unit(kind: str) -> int:
    """How many of a sample's integers make one unit of the column's floats."""
    return 1 if kind == "number" else NANOSECONDS


def origin_of(sampled: np.ndarray, kind: str, name: str | None) -> int:
    """A number to subtract so that the sampled values stay distinct in float64."""
    values = sampled.tolist() if kind == "number" else [Time(kind, v) for v in sampled.tolist()]

    def lost_with(origin: int) -> np.ndarray:
        return _collisions(np.array([to_float(value, origin) for value in values]))

    lost = lost_with(0)
    if not len(lost):
        return 0
    origin = int(lost[len(lost) // 2])
    still_lost = len(lost_with(origin))
    # A few near neighbours among very many values would share a bin anyway.
    if min(len(lost), still_lost) > len(values) / 255:
        warnings.warn(
            f"{'A column' if name is None else f'Column {name!r}'} has values too far apart "
            "for float64 to tell the closest ones from each other, so no split separates those. "
            "If they are ids, list the column in categorical_features.",
            stacklevel=2,
        )
    return origin if still_lost < len(lost) else 0


def _collisions(ordered: np.ndarray) -> np.ndarray:
    return ordered[1:][ordered[1:] == ordered[:-1]]


def _is_exact(integers: np.ndarray) -> bool:
    return integers.itemsize < 8 or max(-int(integers.min()), int(integers.max())) <= EXACT_INTEGERS
