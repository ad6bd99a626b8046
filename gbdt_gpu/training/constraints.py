"""Monotone and interaction constraints, on the host."""

import itertools
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from gbdt_gpu.tables import Schema

MAX_GROUPS = 1 << 16  # each feature of each node is checked against all of them


def _position(column: Any, schema: Schema, parameter: str) -> int:
    """Find a column that a constraint gives by name or position."""
    names = schema.names or []
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, Integral) and 0 <= int(column) < len(schema.columns):
        return int(column)
    raise ValueError(
        f"{parameter} refers to {column!r}, which is not a column of X: give a name"
        f"{'' if names else ' (X has none)'}, or a position from 0 to {len(schema.columns) - 1}."
    )


def monotone_directions(monotonic_cst: Any, schema: Schema) -> np.ndarray:
    """Check `monotonic_cst`, and turn it into -1, 0 or 1 for each column."""
    directions = np.zeros(len(schema.columns), np.float32)
    if monotonic_cst is None:
        return directions
    if not isinstance(monotonic_cst, Mapping):
        if np.shape(monotonic_cst) != directions.shape:
            raise ValueError(
                f"monotonic_cst must be a dict, or a list with an entry for each of the "
                f"{len(directions)} columns, not {monotonic_cst!r}."
            )
        monotonic_cst = dict(enumerate(monotonic_cst))
    for column, direction in monotonic_cst.items():
        position = _position(column, schema, "monotonic_cst")
        if direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1 for {column!r}, not {direction!r}.")
        if direction and schema.columns[position].categories and not schema.columns[position].order:
            raise ValueError(
                f"monotonic_cst cannot apply to {column!r}: its categories have no order. "
                "Give it an ordered categorical type."
            )
        directions[position] = direction
    return directions


def keep_monotone(
    splits: np.ndarray, directions: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Clip leaf values that a line search found, and that growth therefore never bounded.

    As in growth, no leaf under a monotone split may pass the midpoint of its two sides.
    """
    leaves = splits["leaf"].tolist()
    totals, masses, sides = (values * weights).tolist(), weights.tolist(), []
    for k, leaf in reversed(list(enumerate(leaves))):
        sides.append((totals[leaf] / masses[leaf], totals[k + 1] / masses[k + 1]))
        totals[leaf], masses[leaf] = totals[leaf] + totals[k + 1], masses[leaf] + masses[k + 1]
    lows, highs = [-np.inf], [np.inf]
    for leaf, direction, means in zip(
        leaves, directions[splits["feature"]], sides[::-1], strict=True
    ):
        low, high = lows[leaf], highs[leaf]
        middle = sum(min(max(mean, low), high) for mean in means) / 2
        lows.append(middle if direction > 0 else low)
        highs.append(middle if direction < 0 else high)
        lows[leaf] = middle if direction < 0 else low
        highs[leaf] = middle if direction > 0 else high
    return values.clip(lows, highs)


def interaction_groups(interaction_cst: Any, schema: Schema) -> np.ndarray:
    """Turn `interaction_cst` into each column's bit set of groups, as `Layout.groups`.

    The columns that are in no group form one more, as in scikit-learn. With {"only": groups} they
    are never used, as in LightGBM.
    """
    count = len(schema.columns)
    if interaction_cst is None:
        return np.zeros((count, 0), np.int64)
    if only := isinstance(interaction_cst, Mapping) and set(interaction_cst) == {"only"}:
        interaction_cst = interaction_cst["only"]
    groups = list(itertools.islice(_groups(interaction_cst, schema), MAX_GROUPS + 1))
    if len(groups) > MAX_GROUPS:
        raise ValueError(f"interaction_cst has more groups than the limit of {MAX_GROUPS:,}.")
    groups.append([] if only else sorted(set(range(count)).difference(*groups)))
    words = np.zeros((count, -(-len(groups) // 64)), np.uint64)
    for number, group in enumerate(groups):
        words[group, number // 64] |= np.uint64(1 << number % 64)
    return words.view(np.int64)


def _groups(interaction_cst: Any, schema: Schema) -> Iterable[list[int]]:
    """Check `interaction_cst`, and give each of its groups as positions."""
    sizes = {"no_interactions": 1, "pairwise": 2}
    if isinstance(interaction_cst, str) and interaction_cst in sizes:
        return map(list, itertools.combinations(range(len(schema.columns)), sizes[interaction_cst]))
    lists: Any = list | tuple | set | frozenset | range | np.ndarray
    if not isinstance(interaction_cst, lists) or not all(
        isinstance(group, lists) for group in interaction_cst
    ):
        raise ValueError(
            "interaction_cst must be 'pairwise', 'no_interactions' or a list of lists of columns, "
            f"not {interaction_cst!r}."
        )
    return ([_position(c, schema, "interaction_cst") for c in group] for group in interaction_cst)
