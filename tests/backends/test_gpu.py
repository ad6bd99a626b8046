"""The GPU backend finds the CPU's model, bit for bit: on a card, or else in the emulator."""

import pickle
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor, backends
from gbdt_gpu.losses.survival.risk_sets import running_sums
from gbdt_gpu.training.boosting import Booster
from gbdt_kernels.rules.elementwise import LINE
from support import PROBLEMS, outputs, problem, saved_bytes, table, trees, weights_for

TINY = {"n_estimators": 1, "max_leaf_nodes": 3, "min_samples_leaf": 3}


SMALL_ROWS = "gbdt_gpu.backends.cuda.grower.CudaGrower.small_rows"


@pytest.fixture(autouse=True)
def both_kinds_of_node(request, monkeypatch):
    """The emulator's tables are so short that none of their nodes would have a histogram."""
    if "gpu" in request.fixturenames and not request.getfixturevalue("gpu").real:
        monkeypatch.setattr(SMALL_ROWS, 150)


@pytest.fixture
def limbs(gpu, monkeypatch):
    """Fills with the number of limbs in each tree that a GPU grows."""
    seen, check = set(), Booster.check_round

    def watched(booster):
        check(booster)
        if booster.backend.name != "cpu":
            seen.update(booster._grower.trees.state["limbs"].tolist())

    monkeypatch.setattr(Booster, "check_round", watched)
    return seen


def fit_on_both(model, *arguments, **options):
    cpu, cuda = (
        clone(model).set_params(device=device).fit(*arguments, **options)
        for device in ("cpu", "cuda")
    )
    assert (cpu.device_, cuda.device_) == ("cpu", "cuda:0")
    assert all(len(tree.splits) for tree in trees(cpu)[:1])
    assert saved_bytes(cuda) == saved_bytes(cpu)
    return cpu, cuda


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_loss_and_metric(gpu, limbs, name):
    metrics = {"quantiles": ["loss"], "multiclass": ["loss", "accuracy"]}.get(name)
    for_classes = PROBLEMS[name][0] is GBDTClassifier
    metrics = metrics or (["loss", "auc", "accuracy"] if for_classes else ["loss", "rmse", "mae"])
    model, X, y = problem(
        name, gpu.size(700, 300_000), 3, missing=0.1, eval_metric=metrics,
        n_estimators=gpu.size(1, 10), max_leaf_nodes=gpu.size(4, 31), min_samples_leaf=3,
    )  # fmt: skip
    # An offset gives each row its own score, as later rounds would.
    offset = np.random.default_rng(0).normal(0, 0.5, (len(y), 3 if name == "multiclass" else 1))
    data = Dataset(X, y, sample_weight=weights_for(X), offset=offset, device="cpu")
    cpu, cuda = fit_on_both(model, data, eval_set=[data[::2]])
    assert list(cuda.history_["validation_0"]) == metrics
    assert 1 in limbs
    assert_array_equal(outputs(cuda, X, offset=offset), outputs(cpu, X, offset=offset))


def stop_at_once(progress):
    return True


# Each is fitted on both devices, and then on the CPU without each of its parameters in turn.
COMBINATIONS = [
    (GBDTRegressor, {
        "n_estimators": 2, "learning_rate": 0.7, "max_leaf_nodes": 5, "min_samples_leaf": 9,
        "l1_regularization": 0.5, "l2_regularization": 2.0, "max_bins": 5,
        "categorical_features": [0], "monotonic_cst": {1: -1},
    }),
    (GBDTRegressor, {
        "n_estimators": 2, "loss": "huber", "quantile": 0.6, "max_depth": 2, "subsample": 0.7,
        "max_features": 2, "max_features_per_tree": 3, "random_state": 5,
    }),
    (GBDTClassifier, {
        "n_estimators": 1, "class_weight": {0: 3}, "min_child_weight": 9.0, "min_split_gain": 6.0,
        "interaction_cst": [[1, 2]], "splitter": "random",
    }),
    (GBDTRegressor, {
        "loss": "tweedie", "power": 1.2, "max_depth": 1, "early_stopping": True,
        "validation_fraction": 0.4, "eval_metric": "mae", "callbacks": [stop_at_once],
    }),
    (GBDTRegressor, {
        "learning_rate": 2.5, "max_depth": 1, "cv": TimeSeriesSplit(2), "n_iter_no_change": 1,
    }),
]  # fmt: skip
NOT_THE_MODEL = {"device", "n_jobs", "verbose", "spread_factor", "score_shift", "clip_outliers"}
NOT_THE_MODEL |= {"handle_unknown"}
TESTED_BELOW = {"sampling_method", "warm_start", "target_encoding", "derived_features"}
TESTED_BELOW |= {"multi_strategy", "effort", "blend"}  # in tests/training
TESTED_BELOW |= {"learning_rate_schedule", "initial_score", "subsample_period"}
TESTED_BELOW |= {"category_smoothing", "category_l2", "min_samples_category_split"}
NEEDED_BY_ANOTHER = {"loss": ("quantile", "power")}


