"""LightGBM's models."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.export.extra import require
from gbdt_gpu.interop.foreign import DAMAGED, Foreign, refusal

ZERO = float(np.float32(1e-35))  # LightGBM reads any value of at most this size as 0
ZERO_IS_MISSING = {"4", "6"}  # the values of `decision_type` that say so


def from_object(model: Any) -> Foreign:
    booster = model if hasattr(model, "model_to_string") else model.booster_
    return _foreign(
        booster.model_to_string(),
        lambda: require("treelite").frontend.from_lightgbm(booster),
        getattr(model, "classes_", None),
    )


def from_file(path: Path) -> Foreign:
    return _foreign(
        path.read_text("utf-8"), lambda: require("treelite").frontend.load_lightgbm_model(path)
    )


def _foreign(text: str, load: Callable[[], Any], classes: np.ndarray | None = None) -> Foreign:
    def lines(start: str) -> list[str]:
        return re.findall(f"\n{start}(.*)", text)

    if not lines("end of trees") or not lines("feature_names=") or not lines("feature_infos="):
        raise refusal(DAMAGED)
    if "1" in lines("is_linear="):
        raise refusal("its leaves hold linear models (linear_tree)")
    if any(ZERO_IS_MISSING.intersection(line.split()) for line in lines("decision_type=")):
        raise refusal("it treats zeros as missing values (zero_as_missing)")
    names, infos = (lines(start)[0].split(" ") for start in ("feature_names=", "feature_infos="))
    unnamed = names == [f"Column_{index}" for index in range(len(names))]
    lists = json.loads([*lines("pandas_categorical:"), "null"][0]) or []
    declared = re.findall(r"\d+", "".join(lines(r"\[categorical_feature: ")))
    categories = {
        column: {code: code for code in sorted(map(int, info.split(":"))) if code >= 0}
        for column, info in enumerate(infos)
        if info != "none" and not info.startswith("[")
    }
    owners = _owners(lists, infos, {*categories, *map(int, declared)})
    categories |= {column: dict(enumerate(own)) for column, own in zip(owners, lists, strict=True)}
    return Foreign(load(), _edges, None if unnamed else names, categories, classes)


def _edges(thresholds: np.ndarray) -> np.ndarray:
    beside_zero = np.where(thresholds < 0, np.nextafter(-ZERO, -np.inf), ZERO)
    return np.where(np.abs(thresholds) <= ZERO, beside_zero, thresholds)


def _largest_code(info: str) -> float:
    """From a column's codes, "-1:2:0", or its range, "[0:2]". Infinity if those are no codes."""
    if info == "none":  # the column was constant
        return -1
    values = [float(value) for value in info.strip("[]").split(":")]
    whole = all(value.is_integer() for value in values)
    return max(values) if whole and not info.startswith("[-") else np.inf


def _owners(lists: list[list[Any]], infos: list[str], declared: set[int]) -> list[int]:
    """The column of each pandas category list. The file gives only their order.

    They are usually the categorical columns. But an ordered category is a numeric column, and a
    column of integers may be declared categorical, so look for the only columns that fit.
    """
    largest = [_largest_code(info) for info in infos]
    tests: list[Callable[[int, int], bool]] = [
        lambda column, count: column in declared and largest[column] < count,
        lambda column, count: largest[column] in (-1, count - 1),
        lambda column, count: largest[column] < count,
    ]

    def earliest(test: Callable[[int, int], bool], order: Iterable[int], step: int) -> list[int]:
        columns = iter(order)
        return [next((c for c in columns if test(c, len(own))), -1) for own in lists[::step]]

    answers = set()
    for test in tests:
        forwards = earliest(test, range(len(infos)), 1)
        if -1 not in forwards and forwards == earliest(test, range(len(infos))[::-1], -1)[::-1]:
            answers.add(tuple(forwards))
    if len(answers) != 1:
        raise refusal(
            "it does not say which columns its pandas categories belong to. Train it with the "
            "categorical columns, and no others, as unordered pandas categories"
        )
    return list(answers.pop())
