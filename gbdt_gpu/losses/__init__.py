"""The losses and metrics. Each module registers its own losses as it is imported."""

from gbdt_gpu.losses import classification, distributions, regression, robust
from gbdt_gpu.losses.ranking import loss as ranking_losses
from gbdt_gpu.losses.survival import aft, cox

__all__ = [
    "aft",
    "classification",
    "cox",
    "distributions",
    "ranking_losses",
    "regression",
    "robust",
]