def test_the_combinations_cover_every_parameter():
    listed = {name for _, parameters in COMBINATIONS for name in parameters}
    declared = {*GBDTRegressor().get_params(), *GBDTClassifier().get_params()}
    assert declared - listed == NOT_THE_MODEL | TESTED_BELOW


@pytest.mark.parametrize(("estimator", "parameters"), COMBINATIONS)
def test_each_parameter_has_its_effect_on_both_backends(gpu, estimator, parameters):
    def outcome(model):
        return outputs(model, X).tolist(), model.history_

    X, y = table(200, 4, "binary" if estimator is GBDTClassifier else "positive", 1, 0.05, 8)
    fixed = {"n_estimators": 3, "min_samples_leaf": 10}
    cpu, cuda = fit_on_both(estimator(**fixed | parameters), X, y)
    assert outcome(cuda) == outcome(cpu)
    for name in parameters:
        dropped = {name, *NEEDED_BY_ANOTHER.get(name, ())}
        rest = {key: value for key, value in parameters.items() if key not in dropped}
        assert outcome(estimator(**fixed | rest).fit(X, y)) != outcome(cpu), name
    if gpu.real:
        fit_on_both(cpu, X.repeat(2000, axis=0), y.repeat(2000))


def test_a_warm_start_may_change_device(gpu):
    model, X, y = problem("binary", gpu.size(60, 300_000), levels=6, **TINY, warm_start=True)
    expected = saved_bytes(clone(model).set_params(n_estimators=2).fit(X, y))
    assert (
        saved_bytes(model.fit(X, y).set_params(n_estimators=2, device="cuda").fit(X, y)) == expected
    )


def test_chosen_rounds_and_target_encodings(gpu):
    X, _ = table(gpu.size(400, 300_000), 3, levels=70)  # too many categories to split directly
    y = X[:, 0] % 2 + X[:, 1] / 1000
    quick = {"learning_rate": 2.2, "max_depth": 1, "n_iter_no_change": 1, "cv": TimeSeriesSplit(2)}
    model = GBDTRegressor(categorical_features=[0], **gpu.size(quick, {}))
    cpu, cuda = fit_on_both(model, X, y)
    assert cuda._fit.model.forest.splits["feature"].max() >= 3
    assert_array_equal(cuda.predict(X), cpu.predict(X))
    model.set_params(target_encoding=False, derived_features=[], device="cpu")
    assert not model.fit(X, y)._fit.model.derived


def test_derived_features(gpu):
    X, y = table(gpu.size(60, 300_000), 3, levels=5)
    model = GBDTRegressor(**TINY, derived_features=["projections"], early_stopping=True)
    cpu, cuda = fit_on_both(model, X, y + X.sum(axis=1))
    assert cuda._fit.model.derived_in_use
    on_device = pytest.importorskip("cupy").asarray(X[:40])
    assert_array_equal(cuda.shap_values(on_device).get(), cpu.shap_values(X[:40]))


@pytest.mark.parametrize("many_leaves", [2, 100])
def test_a_line_search_is_the_same_in_any_passes(gpu, monkeypatch, many_leaves):
    """Digits may be of either width, and the host may look after any of Newton's steps."""
    model, X, y = problem("huber", gpu.size(900, 300_000), **TINY | {"max_leaf_nodes": 20})
    arguments = X, y.round(1), weights_for(X)
    expected = saved_bytes(model.set_params(subsample=0.7).fit(*arguments))
    monkeypatch.setattr("gbdt_gpu.losses.line_search.MANY_LEAVES", many_leaves)
    monkeypatch.setattr("gbdt_gpu.losses.line_search.USUAL_STEPS", 1)
    assert saved_bytes(fit_on_both(model, *arguments)[1]) == expected


