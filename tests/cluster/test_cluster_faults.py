"""Real worker processes on loopback, which die in the middle of a fit."""

import os
import signal
import threading

import numpy as np
import pytest
from sklearn.base import clone

from gbdt_gpu import Checkpoint, load
from support import problem, saved_bytes

distributed = pytest.importorskip("distributed")
import dask.array as da  # noqa: E402


@pytest.fixture(scope="module")
def cluster():
    problem("squared_error")[0].fit(*problem("squared_error")[1:])  # compile once, for them all
    options = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


def on_both(client, X, pinned=False):
    """Half of the rows on each worker. Dask may rebuild them anywhere, unless they are pinned."""
    client.wait_for_workers(2)  # a nanny replaces a worker that was killed
    halves = zip(np.array_split(X, 2), sorted(client.nthreads()), strict=True)
    parts = [
        client.submit(np.copy, half, workers=[address], allow_other_workers=not pinned, pure=False)
        for half, address in halves
    ]
    return da.concatenate([da.from_delayed(p, (len(X) // 2, X.shape[1]), X.dtype) for p in parts])


def process_of(client, rank):
    client.wait_for_workers(2)
    return sorted(client.run(os.getpid).items())[rank][1]


def test_a_killed_worker_costs_a_pause_and_each_callback_runs_once_a_round(client):
    model, X, y = problem("squared_error", 2000, n_estimators=9, subsample=0.8)
    victim, seen = process_of(client, 0), []

    def watch(progress):
        if progress.iteration == 5:
            os.kill(victim, signal.SIGKILL)
        seen.append((progress.iteration, progress.snapshot().n_iter_))

    survivor = clone(model).set_params(callbacks=[watch])
    with pytest.warns(UserWarning, match="goes on from round 5"):
        survivor.fit(on_both(client, X), da.from_array(y, 700))
    assert seen == [(k, k) for k in range(1, 10)]
    assert saved_bytes(survivor.set_params(callbacks=None)) == saved_bytes(model.fit(X, y))


def test_rows_that_no_worker_may_rebuild_stop_the_fit_and_a_checkpoint_resumes_it(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr("gbdt_gpu.cluster.placing.IDLE_SECONDS", 0.5)
    model, X, y = problem("squared_error", 2000, n_estimators=9, subsample=0.8)
    victim, path, calls = process_of(client, 0), tmp_path / "checkpoint.gbdt", []

    def fatal(y, predicted, weights):
        """Die while the other worker waits for this one's value."""
        calls.append(None)
        if os.getpid() == victim and len(calls) > 5:
            os.kill(victim, signal.SIGKILL)
        return 0.0

    doomed = clone(model).set_params(callbacks=[Checkpoint(path, every=2)], eval_metric=fatal)
    with pytest.raises(RuntimeError, match=r"worker was lost.* may rebuild"), pytest.warns():
        doomed.fit(on_both(client, X, pinned=True), y, eval_set=[(X[:50], y[:50])])
    assert not hasattr(doomed, "n_iter_")

    resumed = load(path).set_params(warm_start=True, eval_metric="auto")
    assert resumed.n_iter_ == 4
    resumed.fit(on_both(client, X), y)
    np.testing.assert_array_equal(resumed.predict(X), model.fit(X, y).predict(X))


def test_two_fits_at_once_on_workers_of_one_thread(client):
    model, X, y = problem("squared_error", 2000)
    models, rows = [clone(model), clone(model)], on_both(client, X)
    threads = [threading.Thread(target=each.fit, args=(rows, y)) for each in models]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert {saved_bytes(each) for each in models} == {saved_bytes(model.fit(X, y))}


def test_no_client_is_an_error_that_says_what_to_do():
    model, X, y = problem("squared_error")
    with pytest.raises(RuntimeError, match=r"Client\(LocalCluster"):
        model.fit(da.from_array(X), y)
