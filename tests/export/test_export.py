"""Exported models, scored by LightGBM and ONNX Runtime themselves."""

import copy
import decimal
import functools
import json
import sys
import uuid
from dataclasses import replace

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor, import_model, load
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.export import onnx_writer
from gbdt_gpu.model import links
from gbdt_gpu.model.ensemble import FittedTree
from gbdt_gpu.tables.derived import CategoryLookup
from gbdt_kernels.rules.records import SPLIT

ROWS = 1500
SMALL = {"n_estimators": 6, "max_leaf_nodes": 12, "min_samples_leaf": 5}


def table(seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": np.where(random.random(ROWS) < 0.1, np.nan, random.normal(size=ROWS)),
            "ends": random.choice([-np.inf, 1, 2, np.inf, np.nan], ROWS),
            "town": random.choice([*"abcdefg", "ü ß", None], ROWS),
            "shop": (random.zipf(1.2, ROWS) % 600 * 3).astype(float),  # more than there are bins
        }
    )
    y = X.x.fillna(2) + 2 * X.ends.isna() + (X.ends == np.inf) - (X.ends == -np.inf) + X.shop % 2
    y += 2 * X.town.isin(["a", "ü ß"]) + X.town.isna() * np.sign(X.x.fillna(1))
    return X, y.to_numpy()


TARGETS = {
    "number": lambda y: y,
    "numbers": lambda y: np.column_stack([y, -(y**2)]),
    "share": lambda y: 1 / (1 + np.exp(-y / 4)),
    "positive": lambda y: np.exp(y / 3),
    "positives": lambda y: np.exp(np.column_stack([y, -y]) / 3),
    "class": lambda y: np.where(y > 1, "yes", "no"),
    "flag": lambda y: y > 1,
    "classes": lambda y: 10 * np.digitize(y, [0, 2]),
    "labels": lambda y: np.column_stack([y > 0, y > 2]).astype(int),
}
CASES = {
    "identity": (GBDTRegressor, "number", {}),
    "identity, several": (GBDTRegressor, "numbers", {}),
    "identity, no split": (GBDTRegressor, "numbers", {"min_split_gain": 1e12}),
    "identity, some splits": (GBDTRegressor, "numbers", {"min_split_gain": 2000}),
    "exp": (GBDTRegressor, "positive", {"loss": "gamma"}),
    "exp, several": (GBDTRegressor, "positives", {"loss": "poisson"}),
    "ordered": (GBDTRegressor, "number", {"loss": "quantile", "quantile": [0.48, 0.5, 0.52]}),
    "normal_mean": (GBDTRegressor, "number", {"loss": "normal"}),
    "lognormal_mean": (GBDTRegressor, "positive", {"loss": "lognormal"}),
    "proportion": (GBDTRegressor, "share", {"loss": "cross_entropy"}),
    "two_classes": (GBDTClassifier, "class", {}),
    "doubled_two_classes": (GBDTClassifier, "flag", {"loss": "exponential"}),
    "softmax": (GBDTClassifier, "classes", {}),
    "logistic": (GBDTClassifier, "labels", {}),
    "doubled_logistic": (GBDTClassifier, "labels", {"loss": "exponential"}),
}
NOT_IN_LIGHTGBM = {
    "exp, several": "log link",
    "ordered": "quantiles",
    "lognormal_mean": "lognormal",
}


@functools.cache
def fitted(case):
    (X, y), (kind, target, parameters) = table(), CASES[case]
    model = kind(**SMALL, **parameters, categorical_features=["shop"]).fit(X, TARGETS[target](y))
    assert model._fit.model.link.name == case.split(",")[0]
    return model


def hard_rows(model, dtype=np.float64):
    """At every edge and a step to either side, with unseen and missing categories."""
    edges = model._fit.model.bin_mapper[:2].edges
    with np.errstate(over="ignore"):
        edges = np.append(edges[edges < np.inf], [np.inf, -np.inf, np.nan]).astype(dtype)
        values = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    X, _ = table(1)
    X["x"], X["ends"] = np.resize(values, ROWS), X.ends.astype(dtype)
    X.loc[::3, "ends"] = np.resize(values[~(np.abs(values) < 1)], len(X.loc[::3]))
    X.loc[::11, "town"], X.loc[::13, "shop"], X.loc[::17, "shop"] = "new", np.nan, -2
    X.loc[::19, "shop"] = -0.0
    return X


