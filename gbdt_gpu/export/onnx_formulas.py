"""Derived features as ONNX operators, in the order of arithmetic that the library uses."""

import functools
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gbdt_gpu.export.onnx_graph import Graph
from gbdt_gpu.export.onnx_text import Text
from gbdt_gpu.tables.derived import CalendarPart, Formula, Pair, Projection, TextFeature
from gbdt_gpu.tables.derived.calendar import DAY, ERA, calendar_parts

OPERATORS = {"-": "Sub", "*": "Mul", "/": "Div"}


class Columns(Protocol):
    """The names of the user's columns in a graph."""

    def values(self, column: int) -> str: ...

    def digit(self, column: int) -> str: ...

    def text(self, column: int, characters: bool) -> Text: ...


def formula_value(graph: Graph, formula: Formula, columns: Columns) -> str:
    """Add the operators that compute a feature, and give the name of its value."""
    if isinstance(formula, Pair):
        return _pair(graph, formula, columns)
    if isinstance(formula, CalendarPart):
        return _calendar_part(graph, formula, columns)
    if isinstance(formula, TextFeature):
        return columns.text(formula.columns[0], formula.characters).value(formula)
    assert isinstance(formula, Projection)
    return _projection(graph, formula, columns)


@dataclass(frozen=True)
class _Integers:
    """A value in a graph, on which Python's operators add ONNX's. It must not be negative."""

    graph: Graph
    name: str

    def _apply(self, operator: str, other: Any) -> "_Integers":
        operand = other.name if isinstance(other, _Integers) else other
        return _Integers(self.graph, self.graph.add(operator, self.name, operand))

    __add__, __sub__, __mul__, __floordiv__, __mod__ = (
        functools.partialmethod(_apply, "Add"),
        functools.partialmethod(_apply, "Sub"),
        functools.partialmethod(_apply, "Mul"),
        functools.partialmethod(_apply, "Div"),
        functools.partialmethod(_apply, "Mod"),
    )


def _calendar_part(graph: Graph, feature: CalendarPart, columns: Columns) -> str:
    values, (changes, offsets) = columns.values(feature.columns[0]), feature.offsets
    missing = graph.add("IsNaN", values)
    instants = graph.add("Where", missing, 0.0, graph.add("Floor", values))
    passed = graph.add(
        "GreaterOrEqual", graph.add("Unsqueeze", instants, [1]), np.append(-np.inf, changes)
    )
    count = graph.add("ReduceSum", graph.cast(passed, np.int32), [1], keepdims=0)
    local = graph.add("Add", instants, graph.add("Gather", np.append(0, offsets), count))
    seconds = _Integers(graph, graph.add("Mod", graph.cast(local, np.int64), ERA * DAY))
    part = calendar_parts(seconds)[feature.part].name
    return graph.add("Where", missing, np.nan, graph.cast(part, np.float64))


def _pair(graph: Graph, pair: Pair, columns: Columns) -> str:
    first, second = map(columns.values, pair.columns)
    if pair.operation == "/":  # an optimiser would drop an addition of zero
        second = graph.add("Where", graph.add("Equal", second, 0.0), 0.0, second)
    return graph.add(OPERATORS[pair.operation], first, second)


def _projection(graph: Graph, projection: Projection, columns: Columns) -> str:
    terms, digits = [], []
    numbers = zip(projection.columns, projection.ranges, projection.slopes, strict=False)
    for column, (low, center, high), slope in numbers:
        values = columns.values(column)
        clipped = graph.add("Min", graph.add("Max", values, low), high)
        missing = graph.add("IsNaN", values)
        centered = graph.add("Where", missing, 0.0, graph.add("Sub", clipped, center))
        terms.append(graph.add("Mul", centered, slope))
        digits.append(missing)
    for place, (column, own) in enumerate(zip(projection.columns, projection.effects, strict=True)):
        if place >= len(digits):
            terms.append(graph.add("Gather", own, columns.digit(column)))
        elif own.any():
            terms.append(graph.add("Where", digits[place], *own))
    return functools.reduce(functools.partial(graph.add, "Add"), terms)
