"""LightGBM's scikit-learn estimators, which call `train`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from gbdt_gpu.interop.lightgbm_settings import Settings
from gbdt_gpu.lightgbm.booster import Booster
from gbdt_gpu.lightgbm.callback import record_evaluation
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.lightgbm.engine import listed, train
from gbdt_gpu.model.tasks import Classification
from gbdt_gpu.tables.labels import check_present, to_host


class LGBMModel(BaseEstimator):
    """What the three estimators share. Any other LightGBM parameter may be given by name."""

    _usual_objective: ClassVar[str] = "regression"

    def __init__(
        self,
        *,
        boosting_type: str = "gbdt",
        num_leaves: int = 31,
        max_depth: int = -1,
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample_for_bin: int = 200_000,
        objective: Any = None,
        class_weight: Any = None,
        min_split_gain: float = 0.0,
        min_child_weight: float = 1e-3,
        min_child_samples: int = 20,
        subsample: float = 1.0,
        subsample_freq: int = 0,
        colsample_bytree: float = 1.0,
        reg_alpha: float = 0.0,
        reg_lambda: float = 0.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        importance_type: str = "split",
        **kwargs: Any,
    ) -> None:
        self.boosting_type, self.objective = boosting_type, objective
        self.class_weight, self.importance_type = class_weight, importance_type
        self.num_leaves, self.max_depth, self.min_split_gain = num_leaves, max_depth, min_split_gain
        self.learning_rate, self.n_estimators = learning_rate, n_estimators
        self.min_child_weight, self.min_child_samples = min_child_weight, min_child_samples
        self.subsample, self.subsample_freq = subsample, subsample_freq
        self.colsample_bytree, self.subsample_for_bin = colsample_bytree, subsample_for_bin
        self.reg_alpha, self.reg_lambda = reg_alpha, reg_lambda
        self.random_state, self.n_jobs = random_state, n_jobs
        self._other_names: tuple[str, ...] = ()
        self.set_params(**kwargs)

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """A subclass that passes its `**kwargs` on has these parameters too."""
        own = inspect.signature(LGBMModel.__init__).parameters.values()
        return sorted(
            {*super()._get_param_names(), *(p.name for p in own if p.kind is p.KEYWORD_ONLY)}
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {name: getattr(self, name) for name in self._other_names}

    def set_params(self, **params: Any) -> Self:
        self._other_names = tuple(dict.fromkeys([*self._other_names, *params]))
        self.__dict__.update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_booster" in vars(self)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: Any = None,
        eval_sample_weight: Any = None,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        *,
        group: Any = None,
        eval_group: Any = None,
        eval_at: Any = None,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        """Fit as LightGBM's estimator does. Each `eval_` list has an entry for each set."""
        if eval_X is not None or eval_y is not None:
            if eval_set is not None or eval_X is None or eval_y is None:
                raise ValueError("Give either eval_set, or both eval_X and eval_y.")
            eval_set = (
                list(zip(eval_X, eval_y, strict=True))
                if isinstance(eval_X, tuple)
                else (eval_X, eval_y)
            )
        encode = self._encoder(y)
        weights = _weighted(sample_weight, self.class_weight, y)
        data = Dataset(
            X, encode(y), None, weights, group, init_score, feature_name, categorical_feature
        )
        valid_sets = []
        for at, (rows, labels) in enumerate(
            [eval_set] if isinstance(eval_set, tuple) else eval_set or []
        ):
            weights = _weighted(
                _entry(eval_sample_weight, at), _entry(eval_class_weight, at), labels
            )
            others = weights, _entry(eval_group, at), _entry(eval_init_score, at)
            is_training = rows is X and labels is y
            valid_sets.append(data if is_training else Dataset(rows, encode(labels), data, *others))

        metrics, record = listed(eval_metric), dict[str, Any]()
        params = self._train_params([m for m in metrics if not callable(m)], eval_at)
        self._booster = train(
            params, data, self.n_estimators, valid_sets, eval_names,
            [_with_arrays(metric) for metric in metrics if callable(metric)],
            init_model.booster_ if isinstance(init_model, LGBMModel) else init_model,
            callbacks=[*listed(callbacks), record_evaluation(record)],
        )  # fmt: skip
        self.evals_result_, self.objective_ = record, self.objective or params["objective"]
        return self

    def _encoder(self, y: Any) -> Callable[[Any], Any]:
        """Learn how labels become numbers."""
        return lambda labels: labels

    def _task_params(self) -> dict[str, Any]:
        """The settings that follow from the kind of estimator and its labels."""
        return {"objective": self._usual_objective}

    def _metric_name(self, name: str) -> str:
        return name

    def _train_params(self, metrics: list[str], eval_at: Any) -> dict[str, Any]:
        params = self.get_params(deep=False)
        for name in ("n_estimators", "class_weight", "importance_type"):
            del params[name]
        if isinstance(state := params["random_state"], np.random.RandomState | np.random.Generator):
            params["random_state"] = int(state.random() * 2**31)
        given, usual = Settings.of(params, is_strict=False), self._task_params()
        objective = given.get("objective", usual["objective"])
        own = given.listed("metric") or [usual["objective"] if callable(objective) else objective]
        given["metric"] = [m for m in map(self._metric_name, metrics) if m not in own] + own
        given["objective"] = _with_arrays(objective) if callable(objective) else objective
        return usual | {"eval_at": eval_at} | given

    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        **options: Any,
    ) -> Any:
        """As `Booster.predict`."""
        return self.booster_.predict(X, start_iteration, num_iteration, raw_score, **options)

    @property
    def booster_(self) -> Booster:
        check_is_fitted(self)
        return self._booster

    @property
    def best_iteration_(self) -> int:
        return self.booster_.best_iteration

    @property
    def best_score_(self) -> dict[str, dict[str, float]]:
        return self.booster_.best_score

    @property
    def n_iter_(self) -> int:
        return self.booster_.current_iteration()

    @property
    def n_features_in_(self) -> int:
        return self.booster_.num_feature()

    n_estimators_, n_features_ = n_iter_, n_features_in_

    @property
    def feature_name_(self) -> list[str]:
        return self.booster_.feature_name()

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.booster_.estimator_.feature_names_in_

    @property
    def feature_importances_(self) -> np.ndarray:
        return self.booster_.feature_importance(self.importance_type)


