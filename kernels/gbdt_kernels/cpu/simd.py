"""Vectors for Numba, as LLVM's generic ones, which compile for AVX-512, AVX2 and Arm alike.

`array[lanes(start, 8)]` loads or stores eight neighbours, with no bounds check. Operators, `min`,
`max`, `abs` and the rules' primitives work lane by lane, and broadcast a scalar over the lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model

from gbdt_kernels.cpu import without_avx512
from gbdt_kernels.rules.primitives import cast, select, view

CACHE_LINE = 64
I32 = ir.IntType(32)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


class Vector(types.Type):
    """The Numba type of `width` numbers in one register."""

    def __init__(self, element: Any, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"Vector({element}, {width})")


class Lanes(types.Type):
    """The Numba type of an index that stands for `width` neighbours."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """A `Vector` is an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    """`Lanes` are the index of the first."""

    def __init__(self, manager: Any, index: Lanes) -> None:
        super().__init__(manager, index, ir.IntType(64))


def _overload(function: Any, result: Callable[..., Any], *patterns: tuple[Any, ...]) -> Any:
    """Give `function` a result type and machine code where its arguments fit one of `patterns`."""

    class Template(templates.AbstractTemplate):
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            for pattern in patterns:
                if len(args) == len(pattern) and all(map(isinstance, args, pattern)):
                    return result(*args)(*args)
            return None

    def register(lower: Callable[..., Any]) -> Callable[..., Any]:
        templates.infer_global(function, types.Function(Template))
        for pattern in patterns:
            lower_builtin(function, *pattern)(lower)
        return lower

    return register


def _common(*operands: Any) -> Vector:
    """The vector among `operands`. Mixing floats would round otherwise than the GPU's scalars."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))
    for operand in operands:
        element = getattr(operand, "element", operand)
        exact = isinstance(operand, Vector | types.Float) or isinstance(vector.element, types.Float)
        if exact and element != vector.element:
            raise TypeError(f"cannot combine {operand} with {vector}")
    return vector


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """A scalar repeated in each lane, or a vector as it is."""
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), None)
    first = builder.insert_element(
        empty, context.cast(builder, value, given, vector.element), I32(0)
    )
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, vector.width), None))


def _compare(builder: Any, element: Any, symbol: str, a: Any, b: Any) -> Any:
    if isinstance(element, types.Float):
        return builder.fcmp_ordered(symbol, a, b)
    return (builder.icmp_signed if element.signed else builder.icmp_unsigned)(symbol, a, b)


def _binary(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    """Overload an operator of two operands, of which one may be a scalar."""

    def result(a: Any, b: Any) -> Vector:
        vector = _common(a, b)
        return Vector(types.boolean, vector.width) if compares else vector

    @_overload(function, result, (Vector, Vector), (Vector, types.Number), (types.Number, Vector))
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _common(*signature.args)
        operands = zip(values, signature.args, strict=True)
        return emit(
            builder, vector.element, *(_broadcast(context, builder, *o, vector) for o in operands)
        )


def _arithmetic(function: Any, signed: str, unsigned: str, real: str = "") -> None:
    """Overload an operator with the LLVM instruction for each kind of element."""

    def emit(builder: Any, element: Any, a: Any, b: Any) -> Any:
        integer = signed if getattr(element, "signed", False) else unsigned
        return getattr(builder, real if isinstance(element, types.Float) else integer)(a, b)

    _binary(function, emit)


def _comparison(function: Any, symbol: str) -> None:
    _binary(function, lambda builder, kind, a, b: _compare(builder, kind, symbol, a, b), True)


def _extreme(function: Any, symbol: str) -> None:
    """Overload `min` or `max`."""

    def emit(builder: Any, element: Any, a: Any, b: Any) -> Any:
        return builder.select(_compare(builder, element, symbol, b, a), b, a)

    _binary(function, emit)


_arithmetic(operator.add, "add", "add", "fadd")
_arithmetic(operator.sub, "sub", "sub", "fsub")
_arithmetic(operator.mul, "mul", "mul", "fmul")
_arithmetic(operator.truediv, "", "", "fdiv")
_arithmetic(operator.and_, "and_", "and_")
_arithmetic(operator.or_, "or_", "or_")
_arithmetic(operator.xor, "xor", "xor")
_arithmetic(operator.lshift, "shl", "shl")
_arithmetic(operator.rshift, "ashr", "lshr")
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.eq, "==")
_comparison(operator.ge, ">=")
_comparison(operator.gt, ">")
_extreme(min, "<")
_extreme(max, ">")


@_overload(operator.neg, lambda vector: vector, (Vector,))
def _negate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.fneg(values[0])


@_overload(abs, lambda vector: vector, (Vector,))
def _absolute(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = signature.return_type
    name = f"llvm.fabs.v{vector.width}f{vector.element.bitwidth}"
    return call_llvm(builder, name, values[0].type, values[0])


def _selected(mask: Vector, a: Any, b: Any) -> Vector:
    scalars = not isinstance(a, Vector) and not isinstance(b, Vector)
    return _common(Vector(types.unliteral(a), mask.width) if scalars else a, b)


@_overload(select, _selected, (Vector, types.Type, types.Type))
def _select(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    options = zip(values[1:], signature.args[1:], strict=True)
    broadcast = (_broadcast(context, builder, *option, signature.return_type) for option in options)
    return builder.select(values[0], *broadcast)


def _converted(vector: Vector, dtype: Any) -> Vector:
    return Vector(dtype.instance_type, vector.width)


@_overload(view, _converted, (Vector, types.NumberClass))
def _view(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


@_overload(cast, _converted, (Vector, types.NumberClass))
def _cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Convert each lane, with the instruction that suits the two types."""
    old, new = signature.args[0].element, signature.return_type.element
    if context.get_value_type(old) == context.get_value_type(new):
        return values[0]
    if without_avx512.applies(context) and (convert := without_avx512.CASTS.get((old, new))):
        return convert(builder, values[0])
    narrows = new.bitwidth < getattr(old, "bitwidth", 1)
    if isinstance(old, types.Float):
        step = ("fptrunc" if narrows else "fpext") if isinstance(new, types.Float) else "fptosi"
    elif isinstance(new, types.Float):
        step = "sitofp"
    else:
        step = "trunc" if narrows else "sext" if getattr(old, "signed", False) else "zext"
    return getattr(builder, step)(values[0], context.get_value_type(signature.return_type))


