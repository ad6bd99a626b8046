"""Reading XGBoost's models, from the document that `save_model` writes as JSON or UBJSON."""

import itertools
import json
import math
import re
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from gbdt_gpu.interop import ubjson
from gbdt_gpu.interop.foreign import (
    LEAF,
    ForeignModel,
    ForeignTree,
    RefusalError,
    as_regression,
    damage_refused,
    expect_known,
    float32_edges,
)
from gbdt_gpu.model import links
from gbdt_gpu.model.tasks import Classification, Multilabel, Ranking, Regression, Task
from gbdt_gpu.tables.conventions import Conventions
from gbdt_gpu.tables.damage import expect

RANKING = ("rank:pairwise", "rank:ndcg", "rank:map")
BINARY = ("binary:logistic", "binary:logitraw")
LINKS = {  # by objective
    **dict.fromkeys(
        (
            "reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror",
            "reg:absoluteerror", "reg:quantileerror", "reg:expectileerror", "binary:logitraw",
            *RANKING,
        ),
        links.identity,
    ),
    **dict.fromkeys(
        ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"), links.exp
    ),
    **dict.fromkeys(("reg:logistic", "binary:logistic"), links.logistic),
    **dict.fromkeys(("multi:softmax", "multi:softprob"), links.softmax),
}  # fmt: skip
LOSSES = {  # the nearest, where that is not the estimator's default
    "reg:absoluteerror": "absolute_error", "reg:pseudohubererror": "huber", "reg:gamma": "gamma",
    "count:poisson": "poisson", "survival:cox": "poisson", "survival:aft": "poisson",
}  # fmt: skip
CLIPS_BASE_FROM, SORTS_QUANTILES_FROM, KEEPS_UTF8_FROM = (3, 2), (3, 4), (3, 4)  # versions
LEAST_SHARE = np.float32(1e-6)  # to which a starting probability is then clipped
# By the "type" of a column's categories. UBJSON has no unsigned type wider than a byte.
UNSIGNED = {12: np.uint16, 14: np.uint32, 16: np.uint64}
MOST_CODES = 1 << 24  # XGBoost holds a category's code in a float32

MODEL_FIELDS = {
    "gbtree_model_param", "trees", "tree_info", "iteration_indptr", "cats", "weight_drop",
}  # fmt: skip
TREE_FIELDS = {
    "id", "tree_param", "left_children", "right_children", "parents", "split_indices",
    "split_conditions", "split_type", "default_left", "categories", "categories_nodes",
    "categories_segments", "categories_sizes", "base_weights", "leaf_weights", "loss_changes",
    "sum_hessian", "leaf_child_counts",
}  # fmt: skip


def from_object(model: Any) -> ForeignModel:
    """Read a `Booster` or an estimator."""
    if not hasattr(model, "get_booster"):
        return _read(ubjson.loads(bytes(model.save_raw("ubj"))), None)
    document = ubjson.loads(bytes(model.get_booster().save_raw("ubj")))
    return _read(
        document,
        {
            "_estimator_type": "regressor" if is_regressor(model) else None,
            "classes_": getattr(model, "classes_", None),
            "missing": model.missing,
        },
    )


def from_bytes(content: bytes) -> ForeignModel:
    """Read the content of a .json or .ubj file."""
    with damage_refused():
        document = (json.loads if re.match(rb'{\s*["}]', content) else ubjson.loads)(content)
        if "learner" not in document:
            raise RefusalError("the file is damaged, or is not what XGBoost's save_model writes")
        # An estimator's save_model leaves a note of itself, and a booster's does not.
        note = document["learner"].get("attributes", {}).get("scikit_learn")
        return _read(document, note and json.loads(note))


