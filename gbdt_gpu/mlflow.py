"""Logging a model to MLflow, with its parameters and curves, and loading it back."""

import math
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

try:
    import mlflow
    import pandas as pd
    from mlflow.entities import Metric
except ImportError as error:
    raise ImportError("This module needs MLflow: pip install mlflow") from error

from gbdt_gpu.model import model_file
from gbdt_gpu.model.parameters import check, exactly
from gbdt_gpu.model.result import History
from gbdt_gpu.runtime import load as load_predictor
from gbdt_gpu.version import __version__

FILE = "model.gbdt"


def log_model(
    model: Any,
    name: str = "model",
    *,
    method: str = "predict",
    input_example: Any = None,
    **options: Any,
) -> Any:
    """Log a fitted model, its parameters and its curves, and return MLflow's `ModelInfo`.

    They go to the active run, and one is started if there is none.

    Parameters
    ----------
    model : tree estimator
        It is stored as a model file, with no pickle.
    name : str, default="model"
        The model's name in the run. Any other name is also put before its parameters and metrics,
        so that one run can hold several models.
    method : str, default="predict"
        What `mlflow.pyfunc` and MLflow's server call: "predict", "predict_proba", or
        "decision_function" for raw scores. They read any offset from a column named "offset".
    input_example : table, optional
        A few rows, from which the model's signature is inferred. MLflow then holds requests to it,
        and takes a pandas category column only as its plain values.
    **options
        For `mlflow.pyfunc.log_model`, such as `registered_model_name` or `pip_requirements`.
    """
    history = model.history_  # which refuses a model that is not fitted
    methods = ["predict", "predict_proba"][: 1 + hasattr(model, "predict_proba")]
    check("method", method, [*map(exactly, [*methods, "decision_function"])])
    if "conda_env" not in options and "extra_pip_requirements" not in options:
        options.setdefault("pip_requirements", [f"gbdt-gpu=={__version__}", "pandas"])
    input_example = _without_categories(input_example)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, FILE))
        if input_example is not None and "signature" not in options:
            results = _Served(path, method).predict(input_example)
            options["signature"] = mlflow.models.infer_signature(input_example, results)
        prefix = "" if name == "model" else f"{name}/"
        run = (mlflow.active_run() or mlflow.start_run()).info.run_id
        mlflow.log_params({prefix + key: value for key, value in _parameters(model).items()})
        mlflow.MlflowClient().log_batch(run, metrics=list(_curves(history, prefix)))
        return mlflow.pyfunc.log_model(
            name=name,
            loader_module=__name__,
            data_path=str(path),
            input_example=input_example,
            model_config={"method": method},
            **options,
        )


def load_model(model_uri: str) -> Any:
    """The estimator that `log_model` logged, from a URI such as "models:/churn/3"."""
    from gbdt_gpu.estimators import load  # which a server, with only the runtime, need not import

    with tempfile.TemporaryDirectory() as folder:
        root = Path(mlflow.artifacts.download_artifacts(model_uri, dst_path=folder))
        flavor = mlflow.models.Model.load(root).flavors.get("python_function", {})
        if flavor.get("loader_module") != __name__:
            raise ValueError(f"{model_uri} was not logged by gbdt_gpu.mlflow.log_model.")
        return load(root / flavor["data"])


def _without_categories(table: Any) -> Any:
    """Give a pandas frame's category columns as their values, since a signature lacks that type."""
    if not isinstance(table, pd.DataFrame):
        return table
    return table.apply(lambda column: column.to_numpy() if column.dtype == "category" else column)


def _parameters(model: Any) -> dict[str, Any]:
    """The parameters that shaped the model, with each "auto" as what it came to."""
    parameters = model.get_params(deep=False) | model.chosen_params_
    return {name: value for name, value in parameters.items() if name not in model_file.RUNNING}


def _curves(history: History, prefix: str) -> Iterator[Metric]:
    """Each metric after each round that was scored. A step is a number of rounds."""
    now = int(1000 * time.time())
    for rows, metrics in history.items():
        for metric, values in metrics.items():
            key = re.sub(r"[^/\w.\- ]", "_", f"{prefix}{rows}/{metric}".replace("@", "_at_"))
            for step, value in enumerate(values, 1):
                if not math.isnan(value):
                    yield Metric(key, value, now, step)


class _Served:
    """A model as `mlflow.pyfunc` calls it. It runs on the runtime, so it compiles nothing."""

    def __init__(self, path: str | Path, method: str) -> None:
        self._predictor = load_predictor(path)
        self._method = getattr(self._predictor, method)

    def predict(self, model_input: Any, params: Any = None) -> Any:
        columns = getattr(model_input, "columns", ())
        has_offset = self._predictor.uses_offset_ and "offset" in columns
        return self._method(model_input, model_input["offset"] if has_offset else None)


def _load_pyfunc(path: str, model_config: dict[str, str]) -> _Served:
    """The function that MLflow looks for in a model's loader module."""
    return _Served(path, model_config["method"])
