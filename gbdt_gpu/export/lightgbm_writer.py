"""Writing a model in LightGBM's text format."""

import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gbdt_gpu.export import decisions
from gbdt_gpu.export.lightgbm_format import CATEGORICAL, MISSING_LEFT, NAN_IS_MISSING, ZERO
from gbdt_gpu.model import links, sides
from gbdt_gpu.model.ensemble import FittedTree, Model
from gbdt_gpu.model.tasks import Ranking, Task
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.conventions import Conventions
from gbdt_gpu.tables.derived import CategoryLookup, Formula, families_in
from gbdt_gpu.tables.derived.lookups import CROSS
from gbdt_gpu.tables.learning import listed_columns
from gbdt_gpu.tables.values import kinds_of

CODE_LIMIT = 1 << 17  # a split spells out a bit for each code up to its largest

# By link, and whether there are several outputs. With no objective, LightGBM gives raw scores.
OBJECTIVES = {
    (links.identity, False): "regression",
    (links.identity, True): None,
    (links.normal_mean, False): "regression",
    (links.exp, False): "poisson",
    (links.logistic, False): "cross_entropy",
    (links.proportion, False): "cross_entropy",
    (links.proportion, True): "multiclassova num_class:{} sigmoid:1",
    (links.two_classes, False): "binary sigmoid:1",
    (links.doubled_two_classes, False): "binary sigmoid:2",
    (links.softmax, True): "multiclass num_class:{}",
    (links.logistic, True): "multiclassova num_class:{} sigmoid:1",
    (links.doubled_logistic, True): "multiclassova num_class:{} sigmoid:2",
}
LACKS = {
    links.exp: "a log link for several targets",
    links.ordered: "the sorting that keeps several quantiles from crossing",
    links.lognormal_mean: "a lognormal's mean, which is made from two scores",
}


def model_text(
    model: Model,
    task: Task,
    categorical_features: Any,
    float_input: bool,
    names: Sequence[str] | None = None,
) -> str:
    """The content of the file. `float_input` is that of `to_lightgbm`.

    `names` are for the columns, in place of their own.
    """
    schema = model.schema
    outputs = 1 if model.link == links.normal_mean else model.n_outputs  # the spread is left out
    if (model.link, outputs > 1) not in OBJECTIVES:
        raise _refusal(LACKS[model.link])
    objective = "lambdarank" if isinstance(task, Ranking) else OBJECTIVES[model.link, outputs > 1]

    _check_derived(model)
    _check_thresholds(model, float_input)
    needed = sides.needed_categories(model)
    codes, frame_categories = _codes(schema, categorical_features, needed)
    writer = _TreeWriter(model, codes)
    trees = [tree for tree in model.by_output().trees() if tree.output < outputs]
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
        "feature_names": _names(names or [column.name for column in schema.columns]),
        "feature_infos": _infos(model, codes, needed),
        "tree_sizes": [len(block) for block in blocks],
    }
    return (
        f"tree\n{_lines(header)}\n{''.join(blocks)}end of trees\n\n"
        f"pandas_categorical:{json.dumps(frame_categories)}\n"
    )


def _refusal(what: str, remedy: str = "Use to_onnx") -> ValueError:
    return ValueError(f"LightGBM's format cannot express {what}. {remedy}.")


def _lines(fields: dict[str, Any]) -> str:
    """The fields as lines of name=value, with spaces between the items of a list."""

    def text(value: Any) -> str:
        return " ".join(map(str, value)) if isinstance(value, list) else str(value)

    return "".join(f"{name}={text(value)}\n" for name, value in fields.items())


def _names(given: Sequence[str | None]) -> list[str]:
    """Make the names safe: LightGBM parts them at spaces, and dumps them to JSON unescaped."""
    names: dict[str, None] = {}
    for index, own in enumerate(given):
        name = re.sub(r'[\s\x00-\x1f",:\[\]{}\\=]', "_", own or f"Column_{index}")
        names[decisions.unused_name(name, names)] = None
    return list(names)


def _infos(model: Model, codes: dict[int, np.ndarray], needed: dict[int, np.ndarray]) -> list[str]:
    """Each column's codes or range, which LightGBM does not use to predict."""
    infos = ["none"] * len(model.schema.columns)
    for derived in decisions.derivations(model).values():
        edges = model.bin_mapper.edges_of(derived.columns[0])
        if finite := edges[np.isfinite(edges)].tolist():
            infos[derived.columns[0]] = f"[{finite[0]}:{finite[-1]}]"
    for column, own in codes.items():
        infos[column] = ":".join(map(str, [-1, *own[needed[column] & (own >= 0)].tolist()]))
    return infos


def _check_derived(model: Model) -> None:
    """Refuse the derived features that are more than a grouping of one column's categories."""
    used = model.derived_in_use.values()
    families = {each.family for each in used if isinstance(each, Formula)}
    paired = [each.label for each in used if isinstance(each, CategoryLookup) and each.columns[1:]]
    is_cross = [label.startswith(CROSS) for label in paired]
    lacks = {}
    if families := families | ({"crosses"} if any(is_cross) else set()):
        lacks[f"the derived features {list(families_in(families))}"] = "derived_features=[]"
    if not all(is_cross):
        lacks["a target encoding of a pair of columns"] = "target_encoding=False"
    if lacks:
        raise _refusal(
            " or ".join(lacks), f"Fit with {' and '.join(lacks.values())}, or use to_onnx"
        )


