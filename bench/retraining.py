"""Retrain a default model on one batch after another, as shops open and close and prices drift."""

import argparse
import pickle

import numpy as np
import pandas as pd

import timing
from gbdt_gpu import GBDTRegressor


def batch(day: int, rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Ten numbers and a shop. Of 300 shops, ten are replaced each day."""
    rng = np.random.default_rng([day, seed])
    X, shop = rng.normal(size=(rows, 10)), rng.integers(300, size=rows) + 10 * day
    y = X[:, 0] * (1 + day / 20) + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + np.sin(shop)
    table = pd.DataFrame(X).add_prefix("x").assign(shop=[f"shop {each}" for each in shop])
    return table, y + rng.normal(0, 0.5, rows)


def milliseconds(model: GBDTRegressor, X: pd.DataFrame, calls: int = 9) -> float:
    """The mean CPU time of a prediction."""
    return 1000 * sum(timing.cpu_timed(model.predict, X)[0] for _ in range(calls)) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--rows", type=int, default=3000)
    options = parser.parse_args()
    GBDTRegressor(n_jobs=1).fit(*batch(0, 500, 0)).predict(batch(0, 500, 0)[0])  # compile
    model = GBDTRegressor(warm_start=True, n_jobs=1)
    sizes = ["Batch", "Rounds", "Fit, s", "Pickle, MB", "10,000 rows, ms", "One row, ms"]
    table = timing.Table("Retraining", [*sizes, "RMSE", "Never retrained", "Latest batch alone"])
    for day in range(options.days):
        train, (X, y) = batch(day, options.rows, 0), batch(day, 10_000, 1)
        seconds, _ = timing.cpu_timed(model.fit, *train)
        if day == 0:
            first = pickle.loads(pickle.dumps(model))
        if day + 1 in (1, 2, 10, 20, options.days):
            alone = GBDTRegressor(n_jobs=1).fit(*train)
            errors = (np.sqrt(np.mean((m.predict(X) - y) ** 2)) for m in (model, first, alone))
            size = len(pickle.dumps(model)) / 1e6
            times = milliseconds(model, X), milliseconds(model, X[:1])
            table.row(day + 1, model.n_iter_, seconds, size, *times, *errors)


if __name__ == "__main__":
    main()
