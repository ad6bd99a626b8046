"""Arrays as kernels see them: a pointer and a shape, with no check on an index.

Numba's own array takes seven words or more, and wraps every negative index. A buffer takes two, so
a kernel has fewer parameters and instructions, and compiles sooner. It has `len` and `shape`, and
takes integer indices, of which none may be negative.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.cuda import cgutils
from numba.cuda.extending import intrinsic, make_attribute_wrapper, models, register_model
from numba.extending import lower_builtin, type_callable

from gbdt_kernels.cuda.signatures import ArrayKind

GLOBAL_SPACE, SHARED_SPACE = 1, 3  # NVVM's numbers for them


class Buffer(types.Type):
    """A `dense` buffer's last axis is contiguous, and has no stride. Strides count elements."""

    def __init__(self, dtype: Any, ndim: int, dense: bool = True) -> None:
        self.dtype, self.ndim, self.dense = dtype, ndim, dense
        super().__init__(f"buffer({dtype}, {ndim}, {dense})")

    @property
    def mangling_args(self) -> tuple[str, list[Any]]:
        return "Buffer", [self.dtype, self.ndim, int(self.dense)]


@register_model(Buffer)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, kind: Buffer) -> None:
        members = [
            ("data", types.CPointer(kind.dtype)),
            ("shape", types.UniTuple(types.int64, kind.ndim)),
            *((f"stride_{axis}", types.int64) for axis in range(kind.ndim - kind.dense)),
        ]
        super().__init__(manager, kind, members)


make_attribute_wrapper(Buffer, "shape", "shape")


def _pack(context: Any, builder: Any, kind: Buffer, data: Any, shape: Any, strides: Any) -> Any:
    fields = [data, cgutils.pack_array(builder, shape), *strides]
    value = context.get_value_type(kind)(ir.Undefined)
    for number, field in enumerate(fields):
        value = builder.insert_value(value, field, number)
    return value


def numba_type(kind: Any) -> Any:
    """The type of an argument whose kind `flatten` gave."""
    if isinstance(kind, ArrayKind):
        return Buffer(from_dtype(kind.dtype), kind.ndim, kind.dense)
    if isinstance(kind, tuple):
        return types.BaseTuple.from_types([numba_type(item) for item in kind], type(kind))
    return types.int64


def from_words(context: Any, builder: Any, kind: Buffer, words: list[Any]) -> Any:
    """Make a buffer of the words that `flatten` gave. The compiler is told that it is global."""
    pointer = context.get_value_type(kind).elements[0]
    data = builder.inttoptr(words[0], pointer.pointee.as_pointer(GLOBAL_SPACE))
    shape, strides = words[1 : 1 + kind.ndim], words[1 + kind.ndim :]
    return _pack(context, builder, kind, builder.addrspacecast(data, pointer), shape, strides)


