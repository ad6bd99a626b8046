"""What the estimators share: their parameters, fitting, and the model's file."""

import copy
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from gbdt_gpu.dataset.bins import BinSettings
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.foreign_arguments import advising
from gbdt_gpu.estimators.explaining import Explaining
from gbdt_gpu.estimators.exporting import Exporting
from gbdt_gpu.estimators.foreign_names import RefusingForeignNames
from gbdt_gpu.losses import registry
from gbdt_gpu.model import model_file
from gbdt_gpu.model.calibration import moved, shifted, unshifted
from gbdt_gpu.model.parameters import FINITE, check, check_parameters
from gbdt_gpu.model.result import FitResult, History, Trial
from gbdt_gpu.model.tasks import Classification, Task
from gbdt_gpu.tables import Schema, labels
from gbdt_gpu.tables.containers import is_dask
from gbdt_gpu.training.callbacks import CallbackRunner, Progress
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.defaults import TEXTBOOK
from gbdt_gpu.training.fitting import Job, fit_models
from gbdt_gpu.training.progress import report_fit
from gbdt_gpu.training.resolving import drawn_seed


@dataclass(kw_only=True, repr=False, eq=False)
class BaseGBDT(Explaining, Exporting, RefusingForeignNames, ABC):
    """The parameters, fitting and fitted attributes of all the tree estimators."""

    n_estimators: int | str = "auto"
    effort: str = "auto"
    blend: Any = "auto"
    learning_rate: float | str = "auto"
    learning_rate_schedule: Any = None
    initial_score: float | str = "auto"
    max_leaf_nodes: int | str | None = "auto"
    max_depth: int | None = None
    min_samples_leaf: int | str = "auto"
    min_child_weight: float | str = "auto"
    min_split_gain: float = 0.0
    l1_regularization: float = 0.0
    l2_regularization: float | str = "auto"
    max_bins: int = 255
    subsample: float | str = "auto"
    subsample_period: int = 1
    sampling_method: str = "uniform"
    max_features: float | str | None = "auto"
    max_features_per_tree: float | str | None = None
    splitter: str = "auto"
    multi_strategy: str = "auto"
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.15
    cv: Any = None
    eval_metric: Any = "auto"
    n_iter_no_change: int | str = "auto"
    categorical_features: Any = None
    handle_unknown: str = "ignore"
    category_smoothing: float | None = None
    category_l2: float | None = None
    min_samples_category_split: int | None = None
    target_encoding: bool | str = "auto"
    derived_features: Any = "auto"
    monotonic_cst: Any = None
    interaction_cst: Any = None
    warm_start: bool = False
    callbacks: Any = None
    device: str = "auto"
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: bool | int | str = "auto"

    __metadata_request__fit: ClassVar[dict[str, bool]] = dict.fromkeys(
        ["groups", "X_val", "y_val", "sample_weight_val", "offset_val"], True
    )
    _loss_family: ClassVar[registry.Family]

    @classmethod
    @functools.cache  # reading the signature takes a twentieth of a small fit
    def _get_param_names(cls) -> list[str]:
        return super()._get_param_names()

    @abstractmethod
    def _learn_task(self, y: np.ndarray, data: Dataset) -> Task:
        """Check the `y` of some training rows, and work out what it means."""

    @property
    def _loss_traits(self) -> registry.LossTraits:
        return registry.traits_of(self._loss_family, self.get_params(deep=False))

    def _weigh(self, task: Task, tables: list[Dataset]) -> list[Dataset]:
        """Apply any weights that the parameters imply to the training rows and validation sets."""
        return tables

    @advising
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        eval_set: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model. If that fails or is interrupted, an earlier fit is left as it was.

        Parameters
        ----------
        X : array, data frame, sparse matrix, GPU array or Dataset
            The features. NaN and nulls are missing values.
        y : array-like
            The target. It may be left out if `X` is a Dataset that has one.
        sample_weight : array-like, optional
            Rows of zero weight act as if they were absent.
        offset : array-like or float, optional
            Added to each row's score, on the link's scale. The model then needs one to predict.
        groups : array-like, optional
            The rows of a group stay on one side of any internal split.
        eval_set : list of (X, y) pairs or of Datasets, optional
            Scored after each round into `history_`. The last one that is not made of training rows
            decides early stopping.
        X_val, y_val, sample_weight_val, offset_val : optional
            One more validation set, after those of `eval_set`, in the form that a `Pipeline` can
            transform. As in scikit-learn, it turns `early_stopping="auto"` on.
        """
        validation = self._given_validation(
            X_val, y_val, sample_weight=sample_weight_val, offset=offset_val
        )
        return self._train(
            X, y, eval_set, validation, sample_weight=sample_weight, offset=offset, groups=groups
        )

    def _given_validation(self, X: Any, y: Any, **others: Any) -> Any:
        """Make `X_val` and its labels an entry of `eval_set`, or give None if there are none."""
        given = {name: value for name, value in {"y": y, **others}.items() if value is not None}
        if X is None:
            if given:
                raise ValueError(f"{next(iter(given))}_val was given without X_val.")
            return None
        if y is None and not isinstance(X, Dataset):
            raise ValueError("X_val was given without y_val.")
        if is_dask(X) and given.keys() <= {"y", "qid"}:
            return X, *given.values()
        return self._labelled(X, y, **others)

    def _labelled(self, X: Any, y: Any, **others: Any) -> Dataset:
        """Check a table and its labels. Those that are given replace a Dataset's own."""
        data = (
            X.with_labels(y, **others)
            if isinstance(X, Dataset)
            else Dataset.unbinned(X, y, **others)
        )
        if data.y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return data

    def _validation_set(self, entry: Any) -> Dataset:
        """Check one entry of `eval_set`."""
        if isinstance(entry, Dataset):
            return self._labelled(entry, None)
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            raise ValueError("eval_set must be a list of (X, y) pairs, or of Datasets.")
        return self._labelled(*entry)

    def _train(self, X: Any, y: Any, eval_set: Any, validation: Any = None, **others: Any) -> Self:
        """Do the work of `fit`. `validation` is for `X_val`, and `others` are labels beside `y`."""
        stops = validation is not None
        if stops:
            eval_set = [*_entries(eval_set), validation]
        if is_dask(X):
            from gbdt_gpu.cluster.fitting import fit_on_cluster

            parameters, callbacks = self._fit_parameters(stops), CallbackRunner(self.callbacks)
            tables = X, y, _entries(eval_set), others
            self._adopt(*fit_on_cluster(self, parameters, callbacks, *tables))
        else:
            job, adopt = self._job(X, y, eval_set, stops, **others)
            (fit,), device = fit_models([job])
            adopt(fit, device)
            if job.data._partition.is_distributed:  # a worker's client reports for it
                return self
        report_fit(self._fitted, self.device_, self.verbose)
        return self

    @property
    def _earlier(self) -> FitResult | None:
        """The fit that a warm start continues."""
        resumes = self.warm_start and self.__sklearn_is_fitted__()
        return self._handling_unknown(unshifted(self._fit)) if resumes else None

    def _handling_unknown(self, fit: FitResult) -> FitResult:
        return replace(fit, model=replace(fit.model, refuses_unseen=self.handle_unknown == "error"))

    def _fit_parameters(self, stops: bool = False) -> dict[str, Any]:
        """Check the parameters, and fix what every worker, and a fit that starts again, shares.

        `stops` says that `X_val` was given, which asks for early stopping.
        """
        parameters = self.get_params(deep=False)
        check_parameters(parameters)
        registry.check_loss(self._loss_family, parameters, type(self))
        parameters["random_state"] = drawn_seed(self.random_state, self._earlier)
        if isinstance(self.cv, Iterator):
            parameters["cv"] = list(self.cv)
        if stops and self.early_stopping == "auto" and self.n_estimators != "auto":
            parameters["early_stopping"] = True
        return parameters

    def _job(
        self, X: Any, y: Any = None, eval_set: Any = None, stops: bool = False, **others: Any
    ) -> tuple[Job, Callable[[FitResult, str], Self]]:
        """Describe a fit in this process, with a function that adopts its result and device."""
        parameters, earlier = self._fit_parameters(stops), self._earlier
        callbacks = CallbackRunner(self.callbacks)
        data = self._labelled(X, y, **others)
        assert data.y is not None
        if data.bins:
            self._check_bin_settings(data.bins.settings)
        task = self._task_of(data.y, data, earlier)
        eval_sets = [self._validation_set(entry)._spread_as(data) for entry in _entries(eval_set)]
        data, *eval_sets = self._weigh(task, [data, *eval_sets])
        about = (self.target_name_, self.metadata_) if earlier else (labels.name_of(y), {})

        def adopt(estimator: Self, fit: FitResult, device: str) -> Self:
            return estimator._adopt(self._handling_unknown(shifted(fit)), device, *about)

        def observe(
            iteration: int, history: History, device: str, so_far: Callable[[], FitResult]
        ) -> bool:
            def snapshot() -> BaseGBDT:
                return adopt(copy.copy(self), so_far(), device)

            return callbacks.should_stop(Progress(iteration, history, snapshot))

        make_loss = functools.partial(registry.make_loss, self._loss_family, parameters)
        context = TrainingContext(task, make_loss, parameters, earlier)
        job = Job(context, data, eval_sets, observe)
        return job, functools.partial(adopt, self)

    def _task_of(self, y: np.ndarray, data: Dataset, earlier: FitResult | None) -> Task:
        """Work out the task, or in a warm start check that `y` suits the model's."""
        rows = data._weighted_rows()
        if earlier is None:
            return self._learn_task(y, data)
        if isinstance(earlier.task, Classification):  # a batch need not hold every class
            labels.check_present(y)
            earlier.task.encode(y if rows is None else y[rows])
        elif earlier.task != self._learn_task(y, data):
            raise ValueError("A warm start needs the same number of targets as before.")
        return earlier.task

    def _check_bin_settings(self, settings: BinSettings) -> None:
        """Refuse parameters that a Dataset, which is binned already, would ignore."""
        for name in ("max_bins", "categorical_features"):
            own, theirs = getattr(self, name), getattr(settings, name)
            if not (np.array_equal(own, getattr(BaseGBDT, name)) or np.array_equal(own, theirs)):
                raise ValueError(
                    f"{name} is {own!r}, but the Dataset was binned with {theirs!r}. "
                    "Pass it to the Dataset."
                )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def schema_(self) -> Schema:
        """The name, kind and categories of each column."""
        return self._fitted.model.schema

    @property
    def n_features_in_(self) -> int:
        """The number of columns in training."""
        return len(self.schema_.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the training columns, if they had any."""
        if self.schema_.names is None:
            raise AttributeError("The training columns had no names.")
        return np.array(self.schema_.names, object)

    @property
    def n_iter_(self) -> int:
        """The number of rounds in the model."""
        return self._fitted.model.n_rounds

    @property
    def best_iteration_(self) -> int | None:
        """The number of rounds that validation chose, or None if it was fixed."""
        return self.n_iter_ if self._fitted.params.early_stopping else None

    @property
    def chosen_params_(self) -> dict[str, Any]:
        """What each "auto" came to. Fitting the same rows with these gives the same model."""
        chosen = {name: getattr(self._fitted.params, name) for name in (*TEXTBOOK, "random_state")}
        chosen["blend"] = chosen["blend"] and [dict(member) for member in chosen["blend"]]
        if self._fitted.model.n_outputs == 1:
            del chosen["multi_strategy"]
        if self.n_estimators == "auto":
            return chosen | {"n_estimators": self.n_iter_, "early_stopping": False}
        names = ("n_estimators", "n_iter_no_change")[: 1 + chosen["early_stopping"]]
        return chosen | {name: getattr(self._fitted.params, name) for name in names}

    @property
    def search_results_(self) -> list[Trial]:
        """A dict for each candidate that the fit raced: its held-out score, curve and weight."""
        return copy.deepcopy(list(self._fitted.trials))

    @property
    def history_(self) -> History:
        """`history_["validation_0"][metric]` lists a metric after each round that was run.

        A default fit with no `eval_set` has "held_out": its leading candidate's mean on the folds.
        """
        return self._fitted.learning_curves[0]

    @property
    def best_score_(self) -> float | None:
        """The held-out score at the round that validation chose, or None if it chose none."""
        return self._fitted.best_score

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the total gain of the splits."""
        model = self._fitted.model
        gains = model.by_column(model.forest.splits["gain"])
        return gains / (gains.sum() or 1.0)

    @advising
    def predict_raw(self, X: Any, offset: Any = None, *, n_rounds: int | None = None) -> Any:
        """The scores before the link, such as log means: [row], or [row, output] for several."""
        return self._predict(X, offset, self._fitted.decisions, n_rounds)

    def with_offset(self, offset: float) -> Self:
        """A copy that adds this offset to every row, and so predicts from `X` alone.

        With the log of exposure as the offset, `with_offset(0)` predicts the rate.
        """
        check("offset", offset, [FINITE])
        fit = self._fitted
        amounts = fit.model.checked_offset(offset, 1)
        assert amounts is not None
        fit = moved(replace(fit, model=replace(fit.model, uses_offset=False)), amounts[0])
        return copy.copy(self)._adopt(fit, self.device_, self.target_name_, dict(self.metadata_))

    def apply(self, X: Any) -> Any:
        """The leaf of each row in each tree: [row, round], or [row, round, output] for several."""
        leaves, outputs = self._prediction(X).leaves(), self._fitted.model.n_outputs
        return leaves if outputs == 1 else leaves.reshape(len(leaves), -1, outputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, whole or not at all. `gbdt_gpu.load` reads it."""
        fit, parameters = self._fitted, self.get_params(deep=False)
        saved = model_file.Saved(
            type(self).__name__, parameters, fit, self.target_name_, self.metadata_
        )
        model_file.write(path, saved)


def _entries(eval_set: Any) -> list[Any]:
    """List the entries of `eval_set`. A single pair or Dataset may come without its list."""
    if eval_set is None or isinstance(eval_set, list):
        return eval_set or []
    several = isinstance(eval_set, tuple) and all(isinstance(e, tuple | Dataset) for e in eval_set)
    return list(eval_set) if several else [eval_set]
