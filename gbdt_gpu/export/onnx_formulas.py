"""Derived features as ONNX operators, in the order of arithmetic that the library uses."""

import functools
from typing import Protocol

from gbdt_gpu.export.onnx_graph import Graph
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.derived import Formula, Pair, Projection

OPERATORS = {"-": "Sub", "*": "Mul", "/": "Div"}


class Columns(Protocol):
    """The names of the user's columns in a graph."""

    def values(self, column: int) -> str: ...

    def digit(self, column: int) -> str: ...


def formula_value(graph: Graph, formula: Formula, schema: Schema, columns: Columns) -> str:
    """Add the operators that compute a feature, and give the name of its value."""
    if isinstance(formula, Pair):
        return _pair(graph, formula, columns)
    assert isinstance(formula, Projection)
    return _projection(graph, formula, columns)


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
