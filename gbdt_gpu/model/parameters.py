"""What each parameter allows."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.tables.derived import FAMILIES
from gbdt_gpu.tables.limits import MAX_LEAVES


class Allowed(NamedTuple):
    """One kind of value that a parameter takes: its description, and a test for it."""

    words: str
    test: Callable[[Any], object]


def _number(words: str, kind: type, within: Callable[[Any], bool]) -> Allowed:
    return Allowed(words, lambda v: isinstance(v, kind) and not isinstance(v, bool) and within(v))


def integer(low: int, high: int = 2**31 - 1) -> Allowed:
    return _number(f"an integer from {low:,} to {high:,}", Integral, lambda v: low <= v <= high)


def exactly(constant: str | None) -> Allowed:
    return Allowed(repr(constant), lambda v: isinstance(v, type(constant)) and v == constant)


def instance(words: str, *kinds: type) -> Allowed:
    return Allowed(words, lambda value: isinstance(value, kinds))


def list_of(words: str, item: Allowed) -> Allowed:
    def test(value: Any) -> bool:
        return isinstance(value, list | tuple | np.ndarray) and all(map(item.test, value))

    return Allowed(f"a list of {words}", test)


AUTO, NONE = exactly("auto"), exactly(None)
BOOLEAN = instance("a boolean", bool, np.bool_)
POSITIVE = _number("a finite number above 0", Real, lambda v: 0 < v < math.inf)
NOT_NEGATIVE = _number("a finite number of 0 or more", Real, lambda v: 0 <= v < math.inf)
SHARE = _number("a share above 0 and at most 1", Real, lambda v: 0 < v <= 1)
FRACTION = _number("a number between 0 and 1", Real, lambda v: 0 < v < 1)
RISING_FRACTIONS = Allowed(
    "a rising list of numbers between 0 and 1",
    lambda v: list_of("", FRACTION).test(v) and len(v) and (np.diff(v) > 0).all(),
)
GAINS = Allowed(
    "a list of numbers of 0 or more that never falls",
    lambda v: list_of("", NOT_NEGATIVE).test(v) and len(v) and (np.diff(v) >= 0).all(),
)
FACTORS = Allowed(
    "a list of one or more numbers of 0 or more",
    lambda v: list_of("", NOT_NEGATIVE).test(v) and len(v),
)
FINITE = _number("a finite number", Real, math.isfinite)
SHIFTS = [AUTO, FINITE, list_of("finite numbers", FINITE)]
SPLITTER = Allowed("a scikit-learn splitter", lambda v: hasattr(v, "get_n_splits"))
# NumPy imports `random` on its first use, and serving has none for it.
RANDOM_STATE = Allowed(
    "a NumPy Generator or RandomState",
    lambda v: isinstance(v, np.random.Generator | np.random.RandomState),
)
FAMILY_LIST = Allowed(
    f"a list of some of {', '.join(map(repr, FAMILIES))}",
    lambda v: isinstance(v, list | tuple) and all(isinstance(k, str) and k in FAMILIES for k in v),
)
MEMBERS = Allowed(
    "a list of dicts, one for each member",
    lambda v: isinstance(v, list | tuple) and v and all(isinstance(own, Mapping) for own in v),
)
FUNCTION = Allowed("a function", callable)
FEATURE_COUNT = [NONE, SHARE, integer(1), exactly("sqrt"), exactly("log2")]
DEVICE = Allowed(
    "'auto', 'cpu', 'cuda' or a numbered card such as 'cuda:1'",
    lambda v: isinstance(v, str) and re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", v),
)

ALLOWED: dict[str, list[Allowed]] = {
    "n_estimators": [AUTO, integer(1)],
    "effort": [exactly("fast"), AUTO, exactly("best")],
    "blend": [AUTO, NONE, MEMBERS],
    "learning_rate": [AUTO, POSITIVE],
    "learning_rate_schedule": [NONE, FUNCTION, FACTORS],
    "initial_score": [AUTO, FINITE],
    "power": [NONE, _number("a number from 1 to 2", Real, lambda v: 1 <= v <= 2)],
    "spread_factor": [AUTO, POSITIVE],
    "clip_outliers": [AUTO, BOOLEAN],
    "truncation": [NONE, integer(1)],
    "label_gain": [NONE, GAINS],
    "normalize": [BOOLEAN],
    "equal_pairs": [BOOLEAN],
    "hidden_layer_sizes": [list_of("positive integers", integer(1))],
    "epochs": [integer(1)],
    "batch_queries": [integer(1)],
    "class_weight": [NONE, exactly("balanced"), instance("a dict from class to weight", Mapping)],
    "handle_unknown": [exactly("ignore"), exactly("error")],
    "warm_start": [BOOLEAN],
    "callbacks": [NONE, list_of("functions", FUNCTION)],
    "category_smoothing": [NONE, NOT_NEGATIVE],
    "category_l2": [NONE, NOT_NEGATIVE],
    "min_samples_category_split": [NONE, integer(1)],
    "target_encoding": [AUTO, BOOLEAN],
    "derived_features": [AUTO, FAMILY_LIST],
    "max_leaf_nodes": [AUTO, NONE, integer(2, MAX_LEAVES)],
    "max_depth": [NONE, integer(1)],
    "min_samples_leaf": [AUTO, integer(1)],
    "min_child_weight": [AUTO, NOT_NEGATIVE],
    "min_split_gain": [NOT_NEGATIVE],
    "l1_regularization": [NOT_NEGATIVE],
    "l2_regularization": [AUTO, NOT_NEGATIVE],
    "max_bins": [integer(2, 255)],
    "subsample": [AUTO, SHARE],
    "subsample_period": [integer(1)],
    "sampling_method": [exactly("uniform"), exactly("gradient")],
    "max_features": [AUTO, *FEATURE_COUNT],
    "max_features_per_tree": FEATURE_COUNT,
    "multi_strategy": [AUTO, exactly("one_output_per_tree"), exactly("multi_output_tree")],
    "splitter": [AUTO, exactly("best"), exactly("random")],
    "early_stopping": [AUTO, BOOLEAN],
    "validation_fraction": [FRACTION],
    "cv": [
        NONE,
        integer(2),
        SPLITTER,
        instance("a list of (train, test) row numbers", list, tuple, Iterator),
    ],
    "n_iter_no_change": [AUTO, integer(1)],
    "device": [DEVICE],
    "n_jobs": [NONE, _number("a non-zero integer up to 1,024", Integral, lambda v: 0 != v <= 1024)],
    "random_state": [NONE, integer(0, 2**32 - 1), RANDOM_STATE],
    "verbose": [AUTO, BOOLEAN, integer(0)],
}
# Those in which the members of a blend may differ, beside their rounds.
MEMBER_PARAMETERS = (
    "learning_rate", "max_leaf_nodes", "max_depth", "min_samples_leaf", "min_split_gain",
    "l1_regularization", "l2_regularization", "subsample", "max_features", "max_features_per_tree",
    "splitter", "multi_strategy", "target_encoding", "derived_features",
)  # fmt: skip


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Refuse a bad value of any parameter in ALLOWED. Others are checked where they are used."""
    for name in parameters.keys() & ALLOWED.keys():
        check(name, parameters[name], ALLOWED[name])
    if MEMBERS.test(blend := parameters.get("blend", AUTO)):
        for member in blend:
            _check_member(member)


def _check_member(member: Mapping[str, Any]) -> None:
    allowed = {"weight": [POSITIVE]} | {k: ALLOWED[k] for k in ("n_estimators", *MEMBER_PARAMETERS)}
    for name, value in {"n_estimators": None, **member}.items():
        if name not in allowed:
            raise ValueError(f"A member of blend may set {', '.join(allowed)}, but not {name!r}.")
        check(f"In a member of blend, {name}", value, [a for a in allowed[name] if a is not AUTO])


def check(name: str, value: Any, options: list[Allowed]) -> None:
    """Refuse a value that fits none of `options`, naming them all."""
    if not any(option.test(value) for option in options):
        *others, last = (option.words for option in options)
        words = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(f"{name} must be {words}, not {value!r}.")
