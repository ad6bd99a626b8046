"""A model as LightGBM's text."""

import json
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from gbdt_gpu.export import decisions
from gbdt_gpu.model import links
from gbdt_gpu.model.ensemble import FittedTree, Model
from gbdt_gpu.model.tasks import Ranking, Task
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.values import kinds_of

# The bits of a split's `decision_type`.
CATEGORICAL, MISSING_LEFT, NAN_IS_MISSING = 1, 2, 8
CODE_LIMIT = 1 << 17  # a split spells out a bit for each code up to its largest

# By link, and whether there are several outputs. With no objective, LightGBM gives raw scores.
OBJECTIVES = {
    ("identity", False): "regression",
    ("identity", True): None,
    ("normal_mean", False): "regression",
    ("exp", False): "poisson",
    ("logistic", False): "cross_entropy",
    ("two_classes", False): "binary sigmoid:1",
    ("doubled_two_classes", False): "binary sigmoid:2",
    ("softmax", True): "multiclass num_class:{}",
    ("logistic", True): "multiclassova num_class:{} sigmoid:1",
    ("doubled_logistic", True): "multiclassova num_class:{} sigmoid:2",
}
LACKS = {
    "exp": "a log link for several targets",
    "ordered": "the sorting that keeps several quantiles from crossing",
    "lognormal_mean": "a lognormal's mean, which is made from two scores",
}


def model_text(model: Model, task: Task, categorical_features: Any) -> str:
    schema = model.schema
    outputs = 1 if model.link == links.normal_mean else model.n_outputs  # the spread is left out
    if model.uses_offset:
        raise _refusal("an offset")
    if (model.link.name, outputs > 1) not in OBJECTIVES:
        raise _refusal(LACKS[model.link.name])
    objective = (
        "lambdarank" if isinstance(task, Ranking) else OBJECTIVES[model.link.name, outputs > 1]
    )

    codes, frame_categories = _codes(schema, categorical_features)
    writer = _TreeWriter(model, codes)
    trees = [tree for tree in model.trees() if tree.output < outputs]
    for output in range(outputs):  # the format has no base score
        first = trees[output]
        trees[output] = first._replace(values=model.base_scores[output] + first.values)
    blocks = [f"Tree={t}\n{_lines(writer.fields(tree))}\n\n" for t, tree in enumerate(trees)]
    header = {
        "version": "v4",
        "num_class": outputs,
        "num_tree_per_iteration": outputs,
        "label_index": 0,
        "max_feature_idx": len(schema.columns) - 1,
        **({"objective": objective.format(outputs)} if objective else {}),
        "feature_names": _names(schema),
        "feature_infos": [_info(model, c, codes.get(c)) for c in range(len(schema.columns))],
        "tree_sizes": [len(block) for block in blocks],
    }
    return (
        f"tree\n{_lines(header)}\n{''.join(blocks)}end of trees\n\n"
        f"pandas_categorical:{json.dumps(frame_categories)}\n"
    )


def _refusal(what: str, remedy: str = "Use to_onnx") -> ValueError:
    return ValueError(f"LightGBM's format cannot express {what}. {remedy}.")


