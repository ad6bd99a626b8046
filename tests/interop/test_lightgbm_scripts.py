"""The same scripts, run through LightGBM and through `gbdt_gpu.lightgbm`.

The columns have few values, so both libraries bin them alike and grow nearly the same trees.
"""

import copy
import logging
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

import gbdt_gpu.lightgbm as ours
from support import table, weights_for

QUIET = {"verbose": -1, "num_threads": 1}
SMALL = QUIET | {"num_leaves": 4, "learning_rate": 0.3}


def rows(kind="real"):
    """Training and validation rows."""
    X, y = table(1500, 4, kind, levels=12)
    return X[:1000], y[:1000], X[1000:], y[1000:]


def assert_alike(mine, theirs, tolerance):
    if isinstance(theirs, dict):
        assert list(mine) == list(theirs)
        for key in theirs:
            assert_alike(mine[key], theirs[key], tolerance)
    elif np.asarray(theirs).dtype.kind == "f":
        assert np.shape(mine) == np.shape(theirs)
        assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance)
    else:
        assert_array_equal(mine, theirs, strict=isinstance(theirs, np.ndarray))


def run_both(script, *arguments, tolerance=1e-3):
    assert_alike(script(ours, *arguments), script(lightgbm, *arguments), tolerance)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("real", {"metric": ["l2", "rmse", "mae", "mape", "huber", "quantile", "r2"]}),
        ("real", {"objective": "rmse", "boost_from_average": "false"}),
        ("real", {"objective": "huber", "alpha": 0.5}),
        ("real", {"objective": "fair", "min_data": 1, "fair_c": 3}),
        ("binary", {"objective": "xentropy"}),
        ("count", {"objective": "poisson"}),
        ("count", {"objective": "tweedie", "tweedie_variance_power": 1.2}),
        ("positive", {"objective": "gamma", "metric": "gamma,gamma_deviance"}),
        ("binary", {"objective": "binary", "metric": "auc,binary_error,binary,l2,xentropy"}),
        ("binary", {"objective": "regression", "metrics": ["auc", "average_precision"]}),
        ("binary", {"objective": "Binary", "metric": "AUC,r2", "device": "CPU", "boost": "GBDT"}),
        ("binary", {"objective": "binary", "scale_pos_weight": 3, "metric": "average_precision"}),
        ("binary", {"objective": "binary", "is_unbalance": True}),
        ("real", {"metric": "null"}),
        ("classes", {"objective": "multiclass", "num_class": 3, "metric": "multi_error,softmax"}),
    ],
)
def test_training_and_predicting(kind, params):
    def script(lgb):
        X, y, X_valid, y_valid = rows(kind)
        train, record = lgb.Dataset(X, label=y, feature_name=["a", "b", "c", "d"]), {}
        valid = train.create_valid(X_valid, y_valid, weight=weights_for(X_valid))
        callbacks = [lgb.record_evaluation(record)]
        booster = lgb.train(SMALL | params, train, 5, [valid, train], callbacks=callbacks)
        return {
            "record": record,
            "best": booster.best_score,
            "sizes": [booster.best_iteration, booster.current_iteration(), booster.num_trees()],
            "names": booster.feature_name(),
            "splits": booster.feature_importance(),
            "predictions": booster.predict(X_valid),
            "early": booster.predict(X_valid, num_iteration=2),
            "late": booster.predict(X_valid, start_iteration=2, num_iteration=2, raw_score=True),
            "contributions": booster.predict(X_valid[:5], pred_contrib=True),
            "leaves": booster.predict(X_valid, pred_leaf=True).shape,
        }

    run_both(script)


@pytest.mark.parametrize(
    ("params", "options"),
    [
        ({}, {}),
        ({}, {"first_metric_only": True}),
        ({}, {"min_delta": [0.01, 0.02]}),
        ({"num_iterations": 6}, {}),
        ({"early_stopping_rounds": 2, "early_stopping_min_delta": 0.01}, None),
    ],
)
def test_early_stopping(params, options):
    def script(lgb):
        X, y, X_valid, y_valid = rows()
        train, record = lgb.Dataset(X, y), {}
        callbacks = [lgb.early_stopping(3, verbose=False, **options)] if options is not None else []
        booster = lgb.train(
            SMALL | {"learning_rate": 0.9, "metric": ["l1", "l2"]} | params,
            train,
            num_boost_round=80,
            valid_sets=[train, lgb.Dataset(X_valid, y_valid, reference=train)],
            valid_names=["train", "valid"],
            callbacks=[*callbacks, lgb.record_evaluation(record)],
        )
        assert 1 < booster.best_iteration < 70
        return {
            "rounds": [booster.best_iteration, booster.num_trees()],
            "best": booster.best_score,
            "record": record,
            "predictions": booster.predict(X_valid, num_iteration=booster.best_iteration),
        }

    run_both(script)


