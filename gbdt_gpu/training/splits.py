"""Dividing a table's rows for validation. Groups, queries and the copies of a row stay whole."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, StratifiedKFold, check_cv

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.hashes import bin_hashes, group_hashes
from gbdt_gpu.tables.duplicates import duplicate_ids
from gbdt_gpu.tables.labels import renumbered, weighted_rows
from gbdt_kernels.rules.draws import draw

Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those held out
SPLIT_DRAWS = -4  # random stream id; negative, so never a tree's number
MOST_SPLITS = 5
COARSE = 4  # possible rows for each row of a table whose equal rows are no copies
MEASURED = 200  # bins of a column that has more values than bins, or nearly


def sampling_group_ids(data: Dataset) -> np.ndarray:
    """Number the sets of rows that stay together: groups, or else the copies of a query or row."""
    if data.groups is not None:
        return renumbered(data.groups)
    assert data.y is not None
    if _is_coarse(data):
        return np.arange(len(data)) if data.qid is None else renumbered(data.qid)
    if data.qid is None:
        return duplicate_ids(bin_hashes(data), data.y)
    queries = renumbered(data.qid)
    by_query = group_hashes(bin_hashes(data), queries)
    return duplicate_ids(by_query, np.zeros(len(by_query)))[queries]


def _is_coarse(data: Dataset) -> bool:
    """Whether the columns allow so few different rows that new ones will repeat the old."""
    assert data.bins is not None
    schema, values = data.bins.schema, data.bins.bin_mapper.bins - 1
    if (values[~schema.categorical] > MEASURED).any():
        return False
    for column in np.flatnonzero(schema.categorical).tolist():
        values[column] = len(schema.columns[column].categories)
    return math.prod(values[values > 1][:64].tolist()) <= COARSE * len(data)


def renumbered_cv(cv: Any, data: Dataset) -> Any:
    """Renumber the splits that name the user's rows, for when those of zero weight are dropped."""
    names_rows = isinstance(cv, PredefinedSplit) or not hasattr(cv, "split")
    remaining = weighted_rows(data.sample_weight)
    if remaining is None or cv is None or isinstance(cv, Integral) or not names_rows:
        return cv
    numbers = np.full(len(data), -1)
    numbers[remaining] = np.arange(len(remaining))
    return [
        tuple(numbers[rows][numbers[rows] >= 0] for rows in two) for two in check_cv(cv).split()
    ]


def hold_out(splits: list[Split]) -> Split:
    """Pick one split for early stopping: the last, which in a time series trains on the most."""
    if not splits:
        raise ValueError(
            "Early stopping cannot hold out any rows and leave every class some to train on, or "
            "there is only one group. Pass an eval_set."
        )
    return splits[-1]


def splits_needed(rows: int, fraction: float, enough: int) -> int:
    """How many random splits it takes to hold out about `enough` rows of a table."""
    return max(min(round(enough / (fraction * rows)), MOST_SPLITS, int(1 / fraction)), 1)


def folds(data: Dataset, classes: np.ndarray | None, cv: Any) -> list[Split]:
    """Split by `cv`, which is a splitter or a number of folds."""
    if isinstance(cv, Integral):
        splits = _numbered_folds(data, classes, int(cv))
    else:
        splits = check_cv(cv).split(np.empty((len(data), 0)), classes, _groups(data))
    # A splitter with no seed would divide the rows differently on each worker.
    splits = data.store.partition.communicator.broadcast(list(splits))
    return [_whole_queries(data, kept, held) for kept, held in splits]


def _numbered_folds(data: Dataset, classes: np.ndarray | None, count: int) -> list[Split]:
    """Keep groups whole, or else shuffle and stratify the rows, each with its copies."""
    ids, groups = sampling_group_ids(data), _groups(data)
    if np.bincount(_strata(data, classes, ids)).max() < count:  # too few without the copies
        ids = np.arange(len(data)) if groups is None else renumbered(groups)
    if groups is not None:
        return list(GroupKFold(count).split(ids, groups=ids))
    splitter = (KFold if classes is None else StratifiedKFold)(count, shuffle=True, random_state=0)
    strata = _strata(data, classes, ids)
    masks = (np.isin(ids, held) for _, held in splitter.split(strata, strata))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def _strata(data: Dataset, classes: np.ndarray | None, group_ids: np.ndarray) -> np.ndarray:
    """A class for each set of copies, which is the rarest among them; groups all have one."""
    strata = np.zeros(group_ids.max() + 1, np.intp)
    if classes is None or _groups(data) is not None:
        return strata
    if len(strata) == len(classes):
        return classes
    rarest_first = np.argsort(np.bincount(classes)[classes], kind="stable")
    return classes[rarest_first][np.unique(group_ids[rarest_first], return_index=True)[1]]


def random_splits(
    data: Dataset, classes: np.ndarray | None, fraction: float, seed: int, count: int
) -> list[Split]:
    """Draw up to `count` splits that hold out different rows, but never a whole class."""
    group_ids = sampling_group_ids(data)
    strata = _strata(data, classes, group_ids)
    n_groups = len(strata)
    order = np.argsort(strata << 32 | draw(draw(seed, SPLIT_DRAWS), np.arange(n_groups)))
    sizes = np.bincount(strata)
    places = np.empty(n_groups, np.intp)
    places[order] = np.arange(n_groups) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    wanted = np.minimum(np.round(sizes * fraction), sizes - 1)
    turns = np.where(wanted[strata] > 0, places // np.maximum(wanted[strata], 1), -1)
    # Classes too small to spare a row for every split take turns, so that each has its say.
    scarce = order[((wanted == 0) & (sizes > 1))[strata[order]]]
    turns[scarce] = np.arange(len(scarce)) % round(1 / fraction)
    turn = turns[group_ids]
    splits = [
        _whole_queries(data, np.flatnonzero(turn != number), np.flatnonzero(turn == number))
        for number in range(count)
    ]
    return [(kept, held) for kept, held in splits if len(kept) and len(held)]


def _groups(data: Dataset) -> np.ndarray | None:
    return data.qid if data.groups is None else data.groups


def _whole_queries(data: Dataset, kept: np.ndarray, held: np.ndarray) -> Split:
    """Move a query that a split would cut to the side of its first row."""
    if data.qid is None:
        return kept, held
    _, first, query = np.unique(data.qid, return_index=True, return_inverse=True)
    sides = np.zeros(len(data), np.int8)
    sides[kept], sides[held] = 1, 2
    return np.flatnonzero(sides[first][query] == 1), np.flatnonzero(sides[first][query] == 2)