def booster_of(model, folder):
    model.to_lightgbm(folder / "model.txt")
    return lightgbm.Booster(model_file=folder / "model.txt")


def session_of(model, folder):
    model.to_onnx(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def run(session, X, **more):
    feed = {
        name: X[name].to_numpy(np.float64)
        if pd.api.types.is_numeric_dtype(X[name])
        else X[name].fillna("").to_numpy(object)
        for name in X
    }
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed | more), strict=True))


def assert_alike(theirs, ours):
    np.testing.assert_allclose(theirs, ours, rtol=1e-12, atol=1e-12, strict=True)


def test_every_link_is_covered():
    assert set(links.LINKS.values()) == set(onnx_writer.LINKS)
    assert set(links.LINKS) == {case.split(",")[0] for case in CASES}


@pytest.mark.parametrize("case", CASES)
def test_onnx_scores_alike(case, tmp_path):
    model = fitted(case)
    session = session_of(model, tmp_path)
    for X in (hard_rows(model), hard_rows(model, np.float32), hard_rows(model)[:1]):
        results = run(session, X)
        if is_classifier(model):
            assert_alike(results["probabilities"], model.predict_proba(X))
            assert_alike(results["scores"], model.decision_function(X))
            assert results["label"].tolist() == model.predict(X).tolist()
        else:
            assert_alike(results["prediction"], model.predict(X))


@pytest.mark.parametrize("case", sorted(CASES.keys() - NOT_IN_LIGHTGBM.keys()))
def test_lightgbm_scores_alike(case, tmp_path):
    model = fitted(case)
    booster = booster_of(model, tmp_path)
    for X in (hard_rows(model), hard_rows(model, np.float32)):
        ours = model.predict_proba(X) if is_classifier(model) else model.predict(X)
        theirs = booster.predict(X.astype({"town": "category"}))
        assert_alike(theirs, ours[:, 1] if case.endswith("two_classes") else ours)


@pytest.mark.parametrize("case", NOT_IN_LIGHTGBM)
def test_lightgbm_refuses_links_that_it_lacks(case, tmp_path):
    with pytest.raises(ValueError, match=f"{NOT_IN_LIGHTGBM[case]}.*to_onnx"):
        fitted(case).to_lightgbm(tmp_path / "model.txt")
    assert not list(tmp_path.iterdir())


def test_lightgbm_tools_work_on_the_file(tmp_path):
    model = fitted("identity")
    booster, X = booster_of(model, tmp_path), hard_rows(model)
    frame = X.astype({"town": "category"})
    np.testing.assert_array_equal(booster.predict(frame, pred_leaf=True), model.apply(X))
    assert_alike(booster.predict(frame, pred_contrib=True).sum(axis=1), model.predict(X))
    gains = booster.feature_importance("gain")
    np.testing.assert_allclose(gains / gains.sum(), model.feature_importances_, rtol=1e-5)
    assert booster.trees_to_dataframe()["count"].max() == ROWS
    assert_alike(import_model(tmp_path / "model.txt").predict(X), model.predict(X))


