"""Sums and quantiles of floats that the workers hold between them, whatever their order."""

import math

import numpy as np

from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_kernels.cpu import exact_sums as kernels
from gbdt_kernels.rules.exact_sums import WORDS

GATHERED, BUCKET_BITS = 4096, 12  # a search narrows by buckets until so few values are left
UNIT_BITS = 61
_ONE_GROUP = np.zeros(0, np.intp)


def exact_sum(communicator: Communicator, values: np.ndarray) -> np.ndarray:
    """Sum [..., item] over the items of all the workers."""
    lines = np.asarray(values, np.float64).reshape(math.prod(values.shape[:-1]), values.shape[-1])
    words = np.zeros((len(lines), WORDS), np.int64)
    kernels.add(lines, _ONE_GROUP, words)
    return totals_of(communicator, words).reshape(values.shape[:-1])[()]


def exact_bincount(
    communicator: Communicator, groups: np.ndarray, values: np.ndarray | None, count: int
) -> np.ndarray:
    """Sum the values, or count the items, in each of `count` groups."""
    if values is None:
        return communicator.allreduce(np.bincount(groups, minlength=count)).astype(np.float64)
    words = np.zeros((count, WORDS), np.int64)
    kernels.add(values[None], groups, words)
    return totals_of(communicator, words)


def totals_of(communicator: Communicator, words: np.ndarray) -> np.ndarray:
    """Add up the workers' words [sum, WORDS], and round each sum to a float."""
    totals = np.empty(len(words))
    kernels.round_off(communicator.allreduce(words), totals)
    return totals


def inverse_scale(values: np.ndarray, communicator: Communicator = ALONE) -> float:
    """The power of two that brings the largest of `values` to between a half and one."""
    largest = max(communicator.allgather(max(values.max(initial=0), -values.min(initial=0))))
    return math.ldexp(1.0, -max(math.frexp(largest)[1], -1000))


def in_units(communicator: Communicator, values: np.ndarray) -> tuple[np.ndarray, float]:
    """Scale values to integers, as finely as lets all of them be summed. Return the scale too."""
    total = exact_sum(communicator, np.abs(values))
    scale = math.ldexp(1.0, UNIT_BITS - max(math.frexp(total)[1], -900))
    return (values * scale).astype(np.int64), scale


def quantile(
    communicator: Communicator, values: np.ndarray, level: float, weights: np.ndarray | None = None
) -> float:
    """The least value that has this share of the weight at or below it."""
    units = None if weights is None else in_units(communicator, weights)[0]
    total = communicator.count(len(values) if units is None else units.sum())
    return nth(communicator, values, min(max(math.ceil(total * level), 1), total) - 1, units)


def median(communicator: Communicator, values: np.ndarray) -> float:
    count = communicator.count(len(values))
    places = {(count - 1) // 2, count // 2}
    return sum(nth(communicator, values, place) / len(places) for place in places)


def nth(
    communicator: Communicator, values: np.ndarray, place: int, repeats: np.ndarray | None = None
) -> float:
    """The value at this place in rising order, if each comes `repeats` times."""
    while communicator.count(len(values)) > GATHERED:
        low, high = _keys(np.array([communicator.min(values), communicator.max(values)]))
        if low == high:
            return float(communicator.min(values) + 0.0)
        shift = max(int(high - low).bit_length() - BUCKET_BITS, 0)
        buckets = ((_keys(values) - low) >> shift).view(np.int64)
        counts = np.zeros(1 << BUCKET_BITS, np.int64)
        np.add.at(counts, buckets, 1 if repeats is None else repeats)
        before = np.cumulative_sum(communicator.allreduce(counts), include_initial=True)
        found = before.searchsorted(place, "right") - 1
        inside, place = buckets == found, place - before[found]
        values, repeats = values[inside], None if repeats is None else repeats[inside]
    values = communicator.concatenate(values)
    if repeats is None:
        return float(np.partition(values, place)[place] + 0.0)
    order = np.argsort(values)
    reached = communicator.concatenate(repeats)[order].cumsum()
    return float(values[order[reached.searchsorted(place, "right")]] + 0.0)


def _keys(values: np.ndarray) -> np.ndarray:
    """Unsigned integers that compare as the floats do."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.int64)
    bits ^= bits >> 63 | np.iinfo(np.int64).min
    return bits.view(np.uint64)


def largest(communicator: Communicator, values: np.ndarray, count: int) -> np.ndarray:
    """The `count` greatest values, rising."""
    own = np.partition(values, -count)[-count:] if len(values) > count else values
    return np.sort(communicator.concatenate(own))[-count:]
