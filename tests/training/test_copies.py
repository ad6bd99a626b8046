"""The copies of a row stay on one side of every split that the library makes."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor, cross_validate
from gbdt_gpu.dataset.hashes import bin_hashes
from gbdt_gpu.training.splits import folds, random_splits


def noise(rows=300, times=3):
    """Return the table, its classes, and the original of each row."""
    rng = np.random.default_rng(0)
    original = rng.permutation(np.arange(rows).repeat(times))
    return rng.random((rows, 6))[original], rng.integers(0, 2, rows)[original], original


@pytest.mark.parametrize("times", [2, 15, [30] * 20 + [1] * 280], ids=["2", "15", "upsampled"])
def test_no_split_parts_them(times):
    X, y, original = noise(times=times)
    data = Dataset(X, y)
    splits = [*random_splits(data, y, 0.2, 0, 5), *folds(data, y, 4), *folds(data, None, 3)]
    assert len(splits) == 12
    for kept, held in splits:
        assert len(kept) + len(held) == len(y)
        assert not set(original[kept]) & set(original[held])
        assert set(y[held]) == {0, 1}


def test_copies_of_a_query_stay_together_too():
    X, y, _ = noise(times=1)
    data = Dataset(np.tile(X, (2, 1)), np.tile(y, 2), qid=np.arange(600) // 10)
    for kept, held in [*random_splits(data, None, 0.2, 0, 5), *folds(data, None, 4)]:
        assert not set(kept % 300) & set(held % 300)


@pytest.mark.filterwarnings("error")
def test_noise_scores_as_noise():
    X, y, _ = noise()
    result = cross_validate(GBDTClassifier(n_estimators=20), X, y)
    assert roc_auc_score(y, result.predictions[:, 1]) < 0.6
    fresh = np.random.default_rng(1).random((500, 6))
    assert GBDTClassifier().fit(X, y).predict_proba(fresh)[:, 1].std() < 0.1


def test_a_copy_does_not_leak_its_target_into_an_encoding():
    X, y, original = noise()
    model = GBDTRegressor(n_estimators=2, target_encoding=True)
    assert not model.fit({"x": X[:, 0], "id": original.astype(str)}, y)._fit.model.derived


def test_a_table_of_a_few_common_values_is_split_by_row():
    y = np.random.default_rng(0).normal(size=400)
    ((_, held),) = random_splits(Dataset(np.arange(400)[:, None] % 3, y), None, 0.2, 0, 1)
    assert len(held) == 80


@pytest.mark.parametrize(
    "product",
    [np.arange(600) % 60, np.random.default_rng(0).zipf(1.5, 600) % 60],
    ids=["even", "skewed"],
)
def test_a_price_for_each_product_is_learned(product):
    X, y = {"product": product.astype(str)}, np.sin(product)
    assert GBDTRegressor(learning_rate=0.3).fit(X, y).score(X, y) > 0.9


def test_rows_drawn_again_and_again_are_split_by_row():
    X, y, _ = noise(rows=50, times=1)
    drawn = np.random.default_rng(0).integers(0, 50, 1500)
    ((kept, held),) = random_splits(Dataset(X[drawn], y[drawn]), None, 0.2, 0, 1)
    assert set(drawn[held]) <= set(drawn[kept])


def test_sparse_and_dense_rows_hash_alike():
    X = np.random.default_rng(0).normal(size=(500, 40))
    X[abs(X) < 2.2] = 0
    sparse = Dataset(csr_array(X))
    assert sparse.store.is_sparse
    np.testing.assert_array_equal(bin_hashes(sparse), bin_hashes(Dataset(X)))
