"""Gradient-boosted decision trees that give the same model on a GPU and a CPU."""

import gc

# Imports make many objects and no garbage, and searching them for some costs a fifth of a second.
_collecting = gc.isenabled()
gc.disable()
try:
    from gbdt_gpu import ranking_metrics
    from gbdt_gpu.dataset.dataset import Dataset
    from gbdt_gpu.estimators import GBDTClassifier, GBDTRanker, GBDTRegressor, RankNet, load
    from gbdt_gpu.estimators.cross_validation import cross_validate
    from gbdt_gpu.interop import from_lightgbm_params, import_model
    from gbdt_gpu.old_pickles import register_old_modules
    from gbdt_gpu.training.callbacks import Checkpoint, Progress
    from gbdt_gpu.version import __version__
finally:
    if _collecting:
        gc.enable()

register_old_modules()

__all__ = [
    "Checkpoint",
    "Dataset",
    "GBDTClassifier",
    "GBDTRanker",
    "GBDTRegressor",
    "Progress",
    "RankNet",
    "__version__",
    "cross_validate",
    "from_lightgbm_params",
    "import_model",
    "load",
    "ranking_metrics",
]
