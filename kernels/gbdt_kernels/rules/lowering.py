"""How Numba types and lowers the rules' primitives on scalars. Both compilers import this."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import lower_builtin, type_callable

from gbdt_kernels.rules.primitives import as_words, cast, select, view


@type_callable(select)
def _type_select(context: Any) -> Callable[..., Any]:
    def typer(condition: Any, if_true: Any, if_false: Any) -> Any:
        if isinstance(condition, types.Boolean):
            return context.unify_types(if_true, if_false)
        return None

    return typer


@lower_builtin(select, types.Boolean, types.Any, types.Any)
def _lower_select(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    options = zip(values[1:], signature.args[1:], strict=True)
    return builder.select(
        values[0], *(context.cast(builder, *option, signature.return_type) for option in options)
    )


@type_callable(cast)
@type_callable(view)
def _type_conversion(context: Any) -> Callable[..., Any]:
    def typer(value: Any, dtype: Any) -> Any:
        return dtype.instance_type if isinstance(value, types.Number | types.Boolean) else None

    return typer


@lower_builtin(cast, types.Number, types.NumberClass)
@lower_builtin(cast, types.Boolean, types.NumberClass)
def _lower_cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.cast(builder, values[0], signature.args[0], signature.return_type)


@lower_builtin(view, types.Number, types.NumberClass)
def _lower_view(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


@type_callable(as_words)
def _type_as_words(context: Any) -> Callable[..., Any]:
    return lambda field: types.CPointer(types.int64)


@lower_builtin(as_words, types.Array)
def _lower_as_words(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(data, context.get_value_type(signature.return_type))
