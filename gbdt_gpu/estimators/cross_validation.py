"""Cross-validation that bins once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from gbdt_gpu.dataset.dataset import SETTINGS, Dataset
from gbdt_gpu.estimators.classifier import GBDTClassifier
from gbdt_gpu.estimators.ranker import GBDTRanker
from gbdt_gpu.estimators.regressor import GBDTRegressor
from gbdt_gpu.estimators.survival import GBDTSurvival
from gbdt_gpu.model.tasks import Survival
from gbdt_gpu.tables.labels import check_present
from gbdt_gpu.threads import spans
from gbdt_gpu.training.fitting import fit_models
from gbdt_gpu.training.lockstep import room_for
from gbdt_gpu.training.splits import folds

MODELS_IN_RACE = 10  # about as many as one default fit holds at once


class CrossValidation(NamedTuple):
    """The result of `cross_validate`.

    Attributes
    ----------
    predictions : ndarray
        Each row's prediction by the models that did not train on it; probabilities for a
        classifier, with a column for each class in sorted order. NaN if no fold held the row out.
    models : list
        The fitted estimator of each fold.
    scores : ndarray
        Each model's `score` on its held-out rows.
    """

    predictions: np.ndarray
    models: list[Any]
    scores: np.ndarray


def cross_validate(
    estimator: Any, X: Any, y: Any = None, *, cv: Any = 5, **labels: Any
) -> CrossValidation:
    """Fit a copy of `estimator` to each fold. Early stopping uses a split within the fold.

    Parameters
    ----------
    X : table or Dataset
        A table is binned once, on all of its rows. The bins do not depend on `y`.
    cv : int or splitter
        A number of folds keeps `groups` whole; without them it keeps the copies of a row together,
        and is shuffled, and stratified for classes.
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

    models: list[Any] = []
    scores, totals, times_held = [], np.zeros(0), np.zeros(len(data))
    splits = folds(data, strata, cv)
    fitted = _fitted(estimator, data, [kept for kept, _ in splits])
    for model, (_, held) in zip(fitted, splits, strict=True):
        test = data.subset(held)
        predicted = model.predict_proba(test) if is_classifier(model) else model.predict(test)
        if classes is not None:  # a fold may never have seen a rare class
            predicted = predicted @ (model.classes_[:, None] == classes)
        if not models:
            totals = np.zeros((len(data), *predicted.shape[1:]))
        totals[held] += predicted
        times_held[held] += 1
        models.append(model)
        scores.append(model.score(test))
    predictions = (totals.T / np.where(times_held, times_held, np.nan)).T
    return CrossValidation(predictions, models, np.array(scores))


def _fitted(estimator: Any, data: Dataset, subsets: Sequence[np.ndarray]) -> Iterator[Any]:
    """Fit a copy to each subset of the rows. Those of a small table share their batches."""
    # A subclass may have its own `fit`, and a callback may expect one fit to end before the next.
    kinds = GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival
    if type(estimator) not in kinds or estimator.callbacks:
        yield from (clone(estimator).fit(data.subset(rows)) for rows in subsets)
        return
    models_in_fit = MODELS_IN_RACE if estimator.n_estimators == "auto" else 1
    for span in spans(len(subsets), room_for([data] * models_in_fit)):
        planned = [clone(estimator)._job(data.subset(rows)) for rows in subsets[span]]
        fits, device = fit_models([job for job, _ in planned])
        yield from (adopt(fit, device) for (_, adopt), fit in zip(planned, fits, strict=True))
