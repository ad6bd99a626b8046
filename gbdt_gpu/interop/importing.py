"""Turning another library's model into a fitted estimator.

The readers parse files in Python and check every index, so no native code meets a damaged one.
"""

import codecs
import contextlib
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.estimators.loading import ESTIMATORS
from gbdt_gpu.interop import lightgbm_reader, xgboost_reader
from gbdt_gpu.interop.foreign import ForeignModel, RefusalError, damage_refused
from gbdt_gpu.interop.nodes import Nodes
from gbdt_gpu.interop.rebinning import Rebinning
from gbdt_gpu.model.ensemble import FittedTree, Model
from gbdt_gpu.model.result import FitResult
from gbdt_gpu.tables.damage import expect
from gbdt_gpu.tables.limits import check_limit
from gbdt_gpu.training.resolving import resolve


def import_model(
    source: Any,
    feature_names: Sequence[str] | None = None,
    category_columns: Sequence[str | int] | None = None,
) -> Any:
    """Turn a LightGBM, XGBoost or scikit-learn model into a fitted estimator that scores alike.

    A model that would score differently, or a damaged file, gets a ValueError.

    Parameters
    ----------
    source : path or model
        A file from LightGBM's or XGBoost's `save_model`, a booster or estimator of theirs, or a
        scikit-learn gradient boosting model or forest.
    feature_names : list of str, optional
        The columns' names, in place of the model's own.
    category_columns : list of str or int, optional
        For a LightGBM model, the columns that were pandas categories in training. If the model
        leaves that open and this is not given, each table to predict shows it by its types.
    """
    foreign, is_file = _read(source, category_columns), isinstance(source, str | os.PathLike)
    if category_columns is not None and foreign.library != "LightGBM":
        raise ValueError(f"category_columns is for LightGBM's models, not {foreign.library}'s.")
    if foreign.task.classes is not None and len(foreign.task.classes) < 2:
        raise RefusalError("it knows only one class")
    if feature_names is not None:
        feature_names = list(map(str, feature_names))
        if not len(set(feature_names)) == len(feature_names) == foreign.n_columns:
            raise ValueError(
                f"feature_names must be {foreign.n_columns} different names, not {feature_names}."
            )
    with damage_refused() if is_file else contextlib.nullcontext():
        return _estimator(foreign, feature_names)


def import_lightgbm_text(content: bytes) -> Any:
    """As `import_model`, from the content of a LightGBM file."""
    foreign = lightgbm_reader.from_bytes(content, None)
    with damage_refused():
        return _estimator(foreign, None)


def _estimator(foreign: ForeignModel, feature_names: Sequence[str] | None) -> Any:
    model = _model(foreign, feature_names or foreign.names)
    estimator = ESTIMATORS[type(foreign.task)](
        n_estimators=model.n_rounds,
        categorical_features=np.flatnonzero(model.schema.categorical).tolist() or None,
        **foreign.loss,
    )
    fit = FitResult(model, foreign.task, resolve(estimator.get_params()), {})
    return estimator._adopt(fit, "cpu", None, {})


def _read(source: Any, category_columns: Sequence[str | int] | None) -> ForeignModel:
    """Choose the reader by a file's first bytes, or by an object's library."""
    if isinstance(source, str | os.PathLike):
        content = Path(source).read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()
        if content.startswith(b"tree"):
            return lightgbm_reader.from_bytes(content, category_columns)
        if content.startswith(b"{"):
            return xgboost_reader.from_bytes(content)
        raise ValueError(
            f"{source} is not a text, .json or .ubj file from LightGBM's or XGBoost's save_model. "
            "Use gbdt_gpu.load for a gbdt_gpu model, and unpickle a pickled one first."
        )
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "lightgbm" in libraries:
        return lightgbm_reader.from_object(source, category_columns)
    if "xgboost" in libraries:
        return xgboost_reader.from_object(source)

    from gbdt_gpu.interop import sklearn_reader as reader  # its ensembles are slow to import

    if isinstance(source, reader.HISTOGRAM + reader.BOOSTING + reader.FORESTS):
        return reader.from_object(source)
    raise TypeError(
        "import_model takes a path, a LightGBM or XGBoost model, or a scikit-learn gradient "
        f"boosting model, random forest or extra trees, but not a {type(source).__name__}."
    )


def _model(foreign: ForeignModel, names: Sequence[str] | None) -> Model:
    """Check a foreign model as a whole, and build the model that scores alike."""
    n_columns, base_scores = foreign.n_columns, foreign.base_scores
    check_limit("columns", n_columns)
    expect(n_columns > 0, "it has no columns")
    if names is not None:
        texts = {name for name in names if isinstance(name, str)}
        expect(len(texts) == len(names) == n_columns, "the columns' names are missing or repeated")
    expect(foreign.task.fits(foreign.link, len(base_scores)), "the targets do not match the scores")
    expect(np.isfinite(base_scores), "the starting score is not finite")
    nodes = Nodes(foreign.trees)
    rebinning = Rebinning(foreign, nodes, names)
    derived = tuple(rebinning.derived)
    model = Model(
        rebinning.schema, rebinning.bin_mapper(), foreign.link, base_scores, False, derived
    )
    return model.with_trees(_rounds(foreign, nodes, rebinning.splits))


def _rounds(foreign: ForeignModel, nodes: Nodes, splits: np.ndarray) -> list[FittedTree]:
    """The trees round by round. One whose leaves are vectors becomes a tree for each output."""
    values, counts, hessians = (
        nodes.field(n)[nodes.leaves] for n in ("value", "n_rows", "hessian")
    )
    expect(np.isfinite(values), "a leaf's value is not finite")
    expect((counts >= 0) & np.isfinite(hessians), "a leaf's size is not valid")
    counts = counts.astype(np.int64)

    by_output: list[list[FittedTree]] = [[] for _ in foreign.base_scores]
    for t, (start, stop) in enumerate(itertools.pairwise(nodes.first_split.tolist())):
        leaves = slice(start + t, stop + t + 1)
        for output, own in enumerate(values[leaves].T, foreign.trees[t].output):
            if not 0 <= output < len(by_output):
                raise ValueError("a tree adds to a score that does not exist")
            tree = FittedTree(output, splits[start:stop], own, counts[leaves], hessians[leaves])
            by_output[output].append(tree)
    expect(len(set(map(len, by_output))) == 1, "the last round is incomplete")
    return [tree for trees in zip(*by_output, strict=True) for tree in trees]