def test_the_log_has_the_same_lines(capsys, monkeypatch):
    monkeypatch.setattr(lightgbm.basic, "_LOGGER", lightgbm.basic._DummyLogger())

    def script(lgb):
        X, y, X_valid, y_valid = rows("binary")
        params = SMALL | {"objective": "binary", "metric": "binary_error"}
        valid, callbacks = [lgb.Dataset(X_valid, y_valid)], [lgb.log_evaluation(2)]
        lgb.train(params, lgb.Dataset(X, y), 5, valid, callbacks=callbacks)
        lgb.cv(params, lgb.Dataset(X, y), 2, nfold=2, callbacks=callbacks)
        return capsys.readouterr().out.splitlines()

    assert script(ours) == script(lightgbm) != []


def test_a_registered_logger_gets_the_lines(caplog, monkeypatch):
    monkeypatch.setattr(ours.callback, "_say", None)
    ours.register_logger(logging.getLogger("mine"), "warning")
    train = ours.Dataset(*rows()[:2])
    ours.train(SMALL, train, 1, train, callbacks=[ours.log_evaluation()])
    assert caplog.messages[0].startswith("[1]\ttraining's l2: ")


@pytest.mark.parametrize("kind", ["binary", "classes"])
def test_a_custom_objective_and_metric(kind):
    def objective(preds, data):
        y, weight = data.get_label(), data.get_weight()
        if preds.ndim == 2:
            y, weight = y[:, None] == np.arange(3), weight[:, None]
        p = 1 / (1 + np.exp(-preds))
        return (p - y) * weight, p * (1 - p) * weight

    def sizes(preds, data):
        return [("mean", preds.mean(), False), ("labels", data.get_label().mean(), True)]

    def script(lgb):
        X, y, X_valid, y_valid = rows(kind)
        train = lgb.Dataset(X, y, weight=weights_for(X))
        own = {"metric": "auc"} if kind == "binary" else {"num_class": 3}
        params = SMALL | own | {"objective": objective}
        booster = lgb.train(params, train, 4, [lgb.Dataset(X_valid, y_valid)], feval=sizes)
        reloaded = lgb.Booster(model_str=booster.model_to_string())
        booster = pickle.loads(pickle.dumps(booster))
        more = lgb.train(params, lgb.Dataset(X, y, weight=weights_for(X)), 1, init_model=reloaded)
        return {"best": booster.best_score, 0: booster.predict(X_valid), 1: more.predict(X)}

    run_both(script)


def test_schedules_callbacks_and_continued_training(tmp_path):
    def script(lgb):
        X, y, X_valid, y_valid = rows()
        seen = []

        def watch(env):
            _, _, value, is_higher_better = env.evaluation_result_list[0][:4]
            seen.append([env.iteration, env.begin_iteration, env.end_iteration, value])
            seen[-1] += [env.model.predict(X_valid).mean(), is_higher_better]
            env.model.reset_parameter({"learning_rate": 0.05 * env.iteration + 0.1})

        def fit(first, last, **options):
            train = lgb.Dataset(X[first:last], y[first:last])
            return lgb.train(SMALL, train, 3, [train.create_valid(X_valid, y_valid)], **options)

        booster = fit(0, 600, callbacks=[lgb.reset_parameter(learning_rate=[0.5, 0.1, 0.2])])
        booster.save_model(tmp_path / "model.txt")
        decay = lgb.reset_parameter(learning_rate=lambda n: 0.4 * 0.5**n)
        on_file = fit(400, 1000, init_model=tmp_path / "model.txt", callbacks=[decay])
        on_same = fit(0, 600, init_model=booster, callbacks=[watch])
        models = (
            booster,
            on_file,
            on_same,
            pickle.loads(pickle.dumps(on_same)),
            copy.deepcopy(booster),
        )
        return {"seen": seen, "predictions": [model.predict(X_valid) for model in models]}

    run_both(script)


@pytest.mark.parametrize(
    ("first", "second"), [("xentropy", "xentropy"), ("binary", "regression"), ("l2", "binary")]
)
def test_training_goes_on_from_the_raw_scores_of_any_objective(first, second):
    def script(lgb):
        X, y, X_valid, _ = rows("binary")
        text = lgb.train(SMALL | {"objective": first}, lgb.Dataset(X, y), 2).model_to_string()
        params, earlier = SMALL | {"objective": second}, lgb.Booster(model_str=text)
        return lgb.train(params, lgb.Dataset(X, y), 2, init_model=earlier).predict(X_valid)

    run_both(script)


