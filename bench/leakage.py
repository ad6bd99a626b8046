"""The defaults beside CatBoost's on grouped and time-ordered rows, with neither library told so.

The test rows are new groups, or the times that follow.
"""

import catboost
import numpy as np
from scipy.signal import lfilter
from sklearn.metrics import log_loss, root_mean_squared_error

import timing
from gbdt_gpu import GBDTClassifier, GBDTRegressor


def signal(X):
    return np.sin(2 * X[:, 0]) + 0.7 * X[:, 1] * X[:, 2] + np.tanh(X[:, 3] + X[:, 4]) + X[:, 5] / 2


def grouped(seed, groups, size):
    """Most columns nearly identify a group, and each group has its own effect."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    centres, spreads = rng.normal(size=(groups, 12)), np.repeat([0.1, 1, 0.05], [3, 3, 6])
    X = centres[group] + rng.normal(size=(len(group), 12)) * spreads
    return X, signal(X) + rng.normal(size=groups)[group] + rng.normal(size=len(group)) / 2


def in_time(rows):
    """Slow columns nearly identify a time, and the noise drifts."""
    rng = np.random.default_rng(5)

    def drifting(memory, columns):
        shocks = rng.normal(size=(2 * rows, columns))
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)

    X = np.hstack([drifting(0.9, 6), drifting(0.995, 6)])
    y = signal(X) + drifting(0.98, 1)[:, 0] + rng.normal(size=2 * rows) / 2
    return X[:rows], y[:rows], X[rows:], y[rows:]


def main():
    tables = {
        "300 groups of 20": (*grouped(0, 300, 20), *grouped(1, 4000, 3)),
        "2,000 groups of 8": (*grouped(2, 2000, 8), *grouped(3, 4000, 3)),
        "10,000 times": in_time(10_000),
    }
    quiet = {"verbose": 0, "allow_writing_files": False}
    table = timing.Table("Defaults", ["Table", "RMSE over CatBoost's", "Log loss over CatBoost's"])
    for name, (X, y, X_test, y_test) in tables.items():
        errors = [
            root_mean_squared_error(y_test, model.fit(X, y).predict(X_test))
            for model in (GBDTRegressor(), catboost.CatBoostRegressor(**quiet))
        ]
        losses = [
            log_loss(y_test > 0, model.fit(X, y > 0).predict_proba(X_test))
            for model in (GBDTClassifier(), catboost.CatBoostClassifier(**quiet))
        ]
        table.row(name, errors[0] / errors[1], losses[0] / losses[1])


if __name__ == "__main__":
    main()
