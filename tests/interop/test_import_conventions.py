"""An imported model reads tables and offsets as its own library does, however it is run."""

import json
import pickle
import re
import zipfile

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gbdt_gpu import Dataset, GBDTRegressor, import_model, load, prediction, runtime

LGB = {"n_estimators": 8, "verbose": -1, "n_jobs": 1}
XGB = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1}


def forms(source, folder):
    """The imported model as it is, after a file, after a pickle, and in the NumPy runtime."""
    model = import_model(source)
    model.save(path := folder / "model.gbdt")
    return model, load(path), pickle.loads(pickle.dumps(model)), runtime.load(path)


def sparse_table(density, dtype=float):
    """Its entries include stored zeros, which XGBoost tells from absent ones."""
    random = np.random.default_rng(0)
    stored = random.random((900, 30)) < density
    values = random.integers(-1, 3, stored.shape) % 3
    X = sparse.csr_matrix((values[stored].astype(dtype), np.nonzero(stored)), stored.shape)
    return X, (stored * (3 + values))[:, :4].sum(axis=1)


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize(("density", "dtype"), [(0.04, float), (0.04, np.int32), (0.3, "f4")])
def test_xgboost_takes_an_absent_entry_as_missing(density, dtype, categorical, tmp_path):
    X, y = sparse_table(density, dtype)
    types = ["q", "c"] + ["q"] * 28 if categorical else None
    source = xgboost.XGBRegressor(**XGB, feature_types=types, enable_categorical=categorical)
    wanted = source.fit(X, y).predict(X)
    assert np.abs(source.predict(X.toarray()) - wanted).max() > 1
    models = forms(source, tmp_path)
    for model in models:
        for table in (X, X.tocsc(), X.tocoo(), X[:1], X[:10], X[:100]):
            assert_allclose(model.predict(table), wanted[: table.shape[0]], atol=1e-5)
        assert_allclose(model.predict(X.toarray()), source.predict(X.toarray()), atol=1e-5)
    assert_allclose(models[0].predict(Dataset(X)), wanted, atol=1e-5)
    assert_allclose(models[0].shap_values(X).sum(axis=1), wanted, atol=1e-5)
    assert_allclose(list(models[0].staged_predict(X))[-1], wanted, atol=1e-5)


def test_the_gpu_takes_an_absent_entry_as_missing(gpu):
    X, y = sparse_table(0.04)
    source = xgboost.XGBRegressor(**XGB).fit(X, y)
    model = import_model(source).set_params(device="cuda")
    assert_allclose(model.predict(X[:60]), source.predict(X[:60]), atol=1e-5)


def test_a_warm_start_takes_an_absent_entry_as_missing():
    X, y = sparse_table(0.04)
    source = xgboost.XGBRegressor(**XGB).fit(X, y)
    entries, dense = X.tocoo(), np.full(X.shape, np.nan)
    dense[entries.row, entries.col] = entries.data
    scores = [
        import_model(source).set_params(warm_start=True, n_estimators=12).fit(table, y).predict(X)
        for table in (X, dense)
    ]
    assert_array_equal(*scores)
    assert np.std(scores[0] - y) < np.std(source.predict(X) - y)


def test_the_zeros_of_a_wide_dense_array_are_not_missing(monkeypatch):
    X, y = sparse_table(0.04)
    source, rows = xgboost.XGBRegressor(**XGB).fit(X, y), X[:50].toarray()
    monkeypatch.setattr(prediction, "WIDE", 10)
    assert_allclose(import_model(source).predict(rows), source.predict(rows), atol=1e-5)


def test_lightgbm_takes_an_absent_entry_as_zero():
    X, y = sparse_table(0.04)
    source = lightgbm.LGBMRegressor(**LGB, min_child_samples=3).fit(X, y)
    assert_allclose(import_model(source).predict(X), source.predict(X), atol=1e-12)


@pytest.mark.parametrize("objective", ["count:poisson", "binary:logistic", "multi:softprob"])
def test_an_offset_is_xgboosts_base_margin(objective, tmp_path):
    random = np.random.default_rng(0)
    X, classes = random.random((300, 2)), 3 if objective == "multi:softprob" else 2
    y = (X[:, 0] ** 2 * classes).astype(int)
    margin = random.normal(size=(300, 3) if classes == 3 else 300)
    kind = xgboost.XGBRegressor if objective == "count:poisson" else xgboost.XGBClassifier
    source = kind(**XGB, objective=objective).fit(X, y, base_margin=margin)
    method = "predict" if objective == "count:poisson" else "predict_proba"
    for model in forms(source, tmp_path):
        ours, theirs = getattr(model, method), getattr(source, method)
        assert_allclose(ours(X, offset=margin), theirs(X, base_margin=margin), atol=1e-5)
        assert_allclose(ours(X), theirs(X), atol=1e-5)
    total = import_model(source).shap_values(X, offset=margin).sum(axis=1)
    assert_allclose(total, source.predict(X, output_margin=True, base_margin=margin), atol=1e-5)


