"""Writing a model as an ONNX graph: the user's columns, their features, the trees and the link."""

import itertools
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_gpu.export import decisions
from gbdt_gpu.export.onnx_formulas import formula_value
from gbdt_gpu.export.onnx_graph import Graph
from gbdt_gpu.export.onnx_text import Text
from gbdt_gpu.model import links, sides
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.tasks import Multilabel, Task
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.conventions import OTHER_CODE
from gbdt_gpu.tables.derived import CategoryLookup, ColumnCopy, Derived, Formula
from gbdt_gpu.tables.values import kinds_of
from gbdt_kernels.rules.records import MISSING, SPLIT

AT_MOST, MEMBER = 0, 6  # the modes of a node
NO_DIGIT = np.zeros(1, np.int64)  # that of a missing or unseen category


def _two_classes(graph: Graph, scores: str) -> str:
    return graph.add("Sigmoid", graph.add("Concat", graph.add("Neg", scores), scores, axis=1))


def _score(graph: Graph, scores: str, output: int) -> str:
    return graph.add("Gather", scores, [output], axis=1)


def _lognormal_mean(graph: Graph, scores: str) -> str:
    variance = graph.add("Exp", graph.add("Mul", _score(graph, scores, 1), 2.0))
    half = graph.add("Mul", variance, 0.5)
    return graph.add("Exp", graph.add("Add", _score(graph, scores, 0), half))


def _ordered(graph: Graph, scores: str) -> str:
    return graph.add("TopK", scores, graph.add("Shape", scores, start=1), largest=0, results=2)


# As in `gbdt_gpu.model.links`, but on scores [row, output].
LINKS: dict[links.Link, Callable[[Graph, str], str]] = {
    links.identity: lambda graph, scores: scores,
    links.logistic: lambda graph, scores: graph.add("Sigmoid", scores),
    links.proportion: lambda graph, scores: graph.add("Sigmoid", scores),
    links.softmax: lambda graph, scores: graph.add("Softmax", scores),
    links.two_classes: _two_classes,
    links.doubled_two_classes: lambda graph, scores: _two_classes(
        graph, graph.add("Mul", scores, 2.0)
    ),
    links.doubled_logistic: lambda graph, scores: graph.add(
        "Sigmoid", graph.add("Mul", scores, 2.0)
    ),
    links.exp: lambda graph, scores: graph.add("Exp", scores),
    links.ordered: _ordered,
    links.normal_mean: lambda graph, scores: _score(graph, scores, 0),
    links.lognormal_mean: _lognormal_mean,
}


def onnx_model(model: Model, task: Task) -> Any:
    """The `onnx.ModelProto` that scores as `model` does."""
    if model.schema.conventions and model.schema.conventions.unplaced_categories:
        raise ValueError(
            "This imported model does not say which of its columns are categories, and an ONNX "
            "graph must know. Import it again with category_columns."
        )
    graph, outputs = Graph(), model.n_outputs
    inputs = _Inputs(graph, model)
    offset = graph.input("offset", np.float64, *_width(outputs)) if model.uses_offset else None

    # A tree with no split still needs a feature to test.
    used = decisions.derivations(model) or {0: ColumnCopy((0,))}
    features, positions = inputs.features(used)
    scores = graph.add("TreeEnsemble", features, **_trees(model, used, positions))
    scores = graph.add("Add", scores, model.base_scores)
    if offset:
        scores = graph.add("Add", scores, graph.add("Reshape", offset, [-1, outputs]))

    def output(name: str, value: str, columns: int) -> None:
        value = graph.add("Squeeze", value, [1]) if columns == 1 else value
        graph.output(name, value, np.float64, *_width(columns))

    linked = LINKS[model.link](graph, scores)
    metadata = {"columns": json.dumps(inputs.described())}
    if task.classes is None:
        output("prediction", linked, 1 if model.link.is_distribution else outputs)
    else:
        classes = task.classes
        if classes.dtype.kind not in "biuf":
            classes = np.array([str(each) for each in classes], object)
        metadata["classes"] = json.dumps(classes.tolist())
        _label(graph, scores, outputs, None if isinstance(task, Multilabel) else classes)
        output("probabilities", linked, len(classes))
    output("scores", scores, outputs)
    return graph.model(metadata)


def _width(columns: int) -> tuple[int, ...]:
    """The dimensions after the rows. A single column has none."""
    return () if columns == 1 else (columns,)


