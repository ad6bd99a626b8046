"""Gradient-boosted decision trees that give the same model on a GPU and a CPU.

Each public name is imported on its first use, so that `gbdt_gpu.runtime` and the command line's
help need neither Numba nor scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gbdt_gpu.old_pickles import register_old_modules
from gbdt_gpu.version import __version__ as __version__

if TYPE_CHECKING:
    from gbdt_gpu import ranking_metrics as ranking_metrics
    from gbdt_gpu import runtime as runtime
    from gbdt_gpu.dataset.dataset import Dataset as Dataset
    from gbdt_gpu.estimators import GBDTClassifier as GBDTClassifier
    from gbdt_gpu.estimators import GBDTRanker as GBDTRanker
    from gbdt_gpu.estimators import GBDTRegressor as GBDTRegressor
    from gbdt_gpu.estimators import GBDTSurvival as GBDTSurvival
    from gbdt_gpu.estimators import RankNet as RankNet
    from gbdt_gpu.estimators import load as load
    from gbdt_gpu.estimators.cross_validation import cross_validate as cross_validate
    from gbdt_gpu.estimators.warming import warmup as warmup
    from gbdt_gpu.interop import from_lightgbm_params as from_lightgbm_params
    from gbdt_gpu.interop import import_model as import_model
    from gbdt_gpu.training.callbacks import Checkpoint as Checkpoint
    from gbdt_gpu.training.callbacks import Progress as Progress

_SUBMODULES = ("ranking_metrics", "runtime")
_HOMES = {
    "Checkpoint": "training.callbacks",
    "Dataset": "dataset.dataset",
    "GBDTClassifier": "estimators",
    "GBDTRanker": "estimators",
    "GBDTRegressor": "estimators",
    "GBDTSurvival": "estimators",
    "Progress": "training.callbacks",
    "RankNet": "estimators",
    "cross_validate": "estimators.cross_validation",
    "from_lightgbm_params": "interop",
    "import_model": "interop",
    "load": "estimators",
    "warmup": "estimators.warming",
}
__all__ = ["__version__", *_SUBMODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_old_modules()
