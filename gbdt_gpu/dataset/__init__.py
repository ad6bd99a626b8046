"""`Dataset`, and the stores that hold its bins."""

from gbdt_gpu.old_pickles import old_classes_of

__getattr__ = old_classes_of(__name__)
