"""A fitted model: its trees, link and task, and its file."""

from gbdt_gpu.old_pickles import old_classes_of

__getattr__ = old_classes_of(__name__)
