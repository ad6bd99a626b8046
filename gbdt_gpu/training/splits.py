"""Dividing a table's rows for validation. Groups and queries stay whole."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, StratifiedKFold, check_cv

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.tables.labels import renumbered
from gbdt_kernels.rules.draws import draw

Split = tuple[np.ndarray, np.ndarray]  # the rows to train on, and those held out
SPLIT_DRAWS = -4  # an item of the seed that is no tree
ENOUGH_HELD = 8000  # rows: with fewer, the best round is partly luck, so more splits vote
MOST_SPLITS = 5


def sampling_group_ids(data: Dataset) -> np.ndarray:
    """The number of each row's group, or query, or else of the row itself."""
    groups = _groups(data)
    return np.arange(len(data)) if groups is None else renumbered(groups)


def for_counted_rows(cv: Any, counted: np.ndarray | None, total: int) -> Any:
    """Splits that name rows name the user's, so renumber them when some are dropped."""
    names_rows = isinstance(cv, PredefinedSplit) or not hasattr(cv, "split")
    if counted is None or cv is None or isinstance(cv, Integral) or not names_rows:
        return cv
    numbers = np.full(total, -1)
    numbers[counted] = np.arange(len(counted))
    return [
        tuple(numbers[rows][numbers[rows] >= 0] for rows in two) for two in check_cv(cv).split()
    ]


def hold_out(
    data: Dataset, classes: np.ndarray | None, cv: Any, fraction: float, seed: int
) -> Split:
    """Of a splitter, the last split: in a time series, that one trains on the most."""
    found = (
        folds(data, classes, cv) if cv is not None else _random(data, classes, fraction, seed, 1)
    )
    if not found:
        raise ValueError(
            "Early stopping cannot hold out any rows and leave every class some to train on, or "
            "there is only one group. Pass an eval_set."
        )
    return found[-1]


def voting_splits(
    data: Dataset, classes: np.ndarray | None, cv: Any, fraction: float, seed: int
) -> list[Split]:
    """All of a splitter's splits, or as many random ones as a table of this size needs."""
    if cv is not None:
        return folds(data, classes, cv)
    return _random(data, classes, fraction, seed, most_splits(data, len(data), cv, fraction))


def most_splits(data: Dataset, rows: int, cv: Any, fraction: float) -> int:
    """How many `voting_splits` there can be when `rows` of the rows count, without making any."""
    if cv is not None:
        return check_cv(cv).get_n_splits(np.empty((len(data), 0)), data.y, _groups(data))
    return max(min(round(ENOUGH_HELD / (fraction * rows)), MOST_SPLITS, int(1 / fraction)), 1)


def folds(data: Dataset, classes: np.ndarray | None, cv: Any) -> list[Split]:
    """A number of folds keeps each group whole; without groups it is shuffled and stratified."""
    groups = _groups(data)
    if isinstance(cv, Integral):
        if groups is not None:
            cv = GroupKFold(cv)
        else:
            cv = (KFold if classes is None else StratifiedKFold)(cv, shuffle=True, random_state=0)
    splits = check_cv(cv).split(np.empty((len(data), 0)), classes, groups)
    if (
        data.store.partition
    ):  # a splitter with no seed would divide the rows otherwise on each worker
        splits = data.store.partition.communicator.broadcast(list(splits))
    return [_whole_queries(data, kept, held) for kept, held in splits]


def _random(
    data: Dataset, classes: np.ndarray | None, fraction: float, seed: int, count: int
) -> list[Split]:
    """Up to `count` splits that hold out different rows. Each class keeps some to train on."""
    group_ids = sampling_group_ids(data)
    n_groups = group_ids.max() + 1
    strata = (
        np.zeros(n_groups, np.intp) if classes is None or _groups(data) is not None else classes
    )
    order = np.argsort(strata << 32 | draw(draw(seed, SPLIT_DRAWS), np.arange(n_groups)))
    sizes = np.bincount(strata)
    places = np.empty(n_groups, np.intp)
    places[order] = np.arange(n_groups) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    wanted = np.minimum(np.round(sizes * fraction), sizes - 1)
    if not wanted.any():
        wanted = np.minimum(sizes - 1, 1)
    turn = np.where(wanted[strata] > 0, places // np.maximum(wanted[strata], 1), -1)[group_ids]
    splits = [
        _whole_queries(data, np.flatnonzero(turn != number), np.flatnonzero(turn == number))
        for number in range(count)
    ]
    return [(kept, held) for kept, held in splits if len(kept) and len(held)]


def _groups(data: Dataset) -> np.ndarray | None:
    return data.qid if data.groups is None else data.groups


def _whole_queries(data: Dataset, kept: np.ndarray, held: np.ndarray) -> Split:
    """A query that a split would cut goes where its first row does."""
    if data.qid is None:
        return kept, held
    _, first, query = np.unique(data.qid, return_index=True, return_inverse=True)
    sides = np.zeros(len(data), np.int8)
    sides[kept], sides[held] = 1, 2
    return np.flatnonzero(sides[first][query] == 1), np.flatnonzero(sides[first][query] == 2)
