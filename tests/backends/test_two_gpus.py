"""Work on one GPU needs no other, and survives pickling."""

import pickle
import sys
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from emulator.machine import CudaError
from gbdt_gpu import Dataset
from support import problem, saved_bytes

MODEL, X, Y = problem("binary", 200, levels=6, n_estimators=1, max_leaf_nodes=3, device="auto")


@pytest.fixture
def cupy(machine):
    import cupy

    machine.count = 2
    return cupy


def on_cpu(**parameters):
    return clone(MODEL).set_params(device="cpu", **parameters).fit(X, Y)


@pytest.mark.parametrize("status", [2, 46], ids=["full", "exclusive"])
def test_the_second_gpu_does_not_start_the_first(cupy, new_machine, monkeypatch, status):
    monkeypatch.setattr("gbdt_gpu.backends.base.CELLS_PER_TILE", 200)  # so threads upload
    new_machine.refusals[0] = CudaError(status, "refused")
    model = clone(MODEL).set_params(device="cuda:1", n_jobs=2).fit(X, Y)
    assert saved_bytes(model) == saved_bytes(on_cpu())
    assert_array_equal(model.shap_values(X), on_cpu().shap_values(X))
    assert new_machine.started == {1}


def test_a_thread_keeps_the_gpu_that_it_was_using(cupy, machine):
    cupy.empty(1)
    clone(MODEL).set_params(device="cuda:1").fit(X, Y)
    assert machine.current == 0


def test_another_librarys_array_is_read_where_it_lies(cupy):
    with cupy.cuda.Device(1):
        array = cupy.asarray(X)
    foreign = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    model = clone(MODEL).fit(foreign, Y)
    predicted = model.predict_proba(foreign)
    assert (model.device_, predicted.device.id) == ("cuda:1", 1)
    assert_array_equal(predicted.get(), on_cpu().predict_proba(X))


@pytest.mark.parametrize("source", ["host", "gpu"])
def test_a_pickled_dataset_returns_to_its_gpu(cupy, source):
    with cupy.cuda.Device(1):
        table = X if source == "host" else cupy.asarray(X)
    data = Dataset(table, Y, categorical_features=[1], device="cuda:1")
    data = pickle.loads(pickle.dumps(data))
    model, other = clone(MODEL).set_params(categorical_features=[1]).fit(data), on_cpu(max_bins=3)
    assert model.device_ == data.device == "cuda:1"
    assert saved_bytes(model) == saved_bytes(on_cpu(categorical_features=[1]))
    assert_array_equal(other.predict_proba(data[5:]), other.predict_proba(X[5:]))  # binned anew


def test_a_pickled_dataset_opens_without_its_gpu(cupy, machine, monkeypatch):
    pickled = pickle.dumps(Dataset(cupy.asarray(X), Y, device="cuda:1"))
    machine.count = 1
    with pytest.warns(UserWarning, match="no GPU 1"):
        assert pickle.loads(pickled).device == "cpu"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", None)
        assert saved_bytes(clone(MODEL).fit(pickle.loads(pickled))) == saved_bytes(on_cpu())
