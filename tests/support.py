"""Small seeded tables, and ways to look at a fitted estimator."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from gbdt_gpu import GBDTClassifier, GBDTRegressor

# Every built-in loss, and every shape of target: (estimator, parameters, kind of target).
PROBLEMS = {
    "squared_error": (GBDTRegressor, {}, "real"),
    "absolute_error": (GBDTRegressor, {"loss": "absolute_error"}, "real"),
    "huber": (GBDTRegressor, {"loss": "huber"}, "real"),
    "quantile": (GBDTRegressor, {"loss": "quantile", "quantile": 0.8}, "real"),
    "quantiles": (GBDTRegressor, {"loss": "quantile", "quantile": [0.2, 0.7]}, "real"),
    "poisson": (GBDTRegressor, {"loss": "poisson"}, "count"),
    "gamma": (GBDTRegressor, {"loss": "gamma"}, "positive"),
    "tweedie": (GBDTRegressor, {"loss": "tweedie", "power": 1.3}, "count"),
    "normal": (GBDTRegressor, {"loss": "normal"}, "real"),
    "lognormal": (GBDTRegressor, {"loss": "lognormal"}, "positive"),
    "targets": (GBDTRegressor, {}, "reals"),
    "binary": (GBDTClassifier, {}, "binary"),
    "exponential": (GBDTClassifier, {"loss": "exponential"}, "binary"),
    "multiclass": (GBDTClassifier, {}, "classes"),
    "multilabel": (GBDTClassifier, {}, "labels"),
    "expectile": (GBDTRegressor, {"loss": "expectile", "quantile": 0.8}, "real"),
    "cross_entropy": (GBDTRegressor, {"loss": "cross_entropy"}, "share"),
}


def table(rows=300, columns=4, kind="real", seed=0, missing=0.0, levels=None):
    """Features, and a noisy target of the first three. With `levels` they are small integers."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, columns))
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * (0.6 + 0.3 * X[:, 2])
    noisy, other = signal + rng.normal(0, 0.4, rows), X[:, 2] + rng.normal(0, 0.4, rows)
    targets = {
        "real": noisy,
        "reals": np.column_stack([noisy, 100 * other]),
        "count": rng.poisson(np.exp(signal / 2)),
        "positive": np.exp(noisy / 2),
        "share": (noisy / 4 + 0.5).clip(0, 1),
        "binary": (noisy > 0).astype(int),
        "classes": np.digitize(noisy, [-0.5, 0.5]),
        "labels": (np.column_stack([noisy, other]) > 0).astype(int),
    }
    if levels:
        X = np.floor((X + 2) / 4 * levels)
    X[rng.random(X.shape) < missing] = np.nan
    return X, targets[kind]


def problem(name, rows=300, columns=4, seed=0, missing=0.0, levels=None, **parameters):
    """An unfitted estimator, X and y."""
    estimator, own, kind = PROBLEMS[name]
    parameters = {"n_estimators": 5, "device": "cpu", **own, **parameters}
    return estimator(**parameters), *table(rows, columns, kind, seed, missing, levels)


def derivable(rows=900, seed=0):
    """A frame, and a target that needs each family of derived features."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["a", "b", "c", "noise"])
    X["mass"], X["height"] = rng.lognormal(0, 0.7, (2, rows))
    color, shape = rng.integers(4, size=(2, rows))
    X["color"], X["shape"] = np.array([*"rgby"])[color], np.array([*"oxv+"])[shape]
    y = X.a - X.b + 0.7 * X.c + 2 * (X.mass > X.height) + 2 * ((color + shape) % 2) + color / 3
    hours = pd.to_timedelta(rng.integers(24 * 900, size=rows), "h")
    X["when"] = (pd.Timestamp("2021-01-01", tz="UTC") + hours).tz_convert("Europe/Paris")
    words = np.array([f"w{number}é" for number in range(60)])[rng.integers(60, size=(rows, 6))]
    X["note"] = list(map(" ".join, words))
    y += 2 * (X.when.dt.hour < 8) + 3 * (words == "w0é").any(axis=1) - 1
    X.loc[rng.random(rows) < 0.05, "c"] = np.nan
    return X, y.to_numpy() - 2.5 + rng.normal(0, 0.3, rows)


def censored(rows=300, seed=0, share=0.3, every_kind=False):
    """Features, and the bounds of lognormal times. About `share` of them are right-censored."""
    X, noisy = table(rows, seed=seed)
    rng, times = np.random.default_rng(seed + 100), np.exp(noisy)
    ends = np.where(rng.random(rows) < 2 * share, rng.lognormal(0, 1, rows), np.inf)
    bounds = np.column_stack([np.minimum(times, ends), np.where(times <= ends, times, np.inf)])
    if every_kind:
        bounds[::3] *= [0.7, 1.4]
        bounds[::9, 0] = 0
    return X, bounds


def weights_for(X, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 3, len(X))


def outputs(model, X, **options):
    """The most detailed prediction that an estimator gives."""
    return getattr(model, "predict_proba", model.predict)(X, **options)


def trees(model):
    return model._fit.model.trees()


def feature_columns(model):
    """The user's columns that each feature of a `Model` is made from."""
    return [model.derivation(feature).columns for feature in range(len(model.bin_mapper))]


def branches(tree):
    """The features on the way to each leaf."""
    paths = [[]]
    for split in tree.splits:
        paths[split["leaf"]] = [*paths[split["leaf"]], int(split["feature"])]
        paths.append(paths[split["leaf"]])
    return paths


def saved_bytes(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.gbdt"))
        return path.read_bytes()
