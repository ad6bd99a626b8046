"""Items that share a key, whichever workers hold them."""

import numpy as np

from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.routes import by_range


class Groups:
    """Groups each worker's items by their keys, which must be sortable.

    An array is *by item*, *by key* for this worker's distinct keys, or *by owned key*. Each key has
    one owner, where the workers' values for it meet. A worker owns a range of keys, and receives a
    key once from each other, so neither many keys nor a common one can overload it.
    """

    def __init__(self, communicator: Communicator, keys: np.ndarray) -> None:
        self._communicator = communicator
        self.keys, self.of_items = distinct(keys)
        self._route, self.owned_keys = by_range(communicator, self.keys), self.keys
        if communicator.size > 1:
            self.owned_keys, self._of_arrivals = distinct(self._route.send(self.keys))

    def count(self) -> int:
        """How many groups there are."""
        return self._communicator.count(len(self.owned_keys))

    def numbers(self) -> np.ndarray:
        """Each item's group, numbered from 0 in the order of the keys."""
        first = self._communicator.exscan(np.array(len(self.owned_keys)))
        return self.by_item(first + np.arange(len(self.owned_keys)))

    def sizes(self) -> np.ndarray:
        """How many items each item's group has."""
        return self.by_item(self.owned_sizes())

    def sums(self, integers: np.ndarray) -> np.ndarray:
        """The sum over each item's group."""
        return self.by_item(self.owned_sums(integers))

    def least(self, integers: np.ndarray) -> np.ndarray:
        """The least value in each item's group."""
        by_key = _combined(np.minimum, integers, self.of_items, len(self.keys))
        return self.by_item(self._at_owners(np.minimum, by_key))

    def below(self, integers: np.ndarray) -> np.ndarray:
        """For each item, the sum over all the items that have lesser keys."""
        owned = self.owned_sums(integers)
        return self.by_item(self._communicator.exscan(owned.sum()) + owned.cumsum() - owned)

    def earlier(self, integers: np.ndarray) -> np.ndarray:
        """By key, the sum over the items that the workers before this one hold."""
        if self._communicator.size == 1:
            return np.zeros(len(self.keys), np.int64)
        arrivals = self._route.send(_combined(np.add, integers, self.of_items, len(self.keys)))
        order = np.argsort(self._of_arrivals, kind="stable")  # by key, and then by rank
        before, keys = arrivals[order].cumsum() - arrivals[order], self._of_arrivals[order]
        arrivals[order] = before - before[keys.searchsorted(keys)]
        return self._route.back(arrivals)

    def owned_sizes(self) -> np.ndarray:
        """By owned key, how many items have it."""
        return self._at_owners(np.add, np.bincount(self.of_items))

    def owned_sums(self, integers: np.ndarray) -> np.ndarray:
        """By owned key, the sum over its items."""
        return self._at_owners(np.add, _combined(np.add, integers, self.of_items, len(self.keys)))

    def by_item(self, owned: np.ndarray) -> np.ndarray:
        """Give each item the value that its key's owner has for it."""
        if self._communicator.size > 1:
            owned = self._route.back(owned[self._of_arrivals])
        return owned[self.of_items]

    def _at_owners(self, combine: np.ufunc, by_key: np.ndarray) -> np.ndarray:
        if self._communicator.size == 1:
            return by_key
        arrivals = self._route.send(by_key)
        return _combined(combine, arrivals, self._of_arrivals, len(self.owned_keys))


def _combined(combine: np.ufunc, values: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    result = np.full(count, 0 if combine is np.add else np.iinfo(np.int64).max, np.int64)
    combine.at(result, places, values.astype(np.int64, copy=False))
    return result


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in rising order, and each item's place among them."""
    if keys.dtype != np.int64 or not len(keys) or keys.min() < 0 or keys.max() > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    present = np.bincount(keys) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]


def count_distinct(communicator: Communicator, keys: np.ndarray) -> int:
    """As `Groups.count`, several times sooner."""

    def without_repeats(keys: np.ndarray) -> np.ndarray:
        keys = np.sort(keys)
        return keys[run_starts(keys)]

    keys = without_repeats(keys)
    if communicator.size > 1:
        keys = without_repeats(by_range(communicator, keys).send(keys))
    return communicator.count(len(keys))


def run_starts(keys: np.ndarray) -> np.ndarray:
    """The places at which a run of equal keys begins."""
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_first)


def renumbered(ids: np.ndarray) -> np.ndarray:
    """Number ids from 0 in order of first appearance, so that their type changes nothing."""
    if ids.dtype == object:
        numbers: dict[object, int] = {}
        return np.array([numbers.setdefault(each, len(numbers)) for each in ids.tolist()], np.intp)
    starts = run_starts(ids)
    _, first, of_run = np.unique(ids[starts], return_index=True, return_inverse=True)
    return np.repeat(np.argsort(np.argsort(first))[of_run], np.diff(starts, append=len(ids)))
