"""LightGBM's `train` and `cv`."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedKFold

from gbdt_gpu.estimators.cross_validation import fit_together
from gbdt_gpu.estimators.foreign_names import MAIN_NAMES
from gbdt_gpu.interop.lightgbm_settings import Settings
from gbdt_gpu.lightgbm.booster import Booster, CVBooster
from gbdt_gpu.lightgbm.callback import CallbackEnv, EarlyStopException, record_evaluation
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.lightgbm.fits import Fit
from gbdt_gpu.lightgbm.scoreboard import CVResult
from gbdt_gpu.training.callbacks import Progress


def train(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    valid_sets: Any = None,
    valid_names: Any = None,
    feval: Any = None,
    init_model: Any = None,
    keep_training_booster: bool = False,
    callbacks: Iterable[Callable[..., Any]] | None = None,
) -> Booster:
    """Train a model as `lightgbm.train` does. What cannot be honoured gets one ValueError."""
    names, sets = listed(valid_names), []
    for number, data in enumerate(listed(valid_sets)):
        default = "training" if data is train_set else f"valid_{number}"
        sets.append((names[number] if number < len(names) else default, data))
    sets.sort(key=lambda named: named[1] is not train_set)
    fit = Fit(
        params, num_boost_round, train_set, sets, listed(feval), init_model, listed(callbacks)
    )
    booster = fit.booster
    if sets and sets[0][1] is train_set:
        booster._train_data_name = sets[0][0]
    booster.best_iteration = 0
    run = _Run([fit], booster, params, fit.callbacks, lambda results: results[0])
    booster.best_iteration = run.best_iteration or 0
    for name, metric, value, *_ in run.results:
        booster.best_score.setdefault(name, {})[metric] = value
    fit.finish(None if keep_training_booster else run.best_iteration)
    return booster


def cv(
    params: Mapping[str, Any],
    train_set: Dataset,
    num_boost_round: int = 100,
    folds: Any = None,
    nfold: int = 5,
    stratified: bool = True,
    shuffle: bool = True,
    metrics: Any = None,
    feval: Any = None,
    init_model: Any = None,
    fpreproc: Callable[..., Any] | None = None,
    seed: int = 0,
    callbacks: Iterable[Callable[..., Any]] | None = None,
    eval_train_metric: bool = False,
    return_cvbooster: bool = False,
) -> dict[str, Any]:
    """Cross-validate as `lightgbm.cv` does, on the same folds, which are boosted side by side.

    The result has a list for each of "valid l2-mean", "valid l2-stdv" and the like.
    """
    if not isinstance(train_set, Dataset):
        raise TypeError("The training set must be an lgb.Dataset.")
    if metrics is not None:
        params = {k: v for k, v in params.items() if MAIN_NAMES.get(k) != "metric"}
        params["metric"] = metrics
    if folds is None and Settings.of(params, is_strict=False).objective == "lambdarank":
        folds = GroupKFold(nfold)
    elif folds is None and stratified:
        folds = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    fits, fevals, callbacks = [], listed(feval), listed(callbacks)
    for rows in _splits(train_set, folds, nfold, seed if shuffle else None):
        own: Any = *map(train_set.subset, rows), dict(params)
        kept, held, own_params = fpreproc(*own) if fpreproc else own
        sets = [("train", kept)] * eval_train_metric + [("valid", held)]
        fits.append(Fit(own_params, num_boost_round, kept, sets, fevals, init_model, callbacks))

    model, recorded = CVBooster(), dict[str, Any]()
    model.boosters = [fit.booster for fit in fits]
    run = _Run(fits, model, params, [*fits[0].callbacks, record_evaluation(recorded)], _averaged)
    for fit in fits:
        fit.finish(run.rounds)
    kept_rounds = run.best_iteration and run.best_iteration - fits[0].first_round
    model.best_iteration = run.best_iteration or -1
    for booster in model.boosters:
        booster.best_iteration = model.best_iteration
    curves = {f"{name} {m}": own[m][:kept_rounds] for name, own in recorded.items() for m in own}
    return curves | {"cvbooster": model} if return_cvbooster else curves


class _Run:
    """Runs some fits side by side, and calls LightGBM's callbacks once a round for them all."""

    def __init__(
        self,
        fits: Sequence[Fit],
        model: Booster | CVBooster,
        params: Mapping[str, Any],
        callbacks: Sequence[Any],
        combine: Callable[[list[Any]], list[Any]],
    ) -> None:
        """`combine` makes one list of results from those of the fits."""
        self._fits, self._combine = fits, combine
        self._env = functools.partial(CallbackEnv, model, dict(params))
        self._span = fits[0].first_round, fits[0].estimator.n_estimators
        self._callbacks = sorted(callbacks, key=lambda callback: getattr(callback, "order", -1))
        self._waiting: list[Any] = []  # the results of the fits that have had this round
        self.rounds, self.results = self._span[0], list[Any]()
        self.best_iteration: int | None = None  # once a callback has stopped the fits
        for fit in fits:
            fit.estimator.callbacks = [functools.partial(self._observe, fit)]
        self._call(self.rounds, None)
        fit_together([(fit.estimator, fit.data, fit.eval_set) for fit in fits])

    def _observe(self, fit: Fit, progress: Progress) -> bool:
        if self.best_iteration is not None:
            return True
        fit.booster._so_far = functools.cache(progress.snapshot)
        self._waiting.append(fit.scoreboard.results(progress.history))
        if len(self._waiting) < len(self._fits):
            return False
        self.rounds, self.results = progress.iteration, self._combine(self._waiting)
        self._waiting = []
        try:
            self._call(self.rounds - 1, self.results)
        except EarlyStopException as stop:
            self.best_iteration, self.results = stop.best_iteration + 1, stop.best_score
            return True
        if self.rounds < self._span[1]:
            self._call(self.rounds, None)
        return False

    def _call(self, iteration: int, results: list[Any] | None) -> None:
        """Call those that go after a round, or with no results those that go before one."""
        for callback in self._callbacks:
            if getattr(callback, "before_iteration", False) == (results is None):
                callback(self._env(iteration, *self._span, results))


def _averaged(by_fold: list[Any]) -> list[CVResult]:
    averaged = []
    for same in zip(*by_fold, strict=True):
        (name, metric, _, maximize), values = same[0], [result[2] for result in same]
        averaged.append(
            CVResult(name, metric, float(np.mean(values)), maximize, float(np.std(values)))
        )
    return averaged


def _splits(data: Dataset, folds: Any, count: int, seed: int | None) -> Iterable[Any]:
    """The rows that each fold keeps and holds out. With no seed, plain folds are in order."""
    rows = np.arange(data.num_data())
    if hasattr(folds, "split"):
        return folds.split(rows, data.get_label(), None if data.group is None else data._qid())
    if folds is not None:
        return folds
    order = rows if seed is None else np.random.RandomState(seed).permutation(len(rows))
    return [(np.delete(rows, held), held) for held in np.array_split(order, count)]


def listed(given: Any) -> list[Any]:
    """A list of what may be None, one item or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