def test_running_sums_add_in_one_order(gpu):
    """That is along lines, and then across them."""
    lines = np.random.default_rng(0).lognormal(0, 5, (gpu.size(34, 500), LINE))
    expected = lines.cumsum(axis=1)
    expected[1:] += expected[:-1, -1].cumsum()[:, None]
    for device in ("cpu", "cuda:0"):
        with backends.open_backend(device, 1) as backend:
            values = backend.upload(lines.ravel()[:-100].copy())
            backend.in_order(running_sums(backend, values))()
            assert_array_equal(backend.download(values), expected.ravel()[:-100])


def test_outlier_targets(gpu):
    model, X, y = problem("squared_error", gpu.size(300, 500_000), levels=6, **TINY)
    X[:3, 3], y[:3] = 9, 1e6
    fit_on_both(model, X, y)


@pytest.mark.parametrize(("weight", "expected"), [(1e5, 2), (1e10, 3)])
def test_wide_gradients(gpu, limbs, weight, expected):
    model, X, y = problem("binary", gpu.size(3000, 500_000), **TINY | {"max_leaf_nodes": 8})
    fit_on_both(model, X, y, np.where(np.arange(len(y)) < 4, weight, weights_for(X)))
    assert limbs == {expected}


@pytest.mark.parametrize("leaves", [33, 1024, 1100])
def test_many_leaves(gpu, leaves):
    """Past 1,024, the order's scratch and the leaves' sums no longer fit in shared memory."""
    model, X, y = problem("squared_error", gpu.size(5 * leaves, 500_000), levels=20, **TINY)
    cpu, cuda = fit_on_both(model.set_params(max_leaf_nodes=leaves), X, y)
    assert len(trees(cuda)[0].values) == leaves
    assert_array_equal(cuda.apply(X), cpu.apply(X))
    assert_array_equal(*(list(each.staged_predict(X)) for each in (cpu, cuda)))


@pytest.mark.parametrize("expansions_per_leaf", [1, 4])
def test_ties_between_leaves(gpu, monkeypatch, expansions_per_leaf):
    """With one expansion a leaf, there is hardly room for a wrong guess."""
    monkeypatch.setattr("gbdt_gpu.backends.cuda.grower.EXPANSIONS_PER_LEAF", expansions_per_leaf)
    X = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).repeat(3, axis=0)
    model = GBDTRegressor(**TINY | {"max_leaf_nodes": 100, "l2_regularization": 0})
    cpu, _ = fit_on_both(model, X, X.sum(axis=1))
    assert len(set(trees(cpu)[0].splits["gain"])) < 30


def test_every_bin(gpu):
    model, X, y = problem("squared_error", gpu.size(400, 500_000), 3, missing=0.1, **TINY)
    fit_on_both(model.set_params(max_leaf_nodes=2), X, y)


@pytest.mark.parametrize("options", [{}, {"splitter": "random"}, {"monotonic_cst": {0: 1, 1: -1}}])
def test_small_nodes(gpu, monkeypatch, options):
    """The root is the largest that has no histogram. Being missing matters in two columns."""
    monkeypatch.setattr(SMALL_ROWS, 1024)
    model, X, y = problem("squared_error", 1024, 10, missing=0.1, **TINY, max_features=0.8)
    X[:, 2], X[:, 9], y = (X[:, 2] * 3).round(), X[:, 9] * 0, y + np.isnan(X[:, [1, 9]]) @ [2, 1]
    fit_on_both(model.set_params(max_leaf_nodes=40, categorical_features=[2], **options), X, y)


@pytest.mark.parametrize("rows", [1024, 4000])
def test_the_widest_sums_do_not_overflow_a_small_node(gpu, limbs, monkeypatch, rows):
    """Two thirds of the rows share a bin and have the greatest hessian. Most others are tiny."""
    monkeypatch.setattr(SMALL_ROWS, 4000)
    at = np.arange(rows)
    weights = np.where((at < 10) | (at % 3 > 0), 1, 1e-30)
    fit_on_both(GBDTRegressor(**TINY), (at < 10)[:, None], at < 10, weights)
    assert limbs == {3}


def test_a_constant_hessian_is_not_summed(machine):
    def atomics(weights):
        counts = Counter()
        machine.observer = lambda kernel, counters: counts.update(
            {kernel.name: counters["shared_atomics"].sum()}
        )
        fit_on_both(model, X, y, weights)
        return np.array([counts["histogram.sum_histograms"], counts["scan.scan_cells"]])

    model, X, y = problem("squared_error", 1500, 3, levels=20, **TINY)
    constant, varied = atomics(None), atomics(np.where(np.arange(len(y)) == 1499, 1.01, 1))
    assert constant.all()
    assert_array_equal(3 * constant, 2 * varied)


