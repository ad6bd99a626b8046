"""Reading LightGBM's models, from the text that `save_model` writes."""

import itertools
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from gbdt_gpu.export.lightgbm_format import (
    CATEGORICAL,
    MISSING_LEFT,
    NAN_IS_MISSING,
    ZERO,
    ZERO_IS_MISSING,
)
from gbdt_gpu.interop.foreign import (
    LEAF,
    ForeignModel,
    ForeignTree,
    RefusalError,
    as_regression,
    damage_refused,
    expect_known,
    set_bits,
)
from gbdt_gpu.model import links
from gbdt_gpu.model.tasks import Classification, Ranking, Task
from gbdt_gpu.tables.conventions import Conventions
from gbdt_gpu.tables.damage import expect
from gbdt_gpu.tables.values import canonical, kinds_of

RANKING = ("lambdarank", "rank_xendcg")
MULTICLASS = ("multiclass", "multiclassova")
LINKS = {  # by objective
    **dict.fromkeys(
        ("regression", "regression_l1", "huber", "fair", "quantile", "mape", "custom", *RANKING),
        links.identity,
    ),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), links.exp),
    **dict.fromkeys(("binary", "cross_entropy", "xentropy", "multiclassova"), links.logistic),
    "multiclass": links.softmax,
}
LOSSES = {  # the nearest, where that is not the estimator's default
    **{name: name for name in ("huber", "quantile", "poisson", "gamma", "tweedie")},
    **{"regression_l1": "absolute_error", "mape": "absolute_error", "fair": "huber"},
}
OPTIONS = {  # by objective: its option's name there and here, and the default there
    "quantile": ("alpha", "quantile", 0.9),
    "tweedie": ("tweedie_variance_power", "power", 1.5),
}
HEADER_FIELDS = {
    "tree", "version", "num_class", "num_tree_per_iteration", "label_index", "max_feature_idx",
    "objective", "average_output", "boost_from_average", "feature_names", "monotone_constraints",
    "feature_infos", "tree_sizes",
}  # fmt: skip
PANDAS_KEY = "pandas_categorical:"


def from_object(model: Any, category_columns: Sequence[str | int] | None) -> ForeignModel:
    """Read a `Booster` or an estimator. `category_columns` is that of `import_model`."""
    booster = model if hasattr(model, "model_to_string") else model.booster_
    classes, regressor = (
        getattr(model, "classes_", None),
        booster is not model and is_regressor(model),
    )
    return _read(booster.model_to_string(), category_columns, classes, regressor)


def from_bytes(content: bytes, category_columns: Sequence[str | int] | None) -> ForeignModel:
    """Read the content of a model file."""
    with damage_refused():
        return _read(content.decode().replace("\r\n", "\n"), category_columns, None, False)


