"""A GPU's memory: the estimate, what happens when it is short, and that none is left behind."""

import contextlib
import gc
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import KFold

from gbdt_gpu import Dataset, GBDTRanker, GBDTRegressor, RankNet, cross_validate
from support import problem, saved_bytes, table

ROWS = 30_000
TINY = {"n_estimators": 1, "max_leaf_nodes": 2, "min_samples_leaf": 3, "levels": 6}
# Without the kernels that visit rows, every tree is one leaf, and arrays keep their sizes.
QUICK_KERNELS = ("opening.choose_precision", "plan.plant_root", "plan.plan")


@pytest.fixture
def heap(gpu, monkeypatch):
    """The emulated card's memory, with the constants scaled down to these tables."""
    if gpu.real:
        pytest.skip("only the emulator counts every array")
    from emulator.heap import heap

    monkeypatch.setattr("gbdt_gpu.backends.memory.RESERVE", 16 << 10)
    monkeypatch.setattr("gbdt_gpu.backends.memory.SHAP_SCRATCH_BYTES", 16 << 10)
    monkeypatch.setattr("gbdt_gpu.backends.base.CELLS_PER_TILE", 8192)
    monkeypatch.setattr("gbdt_gpu.prediction.BYTES_PER_CHUNK", 1 << 18)
    monkeypatch.setattr("gbdt_kernels.cuda.allocator.SMALL_BYTES", 0)
    return heap


@pytest.fixture
def dry(heap, monkeypatch):
    from emulator.driver import facts

    facts["runs"] = QUICK_KERNELS.__contains__
    monkeypatch.setattr("gbdt_gpu.backends.memory.POOL_BYTES", 0)
    return facts


def stated_need(heap, work):
    """In bytes, as the refusal gives it."""
    heap.leave(0)
    with pytest.raises(MemoryError, match=r"needs up to .* on cuda:0, which has 0.00 MiB") as error:
        work()
    return round((float(re.search(r"up to ([\d.]+) MiB", str(error.value))[1]) + 0.005) * 2**20)


def check_estimate(heap, work, most=1.35):
    """The work fits in what it says that it needs, and takes most of that."""
    heap.leave(need := stated_need(heap, work))
    before = heap.live
    work()
    assert need <= most * (heap.peak - before)


def fit(name="binary", columns=40, labels=lambda X, y: {}, **parameters):
    def work():
        model.fit(X, y, **labels(X, y))

    parameters = {"n_estimators": 2, "n_jobs": 2, "device": "cuda"} | parameters
    model, X, y = problem(name, ROWS, columns, **parameters)
    return work


def watched(X, y):
    return {"eval_set": [(X, y), (X[::2], y[::2])]}


def own_loss(y, score):
    root = (1 + (score - y) ** 2) ** 0.5
    return (score - y) / root, 1 / root


