"""What holds for every family of derived features."""

import functools
import io
import json
import pickle
import zipfile

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRegressor, load, runtime
from gbdt_gpu.explain.trees import features_of
from gbdt_gpu.model.merging import merged
from gbdt_gpu.prediction import predict
from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.derived import CategoryLookup, Derivations, Pair, Projection, category_keys
from gbdt_gpu.tables.derived.inputs import GivenInputs
from gbdt_gpu.training.feature_learning import LEARNERS
from support import PROBLEMS, derivable, outputs, problem, saved_bytes

FAMILIES = ["projections", "pairs", "crosses", "calendar", "text"]
QUICK = {"n_estimators": 12, "learning_rate": 0.4, "max_leaf_nodes": 8, "device": "cpu"}


@functools.cache
def fitted(*families, classes=False, seed=0):
    X, y = derivable(seed=seed)
    estimator, y = (GBDTClassifier, np.digitize(y, [-1, 1])) if classes else (GBDTRegressor, y)
    return estimator(**QUICK, derived_features=families).fit(X, y)


def odd_rows():
    """New rows, with missing, unseen and extreme values."""
    X, _ = derivable(400, seed=1)
    for place, value in enumerate([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e300]):
        X.loc[place::13, "a"] = X.loc[place::17, "mass"] = X.loc[place::19, "height"] = value
    X.loc[::7, "color"], X.loc[::11, "shape"] = "new", None
    X.loc[::23, "when"], X.loc[1::23, "when"] = pd.NaT, pd.Timestamp("1931-07-01 06:59:59.5Z")
    for place, note in enumerate([None, "", " . ", "W0É!w1é", "電影 w0é\0😀", "x" * 99, "w0é"]):
        X.loc[place::29, "note"] = note
    return X


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_used_and_shown(family):
    model = fitted(family)
    assert model._fit.model.derived_in_use
    assert model.chosen_params_["derived_features"] == (family,)
    assert clone(model).set_params(**model.chosen_params_).fit(*derivable()).n_iter_ == 12


def test_a_default_fit_learns_each_family_once_for_each_set_of_rows(monkeypatch):
    (X, y), learn, tables = derivable(500), LEARNERS["text"], []
    monkeypatch.setitem(LEARNERS, "text", lambda own: tables.append(own.data) or learn(own))
    model = GBDTRegressor(learning_rate=0.5, device="cpu").fit(X, y)
    assert 1 < len(tables) == len(set(tables))
    assert model._fit.model.text_columns == [9]
    again = GBDTRegressor(**model.chosen_params_, device="cpu").fit(X, y)
    assert_array_equal(again.predict(X), model.predict(X))


def test_auto_and_bad_values():
    X, y = derivable(100)
    assert GBDTRegressor(n_estimators=1).fit(X, y).chosen_params_["derived_features"] == ()
    model = GBDTRegressor(n_estimators=1, derived_features=["pairs", "projections", "pairs"])
    assert model.fit(X, y).chosen_params_["derived_features"] == ("projections", "pairs")
    for bad in ("pairs", ["sums"], [["pairs"]], True):
        with pytest.raises(ValueError, match="derived_features must be 'auto' or a list of some"):
            model.set_params(derived_features=bad).fit(X, y)


@pytest.mark.parametrize("name", PROBLEMS)
def test_every_loss_takes_them(name):
    model, X, y = problem(name, missing=0.1, n_estimators=2, derived_features=FAMILIES)
    assert {Pair, Projection} <= set(map(type, model.fit(X, y)._fit.model.derived))
    assert np.isfinite(outputs(model, X)).all()


