"""Finding which workers hold a fit's rows, at its start and again after one is lost."""

import concurrent.futures
import time
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain, repeat
from typing import Any, NamedTuple

import distributed
import numpy as np

from gbdt_gpu.cluster import working
from gbdt_gpu.cluster.partitions import (
    aligned,
    by_rows,
    digest,
    has_rows,
    is_array,
    partitions,
    persisted,
)
from gbdt_gpu.tables.containers import is_dask
from gbdt_gpu.tables.labels import name_of, per_row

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


class _Spread(NamedTuple):
    """A Dask collection, as the futures of its partitions."""

    parts: list[Any]
    name: Any = None  # of a series


class Placement:
    """A fit's tables on a cluster. Each worker gets the labels of its own partitions of X."""

    def __init__(self, client: Any, tables: Tables, others: Sequence[str]) -> None:
        """After y, the first table has the labels named in `others`."""
        tables = [[by_rows(X) if is_dask(X) else X, *labels] for X, *labels in tables]
        held = iter(persisted([item for table in tables for item in table]))

        def started(item: Any, is_partitioned: bool) -> Any:
            if not is_dask(item):
                return item
            if not (is_partitioned and has_rows(item)):
                return item.compute()
            futures = client.compute(partitions(item), optimize_graph=False)
            return _Spread(futures, None if is_array(item) or item.ndim > 1 else item.name)

        self._client, self._others, self._digests = client, others, dict[Any, tuple[int, str]]()
        self._tables = [[started(next(held), is_dask(own[0])) for _ in own] for own in tables]

    def by_worker(self) -> dict[str, Tables]:
        """Wait for the partitions, and divide the tables among the workers that hold them."""
        parts = _parts_of([item for table in self._tables for item in table])
        digests = dict(zip((part.key for part in parts), self._await_digests(parts), strict=True))
        if self._digests and digests != self._digests:
            raise stopped("Dask rebuilt its partitions with other rows, or in another order")
        self._digests, parts = digests, _parts_of([X for X, *_ in self._tables])
        copies, loads, homes = self._client.who_has(parts), Counter[str](), {}
        for part in parts:
            if not copies[part.key]:
                raise WorkerLost
            if part.key not in homes:
                homes[part.key] = min(sorted(copies[part.key]), key=loads.__getitem__)
                loads[homes[part.key]] += 1

        divided: dict[str, Tables] = {address: [] for address in sorted(loads)}
        for number, (X, *labels) in enumerate(self._tables):
            if not isinstance(X, _Spread):
                whole = [self._sent(item) for item in (X, *labels)]
                for tables in divided.values():
                    tables.append(whole)
                continue
            held: dict[str, list[int]] = {address: [] for address in divided}
            for k, part in enumerate(X.parts):
                held[homes[part.key]].append(k)
            names = chain(["y"], repeat("qid") if number else self._others)
            shares = [self._shares(X, *both, held) for both in zip(labels, names, strict=False)]
            for address, own in held.items():
                rows = working.Partitions(own, [X.parts[k] for k in own])
                divided[address].append([rows, *(each[address] for each in shares)])
        return divided

    def _shares(
        self, X: _Spread, label: Any, name: str, held: dict[str, list[int]]
    ) -> dict[str, Any]:
        """Cut a label for the workers, each of which holds some of the partitions of `X`."""
        if label is None or np.isscalar(label):
            return dict.fromkeys(held, label)
        sizes = self._sizes(X)
        if isinstance(label, _Spread):
            pieces = aligned(name, label.parts, self._sizes(label), sizes)
            shares = {
                at: self._client.compute([x for k in own for x in pieces[k]], optimize_graph=False)
                for at, own in held.items()
            }
        else:
            values = per_row(label, name, sum(sizes))
            cut = np.split(values, list(accumulate(sizes))[:-1])
            shares = {
                at: [self._sent(np.concatenate([values[:0], *(cut[k] for k in own)]), at)]
                for at, own in held.items()
            }
        title = name_of(label)
        return {address: working.Pieces(own, title) for address, own in shares.items()}

    def _sizes(self, collection: _Spread) -> list[int]:
        return [self._digests[part.key][0] for part in collection.parts]

    def _sent(self, item: Any, address: str | None = None) -> Any:
        """Put something of the client's on the cluster, or on one worker."""
        if item is None:
            return None
        try:
            return self._client.scatter([item], workers=address and [address], hash=False)[0]
        except (OSError, TimeoutError) as error:
            if address and address not in self._client.nthreads():
                raise WorkerLost from error
            raise

    def _await_digests(self, parts: list[Any]) -> list[tuple[int, str]]:
        """Digest each partition. Dask first computes, or rebuilds, any that it lacks."""
        client = self._client
        try:
            tasks = client.map(digest, parts, rows=DIGESTED_ROWS, pure=False)
            last_busy = time.monotonic()
            while not have_ended(tasks):
                if not self._digests or any(client.processing().values()):
                    last_busy = time.monotonic()
                elif time.monotonic() - last_busy > IDLE_SECONDS:
                    raise stopped("no worker that remains may rebuild its partitions")
            return client.gather(tasks)
        except concurrent.futures.CancelledError as error:
            raise stopped("Dask cannot rebuild its partitions") from error


def _parts_of(items: Sequence[Any]) -> list[Any]:
    return [part for item in items if isinstance(item, _Spread) for part in item.parts]


def have_ended(tasks: list[Any]) -> bool:
    """Wait a moment for some tasks."""
    try:
        distributed.wait(tasks, PATIENCE)
    except TimeoutError:
        return False
    return True