def test_the_classes_must_suit_the_objective():
    X, y, *_ = rows("classes")
    with pytest.raises(ValueError, match="num_class=3: it must be 1 for objective='binary'"):
        ours.LGBMClassifier(objective="binary").fit(X, y)
    with pytest.raises(ValueError, match="init_model has 1 scores a row"):
        ours.LGBMClassifier().fit(X, y, init_model=ours.train(SMALL, ours.Dataset(X, y), 1))


def test_init_score_is_left_out_of_predictions():
    def script(lgb):
        X, y, X_valid, y_valid = rows("count")
        train = lgb.Dataset(X, y, init_score=np.log(weights_for(X)))
        valid = [train, lgb.Dataset(X_valid, y_valid)]
        booster = lgb.train(SMALL | {"objective": "poisson"}, train, 4, valid)
        return {"best": booster.best_score, "predictions": booster.predict(X_valid)}

    run_both(script)


@pytest.mark.parametrize(
    ("kind", "params", "options"),
    [
        ("binary", {"objective": "binary"}, {"metrics": "auc", "seed": 3}),
        ("real", {"learning_rate": 0.9}, {"stratified": False, "eval_train_metric": True}),
        ("real", {}, {"folds": [(range(500), range(500, 700)), (range(700), range(700, 999))]}),
    ],
)
def test_cv(kind, params, options):
    def script(lgb):
        X, y, X_valid, _ = rows(kind)
        stop = lgb.early_stopping(2, min_delta=0.01, verbose=False)
        found = lgb.cv(
            SMALL | params, lgb.Dataset(X, y), 40, nfold=3, callbacks=[stop], return_cvbooster=True,
            feval=lambda preds, data: ("miss", abs(preds - data.get_label()).mean(), False),
            **options,
        )  # fmt: skip
        models = found.pop("cvbooster")
        return found | {"best": models.best_iteration, "folds": models.predict(X_valid)}

    run_both(script)


def frame():
    X, y = table(1500, 4, levels=12)
    X = pd.DataFrame(X, columns=["age", "income", "tenure", "region"])
    return X.assign(region=pd.Categorical(X.region.map("r{:.0f}".format))), y + X.region % 3


@pytest.mark.parametrize(
    "params",
    [
        {"bagging_fraction": 0.8, "bagging_freq": 5, "feature_fraction": 0.9},
        {"boosting_type": "goss"},
        {"extra_trees": True},
        {"objective": "mape", "metric": "l2"},
        {"cat_smooth": 1, "cat_l2": 1, "min_data_per_group": 20},
    ],
)
def test_common_settings_are_as_accurate_and_the_file_serves_both(params):
    X, y = frame()

    def script(lgb):
        train = lgb.Dataset(X[:1000], y[:1000], categorical_feature=["region"], free_raw_data=False)
        valid = lgb.Dataset(X[1000:], y[1000:], reference=train)
        booster = lgb.train(QUIET | params | {"num_leaves": 8}, train, 60, valid)
        for library in (ours, lightgbm):
            reloaded = library.Booster(model_str=booster.model_to_string())
            assert_allclose(reloaded.predict(X), booster.predict(X), atol=1e-9)
        return booster.best_score["valid_0"]["l2"]

    assert script(ours) < 1.1 * script(lightgbm)


@pytest.mark.parametrize("form", ["array", "codes", "category"])
def test_categories_as_numbers_survive_the_file_and_dump_alike(form):
    X, y = frame()
    X["region"] = X.region.cat.codes - 1  # with -1, which is missing unless it is a category's name
    X = {"array": X.to_numpy(), "codes": X, "category": X.astype({"region": "category"})}[form]
    booster = ours.train(SMALL, ours.Dataset(X, y, categorical_feature=[3]), 4)
    theirs = lightgbm.Booster(model_str=booster.model_to_string())
    assert_allclose(theirs.predict(X), booster.predict(X))
    assert_allclose(
        ours.Booster(model_str=booster.model_to_string()).predict(X), booster.predict(X)
    )
    nodes = booster.trees_to_dataframe()
    pd.testing.assert_frame_equal(nodes, theirs.trees_to_dataframe(), check_dtype=False)
    assert "==" in set(nodes.decision_type)
    dumps = booster.dump_model(), theirs.dump_model()
    assert all(dumps[0][key] == dumps[1][key] for key in dumps[0].keys() - {"tree_info"})


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("kind", ["binary", "classes"])
def test_the_classifier(kind):
    def script(lgb):
        X, y, X_valid, y_valid = rows(kind)
        X, X_valid = (pd.DataFrame(each, columns=[*"abcd"]) for each in (X, X_valid))
        y, y_valid = (pd.Series(np.array(["no", "yes", "maybe"])[each]) for each in (y, y_valid))
        model = lgb.LGBMClassifier(n_estimators=5, class_weight="balanced", random_state=1, **SMALL)
        model = clone(model).set_params(reg_lambda=1.0, min_data_in_leaf=30)
        model.fit(
            X, y, eval_set=[(X, y), (X_valid, y_valid)],
            eval_metric=["error", lambda y_true, y_pred: ("top", y_pred.max(), True)],
            callbacks=[lgb.early_stopping(50, verbose=False)],
        )  # fmt: skip
        model = pickle.loads(pickle.dumps(model))
        return {
            "record": model.evals_result_,
            "best": model.best_score_,
            "sizes": [model.best_iteration_, model.n_classes_, model.n_features_in_, model.n_iter_],
            "names": [*model.classes_, *model.feature_names_in_, model.objective_],
            "chances": model.predict_proba(X_valid),
            "classes": model.predict(X_valid).tolist(),
            "raw": model.predict(X_valid, raw_score=True),
            "importances": model.feature_importances_,
            "parameters": sorted(model.get_params()),
        }

    run_both(script)


