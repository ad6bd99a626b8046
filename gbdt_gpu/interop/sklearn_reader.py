"""Reading scikit-learn's boosted trees and forests."""

from typing import Any

import numpy as np
from sklearn import dummy, ensemble
from sklearn.utils.validation import check_is_fitted

from gbdt_gpu.interop.foreign import (
    LEAF,
    ForeignModel,
    ForeignTree,
    RefusalError,
    float32_edges,
    set_bits,
)
from gbdt_gpu.model import links
from gbdt_gpu.model.tasks import Classification, Regression

HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
FORESTS = (
    ensemble.RandomForestClassifier, ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor,
)  # fmt: skip
LINKS = {  # by the class of the link of scikit-learn's loss
    "IdentityLink": links.identity,
    "LogLink": links.exp,
    "LogitLink": links.two_classes,
    "HalfLogitLink": links.doubled_two_classes,
    "MultinomialLogit": links.softmax,
}


def from_object(model: Any) -> ForeignModel:
    """Read a fitted estimator of one of the classes above."""
    check_is_fitted(model)
    classes, categories = getattr(model, "classes_", None), {}
    if isinstance(classes, list):
        raise RefusalError("it is a forest that classifies several targets")
    if isinstance(model, FORESTS):
        trees = [_exact_tree(each, 0, 1 / len(model.estimators_)) for each in model.estimators_]
        base_scores, link = np.zeros(trees[0].value.shape[1]), links.identity
    else:
        if isinstance(model, BOOSTING):
            trees, base_scores = _exact_rounds(model)
        else:
            trees, base_scores = _histogram_rounds(model)
            categories = _categories(model)
        if (kind := type(model._loss.link).__name__) not in LINKS:
            raise RefusalError(f"gbdt_gpu has no link like that of its loss, {kind}")
        link = LINKS[kind]
    return ForeignModel(
        "scikit-learn",
        trees,
        base_scores,
        link,
        Regression(len(base_scores)) if classes is None else Classification(classes),
        model.n_features_in_,
        list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None,
        np.asarray if isinstance(model, HISTOGRAM) else float32_edges,
        categories,
        loss=_loss(model),
    )


def _loss(model: Any) -> dict[str, Any]:
    """The parameters for a boosting estimator's loss, whose name is the same here."""
    loss = getattr(model, "loss", None)
    if loss == "quantile":
        level = model.quantile if isinstance(model, HISTOGRAM) else model.alpha
        return {"loss": loss, "quantile": level}
    return {"loss": loss} if isinstance(loss, str) else {}


def _exact_rounds(model: Any) -> tuple[list[ForeignTree], np.ndarray]:
    """The trees and starting scores of a `GradientBoosting*` estimator."""
    init = model.init_
    constant = isinstance(init, str | dummy.DummyRegressor) or (
        isinstance(init, dummy.DummyClassifier) and init.strategy != "stratified"
    )
    if not constant:
        raise RefusalError("its init estimator gives each row its own starting score")
    trees = [
        _exact_tree(each, output, model.learning_rate)
        for stage in model.estimators_
        for output, each in enumerate(stage)
    ]
    return trees, model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]


def _exact_tree(estimator: Any, output: int, scale: float) -> ForeignTree:
    """Read a decision tree. A split's gain is its fall in impurity, as a share of the weight."""
    tree = estimator.tree_
    left, right, weight = tree.children_left, tree.children_right, tree.weighted_n_node_samples
    impurity = tree.impurity * weight / weight[0]
    return ForeignTree(
        output,
        left,
        right,
        tree.feature,
        tree.threshold,
        tree.missing_go_to_left != 0,
        impurity - impurity[left] - impurity[right],
        tree.n_node_samples,
        weight,
        scale * tree.value.reshape(len(left), -1),
        {},
    )


def _histogram_rounds(model: Any) -> tuple[list[ForeignTree], np.ndarray]:
    """The trees and starting scores of a `HistGradientBoosting*` estimator."""
    columns = np.arange(model.n_features_in_)
    if model.is_categorical_ is not None:  # its trees number the categorical columns first
        columns = np.argsort(~model.is_categorical_, kind="stable")
    trees = [
        _histogram_tree(predictor, output, columns)
        for stage in model._predictors
        for output, predictor in enumerate(stage)
    ]
    return trees, model._baseline_prediction.ravel().astype(np.float64)


def _histogram_tree(predictor: Any, output: int, columns: np.ndarray) -> ForeignTree:
    nodes = predictor.nodes
    categorical = np.flatnonzero(nodes["is_categorical"] > nodes["is_leaf"]).tolist()
    bitsets = predictor.raw_left_cat_bitsets
    return ForeignTree(
        output,
        np.where(nodes["is_leaf"], LEAF, nodes["left"].astype(np.int64)),
        nodes["right"],
        columns[nodes["feature_idx"]],
        nodes["num_threshold"],
        nodes["missing_go_to_left"] != 0,
        nodes["gain"],
        nodes["count"],
        np.zeros(len(nodes)),
        nodes["value"][:, None],
        {node: set_bits(bitsets[nodes["bitset_idx"][node]]) for node in categorical},
    )


def _categories(model: Any) -> dict[int, dict[int, Any]]:
    """The value of each code, for each categorical column of a `HistGradientBoosting*`."""
    if model.is_categorical_ is None:
        return {}
    columns = np.flatnonzero(model.is_categorical_).tolist()
    values = model._preprocessor.named_transformers_["encoder"].categories_
    return {column: dict(enumerate(own)) for column, own in zip(columns, values, strict=True)}
