"""Parameters that come from LightGBM and XGBoost."""

import inspect
import pickle

import lightgbm
import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from gbdt_gpu import Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, from_lightgbm_params
from gbdt_gpu.dataset.hashes import tie_keys
from gbdt_gpu.estimators.foreign_names import MAIN_NAMES, OURS
from gbdt_gpu.interop.lightgbm_params import FIXED, IGNORED

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(1, 30, size=(2000, 4)).astype(float)  # both libraries give each value a bin
Y = np.sin(X[:, 0] / 5) + X[:, 1] * X[:, 2] / 400 + RANDOM.normal(size=2000) / 5
OVERRIDES = {  # of the settings for which LightGBM's estimators have a default
    "objective": "mae", "num_iterations": 3, "learning_rate": 0.3, "num_leaves": 5, "seed": 4,
    "min_data_in_leaf": 7, "min_sum_hessian_in_leaf": 2, "min_gain_to_split": 0.5, "lambda_l1": 2,
    "lambda_l2": 3, "bagging_fraction": 0.5, "feature_fraction": 0.5,
}  # fmt: skip


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("num_leaves", "max_leaf_nodes"),
        ("min_child_samples", "min_samples_leaf"),
        ("reg_lambda", "l2_regularization"),
        ("colsample_bytree", "max_features_per_tree"),
        ("gamma", "min_split_gain"),
        ("eta", "learning_rate"),
        ("objective", "loss"),
        ("early_stopping_rounds", "n_iter_no_change"),
        ("scale_pos_weight", "class_weight"),
        ("tree_method", "device"),
    ],
)
def test_their_name_gets_ours(theirs, ours):
    with pytest.raises(TypeError, match=f"GBDTClassifier has no parameter '{theirs}'.*{ours}"):
        GBDTClassifier(**{theirs: 1})
    model = GBDTRegressor()
    with pytest.raises(ValueError, match=f"{theirs}.*{ours}"):
        model.set_params(max_depth=3, **{theirs: 1})
    assert model.max_depth is None


def test_scikit_learn_conventions_hold():
    model = GBDTRegressor(learning_rate=0.3, n_jobs=1).set_params(subsample=0.5)
    assert set(inspect.signature(GBDTRegressor).parameters) == set(model.get_params())
    for again in (clone(model), pickle.loads(pickle.dumps(model))):
        assert again.get_params() == model.get_params()
    with pytest.raises(TypeError, match="nonsense"):
        GBDTRegressor(nonsense=1)
    with pytest.raises(ValueError, match="nonsense"):
        model.set_params(nonsense=1)


def test_a_subclass_may_take_one_of_their_names():
    class Focal(GBDTClassifier):
        def __init__(self, gamma=2.0):
            self.gamma = gamma

    assert clone(Focal(gamma=1)).set_params(gamma=3).gamma == 3


def test_aliases_are_lightgbms():
    aliases = lightgbm.basic._ConfigAliases
    for main in set(MAIN_NAMES.values()):
        assert {name for name in MAIN_NAMES if MAIN_NAMES[name] == main} == aliases.get(main)


def test_every_parameter_of_lightgbms_estimator_gets_advice():
    theirs = set(lightgbm.LGBMClassifier().get_params()) - set(GBDTClassifier().get_params())
    for name in theirs:
        with pytest.raises(TypeError, match="has no parameter"):
            GBDTClassifier(**{name: 1})


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({}, Y),
        ({"eta": "0.3", "max_depth": 3, "reg_lambda": 30, "reg_alpha": 2, "subsample": 0.1}, Y),
        ({"min_gain_to_split": 4, "min_child_samples": 90, "mc": "0,1,-1,0"}, Y),
        ({"interaction_constraints": "[0,1],[2,3]", "min_child_weight": 150}, Y),
        ({"objective": "binary", "min_child_weight": 20}, Y > 0.5),
        ({"objective": "multiclass", "num_class": 3}, np.digitize(Y, [0, 1])),
        ({"interaction_constraints": [[0, 1]]}, Y),
        ({"interaction_constraints": [[0], [2]]}, Y),
        ({"objective": "poisson"}, np.exp(Y / 2)),
        (
            {"objective": "poisson", "poisson_max_delta_step": 0.4, "min_child_weight": 900}
            | {"lambda_l1": 9, "lambda_l2": 200, "min_gain_to_split": 9},
            np.exp(Y),
        ),
        ({"objective": "gamma"}, np.exp(Y)),
        ({"objective": "tweedie", "tweedie_variance_power": 1.7}, np.exp(Y)),
    ],
)
def test_the_estimator_trains_as_lightgbm_does(params, y):
    params = {"num_iterations": 8, "num_leaves": 8, "verbose": -1, "n_jobs": 1} | params
    theirs = lightgbm.train(params, lightgbm.Dataset(X, y)).predict(X)
    model = from_lightgbm_params(params).fit(X, y)
    ours = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    ours = ours[:, 1] if params.get("objective") == "binary" else ours
    assert np.mean(np.abs(ours - theirs) < 1e-3) > 0.98


