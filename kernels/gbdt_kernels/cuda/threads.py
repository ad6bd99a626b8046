"""How a kernel's threads divide a loop between them, and combine their values."""

from typing import Any

from numba import types
from numba.cuda import cgutils
from numba.cuda.core.imputils import RefType, iternext_impl
from numba.cuda.extending import intrinsic, lower_builtin, models, register_model
from numpy import int32

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import WARP
from gbdt_kernels.cuda.instructions import warp_max, warp_sum
from gbdt_kernels.rules.primitives import Array, cast, rule, select

ALL_LANES = 0xFFFFFFFF


class _Steps(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("steps", types.int64)


@register_model(_Steps)
class _StepsModel(models.StructModel):
    def __init__(self, manager: Any, kind: _Steps) -> None:
        counter = types.EphemeralPointer(types.int64)
        members = [("counter", counter), ("stop", types.int64), ("step", types.int64)]
        super().__init__(manager, kind, members)


@intrinsic
def steps(typing: Any, start: Any, stop: Any, step: Any) -> Any:
    """Count as `range` does with a positive step, but skip its opening 64-bit division."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = cgutils.alloca_once_value(builder, values[0])
        return cgutils.make_anonymous_struct(builder, [counter, *values[1:]])

    return _Steps()(types.int64, types.int64, types.int64), lower


@lower_builtin("iternext", _Steps)
@iternext_impl(RefType.UNTRACKED)
def _lower_next(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    counter, stop, step = cgutils.unpack_tuple(builder, values[0], 3)
    current = builder.load(counter)
    builder.store(builder.add(current, step, flags=["nsw"]), counter)
    result.set_valid(builder.icmp_signed("<", current, stop))
    result.yield_(current)


@rule
def warp_max_key(key: int) -> int:
    """The greatest of a whole warp's keys, which have 31 bits in each half."""
    high = warp_max(cast(key >> 32, int32))
    return high << 32 | warp_max(cast(key if key >> 32 == high else 0, int32))


@rule
def warp_running_total(value: int) -> int:
    """The sum of `value` up to and with this lane of a whole warp, in the type of `value`."""
    running = value
    for level in range(5):
        below = cuda.shfl_up_sync(ALL_LANES, running, 1 << level)
        running = cast(running + select(cuda.laneid >= 1 << level, below, 0), type(value))
    return running


@rule
def last_lanes(value: int) -> int:
    """The `value` of a whole warp's last lane."""
    return cast(cuda.shfl_sync(ALL_LANES, value, WARP - 1), type(value))


@rule
def block_running_total(value: int, warp_totals: Array) -> tuple[int, int]:
    """The int32 sum of `value` up to and with this thread, and over a whole block of 32 warps.

    A barrier must come between two calls that use the same `warp_totals`.
    """
    warp, lane, running = cuda.threadIdx.x >> 5, cuda.laneid, cast(value, int32)
    if cuda.any_sync(ALL_LANES, running != 0):  # most warps have nothing
        running = warp_running_total(running)
    if lane == WARP - 1:
        warp_totals[warp] = running
    cuda.syncthreads()
    total = warp_totals[lane]
    return running + warp_sum(select(lane < warp, total, 0)), warp_sum(total) + 0


@rule
def locate(ends: Array, count: int, unit: int) -> int:
    """The item that a unit of work belongs to, given the items' running totals of units.

    A whole warp calls it together, so that the loads overlap where a bisection's would not.
    """
    item = 0
    for at in steps(cuda.laneid, count, WARP):
        item = at + 1 if ends[at] <= unit else item
    return warp_max(item) + 0