def test_an_offset_is_lightgbms_init_score():
    random = np.random.default_rng(0)
    X, start = random.random((300, 2)), random.normal(size=300)
    source = lightgbm.LGBMClassifier(**LGB, sigmoid=0.5).fit(X, X[:, 0] > 0.5, init_score=start)
    wanted = 1 / (1 + np.exp(-0.5 * (start + source.predict(X, raw_score=True))))
    assert_allclose(import_model(source).predict_proba(X, offset=start)[:, 1], wanted)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
def test_lightgbm_rounds_an_array_of_integers(dtype, tmp_path):
    X = (1_700_000_000 + np.arange(1500)[:, None]).astype(dtype)
    source = lightgbm.LGBMRegressor(**LGB).fit(X, np.arange(1500) // 100 % 3)
    assert (source.predict(X) != source.predict(X.astype(float))).any()
    for model in forms(source, tmp_path):
        for table in (X, X[:70], X.astype(float), pd.DataFrame(X)):
            assert_allclose(model.predict(table), source.booster_.predict(table), atol=1e-12)


def test_lightgbm_names_with_spaces(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).random((200, 3)), columns=["a b c", "d_e f", "g_h"])
    source = lightgbm.LGBMRegressor(**LGB).fit(X, X @ [1, 2, 3])
    underscored = X.set_axis(source.feature_name_, axis=1)
    for model in forms(source, tmp_path):
        for table in (X, X.iloc[:, ::-1], underscored, X.to_dict("records")):
            assert_allclose(model.predict(table), source.predict(X), atol=1e-12)
    ours = GBDTRegressor(n_estimators=1).fit(underscored, X.g_h)
    with pytest.raises(ValueError, match="missing"):
        ours.predict(X)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_any_number_in_a_column_of_codes_goes_where_the_library_sends_it(library, tmp_path):
    X = np.resize([0, 1, 2, 3, np.nan], (600, 1))
    y = np.resize([5.0, 0, 1, 0, 5], 600)
    if library == "lightgbm":
        source = lightgbm.LGBMRegressor(**LGB).fit(X, y, categorical_feature=[0])
    else:
        source = xgboost.XGBRegressor(**XGB, feature_types=["c"], enable_categorical=True).fit(X, y)
    rows = np.array([[0, 0.5, 1, 1.9, 2.5, 3, 4, 254, 255, 9000, 1e6, -1, -7, np.nan]]).T
    wanted = source.predict(rows)
    models = forms(source, tmp_path)
    for model in models:
        assert_allclose(model.predict(rows), wanted, atol=1e-5)
    models[0].to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(["prediction"], {"X": rows})[0], wanted, atol=1e-5)


