"""A table with every kind of sparse column, and the settings to try on it."""

import numpy as np

CATEGORICAL = [1, 6]


def table(rows=1500, columns=240, seed=0):
    """Every kind of column, from full to empty, and a target that needs each kind."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    X[:, 1::5] = rng.integers(1, 9, (rows, 1))  # counts, which tie from column to column
    X[:, 2::5] = 1
    X[:, 3::5] = abs(X[:, 3::5])
    X[:, 4::5] = -abs(X[:, 4::5]).round(1)
    X[:, :40:3] = np.where(rng.random((rows, 14)) < 0.15, np.nan, X[:, :40:3])
    X[rng.random(X.shape) > 1.5 / np.arange(1, columns + 1)] = 0
    X[:, -1] = 0
    known = np.nan_to_num(X[:, :40], nan=2)
    y = np.sin(2 * known) @ rng.normal(size=40) + known[:, 0] * known[:, 2]
    return X, y + rng.normal(0, 0.3, rows)


SETTINGS = {
    "plain": {},
    "small leaves": {"min_samples_leaf": 1, "max_leaf_nodes": 150},
    "large leaves": {"min_samples_leaf": 120, "min_child_weight": 130.0},
    "few bins": {"max_bins": 5, "max_depth": 4},
    "sampled": {"subsample": 0.6, "max_features": 0.5, "max_features_per_tree": 0.7},
    "penalties": {"l1_regularization": 3.0, "l2_regularization": 20.0, "min_split_gain": 0.5},
    "monotone": {"monotonic_cst": {c: c % 2 * 2 - 1 for c in range(40)}, "min_samples_leaf": 3},
    "interactions": {"interaction_cst": [range(0, 10), range(5, 30)]},
    "categories": {"categorical_features": CATEGORICAL, "max_features_per_tree": 0.8},
    "encodings": {"categorical_features": CATEGORICAL, "target_encoding": True},
    "random splits": {"splitter": "random", "categorical_features": CATEGORICAL},
    "small random leaves": {"splitter": "random", "min_samples_leaf": 1, "max_leaf_nodes": 150},
    "by gradient": {"subsample": 0.4, "sampling_method": "gradient"},
    "line search": {"loss": "quantile", "quantile": 0.7, "subsample": 0.8},
    "held out": {"early_stopping": True, "n_iter_no_change": 2},
}