AUTO = {"n_estimators": "auto", "learning_rate": 30.0}  # of two rounds
FITS = {
    "plain": {},
    "narrow": {"name": "squared_error", "columns": 3},
    "wide": {"columns": 200, "max_features_per_tree": 0.3, "max_bins": 30},
    "many leaves": {"max_leaf_nodes": 2000},
    "classes": {"name": "multiclass", "labels": watched},
    "offsets": {"name": "targets", "labels": lambda X, y: {"offset": y}},
    "zero weights": {"labels": lambda X, y: {"sample_weight": np.arange(ROWS) % 9}},
    "auc": {"name": "multilabel", "labels": watched, "eval_metric": "auc"},
    "errors": {"name": "lognormal", "labels": watched, "eval_metric": ["rmse", "mae"]},
    "quantiles": {"name": "quantiles", "labels": watched, "eval_metric": lambda y, p, w: p.sum()},
    "own loss": {"name": "targets", "loss": own_loss},
    "held out": {"name": "huber", "early_stopping": True},
    "side by side": AUTO | {"validation_fraction": 0.05},
    "folds": AUTO | {"cv": KFold(4)},
    "groups": AUTO | {"labels": lambda X, y: {"groups": np.arange(ROWS) // 9}},
}  # fmt: skip


@pytest.mark.parametrize("case", FITS)
def test_the_estimate_of_a_fit(heap, dry, case):
    check_estimate(heap, fit(**FITS[case]))


@pytest.mark.parametrize(
    "parameters",
    [{}, {"early_stopping": True}, {"categorical_features": [0], "max_features_per_tree": 0.5}],
)
def test_the_estimate_of_a_sparse_fit(heap, dry, parameters):
    X, y = sparse.random_array((ROWS, 2000), density=0.005, random_state=0), table(ROWS)[1]
    model = GBDTRegressor(n_estimators=2, device="cuda", **parameters)
    check_estimate(heap, lambda: model.fit(X, y))


@pytest.mark.parametrize("metric", ["ndcg", "map", "pairwise_accuracy"])
def test_the_estimate_of_a_ranker(heap, dry, metric):
    (X, y), qid = table(ROWS, 40, "classes"), np.arange(ROWS) // 20
    model = GBDTRanker(n_estimators=2, eval_metric=metric, device="cuda")
    shown = Dataset(X, y, qid=qid, position=qid % 7, device="cpu")
    check_estimate(heap, lambda: model.fit(shown, eval_set=[shown]))


def test_the_estimate_of_a_network(heap, dry):
    (X, y), qid = table(ROWS, 40, "classes"), np.arange(ROWS) // 100
    check_estimate(heap, lambda: RankNet(epochs=1, device="cuda").fit(X, y, qid))


def test_the_estimate_of_target_encodings(heap, dry, monkeypatch):
    def derivatives(job, labels):
        return 0.5 - labels.targets, np.ones(labels.targets.shape)

    monkeypatch.setattr("gbdt_gpu.training.trainer.TrainingContext.derivatives", derivatives)
    model, X, _ = problem("binary", ROWS, 5, levels=300, n_estimators=1, device="cuda")
    model.set_params(target_encoding=True, categorical_features=[*range(5)], early_stopping=True)
    check_estimate(heap, lambda: model.fit(X, (X % 2).sum(axis=1) > 2), most=1.6)
    assert len(model._fit.model.derived) == 2 * (5 + 10)


def test_the_estimate_of_datasets(heap, dry):
    model, X, y = problem("binary", ROWS, 100, n_estimators=1, device="cuda")
    check_estimate(heap, lambda: Dataset(X, y, device="cuda", n_jobs=8))
    heap.leave(1 << 30)
    data, otherwise = Dataset(X, y, device="cuda"), Dataset(X + 1, y, device="cuda")[::2]
    check_estimate(heap, lambda: model.fit(data, eval_set=[data, otherwise]))


@pytest.mark.parametrize("categories", [None, [0]])
def test_the_estimate_of_a_warm_start(heap, dry, categories):
    model, X, y = problem("binary", ROWS, 40, levels=50, n_estimators=1, warm_start=True)
    model.set_params(categorical_features=categories).fit(X[:500], y[:500])
    check_estimate(heap, lambda: model.set_params(n_estimators=2, device="cuda").fit(X, y))


@pytest.mark.parametrize("on_the_card", [False, True])
@pytest.mark.parametrize("name", ["binary", "multiclass", "quantiles"])
def test_the_estimate_of_predictions(heap, dry, name, on_the_card):
    import cupy

    model, X, y = problem(name, ROWS, 10, levels=9, n_estimators=2, categorical_features=[0])
    model.fit(X[:500], y[:500]).set_params(device="cuda")
    X, predict = cupy.asarray(X) if on_the_card else X, "predict" + "_proba" * (name != "quantiles")
    # The bound on a chunk is loose, but it does not grow with the table.
    for method in (predict, "apply", "shap_values", "shap_interaction_values"):
        check_estimate(heap, lambda: getattr(model, method)(X), most=5)  # noqa: B023
    stages = getattr(model, f"staged_{predict}")
    check_estimate(heap, lambda: [stage.shape for stage in stages(X)], most=3)


def test_the_estimate_of_a_line_search(heap, dry):
    dry["runs"] = lambda kernel: True
    model, X, y = problem("huber", 30, **TINY | {"max_leaf_nodes": 10}, device="cuda")
    check_estimate(heap, lambda: model.fit(X, y), most=3)


def test_the_least_memory_gives_the_same_bits(heap):
    model, X, y = problem("squared_error", 120, **TINY | {"max_leaf_nodes": 7}, early_stopping=True)
    expected = saved_bytes(model.fit(X, y))
    heap.leave(stated_need(heap, lambda: model.set_params(device="cuda").fit(X, y)))
    assert saved_bytes(model.fit(X, y)) == expected


def test_runs_side_by_side_share_what_is_spare(heap, dry, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.memory.POOL_BYTES", 1 << 40)
    work = fit(**AUTO, cv=KFold(6))
    heap.leave(free := 2 * stated_need(heap, work))
    before = heap.live
    work()
    assert 0.6 * free < heap.peak - before < 0.8 * free


def test_auto_says_so_and_takes_the_cpu(heap, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.GPU_WORK_PER_THREAD", 0)
    monkeypatch.setattr("gbdt_gpu.prediction.SOME_ROWS", 1)
    model, X, y = problem("binary", 60, **TINY, early_stopping=True)
    expected, on_the_card = clone(model).fit(X, y), Dataset(X, y, device="cuda")
    heap.leave(0)
    model.set_params(device="auto")
    for data in (X, on_the_card):
        with pytest.warns(
            UserWarning, match=r"fit needs up to .* MiB on cuda:0, .* runs on the CPU"
        ):
            assert model.fit(data, y).device_ == "cpu"
        assert saved_bytes(model) == saved_bytes(expected)
        with pytest.warns(UserWarning, match="prediction needs"):
            assert_array_equal(model.predict(data), expected.predict(X))
    with pytest.warns(UserWarning, match="Dataset needs"):
        assert Dataset(X, y).device == "cpu"


@pytest.mark.parametrize("copies", [1.5, 2.5])
def test_cross_validation_falls_back_from_a_card_that_holds_the_bins(
    heap, dry, monkeypatch, copies
):
    monkeypatch.setattr("gbdt_gpu.backends.GPU_WORK_PER_THREAD", 0)
    model, X, y = problem("binary", ROWS, 100, levels=4, n_estimators=1, device="auto")
    heap.leave(int(copies * X.size))
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert {each.device_ for each in cross_validate(model, X, y).models} == {"cpu"}


def test_a_card_too_full_to_start_has_nothing_free(heap, monkeypatch):
    from emulator.driver import CudaError, Device

    def refuse(_):
        raise CudaError(2, "cudaErrorMemoryAllocation")

    monkeypatch.setattr(Device, "mem_info", property(refuse))
    with pytest.raises(MemoryError, match=r"has 0.00 MiB free"):
        Dataset([[1.0]], device="cuda")


def take_the_rest(progress):
    import cupy

    from emulator.heap import heap

    heap.leave(-1 << 30)
    cupy.empty(1 << 20)


def test_memory_that_another_process_takes(heap, dry):
    model, X, y = problem("binary", 60, **TINY, device="cuda", callbacks=[take_the_rest])
    with pytest.raises(MemoryError, match=r"GPU 0 ran out of memory, with 0 MiB left .*8,388,608"):
        model.fit(X, y)


def stop_with(error):
    def callback(progress):
        raise error

    return callback


def test_an_interrupt_that_is_kept_holds_only_the_bins(heap, dry):
    """A notebook keeps the last error, and with it the frames of the fit."""
    before = heap.taken
    dry["runs"] = lambda kernel: kernel == "leaves.sum_leaves" and stop_with(KeyboardInterrupt)(0)
    with pytest.raises(KeyboardInterrupt) as kept:
        fit()()
    assert kept.traceback
    assert heap.taken - before < 1.05 * ROWS * 40


def test_a_hundred_fits_leave_memory_flat(gpu):
    import cupy

    def free():
        return cupy.cuda.Device().mem_info[0]

    model, X, y = problem("binary", gpu.size(3000, 1_000_000), **TINY, device="cuda")
    model.set_params(early_stopping=True, eval_metric="auc")
    on_the_card, kept = cupy.asarray(X), []
    if not gpu.real:
        from emulator.driver import facts

        facts["runs"] = QUICK_KERNELS.__contains__
    clone(model).fit(X, y).predict_proba(on_the_card)  # loading the kernels takes memory, once
    gc.collect()
    gc.disable()  # memory must come back at once, not at some later collection
    try:
        before = free()
        for number in range(100):
            failure = {3: ZeroDivisionError, 7: KeyboardInterrupt}.get(number % 10)
            with contextlib.suppress(ZeroDivisionError, KeyboardInterrupt):
                one = clone(model).set_params(callbacks=failure and [stop_with(failure)])
                kept.append(one.fit(Dataset(X, y, device="cuda") if number % 2 else X, y))
                one.predict_proba(on_the_card)
            assert free() >= before - gpu.size(0, 32 << 20), number  # a display takes some
    finally:
        gc.enable()
    assert len(kept) == 80
