"""Turning a LightGBM parameter dictionary into the estimator that trains likewise.

Each step takes its settings out of `given`, so that what is left at the end is not understood.
"""

import math
from collections.abc import Mapping
from typing import Any

from gbdt_gpu.estimators import GBDTClassifier, GBDTRanker, GBDTRegressor
from gbdt_gpu.estimators.foreign_names import MAIN_NAMES, OURS
from gbdt_gpu.interop.lightgbm_settings import NO_METRIC, Settings, parsed
from gbdt_gpu.model.parameters import check_parameters

OBJECTIVES = {
    "regression": (GBDTRegressor, "squared_error"),
    "regression_l1": (GBDTRegressor, "absolute_error"),
    **{name: (GBDTRegressor, name) for name in ("quantile", "poisson", "gamma", "tweedie")},
    "cross_entropy": (GBDTRegressor, "cross_entropy"),
    **dict.fromkeys(["binary", "multiclass"], (GBDTClassifier, "log_loss")),
    "lambdarank": (GBDTRanker, "lambdarank"),
}
METRICS = {  # the one of ours that would stop a fit at the same round
    **{"l2": "rmse", "l1": "mae", "binary_error": "accuracy", "multi_error": "accuracy"},
    **{name: name for name in ("rmse", "auc", "average_precision", "r2", "gamma_deviance")},
}
LOSS_METRICS = {  # the loss that each one measures
    **dict.fromkeys(["binary_logloss", "multi_logloss"], "log_loss"),
    **{name: name for name in ("cross_entropy", "quantile", "poisson", "gamma", "tweedie")},
}

# LightGBM's defaults for the settings that only change their names.
DEFAULTS = {
    "num_iterations": 100, "learning_rate": 0.1, "num_leaves": 31, "min_data_in_leaf": 20,
    "min_sum_hessian_in_leaf": 1e-3, "min_gain_to_split": 0.0, "lambda_l1": 0.0, "lambda_l2": 0.0,
    "max_bin": 255, "feature_fraction": 1.0, "feature_fraction_bynode": 1.0, "seed": 0,
}  # fmt: skip
# Ours, and LightGBM's default, at which our own rule for small tables applies.
CATEGORY_SPLITS = {
    "cat_smooth": ("category_smoothing", 10.0),
    "cat_l2": ("category_l2", 10.0),
    "min_data_per_group": ("min_samples_category_split", 100),
}
# Settings with no counterpart, which are accepted at LightGBM's default.
FIXED = {
    "boosting": "gbdt", "pos_bagging_fraction": 1,
    "neg_bagging_fraction": 1, "bagging_by_query": False,
    "early_stopping_min_delta": 0, "max_delta_step": 0,
    "max_cat_threshold": 32, "max_cat_to_onehot": 4,
    "monotone_constraints_method": "basic", "monotone_penalty": 0, "cegb_tradeoff": 1,
    "cegb_penalty_split": 0, "path_smooth": 0, "use_quantized_grad": False, "linear_tree": False,
    "min_data_in_bin": 3, "bin_construct_sample_cnt": 200_000, "use_missing": True,
    "zero_as_missing": False, "num_machines": 1, "sigmoid": 1,
    "reg_sqrt": False, "task": "train",
    "lambdarank_position_bias_regularization": 0, "multi_error_top_k": 1,
}  # fmt: skip
# These tune how LightGBM runs, seed its own generators, or act only beside a refused setting.
IGNORED = """
    num_class verbosity tree_learner deterministic force_col_wise force_row_wise histogram_pool_size
    is_enable_sparse enable_bundle feature_pre_filter pre_partition two_round header
    precise_float_parser metric_freq is_provide_training_metric importance_type
    saved_feature_importance_type gpu_platform_id gpu_use_dp num_gpu local_listen_port time_out
    top_k bagging_seed feature_fraction_seed extra_seed drop_seed data_random_seed objective_seed
    linear_lambda drop_rate max_drop skip_drop xgboost_dart_mode uniform_drop
    refit_decay_rate num_grad_quant_bins quant_train_renew_leaf stochastic_rounding fair_c
"""
# These have no counterpart, and no default to accept.
UNSUPPORTED = """
    forcedsplits_filename forcedbins_filename max_bin_by_feature feature_contri auc_mu_weights
    cegb_penalty_feature_lazy cegb_penalty_feature_coupled machines machine_list_filename
    label_column weight_column group_column ignore_column input_model output_model data valid
    fs forced_splits forced_splits_file forced_splits_filename feature_contrib fc fp feature_penalty
"""
# Those that are read here, and are in none of the tables above or in `MAIN_NAMES`.
OTHERS = """
    data_sample_strategy top_rate other_rate alpha label_gain scale_pos_weight
    first_metric_only gpu_device_id poisson_max_delta_step boost_from_average
"""