@pytest.mark.parametrize("levels", [[1, 2, 3], ["p", "q", "r"]])
def test_xgboost_before_it_recorded_categories_takes_a_frames_codes(levels, tmp_path):
    X = pd.DataFrame({"shop": pd.Categorical.from_codes(np.arange(400) % 4 - 1, levels)})
    source = xgboost.XGBRegressor(**XGB, enable_categorical=True).fit(X, np.arange(400) % 4)
    document = json.loads(source.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    (tmp_path / "old.json").write_text(json.dumps(document))
    for model in forms(tmp_path / "old.json", tmp_path):
        assert_allclose(model.predict(X), source.predict(X), atol=1e-5)


def test_only_a_file_with_conventions_needs_the_newer_format(tmp_path):
    """Version 0.2.0 refuses a format above 1, and so cannot misread such a model."""
    X, y = sparse_table(0.3)
    imported = import_model(xgboost.XGBRegressor(**XGB).fit(X, y))
    for model, wanted in ((imported, 2), (GBDTRegressor(n_estimators=1).fit(X, y), 1)):
        model.save(tmp_path / "model.gbdt")
        with zipfile.ZipFile(tmp_path / "model.gbdt") as archive:
            assert json.loads(archive.read("model.json"))["format"] == wanted


@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_dart_weights_where_newer_xgboost_keeps_them(suffix, tmp_path):
    X = np.random.default_rng(0).random((200, 2))
    source = xgboost.XGBRegressor(**XGB, base_score=0).fit(X, 10 * X[:, 0])
    content = bytes(source.get_booster().save_raw(suffix))
    if suffix == "json":
        content = content.replace(b'"tree_info"', b'"weight_drop":%a,"tree_info"' % ([0.5] * 8))
    else:
        key = b"L" + (9).to_bytes(8) + b"tree_info"
        weights = b"i\x0bweight_drop[$d#i\x08" + np.full(8, 0.5, ">f4").tobytes()
        content = content.replace(key, weights + key)
    (path := tmp_path / f"model.{suffix}").write_bytes(content)
    assert_allclose(import_model(path).predict(X), source.predict(X) / 2, atol=1e-5)
    path.write_bytes(content.replace(b"weight_drop", b"weight_next"))
    with pytest.raises(ValueError, match=r"weight_next.*newer version"):
        import_model(path)


def test_newer_xgboost_sorts_its_quantiles(tmp_path):
    X = np.random.default_rng(0).random((200, 2))
    source = xgboost.XGBRegressor(
        **XGB, objective="reg:quantileerror", quantile_alpha=[0.48, 0.5, 0.52]
    ).fit(X, X.sum(axis=1))
    raw = source.predict(X, output_margin=True)
    assert (np.diff(raw) < 0).any()
    document = json.loads(source.get_booster().save_raw("json"))
    for version, wanted in (([3, 2, 0], raw), ([3, 4, 0], np.sort(raw))):
        (tmp_path / "model.json").write_text(json.dumps(document | {"version": version}))
        for model in forms(tmp_path / "model.json", tmp_path):
            assert_allclose(model.predict(X), wanted, atol=1e-5)


def test_a_file_from_an_xgboost_estimator_predicts_as_that_estimator(tmp_path):
    random = np.random.default_rng(0)
    X, y = random.random((300, 2)), random.random(300)
    source = xgboost.XGBRegressor(**XGB, objective="binary:logistic", early_stopping_rounds=2)
    source.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    booster = source.get_booster()
    source.save_model(tmp_path / "estimator.ubj")
    booster.save_model(tmp_path / "booster.ubj")
    assert_allclose(import_model(tmp_path / "estimator.ubj").predict(X), source.predict(X), 1e-5)
    whole = import_model(tmp_path / "booster.ubj")
    assert whole.n_iter_ > source.best_iteration + 1
    assert_allclose(whole.predict_proba(X)[:, 1], booster.inplace_predict(X), 1e-5)


@pytest.mark.parametrize(
    "ending",
    [
        "\nfeature importances:\n",
        "\nfeature importances:\nColumn_0=9\n\npandas_categorical:null\n",
        "\nfeature importances:\nColumn_0=9\nparameters:\n[boosting: gbdt]\n\n",
        "end of trees\n\nfeature importances:\nColumn_0=9\n\nparameters:\n\nend of parameters\n",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_of_lightgbm_2(ending, newline, tmp_path):
    X = np.random.default_rng(0).random((200, 2))
    source = lightgbm.LGBMRegressor(**LGB).fit(X, X[:, 0])
    trees = source.booster_.model_to_string().partition("end of trees")[0].replace("=v4", "=v2")
    trees = re.sub(r"(tree_sizes|is_linear|leaf_weight|internal_weight)=.*\n", "", trees)
    (tmp_path / "model.txt").write_text(trees + ending, "utf-8-sig", newline=newline)
    assert_allclose(import_model(tmp_path / "model.txt").predict(X), source.predict(X), atol=1e-12)


def test_lightgbm_continued_on_other_categories():
    settings = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}
    booster = None
    for codes in (np.arange(300.0) % 6, 4 + np.arange(300.0) % 6):
        data = lightgbm.Dataset(codes[:, None], codes % 3, categorical_feature=[0])
        booster = lightgbm.train(settings, data, 3, init_model=booster)
    rows = np.arange(12.0)[:, None]
    assert_allclose(import_model(booster).predict(rows), booster.predict(rows), atol=1e-12)


def test_a_model_of_a_million_columns_imports_and_predicts():
    X, y = sparse_table(0.3)
    X.resize(X.shape[0], 1 << 20)
    narrow = xgboost.XGBRegressor(**XGB).fit(X[:, :30], y)
    text = narrow.get_booster().save_raw("json").replace(b'feature":"30"', b'feature":"1048576"')
    model = import_model(xgboost.Booster(model_file=text))
    assert_array_equal(model.predict(X), import_model(narrow).predict(X[:, :30]))
