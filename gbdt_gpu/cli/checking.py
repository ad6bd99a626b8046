"""The command that checks a GPU against the CPU, and prints a report."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
import typer
from scipy.sparse import csr_array

from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival, cross_validate
from gbdt_gpu.backends import choose_device, open_backend
from gbdt_gpu.backends.self_check import ensure_trusted
from gbdt_gpu.cli.about import info
from gbdt_gpu.cli.timing import time_fits
from gbdt_gpu.losses.ranking.measures import MEASURES
from gbdt_gpu.losses.registry import LOSSES, Family
from gbdt_gpu.tables import as_source, learn_table
from gbdt_gpu.threads import thread_count
from gbdt_kernels.cuda.errors import DeviceError, OutOfDeviceMemory

# Given a device, the results that every device must give.
Trial = Callable[..., list[Any]]
COLUMNS, QUERY_ROWS, EXPLAINED_ROWS = 12, 25, 300
SMALL: dict[str, Any] = {
    "n_estimators": 2,
    "max_leaf_nodes": 8,
    "min_samples_leaf": 2,
    "verbose": False,
}


def _fit(kind: Any, X: Any, y: Any, parameters: dict[str, Any], device: str, **labels: Any) -> Any:
    """Fit with validation, and return the trees, the history and the predictions."""
    ranks = (labels.pop("qid"),) if "qid" in labels else ()
    model = kind(**SMALL | parameters, device=device)
    model.fit(X, y, *ranks, eval_set=[(X, y, *ranks)], **labels)
    forest, predict = model._fit.model.forest, getattr(model, "predict_proba", model.predict)
    splits = [forest.splits[name] for name in forest.splits.dtype.names]
    return [*splits, forest.values, *model.history_["validation_0"].values(), predict(X)]


def _folds(X: np.ndarray, y: np.ndarray, device: str) -> list[Any]:
    model = GBDTRegressor(**SMALL, early_stopping=True, derived_features=["pairs"], device=device)
    return [cross_validate(model, X, y, cv=2).predictions]


def _edges(X: np.ndarray, device: str) -> list[Any]:
    table = learn_table(as_source(X))
    with open_backend(choose_device(device, 0, 1), 1) as backend:
        bin_mapper = backend.fit_bin_mapper(table, None, 255, however_small=True)
    return [bin_mapper.edges, bin_mapper.starts]


def _use(X: np.ndarray, y: np.ndarray, method: str, device: str) -> list[Any]:
    model = GBDTRegressor(**SMALL, device="cpu").fit(X, y).set_params(device=device)
    return [getattr(model, method)(X[:EXPLAINED_ROWS])]


def _from_device_arrays(X: np.ndarray, y: np.ndarray, ordinal: int, device: str) -> list[Any]:
    import cupy

    from gbdt_kernels.cuda.device import selected

    with selected(ordinal):
        table = X if device == "cpu" else cupy.asarray(X)
        model = GBDTRegressor(**SMALL, device=device, categorical_features=[COLUMNS - 1])
        model.set_params(target_encoding=True, derived_features=["projections", "pairs"])
        predicted = model.fit(table, y).predict(table)
        return [predicted if device == "cpu" else predicted.get()]


def trials(rows: int, ordinal: int) -> Iterator[tuple[str, Trial]]:
    """Name each feature that has GPU code of its own, with a small use of it."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, COLUMNS))
    X[:, -1] = rng.integers(0, 20, rows)
    y = np.exp(np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 4 + X[:, -1] % 2 + rng.normal(0, 0.2, rows))
    X[rng.random(X.shape) < 0.05] = np.nan
    grades, qid = np.digitize(y, [1, 2, 4]), np.arange(rows) // QUERY_ROWS

    def regression(table: Any = X, **parameters: Any) -> Trial:
        return partial(_fit, GBDTRegressor, table, y, parameters)

    for loss in LOSSES[Family.REGRESSION]:
        parameters = {"loss": loss, "eval_metric": ["loss", "rmse", "mae"]}
        yield f"loss {loss}", partial(_fit, GBDTRegressor, X, y / y.max(), parameters)
    for loss in LOSSES[Family.CLASSIFICATION]:
        parameters = {"loss": loss, "eval_metric": ["loss", "auc", "accuracy"]}
        yield f"loss {loss}", partial(_fit, GBDTClassifier, X, y > 2, parameters)
    for loss in LOSSES[Family.RANKING]:
        parameters = {"loss": loss, "eval_metric": list(MEASURES)}
        yield f"loss {loss}", partial(_fit, GBDTRanker, X, grades, parameters, qid=qid)
    bounds = np.column_stack([y, np.where(qid % 3, y, np.inf)])
    for loss in LOSSES[Family.SURVIVAL]:
        yield f"loss {loss}", partial(_fit, GBDTSurvival, X, bounds, {"loss": loss})
    yield "many classes", partial(_fit, GBDTClassifier, X, grades, {})
    mixed = csr_array(np.column_stack([np.tile(np.where(X > 2, X, 0)[:, :-1], 20), X[:, -1] % 4]))
    options = {"categorical_features": [mixed.shape[1] - 1], "l1_regularization": 0.1}
    yield "sparse batches", partial(_fit, GBDTClassifier, mixed, grades, options)
    yield "many targets", partial(_fit, GBDTRegressor, X, np.column_stack([y, grades]), {})
    vectors = {"multi_strategy": "multi_output_tree", "subsample": 0.9}
    yield "vector leaves", partial(_fit, GBDTClassifier, X, grades, vectors)
    yield "float32", regression(X.astype(np.float32))
    yield "categories", regression(categorical_features=[COLUMNS - 1], target_encoding=False)
    yield "target encodings", regression(categorical_features=[COLUMNS - 1], target_encoding=True)
    yield "sampling", regression(subsample=0.7, max_features_per_tree=0.8, max_features=0.8)
    yield "sampling by gradient", regression(sampling_method="gradient", subsample=0.5)
    yield "random splits", regression(splitter="random", categorical_features=[COLUMNS - 1])
    yield "constraints", regression(monotonic_cst={0: 1}, interaction_cst=[[0, 1], [2, 3]])
    yield "very large trees", regression(max_leaf_nodes=1100, min_samples_leaf=1, n_estimators=1)
    yield "wide sums", partial(regression(), sample_weight=np.where(np.arange(rows) < 3, 1e10, 1))
    yield "sparse tables", regression(csr_array(np.tile(np.where(X > 2, X, 0)[:, :-1], 20)))
    yield "bin edges", partial(_edges, X[:, -2:].repeat(11, axis=0))  # enough rows to be sampled
    yield "folds", partial(_folds, X, y)
    yield "device arrays", partial(_from_device_arrays, X, y, ordinal)
    for method in ("apply", "shap_values", "shap_interaction_values"):
        yield method, partial(_use, X, y, method)


