"""Cross-validation that bins once."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from gbdt_gpu.dataset.dataset import SETTINGS, Dataset
from gbdt_gpu.estimators.base import BaseGBDT
from gbdt_gpu.estimators.classifier import GBDTClassifier
from gbdt_gpu.estimators.ranker import GBDTRanker
from gbdt_gpu.estimators.regressor import GBDTRegressor
from gbdt_gpu.estimators.survival import GBDTSurvival
from gbdt_gpu.losses import scorers
from gbdt_gpu.losses.metrics import listed
from gbdt_gpu.model.tasks import Classification, Survival
from gbdt_gpu.tables.labels import check_present
from gbdt_gpu.threads import spans
from gbdt_gpu.training.evaluating import evaluate
from gbdt_gpu.training.fitting import fit_models
from gbdt_gpu.training.lockstep import room_for
from gbdt_gpu.training.splits import Split, folds

MODELS_IN_RACE = 25  # about as many as one default fit holds at once


class _Results(NamedTuple):
    predictions: np.ndarray
    models: list[Any]
    scores: np.ndarray


class CrossValidation(_Results):
    """The result of `cross_validate`. It unpacks into its first three attributes.

    Attributes
    ----------
    predictions : ndarray
        Each row's prediction by the models that did not train on it; probabilities for a
        classifier, with a column for each class in sorted order. NaN if no fold held the row out.
    models : list
        The fitted estimator of each fold.
    scores : ndarray
        Each model's first metric on its held-out rows. With neither `scoring` nor an `eval_metric`,
        it is the model's `score`.
    metrics : dict
        The same for every metric, by its name.
    curves : dict
        Each metric on the held-out rows after every round, as [fold, round], with NaN past a
        model's last round. By default that is the loss. They are computed when first read.
    """

    metrics: dict[str, np.ndarray]
    _trace: Callable[[], dict[str, np.ndarray]]

    @functools.cached_property
    def curves(self) -> dict[str, np.ndarray]:
        return self._trace()

    def __getstate__(self) -> dict[str, Any]:
        """Keep the curves, and not the table that they come from."""
        return {"metrics": self.metrics, "curves": self.curves}


def cross_validate(
    estimator: Any, X: Any, y: Any = None, *, cv: Any = 5, scoring: Any = None, **labels: Any
) -> CrossValidation:
    """Fit a copy of `estimator` to each fold. Early stopping uses a split within the fold.

    Parameters
    ----------
    X : table or Dataset
        A table is binned once, on all of its rows. The bins do not depend on `y`.
    cv : int or splitter
        A number of folds keeps `groups` whole; without them it keeps the copies of a row together,
        and is shuffled, and stratified for classes.
    scoring : str, function, scorer, list or None
        Anything that `eval_metric` takes, or a function `scorer(estimator, X, y)`, which gets a
        Dataset and has no curve. None follows the estimator's `eval_metric`.
    **labels
        `sample_weight`, `offset`, `groups`, `qid` and `position`, as for `fit`.
    """
    if isinstance(X, Dataset):
        data = X.with_labels(y, **labels)
    else:
        data = Dataset(X, y, **labels, **{name: getattr(estimator, name) for name in SETTINGS})
    if data.y is None:
        raise ValueError("cross_validate requires y to be passed, or a Dataset that has one.")
    # Now, so that the error names the user's row and not a fold's.
    (Survival.of if isinstance(estimator, GBDTSurvival) else check_present)(data.y)
    classes = strata = None
    if is_classifier(estimator) and data.y.size == len(data):
        classes, strata = np.unique(data.y.ravel(), return_inverse=True)

    if scoring is None and getattr(estimator, "eval_metric", "auto") != "auto":
        scoring = estimator.eval_metric

    models: list[Any] = []
    scores, totals, times_held = [], np.zeros(0), np.zeros(len(data))
    splits = folds(data, strata, cv)
    fitted = _fitted(estimator, data, [kept for kept, _ in splits])
    for model, (kept, held) in zip(fitted, splits, strict=True):
        test = data.subset(held)
        predicted = model.predict_proba(test) if is_classifier(model) else model.predict(test)
        if classes is not None:  # a fold may never have seen a rare class
            predicted = predicted @ (model.classes_[:, None] == classes)
        if not models:
            totals = np.zeros((len(data), *predicted.shape[1:]))
        totals[held] += predicted
        times_held[held] += 1
        models.append(model)
        scores.append(_scores(model, data, (kept, held), scoring))
    predictions = (totals.T / np.where(times_held, times_held, np.nan)).T
    metrics = {name: np.array([own[name] for own in scores]) for name in scores[0]}
    result = CrossValidation(predictions, models, next(iter(metrics.values())))
    result.metrics = metrics
    result._trace = functools.partial(_curves, models, data, splits, scoring or "auto")
    return result


def fit_together(fits: Sequence[tuple[Any, Dataset, list[Dataset]]]) -> None:
    """Fit each estimator to its rows and `eval_set`. All have a round before any has the next."""
    planned = [estimator._job(data, None, eval_set) for estimator, data, eval_set in fits]
    results, device = fit_models([job for job, _ in planned])
    for (_, adopt), result in zip(planned, results, strict=True):
        adopt(result, device)


def _scores(model: Any, data: Dataset, split: Split, scoring: Any) -> dict[str, float]:
    """Each metric of one fold's model on its held-out rows."""
    test, scores = data.subset(split[1]), {}
    if scoring is None:
        return {"score": model.score(test)}
    if not listed(scoring):
        raise ValueError("scoring must name one or more metrics, or be None.")
    for entry in listed(scoring):
        if _needs_estimator(entry):
            is_weighted = test.sample_weight is not None and scorers.takes_weights(entry)
            weights = {"sample_weight": test.sample_weight} if is_weighted else {}
            scores[scorers.name_of(entry)] = float(entry(model, test, test.y, **weights))
        else:
            scores |= {k: v[-1] for k, v in _evaluated(model, data, split, [entry], False).items()}
    return scores