def with_encodings(pairs):
    """Trees that test target encodings: of "town", of "shop", and perhaps of the two together."""
    estimator, random = copy.copy(fitted("identity")), np.random.default_rng(0)
    model = estimator._fit.model
    derived, trees = [], model.trees()
    for columns in [(2,), (3,), (2, 3)][: 2 + pairs]:
        count = np.prod([len(model.schema.columns[c].categories) + 1 for c in columns])
        keys = np.flatnonzero(random.random(count) < 0.8)
        derived.append(CategoryLookup(columns, keys, random.integers(0, 9, len(keys)) / 2, 1.75))
    derived.append(
        CategoryLookup((2,), np.array([1, 3]), np.array([0.0, 3.0]))
    )  # the rest are missing
    edges = np.full((len(derived), 256), np.inf)
    edges[:, :4] = 0, 1, 2, 3
    for feature in range(4, 4 + len(derived)):
        for bin_ in (1, 2, 3, 4, 255):
            splits = np.zeros(1, SPLIT)
            splits["feature"], splits["bin"], splits["missing_right"] = feature, bin_, bin_ % 2
            splits["left"], splits["right"] = ~0, ~1
            trees.append(FittedTree(0, splits, random.normal(size=2), np.ones(2, int), np.ones(2)))
    bin_mapper = model.bin_mapper + BinMapper.of(edges)
    model = replace(model, derived=tuple(derived), bin_mapper=bin_mapper).with_trees(trees)
    estimator._fit = replace(estimator._fit, model=model)
    return estimator


def test_target_encodings(tmp_path):
    single, pairs = with_encodings(False), with_encodings(True)
    X = hard_rows(single)
    assert_alike(run(session_of(pairs, tmp_path), X)["prediction"], pairs.predict(X))
    theirs = booster_of(single, tmp_path).predict(X.astype({"town": "category"}))
    assert_alike(theirs, single.predict(X))
    with pytest.raises(ValueError, match="target_encoding=False"):
        pairs.to_lightgbm(tmp_path / "model.txt")


def test_ranker(tmp_path):
    X, y = table()
    model = GBDTRanker(**SMALL).fit(X, np.digitize(y, [0, 2]), qid=np.arange(ROWS) // 20)
    rows = hard_rows(model)
    assert_alike(run(session_of(model, tmp_path), rows)["prediction"], model.predict(rows))
    theirs = booster_of(model, tmp_path).predict(rows.astype({"town": "category"}))
    assert_alike(theirs, model.predict(rows))
    assert isinstance(import_model(tmp_path / "model.txt"), GBDTRanker)


def test_default_fit(tmp_path):
    X, y = table()
    model = GBDTRegressor(categorical_features=["shop"]).fit(X, y)
    rows = hard_rows(model)
    assert_alike(run(session_of(model, tmp_path), rows)["prediction"], model.predict(rows))


@pytest.mark.parametrize("categorical", [None, [2]])
def test_a_model_of_an_array_takes_an_array(categorical, tmp_path):
    X, y = table()
    model = GBDTRegressor(**SMALL, categorical_features=categorical)
    model.fit(X.drop(columns="town").to_numpy(), y)
    rows = hard_rows(model).drop(columns="town").to_numpy()
    session = session_of(model, tmp_path)
    assert_alike(session.run(["prediction"], {"X": rows})[0], model.predict(rows))
    assert_alike(booster_of(model, tmp_path).predict(rows), model.predict(rows))


def test_a_split_that_parts_only_the_missing_category(tmp_path):
    X = pd.DataFrame({"town": ["a", "b", None, "a", "b"] * 40})
    model = GBDTRegressor(**SMALL).fit(X, X.town.isna() * 1.0)
    assert_alike(run(session_of(model, tmp_path), X)["prediction"], model.predict(X))
    assert_alike(booster_of(model, tmp_path).predict(X.astype("category")), model.predict(X))


def test_offset(tmp_path):
    X, y = table()
    for target, offset in (("positive", y / 9), ("positives", np.column_stack([y, y**2]) / 99)):
        model = GBDTRegressor(**SMALL, loss="poisson").fit(X, TARGETS[target](y), offset=offset)
        theirs = run(session_of(model, tmp_path), X, offset=offset)["prediction"]
        assert_alike(theirs, model.predict(X, offset))


def test_lightgbm_predicts_an_offset_models_rate(tmp_path):
    X, y = table()
    X = X[["x", "ends"]].to_numpy()
    model = GBDTRegressor(**SMALL, loss="poisson").fit(X, np.exp(y / 3), offset=y / 9)
    model.to_lightgbm(tmp_path / "model.txt")
    booster = lightgbm.Booster(model_file=tmp_path / "model.txt")
    np.testing.assert_allclose(booster.predict(X), model.predict(X, offset=0))


def test_awkward_names(tmp_path):
    names = ["a b", "a_b", 'x,"[1]"\\', "Tree=1\nß", "scores", "constant_9", "Add_9"]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, len(names))), columns=names)
    model = GBDTRegressor(**SMALL).fit(X, X.sum(axis=1))
    session = session_of(model, tmp_path)
    assert [each.name for each in session.get_inputs()] == names
    assert_alike(run(session, X)["scores_"], model.predict(X))
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    assert [column["name"] for column in columns] == names
    booster = booster_of(model, tmp_path)
    assert booster.dump_model()["feature_names"][:4] == ["a_b", "a_b_", "x___1___", "Tree_1_ß"]
    assert_alike(booster.predict(X), model.predict(X))


