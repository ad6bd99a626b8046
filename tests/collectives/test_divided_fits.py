"""A fit is the same however its rows are divided, and no worker gets more than its share."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import ShuffleSplit

from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival
from gbdt_gpu.collectives.groups import run_starts
from gbdt_gpu.dataset.stores.shard import Shard
from support import saved_bytes
from workers import dealt, on_workers

pytestmark = pytest.mark.filterwarnings("ignore:y has .*far beyond", "ignore:.*far worse")
QUICK = {"n_estimators": 2, "early_stopping": True, "max_leaf_nodes": 4, "n_jobs": 1}


def table(rows, seed):
    """Each row comes about twice."""
    rng = np.random.default_rng(seed)
    x, shop, kind = rng.normal(size=rows), rng.integers(80, size=rows), rng.integers(20, size=rows)
    X = pd.DataFrame({"x": x, "shop": pd.Categorical(shop), "kind": pd.Categorical(kind)})
    signal, drawn = x + np.sin(shop) + rng.normal(size=rows) / 3, rng.integers(rows, size=rows)
    return X.iloc[drawn], signal[drawn]


def problem(name, signal):
    """An estimator with all of its kind's metrics, its target, and its other labels."""
    rows, times = np.arange(len(signal)), np.exp(-signal).round(1) + 0.1
    bounds = np.c_[times, np.where(rows % 3, times, np.inf)]
    weights = {"sample_weight": rows % 4 / 3}
    model, y, labels, metrics = {
        "outliers": (GBDTRegressor(), np.where(rows % 90, signal, 1e7), {}, "auto"),
        "targets": (GBDTRegressor(), np.c_[signal, times], weights, ["r2", "gini"]),
        "quantiles": (
            GBDTRegressor(loss="quantile", quantile=[0.1, 0.9], cv=3),
            signal, {"groups": (rows % 37).astype(str).astype(object)}, "auto",
        ),
        "gamma": (GBDTRegressor(loss="gamma"), times, weights, [mean_absolute_error]),
        "normal": (
            GBDTRegressor(loss="normal", cv=ShuffleSplit(1, random_state=0)), signal, {}, "auto",
        ),
        "binary": (
            GBDTClassifier(class_weight="balanced", cv=2),
            signal > 1, weights, ["auc", "average_precision", "f1", "balanced_accuracy"],
        ),
        "classes": (GBDTClassifier(), np.digitize(signal, [0, 1, 3]), {}, ["f1", "f1_macro"]),
        "ranking": (
            GBDTRanker(), np.digitize(signal, [0, 1]), {"qid": rows * 7 % (len(rows) // 9)},
            ["ndcg@3", "map", "mrr", "pairwise_accuracy@2"],
        ),
        "cox": (GBDTSurvival(), bounds, weights, ["loss", "concordance"]),
        "aft": (GBDTSurvival(loss="aft"), bounds, {}, "auto"),
    }[name]  # fmt: skip
    return model.set_params(**QUICK, eval_metric=metrics, device="cpu"), y, labels


def fit_on(communicator, holders, model, X, y, labels):
    bounds, own = [*run_starts(holders), len(X)], holders == communicator.rank
    numbers = [k for k, first in enumerate(bounds[:-1]) if own[first]]
    shard = Shard(communicator, {k: X.iloc[bounds[k] : bounds[k + 1]] for k in numbers})
    return model.fit(shard, y[own], **{name: values[own] for name, values in labels.items()})


NAMES = ["outliers", "targets", "quantiles", "gamma", "normal", "binary", "classes", "ranking"]
NAMES += ["cox", "aft"]


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    for name in (
        "binning.fitting.SAMPLE_ROWS", "collectives.statistics.GATHERED",
        "losses.survival.aft.SAMPLE_ROWS", "losses.survival.cox.MOST_TIMES",
        "training.category_effects.SAMPLE_ROWS", "training.clipping.SAMPLE_ROWS",
        "training.dependence.NEIGHBOURS", "training.dependence.SAMPLE_ROWS",
        "training.dominance.SAMPLE_ROWS", "training.learners.inputs.SAMPLE_ROWS",
    ):  # fmt: skip
        monkeypatch.setattr(f"gbdt_gpu.{name}", 150 if "TIMES" not in name else 20)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(NAMES)))
def test_a_fit_and_a_warm_start_on_any_division(seed, name):
    X, signal = table(1200, seed)
    model, y, labels = problem(name, signal)
    model.set_params(warm_start=True, derived_features=["projections"])
    holders = dealt(len(X), 3, seed)

    def fit_twice(communicator):
        own = clone(model)
        for rounds, rows in (2, slice(700)), (4, slice(None)):
            some = X[rows], y[rows], {name: values[rows] for name, values in labels.items()}
            own.set_params(n_estimators=rounds)
            if communicator:
                fit_on(communicator, holders[rows], own, *some)
            else:
                own.fit(*some[:2], **some[2])
        return saved_bytes(own), own.history_

    assert on_workers(3, fit_twice) == [fit_twice(None)] * 3


@pytest.mark.parametrize("name", ["outliers", "quantiles", "binary", "ranking", "cox"])
def test_no_worker_is_sent_a_number_for_every_row(name, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.collectives.statistics.BUCKET_BITS", 4)
    X, signal = table(24_000, 0)
    model, y, labels = problem(name, signal)
    model.set_params(n_estimators=1, max_bins=8, max_leaf_nodes=2)

    def largest_message(communicator):
        fit_on(communicator, np.arange(len(X)) * 6 // len(X), clone(model), X, y, labels)
        return communicator.largest

    assert max(on_workers(6, largest_message)) < 4 * len(X)


def test_eight_workers_together_take_little_more_memory_than_one_process():
    X, signal = table(160_000, 0)
    model = GBDTClassifier(**QUICK, max_bins=8, eval_metric="auc", device="cpu")

    def peak_of(work):
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def fit_share(communicator):
        fit_on(communicator, holders, clone(model), X, y, {})

    holders, y = (np.arange(len(X)) * 8 // len(X)).astype(np.int8), signal > 0
    clone(model).fit(X[:2000], y[:2000])
    alone, together = peak_of(lambda: model.fit(X, y)), peak_of(lambda: on_workers(8, fit_share))
    assert together < 1.3 * alone + 8 * 1e6
