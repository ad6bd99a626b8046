"""How the files here were made, by commit be7715a. Never make them again with a later one."""

import pickle
from pathlib import Path

import lightgbm
import numpy as np
from scipy.sparse import csr_array

import gbdt_gpu
from gbdt_gpu import Checkpoint, Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, RankNet

HERE = Path(__file__).parent
SMALL = {"n_estimators": 3, "max_leaf_nodes": 6, "max_bins": 20, "min_samples_leaf": 5}

rng = np.random.default_rng(0)
numbers, (shop, item) = rng.normal(size=(600, 3)), rng.integers(0, [[70], [4]], (2, 600))
y = np.sin(2 * numbers[:, 0]) + numbers[:, 1] + 3 * (shop % 2) + 2 * (item % 3 == 0)
numbers[rng.random(numbers.shape) < 0.1] = np.nan
X = {"a": numbers[:, 0], "b": numbers[:, 1], "c": numbers[:, 2]}
day = np.datetime64("2024-01-01") + rng.integers(0, 400, 600)
mixed = X | {"shop": shop, "item": np.array(["tea", "jam", "oil", "rye"])[item], "day": day}
grades, qid, offset = np.digitize(y, [0.5, 3]), np.arange(600) // 10, rng.normal(0, 0.3, 600)
sparse = csr_array(np.where(rng.random((600, 40)) < 0.05, y[:, None], 0))
foreign = lightgbm.train(
    {"objective": "binary", "num_leaves": 6, "verbose": -1},
    lightgbm.Dataset(numbers, y > 1.5, feature_name=list(X)),
    3,
)

models = {
    "lognormal": GBDTRegressor(**SMALL, loss="lognormal", early_stopping=True).fit(X, np.exp(y)),
    "quantiles": GBDTRegressor(**SMALL, loss="quantile", quantile=[0.2, 0.7]).fit(mixed, y),
    "offset": GBDTRegressor(**SMALL, loss="poisson").fit(X, grades, offset=offset),
    "sparse": GBDTRegressor(**SMALL).fit(sparse, y),
    "encodings": GBDTClassifier(**SMALL, target_encoding=True, categorical_features=["shop"]).fit(
        mixed, y > 1.5
    ),
    "multiclass": GBDTClassifier(**SMALL).fit(mixed, np.array(["low", "mid", "top"])[grades]),
    "multilabel": GBDTClassifier(**SMALL).fit(X, np.column_stack([y > 1, shop % 3 == 0]) + 0),
    "ranker": GBDTRanker(**SMALL).fit(X, grades, qid, position=np.arange(600) % 5),
    "imported": gbdt_gpu.import_model(foreign),
    "ranknet": RankNet(hidden_layer_sizes=(4,), epochs=2).fit(mixed, grades, qid),
}
models["quantiles"].set_params(callbacks=[Checkpoint("unused.gbdt", every=1000)])
models["quantiles"].metadata_["owner"] = "pricing"

rows = {name: column[:25] for name, column in mixed.items()}
expected = {}
for name, model in models.items():
    own = sparse[:25] if name == "sparse" else rows
    options = {"offset": offset[:25]} if name == "offset" else {}
    expected[name] = getattr(model, "predict_proba", model.predict)(own, **options)
    (HERE / f"{name}.pickle").write_bytes(pickle.dumps(model))
    if name != "ranknet":
        model.save(HERE / f"{name}.gbdt")

few = {name: column[:200] for name, column in mixed.items()}
data = Dataset(few, y[:200], sample_weight=1 + grades[:200], max_bins=20).subset(slice(20, 180))
(HERE / "dataset.pickle").write_bytes(pickle.dumps(data))
expected["dataset"] = GBDTRegressor(**SMALL).fit(data).predict(rows)

np.savez_compressed(HERE / "rows.npz", **rows)
np.savez_compressed(HERE / "others.npz", offset=offset[:25], sparse=sparse[:25].toarray())
np.savez_compressed(HERE / "expected.npz", **expected)
