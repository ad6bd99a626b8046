"""From floats to bins: each feature's edges, and the bins of a sparse table."""

from gbdt_gpu.old_pickles import old_classes_of

__getattr__ = old_classes_of(__name__)
