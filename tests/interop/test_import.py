"""Imported models, against the libraries that trained them."""

import json
import pickle

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

from gbdt_gpu import GBDTRanker, GBDTRegressor, import_model, load
from gbdt_gpu.interop.foreign import float32_edges
from support import feature_columns

ROWS = 1200
RANDOM = np.random.default_rng(0)
FULL = RANDOM.normal(size=(ROWS, 3))
FULL[:, 2] = FULL[:, 2].round()
X = np.where(RANDOM.random((ROWS, 3)) < [0.1, 0, 0.1], np.nan, FULL)
Y = np.sin(3 * FULL[:, 0]) + FULL[:, 1] + FULL[:, 2] + 2 * np.isnan(X[:, 2])
TARGETS = {
    "number": Y,
    "numbers": np.column_stack([Y, Y**2]),
    "positive": np.exp(Y / 3),
    "share": 1 / (1 + np.exp(-Y)),
    "flag": (Y > 1).astype(int),
    "class": np.where(Y > 1, "yes", "no"),
    "classes": np.digitize(Y, [0, 2]),
    "labels": np.column_stack([Y > 0, Y > 2]).astype(int),
}


def lgb(kind="Regressor", **parameters):
    defaults = {"n_estimators": 8, "num_leaves": 12, "verbose": -1, "n_jobs": 1}
    return getattr(lightgbm, f"LGBM{kind}")(**defaults | parameters)


def xgb(kind="Regressor", **parameters):
    defaults = {"n_estimators": 8, "max_depth": 4, "n_jobs": 1}
    return getattr(xgboost, f"XGB{kind}")(**defaults | parameters)


def skl(kind, **parameters):
    rounds = "max_iter" if kind.startswith("Hist") else "n_estimators"
    return getattr(ensemble, kind)(**{rounds: 5, "random_state": 0} | parameters)


CASES = {
    "lgb": (lgb(), "number"),
    "lgb many bins": (lgb(max_bin=4000, min_data_in_bin=1, num_leaves=300, min_data=1), "number"),
    "lgb no split": (lgb(min_split_gain=1e9), "number"),
    "lgb tweedie": (lgb(objective="tweedie"), "positive"),
    "lgb share": (lgb(objective="cross_entropy"), "share"),
    "lgb forest": (lgb(boosting_type="rf", subsample=0.5, subsample_freq=1), "number"),
    "lgb dart": (lgb(boosting_type="dart", drop_rate=0.5), "number"),
    "lgb binary": (lgb("Classifier"), "class"),
    "lgb sigmoid": (lgb("Classifier", sigmoid=0.7), "class"),
    "lgb classes": (lgb("Classifier"), "classes"),
    "lgb one against all": (lgb("Classifier", objective="multiclassova", sigmoid=3), "classes"),
    "xgb": (xgb(), "number"),
    "xgb pruned": (xgb(tree_method="exact", gamma=20, max_depth=7), "number"),
    "xgb no split": (xgb(gamma=1e9), "number"),
    "xgb dart": (xgb(booster="dart", rate_drop=0.5), "number"),
    "xgb poisson": (xgb(objective="count:poisson"), "positive"),
    "xgb share": (xgb(objective="reg:logistic"), "share"),
    "xgb quantiles": (xgb(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]), "number"),
    "xgb targets": (xgb(), "numbers"),
    "xgb vector leaves": (xgb(multi_strategy="multi_output_tree"), "numbers"),
    "xgb binary": (xgb("Classifier"), "flag"),
    "xgb classes": (xgb("Classifier"), "classes"),
    "xgb softmax": (xgb("Classifier", objective="multi:softmax"), "classes"),
    "xgb parallel trees": (xgb("Classifier", num_parallel_tree=2, subsample=0.5), "classes"),
    "xgb labels": (xgb("Classifier"), "labels"),
    "hist": (skl("HistGradientBoostingRegressor"), "number"),
    "hist gamma": (skl("HistGradientBoostingRegressor", loss="gamma"), "positive"),
    "hist binary": (skl("HistGradientBoostingClassifier"), "class"),
    "hist classes": (skl("HistGradientBoostingClassifier"), "classes"),
    "exact": (skl("GradientBoostingRegressor", loss="huber"), "number"),
    "exact stopped": (
        skl("GradientBoostingRegressor", n_estimators=99, n_iter_no_change=1, tol=0.1),
        "number",
    ),
    "exact exponential": (skl("GradientBoostingClassifier", loss="exponential"), "class"),
    "exact classes": (skl("GradientBoostingClassifier"), "classes"),
    "forest": (skl("RandomForestRegressor"), "numbers"),
    "forest binary": (skl("RandomForestClassifier", min_samples_leaf=9), "class"),
    "forest extra": (skl("ExtraTreesClassifier", min_samples_leaf=9), "classes"),
}


