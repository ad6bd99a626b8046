"""The steps of a fit: each is taken once, and none changes what it is given."""

import pickle
from collections import Counter

from gbdt_gpu import Dataset, GBDTClassifier
from gbdt_gpu.backends.base import Backend
from gbdt_gpu.losses.classification import BinaryLogLoss
from gbdt_gpu.model.tasks import Classification
from gbdt_gpu.training.splits import MOST_SPLITS
from support import table, weights_for


def test_a_default_fit_sets_up_once_and_builds_a_loss_for_each_fold(monkeypatch):
    calls = Counter()

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*arguments):
            calls[owner] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(Backend, "__init__")
    count(Classification, "encode")
    count(BinaryLogLoss, "__init__")
    X, y = table(400, kind="binary", levels=30)  # too few rows for a pilot fit
    model = GBDTClassifier(learning_rate=1.0, categorical_features=[0], effort="fast")
    model.set_params(derived_features=[], target_encoding=False)  # which have host backends
    model.fit(X, y, weights_for(X))
    assert calls == {Backend: 1, Classification: 1, BinaryLogLoss: 1 + MOST_SPLITS}


def test_a_fit_leaves_its_dataset_as_it_was():
    X, y = table(kind="classes", levels=30)
    data = Dataset(X, y + 5, sample_weight=weights_for(X) // 1, categorical_features=[0])
    model = GBDTClassifier(learning_rate=1.0)
    model.fit(data, eval_set=[data])  # tables cache what they work out
    before = pickle.dumps(data)
    model.set_params(class_weight="balanced").fit(data)
    assert pickle.dumps(data) == before
    assert set(data.y) == {5, 6, 7}
