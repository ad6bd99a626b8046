"""A pickle holds the model file's bytes, names only public classes, and loses nothing."""

import copy
import enum
import io
import pickle
import uuid

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

import gbdt_gpu
from gbdt_gpu import Checkpoint, GBDTClassifier, GBDTRanker, GBDTRegressor, RankNet
from support import outputs, problem, saved_bytes, table


class Grade(enum.IntEnum):
    LOW = 0
    HIGH = 1


class OwnRegressor(GBDTRegressor):
    pass


def squared_error(y, score):
    return score - y, np.ones_like(score)


def round_trip(model):
    """The model unpickled, and the names of this package that its pickle holds."""
    named = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("gbdt_"):
                named.add(f"{module}.{name}")
            return super().find_class(module, name)

    return Unpickler(io.BytesIO(pickle.dumps(model))).load(), named


@pytest.mark.parametrize("name", ["lognormal", "quantiles", "multiclass", "multilabel"])
def test_a_pickle_names_one_class_and_keeps_the_model(name):
    model, X, y = problem(name, levels=20, categorical_features=[0], target_encoding=True)
    back, named = round_trip(model.fit(X, y, eval_set=[(X, y)]))
    assert named == {f"gbdt_gpu.{type(model).__name__}"}
    assert vars(back).keys() == vars(model).keys()
    assert saved_bytes(back) == saved_bytes(copy.deepcopy(model)) == saved_bytes(model)
    assert_array_equal(outputs(back, X), outputs(model, X))


@pytest.mark.parametrize("ranker", [GBDTRanker(n_estimators=3), RankNet(epochs=1)])
def test_the_rankers(ranker):
    X, y = table(kind="classes", levels=5)
    ranker.set_params(categorical_features=[0]).fit(X, y, np.arange(len(y)) // 10)
    back, named = round_trip(ranker)
    assert named == {f"gbdt_gpu.{type(ranker).__name__}"}
    assert back.schema_ == ranker.schema_
    assert_array_equal(back.predict(X), ranker.predict(X))


def test_what_a_file_cannot_hold_survives_and_a_warm_start_goes_on(tmp_path):
    path = tmp_path / "checkpoint.gbdt"
    options = {"loss": squared_error, "cv": KFold(3), "callbacks": [Checkpoint(path, every=6)]}
    model, X, y = problem("squared_error", n_estimators=3, n_jobs=1, warm_start=True, **options)
    model.fit(X, y).metadata_["run"] = run = uuid.uuid4()
    back, named = round_trip(model)
    assert named == {"gbdt_gpu.GBDTRegressor", "gbdt_gpu.Checkpoint"}
    assert (back.metadata_.pop("run"), back.cv.n_splits, back.n_jobs) == (run, 3, 1)
    back.set_params(n_estimators=6).fit(X, y)
    assert gbdt_gpu.load(path).n_iter_ == 6
    assert_array_equal(back.predict(X), clone(back).fit(X, y).predict(X))


@pytest.mark.parametrize("classes", [list(Grade), [uuid.UUID(int=1), uuid.UUID(int=2)]])
def test_classes_keep_their_type(classes):
    X, y = table(kind="binary")
    model = GBDTClassifier(n_estimators=2).fit(X, np.array(classes, object)[y])
    back = round_trip(model)[0]
    assert list(map(repr, back.predict(X))) == list(map(repr, model.predict(X)))


def test_an_unfitted_estimator_and_a_subclass():
    back = round_trip(GBDTClassifier(max_depth=3))[0]
    assert vars(back) == vars(GBDTClassifier(max_depth=3))
    X, y = table()
    assert type(round_trip(OwnRegressor(n_estimators=2).fit(X, y))[0]) is OwnRegressor


def test_a_shallow_copy_shares_the_fit():
    model, X, y = problem("binary")
    assert copy.copy(model.fit(X, y))._fit is model._fit