def test_ranker():
    params = {"objective": "lambdarank", "num_iterations": 3, "num_leaves": 6, "verbose": -1}
    params |= {"lambdarank_truncation_level": 5, "label_gain": "0,1,7", "ndcg_at": [3, 5]}
    y, model = np.digitize(Y, [0.5, 1.5]), from_lightgbm_params(params)
    assert (type(model), model.truncation, model.label_gain) == (GBDTRanker, 5, [0, 1, 7])
    qid = np.arange(len(X)) // 20
    model.fit(X, y, qid, eval_set=[(X, y, qid)])
    assert list(model.history_["validation_0"]) == ["ndcg@3", "ndcg@5"]
    order = np.lexsort((tie_keys(Dataset(X, y), qid), qid))  # LightGBM ranks ties as listed
    theirs = lightgbm.train(params, lightgbm.Dataset(X[order], y[order], group=np.bincount(qid)))
    assert np.corrcoef(model.predict(X), theirs.predict(X))[0, 1] > 0.99


def test_lightgbms_defaults_are_explicit():
    ours = from_lightgbm_params({}).get_params()
    assert (ours["n_estimators"], ours["learning_rate"], ours["max_leaf_nodes"]) == (100, 0.1, 31)
    assert (ours["subsample"], ours["max_features"], ours["early_stopping"]) == (1, 1, False)
    assert isinstance(ours["max_features"], float)  # the integer would be one column


@pytest.mark.parametrize("alias", sorted(n for n in MAIN_NAMES if MAIN_NAMES[n] in OVERRIDES))
@pytest.mark.filterwarnings("ignore:Found")
def test_an_estimator_with_another_name_converts_as_lightgbm_trains(alias):
    main = MAIN_NAMES[alias]
    settings = {"objective": "regression", "n_estimators": 2, "subsample_freq": 1, "verbose": -1}
    source = lightgbm.LGBMRegressor(**settings | {alias: OVERRIDES[main], "n_jobs": 1})
    saved = lightgbm.Booster(model_str=source.fit(X[:99], Y[:99]).booster_.model_to_string())
    wanted = from_lightgbm_params(saved.params).get_params()[OURS[main]]
    for params in (source.get_params(), source.booster_.params):
        assert from_lightgbm_params(params).get_params()[OURS[main]] == wanted
    assert alias != main or main == "objective" or wanted == OVERRIDES[main]


def test_every_alias_of_a_setting_that_is_understood_is_known():
    for main in (*FIXED, *IGNORED.split()):
        aliases = lightgbm.basic._ConfigAliases.get(main) - {main}
        assert all(MAIN_NAMES.get(alias) == main for alias in aliases), main


def test_whole_dictionaries_from_lightgbm():
    source = lightgbm.LGBMClassifier(n_estimators=3, num_leaves=5, objective="binary", verbose=-1)
    saved = lightgbm.Booster(model_str=source.fit(X, Y > 0).booster_.model_to_string())
    for params in (source.get_params(), saved.params):
        model = from_lightgbm_params(params).fit(X, Y > 0)
        assert (type(model), model.n_iter_, model.max_leaf_nodes) == (GBDTClassifier, 3, 5)
    with pytest.raises(ValueError, match="objective"):
        from_lightgbm_params(lightgbm.LGBMClassifier().get_params())


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"objective": "quantile"}, {"loss": "quantile", "quantile": 0.9}),
        ({"objective": "mae", "alpha": 0.3}, {"loss": "absolute_error", "quantile": None}),
        ({"bagging_fraction": 0.5, "bagging_freq": 1}, {"subsample": 0.5}),
        ({"bagging_fraction": 0.5, "bagging_freq": 5}, {"subsample_period": 5}),
        ({"cat_smooth": 3, "cat_l2": 10}, {"category_smoothing": 3, "category_l2": None}),
        ({"boost_from_average": "false"}, {"initial_score": 0}),
        ({"boosting": "goss"}, {"sampling_method": "gradient", "subsample": 0.3}),
        ({"data_sample_strategy": "goss", "top_rate": 0.05}, {"subsample": 0.15}),
        ({"extra_tree": "true"}, {"splitter": "random"}),
        ({"colsample_bytree": np.float64(0.5)}, {"max_features_per_tree": 0.5}),
        ({"objective": "binary", "is_unbalance": "True"}, {"class_weight": "balanced"}),
        ({"objective": "binary", "scale_pos_weight": 3}, {"class_weight": {0: 1, 1: 3}}),
        ({"categorical_feature": "name:a,b"}, {"categorical_features": ["a", "b"]}),
        ({"categorical_feature": 0}, {"categorical_features": [0]}),
        ({"device": "gpu", "gpu_device_id": 1, "nthread": 0}, {"device": "cuda:1", "n_jobs": None}),
        (
            {"metric": "l1,l2", "early_stopping_rounds": 7, "first_metric_only": True},
            {"eval_metric": ["mae", "rmse"], "early_stopping": True, "n_iter_no_change": 7},
        ),
    ],
)
def test_translations(params, expected):
    ours = from_lightgbm_params(params).get_params()
    assert {name: ours[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"boosting_type": "dart"}, "dart"),
        ({"linear_tree": True, "path_smooth": 2}, "(?s)(?=.*linear_tree)(?=.*path_smooth)"),
        ({"objective": "huber"}, "objective='huber'"),
        ({"boosting": "goss", "subsample": 0.5, "subsample_freq": 1}, "bagging_fraction"),
        ({"max_bin": 1023}, "max_bins"),
        ({"metric": "mape"}, "mape"),
        ({"metric": ["l1", "l2"], "early_stopping_round": 5}, "first_metric_only"),
        ({"eta": 0.1, "learning_rate": 0.2}, "0.2.*0.1"),
        ({"num_leaves": 7.5}, "num_leaves"),
        ({"num_leavs": 7}, "num_leavs"),
    ],
)
def test_refusals(params, reason):
    with pytest.raises(ValueError, match=reason):
        from_lightgbm_params(params)
