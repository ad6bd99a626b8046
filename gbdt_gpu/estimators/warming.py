"""Compiling every kernel ahead of time, by fitting and using small models of every kind."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gbdt_gpu.backends import choose_device, open_backend
from gbdt_gpu.binning.fitting import SAMPLE_ROWS
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.estimators.classifier import GBDTClassifier
from gbdt_gpu.estimators.ranker import GBDTRanker
from gbdt_gpu.estimators.regressor import GBDTRegressor
from gbdt_gpu.estimators.survival import GBDTSurvival
from gbdt_gpu.losses.ranking.measures import MEASURES
from gbdt_gpu.losses.registry import LOSSES, Family
from gbdt_gpu.model.parameters import check_parameters
from gbdt_gpu.tables import as_source, learn_table
from gbdt_gpu.tables.derived import ColumnCopy, Derivations, WithDerived

ROWS = 3000  # enough to take the paths that large tables do
FEW_ROWS = 100


def warmup(device: str = "cpu") -> None:
    """Compile the kernels now, into the disk cache, so that no later fit or prediction waits.

    Call it while building an image, on the kind of processor that will run the image.

    Parameters
    ----------
    device : str, default="cpu"
        With "cuda", or a numbered GPU such as "cuda:1", that GPU's kernels are compiled as well.
    """
    check_parameters({"device": device})
    for each in dict.fromkeys([device, "cpu"]):
        shared = {"n_estimators": 1, "max_leaf_nodes": 4, "device": each, "verbose": False}
        _compile_for_tables(shared)
        _compile_for_losses(shared)
        _compile_for_binning(each)
    _compile_for_long_tables()


def _compile_for_long_tables() -> None:
    """Sampling the rows, and finding the values that the sample misses."""
    column = (np.arange(SAMPLE_ROWS + 1) == 0)[:, None]
    for dtype in ("f4", "f8"):
        for X in (column.astype(dtype), csr_array(column, dtype=dtype)):
            Dataset(X, device="cpu")


def _compile_for_binning(device: str) -> None:
    """What a GPU does only for a large table, or for a model that has derived features."""
    for dtype in ("f4", "f8"):
        table = learn_table(as_source(np.ones((2, 1), dtype)))
        features = WithDerived(table, Derivations(table.schema, [ColumnCopy((0,))]), alone=True)
        with open_backend(choose_device(device, 0, 1), 1) as backend:
            backend.bin(features, slice(0, 2), backend.fit_bin_mapper(table, None, 2, True))


def _compile_for_tables(shared: dict[str, Any]) -> None:
    """Binning, growing, predicting and explaining, for each form of table."""
    rng = np.random.default_rng(0)
    dense, y = rng.normal(size=(ROWS, 30)), np.arange(ROWS) % 2
    sparse = csr_array(dense * (dense > 2))
    for X in (table.astype(dtype) for table in (dense, sparse) for dtype in ("f4", "f8")):
        model = GBDTClassifier(**shared).fit(X, y)
        GBDTClassifier(**shared).fit(X, np.arange(ROWS) % 3)  # a batch of trees
        for rows in (1, FEW_ROWS, ROWS):
            model.predict_proba(X[:rows])
        model.apply(X[:FEW_ROWS])
        model.shap_values(X[:1])
        model.shap_interaction_values(X[:1])
    codes = np.arange(ROWS)[:, None] % 100
    GBDTRegressor(**shared, categorical_features=[0], target_encoding=True).fit(codes, y)
    GBDTRegressor(**shared, derived_features=["projections"]).fit(dense[:FEW_ROWS], y[:FEW_ROWS])
    GBDTClassifier(**shared, categorical_features=[0]).fit(codes, codes[:, 0] % 3).shap_values(
        [[0]]
    )


def _compile_for_losses(shared: dict[str, Any]) -> None:
    """Every built-in loss, with every metric that it takes."""
    rows = np.arange(FEW_ROWS)
    X, y, qid = rows[:, None].astype(np.float64), rows % 3 + 1, rows // 10
    for loss in LOSSES[Family.REGRESSION]:
        model = GBDTRegressor(**shared, loss=loss, eval_metric=["loss", "rmse", "mae"])
        model.fit(X, y / 3, eval_set=[(X, y / 3)]).predict(X)
    others = ["mape", "msle", "tweedie_deviance"]  # whose kernels do not depend on the loss
    GBDTRegressor(**shared, eval_metric=others).fit(X, y, eval_set=[(X, y)])
    two_classes = [(loss, y > 1) for loss in LOSSES[Family.CLASSIFICATION]]
    for loss, classes in [*two_classes, ("log_loss", y)]:
        classifier = GBDTClassifier(**shared, loss=loss, eval_metric=["loss", "accuracy"])
        classifier.fit(X, classes, eval_set=[(X, classes)])
    by_order = GBDTClassifier(**shared, eval_metric=["auc", "average_precision"])
    by_order.fit(X, y > 1, eval_set=[(X, y > 1)])
    GBDTClassifier(**shared, multi_strategy="multi_output_tree").fit(X, y)
    for loss in LOSSES[Family.RANKING]:
        ranker = GBDTRanker(**shared, loss=loss, eval_metric=list(MEASURES))
        ranker.fit(X, y, qid, position=rows % 10, eval_set=[(X, y, qid)])
    bounds = np.column_stack([y, y])
    for loss in LOSSES[Family.SURVIVAL]:
        survival = GBDTSurvival(**shared, loss=loss, eval_metric=["loss", "concordance"])
        survival.fit(X, bounds, eval_set=[(X, bounds)])