def _lines(fields: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        return " ".join(map(str, value)) if isinstance(value, list) else str(value)

    return "".join(f"{name}={text(value)}\n" for name, value in fields.items())


def _names(schema: Schema) -> list[str]:
    """LightGBM parts names at spaces, and puts them in its JSON dump unescaped."""
    names: dict[str, None] = {}
    for index, column in enumerate(schema.columns):
        name = re.sub(r'[\s\x00-\x1f",:\[\]{}\\=]', "_", column.name or f"Column_{index}")
        names[decisions.unused_name(name, names)] = None
    return list(names)


def _info(model: Model, column: int, codes: np.ndarray | None) -> str:
    """A column's codes or range, which LightGBM does not use to predict."""
    if codes is not None:
        return ":".join(map(str, [-1, *codes.tolist()]))
    edges = model.bin_mapper.edges_of(column)
    finite = edges[np.isfinite(edges)].tolist()
    return f"[{finite[0]}:{finite[-1]}]" if finite else "none"


def _codes(schema: Schema, listed: Any) -> tuple[dict[int, np.ndarray], list[list[Any]]]:
    """LightGBM's code for each category, and the lists by which it recodes a pandas frame.

    It takes the columns as it would have in training: a listed column of small whole numbers is
    its own code, and any other has the `category` type.
    """
    listed = [] if listed is None or isinstance(listed, str) else list(listed)
    if all(isinstance(item, bool | np.bool_) for item in listed):
        listed = np.flatnonzero(listed).tolist()
    codes, frame_categories = {}, []
    for index in np.flatnonzero(schema.categorical).tolist():
        column, values = schema.columns[index], decisions.plain_categories(schema, index)
        small = all(isinstance(value, int) and 0 <= value < CODE_LIMIT for value in values)
        if small and (column.name is None or index in listed or column.name in listed):
            codes[index] = np.array(values)
        elif column.name is None and kinds_of(values) == {"number"}:
            raise _refusal(
                f"the categories of column {index}: in an array, they must be whole numbers from 0 "
                f"to {CODE_LIMIT - 1:,}"
            )
        elif column.accepts - {"number", "text"}:
            raise _refusal(f"times as categories, which {decisions.label(schema, index)} has")
        else:
            codes[index] = np.arange(len(values))
            frame_categories.append(values)
    return codes, frame_categories


class _TreeWriter:
    def __init__(self, model: Model, codes: dict[int, np.ndarray]) -> None:
        self._model, self._codes = model, codes
        used = decisions.used_features(model)
        if any(len(derived.columns) > 1 for derived in used.values()):
            raise _refusal(
                "a target encoding of a pair of columns",
                "Fit with target_encoding=False, or use to_onnx",
            )
        self._columns = {feature: derived.columns[0] for feature, derived in used.items()}
        self._bins = {
            feature: decisions.bins_by_category(model, feature, derived)
            for feature, derived in used.items()
            if derived.columns[0] in codes
        }

    def fields(self, tree: FittedTree) -> dict[str, Any]:
        splits = tree.splits
        features, left, right = (splits[name].tolist() for name in ("feature", "left", "right"))
        thresholds = decisions.thresholds(self._model, splits).tolist()
        kinds = (NAN_IS_MISSING + MISSING_LEFT * (splits["missing_right"] == 0)).tolist()
        boundaries = [0]
        words: list[int] = []
        for k, feature in enumerate(features):
            if feature in self._bins:
                goes_left = decisions.left_bins(splits[k])[self._bins[feature]]
                if goes_left[0]:  # LightGBM always sends a missing category right
                    goes_left, left[k], right[k] = ~goes_left, right[k], left[k]
                thresholds[k], kinds[k] = len(boundaries) - 1, NAN_IS_MISSING + CATEGORICAL
                words += _bitset(self._codes[self._columns[feature]][goes_left[1:]])
                boundaries.append(len(words))

        # LightGBM's SHAP values divide by the counts, which an imported model may lack.
        counts = tree.counts if tree.counts.any() else np.ceil(tree.hessians).astype(np.int64)
        inner_counts = _totals(left, right, counts)
        inner_sums = _totals(left, right, counts * tree.values)
        return {
            "num_leaves": len(tree.values),
            "num_cat": len(boundaries) - 1,
            "split_feature": [self._columns[feature] for feature in features],
            "split_gain": splits["gain"].tolist(),
            "threshold": thresholds,
            "decision_type": kinds,
            "left_child": left,
            "right_child": right,
            "leaf_value": tree.values.tolist(),
            "leaf_weight": tree.hessians.tolist(),
            "leaf_count": counts.tolist(),
            "internal_value": (inner_sums / np.maximum(inner_counts, 1)).tolist(),
            "internal_weight": _totals(left, right, tree.hessians).tolist(),
            "internal_count": inner_counts.tolist(),
            **({"cat_boundaries": boundaries, "cat_threshold": words} if words else {}),
            "is_linear": 0,
            "shrinkage": 1,
        }


def _bitset(codes: np.ndarray) -> Iterable[int]:
    bits = np.zeros((codes.max(initial=0) // 32 + 1) * 32, bool)
    bits[codes] = True
    return np.packbits(bits, bitorder="little").view("<u4").tolist()


def _totals(left: list[int], right: list[int], by_leaf: np.ndarray) -> np.ndarray:
    """The sum over the leaves below each split."""
    totals = [0] * len(left) + by_leaf[::-1].tolist()  # so that ~leaf indexes from the end
    for k in reversed(range(len(left))):
        totals[k] = totals[left[k]] + totals[right[k]]
    return np.array(totals[: len(left)], by_leaf.dtype)