def _verdict(trial: Trial, device: str) -> str:
    try:
        found, expected = trial(device), trial("cpu")
    except Exception as error:  # the report is for whatever goes wrong
        return f"FAILED with {type(error).__name__}: {error}"
    same = [np.asarray(a).tobytes() for a in found] == [np.asarray(a).tobytes() for a in expected]
    return "same" if same else "DIFFERS from the CPU"


def check(
    gpu: Annotated[int, typer.Option(min=0, help="The number of the GPU.")] = 0,
    rows: Annotated[int, typer.Option(min=300, help="In the table that is compared.")] = 20_000,
    timed_rows: Annotated[
        int, typer.Option(min=0, help="In the table that is timed; 0 for no timing.")
    ] = 500_000,
) -> None:
    """Check that a GPU gives the CPU's results for every feature, and time it.

    The report has none of your data, so you can paste it into a bug report. The status is 1 if the
    GPU is missing or fails any check.
    """
    info()
    device, verdicts = f"cuda:{gpu}", []
    print(f"\nResults on {device}, against the CPU's:", flush=True)
    try:
        ensure_trusted(gpu, thread_count(None), again=True)
    except (DeviceError, OutOfDeviceMemory) as error:
        print(f"  FAILED: {error}")
    else:
        for name, trial in trials(rows, gpu):
            verdicts.append(_verdict(trial, device))
            print(f"  {name:26}{verdicts[-1]}", flush=True)
    passed = set(verdicts) == {"same"}
    if timed_rows:
        time_fits(timed_rows, device if verdicts else None)
    print(f"\n{device} {'passed every check' if passed else 'did not pass'}.")
    sys.exit(0 if passed else 1)
