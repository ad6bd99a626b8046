"""Finding which workers hold a fit's rows, at its start and again after one is lost."""

import concurrent.futures
import time
from collections import Counter
from typing import Any

import distributed

from gbdt_gpu.cluster import working
from gbdt_gpu.cluster.partitions import by_rows, digest, partitions, persisted
from gbdt_gpu.tables.containers import is_dask

PATIENCE = 0.25  # seconds between looks at the cluster
IDLE_SECONDS = 30.0  # for which a cluster may do nothing before lost rows count as gone for good
DIGESTED_ROWS = 64  # of each partition

Tables = list[list[Any]]  # each is X and its labels


class WorkerLost(Exception):
    """A worker that had a part in the fit is gone."""


def stopped(reason: str) -> RuntimeError:
    """The error of a fit that cannot go on without a worker."""
    return RuntimeError(
        f"A Dask worker was lost during the fit, and {reason}, so the fit has stopped. Fit again; "
        "with the Checkpoint callback and warm_start=True, a fit resumes from its last saved round."
    )


class Placement:
    """A fit's tables on a cluster. A Dask X is a list of futures, and a Dask label one future."""

    def __init__(self, client: Any, tables: Tables) -> None:
        tables = [[by_rows(X) if is_dask(X) else X, *labels] for X, *labels in tables]
        held = iter(persisted([item for table in tables for item in table]))

        def started(item: Any, is_label: bool) -> Any:
            if not is_dask(item):
                return item
            if is_label:
                return client.compute(item)
            return client.compute(partitions(item), optimize_graph=False)

        self._client, self._digests = client, list[str]()
        self._is_dask = [list(map(is_dask, table)) for table in tables]
        self._tables = [[started(next(held), k > 0) for k in range(len(t))] for t in tables]
        self._parts, self._labels = list[Any](), list[Any]()
        for (X, *labels), (is_partitioned, *are_dask) in zip(
            self._tables, self._is_dask, strict=True
        ):
            self._parts += X if is_partitioned else []
            self._labels += [label for label, own in zip(labels, are_dask, strict=True) if own]

    def by_worker(self) -> dict[str, Tables]:
        """Wait for the partitions, and divide the tables among the workers that hold them."""
        digests = self._await_digests()
        if self._digests and digests != self._digests:
            raise stopped("Dask rebuilt its partitions with other rows, or in another order")
        self._digests = digests
        copies, loads, homes = self._client.who_has(self._parts), Counter[str](), {}
        for part in self._parts:
            if not copies[part.key]:
                raise WorkerLost
            homes[part.key] = min(sorted(copies[part.key]), key=loads.__getitem__)
            loads[homes[part.key]] += 1

        def sent(item: Any, is_there: bool) -> Any:
            return item if is_there or item is None else self._client.scatter([item], hash=False)[0]

        def own(X: Any, address: str) -> Any:
            if not isinstance(X, list):
                return X
            numbers = [number for number, part in enumerate(X) if homes[part.key] == address]
            return working.Partitions(numbers, [X[number] for number in numbers])

        tables = [list(map(sent, *both)) for both in zip(self._tables, self._is_dask, strict=True)]
        return {at: [[own(X, at), *rest] for X, *rest in tables] for at in sorted(loads)}

    def _await_digests(self) -> list[str]:
        """Digest each partition and label. Dask first computes, or rebuilds, any that it lacks."""
        client, rows = self._client, DIGESTED_ROWS
        try:
            tasks = client.map(digest, self._parts, rows=rows, pure=False)
            tasks += client.map(digest, self._labels, rows=rows * len(self._parts), pure=False)
            last_busy = time.monotonic()
            while not have_ended(tasks):
                if not self._digests or any(client.processing().values()):
                    last_busy = time.monotonic()
                elif time.monotonic() - last_busy > IDLE_SECONDS:
                    raise stopped("no worker that remains may rebuild its partitions")
            return client.gather(tasks)
        except concurrent.futures.CancelledError as error:
            raise stopped("Dask cannot rebuild its partitions") from error


def have_ended(tasks: list[Any]) -> bool:
    """Wait a moment for some tasks."""
    try:
        distributed.wait(tasks, PATIENCE)
    except TimeoutError:
        return False
    return True
