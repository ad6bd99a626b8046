"""A GPU's memory: what happens when it is short, and that none is left behind."""

import contextlib
import copy
import functools
import gc
import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

from emulator.machine import CudaError
from gbdt_gpu import Dataset, RankNet, cross_validate
from gbdt_gpu.training import fitting
from support import problem, saved_bytes, table

ROWS = 30_000
TILE_BYTES = 8 * 8 * 8192  # on their way in; the shipped reserve covers those of full size
TINY = {"n_estimators": 1, "max_leaf_nodes": 2, "min_samples_leaf": 3, "levels": 6}
# Without the kernels that visit rows, every tree is one leaf, and arrays keep their sizes.
QUICK_KERNELS = ("opening.choose_precision", "plan.plan_waves")


@pytest.fixture
def heap(gpu, monkeypatch):
    """The emulated card's memory, with the constants scaled down to these tables."""
    if gpu.real:
        pytest.skip("only the emulator counts every array")
    from emulator.heap import heap

    monkeypatch.setattr("gbdt_gpu.backends.memory.RESERVE", 8 << 10)
    monkeypatch.setattr("gbdt_gpu.backends.memory.SHAP_SCRATCH_BYTES", 16 << 10)
    monkeypatch.setattr("gbdt_gpu.backends.base.CELLS_PER_TILE", 8192)
    monkeypatch.setattr("gbdt_gpu.backends.cuda.edges.LEAST_CELLS", np.inf)  # `dry` finds none
    monkeypatch.setattr("gbdt_gpu.prediction.BYTES_PER_CHUNK", 1 << 18)
    monkeypatch.setattr("gbdt_kernels.cuda.allocator.SMALL_BYTES", 0)
    return heap


@pytest.fixture
def dry(gpu, heap):
    gpu.machine.runs = QUICK_KERNELS.__contains__
    return gpu.machine


def stated_need(heap, work):
    """In bytes, as the refusal gives it."""
    heap.leave(0)
    with pytest.raises(MemoryError, match=r"needs about .* on cuda:0, which has 0.00 MiB") as error:
        work()
    return round((float(re.search(r"about ([\d.]+) MiB", str(error.value))[1]) + 0.005) * 2**20)


def peak_of(heap, work):
    gc.collect()  # or an earlier test's arrays might go meanwhile
    heap.leave(1 << 30)
    before = heap.live
    work()
    return heap.peak - before


def fit(name="binary", columns=40, labels=lambda X, y: {}, **parameters):
    def work():
        model.fit(X, y, **labels(X, y))

    parameters = {"n_estimators": 2, "n_jobs": 2, "device": "cuda"} | parameters
    model, X, y = problem(name, ROWS, columns, **parameters)
    return work


AUTO = {"n_estimators": "auto", "learning_rate": 30.0}  # of two rounds
FITS = {
    "plain": {},
    "narrow": {"name": "squared_error", "columns": 3},
    "few columns a tree": {"columns": 200, "max_features_per_tree": 0.01, "max_bins": 4},
    "mostly zero weights": {"labels": lambda X, y: {"sample_weight": np.arange(ROWS) % 9 == 0}},
    "held out": {"early_stopping": True, "validation_fraction": 0.9},
}


@pytest.mark.parametrize("case", FITS)
def test_a_fit_that_would_succeed_is_never_turned_away(heap, dry, monkeypatch, case):
    monkeypatch.setattr("gbdt_gpu.backends.memory.POOL_BYTES", 0)
    work = fit(**FITS[case])
    peak = peak_of(heap, work)
    assert peak / 4 < stated_need(heap, work) <= peak


@pytest.mark.parametrize("on_the_card", [False, True])
@pytest.mark.parametrize("name", ["binary", "multiclass", "quantiles"])
def test_a_prediction_fits_in_what_it_says_that_it_needs(heap, dry, name, on_the_card):
    import cupy

    model, X, y = problem(name, ROWS, 10, levels=9, n_estimators=2, categorical_features=[0])
    model.fit(X[:500], y[:500]).set_params(device="cuda")
    X, predict = cupy.asarray(X) if on_the_card else X, "predict" + "_proba" * (name != "quantiles")
    stages = getattr(model, f"staged_{predict}")
    methods = (predict, "apply", "shap_values", "shap_interaction_values")
    works = [functools.partial(getattr(model, method), X) for method in methods]
    for work in (*works, lambda: [stage.shape for stage in stages(X)]):
        peak = peak_of(heap, work)
        assert peak <= stated_need(heap, work) + TILE_BYTES < 20 * peak


