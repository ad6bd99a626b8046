"""Classification."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from gbdt_gpu.collectives.statistics import exact_bincount
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.foreign_arguments import advising
from gbdt_gpu.estimators import scoring
from gbdt_gpu.estimators.base import BaseGBDT
from gbdt_gpu.estimators.reference import documented
from gbdt_gpu.losses.registry import Family
from gbdt_gpu.model.tasks import Classification, Multilabel, Task
from gbdt_gpu.tables.labels import check_present


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class GBDTClassifier(ClassifierMixin, BaseGBDT):
    """Gradient-boosted trees for classes of any type, or for several yes-or-no labels at once.

    Parameters
    ----------
    loss : str or function, default="log_loss"
        "log_loss", AdaBoost's "exponential" for two classes, or `loss(y, score)` giving a gradient
        and a hessian, where `y` is the class's number and the scores are on log loss's scale.
    class_weight : "balanced", dict or None, default=None
        A factor on the weight of each class's rows, in validation too. "balanced" gives every class
        the same total weight among the training rows.
    """

    __module__ = "gbdt_gpu"  # as pickles name it

    loss: Any = "log_loss"
    class_weight: Any = None

    _loss_family = Family.CLASSIFICATION

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of the columns of `predict_proba`."""
        classes = self._fitted.task.classes
        assert classes is not None
        return classes

    def _learn_task(self, y: np.ndarray, data: Dataset) -> Task:
        check_present(y)
        if y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected; it was flattened."
            warnings.warn(message, DataConversionWarning, stacklevel=3)
        elif y.ndim == 2:
            return Multilabel(y.shape[1])
        if (rows := data._weighted_rows()) is not None:
            y = y[rows]
        return Classification.of(y.ravel(), data._partition.communicator)

    def _weigh(self, task: Task, tables: list[Dataset]) -> list[Dataset]:
        if self.class_weight is None:
            return tables
        if not isinstance(task, Classification):
            raise ValueError("class_weight cannot apply to several labels. Use sample_weight.")
        weighed: list[Dataset] = []
        for data in tables:
            assert data.y is not None
            weights = (
                np.ones(len(data.y)) if data.sample_weight is None else data.sample_weight.copy()
            )
            rows = np.flatnonzero(weights)
            codes = task.strata(task.encode(data.y[rows]))
            if not weighed:  # the training rows set the factors for all
                communicator = data._partition.communicator
                totals = exact_bincount(communicator, codes, weights[rows], len(task.classes))
                factors = task.class_weights(self.class_weight, totals)
            weights[rows] *= factors[codes]
            weighed.append(data.with_labels(sample_weight=weights))
        return weighed

    @advising
    def predict(self, X: Any, offset: Any = None, *, n_rounds: int | None = None) -> Any:
        """The likeliest class of each row, or [row, label] of 0 and 1 for several labels."""
        return self._predict(X, offset, self._fitted.predictions, n_rounds)

    @advising
    def predict_proba(self, X: Any, offset: Any = None, *, n_rounds: int | None = None) -> Any:
        """Probabilities, as [row, class] in the order of `classes_`."""
        return self._predict(X, offset, self._fitted.probabilities, n_rounds)

    @advising
    def decision_function(self, X: Any, offset: Any = None, *, n_rounds: int | None = None) -> Any:
        """The raw scores: [row] for two classes, or else [row, class]."""
        return self._predict(X, offset, self._fitted.decisions, n_rounds)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """The predicted classes after each round."""
        return self._staged(X, offset, self._fitted.predictions)

    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """The probabilities after each round."""
        return self._staged(X, offset, self._fitted.probabilities)

    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """The raw scores after each round."""
        return self._staged(X, offset, self._fitted.decisions)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of rows that are predicted exactly."""
        return scoring.score(scoring.accuracy, self.predict, X, y, sample_weight, offset)
