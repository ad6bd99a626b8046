"""Building an ONNX graph from calls that each name their result."""

from typing import Any

import numpy as np

from gbdt_gpu.export.decisions import unused_name
from gbdt_gpu.version import __version__

try:
    import onnx
except ImportError as error:
    raise ImportError("to_onnx needs onnx: pip install 'gbdt-gpu[interop]'") from error

# The first versions with `TreeEnsemble`, the only tree operator that sums in float64.
ML = "ai.onnx.ml"
OPSETS, IR_VERSION = {"": 21, ML: 5}, 10


class Graph:
    """A graph under construction. Declare the inputs first, so that they keep their names."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="gbdt_gpu")
        self._names: set[str] = set()

    def input(self, name: str, dtype: Any, *width: int | None) -> str:
        """Declare an input of any number of rows, and give its name. A width of None is any."""
        name = self._claim(name)
        self._graph.input.append(_declaration(name, dtype, width))
        return name

    def output(self, name: str, value: str, dtype: Any, *width: int) -> None:
        """Make the result called `value` an output."""
        name = self._claim(name)
        self._graph.node.append(onnx.helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_declaration(name, dtype, width))

    def add(self, operator: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        """Apply an operator to names and constants, and give the name of its first result."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        outputs = [self._claim(f"{operator}_{len(self._names)}") for _ in range(results)]
        domain = ML if onnx.defs.has(operator, ML) else ""
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                attributes[key] = onnx.numpy_helper.from_array(value)
        self._graph.node.append(
            onnx.helper.make_node(operator, names, outputs, domain=domain, **attributes)
        )
        return outputs[0]

    def cast(self, value: str, dtype: Any) -> str:
        return self.add("Cast", value, to=_element_type(dtype))

    def model(self, metadata: dict[str, str]) -> Any:
        """The finished `onnx.ModelProto`."""
        self._drop_unused()
        model = onnx.helper.make_model(
            self._graph,
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in OPSETS.items()],
            ir_version=IR_VERSION,
            producer_name="gbdt_gpu",
            producer_version=__version__,
        )
        onnx.helper.set_model_props(model, metadata)
        return model

    def _drop_unused(self) -> None:
        """Remove the operators and constants that no output depends on."""
        graph = self._graph
        needed = {output.name for output in graph.output}
        for place in reversed(range(len(graph.node))):
            if needed.isdisjoint(graph.node[place].output):
                del graph.node[place]
            else:
                needed.update(graph.node[place].input)
        for place in reversed(range(len(graph.initializer))):
            if graph.initializer[place].name not in needed:
                del graph.initializer[place]

    def _constant(self, value: Any) -> str:
        name = self._claim(f"constant_{len(self._names)}")
        self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _claim(self, name: str) -> str:
        name = unused_name(name, self._names)
        self._names.add(name)
        return name


def _element_type(dtype: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declaration(name: str, dtype: Any, width: tuple[int | None, ...]) -> Any:
    return onnx.helper.make_tensor_value_info(name, _element_type(dtype), ["rows", *width])
