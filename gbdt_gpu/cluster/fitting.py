"""The client's side of a fit: it starts one task on each worker that holds rows, and watches."""

import contextlib
import copy
import functools
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

try:
    import dask
    import distributed
    from dask.utils import parse_timedelta
except ImportError as error:
    raise ImportError("Fitting on Dask needs its extra: pip install 'gbdt-gpu[dask]'") from error

from gbdt_gpu.backends.memory import with_cpu_fallback
from gbdt_gpu.cluster import working
from gbdt_gpu.cluster.channels import Abandoned, host_of
from gbdt_gpu.cluster.placing import PATIENCE, Placement, Tables, WorkerLost, have_ended, stopped
from gbdt_gpu.training.callbacks import CallbackRunner, Progress
from gbdt_gpu.training.resolving import drawn_seed
from gbdt_gpu.version import __version__

State = tuple[Any, ...]  # an estimator's `_fitted_state`


def fit_on_cluster(
    estimator: Any,
    parameters: dict[str, Any],
    callbacks: CallbackRunner,
    X: Any,
    y: Any,
    eval_sets: Sequence[Any],
    others: dict[str, Any],
) -> State:
    """Fit a copy of `estimator` with these `parameters` on the workers. Return its fitted state."""
    try:
        client = distributed.get_client()
    except ValueError:
        raise RuntimeError(
            "X is a Dask collection, and no distributed.Client is active to fit it. Start one, "
            "such as Client(LocalCluster()), or pass X.compute() to fit in this process."
        ) from None
    sets = [list(entry) if isinstance(entry, tuple | list) else [entry] for entry in eval_sets]
    placement = Placement(client, [[X, y, *others.values()], *sets], list(others))
    parameters = parameters | {"cv": _seeded(parameters["cv"])}

    def run(device: str) -> State:
        remote = copy.copy(estimator)
        vars(remote).update(parameters, device=device, callbacks=None)  # those stay with the client
        if not remote.warm_start:
            vars(remote).pop("_fit", None)
        return _Fit(client, estimator, remote, placement, list(others)).follow(callbacks)

    return with_cpu_fallback("The fit", run, estimator.device, estimator.device)


def _seeded(cv: Any) -> Any:
    """Seed a splitter that has no seed, so that a fit that resumes holds out the same rows."""
    if getattr(cv, "random_state", 0) is None:
        cv = copy.copy(cv)
        cv.random_state = drawn_seed(None)
    return cv


class _Fit:
    """Runs a fit to its end. When a worker is lost, it resumes on those that then hold the rows."""

    def __init__(
        self, client: Any, estimator: Any, remote: Any, placement: Placement, others: list[str]
    ) -> None:
        """`remote` is the workers' copy of `estimator`."""
        self._client, self._estimator, self._remote = client, estimator, remote
        self._placement, self._others = placement, others
        self._attempt: _Attempt | None = None
        self._rounds = self._losses = 0  # that are kept; and of workers, since those last grew

    def follow(self, callbacks: CallbackRunner) -> State:
        """Run the callbacks whenever the first worker asks, until the fit has ended."""

        def advance(attempt: _Attempt) -> State | None:
            if attempt.question == working.FINISHED:
                return attempt.result()
            iteration, history = attempt.question
            snapshot = functools.partial(self._snapshot, iteration)
            stop = callbacks.should_stop(Progress(iteration, history, snapshot))
            assert self._attempt  # which a snapshot may have replaced
            self._attempt.answer(stop)
            return None

        try:
            while not (state := self._surviving(advance)):
                pass
            return state
        finally:
            if self._attempt:
                self._attempt.close()

    def _snapshot(self, iteration: int) -> Any:
        """A callback's snapshot. It waits out a loss, so that no callback has to run again."""

        def fetch(attempt: _Attempt) -> State:
            while attempt.question[0] < iteration:
                attempt.answer(False)
            return attempt.converse(working.SNAPSHOT)

        return copy.copy(self._estimator)._adopt(*self._surviving(fetch))

    def _surviving(self, work: Callable[["_Attempt"], Any]) -> Any:
        """Do some work with the workers, and again with others if one is lost meanwhile."""
        while True:
            try:
                if not self._attempt:
                    self._attempt = _Attempt(self._client, self._placement.by_worker())
                    self._attempt.start(self._remote, self._others, bool(self._estimator.callbacks))
                return work(self._attempt)
            except WorkerLost:
                self._take_stock()

    def _take_stock(self) -> None:
        """End the broken attempt, and make the next a warm start from its last round."""
        if attempt := self._attempt:
            state, self._attempt = attempt.last_round(), None
            attempt.close()
            if state and state[0].model.n_rounds > self._rounds:
                self._rounds, self._losses = state[0].model.n_rounds, 0
                self._remote._adopt(*state).warm_start = True
        self._losses += 1
        if self._losses > dask.config.get("distributed.scheduler.allowed-failures"):
            raise stopped(f"that made {self._losses} in a row with no round finished between")
        warnings.warn(
            f"A Dask worker was lost, so the fit goes on from round {self._rounds + 1} once its "
            "partitions are rebuilt. The result is the same.",
            stacklevel=2,
        )


