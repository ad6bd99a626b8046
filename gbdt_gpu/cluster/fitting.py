"""The client's side of a fit: it starts one task on each worker that holds rows, and watches."""

import copy
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

try:
    import dask
    import distributed
    from dask.utils import parse_timedelta
except ImportError as error:
    raise ImportError("Fitting on Dask needs its extra: pip install 'gbdt-gpu[dask]'") from error

from gbdt_gpu.backends.memory import with_cpu_fallback
from gbdt_gpu.cluster import working
from gbdt_gpu.cluster.channels import Abandoned, as_known
from gbdt_gpu.cluster.partitions import by_rows, partitions, persisted
from gbdt_gpu.tables.containers import is_dask
from gbdt_gpu.training.callbacks import CallbackRunner, Progress
from gbdt_gpu.version import __version__

PATIENCE = 0.25  # seconds between looks at which workers are alive
LOST = (
    "A Dask worker was lost during the fit, so the fit has stopped. Fit again; with the Checkpoint "
    "callback and warm_start=True, a fit resumes from its last saved round."
)


def fit_on_cluster(
    estimator: Any,
    parameters: dict[str, Any],
    callbacks: CallbackRunner,
    X: Any,
    y: Any,
    eval_sets: Sequence[Any],
    others: dict[str, Any],
) -> tuple[Any, ...]:
    """Fit a copy of `estimator` with these `parameters` on the workers. Return its fitted state."""
    try:
        client = distributed.get_client()
    except ValueError:
        raise RuntimeError(
            "X is a Dask collection, and no distributed.Client is active to fit it. Start one, "
            "such as Client(LocalCluster()), or pass X.compute() to fit in this process."
        ) from None
    sets = [list(entry) if isinstance(entry, tuple | list) else [entry] for entry in eval_sets]
    tables = _computed(client, [[X, y, *others.values()], *sets])
    own_tables = _by_worker(client, tables)

    def run(device: str) -> tuple[Any, ...]:
        remote = copy.copy(estimator)
        vars(remote).update(parameters, device=device, callbacks=None)  # those stay with the client
        if not remote.warm_start:
            vars(remote).pop("_fit", None)
        return _run_tasks(client, estimator, remote, callbacks, own_tables, list(others))

    return with_cpu_fallback("The fit", run, estimator.device, estimator.device)


def _run_tasks(
    client: Any,
    estimator: Any,
    remote: Any,
    callbacks: CallbackRunner,
    own_tables: dict[str, list[list[Any]]],
    others: list[str],
) -> tuple[Any, ...]:
    """Connect the workers, fit `remote` on each, and follow them to the end."""
    name, addresses = f"gbdt-gpu-{uuid.uuid4().hex}", list(own_tables)
    tasks: list[Any] = []
    try:
        _connect(client, name, addresses)
        relays = bool(estimator.callbacks)
        for address, own in own_tables.items():
            tasks.append(
                client.submit(
                    working.fit, name, remote, own, others, relays,
                    key=f"{name}-{len(tasks)}", workers=[address],
                )
            )  # fmt: skip
        return _Watch(client, name, addresses, tasks).follow(estimator, callbacks)
    finally:
        client.run(working.close_channels, name, on_error="ignore")
        client.cancel(tasks)


def _connect(client: Any, name: str, workers: list[str]) -> None:
    """Join the workers each to each, within Dask's own time limit for a connection."""
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    own = client.run(working.own_address, workers=workers)
    ranked = [own[worker] for worker in workers]
    opened = client.run(working.open_channels, name, ranked, __version__, workers=workers)
    ports = [as_known(opened[worker], worker) for worker in workers]
    try:
        missed = client.run(working.join_channels, name, ports, seconds, workers=workers)
    except OSError as error:
        raise RuntimeError(LOST) from error
    for rank, worker in enumerate(workers):
        if missed[worker]:
            called, caller = sorted([rank, missed[worker][0]])
            raise RuntimeError(
                f"The Dask worker {workers[caller]} could not reach {ports[called]} in {seconds:g} "
                "seconds. A fit's workers call each other on free ports beside their own, so a "
                "firewall must allow every port between them."
            )