def _loaded(array: Any, index: Lanes) -> Vector:
    if array.ndim != 1 or array.layout != "C":
        raise TypeError(f"lanes need a contiguous row, not {array}")
    return Vector(array.dtype, index.width)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, int]:
    """The pointer to `array[lanes]`, and the alignment that it is sure to have."""
    array, index = signature.args[:2]
    data = context.make_array(array)(context, builder, values[0]).data
    pointer = context.get_value_type(_loaded(array, index)).as_pointer()
    return builder.bitcast(builder.gep(data, [values[1]]), pointer), array.dtype.bitwidth // 8


@_overload(operator.getitem, _loaded, (types.Array, Lanes))
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, alignment = _address(context, builder, signature, values)
    return builder.load(pointer, align=alignment)


@_overload(operator.setitem, lambda *_: types.none, (types.Array, Lanes, types.Type))
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = _common(_loaded(*signature.args[:2]), signature.args[2])
    pointer, alignment = _address(context, builder, signature, values)
    builder.store(
        _broadcast(context, builder, values[2], signature.args[2], vector), pointer, alignment
    )
    return context.get_dummy_value()


@_overload(operator.getitem, lambda vector, _: vector.element, (Vector, types.Integer))
def _extract(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_element(*values)


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emit a call to one of LLVM's intrinsics."""
    prototype = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), values)


@intrinsic(prefer_literal=True)
def lanes(typing: Any, start: Any, width: Any) -> Any:
    """The index of `width` neighbours, where `width` is a constant."""
    return Lanes(width.literal_value)(types.int64, width), lambda _, __, ___, values: values[0]


@intrinsic(prefer_literal=True)
def repeat(typing: Any, scalar: Any, width: Any) -> Any:
    """A vector of equal lanes."""
    vector = Vector(types.unliteral(scalar), width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], scalar, vector)

    return vector(scalar, width), lower


