"""The estimators behave as scikit-learn expects."""

import datetime
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gbdt_gpu import GBDTClassifier, GBDTRegressor, load
from support import problem, table


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [GBDTClassifier, GBDTRegressor])
@pytest.mark.parametrize("parameters", [{}, {"n_estimators": 20, "min_samples_leaf": 1}], ids=str)
def test_check_estimator(estimator, parameters):
    results = check_estimator(estimator(**parameters), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed
    assert len(results) > 40


def test_a_pipeline_that_stops_early_is_searched_in_parallel():
    model, X, y = problem("binary", 600, n_estimators=40, early_stopping=True)
    pipeline = make_pipeline(StandardScaler(), model)
    grid = {"gbdtclassifier__learning_rate": [1e-4, 0.2]}
    serial, parallel = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(X, y) for n in (1, 2))
    assert parallel.best_params_ == {"gbdtclassifier__learning_rate": 0.2}
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


def test_a_clone_has_the_parameters_and_no_model():
    model, X, y = problem("huber", monotonic_cst={1: 1}, interaction_cst=[[0, 1]])
    copy = clone(model.fit(X, y))
    assert copy.get_params() == model.get_params()
    assert not hasattr(copy, "n_features_in_")


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-7, 2**62, 2**62 + 1]),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([1.0, 3.0], np.float32),
        np.array(["", "bad", "größer"]),
        np.array([b"a", b"\xff"]),
        np.array(["no", "yes"], object),
        np.array(["no", "yes"], np.dtypes.StringDType()),
        np.array(["2020-01-01", "2021-06-30"], "datetime64[ns]"),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_of_any_type_come_back_as_they_were(classes, tmp_path):
    X, _ = table(200, levels=len(classes))
    y = classes[X[:, 0].astype(int)]
    model = GBDTClassifier(n_estimators=3, learning_rate=1).fit(X, y)
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        assert_array_equal(each.classes_, classes, strict=True)
        assert_array_equal(each.predict(X), y, strict=True)
        assert each.score(X, y) == 1


def test_importing_and_a_small_fit_touch_neither_cuda_nor_optional_packages():
    script = """
import sys
import gbdt_gpu

optional = {"matplotlib", "onnx", "dask", "duckdb", "typer", "polars", "torch"}
assert not optional & set(sys.modules), optional & set(sys.modules)
gbdt_gpu.GBDTRegressor(n_estimators=1).fit([[0.0], [1.0]], [0, 1]).predict([[0.0]])
cuda = {"cupy", "cuda.bindings", "numba.cuda", "gbdt_kernels.cuda.compiler"}
assert not cuda & set(sys.modules), cuda & set(sys.modules)
import gbdt_gpu.lightgbm
assert "lightgbm" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
