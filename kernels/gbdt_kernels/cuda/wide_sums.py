"""Sums of int64 in shared memory, as int32 [half, slot], since its atomics are quick in 32 bits."""

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import atomic_add
from gbdt_kernels.rules.draws import WORD
from gbdt_kernels.rules.primitives import Array, cast, rule

LOW, HIGH = range(2)


@rule
def clear_wide(sums: Array, slot: int) -> None:
    sums[LOW, slot] = sums[HIGH, slot] = 0


@rule
def add_wide(sums: Array, slot: int, value: int) -> None:
    """Add atomically. The thread that makes the low half overflow carries to the high one."""
    low = cast(atomic_add(sums, (LOW, slot), cast(value, int32)), int64) & WORD
    atomic_add(sums, (HIGH, slot), cast(low + value >> 32, int32))


@rule
def wide_sum(sums: Array, slot: int) -> int:
    return cast(sums[HIGH, slot], int64) << 32 | sums[LOW, slot] & WORD


@rule
def flush_wide(sums: Array, slot: int, target: Array, at: int) -> None:
    """Add a sum to an int64 in global memory. If the sum is 0, that need not exist."""
    total = wide_sum(sums, slot)
    if total:
        atomic_add(target, at, total)
