"""Regression."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score

from gbdt_gpu.backends.cpu.backend import exp
from gbdt_gpu.estimators.base import BaseGBDT, scoring_labels
from gbdt_gpu.estimators.reference import documented
from gbdt_gpu.losses.labels import inverse_scale
from gbdt_gpu.losses.registry import Family
from gbdt_gpu.model.links import Scores, identity, normal_mean
from gbdt_gpu.model.parameters import FRACTION, check
from gbdt_gpu.model.tasks import Regression, Task
from gbdt_gpu.tables.labels import finite_floats, to_host


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class GBDTRegressor(RegressorMixin, BaseGBDT):
    """Gradient-boosted trees for a numeric target, or for several at once.

    Parameters
    ----------
    loss : str or function, default="squared_error"
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", the
        distributions "normal" and "lognormal", or `loss(y, score)` giving a gradient and a hessian.
    quantile : float, list or None, default=None
        For "quantile", the level to predict, or a rising list of levels; None is 0.5. For "huber",
        the share of the residuals that lie within its threshold; None is 0.9.
    power : float or None, default=None
        For "tweedie", from 1 (Poisson) to 2 (gamma); None is 1.5.
    spread_factor : float or "auto", default="auto"
        For a distribution, a factor on the spread in `predict_distribution`. "auto" is the best on
        early stopping's held-out rows, or 1 without early stopping.
    """

    __module__ = "gbdt_gpu"  # as pickles name it

    loss: Any = "squared_error"
    quantile: Any = None
    power: float | None = None
    spread_factor: float | str = "auto"

    _loss_family = Family.REGRESSION

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _learn_task(self, y: np.ndarray, nonzero_weight_rows: np.ndarray | None) -> Task:
        finite_floats(y, "y")
        return Regression(y.size // len(y))

    @property
    def chosen_params_(self) -> dict[str, Any]:
        """What each "auto" came to. Fitting the same rows with these gives the same model."""
        if not self._fitted.model.link.is_distribution:
            return super().chosen_params_
        learned = self._fitted.loss_state.get("spread_factor", 1.0)
        factor = learned if self.spread_factor == "auto" else self.spread_factor
        return super().chosen_params_ | {"spread_factor": factor}

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The predicted target: [row], or [row, column] for several targets or quantiles."""
        return self._predict(X, offset, self._fitted.predictions)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """The predictions after each round."""
        return self._staged(X, offset, self._fitted.predictions)

    def predict_distribution(self, X: Any, offset: Any = None) -> Any:
        """For the losses "normal" and "lognormal": a frozen SciPy distribution with each row's."""
        link = self._fitted.model.link
        if not link.is_distribution:
            raise ValueError("A predictive distribution needs loss='normal' or loss='lognormal'.")
        location, log_spread = to_host(self._predict(X, offset, identity)).T
        spread = exp(log_spread) * self.chosen_params_["spread_factor"]
        if link == normal_mean:
            return scipy.stats.norm(location, spread)
        return scipy.stats.lognorm(spread, scale=exp(location))

    def predict_interval(self, X: Any, coverage: float = 0.9, offset: Any = None) -> np.ndarray:
        """The central interval of each row's distribution, as [row, (low, high)]."""
        check("coverage", coverage, [FRACTION])
        return np.column_stack(self.predict_distribution(X, offset).interval(coverage))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The coefficient of determination, R²; or its pinball form, for several quantiles."""
        predictions = to_host(self.predict(X, offset))
        y, weights = scoring_labels(X, y, sample_weight, len(predictions))
        y = finite_floats(y, "y")
        scale = inverse_scale(y)  # or squares could leave the range of float64
        y, predictions = y * scale, predictions * scale
        if self._fitted.model.link.scores is not Scores.QUANTILES:
            return float(r2_score(y, predictions, sample_weight=weights))
        each = zip(predictions.T, self._loss_traits.quantiles, strict=True)
        return float(
            np.mean([d2_pinball_score(y, p, sample_weight=weights, alpha=q) for p, q in each])
        )
