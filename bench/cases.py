"""What a benchmark fits: the rows, the settings, and how its test loss is measured."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import workloads

TASK_LOSSES = {
    "regression": "squared_error",
    "binary": "log_loss",
    "multiclass": "log_loss",
    "ranking": "lambdarank",
}
TABLES = (*workloads.SHAPES, "rank_uneven")
WARM_UP_ROWS, WARM_UP_ROUNDS = 2000, 2


@dataclass(frozen=True)
class Settings:
    """Under our parameters' names."""

    loss: str
    device: str
    n_jobs: int
    n_estimators: int = 100
    learning_rate: float = 0.1
    max_leaf_nodes: int = 31
    max_depth: int | None = None
    max_bins: int = 255
    min_samples_leaf: int = 20
    l2_regularization: float = 1.0
    subsample: float = 1.0
    max_features_per_tree: float = 1.0
    quantile: float | list[float] | None = None
    power: float | None = None
    max_features: float | None = None
    l1_regularization: float | None = None
    monotonic_cst: list[int] | None = None


@dataclass(frozen=True)
class Rows:
    X: Any
    y: np.ndarray
    qid: np.ndarray | None = None  # rising

    def head(self, count: int) -> "Rows":
        return Rows(self.X[:count], self.y[:count], None if self.qid is None else self.qid[:count])


@dataclass(frozen=True)
class Case:
    task: str
    train: Rows
    test: Rows
    settings: Settings

    def but(self, **settings: Any) -> "Case":
        return replace(self, settings=replace(self.settings, **settings))

    def with_tables(self, change: Callable[[Any], Any]) -> "Case":
        train, test = (replace(rows, X=change(rows.X)) for rows in (self.train, self.test))
        return replace(self, train=train, test=test)

    def in_regime(self, regime: str) -> "Case":
        leaves, depth = workloads.REGIMES[regime]
        return self.but(max_leaf_nodes=leaves, max_depth=depth)

    def warm_up(self) -> "Case":
        """A small fit that loads the same code."""
        small = replace(self, train=self.train.head(WARM_UP_ROWS))
        return small.but(n_estimators=WARM_UP_ROUNDS)

    def test_loss(self, predicted: np.ndarray) -> float:
        """For ranking, 1 - NDCG@10. Huber's thresholds differ by library, so it gets the MAE."""
        y, loss, predicted = self.test.y, self.settings.loss, predicted.astype(np.float64)
        if self.test.qid is not None:
            return 1 - _ndcg_at_10(y, predicted, self.test.qid)
        if self.task == "binary":  # with one label or several
            return metrics.log_loss(y.ravel(), predicted.ravel())
        if self.task == "multiclass":
            chances = predicted / predicted.sum(axis=1, keepdims=True)
            return metrics.log_loss(y, chances, labels=range(chances.shape[1]))
        if loss == "quantile":
            level, miss = np.array(self.settings.quantile), (y - predicted.T).T
            return float(np.maximum(level * miss, (level - 1) * miss).mean())
        if power := {"poisson": 1, "gamma": 2, "tweedie": self.settings.power}.get(loss):
            return metrics.mean_tweedie_deviance(y, predicted, power=power)
        if loss == "squared_error":
            return metrics.root_mean_squared_error(y, predicted)
        return metrics.mean_absolute_error(y, predicted)


def synthetic(table: str, scale: float, seed: int = 0, **settings: Any) -> Case:
    name, _, uneven = table.partition("_")
    return of_workload(workloads.make(name, scale, seed), bool(uneven), seed, **settings)


def of_workload(
    made: workloads.Workload, uneven: bool = False, seed: int = 0, **settings: Any
) -> Case:
    def rows(X: np.ndarray, y: np.ndarray) -> Rows:
        ranked = made.task == "ranking"
        return Rows(X, y, workloads.query_ids(len(y), uneven, seed) if ranked else None)

    chosen = Settings(TASK_LOSSES[made.task], **settings)
    return Case(made.task, rows(made.X, made.y), rows(made.X_test, made.y_test), chosen)


def of_each_loss(base: Case, ranking: Case) -> Iterator[tuple[str, Case]]:
    """`base` is a regression, whose target is bent to suit each loss."""
    rng = np.random.default_rng(0)

    def with_target(target: Any, task: str = "regression", **settings: Any) -> Case:
        train, test = (
            replace(rows, y=target(rows.X, rows.y).astype(np.float32))
            for rows in (base.train, base.test)
        )
        return replace(base, task=task, train=train, test=test).but(**settings)

    def counts(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return rng.poisson(np.exp(y / 2))

    def three(X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y[:, None] + X[:, :3]

    for loss in ("squared_error", "absolute_error", "huber"):
        yield loss, base.but(loss=loss)
    yield "quantile", base.but(loss="quantile", quantile=0.9)
    yield "3 quantiles", base.but(loss="quantile", quantile=[0.1, 0.5, 0.9])
    yield "poisson", with_target(counts, loss="poisson")
    yield "gamma", with_target(lambda X, y: rng.gamma(4, np.exp(y / 2) / 4), loss="gamma")
    yield "tweedie", with_target(lambda X, y: rng.gamma(counts(X, y)), loss="tweedie", power=1.5)
    for loss in ("log_loss", "exponential"):
        yield loss, with_target(lambda X, y: y > 0, "binary", loss=loss)
    yield "3 targets", with_target(three)
    yield "3 labels", with_target(lambda X, y: three(X, y) > 0, "binary", loss="log_loss")
    for loss in ("lambdarank", "ranknet"):
        yield loss, ranking.but(loss=loss)


def real_tasks(folder: Path) -> dict[str, str]:
    """The task of each set that FOLDER/datasets.json lists."""
    listed = json.loads((folder / "datasets.json").read_text())
    return {name: about["task"] for name, about in listed.items()}


def real(folder: Path, name: str, **settings: Any) -> Case:
    """FOLDER/NAME.parquet has the features, `target`, `split` and, for ranking, a rising `qid`.

    Text becomes pandas categories, and one that the training rows lack becomes missing.
    """
    X = pd.read_parquet(folder / f"{name}.parquet")
    train, y = (X.pop("split") == "train").to_numpy(), X.pop("target").to_numpy()
    qid = X.pop("qid").to_numpy() if "qid" in X else None
    for column in X.select_dtypes(exclude="number"):
        levels = sorted(X.loc[train, column].dropna().unique())
        X[column] = X[column].astype("category").cat.set_categories(levels)

    def rows(mask: np.ndarray) -> Rows:
        return Rows(X[mask].reset_index(drop=True), y[mask], None if qid is None else qid[mask])

    task = real_tasks(folder)[name]
    return Case(task, rows(train), rows(~train), Settings(TASK_LOSSES[task], **settings))


def _ndcg_at_10(y: np.ndarray, scores: np.ndarray, qid: np.ndarray) -> float:
    """As LightGBM defines it. The product's own would be judging itself."""

    def dcg(labels: np.ndarray) -> float:
        return np.sum((2.0 ** labels[:10] - 1) / np.log2(np.arange(len(labels[:10])) + 2))

    values = []
    for rows in np.split(np.arange(len(y)), np.flatnonzero(np.diff(qid)) + 1):
        ideal = dcg(np.sort(y[rows])[::-1])
        found = dcg(y[rows][np.argsort(-scores[rows], kind="stable")])
        values.append(found / ideal if ideal else 1.0)
    return float(np.mean(values))