def _label(graph: Graph, scores: str, outputs: int, classes: np.ndarray | None) -> None:
    """Add the output "label": the likeliest class, or with no `classes`, a flag for each score."""
    if classes is None or outputs == 1:
        codes = graph.cast(graph.add("Greater", scores, 0.0), np.int64)
    else:
        codes = graph.add("ArgMax", scores, axis=1)
    if classes is None:
        graph.output("label", codes, np.int64, outputs)
    else:
        labels = graph.add("Gather", classes, graph.add("Squeeze", codes, [1]))
        graph.output("label", labels, classes.dtype)


def _category_values(schema: Schema, column: int) -> np.ndarray:
    """A column's categories, in the one type that holds them all exactly."""
    values = decisions.plain_categories(schema, column)
    if kinds_of(values) == {"text"}:
        return np.array(values, object)
    if kinds_of(values) == {"number"}:
        if all(float(value) == value for value in values):
            return np.array(values, np.float64)
        if all(isinstance(value, int) and -(2**63) <= value < 2**63 for value in values):
            return np.array(values, np.int64)
    raise ValueError(
        f"An ONNX input is text, float64 or int64, and none of those holds every category of "
        f"{decisions.label(schema, column)}. Turn the column into text, and fit again."
    )


class _Inputs:
    """The graph's inputs, and the features that are made from them."""

    def __init__(self, graph: Graph, model: Model) -> None:
        self._graph, self._model, schema = graph, model, model.schema
        categorical = np.flatnonzero(schema.categorical).tolist()
        self._categories = {column: _category_values(schema, column) for column in categorical}
        self._needed = sides.needed_categories(model)
        self._code_columns = schema.conventions.code_columns if schema.conventions else ()
        self._digits: dict[int, str] = {}
        types = {column: values.dtype for column, values in self._categories.items()}
        self._matrix, self._columns = None, []
        if schema.names is None and all(dtype == np.float64 for dtype in types.values()):
            self._matrix = graph.input("X", np.float64, len(schema.columns))
        else:
            self._columns = [
                graph.input(column.name or f"x{index}", types.get(index, np.float64))
                for index, column in enumerate(schema.columns)
            ]
        self._code_points = {
            column: graph.input(f"{self._columns[column]}_code_points", np.int32, None)
            for column in model.text_columns
        }
        self._texts: dict[tuple[int, bool], Text] = {}

    def described(self) -> list[dict[str, Any]]:
        """The columns as the model file lists them, but with only the categories in the graph."""
        columns = list(self._model.schema.columns)
        for index, needed in self._needed.items():
            categories = tuple(itertools.compress(columns[index].categories, needed))
            columns[index] = replace(columns[index], categories=categories)
        return Schema(tuple(columns)).to_json()

    def features(self, used: dict[int, Derived]) -> tuple[str, np.ndarray]:
        """The matrix that the trees read, and the position of each feature in it."""
        graph, positions = self._graph, np.zeros(len(self._model.bin_mapper), np.int64)
        parts = [self._matrix] if self._matrix else []
        width = len(self._model.schema.columns) if self._matrix else 0
        for feature, derived in used.items():
            column = derived.columns[0]
            if isinstance(derived, Formula):
                values = formula_value(graph, derived, self)
            elif column in self._categories:
                values = self._bins(feature, derived)
            elif self._matrix:
                positions[feature] = column
                continue
            else:
                values = self._columns[column]
            parts.append(graph.add("Unsqueeze", values, [1]))
            positions[feature], width = width, width + 1
        return parts[0] if len(parts) == 1 else graph.add("Concat", *parts, axis=1), positions

    def _bins(self, feature: int, derived: Derived) -> str:
        """A feature of categories is looked up straight to its bin, with NaN for missing."""
        graph, model = self._graph, self._model
        first, *others = derived.columns
        keys = self.digit(first)
        if not others:
            return graph.add(
                "Gather", _with_nan(sides.bins_by_category(model, feature, derived)), keys
            )
        for column in others:
            shifted = graph.add("Mul", keys, len(self._categories[column]) + 1)
            keys = graph.add("Add", shifted, self.digit(column))
        assert isinstance(derived, CategoryLookup)
        values = np.append(derived.values, derived.default)
        bins = _with_nan(sides.bins_of(model, feature, values))
        return self._lookup(keys, derived.keys, bins[:-1], bins[-1:])

    def values(self, column: int) -> str:
        """One of the user's columns."""
        if self._matrix:
            return self._graph.add("Gather", self._matrix, column, axis=1)
        return self._columns[column]

    def text(self, column: int, characters: bool) -> Text:
        """The tokens of a column of text."""
        if (column, characters) not in self._texts:
            self._texts[column, characters] = Text(
                self._graph, self._code_points[column], characters
            )
        return self._texts[column, characters]

    def digit(self, column: int) -> str:
        """As in `category_keys`: 0 for missing or unseen, or else the code plus 1."""
        if column not in self._digits:
            values = self.values(column)
            keys, codes = self._categories[column], np.flatnonzero(self._needed[column])
            if column in self._code_columns:
                self._digits[column] = self._code_digit(values, column)
            elif len(codes):
                self._digits[column] = self._lookup(values, keys[codes], codes + 1, NO_DIGIT)
            else:  # the operator needs a key, so give it one that also leads to 0
                blank = np.full(1, "" if keys.dtype == object else 0, keys.dtype)
                self._digits[column] = self._lookup(values, blank, NO_DIGIT, NO_DIGIT)
        return self._digits[column]

    def _code_digit(self, values: str, column: int) -> str:
        """The digit of an imported model's column of codes; see `Conventions.code_columns`."""
        graph, keys = self._graph, self._categories[column]
        size = graph.add("Floor", graph.add("Abs", values))
        whole = graph.add("Mul", graph.add("Sign", values), size)
        other = 1 + self._model.schema.columns[column].codes.get(OTHER_CODE, -1)
        digits = self._lookup(whole, keys, 1 + np.arange(len(keys)), np.array([other]))
        return graph.add("Where", graph.add("IsNaN", values), NO_DIGIT, digits)

    def _lookup(self, name: str, keys: Any, values: np.ndarray, default: np.ndarray) -> str:
        return self._graph.add(
            "LabelEncoder", name, keys_tensor=keys, values_tensor=values, default_tensor=default
        )