def hard_rows(model, dtype, ends):
    """Each column at each of its edges and a step to either side, in both widths."""
    fitted, blocks = model._fit.model, []
    for column in range(3):
        features = [f for f, own in enumerate(feature_columns(fitted)) if own == (column,)]
        edges = np.concatenate([fitted.bin_mapper.edges_of(f) for f in features])
        values = [np.array([0, 1e-36, -1e-36, *ends])]
        for each in (edges[edges < 1e30], edges[edges < 1e30].astype(np.float32)):
            values += [each, np.nextafter(each, np.inf), np.nextafter(each, -np.inf)]
        values = np.repeat(np.concatenate(values), 4)
        blocks.append(np.resize(FULL, (len(values), 3)))
        blocks[-1][:, column] = values
    return np.concatenate(blocks).astype(dtype)


def assert_alike(model, source, rows):
    # XGBoost sums in float32.
    tolerance = 1e-5 if isinstance(source, xgboost.XGBModel) else 1e-12
    method = "predict_proba" if is_classifier(model) else "predict"
    ours, theirs = getattr(model, method)(rows), getattr(source, method)(rows)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    if is_classifier(model):
        np.testing.assert_array_equal(model.predict(rows), source.predict(rows))


@pytest.mark.parametrize("case", CASES)
def test_scores_alike_and_survives_a_file(case, tmp_path):
    source, target = CASES[case]
    library = case.split()[0]
    source.fit(FULL if library == "exact" else X, TARGETS[target])
    model = import_model(source)
    ends = {"exact": [], "forest": [np.nan]}.get(library, [np.nan, np.inf, -np.inf])
    for dtype in (np.float32, np.float64):
        rows = hard_rows(model, dtype, ends)
        assert_alike(model, source, rows)
    model.save(tmp_path / "model.gbdt")
    for again in (load(tmp_path / "model.gbdt"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(again.predict(rows), model.predict(rows))
        np.testing.assert_array_equal(
            again._fit.model.forest.splits, model._fit.model.forest.splits
        )


@pytest.mark.parametrize("case", ["lgb many bins", "xgb share", "forest binary"])
def test_an_imported_model_exports(case, tmp_path):
    source, target = CASES[case]
    model = import_model(source.fit(X, TARGETS[target]))
    assert bool(model._fit.model.derived) == (case == "lgb many bins")
    rows = hard_rows(model, np.float64, [np.nan, np.inf])
    expected = model.predict_proba(rows) if is_classifier(model) else model.predict(rows)
    model.to_onnx(tmp_path / "model.onnx")
    results = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": rows})
    np.testing.assert_allclose(results[-2], expected, atol=1e-12)
    model.to_lightgbm(tmp_path / "model.txt")
    large = ~(np.abs(rows) < 2e-35).any(axis=1)  # LightGBM reads the others as 0
    theirs = lightgbm.Booster(model_file=tmp_path / "model.txt").predict(rows)
    np.testing.assert_allclose(theirs[large], expected[large], atol=1e-12)


def test_float32_edges_part_values_as_rounding_does():
    largest = float(np.finfo(np.float32).max)
    thresholds = np.append(FULL[:99, 0], [0, 1, -1, 1e-45, largest, -largest, -np.inf])
    edges = float32_edges(thresholds)
    with np.errstate(over="ignore"):
        assert (edges.astype(np.float32) <= thresholds).all()
        assert (np.nextafter(edges, np.inf).astype(np.float32) > thresholds).all()


@pytest.mark.parametrize("source", [lgb("Ranker"), xgb("Ranker")])
def test_rankers(source, tmp_path):
    source.fit(X, TARGETS["classes"], group=[20] * (ROWS // 20))
    import_model(source).save(tmp_path / "model.gbdt")
    model = load(tmp_path / "model.gbdt")
    assert isinstance(model, GBDTRanker)
    assert_alike(model, source, hard_rows(model, np.float64, [np.nan]))


def test_a_chain_of_splits():
    rows = np.eye(90)
    source = lgb(n_estimators=1, num_leaves=90, min_data=1, min_data_in_bin=1)
    source.fit(rows, 1.2 ** np.arange(90))
    assert source.booster_.trees_to_dataframe().node_depth.max() > 64
    np.testing.assert_array_equal(import_model(source).predict(rows), source.predict(rows))


def categorical_table(count, seed=0):
    random = np.random.default_rng(seed)
    codes = random.integers(count, size=6 * ROWS).astype(float)
    effects = np.random.default_rng(9).normal(size=count)
    rows = np.column_stack([random.normal(size=len(codes)), codes])
    y = rows[:, 0] + 2 * effects[codes.astype(int)]
    rows[::9, 1], y[::9] = np.nan, 3 * np.sign(rows[::9, 0])
    return rows, y


@pytest.mark.parametrize("count", [3, 40, 255, 600])
@pytest.mark.parametrize("library", ["lgb", "xgb"])
def test_categories_as_codes(library, count, tmp_path):
    rows, y = categorical_table(count)
    if library == "lgb":
        source = lgb(n_estimators=20, min_data_per_group=1, cat_smooth=1, max_bin=999)
        source.fit(rows, y, categorical_feature=[1])
    else:
        source = xgb(n_estimators=20, feature_types=["q", "c"], enable_categorical=True).fit(
            rows, y
        )
    model = import_model(source)
    assert count < 600 or len(model._fit.model.derived) > 1
    rows, _ = categorical_table(count + 50, seed=1)  # with codes that training never saw
    assert_alike(model, source, rows)
    model.save(tmp_path / "model.gbdt")
    assert_alike(load(tmp_path / "model.gbdt"), source, rows)
    model.to_lightgbm(tmp_path / "model.txt")
    theirs = lightgbm.Booster(model_file=tmp_path / "model.txt").predict(rows)
    np.testing.assert_allclose(theirs, model.predict(rows), atol=1e-12)
    model.to_onnx(tmp_path / "model.onnx")
    theirs, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": rows})
    np.testing.assert_allclose(theirs, model.predict(rows), atol=1e-12)


def test_shap_values_are_the_librarys_own():
    """Even where a column takes several features, for its many thresholds or categories."""
    rows, y = categorical_table(600)
    few = rows[:200]
    source = lgb(n_estimators=30, num_leaves=60, min_data_per_group=1, cat_smooth=1, max_bin=999)
    model = import_model(source.fit(rows, y, categorical_feature=[1]))
    assert {derived.columns for derived in model._fit.model.derived} == {(0,), (1,)}
    theirs = source.predict(few, pred_contrib=True)
    np.testing.assert_allclose(model.shap_values(few), theirs, atol=1e-5)
    source = xgb().fit(rows, y)
    theirs = source.get_booster().predict(xgboost.DMatrix(few), pred_contribs=True)
    np.testing.assert_allclose(import_model(source).shap_values(few), theirs, atol=1e-5)


def test_the_gpu_gives_the_same_bits(gpu):
    rows, y = categorical_table(600)
    source = lgb(n_estimators=2, min_data_per_group=1, cat_smooth=1, max_bin=999)
    model = import_model(source.fit(rows, y, categorical_feature=[1]))
    rows = rows[: gpu.size(40, len(rows))]
    on_cpu = model.set_params(device="cpu").predict(rows)
    np.testing.assert_array_equal(model.set_params(device="cuda").predict(rows), on_cpu)


def frame(seed=0, towns="pqrstu"):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {
            "x": random.normal(size=ROWS),
            "town": pd.Categorical(random.choice([*towns, None], ROWS), list(towns)[::-1]),
            "flag": random.integers(2, size=ROWS),
            "shop": pd.Categorical(random.choice([-5, 7, 100, 3000, 12], ROWS)),
        }
    )
    return rows, rows.x + 2 * rows.town.isin(["p", "t"]) - rows.town.isna() + (rows.shop == 100)


@pytest.mark.parametrize(
    "source", [lgb(), xgb(enable_categorical=True), skl("HistGradientBoostingRegressor")]
)
def test_categories_by_value(source):
    model = import_model(source.fit(*frame()))
    assert model.feature_names_in_.tolist() == ["x", "town", "flag", "shop"]
    # XGBoost refuses a category that it has not seen.
    rows, _ = frame(1, "uptq" if isinstance(source, xgboost.XGBModel) else "upnewtq")
    assert_alike(model, source, rows)
    plain = rows.astype({"town": object, "shop": int}).iloc[:, ::-1]
    np.testing.assert_array_equal(model.predict(plain), model.predict(rows))
    assert_alike(import_model(source), source, rows)  # the first import changed nothing


def test_lightgbm_ordered_constant_and_integer_categories():
    rows, y = frame()
    rows["town"] = rows.town.cat.as_ordered()
    source = lgb().fit(rows, y)
    assert_alike(import_model(source), source, rows)
    rows, y = frame()
    rows.insert(0, "same", pd.Categorical(["a"] * ROWS))
    source = lgb().fit(rows, y + rows.flag, categorical_feature=["same", "town", "flag", "shop"])
    assert_alike(import_model(source), source, rows)


@pytest.mark.parametrize("levels", [["S", "M", "L"], [2, 0, 1], [1.5, 10.0, 20.0]])
def test_lightgbm_ordered_categories_that_could_be_either_column(levels, tmp_path):
    rows, y = frame()
    codes = np.arange(ROWS) % 3
    rows.insert(0, "children", np.arange(ROWS) // 3 % 3)
    rows.insert(1, "size", pd.Categorical.from_codes(codes, levels, ordered=True))
    source = lgb().fit(rows, y + rows.children + 2 * codes)
    import_model(source).save(tmp_path / "model.gbdt")
    model, wanted = load(tmp_path / "model.gbdt"), source.predict(rows)
    shuffled = rows.assign(size=rows["size"].cat.reorder_categories(levels[::-1])).iloc[:, ::-1]
    for table in (shuffled, shuffled[:1], rows.astype({"town": object})):
        np.testing.assert_allclose(model.predict(table), wanted[: len(table)], atol=1e-12)
    model.to_lightgbm(tmp_path / "model.txt")
    assert_alike(model, lightgbm.Booster(model_file=tmp_path / "model.txt"), rows)

    plain = rows.astype({"shop": int})
    with pytest.raises(ValueError, match="category_columns"):
        model.predict(plain)
    with pytest.raises(ValueError, match="category_columns"):
        model.to_onnx(tmp_path / "model.onnx")
    told = import_model(source, category_columns=["shop", "size", 3])
    np.testing.assert_allclose(told.predict(plain), wanted, atol=1e-12)
    with pytest.raises(ValueError, match="the 3 of its columns"):
        import_model(source, category_columns=["size"])


def test_lightgbm_categories_are_not_given_to_a_column_that_only_seems_to_fit():
    step = np.arange(ROWS)
    size = pd.Categorical.from_codes(step % 2, ["S", "M", "L", "XL"], ordered=True)
    rating = pd.Categorical.from_codes(step % 4, [3, 2, 1, 0])
    for column, declared in ((size, "auto"), (rating, ["children"])):
        rows = pd.DataFrame({"children": step // 4 % 4, "other": column})
        source = lgb().fit(rows, rows.children + 2.0 * column.codes, categorical_feature=declared)
        assert_alike(import_model(source), source, rows)


def test_files_and_boosters(tmp_path):
    rows, y = frame()
    light, extreme = lgb().fit(rows, y), xgb(enable_categorical=True).fit(rows, y)
    for source, booster, names in (
        (light, light.booster_, ["model.txt"]),
        (extreme, extreme.get_booster(), ["model.json", "model.ubj"]),
    ):
        assert_alike(import_model(booster), source, rows)
        for name in names:
            booster.save_model(tmp_path / name)
            assert_alike(import_model(tmp_path / name), source, rows)
            assert_alike(import_model(str(tmp_path / name)), source, rows)
            content = (tmp_path / name).read_bytes()
            (tmp_path / name).write_bytes(content[: len(content) // 2])
            with pytest.raises(ValueError, match="damaged"):
                import_model(tmp_path / name)


def test_feature_names():
    rows = pd.DataFrame(X, columns=["a b", "c", "d"])
    source = lgb().fit(rows, Y)
    assert import_model(source).feature_names_in_[0] == "a_b"
    with pytest.raises(ValueError, match="not XGBoost's"):
        import_model(xgb().fit(rows, Y), category_columns=["c"])
    assert_alike(import_model(source, rows.columns), source, rows)
    with pytest.raises(ValueError, match="3 different names"):
        import_model(source, ["a", "a", "b"])


def test_early_stopping_keeps_the_best_round():
    held = {"eval_set": [(X, np.roll(Y, 1) + Y / 2)]}
    source = xgb(n_estimators=50, early_stopping_rounds=2).fit(X, Y, verbose=False, **held)
    model = import_model(source)
    assert model.n_iter_ < source.get_booster().num_boosted_rounds()
    assert_alike(model, source, X)


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        (lgb(objective="mae"), {"loss": "absolute_error"}),
        (lgb(objective="quantile", alpha=0.2), {"loss": "quantile", "quantile": 0.2}),
        (lgb(objective="tweedie", tweedie_variance_power=1.2), {"loss": "tweedie", "power": 1.2}),
        (xgb(objective="reg:gamma"), {"loss": "gamma"}),
        (xgb(objective="reg:quantileerror", quantile_alpha=0.2), {"quantile": 0.2}),
        (xgb(objective="reg:tweedie", tweedie_variance_power=1.25), {"power": 1.25}),
        (skl("HistGradientBoostingRegressor", loss="quantile", quantile=0.2), {"quantile": 0.2}),
        (skl("GradientBoostingRegressor", loss="quantile", alpha=0.2), {"quantile": 0.2}),
    ],
)
def test_the_loss_is_carried_for_a_warm_start(source, wanted):
    model = import_model(source.fit(FULL, TARGETS["positive"]))
    assert {name: getattr(model, name) for name in wanted} == wanted
    model.set_params(warm_start=True, n_estimators=model.n_iter_ + 2).fit(FULL, TARGETS["positive"])


def test_xgboost_labels_that_are_never_or_always_set():
    source = xgb("Classifier").fit(X, np.column_stack([Y > 0, Y > 99, Y < 99]).astype(int))
    theirs = source.predict(X, output_margin=True)
    np.testing.assert_allclose(import_model(source).decision_function(X), theirs, atol=1e-5)


def test_counts_hessians_and_gains():
    source = lgb().fit(X, Y)
    model = import_model(source)
    gains = source.booster_.feature_importance("gain")
    np.testing.assert_allclose(model.feature_importances_, gains / gains.sum(), rtol=1e-4)
    first = model._fit.model.trees()[0]
    np.testing.assert_array_equal(first.counts, np.bincount(model.apply(X)[:, 0]))
    model = import_model(xgb().fit(X, Y))
    first = model._fit.model.trees()[0]
    assert not first.counts.any()
    np.testing.assert_array_equal(first.hessians, np.bincount(model.apply(X)[:, 0]))


@pytest.mark.parametrize(
    ("source", "target", "reason"),
    [
        (lgb(linear_tree=True), "number", "linear_tree"),
        (lgb(zero_as_missing=True), "number", "zero_as_missing"),
        (lgb(reg_sqrt=True), "number", "reg_sqrt"),
        (xgb(booster="gblinear", max_depth=None), "number", "gblinear"),
        (xgb(missing=-999), "number", "-999"),
        (xgb("Classifier", objective="binary:hinge"), "flag", "hinge"),
        (skl("RandomForestClassifier"), "labels", "several targets"),
        (skl("GradientBoostingRegressor", init=Ridge()), "number", "init"),
    ],
)
def test_refusals(source, target, reason):
    with pytest.raises(ValueError, match=reason):
        import_model(source.fit(FULL, TARGETS[target]))


def test_xgboost_categories_that_it_garbles():
    with pytest.raises(ValueError, match="not ASCII"):
        import_model(xgb(enable_categorical=True).fit(*frame(towns="pqétu")))


def test_what_is_no_model(tmp_path):
    with pytest.raises(TypeError, match="not a Ridge"):
        import_model(Ridge())
    for source in (lgb(), xgb(), skl("RandomForestRegressor")):
        with pytest.raises(NotFittedError):
            import_model(source)
    with pytest.raises(FileNotFoundError):
        import_model(tmp_path / "absent")
    GBDTRegressor(n_estimators=1).fit(X, Y).save(tmp_path / "ours")
    with pytest.raises(ValueError, match=r"gbdt_gpu\.load"):
        import_model(tmp_path / "ours")
    (tmp_path / "dump.json").write_text(json.dumps(lgb().fit(X, Y).booster_.dump_model()))
    with pytest.raises(ValueError, match="save_model"):
        import_model(tmp_path / "dump.json")