def _read(document: dict[str, Any], estimator: dict[str, Any] | None) -> ForeignModel:
    """Read a parsed model. `estimator` has the attributes of the estimator that held it, if any."""
    learner = document["learner"]
    booster, settings = learner["gradient_booster"], learner["learner_model_param"]
    if booster["name"] == "gblinear":
        raise RefusalError("it is linear (gblinear), and has no trees")
    missing = (estimator or {}).get("missing")
    if missing is not None and not math.isnan(missing):
        raise RefusalError(f"it treats {missing} as a missing value, where NaN is needed")
    model = booster["gbtree"]["model"] if booster["name"] == "dart" else booster["model"]
    expect_known(booster, {"name", "model", "gbtree", "weight_drop"})
    expect_known(model, MODEL_FIELDS)

    n_columns = int(settings["num_feature"])
    n_outputs = max(int(settings["num_class"]), int(settings.get("num_target", 1)))
    trees = _trees(booster, model, n_columns)
    expect(0 < n_outputs <= sum(tree.value.shape[1] for tree in trees), "an output has no tree")
    best = learner.get("attributes", {}).get("best_iteration")
    if estimator and best is not None:  # an estimator predicts with no later round
        trees = trees[: _trees_in_rounds(model, int(best) + 1, n_outputs)]

    objective = learner["objective"]["name"]
    if objective not in LINKS:
        raise RefusalError(f"gbdt_gpu has no link like that of its objective, {objective!r}")
    version = tuple(document["version"])
    link, task = _link_and_task(objective, n_outputs, version, estimator or {})
    encoders = model["cats"]["enc"] if "cats" in model else []
    values = [_values(encoder, version) for encoder in encoders]
    expect(len(values) in (0, n_columns), "a column's categories are missing")
    categories = {column: dict(enumerate(own)) for column, own in enumerate(values) if own}
    split_by_code = {int(tree.column[node]) for tree in trees for node in tree.listed_codes}
    return ForeignModel(
        "XGBoost",
        trees,
        _base_scores(settings["base_score"], LINKS[objective], n_outputs, version),
        link,
        task,
        n_columns,
        learner.get("feature_names") or None,
        _edges,
        categories,
        listed_go_right=True,
        conventions=Conventions(
            absent_is_missing=True,
            code_columns=tuple(sorted(split_by_code - categories.keys())),
            pandas_gives_codes=True,
            offset_replaces_base=True,
        ),
        loss=_loss(learner["objective"], link, task),
    )


def _loss(objective: dict[str, Any], link: links.Link, task: Task) -> dict[str, Any]:
    """The estimator's parameters for an objective."""
    name = objective["name"]
    if not isinstance(task, Regression):
        return {"loss": "ranknet"} if name == "rank:pairwise" else {}
    if link == links.proportion:
        return {"loss": "cross_entropy"}
    if name == "reg:quantileerror":
        text = objective["quantile_loss_param"]["quantile_alpha"]
        levels = list(map(float, text.strip("[()]").split(",")))
        if link == links.ordered or len(levels) == 1:
            return {"loss": "quantile", "quantile": levels if len(levels) > 1 else levels[0]}
    if name == "reg:tweedie":
        power = float(objective["tweedie_regression_param"]["tweedie_variance_power"])
        return {"loss": "tweedie", "power": power}
    return {"loss": LOSSES[name]} if name in LOSSES else {}


def _link_and_task(
    objective: str, n_outputs: int, version: tuple[int, ...], estimator: dict[str, Any]
) -> tuple[links.Link, Task]:
    """What the scores mean. A regressor may use a classifier's objective, to predict a share."""
    link, classes = LINKS[objective], estimator.get("classes_")
    if objective == "reg:quantileerror" and n_outputs > 1 and version >= SORTS_QUANTILES_FROM:
        return links.ordered, Regression(1)
    if objective == "reg:expectileerror" and n_outputs > 1:
        raise RefusalError("gbdt_gpu has no link that keeps several expectiles from crossing")
    if estimator.get("_estimator_type") == "regressor":
        return as_regression(link, n_outputs)
    if objective in RANKING and classes is None:
        return link, Ranking()
    if objective in BINARY or (link == links.logistic and classes is not None):
        if n_outputs > 1:
            return links.logistic, Multilabel(n_outputs)
        link = links.two_classes
    elif link != links.softmax:
        if classes is not None:
            raise RefusalError("it is a classifier whose objective gives no probabilities")
        return as_regression(link, n_outputs)
    return link, Classification(
        np.arange(max(n_outputs, 2)) if classes is None else np.array(classes)
    )


def _base_scores(
    text: str, link: links.Link, n_outputs: int, version: tuple[int, ...]
) -> np.ndarray:
    """The starting scores. XGBoost records them after the link, except under a softmax."""
    with np.errstate(all="ignore"):  # damage shows as a score that is not finite
        base = np.array(text.strip("[]").split(","), np.float32)
        if link == links.logistic:  # in float32, whose rounding shows in a probability near 1
            base = base.clip(LEAST_SHARE, 1 - LEAST_SHARE) if version >= CLIPS_BASE_FROM else base
            base = -np.log(1 / base - 1, dtype=np.float64)
        elif link == links.exp:
            base = np.log(base, dtype=np.float64)
    return np.broadcast_to(base, n_outputs).astype(np.float64)


def _trees_in_rounds(model: dict[str, Any], rounds: int, n_outputs: int) -> int:
    """The number of trees that the first `rounds` added."""
    expect(rounds > 0, "the best round does not exist")
    if "iteration_indptr" in model:
        return int(model["iteration_indptr"][rounds])
    return rounds * n_outputs * int(model["gbtree_model_param"].get("num_parallel_tree", 1))


