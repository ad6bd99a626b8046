"""A sparse matrix gives the model and the predictions of its dense form, bit for bit."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, import_model, load
from sparse_support import CATEGORICAL, SETTINGS, table
from support import outputs, saved_bytes


@pytest.fixture
def any_density(monkeypatch):
    monkeypatch.setattr("gbdt_gpu.tables.sources.MOST_DENSITY", 1)


def csr(X):
    matrix = sparse.csr_array(X)
    assert Dataset.unbinned(matrix, None).store.is_sparse
    return matrix


def assert_same_model(estimator, X, y, **options):
    """Returns the estimator, fitted on the sparse form."""
    device = estimator.device
    expected = saved_bytes(estimator.set_params(device="cpu").fit(X, y, **options))
    assert len(estimator._fit.model.forest.splits)
    assert saved_bytes(estimator.set_params(device=device).fit(csr(X), y, **options)) == expected
    return estimator


def regressor(**parameters):
    return GBDTRegressor(**{"n_estimators": 6, "learning_rate": 0.5, "device": "cpu"} | parameters)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("name", SETTINGS)
def test_every_setting_gives_the_dense_model(name, n_jobs, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.cpu.sparse_grower.ENTRIES_PER_STRIPE", 1)
    X, y = table(seed=n_jobs)
    model = assert_same_model(regressor(n_jobs=n_jobs, **SETTINGS[name]), X, y)
    for rows in (X, X[:1], X[5:12]):
        assert_array_equal(model.predict(sparse.csr_array(rows)), model.predict(rows))


@pytest.mark.parametrize("seed", range(6))
def test_no_bound_hides_a_split_among_noise(seed):
    """Every column's best split is then about as good as another's. Odd seeds need wide sums."""
    rng = np.random.default_rng(seed)
    X = sparse.random_array((3000, 100), density=0.04, random_state=rng).toarray()
    X[:, ::2] = np.where(X[:, ::2], X[:, ::2] - 0.5, 0)
    y = rng.normal(size=len(X)) + 1000 * (X[:, 1] > 0) * (seed > 3)
    weights = rng.lognormal(0, 4 * (seed % 2), len(X))
    model = regressor(min_samples_leaf=1 + 3 * seed, l1_regularization=seed % 3, n_estimators=3)
    assert_same_model(model, X, y, sample_weight=weights)


@pytest.mark.parametrize("direction", [-1, 1])
@pytest.mark.parametrize("sign", [-1, 1])
def test_the_missing_go_alone_on_the_side_that_a_constraint_allows(direction, sign):
    X, y = np.zeros((600, 40)), np.zeros(600)
    X[:40, 0], X[40:100, 0] = np.nan, sign * np.arange(1, 61)
    X[90:100, 1] = X[40:50, 1] = 1  # the first split takes away the column's outer bins
    y[:40], y[X[:, 1] > 0] = 1, 50
    model = regressor(monotonic_cst={0: direction}, min_samples_leaf=5, n_estimators=1)
    assert_same_model(model, X, y)


def test_the_defaults_with_classes_weights_and_a_sample_for_the_edges(monkeypatch):
    monkeypatch.setattr("gbdt_gpu.binning.fitting.SAMPLE_ROWS", 500)
    X, y = table(800)
    model = GBDTClassifier(learning_rate=0.5, categorical_features=CATEGORICAL, device="cpu")
    assert_same_model(model, X, np.digitize(y, [-1, 1]), sample_weight=np.arange(len(y)) % 4)
    assert_array_equal(outputs(model, csr(X)), outputs(model, X))


def test_ranking():
    X, y = table()
    model = GBDTRanker(n_estimators=3, subsample=0.7, device="cpu")
    assert_same_model(model, X, np.digitize(y, [-1, 0, 1]), qid=np.arange(len(y)) // 15)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_validation_sets_and_a_warm_start(monkeypatch, strategy):
    monkeypatch.setattr("gbdt_gpu.backends.base.DENSIFY_BYTES", 1)
    (X, y), (other, other_y) = table(), table(seed=1)
    y, other_y = np.c_[y, y * y], np.c_[other_y, other_y * other_y]

    def fit(form):
        model = regressor(warm_start=True, multi_strategy=strategy, **SETTINGS["encodings"])
        for rounds in (2, 3):  # the second goes on with the same bins
            model.set_params(n_estimators=rounds).fit(form(X), y, eval_set=[(form(other), other_y)])
        model.set_params(n_estimators=4).fit(form(other), other_y, eval_set=[(form(X), y)])
        return saved_bytes(model)

    assert fit(csr) == fit(np.asarray)


def test_a_dataset_and_its_subsets():
    X, y = table()
    rows = np.random.default_rng(0).integers(0, len(X), 900)  # repeated, and in no order
    dense, entries = (Dataset(each, y, device="cpu").subset(rows) for each in (X, csr(X)))
    model = regressor().fit(entries)
    assert saved_bytes(model) == saved_bytes(regressor().fit(dense))
    for fitted in (model, regressor(max_bins=9).fit(X, y)):
        assert_array_equal(fitted.predict(entries), fitted.predict(X[rows]))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_duplicates_stored_zeros_and_disorder_are_read_and_left(form, any_density):
    X, y = table()
    whole, rng = sparse.coo_array(X), np.random.default_rng(0)
    rows, columns = (np.append(np.tile(each, 2), np.arange(200)) for each in whole.coords)
    values = np.append(np.tile(whole.data / 2, 2), np.zeros(200))
    order = rng.permutation(len(values))
    matrix = sparse.coo_array((values[order], (rows[order], columns[order])), X.shape)
    if form != "coo":
        major, minor = matrix.coords if form == "csr" else matrix.coords[::-1]
        order = np.argsort(major, kind="stable")
        starts = np.searchsorted(major[order], np.arange(X.shape[form == "csc"] + 1))
        arrays = matrix.data[order], minor[order], starts
        matrix = getattr(sparse, f"{form}_array")(arrays, X.shape)
    before = matrix.copy()
    model = regressor().fit(matrix, y)
    assert_array_equal(model.predict(matrix), model.predict(X))
    if form == "csr":
        assert_array_equal(model.predict(matrix[:3]), model.predict(X[:3]))
    assert saved_bytes(model) == saved_bytes(regressor().fit(X, y))
    for name in ("data", "coords") if form == "coo" else ("data", "indices", "indptr"):
        assert_array_equal(getattr(matrix, name), getattr(before, name))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_other_types_of_value(dtype):
    X, y = table()
    X = (3 * np.nan_to_num(X)).astype(dtype)
    if dtype is np.int64:
        X[:, 1] += (X[:, 1] != 0) * 2**60  # which needs an origin
    if dtype is np.float32:
        X[::50, 0], X[1::50, 0] = np.inf, -np.inf
    model = assert_same_model(regressor(), X, y)
    assert_array_equal(model.predict(csr(X)), model.predict(X))
    assert_array_equal(model.predict(sparse.csr_array(X[:2])), model.predict(X[:2]))


def test_a_table_with_no_entries():
    X, y = sparse.csr_array((100, 7)), np.arange(100.0)
    assert_array_equal(regressor().fit(X, y).predict(X), y.mean())


def test_every_use_of_a_model(monkeypatch):
    monkeypatch.setattr("gbdt_gpu.prediction.BYTES_PER_CHUNK", 20_000)
    X, y = table(700)
    model = regressor(**SETTINGS["encodings"]).fit(X, np.column_stack([y, -y * y]))
    for method in (model.predict, model.apply, model.shap_values):
        assert_array_equal(method(csr(X)), method(X))
    assert_array_equal(list(model.staged_predict(csr(X))), list(model.staged_predict(X)))


def test_an_imported_model_with_more_thresholds_than_bins():
    X = np.nan_to_num(table()[0])
    forest = RandomForestRegressor(2, random_state=0).fit(X, X[:, 0])
    model = import_model(forest)
    assert model._fit.model.derived
    for rows in (csr(X), csr(X)[:1], Dataset(csr(X))):
        assert_array_equal(model.predict(rows), model.predict(X)[: rows.shape[0]])


def assert_absent_is_missing(**parameters):
    """Go on from an XGBoost model: on the entries, and on the CPU with NaN where there is none."""
    X, y = table()
    theirs = pytest.importorskip("xgboost").XGBRegressor(n_estimators=1, max_depth=1, n_jobs=1)
    theirs.fit(csr(X), y)

    def fit(form, **more):
        settings = {"n_estimators": 3, "min_samples_leaf": 3, "max_depth": None} | parameters | more
        model = import_model(theirs).set_params(warm_start=True, **settings)
        return saved_bytes(model.fit(form, y, eval_set=[(form, y)]).set_params(device="cpu"))

    assert fit(csr(X)) == fit(np.where(X == 0, np.nan, X), device="cpu")


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_absent_entries_that_are_missing(splitter):
    assert_absent_is_missing(splitter=splitter, device="cpu")


def test_memory_follows_the_entries(tmp_path):
    rows, columns = 20_000, 100_000
    X = sparse.random_array((rows, columns), density=5e-5, random_state=np.random.default_rng(0))
    X = sparse.hstack([X, sparse.eye_array(2).tocsr()[np.arange(rows) % 2]], format="csr")
    y = np.arange(rows) % 2

    def use(rows):
        regressor(learning_rate=1.0).fit(X[rows], y[rows]).save(tmp_path / "model")
        model = load(tmp_path / "model")
        assert model.feature_importances_[columns] == pytest.approx(1)
        for some in (rows, slice(1)):
            assert model.predict(X[some]) == pytest.approx(y[some])
        assert model.predict(X[:2].toarray()) == pytest.approx(y[:2])

    use(slice(100))  # loads the kernels
    tracemalloc.start()
    use(slice(None))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 800 * columns  # padded edges alone would take 2,048, and dense bins 20,000


def gpu_table(gpu):
    return table(*gpu.size((1500, 240), (100_000, 2000)))


GPU_SETTINGS = {
    "plain": {},
    "wide sums": SETTINGS["monotone"],
    "by gradient": {"subsample": 0.4, "sampling_method": "gradient", "splitter": "random"},
    "sampled": {"subsample": 0.8, "max_features_per_tree": 0.7, "categorical_features": [1, 2]},
}


@pytest.mark.parametrize("name", GPU_SETTINGS)
def test_the_gpu_finds_the_dense_model(gpu, any_density, name, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.cuda.sparse_grower.CROWDED_ENTRIES", 30)
    X, y = gpu_table(gpu)
    weights = np.random.default_rng(0).lognormal(0, 6 if name == "wide sums" else 0, len(y))
    model = GBDTRegressor(n_estimators=2, max_leaf_nodes=5, min_samples_leaf=2, device="cuda")
    model.set_params(**GPU_SETTINGS[name])
    assert_same_model(model, X, y, sample_weight=weights, eval_set=[(csr(X), y)])


def test_the_gpu_takes_absent_entries_as_missing(gpu):
    assert_absent_is_missing(device="cuda", n_estimators=2, max_leaf_nodes=6)


def test_the_gpu_uses_a_model(gpu, any_density):
    X, y = gpu_table(gpu)
    model, X = regressor(n_estimators=2, max_leaf_nodes=3).fit(X, y), X[:30]

    def results(X):
        return model.predict(X), model.apply(X), model.shap_values(X), *model.staged_predict(X)

    expected = results(X)
    model.set_params(device="cuda")
    for found, wanted in zip(results(csr(X)), expected, strict=True):
        assert_array_equal(found, wanted)


def test_the_gpu_sums_both_children_when_its_pool_is_full(gpu, any_density, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.memory.POOL_BYTES", 0)
    model = GBDTRegressor(n_estimators=1, max_leaf_nodes=6, min_samples_leaf=2, device="cuda")
    assert_same_model(model, *gpu_table(gpu))
