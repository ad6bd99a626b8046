"""What happened beside what a model expected, and the metrics that compare them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn import metrics

from gbdt_gpu.explain.lifetimes import Cohort, cohorts_of
from gbdt_gpu.model import links
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.model.tasks import Classification, Multilabel, Ranking, Survival
from gbdt_gpu.tables import labels

GROUPS = 10


class Series(NamedTuple):
    """One predicted quantity: a mean of `actual`, its quantile at `level`, or its `expectile`."""

    name: str
    actual: np.ndarray
    expected: np.ndarray
    level: float | None = None
    expectile: float | None = None
    rates: np.ndarray | None = None  # what is expected with no offset, if that is a factor

    def grouped(self, weights: np.ndarray) -> np.ndarray:
        """Sort the rows into groups of about equal weight. Return [group, (expected, actual)].

        An offset model's are rates, or the groups would show little but the rows' exposures.
        """
        if self.rates is not None:
            exposure = self.expected / self.rates
            return Series(self.name, self.actual / exposure, self.rates).grouped(weights * exposure)
        cuts = _quantile(self.expected, np.arange(1, GROUPS) / GROUPS, weights)
        groups, points = np.searchsorted(cuts, self.expected), []
        for rows in (groups == group for group in np.unique(groups)):
            expected = np.average(self.expected[rows], weights=weights[rows])
            points.append((expected, self._summary(self.actual[rows], weights[rows])))
        return np.array(points)

    def _summary(self, actual: np.ndarray, weights: np.ndarray) -> float:
        if self.level is not None:
            return _quantile(actual, self.level, weights)
        if self.expectile is not None and np.ptp(actual):
            return stats.expectile(actual, self.expectile, weights=weights)
        return np.average(actual, weights=weights)


def _quantile(values: np.ndarray, levels: Any, weights: np.ndarray) -> Any:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


class Outcomes(NamedTuple):
    """A model's predictions beside the truth, for the rows of non-zero weight."""

    kind: str  # "classes", "amounts", "rates", "ranks" or "times"
    series: list[Series]
    weights: np.ndarray
    nonzero_weight_rows: np.ndarray | None  # None for all
    metrics: dict[str, float]
    cohorts: Sequence[Cohort] = ()  # of "times", in place of series


def output_names(estimator: Any, fit: FitResult) -> list[str]:
    """Name each of a model's raw scores for a reader."""
    outputs = range(fit.model.n_outputs)
    if isinstance(fit.task, Classification):
        return [f"class {label}" for label in fit.task.classes[-len(outputs) :].tolist()]
    if fit.model.link.is_distribution:
        return ["location", "log spread"]
    if len(levels := estimator._loss_traits.quantiles) > 1:
        return [f"quantile {level:g}" for level in levels]
    return [f"{'label' if isinstance(fit.task, Multilabel) else 'target'} {n}" for n in outputs]


