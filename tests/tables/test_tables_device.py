"""Device arrays and tensors, with NumPy standing in for the GPU."""

import contextlib
import sys
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu.tables import Column, Schema, as_source, learn_table, read_table


class OnDevice(np.ndarray):
    device = SimpleNamespace(id=1)

    def get(self):
        return np.array(self)


class Foreign:
    """Another library's array, known only by its interface."""

    __cuda_array_interface__ = MappingProxyType({"data": (0, False)})

    def __init__(self, array):
        self.array = array


class Tensor(Foreign):
    device = SimpleNamespace(index=1)

    def __init__(self, array, is_cuda):
        self.array, self.dtype, self.is_cuda = array, array.dtype, is_cuda

    def detach(self):
        return self

    cpu = detach

    def numpy(self):
        return self.array


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    def asarray(array):
        return getattr(array, "array", array).view(OnDevice)

    def where(*arguments):
        return asarray(np.where(*arguments))

    cupy = SimpleNamespace(asarray=asarray, where=where, searchsorted=np.searchsorted)
    cupy.ndarray, cupy.cuda = OnDevice, SimpleNamespace(Device=contextlib.nullcontext)
    torch = SimpleNamespace(Tensor=Tensor, bfloat16=None, from_dlpack=lambda a: Tensor(a, True))
    card = SimpleNamespace(in_use=contextlib.nullcontext)
    monkeypatch.setitem(
        sys.modules,
        "gbdt_kernels.cuda.device",
        SimpleNamespace(Device=lambda _: card, selected=contextlib.nullcontext),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "torch", torch)


def blocks(table, rows):
    return [block for _, block in table.blocks(rows, slice(0, len(table.schema.columns)))]


@pytest.mark.parametrize(("dtype", "base"), [("f4", 0), ("i2", -3), ("u1", 0), ("i8", 2**62)])
@pytest.mark.parametrize("rows", [slice(3, 40), np.array([1, 7, 30])])
def test_device_arrays_read_as_host_arrays_do(dtype, base, rows):
    X = (np.random.default_rng(0).integers(0, 9, (40, 4)) + base).astype(dtype)
    counted = np.arange(6)  # leaves some categories unseen
    host = learn_table(as_source(X), [1], counted)
    device = learn_table(as_source(Foreign(X)), [1], counted)
    assert (device.schema, device.device, host.device) == (host.schema, 1, None)
    for table in (device, read_table(as_source(Foreign(X)), host.schema)):
        assert {type(block) for block in blocks(table, rows)} == {OnDevice}
        assert_array_equal(np.hstack(blocks(table, rows)), np.hstack(blocks(host, rows)))


def test_tensors_are_read_in_place_and_results_match_them():
    X = np.ones((5, 2), np.float32)
    for is_cuda, result_type in ((True, Tensor), (False, np.ndarray)):
        table = learn_table(as_source(Tensor(X, is_cuda)))
        assert np.shares_memory(blocks(table, slice(0, 5))[0], X)
        assert type(table.like_input(np.zeros(5))) is result_type


def test_a_closed_column_refuses_an_unseen_category():
    schema = Schema((Column(None, "category", (3, 5), is_closed=True),))

    def read(*values):
        table = read_table(as_source(Foreign(np.array([values]).T)), schema)
        return next(table.blocks(slice(None), slice(0, 1)))[1].ravel()

    assert_array_equal(read(5, np.nan, 3), [1, np.nan, 0])
    with pytest.raises(ValueError, match="Column 0 holds the category 4"):
        read(5, 4)