def _curves(
    models: Sequence[Any], data: Dataset, splits: Sequence[Split], scoring: Any
) -> dict[str, np.ndarray]:
    wanted, curves = [m for m in listed(scoring) if not _needs_estimator(m)], dict[str, Any]()
    if not wanted or not isinstance(models[0], BaseGBDT):
        return curves
    shape = len(models), max(model.n_iter_ for model in models)
    for fold, (model, split) in enumerate(zip(models, splits, strict=True)):
        for name, values in _evaluated(model, data, split, wanted, True).items():
            curves.setdefault(name, np.full(shape, np.nan))[fold, : len(values)] = values
    return curves


def _needs_estimator(entry: Any) -> bool:
    return scorers.is_scorer(entry) and not scorers.is_from_sklearn(entry)


def _evaluated(
    model: Any, data: Dataset, split: Split, metrics: list[Any], every_round: bool
) -> dict[str, list[float]]:
    if not isinstance(model, BaseGBDT):
        raise ValueError(f"For {type(model).__name__}, scoring must be scorer(estimator, X, y).")
    (kept, held), task = split, model._fitted.task
    if isinstance(task, Classification):  # a model has no score for a class that it never saw
        held = held[np.isin(np.ravel(data.y)[held], task.classes)]  # type: ignore[arg-type]
    job, _ = model._job(data.subset(kept))
    return evaluate(job, model._fitted, data.subset(held), metrics, every_round)


def _fitted(estimator: Any, data: Dataset, subsets: Sequence[np.ndarray]) -> Iterator[Any]:
    """Fit a copy to each subset of the rows. Those of a small table share their batches."""
    # A subclass may have its own `fit`, and a callback may expect one fit to end before the next.
    kinds = GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival
    if type(estimator) not in kinds or estimator.callbacks:
        yield from (clone(estimator).fit(data.subset(rows)) for rows in subsets)
        return
    models_in_fit = MODELS_IN_RACE if estimator.n_estimators == "auto" else 1
    for span in spans(len(subsets), room_for([data] * models_in_fit)):
        models = [clone(estimator) for _ in subsets[span]]
        pairs = zip(models, subsets[span], strict=True)
        fit_together([(m, data._take_at_home(rows, shared=True), []) for m, rows in pairs])
        yield from models
