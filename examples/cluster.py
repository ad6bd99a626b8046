"""Fit on a local Dask cluster, and get the model that one process gives."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from gbdt_gpu import GBDTRegressor

if __name__ == "__main__":  # each worker process imports this file
    X = da.random.default_rng(0).normal(size=(40_000, 8), chunks=(5000, 8))
    y = X[:, 0] + X[:, 1] * X[:, 2]
    alone = GBDTRegressor(n_estimators=30).fit(X.compute(), y.compute())

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        together = GBDTRegressor(n_estimators=30).fit(X, y)
        predictions = together.predict(X).compute()

    np.testing.assert_array_equal(predictions, alone.predict(X.compute()))
    print(f"Two workers gave the single process's model: R² {alone.score(X.compute(), y):.3f}")