class _Attempt:
    """One task on each worker that holds rows, as the client sees them."""

    def __init__(self, client: Any, own_tables: dict[str, Tables]) -> None:
        self._client, self._own_tables, self._addresses = client, own_tables, list(own_tables)
        self._name, self._tasks = f"gbdt-gpu-{uuid.uuid4().hex}", list[Any]()
        self.question: Any = working.FINISHED  # or the round and history that await an answer

    def start(self, remote: Any, others: list[str], relays: bool) -> None:
        """Connect the workers, and fit `remote` on each. With `relays`, wait for a question."""
        with self._blaming_a_loss():
            connect(self._client, self._name, self._addresses)
        for address, own in self._own_tables.items():
            self._tasks.append(
                self._client.submit(
                    working.fit, self._name, remote, own, others, relays,
                    key=f"{self._name}-{len(self._tasks)}", workers=[address],
                )
            )  # fmt: skip
        if relays:
            self.question = self.converse()

    def answer(self, stop: bool) -> None:
        self.question = self.converse(stop)

    def converse(self, *answer: Any) -> Any:
        """Answer the first worker's last question, if any, and wait for its next."""
        answers = [answer]

        def hear() -> Any:
            unsent = answers.pop() if answers else ()
            return self._call(self._addresses[0], working.hear_client, unsent, PATIENCE)

        return self._until(hear)

    def result(self) -> State:
        """Wait for the tasks, and return the fitted state."""

        def fetch() -> State | None:
            done = have_ended(self._tasks) and all(t.status == "finished" for t in self._tasks)
            return self._tasks[0].result() if done else None

        with self._blaming_a_loss():
            return self._until(fetch)

    def last_round(self) -> State | None:
        """The fitted state after the last round that a worker that remains has finished."""
        alive = self._client.nthreads()
        states = (self._call(at, working.last_round) for at in self._addresses if at in alive)
        return next(filter(None, states), None)

    def close(self) -> None:
        self._client.run(working.close_channels, self._name, on_error="ignore")
        self._client.cancel(self._tasks)

    def _call(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function on one worker. It gives None if that is gone."""
        options = {"workers": [address], "on_error": "ignore"}
        return self._client.run(function, self._name, *arguments, **options).get(address)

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
        if self._has_lost_one() or (failed and all(task.done() for task in self._tasks)):
            raise WorkerLost

    def _has_lost_one(self) -> bool:
        return not self._client.nthreads().keys() >= set(self._addresses)

    @contextlib.contextmanager
    def _blaming_a_loss(self) -> Iterator[None]:
        """Dask has many errors for a call to a worker that is gone."""
        try:
            yield
        except Exception as error:
            if self._has_lost_one():
                raise WorkerLost from error
            raise


def connect(client: Any, name: str, workers: list[str]) -> None:
    """Join the workers each to each, within Dask's own time limit for a connection."""
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    own = client.run(working.own_address, workers=workers)
    ranked = [own[worker] for worker in workers]
    opened = client.run(working.open_channels, name, ranked, __version__, workers=workers)
    doors = [(host_of(worker), opened[worker]) for worker in workers]
    try:
        missed = client.run(working.join_channels, name, doors, seconds, workers=workers)
    except OSError as error:
        raise WorkerLost from error
    for rank, worker in enumerate(workers):
        if missed[worker]:
            called, caller = sorted([rank, missed[worker][0]])
            host, invitation = doors[called]
            raise RuntimeError(
                f"The Dask worker {workers[caller]} could not reach port {invitation.port} of "
                f"{host} in {seconds:g} seconds. A fit's workers call each other on free ports "
                "beside their own, so a firewall must allow every port between them."
            )