def _read(
    text: str, category_columns: Sequence[str | int] | None, classes: Any, regressor: bool
) -> ForeignModel:
    header, blocks, footer = sections(text)
    objective, *options = header.get("objective", "custom").split()
    if "sqrt" in options:
        raise RefusalError("gbdt_gpu has no link that squares the scores (reg_sqrt)")
    if objective not in LINKS:
        raise RefusalError(f"gbdt_gpu has no link like that of its objective, {objective!r}")
    is_old = header.get("version", "v2") == "v2"
    if is_old and "average_output" in header and LINKS[objective] != links.identity:
        raise RefusalError(
            "it is a random forest from LightGBM 2, whose releases differ on whether its leaves "
            "come before or after the link"
        )
    settings = dict(option.split(":") for option in options)
    expect_known(settings, {"sigmoid", "num_class"})
    factor = float(settings.get("sigmoid", 1))  # on the scores, before the link
    n_outputs = int(header.get("num_tree_per_iteration", header["num_class"]))
    expect(n_outputs == int(header["num_class"]), "the number of classes is wrong")
    expect(0 < n_outputs <= len(blocks), "an output has no tree")
    scale = factor / (len(blocks) // n_outputs if "average_output" in header else 1)
    trees = [_tree(fields_of(block), t % n_outputs, scale) for t, block in enumerate(blocks)]

    names, infos = header["feature_names"].split(" "), header["feature_infos"].split(" ")
    n_columns = int(header["max_feature_idx"]) + 1
    expect(len(names) == len(infos) == n_columns, "the number of columns is wrong")
    known_codes = _known_codes(infos, trees)

    lists = _category_lists(footer)
    if category_columns is not None:
        owners: list[int] | None = _positions(category_columns, names, len(lists))
    else:
        declared = re.findall(r"\d+", "".join(re.findall(r"\n\[categorical_feature: .*", footer)))
        owners = _owners(lists, infos, {*known_codes, *map(int, declared)})
    link, task = link_and_task(objective, n_outputs, classes, regressor)
    values = {c: dict(enumerate(own)) for c, own in zip(owners or (), lists, strict=False)}
    return ForeignModel(
        "LightGBM",
        trees,
        np.zeros(n_outputs),
        link,
        task,
        n_columns,
        None if names == [f"Column_{index}" for index in range(n_columns)] else names,
        _edges,
        {c: {code: code for code in sorted(own)} for c, own in known_codes.items()} | values,
        conventions=Conventions(
            integers_as_float32=not lists,  # with lists, an array's integers may be categories
            spaces_as_underscores=True,
            code_columns=tuple(
                sorted(c for c, own in known_codes.items() if own and c not in values)
            ),
            unplaced_categories=tuple(map(tuple, lists)) if owners is None else (),
            offset_factor=factor,
        ),
        loss=_loss(objective, link, footer),
    )


def _loss(objective: str, link: links.Link, footer: str) -> dict[str, Any]:
    """The regressor's parameters for an objective, with its option if the file lists that."""
    if link == links.proportion:
        return {"loss": "cross_entropy"}
    loss: dict[str, Any] = {"loss": LOSSES[objective]} if objective in LOSSES else {}
    if objective in OPTIONS:
        theirs, ours, default = OPTIONS[objective]
        found = re.search(rf"\n\[{theirs}: (.*)\]", footer)
        loss[ours] = float(found[1]) if found else default
    return loss


def sections(text: str) -> tuple[dict[str, str], list[str], str]:
    """Part a file into its header's fields, the text of each tree, and what follows the trees."""
    # LightGBM 2.0 and 2.1 go straight from the trees to the importances.
    body, ending, footer = (
        text.partition("\nend of trees\n")
        if "\nend of trees\n" in text
        else text.partition("\n\nfeature importances:\n")
    )
    last = footer.strip().rpartition("\n")[2]
    closed = last in ("", "end of parameters") or last.startswith(PANDAS_KEY)
    never_closed = "feature importances:\n" in ending + footer and text.endswith("\n")  # version 2
    expect(bool(ending) and (closed or never_closed), "it ends too soon")

    head, *blocks = re.split(r"(?m)^(?=Tree=)", body + "\n")
    header = fields_of(head)
    expect_known(header, HEADER_FIELDS)
    if not blocks:
        raise RefusalError("it has no trees")
    numbers = [block.partition("\n")[0] for block in blocks]
    expect(numbers == [f"Tree={t}" for t in range(len(blocks))], "a tree is missing")
    if "tree_sizes" in header:
        sizes = list(map(int, header["tree_sizes"].split()))
        # The blank lines after the last tree vary with the version.
        whole = len(sizes) == len(blocks) and sizes[:-1] == list(map(len, blocks[:-1]))
        expect(
            whole and 0 < sizes[-1] - len(blocks[-1].rstrip("\n")) <= 3, "a tree's size is wrong"
        )
    return header, blocks, footer


def fields_of(text: str) -> dict[str, str]:
    """The lines of the form name=value, and those that are only a name."""
    return dict(line.partition("=")[::2] for line in text.split("\n") if line)


def link_and_task(
    objective: str, n_outputs: int, classes: Any = None, regressor: bool = False
) -> tuple[links.Link, Task]:
    """What the scores mean. A regressor may use a classifier's objective, to predict a share."""
    link = LINKS[objective]
    if regressor:
        return as_regression(link, n_outputs)
    if objective in RANKING and classes is None:
        return link, Ranking()
    if objective not in MULTICLASS:
        if objective != "binary" and classes is None:
            return as_regression(link, n_outputs)
        if link != links.logistic:
            raise RefusalError("it is a classifier whose objective gives no probabilities")
        link = links.two_classes
    return link, Classification(np.arange(max(n_outputs, 2)) if classes is None else classes)


def _tree(fields: dict[str, str], output: int, scale: float) -> ForeignTree:
    """Read one tree. Its splits become the first nodes, and its leaves the rest."""
    if fields.get("is_linear", "0") != "0":
        raise RefusalError("its leaves hold linear models (linear_tree)")
    if "default_value" in fields or "num_cat" not in fields:
        raise RefusalError("it is damaged, or so old that LightGBM itself no longer reads it")
    value = np.array(fields["leaf_value"].split(), np.float64)
    n_leaves, n_splits = len(value), len(value) - 1
    expect(0 < n_leaves == int(fields["num_leaves"]), "a tree's size is wrong")

    def by_split(name: str, dtype: Any) -> np.ndarray:
        items = fields[name].split() if n_splits else []
        return np.concatenate([np.array(items, dtype), np.zeros(n_leaves, dtype)])

    def by_leaf(name: str, dtype: Any) -> np.ndarray:
        items: Any = fields.get(name, "").split() or [0] * n_leaves  # not every version has them
        return np.concatenate([np.zeros(n_splits, dtype), np.array(items, dtype)])

    left, right = (by_split(name, np.int64) for name in ("left_child", "right_child"))
    expect((left < max(n_splits, 1)) & (right < max(n_splits, 1)), "a split's child does not exist")
    left, right = (np.where(child < 0, n_splits + ~child, child) for child in (left, right))
    left[n_splits:] = LEAF

    kinds, threshold = by_split("decision_type", np.int8), by_split("threshold", np.float64)
    categorical = kinds & CATEGORICAL != 0
    expect((kinds >= 0) & (kinds < NAN_IS_MISSING + ZERO_IS_MISSING), "a split's type is unknown")
    if (kinds[~categorical] & ZERO_IS_MISSING).any():
        raise RefusalError("it treats zeros as missing values (zero_as_missing)")
    # A column that had no missing value in training reads NaN as zero.
    missing_left = np.where(kinds & NAN_IS_MISSING, kinds & MISSING_LEFT != 0, threshold >= 0)
    listed = {}
    if categorical.any():
        words = np.array(fields["cat_threshold"].split(), np.uint32)
        bounds = np.array(fields["cat_boundaries"].split(), np.uint32)
        numbers = threshold[categorical]  # which bitset each split has
        expect(np.array_equal(np.sort(numbers), range(len(bounds) - 1)), "a bitset is missing")
        expect((bounds[:-1] <= bounds[1:]) & (bounds[-1] == len(words)), "a bitset is cut short")
        bitsets = [words[start:stop] for start, stop in itertools.pairwise(bounds)]
        nodes = np.flatnonzero(categorical).tolist()
        listed = {node: set_bits(bitsets[int(threshold[node])]) for node in nodes}
    with np.errstate(all="ignore"):
        value = np.concatenate([np.zeros(n_splits), value * scale])
    return ForeignTree(
        output,
        left,
        right,
        by_split("split_feature", np.int64),
        threshold,
        missing_left & ~categorical,
        by_split("split_gain", np.float64),
        by_leaf("leaf_count", np.int64),
        by_leaf("leaf_weight", np.float64),
        value[:, None],
        listed,
    )


def _edges(thresholds: np.ndarray) -> np.ndarray:
    """Move the thresholds near zero, so that whatever LightGBM reads as 0 stays together."""
    beside_zero = np.where(thresholds < 0, np.nextafter(-ZERO, -np.inf), ZERO)
    return np.where(np.abs(thresholds) <= ZERO, beside_zero, thresholds)


def _known_codes(infos: list[str], trees: list[ForeignTree]) -> dict[int, set[int]]:
    """The codes of each categorical column. After continued training, `infos` lacks some."""
    known = {
        column: {code for code in map(int, info.split(":")) if code >= 0}
        for column, info in enumerate(infos)
        if info != "none" and not info.startswith("[")
    }
    for tree in trees:
        for node, codes in tree.listed_codes.items():
            known.setdefault(int(tree.column[node]), {0}).update(codes.tolist())
    return known


def _category_lists(footer: str) -> list[list[Any]]:
    """The levels of each pandas category column in training, in the order of the columns."""
    last = footer.strip().rpartition("\n")[2]
    lists = json.loads(last.removeprefix(PANDAS_KEY)) if last.startswith(PANDAS_KEY) else None
    expect([isinstance(own, list) for own in lists or ()], "the pandas categories are not lists")
    return [list(map(canonical, own)) for own in lists or ()]


def _positions(columns: Sequence[str | int], names: list[str], count: int) -> list[int]:
    """The columns that the user says were pandas categories."""
    known: dict[Any, int] = {name: index for index, name in enumerate(names)}
    known |= {index: index for index in range(len(names))}
    wanted = [each.replace(" ", "_") if isinstance(each, str) else each for each in columns]
    if not set(wanted) <= known.keys() or len({known[each] for each in wanted}) != count:
        raise RefusalError(
            f"category_columns must be the {count} of its columns that were pandas categories, "
            f"not {list(columns)}"
        )
    return sorted({known[each] for each in wanted})


def _largest_code(info: str) -> float:
    """From a column's codes, "-1:2:0", or its range, "[0:2]". Infinity if those are no codes."""
    if info == "none":  # the column was constant
        return -1
    values = [float(value) for value in info.strip("[]").split(":")]
    whole = all(value.is_integer() for value in values)
    return max(values) if whole and not info.startswith("[-") else np.inf


def _owners(lists: list[list[Any]], infos: list[str], declared: set[int]) -> list[int] | None:
    """The column of each pandas category list, or None if the file leaves that open.

    It gives only their order. They are usually the `declared` categorical columns. But an ordered
    category is a numeric column, and a column of integers may be declared, so failing that, look
    for the only columns whose codes fit.
    """
    largest = [_largest_code(info) for info in infos]

    def earliest(columns: list[int], lists: list[list[Any]]) -> list[int]:
        left = iter(columns)
        return [next((c for c in left if largest[c] < len(own)), -1) for own in lists]

    # Text in the wrong column gets an error, but numbers would be misread without one.
    numeric = [own for own in lists if kinds_of(own) == {"number"} and own != [*range(len(own))]]
    rivals = {code for column, code in enumerate(largest) if column not in declared}
    in_doubt = any(len(own) - 1 in rivals for own in numeric)
    every = list(range(len(infos)))
    for columns in [every] if in_doubt else [[c for c in every if c in declared], every]:
        if -1 not in (forwards := earliest(columns, lists)):
            return forwards if forwards == earliest(columns[::-1], lists[::-1])[::-1] else None
    raise ValueError("its pandas categories fit none of its columns")