@intrinsic(prefer_literal=True)
def every_nth(typing: Any, array: Any, start: Any, n: Any) -> Any:
    """`array[start::n][:n]` as a vector, where `n` is a constant."""
    vector = Vector(array.dtype, n.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(
            context.make_array(array)(context, builder, values[0]).data, [values[1]]
        )
        result = ir.Constant(context.get_value_type(vector), None)
        for lane in range(vector.width):
            item = builder.load(builder.gep(first, [I32(lane * vector.width)]))
            result = builder.insert_element(result, item, I32(lane))
        return result

    return vector(array, types.int64, n), lower


def _shuffle(builder: Any, a: Any, b: Any, picks: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(picks)), list(picks)))


@intrinsic
def zipped(typing: Any, a: Any, b: Any) -> Any:
    """The lanes of two vectors, in turn."""
    picks = [lane + side * a.width for lane in range(a.width) for side in range(2)]
    signature = Vector(a.element, 2 * a.width)(a, b)
    return signature, lambda _, builder, __, values: _shuffle(builder, values[0], values[1], picks)


@intrinsic(prefer_literal=True)
def tiled(typing: Any, vector: Any, width: Any) -> Any:
    """A vector repeated to fill `width` lanes."""
    picks = [lane % vector.width for lane in range(width.literal_value)]
    signature = Vector(vector.element, len(picks))(vector, width)
    return signature, lambda _, builder, __, values: _shuffle(builder, values[0], values[0], picks)


@intrinsic
def unzip(typing: Any, vector: Any) -> Any:
    """The even lanes and the odd."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = values[0]
        halves = [_shuffle(builder, both, both, range(side, vector.width, 2)) for side in range(2)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(Vector(vector.element, vector.width // 2), 2)(vector), lower


@intrinsic
def halves(typing: Any, words: Any) -> Any:
    """Read each 64-bit lane as two of float32."""
    vector = Vector(types.float32, 2 * words.width)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(vector))

    return vector(words), lower


@intrinsic
def transposed(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The columns of the matrix whose rows are these vectors of four lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = [
            [_shuffle(builder, upper, lower, (odd, odd + 4, odd + 2, odd + 6)) for odd in range(2)]
            for upper, lower in (values[:2], values[2:])
        ]
        columns = [
            _shuffle(builder, upper, lower, (half, half + 1, half + 4, half + 5))
            for half in (0, 2)
            for upper, lower in zip(*pairs, strict=True)
        ]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(a, 4)(a, b, c, d), lower


@intrinsic
def store_chosen(typing: Any, array: Any, start: Any, vector: Any, mask: Any) -> Any:
    """Write the chosen lanes of an integer vector from `array[start]`, followed by anything."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        target, kind = builder.gep(data, [values[1]]), values[2].type
        if without_avx512.applies(context):
            without_avx512.store_chosen(context, builder, target, *values[2:])
        else:
            name = f"llvm.experimental.vector.compress.v{vector.width}i{vector.element.bitwidth}"
            chosen = call_llvm(builder, name, kind, *values[2:], ir.Constant(kind, ir.Undefined))
            builder.store(chosen, builder.bitcast(target, kind.as_pointer()), 1)
        return context.get_dummy_value()

    return types.none(array, types.int64, vector, mask), lower


def _as_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@intrinsic
def bits_of(typing: Any, mask: Any) -> Any:
    """A bit for each true lane, of at most 32."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_bits(builder, values[0])

    return types.int64(mask), lower


@intrinsic
def count_true(typing: Any, mask: Any) -> Any:
    """How many of at most 32 lanes are true."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(_as_bits(builder, values[0]))

    return types.int64(mask), lower


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    """The sum of an integer vector's lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.add.v{vector.width}i{vector.element.bitwidth}"
        return call_llvm(builder, name, values[0].type.element, values[0])

    return vector.element(vector), lower


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` of a flat array into the second-level cache."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        read, second_level, of_data = I32(0), I32(2), I32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, second_level, of_data)
        return context.get_dummy_value()

    return types.none(array, types.int64), lower
