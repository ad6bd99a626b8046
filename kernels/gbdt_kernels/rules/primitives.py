"""The vocabulary in which rules are written.

A rule is a plain function that compiles for either device. It gives the same bits on both if it
keeps to IEEE arithmetic, calls no maths library, and spells out the type of every float constant.
A rule with no branch on its arguments also runs on the CPU's vectors, a row or feature a lane,
and on NumPy's arrays. Importing rules imports no compiler.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any  # on the host or the device
Record: TypeAlias = Any  # an element of a structured array, with its fields as attributes
Number: TypeAlias = Any  # a scalar, or a vector of them on the CPU
Function = TypeVar("Function", bound=Callable[..., Any])

_rules: list[Callable[..., Any]] = []
_compilers: list[Callable[[Any], Any]] = []


def rule(function: Function) -> Function:
    """Let compiled code, on either device, inline `function`. It must allocate nothing."""
    _rules.append(function)
    for register in _compilers:
        register(function)
    return function


def for_each_rule(register: Callable[[Any], Any]) -> None:
    """Tell a compiler of every rule, whether it is defined already or later."""
    _compilers.append(register)
    for function in _rules:
        register(function)


def named_after(inner: Callable[..., Any], closure: Function) -> Function:
    """Name a closure after the rule inside it, so that its symbol and cache file are its own."""
    closure.__name__ = closure.__qualname__ = f"{closure.__name__}_{inner.__name__}"
    return closure


def select(condition: Number, if_true: Number, if_false: Number) -> Number:
    """Choose without a branch."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def cast(value: Number, dtype: type) -> Number:
    """Convert to another number type, dropping a float's fraction or an integer's high bits."""
    return _as_compiled(np.asarray(value).astype(dtype))


def view(value: Number, dtype: type) -> Number:
    """Read the same bits as another number type of the same width."""
    source = f"i{np.dtype(dtype).itemsize}" if isinstance(value, int) else None
    return _as_compiled(np.asarray(value, source).view(dtype))


def as_words(field: Array) -> Array:
    """Index a record's array of bytes as int64, which it must be aligned for."""
    return field.view(np.int64)


def _as_compiled(value: np.ndarray) -> Number:
    """Widen a scalar integer, as compiled code does, where NumPy would let it wrap."""
    return value[()] if value.ndim or value.dtype.kind == "f" else value.item()