def _axes(index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index, types.BaseTuple) else (index,)


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Point to the element, or the start of the part, that `values[0][values[1]]` names."""
    (kind, index), (buffer, given) = kinds[:2], values[:2]
    several = isinstance(index, types.BaseTuple)
    numbers = cgutils.unpack_tuple(builder, given) if several else [given]
    pointer = builder.extract_value(buffer, 0)
    for axis, (number, number_type) in enumerate(zip(numbers, _axes(index), strict=True)):
        offset = context.cast(builder, number, number_type, types.int64)
        if axis < kind.ndim - kind.dense:
            offset = builder.mul(offset, builder.extract_value(buffer, 2 + axis))
        pointer = builder.gep(pointer, [offset], inbounds=True)
    return pointer


@type_callable(len)
def _type_len(context: Any) -> Callable[..., Any]:
    return lambda buffer: types.int64 if isinstance(buffer, Buffer) else None


@lower_builtin(len, Buffer)
def _lower_len(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.extract_value(values[0], [1, 0])


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Callable[..., Any]:
    def typer(buffer: Any, index: Any) -> Any:
        if isinstance(buffer, Buffer) and all(isinstance(i, types.Integer) for i in _axes(index)):
            rest = buffer.ndim - len(_axes(index))
            return Buffer(buffer.dtype, rest, buffer.dense) if rest else buffer.dtype
        return None

    return typer


@lower_builtin(operator.getitem, Buffer, types.Integer)
@lower_builtin(operator.getitem, Buffer, types.BaseTuple)
def _lower_getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, result = _address(context, builder, signature.args, values), signature.return_type
    if not isinstance(result, Buffer):
        return context.unpack_value(builder, result, pointer)
    axes = range(len(_axes(signature.args[1])), signature.args[0].ndim)
    shape = [builder.extract_value(values[0], [1, axis]) for axis in axes]
    strides = [builder.extract_value(values[0], 2 + a) for a in axes[: len(axes) - result.dense]]
    return _pack(context, builder, result, pointer, shape, strides)


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Callable[..., Any]:
    def typer(buffer: Any, index: Any, value: Any) -> Any:
        whole = isinstance(buffer, Buffer) and len(_axes(index)) == buffer.ndim
        return types.none if whole else None

    return typer


@lower_builtin(operator.setitem, Buffer, types.Integer, types.Any)
@lower_builtin(operator.setitem, Buffer, types.BaseTuple, types.Any)
def _lower_setitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    dtype = signature.args[0].dtype
    value = context.cast(builder, values[2], signature.args[2], dtype)
    context.pack_value(builder, dtype, value, _address(context, builder, signature.args, values))
    return context.get_dummy_value()


@intrinsic
def memory_from(typing: Any, buffer: Buffer, index: Any) -> Any:
    """The elements of a dense buffer from this one on, across its axes. It has no `len`.

    Its address is worked out once, and constant indices into it cost nothing.
    """
    kind = Buffer(buffer.dtype, 1)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, signature.args, values)
        return _pack(context, builder, kind, pointer, [ir.IntType(64)(0)], [])

    return kind(buffer, index), lower


def _atomic(operation: str) -> Any:
    def update(typing: Any, buffer: Buffer, index: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = _address(context, builder, signature.args, values)
            return builder.atomic_rmw(operation, pointer, values[2], "monotonic")

        return buffer.dtype(buffer, index, buffer.dtype), lower

    return intrinsic(update)


# Each is called as (buffer, index, integer), and returns the element's old value.
atomic_add, atomic_max, atomic_min = _atomic("add"), _atomic("max"), _atomic("min")


@intrinsic
def compare_and_swap(typing: Any, buffer: Buffer, index: Any, expected: Any, value: Any) -> Any:
    """Put an integer in an element if that holds the `expected` one, and return what it held."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _address(context, builder, signature.args, values)
        return builder.extract_value(builder.cmpxchg(pointer, *values[2:], "monotonic"), 0)

    return buffer.dtype(buffer, index, buffer.dtype, buffer.dtype), lower


def _declaration(allocate: Callable[[Any, ir.ArrayType], Any]) -> Any:
    def declare(typing: Any, shape: Any, dtype: Any) -> Any:
        if not all(isinstance(length, types.IntegerLiteral) for length in _axes(shape)):
            return None
        lengths = [length.literal_value for length in _axes(shape)]
        kind = Buffer(dtype.dtype, len(lengths))

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            element, word = context.get_data_type(kind.dtype), ir.IntType(64)
            memory = allocate(builder, ir.ArrayType(element, math.prod(lengths)))
            strides = [word(math.prod(lengths[axis:])) for axis in range(1, len(lengths))]
            data = builder.bitcast(memory, element.as_pointer())
            return _pack(context, builder, kind, data, list(map(word, lengths)), strides)

        return kind(shape, dtype), lower

    return intrinsic(declare)


def _in_shared_memory(builder: Any, array: ir.ArrayType) -> Any:
    name = f"shared_{len(builder.module.globals)}"
    variable = cgutils.add_global_variable(builder.module, array, name, SHARED_SPACE)
    variable.align = 16
    if array.count:
        variable.linkage, variable.initializer = "internal", array(ir.Undefined)
    else:
        variable.linkage = "external"
    return builder.addrspacecast(variable, array.as_pointer())


# Each is called as (constant shape, dtype). A shared array of length 0 has the size that the launch
# gives. A local array stays in registers if its indices are constants.
shared_array, local_array = _declaration(_in_shared_memory), _declaration(cgutils.alloca_once)
