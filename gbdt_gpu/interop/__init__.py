"""Bringing in models and parameters from other libraries."""

from gbdt_gpu.interop.importing import import_model
from gbdt_gpu.interop.lightgbm_params import from_lightgbm_params

__all__ = ["from_lightgbm_params", "import_model"]
