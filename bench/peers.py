"""The product and its peers behind one interface, with our parameters mapped onto theirs."""

import importlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

import narwhals as nw
import numpy as np
from threadpoolctl import threadpool_limits

import gbdt_gpu
from cases import Case, Rows

TRUNCATION = 30  # ours and LightGBM's default


class Library(ABC):
    """One library, set up for one case. A whole fit is `ingest` and then `boost`."""

    name: ClassVar[str]
    package: ClassVar[str]
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")

    def __init__(self, case: Case) -> None:
        self.case, self.settings = case, case.settings
        self.module = importlib.import_module(self.package)
        self.classes = int(case.train.y.max()) + 1 if case.task == "multiclass" else 1

    def suits(self) -> bool:
        """Whether it has the loss, and can grow trees of the shape asked for."""
        return True

    @abstractmethod
    def ingest(self, rows: Rows, like: Any = None) -> Any:
        """Upload and bin. Validation rows are binned `like` the training data."""

    @abstractmethod
    def boost(self, data: Any, validation: Any = None) -> Any: ...

    def predict(self, model: Any, X: Any) -> Any:
        """On the target's scale. Two classes give the probability of the second."""
        return model.predict(X)


class Product(Library):
    name = package = "gbdt_gpu"

    def estimator(self, **parameters: Any) -> Any:
        kind = {"regression": "Regressor", "ranking": "Ranker"}.get(self.case.task, "Classifier")
        running = {"device": self.settings.device, "n_jobs": self.settings.n_jobs, "verbose": False}
        return getattr(gbdt_gpu, f"GBDT{kind}")(**running | parameters)

    def matched(self) -> Any:
        return self.estimator(**{k: v for k, v in vars(self.settings).items() if v is not None})

    def ingest(self, rows: Rows, like: Any = None) -> Any:
        if like is not None:
            return rows.X, rows.y  # `fit` bins them, so that counts as boosting
        own = {name: getattr(self.settings, name) for name in ("max_bins", "device", "n_jobs")}
        return gbdt_gpu.Dataset(rows.X, rows.y, **own, **queries(rows))

    def boost(self, data: Any, validation: Any = None) -> Any:
        return self.matched().fit(data, eval_set=validation and [validation])

    def predict(self, model: Any, X: Any) -> Any:
        if self.case.task in ("regression", "ranking"):
            return model.predict(X)
        chances = model.predict_proba(X)
        return (
            chances[:, 1] if (self.case.task, self.case.train.y.ndim) == ("binary", 1) else chances
        )


class LightGBM(Library):
    """On the CPU whatever the device, since its test loss is the reference."""

    name = package = "lightgbm"
    extra: ClassVar[dict[str, Any]] = {}
    objectives: ClassVar = {
        "squared_error": "regression",
        "absolute_error": "regression_l1",
        "log_loss": "binary",
        "exponential": "binary",  # no fast library has it, so it races their log loss
        **{same: same for same in ("huber", "quantile", "poisson", "gamma", "tweedie")},
        "lambdarank": "lambdarank",
    }

    def suits(self) -> bool:
        one_output = self.case.train.y.ndim == 1 and not isinstance(self.settings.quantile, list)
        return one_output and self.settings.loss in self.objectives

    def parameters(self) -> dict[str, Any]:
        ours = self.settings
        mapped = {
            "objective": "multiclass" if self.classes > 1 else self.objectives[ours.loss],
            "num_class": self.classes,
            "num_threads": ours.n_jobs,
            "learning_rate": ours.learning_rate,
            "num_leaves": ours.max_leaf_nodes,
            "max_depth": ours.max_depth,
            "max_bin": ours.max_bins,
            "min_data_in_leaf": ours.min_samples_leaf,
            "lambda_l2": ours.l2_regularization,
            "bagging_fraction": ours.subsample,
            "bagging_freq": int(ours.subsample < 1),
            "feature_fraction": ours.max_features_per_tree,
            "feature_fraction_bynode": ours.max_features,
            "lambda_l1": ours.l1_regularization,
            "monotone_constraints": ours.monotonic_cst,
            "alpha": ours.quantile,
            "tweedie_variance_power": ours.power,
            "verbosity": -1,
        }
        return _given(mapped) | self.extra

    def ingest(self, rows: Rows, like: Any = None) -> Any:
        sizes = None if rows.qid is None else np.unique(rows.qid, return_counts=True)[1]
        options = {"group": sizes, "reference": like, "params": self.parameters()}
        return self.module.Dataset(_for_lightgbm(rows.X), rows.y, **options).construct()

    def boost(self, data: Any, validation: Any = None) -> Any:
        # Its metrics are computed only for a callback that asks, and kept trees need no reloading.
        return self.module.train(
            self.parameters(),
            data,
            self.settings.n_estimators,
            valid_sets=[] if validation is None else [validation],
            callbacks=[self.module.record_evaluation({})],
            keep_training_booster=True,
        )

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict(_for_lightgbm(X), num_threads=self.settings.n_jobs)


