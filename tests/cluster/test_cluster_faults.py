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


def on_both(client, X):
    client.wait_for_workers(2)  # a nanny replaces a worker that was killed
    halves = zip(np.array_split(X, 2), sorted(client.nthreads()), strict=True)
    return da.concatenate(
        [
            client.persist(da.from_array(half, -1, name=False) + 0, workers=[address])
            for half, address in halves
        ]
    )


def process_of(client, rank):
    return sorted(client.run(os.getpid).items())[rank][1]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_worker_stops_the_fit_and_a_checkpoint_resumes_it(client, tmp_path, rank):
    model, X, y = problem("squared_error", 2000, n_estimators=9, subsample=0.8)
    victim, path = process_of(client, rank), tmp_path / "checkpoint.gbdt"

    def kill(progress):
        if progress.iteration == 5:
            os.kill(victim, signal.SIGKILL)

    doomed = clone(model).set_params(callbacks=[Checkpoint(path, every=2), kill])
    with pytest.raises(RuntimeError, match="worker was lost"):
        doomed.fit(on_both(client, X), y)
    assert not hasattr(doomed, "n_iter_")

    resumed = load(path).set_params(warm_start=True)
    assert resumed.n_iter_ == 4
    resumed.fit(on_both(client, X), y).set_params(warm_start=False)
    assert saved_bytes(resumed) == saved_bytes(model.fit(X, y))


def test_a_worker_that_dies_while_the_others_wait_for_its_sums(client):
    model, X, y = problem("squared_error", 2000, n_estimators=10**6)
    victim, calls = process_of(client, 1), []

    def fatal(y, score):
        calls.append(None)
        if os.getpid() == victim and len(calls) > 20:
            os.kill(victim, signal.SIGKILL)
        return score - y, 1.0

    with pytest.raises(RuntimeError, match="worker was lost"):
        model.set_params(loss=fatal).fit(on_both(client, X), y)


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
