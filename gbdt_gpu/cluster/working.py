"""A worker's side of a fit or a score: the estimator's own code, on a shard."""

import asyncio
import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import distributed
import numpy as np

from gbdt_gpu.cluster.channels import Abandoned, Channels, Invitation
from gbdt_gpu.dataset.stores.sparse_shard import shard_of
from gbdt_gpu.tables.labels import InvalidRow, joined, to_host
from gbdt_gpu.training.callbacks import Progress
from gbdt_gpu.version import __version__

SNAPSHOT, FINISHED = "snapshot", "finished"


class Partitions(NamedTuple):
    """One worker's partitions of a table."""

    numbers: list[int]
    parts: list[Any]


class Pieces(NamedTuple):
    """One worker's part of a label, in the order of its rows."""

    pieces: list[Any]
    name: Any  # of the series that they are from


class _Named(np.ndarray):
    """An array that has the name of its series, for `target_name_`."""

    name: Any


_channels: dict[tuple[str, str], Channels] = {}  # by fit and worker: workers may share a process


def own_address(dask_worker: Any) -> str:
    """A worker's name for itself. The scheduler's differs if this has a host name."""
    return dask_worker.address


async def open_channels(
    name: str, workers: list[str], version: str, dask_worker: Any
) -> Invitation:
    """Start listening for the others. `workers` are everyone's `own_address`, by rank."""
    if version != __version__:
        raise RuntimeError(
            f"The client has gbdt_gpu {version}, but the worker at {dask_worker.address} has "
            f"{__version__}."
        )
    rank = workers.index(dask_worker.address)
    channels = await asyncio.to_thread(Channels, dask_worker, rank, len(workers))
    _channels[name, dask_worker.address] = channels
    return channels.invitation


async def join_channels(
    name: str, workers: list[tuple[str, Invitation]], seconds: float, dask_worker: Any
) -> list[int]:
    """Connect to the other workers, however busy the task threads are. See `Channels.join`."""
    channels = _channels[name, dask_worker.address]
    with ThreadPoolExecutor(1) as own:  # workers may share a process, and must all wait at once
        return await asyncio.wrap_future(own.submit(channels.join, workers, seconds))


async def close_channels(name: str, dask_worker: Any) -> None:
    if channels := _channels.pop((name, dask_worker.address), None):
        await asyncio.to_thread(channels.close)
        channels.last_round = None


async def last_round(name: str, dask_worker: Any) -> tuple[Any, ...] | None:
    """The fitted state after the last round that this worker finished, if there was one."""
    channels = _channels.get((name, dask_worker.address))
    if not channels or not channels.last_round:
        return None
    return (await asyncio.to_thread(channels.last_round))._fitted_state()


async def hear_client(name: str, answers: Sequence[Any], patience: float, dask_worker: Any) -> Any:
    channels = _channels[name, dask_worker.address]
    return await asyncio.to_thread(channels.hear_client, answers, patience)


def run(name: str, tables: list[list[Any]], work: Callable[..., Any], *arguments: Any) -> Any:
    """Be one worker's task. If it fails, the others are not left waiting."""
    if not (channels := _channels.get((name, distributed.get_worker().address))):
        raise Abandoned  # this worker has restarted, or the fit was called off
    distributed.secede()  # or two fits could each hold a thread that the other waits for
    try:
        return work(channels, tables, *arguments)
    except BaseException as error:
        channels.close()
        if isinstance(error, InvalidRow):
            raise error.unnumbered() from None
        raise


def fit(
    channels: Channels, tables: list[list[Any]], estimator: Any, others: list[str], relays: bool
) -> tuple[Any, ...] | None:
    """Fit on this worker's rows. The first worker returns the fitted state.

    Each table is X and its labels. After y, the first has the arguments named in `others`.
    """

    def after_round(progress: Progress) -> bool:
        stops = relays and _relay(channels, progress)
        if not stops:  # every worker has the trees, so nothing is copied until one is lost
            channels.last_round = progress.snapshot
        return stops

    (X, y, *labels), *sets = ([_opened(item, channels) for item in own] for own in tables)
    estimator = copy.copy(estimator)
    estimator.callbacks = [after_round]
    estimator.n_jobs = estimator.n_jobs or distributed.get_worker().state.nthreads
    estimator.verbose = estimator.verbose if channels.rank == 0 else False
    eval_set = [entry[0] if len(entry) == 1 else tuple(entry) for entry in sets]
    estimator.fit(X, y, eval_set=eval_set, **dict(zip(others, labels, strict=True)))
    if channels.rank:
        return None
    channels.tell_client(FINISHED)
    return estimator._fitted_state()


def score(channels: Channels, tables: list[list[Any]], judge: Callable[..., float]) -> float:
    """Judge this worker's predictions, which stand in the place of X, with the others'."""
    ((predictions, *labels),) = tables
    own = _opened(Pieces(predictions.parts, None), channels)
    return judge(channels, np.asarray(own), *(_opened(label, channels) for label in labels))


def _opened(item: Any, channels: Channels) -> Any:
    """Wrap a worker's partitions as a store, or join its pieces of a label. Others are whole."""
    if isinstance(item, Partitions):
        return shard_of(channels, dict(zip(item.numbers, item.parts, strict=True)))
    if not isinstance(item, Pieces):
        return item
    pieces = list(map(to_host, item.pieces))
    # Every worker's must have one type and shape, even if it has no rows.
    kinds = [kind for own in channels.allgather([x[:0].copy() for x in pieces]) for kind in own]
    label = joined("a label", [*kinds, *pieces]).view(_Named)
    label.name = item.name
    return label


def _relay(channels: Channels, progress: Progress) -> bool:
    """Have the client run the callbacks. The first worker asks, while the others wait."""
    answer = None
    if channels.rank == 0:
        answer = channels.ask_client((progress.iteration, progress.history))
        while answer == SNAPSHOT:
            answer = channels.ask_client(progress.snapshot()._fitted_state())
    return channels.broadcast(answer)
