"""The names that LightGBM, XGBoost and CatBoost give to arguments, and what to use here."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_CONSTRUCTOR = "the estimator's constructor"
_ADVICE = {
    "data": "use X",
    "label": "use y",
    "weight": "use sample_weight",
    "init_score base_margin baseline": "use offset",
    "group": "use a ranker's qid, which is np.repeat(np.arange(len(group)), group)",
    "group_id": "use a ranker's qid",
    "categorical_feature cat_features feature_types": (
        f"pass categorical_features to {_CONSTRUCTOR}, or to a Dataset"
    ),
    "enable_categorical": "leave it out, since text and categorical columns always work",
    "feature_name feature_names": "give X as a data frame, whose column names are used",
    "missing": "turn that value into NaN in X",
    "max_bin": f"pass max_bins to {_CONSTRUCTOR}, or to a Dataset",
    "params": f"pass each setting by its name to {_CONSTRUCTOR}, or to a Dataset",
    "reference ref": "leave it out, since a validation set is always read with the model's bins",
    "free_raw_data": "leave it out, since a Dataset keeps a reference to X and no copy",
    "nthread num_threads thread_count": f"pass n_jobs to {_CONSTRUCTOR}, or to a Dataset",
    "valid_sets evals": "use eval_set",
    "eval_X": "use X_val",
    "eval_y": "use y_val",
    "eval_sample_weight sample_weight_eval_set": "use X_val, y_val and sample_weight_val",
    "eval_init_score base_margin_eval_set": "use X_val, y_val and offset_val",
    "eval_group eval_qid": "give each entry of eval_set as (X, y, qid)",
    "eval_names valid_names": "leave it out; history_ calls the sets validation_0 and so on",
    "eval_at": f"pass eval_metric, such as 'ndcg@10', to {_CONSTRUCTOR}",
    "eval_metric feval": f"pass eval_metric to {_CONSTRUCTOR}",
    "early_stopping_rounds": f"pass n_iter_no_change to {_CONSTRUCTOR}",
    "use_best_model": "leave it out, since early stopping always keeps the best round",
    "callbacks": f"pass callbacks to {_CONSTRUCTOR}",
    "verbose verbose_eval silent": f"pass verbose to {_CONSTRUCTOR}",
    "init_model xgb_model": "load or import that model, set warm_start=True on it, and fit it",
    "num_iteration iteration_range ntree_limit ntree_end": "use n_rounds",
    "raw_score output_margin": "call predict_raw",
    "pred_leaf": "call apply",
    "pred_contrib pred_contribs": "call shap_values",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def advising(method: Method) -> Method:
    """Make a method answer another library's argument with what to use in its place."""
    foreign = ADVICE.keys() - inspect.signature(method).parameters.keys()

    @functools.wraps(method)
    def checked(self: Any, *arguments: Any, **named: Any) -> Any:
        if named and not foreign.isdisjoint(named):
            own = type(self).__name__ if method.__name__ == "__init__" else method.__name__
            faults = (f"{own} has no argument {n!r}: {ADVICE[n]}." for n in named if n in foreign)
            raise TypeError(" ".join(faults))
        return method(self, *arguments, **named)

    return cast(Method, checked)