class QuantizedLightGBM(LightGBM):
    """Often faster, and sometimes worse. It counts only where it keeps LightGBM's loss."""

    name, devices = "lightgbm-quantized", ("cpu",)
    extra: ClassVar = {"use_quantized_grad": True}


class CudaLightGBM(LightGBM):
    name, devices = "lightgbm-cuda", ("cuda",)
    extra: ClassVar = {"device_type": "cuda"}

    def suits(self) -> bool:
        return super().suits() and self.settings.max_depth is None  # it would be ignored


class Falcata(LightGBM):
    name = package = "falcata"
    devices = ("cuda",)
    extra: ClassVar = {"device_type": "cuda", "quant_mode": "stochastic"}


class Bonsai(Library):
    name = package = "bonsai"
    objectives: ClassVar = {"squared_error": "mse", "log_loss": "logloss"}

    def suits(self) -> bool:
        ours, X, y = self.settings, self.case.train.X, self.case.train.y
        plain = not (ours.max_features or ours.monotonic_cst) and ours.subsample == 1
        return plain and ours.loss in self.objectives and y.ndim == 1 and isinstance(X, np.ndarray)

    def ingest(self, rows: Rows, like: Any = None) -> Any:
        ours, X, y = self.settings, _float32(rows.X), _float32(rows.y)
        own = {"max_bin": ours.max_bins, "device": ours.device, "n_threads": ours.n_jobs}
        return self.module.Dataset(X, y, reference=like, **own)

    def boost(self, data: Any, validation: Any = None) -> Any:
        ours, many = self.settings, self.classes > 1
        grower = "depthwise" if ours.max_depth else "leafwise"
        mapped = {
            "dispatch.grower_name": "cuda_" * (ours.device == "cuda") + grower,
            "dispatch.objective_name": "softmax" if many else self.objectives[ours.loss],
            "objective.n_classes": self.classes if many else None,
            "parallel.n_threads": ours.n_jobs,
            "booster.n_iters": ours.n_estimators,
            "booster.learning_rate": ours.learning_rate,
            "tree.max_leaves": ours.max_leaf_nodes,
            "tree.max_depth": ours.max_depth or min(ours.max_leaf_nodes, 255),
            "tree.min_data_in_leaf": ours.min_samples_leaf,
            "tree.min_child_hess": 1e-3,
            "tree.lambda_l1": ours.l1_regularization,
            "tree.lambda_l2": ours.l2_regularization,
            "tree.feature_fraction": ours.max_features_per_tree,
        }
        return self.module.train(_given(mapped), data, eval_set=validation)

    def predict(self, model: Any, X: Any) -> Any:
        regression = self.case.task == "regression"
        return (model.predict if regression else model.predict_proba)(_float32(X))


