"""Sending each of a worker's items to another, and bringing an answer back for each."""

import numpy as np

from gbdt_gpu.collectives.communicator import Communicator

PICKS = 32  # keys that a worker offers for each range, to judge where the ranges end


class Route:
    """Moves arrays [..., item]. Items arrive by their senders' ranks, or else by `order_by`."""

    def __init__(
        self, communicator: Communicator, targets: np.ndarray, order_by: np.ndarray | None = None
    ) -> None:
        """`targets` are ranks. The keys `order_by` differ for every item of every worker."""
        self._communicator, self._arranged = communicator, None
        if communicator.size > 1:
            self._by_target = np.argsort(targets.astype(np.int16), kind="stable").astype(np.int32)
            counts = np.bincount(targets, minlength=communicator.size)
            self._sent = counts[:-1].cumsum()
            self._arrived = np.cumsum(communicator.alltoall(counts.tolist())[:-1])
        if order_by is not None:
            self._arranged = np.argsort(self.send(order_by)).astype(np.int32)

    def send(self, values: np.ndarray) -> np.ndarray:
        """Send this worker's items, and return those that it receives."""
        if self._communicator.size > 1:
            values = self._exchange(values.take(self._by_target, axis=-1), self._sent)
        return values if self._arranged is None else values.take(self._arranged, axis=-1)

    def back(self, answers: np.ndarray) -> np.ndarray:
        """Answer the items that were received, and return the answers to this worker's."""
        if self._arranged is not None:
            answers = _placed(answers, self._arranged)
        if self._communicator.size > 1:
            answers = _placed(self._exchange(answers, self._arrived), self._by_target)
        return answers

    def _exchange(self, values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        incoming = self._communicator.alltoall(np.split(values, cuts, axis=-1))
        return np.concatenate(incoming, axis=-1)


def _placed(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    result = np.empty(values.shape, values.dtype)
    result[..., places] = values
    return result


def by_range(communicator: Communicator, keys: np.ndarray) -> Route:
    """Route rising keys so that each worker gets about an equal range, the first the lowest."""
    size = communicator.size
    if size == 1:
        return Route(communicator, keys)
    step = len(keys) // (PICKS * size) + 1
    offers, steps = zip(*communicator.allgather((keys[::step].copy(), step)), strict=True)
    picks = np.concatenate(offers)
    order = np.argsort(picks)
    reached = np.repeat(steps, list(map(len, offers)))[order].cumsum()
    shares = np.outer(reached[-1:], np.arange(1, size)).ravel() // size
    return Route(communicator, np.searchsorted(picks[order[reached.searchsorted(shares)]], keys))