@pytest.mark.parametrize("classes", [False, True])
def test_every_way_to_predict_gives_the_same_bits(classes):
    model, X = fitted(*FAMILIES, classes=classes), odd_rows()
    expected, content = outputs(model, X), saved_bytes(model)
    unpickled = pickle.loads(pickle.dumps(model))
    assert saved_bytes(unpickled) == content
    assert unpickled.chosen_params_ == model.chosen_params_
    for other in (model, unpickled, runtime.load(content)):
        for table in (X, pl.from_pandas(X), X[:50]):
            assert_array_equal(outputs(other, table), expected[: len(table)])
        for row in range(20):
            assert_array_equal(outputs(other, X[row : row + 1]), expected[row : row + 1])
    assert_array_equal(outputs(model, Dataset(X)), expected)


def test_validation_scores_what_prediction_gives():
    (X, y), model = derivable(), clone(fitted(*FAMILIES))
    data = Dataset(X, y)
    model.fit(data[:600], eval_set=[data[np.arange(899, 599, -1)], (X[600:], y[600:])])
    error = np.sqrt(((model.predict(X[600:]) - y[600:]) ** 2).mean())
    assert [own["rmse"][-1] for own in model.history_.values()] == pytest.approx([error] * 2)


@pytest.mark.parametrize("sample_rows", [300, 20_000])
def test_streams_and_threads_give_the_same_model(sample_rows, monkeypatch):
    monkeypatch.setattr("gbdt_gpu.training.learners.inputs.SAMPLE_ROWS", sample_rows)
    monkeypatch.setattr("gbdt_gpu.training.learners.text.MOST_ROWS", 2 * sample_rows)
    (X, y), model = derivable(), clone(fitted(*FAMILIES)).set_params(early_stopping=True)
    expected = saved_bytes(model.fit(X, y))
    monkeypatch.setattr("gbdt_gpu.dataset.stores.base.ROWS_AT_ONCE", 250)
    stream = Dataset.from_batches([(X[a:b], y[a:b]) for a, b in [(0, 1), (1, 500), (500, 900)]])
    assert saved_bytes(model.set_params(n_jobs=2).fit(stream)) == expected
    assert_array_equal(model.predict(stream), model.predict(X))
    assert_array_equal(model.shap_values(stream[:9]), model.shap_values(X[:9]))
    assert model.score(*derivable(seed=1)) > 0.7


def test_a_wide_sparse_table_gives_the_dense_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 400)) * (rng.random((600, 400)) < 3 / np.arange(1, 401))
    X[:, 4:6] = rng.integers(3, size=(600, 2))
    y = X[:, :3].sum(axis=1) + X[:, 0] * X[:, 1] + 2 * (X[:, 4] == X[:, 5])
    model = GBDTRegressor(**QUICK, derived_features=FAMILIES, categorical_features=[4, 5])
    expected, matrix = saved_bytes(model.fit(X, y)), sparse.csr_array(X)
    assert Dataset.unbinned(matrix, None).store.is_sparse
    assert saved_bytes(model.fit(matrix, y)) == expected
    assert model._fit.model.derived[0].columns == (0, 1, 2, 4, 5)
    for other in (model, runtime.load(expected)):
        assert_array_equal(other.predict(matrix), model.predict(X))
    assert_array_equal(model.shap_values(matrix[:5]), model.shap_values(X[:5]))


def test_a_warm_start_resumes_or_adds_a_stage(tmp_path):
    X, y = derivable()
    clone(fitted(*FAMILIES)).set_params(n_estimators=5).fit(X, y).save(tmp_path / "model")
    model = load(tmp_path / "model").set_params(warm_start=True, n_estimators=12).fit(X, y)
    assert_array_equal(model.predict(X), fitted(*FAMILIES).predict(X))
    model.set_params(n_estimators=15).fit(*derivable(seed=2))
    assert_array_equal(list(model.staged_predict(X))[11], fitted(*FAMILIES).predict(X))
    names = [column.name for column in features_of(model._fit.model)]
    assert len(set(names)) == len(names)


def scores_of(model, X):
    return predict(model, X, None, lambda _, scores: scores[0], "cpu", 1)