def _check_thresholds(model: Model, float_input: bool) -> None:
    """Refuse a model whose splits are finer than LightGBM's reading of the values."""
    schema, splits, used = model.schema, model.forest.splits, decisions.derivations(model)
    numeric = [f for f, derived in used.items() if not schema.categorical[derived.columns[0]]]
    splits = splits[np.isin(splits["feature"], numeric)]
    thresholds = decisions.thresholds(model, splits)

    def first_column(among: np.ndarray) -> str:
        return decisions.label(schema, used[splits["feature"][among][0]].columns[0])

    # An imported model's split at zero lies just beside it, where float32 rounds to zero.
    at_zero = (thresholds == 0) | np.isclose(np.abs(thresholds), 2.0**-150, atol=0)
    if (tiny := (np.abs(thresholds) < ZERO) & ~at_zero).any():
        raise _refusal(
            f"a split between values within 1e-35 of zero, which {first_column(tiny)} has",
            "Scale the column up and fit again, or use to_onnx",
        )

    # Edges lie halfway between values, so these show an array that held only whole numbers.
    edges = model.bin_mapper[: len(schema.columns)].edges
    on_integers = schema.names is None and (np.modf(edges[np.isfinite(edges)])[0] % 0.5 == 0).all()
    rounds_too = schema.conventions and schema.conventions.integers_as_float32
    if float_input or rounds_too or not on_integers:
        return
    below = np.floor(thresholds.clip(-(2.0**63), 2.0**64))
    crossing = (below.astype(np.float32) > below) | ((below + 1).astype(np.float32) <= below)
    if (crossing := crossing & (np.abs(thresholds) < 2.0**64)).any():
        raise ValueError(
            "LightGBM rounds an array of integers to float32, which would move values of "
            f"{first_column(crossing)} across a split. Give it X.astype(float) instead, and say "
            "so with to_lightgbm(path, float_input=True). Or use to_onnx."
        )


def _codes(
    schema: Schema, categorical_features: Any, needed: dict[int, np.ndarray]
) -> tuple[dict[int, np.ndarray], list[Any]]:
    """LightGBM's code for each category, and the lists by which it recodes a pandas frame.

    It takes the columns as it would have in training: a listed column of small whole numbers is
    its own code, and any other has the `category` type.
    """
    listed = listed_columns(categorical_features, schema)
    conventions = schema.conventions or Conventions()
    codes, frame_categories = {}, list[Any](conventions.unplaced_categories)
    for index in np.flatnonzero(schema.categorical).tolist():
        column, values = schema.columns[index], decisions.plain_categories(schema, index)
        small = all(isinstance(value, int) and 0 <= value < CODE_LIMIT for value in values)
        own_codes = small and (column.name is None or index in listed)
        if own_codes or index in conventions.code_columns:
            codes[index] = np.array(values)
        elif column.name is None and kinds_of(values) == {"number"}:
            raise _refusal(
                f"the categories of column {index}: in an array, they must be whole numbers from 0 "
                f"to {CODE_LIMIT - 1:,}"
            )
        elif column.accepts - {"number", "text"}:
            raise _refusal(f"times as categories, which {decisions.label(schema, index)} has")
        elif column.level_type not in (None, "bool") and needed[index].any():
            raise _refusal(  # LightGBM would match none of them to its list, and say nothing
                f"categories of the type {column.level_type}, which "
                f"{decisions.label(schema, index)} has",
                "Turn the column into text with astype(str), both to fit and to predict",
            )
        else:
            codes[index] = np.arange(len(values))
            is_boolean = column.level_type == "bool" and set(values) <= {0, 1}
            levels = list(map(bool, values)) if is_boolean else _masked(values, needed[index])
            frame_categories.append(levels)
    return codes, frame_categories


def _masked(values: list[Any], needed: np.ndarray) -> list[Any]:
    """The values up to the last needed one. Stand-ins keep the places of the others."""
    kept = set(itertools.compress(values, needed))
    numbers = itertools.count(-1, -1)
    stand_ins = numbers if kinds_of(values) == {"number"} else map("unused{}".format, numbers)
    free = (each for each in stand_ins if each not in kept)
    stop = np.flatnonzero(needed).max(initial=-1) + 1
    return [value if value in kept else next(free) for value in values[:stop]]


class _TreeWriter:
    """Gives the fields of each tree. `codes` are LightGBM's, by column and then by category."""

    def __init__(self, model: Model, codes: dict[int, np.ndarray]) -> None:
        self._model, self._codes = model, codes
        used = decisions.derivations(model)
        self._columns = {feature: derived.columns[0] for feature, derived in used.items()}
        self._bins = {
            feature: sides.bins_by_category(model, feature, derived)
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
                goes_left = sides.left_bins(splits[k])[self._bins[feature]]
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
    """The 32-bit words with a bit set for each code. The format has no negative code."""
    codes = codes[codes >= 0]
    bits = np.zeros((codes.max(initial=0) // 32 + 1) * 32, bool)
    bits[codes] = True
    return np.packbits(bits, bitorder="little").view("<u4").tolist()


def _totals(left: list[int], right: list[int], by_leaf: np.ndarray) -> np.ndarray:
    """The sum over the leaves below each split."""
    totals = [0] * len(left) + by_leaf[::-1].tolist()  # so that ~leaf indexes from the end
    for k in reversed(range(len(left))):
        totals[k] = totals[left[k]] + totals[right[k]]
    return np.array(totals[: len(left)], by_leaf.dtype)
