"""How long groups of rows survived, beside what a survival model expected of them."""

from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.model.survival import risks
from gbdt_gpu.tables.labels import to_host

NAMES = ("lowest risk", "second", "third", "highest risk")
TIMES, LAST_SHARE = 30, 0.95  # the curves end where few rows are left


class Cohort(NamedTuple):
    """Rows of like risk, and the share of them that outlasts each time."""

    name: str
    times: np.ndarray
    expected: np.ndarray
    actual: np.ndarray


def cohorts_of(
    estimator: Any, X: Any, offset: Any, bounds: np.ndarray, rows: Any, weights: np.ndarray
) -> list[Cohort]:
    """Divide `rows`, which have these weights, by risk. An interval counts as its middle."""
    lower, upper = bounds[:, rows]
    is_event = np.isfinite(upper)
    ends = np.where(is_event, (lower + upper) / 2, lower)
    times = np.linspace(0, np.quantile(ends, LAST_SHARE), TIMES)
    chances = to_host(estimator.predict_survival(X, times, offset))[rows]
    own = risks(estimator._fitted.model.link, to_host(estimator.predict(X, offset))[rows])
    shares = np.arange(1, len(NAMES)) / len(NAMES)
    groups = np.searchsorted(np.quantile(own, shares, weights=weights, method="inverted_cdf"), own)

    def cohort(group: int) -> Cohort:
        among = groups == group
        actual = kaplan_meier(ends[among], is_event[among], weights[among], times)
        expected = np.average(chances[among], axis=0, weights=weights[among])
        return Cohort(NAMES[group], times, expected, actual)

    return list(map(cohort, np.unique(groups).tolist()))


def kaplan_meier(
    ends: np.ndarray, is_event: np.ndarray, weights: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Estimate the share that outlasts each time. It is NaN where every row has been lost."""
    distinct, places = np.unique(ends, return_inverse=True)
    at_risk = np.cumsum(np.bincount(places, weights)[::-1])[::-1]
    steps = np.cumprod([1, *(1 - np.bincount(places, weights * is_event) / at_risk)])
    shares = steps[np.searchsorted(distinct, times, "right")]
    return np.where((times > distinct[-1]) & (shares > 0), np.nan, shares)
