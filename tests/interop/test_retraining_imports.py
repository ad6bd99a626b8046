"""Warm starts of imported models, and exports of models that have several stages."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gbdt_gpu import GBDTRegressor, import_model, load

lgb, xgb = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
LGB = {"n_estimators": 5, "num_leaves": 4, "n_jobs": 1, "verbose": -1}
XGB = {"n_estimators": 5, "max_depth": 2, "n_jobs": 1}


def retrained(theirs, X, y, tmp_path, **options):
    """Go on from their model, and check that its trees are as they were."""
    model = import_model(theirs, **options)
    before = model.predict(X)
    model.set_params(warm_start=True, n_estimators=80).fit(X, y).save(tmp_path / "model")
    assert_array_equal(list(model.staged_predict(X))[4], before)
    assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    return model


@pytest.mark.parametrize("theirs", [lgb.LGBMRegressor(**LGB), xgb.XGBRegressor(**XGB)])
def test_a_column_that_it_never_used_is_learned(theirs, tmp_path):
    X = np.random.default_rng(0).random((1000, 2))
    assert retrained(theirs.fit(X, X[:, 0]), X, X.sum(1), tmp_path).score(X, X.sum(1)) > 0.99


@pytest.mark.parametrize(
    "theirs",
    [
        lgb.LGBMRegressor(**LGB, objective="cross_entropy"),
        xgb.XGBRegressor(**XGB, objective="reg:logistic"),
    ],
)
def test_a_model_of_shares_goes_on_under_cross_entropy(theirs, tmp_path):
    X = np.random.default_rng(0).random((1000, 2))
    model = retrained(theirs.fit(X, X[:, 0]), X, X.mean(1), tmp_path)
    assert (model.loss, model.score(X, X.mean(1)) > 0.99) == ("cross_entropy", True)


def test_a_pairwise_ranker_keeps_its_loss():
    X, qid = np.random.default_rng(0).random((100, 2)), np.arange(100) // 10
    theirs = xgb.XGBRanker(**XGB, objective="rank:pairwise").fit(X, X[:, 0] > 0.5, qid=qid)
    assert import_model(theirs).loss == "ranknet"


def shops(names):
    rng = np.random.default_rng(0)
    shop = pd.Categorical(rng.choice(list(names), 1000))
    X = pd.DataFrame({"floor area": rng.random(1000), "shop": shop, "till": shop[::-1]})
    return X, X["floor area"] + 3.0 * shop.codes


@pytest.mark.parametrize(
    "theirs", [lgb.LGBMRegressor(**LGB), xgb.XGBRegressor(**XGB, enable_categorical=True)]
)
def test_new_categories_are_learned(theirs, tmp_path):
    X, y = shops("abcde")
    y += 5 * (X.till == "e")
    assert retrained(theirs.fit(*shops("abc")), X, y, tmp_path).score(X, y) > 0.99


def test_new_codes_are_learned(tmp_path):
    codes = np.random.default_rng(0).integers(4, size=(1000, 1)) * 1.0
    theirs = lgb.LGBMRegressor(**LGB).fit(codes, codes[:, 0], categorical_feature=[0])
    X = np.where(codes < 2, codes, 5000 + codes)
    y = np.sin(3 * codes[:, 0])
    assert retrained(theirs, X, y, tmp_path).score(X, y) > 0.99


def test_an_absent_entry_stays_missing(tmp_path):
    rng = np.random.default_rng(0)
    dense = rng.random((2000, 30)) * (rng.random((2000, 30)) < 0.04)
    X, y = sp.csr_matrix(dense), (dense[:, :6] > 0).sum(axis=1)
    theirs = xgb.XGBRegressor(**XGB).fit(X, dense[:, 0])
    assert retrained(theirs, X, y, tmp_path).score(X, y) > 0.98


@pytest.fixture(scope="module")
def staged():
    """A model with more thresholds, and more kinds of category, than a feature has bins."""
    model = GBDTRegressor(warm_start=True, min_samples_leaf=2, learning_rate=0.3)
    for number in range(3):
        rng = np.random.default_rng(number)
        shop = rng.integers(200, size=3000) + 150 * number
        X = pd.DataFrame({"x": rng.random(3000), "shop": [f"s{each}" for each in shop]})
        model.set_params(n_estimators=30 * number + 30).fit(X, np.sin(shop) + np.sin(90 * X.x))
    assert {type(each).__name__ for each in model._fit.model.derived} == {
        "ColumnCopy",
        "CategoryLookup",
    }
    return model, X.assign(shop=[f"s{each % 600}" for each in range(3000)])


def test_stages_export_to_lightgbm(staged, tmp_path):
    model, X = staged
    model.to_lightgbm(tmp_path / "model.txt")
    got = lgb.Booster(model_file=tmp_path / "model.txt").predict(X.astype({"shop": "category"}))
    assert_allclose(got, model.predict(X), atol=1e-12)


def test_stages_export_to_onnx(staged, tmp_path):
    model, X = staged
    model.to_onnx(tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    got = session.run(None, {"x": X.x.to_numpy(), "shop": X.shop.to_numpy(object)})[0]
    assert_allclose(got.ravel(), model.predict(X), atol=1e-9)


def test_stages_are_shown_in_the_users_columns(staged):
    model, X = staged
    splits = model.trees_to_dataframe().dropna(subset="column")
    assert set(splits.column) == {"x", "shop"}
    assert splits.categories.notna().equals(splits.column == "shop")
    last = splits[splits.column == "shop"].categories.iloc[-1]
    assert set(last) <= set(X.shop)