class LGBMRegressor(RegressorMixin, LGBMModel):
    """A `GBDTRegressor` under LightGBM's names."""


class LGBMRanker(LGBMModel):
    """A `GBDTRanker` under LightGBM's names. Its `fit` needs `group`."""

    _usual_objective = "lambdarank"


class LGBMClassifier(ClassifierMixin, LGBMModel):
    """A `GBDTClassifier` under LightGBM's names. With your own objective it gives raw scores."""

    def _encoder(self, y: Any) -> Callable[[Any], Any]:
        check_present(y := to_host(y).ravel())
        task = Classification.of(y)
        self.classes_, self.n_classes_ = task.classes, len(task.classes)
        return lambda labels: task.encode(to_host(labels))[0]

    def _task_params(self) -> dict[str, Any]:
        asked = Settings.of(self.get_params(deep=False), is_strict=False).objective
        if self.n_classes_ > 2 or asked == "multiclass":
            return {"objective": "multiclass", "num_class": self.n_classes_}
        return {"objective": "binary"}

    def _metric_name(self, name: str) -> str:
        """The log loss and the error go by any of their names, whatever the number of classes."""
        kind = name.removeprefix("binary_").removeprefix("multi_")
        prefix = "multi" if "num_class" in self._task_params() else "binary"
        return f"{prefix}_{kind}" if kind in ("logloss", "error") else name

    def predict_proba(self, X: Any, raw_score: bool = False, *rounds: Any, **options: Any) -> Any:
        """The probabilities, as [row, class]."""
        result = super().predict(X, raw_score, *rounds, **options)
        if self._gives_probabilities(raw_score, options) and result.ndim == 1:
            return np.column_stack([1 - result, result])
        return result

    def predict(self, X: Any, raw_score: bool = False, *rounds: Any, **options: Any) -> Any:
        """The likeliest class of each row."""
        result = self.predict_proba(X, raw_score, *rounds, **options)
        if self._gives_probabilities(raw_score, options):
            return self.classes_[result.argmax(axis=1)]
        return result

    def decision_function(self, X: Any, **options: Any) -> Any:
        """The raw scores."""
        return super().predict(X, raw_score=True, **options)

    def _gives_probabilities(self, raw_score: bool, options: Mapping[str, Any]) -> bool:
        others = raw_score, options.get("pred_leaf"), options.get("pred_contrib")
        return not (any(others) or callable(self.objective_))


def _with_arrays(function: Callable[..., Any]) -> Callable[[np.ndarray, Dataset], Any]:
    """Call `function(y_true, y_pred, weight, group)`, with as many of those as it takes."""
    count = len(inspect.signature(function).parameters)
    if count not in (2, 3, 4):
        raise TypeError(f"{function!r} must take y_true and y_pred, and may take weight and group.")

    def call(predictions: np.ndarray, data: Dataset) -> Any:
        return function(
            *(data.get_label(), predictions, data.get_weight(), data.get_group())[:count]
        )

    return call


def _weighted(weights: Any, class_weight: Any, y: Any) -> Any:
    if class_weight is None:
        return weights
    factors = compute_sample_weight(class_weight, to_host(y).ravel())
    return factors if weights is None else factors * to_host(weights)


def _entry(given: Any, number: int) -> Any:
    """What a list or a dictionary has for one validation set, if anything."""
    by_number = given if isinstance(given, Mapping) else dict(enumerate(listed(given)))
    return by_number.get(number)
