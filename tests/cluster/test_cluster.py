"""A cluster's model is the single process's, bit for bit. Here the workers are threads."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival
from gbdt_gpu.backends.exchanges import SharedExchanges
from gbdt_gpu.tables.derived import FAMILIES
from gbdt_kernels.cpu import workspace
from gbdt_kernels.cuda.errors import OutOfDeviceMemory
from support import PROBLEMS, censored, derivable, outputs, problem, saved_bytes, weights_for

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from gbdt_gpu.cluster import working  # noqa: E402
from gbdt_gpu.cluster.channels import Channels  # noqa: E402

WORKERS = 3


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=WORKERS, host="127.0.0.1", protocol="tcp", **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def spread(client, X, cuts=(0.1, 0.1, 0.45, 0.5, 0.9), workers=WORKERS):
    """Uneven partitions, one of them empty, dealt to the workers in turn."""
    addresses, rows = sorted(client.nthreads())[:workers], getattr(X, "iloc", X)
    bounds = [0, *(round(cut * X.shape[0]) for cut in cuts), X.shape[0]]
    parts = [rows[start:stop] for start, stop in pairwise(bounds)]
    futures = [
        client.scatter([part], workers=[addresses[k % workers]], hash=False)[0]
        for k, part in enumerate(parts)
    ]
    if isinstance(X, pd.DataFrame):
        return dd.from_delayed(futures, meta=X.iloc[:0], verify_meta=False).persist()
    arrays = (
        da.from_delayed(dask.delayed(f), p.shape, meta=p[:0])
        for f, p in zip(futures, parts, strict=True)
    )
    return da.concatenate(list(arrays))


def assert_same_fit(
    client, model, X, y, cuts=(0.1, 0.1, 0.45, 0.5, 0.9), workers=WORKERS, **labels
):
    alone = clone(model).set_params(device="cpu").fit(X, y, **labels)
    if "eval_set" in labels:
        labels["eval_set"] = [(spread(client, e[0]), *e[1:]) for e in labels["eval_set"]]
    together = clone(model).fit(spread(client, X, cuts, workers), y, **labels)
    assert together.history_ == alone.history_
    assert saved_bytes(together.set_params(device="cpu")) == saved_bytes(alone)
    return together


def frame(rows, seed=0):
    rng = np.random.default_rng(seed)
    town, shop = rng.integers(40, size=rows), rng.integers(300, size=rows)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=rows),
            "town": [f"town {k}" for k in town],
            "shop": pd.Categorical(shop),
            "late": np.where(np.arange(rows) < rows // 2, np.nan, rng.normal(size=rows)),
            "when": pd.to_datetime(rng.integers(10**9, size=rows), unit="s"),
        }
    )
    effects = np.random.default_rng(0).normal(size=300)
    return X, X["size"].to_numpy() + effects[town] + effects[shop] + rng.normal(size=rows)


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_loss_with_sampling_weights_and_missing_values(client, name):
    model, X, y = problem(name, 600, missing=0.1, subsample=0.7, max_features=0.8, n_estimators=3)
    weights = weights_for(X) * (np.arange(len(X)) % 7 > 0)
    assert_same_fit(client, model, X, y, sample_weight=weights)


@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_survival_has_risk_sets_and_curves_over_all_the_workers(client, loss):
    X, y = censored(600)
    model = GBDTSurvival(loss=loss, n_estimators=3, subsample=0.7, device="cpu")
    assert_same_fit(client, model, X, y, sample_weight=weights_for(X))


@pytest.mark.parametrize("seed", range(4))
def test_any_workers_and_any_chunking(client, seed):
    rng = np.random.default_rng(seed)
    model, X, y = problem("squared_error", 3000, 12, seed, max_leaf_nodes=70, min_samples_leaf=2)
    model.set_params(max_features_per_tree=0.7, monotonic_cst={0: 1}, n_estimators=3)
    model.set_params(splitter="random" if seed == 2 else "best")
    cuts = np.sort(rng.random(rng.integers(9)))
    assert_same_fit(client, model, X, y, cuts, workers=1 + seed % WORKERS)


def test_threads_within_each_worker_and_a_sample_for_the_bins(client, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.binning.fitting.SAMPLE_ROWS", 1000)
    model, X, y = problem("binary", 40_000, 3, n_jobs=2, n_estimators=2)
    assert_same_fit(client, model, X.astype(np.float32), y, sample_weight=np.arange(len(y)) % 5)


def test_a_pool_too_small_to_keep_histograms(client, monkeypatch):
    monkeypatch.setattr(workspace, "POOL_BYTES", 1)
    assert_same_fit(client, *problem("binary", 2000, n_estimators=2))


@pytest.mark.parametrize("workers", [2, 3])
def test_workers_divide_wide_and_narrow_features_of_every_kind(client, workers):
    model, X, y = problem("multiclass", 1500, 43, missing=0.05, n_estimators=2, n_jobs=2)
    X[:, 20:] = np.abs(X[:, 20:] * np.arange(1, 24)).round()
    X[:, 5] = X[:, 0]  # a tie
    y = (y + (X[:, 42] > 15) + (X[:, 21] > 1)) % 3
    model.set_params(categorical_features=[21, 30], max_features=0.7)
    assert_same_fit(client, model, X, y, workers=workers)


def test_the_trees_of_a_batch_share_their_exchanges(client, monkeypatch):
    alltoall, calls = Channels.alltoall, []
    monkeypatch.setattr(Channels, "alltoall", lambda *own: calls.append(0) or alltoall(*own))
    model, X, _ = problem("multiclass", 900, max_leaf_nodes=2)

    def exchanges(classes, rounds):
        calls.clear()
        y = np.argsort(np.argsort(X[:, 0])) * classes // len(X)
        model.set_params(n_estimators=rounds).fit(spread(client, X), y)
        return len(calls)

    assert exchanges(6, 2) - exchanges(6, 1) == exchanges(3, 2) - exchanges(3, 1) > 0


def test_folds_share_exchanges_for_drawn_features_line_searches_and_sampling(client, monkeypatch):
    sharing, run = set(), SharedExchanges.__call__

    def watched(step):
        sharing.add((getattr(step.jobs[0], "func", step.jobs[0]).__name__, len(step.jobs)))
        run(step)

    monkeypatch.setattr(SharedExchanges, "__call__", watched)
    monkeypatch.setattr("gbdt_gpu.backends.exchanges.SPARED_WORDS", 0)
    model, X, y = problem("huber", 600, sampling_method="gradient", subsample=0.5, cv=2)
    model.set_params(learning_rate=1.0, max_leaf_nodes=4, max_features=1.0, splitter="best")
    model.set_params(derived_features=[], min_samples_leaf=5, l2_regularization=0.0)
    model.set_params(max_features_per_tree=0.7, n_estimators="auto", n_iter_no_change=1)
    assert_same_fit(client, model, X, y)
    assert sharing >= {("_growth", 2), ("_add_up", 2), ("_judge", 2)}


def test_sampling_by_gradient(client):
    model, X, y = problem("multiclass", 5000, sampling_method="gradient", subsample=0.3)
    assert_same_fit(client, model.set_params(n_estimators=2), X, y, sample_weight=weights_for(X))


@pytest.mark.parametrize(("name", "cuts"), [("multiclass", (0.1, 0.1, 0.6)), ("quantiles", (0.5,))])
def test_vector_leaves(client, name, cuts):
    model, X, y = problem(name, 600, multi_strategy="multi_output_tree", subsample=0.8)
    weights = weights_for(X) * (1 + 50 * (np.arange(len(X)) == 3))  # one worker has the largest
    assert_same_fit(client, model, X, y, cuts, sample_weight=weights, eval_set=[(X, y)])


def test_an_outlier_widens_every_workers_sums(client):
    model, X, y = problem("squared_error", 1000, min_samples_leaf=1)
    y[3] = 1e9
    assert_same_fit(client, model, X, y)


def test_pilot_fits_copies_and_rare_values(client, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.binning.fitting.SAMPLE_ROWS", 300)
    rng = np.random.default_rng(0)
    store, x, flag = rng.integers(70, size=1200), rng.normal(size=1200), np.arange(1200) % 250 == 0
    X, y = np.c_[store, x, flag], rng.normal(size=70)[store] * x + 1000 * flag
    model = GBDTRegressor(n_estimators=3, early_stopping=True, categorical_features=[0])
    together = assert_same_fit(client, model, np.r_[X, X], np.r_[y, y])
    assert together.chosen_params_["max_features"] is None
    assert together._fit.model.derived


def test_the_defaults_on_a_frame_with_target_encodings(client):
    X, y = frame(1500)
    model = GBDTRegressor(learning_rate=0.7, cv=2, n_iter_no_change=2)
    together = assert_same_fit(client, model, X, y, groups=np.arange(len(y)) // 3)
    assert together._fit.model.derived
    assert together.chosen_params_["blend"]
    assert list(together.feature_names_in_) == list(X)


def test_derived_features(client, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.training.learners.inputs.SAMPLE_ROWS", 500)
    (X, y), settings = derivable(), {"n_estimators": 3, "derived_features": FAMILIES}
    model = assert_same_fit(client, GBDTRegressor(**settings, early_stopping=True), X, y)
    assert_array_equal(model.predict(spread(client, X)).compute(), model.predict(X))
    ranker = GBDTRanker(**settings, early_stopping=True)
    assert_same_fit(client, ranker, X, np.digitize(y, [0, 1]), qid=np.arange(len(y)) % 40)


def test_a_class_that_one_worker_has_alone(client):
    model, X, _ = problem("multiclass", 500, class_weight="balanced", early_stopping=True)
    y = np.where(np.arange(500) < 30, "rare", np.where(X[:, 0] > 0, "high", "low"))
    assert list(assert_same_fit(client, model, X, y).classes_) == ["high", "low", "rare"]


@pytest.mark.parametrize("order", ["consecutive", "scattered", "one query"])
@pytest.mark.parametrize("loss", ["lambdarank", "ranknet"])
def test_queries_that_span_partitions(client, loss, order):
    rng = np.random.default_rng(0)
    X, signal = frame(500)
    qid = {
        "consecutive": np.arange(500) // 23,
        "scattered": rng.integers(20, size=500),
        "one query": np.zeros(500),
    }[order]
    y, position = np.digitize(signal, [0, 1, 2]), rng.integers(5, size=500)
    model = GBDTRanker(loss=loss, n_estimators=4, subsample=0.8, target_encoding=True)
    model.set_params(early_stopping=order != "one query")
    assert_same_fit(client, model, X, y, qid=qid, position=position)


def test_validation_sets_with_every_kind_of_metric(client):
    def mean_probability(y, predicted, weights):
        return predicted.mean()

    (X, y), (X_valid, y_valid) = frame(800), frame(300, seed=1)
    model = GBDTClassifier(n_estimators=40, learning_rate=0.8, n_iter_no_change=2)
    model.set_params(early_stopping=True, eval_metric=["loss", "auc", mean_probability])
    alone = clone(model).fit(X, y > 0, eval_set=[(X_valid, y_valid > 0)] * 2)
    sets = [(X_valid, y_valid > 0), (spread(client, X_valid), da.from_array(y_valid > 0, 70))]
    together = model.fit(spread(client, X), y > 0, eval_set=sets)
    assert together.history_ == alone.history_
    assert together.n_iter_ == alone.n_iter_ < 40


def test_a_split_that_leaves_a_worker_no_rows(client):
    model, X, y = problem("huber", 400, early_stopping=True, cv=TimeSeriesSplit(2))
    assert_same_fit(client, model, X, y, cuts=(0.3, 0.9), offset=X[:, 1])


def test_unseeded_choices_are_made_once(client):
    model, X, y = problem("binary", 400, subsample=0.5, random_state=None, early_stopping=True)
    model.set_params(cv=ShuffleSplit(2)).fit(spread(client, X), y)
    assert model.score(X, y) > 0.6


def test_a_warm_start_on_other_rows(client):
    (X, y), (more, more_y) = frame(600), frame(500, seed=1)
    alone = GBDTRegressor(n_estimators=3, warm_start=True, target_encoding=True).fit(X, y)
    together = clone(alone).fit(spread(client, X), y)
    weights = np.arange(500) % 3
    alone.set_params(n_estimators=6).fit(more, more_y, weights)
    together.set_params(n_estimators=6).fit(spread(client, more), more_y, weights)
    assert saved_bytes(together) == saved_bytes(alone)


def test_labels_follow_their_rows_through_a_shuffle(client):
    table = pd.DataFrame({"x": np.arange(600.0), "key": np.arange(600) * 7 % 13})
    table = dd.from_pandas(table.assign(price=table["x"]), 6).shuffle("key")
    model = GBDTRegressor(n_estimators=30, learning_rate=0.5).fit(table[["x"]], table["price"])
    assert model.score(table[["x"]].compute().sort_values("x"), np.arange(600.0)) > 0.99
    assert model.target_name_ == "price"


def test_chunked_columns_and_labels_chunked_otherwise(client):
    model, X, y = problem("multiclass", 400)
    weights = weights_for(X)
    together = clone(model).fit(da.from_array(X, (90, 3)), da.from_array(y, 33), pd.Series(weights))
    assert saved_bytes(together) == saved_bytes(model.fit(X, y, weights))


def test_callbacks_run_on_the_client(client):
    seen = []

    def watch(progress):
        seen.append((progress.iteration, progress.snapshot().predict(X)))
        return progress.iteration == 3

    model, X, y = problem("squared_error", callbacks=[watch])
    model.fit(spread(client, X), y)
    assert [iteration for iteration, _ in seen] == [1, 2, 3]
    np.testing.assert_array_equal([own for _, own in seen], list(model.staged_predict(X)))


@pytest.mark.parametrize("name", ["squared_error", "multiclass", "quantiles"])
def test_predictions_are_lazy_and_equal(client, name):
    model, X, y = problem(name)
    model.fit(X, y)
    for lazy in spread(client, X), da.from_array(X, (70, 3)), spread(client, pd.DataFrame(X)):
        assert isinstance(model.predict(lazy), da.Array)
        np.testing.assert_array_equal(model.predict(lazy).compute(), model.predict(X))
        np.testing.assert_array_equal(outputs(model, lazy).compute(), outputs(model, X))
    assert model.score(lazy, da.from_array(y, 50)) == model.score(X, y)


@pytest.mark.parametrize("kind", ["classes", "ranker", "survival"])
def test_a_score_is_found_on_the_workers(client, kind, monkeypatch):
    (X, y), labels = censored(400), {"sample_weight": 1 + np.arange(400) % 20 % 3}
    model = GBDTSurvival()
    if kind == "classes":
        model, y = GBDTClassifier(), np.where(y[:, 0] > np.median(y[:, 0]), "late", "early")
    elif kind == "ranker":
        model, y, labels["qid"] = GBDTRanker(), y[:, 0].clip(max=4) // 1, np.arange(400) % 20
    wanted = model.set_params(n_estimators=2).fit(X, y, **labels).score(X, y, **labels)
    monkeypatch.delattr(da.Array, "__array__")  # which would bring one to the client
    assert model.score(spread(client, X), da.from_array(y, 90), **labels) == wanted


def test_predicting_with_an_offset_and_with_text_classes(client):
    X, y = frame(300)
    model = GBDTClassifier(n_estimators=3).fit(X, np.where(y > 0, "up", "down"), offset=y / 9)
    for offset in y, da.from_array(y, 41), dd.from_pandas(pd.Series(y), 4):
        predicted = model.predict(spread(client, X), offset).compute()
        np.testing.assert_array_equal(predicted, model.predict(X, y))
    shorter = model.predict_raw(spread(client, X), offset=0, n_rounds=2).compute()
    np.testing.assert_array_equal(shorter, model.predict_raw(X, offset=0, n_rounds=2))
    with pytest.raises(ValueError, match="X has 300 rows"):
        model.predict(spread(client, X), y[1:])
    with pytest.raises(ValueError, match="needs one to predict"):
        model.predict(spread(client, X)).compute()


def test_validation_rows_may_come_as_x_val(client):
    model, X, y = problem("squared_error", handle_unknown="error")
    together = clone(model).fit(spread(client, X[:200]), y[:200], X_val=X[200:], y_val=y[200:])
    alone = model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    assert saved_bytes(together) == saved_bytes(alone)


def test_a_fault_on_one_worker_is_the_error_and_the_cluster_carries_on(client):
    X, y = frame(300)
    bad = X.astype({"size": object})
    bad.at[290, "size"] = [1]
    model = GBDTRegressor(n_estimators=2)
    with (
        dask.config.set({"dataframe.convert-string": False}),
        pytest.raises(TypeError, match="Column 'size' holds a list"),
    ):
        model.fit(spread(client, bad), y)
    with pytest.raises(ValueError, match="X has 300 rows"):
        model.fit(spread(client, X), y[1:])
    with pytest.raises(ValueError, match="X has 300 rows, and y has 299"):
        model.fit(spread(client, X), da.from_array(y[1:], 70))
    with pytest.raises(ValueError, match="but a row has nan"):
        model.fit(spread(client, X), np.r_[y[1:], np.nan])
    with pytest.raises(ValueError, match="no rows"):
        model.fit(spread(client, X.iloc[:0]), y[:0])
    with pytest.raises(ZeroDivisionError):
        model.fit(spread(client, X).map_partitions(lambda _: 1 / 0, meta=X.iloc[:0]), y)
    with pytest.raises(ZeroDivisionError):
        clone(model).set_params(callbacks=[lambda _: 1 / 0]).fit(spread(client, X), y)
    assert not hasattr(model, "n_iter_")
    assert_same_fit(client, model, X, y)
    assert not working._channels


def test_workers_heed_one_value_of_a_metric_that_is_random(client):
    def unsteady(y, predicted, weights):
        return np.random.default_rng().random()

    model, X, y = problem("squared_error", n_estimators=8, eval_metric=unsteady)
    model.set_params(early_stopping=True, n_iter_no_change=2)
    assert model.fit(spread(client, X), y).n_iter_ >= 1


def test_cards_give_the_cpus_model(client, gpu):
    model, X, y = problem("absolute_error", gpu.size(1500, 50_000), levels=9, device="cuda")
    model.set_params(n_estimators=2, max_leaf_nodes=6, min_samples_leaf=4, subsample=0.8)
    model.set_params(categorical_features=[1], early_stopping=True, cv=TimeSeriesSplit(2))
    assert assert_same_fit(client, model, X, y, cuts=(0.3, 0.9)).device_ == "cuda:0"


@pytest.mark.parametrize("room", ["for all", "for one"])
def test_cards_divide_the_features_of_a_batch_of_trees(client, gpu, monkeypatch, room):
    if room == "for one":
        monkeypatch.setattr("gbdt_gpu.backends.memory.POOL_BYTES", 1)
    model, X, y = problem("multiclass", gpu.size(200, 50_000), 11, levels=5, device="cuda")
    model.set_params(n_estimators=1, max_leaf_nodes=4, min_samples_leaf=4, categorical_features=[1])
    assert_same_fit(client, model, X[:, ::-1], y, cuts=(0.4,))


def test_cards_share_their_vector_leaves(client, gpu):
    model, X, y = problem("multiclass", gpu.size(300, 50_000), levels=9, device="cuda")
    model.set_params(multi_strategy="multi_output_tree", n_estimators=1, max_leaf_nodes=4)
    assert_same_fit(client, model, X, y, cuts=(0.4,))


def test_every_worker_takes_the_cpu_if_one_gpu_runs_out_of_memory(client, gpu, monkeypatch):
    from gbdt_gpu.backends.cuda.backend import CudaBackend

    def grower(backend, inputs, partition, make=CudaBackend.grower):
        if partition.communicator.rank == 1:
            raise OutOfDeviceMemory("GPU 0 ran out of memory")
        return make(backend, inputs, partition)

    monkeypatch.setattr(CudaBackend, "grower", grower)
    monkeypatch.setattr("gbdt_gpu.backends.GPU_WORK_PER_THREAD", 0)
    model, X, y = problem("binary", n_estimators=2, device="auto")
    with pytest.warns(UserWarning, match="ran out of GPU memory"):
        assert assert_same_fit(client, model, X, y).device_ == "cpu"
    with pytest.raises(MemoryError, match="GPU 0 ran out"):
        model.set_params(device="cuda").fit(spread(client, X), y)