def test_merged_models_keep_their_own_features(monkeypatch):
    monkeypatch.setattr("gbdt_gpu.model.merging.MOST_EDGES", 5)  # so that features need copies
    members = [fitted(*FAMILIES), fitted("pairs"), fitted(*FAMILIES, seed=2)]
    models, X = [member._fit.model for member in members], odd_rows()
    expected = sum(scores_of(model, X) - model.base_scores for model in models)
    assert_allclose(scores_of(merged(models), X), expected + models[0].base_scores, atol=1e-12)


@pytest.mark.parametrize("classes", [False, True])
def test_onnx_scores_alike(classes, tmp_path):
    model, X = fitted(*FAMILIES, classes=classes), odd_rows()
    model.to_onnx(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in (X, X[:1], X[2:3], X[6:7]):
        feed = {name: rows[name].to_numpy() for name in rows.select_dtypes(float)}
        feed |= {
            name: rows[name].fillna("").to_numpy(object) for name in ("color", "shape", "note")
        }
        feed["when"] = (rows.when - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        feed["note_code_points"] = feed["note"].astype(str)[:, None].view(np.int32)
        expected = (model.decision_function if classes else model.predict)(rows)
        assert_allclose(session.run(["scores"], feed)[0], expected, atol=1e-12)


@pytest.mark.parametrize("family", FAMILIES)
def test_lightgbm_s_format_refuses_them(family, tmp_path):
    with pytest.raises(ValueError, match=rf"'{family}'.*derived_features=\[\]"):
        fitted(family).to_lightgbm(tmp_path / "model.txt")


def test_constraints_hold_through_them():
    (X, y), model = derivable(), clone(fitted(*FAMILIES))
    model.set_params(monotonic_cst={"a": -1, "mass": -1, "when": 1}).fit(X, y)
    assert model._fit.model.derived_in_use
    for name in ("a", "mass"):
        moved = [model.predict(X.assign(**{name: value})) for value in np.linspace(-3, 3, 9)]
        assert (np.diff(moved, axis=0) <= 0).all()
    times = pd.date_range("2022-01-01", periods=5, freq="5h", tz="UTC")
    assert (np.diff([model.predict(X.assign(when=time)) for time in times], axis=0) >= 0).all()
    group = ["a", "b", "mass", "color"]
    model.set_params(monotonic_cst=None, interaction_cst=[group]).fit(X, y)
    assert model._fit.model.derived_in_use
    other = derivable(seed=1)[0]
    swapped = model.predict(X.assign(**other[group])) + model.predict(other.assign(**X[group]))
    assert_allclose(swapped, model.predict(X) + model.predict(other), atol=1e-12)


@pytest.mark.parametrize("classes", [False, True])
def test_shap_values_add_up_in_the_user_s_columns(classes):
    model, X = fitted(*FAMILIES, classes=classes), odd_rows()[:60]
    values, matrices = model.shap_values(X), model.shap_interaction_values(X)
    assert values.shape[1] == X.shape[1] + 1
    scores = (model.decision_function if classes else model.predict)(X)
    assert_allclose(values.sum(axis=1), scores, atol=1e-10)
    assert_allclose(matrices.sum(axis=2), values, atol=1e-10)
    assert_allclose(matrices, matrices.swapaxes(1, 2), atol=1e-12)
    assert_allclose(pickle.loads(pickle.dumps(model)).shap_values(X), values, atol=1e-12)
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_each_column_gets_what_it_contributed():
    X = np.random.default_rng(0).normal(size=(2000, 5))
    X[:, 4], slopes = 7, np.array([3, -2, 1, 0, 0])
    model = GBDTRegressor(n_estimators=40, derived_features=["projections"]).fit(X, X @ slopes)
    errors = np.abs(model.shap_values(X)[:, :-1] - X * slopes).mean(axis=0)
    assert (errors < [0.3, 0.3, 0.2, 0.005, 1e-300]).all()
    assert_allclose(model.feature_importances_, slopes**2 / 14, atol=0.02)


def test_names_can_be_read():
    names = set(fitted(*FAMILIES).trees_to_dataframe()["column"].dropna())
    assert {"mass / height", "cross(color, shape)", "hour(when)"} <= names
    assert any(name.startswith("linear(") and name.endswith(" more)") for name in names)
    X = pd.DataFrame({"shop": np.arange(2000) % 40})
    model = GBDTRegressor(n_estimators=1, target_encoding=True, categorical_features=["shop"])
    features = features_of(model.fit(X, X["shop"] % 3)._fit.model)
    assert [column.name for column in features] == ["shop", "encoding(shop)", "count(shop)"]


def test_features_that_no_tree_uses_are_not_computed(monkeypatch):
    model, computed = clone(fitted("pairs")).set_params(n_estimators=1, max_leaf_nodes=2), []
    model.fit(*derivable())
    together = Pair.together
    monkeypatch.setattr(Pair, "together", lambda own, s: computed.extend(own) or together(own, s))
    model.predict(odd_rows())
    assert len(computed) <= 1 < len(model._fit.model.derived)


def test_lookups_give_the_same_by_index_as_by_search():
    rng = np.random.default_rng(0)
    schema = Schema(tuple(Column(None, "category", tuple(range(n))) for n in (5, 9, 3)))
    inputs = GivenInputs({c: rng.integers(-1, n, 200) for c, n in enumerate((5, 9, 3))}, 200)
    lookups = [
        CategoryLookup(columns, np.array(keys), rng.normal(size=len(keys)), default)
        for columns, keys, default in [
            ((1,), [2, 5], 7),
            ((2, 0), [0, 8, 15], np.nan),
            ((0, 1), [31], 0),
        ]
    ]
    assert [each.batch for each in lookups] == [None] * 3
    expected = [
        each.at(category_keys(schema, each.columns, inputs.floats(np.array(each.columns))))
        for each in lookups
    ]
    assert_array_equal(Derivations(schema, lookups)(inputs), expected)


DAMAGE = {
    "projection": [
        {"columns": [0]}, {"columns": [0.0]}, {"kind": "spline"},
        {"slopes": lambda a: a * np.nan}, {"effects": lambda a: a[1:]}, {"shares": lambda a: 2 * a},
    ],
    "pair": [{"columns": [0]}, {"operation": "+"}, {"share": 2}, {"typical": [1]}],
    None: [{"columns": [0]}, {"keys": lambda a: -a}],
    "calendar": [{"columns": [0]}, {"part": "week"}, {"changes": lambda a: a[::-1]}],
    "text": [{"columns": [0]}, {"measure": "word"}, {"hashes": lambda a: -a}],
}  # fmt: skip


@pytest.mark.parametrize(("kind", "change"), [(k, c) for k in DAMAGE for c in DAMAGE[k]])
def test_a_damaged_feature_is_refused(kind, change):
    with zipfile.ZipFile(io.BytesIO(saved_bytes(fitted(*FAMILIES)))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(members["model.json"])
    assert header["format"] == 2
    number = [entry.get("kind") for entry in header["derived"]].index(kind)
    for key, value in change.items():
        if callable(value):
            name = f"derived_{number}_{key}.npy"
            np.save(buffer := io.BytesIO(), value(np.load(io.BytesIO(members[name]))))
            members[name] = buffer.getvalue()
        else:
            header["derived"][number][key] = value
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in (members | {"model.json": json.dumps(header)}).items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match="damaged"):
        runtime.load(file.getvalue())


def test_every_family_gives_the_cpus_model_on_a_gpu(gpu):
    X, y = derivable()
    model = GBDTRegressor(**QUICK | {"n_estimators": 3}, derived_features=FAMILIES)
    on_cpu, on_gpu = (clone(model).set_params(device=d).fit(X, y) for d in ("cpu", "cuda"))
    derived = on_gpu._fit.model.derived
    assert {getattr(each, "family", "crosses") for each in derived} == set(FAMILIES)
    assert saved_bytes(on_gpu) == saved_bytes(on_cpu)
    assert_array_equal(on_gpu.predict(odd_rows()), on_cpu.predict(odd_rows()))
