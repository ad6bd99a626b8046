"""Survival analysis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.foreign_arguments import advising
from gbdt_gpu.estimators import scoring
from gbdt_gpu.estimators.base import BaseGBDT
from gbdt_gpu.estimators.reference import documented
from gbdt_gpu.losses.registry import Family
from gbdt_gpu.model.survival import curves_of, survival_at
from gbdt_gpu.model.tasks import Survival, Task


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class GBDTSurvival(BaseGBDT):
    """Gradient-boosted trees for the time until an event, which may be censored.

    `y` is scikit-survival's structured array of (event, time), or two columns with the lower and
    upper bound of each time: equal for an event, infinity above for right censoring, and 0 below
    for left censoring.

    Parameters
    ----------
    loss : str, default="cox"
        "cox" is proportional hazards, for right censoring. "aft" is accelerated failure time, for
        right, left and interval censoring.
    distribution : str, default="lognormal"
        For "aft", that of a row's time: "lognormal", "loglogistic" or "weibull".
    scale : float or "auto", default="auto"
        For "aft", the scale of the noise in the log time. "auto" estimates it by maximum
        likelihood: for the trees from a small pilot fit, and for the curves from the held-out rows,
        or from the training rows if there are none.
    """

    __module__ = "gbdt_gpu"  # as pickles name it

    loss: str = "cox"
    distribution: str = "lognormal"
    scale: float | str = "auto"

    _loss_family = Family.SURVIVAL

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"  # which is what `partial_dependence` asks for
        tags.target_tags.required = True
        return tags

    def _learn_task(self, y: np.ndarray, data: Dataset) -> Task:
        return Survival.of(y, data._partition.communicator)

    @property
    def scale_(self) -> float | None:
        """For "aft", the scale that the survival curves use."""
        return curves_of(self._fitted).scale

    @advising
    def predict(self, X: Any, offset: Any = None, *, n_rounds: int | None = None) -> Any:
        """For "cox", the log of each row's hazard ratio. For "aft", its median time."""
        return self._predict(X, offset, self._fitted.predictions, n_rounds)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """The predictions after each round."""
        return self._staged(X, offset, self._fitted.predictions)

    def predict_survival(self, X: Any, times: Any, offset: Any = None) -> Any:
        """Each row's chance of having no event up to and at each time, as [row, time]."""
        return self._predict(X, offset, survival_at(self._fitted, times))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """Harrell's concordance: the share of pairs of known order that the model orders right."""
        judge = partial(scoring.concordance, self._fitted.model.link)
        return scoring.score(judge, self.predict_raw, X, y, sample_weight, offset)
