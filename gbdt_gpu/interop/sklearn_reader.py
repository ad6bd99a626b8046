"""scikit-learn's boosted trees and forests."""

import copy
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.utils.validation import check_is_fitted

from gbdt_gpu.export.extra import require
from gbdt_gpu.interop.foreign import Foreign, float32_edges, refusal
from gbdt_gpu.model import links

HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
EXACT = (
    ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor,
    ensemble.RandomForestClassifier, ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor,
)  # fmt: skip


def from_object(model: Any) -> Foreign:
    check_is_fitted(model)
    model, categories = copy.copy(model), {}
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list):
        raise refusal("it is a forest that classifies several targets")
    if isinstance(model, EXACT):
        model.n_estimators = len(model.estimators_)  # Treelite would read past an early stop
    elif model.is_categorical_ is not None:
        categories = _take_categories(model)
    return Foreign(
        require("treelite.sklearn").import_model(model),
        float32_edges if isinstance(model, EXACT) else np.asarray,
        list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None,
        categories,
        classes,
        links.doubled_two_classes if getattr(model, "loss", None) == "exponential" else None,
    )


def _take_categories(model: Any) -> dict[int, dict[int, Any]]:
    """Leave codes in their place, since Treelite reads only categories that are integers."""
    model._preprocessor = copy.deepcopy(model._preprocessor)
    encoder = model._preprocessor.named_transformers_["encoder"]
    columns = np.flatnonzero(model.is_categorical_).tolist()
    categories = dict(zip(columns, encoder.categories_, strict=True))
    encoder.categories_ = [np.arange(len(values)) for values in encoder.categories_]
    return {column: dict(enumerate(values)) for column, values in categories.items()}