def is_lightgbms(name: str) -> bool:
    """Whether LightGBM has a setting of this main name."""
    if name in (*DEFAULTS, *FIXED, *CATEGORY_SPLITS, *MAIN_NAMES):
        return True
    is_xgboosts = name in ("gamma", "min_split_loss", "feature_types", "quantile_alpha")
    return name in (IGNORED + UNSUPPORTED + OTHERS).split() or (name in OURS and not is_xgboosts)


def from_lightgbm_params(params: Mapping[str, Any]) -> Any:
    """The unfitted estimator that trains as LightGBM would with these parameters.

    Whatever is not given takes LightGBM's default. The settings that gbdt_gpu cannot honour get
    one ValueError that lists them.
    """
    # An estimator's parameters hold its defaults beside any other name that the user chose. In a
    # dictionary that someone wrote, two values are a mistake.
    given = Settings.of(params, is_strict="subsample_for_bin" not in params)
    if "objective" not in given and "importance_type" in given:
        raise ValueError(
            "A LightGBM estimator's get_params() does not say what it predicts. Add 'objective'."
        )
    return estimator_for(given)


def estimator_for(given: Settings) -> Any:
    """Use up the settings, and raise all their refusals if there are any."""
    objective = given.objective
    given.pop("objective", None)
    if objective not in OBJECTIVES:
        given.refuse("objective", objective, "there is no such loss here")
    estimator, loss = OBJECTIVES.get(objective, OBJECTIVES["regression"])
    ours = {
        "loss": loss,
        "target_encoding": False,
        "derived_features": (),
        **{OURS[name]: given.number(name, default) for name, default in DEFAULTS.items()},
        **_trees(given),
        **_sampling(given),
        **_target(given, objective, loss),
        **_stopping(given, loss),
        **_columns(given),
        **_running(given),
    }
    ours["min_samples_leaf"] = ours["min_samples_leaf"] or 1  # no leaf is empty anyway
    ours["random_state"] %= 2**32
    damping = given.number("poisson_max_delta_step", 0.7)
    if loss == "poisson":
        ours |= _damped(ours, math.exp(damping))
    for name, value in given.items():
        if name in FIXED and value != FIXED[name]:
            given.refuse(name, value, f"only {FIXED[name]!r} is supported")
        elif name not in (*FIXED, *IGNORED.split()):
            given.refuse(name, value, "there is no such setting here")
    theirs = {own: name for name, own in OURS.items() if name in DEFAULTS}
    for name, value in ours.items():
        try:
            check_parameters({name: value})
        except ValueError as error:
            given.refuse(theirs.get(name, name), value, str(error).rpartition(", not ")[0])
    if given.refusals:
        lines = "".join(f"\n  {line}" for line in given.refusals)
        raise ValueError(f"gbdt_gpu cannot honour these LightGBM settings:{lines}")
    return estimator(**ours)


def _damped(ours: dict[str, Any], factor: float) -> dict[str, Any]:
    """The settings that grow the trees that LightGBM grows with every hessian times `factor`."""
    return {
        "learning_rate": ours["learning_rate"] / factor,
        "l2_regularization": ours["l2_regularization"] / factor,
        "min_child_weight": ours["min_child_weight"] / factor,
        "min_split_gain": ours["min_split_gain"] * factor,
    }


def _trees(given: Settings) -> dict[str, Any]:
    """The depth, and the choice of thresholds."""
    depth = given.number("max_depth", -1)
    splitter = "random" if given.pop("extra_trees", False) else "best"
    return {"max_depth": depth if depth > 0 else None, "splitter": splitter}


