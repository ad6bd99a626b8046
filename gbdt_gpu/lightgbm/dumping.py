"""LightGBM's text format as nested dictionaries, and as a table of nodes."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from gbdt_gpu.export.lightgbm_format import CATEGORICAL, MISSING_LEFT
from gbdt_gpu.interop.foreign import set_bits
from gbdt_gpu.interop.lightgbm_reader import PANDAS_KEY, fields_of, sections

COUNTS = ("num_class", "num_tree_per_iteration", "label_index", "max_feature_idx")
AMOUNTS = {"value": float, "weight": float, "count": int}  # that every node has
COLUMNS = [
    "tree_index", "node_depth", "node_index", "left_child", "right_child", "parent_index",
    "split_feature", "split_gain", "threshold", "decision_type", "missing_direction",
    "missing_type", *AMOUNTS,
]  # fmt: skip


def dumped(text: str, importances: np.ndarray) -> dict[str, Any]:
    """What `Booster.dump_model` gives, from the text that we write."""
    header, blocks, footer = sections(text)
    names = header["feature_names"].split(" ")
    return {
        "name": "tree",
        "version": header["version"],
        **{key: int(header[key]) for key in COUNTS},
        **{key: header[key] for key in ["objective"] if key in header},
        "average_output": False,
        "feature_names": names,
        "tree_info": [_tree(number, fields_of(block)) for number, block in enumerate(blocks)],
        "feature_importances": {
            n: v for n, v in zip(names, importances.tolist(), strict=True) if v
        },
        "pandas_categorical": json.loads(footer.partition(PANDAS_KEY)[2]),
    }


def node_table(model: dict[str, Any]) -> Any:
    """A pandas frame with a row for each node of a dumped model, each before its children."""
    import pandas as pd

    rows = (row for tree in model["tree_info"] for row in _rows(tree, model["feature_names"]))
    return pd.DataFrame(rows)


def _tree(number: int, fields: dict[str, str]) -> dict[str, Any]:
    items = {name: value.split() for name, value in fields.items()}
    count = int(fields["num_leaves"])

    def amounts(kind: str, at: int) -> dict[str, Any]:
        return {f"{kind}_{key}": read(items[f"{kind}_{key}"][at]) for key, read in AMOUNTS.items()}

    nodes = {~leaf: {"leaf_index": leaf, **amounts("leaf", leaf)} for leaf in range(count)}
    for at in reversed(range(count - 1)):  # a child comes after its parent
        kind, threshold = int(items["decision_type"][at]), float(items["threshold"][at])
        nodes[at] = {
            "split_index": at,
            "split_feature": int(items["split_feature"][at]),
            "split_gain": float(items["split_gain"][at]),
            "threshold": _categories(items, int(threshold)) if kind & CATEGORICAL else threshold,
            "decision_type": "==" if kind & CATEGORICAL else "<=",
            "default_left": bool(kind & MISSING_LEFT),
            "missing_type": "NaN",
            **amounts("internal", at),
            **{side: nodes[int(items[side][at])] for side in ("left_child", "right_child")},
        }
    sizes = {"num_leaves": count, "num_cat": int(fields["num_cat"]), "shrinkage": 1}
    return {"tree_index": number, **sizes, "tree_structure": nodes.get(0, nodes[~0])}


def _categories(items: dict[str, list[str]], number: int) -> str:
    first, last = map(int, items["cat_boundaries"][number : number + 2])
    return "||".join(map(str, set_bits(np.array(items["cat_threshold"][first:last], np.uint32))))


def _rows(tree: dict[str, Any], names: list[str]) -> Iterator[dict[str, Any]]:
    def index(node: dict[str, Any]) -> str:
        own = f"L{node['leaf_index']}" if "leaf_index" in node else f"S{node['split_index']}"
        return f"{tree['tree_index']}-{own}"

    waiting: list[Any] = [(tree["tree_structure"], 1, None)]
    while waiting:
        node, depth, parent = waiting.pop()
        kind = "leaf" if "leaf_index" in node else "internal"
        row = {"tree_index": tree["tree_index"], "node_depth": depth, "parent_index": parent}
        row |= {"node_index": index(node)} | {key: node[f"{kind}_{key}"] for key in AMOUNTS}
        if kind == "internal":
            sides = "right_child", "left_child"
            row = node | row | {side: index(node[side]) for side in sides}
            row["split_feature"] = names[node["split_feature"]]
            row["missing_direction"] = "left" if node["default_left"] else "right"
            waiting += [(node[side], depth + 1, index(node)) for side in sides]
        yield {name: row.get(name) for name in COLUMNS}
