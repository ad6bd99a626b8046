"""Retrain a default model on one batch after another, as shops open and close and prices drift."""

import argparse
import pickle
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

from gbdt_gpu import GBDTRegressor


def batch(day: int, rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Ten numbers and a shop. Of 300 shops, ten are replaced each day."""
    rng = np.random.default_rng([day, seed])
    X, shop = rng.normal(size=(rows, 10)), rng.integers(300, size=rows) + 10 * day
    y = X[:, 0] * (1 + day / 20) + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + np.sin(shop)
    table = pd.DataFrame(X).add_prefix("x").assign(shop=[f"shop {each}" for each in shop])
    return table, y + rng.normal(0, 0.5, rows)


def cpu_seconds(work: Callable[..., object], *arguments: object, times: int = 1) -> float:
    start = time.process_time()
    for _ in range(times):
        work(*arguments)
    return (time.process_time() - start) / times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--rows", type=int, default=3000)
    options = parser.parse_args()
    GBDTRegressor(n_jobs=1).fit(*batch(0, 500, 0)).predict(batch(0, 500, 0)[0])  # compile
    model = GBDTRegressor(warm_start=True, n_jobs=1)
    print("batch rounds fit_s MB predict_ms one_row_ms rmse rmse_never_retrained rmse_batch_alone")
    for day in range(options.days):
        train, (X, y) = batch(day, options.rows, 0), batch(day, 10_000, 1)
        seconds = cpu_seconds(model.fit, *train)
        if day == 0:
            first = pickle.loads(pickle.dumps(model))
        if day + 1 in (1, 2, 10, 20, options.days):
            alone = GBDTRegressor(n_jobs=1).fit(*train)
            errors = (np.sqrt(np.mean((m.predict(X) - y) ** 2)) for m in (model, first, alone))
            many, one = (1000 * cpu_seconds(model.predict, X[:n], times=9) for n in (len(X), 1))
            figures = seconds, len(pickle.dumps(model)) / 1e6, many, one, *errors
            print(day + 1, model.n_iter_, *(f"{each:.3g}" for each in figures), flush=True)


if __name__ == "__main__":
    main()