@pytest.mark.parametrize(("splitter", "weight"), [("best", 1), ("random", 1), ("best", 1e5)])
def test_more_categories_than_a_warp_has_lanes(gpu, splitter, weight):
    rng = np.random.default_rng(0)
    levels = np.array([3, 33, 70, 250])
    X = (rng.random((gpu.size(1500, 300_000), 4)) ** 2 * levels).astype(int)
    y = rng.normal(size=(250, 4))[X, range(4)].sum(axis=1)
    model = GBDTRegressor(
        **TINY | {"max_leaf_nodes": 25}, categorical_features=[0, 1, 2, 3], target_encoding=False,
        min_samples_category_split=7, category_smoothing=2, splitter=splitter,
    )  # fmt: skip
    weights = np.where(np.arange(len(y)) < 4, weight, 1)
    cpu, _ = fit_on_both(model, np.where(X == 1, np.nan, X), y, weights)
    assert {*trees(cpu)[0].splits["feature"]} == {0, 1, 2, 3}


def test_random_splits(gpu):
    model, X, y = problem("squared_error", gpu.size(400, 500_000), 5, missing=0.2, **TINY)
    X[:, 1], X[:, 2], X[:, 3] = (X[:, 1] * 2).round(), X[:, 2] // 2, X[:, 3] * 0
    model.set_params(splitter="random", categorical_features=[1, 2], max_leaf_nodes=40)
    assert {*trees(fit_on_both(model, X, y)[1])[0].splits["feature"]} == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(("name", "leaves"), [("multiclass", 4), ("squared_error", 1100)])
def test_sampling_by_gradient(gpu, name, leaves):
    model, X, y = problem(name, gpu.size(5000, 500_000), 3, levels=20, **TINY)
    model.set_params(sampling_method="gradient", subsample=0.5, min_samples_leaf=1)
    fit_on_both(model.set_params(max_leaf_nodes=leaves), X, y, weights_for(X))


def test_many_categories_among_drawn_columns(gpu):
    model, X, y = problem(
        "squared_error", gpu.size(300, 300_000), 11, missing=0.05, levels=gpu.size(12, 400),
        **TINY, categorical_features=[0, 1, 4, 9], max_features_per_tree=9,
    )  # fmt: skip
    X[:, 1] //= gpu.size(6, 200)  # few enough to be tried one by one
    cpu, cuda = fit_on_both(model.set_params(n_estimators=gpu.size(2, 20)), X, y)
    assert any(tree.splits["categorical"].any() for tree in trees(cuda))
    X[:3, :2] = [[-2], [1e6], [np.nan]]
    assert_array_equal(cuda.predict(X), cpu.predict(X))


def test_more_features_than_a_block_holds(gpu):
    """The signal is in the last columns, and the scan has more units than blocks."""
    model, X, y = problem("squared_error", *gpu.size((1500, 75), (100_000, 700)), missing=0.05)
    X[:, 5:30] = X[:, 5:30].round()  # so that the groups differ in their bins
    fit_on_both(model.set_params(n_estimators=1, max_leaf_nodes=60), X[:, ::-1], y)


@pytest.mark.parametrize("subsample", [1.0, 0.9])
def test_several_chunks_and_tiles_a_node(gpu, monkeypatch, subsample):
    monkeypatch.setattr("gbdt_gpu.backends.base.CELLS_PER_TILE", 20_000)
    model, X, y = problem("squared_error", 12_000, **TINY, subsample=subsample, n_jobs=2)
    fit_on_both(model.set_params(max_leaf_nodes=5), np.asfortranarray(X, np.float32), y)


def test_more_rows_in_a_bin_than_32_bits_can_sum(machine):
    machine.facts["MultiProcessorCount"] = 1
    X = (np.arange(200_000) % 20 == 0)[:, None]
    fit_on_both(GBDTRegressor(**TINY), X, X[:, 0], np.full(len(X), 1.999))


