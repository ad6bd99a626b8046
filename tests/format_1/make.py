"""How the files here were made, by commit 4727c88. Never make them again with a later one."""

import pickle
from pathlib import Path

import numpy as np

from gbdt_gpu import GBDTClassifier, GBDTRanker, GBDTRegressor, load

HERE = Path(__file__).parent
SMALL = {"n_estimators": 3, "max_leaf_nodes": 6, "max_bins": 40, "min_samples_leaf": 5}

rng = np.random.default_rng(0)
numbers, (shop, item) = rng.normal(size=(600, 3)), rng.integers(0, [[70], [4]], (2, 600))
y = np.sin(2 * numbers[:, 0]) + numbers[:, 1] + 3 * (shop % 2) + 2 * (item % 3 == 0)
numbers[rng.random(numbers.shape) < 0.1] = np.nan
X = {"a": numbers[:, 0], "b": numbers[:, 1], "c": numbers[:, 2]}
mixed = X | {"shop": shop, "item": np.array(["tea", "jam", "oil", "rye"])[item]}
grades = np.digitize(y, [0.5, 3])

models = {
    "numbers": GBDTRegressor(**SMALL, loss="normal", early_stopping=True).fit(X, y),
    "encodings": GBDTClassifier(**SMALL, target_encoding=True, categorical_features=["shop"]).fit(
        mixed, y > 1.5
    ),
    "multiclass": GBDTClassifier(**SMALL).fit(mixed, np.array(["low", "mid", "top"])[grades]),
    "ranker": GBDTRanker(**SMALL).fit(X, grades, np.arange(600) // 10, position=np.arange(600) % 5),
}
rows = {name: column[:25] for name, column in mixed.items()}
expected = {}
for name, model in models.items():
    model.save(HERE / f"{name}.gbdt")
    expected[f"{name}_predict"] = model.predict(rows)
    expected[f"{name}_shap_values"] = model.shap_values(rows)
    expected[f"{name}_apply"] = model.apply(rows)
np.savez_compressed(HERE / "rows.npz", **rows)
np.savez_compressed(HERE / "expected.npz", **expected)
(HERE / "encodings.pickle").write_bytes(pickle.dumps(load(HERE / "encodings.gbdt")))
