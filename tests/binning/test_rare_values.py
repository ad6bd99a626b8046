"""Rare flags and codes get bins of their own."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from gbdt_gpu import Dataset, GBDTRegressor

ROWS = 20_000


def bins_of(X, values, column=0):
    edges = Dataset(X).bins.bin_mapper.edges_of(column)
    assert len(edges) < 255
    assert (np.diff(edges) > 0).all()
    return np.searchsorted(edges, values)


@pytest.mark.parametrize(
    ("draw", "code", "count"),
    [
        (lambda rng: rng.normal(size=ROWS), 9999, 20),
        (lambda rng: rng.normal(size=ROWS), -999, 1),
        (lambda rng: rng.normal(size=ROWS), 9999, 80),
        (lambda rng: rng.normal(size=ROWS), np.inf, 3),
        (lambda rng: rng.normal(size=ROWS), 0, 20),
        (lambda rng: rng.uniform(18, 90, ROWS), 99, 5),
        (lambda rng: rng.integers(0, 500, ROWS) * 1.0, 999, 20),
        (lambda rng: rng.integers(0, 1000, ROWS) * 1.0, -1, 20),
    ],
)
def test_a_code_shares_no_bin_with_measurements(draw, code, count):
    column = draw(np.random.default_rng(0))
    column[:count] = code
    bins = bins_of(column[:, None], column)
    assert bins[0] not in bins[count:]


def test_a_code_is_learned_and_its_neighbours_are_left_alone():
    X = np.random.default_rng(0).normal(size=(ROWS, 2))
    X[:20, 1] = 9999
    model = GBDTRegressor(n_estimators=60).fit(X, X[:, 0] + 50 * (X[:, 1] == 9999))
    np.testing.assert_allclose(model.predict([[0, 9999], [0, 3.0]]), [50, 0], atol=1)


def test_plain_measurements_keep_bins_of_equal_size():
    column = np.random.default_rng(0).normal(size=255 * 40)
    assert set(np.bincount(bins_of(column[:, None], column))) == {40}


@pytest.fixture
def tall(monkeypatch):
    """A table of which the sample has one row in a hundred. Each rare value is in one row."""
    monkeypatch.setattr("gbdt_gpu.binning.fitting.SAMPLE_ROWS", ROWS // 100)
    monkeypatch.setattr("gbdt_gpu.binning.levels.ROWS_AT_ONCE", 3000)
    rng = np.random.default_rng(0)
    X = np.zeros((ROWS, 120))
    X[7, 0] = 1
    X[:, 1] = rng.choice([0, 2, 10], ROWS)
    X[11:15, 1] = 1, 5, -3, np.nan
    X[:, 2] = rng.normal(size=ROWS)
    X[17, 2] = 9999
    X[::9, 3], X[::7, 4] = 5 + rng.random(len(X[::9])), -rng.random(len(X[::7]))
    X[:, 5] = np.nan
    X[100:354, 6], X[100:355, 7] = np.arange(1, 255), np.arange(1, 256)
    return X


def test_values_that_the_sample_misses_get_their_own_bins(tall):
    assert bins_of(tall, [0, 1]).tolist() == [0, 1]
    assert bins_of(tall, [-3, 0, 1, 2, 5, 10], 1).tolist() == [0, 1, 2, 3, 4, 5]
    bins = bins_of(tall, tall[:, 2], 2)
    assert np.count_nonzero(bins == bins[17]) == 1
    assert bins_of(tall, np.arange(255), 6).tolist() == list(range(255))


@pytest.mark.parametrize("weighted", [False, True])
def test_every_container_gives_those_bins(tall, weighted):
    weights = (np.arange(ROWS) != 12) * 1.0 if weighted else np.ones(ROWS)
    expected = Dataset(tall[weights > 0]).bins.bin_mapper
    parts = zip(np.array_split(tall, 7), np.array_split(weights, 7), strict=True)
    sparse = Dataset(csr_array(tall), sample_weight=weights)
    assert sparse.store.is_sparse
    for data in (
        sparse,
        Dataset(tall, sample_weight=weights, n_jobs=2),
        Dataset({str(j): column for j, column in enumerate(tall.T)}, sample_weight=weights),
        Dataset.from_batches([(X, w, {"sample_weight": w}) for X, w in parts]),
    ):
        assert data.bins.bin_mapper == expected


def test_a_table_on_a_gpu_gives_those_bins(gpu, tall, monkeypatch):
    import cupy

    monkeypatch.setattr("gbdt_gpu.binning.levels.ROWS_AT_ONCE", 10)
    X = np.ascontiguousarray(tall[:1000, :8])
    assert Dataset(cupy.asarray(X)).bins.bin_mapper == Dataset(X, device="cpu").bins.bin_mapper
