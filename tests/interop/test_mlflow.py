"""Models in a real MLflow store, which is a local SQLite file."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from gbdt_gpu import GBDTRanker, GBDTRegressor
from support import problem, saved_bytes, table

mlflow = pytest.importorskip("mlflow")
flavor = pytest.importorskip("gbdt_gpu.mlflow")


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("tests", folder.as_uri()))
    yield
    mlflow.set_tracking_uri(None)


def test_one_call_logs_the_model_its_parameters_and_its_curves():
    model, X, y = problem("multiclass")
    X = pd.DataFrame(X).add_prefix("x").assign(town=np.where(y == 1, "Ayr", "Ely"))
    X["size"] = pd.Categorical(np.where(X.x0 > 0, "large", "small"))
    model.fit(X, y, eval_set=[(X, y)])
    with mlflow.start_run() as run:
        info = flavor.log_model(
            model, method="predict_proba", input_example=X[:3], registered_model_name="towns"
        )
    client, run = mlflow.MlflowClient(), run.info.run_id
    parameters = client.get_run(run).data.params
    assert (parameters["learning_rate"], parameters["loss"]) == ("0.1", "log_loss")
    curve = {m.step: m.value for m in client.get_metric_history(run, "validation_0/loss")}
    assert curve == dict(enumerate(model.history_["validation_0"]["loss"], 1))
    assert info.signature.inputs.input_names() == list(X)
    for uri in (info.model_uri, "models:/towns/1", f"runs:/{run}/model"):
        assert saved_bytes(flavor.load_model(uri)) == saved_bytes(model)
    served = mlflow.pyfunc.load_model(info.model_uri)
    assert_array_equal(served.predict(X.astype({"size": str})), model.predict_proba(X))


def test_a_run_holds_a_ranker_and_a_model_with_an_offset():
    X, y = table(kind="classes")
    X, qid = pd.DataFrame(X).add_prefix("x"), np.arange(len(X)) // 10
    ranker = GBDTRanker(n_estimators=2).fit(X, y, qid, eval_set=[(X, y, qid)])
    counts = GBDTRegressor(loss="poisson", n_estimators=3).fit(X, y, offset=X.x3)
    with mlflow.start_run() as run:
        flavor.log_model(ranker, "ranker")
        served = mlflow.pyfunc.load_model(flavor.log_model(counts, "counts").model_uri)
    logged = mlflow.get_run(run.info.run_id).data
    assert [logged.params[f"{name}/n_estimators"] for name in ("ranker", "counts")] == ["2", "3"]
    assert list(logged.metrics) == ["ranker/validation_0/ndcg_at_10"]
    assert_array_equal(served.predict(X.assign(offset=X.x3)), counts.predict(X, X.x3))
    with pytest.raises(ValueError, match="fitted with an offset"):
        served.predict(X)


def test_bad_calls_are_refused_before_anything_is_logged(tmp_path):
    model, X, y = problem("squared_error")
    with pytest.raises(NotFittedError):
        flavor.log_model(model)
    with pytest.raises(ValueError, match="method must be 'predict' or 'decision_function'"):
        flavor.log_model(model.fit(X, y), method="predict_proba")
    assert mlflow.active_run() is None
    mlflow.pyfunc.save_model(tmp_path / "other", loader_module="other", pip_requirements=[])
    with pytest.raises(ValueError, match="was not logged by"):
        flavor.load_model(str(tmp_path / "other"))
