"""Turning a kernel into one that serves a batch: row `blockIdx.y` of a table has its arguments.

A kernel's own parameters cost no registers, but words that are loaded do, and a `Growth` has more
than a thread could hold. So it stays in the table, and each field is loaded where it is used.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any

from llvmlite import ir
from numba import cuda, types
from numba.cuda.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
)
from numba.cuda.typing.templates import AttributeTemplate

from gbdt_kernels.cuda.buffers import from_words, numba_type
from gbdt_kernels.cuda.growth import Growth
from gbdt_kernels.cuda.signatures import ArrayKind, count_words
from gbdt_kernels.cuda.sparse_growth import SparseGrowth, Tiles
from gbdt_kernels.rules.primitives import Array, named_after, rule
from gbdt_kernels.rules.records import Layout, Tree

WORD = ir.IntType(64)


class _Stored(types.Type):
    """A named tuple of these `kinds`, as a pointer to its words."""

    def __init__(self, kinds: Any) -> None:
        self.kinds = kinds
        super().__init__(f"stored({kinds})")

    @property
    def mangling_args(self) -> tuple[str, list[Any]]:
        return f"Stored{type(self.kinds).__name__}", []


@register_model(_Stored)
class _StoredModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Stored) -> None:
        super().__init__(manager, kind, WORD.as_pointer())


def _type_of(kind: Any) -> Any:
    is_large = isinstance(kind, Growth | Tree | Layout | SparseGrowth | Tiles)
    return _Stored(kind) if is_large else numba_type(kind)


def _load_item(context: Any, builder: Any, kinds: Any, number: int, words: Any) -> Any:
    """Load one item of a tuple whose words begin at `words`."""
    *before, kind = islice(kinds, number + 1)  # a SparseTable is indexed otherwise
    words, own = builder.gep(words, [WORD(sum(map(count_words, before)))]), _type_of(kind)
    if isinstance(own, _Stored):
        return words
    if isinstance(kind, tuple):
        items = [_load_item(context, builder, kind, k, words) for k in range(len(kind))]
        return context.make_tuple(builder, own, items)
    loaded = [builder.load(builder.gep(words, [WORD(k)])) for k in range(count_words(kind))]
    return from_words(context, builder, own, loaded) if isinstance(kind, ArrayKind) else loaded[0]


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Stored

    def generic_resolve(self, stored: _Stored, name: str) -> Any:
        return _type_of(getattr(stored.kinds, name))


@lower_getattr_generic(_Stored)
def _lower_field(context: Any, builder: Any, stored: _Stored, words: Any, name: str) -> Any:
    return _load_item(context, builder, stored.kinds, stored.kinds._fields.index(name), words)


def batched(function: Callable[..., None], kinds: tuple[Any, ...]) -> Callable[..., None]:
    """Make a kernel that calls `function` with arguments of these kinds, from [member, word]."""
    own, body = types.Tuple([_type_of(kind) for kind in kinds]), rule(function)

    @intrinsic
    def arguments_in(typing: Any, row: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            words = builder.extract_value(values[0], 0)
            items = [_load_item(context, builder, kinds, k, words) for k in range(len(kinds))]
            return context.make_tuple(builder, own, items)

        return own(row), lower

    def batch(table: Array) -> None:
        body(*arguments_in(table[cuda.blockIdx.y]))

    return named_after(function, batch)