class XGBoost(Library):
    name = package = "xgboost"
    objectives: ClassVar = {
        "squared_error": "reg:squarederror",
        "absolute_error": "reg:absoluteerror",
        "huber": "reg:pseudohubererror",
        "quantile": "reg:quantileerror",
        "poisson": "count:poisson",
        "gamma": "reg:gamma",
        "tweedie": "reg:tweedie",
        "log_loss": "binary:logistic",
        "exponential": "binary:logistic",
        "lambdarank": "rank:ndcg",
        "ranknet": "rank:pairwise",
    }

    def parameters(self) -> dict[str, Any]:
        ours, many = self.settings, self.classes > 1
        # It has no least number of rows, so ask for their hessian at the start, with even classes.
        share = 1 / self.classes
        hessians = {"binary": 0.25, "multiclass": 2 * share * (1 - share), "ranking": 0.05}
        pairs = TRUNCATION if self.case.task == "ranking" else None
        return _given(
            {
                "objective": "multi:softprob" if many else self.objectives[ours.loss],
                "num_class": self.classes if many else None,
                "device": ours.device,
                "nthread": ours.n_jobs,
                "learning_rate": ours.learning_rate,
                "grow_policy": "depthwise" if ours.max_depth else "lossguide",
                "max_leaves": ours.max_leaf_nodes,
                "max_depth": ours.max_depth or 0,
                "max_bin": ours.max_bins,
                "min_child_weight": ours.min_samples_leaf * hessians.get(self.case.task, 1),
                "reg_lambda": ours.l2_regularization,
                "subsample": ours.subsample,
                "colsample_bytree": ours.max_features_per_tree,
                "colsample_bynode": ours.max_features,
                "reg_alpha": ours.l1_regularization,
                "monotone_constraints": ours.monotonic_cst and tuple(ours.monotonic_cst),
                "quantile_alpha": ours.quantile and np.array(ours.quantile),
                "tweedie_variance_power": ours.power,
                "lambdarank_num_pair_per_sample": pairs,
            }
        )

    def ingest(self, rows: Rows, like: Any = None) -> Any:
        # It bins an array where the array lies.
        X = rows.X if self.settings.device == "cpu" else to_device(rows.X)
        options = {"max_bin": self.settings.max_bins, "nthread": self.settings.n_jobs}
        return self.module.QuantileDMatrix(
            X, rows.y, ref=like, enable_categorical=True, **options, **queries(rows)
        )

    def boost(self, data: Any, validation: Any = None) -> Any:
        evals = [] if validation is None else [(validation, "validation")]
        rounds = self.settings.n_estimators
        return self.module.train(self.parameters(), data, rounds, evals=evals, verbose_eval=False)

    def predict(self, model: Any, X: Any) -> Any:
        return model.inplace_predict(X)


class CatBoost(Library):
    name = package = "catboost"

    def objective(self) -> str | None:
        ours = self.settings
        if self.case.train.y.ndim > 1:
            return "MultiLogloss" if self.case.task == "binary" else "MultiRMSE"
        if isinstance(ours.quantile, list):
            return f"MultiQuantile:alpha={','.join(map(str, ours.quantile))}"
        return {
            "squared_error": "RMSE",
            "absolute_error": "MAE",
            "huber": "Huber:delta=1",
            "quantile": f"Quantile:alpha={ours.quantile}",
            "poisson": "Poisson",
            "tweedie": f"Tweedie:variance_power={ours.power}",
            "log_loss": "MultiClass" if self.classes > 1 else "Logloss",
            "exponential": "Logloss",
            "lambdarank": "YetiRank",
        }.get(ours.loss)

    def suits(self) -> bool:
        ours = self.settings  # its trees are symmetric, and it samples columns only by level
        plain = not (ours.max_features or ours.l1_regularization or ours.monotonic_cst)
        return plain and bool(
            self.objective() and ours.max_depth and ours.max_features_per_tree == 1
        )

    def ingest(self, rows: Rows, like: Any = None) -> Any:
        ours = self.settings
        pool = self.module.Pool(rows.X, rows.y, group_id=rows.qid, thread_count=ours.n_jobs)
        if like is None:
            pool.quantize(border_count=ours.max_bins - 1)
        return pool

    def boost(self, data: Any, validation: Any = None) -> Any:
        ours, sampled = self.settings, self.settings.subsample < 1
        mapped = {
            "loss_function": self.objective(),
            "task_type": "CPU" if ours.device == "cpu" else "GPU",
            "thread_count": ours.n_jobs,
            "iterations": ours.n_estimators,
            "learning_rate": ours.learning_rate,
            "depth": ours.max_depth,
            "l2_leaf_reg": ours.l2_regularization,
            "boosting_type": "Plain",
            "bootstrap_type": "Bernoulli" if sampled else "No",
            "subsample": ours.subsample if sampled else None,
            "leaf_estimation_iterations": 1,
            "allow_writing_files": False,
            "verbose": False,
        }
        return self.module.CatBoost(_given(mapped)).fit(data, eval_set=validation)

    def predict(self, model: Any, X: Any) -> Any:
        if self.case.task in ("regression", "ranking"):
            logged = self.settings.loss in ("poisson", "tweedie")
            return model.predict(X, prediction_type="Exponent" if logged else "RawFormulaVal")
        chances = model.predict(X, prediction_type="Probability")
        return chances[:, 1] if self.objective() == "Logloss" else chances


