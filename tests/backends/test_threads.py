"""Threads change no bit of a model, and never outlive a call."""

import _thread
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gbdt_gpu import threads
from gbdt_kernels.cpu import workspace
from support import outputs, problem, saved_bytes, trees, weights_for

SHAPES = {
    "threads divide the rows": ("binary", 60_000, 5, {"subsample": 0.8}),
    "threads divide the features": ("squared_error", 3000, 150, {"max_features": 0.5}),
    "both, with drawn columns": ("multiclass", 30_000, 90, {"max_features_per_tree": 70}),
    "many leaves": ("squared_error", 20_000, 9, {"max_leaf_nodes": 400}),
    "line search": ("huber", 30_000, 5, {"early_stopping": True, "subsample": 0.6}),
    "sampled bin edges": ("poisson", 210_000, 6, {"max_leaf_nodes": 4}),
}


def shaped(shape):
    name, rows, columns, parameters = SHAPES[shape]
    model, X, y = problem(name, rows, columns, missing=0.05, n_estimators=2, **parameters)
    X[:, 1] = (5 * X[:, 1]).round()
    return model.set_params(categorical_features=[1]), X, y


@pytest.mark.parametrize("shape", SHAPES)
def test_any_number_of_threads_gives_the_same_bytes(shape):
    model, X, y = shaped(shape)
    models = [clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2, 5)]
    assert len({saved_bytes(each) for each in models}) == 1
    assert len({outputs(each, X).tobytes() for each in models}) == 1


@pytest.mark.parametrize("slots", [0, 2])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_starved_pool_gives_the_same_bytes(monkeypatch, slots, n_jobs):
    model, X, y = shaped("many leaves")
    weights = np.where(np.arange(len(y)) < 3, 1e6, weights_for(X))  # which need wide sums
    expected = saved_bytes(model.set_params(n_jobs=1).fit(X, y, weights))
    monkeypatch.setattr(workspace, "POOL_BYTES", slots * 300 * workspace.LINE_BYTES)
    assert saved_bytes(model.set_params(n_jobs=n_jobs).fit(X, y, weights)) == expected


def test_trees_too_large_for_a_byte_send_rows_where_training_did():
    model, X, y = shaped("many leaves")
    for leaves in (256, 257, 400):
        model.set_params(max_leaf_nodes=leaves).fit(X, y)
        for tree, found in zip(trees(model), model.apply(X).T, strict=True):
            assert len(tree.counts) == leaves
            assert_array_equal(np.bincount(found), tree.counts)


@pytest.mark.parametrize("leaves", [2, 31, 256, 400])
def test_the_size_of_a_batch_changes_nothing(leaves):
    model, X, y = problem("multiclass", 5000, missing=0.05, n_estimators=2, min_samples_leaf=1)
    X[:, 1] = (5 * X[:, 1]).round()
    model.set_params(categorical_features=[1], max_leaf_nodes=leaves).fit(X, y)
    expected = model.predict_proba(X)
    for rows in (1, 2, 3, 16, 17, 63, 64, 65, 256, 257):
        assert_array_equal(model.predict_proba(X[-rows:]), expected[-rows:])


def test_the_chunks_of_a_prediction_change_nothing(monkeypatch):
    model, X, y = problem("multiclass", 1000)
    offset = X[:, :3]
    expected = model.fit(X, y, offset=offset).predict_proba(X, offset)
    assert_array_equal(model.predict_proba(X[7:8], offset[7:8]), expected[7:8])
    monkeypatch.setattr("gbdt_gpu.prediction.BYTES_PER_CHUNK", 4000)
    assert_array_equal(model.predict_proba(X, offset), expected)


def test_ctrl_c_leaves_no_thread_and_the_earlier_model(request):
    # A shell starts a background job with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    model, X, y = problem("squared_error", 20_000, n_jobs=3)
    expected, before = model.fit(X, y).predict(X), set(threading.enumerate())
    interrupter = threading.Timer(0.02, _thread.interrupt_main)

    def arm(progress):
        if progress.iteration == 1:
            interrupter.start()

    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_estimators=10**6, callbacks=[arm]).fit(X, -y)
    interrupter.join()
    assert set(threading.enumerate()) == before
    assert_array_equal(model.predict(X), expected)


def test_many_threads_may_predict_and_fit_at_once():
    model, X, y = problem("binary", 6000, n_jobs=2)
    expected = model.fit(X, y).predict_proba(X)

    def work(number):
        return (model if number % 4 else clone(model).fit(X, y)).predict_proba(X)

    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(work, range(24)):
            assert_array_equal(result, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_fits_and_predicts():
    model, X, y = problem("binary", 10_000, n_jobs=2)
    expected = model.fit(X, y).predict_proba(X)

    def work():
        assert_array_equal(model.predict_proba(X), expected)
        assert_array_equal(clone(model).fit(X, y).predict_proba(X), expected)

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_threads_follow_the_cores_that_the_process_may_use(monkeypatch):
    """joblib counts cores within the affinity mask and the container's quota."""
    monkeypatch.setattr(threads, "_usable_cores", threads._usable_cores.__wrapped__)
    monkeypatch.setattr("joblib.cpu_count", lambda: 6)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [threads.thread_count(n) for n in (None, -1, -2, -99, 9)] == [6, 6, 5, 1, 9]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert threads.thread_count(None) == 2
