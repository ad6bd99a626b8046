"""The documentation of the parameters that every estimator has."""

import inspect
from typing import TypeVar

Class = TypeVar("Class", bound=type)

SHARED = """\
n_estimators : int or "auto", default="auto"
    The number of boosting rounds, or the most that early stopping may run. "auto" races candidates
    on held-out rows, to choose it and the other "auto" parameters. An integer without early
    stopping gives those their textbook values; otherwise they start from their tuned ones.
effort : "fast", "auto" or "best", default="auto"
    How much the race of `n_estimators="auto"` spends: more candidates, more folds and a lower
    learning rate give a more accurate model. With an integer `n_estimators` there is no race.
blend : list of dicts, None or "auto", default="auto"
    Models whose scores are averaged into one. Each dict has a member's `n_estimators`, its `weight`
    and any parameters of the trees in which it differs. "auto" lets the race blend its best
    candidates, and None keeps only its winner.
learning_rate : float or "auto", default="auto"
    The factor on each tree. Textbook: 0.1. Tuned: from 0.025 to 0.15, rising with the rows, and
    enough to make use of an integer `n_estimators`. A race takes more at a lower `effort`.
learning_rate_schedule : function, list or None, default=None
    A factor on `learning_rate` for each round: a function of the round's number, from 0, or a list
    whose last factor holds from then on.
initial_score : float or "auto", default="auto"
    The score that boosting starts from, on the link's scale. "auto" is the loss's best constant.
max_leaf_nodes : int, None or "auto", default="auto"
    The most leaves in a tree. The leaf with the greatest gain is always split next. Textbook: 31.
    Tuned: from 31 to 255, rising with the rows, and a race also tries fewer. With `max_depth`,
    "auto" is no limit.
max_depth : int or None, default=None
    The most splits between the root and a leaf.
min_samples_leaf : int or "auto", default="auto"
    The fewest rows in a leaf, whatever their weights. Textbook: 20. Tuned: 4, or enough for one
    to lie beyond the outermost quantile. Under 64 rows, "auto" is 1.
min_child_weight : float or "auto", default="auto"
    The least sum of weighted hessians in a leaf. "auto" is 0.001 times the median weight.
min_split_gain : float, default=0.0
    A split must gain more than this. A side is worth its squared gradient sum over its hessian sum.
l1_regularization : float, default=0.0
    Taken off the size of each leaf's gradient sum.
l2_regularization : float or "auto", default="auto"
    Added to each leaf's hessian sum. Textbook: 0. Tuned: the median weight, or 0.3 of it with three
    or more outputs, or 0.1 of it for a classifier with vector leaves.
max_bins : int, default=255
    The most bins for a column's values, from 2 to 255. Missing values have one more.
subsample : float or "auto", default="auto"
    The chance that a row is used for a tree. Textbook: 1. Tuned: 0.9.
subsample_period : int, default=1
    The number of rounds that share one draw of the rows.
sampling_method : "uniform" or "gradient", default="uniform"
    "gradient" favours the rows with large gradients and reweights them, so that a small `subsample`
    speeds up a large table. That is then the mean chance, and "auto" is 0.2, or enough for 100,000
    rows up to 0.9.
max_features : float, int, "sqrt", "log2", None or "auto", default="auto"
    The share or number of a tree's columns that each split may try. Textbook: all. Tuned: half,
    or all if a few splits explain nearly all of a numeric target, or with `interaction_cst`, which
    applies after the draw.
max_features_per_tree : float, int, "sqrt", "log2" or None, default=None
    The share or number of the columns that each tree may use.
splitter : "best", "random" or "auto", default="auto"
    "random" tries one threshold of each column, drawn between the node's least and greatest
    value, as in extremely randomised trees. It takes more rounds, and suits smooth, noisy targets.
    "auto" is "best", but a race tries both.
multi_strategy : "one_output_per_tree", "multi_output_tree" or "auto", default="auto"
    Whether a round has a tree for each class or target, or one tree with vector leaves, which hold
    a value for each. "auto" is vector leaves for three or more classes with `n_estimators="auto"`.
early_stopping : bool or "auto", default="auto"
    Stop when the validation metric stops improving, and keep the best round. It uses the last entry
    of `eval_set` that is not the training rows, or else holds rows out; `n_estimators="auto"` then
    fits again on all the rows. "auto" is on with that, or with a number for `n_iter_no_change`.
validation_fraction : float, default=0.15
    The share of the rows, or of the groups, that early stopping holds out.
cv : splitter, int, list or None, default=None
    Early stopping's held-out rows: a scikit-learn splitter, a number of folds, or (train, test) row
    numbers. `n_estimators="auto"` uses all of the splits, and an integer `n_estimators` the last.
eval_metric : str, function or list, default="auto"
    "loss"; for numbers "rmse", "mse", "mae", "mape", "rmsle", "msle", "r2", "gini",
    "poisson_deviance", "gamma_deviance" or "tweedie_deviance"; for classes "log_loss", "auc",
    "gini", "average_precision", "brier", "accuracy", "balanced_accuracy" or "f1"; for a ranker
    "ndcg", "map", "mrr" or "pairwise_accuracy", each with an optional "@k". It may also be a
    scikit-learn metric or scorer, or its name, or `metric(y, prediction, weight)`. The first in a
    list decides early stopping. "auto" is the loss, its root for squared error, or "ndcg@10".
n_iter_no_change : int or "auto", default="auto"
    The rounds without improvement after which a fit stops. A number turns early stopping on. "auto"
    is 2.5 / `learning_rate`, and at least 10.
categorical_features : list or None, default=None
    The names, positions or mask of the numeric columns to treat as categories. Text and categorical
    columns always are.
handle_unknown : "ignore" or "error", default="ignore"
    What the fitted model does with a category that was not in its training rows: take it as
    missing, or raise an error that names it. With "error", a saved model lists every category.
category_smoothing : float or None, default=None
    A split sorts categories by their mean gradient, with this many rows of the median weight added
    to each hessian sum. A category with fewer rows than this stays with the rest. None adds 10, and
    asks for 10 rows, or `min_samples_leaf` if that is less.
category_l2 : float or None, default=None
    A further L2 penalty on the gain of a split of sorted categories, in rows of the median weight.
    None is 10.
min_samples_category_split : int or None, default=None
    The fewest rows on each side of such a split, and between two that are tried. None is 100, or 2%
    of a small table.
target_encoding : bool or "auto", default="auto"
    Add leak-free target statistics and counts for columns with many categories, and for useful
    pairs of them; and the strong effects of such columns. Textbook: off. Tuned: on.
derived_features : list or "auto", default="auto"
    The families of features to compute from the columns: "projections" (linear scores), "pairs"
    (differences, products and ratios), "crosses" (of small categories), "calendar" (the parts of
    dates) and "text" (words and characters). Textbook: none. Tuned: the last two, and any
    others that the race finds to help.
monotonic_cst : dict, list or None, default=None
    By column, 1 if the prediction may only rise with it, -1 if it may only fall, and 0 for neither.
interaction_cst : list of lists, "pairwise", "no_interactions" or None, default=None
    The groups of columns that may meet in one branch. Columns in no group form one more, or with
    `{"only": groups}` are never used.
warm_start : bool, default=False
    Let `fit` add rounds to the fitted model, from the same rows or new ones: up to `n_estimators`
    in all, or with "auto" as many as help.
callbacks : list of functions or None, default=None
    Each is called with a `Progress` after every round, and may return True to stop the fit.
device : str, default="auto"
    "cpu", "cuda", or a card such as "cuda:1". "auto" takes a working GPU when the table is large
    enough to gain, and the fit has room there. The model is the same on each.
n_jobs : int or None, default=None
    The number of CPU threads. None or -1 is every core that the process may use.
random_state : int, Generator, RandomState or None, default=0
    The seed for sampling and for internal splits.
verbose : bool, int or "auto", default="auto"
    True or 1 shows a progress bar with the validation score, and "auto" shows it after a second,
    at a terminal or in a notebook. A larger number gives a line of scores every so many rounds.
"""


def documented(estimator: Class) -> Class:
    """Add the shared parameters to a docstring that ends with the estimator's own."""
    estimator.__doc__ = f"{inspect.cleandoc(estimator.__doc__ or '')}\n{SHARED}"
    return estimator
