"""A model's trees, in the user's own names and values."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gbdt_gpu.model.ensemble import FittedTree, Model
from gbdt_gpu.model.sides import bins_by_category, left_bins
from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.derived import ColumnCopy, Derived
from gbdt_gpu.tables.values import NANOSECONDS, TIME_KINDS, Time, Value
from gbdt_kernels.rules.records import MISSING


class Node(NamedTuple):
    """One node of a tree. The splits come first, in the order they were made, then the leaves."""

    node: int
    depth: int
    rows: int
    hessian: float
    parent: int | None = None
    left: int | None = None
    right: int | None = None
    column: str | None = None
    threshold: float | None = None  # values up to it go left
    categories: list[str] | None = None  # those that go left
    missing: str | None = None  # "left" or "right"
    gain: float | None = None
    leaf: int | None = None
    value: float | list[float] | None = None  # a vector leaf has one for each output


def column_names(schema: Schema) -> list[str]:
    return schema.names or [f"x{index}" for index in range(len(schema.columns))]


def in_words(value: Value) -> str:
    """Format a category for a reader."""
    if not isinstance(value, Time):
        return str(value)
    seconds, fraction = divmod(value.nanoseconds, NANOSECONDS)
    if value.kind == "duration":
        return f"{value.nanoseconds / NANOSECONDS:.10g} s"
    day, clock = str(np.datetime64(seconds, "s")).split("T")
    clock += f".{fraction:09}".rstrip("0").rstrip(".")
    return clock if value.kind == "time" else f"{day} {clock}".removesuffix(" 00:00:00")


def number_in_words(number: float, column: Column) -> str:
    """Format a threshold or a value of a column. Times are held as seconds."""
    if column.kind in TIME_KINDS and math.isfinite(number):
        return in_words(Time(column.kind, round(number * 1e6) * 1000))  # to the microsecond
    return f"{number:.6g}" if abs(number) < 1e5 else f"{round(number, 1):.16g}"


def features_of(model: Model) -> list[Column]:
    """Each feature as a named column. Features that differ have different names."""
    names = column_names(model.schema)
    features = [
        Column(name, own.kind, own.categories, own.origin)
        for name, own in zip(names, model.schema.columns, strict=True)
    ]
    more: list[Column] = []
    named: dict[str | None, list[Derived | None]] = {name: [None] for name in names}
    for derived in model.derived:
        column = derived.as_column(features)
        if not isinstance(derived, ColumnCopy):
            namesakes = named.setdefault(column.name, [])  # such as two stages' encodings
            namesakes += [derived] * (derived not in namesakes)
            if number := namesakes.index(derived):
                column = replace(column, name=f"{column.name} #{number + 1}")
        more.append(column)
    return features + more


def nodes_of(model: Model, tree: FittedTree, features: list[Column]) -> list[Node]:
    """List a tree's nodes, with their thresholds in the user's own values."""
    count = len(tree.splits)
    children = np.column_stack([tree.splits["left"], tree.splits["right"]])
    children = np.where(children < 0, count + ~children, children).tolist()
    rows, hessians = [0] * count + tree.counts.tolist(), [0.0] * count + tree.hessians.tolist()
    for at, (left, right) in reversed(list(enumerate(children))):
        rows[at], hessians[at] = rows[left] + rows[right], hessians[left] + hessians[right]
    parents = {child: at for at, pair in enumerate(children) for child in pair}
    nodes: list[Node] = []
    for at in range(2 * count + 1):
        depth = nodes[parents[at]].depth + 1 if at else 0
        node = Node(at, depth, rows[at], hessians[at], parents.get(at))
        if at < count:
            split = tree.splits[at]
            node = node._replace(left=children[at][0], right=children[at][1])
            nodes.append(_with_split(node, split, features, model))
        else:
            nodes.append(node._replace(leaf=at - count, value=tree.values[at - count].tolist()))
    return nodes


def _with_split(node: Node, split: np.record, features: list[Column], model: Model) -> Node:
    """Fill in a split's column, its threshold or categories, and the side for missing values."""
    feature, goes_left = int(split.feature), left_bins(np.asarray(split))
    derived = model.derivation(feature)
    # A lookup with categorical splits stands for its column, which has too many kinds for its bins.
    column = features[derived.columns[0] if split.categorical else feature]
    missing = "left" if goes_left[MISSING] else "right"
    node = node._replace(column=column.name, missing=missing, gain=float(split.gain))
    if not column.categories:
        threshold = float(model.bin_mapper.tops(feature, split.bin)) if split.bin else -math.inf
        return node._replace(threshold=threshold + column.origin)
    codes = np.flatnonzero(goes_left[bins_by_category(model, feature, derived)[1:]]).tolist()
    return node._replace(categories=[in_words(column.categories[code]) for code in codes])


def _by_output(tree: FittedTree, node: Node) -> list[tuple[int, Node]]:
    """A node with the output that it serves, or a copy of a vector leaf for each output."""
    if isinstance(node.value, list):
        return [(output, node._replace(value=value)) for output, value in enumerate(node.value)]
    return [(tree.output, node)]


def node_table(model: Model) -> dict[str, list[object]]:
    """Every node of every tree, by column. A vector leaf has a row for each output."""
    features = features_of(model)
    rows = [
        (number, output, *own)
        for number, tree in enumerate(model.trees())
        for node in nodes_of(model, tree, features)
        for output, own in _by_output(tree, node)
    ]
    names = "tree", "output", *Node._fields
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