def test_times_are_seconds_and_long_ids_are_int64(tmp_path):
    step = np.arange(400) % 8
    seconds, ids = 1_700_000_000 + np.arange(400), 2**62 + step
    X = pd.DataFrame({"when": pd.to_datetime(seconds, unit="s"), "id": pd.Categorical(ids)})
    model = GBDTRegressor(**SMALL).fit(X, step % 3 + np.arange(400) / 100)
    feed = {"when": seconds.astype(float), "id": ids}
    assert_alike(session_of(model, tmp_path).run(["prediction"], feed)[0], model.predict(X))
    assert_alike(booster_of(model, tmp_path).predict(X.assign(when=seconds)), model.predict(X))


@pytest.mark.parametrize(
    ("method", "X", "categorical", "reason"),
    [
        ("to_onnx", {"id": [2**62, 2**62 + 1]}, None, "'id' are too long"),
        ("to_lightgbm", {"id": [2**62, 2**62 + 1]}, None, "'id' are too long"),
        ("to_onnx", {"mixed": ["a", 1]}, ["mixed"], "every category of column 'mixed'"),
        ("to_lightgbm", {"day": pd.to_datetime([0, 1], unit="D")}, ["day"], "times as categories"),
        ("to_lightgbm", [[-1], [0.5]], [0], "whole numbers"),
    ],
)
def test_columns_that_a_format_cannot_hold(method, X, categorical, reason, tmp_path):
    model = GBDTRegressor(n_estimators=1, min_samples_leaf=1, categorical_features=categorical)
    model.fit(pd.DataFrame(X) if isinstance(X, dict) else np.array(X), [0, 1])
    with pytest.raises(ValueError, match=reason):
        getattr(model, method)(tmp_path / "model")


LEVELS = {
    "Interval": pd.interval_range(0, 3),
    "Period": pd.period_range("2024-01", periods=3, freq="M"),
    "UUID": [uuid.UUID(int=number) for number in range(3)],
    "Decimal": [decimal.Decimal(text) for text in ("0.1", "0.2", "0.3")],
    "bytes": [b"p", b"q", b"r"],
}


