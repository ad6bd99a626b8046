"""Vector operations that only AVX-512 has, and that LLVM would otherwise do lane by lane.

Each gives the bits of the instruction that it stands in for.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
GROUP = 8  # lanes that one permutation moves
# By mask, its true lanes first.
ORDERS = np.argsort(~np.arange(1 << GROUP)[:, None] >> np.arange(GROUP) & 1, kind="stable")
# Added to this as a float64, an integer within REACH of zero is added to its bits too.
MAGIC, REACH = 1.5 * 2.0**52, 1 << 51
MAGIC_BITS = int(np.float64(MAGIC).view(np.int64))


def applies(context: Any) -> bool:
    """Whether the target processor lacks AVX-512."""
    return "+avx512dq" not in context.codegen().magic_tuple()[-1]


def store_chosen(context: Any, builder: Any, target: Any, vector: Any, mask: Any) -> None:
    """Store the lanes that `mask` chooses, by a table of permutations."""
    orders = context.insert_const_bytes(builder.module, ORDERS.astype(np.uint8).tobytes(), "orders")
    orders = builder.bitcast(orders, ir.VectorType(ir.IntType(8), GROUP).as_pointer())
    masks = builder.bitcast(mask, ir.IntType(mask.type.count))
    for first in range(0, vector.type.count, GROUP):
        bits = builder.trunc(builder.lshr(masks, masks.type(first)), ir.IntType(GROUP))
        bits = builder.zext(bits, I64)
        order = builder.load(builder.gep(orders, [bits]), align=1)
        order = builder.zext(order, ir.VectorType(I32, GROUP))
        own = ir.VectorType(I32, GROUP)(list(range(first, first + GROUP)))
        chosen = group = builder.shuffle_vector(vector, vector, own)
        for lane in map(I32, range(GROUP)):  # LLVM knows this for a permutation
            item = builder.extract_element(group, builder.extract_element(order, lane))
            chosen = builder.insert_element(chosen, item, lane)
        builder.store(chosen, builder.bitcast(target, chosen.type.as_pointer()), 1)
        target = builder.gep(target, [builder.ctpop(bits)])


def _like(vector: Any, element: Any) -> Any:
    return ir.VectorType(element, vector.type.count)


def _if_all(builder: Any, mask: Any, quick: Any, general: Callable[[], Any]) -> Any:
    """`quick` if every lane of `mask` is true, or else what `general` emits."""
    result, bits = cgutils.alloca_once_value(builder, quick), ir.IntType(mask.type.count)
    with builder.if_then(builder.icmp_signed("!=", builder.bitcast(mask, bits), bits(-1)), False):
        builder.store(general(), result)
    return builder.load(result)


def _to_float32(builder: Any, integers: Any) -> Any:
    """Convert int64 lanes to float32, through float64's bits where they are small enough."""
    longs, doubles, floats = integers.type, _like(integers, F64), _like(integers, F32)
    near = builder.icmp_unsigned("<", builder.add(integers, longs(REACH)), longs(2 * REACH))
    shifted = builder.bitcast(builder.add(integers, longs(MAGIC_BITS)), doubles)
    quick = builder.fptrunc(builder.fsub(shifted, doubles(MAGIC)), floats)
    return _if_all(builder, near, quick, lambda: builder.sitofp(integers, floats))


def _to_int64(builder: Any, floats: Any) -> Any:
    """Convert float32 lanes to int64, through float64's bits where they are small enough."""
    longs, doubles, kind = _like(floats, I64), _like(floats, F64), floats.type

    def call(name: str) -> Any:
        name, prototype = f"llvm.{name}.v{kind.count}f32", ir.FunctionType(kind, [kind])
        function = cgutils.get_or_insert_function(builder.module, prototype, name)
        return builder.call(function, [floats])

    near = builder.fcmp_ordered("<", call("fabs"), kind(float(REACH)))
    shifted = builder.fadd(builder.fpext(call("trunc"), doubles), doubles(MAGIC))
    quick = builder.sub(builder.bitcast(shifted, longs), longs(MAGIC_BITS))
    return _if_all(builder, near, quick, lambda: builder.fptosi(floats, longs))


CASTS = {(types.int64, types.float32): _to_float32, (types.float32, types.int64): _to_int64}
