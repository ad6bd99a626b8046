"""Dividing a table's rows for validation. Groups, queries and the copies of a row stay whole."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit, check_cv

from gbdt_gpu.collectives.groups import Groups, distinct
from gbdt_gpu.collectives.partition import RowGroups
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.hashes import bin_hashes, group_hashes
from gbdt_gpu.tables.duplicates import duplicate_ids
from gbdt_kernels.rules.draws import draw

Split = tuple[np.ndarray, np.ndarray]  # the positions to train on, and those held out, rising
SPLIT_DRAWS = -4  # random stream id; negative, so never a tree's number
MOST_SPLITS = 5
COARSE = 4  # possible rows for each row of a table whose equal rows are no copies
MEASURED = 200  # bins of a column that has more values than bins, or nearly


def sampling_groups(data: Dataset) -> RowGroups:
    """Find the sets of rows that stay together: groups, or else the copies of a query or row."""
    assert data.y is not None
    partition = data._partition
    if data.groups is not None or _is_coarse(data):
        return _given_groups(data)
    if data.qid is None:
        ids = duplicate_ids(bin_hashes(data), data.y, partition)
    else:
        queries = RowGroups.by(partition, data.qid)
        _, own = distinct(queries.ids)
        by_query = group_hashes(bin_hashes(data), own)
        ids = duplicate_ids(by_query, 0 * by_query, partition.subset(queries.firsts))[own]
    if partition.communicator.any(ids != partition.rows):
        return RowGroups.by(partition, ids)
    return RowGroups.singly(partition)


def _given_groups(data: Dataset) -> RowGroups:
    ids = _groups(data)
    return RowGroups.singly(data._partition) if ids is None else RowGroups.by(data._partition, ids)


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
    if cv is None or isinstance(cv, Integral) or not names_rows or data._weighted_rows() is None:
        return cv
    remains = data._partition.gather(np.asarray(data.sample_weight) > 0)
    numbers = np.where(remains, remains.cumsum() - 1, -1)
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


def has_both(data: Dataset, *sides: np.ndarray) -> bool:
    """Whether a split has rows on each side."""
    return all(data._partition.communicator.count(len(rows)) for rows in sides)


def folds(data: Dataset, classes: np.ndarray | None, cv: Any) -> list[Split]:
    """Split by `cv`, which is a splitter or a number of folds."""
    if isinstance(cv, Integral):
        return _by_turns(data, _numbered_folds(data, classes, int(cv)), int(cv))
    return [_whole_queries(data, *split) for split in _splits_of(data, classes, check_cv(cv))]


def _splits_of(data: Dataset, classes: np.ndarray | None, splitter: Any) -> Iterator[Split]:
    """Ask a splitter, which must see all the rows. On a cluster, the first worker does."""
    partition, communicator = data._partition, data._partition.communicator
    whole, route = partition.moved(np.zeros(partition.n_own, np.intp))
    labels = [None if own is None else route.send(own) for own in (classes, _groups(data))]
    splits = [] if communicator.rank else list(splitter.split(np.empty((len(data), 0)), *labels))

    def own_rows(rows: Any) -> np.ndarray:
        uses = np.bincount(np.arange(whole.n_own)[rows], minlength=whole.n_own)
        return np.arange(partition.n_own).repeat(route.back(uses))

    for number in range(communicator.broadcast(len(splits))):
        kept, held = splits[number] if splits else ([], [])
        yield own_rows(kept), own_rows(held)


def _numbered_folds(data: Dataset, classes: np.ndarray | None, count: int) -> np.ndarray:
    """Give each row a fold. Groups stay whole, or else rows are dealt by class, with copies."""
    groups, communicator = sampling_groups(data), data._partition.communicator
    if groups.n_groups < count:  # too few without the copies
        groups = _given_groups(data)
    if not 2 <= count <= groups.n_groups:
        what = "rows" if _groups(data) is None else "groups"
        raise ValueError(
            f"cv must be from 2 to the {groups.n_groups} {what} there are, not {count}."
        )
    if _groups(data) is None:
        return _shuffled(data, _strata(data, classes, groups), groups, 0) % count
    # Dealing the largest first, back and forth, leaves the folds about equal.
    sizes = Groups(communicator, groups.ids).sizes()
    laps, seats = np.divmod(Groups(communicator, -sizes << 31 | groups.ids).numbers(), count)
    return np.where(laps % 2, count - 1 - seats, seats)


def _strata(data: Dataset, classes: np.ndarray | None, groups: RowGroups) -> np.ndarray:
    """Give each row the rarest class among its copies. The rows of groups all have one."""
    if classes is None or _groups(data) is not None:
        return np.zeros(len(groups.ids), np.intp)
    if groups.n_groups == len(data):
        return classes
    communicator = data._partition.communicator
    sizes = Groups(communicator, classes).sizes()
    return Groups(communicator, groups.ids).least(sizes << 31 | classes) % (1 << 31)


def _shuffled(data: Dataset, strata: np.ndarray, groups: RowGroups, seed: int) -> np.ndarray:
    """Give each row its group's place in an order that is by stratum, and then at random."""
    keys = strata << 32 | draw(draw(seed, SPLIT_DRAWS), groups.ids)
    return Groups(data._partition.communicator, keys).numbers()


def random_splits(
    data: Dataset, classes: np.ndarray | None, fraction: float, seed: int, count: int
) -> list[Split]:
    """Draw up to `count` splits that hold out different rows, but never a whole class."""
    groups, communicator = sampling_groups(data), data._partition.communicator
    strata = _strata(data, classes, groups)
    own = np.bincount(strata[groups.firsts], minlength=communicator.max(strata) + 1)
    sizes = communicator.allreduce(own)
    places = _shuffled(data, strata, groups, seed) - (sizes.cumsum() - sizes)[strata]
    wanted = np.minimum(np.round(sizes * fraction), sizes - 1).astype(np.intp)
    turns = np.where(wanted[strata] > 0, places // np.maximum(wanted, 1)[strata], -1)
    # Classes too small to spare a row for every split take turns, so that each has its say.
    scarce = sizes * ((wanted == 0) & (sizes > 1))
    rows = np.flatnonzero(scarce[strata])
    turns[rows] = (places[rows] + (scarce.cumsum() - scarce)[strata[rows]]) % round(1 / fraction)
    return [split for split in _by_turns(data, turns, count) if has_both(data, *split)]


def _by_turns(data: Dataset, turns: np.ndarray, count: int) -> list[Split]:
    """Make the splits that hold out the rows of each turn."""
    masks = (turns == number for number in range(count))
    return [_whole_queries(data, np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]


def _groups(data: Dataset) -> np.ndarray | None:
    return data.qid if data.groups is None else data.groups


def _whole_queries(data: Dataset, kept: np.ndarray, held: np.ndarray) -> Split:
    """Move a query that a split would cut to the side of its first row."""
    if data.qid is None:
        return kept, held
    _, first, query = np.unique(data.qid, return_index=True, return_inverse=True)
    sides = np.zeros(len(query), np.int8)
    sides[kept], sides[held] = 1, 2
    return np.flatnonzero(sides[first][query] == 1), np.flatnonzero(sides[first][query] == 2)
