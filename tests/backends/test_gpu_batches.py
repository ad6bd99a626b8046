"""A GPU grows a batch of trees with the launches of one, and each model is the CPU's."""

from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
from scipy.sparse import csr_array

from gbdt_gpu import Dataset, GBDTRanker, GBDTSurvival, cross_validate
from gbdt_gpu.backends import open_backend
from gbdt_gpu.model.model_file import Saved, to_bytes
from gbdt_gpu.training import trainer
from support import censored, problem, saved_bytes, table

SET_UP = trainer.Trainer.__init__
SMALL = {"n_estimators": 2, "min_samples_leaf": 3, "levels": 12, "missing": 0.05}


def unlike_models(gpu):
    """Models that differ in their tables, their sizes, their losses and their kernels."""
    rows = gpu.size(150, 50_000)
    yield problem("multiclass", rows, 4, max_leaf_nodes=4, categorical_features=[1], **SMALL)
    yield problem("binary", 3 * rows, 40, max_leaf_nodes=12, splitter="random", **SMALL)
    yield problem("quantile", rows, 3, max_depth=1, subsample=0.6, l1_regularization=0.1, **SMALL)
    yield problem("huber", rows, 3, max_depth=2, **SMALL)
    yield problem("huber", rows, 3, seed=1, max_depth=3, quantile=0.1, **SMALL)
    yield problem("targets", rows, 3, max_depth=2, multi_strategy="multi_output_tree", **SMALL)
    model, X, y = problem("squared_error", rows, 30, max_leaf_nodes=3, **SMALL)
    yield model, csr_array(np.where(X > 10, X, 0)), y


class SetUp(Exception):
    pass


def trainer_for(backend, model, X, y, monkeypatch):
    """Take the trainer that a fit sets up, with its training rows as a validation set."""

    def stop(own, *arguments, **options):
        SET_UP(own, *arguments, **options)
        raise SetUp(own)

    monkeypatch.setattr(trainer.Trainer, "__init__", stop)
    monkeypatch.setattr("gbdt_gpu.training.fitting.open_backend", lambda *_: nullcontext(backend))
    with pytest.raises(SetUp) as caught:
        model.set_params(device=backend.name).fit(X, y, eval_set=[X if y is None else (X, y)])
    return caught.value.args[0]


@pytest.mark.parametrize("pool_bytes", [1 << 30, 300_000])
def test_unlike_models_grow_together(gpu, monkeypatch, pool_bytes):
    def files(device, batches):
        with open_backend(device, 1, pool_bytes) as backend:
            trainers = [trainer_for(backend, *case, monkeypatch) for case in unlike_models(gpu)]
            for part in batches(trainers):
                trainer.Batch(part).step()
            return [to_bytes(Saved("", {}, each.result(), None, {})) for each in trainers]

    alone = files("cpu", lambda trainers: [[each] for each in trainers] * 2)
    assert files("cuda:0", lambda trainers: [trainers, trainers[1:], trainers[:1]]) == alone


def one_of_a_batch(name):
    small = {"n_estimators": 2, "min_samples_leaf": 3, "max_depth": 2}
    if name == "cox":
        return GBDTSurvival(**small), *censored(100)
    if name == "ranking":
        X, y = table(100, kind="classes")
        return GBDTRanker(**small), Dataset(X, y, qid=np.arange(100) // 10, device="cpu"), None
    sampled = {"sampling_method": "gradient", "quantile": 0.999} if name == "huber" else {}
    return problem(name, 100, 3, **small, **sampled)


@pytest.mark.parametrize(
    ("name", "moves"), [("binary", (2, 2)), ("huber", (4, 6)), ("ranking", (2, 2)), ("cox", (2, 2))]
)
def test_a_batch_has_the_launches_and_copies_of_one_tree(machine, monkeypatch, name, moves):
    """The host gets the trees and the metrics, and perhaps a probe and a line search's values."""
    from emulator.arrays import DeviceArray

    def last_round(copies):
        calls = Counter()
        machine.observer = lambda kernel, counters: calls.update([kernel.name])
        with monkeypatch.context() as patch, open_backend("cuda:0", 1, 1 << 30) as backend:
            case = one_of_a_batch(name)
            batch = trainer.Batch([trainer_for(backend, *case, patch) for _ in range(copies)])
            batch.step()
            calls.clear()
            for copy in ("get", "set"):
                patch.setattr(DeviceArray, copy, counted(getattr(DeviceArray, copy), calls))
            batch.step()
        return calls

    alone = last_round(1)
    assert (alone["get"], alone["set"]) == moves
    assert last_round(5) == alone


@pytest.mark.parametrize(("room", "turns"), [(0, 3), (150 * 32, 2), (1 << 20, 1)])
def test_classes_grow_together_on_their_own_draws_of_columns(machine, monkeypatch, room, turns):
    monkeypatch.setattr("gbdt_gpu.backends.cuda.grower.TWIN_BYTES", room)
    model, X, y = problem("multiclass", 150, 6, max_depth=2, max_features_per_tree=2, **SMALL)
    expected, calls = saved_bytes(model.fit(X, y)), Counter()
    machine.observer = lambda kernel, counters: calls.update([kernel.name])
    assert saved_bytes(model.set_params(device="cuda").fit(X, y)) == expected
    assert calls["opening.fill_entries"] == turns * model.n_iter_


def counted(method, calls):
    def call(*arguments, **options):
        calls.update([method.__name__])
        return method(*arguments, **options)

    return call


def test_folds_read_the_tables_bins_through_lists_of_rows(gpu, monkeypatch):
    from gbdt_gpu.backends.cuda.backend import CudaBackend

    model, X, y = problem("binary", gpu.size(150, 50_000), max_leaf_nodes=3, **SMALL)
    model.set_params(early_stopping=True, derived_features=["projections"])
    expected = cross_validate(model.set_params(device="cpu"), X, y, cv=2)
    tables, grower = [], CudaBackend.grower

    def watched(backend, inputs, partition):
        tables.append((inputs.X_binned.table.data.ptr, len(inputs.X_binned.own)))
        return grower(backend, inputs, partition)

    monkeypatch.setattr(CudaBackend, "grower", watched)
    found = cross_validate(model.set_params(device="cuda"), X, y, cv=2)
    np.testing.assert_array_equal(found.predictions, expected.predictions)
    assert tables == [(tables[0][0], 1)] * 2