def _computed(client: Any, tables: list[list[Any]]) -> list[list[Any]]:
    """Start computing each table: X becomes a list of futures, and each label one future."""
    tables = [[by_rows(X) if is_dask(X) else X, *labels] for X, *labels in tables]
    held = iter(persisted([item for table in tables for item in table]))

    def future(item: Any, is_label: bool) -> Any:
        if not is_dask(item):
            return None if item is None else client.scatter([item], hash=False)[0]
        if is_label:
            return client.compute(item)
        return client.compute(partitions(item), optimize_graph=False)

    return [[future(next(held), place > 0) for place in range(len(table))] for table in tables]


def _by_worker(client: Any, tables: list[list[Any]]) -> dict[str, list[list[Any]]]:
    """Divide the tables among the workers that hold their partitions."""
    parts = [part for table in tables if isinstance(table[0], list) for part in table[0]]
    everything = distributed.futures_of(tables)
    distributed.wait(everything)
    for future in everything:
        if future.status == "error":
            future.result()
    copies, loads, homes = client.who_has(parts), Counter[str](), {}
    for part in parts:
        if not copies[part.key]:
            raise RuntimeError(LOST)
        homes[part.key] = min(sorted(copies[part.key]), key=loads.__getitem__)
        loads[homes[part.key]] += 1

    def own(X: Any, address: str) -> Any:
        if not isinstance(X, list):
            return X
        numbers = [number for number, part in enumerate(X) if homes[part.key] == address]
        return working.Partitions(numbers, [X[number] for number in numbers])

    return {address: [[own(X, address), *rest] for X, *rest in tables] for address in sorted(loads)}


class _Watch:
    """Follows the workers' tasks from the client."""

    def __init__(self, client: Any, name: str, addresses: list[str], tasks: list[Any]) -> None:
        self._client, self._name, self._addresses, self._tasks = client, name, addresses, tasks

    def follow(self, estimator: Any, callbacks: CallbackRunner) -> tuple[Any, ...]:
        """Run the callbacks whenever the first worker asks, until the tasks have ended."""

        def snapshot() -> Any:
            return copy.copy(estimator)._adopt(*self._converse(working.SNAPSHOT))

        if estimator.callbacks:
            question = self._converse()
            while question != working.FINISHED:
                iteration, history = question
                stop = callbacks.should_stop(Progress(iteration, history, snapshot))
                question = self._converse(stop)
        return self._until(self._result)

    def _converse(self, *answer: Any) -> Any:
        """Answer the first worker's last question, if any, and wait for its next."""
        answers, first = [answer], self._addresses[0]

        def hear() -> Any:
            unsent = answers.pop() if answers else ()
            heard = self._client.run(
                working.hear_client,
                self._name,
                unsent,
                PATIENCE,
                workers=[first],
                on_error="ignore",
            )
            return heard.get(first)

        return self._until(hear)

    def _result(self) -> Any:
        """Wait a moment for the tasks, and return the fitted state if they have all finished."""
        try:
            distributed.wait(self._tasks, PATIENCE)
        except TimeoutError:
            return None
        done = all(task.status == "finished" for task in self._tasks)
        return self._tasks[0].result() if done else None

    def _until(self, attempt: Callable[[], Any]) -> Any:
        """Poll until `attempt` gives something, or a worker fails."""
        while True:
            self._check()  # first, since Dask is slow to give up calling a dead worker
            if (result := attempt()) is not None:
                return result

    def _check(self) -> None:
        """Raise the error that stopped a worker, and not those of the workers that it left."""
        failed = [task.exception() for task in self._tasks if task.status == "error"]
        for error in failed:
            if not isinstance(error, Abandoned | distributed.KilledWorker):
                raise error
        alive = self._client.nthreads()
        ended = all(task.done() for task in self._tasks)
        if any(address not in alive for address in self._addresses) or (failed and ended):
            raise RuntimeError(LOST)
