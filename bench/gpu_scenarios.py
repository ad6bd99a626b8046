"""The paths that `gpu_model.py` can model. To add one, write a function under `@scenario`."""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.sparse import random_array

import sparse_tables
import workloads
from gbdt_gpu import Dataset, GBDTClassifier, GBDTRanker, GBDTRegressor, GBDTSurvival
from gbdt_gpu.estimators.cross_validation import fit_together
from gpu_profile import Profile

SEVERAL = 7  # classes or folds, unless `--batch` says otherwise
Fit = tuple[Any, Dataset, list[Dataset]]  # an estimator, its rows and its validation sets


class Run:
    """One scenario's tables and models, in the command line's shape, and its counts."""

    def __init__(self, options: argparse.Namespace, machine: Any) -> None:
        self.options, self.machine, self.profile = options, machine, Profile()
        self.rng = np.random.default_rng([options.seed, 0])
        self.several = options.batch if options.batch > 1 else SEVERAL
        self._fits: list[Fit] = []

    def table(self, task: str) -> tuple[np.ndarray, np.ndarray]:
        shape = workloads.Shape(self.options.rows, self.options.columns, task, 0, self.several)
        table = workloads.of_shape(shape, self.rng)
        return table.X, table.y

    def model(self, estimator: Callable[..., Any], **parameters: Any) -> Any:
        """An estimator that will grow the rounds before the counted ones, on the CPU."""
        usual = {
            "n_estimators": self.options.after, "max_leaf_nodes": self.options.leaves,
            "learning_rate": 0.1, "min_samples_leaf": self.options.leaf_rows,
            "l2_regularization": 1.0, "warm_start": True, "device": "cpu", "verbose": False,
        }  # fmt: skip
        return estimator(**usual | parameters)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        """Count everything within it, as one call."""
        self.profile.start(self.machine)
        yield
        self.profile.stop(self.machine)

    def rounds(self, model: Any, X: Any, y: Any, validate: bool = False, **labels: Any) -> None:
        """Count the rounds of one fit. It may validate on the last quarter of the rows."""
        data = Dataset(X, y, **labels, device="cpu")
        if validate:
            kept, held = np.split(np.arange(len(data)), [3 * len(data) // 4])
            self.rounds_of([(model, data.subset(kept), [data.subset(held)])])
        else:
            self.rounds_of([(model, data, [])])

    def rounds_of(self, fits: list[Fit]) -> None:
        """Count the rounds of a batch of fits."""
        self._fits, counted = fits, self.options.trees
        self.profile.unit, self.profile.units = "round", counted
        fit_together(fits)
        # The first is left out, since it does not yet know how many waves to launch.
        switches = iter([self.profile.start, *[None] * (counted - 1), self.profile.stop])
        self.boost(1 + counted, "cuda", lambda _: (turn := next(switches)) and turn(self.machine))

    def boost(self, rounds: int, device: str, callback: Callable[[Any], Any]) -> None:
        """Give the fits more rounds. `callback` follows each."""
        for model, *_ in self._fits:
            model.set_params(n_estimators=model.n_iter_ + rounds, device=device)
        self._fits[0][0].set_params(callbacks=[callback])
        fit_together(self._fits)


SCENARIOS: dict[str, Callable[[Run], None]] = {}


def scenario(function: Callable[[Run], None]) -> Callable[[Run], None]:
    SCENARIOS[function.__name__] = function
    return function


@scenario
def binary(run: Run) -> None:
    """Each further label of a batch is the first, with a tenth of its rows flipped."""
    (X, y), batch = run.table("binary"), run.options.batch
    flips = np.random.default_rng(run.options.seed).random((len(y), batch)) < 0.1
    run.rounds(run.model(GBDTClassifier), X, y if batch == 1 else (y[:, None] > 0) ^ flips)
    run.profile.unit, run.profile.units = "tree", run.options.trees * batch


@scenario
def constant_hessian(run: Run) -> None:
    run.rounds(run.model(GBDTRegressor), *run.table("regression"))


@scenario
def wide_sums(run: Run) -> None:
    """A few rows weigh far more than the rest, so the histograms need a second limb."""
    X, y = run.table("binary")
    weights = np.where(np.arange(len(y)) % 1000, 1, 1e5)
    run.rounds(run.model(GBDTClassifier), X, y, sample_weight=weights)


@scenario
def classes(run: Run) -> None:
    run.rounds(run.model(GBDTClassifier), *run.table("multiclass"))


@scenario
def drawn_columns(run: Run) -> None:
    """Each class's tree has its own half of the columns."""
    run.rounds(run.model(GBDTClassifier, max_features_per_tree=0.5), *run.table("multiclass"))


@scenario
def vector_leaves(run: Run) -> None:
    model = run.model(GBDTClassifier, multi_strategy="multi_output_tree")
    run.rounds(model, *run.table("multiclass"))


def _folds(run: Run, data: Dataset, estimator: Callable[..., Any], **parameters: Any) -> None:
    """A batch of fits, each validated on the rows that it leaves out."""
    fold = np.arange(len(data)) // workloads.QUERY_ROWS % run.several
    parts = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(run.several)]
    run.rounds_of([
        (run.model(estimator, **parameters), data.subset(kept), [data.subset(held)])
        for kept, held in parts
    ])  # fmt: skip


@scenario
def folds(run: Run) -> None:
    _folds(run, Dataset(*run.table("binary"), device="cpu"), GBDTClassifier)


@scenario
def categories(run: Run) -> None:
    """Every other column is a category, with 5, 40 or 200 shuffled levels."""
    X, y = run.table("binary")
    frame = pd.DataFrame(X).add_prefix("x")
    for at, name in enumerate(frame.columns[::2]):
        levels = (5, 40, 200)[at % 3]
        codes = run.rng.permutation(levels)[pd.qcut(frame[name], levels, labels=False)]
        frame[name] = pd.Categorical(codes)
    run.rounds(run.model(GBDTClassifier), frame, y)


def _sparse_table(run: Run) -> tuple[Any, np.ndarray]:
    """A hundred times the columns, with as many entries as the dense table."""
    shape = run.options.rows, 100 * run.options.columns
    X = random_array(shape, density=0.01, format="csr", dtype=np.float32, rng=run.rng)
    signal = X @ (run.rng.standard_normal(shape[1]) / np.sqrt(1 + np.arange(shape[1])))
    return X, signal / signal.std() + 0.5 * run.rng.standard_normal(shape[0]) > 0


@scenario
def sparse(run: Run) -> None:
    run.rounds(run.model(GBDTClassifier), *_sparse_table(run))


def _words(run: Run, values: str) -> tuple[Any, np.ndarray]:
    """Five hundred times the columns, as full as Zipf's law makes them."""
    rows, columns = run.options.rows, 500 * run.options.columns
    train, _ = sparse_tables.make(rows, columns, 1 / 500, values, "zipf", run.options.seed)
    return train.X, train.y


@scenario
def word_counts(run: Run) -> None:
    run.rounds(run.model(GBDTClassifier), *_words(run, "counts"))


@scenario
def word_weights(run: Run) -> None:
    run.rounds(run.model(GBDTClassifier), *_words(run, "continuous"), validate=True)


@scenario
def sampling(run: Run) -> None:
    model = run.model(GBDTClassifier, sampling_method="gradient", subsample=0.2)
    run.rounds(model, *run.table("binary"))


@scenario
def sampling_folds(run: Run) -> None:
    data = Dataset(*run.table("binary"), device="cpu")
    _folds(run, data, GBDTClassifier, sampling_method="gradient", subsample=0.2)


@scenario
def quantile(run: Run) -> None:
    run.rounds(run.model(GBDTRegressor, loss="quantile", quantile=0.8), *run.table("regression"))


@scenario
def quantile_folds(run: Run) -> None:
    data = Dataset(*run.table("regression"), device="cpu")
    _folds(run, data, GBDTRegressor, loss="quantile", quantile=0.8)


@scenario
def huber(run: Run) -> None:
    run.rounds(run.model(GBDTRegressor, loss="huber"), *run.table("regression"))


@scenario
def huber_folds(run: Run) -> None:
    _folds(run, Dataset(*run.table("regression"), device="cpu"), GBDTRegressor, loss="huber")


def _ranking(run: Run, uneven: bool = False, validate: bool = False) -> None:
    X, y = run.table("ranking")
    qid = workloads.query_ids(len(y), uneven, run.options.seed)
    run.rounds(run.model(GBDTRanker), X, y, validate, qid=qid)


@scenario
def ranking(run: Run) -> None:
    _ranking(run)


@scenario
def ranking_uneven(run: Run) -> None:
    _ranking(run, uneven=True)


@scenario
def ranking_folds(run: Run) -> None:
    X, y = run.table("ranking")
    _folds(run, Dataset(X, y, qid=workloads.query_ids(len(y)), device="cpu"), GBDTRanker)


def _survival(run: Run) -> tuple[np.ndarray, np.ndarray]:
    X, y = run.table("regression")
    times, ends = np.exp(y), run.rng.lognormal(0.5, 1, len(y))
    return X, np.column_stack([np.minimum(times, ends), np.where(times <= ends, times, np.inf)])


@scenario
def cox(run: Run) -> None:
    run.rounds(run.model(GBDTSurvival), *_survival(run))


@scenario
def cox_folds(run: Run) -> None:
    _folds(run, Dataset(*_survival(run), device="cpu"), GBDTSurvival)


@scenario
def aft(run: Run) -> None:
    run.rounds(run.model(GBDTSurvival, loss="aft"), *_survival(run))


@scenario
def validate_mean(run: Run) -> None:
    run.rounds(run.model(GBDTClassifier), *run.table("binary"), validate=True)


@scenario
def validate_auc(run: Run) -> None:
    run.rounds(run.model(GBDTClassifier, eval_metric="auc"), *run.table("binary"), validate=True)


@scenario
def validate_ndcg(run: Run) -> None:
    _ranking(run, validate=True)


@scenario
def upload(run: Run) -> None:
    X, _ = run.table("binary")
    with run.counting():
        Dataset(X, device="cuda")


@scenario
def one_round_fit(run: Run) -> None:
    """A whole fit of one round, which is mostly its setting up."""
    X, y = run.table("binary")
    with run.counting():
        run.model(GBDTClassifier, n_estimators=1, device="cuda").fit(X, y)


@scenario
def upload_file(run: Run) -> None:
    """Rounds on a table from a file are those of any other, so this counts its binning."""
    X, _ = run.table("binary")
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(X).add_prefix("x").to_parquet(path := Path(folder, "table.parquet"))
        with run.counting():
            Dataset.from_parquet(path, device="cuda")


@scenario
def upload_frame(run: Run) -> None:
    X = pd.DataFrame(run.table("binary")[0]).add_prefix("x")
    with run.counting():
        Dataset(X, device="cuda")


@scenario
def bin_in_place(run: Run) -> None:
    """A table that is already on the GPU."""
    import cupy

    X = cupy.asarray(run.table("binary")[0])
    with run.counting():
        Dataset(X)


def _serve(
    run: Run, method: str, rows: int | None = None, on_device: bool = False, **parameters: Any
) -> None:
    """Count a later call of a method, as a service would make it."""
    import cupy

    X, y = run.table("binary")
    if "categorical_features" in parameters:
        X[:, 0] = run.rng.permutation(200)[pd.qcut(X[:, 0], 200, labels=False)]
    model = run.model(GBDTClassifier, **parameters).fit(X, y).set_params(device="cuda")
    X, serve = cupy.asarray(X[:rows]) if on_device else X[:rows], getattr(model, method)
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):  # as CuPy has by default
        serve(X[:64])
        with mock.patch.object(run.machine, "runs", return_value=False):
            serve(X)
        with run.counting():
            serve(X)


@scenario
def predict(run: Run) -> None:
    _serve(run, "predict_proba")


@scenario
def predict_small(run: Run) -> None:
    """A few rows that are already on the GPU."""
    _serve(run, "predict_proba", rows=64, on_device=True)


@scenario
def predict_in_place(run: Run) -> None:
    _serve(run, "predict_proba", on_device=True)


@scenario
def predict_derived(run: Run) -> None:
    """A table on the GPU, for a model with an encoding and formulas, as a default fit gives."""
    features = {"target_encoding": True, "derived_features": ["projections", "pairs"]}
    _serve(run, "predict_proba", on_device=True, categorical_features=[0], **features)


@scenario
def shap_small(run: Run) -> None:
    _serve(run, "shap_values", rows=4, on_device=True)


@scenario
def shap(run: Run) -> None:
    """A twentieth of the rows, since each takes so much longer."""
    _serve(run, "shap_values", rows=run.options.rows // 20)