def _trees(booster: dict[str, Any], model: dict[str, Any], n_columns: int) -> list[ForeignTree]:
    """Every tree, with its DART weight, which newer versions keep in the model itself."""
    count = len(model["trees"])
    if count != int(model["gbtree_model_param"]["num_trees"]):
        raise ValueError("a tree is missing")
    if not count:
        raise RefusalError("it has no trees")
    holder = booster if booster["name"] == "dart" else model
    weights = _floats(holder["weight_drop"]) if "weight_drop" in holder else np.ones(count)
    expect(booster["name"] != "dart" or "weight_drop" in booster, "DART's weights are missing")
    parts = zip(model["trees"], _integers(model["tree_info"]).tolist(), weights, strict=True)
    return [_tree(tree, output, weight, n_columns) for tree, output, weight in parts]


def _tree(tree: dict[str, Any], output: int, weight: float, n_columns: int) -> ForeignTree:
    expect_known(tree, TREE_FIELDS)
    sizes, left = tree["tree_param"], _integers(tree["left_children"])
    right, conditions = _integers(tree["right_children"]), _floats(tree["split_conditions"])
    expect(int(sizes["num_nodes"]) == len(left), "a tree's size is wrong")
    expect(int(sizes["num_feature"]) in (0, n_columns), "the number of columns is wrong")

    if (width := int(sizes["size_leaf_vector"])) <= 1:
        value = conditions[:, None]
    elif "leaf_weights" in tree:  # a leaf then has its number in place of a right child
        leaves = _floats(tree["leaf_weights"]).reshape(-1, width)
        numbers = np.where(left == LEAF, right, 0)
        expect(numbers >= 0, "a leaf has no value")
        value = leaves[numbers]
    else:
        value = _floats(tree["base_weights"]).reshape(-1, width)

    zeros = np.zeros(len(left))  # older trees with vector leaves have no statistics
    with np.errstate(all="ignore"):
        value = value * weight
    return ForeignTree(
        output,
        left,
        right,
        _integers(tree["split_indices"]),
        conditions,
        _integers(tree["default_left"]) != 0,
        _floats(tree.get("loss_changes", zeros)),
        zeros.astype(np.int64),
        _floats(tree.get("sum_hessian", zeros)),
        value,
        _listed_codes(tree) if "split_type" in tree else {},
        int(sizes.get("num_deleted", 0)),
    )


def _listed_codes(tree: dict[str, Any]) -> dict[int, np.ndarray]:
    """The codes that each categorical split of a tree sends right, by node."""
    codes, nodes, starts, sizes = (
        _integers(tree[f"categories{part}"]) for part in ("", "_nodes", "_segments", "_sizes")
    )
    kinds = _integers(tree["split_type"])
    whole = (
        len(kinds) == len(tree["left_children"])
        and np.array_equal(nodes, np.flatnonzero(kinds))
        and np.array_equal([*starts, len(codes)], np.cumsum([0, *sizes]))
    )
    expect(whole and (sizes >= 0).all(), "a split's categories are missing")
    expect((codes >= 0) & (codes < MOST_CODES), "a category's code is out of range")
    pairs = zip(nodes.tolist(), np.split(codes, starts[1:]), strict=False)
    return {node: own for node, own in pairs if tree["left_children"][node] != LEAF}


def _integers(items: Any) -> np.ndarray:
    array = np.asarray(items)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "biu"):
        raise ValueError("a list of integers holds something else")
    return array.astype(np.int64)


def _floats(items: Any) -> np.ndarray:
    """The float32 values that JSON's digits stand for, widened."""
    with np.errstate(all="ignore"):
        array = np.asarray(items).astype(np.float32, casting="same_kind").astype(np.float64)
    if array.ndim != 1:
        raise ValueError("a list of numbers holds something else")
    return array


def _edges(thresholds: np.ndarray) -> np.ndarray:
    """XGBoost sends a value left if its float32 is less than the threshold."""
    return float32_edges(np.nextafter(thresholds, -np.inf))


def _values(encoder: dict[str, Any], version: tuple[int, ...]) -> list[Any]:
    """A column's categories in the order of their codes, which XGBoost records from 3.1."""
    values = _integers(encoder["values"])
    if "offsets" not in encoder:
        return values.astype(UNSIGNED.get(encoder["type"], np.int64)).tolist()
    text, offsets = values.astype(np.uint8).tobytes(), _integers(encoder["offsets"])
    if version < KEEPS_UTF8_FROM and not text.isascii():  # it counted characters but cut bytes
        raise RefusalError(
            "XGBoost before 3.4 garbles categories that are not ASCII. Train it on their codes"
        )
    expect(np.diff([0, *offsets, len(text)]) >= 0, "a category's text is out of place")
    return [text[start:stop].decode() for start, stop in itertools.pairwise(offsets)]
