"""From a model file back to an estimator."""

import os
from typing import Any

from gbdt_gpu.estimators.classifier import GBDTClassifier
from gbdt_gpu.estimators.ranker import GBDTRanker
from gbdt_gpu.estimators.regressor import GBDTRegressor
from gbdt_gpu.estimators.survival import GBDTSurvival
from gbdt_gpu.model import model_file
from gbdt_gpu.model.tasks import Classification, Multilabel, Ranking, Regression, Survival

ESTIMATORS: dict[type, Any] = {
    Classification: GBDTClassifier,
    Multilabel: GBDTClassifier,
    Ranking: GBDTRanker,
    Regression: GBDTRegressor,
    Survival: GBDTSurvival,
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that an estimator's `save` wrote. No code in the file is ever run."""
    return estimator_of(model_file.read(path), path)


def estimator_of(saved: model_file.Saved, path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that was read from the file at `path`."""
    with model_file.damage_reported(path):
        kind = ESTIMATORS[type(saved.fit.task)]
        if kind.__name__ != saved.estimator:
            raise ValueError(f"its targets are not those of a {saved.estimator}")
        estimator = kind(**saved.parameters)
    return estimator._adopt(saved.fit, "cpu", saved.target_name, saved.metadata)