def test_a_starved_histogram_pool(gpu, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.cuda.batch.free_bytes", lambda ordinal: 0)
    model, X, y = problem("squared_error", gpu.size(1200, 300_000), **TINY)
    fit_on_both(model.set_params(max_leaf_nodes=gpu.size(20, 200)), X, y)


def test_a_table_that_cannot_be_split(gpu):
    model = GBDTRegressor(n_estimators=1, device="cuda")
    assert model.fit([[1.0]], [3.0]).predict([[2.0]]) == [3.0]


def test_device_arrays_stay_on_the_device(gpu):
    import cupy

    model, X, y = problem("binary", gpu.size(60, 300_000), levels=6, **TINY)
    model.set_params(categorical_features=[1]).fit(X, y, weights_for(X))
    arrays = [cupy.asarray(array) for array in (X, y, weights_for(X))]
    on_device = clone(model).set_params(device="auto").fit(*arrays)
    assert on_device.device_ == "cuda:0"
    assert saved_bytes(on_device) == saved_bytes(model)
    for method in ("predict", "predict_proba", "decision_function", "apply"):
        result = getattr(on_device, method)(arrays[0])
        assert isinstance(result, cupy.ndarray)
        assert_array_equal(result.get(), getattr(model, method)(X))
    assert on_device.score(*arrays) == model.score(X, y, weights_for(X))
    assert saved_bytes(clone(model).fit(*arrays)) == saved_bytes(model)  # read by the CPU


def test_a_dataset_stays_on_its_device(gpu):
    model, X, y = problem("squared_error", gpu.size(80, 300_000), levels=6, **TINY)
    data, rows = Dataset(X, y, device="cuda"), np.arange(0, len(y), 2)
    cuda = clone(model).set_params(device="auto").fit(data.subset(rows))
    assert cuda.device_ == "cuda:0"
    assert saved_bytes(cuda) == saved_bytes(model.fit(Dataset(X, y, device="cpu").subset(rows)))
    assert_array_equal(cuda.predict(data), model.predict(data))


def test_own_losses_and_metrics_get_device_arrays(gpu):
    import cupy

    seen = set()

    def squared(y, score):
        seen.update(map(type, (y, score)))
        return score - y, 1.0

    def largest_error(y, prediction, weight):
        seen.update(map(type, (y, prediction, weight)))
        return abs(y - prediction).max()

    model, X, y = problem("squared_error", gpu.size(60, 300_000), levels=6, **TINY)
    own = clone(model).set_params(loss=squared, eval_metric=largest_error, device="cuda")
    own.fit(X, y, eval_set=[(X, y)])
    assert seen == {cupy.ndarray}
    expected = model.fit(X, y).predict(X)
    assert_allclose(own.predict(X), expected, atol=1e-6)
    assert_allclose(own.history_["validation_0"]["largest_error"], abs(y - expected).max(), 1e-5)


def test_auto_takes_the_gpu_only_for_a_large_table(gpu):
    model, X, y = problem("squared_error", **TINY, device="auto")
    assert model.fit(X, y).device_ == "cpu"
    assert backends.choose_device("auto", 10**7 * 100 * 100, n_jobs=8) == "cuda:0"
    with pytest.raises(RuntimeError, match="no GPU 99"):
        model.set_params(device="cuda:99").fit(X, y)


def test_weights_too_small_for_a_normal_float32(gpu):
    model, X, y = problem("binary", gpu.size(60, 300_000), levels=6, **TINY)
    fit_on_both(model.set_params(min_child_weight=0), X, y, np.where(X[:, 0] == 0, 1e-40, 1))


def test_waiting_for_the_card_leaves_another_threads_graph_alone(gpu):
    from gbdt_kernels.cuda.device import Device

    card = Device(0)
    with ThreadPoolExecutor(1) as other:
        waits = []

        def meanwhile():
            waits.append(other.submit(card.synchronize))
            wait(waits, timeout=0.05)

        meanwhile.function = None  # as a launch has
        card.graph([meanwhile])
        assert waits[0].exception() is None


def test_a_pickle_from_a_gpu_works_where_cupy_is_absent(gpu):
    model, X, y = problem("binary", 60, levels=6, **TINY, device="cuda")
    script = (
        "import pickle, sys; sys.modules['cupy'] = None; model, X = pickle.load(sys.stdin.buffer);"
        "pickle.dump(model.predict_proba(X), sys.stdout.buffer)"
    )
    given = pickle.dumps((model.fit(X, y), X))
    done = subprocess.run([sys.executable, "-c", script], input=given, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert_array_equal(pickle.loads(done.stdout), model.predict_proba(X))


def test_a_model_from_a_second_card_predicts_where_there_is_one(gpu):
    model, X, y = problem("squared_error", **TINY)
    expected = model.fit(X, y).predict(X)
    assert_array_equal(model.set_params(device="cuda:99").predict(X), expected)