@pytest.mark.parametrize("kind", LEVELS)
@pytest.mark.parametrize("dtype", ["category", object])
def test_categories_that_lightgbm_would_not_match(kind, dtype, tmp_path):
    codes = np.arange(300) % 3
    X = pd.DataFrame({"band": pd.Categorical.from_codes(codes, LEVELS[kind])}).astype(dtype)
    GBDTRegressor(**SMALL, categorical_features=["band"]).fit(X, codes).save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"type {kind}, which column 'band'.*astype"):
        load(tmp_path / "model").to_lightgbm(tmp_path / "model.txt")
    text = X.astype(str).astype("category")
    model = GBDTRegressor(**SMALL).fit(text, codes)
    assert_alike(booster_of(model, tmp_path).predict(text), model.predict(text))
    X = X.astype("category").assign(x=np.arange(300) // 150)  # no tree then uses the column
    model = GBDTRegressor(**SMALL, min_split_gain=1e-3).fit(X, X.x)
    assert_alike(booster_of(model, tmp_path).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "levels",
    [[False, True], [0, 1], [-2, -1, 5], [0.5, 2.0, np.inf], np.float32([0.1, 0.2]), ["1", 1, ""]],
)
def test_categories_of_every_plain_type(levels, tmp_path):
    codes = np.arange(400) % (len(levels) + 1) - 1
    X = pd.DataFrame({"band": pd.Categorical.from_codes(codes, levels)})
    for y in (codes, codes == len(levels) - 1):
        model = GBDTRegressor(**SMALL).fit(X, y)
        assert_alike(booster_of(model, tmp_path).predict(X), model.predict(X))


def test_integers_that_lightgbm_would_round(tmp_path):
    X = np.column_stack([1_700_000_000 + np.arange(ROWS), np.arange(ROWS) % 7])
    model, path = GBDTRegressor(**SMALL).fit(X, np.arange(ROWS) // 100 % 3), tmp_path / "model.txt"
    with pytest.raises(ValueError, match=r"column 0.*float_input=True"):
        model.to_lightgbm(path)
    model.to_lightgbm(path, float_input=True)
    assert_alike(lightgbm.Booster(model_file=path).predict(X.astype(float)), model.predict(X))
    for table in (X - [1_700_000_000, 0], X / [1, 3], pd.DataFrame(X)):
        model.fit(table, np.arange(ROWS) // 100 % 3)
        assert_alike(booster_of(model, tmp_path).predict(table), model.predict(table))


def test_values_that_lightgbm_would_take_for_zero(tmp_path):
    X = pd.DataFrame({"p": 10.0 ** -np.arange(100)})
    with pytest.raises(ValueError, match="1e-35 of zero, which column 'p'"):
        GBDTRegressor(**SMALL).fit(X, np.arange(100)).to_lightgbm(tmp_path / "model.txt")


@pytest.mark.parametrize("encoded", [False, True])
def test_no_export_holds_text_that_prediction_does_not_need(encoded, tmp_path):
    step = np.arange(ROWS)
    X = pd.DataFrame(
        {
            "email": [f"secret{row}@example.org" for row in step],
            "town": np.array(["secret town", "Ayr", None, "Ely", "secret city"])[step % 5],
            "account": pd.Categorical(987_650_000 + step),
            "x": step % 2 * 1.0,
        }
    )
    y = 4.0 * (X.town == "Ayr") + 9.0 * (X.town == "Ely") + X.x
    model = GBDTRegressor(**SMALL, min_split_gain=1e-3, target_encoding=encoded)
    model.fit(X, y)
    booster, session = booster_of(model, tmp_path), session_of(model, tmp_path)
    for name in ("model.txt", "model.onnx"):
        content = (tmp_path / name).read_bytes()
        assert b"Ayr" in content
        assert b"example.org" not in content
        assert b"98765" not in content
        assert encoded or b"secret" not in content
    wanted = model.predict(X)
    assert_alike(run(session, X.astype({"account": float}))["prediction"], wanted)
    assert_alike(booster.predict(X.astype({"email": "category", "town": "category"})), wanted)
    towns = pd.Categorical(X.town, model.schema_.columns[1].categories).codes
    assert_alike(booster.predict(np.column_stack([step, towns, step, X.x])), wanted)
    assert_alike(import_model(tmp_path / "model.txt").predict(X), wanted)


@pytest.mark.parametrize("method", ["to_onnx", "to_lightgbm"])
def test_unfitted(method, tmp_path):
    with pytest.raises(NotFittedError):
        getattr(GBDTRegressor(), method)(tmp_path / "model")


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    for module in ("onnx_writer", "onnx_graph"):
        monkeypatch.delitem(sys.modules, f"gbdt_gpu.export.{module}")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"gbdt-gpu\[interop\]"):
        fitted("identity").to_onnx(tmp_path / "model.onnx")
    fitted("identity").to_lightgbm(tmp_path / "model.txt")
    assert import_model(tmp_path / "model.txt").n_iter_ == SMALL["n_estimators"]