class ScikitLearn(Library):
    """HistGradientBoosting. It bins inside `fit`, so its whole fit counts as boosting."""

    name, package, devices = "sklearn", "sklearn.ensemble", ("cpu",)
    losses = ("squared_error", "absolute_error", "quantile", "poisson", "gamma", "log_loss")
    same_names = (
        "loss", "quantile", "learning_rate", "max_leaf_nodes", "max_depth", "max_bins",
        "min_samples_leaf", "l2_regularization", "max_features", "monotonic_cst",
    )  # fmt: skip

    def suits(self) -> bool:
        ours, X, y = self.settings, self.case.train.X, self.case.train.y
        one_output = y.ndim == 1 and not isinstance(ours.quantile, list)
        unsampled = ours.subsample == ours.max_features_per_tree == 1
        has_settings = ours.loss in self.losses and unsampled and not ours.l1_regularization
        # It refuses a frame with over 255 categories in a column, and any sparse matrix.
        return has_settings and one_output and isinstance(X, np.ndarray)

    def ingest(self, rows: Rows, like: Any = None) -> Any:
        return rows

    def boost(self, data: Any, validation: Any = None) -> Any:
        ours = self.settings
        kind = "Regressor" if self.case.task == "regression" else "Classifier"
        model = getattr(self.module, f"HistGradientBoosting{kind}")(
            **_given({name: getattr(ours, name) for name in self.same_names}),
            max_iter=ours.n_estimators,
            early_stopping=validation is not None,  # it scores validation rows only to stop
            n_iter_no_change=ours.n_estimators,
            random_state=0,
        )
        held = {} if validation is None else {"X_val": validation.X, "y_val": validation.y}
        with threadpool_limits(ours.n_jobs, "openmp"):
            return model.fit(data.X, data.y, **held)

    def predict(self, model: Any, X: Any) -> Any:
        with threadpool_limits(self.settings.n_jobs, "openmp"):
            if self.case.task == "regression":
                return model.predict(X)
            chances = model.predict_proba(X)
        return chances[:, 1] if self.case.task == "binary" else chances


PEERS = {
    peer.name: peer
    for peer in (
        LightGBM,
        QuantizedLightGBM,
        CudaLightGBM,
        Falcata,
        Bonsai,
        XGBoost,
        CatBoost,
        ScikitLearn,
    )
}


def peers_for(case: Case, names: Collection[str]) -> list[type[Library]]:
    """Those of the named peers that are installed, and that suit the case."""
    return [
        peer
        for name, peer in PEERS.items()
        if name in names
        and case.settings.device in peer.devices
        and importlib.util.find_spec(peer.package)
        and peer(case).suits()
    ]


def queries(rows: Rows) -> dict[str, np.ndarray]:
    return _given({"qid": rows.qid})


def to_device(array: np.ndarray) -> Any:
    import cupy

    return cupy.asarray(array)


def _for_lightgbm(X: Any) -> Any:
    """It reads Polars' numbers but not its categories, so a user converts such a frame."""
    categories = nw.dependencies.is_polars_dataframe(X) and not all(
        each.is_numeric() for each in X.dtypes
    )
    return X.to_pandas() if categories else X


def _float32(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def _given(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None}