def test_the_regressor_in_a_search_with_its_own_objective():
    def lopsided(y_true, y_pred):
        factor = np.where(y_pred < y_true, 3.0, 1.0)
        return factor * (y_pred - y_true), factor

    def script(lgb):
        X, y, X_valid, y_valid = rows()
        model = lgb.LGBMRegressor(objective=lopsided, min_child_samples=1, n_estimators=4, **SMALL)
        search = GridSearchCV(model, {"max_depth": [1, -1]}, cv=2)
        search.fit(X, y, eval_X=X_valid, eval_y=y_valid)
        best = search.best_estimator_
        return {0: search.cv_results_["mean_test_score"], 1: best.evals_result_}

    run_both(script)


def test_the_ranker():
    def script(lgb):
        X, y, X_valid, y_valid = rows("classes")
        model = lgb.LGBMRanker(n_estimators=20, **QUIET).fit(
            X, y, group=[20] * 50, eval_X=X_valid, eval_y=y_valid, eval_group=[[20] * 25],
            eval_at=[5, 10],
        )  # fmt: skip
        params = SMALL | {"objective": "lambdarank", "ndcg_eval_at": [10]}
        folds = lgb.cv(params, lgb.Dataset(X, y, group=[20] * 50), 20, nfold=2)
        return {0: model.best_score_, 1: {name: values[-1] for name, values in folds.items()}}

    run_both(script, tolerance=0.02)


def test_a_dataset_is_binned_once_and_takes_new_labels():
    X, y, X_valid, y_valid = rows("binary")
    train = ours.Dataset(X, 1 - y).construct()
    ours.train(SMALL, train, 1)
    (binned,) = train._binned.values()
    booster = ours.train(SMALL | {"objective": "binary"}, train.set_label(y).subset(range(900)), 5)
    assert list(train._binned.values()) == [binned]
    assert roc_auc_score(y_valid, booster.predict(X_valid)) > 0.8


def test_one_message_lists_all_that_cannot_be_done():
    params = {"boosting": "dart", "max_bin": 511, "objective": "ova", "metric": "auc_mu"}
    callbacks = [ours.reset_parameter(num_leaves=[3])]
    with pytest.raises(ValueError, match="cannot honour") as raised:
        ours.train(
            params, ours.Dataset(*rows()[:2], params={"linear_tree": 1}), callbacks=callbacks
        )
    named = {line.split("=")[0].strip() for line in str(raised.value).splitlines()[1:]}
    assert named == {*params, "linear_tree", "reset_parameter"}


def test_a_name_that_lightgbm_lacks_gets_a_warning():
    with pytest.warns(UserWarning, match="silent"):
        ours.LGBMRegressor(n_estimators=1, silent=True).fit(*rows()[:2])


def test_the_plots():
    from matplotlib.figure import Figure

    X, y, X_valid, y_valid = rows()
    model = ours.LGBMRegressor(n_estimators=3, **SMALL).fit(X, y, eval_set=(X_valid, y_valid))
    bars, curve, tree = Figure().subplots(3)
    ours.plot_importance(model, bars, max_num_features=2, title="Top")
    assert [bar.get_width() for bar in bars.patches] == sorted(model.feature_importances_)[-2:]
    ours.plot_metric(model, ax=curve)
    assert_array_equal(curve.lines[0].get_ydata(), model.evals_result_["valid_0"]["l2"])
    assert ours.plot_tree(model, tree, tree_index=1).texts


def test_the_gpu_gives_the_same_results(gpu):
    def script(device):
        X, y = table(200, 3, levels=6)
        train = ours.Dataset(X, y)
        params = SMALL | {"device": device, "metric": "l1,mape", "num_leaves": 3}
        params["objective"] = lambda preds, data: (preds - data.get_label(), np.ones(len(preds)))
        booster = ours.train(params, train, 2, [train])
        return booster.estimator_.device_, booster.best_score, booster.model_to_string()

    assert script("gpu") == ("cuda:0", *script("cpu")[1:])
