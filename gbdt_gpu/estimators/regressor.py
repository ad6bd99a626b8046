"""Regression."""

import itertools
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.stats
from sklearn.base import RegressorMixin

from gbdt_gpu.backends.cpu.backend import exp
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.foreign_arguments import advising
from gbdt_gpu.estimators import scoring
from gbdt_gpu.estimators.base import BaseGBDT
from gbdt_gpu.estimators.reference import documented
from gbdt_gpu.losses.registry import Family
from gbdt_gpu.model.calibration import KEY, OLD_KEY, calibration_of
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
        "squared_error", "absolute_error", "huber", "quantile", "expectile", "poisson", "gamma",
        "tweedie", "cross_entropy" (log loss on soft labels from 0 to 1), the distributions "normal"
        and "lognormal", or `loss(y, score)` giving a gradient and a hessian.
    quantile : float, list or None, default=None
        For "quantile", the level to predict, or a rising list of levels; None is 0.5. For
        "expectile", its level; None is 0.5. For "huber", the share of the residuals that lie within
        its threshold; None is 0.9.
    power : float or None, default=None
        For "tweedie", from 1 (Poisson) to 2 (gamma); None is 1.5.
    spread_factor : float or "auto", default="auto"
        For a distribution, a factor on the spread that the trees give. "auto" makes the 90%
        interval hold 90% of the held-out rows. With an integer `n_estimators` and no early stopping
        there are none, and intervals are refused.
    score_shift : float, list or "auto", default="auto"
        For "quantile", "poisson", "gamma" and "tweedie", what to add to each score after the trees
        are grown. "auto" makes each quantile, or the total, right on the held-out rows. With an
        integer `n_estimators` and no early stopping there are none, and nothing is added.
    clip_outliers : bool or "auto", default="auto"
        Clip up to twenty targets that lie ten times as far from the median as any other, and that
        no tree could learn. The robust losses need no such help. Textbook: off. Tuned: on, with a
        warning, unless there is an offset.
    """

    __module__ = "gbdt_gpu"  # as pickles name it

    loss: Any = "squared_error"
    quantile: Any = None
    power: float | None = None
    spread_factor: float | str = "auto"
    score_shift: Any = "auto"
    clip_outliers: bool | str = "auto"

    _loss_family = Family.REGRESSION

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _learn_task(self, y: np.ndarray, data: Dataset) -> Task:
        finite_floats(y, "y")
        return Regression(math.prod(y.shape[1:]))

    @property
    def chosen_params_(self) -> dict[str, Any]:
        """What each "auto" came to. Fitting the same rows with these gives the same model."""
        fit, found = self._fitted, calibration_of(self._fitted)
        chosen = super().chosen_params_
        if "clip_outliers" in fit.loss_state:
            chosen["clip_outliers"] = True
        if fit.model.link.is_distribution:
            return chosen | {"spread_factor": self._spread_factor}
        return chosen | ({"score_shift": found.value} if found else {})

    @property
    def _spread_factor(self) -> float | str:
        """The factor on the spread of the trees, or "auto" if none is known."""
        if self.spread_factor != "auto":
            return self.spread_factor
        state, found = self._fitted.loss_state, calibration_of(self._fitted)
        return found.value if found else "auto" if KEY in state else state.get(OLD_KEY, 1.0)

    @property
    def _is_calibrated(self) -> bool:
        """Whether held-out rows, or the user, vouch for the model's intervals."""
        if self.spread_factor != "auto":
            return True
        if found := calibration_of(self._fitted):
            return not found.is_outgrown(self.n_iter_)
        return KEY not in self._fitted.loss_state and self._fitted.model.link.is_distribution

    def _require_calibration(self, parameter: str, neutral: int) -> None:
        if not self._is_calibrated:
            raise ValueError(
                "This model's rounds were not calibrated on held-out rows, so its intervals would "
                "be too narrow. Fit it with n_estimators='auto' or early_stopping=True, or with "
                f"{parameter}={neutral} to take them as they are."
            )
        if not self._fitted.loss_state and self.spread_factor == "auto":
            message = "This model is from version 0.2 or before, and its intervals run narrow."
            warnings.warn(f"{message} Fit it again to calibrate them.", stacklevel=3)

    @advising
    def predict(self, X: Any, offset: Any = None, *, n_rounds: int | None = None) -> Any:
        """The predicted target: [row], or [row, column] for several targets or quantiles."""
        return self._predict(X, offset, self._fitted.predictions, n_rounds)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Any]:
        """The predictions after each round."""
        return self._staged(X, offset, self._fitted.predictions)

    def predict_distribution(self, X: Any, offset: Any = None) -> Any:
        """For the losses "normal" and "lognormal": a frozen SciPy distribution with each row's."""
        link = self._fitted.model.link
        if not link.is_distribution:
            raise ValueError("A predictive distribution needs loss='normal' or loss='lognormal'.")
        self._require_calibration("spread_factor", 1)
        location, log_spread = to_host(self._predict(X, offset, identity)).T
        included = calibration_of(self._fitted)  # the parameter may have been set since the fit
        spread = exp(log_spread) * (
            float(self._spread_factor) / (included.value if included else 1)
        )
        if link == normal_mean:
            return scipy.stats.norm(location, spread)
        return scipy.stats.lognorm(spread, scale=exp(location))

    def predict_interval(self, X: Any, coverage: float = 0.9, offset: Any = None) -> np.ndarray:
        """The interval that holds this share of new rows, as [row, (low, high)].

        It is the middle of a distribution, or lies between two of the model's quantiles.
        """
        check("coverage", coverage, [FRACTION])
        link = self._fitted.model.link
        if link.is_distribution:
            return np.column_stack(self.predict_distribution(X, offset).interval(coverage))
        if link.scores is not Scores.QUANTILES:
            raise ValueError(
                "An interval needs loss='normal', loss='lognormal', or loss='quantile' with a list "
                "of levels such as quantile=[0.05, 0.95]."
            )
        levels = self._loss_traits.quantiles
        low, high = _ends(levels, coverage)
        self._require_calibration("score_shift", 0)
        found, needed = calibration_of(self._fitted), round(1 / min(levels[low], 1 - levels[high]))
        if found and found.rows and found.rows + 1 < needed:
            raise ValueError(
                f"Calibrating this interval takes {needed - 1:,} held-out rows, and the fit had "
                f"{found.rows:,}. Choose levels nearer the median, or loss='normal'."
            )
        return to_host(self.predict(X, offset))[:, [low, high]]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, offset: Any = None) -> float:
        """The coefficient of determination, R²; or its pinball form, for several quantiles."""
        has_several = self._fitted.model.link.scores is Scores.QUANTILES
        judge = partial(scoring.explained, self._loss_traits.quantiles if has_several else ())
        return scoring.score(judge, self.predict, X, y, sample_weight, offset)


def _ends(levels: tuple[float, ...], coverage: float) -> tuple[int, int]:
    """Find the most central pair of quantiles that lie `coverage` apart."""
    pairs = itertools.combinations(range(len(levels)), 2)
    apart = [(i, j) for i, j in pairs if math.isclose(levels[j] - levels[i], coverage)]
    if not apart:
        raise ValueError(
            f"No two of the model's quantiles {list(levels)} lie {coverage:g} apart. Pass "
            f"coverage={levels[-1] - levels[0]:g}, or fit with "
            f"quantile=[{(1 - coverage) / 2:g}, {(1 + coverage) / 2:g}]."
        )
    return min(apart, key=lambda pair: abs(levels[pair[0]] + levels[pair[1]] - 1))