def outcomes_of(
    estimator: Any, fit: FitResult, X: Any, y: Any, sample_weight: Any, offset: Any, qid: Any
) -> Outcomes:
    """Predict labelled rows, and compute the metrics that suit the model's task and loss."""
    ranks = isinstance(fit.task, Ranking)
    if ranks != (qid is not None):
        raise ValueError("A ranker's report needs qid, and no other model's takes it.")
    predict = estimator.predict if fit.task.classes is None else estimator.predict_proba
    expected = labels.to_host(predict(X, offset=offset))
    count = len(expected)
    given, weights = labels.per_row(y, "y", count), labels.check_weights(sample_weight, count)
    nonzero_weight_rows = labels.weighted_rows(weights)
    rows = slice(None) if nonzero_weight_rows is None else nonzero_weight_rows
    weights = np.ones(count) if weights is None else weights[rows]
    if isinstance(fit.task, Survival):
        bounds = fit.task.encode(given)
        cohorts = cohorts_of(estimator, X, offset, bounds, rows, weights)
        found = {
            "concordance": estimator.score(X, y, sample_weight, offset),
            "share with an event": float(np.average(bounds[1, rows] < np.inf, weights=weights)),
        }
        return Outcomes("times", [], weights, nonzero_weight_rows, found, cohorts)
    labels.check_present(given[rows])
    actual, expected = fit.task.encode(given[rows]), expected.reshape(count, -1)[rows].T
    names = output_names(estimator, fit)

    if ranks:
        score = estimator.score(X, y, qid=qid, sample_weight=sample_weight, offset=offset)
        series = [Series("relevance", actual[0], expected[0])]
        return Outcomes("ranks", series, weights, nonzero_weight_rows, {"NDCG@10": score})
    if fit.task.classes is not None:
        series, found = _of_classes(
            isinstance(fit.task, Multilabel), names, actual, expected, weights
        )
        return Outcomes("classes", series, weights, nonzero_weight_rows, found)

    traits = estimator._loss_traits
    levels = itertools.cycle(traits.quantiles or [None])
    series = list(map(Series, names, np.broadcast_to(actual, expected.shape), expected, levels))
    series = [one._replace(expectile=traits.expectile) for one in series]
    found = {
        name if len(series) == 1 else f"{name}, {one.name}": value
        for one in series
        for name, value in _of_amounts(one, weights, traits.tweedie_power).items()
    }
    if offset is not None and fit.model.link in (links.exp, links.lognormal_mean):
        rates = labels.to_host(predict(X, offset=np.zeros(count))).reshape(count, -1)[rows].T
        series = [one._replace(rates=own) for one, own in zip(series, rates, strict=True)]
        return Outcomes("rates", series, weights, nonzero_weight_rows, found)
    return Outcomes("amounts", series, weights, nonzero_weight_rows, found)


def _of_classes(
    multilabel: bool, names: list[str], actual: np.ndarray, chances: np.ndarray, weights: np.ndarray
) -> tuple[list[Series], dict[str, float]]:
    """Compute a series for each class or label, with accuracy, log loss and AUC."""
    if multilabel:
        flags, right = actual, ((chances > 0.5) == actual).all(axis=0)
        own = np.where(actual, chances, 1 - chances)
    else:
        flags = actual == np.arange(len(chances))[:, None]
        right = chances.argmax(axis=0) == actual[0]
        own = np.take_along_axis(chances, actual.astype(np.intp), axis=0)
    series = list(map(Series, names, flags[-len(names) :], chances[-len(names) :]))
    found = {
        "accuracy": np.average(right, weights=weights),
        "log loss": np.average(-np.log(own.clip(min=1e-15)).mean(axis=0), weights=weights),
    }
    if areas := [
        metrics.roc_auc_score(one.actual, one.expected, sample_weight=weights)
        for one in series
        if one.actual.min() < one.actual.max()
    ]:
        found["AUC" if len(series) == 1 else "mean AUC"] = np.mean(areas)
    return series, {name: float(value) for name, value in found.items()}


def _of_amounts(series: Series, weights: np.ndarray, power: float | None) -> dict[str, float]:
    """Compute the metrics of one numeric series. `power` is that of a Tweedie deviance."""
    pair, weighted = (series.actual, series.expected), {"sample_weight": weights}
    found = {}
    if series.level is not None:
        found["pinball loss"] = metrics.mean_pinball_loss(*pair, alpha=series.level, **weighted)
        found["share at or below"] = np.average(series.actual <= series.expected, weights=weights)
    if (level := series.expectile) is not None:
        misses = series.actual - series.expected
        sides = 2 * np.where(misses > 0, level, 1 - level)
        found["expectile loss"] = np.average(sides * misses**2, weights=weights)
    if {series.level, series.expectile} <= {None, 0.5}:
        found["RMSE"] = metrics.root_mean_squared_error(*pair, **weighted)
        found["MAE"] = metrics.mean_absolute_error(*pair, **weighted)
        if series.actual.min() < series.actual.max():
            found["R2"] = metrics.r2_score(*pair, **weighted)
    if power:
        found["deviance"] = metrics.mean_tweedie_deviance(*pair, power=power, **weighted)
        found["actual / expected"] = (weights @ series.actual) / (weights @ series.expected)
    return {name: float(value) for name, value in found.items()}
