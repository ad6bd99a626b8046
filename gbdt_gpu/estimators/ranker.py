"""Learning to rank."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.foreign_arguments import advising
from gbdt_gpu.estimators import scoring
from gbdt_gpu.estimators.base import BaseGBDT
from gbdt_gpu.estimators.reference import documented
from gbdt_gpu.losses.registry import Family
from gbdt_gpu.model.tasks import Ranking, Task

NO_QID = (
    "Ranking needs qid, each row's query id. Give a validation set as (X, y, qid). Under "
    "scikit-learn's cross-validation, enable metadata routing and pass params={'qid': ...}."
)


class RankerMixin:
    """The score of anything that ranks, and its request for query ids under metadata routing."""

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"qid": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"qid": True}
    predict: Any

    def score(
        self, X: Any, y: Any = None, qid: Any = None, sample_weight: Any = None, offset: Any = None
    ) -> float:
        """The mean NDCG@10 of the queries."""
        if qid is None and isinstance(X, Dataset):
            qid = X.qid
        if qid is None:
            raise ValueError(NO_QID)
        judge = partial(scoring.ndcg, getattr(self, "label_gain", None))
        return scoring.score(judge, self.predict, X, y, sample_weight, offset, qid=qid)


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class GBDTRanker(RankerMixin, BaseGBDT):
    """Gradient-boosted trees that order the rows of each query by their relevance.

    Parameters
    ----------
    loss : str, default="lambdarank"
        "ranknet" is the cross entropy of each pair of rows in a query. "lambdarank" weighs each
        pair by the change in NDCG if it were swapped.
    truncation : int or None, default=30
        For "lambdarank", a pair counts if one of its rows ranks within this many.
    label_gain : list or None, default=None
        The worth of the labels 0, 1, 2 and so on in NDCG. None is 2 ** label - 1.
    normalize : bool, default=True
        For "lambdarank", weigh close pairs up and large queries down, as LightGBM does.
    equal_pairs : bool, default=False
        For "ranknet", also count the pairs with equal labels, whose target is one half.
    """

    __module__ = "gbdt_gpu"  # as pickles name it

    loss: str = "lambdarank"
    truncation: int | None = 30
    label_gain: Any = None
    normalize: bool = True
    equal_pairs: bool = False

    _loss_family = Family.RANKING

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"qid_val": True}

    @advising
    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        position: Any = None,
        eval_set: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        qid_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model. The arguments are those of `GBDTRegressor.fit`, and these.

        Parameters
        ----------
        qid : array-like
            Each row's query, as ids of any type in any order.
        sample_weight : array-like, optional
            The weight of each row's query, or 0 to leave the row out.
        position : array-like of int, optional
            Where each row was shown. Its effect on clicks is learned apart, into `position_bias_`,
            and is left out of predictions.
        eval_set : list of (X, y, qid) or of Datasets, optional
            Each has its own query ids.
        qid_val : array-like, optional
            The queries of `X_val`.
        """
        validation = self._given_validation(
            X_val, y_val, qid=qid_val, sample_weight=sample_weight_val, offset=offset_val
        )
        others = {"sample_weight": sample_weight, "offset": offset, "groups": groups}
        return self._train(X, y, eval_set, validation, qid=qid, position=position, **others)

    def _labelled(self, X: Any, y: Any, **others: Any) -> Dataset:
        data = super()._labelled(X, y, **others)
        if data.qid is None:
            raise ValueError(NO_QID)
        return data

    def _validation_set(self, entry: Any) -> Dataset:
        if isinstance(entry, tuple | list) and len(entry) == 3:
            return self._labelled(entry[0], entry[1], qid=entry[2])
        return super()._validation_set(entry)

    def _learn_task(self, y: np.ndarray, data: Dataset) -> Task:
        Ranking().encode(y)  # refuses bad labels before any binning
        return Ranking()

    @property
    def position_bias_(self) -> np.ndarray:
        """What being shown at each position adds to a score, if `fit` was given positions."""
        return np.array(self._fitted.loss_state.get("position_bias", []))

    @advising
    def predict(self, X: Any, offset: Any = None, *, n_rounds: int | None = None) -> Any:
        """A score for each row. Within a query, rank the rows by falling score."""
        return self._predict(X, offset, self._fitted.predictions, n_rounds)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """The scores after each round."""
        return self._staged(X, offset, self._fitted.predictions)