def _with_nan(bins: np.ndarray) -> np.ndarray:
    """Bins as floats, with NaN for the missing bin, as the trees take them."""
    return np.where(bins == MISSING, np.nan, bins)


def _trees(model: Model, used: dict[int, Derived], positions: np.ndarray) -> dict[str, Any]:
    """The attributes of `TreeEnsemble`."""
    forest = model.by_output().forest  # the operator's leaves hold one value each
    sizes = np.diff(forest.first_split)
    # The operator spells a tree with no split as one node with the same leaf on both sides.
    stump = np.zeros(1, SPLIT)
    stump["feature"], stump["bin"], stump["left"], stump["right"] = next(iter(used)), 1, ~0, ~0
    splits = np.insert(forest.splits, forest.first_split[:-1][sizes == 0], stump)
    nodes = np.maximum(sizes, 1)
    roots, tree = np.cumsum(nodes) - nodes, np.repeat(np.arange(len(sizes)), nodes)

    categorical = model.schema.categorical
    binned = [
        feature
        for feature, derived in used.items()
        if categorical[derived.columns[0]] and not isinstance(derived, Formula)
    ]
    limits = np.where(
        np.isin(splits["feature"], binned), splits["bin"], decisions.thresholds(model, splits)
    )
    modes = np.full(len(splits), AT_MOST, np.uint8)
    missing_left, members = splits["missing_right"] == 0, []
    for k in np.flatnonzero(splits["categorical"]):
        left = sides.left_bins(splits[k])
        missing_left[k], limits[k] = left[MISSING], 0  # no bin is at most 0, as for an empty set
        if len(chosen := 1 + np.flatnonzero(left[1:])):
            modes[k] = MEMBER
            members += [*chosen.tolist(), np.nan]

    attributes = {
        "n_targets": model.n_outputs,
        "tree_roots": roots.tolist(),
        "nodes_featureids": positions[splits["feature"]].tolist(),
        "nodes_modes": modes,
        "nodes_splits": limits,
        "nodes_missing_value_tracks_true": missing_left.astype(int).tolist(),
        "membership_values": np.array(members) if members else None,
        "leaf_targetids": np.repeat(forest.outputs, sizes + 1).tolist(),
        "leaf_weights": forest.values,
    }
    for branch, child in (("true", splits["left"]), ("false", splits["right"])):
        ids = np.where(child < 0, forest.first_split[tree] + tree + ~child, roots[tree] + child)
        attributes[f"nodes_{branch}nodeids"] = ids.tolist()
        attributes[f"nodes_{branch}leafs"] = (child < 0).astype(int).tolist()
    return attributes
