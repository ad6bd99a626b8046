"""From LightGBM's parameters and Datasets to an estimator and the arguments of its `fit`."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_gpu.dataset import dataset as ours
from gbdt_gpu.estimators import GBDTClassifier, GBDTRanker
from gbdt_gpu.estimators.foreign_names import MAIN_NAMES
from gbdt_gpu.interop.lightgbm_params import estimator_for, is_lightgbms
from gbdt_gpu.interop.lightgbm_settings import Settings
from gbdt_gpu.lightgbm.booster import Booster
from gbdt_gpu.lightgbm.callback import early_stopping, reset_parameter
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.lightgbm.metrics import Feval, take_metrics
from gbdt_gpu.lightgbm.objectives import Objective
from gbdt_gpu.lightgbm.scoreboard import Scoreboard
from gbdt_gpu.losses.base import Loss
from gbdt_gpu.losses.labels import DeviceLabels
from gbdt_gpu.model.links import Scores


class Fit:
    """One model to train: its `estimator`, `data` and `eval_set`, and the `booster` for it."""

    def __init__(
        self,
        params: Mapping[str, Any],
        rounds: int,
        train_set: Dataset,
        sets: Sequence[tuple[str, Dataset]],
        fevals: Sequence[Feval],
        init_model: Any,
        callbacks: Sequence[Any],
    ) -> None:
        if not all(isinstance(each, Dataset) for each in (train_set, *(data for _, data in sets))):
            raise TypeError("The training set and each validation set must be an lgb.Dataset.")
        given = _settings(params, rounds, train_set, callbacks)
        self.callbacks = [*callbacks, *_take_stopping(given)]
        self._train_set = train_set
        self._objective = objective = Objective(given, train_set)
        metrics = take_metrics(given, objective)

        self.booster = booster = Booster({**params, "num_iterations": given["num_iterations"]})
        if objective.is_custom:  # a function might not pickle
            booster.params = {k: v for k, v in booster.params.items() if not callable(v)}
            booster.params["objective"] = "custom"
        booster._names = train_set.get_feature_name()
        booster._is_raw, booster._is_multiclass = objective.is_custom, objective.is_multiclass
        booster._learning_rate = rate = given.get("learning_rate", 0.1)
        self.scoreboard = Scoreboard(metrics, fevals, sets, self._predictions)
        self.estimator = estimator_for(given).set_params(
            eval_metric=self.scoreboard.eval_metric,
            learning_rate_schedule=lambda _: booster._learning_rate / rate,
            verbose=False,
        )
        self._loss = self.estimator.loss
        self.first_round = self._continue(init_model) if init_model is not None else 0
        self._make_tables([data for _, data in sets])
        objective.apply(self.estimator, self.data)

    def finish(self, rounds: int | None) -> None:
        """Give the booster the fitted estimator, with these rounds, and with no function in it."""
        own = self.estimator.set_params(
            loss=self._loss, eval_metric="auto", learning_rate_schedule=None, callbacks=None
        )
        if rounds and rounds < own.n_iter_:
            fit, *others = own._fitted_state()
            own._adopt(replace(fit, model=fit.model.first_rounds(rounds)), *others)
        self.booster._estimator, self.booster._so_far = own, None

    def _continue(self, init_model: Any) -> int:
        """Set up a warm start, and return the rounds that it begins with.

        As in LightGBM, only the earlier model's raw scores count, whatever its objective was.
        """
        earlier = init_model if isinstance(init_model, Booster) else Booster(model_file=init_model)
        fit, *others = earlier.estimator_._fitted_state()
        link, task = self._objective.link_and_task()
        if not task.fits(link, fit.model.n_outputs):
            raise ValueError(
                f"init_model has {fit.model.n_outputs} scores a row, which does not suit this "
                "objective and num_class."
            )
        model = replace(fit.model, link=link, uses_offset=self._train_set.init_score is not None)
        self.estimator._adopt(replace(fit, model=model, task=task, history={}), *others)
        total = model.n_rounds + self.estimator.n_estimators
        self.estimator.set_params(warm_start=True, n_estimators=total)
        return model.n_rounds

    def _make_tables(self, valid_sets: Sequence[Dataset]) -> None:
        self.data, *self.eval_set = (
            self._labelled(data, data is self._train_set) for data in (self._train_set, *valid_sets)
        )
        tables = self.data, *self.eval_set
        # In LightGBM a set with no init_score starts from zeros, whatever the others have.
        if widths := [each.offset.shape[1] for each in tables if each.offset is not None]:
            for each in tables:
                if each.offset is None:
                    each.offset = np.zeros((len(each), widths[0]))

    def _labelled(self, data: Dataset, is_trained_on: bool) -> ours.Dataset:
        labels = data._labels(ranks=isinstance(self.estimator, GBDTRanker))
        if labels["y"] is None:
            raise ValueError("A Dataset needs a label to be trained on or scored.")
        if isinstance(self.estimator, GBDTClassifier) and not self._objective.is_multiclass:
            labels["y"] = np.where(np.isnan(labels["y"]), np.nan, labels["y"] > 0)
        return data._table(self.estimator, is_trained_on).with_labels(**labels)

    def _predictions(self, loss: Loss, labels: DeviceLabels) -> np.ndarray:
        """What a feval gets: the same as `Booster.predict` gives, with any init_score."""
        values = labels.rows.scores
        if not self._objective.is_custom:
            values = loss.link(labels.backend, values)
            is_binary = loss.link.scores is Scores.TWO_CLASSES and not self._objective.is_multiclass
            values = values[1:] if is_binary else values
        return copy.copy(labels.backend.download(labels.as_given(values)))


def _settings(
    params: Mapping[str, Any], rounds: int, train_set: Dataset, callbacks: Sequence[Any]
) -> Settings:
    """Gather the parameters of the call and of the Dataset, with columns by their positions."""
    given = Settings.of(train_set.params or {}, is_strict=False)
    given.update(Settings.of(params, is_strict=False))
    given.setdefault("num_iterations", rounds)
    if unknown := [name for name in given if not is_lightgbms(name)]:
        warnings.warn(f"LightGBM has no parameters {unknown}, so they do nothing.", stacklevel=4)
        for name in unknown:
            del given[name]
    given["categorical_feature"] = train_set._code_columns(given.listed("categorical_feature"))
    for callback in callbacks:
        for name in callback.kwargs if isinstance(callback, reset_parameter) else ():
            if MAIN_NAMES.get(name) != "learning_rate":
                given.refuse("reset_parameter", name, "only learning_rate can change during a fit")
    return given


def _take_stopping(given: Settings) -> list[early_stopping]:
    """Take early stopping out of the settings, as a callback."""
    patience = given.number("early_stopping_round", 0)
    first_only = given.pop("first_metric_only", False)
    least = given.number("early_stopping_min_delta", 0.0)
    is_verbose = given.get("verbosity", 1) > 0
    return [early_stopping(patience, bool(first_only), is_verbose, least)] * (patience > 0)
