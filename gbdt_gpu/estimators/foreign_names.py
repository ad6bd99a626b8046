"""The names that LightGBM and XGBoost give to parameters, and what to use here."""

from collections.abc import Iterable
from typing import Any, Self

from sklearn.base import BaseEstimator


def main_names(spellings: str) -> dict[str, str]:
    """The main name by any name, from lines that each have a main name and then its aliases."""
    return {name: names[0] for names in map(str.split, spellings.splitlines()) for name in names}


_SPELLINGS = """
objective app application loss objective_type
num_iterations max_iter n_estimators n_iter nrounds num_boost_round num_iteration num_round
num_iterations num_rounds num_tree num_trees
learning_rate eta shrinkage_rate
num_leaves max_leaf max_leaf_nodes max_leaves num_leaf
min_data_in_leaf min_child_samples min_data min_data_per_leaf min_samples_leaf
min_sum_hessian_in_leaf min_child_weight min_hessian min_sum_hessian min_sum_hessian_per_leaf
min_gain_to_split min_split_gain
lambda_l1 l1_regularization reg_alpha
lambda_l2 l2_regularization lambda reg_lambda
max_bin max_bins
bagging_fraction bagging sub_row subsample
bagging_freq subsample_freq
feature_fraction colsample_bytree sub_feature
feature_fraction_bynode colsample_bynode sub_feature_bynode
early_stopping_round early_stopping early_stopping_rounds n_iter_no_change
metric metric_types metrics
categorical_feature cat_column cat_feature categorical_column categorical_features
monotone_constraints mc monotone_constraint monotonic_cst
is_unbalance unbalance unbalanced_sets
num_class num_classes
eval_at map_at map_eval_at ndcg_at ndcg_eval_at
boosting boost boosting_type
device_type device
num_threads n_jobs nthread nthreads num_thread
seed random_seed random_state
verbosity verbose
bin_construct_sample_cnt subsample_for_bin
pos_bagging_fraction pos_bagging pos_sub_row pos_subsample
neg_bagging_fraction neg_bagging neg_sub_row neg_subsample
bagging_seed bagging_fraction_seed
data_random_seed data_seed
extra_trees extra_tree
linear_tree linear_trees
drop_rate rate_drop
max_delta_step max_leaf_output max_tree_output
monotone_constraints_method mc_method monotone_constraining_method
monotone_penalty mc_penalty monotone_splits_penalty ms_penalty
tree_learner tree tree_learner_type tree_type
histogram_pool_size hist_pool_size
is_enable_sparse enable_sparse is_sparse sparse
enable_bundle bundle is_enable_bundle
pre_partition is_pre_partition
two_round two_round_loading use_two_round_loading
header has_header
metric_freq output_freq
is_provide_training_metric is_training_metric train_metric training_metric
num_machines num_machine
local_listen_port local_port port
top_k topk
task task_type
"""
MAIN_NAMES = main_names(_SPELLINGS)  # of LightGBM's settings

# Ours, by LightGBM's main name or by XGBoost's.
OURS = {
    "objective": "loss",
    "num_iterations": "n_estimators",
    "learning_rate": "learning_rate",
    "num_leaves": "max_leaf_nodes",
    "max_depth": "max_depth",
    "min_data_in_leaf": "min_samples_leaf",
    "min_sum_hessian_in_leaf": "min_child_weight",
    "min_gain_to_split": "min_split_gain",
    "gamma": "min_split_gain",
    "min_split_loss": "min_split_gain",
    "lambda_l1": "l1_regularization",
    "lambda_l2": "l2_regularization",
    "max_bin": "max_bins",
    "bagging_fraction": "subsample",
    "feature_fraction": "max_features_per_tree",
    "feature_fraction_bynode": "max_features",
    "metric": "eval_metric",
    "categorical_feature": "categorical_features",
    "feature_types": "categorical_features",
    "monotone_constraints": "monotonic_cst",
    "interaction_constraints": "interaction_cst",
    "quantile_alpha": "quantile",
    "tweedie_variance_power": "power",
    "lambdarank_truncation_level": "truncation",
    "lambdarank_norm": "normalize",
    "device_type": "device",
    "num_threads": "n_jobs",
    "seed": "random_state",
    "verbosity": "verbose",
}
# What to do in place of a parameter: by its main name here, and by any name in `ADVICE`.
_ADVICE = {
    **{theirs: f"use {ours}" for theirs, ours in OURS.items()},
    "alpha": "use quantile for LightGBM's alpha, and l1_regularization for XGBoost's",
    "early_stopping_round": "use n_iter_no_change",
    "bagging_freq": "use subsample, and subsample_period to keep a sample for several rounds",
    "cat_smooth": "use category_smoothing",
    "cat_l2": "use category_l2",
    "min_data_per_group": "use min_samples_category_split",
    "boost_from_average": "use initial_score=0 to start from zero",
    "colsample_bylevel": "use max_features, which draws columns for each split",
    **dict.fromkeys(
        ["data_sample_strategy", "top_rate", "other_rate"],
        "for GOSS, use sampling_method='gradient' and subsample",
    ),
    "extra_trees": "use splitter='random'",
    "is_unbalance": "use class_weight='balanced'",
    "scale_pos_weight": "use class_weight, a dict from class to weight",
    "num_class": "leave it out, since the classes are read from y",
    "eval_at": "use eval_metric, such as 'ndcg@10'",
    "boosting": "leave it out, since the trees are always gradient-boosted",
    "booster": "leave it out, since the trees are always gradient-boosted",
    "bin_construct_sample_cnt": "leave it out, since the bins come from a sample of fixed size",
    "tree_method": "leave it out, since splits always come from histograms; device picks the GPU",
    "gpu_id": "use device, such as 'cuda:1'",
    "gpu_device_id": "use device, such as 'cuda:1'",
    "grow_policy": "trees grow best-first; for full levels use max_depth alone",
    "enable_categorical": "leave it out, since text and categorical columns always work",
    "missing": "turn that value into NaN in X",
    "base_score": "use initial_score, which is on the link's scale",
    "importance_type": "leave it out; feature_importances_ is by total gain",
}
ADVICE = _ADVICE | {name: _ADVICE[main] for name, main in MAIN_NAMES.items() if main in _ADVICE}


class RefusingForeignNames(BaseEstimator):
    """An estimator that answers another library's parameter with what to use in its place."""

    def __new__(cls, *args: Any, **parameters: Any) -> Self:
        # A dataclass writes its own __init__, which could only say that a keyword is unexpected.
        cls._refuse_foreign(parameters, TypeError)
        return super().__new__(cls)

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters by name. A name from LightGBM or XGBoost gets an error that gives ours."""
        self._refuse_foreign(parameters, ValueError)
        return super().set_params(**parameters)

    @classmethod
    def _refuse_foreign(cls, names: Iterable[str], error: type[Exception]) -> None:
        own = cls._get_param_names()
        if foreign := [name for name in names if name in ADVICE and name not in own]:
            faults = (f"{cls.__name__} has no parameter {n!r}: {ADVICE[n]}." for n in foreign)
            raise error(" ".join(faults))