def test_a_fit_drops_its_histograms_before_it_gives_up(heap, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.cuda.grower.CudaGrower.small_rows", 0)  # to have some
    model, X, y = problem("squared_error", 120, **TINY | {"max_leaf_nodes": 7}, early_stopping=True)
    expected = saved_bytes(model.fit(X, y))
    with monkeypatch.context() as patch:
        patch.setattr("gbdt_gpu.backends.memory.POOL_BYTES", 0)
        least = peak_of(heap, lambda: model.set_params(device="cuda").fit(X, y))
    monkeypatch.setattr("gbdt_gpu.backends.memory.POOL_DIVISOR", 1)
    budgets, open_backend = [], fitting.open_backend
    monkeypatch.setattr(
        fitting, "open_backend", lambda *given: budgets.append(given[2]) or open_backend(*given)
    )
    heap.leave(least)
    assert saved_bytes(model.fit(X, y)) == expected
    assert budgets == [least, 0]


@pytest.fixture
def always_gpu(monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.GPU_WORK_PER_THREAD", 0)


def crowd_out_at(heap, iteration, seen):
    """A callback that notes each round, and stands for another process that fills the GPU."""

    def callback(progress):
        seen.extend({progress.iteration} - set(seen[-1:]))  # a round that failed is run again
        if progress.iteration == iteration:
            heap.leave(-1 << 30)

    return callback


@pytest.mark.parametrize("validation", ["cv", "random_state"])
def test_auto_finishes_on_the_cpu_when_memory_runs_out_part_way(heap, always_gpu, validation):
    def fitted(device, callbacks):
        random = np.random.RandomState(0)
        given = KFold(3, shuffle=True, random_state=random) if validation == "cv" else random
        model, X, y = problem("binary", 60, **TINY | {"n_estimators": 4}, early_stopping=True)
        model.set_params(subsample=0.8, device=device, callbacks=callbacks, **{validation: given})
        return model.fit(X, y)

    seen = []
    with pytest.warns(UserWarning, match="fit ran out of GPU memory, .* runs on the CPU"):
        model = fitted("auto", [crowd_out_at(heap, 2, seen), allocate])
    assert (model.device_, seen) == ("cpu", [1, 2, 3, 4])
    assert saved_bytes(model) == saved_bytes(fitted("cpu", None))


def test_a_fit_on_the_cpu_needs_no_room_on_the_gpu_that_holds_its_validation_set(heap):
    model, X, y = problem("binary", 60, **TINY)
    weights = np.arange(60) % 3
    expected = model.fit(X, y, eval_set=[Dataset(X, y, sample_weight=weights)]).history_
    held = Dataset(X, y, sample_weight=weights, device="cuda")
    heap.leave(0)
    assert model.fit(X, y, eval_set=[held]).history_ == expected


def test_cuda_raises_when_memory_runs_out_part_way(heap, dry):
    callbacks = [crowd_out_at(heap, 1, []), allocate]
    model, X, y = problem("binary", 60, **TINY, device="cuda", callbacks=callbacks)
    with pytest.raises(MemoryError, match=r"GPU 0 ran out of memory, with 0 MiB left"):
        model.fit(X, y)
    assert not hasattr(model, "device_")


def test_auto_does_not_mistake_the_hosts_memory_for_the_gpus(heap, dry, always_gpu):
    model, X, y = problem("binary", 60, **TINY, device="auto", callbacks=[stop_with(MemoryError)])
    with warnings.catch_warnings(action="error"), pytest.raises(MemoryError):
        model.fit(X, y)


def test_a_dataset_and_a_network_fall_back_part_way_too(heap, dry, always_gpu):
    (X, y), qid = table(3000, 10, "classes"), np.arange(3000) // 100
    heap.leave(stated_need(heap, lambda: RankNet(epochs=1, device="cuda").fit(X, y, qid)))
    with pytest.warns(UserWarning, match="fit ran out of GPU memory"):
        network = RankNet(epochs=1).fit(X, y, qid)
    assert_array_equal(
        network.predict(X), RankNet(epochs=1, device="cpu").fit(X, y, qid).predict(X)
    )
    with pytest.warns(UserWarning, match="Dataset ran out of GPU memory"):
        assert Dataset(X, y, n_jobs=2).device == "cpu"  # each thread uploads through a buffer


def test_auto_says_so_and_takes_the_cpu(heap, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.backends.GPU_WORK_PER_THREAD", 0)
    monkeypatch.setattr("gbdt_gpu.prediction.SOME_ROWS", 1)
    model, X, y = problem("binary", 60, **TINY, early_stopping=True)
    expected, on_the_card = clone(model).fit(X, y), Dataset(X, y, device="cuda")
    heap.leave(0)
    model.set_params(device="auto")
    for data in (X, on_the_card):
        with pytest.warns(
            UserWarning, match=r"fit needs about .* MiB on cuda:0, .* runs on the CPU"
        ):
            assert model.fit(data, y).device_ == "cpu"
        assert saved_bytes(model) == saved_bytes(expected)
        with pytest.warns(UserWarning, match="prediction needs"):
            assert_array_equal(model.predict(data), expected.predict(X))
    with pytest.warns(UserWarning, match="Dataset needs"):
        assert Dataset(X, y, n_jobs=2).device == "cpu"  # each thread uploads through a buffer


@pytest.mark.parametrize("copies", [1.5, 2.5])
def test_cross_validation_falls_back_from_a_card_that_holds_the_bins(
    heap, dry, monkeypatch, copies
):
    monkeypatch.setattr("gbdt_gpu.backends.GPU_WORK_PER_THREAD", 0)
    model, X, y = problem("binary", ROWS, 100, levels=4, n_estimators=1, device="auto")
    heap.leave(int(copies * X.size))
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert {each.device_ for each in cross_validate(model, X, y).models} == {"cpu"}


def test_a_card_too_full_to_start_has_nothing_free(machine):
    machine.refusals[0] = CudaError(2, "cudaErrorMemoryAllocation")
    with pytest.raises(MemoryError, match=r"has 0.00 MiB free"):
        Dataset([[1.0]], device="cuda")


def allocate(progress):
    """Stands for the next array that a fit needs, if it is on the GPU."""
    import cupy

    if progress.snapshot().device_ != "cpu":
        cupy.empty(progress.iteration << 20)


def stop_with(error):
    def callback(progress):
        raise error

    return callback


def test_an_interrupt_that_is_kept_holds_only_the_bins(heap, dry):
    """A notebook keeps the last error, and with it the frames of the fit."""
    before = heap.taken
    dry.runs = lambda kernel: kernel == "leaves.sum_leaves" and stop_with(KeyboardInterrupt)(0)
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
        gpu.machine.runs = QUICK_KERNELS.__contains__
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
                copy.deepcopy(one).predict_proba(on_the_card)  # which stays there until it goes
            assert free() >= before - gpu.size(0, 32 << 20), number  # a display takes some
    finally:
        gc.enable()
    assert len(kept) == 80
