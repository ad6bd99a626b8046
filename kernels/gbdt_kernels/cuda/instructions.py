"""PTX instructions for which numba-cuda has no function. They work on int32."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda import cgutils
from numba.cuda.extending import intrinsic

from gbdt_kernels.rules.primitives import rule

WORD = ir.IntType(32)
FIRST_WITH_REDUX = 800  # Ampere, as __CUDA_ARCH__ numbers it
# For `pick_bytes`: a word's bytes twice over, and one byte followed by zeros.
EVERY_BYTE, ONE_BYTE = 0x7654321076543210, 0x4440


def _emit(builder: Any, text: str, *arguments: Any, pinned: bool) -> Any:
    """Emit an instruction. The compiler may not move, merge or drop one that is `pinned`."""
    kind = ir.FunctionType(WORD, [WORD] * len(arguments))
    code = ir.InlineAsm(kind, text, "=r" + ",r" * len(arguments), side_effect=pinned)
    return builder.call(code, arguments, attrs=["convergent" if pinned else "readnone"])


@intrinsic
def pick_bytes(typing: Any, low: Any, high: Any, picks: Any) -> Any:
    """Make a word of four of these eight bytes. Each hex digit of `picks` names one."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit(builder, "prmt.b32 $0, $1, $2, $3;", *values, pinned=False)

    return types.int32(types.int32, types.int32, types.int32), lower


@rule
def turned_bytes(word: int, first: int) -> int:
    """Four bytes of an int64, from the `first`, which may be up to 12. They wrap round."""
    return pick_bytes(word, word >> 32, EVERY_BYTE >> 4 * first)


@intrinsic
def highest_bit(typing: Any, value: Any) -> Any:
    """The number of the highest bit that is set, or -1."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit(builder, "bfind.u32 $0, $1;", *values, pinned=False)

    return types.int32(types.int32), lower


@intrinsic
def in_32_bits(typing: Any, value: Any) -> Any:
    """Cast an index to uint32, and have it worked out in 32 bits, which `cast` does not ensure."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit(builder, "mov.b32 $0, $1;", *values, pinned=False)

    return types.uint32(types.int32), lower


@intrinsic
def halves(typing: Any, word: Any) -> Any:
    """The low and high halves of an int64. The compiler would keep shifts of it in 64 bits."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.LiteralStructType([WORD, WORD]), [values[0].type])
        code = ir.InlineAsm(kind, "mov.b64 {$0, $1}, $2;", "=r,=r,l")
        both = builder.call(code, values, attrs=["readnone"])
        return cgutils.pack_array(builder, [builder.extract_value(both, k) for k in range(2)])

    return types.UniTuple(types.int32, 2)(types.int64), lower


@intrinsic
def fresh_thread_index(typing: Any) -> Any:
    """Read `threadIdx.x` anew, so that what follows from it is not kept in registers meanwhile."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        index = _emit(builder, "mov.u32 $0, %tid.x;", pinned=True)
        return builder.and_(index, WORD(1023))  # which shows that it is not negative

    return types.int32(), lower


def _reduction(operation: str, combine: Callable[[Any, Any, Any], Any]) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = context.insert_string_const_addrspace(builder, "__CUDA_ARCH")
        kind = ir.FunctionType(WORD, [name.type])
        reflect = cgutils.get_or_insert_function(builder.module, kind, "__nvvm_reflect")
        has_redux = builder.icmp_signed(">=", builder.call(reflect, [name]), WORD(FIRST_WITH_REDUX))
        value, result = values[0], cgutils.alloca_once(builder, WORD)
        with builder.if_else(has_redux) as (reduce, shuffle):
            with reduce:
                text = f"redux.sync.{operation}.s32 $0, $1, -1;"
                builder.store(_emit(builder, text, value, pinned=True), result)
            with shuffle:
                for apart in (16, 8, 4, 2, 1):
                    text = f"shfl.sync.bfly.b32 $0, $1, {apart}, 31, -1;"
                    value = combine(builder, value, _emit(builder, text, value, pinned=True))
                builder.store(value, result)
        return builder.load(result)

    def reduce(typing: Any, value: Any) -> Any:
        return types.int32(types.int32), lower

    return intrinsic(reduce)


# Of a whole warp's values: one instruction, or five shuffles on Turing.
warp_sum = _reduction("add", lambda builder, a, b: builder.add(a, b))
warp_min = _reduction(
    "min", lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b)
)
warp_max = _reduction(
    "max", lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b)
)
