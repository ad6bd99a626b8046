"""LightGBM's `Booster`, as a view of a fitted estimator."""

import copy
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix, issparse

from gbdt_gpu.estimators.foreign_names import MAIN_NAMES
from gbdt_gpu.export.lightgbm_writer import model_text
from gbdt_gpu.interop.importing import import_lightgbm_text
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.lightgbm.dumping import dumped, node_table
from gbdt_gpu.model import links
from gbdt_gpu.model.atomic import write_whole
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.parameters import NOT_NEGATIVE, check

# LightGBM's methods that are missing here, and what to use.
MISSING = {
    **dict.fromkeys(["update", "add_valid"], "train with init_model, or with callbacks"),
    **dict.fromkeys(["eval", "eval_train", "eval_valid"], "best_score, or record_evaluation"),
    "refit": "train with init_model",
    "rollback_one_iter": "num_iteration",
}
# Options of `predict` that cannot change a prediction here.
HARMLESS = ("num_threads", "verbosity", "predict_disable_shape_check")


class Booster:
    """A fitted model: from `train`, or from the text that this class or LightGBM has saved.

    Attributes
    ----------
    best_iteration : int
        The rounds that early stopping chose, or else 0 or less.
    best_score : dict
        Each set's metrics at that round, or at the last.
    """

    def __init__(
        self,
        params: dict[str, Any] | None = None,
        train_set: Dataset | None = None,
        model_file: str | os.PathLike[str] | None = None,
        model_str: str | None = None,
    ) -> None:
        if train_set is not None:
            raise ValueError("gbdt_gpu.lightgbm cannot boost a Booster round by round. Call train.")
        self.params, self.best_iteration = dict(params or {}), -1
        self.best_score: dict[str, dict[str, float]] = {}
        self._train_data_name, self._learning_rate = "training", 0.1
        self._names: list[str] | None = None  # if they are not the table's own
        self._is_raw = self._is_multiclass = False
        self._estimator: Any = None
        self._so_far: Callable[[], Any] | None = None  # during a fit
        if model_file is not None:
            self._estimator = import_lightgbm_text(Path(model_file).read_bytes())
        elif model_str is not None:
            self.model_from_string(model_str)

    def __getattr__(self, name: str) -> Any:
        advice = f" Use {MISSING[name]}." if name in MISSING else ""
        raise AttributeError(f"gbdt_gpu.lightgbm's Booster has no {name!r}.{advice}")

    @property
    def estimator_(self) -> Any:
        """The gbdt_gpu estimator that holds the trees."""
        if self._so_far is None and self._estimator is None:
            raise ValueError("This Booster has no trees. Give it model_file or model_str.")
        return self._so_far() if self._so_far else self._estimator

    def predict(
        self,
        data: Any,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        raw_score: bool = False,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        data_has_header: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Predict, without any `init_score`. Two classes give the second one's probability."""
        options = {MAIN_NAMES.get(name, name): value for name, value in kwargs.items()}
        if unknown := {name: v for name, v in options.items() if name not in HARMLESS and v}:
            raise ValueError(f"gbdt_gpu cannot honour these options of predict: {unknown}.")
        if isinstance(data, Dataset):
            raise TypeError("predict takes the table itself, and not a Dataset.")
        model = self._model(start_iteration, num_iteration, raw_score)
        view = self._view(model)
        view.n_jobs = options.get("num_threads") or view.n_jobs
        if pred_leaf:
            return (leaves := view.apply(data)).reshape(len(leaves), -1)
        if pred_contrib:
            return _by_class(view.shap_values(data), issparse(data))
        values = view._predict(data, None, model.link)
        is_binary = model.link.scores is links.Scores.TWO_CLASSES and not self._is_multiclass
        return values[:, -1] if is_binary or values.shape[1] == 1 else values

    def feature_importance(
        self, importance_type: str = "split", iteration: int | None = None
    ) -> np.ndarray:
        """Each column's number of splits, or with "gain" their total gain."""
        amounts = self._view(self._model(0, iteration)).importance(importance_type)
        return amounts.round().astype(np.int32) if importance_type == "split" else amounts

    def feature_name(self) -> list[str]:
        names = self._names or self.estimator_.schema_.names
        return list(names or (f"Column_{number}" for number in range(self.num_feature())))

    def num_feature(self) -> int:
        return self.estimator_.n_features_in_

    def current_iteration(self) -> int:
        return self.estimator_.n_iter_

    def num_model_per_iteration(self) -> int:
        return self.estimator_._fitted.model.n_outputs

    def num_trees(self) -> int:
        return self.current_iteration() * self.num_model_per_iteration()

    def model_to_string(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> str:
        """The model in LightGBM's text format, which LightGBM itself also loads."""
        own, model = self.estimator_, self._model(start_iteration, num_iteration)
        return model_text(model, own._fitted.task, own.categorical_features, False, self._names)

    def save_model(self, filename: str | os.PathLike[str], *rounds: Any, **named: Any) -> Self:
        """Write `model_to_string` to a file, whole or not at all."""
        write_whole(filename, self.model_to_string(*rounds, **named).encode())
        return self

    def dump_model(
        self,
        num_iteration: int | None = None,
        start_iteration: int = 0,
        importance_type: str = "split",
    ) -> dict[str, Any]:
        """The model as nested dictionaries, in LightGBM's layout."""
        text = self.model_to_string(num_iteration, start_iteration)
        return dumped(text, self.feature_importance(importance_type, num_iteration))

    def trees_to_dataframe(self) -> Any:
        """A pandas frame with a row for each node, and LightGBM's columns."""
        return node_table(self.dump_model())

    def model_from_string(self, model_str: str) -> Self:
        self._estimator = import_lightgbm_text(model_str.encode())
        self._names, self._is_raw, self._is_multiclass = None, False, False
        return self

    def reset_parameter(self, params: dict[str, Any]) -> Self:
        """From a callback, set the learning rate of the rounds to come."""
        for name, value in params.items():
            if MAIN_NAMES.get(name) != "learning_rate":
                raise ValueError(f"Only learning_rate can change during a fit, and not {name}.")
            check(name, value, [NOT_NEGATIVE])
            self._learning_rate = self.params[name] = value
        return self

    def free_dataset(self) -> Self:
        """Do nothing, since a Booster keeps no table."""
        return self

    def _view(self, model: Model) -> Any:
        """The estimator, with this model in place of its own."""
        fit, *others = (own := self.estimator_)._fitted_state()
        return copy.copy(own)._adopt(replace(fit, model=model), *others)

    def _model(self, start: int, count: int | None, is_raw: bool = False) -> Model:
        """Some of the rounds: by default up to the best, and with a count under 1 all the rest."""
        model, start = self.estimator_._fitted.model, max(start, 0)
        if start >= model.n_rounds:
            raise ValueError(f"start_iteration is {start}, but there are {model.n_rounds} rounds.")
        if count is None:
            count = 0 if start else self.best_iteration
        stop = min(start + count, model.n_rounds) if count > 0 else model.n_rounds
        if start:  # LightGBM keeps the starting score in the first tree
            model = model.with_trees(model.trees(start, stop))
            model = replace(model, base_scores=0 * model.base_scores)
        elif stop < model.n_rounds:
            model = model.first_rounds(stop)
        if is_raw or self._is_raw:
            model = replace(model, link=links.identity)
        return replace(model, uses_offset=False) if model.uses_offset else model


class CVBooster:
    """The `boosters` of the folds. Calling one of their methods gives a list of the results."""

    _train_data_name = "train"

    def __init__(self, model_file: str | os.PathLike[str] | None = None) -> None:
        self.boosters: list[Booster] = []
        self.best_iteration = -1
        if model_file is not None:
            self.model_from_string(Path(model_file).read_text(encoding="utf-8"))

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        if name.startswith("_") or not hasattr(Booster, name):
            raise AttributeError(f"gbdt_gpu.lightgbm's CVBooster has no {name!r}.")
        return lambda *args, **named: [getattr(b, name)(*args, **named) for b in self.boosters]

    def model_to_string(self, *rounds: Any, **named: Any) -> str:
        texts = [booster.model_to_string(*rounds, **named) for booster in self.boosters]
        return json.dumps({"boosters": texts, "best_iteration": self.best_iteration})

    def save_model(self, filename: str | os.PathLike[str], *rounds: Any, **named: Any) -> Self:
        write_whole(filename, self.model_to_string(*rounds, **named).encode())
        return self

    def model_from_string(self, model_str: str) -> Self:
        saved = json.loads(model_str)
        self.boosters = [Booster(model_str=text) for text in saved["boosters"]]
        self.best_iteration = saved["best_iteration"]
        return self


def _by_class(shap_values: Any, is_sparse: bool) -> Any:
    """Lay the classes' values end to end, or for a sparse table in a list of sparse matrices."""
    if shap_values.ndim == 2:
        return csr_matrix(shap_values) if is_sparse else shap_values
    by_class = shap_values.transpose(0, 2, 1)
    if is_sparse:
        return [csr_matrix(by_class[:, k]) for k in range(by_class.shape[1])]
    return by_class.reshape(len(by_class), -1)
