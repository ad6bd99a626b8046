"""From another library's model to a fitted estimator."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from gbdt_gpu.estimators import GBDTClassifier, GBDTRanker, GBDTRegressor
from gbdt_gpu.export.extra import require
from gbdt_gpu.interop import lightgbm_reader, xgboost_reader
from gbdt_gpu.interop.foreign import Foreign, refusal
from gbdt_gpu.interop.nodes import Nodes
from gbdt_gpu.interop.rebinning import Rebinning
from gbdt_gpu.model import links
from gbdt_gpu.model.ensemble import FittedTree, Model
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.model.tasks import Classification, Multilabel, Ranking, Regression, Task
from gbdt_gpu.training.resolving import resolve

BINARY, REGRESSION, MULTICLASS, RANKING = range(4)  # Treelite's tasks
LINKS = {  # by Treelite's postprocessor
    "identity": links.identity,
    "identity_multiclass": links.identity,
    "sigmoid": links.logistic,
    "multiclass_ova": links.logistic,
    "softmax": links.softmax,
    "exponential": links.exp,
}
LOSSES = {links.exp: "poisson", links.doubled_two_classes: "exponential"}  # if not the default


def import_model(source: Any, feature_names: Sequence[str] | None = None) -> Any:
    """Turn a LightGBM, XGBoost or scikit-learn model into a fitted estimator that scores alike.

    It needs the `interop` extra. A model that would score differently gets a ValueError.

    Parameters
    ----------
    source : path or model
        A file from LightGBM's or XGBoost's `save_model`, a booster or estimator of theirs, or a
        scikit-learn gradient boosting model or forest.
    feature_names : list of str, optional
        The columns' names, in place of the model's own. LightGBM changes spaces to underscores.
    """
    treelite = require("treelite")
    try:
        foreign = _read(source)
    except (treelite.TreeliteError, NotImplementedError) as error:
        raise refusal(f"Treelite says: {str(error).splitlines()[0]}") from error
    if not foreign.trees.num_tree:
        raise refusal("it has no trees")
    # A regressor may use a classifier's objective, to predict a share.
    kind = REGRESSION if isinstance(source, RegressorMixin) else foreign.header("task_type")[0]
    model = _model(foreign, kind, _names(foreign, feature_names))
    make, task = _task(foreign, kind, model.n_outputs)
    estimator = make(
        n_estimators=model.n_rounds,
        categorical_features=np.flatnonzero(model.schema.categorical).tolist() or None,
    )
    estimator.loss = LOSSES.get(model.link, estimator.loss)
    fit = FitResult(model, task, resolve(estimator.get_params()), {})
    return estimator._adopt(fit, "cpu", None, {})


def _read(source: Any) -> Foreign:
    from gbdt_gpu.interop import sklearn_reader  # scikit-learn's ensembles are slow to import

    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            start = file.read(4)
        if start == b"tree":
            return lightgbm_reader.from_file(Path(source))
        if start.startswith(b"{"):
            return xgboost_reader.from_file(Path(source))
        raise ValueError(
            f"{source} is not a file from LightGBM's or XGBoost's save_model. "
            "Use gbdt_gpu.load for a gbdt_gpu model, and unpickle a pickled one first."
        )
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "lightgbm" in libraries:
        return lightgbm_reader.from_object(source)
    if "xgboost" in libraries:
        return xgboost_reader.from_object(source)
    if isinstance(source, sklearn_reader.HISTOGRAM + sklearn_reader.EXACT):
        return sklearn_reader.from_object(source)
    raise TypeError(
        "import_model takes a path, a LightGBM or XGBoost model, or a scikit-learn gradient "
        f"boosting model, random forest or extra trees, but not a {type(source).__name__}."
    )


def _names(foreign: Foreign, given: Sequence[str] | None) -> Sequence[str | None]:
    count, names = foreign.trees.num_feature, foreign.names if given is None else given
    if names is None:
        return [None] * count
    names = [str(name) for name in names]
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"feature_names must be {count} different names, not {names}.")
    return names


def _link(foreign: Foreign, kind: int, outputs: int) -> links.Link:
    postprocessor = foreign.header("postprocessor")
    if postprocessor not in LINKS:
        raise refusal(f"gbdt_gpu has no link like its objective's, which is {postprocessor!r}")
    two_classes = kind == BINARY and outputs == 1
    return foreign.link or (links.two_classes if two_classes else LINKS[postprocessor])


def _task(foreign: Foreign, kind: int, outputs: int) -> tuple[Any, Task]:
    if kind == RANKING:
        return GBDTRanker, Ranking()
    if kind == BINARY and outputs > 1:
        return GBDTClassifier, Multilabel(outputs)
    if kind in (BINARY, MULTICLASS):
        classes = np.arange(max(outputs, 2)) if foreign.classes is None else foreign.classes
        if len(classes) < 2:
            raise refusal("it knows only one class")
        return GBDTClassifier, Classification(np.asarray(classes))
    if foreign.classes is not None:
        raise refusal("it is a classifier whose objective does not say how to get probabilities")
    return GBDTRegressor, Regression(outputs)


def _model(foreign: Foreign, kind: int, names: Sequence[str | None]) -> Model:
    # LightGBM's `sigmoid` is a factor on the scores. Its shortest digits undo Treelite's float32.
    factor = float(str(foreign.header("sigmoid_alpha")[0]))
    base_scores = factor * foreign.header("base_scores")
    link, nodes = _link(foreign, kind, len(base_scores)), Nodes(foreign.trees)
    rebinning = Rebinning(foreign, nodes, names)
    trees = _rounds(foreign, nodes, rebinning.splits, factor)
    derived = tuple(rebinning.derived)
    model = Model(rebinning.schema, rebinning.bin_mapper(), link, base_scores, False, derived)
    return model.with_trees(trees)


def _rounds(foreign: Foreign, nodes: Nodes, splits: np.ndarray, factor: float) -> list[FittedTree]:
    """A tree whose leaves have a value for every output becomes one tree for each."""
    outputs, width = len(foreign.header("base_scores")), foreign.header("leaf_vector_shape").prod()
    values = nodes.leaf_vectors(width) if width > 1 else nodes.field("leaf_value")[nodes.leaves]
    values = values.reshape(-1, width).astype(np.float64) * factor
    if foreign.header("average_tree_output"):
        values /= foreign.trees.num_tree * width // outputs
    if not np.isfinite(values).all():
        raise refusal("a leaf's value is not finite")
    counts = nodes.field("data_count")[nodes.leaves].astype(np.int64)
    hessians = nodes.field("sum_hess")[nodes.leaves]

    firsts = np.maximum(foreign.header("target_id"), foreign.header("class_id")).clip(0).tolist()
    by_output: list[list[FittedTree]] = [[] for _ in range(outputs)]
    for t, (start, stop) in enumerate(itertools.pairwise(nodes.first_split.tolist())):
        leaves = slice(start + t, stop + t + 1)
        for output, own in enumerate(values[leaves].T, firsts[t]):
            tree = FittedTree(output, splits[start:stop], own, counts[leaves], hessians[leaves])
            by_output[output].append(tree)
    if len(set(map(len, by_output))) > 1:
        raise refusal("its last round is incomplete")
    return [tree for trees in zip(*by_output, strict=True) for tree in trees]
