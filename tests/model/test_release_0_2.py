"""What version 0.2.0 saved or pickled opens whole, and predicts what it did then."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from gbdt_gpu import Checkpoint, GBDTRegressor, load
from support import outputs, saved_bytes

FOLDER = Path(__file__).parents[1] / "release_0_2"
each_model = pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.gbdt")))
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def arrays(name):
    with np.load(FOLDER / f"{name}.npz") as archive:
        return dict(archive)


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def predictions(model, name):
    others = arrays("others")
    X = csr_array(others["sparse"]) if name == "sparse" else arrays("rows")
    return outputs(model, X, **{"offset": others["offset"]} if name == "offset" else {})


@each_model
def test_a_model_file_predicts_the_same(name):
    assert_array_equal(predictions(load(FOLDER / f"{name}.gbdt"), name), arrays("expected")[name])


@each_model
def test_a_pickle_predicts_the_same_and_holds_all_that_the_file_does(name):
    model = unpickled(name)
    assert_array_equal(predictions(model, name), arrays("expected")[name])
    assert saved_bytes(model) == saved_bytes(load(FOLDER / f"{name}.gbdt"))
    assert saved_bytes(pickle.loads(pickle.dumps(model))) == saved_bytes(model)


def test_a_pickle_keeps_its_callbacks():
    (checkpoint,) = unpickled("quantiles").callbacks
    assert isinstance(checkpoint, Checkpoint)
    assert checkpoint.every == 1000


def test_a_pickled_ranknet_predicts_the_same():
    expected = arrays("expected")["ranknet"]
    assert_allclose(unpickled("ranknet").predict(arrays("rows")), expected, atol=1e-5)


def test_a_pickled_dataset_trains_the_same_model():
    model = GBDTRegressor(n_estimators=3, max_leaf_nodes=6, max_bins=20, min_samples_leaf=5)
    model.fit(unpickled("dataset"))
    assert_array_equal(model.predict(arrays("rows")), arrays("expected")["dataset"])