def _sampling(given: Settings) -> dict[str, Any]:
    """The rows that each tree gets. GOSS becomes sampling by gradient, with as many rows."""
    strategy = given.pop("data_sample_strategy", "bagging")
    if strategy not in ("bagging", "goss"):
        given.refuse("data_sample_strategy", strategy, "it can be 'bagging' or 'goss'")
    if given.get("boosting") == "gbrt":
        del given["boosting"]
    if given.get("boosting") == "goss":
        strategy = given.pop("boosting")
    goss_share = round(given.number("top_rate", 0.2) + given.number("other_rate", 0.1), 12)
    share, period = given.number("bagging_fraction", 1.0), given.number("bagging_freq", 0)
    if strategy == "goss":
        if share < 1 and period > 0:
            given.refuse("bagging_fraction", share, "LightGBM does not allow it with GOSS either")
        return {"sampling_method": "gradient", "subsample": goss_share}
    if period < 1 or share == 1:  # LightGBM ignores either without the other
        return {"subsample": 1.0}
    return {"subsample": share, "subsample_period": period}


def _target(given: Settings, objective: str, loss: str) -> dict[str, Any]:
    """The loss's options and the class weights. As in LightGBM, another loss's do nothing."""
    ours: dict[str, Any] = {
        "quantile": {"quantile": given.number("alpha", 0.9)},
        "tweedie": {"power": given.number("tweedie_variance_power", 1.5)},
        "lambdarank": {
            "truncation": given.number("lambdarank_truncation_level", 30),
            "label_gain": given.listed("label_gain") or None,
            "normalize": bool(given.pop("lambdarank_norm", True)),
        },
    }.get(loss, {})
    if not given.pop("boost_from_average", True):
        ours["initial_score"] = 0.0
    balanced, factor = given.pop("is_unbalance", False), given.number("scale_pos_weight", 1.0)
    weights = [given.pop("class_weight")] if "class_weight" in given and loss == "log_loss" else []
    if objective == "binary":
        weights += ["balanced"] * bool(balanced) + [{0: 1.0, 1: factor}] * (factor != 1)
    if len(weights) > 1:
        given.refuse(
            "class_weight", weights, "give only one of it, is_unbalance and scale_pos_weight"
        )
    return ours | {"class_weight": weights[0]} if weights else ours


def _stopping(given: Settings, loss: str) -> dict[str, Any]:
    """The metrics, and early stopping."""
    metrics, cutoffs = [], given.cutoffs()
    for name in given.metrics() or ["ndcg"] * (loss == "lambdarank"):
        if loss == "lambdarank" and name in ("ndcg", "map"):
            metrics += [f"{name}@{cutoff}" for cutoff in cutoffs]
        elif name in METRICS or LOSS_METRICS.get(name) == loss:
            metrics.append(METRICS.get(name, "loss"))
        elif name != NO_METRIC:
            given.refuse("metric", name, "leave it out, and set eval_metric to a function")
    metrics = list(dict.fromkeys(metrics))
    patience = given.number("early_stopping_round", 0)
    first_only = given.pop("first_metric_only", 0)
    if patience > 0 and len(metrics) > 1 and not first_only:
        given.refuse(
            "first_metric_only", False, f"only the first of {metrics} can stop a fit, so set it"
        )
    return {
        "eval_metric": metrics or "auto",
        "early_stopping": patience > 0,
        "n_iter_no_change": patience if patience > 0 else "auto",
    }


def _columns(given: Settings) -> dict[str, Any]:
    """The categorical columns, and the constraints."""
    listed = given.listed("categorical_feature")
    if listed and isinstance(listed[0], str):
        listed = [] if listed == ["auto"] else [listed[0].removeprefix("name:"), *listed[1:]]
    groups = given.pop("interaction_constraints", None)
    if groups is not None:
        groups = parsed(f"[{groups}]") if isinstance(groups, str) else groups
        groups = [groups] if isinstance(groups[0], int) else groups  # the text of a single group
    splits = {
        own: value
        for name, (own, default) in CATEGORY_SPLITS.items()
        if (value := given.number(name, default)) != default
    }
    return splits | {
        "categorical_features": listed or None,
        "monotonic_cst": given.listed("monotone_constraints") or None,
        "interaction_cst": groups and {"only": groups},  # LightGBM never uses the other columns
    }


def _running(given: Settings) -> dict[str, Any]:
    """The device and the threads."""
    device, ordinal = given.pop("device_type", "auto"), given.number("gpu_device_id", -1)
    if device in ("gpu", "cuda"):
        device = "cuda" if ordinal < 0 else f"cuda:{ordinal}"
    return {"device": device, "n_jobs": given.number("num_threads", 0) or None}
