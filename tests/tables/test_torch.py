"""Real PyTorch tensors and loaders, on the host."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbdt_gpu import Dataset
from gbdt_gpu.tables import as_source, learn_table
from support import problem, saved_bytes, weights_for

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int64", "uint8"])
def test_tensors_give_the_model_of_the_same_numbers(dtype):
    model, X, y = problem("multiclass", levels=30, categorical_features=[0])
    weights, tensor = weights_for(X), torch.tensor(X).to(getattr(torch, dtype))
    expected = saved_bytes(model.fit(X, y, weights)), model.predict_proba(X)
    assert saved_bytes(model.fit(tensor, torch.tensor(y), torch.tensor(weights))) == expected[0]
    assert_array_equal(model.predict_proba(tensor), expected[1])
    assert_array_equal(model.predict_proba(tensor[:1]), expected[1][:1])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_labels_may_have_any_float_type_and_need_gradients(dtype):
    model, X, y = problem("poisson")
    offset = np.arange(len(y)) % 4 / 8
    tensors = [
        torch.tensor(each, dtype=getattr(torch, dtype), requires_grad=True) for each in (y, offset)
    ]
    expected = saved_bytes(model.fit(X, y, offset=offset))
    model.fit(torch.tensor(X, requires_grad=True), tensors[0], offset=tensors[1])
    assert saved_bytes(model) == expected


def test_a_tensor_is_read_in_place_whatever_its_strides():
    tensor = torch.arange(40.0).reshape(4, 10).T[::2]
    ((_, block),) = learn_table(as_source(tensor)).blocks(slice(0, 5), slice(0, 4))
    assert np.shares_memory(block, tensor.numpy())
    assert_array_equal(block, tensor.numpy())


def test_a_data_loader_is_a_source_of_batches():
    model, X, y = problem("binary")
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
    data = Dataset.from_batches(torch.utils.data.DataLoader(rows, batch_size=64))
    assert saved_bytes(model.fit(data)) == saved_bytes(model.fit(X, y))


def test_a_loader_that_shuffles_is_refused():
    _, X, y = problem("binary")
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
    seeded = torch.Generator().manual_seed(0)
    loader = torch.utils.data.DataLoader(rows, batch_size=64, shuffle=True, generator=seeded)
    with pytest.raises(ValueError, match="same batches in the same order"):
        Dataset.from_batches(loader)
