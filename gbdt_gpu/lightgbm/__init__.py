"""LightGBM's names for our estimators: `import gbdt_gpu.lightgbm as lgb`.

It does not import LightGBM. docs/from-lightgbm.md lists what differs.
"""

from gbdt_gpu.lightgbm.booster import Booster, CVBooster
from gbdt_gpu.lightgbm.callback import (
    EarlyStopException,
    early_stopping,
    log_evaluation,
    record_evaluation,
    register_logger,
    reset_parameter,
)
from gbdt_gpu.lightgbm.dataset import Dataset
from gbdt_gpu.lightgbm.engine import cv, train
from gbdt_gpu.lightgbm.plotting import plot_importance, plot_metric, plot_tree
from gbdt_gpu.lightgbm.sklearn import LGBMClassifier, LGBMModel, LGBMRanker, LGBMRegressor

__version__ = "4.7.0"  # of the interface that it follows, since scripts branch on this
__all__ = [
    "Booster",
    "CVBooster",
    "Dataset",
    "EarlyStopException",
    "LGBMClassifier",
    "LGBMModel",
    "LGBMRanker",
    "LGBMRegressor",
    "cv",
    "early_stopping",
    "log_evaluation",
    "plot_importance",
    "plot_metric",
    "plot_tree",
    "record_evaluation",
    "register_logger",
    "reset_parameter",
    "train",
]
