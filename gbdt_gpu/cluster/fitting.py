"""The client's side of a fit: it starts one task on each worker that holds rows, and watches."""

import copy
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

try:
    import dask
    import distributed
except ImportError as error:
    raise ImportError("Fitting on Dask needs its extra: pip install 'gbdt-gpu[dask]'") from error

from gbdt_gpu.backends.memory import with_cpu_fallback
from gbdt_gpu.cluster import working
from gbdt_gpu.cluster.attempts import Attempt
from gbdt_gpu.cluster.placing import Placement, WorkerLost, stopped
from gbdt_gpu.training.callbacks import CallbackRunner, Progress
from gbdt_gpu.training.resolving import drawn_seed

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
        self._attempt: Attempt | None = None
        self._rounds = self._losses = 0  # that are kept; and of workers, since those last grew

    def follow(self, callbacks: CallbackRunner) -> State:
        """Run the callbacks whenever the first worker asks, until the fit has ended."""

        def advance(attempt: Attempt) -> State | None:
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

        def fetch(attempt: Attempt) -> State:
            while attempt.question[0] < iteration:
                attempt.answer(False)
            return attempt.converse(working.SNAPSHOT)

        return copy.copy(self._estimator)._adopt(*self._surviving(fetch))

    def _surviving(self, work: Callable[[Attempt], Any]) -> Any:
        """Do some work with the workers, and again with others if one is lost meanwhile."""
        while True:
            try:
                if not self._attempt:
                    attempt = self._attempt = Attempt(self._client, self._placement.by_worker())
                    relays = bool(self._estimator.callbacks)
                    attempt.start(working.fit, self._remote, self._others, relays)
                    if relays:
                        attempt.question = attempt.converse()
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
