"""Timing one fit on each device, beside whichever other libraries are installed."""

import time
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

COLUMNS, ROUNDS, LEAVES, TEST_ROWS, WARM_UP_ROWS = 50, 100, 31, 10_000, 2000

# The package, its classifier, the settings that match ours, and those that move it to a GPU.
_LIGHTGBM = {"n_estimators": ROUNDS, "num_leaves": LEAVES, "reg_lambda": 1, "verbose": -1}
_XGBOOST = {"n_estimators": ROUNDS, "max_leaves": LEAVES, "min_child_weight": 5, "max_depth": 0}
_CATBOOST = {"iterations": ROUNDS, "depth": 5, "verbose": False, "allow_writing_files": False}
_BONSAI = {"n_iters": ROUNDS, "max_leaves": LEAVES, "max_depth": LEAVES}
PEERS: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = [
    ("xgboost", "XGBClassifier", _XGBOOST | {"grow_policy": "lossguide"}, {"device": "cuda"}),
    ("bonsai", "BonsaiClassifier", _BONSAI, {"device": "cuda"}),
    ("catboost", "CatBoostClassifier", _CATBOOST, {"task_type": "GPU"}),
    (
        "falcata",
        "FalcataClassifier",
        _LIGHTGBM,
        {"device_type": "cuda", "quant_mode": "stochastic"},
    ),
    ("lightgbm", "LGBMClassifier", _LIGHTGBM, {"device_type": "cuda"}),
]


def _entrants(gpu: str | None) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """Each package, classifier, device and settings. The other libraries take the first GPU."""
    ours = {"n_estimators": ROUNDS, "max_leaf_nodes": LEAVES, "l2_regularization": 1}
    for device in filter(None, [gpu, "cpu"]):
        yield "gbdt_gpu", "GBDTClassifier", device, ours | {"device": device, "verbose": False}
    for package, name, settings, on_gpu in PEERS:
        if find_spec(package):
            yield from [(package, name, "cuda", settings | on_gpu)] * (gpu is not None)
            yield package, name, "cpu", settings


def time_fits(rows: int, gpu: str | None) -> None:
    """Print the time and test loss of a whole fit from host memory, after a small one."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + TEST_ROWS, COLUMNS), np.float32)
    y = np.sin(2 * X[:, :8]).sum(axis=1) + X[:, 8] * X[:, 9] + rng.standard_normal(len(X)) > 0
    y, train = y.astype(int), slice(0, rows)
    print(f"\nFitting {ROUNDS} trees of {LEAVES} leaves to {rows:,} x {COLUMNS}:", flush=True)
    for package, name, device, settings in _entrants(gpu):
        try:
            model = getattr(import_module(package), name)(**settings, learning_rate=0.1)
            model.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS])
            start = time.perf_counter()
            model.fit(X[train], y[train])
            seconds = time.perf_counter() - start
            loss = log_loss(y[rows:], model.predict_proba(X[rows:])[:, 1])
            result = f"{seconds:8.3f} s, test log loss {loss:.4f}"
        except Exception as error:  # a build without CUDA, say, which only trying reveals
            result = f"did not run: {str(error).strip().partition(chr(10))[0]}"
        print(f"  {f'{package} on {device}':26}{result}", flush=True)
