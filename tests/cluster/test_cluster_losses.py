"""Fits that lose a worker. The workers are threads, and one leaves in the middle of a round."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.model_selection import ShuffleSplit

from gbdt_gpu import GBDTRanker, GBDTRegressor
from gbdt_gpu.training.boosting import Booster
from support import problem, saved_bytes

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

from gbdt_gpu.cluster import working  # noqa: E402
from gbdt_gpu.cluster.channels import Abandoned  # noqa: E402
from gbdt_gpu.cluster.partitions import digest  # noqa: E402


@pytest.fixture
def client():
    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=3, host="127.0.0.1", protocol="tcp", silence_logs=50, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def spread(client, X, build=np.copy):
    """A partition on each worker, which Dask can `build` again; with None, it cannot."""

    def placed(part, address):
        if build is None:
            return client.scatter([part], workers=[address], hash=False)[0]
        return client.submit(build, part, workers=[address], allow_other_workers=True, pure=False)

    parts = zip(np.array_split(X, 3), sorted(client.nthreads()), strict=True)
    return da.concatenate([da.from_delayed(placed(p, at), p.shape, p.dtype) for p, at in parts])


@pytest.fixture
def lose(client, monkeypatch):
    """Make the last worker leave, with its data, once it has grown the trees of a given round."""
    address, check, rounds = max(client.nthreads()), Booster.check_round, []
    (victim,) = (each for each in client.cluster.workers.values() if each.address == address)

    def check_round(booster):
        for (_, at), channels in list(working._channels.items()):
            is_due = at == address and channels.last_round and rounds
            is_due = is_due and distributed.get_worker() is victim
            if is_due and channels.last_round().n_iter_ + 1 >= rounds[0]:
                rounds.clear()
                del working._channels[_, at]
                client.sync(client.cluster.scheduler.remove_worker, at, stimulus_id="lost")
                raise Abandoned
        check(booster)

    monkeypatch.setattr(Booster, "check_round", check_round)
    return rounds.append


def assert_unbroken(client, model, X, y, **labels):
    alone = clone(model).fit(X, y, **labels)
    with pytest.warns(UserWarning, match=r"goes on from round [2-9]"):
        model.fit(spread(client, X), y, **labels)
    assert len(client.nthreads()) == 2
    assert model.history_ == alone.history_
    assert saved_bytes(model) == saved_bytes(alone)
    assert not working._channels


def test_early_stopping_goes_on_with_its_history(client, lose):
    model, X, y = problem("multiclass", 600, early_stopping=True, n_estimators=30)
    lose(3)
    assert_unbroken(client, model.set_params(learning_rate=0.9, n_iter_no_change=2), X, y)


def test_a_default_fit_keeps_what_its_race_chose(client, lose):
    _, X, y = problem("squared_error", 600)
    lose(2)
    assert_unbroken(client, GBDTRegressor(learning_rate=0.7, cv=2, n_iter_no_change=2), X, y)


def test_what_the_loss_learned_in_the_broken_round_is_forgotten(client, lose):
    _, X, y = problem("squared_error", 600)
    labels = {"qid": np.arange(600) // 20, "position": np.arange(600) % 5}
    lose(3)
    assert_unbroken(client, GBDTRanker(n_estimators=5), X, np.digitize(y, [0, 1]), **labels)


def test_a_warm_start_goes_on_in_its_own_stage_and_obeys_a_callback(client, lose):
    (model, X, y), seen = problem("squared_error", 900, n_estimators=2, warm_start=True), []

    def watch(progress):
        seen.append(progress.iteration)
        return progress.iteration == 6

    alone = clone(model).fit(X[:300], y[:300]).set_params(n_estimators=9, callbacks=[watch])
    model.fit(X[:300], y[:300]).set_params(n_estimators=9, callbacks=[watch])
    alone.fit(X[300:], y[300:])
    lose(5)
    with pytest.warns(UserWarning, match="goes on from round 5"):
        model.fit(spread(client, X[300:]), y[300:])
    assert seen == [3, 4, 5, 6] * 2
    np.testing.assert_array_equal(model.predict(X), alone.predict(X))


def test_an_unseeded_splitter_holds_out_the_same_rows_afterwards(client, lose, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.cluster.fitting.drawn_seed", lambda _: 7)
    model, X, y = problem("squared_error", 600, early_stopping=True, cv=ShuffleSplit(1))
    alone = clone(model).set_params(cv=ShuffleSplit(1, random_state=7)).fit(X, y)
    lose(3)
    with pytest.warns(UserWarning, match="goes on from round 3"):
        assert model.fit(spread(client, X), y).history_ == alone.history_
    assert model.cv.random_state is None


@pytest.mark.filterwarnings("ignore:A Dask worker was lost")
@pytest.mark.parametrize(
    ("build", "reason"),
    [(None, "cannot rebuild"), (lambda X: np.random.default_rng().permutation(X), "another order")],
)
def test_rows_that_do_not_come_back_as_they_were_stop_the_fit(client, lose, build, reason):
    model, X, y = problem("squared_error", 600)
    lose(3)
    with pytest.raises(RuntimeError, match=f"worker was lost.*{reason}"):
        model.fit(spread(client, X, build), y)
    assert not hasattr(model, "n_iter_")


@pytest.mark.filterwarnings("ignore:A Dask worker was lost")
def test_a_fit_that_breaks_every_time_gives_up(client, monkeypatch):
    def check_round(_):
        raise Abandoned

    monkeypatch.setattr(Booster, "check_round", check_round)
    model, X, y = problem("squared_error", 600)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        pytest.raises(RuntimeError, match="2 in a row"),
    ):
        model.fit(spread(client, X), y)


@pytest.mark.parametrize("kind", [np.array, pd.DataFrame, scipy.sparse.coo_array])
def test_a_digest_tells_rows_apart_by_their_values_and_order(kind):
    X = np.random.default_rng(0).normal(size=(200, 2))
    others = X, X[::-1], X[:-1], X + 1e-12, X[:0]
    assert len({digest(kind(each), 8) for each in (np.asfortranarray(X), *others)}) == len(others)
